"""What an HTTP library offers besides plain requests still works in a session."""

import asyncio
import gzip
import io
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path

import aiohttp
import boto3
import httpx2
import pytest
import requests
from aiohttp import web
from aiohttp.test_utils import TestServer
from requests.adapters import BaseAdapter

import spanreel
from spanreel.scripted import ScriptedProvider
from spanreel_instrumentation.exchange import Response
from tests.instrumentation.seams.clients import EVERY, GENERAL
from tests.instrumentation.seams.test_libraries import ASK, CHAT, NOTHING_ALLOWED, answering
from tests.support.recording import RECORDING, recorded_and_replayed


def marking(mark):
    async def middleware(request, send):
        request.url = request.url.update_query(mark=mark)
        return await send(request)

    return (middleware,)


@pytest.mark.parametrize(("own", "query"), [(None, "mark=session"), (marking("call"), "mark=call"), ((), "")])
async def test_aiohttp_runs_the_applications_middlewares_first(own, query):
    async def get():
        async with aiohttp.ClientSession(middlewares=marking("session")) as client:
            return (await client.get(f"{server.url}/items", middlewares=own)).status

    server = answering(Response(200))
    _, run = await recorded_and_replayed(server, get, **NOTHING_ALLOWED)
    assert run.spans[-1].attributes["url.full"].partition("?")[2] == query


async def test_aiohttp_keeps_its_cookies_and_leaves_a_body_packed_if_asked():
    async def get():
        async with aiohttp.ClientSession() as client, client.get(server.url, auto_decompress=False) as reply:
            return list(reply.cookies), gzip.decompress(await reply.read())

    headers = [("set-cookie", "basket=1"), ("content-encoding", "gzip")]
    server = answering(Response(200, headers, [gzip.compress(b"packed")]))
    assert (await recorded_and_replayed(server, get, **NOTHING_ALLOWED))[0] == (["basket"], b"packed")


def encoded_parts():
    parts = aiohttp.MultipartWriter(boundary="cut")
    parts.append(b"\xff\x00", {"content-transfer-encoding": "base64"})
    parts.append("Packed.", {"content-encoding": "deflate"})
    return {"data": parts}


async def letters():
    yield b"abc"
    yield b"def"


@pytest.mark.filterwarnings("error:Sending a large body:ResourceWarning")
@pytest.mark.parametrize(
    "upload",
    [
        encoded_parts,
        lambda: {"data": io.BytesIO(bytes(2 << 20))},
        lambda: {"data": letters(), "headers": {"content-length": "4"}},
    ],
    ids=["encoded parts", "large", "cut to its length"],
)
async def test_aiohttp_uploads_the_same_bytes_in_a_session(upload):
    async def post():
        async with aiohttp.ClientSession() as client, client.post(server.url, **upload()) as reply:
            return reply.status

    await recorded_and_replayed(server := answering(Response(200)), post, **NOTHING_ALLOWED)
    untraced, recorded = server.requests
    assert (recorded.body, recorded.headers["content-type"]) == (
        untraced.body,
        untraced.headers["content-type"],
    )


async def test_a_transports_stream_is_closed_as_soon_as_its_reader_leaves():
    closed = []

    class Body(httpx2.AsyncByteStream):
        async def __aiter__(self):
            try:
                yield b"first"
            finally:
                closed.append(True)

    client = httpx2.AsyncClient(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, stream=Body())))
    with spanreel.session(RECORDING, **NOTHING_ALLOWED):
        async with client.stream("GET", "http://127.0.0.1/") as reply, aclosing(reply.aiter_raw()) as chunks:
            await anext(chunks)
        assert closed


def test_a_port_out_of_range_is_for_the_client_to_refuse():
    def refuse(request):
        raise httpx2.ConnectError("No such port.")

    for mode, error in (("record", httpx2.ConnectError), ("replay", spanreel.ReplayMismatch)):
        with pytest.raises(error), spanreel.session(RECORDING, mode):
            httpx2.Client(transport=httpx2.MockTransport(refuse)).get("http://shop.example:123456/")


async def greeting_by_aiohttp(url):
    async with aiohttp.ClientSession() as client, client.ws_connect(url) as socket:
        return await socket.receive_str()


def greeting_by_httpx2(url):
    with httpx2.Client() as client, client.websocket(url) as socket:
        return socket.receive_text()


@pytest.mark.parametrize("greeting", [greeting_by_aiohttp, partial(asyncio.to_thread, greeting_by_httpx2)])
async def test_a_websocket_is_not_recorded_and_replay_blocks_it(greeting):
    async def greet(request):
        await (socket := web.WebSocketResponse()).prepare(request)
        await socket.send_str("Hello.")
        return socket

    app = web.Application()
    app.router.add_get("/", greet)
    async with TestServer(app) as server:
        url = str(server.make_url("/"))
        with spanreel.session(RECORDING, "record", **NOTHING_ALLOWED) as run:
            assert await greeting(url) == "Hello."
        assert not run.calls
        with (
            pytest.raises(spanreel.ReplayMismatch, match="was blocked"),
            spanreel.session(RECORDING, "replay", **NOTHING_ALLOWED),
        ):
            await greeting(url)


class Local(BaseAdapter):
    def send(self, request, **settings):
        response = requests.Response()
        response.status_code, response.raw = 200, io.BytesIO(b"local")
        return response


@pytest.mark.parametrize(
    ("kind", "url"), [("FileAdapter", "file:///a"), ("WSGIAdapter", "http://localhost/a")]
)
def test_what_requests_answers_in_process_is_not_recorded(kind, url):
    client = requests.Session()
    client.mount(url, type(kind, (Local,), {})())
    with spanreel.session(RECORDING, "replay", **NOTHING_ALLOWED) as run:
        assert client.get(url).content == b"local"
    assert not run.calls


def test_requests_sends_a_file_whole_and_another_file_misses():
    def upload(content):
        Path("upload").write_bytes(content)
        with Path("upload").open("rb") as file:
            requests.put(f"{server.url}/files", data=file)

    with answering(Response(200)) as server, spanreel.session(RECORDING, **NOTHING_ALLOWED):
        upload(b"one\ntwo")
    assert server.requests[0].body == b"one\ntwo"
    with pytest.raises(spanreel.ReplayMismatch), spanreel.session(RECORDING, **NOTHING_ALLOWED):
        upload(b"one\nthree")


@pytest.mark.parametrize("recorder", [GENERAL[0], GENERAL[-2]], ids=lambda client: client.name)
async def test_a_failure_that_one_library_recorded_is_raised_as_each_others_own(recorder):
    with ScriptedProvider() as closed:
        url = closed.url + CHAT
    with spanreel.session(RECORDING, record_errors=True):
        await recorder.fetch(url, ASK)
    for client in EVERY:
        live = await client.fetch(url, ASK)
        with spanreel.session(RECORDING, "replay"):
            assert await client.fetch(url, ASK) == live


async def test_a_fault_of_spanreels_own_never_sends_a_replayed_call(monkeypatch):
    monkeypatch.delenv("SPANREEL_RAISE_INTERNAL", raising=False)
    monkeypatch.setattr("spanreel_instrumentation.seams.driver.find_dialect", lambda *_: 1 / 0)
    with answering(Response(200)) as server, spanreel.session(RECORDING, "replay"):
        assert (await GENERAL[-1].fetch(server.url + CHAT, ASK))[-1] is ZeroDivisionError
    assert not server.requests


@pytest.fixture
async def silent_for_a_while():
    """A stream whose second line waits for `resume`."""

    async def stream(request):
        await (reply := web.StreamResponse()).prepare(request)
        await reply.write(b"first\n")
        await server.resume.wait()
        await reply.write(b"second\n")
        return reply

    (app := web.Application()).router.add_get("/", stream)
    async with TestServer(app) as server:
        server.resume = asyncio.Event()
        yield server
        server.resume.set()


async def test_aiohttp_reads_on_after_a_read_has_timed_out(silent_for_a_while):
    with spanreel.session(RECORDING, "record", **NOTHING_ALLOWED) as run:
        async with aiohttp.ClientSession() as client, client.get(silent_for_a_while.make_url("/")) as reply:
            assert await reply.content.readline() == b"first\n"
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(reply.content.readline(), 0.01)
            silent_for_a_while.resume.set()
            assert await reply.content.read() == b"second\n"
    assert (run.calls[0].complete, run.calls[0].error_type) == (True, None)


async def test_aiohttp_times_out_again_where_the_application_gave_up(silent_for_a_while):
    for mode in ("record", "replay"):
        with spanreel.session(RECORDING, mode, **NOTHING_ALLOWED) as run:
            async with aiohttp.ClientSession() as client:
                reply = await client.get(silent_for_a_while.make_url("/"))
                assert await reply.content.readline() == b"first\n"
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(reply.content.readline(), 0.01)
        assert run.calls[0].error_type == "CancelledError"


async def test_botocore_sets_a_timeout_on_the_socket_of_a_streamed_body():
    def invoke():
        aws = boto3.Session("dummy", "dummy", region_name="us-east-1")
        body = aws.client("bedrock-runtime", endpoint_url=server.url).invoke_model(modelId="m")["body"]
        body.set_socket_timeout(120)
        return body.read()

    server = answering(Response(200, chunks=[b"{}"]))
    assert (await recorded_and_replayed(server, invoke))[0] == b"{}"


async def test_requests_shuts_down_a_streamed_reply():
    def start():
        with requests.post(server.url + CHAT, ASK, stream=True) as reply:
            reply.raw.shutdown()
            return reply.status_code

    server = answering(Response(200, chunks=[b"{}"]))
    assert (await recorded_and_replayed(server, start))[0] == 200


@asynccontextmanager
async def in_pieces(*pieces, length=None):
    """Each arrives by itself. With a `length` they are one body, and otherwise HTTP chunks."""

    async def stream(request):
        reply = web.StreamResponse(headers={"content-length": str(length)} if length else {})
        await reply.prepare(request)
        for piece in pieces:
            await reply.write(piece)
            await asyncio.sleep(0.01)
        return reply

    (app := web.Application()).router.add_get("/", stream)
    async with TestServer(app) as server:
        yield str(server.make_url("/"))


async def three_times(read):
    results = [await read()]
    for mode in ("record", "replay"):
        with spanreel.session(RECORDING, mode, **NOTHING_ALLOWED):
            results.append(await read())
    return results


LINES = b"short\n", b"long" * 75_000 + b"\n", b"end\n"


@pytest.mark.parametrize(
    ("pieces", "length", "size", "sizes"),
    [(LINES, None, None, list(map(len, LINES))), ([b"x" * 7] * 3, 21, 10, [10, 10, 1])],
    ids=["chunks", "frames"],
)
async def test_requests_cuts_a_body_where_it_would(pieces, length, size, sizes):
    def read():
        return list(map(len, requests.get(url, stream=True).iter_content(size)))

    async with in_pieces(*pieces, length=length) as url:
        assert await three_times(partial(asyncio.to_thread, read)) == [sizes] * 3


async def by_chunks(content):
    sizes = [0]
    async for data, is_last in content.iter_chunks():
        sizes[-1] += len(data)
        sizes += [0] * is_last
    return list(filter(None, sizes))


async def until_eof(content):
    await content.wait_eof()
    sizes = []
    while not content.at_eof():
        sizes.append(len(await content.readline()))
    return sizes


async def once_it_has_come(content):
    while not content.is_eof():
        await asyncio.sleep(0.01)
    return list(map(len, content.read_nowait().splitlines(keepends=True)))


@pytest.mark.parametrize(
    ("sizes_of", "lines"), [(by_chunks, LINES), (until_eof, LINES[::2]), (once_it_has_come, LINES[::2])]
)
async def test_aiohttp_tells_where_chunks_and_the_body_end(sizes_of, lines):
    async def read():
        async with aiohttp.ClientSession() as client, client.get(url) as reply:
            return await asyncio.wait_for(sizes_of(reply.content), 10)

    async with in_pieces(*lines) as url:
        assert await three_times(read) == [list(map(len, lines))] * 3


def moved(request):
    is_old = request.url.endswith("/old")
    echo = f"{request.headers.get('content-type', '').partition(';')[0]} {b'sound' in request.body}".encode()
    return Response(307, [("location", "/new")]) if is_old else Response(200, chunks=[echo])


async def test_a_redirected_form_keeps_its_type():
    async def upload():
        (form := aiohttp.FormData()).add_field("file", b"sound", filename="a.wav")
        async with aiohttp.ClientSession() as client, client.post(server.url + "/old", data=form) as reply:
            return await reply.text()

    server = ScriptedProvider(other=moved)
    assert (await recorded_and_replayed(server, upload, **NOTHING_ALLOWED))[0] == "multipart/form-data True"


async def test_requests_sends_a_file_again_from_where_it_began():
    def upload():
        (file := io.BytesIO(b"HEADsound")).seek(4)
        return requests.post(server.url + "/old", data=file, timeout=5).text

    server = ScriptedProvider(other=moved)
    assert (await recorded_and_replayed(server, upload, **NOTHING_ALLOWED))[0] == " True"


async def test_requests_hands_on_the_start_of_a_chunk_that_is_still_coming():
    async def stall(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\nff\r\n0123456789")
        await reader.read()
        writer.close()

    def read():
        with requests.get(url, stream=True, timeout=10) as reply:
            return next(reply.iter_content(4))

    async with await asyncio.start_server(stall, "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        assert await three_times(partial(asyncio.to_thread, read)) == [b"0123"] * 3
