"""The sweep, and the what-if options from a marker, a flag, a variable and pyproject.toml."""

import json
import re
import sys
import textwrap
from pathlib import Path

import pytest

HEADER = """
import os, unittest, openai, pytest, spanreel
from tests.replayer.what_if.sdks import Chat

def ask(text="hello", **form):
    return Chat(os.environ["PROVIDER"], retries=1, **form)(text).text

@spanreel.tool
def lookup():
    return ask("inner")
"""
AGENT = """
@pytest.fixture(scope="module")
def wide():
    open("setups", "a").write("x")

@pytest.mark.spanreel
def test_agent(wide):
    try:
        assert ask("a long question") == "echo: a long question"
    except openai.BadRequestError:
        ask("short")
    lookup()
    assert ask("last", stream=True) == "echo: last"
"""


@pytest.fixture
def run(pytester, provider, monkeypatch):
    """Runs pytest in this process, which has the SDKs loaded. The result has the live calls as `live`."""
    monkeypatch.setenv("PROVIDER", provider.url)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]))
    monkeypatch.setenv("SPANREEL_RECORDING_FORMAT", "jsonl")
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    monkeypatch.setattr(  # compiled modules can't be imported twice
        "_pytest.pytester.SysModulesSnapshot.restore", lambda _: sys.modules.pop("test_app", None)
    )
    pytester.makepyprojecttoml("[tool.pytest.ini_options]\nasyncio_default_fixture_loop_scope = 'function'")

    def run(source, *arguments, header=HEADER):
        pytester.makepyfile(test_app=header + textwrap.dedent(source))
        before = len(provider.requests)
        plugins = ("--disable-plugin-autoload", "-p", "spanreel.pytest_plugin", "-p", "no:cacheprovider")
        result = pytester.runpytest_inprocess(
            *plugins, "--assert=plain", "--tb=line", "--disable-warnings", *arguments
        )
        result.live, result.text = provider.requests[before:], result.stdout.str()
        return result

    return run


def rows(result):
    lines = result.text.partition("spanreel sweep")[2].splitlines()
    table = [re.split(r"\s{2,}", line.strip()) for line in lines if line.startswith("  ")]
    return {name: cells for name, *cells in table}


def test_the_sweep_shows_what_an_agent_survives(run):
    result = run(AGENT, "--spanreel-sweep")
    result.assert_outcomes(passed=1)
    table = rows(result)
    assert table.pop("cut_stream")[2].startswith("FAILED")
    assert table == {
        "step": ["0 gpt-4o-mini", "1 lookup", "3 gpt-4o-mini"],
        "context_length_exceeded": ["unrecorded", "-", "FAILED BadRequestError"],
        "custom_exception": ["FAILED RuntimeError"] * 3,
        "hallucinated_tool": ["FAILED AssertionError", "-", "FAILED AssertionError"],
        "latency_jitter": ["survived"] * 3,
        "malformed_json": ["FAILED JSONDecodeError", "-", "FAILED JSONDecodeError"],
        "rate_limit": ["survived", "-", "survived"],
        "safety_refusal": ["FAILED AssertionError", "-", "FAILED AssertionError"],
        "server_error": ["survived", "-", "survived"],
        "timeout": ["survived", "FAILED TimeoutError", "survived"],
        "tool_error": ["-", "FAILED RuntimeError", "-"],
    }
    assert "never recorded" in result.text
    assert "0 replayed, 4 recorded" in result.text
    assert (len(result.live), Path("setups").read_text()) == (3, "xx")
    run(AGENT, "--spanreel-mode=replay").assert_outcomes(passed=1)


@pytest.mark.parametrize(
    "source",
    [
        "def test_it():\n with spanreel.session('own'): lookup()",
        "def test_it(spanreel_session): lookup()",
        "@pytest.mark.spanreel(mode='record')\ndef test_it(): lookup()",
        "@pytest.mark.spanreel\n@pytest.mark.asyncio\nasync def test_it(): tool()",
        "@pytest.mark.spanreel\nclass TestIt:\n def test(me): assert not vars(me); me.x = 1; tool()",
        "@pytest.mark.spanreel\nclass It(unittest.TestCase):\n def test_it(self): lookup()",
    ],
)
def test_each_kind_of_test_is_swept_without_a_live_call(run, source):
    source = f"tool = spanreel.tool(lambda: 1)\n{source}\ndef test_next(): pass"
    result = run(source, "--spanreel-sweep", "-p", "asyncio")
    result.assert_outcomes(passed=2)
    assert (rows(result)["tool_error"], rows(result)["latency_jitter"]) == (
        ["FAILED RuntimeError"],
        ["survived"],
    )
    assert len(result.live) <= 1


def test_the_sweep_says_what_it_leaves_out(run):
    source = """
    pytestmark = pytest.mark.spanreel
    def test_fails(): lookup(); assert False
    def test_no_calls(): pass
    @pytest.mark.spanreel(mode="passthrough")
    def test_live(): ask()
    @pytest.mark.spanreel(faults=["rate_limit"])
    def test_faulted(): ask()
    runs = []
    def test_once(): runs.append(1); assert len(runs) == 1; lookup()
    """
    result = run(source, "--spanreel-sweep")
    result.assert_outcomes(passed=4, failed=1)
    for reason in ("did not pass", "no recorded steps", "live calls", "faults of its own", "unreached (4)"):
        assert reason in result.text
    assert run("", "--spanreel-sweep", "--pdb").ret == pytest.ExitCode.USAGE_ERROR


@pytest.mark.parametrize("options", ["live=['llm']", "fork_at_step=0"])
def test_the_sweep_pays_for_no_live_call(run, options):
    run("@pytest.mark.spanreel\ndef test_it(): ask()")
    result = run(f"@pytest.mark.spanreel({options})\ndef test_it(): ask()", "--spanreel-sweep")
    assert "it makes live calls" in result.text


def test_the_sweep_works_under_xdist_and_folds_a_wide_table(run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")
    source = "@pytest.mark.spanreel\ndef test_it(): [spanreel.tool(lambda: 1)() for _ in 'ab']"
    result = run(source, "--spanreel-sweep", "-p", "xdist", "-n1", header="import pytest, spanreel\n")
    result.assert_outcomes(passed=1)
    assert len(re.findall(r"tool_error +FAILED RuntimeError\n", result.text)) == 2


TWO_CALLS = """
@pytest.mark.spanreel(**{options})
def test_it(spanreel_session):
    print("saw", ask("Explain the late fee policy{wording}."), ask("two"))
    print("faults", [fault.kind for fault in spanreel_session.report.faults])
"""
SETTINGS = {
    "fork": ({"fork_at_step": 1, "override": {"user_message": "a, b", "temperature": 0}}, "echo: a, b"),
    "live": ({"live": ["llm"], "override": {"user_message": "new"}}, "saw echo: new"),
    "faults": (
        {"faults": ["rate_limit(step=0)", "hallucinated_tool(step=1, arguments={'a': [1, 2]})"]},
        "faults ['rate_limit', 'hallucinated_tool']",
    ),
    "budget": ({"max_tokens": 1}, "BudgetExceeded: The run passed max_tokens"),
    "semantic": ({"semantic": True, "semantic_threshold": 0.8}, "drift at step 0, messages[1] (score 0."),
}


def typed(value):
    if isinstance(value, dict):
        return ",".join(f"{name}={item}" for name, item in value.items())
    return ", ".join(value) if isinstance(value, list) else str(value)


def in_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name} = {json.dumps(item)}" for name, item in value.items()) + "}"
    return json.dumps(value)


@pytest.mark.parametrize("source", ["marker", "flag", "variable", "pyproject"])
@pytest.mark.parametrize("part", SETTINGS)
def test_options_come_from_anywhere(run, part, source, monkeypatch):
    options, expected = SETTINGS[part]
    run(TWO_CALLS.format(options={}, wording="")).assert_outcomes(passed=1)
    flags = [f"--spanreel-{name.replace('_', '-')}={typed(value)}" for name, value in options.items()]
    for name, value in options.items() if source == "variable" else ():
        monkeypatch.setenv(f"SPANREEL_{name.upper()}", typed(value))
    if source == "pyproject":
        lines = [f"{name} = {in_toml(value)}" for name, value in options.items()]
        Path("pyproject.toml").write_text("\n".join(["[tool.spanreel]", *lines]))
    test = TWO_CALLS.format(
        options=options if source == "marker" else {}, wording=" briefly" * (part == "semantic")
    )
    result = run(test, "-s", *flags * (source == "flag"))
    assert expected in result.text
    assert (result.ret, len(result.live)) == (part == "budget", {"fork": 1, "live": 2}.get(part, 0))


def test_the_sweep_passes_neither_a_dropped_call_nor_a_fault_on_another_step(run):
    source = """
    @pytest.mark.spanreel
    def test_it():
        try:
            ask()
        except openai.BadRequestError:
            return ask() and None
        lookup()
    """
    assert rows(run(source, "--spanreel-sweep"))["context_length_exceeded"][0] == "FAILED ReplayMismatch"
    source = """
    import functools
    once = functools.cache(ask)
    @pytest.mark.spanreel
    def test_cached(): once(); lookup()
    """
    assert rows(run(source, "--spanreel-sweep"))["timeout"] == ["unreached"] * 2


def test_the_sweep_goes_by_the_steps_of_a_recording_that_was_just_extended(run):
    run("@pytest.mark.spanreel\ndef test_it(): ask('b')")
    result = run(
        "@pytest.mark.spanreel(mode='extend')\ndef test_it(): ask('a'), ask('b')", "--spanreel-sweep"
    )
    assert rows(result)["rate_limit"] == ["survived"] * 2


def test_the_sweep_lets_an_extended_recording_keep_calls_that_are_no_longer_made(run):
    run("@pytest.mark.spanreel\ndef test_it(): ask('a'), ask('b')")
    result = run(
        "@pytest.mark.spanreel(mode='extend')\ndef test_it(): ask('a'), ask('c')", "--spanreel-sweep"
    )
    assert rows(result)["rate_limit"] == ["survived"] * 2
