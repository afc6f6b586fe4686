"""A bad file is named, with its record, and the output stays as it was."""

import codecs
import gzip
import json
from dataclasses import replace
from pathlib import Path

import pytest

from spanreel_exporter import documents
from spanreel_exporter.otlp import encode_request
from spanreel_exporter.tracefile import read_spans
from tests.support.spans import llm, save, span

SPANS = [llm(prompt="Grüße", answer="Hallo", at=n) for n in range(3)]
LINES = [encode_request([each], is_json=True) + b"\n" for each in SPANS]
REQUESTS = [encode_request([each], is_json=False) for each in SPANS]
PRETTY = json.dumps(json.loads(encode_request(SPANS, is_json=True)), indent=2, ensure_ascii=False).encode()
CALL = "- request: {method: GET, uri: 'http://a.test', body: Grüße}\n  response: {status: 200, body: hi}\n"
CASSETTE = f"interactions:\n{CALL * 3}".encode()
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


def nested_value(depth):
    value = b'{"arrayValue":{"values":[' * depth + b"]}}" * depth
    return b'{"resourceSpans":[{"resource":{"attributes":[{"key":"k","value":%b}]}}]}' % value


BAD = {
    "empty": (b"", "no spans"),
    "other signal": (b'{"resourceLogs":[]}', "no spans"),
    "other JSON": (b'{"data":[]}', "neither OTLP"),
    "prose": (b"Hello.", "neither OTLP"),
    "an image": (b"\x89PNG\r\n\x1a\n\0\0", "UTF-8"),
    "cut protobuf": (b"".join(REQUESTS)[:-9], "after span 2: The file is cut"),
    "damaged protobuf": (REQUESTS[0] + b"\x0a\x03\x12\xff\xff", "after span 1: Not valid OTLP protobuf"),
    "cut lines": (b"".join(LINES)[:-9], "line 3: Not valid OTLP JSON"),
    "cut JSON": (PRETTY[: PRETTY.index(b'"scopeSpans"')], "line 4"),
    "cut gzip": (gzip.compress(b"".join(LINES))[:-30], "ended before"),
    "wrong type": (LINES[0] + LINES[1].replace(b'"kind":1', b'"kind":[]'), "line 2: Not valid OTLP JSON"),
    "infinite kind": (LINES[0].replace(b'"kind":1', b'"kind":1e999'), "line 1: Not valid OTLP JSON"),
    "lone surrogate": (rb'{"resourceSpans": [{"\ud800": 1}]}', "line 1: Not valid OTLP JSON"),
    "short id": (
        encode_request([replace(SPANS[0], span_id="ab")], is_json=True),
        "'chat gpt-4o' has an invalid id",
    ),
    "cut cassette": (CASSETTE[: CASSETTE.rindex(b"  response")], "Interaction 3 is cut"),
    "bad method": (CASSETTE.replace(b"GET", b"GET."), "Interaction 1 can't be read: 'GET.'"),
    "bad YAML": (CASSETTE[:-4], "Not valid YAML at line"),
    "code in YAML": (b"interactions: !!python/object/apply:os.mkdir [ran]", "python/object/apply"),
    "aliases": (ALIASES.encode(), "aliases make it more than 500 times"),
    "deep YAML": (b"a: " + b"[" * 300 + b"]" * 300, "nested more than 200"),
    "deep JSON": (b'{"a":' * 100_000 + b"1" + b"}" * 100_000, "nested"),
    "deep OTLP": (nested_value(200), "deep"),
    "gzip bomb": (gzip.compress(b" " * (40 << 20)), "more than 500 times its size"),
    "huge span": (
        b"\x0a\xff\xff\xff\xff\x03\x12\xff\xff\xff\xff\x02\x12\xff\xff\xff\xff\x01",
        "larger than 256 MiB",
    ),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_changes_nothing(name, cli):
    content, cause = BAD[name]
    Path("good.pb").write_bytes(REQUESTS[0])
    Path("bad file").write_bytes(content)
    before = save("out.jsonl", [span()]).read_bytes()
    result = cli("import", "good.pb", "bad file", "-o", "out.jsonl")
    assert result.code == 2 and "Can't import bad file" in result.err and cause in result.err
    assert Path("out.jsonl").read_bytes() == before
    assert {path.name for path in Path().iterdir()} == {"good.pb", "bad file", "out.jsonl"}


@pytest.mark.parametrize("content", [CASSETTE, PRETTY, b"".join(LINES)], ids=["yaml", "json", "lines"])
def test_the_size_limit_is_for_one_record(content, cli, monkeypatch):
    Path("x").write_bytes(content)
    monkeypatch.setattr(documents, "MAX_RECORD_BYTES", 200)
    assert "the limit for one record" in cli("import", "x", "-o", "out.jsonl").err


def test_a_missing_file_and_a_foreign_output_are_named(cli):
    assert "Can't import gone.pb: No such file" in cli("import", "gone.pb", "-o", "x").err
    Path("x.pb").write_bytes(REQUESTS[0])
    for name in ("notes.jsonl", "notes.duckdb"):
        Path(name).write_text('{"mine": 1}\n')
        assert f"{name} is not a Spanreel trace file" in cli("import", "x.pb", "-o", name).err
        assert Path(name).read_text() == '{"mine": 1}\n'


@pytest.mark.parametrize("form", ["yaml", "json", "lines", "own"])
def test_a_file_saved_on_windows_reads_like_a_clean_one(form, cli):
    own = save("own.jsonl", SPANS).read_bytes()
    content = {"yaml": CASSETTE, "json": PRETTY, "lines": b"".join(LINES), "own": own}[form]
    Path("clean.jsonl").write_bytes(content)
    Path("saved.jsonl").write_bytes(codecs.BOM_UTF8 + content.replace(b"\n", b"\r\n") + b"\r\n")
    assert cli("import", "clean.jsonl", "saved.jsonl", "-o", "out.duckdb").err == ""
    assert len(read_spans(Path("out.duckdb"))) == 3


@pytest.mark.parametrize("is_json", [True, False])
def test_an_attribute_may_nest_as_deep_as_the_docs_say(is_json, cli):
    value = json.loads('{"a":' * 30 + "1" + "}" * 30)
    Path("x").write_bytes(encode_request([span(extra={"deep": value})], is_json))
    assert cli("import", "x", "-o", "out.jsonl").err == ""
    assert read_spans(Path("out.jsonl"))[0].attributes == {"deep": value}
