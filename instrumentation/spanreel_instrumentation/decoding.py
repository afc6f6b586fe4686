"""Undoes a live reply's content encoding, with the result that the application got from its client."""

import zlib
from collections.abc import Callable, Iterator
from itertools import compress

from spanreel_instrumentation.exchange import Failure, Response

Decoder = Callable[[Iterator[bytes]], Iterator[bytes]]
"""The client's own, or `iter` where the chunks come decoded."""
_GZIP = zlib.MAX_WBITS | 16


def decompress(response: Response, encoding: str, decode: Decoder, failure: Failure | None) -> Failure | None:
    """Each decoded chunk gets the time of the raw one that completed it. Gives how the reply ended."""
    if encoding == "gzip" and decode is not iter and (pieces := _whole_gzip(response.chunks)):
        _put(response, list(filter(None, pieces)), list(compress(response.chunk_times_ms, pieces)))
        return failure
    chunks, times, now, has_read_all = [], [], 0.0, False

    def raw() -> Iterator[bytes]:
        nonlocal now, has_read_all
        for chunk, now in zip(response.chunks, response.chunk_times_ms, strict=True):  # noqa: B007
            yield chunk
        has_read_all = True

    try:
        for chunk in filter(None, decode(raw())):
            chunks.append(chunk)
            times.append(now)
    except Exception as error:
        if failure is None:  # stored as it came, so that it fails the same way in replay
            return None
        if failure.kind == "abandoned" and not has_read_all:  # the client's own decoder gave up here
            failure = Failure("broken", type(error).__name__, str(error))
    _put(response, chunks, times)
    return failure


def _whole_gzip(chunks: list[bytes]) -> list[bytes] | None:
    """Clients differ only over a body that is damaged or goes on, and take far longer to set a decoder up."""
    inflater = zlib.decompressobj(_GZIP)
    try:
        pieces = list(map(inflater.decompress, chunks))
    except zlib.error:
        return None
    return pieces if inflater.eof and not inflater.unused_data else None


def _put(response: Response, chunks: list[bytes], times: list[float]) -> None:
    response.chunks, response.chunk_times_ms = chunks, times
    response.headers = [
        pair for pair in response.headers if pair[0] not in {"content-encoding", "content-length"}
    ]
