"""Odd text and odd paths, all the way from a session or an exporter to replay, SQL and a lake."""

import json
import os
import sys
from pathlib import Path

import httpx
import pytest

import spanreel
from spanreel.scripted import ScriptedProvider
from spanreel_exporter.tracefile import write_spans
from spanreel_instrumentation.errors import ReplayMismatch, TraceFileError
from spanreel_instrumentation.exchange import Response
from tests.exporter.stores import call, names, spools
from tests.support.systems import IS_POSIX

POSIX_ONLY = ['say "x"', "md:x *", "two\nlines"] * IS_POSIX


def count(cli, *paths):
    result = cli("sql", "SELECT count(*) AS n FROM spans", *paths, "--format", "json")
    assert result.code == 0, result.err
    return json.loads(result.out)[0]["n"]


@pytest.mark.parametrize("name", ["it's a; -- é 日本", "[a] {b} a=1 %20# $HOME", *POSIX_ONLY])
def test_odd_paths(name, cli):
    stores = [Path(name, name + suffix) for suffix in (".duckdb", ".jsonl", " store")]
    for number, path in enumerate(stores):
        exporter = spanreel.DuckDBSpanExporter(path)
        exporter.store(call(number))
        exporter.shutdown()
    write_spans(Path(name, f"saved {name}.duckdb"), [call(3)])
    assert cli("import", stores[1], "-o", stores[0]).code == 0
    assert cli("push", name, f"{name} lake").code == 0
    assert (count(cli, stores[0]), count(cli, f"{name} lake"), spools()) == (2, 4, [])


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are any bytes")
@pytest.mark.parametrize("folder", ["caf\udce9", "caf?", "caf\\e"], ids=ascii)
def test_a_folder_that_duckdb_cannot_use_is_named_and_takes_text_files(folder):
    with pytest.raises(TraceFileError, match="caf"):
        write_spans(Path(folder, "x.duckdb"), [call(0)])
    write_spans(Path(folder, "x.jsonl"), [call(0)])
    assert (os.listdir(folder), names(Path(folder, "x.jsonl"))) == (["x.jsonl"], ["call 0"])  # noqa: PTH208


@pytest.mark.parametrize("path", ["x.duckdb", "x.jsonl"])
def test_nul_bytes_and_lone_surrogates_replay_exactly(path, cli):
    text, ran = "a\0b\ud83d c\udc00", []
    reply = {"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}]}
    sent = json.dumps(reply).encode()

    @spanreel.tool
    def lookup(key):
        ran.append(key)
        return {key: [key]}

    def ask(content):
        body = json.dumps({"model": "m", "messages": [{"role": "user", "content": content}]})
        return client.post(f"{provider.url}/v1/chat/completions", content=body).content

    answer = Response(200, [("content-type", "application/json")], [sent])
    with httpx.Client(verify=False) as client:
        with ScriptedProvider([answer]) as provider, spanreel.session(path, mode="record"):
            assert (ask(text), lookup(text)) == (sent, {text: [text]})
        with spanreel.session(path, mode="replay"):
            assert (ask(text), lookup(text)) == (sent, {text: [text]})
        for ask_another in (ask, lookup):
            with pytest.raises(ReplayMismatch), spanreel.session(path, mode="replay", allow_unused=True):
                ask_another("a\0b? c?")
    assert ran == [text]
    shown = cli("sql", "SELECT output_text FROM llm_calls", path, "--format", "json")
    assert json.loads(shown.out) == [{"output_text": "a\0b? c?"}]
