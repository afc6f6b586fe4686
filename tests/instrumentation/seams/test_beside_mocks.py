"""Where another tool answers in the network's place, the application gets what that tool gives."""

import gzip
import io
import socket

import pytest
import requests
import vcr
from requests.adapters import BaseAdapter

import spanreel
from spanreel.scripted import ScriptedProvider
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.exchange import Response
from tests.instrumentation import sdks
from tests.instrumentation.replies import TEXT, every_provider
from tests.instrumentation.test_sdks import plain_and_streamed
from tests.support.recording import RECORDING, call_attributes

GZIPPED = Response(200, [("content-encoding", "gzip")], [gzip.compress(b"hello")])


@plain_and_streamed
@pytest.mark.parametrize("ask", [sdks.openai_chat, sdks.bedrock_converse, sdks.bedrock_invoke])
async def test_a_session_records_what_vcrpy_replays(ask, stream):
    with every_provider() as server, vcr.use_cassette("v.yaml"):
        expected = await ask(server.url, False, stream)
    with vcr.use_cassette("v.yaml"), spanreel.session(RECORDING, "record") as run:
        assert await ask(server.url, False, stream) == expected
    assert [(call[attr.OUTPUT_TEXT], call[attr.COMPLETE]) for call in call_attributes(run)] == [(TEXT, True)]
    with spanreel.session(RECORDING, "replay"):
        assert await ask(server.url, False, stream) == expected


@plain_and_streamed
def test_a_body_that_vcrpy_has_decompressed_is_not_decompressed_again(stream):
    with ScriptedProvider(other=lambda _: GZIPPED) as server, vcr.use_cassette("v.yaml"):
        requests.get(server.url)
    with vcr.use_cassette("v.yaml"), spanreel.session(RECORDING, "record", allow_hosts=[]):
        assert requests.get(server.url, stream=stream).content == b"hello"
    with spanreel.session(RECORDING, "replay", allow_hosts=[]):
        assert requests.get(server.url, stream=stream).content == b"hello"


class FromMemory(BaseAdapter):
    """Its reply is a plain file, which requests never decompresses."""

    def send(self, request, **_):
        response = requests.Response()
        response.status_code, response.raw, response.request = 200, io.BytesIO(b"hello"), request
        response.headers["content-encoding"] = "gzip"
        return response


def test_a_file_from_an_adapter_is_not_decompressed():
    client = requests.Session()
    client.mount("http://", FromMemory())
    for mode in ("record", "replay"):
        with spanreel.session(RECORDING, mode, allow_hosts=[]):
            assert client.get("http://127.0.0.1:9/").content == b"hello"


@pytest.mark.parametrize(("owner", "name"), [(socket.socket, "send"), (requests.Session, "get_adapter")])
def test_wrappers_do_not_pile_up_under_a_tool_that_restores_what_getattr_gave_it(owner, name):
    before = getattr(owner, name)
    for _ in range(2):
        with spanreel.session(RECORDING, "replay"):
            setattr(owner, name, getattr(owner, name))
    assert getattr(owner, name) is before
