"""An agent may change its working folder at any time, and each process may have its own."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from importlib import import_module
from pathlib import Path

import pytest

import spanreel
from spanreel_exporter.tracefile import read_spans
from tests.support import child

PRICES = '[[price]]\nmodel = "gpt-4o-mini"\ninput = 1e6\noutput = 0\n'
ADDERS = {
    "cached": "spanreel.cached(path)(double)(text)",
    "extend": "with spanreel.session(path, 'extend'): spanreel.tool(double)(text)",
}


@pytest.fixture
def elsewhere(tmp_path):
    (folder := tmp_path / "elsewhere").mkdir()
    return folder


def ask_in_child(chat, text="hello", **settings):
    command = [sys.executable, child.__file__, chat.url, text]
    return subprocess.run(command, capture_output=True, text=True, check=True, **settings).stdout


@pytest.mark.parametrize("mode", ["replay", "extend"])
@pytest.mark.parametrize("recording_format", ["duckdb", "jsonl"])
def test_a_child_that_starts_after_a_change_of_folder_replays(chat, elsewhere, mode, recording_format):
    with chat.record(recording_format=recording_format), chdir(elsewhere):
        recorded = ask_in_child(chat)
    with chat.replay(mode=mode), chdir(elsewhere):
        assert ask_in_child(chat) == recorded
    assert not list(elsewhere.iterdir())


@pytest.mark.parametrize("prices", ["prices.toml", "dear_prices:per_call"])
def test_prices_are_those_of_the_folder_where_the_session_opened(chat, elsewhere, monkeypatch, prices):
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    Path("prices.toml").write_text(PRICES)
    Path("dear_prices.py").write_text("def per_call(call): return call.input_tokens")
    run = chat.record(prices=prices, max_cost_usd=0.5)
    with pytest.raises(spanreel.BudgetExceeded, match="passed max_cost_usd"), run, chdir(elsewhere):
        chat.ask()
    with chdir(elsewhere):
        assert run.sql("select cost_usd = input_tokens from llm_calls") == [(True,)]


@pytest.mark.parametrize("is_named", [True, False])
def test_a_child_in_another_folder_finds_the_applications_function(chat, elsewhere, monkeypatch, is_named):
    Path("lib").mkdir()
    Path("lib", "lenient_scorer.py").write_text("def same(old, new): return 1.0")
    monkeypatch.syspath_prepend("lib")
    semantic = "lenient_scorer:same" if is_named else import_module("lenient_scorer").same
    with chat.record(semantic=semantic):
        recorded = ask_in_child(chat, "Tell me about rivers", cwd=elsewhere)
    with chat.replay(semantic=semantic):
        assert ask_in_child(chat, "Please tell me about rivers", cwd=elsewhere) == recorded


@pytest.mark.parametrize("adder", ADDERS)
def test_processes_in_different_folders_take_turns_on_one_file(tmp_path, adder):
    path = tmp_path / "shared" / "results.jsonl"
    program = f"""
import sys, spanreel
def double(text): return text * 2
path = sys.argv[1]
for text in (f"{{sys.argv[2]}} {{number}}" for number in range(60)):
    {ADDERS[adder]}
"""

    def add_from(name):
        Path(name).mkdir()
        subprocess.run([sys.executable, "-c", program, path, name], cwd=name, check=True)

    with ThreadPoolExecutor() as pool:
        list(pool.map(add_from, "abc"))
    assert sum(span.category == "tool" for span in read_spans(path)) == 180
    assert list(path.parent.iterdir()) == [path]


def test_a_cache_needs_no_writable_working_folder(elsewhere):
    Path(".spanreel").touch()  # so that not even root can make that folder
    assert spanreel.cached("squares", dir=elsewhere)(lambda number: number**2)(3) == 9
    assert len(read_spans(elsewhere / "squares.duckdb")) == 1
