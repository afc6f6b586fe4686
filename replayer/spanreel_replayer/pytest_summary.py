"""The lines that end a pytest run. Notes ride on test reports, so that they arrive from xdist's workers."""

from __future__ import annotations  # older versions of pytest lack some of these types

import glob
import os
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from spanreel_replayer import ambient
from spanreel_replayer.pytest_names import folder_beside

if TYPE_CHECKING:
    from spanreel_replayer.session import Session

_FILTERS = ("keyword", "markexpr", "deselect", "lf", "stepwise", "collectonly", "setuponly", "setupplan")


class Summary:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._unsent: list[dict[str, Any]] = []
        self._notes: list[dict[str, Any]] = []
        self._all_passed: dict[str, bool] = {}
        self._finished: set[str] = set()
        self._stopped: set[str] = set()
        self._collected = 0
        self._has_uncollected_tests = False

    def note_recording(self, path: Path) -> None:
        """It is in use, whether or not its test gets to run."""
        if (note := {"uses": str(path.absolute().with_suffix(""))}) not in self._unsent:
            self._unsent.append(note)

    def note_hidden(self, error: BaseException) -> None:
        problem = str(error).partition("\n")[0]
        self._unsent.append(
            {"lines": [f"a skip or an expected failure hides that it was stopped: {problem}"]}
        )

    def note_session(self, session: Session) -> None:
        report = session.report
        for path in filter(None, (session.director.path, report.saved_to)):
            self.note_recording(path)
        lines = [f"drift at {drift}" for drift in report.drift]
        lines += [f"not saved; its calls are kept in {report.kept_at}"] if report.kept_at else []
        live = report.counts["live"] - report.recorded
        counts = {"replayed": report.replayed, "recorded": report.recorded, "live": live}
        self._unsent.append({"counts": counts, "lines": lines})
        if report.saved_to and session.director.brief.activity in ("record", "fork"):
            from spanreel_replayer.saving import answers_digest, requests_digest

            self._unsent.append({"replaced": str(report.saved_to), "with": requests_digest(session.spans)})
            if session.fixture_scope not in (None, "function"):
                self._unsent[-1]["shared answers"] = answers_digest(session.spans)
        is_around_tests = session.fixture_scope not in (None, "function") and not ambient.runner.fixture_scope
        if is_around_tests and (report.saved_to or report.counts["missing"]):
            self._unsent.append({"needs every test": str(session.path)})
        options = session.options
        if options.live or options.faults or session.director.brief.activity in ("fork", "passthrough"):
            self._unsent.append({"strayed": session.path.stem})  # so its judges were asked other questions

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._has_uncollected_tests |= report.failed

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        self._unsent.append({"filtered": bool(items)})

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Any:
        """Plugins that split a suite into shards may drop tests without a word."""
        collected = len(items)
        result = yield
        if len(items) < collected:
            self._unsent.append({"filtered": True})
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Any:
        self.attach(report := (yield))
        ambient.runner.failures += report.failed
        return report

    def attach(self, report: Any) -> None:
        if self._unsent:
            report.spanreel, self._unsent = getattr(report, "spanreel", []) + self._unsent, []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._notes += [note | {"test": report.nodeid} for note in getattr(report, "spanreel", ())]
        self._all_passed[report.fspath] = report.passed and self._all_passed.get(report.fspath, True)
        ambient.runner.skips += report.skipped and not hasattr(report, "context")  # as a subtest's has
        if not report.passed:
            self._stopped.add(report.nodeid)
        if report.when == "teardown":  # a test whose process crashed has none, and its notes are lost
            self._finished.add(report.nodeid)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._collected = session.testscollected

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter, exitstatus: int) -> None:
        prune = self._config.getoption("spanreel_prune")
        if hasattr(self._config, "workerinput") or not (prune or any("uses" in note for note in self._notes)):
            return
        counts = sum((Counter(note.get("counts")) for note in self._notes), Counter[str]())
        lines = [f"{counts['replayed']} replayed, {counts['recorded']} recorded"]
        lines[0] += f", {counts['live']} live and not recorded" * bool(counts["live"])
        lines += [f"{note['test']}: {line}" for note in self._notes for line in note.get("lines", ())]
        lines += self._report_overwritten() + self._report_fixtures_recorded_twice()
        lines += self._report_shared_by_some() if self._is_filtered() else []
        if self._ran_everything(exitstatus):
            lines += self._report_unused(prune)
        elif prune:
            lines.append("Nothing was pruned: that needs a whole run, with no test filtered out or cut off.")
        terminalreporter.section("spanreel")
        for line in lines:
            terminalreporter.line(line)

    def _report_overwritten(self) -> list[str]:
        writers = defaultdict[str, dict[str, str]](dict)
        for note in self._notes:
            if "replaced" in note:
                writers[note["replaced"]][note["test"]] = note["with"]
        return [
            f"{len(tests)} tests made different calls, and {os.path.relpath(path)} holds only the last "
            "one's. Give each a recording of its own."
            for path, tests in writers.items()
            if len(set(tests.values())) > 1
        ]

    def _report_fixtures_recorded_twice(self) -> list[str]:
        answers = defaultdict[str, set[str]](set)
        for note in self._notes:
            if "shared answers" in note:
                answers[note["replaced"]].add(note["shared answers"])
        return [
            f"A fixture recorded {os.path.relpath(path)} with {len(each)} different answers, and only tests "
            "that got the last will replay. Record again without xdist, in a scope where it runs once."
            for path, each in answers.items()
            if len(each) > 1
        ]

    def _report_shared_by_some(self) -> list[str]:
        return [
            f"{os.path.relpath(path)} is of all the tests that its fixture is around. Record and replay it "
            "with none of those left out."
            for path in sorted(
                {note["needs every test"] for note in self._notes if "needs every test" in note}
            )
        ]

    def _is_filtered(self) -> bool:
        return (
            any(self._config.getoption(name, None) for name in _FILTERS)
            or any("::" in argument for argument in self._config.args)
            or any(note.get("filtered") for note in self._notes)
        )

    def _ran_everything(self, exitstatus: int) -> bool:
        is_cut_short = exitstatus == pytest.ExitCode.TESTS_FAILED and self._config.getoption("maxfail")
        return not (
            is_cut_short
            or self._has_uncollected_tests
            or len(self._finished) < self._collected
            or exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
            or self._is_filtered()
        )

    def _report_unused(self, prune: bool) -> list[str]:
        from spanreel_exporter.tracefile import is_foreign

        unused = [path for path in self._unused() if not is_foreign(path)]
        heading = "Deleted, as no test uses them:" if prune else "Unused (--spanreel-prune deletes them):"
        shown = [f"  {os.path.relpath(path)}{_delete(path) if prune else ''}" for path in unused]
        return [heading, *shown] if unused else []

    def _unused(self) -> list[Path]:
        used = {Path(note["uses"]).resolve() for note in self._notes if "uses" in note}
        if log := os.environ.get(ambient.USE_LOG):
            logged = filter(None, os.fsdecode(Path(log).read_bytes()).split("\0"))
            used |= {Path(path).with_suffix("").resolve() for path in logged}
        modules = {self._config.rootpath / name: passed for name, passed in self._all_passed.items()}
        folders = {folder_beside(module): passed for module, passed in modules.items() if module.is_file()}
        for parent in {folder.parent for folder in folders}:
            for folder in (*parent.glob("test_*"), *parent.glob("*_test")):
                # A module further down may keep its recordings here, by a `dir` of its own.
                owners = parent.parent.rglob(f"{glob.escape(folder.name)}.py")
                if not (parent.parent / f"{folder.name}.py").exists() and all(map(modules.get, owners)):
                    folders[folder] = True
        # A test that stopped early may not have reached its judge, a cache, or a session of its own.
        names = {name for test in self._stopped for name in test.partition("[")[0].split("::")[1:]}
        names |= {
            Path(note["uses"]).name
            for note in self._notes
            if note["test"] in self._stopped and "uses" in note
        }
        judges = tuple(f"{note['strayed']}.judge-" for note in self._notes if "strayed" in note)
        return sorted(
            path
            for folder, all_passed in folders.items()
            for path in (*folder.glob("*.duckdb"), *folder.glob("*.jsonl"))
            if path.with_suffix("").resolve() not in used and not path.name.startswith(judges)
            if all_passed or _is_of_another_test(path, names)
        )


def _delete(path: Path) -> str:
    """Gives what to say if that fails."""
    try:
        path.unlink()
    except OSError as error:
        return f" is still there: {error.strerror}"
    with suppress(OSError):
        path.parent.rmdir()
    return ""


def _is_of_another_test(path: Path, names: set[str]) -> bool:
    """By default, a cache's name starts with its module's."""
    is_named_for_a_test = path.name.lower().startswith("test")
    return is_named_for_a_test and not any(name in path.name for name in (*names, f"{path.parent.name}."))
