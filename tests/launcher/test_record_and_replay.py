import json
import os
import shlex
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import spanreel
from spanreel.scripted import ScriptedProvider
from spanreel_exporter.tracefile import read_spans, write_spans
from spanreel_instrumentation.model import text_of
from spanreel_instrumentation.options import Options
from spanreel_replayer.launcher import commands, reports, runs
from spanreel_replayer.launcher.process import Launch
from tests.launcher.conftest import APP, RUN, write_app
from tests.support.spans import span
from tests.support.systems import posix_only

TWO_CALLS = "ask('alpha')\nask('beta')"


def outcomes(result):
    return [call["outcome"] for call in json.loads(result.out)["calls"]]


def test_an_unchanged_app_and_its_child_are_recorded_and_replayed(cli, provider):
    write_app("print(ask('from the child'))", "child.py")
    write_app(
        "import subprocess\nprint(ask('from the parent'))\nsubprocess.run([sys.executable, 'child.py'])"
    )
    recording = cli("record", "run", *RUN, "--only-in-the-command")
    provider.stop()
    replay = cli("replay", "run")

    assert (recording.code, recording.out) == (0, "echo: from the parent\necho: from the child\n")
    assert "Recorded 2 calls" in recording.err
    assert replay.code == 0
    lines = replay.out.removeprefix(recording.out).splitlines()
    assert lines[0] == "PASSED run: 2 replayed; exit status 0; not sandboxed."
    assert [line.partition(":")[0] for line in lines[1:4]] == ["This shows", "It does not show", "Next"]
    stored = repr(read_spans(Path(".spanreel/recordings/run.duckdb")))
    assert "--only-in-the-command" not in stored
    assert str(Path.cwd()) not in stored


def test_a_file_that_the_app_leaves_open_is_written_at_its_exit(cli, provider):
    write_app("answers = open('answers.txt', 'w')\nanswers.write(ask('alpha'))")
    for command in (("record", "run", *RUN), ("replay", "run")):
        assert cli(*command).code == 0
        assert Path("answers.txt").read_text() == "echo: alpha"


def test_a_changed_header_is_a_plain_warning_or_on_request_a_divergence(cli, recorded):
    fetch = "shop = httpx.Client(transport=httpx.MockTransport(lambda request: httpx.Response(206)))\n"
    fetch += "shop.get('http://shop.test/', headers={'range': 'bytes=0-%d'})"
    recorded(fetch % 1)
    write_app(fetch % 2)
    done = subprocess.run(
        [sys.executable, "-m", "spanreel", "replay", "run", *RUN], capture_output=True, text=True
    )
    assert done.returncode == 0
    assert done.stderr.startswith("Warning: The HTTP call GET") and done.stderr.count("\n") == 1
    assert outcomes(cli("replay", "run", "--match-headers", "range", "--format", "json")) == ["mismatched"]


def test_a_failure_is_saved_and_has_to_repeat_itself(cli, provider):
    write_app("ask('alpha')\nraise ValueError")
    assert cli("record", "run.jsonl", *RUN).code == 1
    assert cli("replay", "run.jsonl").code == 0

    write_app("ask('alpha')\nraise KeyError")
    other = cli("replay", "run.jsonl")
    assert other.code == 1
    assert "exit status 1 (KeyError). The recorded run ended with exit status 1 (ValueError)" in other.out


def test_a_record_without_a_call_keeps_the_earlier_recording(cli, recorded):
    recorded(TWO_CALLS)
    before = Path(".spanreel/recordings/run.jsonl").read_bytes()
    result = cli("record", "run", "--", sys.executable, "-c", "pass")
    assert result.code == 1
    assert "No call was captured" in result.err
    assert Path(".spanreel/recordings/run.jsonl").read_bytes() == before


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("ask('alpha')\ntry: ask('betta')\nexcept BaseException: pass", ["replayed", "mismatched"]),
        (f"{TWO_CALLS}\nask('beta')", ["replayed", "replayed", "extra"]),
        ("ask('alpha')", ["replayed", "missing"]),
    ],
)
def test_each_call_gets_one_outcome_and_the_report_no_payload(cli, recorded, code, expected):
    recorded(TWO_CALLS)
    write_app(f"print('alpha')\n{code}")
    result = cli("replay", "run", "--format", "json", "-o", "report.json", *RUN, "alpha")
    assert (result.code, outcomes(result)) == (1, expected)
    for text in (result.out, Path("report.json").read_text(), reports.locate("run").read_text()):
        assert json.loads(text)["format_version"] == 1
        assert "alpha" not in text
        assert "bet" not in text


def test_a_connection_that_is_not_allowed_is_blocked(cli, recorded, provider):
    recorded("ask('alpha')")
    write_app(f"import urllib.request\nask('alpha')\nurllib.request.urlopen('{provider.start().url}')")
    provider.requests.clear()
    result = cli("replay", "run", "--allow-hosts", "none.invalid", "--format", "json", *RUN)
    assert (result.code, outcomes(result), provider.requests) == (1, ["replayed", "blocked"], [])


def test_a_recording_without_payloads_says_so(cli, recorded):
    recorded("ask('alpha')", payloads="none")
    result = cli("replay", "run", "--format", "json", *RUN)
    assert (result.code, outcomes(result)) == (1, ["payload-unavailable"])


def test_an_http_call_that_is_left_out_fails_the_replay(cli, recorded):
    recorded("ask('alpha')\nhttpx.get(os.environ['OPENAI_BASE_URL'] + '/page')", allow_hosts=["none.invalid"])
    write_app("ask('alpha')")
    result = cli("replay", "run", "--format", "json", *RUN)
    assert (result.code, outcomes(result)) == (1, ["replayed", "missing"])


def test_options_given_to_record_hold_for_replay_from_another_folder(cli, provider, monkeypatch, tmp_path):
    write_app("import uuid, datetime\nask(f'{uuid.uuid4()} {datetime.datetime.now():%H:%M:%S}')")
    assert cli("record", "run.jsonl", "--volatile", "uuid", "--freeze-time", *RUN).code == 0
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert cli("replay", tmp_path / "run.jsonl").code == 0


def test_a_command_moves_with_its_project_but_not_with_a_clone_or_to_another_user(tmp_path, monkeypatch):
    Path("first").mkdir()
    monkeypatch.chdir("first")
    commands.remember(Path("run.jsonl"), commands.Command(["program"]))
    monkeypatch.chdir(shutil.copytree(tmp_path / "first", tmp_path / "clone"))
    assert commands.remembered(Path("run.jsonl")) is None
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    assert commands.remembered(moved / "run.jsonl").folder == moved
    monkeypatch.setattr(commands, "_user_id", lambda: moved.stat().st_uid + 1)
    assert commands.remembered(moved / "run.jsonl") is None


def test_a_fork_takes_an_edited_input_from_a_thread(recorded, provider):
    recorded(
        "import spanreel\nq = spanreel.run_input('old')\nwith spanreel.agent('a', input=q): print(ask(q))"
    )
    provider.start()
    flags = {"fork_at_step": 0, "fork_name": "branch", "override": {"model": "gpt-4o", "system": "Be terse."}}
    found, launch = [], Launch(output="capture", log=Path("log"))
    worker = threading.Thread(
        target=lambda: found.append(runs.replay("run", RUN[1:], flags, launch, input="new"))
    )
    worker.start()
    worker.join()
    (report,) = found
    assert (report.ok, report.counts["live"], report.saved_to.stem) == (True, 1, "branch")
    assert report.output == Path("log").read_text() == "echo: new\n"
    assert json.loads(provider.requests[-1].body)["model"] == "gpt-4o"
    assert "terse" not in report.path.read_text()
    assert runs.replay("branch", launch=launch).recording.stem == "branch"


def test_the_command_that_extended_a_recording_is_the_one_remembered(cli, provider):
    write_app("for text in sys.argv[1:]: ask(text)")
    assert cli("record", "run.jsonl", *RUN, "a").code == 0
    extended = cli("replay", "run.jsonl", "--mode", "extend", *RUN, "a", "b")
    assert "Next: spanreel replay run.jsonl" in extended.out
    assert commands.remembered(Path("run.jsonl")).arguments[-2:] == ["a", "b"]


def test_extending_a_crashed_run_with_fixed_code_makes_that_the_ending(cli, provider):
    write_app("ask('alpha')\nraise KeyError")
    assert cli("record", "run.jsonl", *RUN).code == 1
    write_app(TWO_CALLS)
    assert cli("record", "run.jsonl", "--mode", "extend").code == 0
    assert cli("replay", "run.jsonl").code == 0
    write_app(TWO_CALLS + "\nraise KeyError")
    assert cli("replay", "run.jsonl").code == 1


def test_recording_again_keeps_the_input_unless_given_another(cli, provider):
    write_app(
        "import spanreel\nq = spanreel.run_input()\nwith spanreel.agent('a', input=q): print(ask(q['text']))"
    )
    assert cli("record", "run.jsonl", "--input", '{"text": "first"}', *RUN).out == "echo: first\n"
    assert cli("record", "run.jsonl").out == "echo: first\n"


def test_one_command_gives_a_report_a_test_and_a_page(cli, recorded):
    recorded(TWO_CALLS)
    result = cli("replay", "run", "--generate-test", "--html", *RUN)
    page = Path(result.out.rpartition("Page: ")[2].strip()).read_text("utf-8")
    assert (result.code, Path("tests/test_run.py").exists()) == (0, True)
    assert "gpt-4o-mini" in page
    assert "alpha" not in page


def test_a_budget_or_a_time_limit_fails_the_replay(cli, recorded):
    recorded(TWO_CALLS)
    over = cli("replay", "run", "--max-tokens", "1", *RUN)
    assert over.code == 1
    assert over.out.startswith("FAILED")
    assert "passed max_tokens" in over.out
    late = cli(
        "replay", "run", "--timeout", "0.1", "--", sys.executable, "-c", "import time; time.sleep(600)"
    )
    assert late.code == 1
    assert "time limit of 0.1 s" in late.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["replay", "rum"], "Did you mean 'run'"),
        (["replay", "run"], "No command is remembered"),
        (["replay", "run", "--", "no-such-program"], "no such program"),
        (["record", "run", "--", "app.py"], "try: python app.py"),
        (["replay", "run", "--sandbox", "--live", "llm", *RUN], "sandbox has no network"),
        (["replay", "run", "--mode", "replay", "--live", "llm", *RUN], "forbids"),
        (["replay", "run", "--mode", "record", *RUN], "rules out"),
        (["record", "run", "--mode", "replay", *RUN], "rules out"),
        (["replay", "run", "--max-tokens", "many", *RUN], "Bad max_tokens"),
        (["replay", "run", "--fork-at-step", "9", *RUN], "step 9"),
        (["replay", "run", "--where", "true", *RUN], "go with --from"),
        (["replay"], "Give either"),
        (["replay", "run", "--override", "model=big", *RUN], "needs --live"),
        (["replay", "run", "-o", ".", *RUN], "directory"),
    ],
)
def test_bad_usage_names_its_cause(cli, recorded, arguments, message):
    recorded(TWO_CALLS)
    result = cli(*arguments)
    assert result.code == 2
    assert message in result.err


def test_record_spends_nothing_under_the_replay_variable(cli, provider, monkeypatch):
    write_app(TWO_CALLS)
    monkeypatch.setenv("SPANREEL_MODE", "replay")
    assert (cli("record", "run", *RUN).code, provider.requests) == (2, [])


def test_a_sandbox_that_cannot_be_had_is_refused(cli, recorded, monkeypatch):
    recorded(TWO_CALLS)
    write_app("open('ran', 'w')")
    monkeypatch.setenv("PATH", os.devnull)
    result = cli("replay", "run", "--sandbox", *RUN)
    assert result.code == 2
    assert "bubblewrap" in result.err
    assert not Path("ran").exists()


def test_every_option_is_a_flag(cli, monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 300)
    shown = cli("record", "--help").out
    assert [name for name in Options.model_fields if f"--{name.replace('_', '-')} " not in shown] == []


def test_a_stopped_record_keeps_the_earlier_recording(recorded, provider):
    recorded(TWO_CALLS)
    before = Path(".spanreel/recordings/run.jsonl").read_bytes()
    stop = threading.Event()
    with ScriptedProvider(
        lambda prompt: (text_of(prompt.messages[0]["parts"]) == "hang" and stop.set()) or "fine"
    ) as new:
        write_app("ask('gamma')\nask('hang')\nimport time; time.sleep(600)")
        launch = Launch(stop=stop, variables={"OPENAI_BASE_URL": f"{new.url}/v1"})
        result = runs.record("run", RUN[1:], {}, launch)
    assert "stopped" in result.error
    assert "kept in" in result.error
    assert Path(".spanreel/recordings/run.jsonl").read_bytes() == before


def test_a_session_of_the_commands_own_never_calls_live_in_replay(cli, provider, recorded):
    recorded("ask('a')")
    provider.start()
    write_app("ask('a')\nimport spanreel\nwith spanreel.session('own', 'record'): ask('b')")
    assert cli("replay", "run", *RUN).code == 1
    assert len(provider.requests) == 1


def test_a_recording_that_holds_no_call_does_not_pass(cli):
    write_spans(Path("idle.jsonl"), [span()])
    write_app("pass")
    result = cli("replay", "idle.jsonl", *RUN)
    assert (result.code, "holds no call" in result.out) == (1, True)


def test_the_output_in_a_report_is_scrubbed(recorded):
    recorded(f"ask('alpha'); print('sk-proj-' + {'a1B2' * 12!r})")
    assert runs.replay("run", RUN[1:], launch=Launch(output="capture")).output.startswith("REDACTED-secret-")


def test_a_crashed_exporters_file_that_was_never_written_names_the_way_to_a_recording(cli, provider):
    write_app("""
import spanreel
from opentelemetry.sdk.trace import TracerProvider

if "--traced" in sys.argv:
    spanreel.DuckDBSpanExporter("job.duckdb")
    spanreel.instrument(tracer_provider=TracerProvider())
ask("alpha")
os._exit(0)
""")
    subprocess.run([*RUN[1:], "--traced"], check=True)
    provider.stop()
    advice = "spanreel export job.duckdb -o job-run.duckdb"
    assert advice in " ".join(cli("replay", "job.duckdb", *RUN).err.split())
    with pytest.raises(spanreel.ReplayMismatch, match=advice), spanreel.session("job.duckdb", "replay"):
        exec(APP + "ask('alpha')", {})
    assert cli(*advice.split()[1:]).code == cli("replay", "job-run.duckdb", *RUN).code == 0


@posix_only
def test_workers_that_a_server_forks_in_compiled_code_share_the_session(cli, provider):
    write_app("""
import ctypes

ask("warm-up")
for number in range(3):
    if not ctypes.PyDLL(None).fork():
        ask(f"worker {number}")
        os._exit(0)
    assert os.wait()[1] == 0
""")
    assert cli("record", "run", *RUN).code == 0
    provider.stop()
    assert "4 replayed" in (replayed := cli("replay", "run")).out + replayed.err and replayed.code == 0


def test_a_crash_that_the_applications_own_hook_reports_is_compared(cli, provider):
    own_hook = "sys.excepthook = lambda *_: None\nask('a')\n"
    write_app(own_hook + "raise KeyError")
    cli("record", "run", "--recording-format", "jsonl", *RUN)
    assert cli("replay", "run").code == 0
    write_app(own_hook + "raise AttributeError")
    assert "The recorded run ended with exit status 1 (KeyError)" in cli("replay", "run").out
    spans = read_spans(path := Path(".spanreel/recordings/run.jsonl"))
    del spans[0].attributes["spanreel.run.crash"]  # as in an older recording
    write_spans(path, spans)
    assert cli("replay", "run").code == 0


def test_every_outermost_agent_has_to_end_as_it_did(cli, provider):
    batch = """import contextlib, spanreel
for ticket in "ab":
    with contextlib.suppress(KeyError), spanreel.agent("support"):
        ask(ticket)
        {"a": 1, %s}[ticket]
with spanreel.agent("last"):
    sys.exit(0)
"""
    write_app(batch % '"b": 2')
    assert "ended with exit status 0." in cli("record", "run", *RUN).err
    assert cli("replay", "run").code == 0
    write_app(batch % "")
    assert "It ended with exit status 0 (KeyError)" in cli("replay", "run").out


def test_an_input_is_kept_though_no_agent_notes_it(cli, provider):
    write_app("import spanreel\nask(spanreel.run_input())")
    for arguments in (["--input", "hello", *RUN], []):
        assert cli("record", "run", *arguments).code == cli("replay", "run").code == 0
        assert b"hello" in provider.requests[-1].body


def test_a_fault_raises_the_script_s_own_class_and_runs_the_script_once(provider, cli):
    write_app("""
import spanreel
class Declined(Exception):
    def __init__(self, *, code): self.code = code
open("runs", "a").write("x")
ask("hi")
try:
    spanreel.tool(name="refund")(lambda: 1)()
except Declined as error:
    open("runs", "a").write(str(error.code))
""")
    cli("record", "run", *RUN)
    assert cli("replay", "run", "--faults", "tool_error(exception=app.Declined(code=7))").code == 0
    assert (Path("runs").read_text(), len(provider.requests)) == ("xx7", 1)
    assert (
        "no attribute 'Declnied'"
        in cli("replay", "run", "--faults", "tool_error(exception=app.Declnied)").out
    )


def test_a_fault_raises_the_imported_class_of_a_script_that_imports_itself(provider, cli):
    write_app("""
import spanreel
class Declined(Exception): pass
def serve():
    try:
        spanreel.tool(name="refund")(lambda: 1)()
    except Declined:
        pass
if __name__ == "__main__":
    __import__("app").serve()
""")
    cli("record", "run", *RUN)
    assert cli("replay", "run", "--faults", "tool_error(exception=app.Declined)").code == 0


def next_command(result):
    [line] = [line for line in result.out.splitlines() if line.startswith("Next: ")]
    return shlex.split(line.removeprefix("Next: spanreel"), comments=True)


@pytest.mark.parametrize("flag", ["--max-tokens=1", "--faults=rate_limit(step=1)"])
def test_the_next_command_repeats_the_budget_or_the_fault_that_failed(cli, provider, flag):
    write_app(TWO_CALLS)
    cli("record", "run", *RUN)
    failed = cli("replay", "run", flag)
    assert next_command(failed)[0] == "replay"
    assert failed.code == cli(*next_command(failed)).code == 1


@pytest.mark.parametrize("budget", [[], ["--max-tokens=1"]])
def test_a_recording_that_an_outage_or_a_budget_replaces_is_kept(cli, provider, budget):
    write_app(TWO_CALLS)
    cli("record", "run", *RUN)
    good = Path(".spanreel/recordings/run.duckdb").read_bytes()
    if not budget:
        provider.stop()
    with pytest.warns(spanreel.SpanreelWarning, match="The earlier recording is kept in"):
        cli("record", "run", *budget)
    assert [file.read_bytes() for file in Path(".spanreel/unsaved").glob("*.duckdb")] == [good]


def test_recording_again_warns_of_an_input_that_was_scrubbed(cli, provider):
    write_app("import spanreel\nask(spanreel.run_input())")
    assert "REDACTED" not in cli("record", "run", "--redact=email", "--input=ann@example.com", *RUN).err
    assert "with REDACTED-email-" in cli("record", "run").err


def test_the_command_that_records_again_keeps_a_budget_and_no_looser_matching(cli, provider):
    write_app(TWO_CALLS)
    cli("record", "run", *RUN)
    write_app("ask('gamma')")
    diverged = cli("replay", "run", "--allow-unused", "--payloads=none", "--max-tokens=900")
    assert next_command(diverged) == ["record", "run", "--max-tokens=900"]
