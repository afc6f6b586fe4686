"""The course of one request through any seam.

It is written once, as a coroutine. A sync adapter never suspends, so `run_sync` finishes it in one step.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from http.client import responses
from typing import Any, Literal

import anyio
from opentelemetry import context

from spanreel_instrumentation import hooks
from spanreel_instrumentation.call import Call
from spanreel_instrumentation.dialects import find_dialect, is_model_url
from spanreel_instrumentation.dialects.framing import json_response
from spanreel_instrumentation.errors import Halt, SpanreelError, internal_fault
from spanreel_instrumentation.exchange import Failure, FailureKind, Request, Response
from spanreel_instrumentation.hooks import Interceptor, Plan, Shortcut
from spanreel_instrumentation.patching import Patches
from spanreel_instrumentation.providers import provider_name
from spanreel_instrumentation.seams.housekeeping import is_housekeeping, stand_in
from spanreel_instrumentation.settings import instrumented, process_settings, settings_for
from spanreel_instrumentation.waiting import await_cancellation, await_out, wait_out

seams = Patches()
Sending = Literal["captured", "exempt"] | None
sending: ContextVar[Sending] = ContextVar("spanreel_sending", default=None)
"""Set while a seam lets a request out. Seams nest (httpx over aiohttp), and only the outer one captures."""


class Adapter(ABC):
    """One request in one library."""

    is_aws = False
    """Of AWS only Bedrock is captured: other services hand out secrets in shapes of their own."""
    is_async = False

    @abstractmethod
    def request(self) -> tuple[Request, bool]:
        """The request, and whether its body is there already, rather than still to be read."""

    @abstractmethod
    async def read_body(self) -> bytes:
        """Reads a streamed body, and leaves it ready to be sent."""

    @abstractmethod
    async def send(self, replacement: Request | None) -> Any: ...

    @abstractmethod
    def tap(self, response: Any, call: Call) -> None:
        """Has the response report its head, chunks and end to `call` as the application reads it."""

    @abstractmethod
    async def drain(self, response: Any) -> None: ...

    @abstractmethod
    def build(self, playback: "Playback") -> Any:
        """The library's own response."""

    @abstractmethod
    def failure_kind(self, error: Exception) -> FailureKind: ...

    @abstractmethod
    def error(self, failure: Failure, mid_body: bool) -> Exception:
        """The library's own exception."""

    async def pause(self, seconds: float) -> None:
        if self.is_async:
            await anyio.sleep(seconds)
        else:
            time.sleep(seconds)

    def failure(self, error: BaseException) -> Failure:
        if isinstance(error, Exception):
            return Failure(self.failure_kind(error), type(error).__name__, str(error))
        return Failure("abandoned", "" if isinstance(error, GeneratorExit) else type(error).__name__)

    def tee(self, chunks: Iterator[bytes], call: Call) -> Iterator[bytes]:
        try:
            for chunk in chunks:
                call.receive(chunk)
                yield chunk
        except BaseException as error:
            call.finish(self.failure(error))
            raise
        call.finish()

    async def async_tee(self, chunks: AsyncIterator[bytes], call: Call) -> AsyncIterator[bytes]:
        try:
            async for chunk in chunks:
                call.receive(chunk)
                yield chunk
        except BaseException as error:
            call.finish(self.failure(error))
            if isinstance(chunks, AsyncGenerator):  # as the client would close it, were this not in between
                await chunks.aclose()
            raise
        call.finish()


def run_sync(steps: Coroutine[Any, Any, Any]) -> Any:
    try:
        steps.send(None)
    except StopIteration as done:
        return done.value
    raise RuntimeError("A sync seam tried to suspend.")


@contextmanager
def sent_as(state: Sending) -> Iterator[None]:
    """The offline guard lets the block's connections through, and under "captured" so does every seam."""
    token = sending.set(state)
    try:
        yield
    finally:
        sending.reset(token)


def is_telemetry() -> bool:
    """Whether an OpenTelemetry exporter is at work, or the application has asked not to be traced."""
    return bool(context.get_value(context._SUPPRESS_INSTRUMENTATION_KEY))


def shortcut() -> Shortcut | None:
    """A seam may try this before `exchange`."""
    try:
        session = hooks.current_session()
    except SpanreelError:
        return None
    return session.shortcut if session and sending.get() != "captured" else None


async def exchange(adapter: Adapter) -> Any:
    __tracebackhide__ = True
    if sending.get() == "captured":
        return await adapter.send(None)
    call = await _begin(adapter)
    if call is None or isinstance(call, str):
        return await _send(adapter, None, call)
    if isinstance(call, Response):
        return await Playback(call, Plan(), adapter, "POST").start()
    if call.plan.delay_s or call.plan.then:
        await _wait(call, adapter)
    plan = call.plan
    if plan.raises:
        call.serve(Response(failure=adapter.failure(plan.raises)))
        raise plan.raises
    if plan.response:
        call.serve(plan.response)
        return await Playback(plan.response, plan, adapter, call.request.method).start()
    try:
        response = await _send(adapter, plan.request, "captured")
    except BaseException as error:
        call.finish(adapter.failure(error))
        raise
    try:
        adapter.tap(response, call)
    except Exception as error:
        call.finish(adapter.failure(error))
        if call.session:  # whose recording must not pass for whole
            raise
        internal_fault("following a reply")
    if not (plan.convert or plan.disturb):
        return response
    await adapter.drain(response)
    return await Playback(call.served, plan, adapter, call.request.method).start()


async def _wait(call: Call, adapter: Adapter) -> None:
    __tracebackhide__ = True
    if call.plan.delay_s:
        try:
            await adapter.pause(call.plan.delay_s)
        except BaseException as error:
            call.serve(Response(failure=adapter.failure(error)))
            raise
        call.restart_clock()
    if call.plan.then:
        _adopt(call, call.plan.then)
        await _wait(call, adapter)


def _adopt(call: Call, make_plan: Callable[[], Plan]) -> None:
    __tracebackhide__ = True
    try:
        call.plan = make_plan()
    except BaseException as error:
        call.discard(error)
        raise


async def _send(adapter: Adapter, replacement: Request | None, state: Sending) -> Any:
    token = sending.set(state)
    try:
        return await adapter.send(replacement)
    finally:
        sending.reset(token)


async def _begin(adapter: Adapter) -> Call | Response | Sending:
    """A response answers the request with no span, and a `Sending` lets it pass as that."""
    __tracebackhide__ = True
    session: Interceptor | None = None
    unplaced: BaseException | None = None
    try:
        session = hooks.current_session()
    except SpanreelError as error:  # which matters only if the request is one to capture
        unplaced = error
    passing: Sending = None if adapter.is_aws else "exempt"
    if not (session or unplaced or instrumented or hooks.gate):
        return passing
    request, has_body = adapter.request()
    if "upgrade" in request.headers:  # a WebSocket, which only the guard has a say in
        return None
    if is_housekeeping(request.url):
        return stand_in(request.url, session) or passing
    if not has_body and _is_read_first(request, session, bool(session or unplaced)):
        request.body, has_body = await adapter.read_body(), True
    request.unpack()
    try:
        call = _call_for(request, adapter, session, unplaced)
    except SpanreelError:
        raise
    except Exception:
        if session:  # going live instead would be worse than failing
            raise
        internal_fault("looking at a request")
        return passing
    if call is None:
        return passing
    if not has_body:
        request.body = await adapter.read_body()
        request.unpack()
    if not session:
        return call
    try:
        _adopt(call, partial(session.plan, call))
    except Halt as halt:  # which the session raises again as it closes
        # Were its thread to die, a flush would wait for ever. And a retry might outlast the session.
        if call.is_in_background:
            return json_response({"error": {"message": str(halt)}}, 400)
        raise
    return call


def _is_read_first(request: Request, session: Interceptor | None, in_session: bool) -> bool:
    """Only its body shows that a request is a model call. Other uploads must go on streaming."""
    if in_session and "json" in request.headers.get("content-type", ""):
        return True
    if not (request.method == "POST" and request.may_be_json and is_model_url(request.url)):
        return False
    names = (session.settings if session else process_settings()).options.providers
    provider = provider_name(request.url, request.headers.get("user-agent", ""), None, names)
    return bool(provider and (in_session or settings_for(provider)))


def _call_for(
    request: Request, adapter: Adapter, session: Interceptor | None, unplaced: BaseException | None
) -> Call | None:
    settings = session.settings if session else process_settings()
    dialect = find_dialect(request.method, request.url, request.body)
    agent = request.headers.get("user-agent", "")
    provider = provider_name(request.url, agent, dialect, settings.options.providers)
    if not dialect and (
        agent.startswith("OTel-OTLP") or (not provider and (adapter.is_aws or is_telemetry()))
    ):
        return None
    if unplaced:
        raise unplaced
    if session:
        exempt = not dialect and session.exempts(request.url, provider)
        return None if exempt else Call(request, dialect, provider, settings, session)
    if provider and hooks.gate:
        hooks.gate(request)
    covering = provider and not is_telemetry() and settings_for(provider)
    return Call(request, dialect, provider, covering, None) if covering else None


class Playback:
    """Serves a stored reply: its chunks, at their pace if asked, and then the way it ended."""

    def __init__(self, response: Response, plan: Plan, adapter: Adapter, method: str) -> None:
        self._response, self._plan, self._adapter = response, plan, adapter
        self.status = response.status or 0
        self.recorded_reason = response.reason
        self.reason = responses.get(self.status, "") if response.reason is None else response.reason
        self.headers = response.headers if method == "HEAD" else response.headers_to_serve()

    @property
    def chunk_count(self) -> int:
        return sum(map(bool, self._response.chunks))

    @property
    def is_at_hand(self) -> bool:
        """Whether it can be read to its end with no wait and no error."""
        return not (self._plan.paced or self._plan.turn or self._response.failure)

    async def start(self) -> Any:
        # A stream waits before its last chunk instead. An error's body may never be read.
        if self._plan.turn and (len(self._response.chunks) < 2 or self.status >= 300):
            await await_out(self._plan.turn) if self._adapter.is_async else wait_out(self._plan.turn)
        if self._response.status is None:
            await self._end()
        try:
            return self._adapter.build(self)
        except Exception as error:
            if self._response.failure or not (session := hooks.current_session()):
                raise
            # The call counts as replayed by now, so an application that caught this would pass.
            problem = f"Spanreel can't hand a reply to this version of the HTTP client: {error!r}"
            raise session.halt(SpanreelError(problem)) from error

    def _pauses(self) -> list[float]:
        if not self._plan.paced:
            return []
        times = self._response.chunk_times_ms
        return [
            max(0, later - earlier) / 1000 for earlier, later in zip(times[:1] + times, times, strict=False)
        ]

    def __iter__(self) -> Iterator[bytes]:
        pauses = iter(self._pauses())
        for left, chunk in enumerate(self._response.chunks, 1 - len(self._response.chunks)):
            if pause := next(pauses, 0):
                run_sync(self._adapter.pause(pause))
            if not left:
                wait_out(self._plan.turn)
            yield chunk
        if self._response.failure:
            run_sync(self._end())

    async def __aiter__(self) -> AsyncIterator[bytes]:
        pauses = iter(self._pauses())
        for left, chunk in enumerate(self._response.chunks, 1 - len(self._response.chunks)):
            if pause := next(pauses, 0):
                await self._adapter.pause(pause)
            if not left:
                await await_out(self._plan.turn)
            yield chunk
        await self._end()

    async def _end(self) -> None:
        __tracebackhide__ = True
        if (failure := self._response.failure) is None:
            return
        if failure.kind != "abandoned" or self._plan.overrun is None:
            raise self._adapter.error(failure, mid_body=self._response.status is not None)
        if failure.error_type and self._adapter.is_async:
            await await_cancellation(self._plan.waited_s)
        raise self._plan.overrun()
