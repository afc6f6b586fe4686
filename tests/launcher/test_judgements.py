"""What the launcher concludes from endings and reports. Nothing is launched."""

import sys
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

import pytest

from spanreel import SpanreelError
from spanreel_exporter.recordings import digest_of
from spanreel_instrumentation import attributes as attr
from spanreel_replayer.launcher import reports
from spanreel_replayer.launcher.commands import Command, command_for, remember
from spanreel_replayer.launcher.comparison import compare
from spanreel_replayer.launcher.diagnosis import diagnose
from spanreel_replayer.launcher.endings import Ending, answers_in, ending_of
from spanreel_replayer.launcher.generating import generate_test
from spanreel_replayer.launcher.reports import ReplayReport
from spanreel_replayer.report import CallResult, Miss
from tests.support.spans import llm, save, span

FINE, CRASH = Ending(0), Ending(1, "KeyError", True)
_OUTCOMES = {"r": "replayed", "x": "mismatched", "-": "missing", "p": "payload-unavailable", "l": "live"}
_seconds = count()


def report(outcomes, ending=FINE, reason="changed", **fields):
    """`outcomes` has a letter for each step."""
    calls = [
        CallResult(
            _OUTCOMES[letter], "llm", "m", step, miss=None if letter in "rl" else Miss(reason, "Odd.", "Fix.")
        )
        for step, letter in enumerate(outcomes)
    ]
    is_whole = set(outcomes) <= set("rl")
    verdict = "failed" if ending != FINE and "x" not in outcomes else "passed" if is_whole else "diverged"
    usual = {
        **{"name": "run", "recording": Path("run.jsonl"), "digest": "1", "run_id": "1", "duration_ms": 1},
        "started_at": datetime(2026, 12, 1, tzinfo=UTC) + timedelta(seconds=next(_seconds)),
        **{"verdict": verdict, "sandboxed": False, "recorded_ending": FINE, "ending": ending, "calls": calls},
        "record_command": "spanreel record run",
    }
    return ReplayReport(**usual | fields)


@pytest.mark.parametrize(
    ("old", "new", "headline"),
    [
        (report("rr"), report("rr"), "SAME"),
        (report("rr"), report("rr", CRASH), "WORSE: it passed, and has now failed"),
        (report("rr"), report("rrrx"), "WORSE: it passed, and has now diverged"),
        (report("rx"), report("rr"), "BETTER: it passes now"),
        (report("rx-"), report("rrx"), "BETTER: it gets further"),
        (report("rx-"), report("xrr"), "WORSE: 1 of the calls that replayed no longer does"),
        (report("rx"), report("rxx"), "WORSE: calls with a problem went from 1 to 2"),
        (report("rx"), report("rx", CRASH), "WORSE: it no longer ends as the recorded run did"),
        (report("rxx"), report("rx", CRASH), "BETTER"),
        (report("rx"), report("r-"), "DIFFERENT"),
        (report("rx", CRASH), report("rx", Ending(2)), "DIFFERENT"),
    ],
)
def test_two_reports_are_ranked(old, new, headline):
    assert compare(old, new).headline.startswith(headline)


def test_a_diff_gives_each_changed_outcome_and_says_if_the_recordings_differ():
    diff = compare(report("rx"), report("r-x", digest="2"))
    assert [(each["old"], each["new"]) for each in diff.to_json()["changes"]] == [
        ("mismatched", "missing"),
        (None, "mismatched"),
    ]
    assert "different recordings" in diff.text()
    assert "different recordings" not in compare(report("r"), report("r")).text()


@pytest.mark.parametrize(
    ("given", "shows", "next_command"),
    [
        (report("r"), "the same calls, and ends as it did", "generate-test run"),
        (report("r", options={"semantic": True}), "(as far as semantic can tell)", "generate-test"),
        (report("r", recorded_ending=Ending()), "ends without an error", "generate-test"),
        (report("r", CRASH, verdict="passed", recorded_ending=CRASH), "fails as it did", "generate-test"),
        (report("rl", saved_to=Path("fork.jsonl")), "with live calls", "diff run fork.jsonl"),
        (report("rl", saved_to=Path("run.jsonl")), "with live calls", "replay run"),
        (report("rl", kept_at=Path("kept.duckdb")), "with live calls", "diff run kept.duckdb"),
        (report("r-"), "no longer makes the calls", "record run"),
        (report("p"), "lacks a payload", "record run"),
        (report("x", reason="stale"), "older than its ttl", "record run"),
        (report("r-", CRASH), "did not end as the recorded run did", "replay run"),
        (report("r-", CRASH, error="Too slow."), "was stopped", "replay run"),
    ],
)
def test_a_diagnosis_claims_no_more_than_the_run_showed(given, shows, next_command):
    diagnosis = diagnose(given)
    assert shows in diagnosis.proves
    assert diagnosis.next_command.startswith(f"spanreel {next_command}")


def failed(category=None, error="KeyError", **fields):
    return span(category, status="error", error_type=error, **fields)


def session(exit_code):
    return span("session", extra={attr.RUN_EXIT_CODE: exit_code, attr.RUN_MODE: "record"})


REQUEST = span(name="POST /ask")


@pytest.mark.parametrize(
    ("spans", "ending"),
    [
        ([llm(), session(3)], Ending(3, None, True)),
        ([session(0), failed("tool"), span("agent"), failed("agent")], Ending(0, other_errors=["KeyError"])),
        ([session(1), failed("agent", "app.errors.Refused")], Ending(1, "Refused", True)),
        ([session(None), failed("llm")], Ending()),
        ([REQUEST, failed(parent=REQUEST), failed("llm")], Ending()),
        ([failed(error="_OTHER")], Ending(failed=True)),
        ([failed(error="500")], Ending(failed=True)),
        ([failed()], Ending(None, "KeyError", True)),
        ([failed("llm"), llm()], Ending()),
        ([llm(), failed("llm"), span("session")], Ending(failed=True)),
    ],
)
def test_a_run_ends_as_its_outermost_span_does(spans, ending):
    assert ending_of(spans) == ending


@pytest.mark.parametrize(
    ("recorded", "same", "other"),
    [
        (Ending(1, None, True), Ending(1, None, True), FINE),
        (CRASH, CRASH, Ending(1, "ValueError", True)),
        (Ending(None, "KeyError", True), CRASH, FINE),
        (Ending(), FINE, Ending(1, None, True)),
    ],
)
def test_an_ending_is_repeated_only_by_its_like(recorded, same, other):
    assert recorded.is_comparable
    assert (recorded.is_repeated_by(same), recorded.is_repeated_by(other)) == (True, False)
    assert Ending(failed=True).is_repeated_by(other)


def test_an_error_that_a_trace_lacks_is_not_hidden_by_one_that_it_has():
    def launched(*agents, crash=None):
        ended = {attr.RUN_EXIT_CODE: int(bool(crash)), attr.ERROR_TYPE: crash}
        return ending_of([span("session", extra=ended, status="error" if crash else "unset"), *agents])

    caught, fallback = failed("agent", "ValueError"), span("agent", at=1)
    trace = ending_of([caught, fallback])
    assert trace.is_repeated_by(launched(caught, fallback))
    assert not trace.is_repeated_by(launched(caught, fallback, crash="AttributeError"))
    assert not trace.is_repeated_by(launched(caught, failed("agent", at=1)))
    assert not ending_of([span("agent"), fallback]).is_repeated_by(
        launched(span("agent"), failed("agent", at=1))
    )
    assert "AttributeError" in str(launched(caught, fallback, crash="AttributeError"))
    assert Ending().is_repeated_by(launched(span("agent"), failed("agent", at=1))), "as an older report says"
    # This trace can't say what became of the error.
    assert ending_of([caught]).is_repeated_by(launched(caught, crash="RuntimeError"))


def test_only_an_outermost_agents_answer_is_compared():
    def noting(category, answer, outer=None):
        return span(category, scope_span_id=outer and outer.span_id, extra={attr.ANSWER: answer})

    agent = noting("agent", "outer")
    step = noting("step", "a step's", agent)
    spans = [noting("step", "a lone step's"), agent, step, noting("agent", "inner", step)]
    assert answers_in(spans) == {"outer": 1}


def test_a_command_keeps_only_its_lasting_options():
    recording = Path("run.jsonl")
    remember(recording, Command(["app"], flags={"volatile": ["uuid"], "semantic": True}))
    flags = {"volatile": None, "semantic": False, "live": ["llm"]}
    for arguments in ([], ["other"]):
        assert command_for(recording, arguments, flags, "").flags == {"volatile": ["uuid"], "semantic": False}


def generated(**options):
    return generate_test("run.jsonl", [sys.executable, "app.py"], force=True, **options).path.read_text()


@pytest.mark.parametrize(
    "later",
    [
        {"digest": "another take"},
        {"edited_input": True},
        {"options": {"allow_unused": True, "faults": ["timeout"]}},
        {"calls": report("l").calls},
        {"verdict": "diverged"},
    ],
)
def test_a_generated_test_is_loosened_only_as_a_plain_replay_that_passed_was(later):
    digest = digest_of(save("run.jsonl", [llm()]))
    reports.save(report("r", **{"digest": digest, "options": {"allow_unused": True}} | later))
    assert "allow_unused" not in generated()
    reports.save(report("r", digest=digest, options={"allow_unused": True}))
    assert '"allow_unused": True' in generated()
    with pytest.raises(SpanreelError, match="had none"):
        generated(diagnostic=True)


def test_no_test_is_generated_that_would_check_nothing():
    save("run.jsonl", [span("session"), span("agent")])
    with pytest.raises(SpanreelError, match="holds no call"):
        generated()
