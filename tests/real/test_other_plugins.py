"""Spanreel's plugin beside others that patch sockets or run a test again."""

import subprocess
from pathlib import Path

import pytest

from tests.real.components import venv_with

TESTS = """
import socket

import pytest
import spanreel

tries = []


@spanreel.tool
def stock():
    return len(tries)


@pytest.mark.spanreel
@pytest.mark.disable_socket
def test_with_no_socket():
    assert stock() == 0


def test_a_later_one_gets_its_socket_back():
    assert socket.getaddrinfo("127.0.0.1", 80)


@pytest.mark.spanreel
@pytest.mark.flaky(reruns=1)
def test_the_try_that_passes_is_saved():
    tries.append(1)
    assert stock() == 2
"""


@pytest.fixture(scope="module")
def python():
    return venv_with("plugins", "pytest", "pytest-socket", "pytest-rerunfailures")


def test_beside_pytest_socket_and_rerunfailures(python):
    Path("test_suite.py").write_text(TESTS, "utf-8")
    for mode, summary in (("auto", "3 passed, 1 rerun in"), ("replay", "3 passed in")):
        command = [python, "-m", "pytest", "-q", f"--spanreel-mode={mode}"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert summary in done.stdout, done.stdout + done.stderr
