"""Undoes the content encoding of a cassette's bodies, within the limits of an import."""

import io
from collections.abc import Iterator
from contextlib import suppress

from spanreel_exporter.documents import GZIP_MAGIC, check_expansion, check_size
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.unpacking import UNPACKERS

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
        if encoding not in UNPACKERS:
            raise SpanreelError(f"its body is compressed with {encoding}, which Spanreel doesn't read.")
        try:
            return self._joined(UNPACKERS[encoding](body), len(body))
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
