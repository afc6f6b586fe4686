"""`--spanreel-sweep`: reruns each passing test with each kind of fault at each step, offline."""

import shutil
import warnings
from collections import Counter
from collections.abc import Generator, Iterator
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from spanreel_instrumentation import attributes as attr
from spanreel_replayer import ambient, faults
from spanreel_replayer.calls import CallView
from spanreel_replayer.fork import is_fork
from spanreel_replayer.injector import FOR_TOOLS_TOO
from spanreel_replayer.pytest_gate import gate
from spanreel_replayer.pytest_runs import EXTRA_OPTIONS, SESSION
from spanreel_replayer.session import Session

Table = dict[str, Any]
"""`test`, and either `skipped` or `steps` and `rows`. It is plain data, so that xdist can carry it."""

_LEGEND = {
    "survived": "the test passed",
    "FAILED": "the test failed, with that error",
    "unrecorded": "the agent's recovery needs a call that was never recorded",
    "unreached": "the rerun did not make that call at that step, so the test may not be repeatable",
    "-": "the fault does not apply to the step",
}


class Sweep:
    def __init__(self, config: pytest.Config) -> None:
        if config.getoption("usepdb", False):
            raise pytest.UsageError("--spanreel-sweep makes tests fail, so it can't go with --pdb.")
        self._tables: list[Table] = []
        self._in_body: list[Session] = []
        self._in_fixtures: list[Session] = []
        self._errors: list[str] = []
        getattr(config, "workeroutput", {})["spanreel_sweep"] = self._tables

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        """A test without the marker may open a session in its body, which takes a rerun's fault as a flag."""
        __tracebackhide__ = True
        runner = ambient.runner
        with pytest.MonkeyPatch.context() as patch:
            if SESSION not in item.stash:
                patch.setattr(runner, "flags", runner.flags | item.stash.get(EXTRA_OPTIONS, {}))
                _collect_sessions(patch, self._in_body)
            yield

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Generator[None]:
        __tracebackhide__ = True
        with pytest.MonkeyPatch.context() as patch:
            _collect_sessions(patch, self._in_fixtures)
            yield

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Any:
        report = yield  # by now it has a unittest's error too
        if call.excinfo:
            self._errors.append(call.excinfo.typename)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._errors += [report.outcome] * report.failed

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        self._in_body, self._in_fixtures, self._errors = [], [], []
        result = yield
        if sessions := self._sessions_of(item):
            reason = self._why_not(item, sessions)
            table = {"skipped": reason} if reason else self._sweep(item, nextitem, sessions[0])
            self._tables.append({"test": item.nodeid, **table})
        elif self._in_fixtures:
            self._tables.append({"test": item.nodeid, "skipped": "a fixture opens its session"})
        return result

    def _sessions_of(self, item: pytest.Item) -> list[Session]:
        return [item.stash[SESSION]] if SESSION in item.stash else self._in_body

    def _why_not(self, item: pytest.Item, sessions: list[Session]) -> str | None:
        session, options = sessions[0], sessions[0].options
        reasons = {
            "it did not pass without a fault": self._errors,
            "it has several sessions": len(sessions) > 1,
            "it has subtests": "subtests" in getattr(item, "fixturenames", ()),
            "it makes live calls": is_fork(options) or options.live or options.mode == "passthrough",
            "it has faults of its own": options.faults,
            "it has no recorded steps": not (session.path.exists() and _steps(session)),
        }
        return next((reason for reason, applies in reasons.items() if applies), None)

    def _sweep(self, item: pytest.Item, nextitem: pytest.Item | None, first: Session) -> Table:
        steps = _steps(first)
        # A recording that was just saved is numbered as that run was.
        recorded_steps = [(call if first.report.saved_to else call.recorded or call).step for call in steps]
        trials = [(column, *trial) for column, call in enumerate(steps) for trial in _faults_for(call)]
        rows = {name: ["-"] * len(steps) for name in sorted({name for _, name, _ in trials})}
        as_extended = {"allow_unused": True} if first.options.mode == "extend" else {}  # reruns are replays
        with pytest.MonkeyPatch.context() as patch, gate(), warnings.catch_warnings(record=True):
            patch.setattr(ambient.runner, "flags", ambient.runner.flags | {"mode": "replay"})
            patch.setattr(ambient.runner, "failures", ambient.runner.failures)  # a rerun's don't count
            patch.setattr(item.config.option, "tbstyle", "native", raising=False)  # the quickest
            for number, (column, name, fault) in enumerate(trials, 1):
                # Naming the parent as the next item keeps wider fixtures open between reruns.
                following = item.parent if number < len(trials) else nextitem
                item.stash[EXTRA_OPTIONS] = {"faults": [fault], **as_extended}
                rows[name][column] = self._rerun(item, following, fault, recorded_steps[column])
        return {"steps": [f"{call.step} {call.name}" for call in steps], "rows": rows}

    def _rerun(
        self, item: pytest.Item, following: Any, fault: faults.Fault, recorded_step: int | None
    ) -> str:
        """Returns the cell."""
        self._in_body, self._errors = [], []
        for cached in ("_instance", "_obj") if getattr(item, "cls", None) else ():
            vars(item).pop(cached, None)  # each run of a method gets a new instance
        if SESSION in item.stash:
            del item.stash[SESSION]
        results = runtestprotocol(item, log=False, nextitem=following)
        del item.stash[EXTRA_OPTIONS]
        sessions = self._sessions_of(item)
        if not any(_has_reached(session, fault.aim["step"], recorded_step) for session in sessions):
            return "unreached"
        reports = [session.report for session in sessions]
        if not any(report.faults for report in reports):
            return "-" if set(self._errors) <= {"SpanreelError"} else "unreached"
        if any(call.miss and call.outcome != "missing" for report in reports for call in report.calls):
            return "unrecorded"
        has_passed = all(result.passed for result in results)
        return "survived" if has_passed else " ".join(["FAILED", *self._errors[:1]])

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._tables += getattr(node, "workeroutput", {}).get("spanreel_sweep", [])

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        tables = sorted(self._tables, key=lambda table: table["test"])
        rows = [row for table in tables for row in table.get("rows", {}).values()]
        counts = Counter(cell.split()[0] for row in rows for cell in row)
        lines = [line for table in tables for line in _lines(table)]
        lines += [f"{word} ({counts[word]}): {meaning}" for word, meaning in _LEGEND.items() if counts[word]]
        terminalreporter.section("spanreel sweep")
        for line in lines or ["No test had a Spanreel session."]:
            terminalreporter.line(line)


def _collect_sessions(patch: pytest.MonkeyPatch, ended: list[Session]) -> None:
    announce = ambient.runner.on_conclusion

    def note(session: Session) -> None:
        ended.append(session)
        if announce:
            announce(session)

    patch.setattr(ambient.runner, "on_conclusion", note)


def _steps(session: Session) -> list[CallView]:
    """The last attempt of each. A call inside a tool is replayed with it, and no fault can reach it."""
    spans = {span.span_id: span for span in session.spans}

    def is_in_tool(attributes: dict[str, Any]) -> bool:
        outer = spans.get(attributes.get(attr.SCOPE_SPAN_ID, ""))
        return bool(outer and (outer.category == "tool" or is_in_tool(outer.attributes)))

    numbered = (call for call in session.calls if call.step is not None)
    return list({call.step: call for call in numbered if not is_in_tool(call.span.attributes)}.values())


def _has_reached(rerun: Session, step: int, recorded_step: int | None) -> bool:
    """A cache or a thread's timing may have given the step's number to another call."""
    director = rerun.director
    position = dict(director.ledger.notes["recorded starts"]).get(step)
    if director.player is None or position is None:
        return False
    return bool(director.player.recording.calls[position].step == recorded_step)


def _faults_for(call: CallView) -> Iterator[tuple[str, faults.Fault]]:
    """Each with the name of its row."""
    for kind in faults.__all__:
        suits = kind in FOR_TOOLS_TOO or (kind == "tool_error") == (call.category == "tool")
        if suits and (kind != "cut_stream" or call.span.attributes.get(attr.STREAM)):
            yield kind, getattr(faults, kind)(step=call.step)
    if call.tool_names:
        yield "malformed_json in arguments", faults.malformed_json(where="tool_arguments", step=call.step)


def _lines(table: Table) -> list[str]:
    if "skipped" in table:
        return [f"{table['test']}: not swept, as {table['skipped']}", ""]
    names, *columns = (
        [cell.ljust(max(map(len, column)) + 2) for cell in column]
        for column in zip(
            ["step", *table["steps"]], *([name, *row] for name, row in table["rows"].items()), strict=True
        )
    )
    blocks = [names]
    for column in columns:  # a long run goes on in another block below
        if blocks[-1] is not names and len(blocks[-1][0] + column[0]) > shutil.get_terminal_size().columns:
            blocks.append(names)
        blocks[-1] = [line + cell for line, cell in zip(blocks[-1], column, strict=True)]
    return [table["test"], *(f"  {line}".rstrip() for block in blocks for line in (*block, ""))]
