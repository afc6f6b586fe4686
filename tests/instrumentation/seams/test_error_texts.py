"""An agent often hands a client's error to the model, so a replayed one has to read the same."""

import asyncio
import gzip
import socket
import socketserver
import struct
import threading
from contextlib import closing

import aiohttp
import httpx
import pytest
import requests
from botocore.awsrequest import AWSRequest
from botocore.httpsession import URLLib3Session

import spanreel
from spanreel.scripted import ScriptedProvider
from spanreel_instrumentation.exchange import Failure, Response
from tests.instrumentation.seams.clients import NO_TRUST

KEY = "sk-proj-" + "Ab1" * 20


def by_httpx(url, timeout, proxy=None):
    httpx.get(url, timeout=timeout, proxy=proxy, verify=NO_TRUST).raise_for_status()


def by_requests(url, timeout, proxy=None):
    requests.get(url, timeout=timeout, proxies={"https": proxy}).raise_for_status()


def by_aiohttp(url, timeout, proxy=None, limit="sock_read"):
    async def get():
        limits = aiohttp.ClientTimeout(**{limit: timeout})
        async with aiohttp.ClientSession(timeout=limits) as client, client.get(url, proxy=proxy) as reply:
            await reply.read()
            reply.raise_for_status()

    asyncio.run(get())


def by_botocore(url, timeout, proxy=None):
    with closing(URLLib3Session(timeout=timeout, proxies=proxy and {"https": proxy})) as client:
        client.send(AWSRequest("POST", f"{url}/model/m/converse", data=b'{"messages": []}').prepare())


def raised_in(mode, get, *arguments):
    options = {"allow_hosts": [], "record_errors": True, "recording_format": "jsonl"}
    with spanreel.session("errors", mode, **options), pytest.raises(Exception) as raised:
        get(*arguments)
    return raised.value


def errors(get, response, timeout=30):
    """When recorded, and in replay. Without a response, the connection is refused."""
    found = []
    with ScriptedProvider(other=lambda request: response) as server:
        for mode in ("record", "replay"):
            if response is None or mode == "replay":
                server.stop()
            found.append(raised_in(mode, get, f"{server.url}/orders", timeout))
    return found


@pytest.mark.parametrize("get", [by_httpx, by_requests, by_aiohttp])
@pytest.mark.parametrize(
    ("response", "timeout"),
    [
        pytest.param(Response(404, reason="NOT FOUND"), 30, id="as Flask words it"),
        pytest.param(Response(500, reason=""), 30, id="with no words, as Tomcat"),
        pytest.param(Response(520, reason="Origin Error"), 30, id="unregistered"),
        pytest.param(Response(200, chunks=[b"a"], failure=Failure("broken")), 30, id="cut"),
        pytest.param(Response(200, chunks=[b"a"], chunk_times_ms=[60_000]), 0.2, id="slow"),
        pytest.param(None, 30, id="refused"),
        pytest.param(Response(200, [("content-encoding", "gzip")], [b"not gzip"]), 30, id="damaged"),
        pytest.param(Response(200, [("content-encoding", "gzip")], [b"not", b"gzip"]), 30, id="and long"),
    ],
)
def test_it_has_the_same_class_and_message(get, response, timeout):
    live, replayed = errors(get, response, timeout)
    assert (type(replayed), str(replayed)) == (type(live), str(live))


@pytest.mark.parametrize("get", [by_httpx, by_requests])
def test_what_came_before_the_damage_is_stored_as_scrubbed_text(get, workdir):
    start = gzip.compress(f"Your key is {KEY}.".encode())[:-8]
    errors(get, Response(200, [("content-encoding", "gzip")], [start, b"checksum"], [0, 100]))
    [recording] = workdir.glob(".spanreel/recordings/*.jsonl")
    assert "Your key is REDACTED" in recording.read_text()


def test_aiohttps_total_timeout_is_no_client_error():
    slow = Response(200, chunks=[b"a"], chunk_times_ms=[60_000])
    live, replayed = errors(lambda url, timeout: by_aiohttp(url, timeout, limit="total"), slow, 0.2)
    assert type(replayed) is type(live) is TimeoutError


@pytest.mark.parametrize("get", [by_httpx, by_requests, by_aiohttp, by_botocore])
@pytest.mark.parametrize(
    ("scheme", "is_proxy", "reply"),
    [
        pytest.param("http", False, b"", id="reset"),
        pytest.param("http", False, b"SSH-2.0-x\r\n\r\n", id="not HTTP"),
        pytest.param("https", False, b"HTTP/1.1 400 No\r\n\r\n", id="not TLS"),
        pytest.param("https", True, b"HTTP/1.1 407 Log in\r\ncontent-length: 0\r\n\r\n", id="proxy's login"),
        pytest.param("https", True, None, id="proxy is down"),
    ],
)
def test_so_has_one_from_below_http(get, scheme, is_proxy, reply):
    def answer(connection, *_):
        connection.recv(1 << 16)
        connection.sendall(reply)
        if not reply:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.close()

    with socketserver.TCPServer(("127.0.0.1", 0), answer) as server:
        port = server.server_address[1]
        host = "localhost" if is_proxy else "127.0.0.1"
        arguments = f"{scheme}://{host}:{port}", 30, f"http://127.0.0.1:{port}" if is_proxy else None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        if reply is None:
            server.shutdown()
            server.server_close()
        live = raised_in("record", get, *arguments)
        server.shutdown()
    replayed = raised_in("replay", get, *arguments)
    assert isinstance(replayed, type(live))
    assert (type(replayed).__name__, str(replayed)) == (type(live).__name__, str(live))


def test_requests_wraps_the_same_error_of_urllib3():
    live, replayed = errors(by_requests, None)
    assert repr(replayed) == repr(live) and "MaxRetryError" in repr(live)


def test_the_servers_words_are_scrubbed(workdir):
    live, _ = errors(by_requests, Response(401, reason=f"Bad key {KEY}"))
    [recording] = workdir.glob(".spanreel/recordings/*.jsonl")
    assert KEY in str(live) and "Bad key" in recording.read_text() and KEY not in recording.read_text()
