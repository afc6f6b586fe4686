"""A session's life: choose what to do, direct the calls, judge the run, save it."""

import copy
import os
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from types import CoroutineType, TracebackType
from typing import Any, Self

from spanreel_exporter.history import HISTORY, add_to_history
from spanreel_exporter.recordings import recording_path
from spanreel_exporter.tracefile import SUFFIXES, spare_a_database
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.blocks import Block, Result
from spanreel_instrumentation.errors import Halt, SpanreelError, SpanreelWarning, TraceFileError
from spanreel_instrumentation.ids import new_id
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.secrets import PLACEHOLDER
from spanreel_instrumentation.span import CALL_CATEGORIES, Span, run_digest
from spanreel_replayer import ambient, registry, saving, verdict
from spanreel_replayer.calls import CallView
from spanreel_replayer.director import Activity, Brief, Director
from spanreel_replayer.extending import extend
from spanreel_replayer.failures import passing_failures
from spanreel_replayer.fork import is_fork
from spanreel_replayer.journal import Journal
from spanreel_replayer.late_secrets import without_late_secrets
from spanreel_replayer.ledger import Ledger
from spanreel_replayer.report import Report
from spanreel_replayer.session_clock import (
    moment_of,
    recorded_zone,
    session_clock,
    set_clock_ns,
    zone_at,
)
from spanreel_replayer.stragglers import awaiting_stragglers

_REPLACED = "A call of this run failed or was stopped. The earlier recording is kept in {}."
_SCRUBBED_INPUT = "This live run is given the earlier input, with {} for a scrubbed value. Give it --input."
_WAYS_TO_RUN_LATER = ("__await__", "__next__", "__anext__", "__enter__", "__aenter__", "add_done_callback")


class Session(Block):
    """`with` calls `open`, `stop` and `conclude`. A caller that learns the result later calls them itself."""

    may_open_in_a_scenario = False

    def __init__(
        self,
        name: str | os.PathLike[str],
        arguments: Mapping[str, Any] | None = None,
        *,
        flags: Mapping[str, Any] | None = None,
        defaults: Mapping[str, Any] | None = None,
        record_command: str | None = None,
    ) -> None:
        if not isinstance(name, str | os.PathLike):
            raise SpanreelError(f'A session needs a name or a path, as in session("checkout"), not {name!r}.')
        self._given, self._record_command = os.fspath(name), record_command
        self._sources = arguments, flags, defaults
        self.name = Path(name).stem if self._given.endswith(SUFFIXES) else self._given
        self._director: Director | None = None
        self._lazy_result: str | None = None
        self.fixture_scope: str | None = None
        self._setbacks_before = 0
        self._resolve()

    def _resolve(self) -> None:
        try:
            Path.cwd()
        except FileNotFoundError:
            raise SpanreelError("The working folder has been deleted. Change to one that exists.") from None
        self.options: Options = ambient.runner.options(*self._sources)
        self.path = recording_path(self._given, self.options)

    def _for_one_call(self) -> Self:
        return copy.copy(self)

    def _checked(self, result: Result) -> Result:
        if isinstance(result, CoroutineType):
            result.close()
            raise SpanreelError(
                f"{result.__qualname__} would run after the session {self.name!r} has ended, as it was "
                "returned and not awaited. Put @spanreel.session on the `async def` itself."
            )
        if any(hasattr(type(result), name) for name in _WAYS_TO_RUN_LATER):
            self._lazy_result = type(result).__name__
        return result

    @property
    def director(self) -> Director:
        if self._director is None:
            raise SpanreelError(f"The session {self.name!r} has not been entered.")
        return self._director

    def open(self) -> None:
        if self._director and self._director.is_open:
            raise SpanreelError(f"The session {self.name!r} is open already.")
        self._resolve()
        for outer in () if self.may_open_in_a_scenario else registry.possible_sessions():
            outer.admit_session(self.name)
        director = self._new_director(self._activity())
        if (
            director.player
            and self.options.mode != "replay"
            and director.player.overdue_age_s
            and not director.fork
        ):
            director = self._new_director("record")
        # Read now: inside a call, the SDK would turn a damaged file's error into its own.
        recording = director.player.recording if director.player else None
        self._target = self._branch_path() if director.fork else self.path
        if director.brief.activity == "record":
            spare_a_database(self._target)
        elif director.brief.activity == "fork":
            saving.check_replaceable(self._target)
        self._target, self._history = self._target.absolute(), HISTORY.absolute()
        ambient.log_use(self.path, self._target)
        self._saved_to: Path | None = None
        self._kept_at: Path | None = None
        root = director.root
        root.attributes |= zone_at(root.start_ns)
        if director.fork and recording and director.keeps_tools:
            root.attributes |= director.fork.marks(self.name, run_digest(recording.spans))
        frozen_at: str | datetime | bool | None = self.options.freeze_time
        if set_to_ns := set_clock_ns():
            root.attributes[attr.RUN_CLOCK] = set_to_ns
        with ExitStack() as stack:
            if frozen_at is True:
                recorded = recording.session if recording else None
                clock_ns = (recording and recording.clock_ns) or set_to_ns or root.start_ns
                root.attributes[attr.RUN_CLOCK], frozen_at = clock_ns, moment_of(clock_ns)
                stack.enter_context(recorded_zone(recorded))
                root.attributes |= zone_at(clock_ns)
            stack.enter_context(session_clock(self.options, frozen_at or None))
            stack.enter_context(root)
            registry.opened.append(director)
            stack.callback(registry.opened.remove, director)
            stack.enter_context(director.directing())
            if director.player:
                stack.enter_context(awaiting_stragglers(director))
            self._director, self._stack = director, stack.pop_all()

    def _activity(self) -> Activity:
        options = self.options
        if is_fork(options) or options.live:
            if options.mode in ("record", "extend", "passthrough"):
                raise SpanreelError(
                    f"A fork or live= starts from a replay, so it can't go with mode {options.mode}."
                )
            if not self.path.exists():
                raise TraceFileError(f"A fork or live= needs a recording, and {self.path} does not exist.")
            return "fork" if is_fork(options) or options.fork_name else "replay"
        if options.fork_name:
            raise SpanreelError("fork_name needs fork_at_step, fork_at_tool or live.")
        if options.mode == "auto":
            return "replay" if self.path.exists() else "record"
        return options.mode

    def _new_director(self, activity: Activity) -> Director:
        branch = self._branch_name() if activity == "fork" else None
        brief = Brief(self.name, self.path, activity, self.options, new_id(128), self._record_command, branch)
        is_paid_for = activity in ("record", "extend", "fork") or bool(self.options.live)
        director = Director(brief, Ledger(), Journal(self.name, is_paid_for))
        if director.root.parent_span_id is None:
            director.root.trace_id = brief.run_id
        return director

    def _branch_name(self) -> str:
        name = self.options.fork_name or f"{self.name}-fork"
        return Path(name).stem if name.endswith(SUFFIXES) else name

    def _branch_path(self) -> Path:
        options = self.options.model_copy(update={"mode": "record"})
        if self._given.endswith(SUFFIXES):
            options = options.model_copy(
                update={"dir": self.path.parent, "recording_format": self.path.suffix[1:]}
            )
        path = recording_path(options.fork_name or self._branch_name(), options)
        if path.resolve() == self.path.resolve():
            raise SpanreelError(
                "fork_name must differ from the recording's name, which a fork leaves untouched."
            )
        return path

    def stop(self) -> None:
        self._stack.close()

    def conclude(self, failed: bool = False, *, save_anyway: bool = False) -> BaseException | None:
        """Saves what should be saved. Returns the error that the session itself has to raise, if any."""
        director = self.director
        if not director.journal.is_owner:  # a forked child that ran to the end of the block
            return None
        problem = director.first_error() or (None if failed else verdict.omission(director))
        director.ledger.stop_sharing()
        director.root.end()
        director.journal.close()
        spans = director.journal.spans()
        calls = [span for span in spans if span.category in CALL_CATEGORIES]
        if calls and director.brief.activity != "passthrough":
            add_to_history(self._history, spans)
        try:
            if calls and (director.keeps_tools or self.options.live):
                kept = saving.by_todays_rules(saving.without_faults(spans), director.settings.redactor)
                kept = without_late_secrets(kept, director.settings.redactor)
                # A fixture that yields inside the block is not told of its test's failure.
                test_failed = self._setbacks_before != ambient.runner.setbacks(self.fixture_scope)
                self._store(kept, bool(failed or problem or test_failed) and not save_anyway, save_anyway)
        except TraceFileError as error:
            problem = problem or error
        if self._kept_at is None or self._kept_at.is_file():
            director.journal.remove()
        if ambient.runner.on_conclusion:
            ambient.runner.on_conclusion(self)
        if self._lazy_result and not (calls or problem):
            warnings.warn(
                f"The session {self.name!r} ended with no call, and its function returned a "
                f"{self._lazy_result}. Any call that this makes later is live and not recorded. "
                "Put `with spanreel.session(...)` around the code that uses it too.",
                SpanreelWarning,
                stacklevel=4,
            )
        for doubt in () if failed or problem else verdict.doubts(director):
            warnings.warn(doubt, SpanreelWarning, stacklevel=3)
        return problem and ambient.runner.catchable(problem)

    def _store(self, spans: list[Span], failed: bool, save_anyway: bool) -> None:
        director, options = self.director, self.options
        failures = {} if options.record_errors or save_anyway else passing_failures(spans)
        keep = None if failed or failures or not director.keeps_tools else spans
        try:
            if director.brief.activity == "extend":
                is_added_to = extend(self._target, spans, director, failed)
                self._saved_to = self._target if is_added_to else None
            elif keep:
                if director.player:
                    saving.note_recorded_starts(keep, director.player.recording)
                is_cut_short = save_anyway and (director.first_error() or passing_failures(keep))
                earlier = is_cut_short and saving.keep_replaced(self._target, director.journal.folder)
                saving.save(self._target, keep)
                self._saved_to = self._target
                if earlier:
                    warnings.warn(_REPLACED.format(earlier), SpanreelWarning, stacklevel=4)
        finally:
            is_all_saved = self._saved_to and not failures
            if not is_all_saved and any(map(saving.is_unrecorded, spans)):
                self._kept_at = saving.keep_unsaved(director.journal.folder, spans)
        if failures and not failed:
            reason = next(iter(failures.values()))
            advice = f"{self.where_kept} To save it, set record_errors=True."
            message = f"{reason}, so it was not saved to {self._target}. {advice}"
            warnings.warn(message, SpanreelWarning, stacklevel=4)

    def preview(self) -> list[str]:
        """What `override` would lose of the recorded calls from the fork on. Nothing is sent."""
        from spanreel_replayer.override import preview

        return preview(self.options, self.path)

    @property
    def where_kept(self) -> str:
        return f"The run's calls are kept in {self._kept_at}." if self._kept_at else ""

    def __enter__(self) -> Self:
        self.open()
        self.fixture_scope = ambient.runner.fixture_scope
        self._setbacks_before = ambient.runner.setbacks(self.fixture_scope)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        __tracebackhide__ = True
        self.stop()
        is_clean_exit = isinstance(error, SystemExit) and not error.code
        problem = self.conclude(failed=error is not None and not is_clean_exit)
        raised = error if isinstance(error, KeyboardInterrupt | Halt) else problem or error
        if raised and self._kept_at:
            unsaved = f"Spanreel did not save {self._target}. " * self.director.keeps_tools
            raised.add_note(unsaved + self.where_kept)
        if raised and raised is not error:
            raise raised

    @property
    def spans(self) -> list[Span]:
        return self.director.journal.spans()

    @property
    def calls(self) -> list[CallView]:
        """Model, tool and HTTP calls so far, one for each attempt, in start order."""
        player = self.director.player
        recorded = {entry.span_id: entry for entry in player.recording.calls} if player else {}
        return [
            CallView(span, CallView(entry.span) if entry else None)
            for span in self.spans
            if span.category in CALL_CATEGORIES
            for entry in [recorded.get(span.attributes.get(attr.RECORDED_SPAN_ID, ""))]
        ]

    @property
    def report(self) -> Report:
        report = verdict.report_of(self.director, self.spans)
        report.saved_to, report.kept_at = self._saved_to, self._kept_at
        return report


def run_input(default: Any = None) -> Any:
    """The `input` that the recorded run gave to `spanreel.agent()`, or `default` when nothing is replayed."""
    session = registry.current_session()
    if session is None:
        return default
    with session.ledger as ledger:  # the launcher may give one, or that of the recording being replaced
        noted = ledger.notes["input"] or (session.player and session.player.recording.first_input())
        if not noted and default is None and (noted := ledger.notes["earlier input"]):
            for placeholder in PLACEHOLDER.findall(repr(noted))[:1]:
                warnings.warn(_SCRUBBED_INPUT.format(placeholder), SpanreelWarning, stacklevel=2)
        if noted and not ledger.notes["used input"]:
            ledger.note("used input", noted[0])
    return noted[0] if noted else default
