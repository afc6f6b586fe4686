"""What the tests from `spanreel generate-test` call. Both replay a command offline."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from spanreel_instrumentation.options import load_options
from spanreel_replayer.flag_words import recording_flags
from spanreel_replayer.launcher.commands import Command
from spanreel_replayer.launcher.diagnosis import diagnose
from spanreel_replayer.launcher.generating import shape_of
from spanreel_replayer.launcher.process import Launch
from spanreel_replayer.launcher.reports import ReplayReport
from spanreel_replayer.launcher.runs import options_set, replay_command, verdict_of

__all__ = ["assert_fails_like", "assert_replays"]


def assert_replays(
    recording: Path,
    command: Sequence[str],
    folder: Path,
    options: Mapping[str, Any] | None = None,
    *,
    fixed: bool = False,
    same_answer: bool = False,
    sandbox: bool = False,
) -> ReplayReport:
    """The command has to make the recorded calls and end as recorded, or if `fixed`, without an error.

    With `same_answer`, its agents also have to note the recorded answers.
    """
    __tracebackhide__ = True
    report = _replay(recording, command, folder, options, sandbox)
    had_failed = report.recorded_ending.failed
    if fixed:
        report.recorded_ending = report.recorded_ending.once_fixed()
        report.verdict = verdict_of(report)
    if not report.ok:
        hint = ""
        if had_failed and not (fixed or report.ending.failed):
            hint = "If the recorded failure is now fixed, set fixed=True in this test."
        elif fixed and not had_failed:
            hint = "The recorded run did not crash, so fixed=True allows no agent's error, even a caught one."
        raise AssertionError(_explained(report, hint))
    if same_answer and report.answer_changed:
        raise AssertionError(
            "The calls are the same, but the agent noted another answer than in the recorded run.\n"
            f"See that one with: spanreel show --show-payloads {shlex.quote(str(recording))}\n"
            f"If the change is intended, remove same_answer, or record again: {report.record_command}"
        )
    return report


def assert_fails_like(
    recording: Path,
    command: Sequence[str],
    folder: Path,
    options: Mapping[str, Any] | None = None,
    *,
    shape: Mapping[str, Any],
    sandbox: bool = False,
) -> ReplayReport:
    """The replay has to fail, and in the way that `shape` describes."""
    __tracebackhide__ = True
    report = _replay(recording, command, folder, options, sandbox)
    if report.ok:
        raise AssertionError(
            "The pinned failure is gone: the replay passes. Generate a plain test in its place."
        )
    if (found := shape_of(report)) != shape:
        changed = [name for name in {**shape, **found} if shape.get(name) != found.get(name)]
        lines = [f"  {name}: was {shape.get(name)}, is {found.get(name)}" for name in changed]
        raise AssertionError("\n".join(["The replay fails in another way:", *lines, "", _explained(report)]))
    return report


def _replay(
    recording: Path, arguments: Sequence[str], folder: Path, options: Mapping[str, Any] | None, sandbox: bool
) -> ReplayReport:
    command = Command([os.fspath(word) for word in arguments], folder)
    plain = {
        name: value for name, value in options_set(load_options(options)).items() if name in (options or {})
    }
    record = shlex.join(["spanreel", "record", str(recording), *recording_flags(plain)])
    again = f"cd {shlex.quote(str(folder))} && {record} -- {command}"
    flags = {**(options or {}), "mode": "replay"}
    return replay_command(str(recording), command, flags, Launch(sandbox, "capture"), again=again)[0]


def _explained(report: ReplayReport, hint: str = "") -> str:
    diagnosis = diagnose(report, show_payloads=True)
    output = report.output and f"The command printed:\n{report.output}"
    return "\n\n".join(filter(None, (str(diagnosis), hint, output)))
