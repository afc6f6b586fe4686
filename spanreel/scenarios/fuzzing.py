"""Finds which odd tool results break an agent that otherwise passes."""

import random
from collections import defaultdict
from collections.abc import Collection
from itertools import chain, zip_longest
from typing import Any

from spanreel.scenarios.checking import all_expectations
from spanreel.scenarios.expectations import ResponseContains
from spanreel.scenarios.experiments import Arm, Base, based_on, can_tell, compare, outage, spending
from spanreel.scenarios.mutations import KINDS, mutations_of, place_text
from spanreel.scenarios.results import RunResult
from spanreel.scenarios.runner import Runner, Trial
from spanreel.scenarios.runs import as_text
from spanreel_instrumentation.errors import SpanreelError

_TRIES_FOR_A_PASS = 10


def fuzz(
    runner: Runner,
    base_run: RunResult | None = None,
    *,
    runs: int = 5,
    seed: int = 0,
    kinds: Collection[str] = KINDS,
    max_cases: int = 30,
    alpha: float = 0.01,
) -> dict[str, Any]:
    """Each case changes one tool result of a passing run, and lets the agent go on from there."""
    scenario, cases, note = runner.source.scenario, [], None
    with runner.file:
        if base_run := base_run or _passing_run(runner):
            with based_on(scenario, base_run.run, runner) as base:
                arms = _arms(base, runs, random.Random(seed), kinds)
                cases = compare(runner, base, arms[:max_cases], lambda result: not result.passed, alpha)
            if len(arms) > max_cases:
                note = (
                    f"The seed chose {max_cases} of {len(arms)} cases. Raise --max-cases and --runs for more."
                )
        elif not runner.account.stopped:
            note = f"None of {_TRIES_FOR_A_PASS} unmutated runs passed, so there is nothing to break."
    # No agent can give a text that the mutation took away, so those cases say less.
    cases.sort(
        key=lambda case: (not case["significant"], case["significant"] and case["removes_expected_text"])
    )
    doubt = outage(runner)
    if cases and not can_tell(runs, len(cases), alpha):
        doubt = f"With --runs {runs}, no case can be told from chance. Raise it."
    elif cases and all(case["control_rate"] == 1 for case in cases):
        doubt = doubt or "Every unchanged run failed too, so no break can show."
    return {
        "name": scenario.name,
        "seed": seed,
        "base": base_run and base_run.run.digest,
        "cases": cases,
        "breaks": sum(case["significant"] for case in cases),
        "inconclusive": bool(doubt),
        "note": doubt or note,
        **spending(runner),
    }


def _passing_run(runner: Runner) -> RunResult | None:
    for _ in range(_TRIES_FOR_A_PASS):
        [result] = runner.run_all([Trial(runner.source)])
        if result is None or result.passed:
            return result
    return None


def _arms(base: Base, runs: int, chance: random.Random, kinds: Collection[str]) -> list[Arm]:
    """In an order whose every beginning covers as many tools and kinds as it can."""
    groups = defaultdict(list)
    wanted = (each for each in all_expectations(base.scenario) if isinstance(each, ResponseContains))
    expected = [value.casefold() for each in wanted for value in each.values]
    for turn, call, key in base.tool_runs():
        for mutation in mutations_of(call.result, chance) if not call.raised else ():
            if mutation.kind in kinds:
                facts: dict[str, Any] = {
                    "mutation": mutation.kind,
                    "tool": call.name,
                    "field": place_text(mutation.place) or None,
                }
                left = "" if mutation.kind == "error" else as_text(mutation.result).casefold()
                removes = any(
                    text in as_text(call.result).casefold() and text not in left for text in expected
                )
                facts |= {"step": turn + 1, "call": key[1] + 1, "removes_expected_text": removes}
                groups[mutation.kind, call.name].append(
                    Arm(facts, [base.with_result(call, key, mutation.result)] * runs)
                )
    if not groups:
        raise SpanreelError(
            "The run has no tool result for these mutations. An entrypoint's tools need @spanreel.tool."
        )
    for group in groups.values():
        chance.shuffle(group)
    return [arm for arm in chain(*zip_longest(*groups.values())) if arm]
