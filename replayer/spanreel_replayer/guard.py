"""In replay, refuses connections that no seam has seen: raw sockets, urllib, database drivers."""

import asyncio
import ipaddress
import re
import socket
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from spanreel_instrumentation.patching import Patches, Wrapper
from spanreel_instrumentation.seams.driver import is_telemetry, sending, sent_as
from spanreel_replayer import registry
from spanreel_replayer.hosts import is_loopback
from spanreel_replayer.phrases import allowing

if TYPE_CHECKING:
    from spanreel_replayer.director import Director

guard = Patches()

_INTERNET = (socket.AF_INET, socket.AF_INET6)
_VIA_PROXY = re.compile(rb"(?:CONNECT |[A-Z]{3,7} https?://)([^ /]+)\S* HTTP/1")
_VIA_SOCKS = re.compile(rb"\x05\x01\x00(?:\x01(.{4})|\x03.([\w.-]+))(..)", re.DOTALL)
_MODEL_CALL = re.compile(
    rb"POST (\S*(?:/chat/completions|/v1/messages|/v1/responses|:(?:streamG|g)enerateContent))"
    rb"(?:\?\S*)? HTTP/1"
)
_names_of: dict[str, set[str]] = {}
"""For each address, the host names that resolved to it."""


def _guarding() -> list["Director"]:
    if sending.get() or is_telemetry():
        return []
    return [session for session in registry.possible_sessions() if session.is_offline()]


def check(host: str, port: int | None) -> None:
    __tracebackhide__ = True
    names = _names_of.get(host, set()) | {host}
    for session in _guarding():
        if not any(session.hosts.allows(name, port) for name in names):
            raise session.block(f"{host}:{port}", f"add it with {allowing(host, session.brief.options)}")


def _is_address(host: str) -> bool:
    with suppress(ValueError):
        return bool(ipaddress.ip_address(host))
    return False


def host_and_port(args: Any, kwargs: Any) -> tuple[str, Any]:
    host, port = (*args, *(kwargs.get(name) for name in ("host", "port")[len(args) :]))[:2]
    return host.decode("idna") if isinstance(host, bytes) else host or "", port


@guard.wrap("socket", "getaddrinfo")
@guard.wrap("gevent.socket", "getaddrinfo", optional=True)
@guard.wrap("eventlet.green.socket", "getaddrinfo", optional=True)
def _getaddrinfo(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    host, port = host_and_port(args, kwargs)
    is_remote_name = not (is_loopback(host) or _is_address(host) or host == socket.gethostname())
    if is_remote_name:
        check(host, port)
    found = wrapped(*args, **kwargs)
    for answer in found if is_remote_name else ():
        _names_of.setdefault(answer[-1][0], set()).add(host)
    return found


@guard.wrap("socket", "socket.connect", "socket.connect_ex")
@guard.wrap("gevent._socketcommon", "SocketMixin.connect", "SocketMixin.connect_ex", optional=True)
@guard.wrap("eventlet.greenio.base", "GreenSocket.connect", "GreenSocket.connect_ex", optional=True)
def _connect(wrapped: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    # Connecting a datagram socket sends nothing, and is how programs learn their own address.
    if connection.family in _INTERNET and connection.type != socket.SOCK_DGRAM:
        try:
            check(str(args[0][0]), args[0][1])
        except BaseException:
            connection.close()  # callers clean up only after an OSError
            raise
    return wrapped(*args, **kwargs)


@guard.wrap("socket", "socket.sendto")
def _sendto(wrapped: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    if connection.family in _INTERNET:
        check(str(args[-1][0]), args[-1][1])
    return wrapped(*args, **kwargs)


@guard.wrap("socket", "socket.send", "socket.sendall")
def _send(wrapped: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    """An allowed address may be a proxy or a model server. The first bytes tell."""
    __tracebackhide__ = True
    if connection.family in _INTERNET:
        start = bytes(memoryview(args[0]).cast("B")[:1024])
        if connection.type == socket.SOCK_DGRAM:
            check(*connection.getpeername()[:2])
        elif found := _VIA_PROXY.match(start):
            target = urlsplit("//" + found[1].decode("latin-1"))
            check(target.hostname or "", target.port or 80)
        elif found := _VIA_SOCKS.fullmatch(start):
            check(socket.inet_ntoa(found[1]) if found[1] else found[2].decode(), int.from_bytes(found[3]))
        if found := _MODEL_CALL.match(start):
            for session in _guarding():
                raise session.block(f"{found[1].decode('latin-1')}, a model call", None)
    return wrapped(*args, **kwargs)


@guard.wrap("socket", "socketpair")
def _socketpair(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Every event loop makes one, and Windows makes it by connecting to itself."""
    with sent_as("exempt"):
        return wrapped(*args, **kwargs)


def _for_proactor(check_socket: Wrapper, wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """On Windows, asyncio works on a socket without calling its methods."""
    __tracebackhide__ = True
    return check_socket(partial(wrapped, args[0]), args[0], args[1:], kwargs)


guard.wrap("asyncio.windows_events", "IocpProactor.connect")(partial(_for_proactor, _connect))
guard.wrap("asyncio.windows_events", "IocpProactor.send")(partial(_for_proactor, _send))


@guard.wrap("uvloop", "Loop.getaddrinfo")
async def _uvloop_getaddrinfo(_: Any, loop: Any, args: Any, kwargs: Any) -> Any:
    """uvloop resolves and connects in compiled code. This resolves as asyncio does."""
    return await asyncio.to_thread(socket.getaddrinfo, *args, **kwargs)


@guard.wrap("uvloop", "Loop.create_connection")
async def _uvloop_connect(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    host, port = host_and_port(args[1:], kwargs)
    if host:  # or else it is given a socket, which has been checked
        check(host, port)
    return await wrapped(*args, **kwargs)
