"""What another thread, or a finalizer, may do at the worst moment."""

import os
import sys
import threading
import time
from pathlib import Path

import pytest
import time_machine

import spanreel
from spanreel_exporter.spool import Spool
from spanreel_instrumentation import settings
from spanreel_replayer.clock import skip_sleep
from spanreel_replayer.ledger import Ledger
from spanreel_replayer.programs import child_environment


def test_a_thread_that_is_reading_the_clock_as_it_is_given_back_gets_the_time():
    with skip_sleep():
        read_ns = time_machine.traveller_stack[-1].time_ns
    assert read_ns() / 1e9 == pytest.approx(time.time(), abs=60)


def test_switching_an_instrumentor_fails_no_call_in_another_thread(request):
    def switch():
        while not done.is_set():
            settings.cover(bool, own)
            settings.cover(bool, None)

    done, own, interval = threading.Event(), settings.process_settings(), sys.getswitchinterval()
    (thread := threading.Thread(target=switch)).start()
    for undo in (thread.join, done.set, lambda: sys.setswitchinterval(interval)):
        request.addfinalizer(undo)
    sys.setswitchinterval(1e-6)
    assert all(settings.process_settings() is own for _ in range(100_000))


def test_a_finalizer_may_count_while_the_ledger_gives_its_file_back():
    ours, log = Ledger(), Path("ledger.log")
    ours.share(log)
    theirs = Ledger(log)

    def release_then_finalize():
        del ours._file_lock.release
        with ours:  # which must not take the file again
            assert ours._file_lock.lock_counter == 1
        ours._file_lock.release()
        with theirs:
            theirs.note("errors", "another process's")
        with ours:
            ours.count("max_tokens", 7)

    with ours:
        ours._file_lock.release = release_then_finalize
    for ledger in (ours, theirs):
        with ledger:
            assert (ledger.counters["max_tokens"], ledger.notes["errors"]) == (7, ["another process's"])


def test_a_spool_is_not_closed_under_a_write_and_takes_none_afterwards():
    spool, file = Spool(Path("a.spool")), Path("a.spool")
    closer = threading.Thread(target=spool.close)
    with spool._lock:  # as a write holds it
        closer.start()
        closer.join(0.05)
        spool.append(b"late\n")
    closer.join()
    with pytest.raises(OSError, match="closed"):
        spool.append(b"too late\n")
    assert file.read_bytes().endswith(b"}\nlate\n")


def test_a_variable_may_vanish_while_a_childs_environment_is_made(monkeypatch):
    names = type(os.environ).__iter__
    with spanreel.session("run.jsonl") as run, monkeypatch.context() as patch:
        patch.setattr(type(os.environ), "__iter__", lambda self: iter([*names(self), "GONE"]))
        assert child_environment(run.director).keys() & {"GONE", "PATH"} == {"PATH"}
