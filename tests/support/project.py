"""A project of a user's, for the pytest plugin to run."""

import sys
import textwrap
from pathlib import Path

import pytest

ONLY_OURS = ("--disable-plugin-autoload", "-p", "spanreel.pytest_plugin")
HEADER = """
import os, contextlib, pytest, spanreel
from tests.support.child import ask as ask_at

def ask(text="hello"):
    return ask_at(os.environ["PROVIDER"], text)
"""


@pytest.fixture
def project(pytester, chat, monkeypatch):
    """`project.run(...)` gives pytest's result, with the number of live calls as `live`."""
    monkeypatch.setenv("PROVIDER", chat.url)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    pytester.makepyprojecttoml("[tool.pytest.ini_options]\nasyncio_default_fixture_loop_scope = 'function'")
    # Modules stay loaded between runs, as compiled ones can't be imported twice.
    monkeypatch.setattr(
        "_pytest.pytester.SysModulesSnapshot.restore", lambda self: forget_tests(pytester.path)
    )

    class Project:
        def write(self, source, name="test_agent"):
            pytester.makepyfile(**{name: HEADER + textwrap.dedent(source)})

        def run(self, *arguments, apart=False):
            before = len(chat.provider.requests)
            run = pytester.runpytest_subprocess if apart else pytester.runpytest_inprocess
            result = run("-p", "no:cacheprovider", "-p", "no:timeout", *arguments)
            result.live, result.text = len(chat.provider.requests) - before, result.stdout.str()
            return result

        def recordings(self):
            files = [path for path in Path("recordings").rglob("*") if path.is_file()]
            return sorted(path.relative_to("recordings").as_posix() for path in files)

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return Project()


def forget_tests(folder):
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__") or "").startswith(str(folder)):
            del sys.modules[name]
