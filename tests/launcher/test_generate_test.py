import json
import re
import runpy
import shlex
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

import spanreel
from spanreel.scripted import ScriptedProvider
from spanreel.testing import assert_replays
from spanreel_exporter.tracefile import read_spans, write_spans
from spanreel_replayer.launcher import generating
from spanreel_replayer.launcher.endings import ending_of
from tests.launcher.conftest import APP, RUN, write_app
from tests.support.systems import IS_POSIX, posix_only


def run_generated(path):
    (test,) = [value for name, value in runpy.run_path(str(path)).items() if name.startswith("test_")]
    test()


def assert_lint_clean(path):
    rules = "E,F,W,I,B,UP,SIM,C4,RET,PTH,RUF,ANN,PT,N"
    for arguments in (
        ["check", "--select", rules],
        ["format", "--diff"],
        ["format", "--diff", "--line-length", "120"],
    ):
        subprocess.run(
            [sys.executable, "-m", "ruff", *arguments, "--isolated", "--no-cache", path], check=True
        )


def test_the_test_survives_a_move_and_fails_with_the_changed_word(cli, recorded, tmp_path, monkeypatch):
    project = tmp_path / ('Zoë\'s "first" project' if IS_POSIX else "Zoë's project")
    project.mkdir()
    monkeypatch.chdir(project)
    name = 'l\'été "2026" $(x)' if IS_POSIX else "l'été 2026 $(x)"
    argument = 'it\'s "\\" é\n'
    recorded("import uuid\nask(f'Plan a short trip {uuid.uuid4()}')", name)
    assert (
        cli(
            "generate-test", name, "--volatile", "uuid", "--", sys.executable, project / "app.py", argument
        ).code
        == 0
    )

    monkeypatch.chdir(tmp_path)
    moved = project.rename(tmp_path / "moved")
    (moved / ".spanreel").rename(tmp_path / "gone")
    (test,) = moved.glob("tests/test_l_ete_2026_x_*.py")
    assert_lint_clean(test)
    write_app(
        f"import uuid\nassert sys.argv[1] == {argument!r}\nask(f'Plan a short trip {{uuid.uuid4()}}')",
        moved / "app.py",
    )
    run_generated(test)

    write_app("import uuid\nask(f'Plan a long trip {uuid.uuid4()}')", moved / "app.py")
    with pytest.raises(AssertionError, match=r"(?s)DIVERGED.*spanreel record.*\[-short-\] \{\+long\+\}"):
        run_generated(test)


def test_the_test_keeps_the_finish_order_that_the_replay_needed(cli, recorded):
    recorded("""
import asyncio, spanreel

@spanreel.tool
async def search(seconds):
    await asyncio.sleep(seconds)
    return seconds

async def main():
    tasks = [asyncio.ensure_future(search(seconds)) for seconds in (0.2, 0.1)]
    ask(str([await task for task in asyncio.as_completed(tasks)]))

asyncio.run(main())
""")
    assert cli("replay", "run", "--finish-order", *RUN).code == 0
    assert cli("generate-test", "run", *RUN).code == 0
    run_generated(*Path().glob("tests/test_run*.py"))


@posix_only
@pytest.mark.parametrize("worker", ["threading.Thread", "multiprocessing.get_context('fork').Process"])
def test_the_test_fails_where_the_command_would_wait_for_ever(cli, recorded, worker):
    recorded("ask('alpha')")
    assert cli("generate-test", "run", *RUN).code == 0
    write_app(f"""
import multiprocessing, threading
from spanreel_replayer import stalls

stalls.PATIENCE_S = 0.1
answers = multiprocessing.Queue()
{worker}(target=lambda: answers.put(ask("beta"))).start()
answers.get(timeout=30)
""")
    with pytest.raises(AssertionError, match=r"exit status 1 \(ReplayMismatch\)"):
        run_generated(Path("tests/test_run.py"))


def test_a_diagnostic_test_pins_one_failure(cli, recorded):
    recorded("ask('alpha')\nask('beta')")
    assert "pins a failure" in cli("generate-test", "run", "--diagnostic", *RUN).err
    write_app("ask('alpha')\nask('gamma')")
    assert cli("replay", "run", "--generate-test", *RUN).code == 1
    test = Path("tests/test_run_diagnostic.py")
    assert "gamma" not in test.read_text()
    assert_lint_clean(test)
    run_generated(test)

    write_app("ask('gamma')")
    with pytest.raises(AssertionError, match="step: was 1, is 0"):
        run_generated(test)
    write_app("ask('alpha')\nask('beta')")
    with pytest.raises(AssertionError, match="failure is gone"):
        run_generated(test)


def test_a_trace_of_one_failed_call_and_nothing_else_becomes_a_test(cli, monkeypatch):
    code = "ask('alpha')"
    with ScriptedProvider([]) as failing:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{failing.url}/v1")
        with spanreel.session("all.jsonl", record_errors=True), pytest.raises(KeyError):
            exec(APP + code, {})
    spans = read_spans(Path("all.jsonl"))
    assert not ending_of(spans).failed  # a session saw that the error was caught
    write_spans(Path("bare.jsonl"), [span for span in spans if span.category == "llm"])
    write_app(code)
    assert cli("extract", spans[0].trace_id, "bare.jsonl", "-o", "bug.jsonl").code == 0
    assert cli("generate-test", "bug.jsonl", *RUN).code == 0
    assert "ending was not compared" in cli("replay", "bug.jsonl").out
    run_generated("tests/test_bug.py")


def test_a_test_of_a_recorded_failure_is_told_when_that_is_fixed(cli, provider):
    write_app("ask('alpha')\nprint('about to fail')\nraise KeyError")
    assert cli("record", "bug", *RUN).code == 1
    assert cli("generate-test", "bug", *RUN).code == 0
    run_generated(test := Path("tests/test_bug.py"))

    write_app("ask('alpha')")
    with pytest.raises(AssertionError, match="set fixed=True"):
        run_generated(test)
    test.write_text(test.read_text().replace("fixed=False", "fixed=True"))
    run_generated(test)

    write_app("ask('alpha')\nprint('about to fail')\nraise KeyError")
    with pytest.raises(AssertionError, match=r"(?s)printed.*about to fail") as failure:
        run_generated(test)
    assert "set fixed=True" not in str(failure.value)


def test_a_fixed_run_may_keep_only_errors_that_were_caught_beside_its_crash(cli, provider):
    jobs = """import spanreel
for error in {}:
    try:
        with spanreel.agent("job"):
            ask("alpha")
            if error: raise error
    except ValueError:
        pass"""

    def passes(recorded, now):
        write_app(jobs.format(recorded))
        cli("record", "bug.jsonl", *RUN)
        write_app(jobs.format(now))
        with suppress(AssertionError):
            return assert_replays(Path("bug.jsonl").absolute(), RUN[1:], Path.cwd(), fixed=True).ok
        return False

    assert not passes("None, ValueError", "None, ValueError")
    assert passes("None, ValueError, KeyError", "None, ValueError, None")
    assert not passes("None, ValueError, KeyError", "None, ValueError, KeyError")


WITH_AN_ADDRESS = "import spanreel\nwith spanreel.agent('a') as a: a.note(answer=ask('ann@example.com'))"


def test_a_replay_that_diverged_does_not_take_the_answer_out_of_a_test(cli, recorded):
    recorded(WITH_AN_ADDRESS)
    write_app(WITH_AN_ADDRESS.replace("ann@", "bob@"))
    assert cli("replay", "run", *RUN).code == 1
    assert cli("generate-test", "run").code == 0
    assert "same_answer=True" in Path("tests/test_run.py").read_text()


def test_an_answer_is_the_same_under_a_new_rule_to_scrub(recorded):
    recorded(WITH_AN_ADDRESS)
    path = Path(".spanreel/recordings/run.jsonl").absolute()
    assert assert_replays(path, RUN[1:], Path.cwd(), {"redact": ["email"]}, same_answer=True).ok


def test_an_edited_test_is_not_overwritten(cli, recorded):
    recorded("ask('alpha')")
    command = ("generate-test", "run", "-o", "checks/test_mine.py")
    assert cli(*command, *RUN).code == cli(*command, *RUN).code == 0
    Path("checks/test_mine.py").write_text("# mine")
    assert "--force" in cli(*command, *RUN).err
    assert Path("checks/test_mine.py").read_text() == "# mine"
    assert cli(*command, "--force", *RUN).code == 0


def test_names_that_read_alike_get_tests_of_their_own(recorded, provider):
    paths = set()
    for name in ("注文", "返品", "x" * 60 + "a", "x" * 60 + "b"):
        provider.start()
        recorded("ask('alpha')", name)
        paths.add(path := generating.generate_test(name, RUN[1:]).path)
        assert_lint_clean(path)
    assert len(paths) == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Give one"),
        (("--live", "llm", *RUN), "runs offline"),
        ((*RUN, "--key=sk-proj-" + "a1B2" * 12), "holds a secret"),
        ((*RUN, "--api-key", "a1B2" * 8), "holds a secret"),
    ],
)
def test_what_cannot_be_a_test_is_refused(cli, recorded, arguments, message):
    recorded("ask('alpha')")
    result = cli("generate-test", "run", *arguments)
    assert result.code == 2
    assert message in result.err
    assert not Path("tests").exists()


ANSWERING = """
import spanreel

with spanreel.agent("support") as agent:
    agent.note(answer=ask("Where is my order?").upper())
"""


def test_the_test_fails_if_only_the_noted_answer_changes(cli, recorded):
    recorded(ANSWERING)
    assert cli("generate-test", "run", *RUN).code == 0
    run_generated(test := Path("tests/test_run.py"))

    write_app(ANSWERING.replace(".upper()", "[:3]"))
    with pytest.raises(AssertionError, match="another answer"):
        run_generated(test)
    replayed = cli("replay", "run", *RUN)
    assert (replayed.code, "another answer" in replayed.out) == (0, True)
    assert cli("generate-test", "run", "--force").code == 0
    run_generated(test)


def test_a_copy_that_was_recorded_again_is_not_replaced_by_an_older_recording(cli, recorded, provider):
    recorded("ask('alpha')")
    copy = generating.generate_test("run", RUN[1:]).recording
    provider.start()
    assert cli("record", copy, *RUN).code == 0
    later = copy.read_bytes()
    assert "recorded later" in cli("generate-test", "run", *RUN).err
    assert copy.read_bytes() == later
    assert cli("record", "run", *RUN).code == cli("generate-test", "run", *RUN).code == 0
    assert copy.read_bytes() != later


def test_a_flags_path_inside_the_checkout_moves_with_it(cli, recorded, tmp_path):
    recorded("ask('Plan a trip')", "trip")
    arguments = [f"--file={Path.cwd() / 'data' / 'a=b.txt'}", f"--other={tmp_path.parent}", "--plain=x"]
    assert cli("generate-test", "trip", "--", sys.executable, "app.py", *arguments).code == 0
    text = Path("tests/test_trip.py").read_text()
    assert all(json.dumps(word) in text for word in ("--file=./data/a=b.txt", *arguments[1:]))


def test_a_generated_tests_advice_records_with_its_options(cli, provider):
    options = {
        "redact": ["email", re.compile(r"A\d{1,3}")],
        "freeze_time": True,
        "match_parameters": False,
        "max_tokens": 999,
    }
    write_app("ask('alpha')")
    cli("record", "co.jsonl", *RUN)
    write_app("import time\nask(f'ann@example.com has A12 on {time.ctime()[:10]}')")
    test = partial(assert_replays, Path("co.jsonl").absolute(), RUN[1:], Path.cwd(), options)
    with pytest.raises(AssertionError) as failure:
        test()
    advice = re.search("Next: .*&& spanreel (.*)   #", str(failure.value))[1]
    assert cli(*shlex.split(advice)).code == 0
    assert not re.search("ann@|A12", Path("co.jsonl").read_text("utf-8"))
    assert test().ok
