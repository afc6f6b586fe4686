"""Each example runs as a program of its own, with no key."""

import pytest

from tests.real.framework_agents import NO_TELEMETRY
from tests.support.systems import IS_POSIX
from tests.test_manual import ROOT, named, run

EXAMPLES = sorted([*ROOT.glob("examples/*.py"), *ROOT.glob("examples/*/run.py")])


@pytest.mark.parametrize("example", EXAMPLES, ids=named)
def test_an_example_runs(example):
    if not IS_POSIX and "opentelemetry-instrument" in example.read_text("utf-8"):
        pytest.skip("on Windows, opentelemetry-instrument returns before its program has ended")
    assert run(example, **NO_TELEMETRY).strip()
