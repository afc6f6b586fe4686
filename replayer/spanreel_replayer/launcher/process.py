"""Runs a command as a member of a session, and passes signals on to it."""

import io
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal

from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.options import Options
from spanreel_replayer.fork import is_fork
from spanreel_replayer.launcher import sandbox
from spanreel_replayer.launcher.commands import Command
from spanreel_replayer.programs import child_environment
from spanreel_replayer.session import Session

_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT")
_KEPT_OUTPUT_BYTES = 20_000
_POLL_S = 0.1
_starting = threading.Lock()
_running: set["_Child"] = set()


@dataclass(frozen=True)
class Launch:
    """How a command is run."""

    sandbox: bool = False
    output: Literal["show", "stderr", "capture"] = "show"
    """Where its standard output goes. `capture` takes its standard error too, and gives it no input."""
    timeout_s: float | None = None
    log: Path | None = None
    """Where captured output is written as it comes."""
    stop: threading.Event | None = None
    """Setting it kills the command, and then no recording is replaced."""
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Finished:
    exit_code: int
    """128 and the signal's number for a command that a signal ended, as in a shell."""
    killed: str | None
    """Why, if it was the launcher that ended it."""
    output: str


@dataclass(eq=False)
class _Child:
    process: "subprocess.Popen[bytes]"
    pid: int
    """The command's own, also in a sandbox."""
    has_own_group: bool

    def send(self, number: int) -> None:
        with suppress(OSError):
            if self.has_own_group and self.pid == self.process.pid:
                os.killpg(self.pid, number)
            elif self.has_own_group or signal.Signals(number).name not in _FROM_THE_KEYBOARD:
                os.kill(self.pid, number)  # a terminal sends those to the whole group by itself

    def kill(self) -> None:
        with suppress(OSError):
            os.killpg(self.process.pid, signal.SIGKILL) if self.has_own_group else self.process.kill()
        self.process.wait()


@contextmanager
def passing_signals() -> Iterator[list[int]]:
    """Signals go to the running commands instead of ending this process. Yields those that have come."""
    received: list[int] = []

    def pass_on(number: int, _: object) -> None:
        received.append(number)
        for child in list(_running):
            child.send(number)

    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in (getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):  # as under nohup
                    undo.callback(signal.signal, number, signal.signal(number, pass_on))
            # A supervisor may leave this ignored, and every command would then seem to exit with 0.
            if os.name == "posix" and signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN:
                undo.callback(signal.signal, signal.SIGCHLD, signal.signal(signal.SIGCHLD, signal.SIG_DFL))
        yield received


def run(
    session: Session, command: Command, launch: Launch, notes: Mapping[str, Any], received: list[int]
) -> Finished:
    """Leaves the session stopped, for the caller to conclude. `received` is from `passing_signals`."""
    check(command, launch, session.options)
    with ExitStack() as stack:
        streams: dict[str, Any] = {"stdout": 2} if launch.output == "stderr" else {}
        captured: Any = None
        if launch.output == "capture":
            opening = partial(launch.log.open, "w+b") if launch.log else tempfile.TemporaryFile
            captured = stack.enter_context(opening())
            streams = {"stdin": subprocess.DEVNULL, "stdout": captured, "stderr": captured}
        scratch = None
        if launch.sandbox:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="spanreel-scratch-"))
        # This process makes none of the calls, so the session's patches stay only until the child has begun.
        with _starting:
            session.open()
            try:
                with session.director.ledger as ledger:
                    for topic, note in notes.items():
                        if note is not None:
                            ledger.note(topic, note)
                child = _start(session, command, launch, scratch, streams)
            except OSError as error:
                session.director.journal.remove()
                raise SpanreelError(f"Can't run {command.arguments[0]}: {error.strerror}.") from None
            finally:
                session.stop()
        if session.director.keeps_tools and session.path.suffix == ".duckdb":
            stack.callback(_start_duckdb().join)
        killed = _wait(child, launch, received)
        code = child.process.returncode
        return Finished(128 - code if code < 0 else code, killed, _tail(captured) if captured else "")


def calls_live(options: Options) -> bool:
    return is_fork(options) or bool(options.live) or options.mode == "extend"


def check(command: Command, launch: Launch, options: Options) -> None:
    if launch.sandbox and calls_live(options):
        raise SpanreelError("A sandbox has no network, so it can't go with a fork, --live or mode extend.")
    if launch.sandbox and (reason := sandbox.unavailable()):
        raise SpanreelError(f"Can't replay in a sandbox: {reason}. Nothing was run.")
    if not command.folder.is_dir():
        raise SpanreelError(f"The command's folder, {command.folder}, does not exist.")
    program = command.arguments[0]
    if not shutil.which(program if Path(program).name == program else command.folder.absolute() / program):
        hint = f" For a script, try: python {program}" if program.endswith(".py") else ""
        if " " in program or "=" in program:
            hint = " No shell reads the command. For one, use: sh -c 'COMMAND'"
        raise SpanreelError(f"Can't run {program}: there is no such program, or it is not executable.{hint}")


def _start(
    session: Session, command: Command, launch: Launch, scratch: str | None, streams: dict[str, Any]
) -> _Child:
    sys.stdout.flush()
    launched = "unattended" if launch.output == "capture" else "1"
    variables = child_environment(session.director) | {"SPANREEL_LAUNCHED": launched, **launch.variables}
    if session.director.brief.activity == "replay" and not session.options.live:
        variables["SPANREEL_MODE"] = "replay"  # for sessions that the command opens itself
    if scratch:
        writable = [Path(scratch), session.director.journal.folder]
        variables |= {"TMPDIR": scratch, "SPANREEL_SCRATCH": scratch}
        process, pid = sandbox.start(
            command.arguments, writable, cwd=command.folder, env=variables, **streams
        )
        return _Child(process, pid, True)
    # With a group of its own, a signal reaches all that a shell or make has started, and only once.
    apart = os.name == "posix" and (launch.output == "capture" or not _has_terminal())
    process = subprocess.Popen(
        command.arguments,
        cwd=command.folder,
        env=variables,
        start_new_session=apart,
        close_fds=launch.output == "capture",  # a shell opens some for the command, as for <(...)
        **streams,
    )
    return _Child(process, process.pid, apart)


def _start_duckdb() -> threading.Thread:
    """While the command runs, so that saving need not wait for it."""

    def connect() -> None:
        from spanreel_exporter.database import shared_connection

        with shared_connection():
            pass

    thread = threading.Thread(target=connect, daemon=True)
    thread.start()
    return thread


def _has_terminal() -> bool:
    with suppress(OSError), Path("/dev/tty").open("rb"):
        return True
    return False


def _wait(child: _Child, launch: Launch, received: list[int]) -> str | None:
    """Returns why the command was killed, if it was."""
    early, started = received[:], time.monotonic()
    _running.add(child)
    try:
        for number in early:
            child.send(number)
        while True:
            with suppress(subprocess.TimeoutExpired):
                child.process.wait(_POLL_S if launch.timeout_s or launch.stop else None)
                return None
            if launch.stop and launch.stop.is_set():
                return "The command was stopped before it ended."
            if launch.timeout_s and time.monotonic() - started > launch.timeout_s:
                return f"The command was killed at its time limit of {launch.timeout_s:g} s."
    finally:
        _running.discard(child)
        if child.process.returncode is None:
            child.kill()


def _tail(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _KEPT_OUTPUT_BYTES))
    return io.TextIOWrapper(io.BytesIO(file.read()), errors="replace").read()  # as Python wrote it
