"""Cassettes import as recordings that replay: real ones, and ones that vcrpy and cassetter write here."""

import gzip
import io
import json
import sys
import zlib
from pathlib import Path
from urllib.parse import urlsplit

import brotli
import httpx2
import openai
import pytest
import requests
import vcr
import yaml

import spanreel
from spanreel.scripted import ScriptedProvider
from spanreel_exporter.importing import import_files
from spanreel_exporter.tracefile import read_spans
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.dates import from_ns
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.exchange import Response
from spanreel_instrumentation.options import Options
from tests.support import data
from tests.support.zstd import zstd

FOLDER = data.DATA and data.DATA / "vcr-cassettes"
SOURCES = {each["file"]: each for each in json.loads((FOLDER / "sources.json").read_text())} if FOLDER else {}
KEY = "sk-proj-" + "Ab3dEf9h" * 6
PACKERS = {"gzip": gzip.compress, "deflate": zlib.compress, "br": brotli.compress, "zstd": zstd.compress}
AUDIO = b"\xff\xfb\x90" + bytes(range(256)) * 999


@pytest.fixture(scope="module")
def gone():
    """The URL of a provider that has stopped."""
    with ScriptedProvider() as provider:
        return provider.url


def imported(*files):
    Path("imported.jsonl").unlink(missing_ok=True)
    return import_files(list(map(Path, files)), Path("imported.jsonl"), Options()).path


def exchanges_in(name):
    """The same traffic as converted by another program, or else read from the cassette's plain text."""
    for conversation in data.conversations(name.partition("-")[0]):
        if conversation["id"] == SOURCES[name].get("wire_id"):
            return conversation["exchanges"]
    return [
        {
            "request": {"url": each["request"]["uri"], "body": each["request"]["body"]},
            "response": {"status": each["response"]["status_code"], "body": each["response"]["content"]},
        }
        for each in yaml.safe_load((FOLDER / name).read_text("utf-8"))["interactions"]
    ]


def comparable(body):
    return json.loads(body) if body.startswith(b"{") and b"}\n{" not in body else body


@data.needs_data
@pytest.mark.parametrize("name", SOURCES)
def test_a_real_cassette_replays(name, gone):
    with spanreel.session(imported(FOLDER / name), mode="replay") as run, httpx2.Client() as client:
        for exchange in (exchanges := exchanges_in(name)):
            url = urlsplit(exchange["request"]["url"])
            reply = client.post(f"{gone}{url.path}?{url.query}", content=data.body_of(exchange["request"]))
            assert reply.status_code == exchange["response"]["status"]
            assert comparable(reply.content) == comparable(data.body_of(exchange["response"]))
    for call, exchange in zip(run.calls, exchanges, strict=True):
        for field in ("input_tokens", "output_tokens") if "expect" in exchange else ():
            assert getattr(call, field) == exchange["expect"][field]


def through_anthropic(url, body):
    client = pytest.importorskip("anthropic").Anthropic(base_url=url, api_key="dummy")
    named = {name: body.pop(name) for name in ("model", "max_tokens", "messages", "stream")}
    events = client.messages.create(**named, extra_body=body)
    return "".join(event.delta.text for event in events if event.type == "content_block_delta")


def through_openai(url, body):
    chunks = openai.OpenAI(base_url=f"{url}/v1", api_key="dummy").chat.completions.create(
        **{name: body.pop(name) for name in ("model", "messages", "stream")}, extra_body=body
    )
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def through_cohere(url, body):
    client = pytest.importorskip("cohere").ClientV2(base_url=url, api_key="dummy")
    del body["stream"]
    return client.chat(**body).message.content[0].text


def through_boto3(url, body):
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy", "region_name": "us-east-1"}
    client = pytest.importorskip("boto3").client("bedrock-runtime", endpoint_url=url, **keys)
    events = client.converse_stream(modelId="amazon.titan-text-express-v1", **body)["stream"]
    return "".join(
        event["contentBlockDelta"]["delta"]["text"] for event in events if "contentBlockDelta" in event
    )


@data.needs_data
@pytest.mark.parametrize(
    ("name", "ask"),
    [
        ("anthropic-gzip-stream.yaml", through_anthropic),
        ("openrouter-string-stream.yaml", through_openai),
        ("cohere-ruby.yaml", through_cohere),
        ("bedrock-eventstream-stream.yaml", through_boto3),
    ],
)
def test_the_real_sdk_reads_what_a_cassette_replays(name, ask, gone):
    [exchange] = exchanges_in(name)
    with spanreel.session(imported(FOLDER / name), mode="replay"):
        assert ask(gone, json.loads(exchange["request"]["body"])) == exchange["expect"]["text"]


def application(url):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0)

    def ask(question, **settings):
        messages = [{"role": "user", "content": question}]
        return client.chat.completions.create(model="m", messages=messages, temperature=1e-7, **settings)

    answers = [ask(text).choices[0].message.content for text in ("no", "no", "2026-01-01", "1e3", "True")]
    answers.append([chunk.choices[0].delta.content for chunk in ask(f"Is {KEY} valid?", stream=True)])
    return [*answers, client.files.content("file-1").content]


@pytest.mark.parametrize(
    ("recorder", "name"), [("cassetter", "c.yaml"), ("vcr", "v.yaml"), ("vcr", "plain.json")]
)
def test_what_a_recorder_writes_today_replays(recorder, name):
    file = b"text" if name == "plain.json" else bytes(range(256))  # vcrpy's JSON holds no bytes
    settings = {"serializer": "json"} if name == "plain.json" else {}
    script, headers = (
        ["yes", "off", "010", "~", "null", "a b c"],
        [("content-type", "application/octet-stream")],
    )
    with (
        ScriptedProvider(script, other=lambda _: Response(200, headers, [file])) as provider,
        pytest.importorskip(recorder).use_cassette(name, **settings),
    ):
        live = application(provider.url)
    with spanreel.session(imported(name), mode="replay"):
        assert application(provider.url) == live
    assert KEY in Path(name).read_text("utf-8") and KEY not in Path("imported.jsonl").read_text("utf-8")


@pytest.mark.parametrize("body", [lambda text: io.BytesIO(text), lambda text: iter([text[:1], text[1:]])])
def test_a_streamed_body_that_vcrpy_pickled_replays(body):
    with ScriptedProvider(other=lambda _: Response(200, [], [b"ok"])) as provider, vcr.use_cassette("v.yaml"):
        requests.put(f"{provider.url}/file", data=body(b"one\xff"))
    with spanreel.session(imported("v.yaml"), mode="replay", allow_hosts=[]):
        assert requests.put(f"{provider.url}/file", data=body(b"one\xff")).content == b"ok"


def cassette(body, status=None, **headers):
    request = {"method": "GET", "uri": "http://shop.test/", "body": None}
    response = {"status": status or {"code": 200}, "headers": headers, "body": {"string": body}}
    Path("c.yaml").write_text(yaml.safe_dump({"interactions": [{"request": request, "response": response}]}))
    return "c.yaml"


@pytest.mark.parametrize(
    ("key", "dates", "order"),
    [
        ("recorded_at", ["2026-03-02T10:00:00Z", "2026-03-01T10:00:00Z"], ["/1", "/0"]),
        ("date", ["Mon, 02 Mar 2026 10:00:00 GMT", "Sun, 01 Mar 2026 10:00:00 GMT"], ["/0", "/1"]),
        ("date", ["Thu, 01 Jan 1970 00:00:01 GMT", "Sun, 01 Mar 2026 10:00:00 GMT"], ["/0", "/1"]),
    ],
    ids=["sorted by URL", "in the order of the file", "a scrubbed date"],
)
def test_calls_keep_their_order_and_their_day(key, dates, order):
    interactions = [
        {
            "request": {"method": "GET", "uri": f"http://shop.test/{number}", "body": None},
            "response": {"status": {"code": 200}, "headers": {key: date}, "body": {"string": ""}},
            key: date,
        }
        for number, date in enumerate(dates)
    ]
    Path("c.yaml").write_text(yaml.safe_dump({"interactions": interactions}))
    spans = read_spans(imported("c.yaml"))
    assert [urlsplit(span.attributes[attr.URL]).path for span in spans] == order
    assert {f"{from_ns(span.start_ns):%Y-%m}" for span in spans} == {"2026-03"}


def test_an_error_keeps_the_servers_words():
    [span] = read_spans(imported(cassette("", {"code": 404, "message": "NOT FOUND"})))
    assert span.attributes[attr.RESPONSE_REASON] == "NOT FOUND"


@pytest.mark.parametrize("encoding", PACKERS)
@pytest.mark.parametrize("is_packed", [True, False])
def test_a_body_is_stored_decompressed(encoding, is_packed):
    body = PACKERS[encoding](b"hi") if is_packed else b"hi"
    [span] = read_spans(imported(cassette(body, **{"Content-Encoding": [encoding]})))
    assert (span.attributes[attr.RESPONSE_BODY], span.attributes[attr.RESPONSE_HEADERS]) == ("hi", [])


@pytest.mark.parametrize("encoding", PACKERS)
@pytest.mark.parametrize("client", [httpx2, requests], ids=["stored packed", "stored unpacked"])
@pytest.mark.parametrize("body", ['{"text": "héllo"}'.encode(), AUDIO], ids=["text", "audio"])
def test_a_compressed_reply_that_vcrpy_recorded_replays(encoding, client, body):
    reply = Response(200, [("content-encoding", encoding)], [PACKERS[encoding](body)])
    with ScriptedProvider(other=lambda _: reply) as provider, vcr.use_cassette("v.yaml"):
        assert client.get(f"{provider.url}/file").content == body
    with spanreel.session(imported("v.yaml"), mode="replay", allow_hosts=[]):
        assert client.get(f"{provider.url}/file").content == body


@pytest.mark.parametrize("encoding", PACKERS)
def test_a_body_whose_stated_length_is_stale_is_still_decompressed(encoding):
    headers = {"Content-Encoding": [encoding], "Content-Length": ["1"]}
    [span] = read_spans(imported(cassette(PACKERS[encoding](b"hi"), **headers)))
    assert span.attributes[attr.RESPONSE_BODY] == "hi"


@pytest.mark.parametrize("encoding", PACKERS)
@pytest.mark.parametrize("states_length", [True, False])
@pytest.mark.parametrize("damage", [lambda body: body[:-9], lambda body: body[:4] + b"\xff" * 99])
def test_a_cut_or_damaged_body_is_refused(encoding, states_length, damage):
    body = damage(PACKERS[encoding](AUDIO))
    headers = {"Content-Encoding": [encoding]} | ({"Content-Length": [len(body)]} if states_length else {})
    with pytest.raises(SpanreelError, match=f"c.yaml: Interaction 1 .*its {encoding} body is cut or damaged"):
        imported(cassette(body, **headers))


def test_a_body_in_an_unknown_encoding_is_refused():
    with pytest.raises(SpanreelError, match=r"Interaction 1 .*compressed with lz4"):
        imported(cassette(AUDIO, **{"Content-Encoding": ["lz4"]}))


@pytest.mark.parametrize(("encoding", "module"), [("br", "brotli"), ("zstd", zstd.__name__)])
def test_a_missing_decoder_names_the_extra(encoding, module, monkeypatch):
    headers = {"Content-Encoding": [encoding], "Content-Length": ["1"]}
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SpanreelError, match=r"c\.yaml: Interaction 1 .*'compression' extra"):
        imported(cassette(PACKERS[encoding](b"hi"), **headers))


@data.needs_data
@pytest.mark.parametrize(
    "name",
    [
        "cohere-ruby-stream",
        "deepseek-ruby-multi",
        "openai-httpx",
        "groq-parsed-body-error",
        "gemini-gzip-error",
    ],
)
def test_a_cut_cassette_never_gives_a_cut_call(name):
    text = (FOLDER / f"{name}.yaml").read_bytes()
    whole = [span.attributes[attr.DIGEST] for span in read_spans(imported(FOLDER / f"{name}.yaml"))]
    for size in range(len(text) // 30, len(text), len(text) // 30):
        Path("cut.yaml").write_bytes(text[:size])
        try:
            found = [span.attributes[attr.DIGEST] for span in read_spans(imported("cut.yaml"))]
        except SpanreelError as error:
            assert "cut.yaml" in str(error)
        else:
            assert found == whole[: len(found)]
