"""What fuzz, minrepro and attribute share: a base run to fork from, edited scenarios, and a control."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from spanreel.scenarios.model import Scenario, Step
from spanreel.scenarios.numbering import numbers_in
from spanreel.scenarios.results import RunResult, wilson
from spanreel.scenarios.runner import Runner, Trial
from spanreel.scenarios.runs import Run, as_text
from spanreel.scenarios.source import Source
from spanreel.scenarios.stage import MadeUp
from spanreel.scenarios.tool_calls import ToolCall
from spanreel_analytics.significance import fisher, holm
from spanreel_exporter.tracefile import write_spans
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.model import Json, text_of
from spanreel_instrumentation.secrets import PLACEHOLDER

CONTROL_FACTOR = 2
"""A control serves many changes, so it gets this many times their runs."""


@dataclass
class Base:
    """A run that trials branch from."""

    scenario: Scenario
    run: Run
    path: Path
    """The run as a recording."""
    scenario_path: Path | None

    def trial(self, scenario: Scenario | None = None, fork_step: int = 0) -> Trial:
        source = Source(scenario or self.scenario, self.scenario_path)
        return Trial(source, self.path, fork_step, originals=self.run.originals)

    def with_result(self, call: ToolCall, key: tuple[str, int], result: Json) -> Trial:
        *_, span = (span for span in self.run.spans if span.attributes.get(attr.STEP) == call.step)
        real = None if call.raised else self.run.noted(span, attr.TOOL_OUTCOME)  # a retry shares its step
        return replace(self.trial(fork_step=call.step or 0), changes={key: MadeUp(result, real)})

    def control_for(self, changed: Trial) -> Trial:
        """A changed result is made from the stored one. If that is scrubbed, the control gets it too."""
        for _, call, key in self.tool_runs():
            if key in changed.changes and not call.raised and PLACEHOLDER.search(as_text(call.result)):
                return self.with_result(call, key, call.result)
        return self.trial(fork_step=changed.fork_step)

    def tool_runs(self) -> Iterator[tuple[int, ToolCall, tuple[str, int]]]:
        """Those that can be changed, each with its turn and its key in a trial's `changes`."""
        numbers = numbers_in(self.run.spans)
        for index, turn in enumerate(self.run.turns[: len(self.scenario.steps)]):
            for call in turn.calls:
                if call.step is not None:
                    yield index, call, (call.name, numbers[call.name].pop(0))

    @property
    def system_prompt(self) -> str | None:
        """An entrypoint's own prompt is read from its calls, if they all have the same."""
        if self.scenario.agent.system_prompt is not None:
            return self.scenario.agent.system_prompt
        prompts = set()
        for span in self.run.chat_calls:
            messages = self.run.noted(span, attr.INPUT_MESSAGES, [])
            parts = [
                part for each in messages if each["role"] in ("system", "developer") for part in each["parts"]
            ]
            prompts.add(text_of(self.run.noted(span, attr.SYSTEM_INSTRUCTIONS, []) + parts))
        return prompts.pop() if len(prompts) == 1 else None

    def with_steps(self, kept: Sequence[int]) -> Scenario:
        """The mock responses that the other steps used go with them, so that each step keeps its own."""
        used = {key for index, _, key in self.tool_runs() if index not in kept}
        tools = []
        for tool in self.scenario.agent.tools:
            mocks = [mock for n, mock in enumerate(tool.mock_responses[:-1]) if (tool.name, n) not in used]
            tools.append(tool.model_copy(update={"mock_responses": mocks + tool.mock_responses[-1:]}))
        steps = [self.scenario.steps[index] for index in kept]
        return self.scenario.with_agent(tools=tools).model_copy(update={"steps": steps})


@contextmanager
def based_on(scenario: Scenario, run: Run, runner: Runner) -> Iterator[Base]:
    with tempfile.TemporaryDirectory(prefix="spanreel-") as folder:
        write_spans(path := Path(folder, "base.jsonl"), run.spans)
        yield Base(scenario, run, path, runner.source.path)


def first_failure(scenario: Scenario, result: RunResult) -> tuple[Scenario, int | None]:
    """The scenario up to the first step that failed, with only that step's expectations, and that step.

    The step is None where only the whole run's expectations failed.
    """
    failed = [failure.step for failure in result.failures if failure.step is not None]
    if result.run.error:
        failed.append(min(max(len(result.run.turns), 1), len(scenario.steps)) - 1)
    step = min(failed, default=None)
    steps: list[Step] = [
        each if index == step else each.model_copy(update={"expectations": []})
        for index, each in enumerate(scenario.steps if step is None else scenario.steps[: step + 1])
    ]
    whole = scenario.expectations if step is None else []
    return scenario.model_copy(update={"steps": steps, "expectations": whole}), step


def failed_positions(result: RunResult, step: int | None) -> set[int | None]:
    return {each.position for each in result.failures if each.step == step and each.position is not None}


@dataclass
class Arm:
    """One change, tried several times. A hit is a run in which the thing being counted happened."""

    facts: dict[str, Any]
    trials: list[Trial]
    hits: list[RunResult] = field(default_factory=list)
    total: int = 0

    @property
    def rate(self) -> float | None:
        return len(self.hits) / self.total if self.total else None


def compare(
    runner: Runner, base: Base, arms: Sequence[Arm], is_hit: Callable[[RunResult], bool], alpha: float
) -> list[dict[str, Any]]:
    """Runs each arm beside an unchanged control that branches at the same step. Strongest effect first."""
    controls, pairs = dict[object, Arm](), []
    for arm in arms:
        trial = base.control_for(arm.trials[0])
        fresh = Arm({}, [trial] * (CONTROL_FACTOR * len(arm.trials)))
        pairs.append((arm, controls.setdefault((trial.fork_step, *trial.changes), fresh)))
    # In rounds, so that a server which changes over time, or an early stop, treats all arms alike.
    turns = [
        (n / len(arm.trials), arm, t) for arm in (*controls.values(), *arms) for n, t in enumerate(arm.trials)
    ]
    turns.sort(key=lambda turn: turn[0])
    runner.settings.on_plan(len(turns))
    for (_, arm, _), result in zip(turns, runner.run_all([trial for *_, trial in turns]), strict=True):
        if result:
            arm.total += 1
            arm.hits += [result] * is_hit(result)
    p_values = holm([_p_of_more(arm, control) for arm, control in pairs], [1] * len(pairs))
    rows = [_row(arm, control, p, alpha) for (arm, control), p in zip(pairs, p_values, strict=True)]
    return sorted(rows, key=lambda row: (not row["significant"], -(row["effect"] or 0)))


def _p_of_more(arm: Arm, control: Arm) -> float:
    if arm.rate is None or control.rate is None or arm.rate <= control.rate:
        return 1.0
    hits, control_hits = len(arm.hits), len(control.hits)
    return fisher(hits, arm.total - hits, control_hits, control.total - control_hits) / 2


def can_tell(runs: int, arms: int, alpha: float) -> bool:
    """Whether even a change that works every time would stand out."""
    return fisher(runs, 0, 0, CONTROL_FACTOR * runs) / 2 * arms <= alpha


def outage(runner: Runner) -> str | None:
    """A 400 may be what a change provokes. Any other failure says nothing about it."""
    unanswered, made = runner.account.unanswered, runner.account.made
    return (
        f"{unanswered} of {made} model calls failed, so this says little." if 2 * unanswered > made else None
    )


def _row(arm: Arm, control: Arm, p_value: float, alpha: float) -> dict[str, Any]:
    failures = Counter(
        hit.failures[0].label if not hit.run.error else hit.run.error for hit in arm.hits if hit.failures
    )
    return arm.facts | {
        "hits": len(arm.hits),
        "runs": arm.total,
        "rate": arm.rate,
        "interval": wilson(len(arm.hits), arm.total),
        "control_hits": len(control.hits),
        "control_runs": control.total,
        "control_rate": control.rate,
        "control_interval": wilson(len(control.hits), control.total),
        "effect": None if arm.rate is None or control.rate is None else arm.rate - control.rate,
        "p_value": p_value,
        "significant": p_value <= alpha,
        "failure": failures.most_common(1)[0][0] if failures else None,
        "example": arm.hits[0].run.digest if arm.hits else None,
    }


def spending(runner: Runner) -> dict[str, Any]:
    account, file = runner.account, runner.file.path
    return {
        "calls_made": account.made,
        "calls_saved": account.saved,
        "stopped": account.stopped,
        "path": str(file) if file.exists() else None,
    }
