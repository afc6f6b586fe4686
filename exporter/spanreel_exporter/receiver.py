"""An OTLP/HTTP receiver. It acknowledges only spans that are on disk."""

import asyncio
import gzip
import hmac
import io
import ipaddress
import socket
import zlib
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces

from spanreel_exporter.compaction import check_target
from spanreel_exporter.intake import Intake
from spanreel_exporter.lake import folder_of
from spanreel_exporter.otlp import decode_request
from spanreel_exporter.store import Limits, Store
from spanreel_exporter.writer import Writer
from spanreel_instrumentation.errors import SpanreelError, internal_fault, needs_extra
from spanreel_instrumentation.options import Options

with needs_extra("collect"):
    import uvicorn
    from starlette.applications import Starlette
    from starlette.exceptions import HTTPException
    from starlette.requests import ClientDisconnect, Request
    from starlette.responses import JSONResponse, Response
    from starlette.routing import Route

MAX_BODY_BYTES = 20 << 20  # as in the OpenTelemetry Collector
LIMITS = Limits(spool_seconds=10, waiting_bytes=256 << 20)

_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
_BODIES_IN_MEMORY = 3
_MAX_GROWTH = 4  # each span is stored with its resource, which a request holds only once
_BODY_SECONDS = 30
_IDLE_SECONDS = 120  # senders close first, since some drop a batch whose connection closes under it
_ONLY_TRACES = "Spanreel stores only traces."


class Receiver:
    """`app` is the ASGI application."""

    def __init__(
        self,
        options: Options,
        token: str | None = None,
        max_body_bytes: int = MAX_BODY_BYTES,
        limits: Limits = LIMITS,
    ) -> None:
        self.store = Store(options, limits)
        check_target(self.store)
        if options.auto_push:
            folder_of(options.auto_push)  # refuses a bad URL now, and not at each push
        self.store.create()
        self._writer = Writer(self.store)
        self._intake = Intake(options)
        self._token = token
        self._max_body_bytes = max_body_bytes
        self._held_bytes = 0
        self._worker = ThreadPoolExecutor(1, "spanreel-receiver")  # so one request at a time is decoded
        self._signals = {"/v1/traces": self._traces, "/v1/metrics": _metrics, "/v1/logs": _logs}
        self.app = Starlette(
            routes=[
                *(Route(path, self._export, methods=["POST"]) for path in self._signals),
                Route("/health", lambda request: JSONResponse({"status": "ok"})),
            ],
            exception_handlers={HTTPException: _failure},
            lifespan=self._running,
        )

    def serve(self, listener: socket.socket) -> None:
        """Runs until SIGINT or SIGTERM, then compacts."""
        settings = uvicorn.Config(
            self.app,
            log_level="warning",
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_BODY_SECONDS,
        )
        uvicorn.Server(settings).run([listener])

    @asynccontextmanager
    async def _running(self, app: Starlette) -> AsyncIterator[None]:
        self._writer.compact_soon()  # what a killed receiver left
        yield
        self._worker.shutdown()
        self._writer.close()

    async def _export(self, request: Request) -> Response:
        self._check_sender(request)
        if _media_type(request) not in (_JSON, _PROTOBUF):
            raise HTTPException(415, f"The Content-Type must be {_PROTOBUF} or {_JSON}.")
        encoding = request.headers.get("content-encoding", "").lower()
        if encoding not in ("", "identity", "gzip"):
            raise HTTPException(415, "The only Content-Encoding is gzip.")

        def handle(body: bytes) -> Message:
            body = self._unzip(body) if encoding == "gzip" else body
            try:
                return self._signals[request.url.path](body, _media_type(request) == _JSON)
            except SpanreelError as error:
                raise HTTPException(400, str(error)) from None

        async with self._body(request) as body:
            return _reply(request, await asyncio.wrap_future(self._worker.submit(handle, body)))

    def _check_sender(self, request: Request) -> None:
        if self._token:
            scheme, _, token = request.headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(token.strip().encode("latin-1"), self._token.encode())
            if scheme.lower() != "bearer" or not is_right:
                raise HTTPException(
                    401, "The bearer token is missing or wrong.", {"WWW-Authenticate": "Bearer"}
                )
        elif "origin" in request.headers:  # any web page can make a browser call loopback
            raise HTTPException(403, "Requests from a browser need a receiver with a bearer token.")

    @asynccontextmanager
    async def _body(self, request: Request) -> AsyncIterator[bytes]:
        """Counts the body against the memory for requests, until the block ends."""
        self._check_size(int(request.headers.get("content-length", 0)))
        body, held = io.BytesIO(), 0
        try:
            try:
                async with asyncio.timeout(_BODY_SECONDS):
                    async for chunk in request.stream():
                        held += len(chunk)
                        self._held_bytes += len(chunk)
                        self._check_size(held)
                        if self._held_bytes > (most := _BODIES_IN_MEMORY * self._max_body_bytes):
                            raise _try_later(f"Too many requests are waiting: over {most:,} bytes.")
                        body.write(chunk)
            except (TimeoutError, ClientDisconnect):
                raise _try_later(f"The body did not arrive within {_BODY_SECONDS} seconds.") from None
            yield body.getvalue()
        finally:
            self._held_bytes -= held

    def _check_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            raise HTTPException(
                413, f"The body is over {self._max_body_bytes:,} bytes. Send smaller batches."
            )

    def _unzip(self, body: bytes) -> bytes:
        try:
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(self._max_body_bytes + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise HTTPException(400, f"The body is not valid gzip: {error}") from None
        self._check_size(len(body))
        return body

    def _traces(self, body: bytes, is_json: bool) -> Message:
        decoded, lines = decode_request(body, is_json), bytearray()
        most = _MAX_GROWTH * max(self._max_body_bytes, MAX_BODY_BYTES)
        for span in decoded.spans:
            try:
                lines += self._writer.encode(self._intake.prepare(span))
            except Exception:
                decoded.rejected += 1
                internal_fault("storing a received span")
            if len(lines) > most:
                raise HTTPException(
                    413, f"The spans are over {most:,} bytes with their resources. Send smaller batches."
                )
        try:
            if lines:
                self._writer.add_durably(lines)
        except OSError as error:
            raise _try_later(f"The store has no room: {error.strerror or error}") from None
        response = traces.ExportTraceServiceResponse()
        if decoded.rejected:
            response.partial_success.rejected_spans = decoded.rejected
            response.partial_success.error_message = "Some spans have an invalid id, time or value."
        return response


def listen(host: str, port: int, token: str | None) -> socket.socket:
    """Without a token, only a loopback address is allowed."""
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(addresses)  # IPv4 first
        if not token and not ipaddress.ip_address(address[0]).is_loopback:
            raise SpanreelError(
                f"{host} can be reached from other machines, so it needs a bearer token. "
                "Set SPANREEL_COLLECT_TOKEN or give --token-file."
            )
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise SpanreelError(f"Can't listen on {host}:{port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _metrics(body: bytes, is_json: bool) -> Message:
    """Refused as a partial success, so that a sender is told why and does not retry."""
    request = _parse(metrics.ExportMetricsServiceRequest(), body, is_json)
    scopes = [scope for resource in request.resource_metrics for scope in resource.scope_metrics]
    kinds = [(metric, metric.WhichOneof("data")) for scope in scopes for metric in scope.metrics]
    count = sum(len(getattr(metric, kind).data_points) for metric, kind in kinds if kind)
    refusal = metrics.ExportMetricsPartialSuccess(rejected_data_points=count, error_message=_ONLY_TRACES)
    return metrics.ExportMetricsServiceResponse(partial_success=refusal if count else None)


def _logs(body: bytes, is_json: bool) -> Message:
    request = _parse(logs.ExportLogsServiceRequest(), body, is_json)
    count = sum(len(scope.log_records) for resource in request.resource_logs for scope in resource.scope_logs)
    refusal = logs.ExportLogsPartialSuccess(rejected_log_records=count, error_message=_ONLY_TRACES)
    return logs.ExportLogsServiceResponse(partial_success=refusal if count else None)


def _parse(message: Any, body: bytes, is_json: bool) -> Any:
    try:
        return (
            json_format.Parse(body, message, ignore_unknown_fields=True)
            if is_json
            else message.FromString(body)
        )
    except (DecodeError, json_format.ParseError, ValueError, RecursionError) as error:
        raise SpanreelError(f"Not valid OTLP: {error!s:.300}") from None


def _try_later(reason: str) -> HTTPException:
    return HTTPException(503, reason, {"Retry-After": "1"})


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def _reply(request: Request, message: Message) -> Response:
    if _media_type(request) == _JSON:
        return JSONResponse(json_format.MessageToDict(message))
    return Response(message.SerializeToString(), media_type=_PROTOBUF)


async def _failure(request: Request, error: Any) -> Response:
    """The body is a google.rpc.Status."""
    text = error.detail.encode(errors="replace").decode()
    if _media_type(request) != _PROTOBUF:
        return JSONResponse({"message": text}, error.status_code, error.headers)
    # Its message is field 2, as here, which spares a dependency.
    status = traces.ExportTracePartialSuccess(error_message=text).SerializeToString()
    return Response(status, error.status_code, error.headers, _PROTOBUF)
