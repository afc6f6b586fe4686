"""Changes one thing about a run at a time, and counts how often that flips its outcome."""

from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any

from spanreel.scenarios.experiments import (
    Arm,
    Base,
    based_on,
    can_tell,
    compare,
    failed_positions,
    first_failure,
    outage,
    spending,
)
from spanreel.scenarios.model import clauses_of
from spanreel.scenarios.mutations import (
    Editable,
    other_values,
    place_text,
    reformatted,
    with_numbers_unquoted,
)
from spanreel.scenarios.results import RunResult
from spanreel.scenarios.runner import Runner, Trial
from spanreel_instrumentation.errors import SpanreelError

_MOST_FIELDS = 8
Factor = tuple[str, str, list[Trial]]


def attribute(runner: Runner, original: RunResult, *, runs: int = 10, alpha: float = 0.01) -> dict[str, Any]:
    """A passing run flips when it fails. A failing one flips when something that failed no longer does."""
    scenario, step = runner.source.scenario, None
    if not original.passed:
        scenario, step = first_failure(scenario, original)
    failed = failed_positions(original, step)

    def is_flipped(result: RunResult) -> bool:
        if original.passed:
            return not result.passed
        last = None if step is None else len(result.run.turns) - 1
        return not result.run.error and not (failed and failed <= failed_positions(result, last))

    with runner.file, based_on(scenario, original.run, runner) as base:
        arms = [
            Arm({"factor": factor, "target": target}, list(islice(cycle(variants), runs)))
            for factor, target, variants in (*_tool_factors(base), *_clauses(base), *_earlier_turns(base))
        ]
        if not arms:
            raise SpanreelError("The run has no tool result, system prompt or earlier turn to change.")
        factors = compare(runner, base, arms, is_flipped, alpha)
    is_blind = not can_tell(runs, len(arms), alpha)
    return {
        "name": scenario.name,
        "base": original.run.digest,
        "passed": original.passed,
        "failure": None if original.passed else original.failures[0].label,
        "factors": factors,
        "causes": [f"{row['factor']} {row['target']}" for row in factors if row["significant"]],
        "note": f"With --runs {runs}, no factor can be told from chance. Raise it."
        if is_blind
        else outage(runner),
        **spending(runner),
    }


def _tool_factors(base: Base) -> Iterator[Factor]:
    for turn, call, key in base.tool_runs():
        where = f"(step {turn + 1}{f', call {key[1] + 1}' if key[1] else ''})"
        editable = Editable(call.result)
        leaves = [
            (place, value)
            for place, value in editable.parts()
            if not (value and isinstance(value, dict | list))
        ]
        changes = {
            ".".join(filter(None, (call.name, place_text(place)))): [
                editable.replaced(place, other) for other in other_values(value)
            ]
            for place, value in leaves[:_MOST_FIELDS]
        }
        if len(leaves) > _MOST_FIELDS:
            changes[f"{call.name}, its other fields"] = [_all_changed(editable, leaves[_MOST_FIELDS:])]
        if call.failed:
            changes = {f"{call.name}, its error": [{"ok": True}]}
        edits = [("tool_value", target, results) for target, results in changes.items()]
        edits += [("tool_format", call.name, [reformatted(call.result)])] * (not call.raised)
        if (unquoted := with_numbers_unquoted(call.result)) != call.result:
            edits.append(("tool_format", f"{call.name}, its quoted numbers", [unquoted]))
        for factor, target, results in edits:
            trials = [base.with_result(call, key, result) for result in results]
            yield factor, f"{target} {where}", trials


def _all_changed(editable: Editable, leaves: list[Any]) -> Any:
    result = None
    for place, value in leaves:
        editable = Editable(result := editable.replaced(place, other_values(value)[0]))
    return result


def _clauses(base: Base) -> Iterator[Factor]:
    clauses = clauses_of(base.system_prompt)
    for index, clause in enumerate(clauses):
        prompt = "".join(clauses[:index] + clauses[index + 1 :]).strip()
        yield "prompt_clause", clause.strip(), [base.trial(base.scenario.with_agent(system_prompt=prompt))]


def _earlier_turns(base: Base) -> Iterator[Factor]:
    steps = base.scenario.steps
    for index, step in enumerate(steps[:-1]):
        without = base.with_steps([other for other in range(len(steps)) if other != index])
        trial = base.trial(without, base.run.turns[index].first_step)
        yield "earlier_turn", f"step {index + 1}: {step.user_message}", [trial]
