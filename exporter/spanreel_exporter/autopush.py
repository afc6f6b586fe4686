"""The option `auto_push`. It uploads from a child process, where the application's hooks can't see it."""

import hashlib
import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from spanreel_exporter.files import replacing
from spanreel_exporter.store import Store, modified
from spanreel_instrumentation.errors import SpanreelError, logger
from spanreel_instrumentation.timing import now_s

_PAUSE_SECONDS = 60
_BACKGROUND_SECONDS = 300
_CLOCK_SLACK_SECONDS = 2  # some file systems round times down
_FILES_AT_ONCE = 8
_CHILD = """
import json, sys
sys.path[:], *arguments = json.load(sys.stdin)
from spanreel_exporter.autopush import push_in_turn
try:
    push_in_turn(*arguments)
except Exception as error:
    sys.exit(str(error))
"""


def push_new_files(store: Store, url: str, timeout: float | None) -> bool:
    """Whether it had its turn. With no `timeout`, it pauses after any try, and waits for no other push."""
    pushed = _mark(store, url)
    tried = pushed.with_suffix(".tried")
    if timeout is None and now_s() < modified(tried) + _PAUSE_SECONDS:
        return False
    with suppress(Timeout), FileLock(pushed.with_suffix(".lock"), timeout=timeout or 0):
        started = now_s() - _CLOCK_SLACK_SECONDS
        if files := sorted((modified(file), str(file)) for file in store.files() if awaits_push(store, file)):
            tried.touch()
            arguments = [files, store.lake_url, str(pushed), started]
            _run_child(arguments, url, _BACKGROUND_SECONDS if timeout is None else timeout)
        return True
    return False


def push_in_turn(files: list[tuple[float, str]], url: str, mark: str, started: float) -> None:
    """In the child, oldest first. The mark moves as it goes, in case time runs out."""
    from spanreel_exporter.push import push_found

    unread: list[str] = []
    while files:
        batch, files = files[:_FILES_AT_ONCE], files[_FILES_AT_ONCE:]
        for path, problem in push_found([Path(name) for _, name in batch], url).items():
            unread.append(path.name)
            print(json.dumps(problem), flush=True)
        reached = min(started, files[0][0] - 0.001) if files else started  # a float's time is not exact
        with replacing(Path(mark)) as draft:  # touched in place, it would briefly vouch for every file
            draft.write_bytes(os.fsencode("/".join(unread)))
            os.utime(draft, (reached, reached))


def awaits_push(store: Store, file: Path) -> bool:
    url = store.options.auto_push
    return bool(url and modified(file) >= modified(_mark(store, url))) or was_unread(store, file)


def was_unread(store: Store, file: Path) -> bool:
    """It is tried again, as it may only have been busy."""
    with suppress(FileNotFoundError):
        url = store.options.auto_push
        return bool(url and os.fsencode(file.name) in _mark(store, url).read_bytes().split(b"/"))
    return False


def _mark(store: Store, url: str) -> Path:
    """Files that are older than this one have been pushed, apart from those that it names."""
    return store.spool_folder / f"pushed-{hashlib.sha256(os.fsencode(url)).hexdigest()[:16]}"


def _python() -> str:
    """Where a server embeds Python, as uWSGI does, `sys.executable` is that server."""
    installed = Path(sys.exec_prefix, "bin", f"python{sys.version_info.major}.{sys.version_info.minor}")
    is_embedded = "python" not in Path(sys.executable).name.lower() and installed.exists()
    return str(installed) if is_embedded else sys.executable


def _run_child(arguments: list[object], url: str, timeout: float) -> None:
    try:
        # -I keeps a launcher's sitecustomize out: it would give the child an exporter, which would push too.
        child = subprocess.run(
            [_python(), "-I", "-c", _CHILD],
            input=json.dumps([list(map(str, sys.path)), *arguments]).encode(),
            capture_output=True,
            timeout=timeout,
            check=False,
        )
    except subprocess.TimeoutExpired as stopped:
        _name_skipped(stopped.stdout)
        raise SpanreelError(f"{url} took more than {timeout:.0f} seconds.") from None
    _name_skipped(child.stdout)
    if child.returncode:
        raise SpanreelError(child.stderr.decode(errors="replace").strip()[-1000:])


def _name_skipped(output: bytes | None) -> None:
    for line in (output or b"").splitlines():
        with suppress(ValueError):  # a library may print too
            logger.warning("Spanreel could not push a file, and will try again. %s", json.loads(line))
