"""The seams for requests and botocore, which both hand out urllib3's response."""

import copy
import io
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import wrapt

from spanreel_instrumentation.call import Call
from spanreel_instrumentation.exchange import Failure, FailureKind, Request
from spanreel_instrumentation.seams.driver import Adapter, Playback, exchange, run_sync, seams
from spanreel_instrumentation.seams.urllib3_bodies import (
    READ_SIZE,
    as_they_come,
    decode,
    gathered,
    raw_response,
    served,
)


@seams.wrap("requests", "Session.get_adapter")
def _get_adapter(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
    adapter = wrapped(*args, **kwargs)
    return adapter if "SGI" in type(adapter).__name__ else _RequestsAdapter(adapter, wrapped)


@seams.wrap("botocore.httpsession", "URLLib3Session.send")
def _botocore_send(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    return run_sync(exchange(_Botocore(args[0] if args else kwargs["request"], wrapped)))


class _RequestsAdapter(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def __init__(self, adapter: Any, get_adapter: Any) -> None:
        super().__init__(adapter)
        self._self_get_adapter = get_adapter

    def __copy__(self) -> Any:
        return copy.copy(self.__wrapped__)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.__wrapped__, memo)

    def send(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not request.url.startswith(("http://", "https://")):
            return self.__wrapped__.send(request, *args, **kwargs)

        def send(outgoing: Any) -> Any:
            adapter = self.__wrapped__ if outgoing is request else self._self_get_adapter(outgoing.url)
            return adapter.send(outgoing, *args, **kwargs)

        body = request.body
        try:
            response = run_sync(exchange(_Requests(request, send)))
        finally:
            if hasattr(body, "seek"):  # the application, or a redirect, may rewind it and send it again
                request.body = body
        response.connection = self  # where digest auth, and hooks that retry, send their next request
        return response


def _as_bytes(part: str | bytes) -> bytes:
    return part.encode() if isinstance(part, str) else bytes(part)


class _OverUrllib3(Adapter):
    decodes: bool

    def __init__(self, request: Any, send: Callable[[Any], Any]) -> None:
        self._request, self._send = request, send

    def request(self) -> tuple[Request, bool]:
        native = self._request
        headers = {
            _as_bytes(name).decode("latin-1").lower(): value.decode("latin-1")
            if isinstance(value, bytes)
            else value
            for name, value in native.headers.items()
        }
        has_body = isinstance(body := native.body or b"", str | bytes | bytearray)
        return Request(native.method, native.url, headers, _as_bytes(body) if has_body else b""), has_body

    async def read_body(self) -> bytes:
        source = self._request.body
        body = _as_bytes(source.read()) if hasattr(source, "read") else b"".join(map(_as_bytes, source))
        self._request.body = io.BytesIO(body)
        return body

    def tap(self, response: Any, call: Call) -> None:
        from urllib3 import HTTPResponse

        source = response.raw
        pairs = getattr(source, "headers", response.headers).items()
        headers = [(name.lower(), value) for name, value in pairs]
        status, reason = response.status_code, getattr(source, "reason", None)
        is_real = isinstance(source, HTTPResponse)
        if isinstance(response._content, bytes) or not (is_real or hasattr(source, "read1")):
            call.receive_head(status, reason, headers, iter if self.decodes else None)
            call.receive(response.content)
            call.finish()
            return
        asked = SimpleNamespace(size=1)
        if is_real:
            if self.is_aws:  # botocore checks the length later, when the call would have passed for whole
                source.enforce_content_length = True
            arriving = as_they_come(source, READ_SIZE, False)
            if source.chunked:  # the application may parse each chunk by itself
                arriving = gathered(arriving, asked, lambda: not getattr(source._fp, "chunk_left", None))
        else:  # a stand-in, such as vcrpy's, whose bytes the client would take as they are
            headers = [pair for pair in headers if not (self.decodes and pair[0] == "content-encoding")]
            arriving = (
                source.stream(READ_SIZE, decode_content=self.decodes)
                if hasattr(source, "stream")
                else iter(partial(source.read1, READ_SIZE), b"")
            )
        call.receive_head(status, reason, headers, partial(decode, headers) if self.decodes else None)
        chunks = self.tee(arriving, call)

        def close() -> None:
            call.abandon()
            source.close()
            getattr(source, "release_conn", source.close)()

        response.raw = raw_response(chunks, status, reason or "", headers, close)
        response.raw._fp.asked = asked
        response.raw._fp.fp = getattr(getattr(source, "_fp", None), "fp", None)
        response.raw.retries, response.raw.url = (
            getattr(source, "retries", None),
            getattr(source, "url", None),
        )
        response.raw.shutdown = getattr(source, "shutdown", response.raw.shutdown)

    async def drain(self, response: Any) -> None:
        response.content  # noqa: B018

    def failure_kind(self, error: Exception) -> FailureKind:
        described = type(error).__name__ + type(error.args[0] if error.args else None).__name__
        if "Timeout" in described:
            return "timeout"
        return "connect" if "MaxRetry" in described or "EndpointConnection" in described else "broken"

    def error(self, failure: Failure, mid_body: bool) -> Exception:
        from urllib3 import exceptions

        error: Exception = exceptions.ProtocolError()
        if not mid_body and "Max retries exceeded" in failure.message:
            error = exceptions.MaxRetryError(None, self._request.url)  # type: ignore[arg-type]
        elif failure.error_type == "DecodeError":
            error = exceptions.DecodeError()
        elif failure.kind == "timeout":
            error = exceptions.ReadTimeoutError(None, self._request.url, "")  # type: ignore[arg-type]
        error.args = (failure.message,)  # as it was: their constructors would add to it
        return error


class _Requests(_OverUrllib3):
    decodes = True

    async def send(self, replacement: Request | None) -> Any:
        import requests

        if replacement is None:
            return self._send(self._request)
        request = requests.Request(
            replacement.method, replacement.url, replacement.headers, data=replacement.body
        )
        return self._send(request.prepare())

    def build(self, playback: Playback) -> Any:
        from requests.adapters import HTTPAdapter

        raw = served(playback)
        return HTTPAdapter().build_response(self._request, raw)

    def error(self, failure: Failure, mid_body: bool) -> Exception:
        from requests import exceptions

        cause = super().error(failure, mid_body)
        if mid_body:
            return cause
        if not (recorded := failure.class_in(exceptions, exceptions.RequestException)):
            recorded = exceptions.ReadTimeout if failure.kind == "timeout" else exceptions.ConnectionError
        return recorded(cause, request=self._request)  # type: ignore[no-any-return]


class _Botocore(_OverUrllib3):
    decodes = False
    is_aws = True

    async def send(self, replacement: Request | None) -> Any:
        return self._send(self._request)  # it is signed, so no plan replaces it

    def build(self, playback: Playback) -> Any:
        from botocore.awsrequest import AWSResponse
        from urllib3.exceptions import HTTPError

        raw = served(playback)
        response = AWSResponse(self._request.url, playback.status, raw.headers, raw)
        if not self._request.stream_output:
            try:
                response.content  # noqa: B018
            except HTTPError as error:
                raise self.error(self.failure(error), mid_body=False) from error
        return response

    def error(self, failure: Failure, mid_body: bool) -> Exception:
        from botocore import exceptions

        if mid_body:
            return super().error(failure, mid_body)
        if failure.error_type in ("ConnectTimeoutError", "ProxyConnectionError", "SSLError"):
            kind = getattr(exceptions, failure.error_type)
            error: Exception = kind(endpoint_url=self._request.url, proxy_url="", error=failure.message)
            error.args = (failure.message,)
            return error
        usual = {"connect": exceptions.EndpointConnectionError, "timeout": exceptions.ReadTimeoutError}
        kind = usual.get(failure.kind, exceptions.ConnectionClosedError)
        return kind(endpoint_url=self._request.url, error=failure.message)  # type: ignore[no-any-return]
