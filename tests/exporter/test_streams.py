"""Pipes and devices where a file is expected."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import spanreel
from spanreel_exporter import files
from tests.support.systems import posix_only

pytestmark = posix_only


def write(path, content):
    with files.replacing(path) as draft:
        draft.write_bytes(content)


def test_a_pipe_is_written_to_and_not_replaced():
    os.mkfifo(pipe := Path("report.json"))
    with ThreadPoolExecutor(1) as pool:
        read = pool.submit(pipe.read_bytes)
        write(pipe, b"report")
        assert (pipe.is_fifo(), read.result()) == (True, b"report")


def test_a_device_stays_one():
    try:
        os.mknod("null", stat.S_IFCHR | 0o600, Path(os.devnull).stat().st_rdev)
        Path("null").write_bytes(b"")
    except PermissionError:
        pytest.skip("this user or folder can't have a device")
    write(Path("null"), b"report")
    assert Path("null").is_char_device()


def test_a_link_like_stdouts_is_added_to_and_any_other_is_replaced(monkeypatch):
    Path("dev").mkdir()
    monkeypatch.setattr(files, "_DEVICE_FOLDERS", [Path("dev")])
    Path("log").write_bytes(b"earlier, ")
    for link in (Path("dev/stdout"), Path("recording")):
        link.symlink_to(Path("log").absolute())
        write(link, b"report")
    assert (Path("dev/stdout").is_symlink(), Path("recording").is_symlink()) == (True, False)
    assert Path("log").read_bytes() == b"earlier, report"


def test_a_pipe_to_read_traces_from_is_not_called_empty():
    os.mkfifo("traces.jsonl")
    with pytest.raises(spanreel.SpanreelError, match="is not a regular file"):
        spanreel.connect("traces.jsonl")
