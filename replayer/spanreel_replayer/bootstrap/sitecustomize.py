"""Runs first in each Python child of a session, from PYTHONPATH, and joins it to that session.

The child may be another Python, so this uses the standard library alone and old syntax.
"""

import atexit
import gc
import importlib.util
import os
import sys


def _join(ticket: str) -> None:
    if os.environ.get("SPANREEL_PARENT_PYTHON") == sys.implementation.cache_tag:
        lent = os.environ["SPANREEL_PARENT_PATH"].split(os.pathsep)
        if importlib.util.find_spec("spanreel_replayer") is None:
            sys.path.extend(path for path in lent if path not in sys.path)
    # All that is loaded here lasts as long as the process, so looking for garbage in it is wasted time.
    gc.disable()
    try:
        from spanreel_replayer.children import inherit

        inherit(ticket)
        if os.environ.get("SPANREEL_LAUNCHED"):
            from spanreel_replayer.launcher.uncaught import report_uncaught

            report_uncaught()
    except Exception as error:
        problem = f"{sys.executable} can't join the Spanreel session ({error!r})"
        if os.environ.get("SPANREEL_PARENT_OFFLINE"):
            sys.addaudithook(lambda event, details: _refuse(problem, event, details))
        else:
            print(f"{problem}, so its calls are not recorded.", file=sys.stderr)
    gc.freeze()
    atexit.register(gc.unfreeze)  # or a file that the script leaves open would never be flushed
    gc.enable()


def _join_as_the_program_starts(ticket: str) -> None:
    """From 3.15, Python does not count as initialised while `site` runs, and pydantic's core panics at that.

    A program that embeds Python reports no start, so it joins at its first socket.
    """
    waiting = [ticket]

    def hook(event: str, _: "tuple[object, ...]") -> None:
        if waiting and event.startswith(("cpython.run_", "socket.")):
            _join(waiting.pop())

    sys.addaudithook(hook)


def _refuse(problem: str, event: str, details: "tuple[object, ...]") -> None:
    if event == "socket.getaddrinfo" or (event == "socket.connect" and isinstance(details[1], tuple)):
        raise SystemExit(f"{problem}, so it may not connect during replay.")


def _run_the_shadowed_one() -> None:
    here, path, this = os.path.dirname(__file__), sys.path[:], sys.modules.pop(__name__)  # noqa: PTH120
    sys.path[:] = [entry for entry in path if entry != here]
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    if os.environ.get("SPANREEL_SESSION"):
        join = _join if sys.version_info < (3, 15) else _join_as_the_program_starts
        join(os.environ["SPANREEL_SESSION"])
    _run_the_shadowed_one()
