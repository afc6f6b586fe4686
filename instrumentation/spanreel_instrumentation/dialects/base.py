"""What every dialect offers. All of it is pure: no I/O and no state."""

import json
import re
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import lru_cache
from hashlib import sha256
from typing import Literal
from urllib.parse import unquote

from spanreel_instrumentation.dialects.framing import events_of
from spanreel_instrumentation.exchange import Request, Response
from spanreel_instrumentation.model import Json, Message, Prompt, Reply, reply_of

ErrorKind = Literal["rate_limit", "server_error", "context_length", "invalid_request", "authentication"]
USUAL_STATUS: dict[ErrorKind, int] = {
    "rate_limit": 429,
    "server_error": 500,
    "context_length": 400,
    "invalid_request": 400,
    "authentication": 401,
}
_ERROR_KINDS: dict[int, ErrorKind] = {401: "authentication", 403: "authentication", 429: "rate_limit"}
_CONTEXT_IS_FULL = re.compile(
    r"(?i)context[ _](?:length|window)|(?:prompt|input) (?:is )?too long|input token count .* exceeds"
)


class Dialect(ABC):
    """One wire API. Readers may raise on a body that is not of that API."""

    name: str
    operation: str = "chat"
    """The convention's `gen_ai.operation.name`."""
    provider: str
    """Whose API this is."""
    path: str
    """A regular expression for the end of the URL's path. A group named `model` finds the model there."""
    shapes: tuple[str, ...]
    """A request's body has all the keys in one of these space-separated lists."""

    def model_in_url(self, url: str) -> str | None:
        """For APIs that name the model outside the body."""
        return _model_in_url(self.path, url)

    def framing_in_url(self, url: str) -> str:
        """For APIs whose URL asks for a stream: a word that is equal only where the framing is."""
        return ""

    @abstractmethod
    def read_request(self, url: str, body: Json) -> Prompt:
        """`body` is the parsed JSON. It is left unchanged, and the result may share parts of it."""

    def read_response(self, response: Response) -> Reply:
        """Reads a plain reply, an error body, or a stream as far as it got."""
        events = events_of(response.body)
        if (response.status or 0) >= 400:
            error_type, message = error_in(events[0]) if events else (None, None)
            aws_type = response.header("x-amzn-errortype").partition(":")[0]
            return Reply(
                error_type=aws_type or error_type or str(response.status),
                error_message=message or response.body[:1000].decode("utf-8", "replace").strip() or None,
            )
        reply = self.read_events(events)
        for event in events:
            if failure := self.failure_in(event):
                error_type, reply.error_message = error_in(failure)
                reply.error_type = error_type or "error"
                for choice in reply.messages:
                    choice["finish_reason"] = "error"
                break
        return reply

    @abstractmethod
    def read_events(self, events: list[dict[str, Json]]) -> Reply:
        """A plain reply is a single event. The events may be changed."""

    def failure_in(self, event: dict[str, Json]) -> dict[str, Json] | None:
        """The error body, if this event of a 200 reply holds one."""
        return event if event.get("error") else None

    def is_last(self, event: dict[str, Json]) -> bool:
        return False

    def stream_ended(self, response: Response) -> bool:
        """Whether the chunks reach the last event that says anything. SDKs often hang up there."""
        body = response.body
        last = body.rfind(b"\ndata:")
        if body.startswith((b"data: [DONE]", b"data:[DONE]"), last + 1):
            return True
        before_a_torn_one = body.rfind(b"\ndata:", 0, max(last, 0))
        events = events_of(body[last + 1 :]) or events_of(body[before_a_torn_one + 1 :])
        return any(self.is_last(event) or self.failure_in(event) for event in events[-2:])


class WritingDialect(Dialect):
    @abstractmethod
    def write_request(self, prompt: Prompt, base_url: str) -> Request:
        """`base_url` is what the provider's own SDK takes. No credentials are added."""

    def itemised(self, body: Json) -> Json:
        """The same request, spelled so that each message is one item of a list."""
        return body

    def write_response(self, reply: Reply, request: Request) -> Response:
        """Answers `request` in the form that it asks for: plain, or a stream with a chunk per event.

        A reply that holds an error is written as a server error.
        """
        if reply.error_type:
            return self.write_error("server_error", reply.error_message or reply.error_type)
        prompt = self.read_request(request.url, json.loads(request.body))
        digest = sha256(request.body).hexdigest()
        whole = replace(
            reply,
            messages=[_with_call_ids(choice, digest) for choice in reply.messages or reply_of().messages],
            model=reply.model or prompt.model or "unknown",
            id=reply.id or f"reply-{digest[:24]}",
        )
        return self.write_reply(whole, prompt, request)

    @abstractmethod
    def write_reply(self, reply: Reply, prompt: Prompt, request: Request) -> Response:
        """`reply` has a model, an id, at least one choice, and an id for each tool call."""

    @abstractmethod
    def write_error(self, kind: ErrorKind, message: str, status: int | None = None) -> Response:
        """The provider's error body, with its usual status for `kind` unless one is given."""


@lru_cache(maxsize=1024)
def _model_in_url(path: str, url: str) -> str | None:
    found = "<model>" in path and re.search(path, unquote(url.partition("?")[0]))
    return found["model"] if found else None


def error_kind(status: int, message: str) -> ErrorKind:
    """Of any provider's error. Most tell of a full context only in words."""
    if status >= 500:
        return "server_error"
    return _ERROR_KINDS.get(
        status, "context_length" if _CONTEXT_IS_FULL.search(message) else "invalid_request"
    )


def error_in(body: dict[str, Json]) -> tuple[str | None, str | None]:
    """The code and the message in any provider's error body."""
    error = body.get("error") or body.get("detail") or body
    if not isinstance(error, dict):
        error = {**body, "message": body.get("message") or error}
    # A name says more than a number, which mostly repeats the HTTP status.
    codes = [str(error[key]) for key in ("code", "status", "type", "error_type", "__type") if error.get(key)]
    code = min((code for code in codes if code != "error"), key=str.isdigit, default=None)
    message = error.get("message") or error.get("Message")
    return code, message if message is None or isinstance(message, str) else json.dumps(message)


def _with_call_ids(choice: Message, digest: str) -> Message:
    """Invented ids differ from turn to turn, and have the nine characters that Mistral insists on."""
    parts = [
        {**part, "id": f"{digest[:7]}{index:02}"}
        if part["type"] == "tool_call" and not part.get("id")
        else part
        for index, part in enumerate(choice["parts"])
    ]
    return {**choice, "parts": parts}
