"""A scripted provider on loopback, for demos and tests. No model is behind it, only a script."""

import json
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any, Self

from spanreel_instrumentation.dialects import WritingDialect, find_dialect
from spanreel_instrumentation.dialects.framing import json_response
from spanreel_instrumentation.errors import SpanreelError, logger
from spanreel_instrumentation.exchange import Request, Response
from spanreel_instrumentation.model import (
    Part,
    Prompt,
    Reply,
    Usage,
    parts_in,
    reply_of,
    text_of,
    text_part,
    tool_call_part,
)

Answer = str | Reply | Response
_HOP_HEADERS = ("content-length", "transfer-encoding", "connection")


def echo(prompt: Prompt) -> str:
    asked = [message for message in prompt.messages if message["role"] == "user"]
    return f"echo: {text_of(asked[-1]['parts']) if asked else ''}"


def tool_call(name: str, /, **arguments: Any) -> Reply:
    """An answer that calls one tool."""
    return reply_of(tool_call_part(name, arguments))


class ScriptedProvider:
    """Answers OpenAI chat and Responses, Anthropic, Gemini and Ollama requests, plain or streamed.

    `script` is a function from the prompt to an answer, or a list of answers to give in order. A raw
    `Response` is sent as it is: `chunk_times_ms` paces it, and `failure` drops the connection after its
    chunks. `other` answers every other request, which otherwise gets a 404.
    """

    def __init__(
        self,
        script: Callable[[Prompt], Answer] | Iterable[Answer] | None = None,
        *,
        other: Callable[[Request], Response] | None = None,
    ) -> None:
        self.requests: list[Request] = []
        self._script = echo if script is None else script if callable(script) else _in_order(script)
        self._other = other
        self._server: _Server | None = None
        self._port = 0

    @property
    def url(self) -> str:
        """Has no path: the openai SDK takes `url + "/v1"`. It stays the same after `stop`."""
        if not self._port:
            raise SpanreelError("The scripted provider has no URL until it is started.")
        return f"http://127.0.0.1:{self._port}"

    def start(self) -> Self:
        if self._server is None:
            self._server = _Server(self._port, self._answer)
            self._port = self._server.server_address[1]
        return self

    def stop(self) -> None:
        server, self._server = self._server, None
        if server:
            server.stop()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _answer(self, request: Request) -> Response:
        self.requests.append(request)
        dialect = find_dialect(request.method, request.url, request.body)
        if not isinstance(dialect, WritingDialect):
            missing = {"error": {"message": f"The scripted provider has no {request.method} {request.url}."}}
            return self._other(request) if self._other else json_response(missing, 404)
        try:
            prompt = dialect.read_request(request.url, json.loads(request.body))
            answer = self._script(prompt)
            return (
                answer
                if isinstance(answer, Response)
                else dialect.write_response(_filled(answer, prompt), request)
            )
        except Exception as error:  # a 400, so that the caller sees the cause and doesn't retry
            logger.debug("The scripted provider failed.", exc_info=True)
            return dialect.write_error("invalid_request", f"The scripted provider failed: {error!r}")


def _in_order(answers: Iterable[Answer]) -> Callable[[Prompt], Answer]:
    waiting = deque([answers] if isinstance(answers, str) else answers)

    def script(prompt: Prompt) -> Answer:
        if not waiting:
            raise SpanreelError("The script has no answer left.")
        return waiting.popleft()

    return script


def _filled(answer: str | Reply, prompt: Prompt) -> Reply:
    reply = reply_of(text_part(answer)) if isinstance(answer, str) else answer
    if reply.usage != Usage():
        return reply
    given = prompt.system + parts_in(prompt.messages)
    return replace(reply, usage=Usage(_rough_tokens(given), _rough_tokens(reply.parts)))


def _rough_tokens(parts: list[Part]) -> int:
    texts = [str(part.get(key, "")) for part in parts for key in ("content", "name", "arguments", "response")]
    return sum(map(len, texts)) // 4 + 1


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port: int, answer: Callable[[Request], Response]) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.answer = answer
        self.stopped = threading.Event()
        self.connections: set[socket.socket] = set()
        self._thread = threading.Thread(target=self._serve, name="scripted-provider", daemon=True)
        self._thread.start()

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # without HTTPServer's look-up of the host's name, which can take seconds

    def _serve(self) -> None:
        while not self.stopped.is_set():
            self.handle_request()

    def process_request(self, request: Any, client_address: Any) -> None:
        self.connections.add(request)
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        self.connections.discard(request)
        super().shutdown_request(request)

    def stop(self) -> None:
        self.stopped.set()
        with socket.socket() as waker:
            waker.connect_ex(self.server_address)
            self._thread.join()
        self.server_close()
        for connection in self.connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with suppress(ConnectionError):  # clients hang up when they please
            super().handle()

    def _respond(self) -> None:
        if self.server.stopped.is_set():  # not every system ends a read that was waiting at the shutdown
            self.close_connection = True
            return
        started = time.monotonic()
        headers = {name.lower(): value for name, value in self.headers.items()}
        url = f"http://127.0.0.1:{self.server.server_address[1]}{self.path}"
        response = self.server.answer(Request(self.command, url, headers, self._read_body()))
        if response.status is None or response.failure:
            self.close_connection = True
        if response.status is not None:
            self._send(response, response.status, started)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_OPTIONS = _respond

    def _read_body(self) -> bytes:
        if self.headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = b""
        while size := int(self.rfile.readline().strip() or b"0", 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _send(self, response: Response, status: int, started: float) -> None:
        chunked = len(response.chunks) > 1 or bool(response.chunk_times_ms or response.failure)
        self.send_response_only(status, response.reason)
        for name, value in [("server", "spanreel-scripted-provider"), *response.headers]:
            if name not in _HOP_HEADERS:
                self.send_header(name, value)
        self.send_header(
            *(("transfer-encoding", "chunked") if chunked else ("content-length", str(len(response.body))))
        )
        self.end_headers()
        if self.command == "HEAD":
            return
        times = iter(response.chunk_times_ms)
        for chunk in response.chunks:
            if self.server.stopped.wait(max(0, started + next(times, 0) / 1000 - time.monotonic())):
                return
            if chunk:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk) if chunked else chunk)
        if chunked and not response.failure:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, format: str, *args: object) -> None:
        logger.debug(format, *args)
