"""The seam for aiohttp: one more middleware, innermost, on every request."""

import inspect
import io
from contextlib import suppress
from functools import cache
from types import SimpleNamespace
from typing import Any

from spanreel_instrumentation import hooks
from spanreel_instrumentation.call import Call
from spanreel_instrumentation.errors import SpanreelError, logger, subclass_saying
from spanreel_instrumentation.exchange import Failure, FailureKind, Request
from spanreel_instrumentation.seams.aiohttp_bodies import LiveBody, ServedBody, reader_of
from spanreel_instrumentation.seams.driver import Adapter, Playback, exchange, seams

_TOO_OLD = "Spanreel needs aiohttp 3.12 or newer."
_warn_once = cache(logger.warning)


def _refuse_or_warn() -> None:
    """A test must not go live unseen, and an application that is only traced must not break."""
    if session := hooks.current_session():
        raise session.halt(SpanreelError(_TOO_OLD))
    if hooks.gate:
        raise SpanreelError(_TOO_OLD)
    _warn_once(f"{_TOO_OLD} Its calls are not traced.")


@seams.wrap("aiohttp", "ClientSession._request")
def _request(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
    if not hasattr(session, "_middlewares"):
        _refuse_or_warn()
        return wrapped(*args, **kwargs)
    own = kwargs.get("middlewares")
    decompresses = kwargs.get("auto_decompress")
    decompresses = session.auto_decompress if decompresses is None else decompresses

    async def capture(request: Any, send: Any) -> Any:
        __tracebackhide__ = True
        return await exchange(_Aiohttp(request, send, decompresses))

    return wrapped(
        *args, **{**kwargs, "middlewares": (*((session._middlewares if own is None else own) or ()), capture)}
    )


class _Aiohttp(Adapter):
    is_async = True

    def __init__(self, request: Any, send: Any, decompresses: bool) -> None:
        self._request, self._send, self._decompresses = request, send, decompresses
        self.is_aws = "amz-sdk-invocation-id" in request.headers  # aiobotocore

    def request(self) -> tuple[Request, bool]:
        native = self._request
        headers = {name.lower(): str(value) for name, value in native.headers.items()}
        body = getattr(native.body, "_value", native.body)
        has_body = isinstance(body, bytes)
        return Request(native.method, str(native.url), headers, body if has_body else b""), has_body

    async def read_body(self) -> bytes:
        """As it would be written. `as_bytes` leaves out a part's encoding, and some payloads lack it."""
        from aiohttp import BytesIOPayload

        body, stated = io.BytesIO(), self._request.headers.get("content-length", "")

        async def write(chunk: bytes = b"") -> None:
            body.write(chunk)

        writer = SimpleNamespace(write=write, write_eof=write, drain=write)
        await self._request.body.write_with_length(writer, int(stated) if stated.isdecimal() else None)
        body.seek(0)
        # aiohttp warns of large plain bytes, and takes a redirect's content type from here.
        await self._request.update_body(BytesIOPayload(body, content_type=self._request.body.content_type))
        return body.getvalue()

    async def send(self, replacement: Request | None) -> Any:
        request = self._request
        if replacement:
            from yarl import URL

            request = type(request)(
                replacement.method,
                URL(replacement.url, encoded=True),
                headers=replacement.headers,
                data=replacement.body,
                loop=request.loop,
                session=request.session,
                ssl=request.ssl,
                proxy=request.proxy,
            )
        return await self._send(request)

    def tap(self, response: Any, call: Call) -> None:
        headers = [(name.lower(), value) for name, value in response.headers.items()]
        call.receive_head(response.status, response.reason, headers, iter if self._decompresses else None)
        source = response.content
        if source.at_eof():
            call.finish()
            return

        is_chunked = "chunked" in response.headers.get("transfer-encoding", "")
        response.content = reader_of(LiveBody(source, call, self.failure, is_chunked))

    async def drain(self, response: Any) -> None:
        await response.read()

    def build(self, playback: Playback) -> Any:
        import aiohttp
        from multidict import CIMultiDict, CIMultiDictProxy

        request = self._request
        parts = {
            **dict.fromkeys(("writer", "continue100", "timer")),
            "request_info": request.request_info,
            "traces": [],
            "loop": request.loop,
            "session": request.session,
            "stream_writer": SimpleNamespace(output_size=0),
        }
        taken = {name: parts[name] for name in _response_parameters() if name in parts}
        response = request.response_class(request.method, request.original_url, **taken)
        response.version, response.status, response.reason = (
            aiohttp.HttpVersion11,
            playback.status,
            playback.reason,
        )
        response._headers = CIMultiDictProxy(CIMultiDict(playback.headers))
        response._raw_headers = tuple(
            (name.encode(), value.encode("utf-8", "replace")) for name, value in playback.headers
        )
        response._raw_cookie_headers = tuple(response._headers.getall("set-cookie", ())) or None
        response.content = reader_of(ServedBody(playback))
        return response

    def failure_kind(self, error: Exception) -> FailureKind:
        import aiohttp

        if isinstance(error, TimeoutError):
            return "timeout"
        return "connect" if isinstance(error, aiohttp.ClientConnectorError) else "broken"

    def error(self, failure: Failure, mid_body: bool) -> Exception:
        import aiohttp

        if failure.error_type == "TimeoutError":  # that of `total`, which is no ClientError
            return TimeoutError(failure.message)
        if recorded := failure.class_in(aiohttp, aiohttp.ClientError):
            with suppress(TypeError, ValueError):  # it is made from more than was stored
                return _reading(self._error_of(recorded, failure.message), failure.message)
        usual = {"connect": aiohttp.ClientConnectorError, "timeout": aiohttp.SocketTimeoutError}
        broken = aiohttp.ClientPayloadError if mid_body else aiohttp.ServerDisconnectedError
        return self._error_of(usual.get(failure.kind, broken), failure.message)

    def _error_of(self, kind: type[Exception], message: str) -> Exception:
        import aiohttp

        if issubclass(kind, aiohttp.ClientConnectorError):
            cause = message.partition(" [")[2][:-1] or message  # it adds the rest itself
            return kind(self._request.connection_key, OSError(0, cause))
        if issubclass(kind, aiohttp.ClientResponseError):
            return kind(self._request.request_info, (), status=int(message.partition(",")[0]))
        return kind(message)


def _reading(error: Exception, message: str) -> Exception:
    """Some errors word their message from parts that were not stored."""
    if str(error) != message:
        error.__class__ = subclass_saying(type(error), message)
    return error


@cache
def _response_parameters() -> list[str]:
    import aiohttp

    return list(inspect.signature(aiohttp.ClientResponse).parameters)
