"""Takes up stored runs again: finds the scenario that goes with them, and checks them without running it."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from spanreel.scenarios import SCENARIO_SUFFIXES
from spanreel.scenarios import runs as marks
from spanreel.scenarios.checking import Checker, reads_payloads
from spanreel.scenarios.files import load_checks
from spanreel.scenarios.model import Checks, Model, Scenario
from spanreel.scenarios.results import ScenarioResult
from spanreel.scenarios.runs import Run
from spanreel.scenarios.source import Source
from spanreel.scenarios.store import ResultFile, find_file, find_runs, read_runs, result_files, results_folder
from spanreel.scenarios.unreadable import why_unreadable
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.locks import cached_property
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.redaction import Redactor

_NOT_INPUTS = {"name", "base_url", "api_key_env", "timeout", "max_turns"}


class Stored:
    """Stored runs, with the scenario file as it is now."""

    @classmethod
    def of(cls, trace: str | None, scenario_path: Path | None, options: Options) -> "Stored":
        """Those that a TRACE argument stands for."""
        if trace and trace.endswith(SCENARIO_SUFFIXES):
            scenario_path = scenario_path or Path(trace)
        stored = cls(*find_runs(trace, options), scenario_path, options)
        # A run that is named by its digest, or was copied out, has no fellows to miss.
        was_stopped = any(marks.STOPPED in run.root.attributes for run in stored._found)
        if (stored.is_own or was_stopped) and stored.path == find_file(trace, options):
            stored.stopped = ScenarioResult.of(stored._found, None).stopped
        return stored

    def __init__(self, found: list[Run], path: Path, scenario_path: Path | None, options: Options) -> None:
        self.path, self.options, self._found = path, options, found
        self._file = path if path.is_file() else None  # or else a folder, a glob or a lake
        self.runs = [run for run in found if run.counts]
        if not self.runs:
            raise SpanreelError(f"{self.path} holds no finished run of an agent, a model or a tool.")
        alike = [run for run in self.runs if _scenario_text(run) == _scenario_text(self.runs[0])]
        if len(alike) < len(self.runs) and len({run.digest for run in self.runs}) > 1:
            raise SpanreelError(f"{self.path} holds runs of several scenarios. Name one run by its digest.")
        self.runs = alike
        self.name = ScenarioResult.of(self.runs[:1], None).name
        self.stopped: str | None = None
        """Why there are fewer runs than were asked for."""
        self._judge_calls, self._stack = Counter[str](), ExitStack()
        self._new_verdicts: ResultFile | None = None
        self.is_own = self.path.absolute().is_relative_to(results_folder(options))
        self.original = _source_of(self.runs[0])
        self.is_named = scenario_path is not None
        if scenario_path is None and self.original and self.original.path and self.original.path.is_file():
            scenario_path = self.original.path
        self.scenario_path = scenario_path
        self.current = load_checks(scenario_path) if scenario_path else None

    def changed_input(self) -> str | None:
        """What the file now gives the agent that the stored runs were not given."""
        current = self.current
        if not isinstance(current, Scenario):
            return None
        if self.original is None:
            messages = [step.user_message for step in current.steps]
            is_same = all([turn.message for turn in run.turns] == messages for run in self.runs)
            return None if is_same else "the user's message"
        old, new = (_inputs(each, self.options) for each in (self.original.written, current))
        return next((name for name, value in new.items() if old.get(name) != value), None)

    def source(self, overrides: Mapping[str, Any] | None = None) -> Source:
        """The file if it still describes these runs, and if not, the copy that they hold."""
        if self.original is None:
            raise SpanreelError(
                f"{self.path} was not made by `spanreel scenario run`, so it has no scenario."
            )
        overrides = self._kept_overrides | dict(overrides or {})
        if not (self.is_own or self.is_named):
            raise SpanreelError(
                f"{self.path} is not from this project's store, and a trace file never says what code to run "
                "or where to send a key. Name its scenario with --scenario."
            )
        if isinstance(self.current, Scenario) and not self.changed_input():
            return Source(self.current, self.scenario_path, overrides)
        if self.is_named:
            raise self._needs_a_model()
        return Source(self.original.written, self.original.path, overrides)

    def _needs_a_model(self) -> SpanreelError:
        if not isinstance(self.current, Scenario):
            return SpanreelError(f"{self.scenario_path} has no agent and no steps.")
        return SpanreelError(
            f"{self.scenario_path} differs from the stored runs in {self.changed_input()}. A changed input "
            f"needs a live model: run `spanreel scenario run {self.scenario_path}`."
        )

    def checks(self) -> Checks:
        if self.changed_input():
            raise self._needs_a_model()
        checks = self.current or (self.original.written if self.original else None)
        if checks is None:
            raise SpanreelError(f"{self.path} has no scenario of its own. Give expectations with --scenario.")
        return checks.with_agent(**self._kept_overrides) if isinstance(checks, Scenario) else checks

    @property
    def _kept_overrides(self) -> dict[str, Any]:
        given = self.original.overrides if self.original else {}
        return {name: value for name, value in given.items() if self.is_own or name == "model"}

    def leave_out_unreadable(self) -> list[str]:
        """Gives the reason for each run that lacks what the expectations read."""
        if not reads_payloads(self.checks()):
            return []
        reasons = {run.id: reason for run in self.runs if (reason := why_unreadable(run))}
        self.runs = [run for run in self.runs if run.id not in reasons]
        return list(reasons.values())

    def check(self, checks: Checks | None = None, runs: Sequence[Run] = ()) -> ScenarioResult:
        """Only a judge's new question needs a model. Its verdict is kept for the next time."""
        checks, runs = checks or self.checks(), runs or self.runs
        result = ScenarioResult.of(runs[:1], self._file, self.options.prices)
        self._judge_calls, self._new_verdicts = Counter[str](), None
        with self._stack:
            checker = Checker(checks, self.options, self._ask, runs)
            result.runs = [checker.check(run) for run in runs]
        result.stopped, result.judge_calls = self.stopped, dict(self._judge_calls)
        result.min_pass_rate = checks.min_pass_rate
        return result

    @cached_property
    def _verdicts(self) -> dict[tuple[str, str], str]:
        judged = [run for run in self._found if run.role == "judge"]
        whole_file = [self._file] if self._file and not judged else []
        for path in {*result_files(self.options, self.name, "verdicts"), *whole_file}:
            judged += read_runs(path)
        return {
            (root[marks.JUDGED_RUN], root[marks.QUESTION]): run.model_calls[-1].attributes.get(
                attr.OUTPUT_TEXT, ""
            )
            for run in judged
            if marks.QUESTION in (root := run.root.attributes)
            if run.model_calls and run.model_calls[-1].status != "error"
        }

    def _ask(self, model: Model, asked: str, key: str, run: Run) -> str:
        if (run.id, key) in self._verdicts:
            self._judge_calls["replayed"] += 1
            return self._verdicts[run.id, key]
        from spanreel.scenarios.runner import ask_judge
        from spanreel.scenarios.stage import Account

        if self.current is None and not self.is_own:
            raise SpanreelError(f"{self.path} lacks a judge's verdict. To ask the judge, give --scenario.")
        if self._new_verdicts is None:
            self._new_verdicts = self._stack.enter_context(ResultFile(self.options, self.name, "verdicts"))
        self._judge_calls["made"] += 1
        return ask_judge(model, asked, key, run, Account({}, self.options), self._new_verdicts)


def _scenario_text(run: Run) -> str | None:
    return run.root.attributes.get(attr.INPUT) if marks.SCENARIO in run.root.attributes else None


def _source_of(run: Run) -> Source | None:
    if marks.SCENARIO not in run.root.attributes:
        return None
    try:
        stored = run.noted(run.root, attr.INPUT)
        path = stored["path"] and Path(stored["path"])
        return Source(Scenario.model_validate(stored["scenario"]), path, dict(stored["overrides"]))
    except (TypeError, KeyError, ValidationError):
        raise SpanreelError(
            "These runs are stored without their payloads, or their scenario is damaged."
        ) from None


def _inputs(scenario: Scenario, options: Options) -> dict[str, str]:
    """As stored: scrubbed."""
    agent = scenario.agent.model_dump(mode="json", exclude=_NOT_INPUTS)
    inputs: dict[str, Any] = {f"agent.{name}": value for name, value in agent.items()}
    inputs |= {f"the user_message of step {n}": step.user_message for n, step in enumerate(scenario.steps, 1)}
    # These decide where a run ends, and so what its last response is and whether it completed.
    inputs |= {
        "the number of steps": len(scenario.steps),
        "max_turns": scenario.agent.max_turns or scenario.max_turns,
        "budget": scenario.budget and scenario.budget.model_dump(),
    }
    scrub = Redactor(options.redact, options.redact_keys).json_text
    return {name: scrub(json.dumps(value, sort_keys=True)) for name, value in inputs.items()}
