"""Carries a session into the programs that it starts, through their environment."""

import os
import shlex
import subprocess
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from spanreel_instrumentation.patching import Patches
from spanreel_replayer import registry
from spanreel_replayer.director import Director
from spanreel_replayer.tickets import ticket_for

programs = Patches()

_BOOTSTRAP = str(Path(__file__).with_name("bootstrap"))
# SDKs run these to learn the platform. They make no calls, and a session with a child is slower.
_PROBES = ("uname", "file", "lsb_release", "/sbin/ldconfig")
_BY_KEYWORD = sys.maxsize


def child_environment(director: Director, base: Mapping[Any, Any] | None = None) -> dict[str, str]:
    if base is None:  # another thread's session may be taking its placeholders out
        base = {name: value for name in os.environ if (value := os.environ.get(name)) is not None}
    given = {os.fsdecode(name): os.fsdecode(value) for name, value in base.items()}
    search = [
        entry for entry in given.get("PYTHONPATH", "").split(os.pathsep) if entry not in ("", _BOOTSTRAP)
    ]
    return given | {
        "PYTHONPATH": os.pathsep.join([_BOOTSTRAP, *search]),
        "SPANREEL_SESSION": ticket_for(director),
        # For a child that lacks Spanreel: it borrows the parent's if it can, and stays offline if not.
        "SPANREEL_PARENT_PYTHON": sys.implementation.cache_tag or "",
        "SPANREEL_PARENT_PATH": os.pathsep.join(
            entry for entry in sys.path if entry and isinstance(entry, str)
        ),
        "SPANREEL_PARENT_OFFLINE": "1" if director.is_offline() else "",
    }


def _is_mock(function: object) -> bool:
    return hasattr(function, "assert_called")


def _start(wrapped: Any, _: Any, args: Any, kwargs: Any, *, command_at: int, variables_at: int) -> Any:
    command = args[command_at] if len(args) > command_at else kwargs.get("args")
    is_probe = isinstance(command, list | tuple) and command and command[0] in _PROBES
    if is_probe or _is_mock(wrapped) or (session := registry.current_session()) is None:
        return wrapped(*args, **kwargs)
    if len(args) > (at := variables_at):
        return wrapped(*args[:at], child_environment(session, args[at]), *args[at + 1 :], **kwargs)
    return wrapped(*args, **kwargs | {"env": child_environment(session, kwargs.get("env"))})


programs.wrap("subprocess", "Popen.__init__")(partial(_start, command_at=0, variables_at=10))
# pexpect, sh and gevent fork and exec by themselves.
programs.wrap("os", "execve", "posix_spawn", "posix_spawnp", optional=True)(
    partial(_start, command_at=1, variables_at=2)
)
programs.wrap("uvloop", "Loop.subprocess_exec", "Loop.subprocess_shell")(
    partial(_start, command_at=1, variables_at=_BY_KEYWORD)
)


@programs.wrap("os", "execv")
def _execv(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    if _is_mock(wrapped) or os.name == "nt":  # where execve is known to crash
        return wrapped(*args, **kwargs)
    return os.execve(args[0], args[1], os.environ)


@programs.wrap("os", "system")
def _system(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """It takes no environment, and the process's own is also that of other threads' commands."""
    if _is_mock(wrapped) or (session := registry.current_session()) is None:
        return wrapped(*args, **kwargs)
    command = args[0] if args else kwargs["command"]
    if os.name == "nt":
        return subprocess.call(command, shell=True)
    added = child_environment(session, {"PYTHONPATH": os.environ.get("PYTHONPATH", "")})
    return wrapped(f"export {shlex.join(map('='.join, added.items()))}; {os.fsdecode(command)}")
