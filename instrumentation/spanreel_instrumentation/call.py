"""One captured HTTP attempt, from request to span. The seams feed it, and it does no I/O."""

import threading
from contextlib import suppress
from contextvars import ContextVar

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation import timing, tool_links
from spanreel_instrumentation.decoding import Decoder, decompress
from spanreel_instrumentation.describe import describe, endpoint_attributes
from spanreel_instrumentation.dialects import find_dialect
from spanreel_instrumentation.dialects.base import Dialect
from spanreel_instrumentation.errors import internal_fault
from spanreel_instrumentation.exchange import Failure, Request, Response
from spanreel_instrumentation.hooks import Interceptor, Plan
from spanreel_instrumentation.metrics import measure
from spanreel_instrumentation.model import Part
from spanreel_instrumentation.payloads import exchange_attributes
from spanreel_instrumentation.providers import provider_name
from spanreel_instrumentation.settings import Settings
from spanreel_instrumentation.span import Attributes, Span, payload_digest
from spanreel_instrumentation.tracing import OpenSpan, current_scope
from spanreel_instrumentation.unfinished import end_at_exit

_AS_THE_APPLICATION_SAW_IT = ("spanreel.request.", "spanreel.response.", "spanreel.dialect", "url.", "http.")
_NO_PLAN = Plan()
"""Shared until a session gives the call its own."""
_retry_due: ContextVar[tuple[int, int, int] | None] = ContextVar("spanreel_retry_due", default=None)
"""Of the caller's latest failure outside a session: a hash of its request, its attempt, and when it was."""
_LONGEST_BACKOFF_MS = 300_000


class Call(OpenSpan):
    __slots__ = (
        *("request", "dialect", "provider", "plan", "response", "served", "interruption"),
        *("_live_response", "_clean", "_decode"),
    )

    def __init__(
        self,
        request: Request,
        dialect: Dialect | None,
        provider: str | None,
        settings: Settings,
        session: Interceptor | None,
    ) -> None:
        known = endpoint_attributes(request.url, dialect, provider)
        name, category = (dialect.operation, "llm") if dialect else (request.method, "http")
        super().__init__(name, category, settings, session, {**known}, for_host=provider is not None)
        self.request, self.dialect, self.provider = request, dialect, provider
        self.response = self.served = Response()
        self.plan = _NO_PLAN
        self.interruption: Failure | None = None
        """How the latest read was cut off, where the client lets the application read on."""
        self._live_response: Response | None = None
        self._clean: tuple[Request, Response] | None = None
        self._decode: Decoder | None = None
        if not session:  # which counts the attempts, and ends what is left open
            end_at_exit(self)
            if (retries := request.headers.get("x-stainless-retry-count", "")).isdecimal():
                self.attributes[attr.ATTEMPT] = int(retries)
            elif due := _retry_due.get():
                self._count_attempt(*due)

    def _count_attempt(self, failed_request: int, attempt: int, failed_ns: int) -> None:
        """Most SDKs don't say that a request is a retry."""
        _retry_due.set(None)
        if failed_request == self._identity() and timing.elapsed_ms(failed_ns) < _LONGEST_BACKOFF_MS:
            self.attributes[attr.ATTEMPT] = attempt + 1

    def _expect_retry(self) -> None:
        if not self.session and self.dialect:
            _retry_due.set((self._identity(), self.attributes.get(attr.ATTEMPT, 0), timing.counter_ns()))

    def _identity(self) -> int:
        return hash((self.request.url, self.request.body))

    @property
    def failed(self) -> bool:
        """Whether the same request, made again, is a retry."""
        return bool(self.served.failure and self.served.failure.kind != "abandoned") or (
            (self.served.status or 0) >= 400 or self.is_faulted or self.plan.then is not None
        )

    @property
    def is_in_background(self) -> bool:
        """Plain HTTP from a library's own thread, as a tracer's upload is. Ask in the calling thread."""
        return not self.provider and current_scope.get() is None and threading.current_thread().daemon

    @property
    def is_unread_error(self) -> bool:
        """A client that is about to retry or redirect leaves the body unread, but it belongs in the trace."""
        return not self.ended and not self.response.chunks and (self.response.status or 0) >= 300

    def receive_head(
        self, status: int, reason: str | None, headers: list[tuple[str, str]], decode: Decoder | None = None
    ) -> None:
        """`decode` undoes the content encoding. Without it, the chunks are stored as they come."""
        self.response.status, self.response.headers = status, headers
        self._decode = decode
        if status >= 300 and isinstance(reason, str):
            self.response.reason = reason
        if status >= 400:
            self._expect_retry()
        if self.dialect and self.request.body.find(b'"tool') >= 0:
            tool_links.offer_early(self, self._tool_calls_so_far)

    def _tool_calls_so_far(self) -> list[Part]:
        with suppress(Exception):  # the reply may be in any shape
            return self.dialect.read_response(self.response).tool_calls if self.dialect else []
        return []

    def receive(self, chunk: bytes) -> None:
        if chunk and not self.ended:
            self.response.chunks.append(chunk)
            self.response.chunk_times_ms.append(timing.elapsed_ms(self.counter_ns))

    def abandon(self) -> None:
        if not self.ended:
            self.finish(self.interruption or Failure("abandoned"))

    def finish(self, failure: Failure | None = None) -> None:
        """Ends a live call. Only the first time counts."""
        if self.ended:
            return
        if failure and failure.kind != "abandoned":
            self._expect_retry()
        try:
            self._settle(failure)
        except Exception:
            internal_fault("reading a reply")
        if self.plan.convert:
            self._live_response, self.response = self.response, self.plan.convert(self.response)
        self.served = self.plan.disturb(self.response) if self.plan.disturb else self.response
        self._end(is_live=True, was_left=failure is not None)

    def serve(self, response: Response) -> None:
        """Ends a call that was answered without sending it."""
        self.response = self.served = response
        self._end(is_live=False)

    def _end(self, is_live: bool, was_left: bool = False) -> None:
        if self.ended:  # by another thread, meanwhile
            return
        self.attributes |= self.plan.marks
        self.end()
        try:
            if self.dialect:
                if self.plan.known is None or self.plan.known.get(attr.TOOL_NAMES):
                    tool_links.offer(self, self._described)
                if is_live:
                    measure(self, was_left)
        except Exception:
            internal_fault("measuring a call")
        if not self.session:  # the client's response holds this call for as long as it lives
            self._drop_sources()
            self._described = self._span = None
        elif is_live and self._span:  # and so does a session
            self._drop_sources()

    def _drop_sources(self) -> None:
        """Lets go of what the span is made from."""
        self.request.headers, self.request.body, self.response = {}, b"", Response()
        self.host = self._clean = None
        if not (self.plan.convert or self.plan.disturb):  # with those, it has yet to be played
            self.served = self.response

    def _settle(self, failure: Failure | None) -> None:
        response = self.response
        arrived = failure and str(sum(map(len, response.chunks))) == response.header("content-length")
        decode, self._decode = self._decode, None  # it holds the client's own objects
        if decode and (encoding := response.header("content-encoding")):
            failure = decompress(response, encoding, decode, failure)
        if failure and failure.kind == "abandoned" and (arrived or self._stream_ended()):
            failure = None
        response.failure = failure

    def _stream_ended(self) -> bool:
        with suppress(Exception):  # the reply may be in any shape
            return bool(self.dialect and self.response.chunks and self.dialect.stream_ended(self.response))
        return False

    @property
    def draft(self) -> Span:
        """The bare exchange. Reading many together later takes far less time than one in each call."""
        is_wanted_now = self.is_described or self.host or self.settings.options.payloads == "none"
        if is_wanted_now or self.plan.known is not None or self.plan.request:
            return self.span
        return self._build(self._with_own({attr.DRAFT: True, **exchange_attributes(*self._scrubbed())}))

    def _scrubbed(self) -> tuple[Request, Response]:
        self._clean = self._clean or self.settings.redactor.exchange(self.request, self.response)
        return self._clean

    def _describe(self) -> Attributes:
        if self.plan.known is not None:
            return self.plan.known
        for_replay = self.is_stored or self.settings.options.payloads == "export"
        request, response = self._scrubbed()
        seen = describe(request, response, self.dialect, self.provider, for_replay)
        if (sent := self.plan.request) is None:
            return seen
        # Model, messages and usage are those of what was really sent; the bytes are the application's.
        dialect = find_dialect(sent.method, sent.url, sent.body)
        provider = provider_name(sent.url, "", dialect, {})
        really = self.settings.redactor.exchange(sent, self._live_response or self.response)
        attributes = describe(*really, dialect, provider)
        attributes |= {
            name: value for name, value in seen.items() if name.startswith(_AS_THE_APPLICATION_SAW_IT)
        }
        return attributes | {attr.DIGEST: payload_digest(attributes)}
