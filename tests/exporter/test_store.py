"""A folder store in a long-running service."""

import os
import shutil
import threading
import time
from contextlib import chdir
from pathlib import Path

import pytest

from spanreel_exporter import writer as writing
from spanreel_exporter.autopush import awaits_push
from spanreel_exporter.lake import open_lake
from spanreel_exporter.tracefile import write_spans
from spanreel_instrumentation import attributes as attr
from tests.exporter.stores import (
    call,
    eventually,
    names,
    noise,
    run_python,
    spools,
    start_python,
    stored,
    write,
    writer_for,
)
from tests.support.systems import IS_POSIX, posix_only


def files():
    return sorted(Path("traces").glob("*.duckdb"))


def run(*spans, limits=None, **options):
    writer = writer_for("traces", limits, **options)
    write(writer, *spans)
    writer.close()
    return writer


def test_a_store_rotates_by_size_in_the_background():
    writer = writer_for("traces", {"batch_bytes": 50_000})
    write(writer, *(call(number, "x" * 10_000) for number in range(13)))
    eventually(lambda: len(files()) >= 3)
    writer.close()
    assert len(stored("traces")) == 13
    assert all(segment.text_bytes <= 50_000 for segment in writer.store.segments())


def test_an_idle_service_still_compacts():
    writer = writer_for("traces", {"spool_seconds": 0.05})
    write(writer, call(0))
    eventually(lambda: not spools())
    assert names("traces") == ["call 0"]
    writer.close()


def test_small_files_are_merged_until_they_are_a_day_old():
    for number in range(3):
        run(call(number))
    [merged] = files()
    merged.rename(merged.with_name("20200101" + merged.name[8:]))
    run(call(3))
    assert len(files()) == 2
    assert len(stored("traces")) == 4


def test_a_damaged_file_is_not_merged():
    run(call(0, noise(400_000)))
    [file] = files()
    rotten = file.read_bytes()[:100_000] + bytes(10) + file.read_bytes()[100_010:]
    file.write_bytes(rotten)
    run(call(1))
    assert file.read_bytes() == rotten
    file.unlink()
    assert names("traces") == ["call 1"]


@pytest.mark.parametrize(("options", "kept"), [({}, [0, 1]), ({"retention": "7d"}, [1])])
def test_only_retention_deletes_old_files_and_only_its_own(options, kept):
    run(call(0))
    mine = shutil.copy(*files(), "traces/mine.duckdb")
    for file in files():
        os.utime(file, (time.time() - 8 * 86400,) * 2)
    run(call(1), **options)
    Path(mine).unlink()
    assert names("traces") == [f"call {number}" for number in kept]


def test_max_store_size_deletes_the_oldest():
    writer = writer_for("traces", max_store_size="1MB")
    for number in range(12):
        write(writer, call(number, noise(200_000)))
        assert writer.flush(30)
        assert sum(file.stat().st_size for file in files()) <= 1_000_000
    writer.close()
    kept = [span.name for span in sorted(stored("traces"), key=lambda span: span.start_ns)]
    assert 3 <= len(kept) < 12
    assert kept == [f"call {number}" for number in range(12 - len(kept), 12)]


def test_the_newest_file_stays_whatever_its_size():
    writer = writer_for("traces", max_store_size="1MB")
    write(writer, call(0, noise(3_000_000)))
    writer.close()
    assert names("traces") == ["call 0"]


def test_a_large_store_stops_storing_payloads_and_deletes_nothing(caplog):
    for number in range(2):
        run(call(number), limits={"payload_bytes": 1000})
    assert [attr.REQUEST_BODY in span.attributes for span in stored("traces")] == [True, False]
    assert "without payloads" in caplog.text


def test_a_span_past_the_size_limit_loses_only_its_payloads(monkeypatch, caplog):
    monkeypatch.setattr(writing, "MAX_LINE_BYTES", 2000)
    run(call(0, "x" * 3000))
    assert [span.attributes.keys() & attr.PAYLOADS for span in stored("traces")] == [set()]
    assert "without its payloads" in caplog.text


def test_spans_wait_within_bounds_while_the_file_is_locked(caplog):
    writer = writer_for("x.duckdb", {"batch_bytes": 5000, "waiting_bytes": 20_000, "memory_bytes": 10_000})
    write(writer, call(0))
    writer.flush(30)
    code = "import duckdb; held = duckdb.connect('x.duckdb'); print(flush=True); sys.stdin.read()"
    with start_python(code, stdin=-1) as other:
        other.stdout.readline()
        write(writer, *(call(number, "x" * 1000) for number in range(1, 100)))
        assert not writer.flush(30)
        assert sum(spool.stat().st_size for spool in spools()) < 25_000
        assert ("open for writing in another program" if IS_POSIX else "Cannot open file") in caplog.text
    writer.close()
    assert 60 < writer.lost < 90
    assert len(stored("x.duckdb")) == 100 - writer.lost
    assert f"lost {writer.lost} spans in all" in caplog.text


def test_a_failed_write_tears_no_line_and_loses_nothing():
    pytest.importorskip("resource")
    _, err = run_python("""
        from resource import *
        exporter = DuckDBSpanExporter("traces")
        setrlimit(RLIMIT_FSIZE, (5000, RLIM_INFINITY))
        for number in range(20):
            exporter.store(call(number, "x" * 1000))
        assert not exporter.force_flush()
        setrlimit(RLIMIT_FSIZE, (RLIM_INFINITY, RLIM_INFINITY))
    """)
    assert "spans wait in memory" in err
    assert len(stored("traces")) == 20
    assert not spools()


@pytest.mark.parametrize("has_open_spool", [False, pytest.param(True, marks=posix_only)])
def test_a_store_that_is_deleted_under_a_running_service_comes_back(has_open_spool):
    writer = writer_for("traces")
    write(writer, call(0), call(2))
    if not has_open_spool:
        writer.flush(30)
    shutil.rmtree("traces")
    time.sleep(0.01)
    write(writer, call(1))
    writer.close()
    assert names("traces") == ["call 1"]


def test_auto_push_warns_when_it_fails_and_catches_up_later(caplog):
    Path("lake").write_text("in the way")
    run(call(0), auto_push="lake")
    assert "could not push" in caplog.text
    assert "Traceback" not in caplog.text
    Path("lake").unlink()
    run(auto_push="lake")
    assert len(open_lake("lake").parts()) == 1


@pytest.mark.parametrize("is_lake_back", [True, False])
def test_a_file_gets_a_last_push_before_it_is_deleted(caplog, is_lake_back):
    run(call(0))
    os.utime(*files(), (time.time() - 8 * 86400,) * 2)
    if not is_lake_back:
        Path("lake").write_text("in the way")
    run(auto_push="lake", retention="7d")
    assert files() == []
    assert ("which it could not push" in caplog.text) != is_lake_back
    assert len(list(Path().glob("lake/*/*.parquet"))) == is_lake_back


def daily_files(count):
    Path("traces").mkdir()
    for number in range(count):
        when = time.time() - (count - number) * 86400
        path = Path(f"traces/{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(when))}-500-{number:08x}.duckdb")
        write_spans(path, [call(number, start_ns=int(when * 1e9))])
        os.utime(path, (when, when))
    return files()


def test_a_push_that_fails_midway_keeps_its_progress():
    last = daily_files(10)[-1]
    Path("lake").mkdir()
    Path("lake", f"date={time.strftime('%Y-%m-%d', time.gmtime(last.stat().st_mtime))}").write_text(
        "in the way"
    )
    writer = writer_for("traces", auto_push="lake")
    writer.store.create()
    assert not writer.flush(30)
    assert [awaits_push(writer.store, file) for file in files()] == [False] * 8 + [True] * 2


@pytest.mark.parametrize("damage", ["cut", "inside"])
def test_a_file_that_cannot_be_read_holds_up_no_other_and_is_tried_again(caplog, damage):
    bad = daily_files(3)[1]
    times = (bad.stat().st_mtime,) * 2
    write_spans(bad, [call(9 + n, noise(20_000), int(times[0] * 1e9)) for n in range(100)])
    sound, writer = bad.read_bytes(), writer_for("traces", auto_push="lake")
    middle = len(sound) // 2
    writer.store.create()
    for content, parts in (
        (sound[:middle] + (damage == "inside") * (b"x" * 99 + sound[middle + 99 :]), 2),
        (sound, 3),
    ):
        bad.write_bytes(content)
        os.utime(bad, times)
        writer.flush(30)
        assert len(open_lake("lake").parts()) == parts
    assert [bad.name in message for message in caplog.messages] == [True]


def test_a_lake_s_folder_does_not_follow_the_working_folder():
    writer = writer_for("traces", auto_push="lake")
    write(writer, call(0))
    Path("elsewhere").mkdir()
    with chdir("elsewhere"):
        writer.close()
    assert len(open_lake("lake").parts()) == 1


def test_a_push_that_stalls_holds_up_no_compaction_and_is_named_at_exit(monkeypatch, caplog):
    stalled, released = threading.Event(), threading.Event()
    monkeypatch.setattr(
        "spanreel_exporter.autopush._run_child", lambda *_: (stalled.set(), released.wait(60))
    )
    writer = writer_for("traces", auto_push="lake")
    try:
        for number in range(2):
            write(writer, call(number))
            writer.compact_soon()
            eventually(lambda: stalled.is_set() and not spools())
        assert not writer.flush(0.1) and "another push is under way" in caplog.text
    finally:
        released.set()
        writer.close()
