"""`@spanreel.cached`."""

import gc
import io
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from pathlib import Path
from string import Template
from typing import get_args
from unittest.mock import Mock
from uuid import uuid4

import openai
import pytest
from pydantic import BaseModel, Field, SecretStr, create_model

import spanreel
from spanreel_exporter.tracefile import read_spans, write_spans
from spanreel_instrumentation.span import Span
from spanreel_replayer import cache
from tests.support.helper import Helper


def cached_counter(runs, **options):
    @spanreel.cached("reports", **options)
    def report(month):
        runs.append(month)
        return month, len(runs)

    return report


def test_cached_runs_once_for_each_set_of_arguments_until_version_or_ttl_says_otherwise():
    runs = []
    report = cached_counter(runs)
    assert [report(1), report(2), report(month=1)] == [(1, 1), (2, 2), (1, 1)]
    assert cached_counter(runs, ttl="1h")(2) == (2, 2)
    assert cached_counter(runs, version="v2")(2) == (2, 3)
    assert cached_counter(runs, ttl=1e-6)(1) == (1, 4)
    assert report(1) == (1, 4)


def test_cached_obeys_the_mode(monkeypatch):
    runs = []
    report = cached_counter(runs)
    report(1)
    for mode, expected in (("passthrough", 2), ("replay", 1), ("record", 3), ("auto", 3)):
        monkeypatch.setenv("SPANREEL_MODE", mode)
        assert report(1) == (1, expected)
    monkeypatch.setenv("SPANREEL_MODE", "replay")
    with pytest.raises(spanreel.ReplayMismatch, match="no recording"):
        report(2)
    with pytest.raises(spanreel.ReplayMismatch, match="stale"):
        cached_counter(runs, ttl=1e-6)(1)


async def test_cached_is_async_too_and_keeps_no_failure():
    outcomes = [KeyError(), "fine"]

    @spanreel.cached
    async def flaky():
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    with pytest.raises(KeyError):
        await flaky()
    assert [await flaky(), await flaky()] == ["fine", "fine"]


def test_cached_keeps_namesakes_and_objects_with_private_state_apart():
    class Account:
        def __init__(self, owner):
            self._owner = owner

        @spanreel.cached("accounts")
        def owner(self):
            return self._owner

        @staticmethod
        @spanreel.cached
        def table():
            return "accounts"

    @spanreel.cached
    def table():
        return "other"

    assert [Account("ann").owner(), Account("bob").owner()] == ["ann", "bob"]
    assert [Account.table(), table()] == ["accounts", "other"]


def test_cached_serves_no_edited_or_unfinished_result():
    runs = []
    report = cached_counter(runs, recording_format="jsonl")
    report("May")
    path = Path(".spanreel/recordings/reports.jsonl")
    path.write_text(path.read_text().replace('[\\"May\\",1]', '[\\"May\\",9]'))
    assert report("May") == ("May", 2)

    @spanreel.cached
    def months():
        yield from ("May", "June")

    next(months())
    assert list(months()) == ["May", "June"]


@pytest.mark.parametrize("form", ["duckdb", "jsonl"])
def test_a_growing_cache_is_held_once_and_read_again_only_after_another_s_change(monkeypatch, form):
    def spans_in_memory():
        gc.collect()
        return sum(type(each) is Span for each in gc.get_objects())

    monkeypatch.setattr(cache, "read_spans", read := Mock(wraps=read_spans))
    report, before = cached_counter([], recording_format=form), spans_in_memory()
    assert [report(month)[1] for month in (*range(10), 0)] == [*range(1, 11), 1]
    assert read.call_count == 0
    assert spans_in_memory() - before <= 10

    path = Path(f".spanreel/recordings/reports.{form}")
    write_spans(path, read_spans(path)[1:])
    assert [report(0), report(1)] == [(0, 11), (1, 2)]
    assert len(read_spans(path)) == 10
    path.unlink()
    assert report(1) == (1, 12)
    assert len(read_spans(path)) == 1


class Asker:
    def __init__(self, model):
        self._model, self._api_key = model, uuid4().hex

    @cached_property
    def name(self):
        return self._model

    def ask(self, question):
        return answer_of(self.name, question)

    __call__ = ask


@dataclass
class Setup:
    model: str

    def ask(self, question):
        return answer_of(self.model, question)


def answer_of(model, question):
    with Path("runs").open("a") as runs:
        runs.write(".")
    return f"{model} on {question}"


def closure(model):
    return lambda question: answer_of(model, question)


def closure_over_settings(model):
    setup, count, api_key = Setup(model), uuid4().int, uuid4().hex

    def ask(question):
        nonlocal count
        count += bool(api_key)
        return setup.ask(question)

    return ask


class Terse(Asker):
    def __repr__(self):
        return "<Terse>"

    ask = spanreel.cached(Asker.ask)


class Client(BaseModel):
    _model: str

    @spanreel.cached("named")
    def ask(self, question):
        return answer_of(self._model, question)


def client_of(model):
    (client := Client())._model = model
    return client


def reply_class(model):
    return create_model("Reply", text=(str, Field(description=model)))


def extract(question, schema):
    [schema] = get_args(schema) or [schema]
    return answer_of(schema.model_fields["text"].description, question)


def closure_over_a_class(model):
    schema = reply_class(model)
    return lambda question: extract(question, schema)


LAMBDAS = {"a": lambda question: answer_of("a", question), "b": lambda question: answer_of("b", question)}
CLASS_ASK = classmethod(Setup.ask)


@spanreel.cached("applied")
def apply(question, steps):
    return steps["last"][0](question)


@pytest.mark.parametrize(
    "cached_for",
    [
        lambda model: spanreel.cached(closure(model)),
        lambda model: spanreel.cached(closure_over_settings(model)),
        lambda model: spanreel.cached(LAMBDAS[model]),
        lambda model: spanreel.cached(Asker(model).ask),
        lambda model: spanreel.cached("named")(Asker(model).ask),
        lambda model: spanreel.cached("named")(Setup(model).ask),
        lambda model: spanreel.cached("named")(Asker(model)),
        lambda model: spanreel.cached("named")(partial(answer_of, model)),
        lambda model: Terse(model).ask,
        lambda model: client_of(model).ask,
        lambda model: spanreel.cached(type("Agent", (), {"ask": CLASS_ASK, "model": model}).ask),
        lambda model: spanreel.cached(closure_over_a_class(model)),
        lambda model: partial(spanreel.cached(extract), schema=reply_class(model)),
        lambda model: partial(spanreel.cached(extract), schema=list[reply_class(model)]),
        lambda model: partial(apply, steps={"last": [Setup(model).ask]}),
        lambda model: partial(apply, steps={"last": [closure(model)]}),
        lambda model: partial(apply, steps={"last": [LAMBDAS[model]]}),
        lambda model: partial(apply, steps={"last": [partial(LAMBDAS[model])]}),
        lambda model: partial(apply, steps={"last": [lambda asked, model=model: answer_of(model, asked)]}),
    ],
)
def test_functions_of_one_name_do_not_get_each_others_results(cached_for):
    for model in "abab":
        ask = cached_for(model)
        assert ask("tea") == ask("tea") == f"{model} on tea"
    assert Path("runs").read_text() == ".."


def test_replay_says_when_only_what_the_arguments_hide_has_changed():
    spanreel.cached(closure("a"))("tea")
    with pytest.raises(spanreel.ReplayMismatch, match="another class, object or enclosed value"):
        spanreel.cached(mode="replay")(closure("b"))("tea")


def test_an_argument_may_hold_itself_or_be_very_deep():
    (loop := []).append(loop)
    deep = reduce(lambda inner, _: [inner], range(5000), [])
    count = spanreel.cached(lambda items: answer_of("a", len(items)))
    assert [count(each) for each in (loop, deep) * 2] == ["a on 1"] * 4
    assert Path("runs").read_text() == ".."


def test_under_a_given_name_they_share_their_results_unless_the_version_differs():
    assert [spanreel.cached("named")(closure(model))("tea") for model in "ab"] == ["a on tea"] * 2
    assert spanreel.cached("named", version="b")(closure("b"))("tea") == "b on tea"


def test_a_result_that_was_stored_without_its_variant_is_still_used():
    spanreel.cached("named")(Asker("a").ask)("tea")
    [span] = read_spans(path := Path(".spanreel/recordings/named.duckdb"))
    del span.attributes["spanreel.cache.variant"]
    write_spans(path, [span])
    assert spanreel.cached("named", mode="replay")(Asker("a").ask)("tea") == "a on tea"


def test_a_static_or_class_method_may_be_cached_from_outside():
    class Desk:
        ask = spanreel.cached(staticmethod(answer_of))
        name = spanreel.cached(classmethod(lambda cls: answer_of(cls.__name__, "its name")))

    assert [(Desk().ask("a", "tea"), Desk.name()) for _ in range(2)] == [("a on tea", "Desk on its name")] * 2
    assert Path("runs").read_text() == ".."


@pytest.mark.parametrize("lazy", [iter, partial(map, int), lambda numbers: (each for each in numbers)])
def test_a_call_with_an_iterator_is_not_cached(lazy, monkeypatch):
    total = spanreel.cached(lambda columns: sum(columns["price"]))
    with pytest.warns(spanreel.SpanreelWarning, match="'columns' holds an iterator") as warned:
        assert [total({"price": lazy(numbers)}) for numbers in ([1, 2], [3, 4])] == [3, 7]
    assert warned.pop(spanreel.SpanreelWarning).filename == __file__
    monkeypatch.setenv("SPANREEL_MODE", "replay")
    with pytest.raises(spanreel.ReplayMismatch, match="give it a list"):
        total({"price": lazy([1, 2])})


def test_a_call_with_a_cursor_is_cached():
    with closing(sqlite3.connect(":memory:")) as database:
        look_up = spanreel.cached(lambda cursor: answer_of("a", cursor.execute("SELECT 1").fetchone()))
        assert look_up(database.cursor()) == look_up(database.cursor())
    assert Path("runs").read_text() == "."


def test_an_open_file_counts_by_its_name_and_a_buffer_by_its_content():
    read = spanreel.cached(lambda file: answer_of("a", file.read()))
    for name in ["tea", "cake"] * 2:
        Path(name).write_text(name)
        with Path(name).open() as file:
            assert read(file) == read(io.StringIO(name)) == f"a on {name}"
    assert Path("runs").read_text() == "...."


def test_a_lock_that_is_refused_is_named(monkeypatch):
    monkeypatch.setattr("filelock.FileLock.acquire", Mock(side_effect=OSError(37, "No locks available")))
    with pytest.raises(spanreel.TraceFileError, match=r"reports\.duckdb.*lock.*No locks available"):
        cached_counter([])(1)


def test_two_scripts_do_not_get_each_others_results():
    def answer(script, text):
        Path(script).write_text(
            f"import spanreel\n@spanreel.cached\ndef ask(): return {text!r}\nprint(ask())"
        )
        return subprocess.check_output([sys.executable, script], text=True).strip()

    assert [answer("a.py", "a"), answer("b.py", "b"), answer("a.py", "edited")] == ["a", "b", "a"]


class Holder:
    def __init__(self, held):
        self.held = held

    @spanreel.cached("held")
    def run(self):
        return uuid4().hex


@pytest.mark.parametrize("wrap", [lambda held: held, lambda held: [Holder(held)]])
@pytest.mark.parametrize(
    "make",
    [
        Helper,
        lambda text: Helper(Template(text)),
        Template,
        re.compile,
        lambda text: create_model("Reply", **{text: (str, ...)}),
        lambda text: lambda: text,
    ],
)
def test_what_an_object_holds_from_another_module_counts(make, wrap):
    french, german, again = (Holder(wrap(make(text))).run() for text in ("French", "German", "French"))
    assert french == again != german


def test_what_a_held_object_counts_or_makes_up_is_no_setting():
    first = (holder := Holder(Helper("French"))).run()
    holder.held.calls += 1
    assert holder.run() == first


def test_a_held_client_counts_without_its_key_and_its_variables(monkeypatch):
    def run(key):
        return Holder(openai.OpenAI(api_key=key, base_url="http://127.0.0.1:9")).run()

    first = run("dummy")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    assert run("another") == first


def test_a_result_from_before_a_scrubbing_rule_is_replaced_with_its_arguments():
    def greeter(**options):
        @spanreel.cached("greetings", recording_format="jsonl", **options)
        def greet(address):
            return f"Hello {address}"

        return greet

    greeter()("ann@example.com"), greeter()("bob@example.com")
    greeter(redact=["email"], mode="record")("ann@example.com")
    stored = Path(".spanreel/recordings/greetings.jsonl").read_text("utf-8")
    assert ("ann@" in stored, "bob@" in stored) == (False, True)


class Styled(BaseModel):
    _style: str = "terse"


@dataclass
class Writer:
    def __post_init__(self):
        self._style = "terse"


@pytest.mark.parametrize("kind", [Styled, Writer, SecretStr])
def test_an_answer_for_other_hidden_data_says_so(caplog, kind):
    def make(text):
        if kind is SecretStr:
            return SecretStr(text)
        (made := kind())._style = text
        return made

    cache._log_once.cache_clear()
    runs = []
    describe = spanreel.cached(recording_format="jsonl")(lambda it: runs.append(it))
    describe(make("terse")), describe(make("terse"))
    assert not caplog.messages
    describe(make("verbose"))
    assert len(runs) == 1 and "another secret or private attribute" in caplog.text
    assert "terse" not in next(Path().rglob("*.jsonl")).read_text()


def test_a_secret_may_be_unset():
    runs = []
    describe = spanreel.cached(lambda key: runs.append(key))
    describe(SecretStr(None)), describe(SecretStr(None))
    assert len(runs) == 1


def test_a_result_that_skips_a_change_says_so_once(caplog):
    class Chat:
        def __init__(self):
            self.history = []

        @spanreel.cached
        def say(self, text):
            self.history.append(text)

    for _ in range(3):
        Chat().say("a")
    assert caplog.messages == ["'self' changed while say ran. Its cached result skips that change."]
