"""Each HTTP library behaves the same untraced, recorded and replayed."""

import asyncio
import copy
import gc
import gzip
import io
import json
import threading
import zlib
from dataclasses import replace

import aiohttp
import boto3
import pytest
import requests
from opentelemetry.sdk.trace import TracerProvider
from urllib3.exceptions import ProtocolError

import spanreel
from spanreel.scripted import ScriptedProvider
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.call import Call
from spanreel_instrumentation.canonical import body_form
from spanreel_instrumentation.dialects.framing import DONE, json_response, sse_response
from spanreel_instrumentation.exchange import Failure, Response
from tests.instrumentation.seams.clients import EVERY, GENERAL
from tests.support.recording import RECORDING, call_attributes, recorded_and_replayed

CHAT = "/v1/chat/completions"
ASK = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": True}).encode()
STREAM = sse_response({"choices": [{"index": 0, "delta": {"content": str(digit)}}]} for digit in range(9))
STREAM.chunks.append(DONE)
NOTHING_ALLOWED = {"allow_hosts": []}

every = pytest.mark.parametrize("client", EVERY, ids=lambda client: client.name)
general = pytest.mark.parametrize("client", GENERAL, ids=lambda client: client.name)


def answering(response):
    return ScriptedProvider(lambda prompt: response, other=lambda request: response)


async def three_ways(client, server, path=CHAT, body=ASK, **settings):
    result, run = await recorded_and_replayed(
        server, lambda: client.fetch(server.url + path, body, **settings), **NOTHING_ALLOWED
    )
    return result, call_attributes(run)


@every
async def test_a_stream(client):
    result, [call] = await three_ways(client, answering(STREAM))
    assert result == (200, STREAM.body, None)
    assert (call[attr.OUTPUT_TEXT], call[attr.COMPLETE]) == ("012345678", True)
    assert call[attr.REQUEST_BODY] == ASK.decode()
    assert len(call[attr.CHUNK_SIZES]) == len(call[attr.CHUNK_TIMES])


@every
@pytest.mark.parametrize(
    "response",
    [
        json_response({"choices": [{"message": {"content": "é"}}]}),
        json_response({"error": {"message": "No"}}, 400),
        Response(200, [("content-type", "text/html")], [b"<p>\xff"]),
        Response(200),
    ],
    ids=["plain", "error", "unreadable", "empty"],
)
async def test_a_plain_reply(client, response):
    result, [call] = await three_ways(client, answering(response))
    assert result == (response.status, response.body, None)
    assert (call[attr.REQUEST_MODEL], call[attr.COMPLETE]) == ("m", True)


@every
async def test_outside_a_session_a_response_that_lives_on_holds_no_copy_of_the_payloads(client):
    def calls():
        return [each for each in gc.get_objects() if type(each) is Call and each.request.url == url]

    spanreel.instrument(tracer_provider=TracerProvider(shutdown_on_exit=False), payloads="export")
    try:
        with answering(STREAM) as server:
            async with client.open(url := server.url + CHAT, ASK) as reply:
                assert [call.request.body for call in calls()] == [ASK]
                assert b"".join([chunk async for chunk in reply.chunks]) == STREAM.body
                for call in calls():
                    assert not (call.request.body or call.response.chunks or call.is_described or call.host)
    finally:
        spanreel.uninstrument()


class Gated(list):
    """Chunks, of which the server holds each until the client has had the one before."""

    def __init__(self, chunks):
        super().__init__(chunks)
        self.seen = threading.Semaphore(0)

    def __iter__(self):
        for chunk in super().__iter__():
            yield chunk
            assert self.seen.acquire(timeout=30)


@every
async def test_chunks_arrive_as_sent_and_replay_cut_the_same(client):
    gated = Gated(STREAM.chunks)

    async def read():
        async with client.open(server.url + CHAT, ASK) as reply:
            return [(chunk, gated.seen.release()) async for chunk in reply.chunks]

    server = answering(replace(STREAM, chunks=gated))
    chunks, run = await recorded_and_replayed(server, read)
    assert [chunk for chunk, _ in chunks] == STREAM.chunks
    [call] = call_attributes(run)
    assert call[attr.TIME_TO_FIRST_CHUNK] == call[attr.CHUNK_TIMES][0] / 1000 > 0


@general
@pytest.mark.parametrize("streamed", [False, True])
async def test_a_gzip_reply_is_stored_as_text(client, streamed):
    packer = zlib.compressobj(wbits=31)
    chunks = [packer.compress(chunk) + packer.flush(zlib.Z_SYNC_FLUSH) for chunk in STREAM.chunks]
    chunks = [*chunks, packer.flush()] if streamed else [gzip.compress(STREAM.body)]
    server = answering(Response(200, [*STREAM.headers, ("content-encoding", "gzip")], chunks))
    result, [call] = await three_ways(client, server)
    assert result == (200, STREAM.body, None)
    assert (call[attr.RESPONSE_BODY], call[attr.OUTPUT_TEXT]) == (STREAM.body.decode(), "012345678")


@general
@pytest.mark.parametrize(
    "packed",
    [
        [gzip.compress(b"one"), gzip.compress(b"two")],
        [gzip.compress(b"one") + bytes(3)],
        [gzip.compress(gzip.compress(b"an archive"))],
        [gzip.compress(b"")],
        [gzip.compress(b"no checksum")[:-8]],
    ],
    ids=["two members", "padded", "packed twice", "empty", "cut"],
)
async def test_an_odd_gzip_reply_is_read_as_the_client_reads_it(client, packed):
    server = answering(Response(200, [("content-encoding", "gzip")], packed))
    (status, _, _), [call] = await three_ways(client, server, "/file")
    assert status == call[attr.HTTP_STATUS] == 200


@general
async def test_each_hop_of_a_redirect(client):
    server = ScriptedProvider(
        lambda prompt: STREAM, other=lambda request: Response(307, [("location", CHAT)], [b"Moved"])
    )
    result, calls = await three_ways(client, server, "/old")
    assert result == (200, STREAM.body, None)
    assert [call[attr.HTTP_STATUS] for call in calls] == [307, 200]


async def test_an_error_that_aiohttp_leaves_unread_is_stored():
    async def refuse(reader, writer):
        await reader.readuntil(ASK)
        writer.write(b"HTTP/1.1 400 No\r\ncontent-length: 7\r\n\r\nNot now")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1") as server, aiohttp.ClientSession() as client:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}{CHAT}"
        with spanreel.session(RECORDING) as run, pytest.raises(aiohttp.ClientResponseError):
            await client.post(url, data=ASK, raise_for_status=True)
    assert [call[attr.RESPONSE_BODY] for call in call_attributes(run)] == ["Not now"]


@general
@pytest.mark.parametrize("method", ["GET", "HEAD", "DELETE"])
async def test_plain_http(client, method):
    server = answering(json_response({"a": 1}))
    result, [call] = await three_ways(client, server, "/things?page=2", b"", method=method)
    assert result == (200, b"" if method == "HEAD" else b'{"a":1}', None)
    assert (call[attr.CATEGORY], call[attr.URL]) == ("http", server.url + "/things?page=2")


class Pieces:
    def __iter__(self):
        return iter([ASK[:9], ASK[9:]])


@general
@pytest.mark.parametrize("path", [CHAT, "/upload"])
async def test_a_streamed_request_body(client, path):
    server = answering(STREAM)
    result, [call] = await three_ways(client, server, path, Pieces())
    assert result == (200, STREAM.body, None)
    assert [request.body for request in server.requests] == [ASK, ASK]
    assert (call[attr.REQUEST_BODY], call[attr.CATEGORY]) == (ASK.decode(), "llm" if path == CHAT else "http")


@every
@pytest.mark.parametrize(
    "response", [Response(), replace(STREAM, chunks=[], failure=Failure("broken"))], ids=["no reply", "cut"]
)
async def test_a_broken_connection_raises_the_librarys_own_error(client, response):
    (_, _, error), [call] = await three_ways(client, answering(response))
    assert error
    assert (call[attr.FAILURE], call[attr.COMPLETE]) == ("broken", False)


async def test_a_body_that_falls_short_of_its_length_fails_through_botocore():
    async def hang_up(reader, writer):
        await reader.readuntil(ASK)
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 20\r\n\r\n{")
        writer.close()

    def fetch():
        return asyncio.to_thread(asyncio.run, EVERY[-1].fetch(url, ASK))

    async with await asyncio.start_server(hang_up, "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}{CHAT}"
        with spanreel.session(RECORDING, "record", record_errors=True) as run:
            recorded = await fetch()
    with spanreel.session(RECORDING, "replay"):
        assert await fetch() == recorded == (200, b"{", ProtocolError)
    assert [call[attr.FAILURE] for call in call_attributes(run)] == ["broken"]


@every
async def test_a_timeout_replays(client):
    server = answering(replace(STREAM, chunk_times_ms=[60_000]))
    with server, spanreel.session(RECORDING, record_errors=True) as run:
        recorded = await client.fetch(server.url + CHAT, ASK, timeout=0.05)
    with spanreel.session(RECORDING, "replay"):
        assert await client.fetch(server.url + CHAT, ASK) == recorded
    assert recorded[-1] and [call[attr.FAILURE] for call in call_attributes(run)] == ["timeout"]


@every
async def test_a_refused_connection(client):
    with ScriptedProvider() as closed:
        pass
    (_, _, error), run = await recorded_and_replayed(
        ScriptedProvider(), lambda: client.fetch(closed.url + CHAT, ASK)
    )
    assert error
    assert [call[attr.FAILURE] for call in call_attributes(run)] == ["connect"]


@every
async def test_leaving_a_stream_early(client):
    async def read_one():
        async with client.open(server.url + CHAT, ASK) as reply:
            return await anext(reply.chunks)

    server = answering(replace(STREAM, chunk_times_ms=[0, 60_000]))
    first, run = await recorded_and_replayed(server, read_one)
    [call] = call_attributes(run)
    assert (call[attr.RESPONSE_BODY], call[attr.COMPLETE]) == (first.decode(), False)
    with pytest.raises(spanreel.ReplayMismatch), spanreel.session(RECORDING, "replay"):
        await client.fetch(server.url + CHAT, ASK)


@general
async def test_looking_at_a_files_size_without_fetching_it(client):
    async def size():
        async with client.open(f"{server.url}/film", method="GET") as reply:
            return reply.headers["content-length"]

    server = answering(Response(200, chunks=[bytes(3_000_000)]))
    assert (await recorded_and_replayed(server, size, **NOTHING_ALLOWED))[0] == "3000000"


@every
async def test_a_changed_request_misses(client):
    await three_ways(client, server := answering(STREAM))
    with pytest.raises(spanreel.ReplayMismatch, match="Bye"), spanreel.session(RECORDING, "replay"):
        await client.fetch(server.url + CHAT, ASK.replace(b"Hi", b"Bye"))


async def form_by_aiohttp(url):
    form = aiohttp.FormData({"purpose": "batch"})
    form.add_field("file", io.BytesIO(b"\0\xff"), filename="a.bin")
    async with aiohttp.ClientSession() as client, client.post(url, data=form) as reply:
        return await reply.json()


def form_by_requests(url):
    return requests.post(url, {"purpose": "batch"}, files={"file": ("a.bin", io.BytesIO(b"\0\xff"))}).json()


@pytest.mark.parametrize("post", [form_by_aiohttp, form_by_requests])
async def test_a_multipart_form_matches_whatever_its_boundary(post):
    server = ScriptedProvider(other=lambda request: json_response(body_form(request)))
    parts, _ = await recorded_and_replayed(server, lambda: post(f"{server.url}/upload"), **NOTHING_ALLOWED)
    assert [part["content"][:7] for part in parts] == ["batch", "2 bytes"]


def test_requests_keeps_its_connection_and_its_cookies():
    reply = Response(200, [("set-cookie", "theme=dark")], [b"one", b"two"])
    with (
        answering(reply) as server,
        spanreel.session(RECORDING, **NOTHING_ALLOWED),
        requests.Session() as client,
    ):
        assert [client.get(server.url).text for _ in range(2)] == ["onetwo", "onetwo"]
        pools = client.get_adapter(server.url).poolmanager.pools
        assert [pools[key].num_connections for key in pools.keys()] == [1]  # noqa: SIM118
    assert server.requests[1].headers["cookie"] == "theme=dark"


async def test_the_second_request_of_digest_auth_is_captured_too():
    def guarded(request):
        challenge = Response(401, [("www-authenticate", 'Digest realm="shop", nonce="1", qop="auth"')])
        return json_response("in") if "authorization" in request.headers else challenge

    def fetch():
        return requests.get(server.url, auth=requests.auth.HTTPDigestAuth("kim", "pw")).json()

    server = ScriptedProvider(other=guarded)
    result, run = await recorded_and_replayed(server, fetch, **NOTHING_ALLOWED)
    assert (result, [call.status_code for call in run.calls]) == ("in", [401, 200])


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy])
def test_a_requests_adapter_can_be_copied_and_mounted(clone):
    with answering(json_response({})) as server, spanreel.session(RECORDING, **NOTHING_ALLOWED) as run:
        client = requests.Session()
        client.mount(server.url, clone(client.get_adapter(server.url)))
        assert client.get(server.url).json() == {}
    assert len(run.calls) == 1


async def test_other_aws_services_are_never_stored():
    get_session = pytest.importorskip("aiobotocore.session").get_session
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    with answering(json_response({"SecretString": "hush"})) as server:
        where = {"region_name": "us-east-1", "endpoint_url": server.url, **keys}
        with spanreel.session(RECORDING, **NOTHING_ALLOWED) as run:
            replies = [boto3.client("secretsmanager", **where).get_secret_value(SecretId="a")]
            async with get_session().create_client("secretsmanager", **where) as client:
                replies.append(await client.get_secret_value(SecretId="a"))
    assert ([reply["SecretString"] for reply in replies], run.calls) == (["hush", "hush"], [])


async def test_a_reply_that_the_client_cant_be_given_fails_the_session_though_that_is_caught(monkeypatch):
    client = next(client for client in GENERAL if client.name == "requests")
    with answering(STREAM) as server, spanreel.session(RECORDING, "record"):
        await client.fetch(server.url + CHAT, ASK)
    monkeypatch.setattr("requests.adapters.HTTPAdapter.build_response", lambda *_: 1 / 0)
    with (
        pytest.raises(spanreel.SpanreelError, match=r"can't hand a reply .*ZeroDivisionError"),
        spanreel.session(RECORDING, "replay"),
    ):
        await client.fetch(server.url + CHAT, ASK)
