"""A session says when a provider is called through a client that it can't record."""

import asyncio
import socket
import urllib.request
import warnings
from urllib.parse import urlsplit

import pytest

import spanreel
from tests.replayer.test_offline import CLIENTS

HOST = "api.openai.com"


@pytest.fixture
def url(chat, monkeypatch):
    """Every name leads to the test's own server."""
    resolve = socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *rest, **named: resolve("127.0.0.1", *rest, **named)
    )
    monkeypatch.setenv("no_proxy", "*")
    return f"http://{HOST}:{urlsplit(chat.url).port}/v1/files"


def by_urllib(url):
    urllib.request.urlopen(url, b"{}").close()


def by_asyncio(url):
    async def connect():
        _, writer = await asyncio.open_connection(urlsplit(url).hostname, urlsplit(url).port)
        writer.close()
        await writer.wait_closed()

    asyncio.run(connect())


def no_warning():
    return warnings.catch_warnings(action="error", category=spanreel.SpanreelWarning)


@pytest.mark.parametrize("connect", [by_urllib, by_asyncio])
def test_a_run_that_saves_nothing_says_why_it_stays_live(connect, url):
    with (
        pytest.warns(spanreel.SpanreelWarning, match=f"a socket to {HOST} can't be recorded"),
        spanreel.session("run.jsonl") as run,
    ):
        connect(url)
    assert not run.calls


def test_a_budget_says_that_it_leaves_such_a_call_out(url):
    with (
        pytest.warns(spanreel.SpanreelWarning, match=f"The budget leaves out .* a socket to {HOST}"),
        spanreel.session("run.jsonl", max_tokens=1),
    ):
        spanreel.tool(by_urllib)(url)


@pytest.mark.parametrize("post", CLIENTS.values(), ids=CLIENTS)
def test_a_recorded_client_is_no_cause(post, url):
    with no_warning(), spanreel.session("run.jsonl") as run:
        post(url)
    assert [call.provider for call in run.calls] == ["openai"]


def test_nor_is_a_tool_an_allowed_host_or_another_service(url):
    with no_warning():
        with spanreel.session("run.jsonl"):
            spanreel.tool(by_urllib)(url)
            by_urllib(url.replace(HOST, "shop.example"))
        with spanreel.session("other.jsonl", allow_hosts=[HOST]):
            by_urllib(url)
