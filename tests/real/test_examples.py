"""Each example, and each page's code, runs as a program of its own, with no key."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from spanreel.scripted import ScriptedProvider
from tests.real.framework_agents import NO_TELEMETRY
from tests.support.systems import IS_POSIX
from tests.test_manual import PAGES, ROOT, named

EXAMPLES = sorted([*ROOT.glob("examples/*.py"), *ROOT.glob("examples/*/run.py")])


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE))


def run(*arguments, **variables):
    programs = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    command, variables = [sys.executable, *arguments], os.environ | programs | {"PYTHONUTF8": "1"} | variables
    done = subprocess.run(command, env=variables, capture_output=True, encoding="utf-8", check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("example", EXAMPLES, ids=named)
def test_an_example_runs(example):
    if not IS_POSIX and "opentelemetry-instrument" in example.read_text("utf-8"):
        pytest.skip("on Windows, opentelemetry-instrument returns before its program has ended")
    assert run(example, **NO_TELEMETRY).strip()


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=named)
def test_a_pages_code_runs(page):
    Path("test_page.py").write_text(code := code_of(page), "utf-8")
    with ScriptedProvider() as provider:
        urls = {"OPENAI_BASE_URL": f"{provider.url}/v1", "ANTHROPIC_BASE_URL": provider.url}
        keys = dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY"], "dummy")
        pytest_run = ["-m", "pytest", "--disable-plugin-autoload", "-p", "spanreel.pytest_plugin"]
        run(*pytest_run * ("def test_" in code), "test_page.py", OLLAMA_HOST=provider.url, **urls, **keys)
