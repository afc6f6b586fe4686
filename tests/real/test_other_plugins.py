"""Spanreel's plugin beside others that patch sockets, run a test again, or run tests in their own way."""

import subprocess
import textwrap
from pathlib import Path

import pytest

from tests.real.components import venv_with

PLUGINS = {
    "pytest-socket": "pytest_socket",
    "pytest-rerunfailures": "pytest_rerunfailures",
    "pytest-retry": "pytest_retry.retry_plugin",
    "pytest-describe": "pytest_describe.plugin",
    "pytest-asyncio-cooperative": "pytest_asyncio_cooperative.plugin",
    "pytest-asyncio-concurrent": "pytest_asyncio_concurrent.plugin",
}
HEADER = """
import asyncio
import socket

import pytest
import spanreel

tries = []


@spanreel.tool
def stock(item="nails"):
    with open("live.txt", "a") as log:
        log.write(".")
    return len(tries)
"""


@pytest.fixture(scope="module")
def python():
    return venv_with("plugins", "pytest", *PLUGINS)


@pytest.fixture
def run(python):
    """Gives pytest's output, and how often the tool really ran. Some of the plugins exclude each other."""

    def run(source, plugins, mode="auto"):
        Path("test_suite.py").write_text(HEADER + textwrap.dedent(source), "utf-8")
        Path("live.txt").write_bytes(b"")
        command = [python, "-m", "pytest", "-q", "--disable-plugin-autoload", f"--spanreel-mode={mode}"]
        command += [f"-p{PLUGINS.get(plugin, plugin)}" for plugin in plugins]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        return done.stdout + done.stderr, Path("live.txt").stat().st_size

    return run


def test_beside_pytest_socket(run):
    source = """
        @pytest.mark.spanreel
        @pytest.mark.disable_socket
        def test_with_no_socket():
            assert stock() == 0

        def test_a_later_one_gets_its_socket_back():
            assert socket.getaddrinfo("127.0.0.1", 80)
    """
    for mode in ("auto", "replay"):
        assert "2 passed in" in run(source, ["spanreel", "pytest-socket"], mode)[0]


@pytest.mark.parametrize("order", [1, -1], ids=["loaded first", "loaded last"])
@pytest.mark.parametrize(
    ("plugin", "keyword"), [("pytest-rerunfailures", "reruns"), ("pytest-retry", "retries")]
)
def test_the_try_that_passes_is_saved_and_no_try_of_a_replay_is_live(run, plugin, keyword, order):
    source = f"""
        @pytest.mark.spanreel
        @pytest.mark.flaky({keyword}=1)
        def test_it():
            tries.append(1)
            assert stock() == 2 and len(tries) >= LEAST_TRIES
    """
    plugins = ["spanreel", plugin][::order]
    for least_tries, summary, live in (
        ("1", "1 passed, 1 re", 2),
        ("1", "1 passed in", 0),
        ("2", "1 passed, 1 re", 0),
    ):
        output, ran = run(source.replace("LEAST_TRIES", least_tries), plugins)
        assert (summary in output, ran) == (True, live), output


def test_tests_of_one_name_in_two_describe_blocks_have_a_recording_each(run):
    source = """
        pytestmark = pytest.mark.spanreel

        def describe_nails():
            def it_counts(): stock("nails")

        def describe_screws():
            def it_counts(): stock("screws")
    """
    for live in (2, 0):
        output, ran = run(source, ["spanreel", "pytest-describe"])
        assert ("2 passed in" in output, ran) == (True, live), output


@pytest.mark.parametrize(
    ("plugin", "marker"),
    [
        ("pytest-asyncio-cooperative", "asyncio_cooperative"),
        ("pytest-asyncio-concurrent", 'asyncio_concurrent(group="all")'),
    ],
)
def test_tests_that_run_at_once_are_refused_the_marker_and_work_with_the_decorator(run, plugin, marker):
    def source(decorator):
        return "".join(
            f"""
            @pytest.mark.{marker}
            @{decorator}("{item}")
            async def test_{item}():
                await asyncio.sleep(0.01)
                stock("{item}")
            """
            for item in ("nails", "screws")
        )

    output, _ = run(source("pytest.mark.spanreel"), ["spanreel", plugin])
    assert "2 errors in" in output and "decorate the test with @spanreel.session" in output, output
    for live in (2, 0):
        output, ran = run(source("spanreel.session"), ["spanreel", plugin])
        assert ("2 passed in" in output, ran) == (True, live), output
