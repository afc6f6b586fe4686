"""A urllib3 response over a live body or a served one, which is cut into the pieces that its own would be."""

import io
import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from http.client import HTTPMessage
from types import SimpleNamespace
from typing import Any

from spanreel_instrumentation.seams.driver import Playback

READ_SIZE = 1 << 16
_LARGEST_CHUNK = 1 << 20


class _Chunks(io.RawIOBase):
    """A file that gives no more than one chunk for each read."""

    unread: float = math.inf
    """How many chunks there are to come, if that is known."""

    def __init__(self, chunks: Iterator[bytes], on_close: Callable[[], None]) -> None:
        self._chunks, self._on_close, self._rest = filter(None, chunks), on_close, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.unread -= not self._rest
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size

    @property
    def is_spent(self) -> bool:
        """Reading on from a served reply's last chunk may be a mismatch."""
        return not (self._rest or self.unread)

    def close(self) -> None:
        super().close()
        self._on_close()


class _Body(io.BufferedReader):
    asked: SimpleNamespace
    """Its `size` is that of the pieces that the application wants."""
    is_streamed = False
    """Then a read waits for no second chunk. urllib3 1 and urllib3-future never call a file's `read1`."""
    fp: Any = SimpleNamespace(raw=SimpleNamespace(_sock=SimpleNamespace(settimeout=lambda _: None)))
    """Where botocore's `set_socket_timeout` looks for the socket."""

    def read(self, size: int | None = -1) -> bytes:
        return self.read1(size) if self.is_streamed and size and size > 0 else super().read(size)


def raw_response(
    chunks: Iterator[bytes],
    status: int,
    reason: str,
    headers: list[tuple[str, str]],
    on_close: Callable[[], None] = lambda: None,
) -> Any:
    from urllib3._collections import HTTPHeaderDict

    message = HTTPMessage()  # where requests looks for cookies
    for name, value in headers:
        message[name] = value
    body = _Body(_Chunks(chunks, on_close), READ_SIZE)
    body.asked = SimpleNamespace(size=1)
    return _response_class()(
        body,
        HTTPHeaderDict(headers),
        status,
        version=11,
        reason=reason,
        preload_content=False,
        decode_content=False,
        enforce_content_length=False,
        original_response=SimpleNamespace(msg=message, isclosed=lambda: body.closed, close=body.close),
    )


def served(playback: Playback) -> Any:
    raw = raw_response(iter(playback), playback.status, playback.reason, playback.headers)
    raw._fp.raw.unread = playback.chunk_count
    return raw


def gathered(pieces: Iterator[bytes], asked: Any, ends_a_chunk: Callable[[], bool]) -> Iterator[bytes]:
    """Each HTTP chunk in one piece, or in pieces of the size asked for."""
    held = bytearray()
    for piece in pieces:
        held += piece
        if len(held) >= asked.size or ends_a_chunk():
            yield bytes(held)
            held.clear()
    yield bytes(held)


def _frames(pieces: Iterator[bytes], size: int, is_the_end: Callable[[], bool]) -> Iterator[bytes]:
    """As urllib3 cuts a body of known length: all of one size but the last, even if an error follows."""
    held = bytearray()
    try:
        for piece in pieces:
            held += piece
            while len(held) >= size or (held and is_the_end()):
                yield bytes(held[:size])
                del held[:size]
    except Exception:
        yield from filter(None, [bytes(held)])
        raise
    yield from filter(None, [bytes(held)])


def decode(headers: list[tuple[str, str]], chunks: Iterator[bytes]) -> Iterator[bytes]:
    return raw_response(chunks, 200, "", headers).stream(decode_content=True)  # type: ignore[no-any-return]


@cache
def _response_class() -> Any:
    from urllib3 import HTTPResponse

    class ChunkedResponse(HTTPResponse):
        def stream(self, amt: int | None = READ_SIZE, decode_content: bool | None = None) -> Any:
            body: Any = self._fp
            body.is_streamed, body.asked.size = True, amt or _LARGEST_CHUNK
            pieces = as_they_come(self, body.asked.size, decode_content)
            if not (amt and "content-length" in self.headers):
                return pieces
            return _frames(pieces, amt, lambda: body.closed or body.raw.is_spent)

        def supports_chunked_reads(self) -> bool:
            return False

        def shutdown(self) -> None:
            """A served reply has no read to interrupt."""

    return ChunkedResponse


def as_they_come(response: Any, most: int, decodes: bool | None) -> Iterator[bytes]:
    """Without waiting for `most` bytes. Some versions of urllib3 wait all the same when asked to decode."""
    from urllib3 import HTTPResponse

    decodes = decodes and "content-encoding" in response.headers
    if hasattr(response, "read1"):
        return iter(partial(response.read1, most, decode_content=decodes), b"")
    return HTTPResponse.stream(response, most, decodes)
