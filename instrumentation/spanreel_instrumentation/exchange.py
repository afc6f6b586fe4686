"""One HTTP attempt, free of any client library."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

FailureKind = Literal["connect", "timeout", "broken", "abandoned"]
RawHeaders = tuple[tuple[bytes, bytes], ...]
PlainReply = tuple[RawHeaders, tuple[bytes, ...]]
"""The headers and chunks of a whole reply with status 200. The garbage collector skips such tuples."""
_MOST_UNPACKED_BYTES = 64 << 20


@dataclass(slots=True)
class Request:
    method: str
    url: str
    headers: dict[str, str] = field(default_factory=dict)
    """Names are lower case."""
    body: bytes = b""
    timeout_s: float | None = field(default=None, compare=False)
    """How long the client would wait for a reply, where that is known."""

    @property
    def may_be_json(self) -> bool:
        """boto3 names no type unless it is given one."""
        return "json" in self.headers.get("content-type", "json")

    def unpack(self) -> None:
        """A packed body could be neither read nor scrubbed, and gzip writes the time into it."""
        if (encoding := self.headers.get("content-encoding")) is None:
            return
        from spanreel_instrumentation.unpacking import UNPACKERS

        body = bytearray()
        with suppress(Exception):  # one that can't be unpacked stays as it is, as does one that is too large
            for piece in UNPACKERS[encoding.lower()](self.body):
                body += piece
                if len(body) > _MOST_UNPACKED_BYTES:
                    return
            if body:  # or else it may be a stream that is still to be read
                self.body = bytes(body)
                del self.headers["content-encoding"]
                self.headers.pop("content-length", None)


@dataclass(slots=True)
class Failure:
    """Why an attempt ended early. It is `abandoned` when the application stopped reading or was cancelled."""

    kind: FailureKind
    error_type: str = ""
    """The client library's exception class, by its bare name."""
    message: str = ""

    def class_in(self, library: object, base: type[Exception]) -> Any:
        """None if this is another library's failure, or a made-up one."""
        found = getattr(library, self.error_type, None)
        return found if isinstance(found, type) and issubclass(found, base) else None


@dataclass(slots=True)
class Response:
    status: int | None = None
    """None when the attempt failed before any reply."""
    headers: list[tuple[str, str]] = field(default_factory=list)
    """Names are lower case, and may repeat."""
    chunks: list[bytes] = field(default_factory=list)
    """The decompressed body, cut as it arrived."""
    chunk_times_ms: list[float] = field(default_factory=list)
    """When each chunk arrived, from the start of the attempt. Empty when not known."""
    failure: Failure | None = None
    reason: str | None = None
    """The server's words for a status from 300 up, which clients put into their errors."""

    @property
    def body(self) -> bytes:
        return b"".join(self.chunks)

    def header(self, name: str) -> str:
        for key, value in self.headers:
            if key == name:
                return value
        return ""

    def headers_to_serve(self) -> list[tuple[str, str]]:
        """With the length that the body has now, as scrubbing may have changed it.

        A body that ended early keeps its stated length, unless that would hide the failure from a client.
        """
        stated, length = self.header("content-length"), sum(map(len, self.chunks))
        is_short = self.failure and stated.isdecimal() and len(stated) < 20 and int(stated) > length
        if not stated or is_short or (stated == str(length) and not self.failure):
            return self.headers
        others = [pair for pair in self.headers if pair[0] != "content-length"]
        return others if self.failure else [*others, ("content-length", str(length))]


def raw_headers(pairs: Iterable[tuple[str, str]]) -> RawHeaders:
    return tuple(map(_raw_header, pairs))


@lru_cache(maxsize=512)
def _raw_header(pair: tuple[str, str]) -> tuple[bytes, bytes]:
    return pair[0].encode("latin-1", "replace"), pair[1].encode("latin-1", "replace")
