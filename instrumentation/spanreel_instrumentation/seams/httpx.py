"""The seam for httpx and httpx2, which share their shape.

It wraps the client's choice of transport, which also covers mock and custom transports and older clients.
"""

import sys
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

from spanreel_instrumentation.call import Call
from spanreel_instrumentation.exchange import Failure, FailureKind, Request, raw_headers
from spanreel_instrumentation.seams.driver import Adapter, Playback, exchange, run_sync, seams, shortcut

_IN_PROCESS = frozenset({"ASGITransport", "WSGITransport", "_TestClientTransport"})
_USUAL_ERRORS = {"connect": "ConnectError", "timeout": "ReadTimeout"}


def _transport_for_url(library: str, wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    transport = wrapped(*args, **kwargs)
    if isinstance(transport, _Transport) or _is_in_process(transport.__class__):
        return transport
    return _Transport(transport, sys.modules[library], wrapped)


for _library in ("httpx", "httpx2"):
    seams.wrap(_library, "Client._transport_for_url", "AsyncClient._transport_for_url")(
        partial(_transport_for_url, _library)
    )


@cache
def _is_in_process(transport: type) -> bool:
    return any(base.__name__ in _IN_PROCESS for base in transport.__mro__)


class _Transport:
    """Passes for the transport that it stands before. Making a wrapt proxy would add 1% to every call."""

    __slots__ = ("_parts",)

    def __init__(self, transport: Any, httpx: Any, transport_for_url: Any) -> None:
        self._parts = transport, httpx, transport_for_url

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._parts[0].__class__  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_parts")[0], name)

    def handle_request(self, request: Any) -> Any:
        __tracebackhide__ = True
        return self._answer(request) or run_sync(exchange(_Httpx(request, False, *self._parts)))

    async def handle_async_request(self, request: Any) -> Any:
        __tracebackhide__ = True
        return self._answer(request) or await exchange(_Httpx(request, True, *self._parts))

    def _answer(self, request: Any) -> Any:
        httpx, way = self._parts[1], shortcut()
        if way is None or request.method != "POST" or not isinstance(request.stream, httpx.ByteStream):
            return None
        reply = way.answer(str(request.url), request.read(), _user_agent(request.headers), request.headers)
        if reply is None:
            return None
        headers, chunks = reply
        return httpx.Response(200, headers=headers, stream=_stream_class(httpx, _Whole)(chunks))


def _header_pairs(headers: Any) -> list[tuple[str, str]]:
    """From `_list`, which has the names in lower case too."""
    return [(name.decode("latin-1"), value.decode("latin-1")) for _, name, value in headers._list]


def _user_agent(headers: Any) -> str:
    """Several times quicker than `headers.get`."""
    for _, name, value in headers._list:
        if name == b"user-agent":
            return value.decode("latin-1")  # type: ignore[no-any-return]
    return ""


class _Httpx(Adapter):
    def __init__(
        self, request: Any, is_async: bool, transport: Any, httpx: Any, transport_for_url: Any
    ) -> None:
        self._request, self.is_async = request, is_async
        self._transport, self._httpx, self._transport_for_url = transport, httpx, transport_for_url

    def request(self) -> tuple[Request, bool]:
        native = self._request
        has_body = isinstance(native.stream, self._httpx.ByteStream)
        body = native.read() if has_body else b""
        headers = {name.decode("latin-1"): value.decode("latin-1") for _, name, value in native.headers._list}
        timeout_s = native.extensions.get("timeout", {}).get("read")
        return Request(native.method, str(native.url), headers, body, timeout_s), has_body

    async def read_body(self) -> bytes:
        return await self._request.aread() if self.is_async else self._request.read()  # type: ignore[no-any-return]

    async def send(self, replacement: Request | None) -> Any:
        request, transport = self._request, self._transport
        if replacement:
            request = self._httpx.Request(
                replacement.method,
                replacement.url,
                headers=raw_headers(replacement.headers.items()),
                content=replacement.body,
                extensions={"timeout": request.extensions.get("timeout", {})},
            )
            transport = self._transport_for_url(request.url)
        return (
            await transport.handle_async_request(request)
            if self.is_async
            else transport.handle_request(request)
        )

    def tap(self, response: Any, call: Call) -> None:
        status, headers = response.status_code, _header_pairs(response.headers)
        reason = response.reason_phrase if status >= 300 else None
        if hasattr(response, "_content"):  # a mock's, read and decoded already
            call.receive_head(status, reason, headers, iter)
            call.receive(response.content)
            call.finish()
        else:
            call.receive_head(status, reason, headers, partial(self._decode, headers))
            response.stream = _stream_class(self._httpx, _Tapped)(response.stream, call, self)

    def _decode(self, headers: list[tuple[str, str]], chunks: Iterator[bytes]) -> Iterator[bytes]:
        encodings = raw_headers(pair for pair in headers if pair[0] == "content-encoding")
        stream = _stream_class(self._httpx, _Whole)(chunks)
        return self._httpx.Response(200, headers=encodings, stream=stream).iter_bytes()  # type: ignore[no-any-return]

    async def drain(self, response: Any) -> None:
        await response.aread() if self.is_async else response.read()

    def build(self, playback: Playback) -> Any:
        stream = _stream_class(self._httpx, _Served)(playback)
        response = self._httpx.Response(playback.status, headers=raw_headers(playback.headers), stream=stream)
        if playback.recorded_reason is not None:  # httpx has a table of its own for the rest
            response.extensions["reason_phrase"] = playback.reason.encode(errors="replace")
        return response

    def failure_kind(self, error: Exception) -> FailureKind:
        if isinstance(error, self._httpx.TimeoutException):
            return "timeout"
        return "connect" if isinstance(error, self._httpx.ConnectError) else "broken"

    def error(self, failure: Failure, mid_body: bool) -> Exception:
        if not (recorded := failure.class_in(self._httpx, self._httpx.RequestError)):
            recorded = getattr(self._httpx, _USUAL_ERRORS.get(failure.kind, "RemoteProtocolError"))
        return recorded(failure.message)  # type: ignore[no-any-return]


@cache
def _stream_class(httpx: Any, behaviour: type) -> Any:
    return type(behaviour.__name__, (behaviour, httpx.SyncByteStream, httpx.AsyncByteStream), {})


class _Served:
    def __init__(self, playback: Playback) -> None:
        self._playback = playback

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._playback)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._playback)


class _Whole:
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = chunks

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._chunks)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self._chunks:
            yield chunk


class _Tapped:
    def __init__(self, stream: Any, call: Call, adapter: Adapter) -> None:
        self._stream, self._adapter = stream, adapter
        self._call: Call | None = call

    def __iter__(self) -> Iterator[bytes]:
        chunks = iter(self._stream)
        return self._adapter.tee(chunks, self._call) if self._call else chunks

    def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = aiter(self._stream)
        return self._adapter.async_tee(chunks, self._call) if self._call else chunks

    def close(self) -> None:
        if self._call and self._call.is_unread_error:
            with suppress(Exception):
                list(self)
        self._let_go()
        self._stream.close()

    async def aclose(self) -> None:
        if self._call and self._call.is_unread_error:
            with suppress(Exception):
                [chunk async for chunk in self]
        self._let_go()
        await self._stream.aclose()

    def _let_go(self) -> None:
        """A closed response may live on, as httpx 0.x has it in a cycle. The call need not."""
        call, self._call = self._call, None
        if call:
            call.abandon()

    __del__ = _let_go
