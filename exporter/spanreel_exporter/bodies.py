"""Undoes the content encoding of a cassette's bodies, within the limits of an import."""

import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module

from spanreel_exporter.documents import GZIP_MAGIC, PIECE_BYTES, check_expansion, check_size
from spanreel_instrumentation.errors import SpanreelError, needs_extra

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_WITH_MAGIC = ("gzip", "zstd")


class Bodies:
    """One cassette's bodies are all held at once, so the limits are for their sum."""

    def __init__(self) -> None:
        self._packed_bytes = self._bytes = 0

    def unpacked(self, body: bytes, headers: dict[str, str]) -> bytes:
        """Many recorders store the body as the client unpacked it, and leave the headers as they came."""
        if not (encoding := _likely_encoding(body, headers.get("content-encoding", "").lower())):
            return body
        if encoding not in _UNPACKERS:
            raise SpanreelError(f"its body is compressed with {encoding}, which Spanreel doesn't read.")
        try:
            return self._joined(_UNPACKERS[encoding](body), len(body))
        except (SpanreelError, MemoryError):
            raise
        except Exception as error:  # each library has its own
            if encoding in _WITH_MAGIC or headers.get("content-length") in (None, str(len(body))):
                raise SpanreelError(f"its {encoding} body is cut or damaged: {error}") from None
            return body  # not the length that was sent, so the client has unpacked it

    def _joined(self, pieces: Iterator[bytes], packed_bytes: int) -> bytes:
        self._packed_bytes += packed_bytes
        body = io.BytesIO()
        for piece in pieces:
            self._bytes += body.write(piece)
            check_expansion(self._bytes, self._packed_bytes, "Unpacking makes")
            check_size(self._bytes)
        return body.getvalue()


def _likely_encoding(body: bytes, stated: str) -> str | None:
    if not stated:
        return None
    if body.startswith(GZIP_MAGIC):
        return "gzip"
    if stated == "zstd" and body.startswith(_ZSTD_MAGIC):
        return stated
    return None if stated in (*_WITH_MAGIC, "identity") or _is_text(body) else stated


def _is_text(body: bytes) -> bool:
    with suppress(UnicodeDecodeError):
        body.decode()
        return True
    return False


def _gzip_pieces(packed: bytes) -> Iterator[bytes]:
    return iter(partial(gzip.open(io.BytesIO(packed)).read, PIECE_BYTES), b"")


def _zstd_pieces(packed: bytes) -> Iterator[bytes]:
    with needs_extra("compression"):
        zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    return iter(partial(zstd.open(io.BytesIO(packed)).read, PIECE_BYTES), b"")


def _deflate_pieces(packed: bytes) -> Iterator[bytes]:
    inflater, stream = zlib.decompressobj(), io.BytesIO(packed)
    while not inflater.eof:
        if not (piece := stream.read(1024)):  # deflate grows a thousandfold at most
            raise EOFError("it ends early.")
        yield inflater.decompress(piece)


def _brotli_pieces(packed: bytes) -> Iterator[bytes]:
    with needs_extra("compression"):
        import brotli
    decoder = brotli.Decompressor()
    if not hasattr(decoder, "can_accept_more_data"):  # an older one can't limit its output
        raise SpanreelError("Spanreel needs brotli 1.2 or newer to unpack its body.")
    while piece := decoder.process(packed, output_buffer_limit=PIECE_BYTES):
        packed = b""
        yield piece
    if not decoder.is_finished():
        raise EOFError("it ends early.")


_UNPACKERS = {"gzip": _gzip_pieces, "zstd": _zstd_pieces, "deflate": _deflate_pieces, "br": _brotli_pieces}
