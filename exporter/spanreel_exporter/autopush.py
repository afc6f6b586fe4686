"""The option `auto_push`. It uploads from a child process, where the application's hooks can't see it."""

import hashlib
import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from spanreel_exporter.store import Store, modified
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.timing import now_s

_PAUSE_SECONDS = 60
_BACKGROUND_SECONDS = 300
_CLOCK_SLACK_SECONDS = 2  # some file systems round times down
_CHILD = """
import json, sys
sys.path[:], files, url = json.load(sys.stdin)
from spanreel_exporter.push import push
try:
    push(files, url)
except Exception as error:
    sys.exit(str(error))
"""


def push_new_files(store: Store, url: str, timeout: float | None) -> bool:
    """Whether it pushed. With no `timeout`, it leaves a pause after any try, and waits for no other push."""
    pushed = _mark(store, url)
    tried = pushed.with_suffix(".tried")
    if timeout is None and now_s() < modified(tried) + _PAUSE_SECONDS:
        return False
    with suppress(Timeout), FileLock(pushed.with_suffix(".lock"), timeout=timeout or 0):
        started = now_s() - _CLOCK_SLACK_SECONDS
        if files := [str(file) for file in store.files() if awaits_push(store, file)]:
            tried.touch()
            _run_child(files, url, _BACKGROUND_SECONDS if timeout is None else timeout)
            pushed.touch()
            os.utime(pushed, (started, started))
            return True
    return False


def awaits_push(store: Store, file: Path) -> bool:
    url = store.options.auto_push
    return bool(url and modified(file) >= modified(_mark(store, url)))


def _mark(store: Store, url: str) -> Path:
    """Files that are older than this one have been pushed."""
    return store.spool_folder / f"pushed-{hashlib.sha256(os.fsencode(url)).hexdigest()[:16]}"


def _python() -> str:
    """Where a server embeds Python, as uWSGI does, `sys.executable` is that server."""
    installed = Path(sys.exec_prefix, "bin", f"python{sys.version_info.major}.{sys.version_info.minor}")
    is_embedded = "python" not in Path(sys.executable).name.lower() and installed.exists()
    return str(installed) if is_embedded else sys.executable


def _run_child(files: list[str], url: str, timeout: float) -> None:
    try:
        # -I keeps a launcher's sitecustomize out: it would give the child an exporter, which would push too.
        child = subprocess.run(
            [_python(), "-I", "-c", _CHILD],
            input=json.dumps([list(map(str, sys.path)), files, url]).encode(),
            capture_output=True,
            timeout=timeout,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise SpanreelError(f"{url} took more than {timeout:.0f} seconds.") from None
    if child.returncode:
        raise SpanreelError(child.stderr.decode(errors="replace").strip()[-1000:])
