"""Atomic replacement, taking turns on a file, and the private parts of `.spanreel/`."""

import errno
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from spanreel_instrumentation.errors import TraceFileError
from spanreel_instrumentation.ids import new_id
from spanreel_instrumentation.timing import now_s

LOCAL_STORE = Path(".spanreel")
_DRAFT_PREFIX = ".spanreel-draft-"
_DEVICE_FOLDERS = (Path("/dev"), Path("/dev/fd"))
_STALE_SECONDS = 3600
_WAITS_FOR_READERS = 200 if os.name == "nt" else 0  # Windows replaces no file that is open


def private_folder(folder: Path) -> Path:
    """Makes a folder that is owner-only and ignores itself in git. One that exists is left as it is."""
    try:
        folder.mkdir(0o700, parents=True)
    except FileExistsError:
        return folder
    (folder / ".gitignore").write_text("*\n", "utf-8")
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write. It takes the place of `path` if the block ends well, and is removed if not.

    A pipe or a device gets its content instead.
    """
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    if _is_a_stream(path):
        with tempfile.TemporaryDirectory() as folder:
            yield (draft := Path(folder, "draft"))
            with draft.open("rb") as written, path.open("ab") as stream:
                shutil.copyfileobj(written, stream)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    _clear_stale_drafts(path.parent)
    draft = path.with_name(f"{_DRAFT_PREFIX}{new_id()}.tmp")
    try:
        yield draft
        put_in_place(draft, path)
    finally:
        for leftover in (draft, Path(f"{draft}.wal")):  # DuckDB leaves its log on a full disk
            leftover.unlink(missing_ok=True)


def _is_a_stream(path: Path) -> bool:
    """Root could replace even /dev/null. /dev/stdout is a link, which may lead to a plain file."""
    return path.is_char_device() or path.is_fifo() or (path.is_symlink() and path.parent in _DEVICE_FOLDERS)


@contextmanager
def taking_turns(path: Path) -> Iterator[None]:
    """For reading a file, adding to it and replacing it as one step.

    The lock is beside the file, as that is the one place that all its writers agree on.
    """
    from filelock import FileLock

    lock_file = path.absolute().with_name(f".{path.name}.lock")
    try:
        taken = FileLock(lock_file).acquire()
    except OSError as error:
        raise TraceFileError(f"Can't write {path}, for lack of a lock beside it: {error}") from None
    with taken:
        try:
            yield
        finally:
            with suppress(OSError):
                lock_file.unlink()


def put_in_place(draft: Path, path: Path) -> None:
    """The draft gets the mode of the file that it replaces, if there is one."""
    with draft.open("r+b") as written:
        os.fsync(written.fileno())
    with suppress(OSError):  # as in `make_private`
        shutil.copymode(path, draft)
    for _ in range(_WAITS_FOR_READERS):
        with suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(0.01)
    draft.replace(path)


def make_private(path: Path) -> None:
    with suppress(OSError):  # a network share or a mounted bucket may have fixed modes
        path.chmod(0o600)


def _clear_stale_drafts(folder: Path) -> None:
    """A killed process leaves its draft. A recent one may be that of a process that is still writing."""
    for draft in folder.glob(f"{_DRAFT_PREFIX}*.tmp*"):
        with suppress(OSError):
            if draft.stat().st_mtime < now_s() - _STALE_SECONDS:
                draft.unlink()
