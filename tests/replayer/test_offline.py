"""Other HTTP is replayed, and other connections are refused. With no host allowed, loopback is remote."""

import asyncio
import http.client
import socket
import subprocess
import sys
import urllib.request
from contextlib import suppress
from urllib.parse import urlsplit

import aiohttp
import httpx
import pytest
import requests

import spanreel
from spanreel.scripted import ScriptedProvider
from spanreel_replayer import database_drivers, guard
from spanreel_replayer.hosts import AllowedHosts
from tests.support.systems import posix_only, run_on_uvloop


async def by_aiohttp(url):
    async with aiohttp.ClientSession() as session, session.post(url, json={"a": 1}) as reply:
        return await reply.json()


CLIENTS = {
    "httpx": lambda url: httpx.post(url, json={"a": 1}, verify=False).json(),
    "requests": lambda url: requests.post(url, json={"a": 1}).json(),
    "aiohttp": lambda url: asyncio.run(by_aiohttp(url)),
}


@pytest.mark.parametrize("post", CLIENTS.values(), ids=CLIENTS)
def test_plain_http_is_recorded_and_matched(chat, post):
    for session in (chat.record(allow_hosts=[]), chat.replay(allow_hosts=[])):
        with session:
            assert post(f"{chat.url}/stock?item=lamp") == {"seen": 1}
    assert "{+desk+}" in chat.miss(lambda: post(f"{chat.url}/stock?item=desk"), allow_hosts=[])


@pytest.mark.parametrize("post", CLIENTS.values(), ids=CLIENTS)
def test_an_allowed_host_is_neither_stored_nor_blocked_but_its_model_calls_are(chat, post):
    for seen, mode in ((1, "record"), (3, "replay")):
        with spanreel.session("run.jsonl", mode) as run:
            assert post(f"{chat.url}/stock") == {"seen": seen}
            chat.ask()
        assert [call.category for call in run.calls] == ["llm"]
    assert len(chat.provider.requests) == 3


def test_unused_plain_http_only_warns(chat):
    with chat.record(allow_hosts=[]):
        CLIENTS["httpx"](f"{chat.url}/stock")
    with pytest.warns(spanreel.SpanreelWarning, match="/stock"), chat.replay(allow_hosts=[]):
        pass


def test_multipart_matches_by_its_parts(chat):
    def upload(content):
        return httpx.post(f"{chat.url}/upload", files={"file": ("a.bin", content)}, verify=False).json()

    for session in (chat.record(allow_hosts=[]), chat.replay(allow_hosts=[])):
        with session:
            assert upload(b"\xff\x00one") == {"seen": 1}
    chat.miss(lambda: upload(b"\xff\x00two"), allow_hosts=[])


async def open_stream(address):
    await asyncio.open_connection(*address)


@pytest.mark.parametrize(
    "connect",
    [
        socket.create_connection,
        lambda address: urllib.request.urlopen("http://{}:{}/".format(*address)),
        lambda address: asyncio.run(open_stream(address)),
        pytest.param(lambda address: run_on_uvloop(open_stream(address)), marks=posix_only),
        lambda address: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", address),
        lambda address: subprocess.run(
            [sys.executable, "-c", f"import socket; socket.create_connection({address})"], capture_output=True
        ),
    ],
    ids=["socket", "urllib", "asyncio", "uvloop", "udp", "child"],
)
def test_any_other_connection_is_refused_and_reported_even_if_swallowed(chat, connect):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        blocked = pytest.raises(spanreel.ReplayMismatch, match=f":{listener.getsockname()[1]} was blocked")
        with blocked, chat.replay(allow_hosts=[]) as run, suppress(BaseException):
            connect(listener.getsockname())
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert [call.outcome for call in run.report.calls] == ["blocked"]


@pytest.mark.parametrize("run", [asyncio.run, pytest.param(run_on_uvloop, marks=posix_only)])
def test_a_host_that_is_allowed_by_name_is_reached_at_its_address(chat, monkeypatch, run):
    """To the guard these short forms of 127.0.0.1 are names, and resolving them asks no server."""
    monkeypatch.setattr(guard, "_names_of", {})

    async def reach(name, port):
        [(*_, address), *_] = await asyncio.get_running_loop().getaddrinfo(name, port)
        _, writer = await asyncio.open_connection(*address)
        writer.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with chat.replay(allow_hosts=["127.1"]):
            run(reach("127.1", port))
        listener.accept()[0].close()
        assert " 127.0.1:" in chat.miss(lambda: run(reach("127.0.1", port)), allow_hosts=["127.1"])


def test_an_event_loop_starts_though_no_host_is_allowed(chat):
    with chat.record():
        answer = chat.ask()
    with chat.replay(allow_hosts=[]):
        assert asyncio.run(asyncio.to_thread(chat.ask)) == answer


def test_a_proxy_on_an_allowed_address_is_no_way_out(chat):
    with ScriptedProvider() as proxy:
        allowed = [urlsplit(proxy.url).netloc]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({"http": proxy.url}))

        def tunnel():
            connection = http.client.HTTPConnection(allowed[0])
            connection.set_tunnel(urlsplit(chat.url).netloc)
            connection.request("GET", "/")

        for through_proxy in (lambda: opener.open(f"{chat.url}/stock"), tunnel):
            assert "blocked" in chat.miss(through_proxy, allow_hosts=allowed)
        assert proxy.requests == []


def test_a_model_call_by_an_unrecorded_client_is_blocked_on_loopback_too(chat):
    assert "a model call" in chat.miss(
        lambda: urllib.request.urlopen(f"{chat.url}/v1/chat/completions", b"{}")
    )


def test_the_socket_module_is_restored(chat):
    before = socket.getaddrinfo, dict(vars(socket.socket))
    with chat.replay():
        pass
    assert (socket.getaddrinfo, dict(vars(socket.socket))) == before


@pytest.mark.parametrize(
    ("given", "host", "port", "allowed"),
    [
        (["default"], "::1", 1, True),
        (["default"], "cas-bridge.xethub.hf.co", 443, True),
        (["default"], "huggingface.co.example.com", 443, False),
        (["https://DB.example.com/x"], "db.example.com", 5432, True),
        (["db.example.com:5432"], "db.example.com", 443, False),
        (["http://[fd00::5]:8080"], "fd00::5", 8080, True),
        (["[fd00::5]"], "f", 8080, False),
        (["db[12].example.com"], "db2.example.com", 5432, True),
        (["db.example.com"], "127.0.0.1", 80, False),
    ],
)
def test_host_patterns(given, host, port, allowed):
    assert AllowedHosts(given).allows(host, port) is allowed


@pytest.mark.parametrize(
    ("options", "reached"),
    [
        ({"live": ["llm"]}, []),
        ({"live": ["tools"]}, ["in a tool"]),
        ({"fork_at_step": 1}, ["in a tool", "after"]),
        ({"mode": "extend"}, ["before", "in a tool", "after"]),
    ],
)
def test_only_the_live_part_of_a_run_may_connect(chat, options, reached):
    connected = []

    def connect(place):
        with suppress(spanreel.ReplayMismatch), socket.create_connection(listener.getsockname()):
            connected.append(place)

    with chat.record():
        chat.ask()
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        suppress(spanreel.ReplayMismatch),
        spanreel.session("run", allow_hosts=[], **options),
    ):
        chat.ask(), connect("before")
        with suppress(spanreel.ReplayMismatch):
            spanreel.tool(connect)("in a tool")
        connect("after")
    assert connected == reached


def test_a_form_matches_by_its_fields(chat):
    def post(**fields):
        return httpx.post(f"{chat.url}/orders", data=fields, verify=False).json()

    with chat.record(allow_hosts=[]):
        post(item="lamp", count=2)
    with chat.replay(allow_hosts=[]):
        assert post(count=2, item="lamp") == {"seen": 1}
    assert "body.count" in chat.miss(lambda: post(item="lamp", count=3), allow_hosts=[])


def test_only_a_provider_may_move_to_another_address(chat):
    def fetch(url, version, user_agent):
        return httpx.get(f"{url}/v1/models?api-version={version}", headers={"user-agent": user_agent}).json()

    with ScriptedProvider() as moved:
        with chat.record(allow_hosts=[]):
            fetch(chat.url, 1, "OpenAI/Python")
        with chat.replay(allow_hosts=[]):
            assert fetch(moved.url, 2, "OpenAI/Python") == {"seen": 1}
        with chat.record(allow_hosts=[]):
            fetch(chat.url, 1, "shop")
        chat.miss(lambda: fetch(moved.url, 1, "shop"), allow_hosts=[])
        chat.miss(lambda: fetch(chat.url, 2, "shop"), allow_hosts=[])


@pytest.mark.parametrize(
    ("server", "address"),
    [
        ("tcp:db.example.com, 1444", ("db.example.com", 1444)),
        (r"db\shop", ("db", 1433)),
        ("tcp:[::1],1444", ("::1", 1444)),
        ("lpc:(local)", ("localhost", 1433)),
        (r"np:\\.\pipe\sql\query", ("localhost", 1433)),
        ("127.0.0.1:1521/XE", ("127.0.0.1", 1521)),
        ("localhost ,1444", ("localhost", 1444)),
        ("/run/postgresql", None),
    ],
)
def test_a_database_server_is_read_in_each_spelling(server, address, monkeypatch):
    checked = []
    monkeypatch.setattr(database_drivers, "check", lambda *given: checked.append(given))
    database_drivers._check_server(server, None)
    assert checked == ([address] if address else [])
