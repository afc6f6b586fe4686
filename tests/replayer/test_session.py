"""Modes, options, saving and bad input."""

import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from pathlib import Path

import anthropic
import httpx2
import openai
import pytest

import spanreel
from spanreel_exporter.tracefile import read_spans
from spanreel_instrumentation.dialects.framing import json_response
from spanreel_instrumentation.exchange import Response
from spanreel_instrumentation.options import load_options
from tests.support.systems import IS_POSIX, posix_only

FILE = Path(".spanreel/recordings/run.duckdb")

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 57344\n"


def prompts_in(path):
    bodies = [span.attributes["spanreel.request.body"] for span in read_spans(path) if span.category == "llm"]
    return [json.loads(body)["messages"][-1]["content"] for body in bodies]


def test_auto_records_then_replays_the_sdks_own_types_without_touching_the_file(chat):
    with spanreel.session("run") as first:
        recorded = chat.create()
    before = FILE.read_bytes(), FILE.stat().st_mtime_ns
    with chat.replay(mode="auto") as second:
        replayed = chat.create()
    assert replayed == recorded and type(replayed) is type(recorded)
    assert (first.report.recorded, second.report.replayed) == (1, 1)
    assert (FILE.read_bytes(), FILE.stat().st_mtime_ns) == before


def test_record_replaces_and_extend_adds(chat):
    for text in ("old", "a"):
        with spanreel.session("run", "record"):
            chat.ask(text)
    with spanreel.session("run", "extend"):
        assert [chat.ask("a"), chat.ask("b")] == ["echo: a", "echo: b"]
    assert len(chat.provider.requests) == 3
    assert prompts_in(FILE) == ["a", "b"]
    with chat.replay(strict_order=True):
        chat.ask("a"), chat.ask("b")


def test_two_sessions_that_extend_one_recording_lose_no_call(chat):
    with spanreel.session("run", "extend"):
        chat.ask("a")
        with spanreel.session("run", "extend"):
            chat.ask("b")
    assert prompts_in(FILE) == ["a", "b"]


def test_passthrough_and_a_session_without_calls_store_nothing(chat, workdir):
    with spanreel.session("run", "passthrough"):
        chat.ask()
    with spanreel.session("empty", "record"), spanreel.agent("idle"):
        pass
    with spanreel.session("missing", "replay"):
        pass
    assert [path for path in workdir.rglob("*") if path.is_file()] == []


async def test_a_session_is_an_async_block_and_a_decorator(chat):
    client = chat.new_client(openai.AsyncOpenAI)

    @spanreel.session("decorated")
    async def agent():
        return (await chat.create(client=client)).choices[0].message.content

    assert [await agent(), await agent()] == ["echo: hello"] * 2
    async with spanreel.session("decorated", "replay") as run:
        await asyncio.create_task(chat.create(client=client))
    assert run.report.replayed == len(chat.provider.requests) == 1


async def test_it_covers_an_object_that_is_called_like_an_async_function(chat):
    class Agent:
        async def __call__(self):
            return chat.ask()

    agent = spanreel.session("decorated")(Agent())
    assert [await agent(), await agent()] == ["echo: hello"] * 2
    assert len(chat.provider.requests) == 1


def test_it_refuses_a_coroutine_that_would_run_after_it(chat):
    async def agent():
        chat.ask()

    with pytest.raises(spanreel.SpanreelError, match="agent would run after the session 'early' has ended"):
        asyncio.run(spanreel.session("early")(lambda: agent())())
    assert chat.provider.requests == []


@pytest.mark.parametrize("kind", ["generator", "Future", "Task", "MessageStreamManager"])
async def test_it_warns_of_a_result_whose_calls_would_come_after_it(chat, kind):
    client = anthropic.Anthropic(base_url=chat.provider.url, api_key="dummy")
    make = {
        "generator": lambda: (chat.ask() for _ in range(2)),
        "Future": lambda: ThreadPoolExecutor(1).submit(int),
        "Task": lambda: asyncio.create_task(asyncio.sleep(0)),
        "MessageStreamManager": lambda: client.messages.stream(model="m", max_tokens=9, messages=[]),
    }[kind]
    with pytest.warns(spanreel.SpanreelWarning, match=f"no call, and its function returned a {kind}") as seen:
        spanreel.session("early")(make)()
    assert seen.pop(spanreel.SpanreelWarning).filename == __file__


@pytest.mark.filterwarnings("error::spanreel.SpanreelWarning")
def test_an_iterator_over_what_its_calls_gave_is_no_cause_to_warn(chat):
    words = spanreel.session("words")(lambda: iter(chat.ask().split()))
    assert [list(words()), list(words())] == [["echo:", "hello"]] * 2


def test_the_innermost_session_takes_a_call(chat):
    with chat.record("outer") as outer:
        chat.ask("a")
        with chat.record("inner") as inner:
            chat.ask("b")
        chat.ask("c")
    assert (prompts_in(outer.path), prompts_in(inner.path)) == (["a", "c"], ["b"])


def test_a_failed_run_keeps_the_old_recording_and_says_where_its_own_calls_are(chat):
    with spanreel.session("run"):
        chat.ask("good")
    with pytest.raises(ZeroDivisionError) as raised, spanreel.session("run", "record") as run:
        chat.ask("paid for")
        raise ZeroDivisionError
    assert prompts_in(FILE) == ["good"]
    assert str(run.report.kept_at) in raised.value.__notes__[0]
    with chat.replay(run.report.kept_at):
        assert chat.ask("paid for") == "echo: paid for"


def test_extend_keeps_what_was_paid_for_when_the_block_fails(chat):
    for _ in range(2):
        with pytest.raises(ZeroDivisionError), spanreel.session("run", "extend"):
            chat.ask()
            raise ZeroDivisionError
    assert len(chat.provider.requests) == 1


@pytest.mark.parametrize(("error", "runs_again"), [(KeyError, ["raises"]), (None, [])])
def test_extend_has_a_tool_that_raised_run_again_only_if_the_block_failed(chat, error, runs_again):
    ran = []

    @spanreel.tool
    def work(ending):
        ran.append(ending)
        chat.ask(ending)
        return {"returns": 1}[ending]

    def agent():
        with suppress(KeyError), spanreel.session("run", "extend"):
            work("returns")
            with suppress(() if error else KeyError):
                work("raises")

    agent(), agent()
    assert (ran[2:], len(chat.provider.requests)) == (runs_again, 2)


@pytest.mark.filterwarnings("ignore::spanreel.SpanreelWarning")
@pytest.mark.parametrize(("record_errors", "kept"), [(False, ["a"]), (True, ["a", "b"])])
def test_extend_adds_a_passing_failure_only_if_asked(chat, record_errors, kept):
    chat.answer_with("Fine.", json_response({}, 500))
    with spanreel.session("run", "extend", record_errors=record_errors):
        chat.ask("a")
        with pytest.raises(openai.InternalServerError):
            chat.ask("b")
    assert prompts_in(FILE) == kept


def test_extend_numbers_the_steps_anew_and_keeps_one_run(chat):
    with spanreel.session("run"), spanreel.step("old"):
        chat.ask("last")
    with spanreel.session("run", "extend"):
        chat.ask("first")
        with spanreel.step("old"):
            chat.ask("last")
    root, *others = spans = read_spans(FILE)
    assert [span.category for span in others] == ["step", "llm", "llm"]
    assert [span.attributes["spanreel.step"] for span in others[1:]] == [1, 0]
    assert others[2].attributes["spanreel.scope.span_id"] == root.span_id
    assert {span.run_id for span in spans} == {root.run_id}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fork_name": "other"}, "fork_name needs"),
        ({"mode": "record", "live": ["llm"]}, "starts from a replay"),
        ({"fork_at_step": 0, "fork_name": "run"}, "must differ"),
    ],
)
def test_options_that_contradict_each_other_are_refused(chat, options, message):
    with spanreel.session("run"):
        chat.ask()
    with pytest.raises(spanreel.SpanreelError, match=message), spanreel.session("run", **options):
        chat.ask()
    assert len(chat.provider.requests) == 1


@pytest.mark.parametrize("status", [401, 402, 403, 408, 429, 500, 503])
def test_a_call_that_ended_in_a_passing_failure_blocks_saving_unless_asked(chat, status):
    chat.script = lambda prompt: json_response({"error": {"message": "no"}}, status)

    def agent():
        with pytest.raises(openai.APIStatusError) as raised:
            chat.ask()
        return type(raised.value), raised.value.body

    with pytest.warns(spanreel.SpanreelWarning, match=f"HTTP {status}.*record_errors"), chat.record() as run:
        agent()
    assert not run.path.exists()
    with chat.record(record_errors=True):
        recorded = agent()
    with chat.replay():
        assert agent() == recorded


def stream_of_error(code):
    event = json.dumps({"error": {"message": "no", "code": code}})
    return Response(200, [("content-type", "text/event-stream")], [f"data: {event}\n\n".encode()])


@pytest.mark.parametrize(
    ("answer", "is_saved"),
    [
        (stream_of_error("overloaded_error"), False),
        (stream_of_error("server_error"), False),
        (stream_of_error(502), False),
        (stream_of_error("tool_use_failed"), True),
        (json_response({"error": {"message": "Your credit balance is too low."}}, 400), False),
        (
            json_response({"error": {"message": "You have reached your specified API usage limits."}}, 400),
            False,
        ),
        (json_response({"error": {"code": "billing_hard_limit_reached"}}, 400), False),
        (
            json_response({"error": {"message": "User location is not supported for the API use."}}, 400),
            False,
        ),
        (json_response({"error": {"message": "temperature: range: 0..1"}}, 400), True),
    ],
)
def test_a_passing_failure_under_another_status_blocks_saving_and_a_lasting_one_does_not(
    chat, answer, is_saved
):
    chat.script = lambda prompt: answer
    warning = nullcontext() if is_saved else pytest.warns(spanreel.SpanreelWarning, match="record_errors")
    with warning, chat.record() as run, pytest.raises(openai.APIError):
        list(chat.create(stream=True))
    assert run.path.exists() == is_saved


def test_a_declined_payment_is_saved(chat):
    chat.other = lambda request: json_response({"error": "card_declined"}, 402)
    with chat.record(allow_hosts=[]) as run:
        assert httpx2.post(f"{chat.url}/charges").status_code == 402
    assert run.path.exists()


def test_an_expired_recording_is_stale_in_replay_and_recorded_again_in_auto(chat):
    with chat.record():
        chat.ask()
    with chat.replay(ttl="1 hour"):
        chat.ask()
    assert "stale" in chat.miss(chat.ask, ttl=1e-6)
    with spanreel.session("run", ttl=1e-6) as run:
        chat.ask()
    assert run.report.recorded == 1


@pytest.mark.parametrize("lake", ["lake", "s3://traces/prod"])
def test_a_local_lake_in_pyproject_starts_at_that_file(monkeypatch, lake):
    Path("pyproject.toml").write_text(f"[tool.spanreel]\nauto_push = '{lake}'")
    expected = lake if "://" in lake else str(Path.cwd() / lake)
    Path("sub").mkdir(), monkeypatch.chdir("sub")
    assert spanreel.session("run").options.auto_push == expected


def test_argument_beats_variable_beats_pyproject_but_a_variable_of_replay_beats_all(monkeypatch):
    Path("pyproject.toml").write_bytes(
        b'\xef\xbb\xbf[tool.spanreel]\r\nmode = "extend"\r\nstrict-order = true\r\nvolatile = ["uuid"]\r\n'
    )
    options = spanreel.session("run").options
    assert (options.mode, options.strict_order, options.volatile) == ("extend", True, ("uuid",))
    monkeypatch.setenv("SPANREEL_MODE", "passthrough")
    assert spanreel.session("run").options.mode == "passthrough"
    assert spanreel.session("run", "record").options.mode == "record"
    monkeypatch.setenv("SPANREEL_MODE", "replay")
    assert spanreel.session("run", "record").options.mode == "replay"
    with pytest.raises(spanreel.SpanreelError, match="live calls"):
        spanreel.session("run", live=["llm"])


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("run", {"mode": "once"}, "Bad mode 'once'"),
        ("run", {"strict_ordr": True}, "Did you mean 'strict_order'"),
        ("run", {"volatile": ["("]}, "not a regular expression"),
        ("run", {"ignore_fields": ["a[["]}, "not a JSON path"),
        ("run", {"semantic": "maybe so"}, "semantic must be"),
        ("run", {"freeze_time": "tomorrow"}, "can't read 'tomorrow'"),
        ("run", {"redact": ["emails"]}, "the preset is spelled 'email'"),
        (None, {}, "needs a name"),
        ("../run", {}, "leads out of"),
        ("/run", {}, "leads out of"),
        ("a\0b", {}, "printable"),
        ("", {}, "printable"),
    ],
)
def test_bad_input_is_named_before_any_call(name, options, cause):
    with pytest.raises(spanreel.SpanreelError, match=cause), spanreel.session(name, **options):
        pytest.fail("the block ran")


@pytest.mark.parametrize("suffix", [".duckdb", ".jsonl"])
@pytest.mark.parametrize("damage", [lambda whole: b"", lambda whole: whole[:-900], lambda whole: b"a: 1\n"])
@pytest.mark.parametrize("mode", ["auto", "extend"])
def test_a_damaged_recording_is_an_error_and_is_left_as_it_is(chat, suffix, damage, mode):
    path = Path(f"run{suffix}")
    with chat.record(path):
        chat.ask()
    path.write_bytes(damaged := damage(path.read_bytes()))
    with pytest.raises(spanreel.SpanreelError, match=path.name), chat.replay(path, mode):
        chat.ask()
    assert path.read_bytes() == damaged


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("run.duckdb", LFS_POINTER, "git lfs pull"),
        ("run.jsonl", LFS_POINTER, "git lfs pull"),
        ("run.jsonl", '{"spanreel_format": 1}\n<<<<<<< HEAD\n', "line 2: git's merge conflict"),
    ],
)
def test_what_git_left_in_a_recordings_place_is_named(name, text, cause):
    Path(name).write_text(text)
    with pytest.raises(spanreel.TraceFileError, match=cause), spanreel.session(name):
        pytest.fail("the block ran")


def test_a_text_recording_survives_an_editor_and_is_stable_when_recorded_again(chat):
    texts = []
    for _ in range(2):
        with chat.record() as run:
            chat.ask("a"), chat.ask("b")
        texts.append(run.path.read_text("utf-8"))
    assert [len(text.splitlines()) for text in texts] == [texts[0].count("\n")] * 2
    assert [list(json.loads(line)) for line in texts[0].splitlines()] == [
        list(json.loads(line)) for line in texts[1].splitlines()
    ]
    run.path.write_bytes(b"\xef\xbb\xbf" + texts[1].replace("\n", "\r\n").encode() + b"\r\n")
    with chat.replay():
        assert (chat.ask("a"), chat.ask("b")) == ("echo: a", "echo: b")


@pytest.mark.parametrize("name", ["it's café [1].duckdb", *['a "b".duckdb', "odd [1] *.jsonl"] * IS_POSIX])
def test_any_text_survives_in_any_path(chat, name):
    chat.answer_with("nul \0 and lone \ud83d")
    with chat.record(name):
        chat.ask("nul \0 \U0001f600")
    with chat.replay(name):
        assert chat.ask("nul \0 \U0001f600") == "nul \0 and lone \ud83d"


def test_replay_works_where_nothing_can_be_written(chat):
    with chat.record("kept.duckdb"):
        chat.ask()
    Path(".spanreel").rename("elsewhere")
    Path(".spanreel").write_text("not a folder")  # stops root too, unlike permissions
    with chat.replay("kept.duckdb"):
        assert chat.ask() == "echo: hello"


def test_calls_flow_and_sql_describe_the_run(chat):
    with chat.record() as run, spanreel.agent("support"), spanreel.step("plan"):
        chat.ask()
    assert [(call.step, call.model, call.output_text) for call in run.calls] == [
        (0, "gpt-4o-mini", "echo: hello")
    ]
    assert all(word in run.flow() for word in ("support", "plan", "gpt-4o-mini"))
    assert run.sql("select count(*), sum(cost_usd) > 0 from llm_calls") == [(1, True)]


def test_importing_spanreel_loads_nothing_heavy():
    code = "import sys, spanreel; print({'duckdb', 'pydantic', 'opentelemetry'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_settings_that_are_no_table_are_refused(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[[tool.spanreel]]\nmode = "replay"\n')
    with pytest.raises(spanreel.SpanreelError, match="one table"):
        load_options(project=tmp_path)


@posix_only
def test_a_deleted_working_folder_is_named_as_the_cause(tmp_path, monkeypatch):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    with pytest.raises(spanreel.SpanreelError, match="working folder has been deleted"):
        spanreel.session(tmp_path / "run.duckdb")


def test_extend_puts_recorded_calls_inside_the_function_that_has_become_a_tool(chat):
    def summarise():
        with spanreel.step("read"):
            return chat.ask("Summarise.")

    with chat.record():
        answer = chat.ask(summarise())
    for mode in ("extend", "replay"):
        with chat.replay(mode=mode) as run:
            assert chat.ask(spanreel.tool(summarise)()) == answer
    assert [(call.category, call.replayed) for call in run.calls] == [("tool", True), *[("llm", True)] * 2]
