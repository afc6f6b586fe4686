"""One HTTP attempt, free of any client library."""

from dataclasses import dataclass, field
from typing import Literal

FailureKind = Literal["connect", "timeout", "broken", "abandoned"]


@dataclass(slots=True)
class Request:
    method: str
    url: str
    headers: dict[str, str] = field(default_factory=dict)
    """Names are lower case."""
    body: bytes = b""
    timeout_s: float | None = field(default=None, compare=False)
    """How long the client would wait for a reply, where that is known."""


@dataclass(slots=True)
class Failure:
    """Why an attempt ended early. It is `abandoned` when the application stopped reading or was cancelled."""

    kind: FailureKind
    error_type: str = ""
    """The client library's exception class, by its bare name."""
    message: str = ""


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

    @property
    def body(self) -> bytes:
        return b"".join(self.chunks)

    def header(self, name: str) -> str:
        for key, value in self.headers:
            if key == name:
                return value
        return ""

    def headers_to_serve(self) -> list[tuple[str, str]]:
        """With the length that the body has now. Scrubbing may have changed it."""
        if not self.header("content-length"):
            return self.headers
        length = [] if self.failure else [("content-length", str(sum(map(len, self.chunks))))]
        return [pair for pair in self.headers if pair[0] != "content-length"] + length
