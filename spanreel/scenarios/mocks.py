"""Notices a mock that did not answer, so that the agent's own function ran with all its effects."""

from collections.abc import Collection, Iterator

from spanreel.scenarios.runs import Run
from spanreel_instrumentation.errors import misspelling_of


def idle_mocks(run: Run, mocked: Collection[str]) -> Iterator[str]:
    is_traced = {call.name: call.step is not None for call in run.whole.calls}
    for name in mocked:
        near = misspelling_of(name, is_traced.keys() - set(mocked))
        if is_traced.get(name) is False:
            yield f"The mock for {name} did not answer. Put @spanreel.tool on that function."
        elif near and name not in run.known_tools:
            yield f"The mock for {name} did not answer. Did you mean {near!r}?"
