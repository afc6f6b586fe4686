"""Records and replays a command."""

import shlex
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from spanreel_exporter.recordings import find_recording, recording_path
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.dates import from_ns
from spanreel_instrumentation.errors import ReplayMismatch, SpanreelError, SpanreelWarning, TraceFileError
from spanreel_instrumentation.options import Options, load_options
from spanreel_instrumentation.span import Span, run_digest, to_json
from spanreel_instrumentation.wording import plural
from spanreel_replayer import verdict
from spanreel_replayer.flag_words import recording_flags
from spanreel_replayer.launcher import process, reports
from spanreel_replayer.launcher.commands import Command, command_for, remember, remembered
from spanreel_replayer.launcher.endings import Ending, answers_in, ending_of
from spanreel_replayer.launcher.process import Finished, Launch
from spanreel_replayer.launcher.reports import ReplayReport, Verdict
from spanreel_replayer.phrases import called
from spanreel_replayer.recording import Recording
from spanreel_replayer.report import CallResult, Miss
from spanreel_replayer.session import Session

Flags = Mapping[str, Any]
_STORAGE_OPTIONS = {"mode", "dir", "recording_format", "traces", "retention", "max_store_size", "auto_push"}
UNKNOWN_COMMAND = " -- COMMAND"
_PLAINLY = Launch()


@dataclass
class RecordResult:
    name: str
    saved_to: Path | None
    """None if the command made no call, which leaves an earlier recording as it was."""
    calls: int
    ending: Ending
    error: str | None
    output: str

    @property
    def exit_code(self) -> int:
        return (self.ending.exit_code or int(bool(self.error))) if self.calls else 1

    def __str__(self) -> str:
        if not self.calls:
            said = (
                f"No call was captured, so nothing was saved. The command ended with {self.ending}.\n"
                "Spanreel sees the calls of Python processes that keep their environment, "
                "apart from those in a session of their own."
            )
        elif self.saved_to:
            said = (
                f"Recorded {plural(self.calls, 'call')} to {self.saved_to}. "
                f"The command ended with {self.ending}.\n"
                f"Next: spanreel replay {shlex.quote(self.name)}"
            )
        else:
            said = f"Nothing new was saved. The command ended with {self.ending}."
        return "\n".join(filter(None, (self.error, said)))


def record(
    name: str,
    arguments: Sequence[str] = (),
    flags: Flags | None = None,
    launch: Launch = _PLAINLY,
    *,
    input: Any = None,
) -> RecordResult:
    """Saves whatever happened. Without `arguments`, runs the remembered command again."""
    flags = dict(flags or {})
    mode = {"mode": "extend" if flags.get("mode") == "extend" else "record"}
    options = load_options(mode, flags)
    if (asked := flags.get("mode") or options.mode) not in ("record", "extend"):
        raise SpanreelError(f"`spanreel record` calls live and saves, which mode {asked} rules out.")
    path = recording_path(name, options)
    command = command_for(path, arguments, flags, f"spanreel record {shlex.quote(name)}")
    session = Session(name, mode, flags=command.flags | flags)
    finished, error = _run(session, command, launch, {"input": input, "earlier input": _input_in(path)})
    report = session.report
    if report.saved_to:
        remember(path, replace(command, made_the_recording=True))
    return RecordResult(
        _reference(name, path, flags),
        path if report.saved_to else None,
        len(report.calls),
        ending_of(session.spans),
        error and f"{error} {session.where_kept}".strip(),
        finished.output,
    )


def _input_in(path: Path) -> Any:
    with suppress(TraceFileError):  # a damaged recording can still be replaced
        return next(iter(Recording(path).first_input()), None) if path.exists() else None
    return None


def replay(
    name: str,
    arguments: Sequence[str] = (),
    flags: Flags | None = None,
    launch: Launch = _PLAINLY,
    *,
    input: Any = None,
    show_payloads: bool = False,
) -> ReplayReport:
    """Without `arguments`, runs the remembered command. `input` is what `spanreel.run_input()` gives instead.

    The report that is returned has payloads. The saved one has them only with `show_payloads`.
    """
    flags = flags or {}
    path = find_recording(name, load_options(flags=flags))
    command = command_for(path, arguments, flags, f"spanreel replay {shlex.quote(name)}")
    known = remembered(path)
    is_new = bool(arguments) and not (known and known.made_the_recording)
    is_known = is_new or (known and (known.arguments, known.folder) == (command.arguments, command.folder))
    name = _reference(name, path, flags)
    kept = recording_flags(flags, without=("dir", "allow_hosts", "redact"))  # a saved report holds no pattern
    again = shlex.join(["spanreel", "record", name, *kept]) + ("" if is_known else UNKNOWN_COMMAND)
    report, _ = replay_command(name, command, command.flags | dict(flags), launch, input=input, again=again)
    if is_new:
        remember(path, command)
    if report.saved_to:  # a fork, or the recording itself if it was extended
        remember(report.saved_to, replace(command, made_the_recording=True))
    reports.save(report, show_payloads)
    return report


def replay_command(
    name: str, command: Command, flags: Flags, launch: Launch, *, input: Any = None, again: str
) -> tuple[ReplayReport, list[Span]]:
    """Remembers nothing and saves no report. `again` is the command that records anew."""
    if (mode := flags.get("mode")) not in (None, "auto", "replay", "extend"):
        raise SpanreelError(f"`spanreel replay` starts from a recording, which mode {mode} rules out.")
    session = Session(
        name, {"mode": "extend" if mode == "extend" else "replay"}, flags=flags, record_command=again
    )
    if flags.get("override") and not process.calls_live(session.options):
        raise SpanreelError("--override changes only live calls, so it needs --live llm or a fork.")
    find_recording(name, session.options)
    finished, error = _run(session, command, launch, {"input": input})
    assert session.director.player
    recorded, spans, seen = session.director.player.recording.spans, session.spans, session.report
    if not seen.calls and not session.director.player.recording.calls:
        error = error or f"{session.path} holds no call, so there was nothing to replay."
    root, redactor = session.director.root.span, session.director.settings.redactor
    report = ReplayReport(
        *(name, session.path, run_digest(recorded), root.run_id, from_ns(root.start_ns), root.duration_ms),
        verdict="failed",
        sandboxed=launch.sandbox,
        recorded_ending=ending_of(recorded),
        ending=ending_of(spans),
        calls=[_strictly(call, session.options) for call in seen.calls],
        record_command=again,
        error=error,
        edited_input=input is not None,
        answer_changed=bool(
            Counter(map(redactor.json_text, answers_in(recorded).elements())) - answers_in(spans)
        ),
        options=options_set(session.options),
        drift=seen.drift,
        faults=seen.faults,
        saved_to=seen.saved_to,
        kept_at=seen.kept_at,
        has_payloads=True,
        command=[redactor.text(word) for word in command.arguments],
        output=redactor.text(finished.output) or None,
    )
    report.verdict = verdict_of(report)
    return report, spans


def _reference(name: str, path: Path, flags: Flags) -> str:
    """What finds the recording in a later command, which will lack this one's flags."""
    return str(path) if flags.get("dir") else name


def options_set(options: Options) -> dict[str, Any]:
    """As JSON's own types."""
    return options.model_dump(mode="json", exclude_defaults=True, exclude=_STORAGE_OPTIONS, fallback=str)


def _run(session: Session, command: Command, launch: Launch, notes: Flags) -> tuple[Finished, str | None]:
    """Also returns what stopped the run, unless that is a call's own miss."""
    with process.passing_signals() as received:  # also while saving, so that a second Ctrl-C loses nothing
        finished = process.run(session, command, launch, notes, received)
        director = session.director
        director.root.attributes[attr.RUN_EXIT_CODE] = finished.exit_code
        with director.ledger as ledger:
            uncaught, crashes, inputs = (ledger.notes[topic] for topic in ("uncaught", "crash", "used input"))
        if inputs and session.options.payloads != "none":
            director.root.attributes[attr.INPUT] = director.settings.redactor.json_text(to_json(inputs[0]))
        if finished.exit_code:
            director.root.attributes[attr.RUN_CRASH] = crashes[-1] if crashes and not uncaught else ""
            director.root.attributes[attr.ERROR_TYPE] = uncaught[-1] if uncaught else str(finished.exit_code)
        is_extending = director.brief.activity == "extend"
        was_stopped = bool(finished.killed and launch.stop and launch.stop.is_set())
        # Concluding as failed leaves unused calls to the report, where a session would warn of them.
        failed = bool(finished.exit_code) or not is_extending
        problem = session.conclude(failed, save_anyway=not (is_extending or was_stopped))
        for doubt in verdict.caveats(director) if failed else ():
            warnings.warn(doubt, SpanreelWarning, stacklevel=1)
        problem = problem or (None if finished.exit_code else verdict.omission(director))
    is_own_error = problem is not None and not isinstance(problem, ReplayMismatch)
    return finished, finished.killed or (str(problem) if is_own_error else None)


def _strictly(call: CallResult, options: Options) -> CallResult:
    """A session only warns of an unused HTTP call. A whole command has to make every call again."""
    if call.outcome != "missing" or call.miss or options.allow_unused:
        return call
    summary = f"{called(call.category, call.name, call.step)} was recorded, but never asked for."
    return replace(call, miss=Miss("unused", summary, "set allow_unused=True, or record again."))


def verdict_of(report: ReplayReport) -> Verdict:
    outcomes = {call.outcome for call in report.problems}
    if outcomes & {"mismatched", "extra", "blocked"}:
        return "diverged"
    if report.error or "payload-unavailable" in outcomes or not report.ended_as_recorded:
        return "failed"
    return "diverged" if outcomes else "passed"
