"""The launcher takes what a process inherits."""

import shlex
import subprocess
import sys

import pytest

from tests.launcher.conftest import write_app
from tests.support.systems import posix_only

pytestmark = [posix_only, pytest.mark.usefixtures("provider")]
PYTHON = shlex.quote(sys.executable)
RECORD, REPLAY = (f"{PYTHON} -m spanreel {verb} run -- {PYTHON} app.py" for verb in ("record", "replay"))


def bash(line):
    return subprocess.run(["bash", "-c", line], capture_output=True, text=True, check=False)


def test_the_command_can_read_a_process_substitution():
    write_app("print(ask(open(sys.argv[1]).read()))")
    assert bash(f"{RECORD} <(printf piped)").stdout == "echo: piped\n"


def test_a_failure_shows_where_the_end_of_a_child_is_ignored(recorded):
    recorded("ask('hello')")
    write_app("ask('hello'); sys.exit(3)")
    done = bash(f"trap '' CHLD; {REPLAY}")
    assert (done.returncode, "exit status 3" in done.stdout) == (1, True)


@pytest.mark.parametrize("flags", ["", "--format json"])
def test_a_replay_passes_with_its_outputs_closed(recorded, flags):
    recorded("ask('hello')")
    assert bash(f"{REPLAY.replace(' -- ', f' {flags} -- ')} >&- 2>&-").returncode == 0
