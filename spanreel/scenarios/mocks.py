"""A scenario's mocks, beside what its tools gave in a run."""

from collections.abc import Collection, Iterator, Mapping

from spanreel.scenarios.model import RAISE, Scenario, Tool
from spanreel.scenarios.numbering import numbers_in
from spanreel.scenarios.runs import Run
from spanreel.scenarios.stage import MadeUp
from spanreel_instrumentation.errors import misspelling_of
from spanreel_instrumentation.model import Json


def idle_mocks(run: Run, mocked: Collection[str]) -> Iterator[str]:
    """Names each that did not answer, so that the agent's own function ran with all its effects."""
    is_traced = {call.name: call.step is not None for call in run.whole.calls}
    for name in mocked:
        near = misspelling_of(name, is_traced.keys() - set(mocked))
        if is_traced.get(name) is False:
            yield f"The mock for {name} did not answer. Put @spanreel.tool on that function."
        elif near and name not in run.known_tools:
            yield f"The mock for {name} did not answer. Did you mean {near!r}?"


def with_changes_mocked(scenario: Scenario, run: Run, changes: Mapping[tuple[str, int], MadeUp]) -> Scenario:
    """The scenario that repeats an experiment's run, so that the run can be shrunk in turn."""
    tools = {tool.name: tool for tool in scenario.agent.tools}
    for (name, number), change in changes.items():
        tool = tools.get(name) or Tool(name=name)
        mocks = tool.mocks or _as_mocks(run, name)
        mocks = mocks + mocks[-1:] * (number + 2 - len(mocks))
        mocks[number] = change.result
        tools[name] = tool.model_copy(update={"mock_responses": mocks, "mock_response": None})
    return scenario.with_agent(tools=list(tools.values()))


def _as_mocks(run: Run, name: str) -> list[Json]:
    """What a tool's calls gave, by their numbers."""
    calls = [call for call in run.whole.calls if call.name == name and call.step is not None]
    given = {
        number: {RAISE: call.result} if call.raised else call.result
        for number, call in zip(numbers_in(run.spans)[name], calls, strict=False)
    }
    return [given.get(number) for number in range(1 + max(given, default=0))]
