"""gRPC and HTTP clients that connect from compiled code, in a venv of their own."""

from concurrent.futures import ThreadPoolExecutor

import curl_cffi
import grpc
import primp
import pytest

import spanreel
from tests.real.blocking import HOST, assert_blocked_unless_allowed, replaying
from tests.support.recording import RECORDING


async def with_async_curl(port):
    async with curl_cffi.AsyncSession() as client:
        await client.get(f"http://{HOST}:{port}/")


async def with_async_primp(port):
    await primp.AsyncClient().post(f"http://{HOST}:{port}/")


CLIENTS = {
    "curl_cffi": lambda port: curl_cffi.get(f"http://{HOST}:{port}/"),
    "curl_cffi, async": with_async_curl,
    "primp": lambda port: primp.Client().request("GET", f"http://{HOST}:{port}/"),
    "primp, a function": lambda port: primp.get(url=f"http://{HOST}:{port}/"),
    "primp, a base URL": lambda port: primp.Client(base_url=f"http://{HOST}:{port}").get("/search"),
    "primp, async": with_async_primp,
}


@pytest.mark.parametrize("name", CLIENTS)
def test_replay_blocks_a_connection_unless_its_host_is_allowed(name):
    assert_blocked_unless_allowed(CLIENTS[name], curl_cffi.CurlError, primp.PrimpError)


@pytest.fixture
def rpc():
    class Echo(grpc.GenericRpcHandler):
        def service(self, details):
            server.seen.append(details.method)
            return grpc.stream_stream_rpc_method_handler(lambda asked, _: iter(list(asked)))

    server = grpc.server(ThreadPoolExecutor(2), handlers=[Echo()])
    server.seen, server.port = [], server.add_insecure_port(f"{HOST}:0")
    server.add_insecure_port("unix:rpc.sock")
    server.start()
    yield server
    server.stop(None).wait()


async def with_async_grpc(target):
    async with grpc.aio.insecure_channel(target) as channel:
        return await channel.unary_unary("/shop/Find")(b"hi")


class Passing(grpc.UnaryUnaryClientInterceptor):
    def intercept_unary_unary(self, continuation, details, request):
        return continuation(details, request)


CALLS = {
    "plain": lambda channel: channel.unary_unary("/shop/Find")(b"hi"),
    "future": lambda channel: channel.unary_unary("/shop/Find").future(b"hi").result(),
    "intercepted": lambda channel: grpc.intercept_channel(channel, Passing()).unary_unary("/shop/Find")(
        b"hi"
    ),
    "download": lambda channel: next(channel.unary_stream("/shop/Find")(b"hi")),
    "upload": lambda channel: channel.stream_unary("/shop/Find")(iter([b"hi"])),
    "both ways": lambda channel: next(channel.stream_stream("/shop/Find")(iter([b"hi"]))),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_grpc_channel_from_before_the_session_is_blocked(name, rpc):
    with grpc.insecure_channel(address := f"{HOST}:{rpc.port}") as channel:
        with pytest.raises(spanreel.ReplayMismatch, match=f"connection to {address} was blocked"):
            replaying(lambda: CALLS[name](channel))
        assert not rpc.seen
        assert replaying(lambda: CALLS[name](channel), address) == b"hi"


@pytest.mark.parametrize("resolver", ["", "dns:", "dns:///", "ipv4:"])
def test_a_grpc_target_is_read_in_each_spelling(resolver, rpc):
    address = f"{HOST}:{rpc.port}"
    with pytest.raises(spanreel.ReplayMismatch, match=f"connection to {address} was blocked"):
        replaying(lambda: with_async_grpc(resolver + address))
    assert not rpc.seen
    assert replaying(lambda: with_async_grpc(resolver + address), address) == b"hi"


def test_grpc_to_a_unix_socket_and_otlp_pass(rpc):
    assert replaying(lambda: with_async_grpc("unix:rpc.sock")) == b"hi"
    with grpc.insecure_channel(f"{HOST}:{rpc.port}") as channel:
        export = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
        assert replaying(lambda: export(b"hi")) == b"hi"


def recording(act):
    with spanreel.session(RECORDING, "record"):
        return act()


@pytest.mark.parametrize("in_a_session", [recording, replaying])
def test_a_model_call_over_grpc_is_refused_with_advice(in_a_session, rpc):
    with grpc.insecure_channel(f"{HOST}:{rpc.port}") as channel:
        generate = channel.unary_unary("/google.ai.generativelanguage.v1.GenerativeService/GenerateContent")
        live = channel.stream_stream("/google.ai.generativelanguage.v1.GenerativeService/BidiGenerateContent")
        for call in (
            lambda: generate(b"hi"),
            lambda: generate.future(b"hi").result(),
            lambda: next(live(iter([b"hi"]))),
        ):
            with pytest.raises(spanreel.SpanreelError, match='transport="rest"'):
                in_a_session(call)
    assert not rpc.seen
