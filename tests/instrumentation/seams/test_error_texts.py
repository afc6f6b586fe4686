"""An agent often hands a client's error to the model, so a replayed one has to read the same."""

import asyncio

import aiohttp
import httpx
import pytest
import requests

import spanreel
from spanreel.scripted import ScriptedProvider
from spanreel_instrumentation.exchange import Failure, Response
from tests.instrumentation.seams.clients import NO_TRUST

KEY = "sk-proj-" + "Ab1" * 20


def by_httpx(url, timeout):
    httpx.get(url, timeout=timeout, verify=NO_TRUST).raise_for_status()


def by_requests(url, timeout):
    requests.get(url, timeout=timeout).raise_for_status()


def by_aiohttp(url, timeout):
    async def get():
        limits = aiohttp.ClientTimeout(sock_read=timeout)
        async with aiohttp.ClientSession(timeout=limits) as client, client.get(url) as reply:
            await reply.read()
            reply.raise_for_status()

    asyncio.run(get())


def errors(get, response, timeout=30):
    """When recorded, and in replay. Without a response, the connection is refused."""
    found = []
    with ScriptedProvider(other=lambda request: response) as server:
        for mode in ("record", "replay"):
            if response is None or mode == "replay":
                server.stop()
            options = {"allow_hosts": [], "record_errors": True, "recording_format": "jsonl"}
            with spanreel.session("errors", mode, **options), pytest.raises(Exception) as raised:
                get(f"{server.url}/orders", timeout)
            found.append(raised.value)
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
    ],
)
def test_it_has_the_same_class_and_message(get, response, timeout):
    live, replayed = errors(get, response, timeout)
    assert (type(replayed), str(replayed)) == (type(live), str(live))


def test_requests_wraps_the_same_error_of_urllib3():
    live, replayed = errors(by_requests, None)
    assert repr(replayed) == repr(live) and "MaxRetryError" in repr(live)


def test_the_servers_words_are_scrubbed(workdir):
    live, _ = errors(by_requests, Response(401, reason=f"Bad key {KEY}"))
    [recording] = workdir.glob(".spanreel/recordings/*.jsonl")
    assert KEY in str(live) and "Bad key" in recording.read_text() and KEY not in recording.read_text()
