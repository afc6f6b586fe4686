"""A compressed request is sent as it is, and is read, scrubbed and matched by its content."""

import gzip
import zlib
from pathlib import Path

import brotli
import pytest

import spanreel
from spanreel_instrumentation import exchange
from spanreel_instrumentation.dialects.framing import json_response
from spanreel_instrumentation.exchange import Request
from tests.instrumentation.seams.clients import GENERAL, JSON
from tests.instrumentation.seams.test_libraries import ASK, CHAT, NOTHING_ALLOWED, answering, general
from tests.support.recording import RECORDING
from tests.support.zstd import zstd

GZIP = JSON | {"content-encoding": "gzip"}
SEARCH = b'{"query": "lamp", "password": "correct horse"}'


@pytest.fixture
def server():
    with answering(json_response({"hits": 1})) as server:
        yield server


@general
async def test_the_time_in_a_gzip_body_may_differ(client, server):
    async def search(mode, body, mtime):
        with spanreel.session(RECORDING, mode, **NOTHING_ALLOWED):
            return await client.fetch(f"{server.url}/search", gzip.compress(body, mtime=mtime), headers=GZIP)

    assert await search("record", SEARCH, 1) == await search("replay", SEARCH, 2)
    assert [request.body for request in server.requests] == [gzip.compress(SEARCH, mtime=1)]
    stored = Path(RECORDING).read_text("utf-8")
    assert "lamp" in stored and "horse" not in stored
    with pytest.raises(spanreel.ReplayMismatch, match=r"\{\+desk\+\}"):
        await search("replay", SEARCH.replace(b"lamp", b"desk"), 1)


async def test_a_compressed_model_call_is_a_model_call(server):
    with spanreel.session(RECORDING, "record") as run:
        await GENERAL[0].fetch(server.url + CHAT, gzip.compress(ASK), headers=GZIP)
    assert [(call.category, call.model, len(call.messages)) for call in run.calls] == [("llm", "m", 1)]


async def test_a_recording_that_holds_the_packed_body_still_replays(server, monkeypatch):
    for mode in ("record", "replay"):
        with monkeypatch.context() as patch, spanreel.session(RECORDING, mode, **NOTHING_ALLOWED):
            if mode == "record":
                patch.setattr(Request, "unpack", lambda request: None)
            await GENERAL[0].fetch(f"{server.url}/search", gzip.compress(b'{"a": 1}', mtime=0), headers=GZIP)
    assert len(server.requests) == 1 and "base64" in Path(RECORDING).read_text("utf-8")


@pytest.mark.parametrize(
    ("encoding", "pack"),
    [("gzip", gzip.compress), ("deflate", zlib.compress), ("zstd", zstd.compress), ("BR", brotli.compress)],
)
def test_only_a_whole_body_within_the_limit_is_unpacked(encoding, pack, monkeypatch):
    def read(body, encoding=encoding):
        (request := Request("POST", "http://shop.example", {"content-encoding": encoding}, body)).unpack()
        return request.body, request.headers.get("content-encoding")

    monkeypatch.setattr(exchange, "_MOST_UNPACKED_BYTES", 100)
    assert read(pack(SEARCH)) == (SEARCH, None)
    for odd in (b"", SEARCH, pack(SEARCH)[:-3], pack(bytes(101))):
        assert read(odd) == (odd, encoding)
    assert read(pack(SEARCH), "lz4") == (pack(SEARCH), "lz4")
