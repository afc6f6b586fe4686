"""Stores and recordings under kills, signals, forks, a full disk and huge input."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import duckdb
import pytest

from spanreel.scripted import ScriptedProvider
from spanreel_exporter.exporter import DuckDBSpanExporter
from spanreel_exporter.tracefile import write_spans
from spanreel_instrumentation import attributes as attr
from tests.exporter.stores import ROOT, call, names, noise, run_python, spools, start_python, stored
from tests.support.capped import capped

SEED = os.environ.get("SPANREEL_TEST_SEED", "0")


def run(*command, **settings):
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(list(map(str, command)), env=variables, capture_output=True, text=True, **settings)


@pytest.mark.parametrize(
    ("job", "kills"),
    [
        ("export:traces", 40),
        ("export:x.duckdb", 25),
        ("export:x.jsonl", 15),
        ("record", 30),
        ("rerecord", 50),
        ("import:x.duckdb", 25),
        ("import:x.jsonl", 15),
    ],
)
def test_a_kill_at_any_point_loses_no_finished_call_and_damages_no_file(job, kills):
    with ScriptedProvider() as provider:
        done = run(sys.executable, "-m", "tests.real.kills", job, kills, SEED, provider.url)
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout)["killed"] == kills


def test_a_fork_during_a_write_harms_neither_side():
    _, err = run_python("""
        import threading
        from spanreel_exporter.tracefile import write_spans
        exporter, rounds, stop = DuckDBSpanExporter("traces"), [], threading.Event()

        def keep_writing():
            while not stop.is_set():
                exporter.store(span := call(1000 + len(rounds)))
                write_spans(Path("parent.duckdb"), [span])
                assert exporter.force_flush()
                rounds.append(span.name)

        (busy := threading.Thread(target=keep_writing)).start()
        for number in range(8):
            time.sleep(0.013 * number)
            if not (pid := os.fork()):
                exporter.store(call(number))
                write_spans(Path("child.duckdb"), [call(number)])
                sys.exit()
            assert os.waitpid(pid, 0)[1] == 0 and names("child.duckdb") == [f"call {number}"]
        stop.set(), busy.join()
        assert names("parent.duckdb") == rounds[-1:]
        assert set(names("traces")) == {*rounds, *(f"call {number}" for number in range(8))}
    """)
    assert "Traceback" not in err and "Spanreel" not in err


@pytest.mark.parametrize("work", ["exporter.force_flush()", "write_spans(Path('a.duckdb'), [call(0)])"])
def test_a_fork_while_duckdb_is_imported_does_not_hang_the_child(work):
    run_python(f"""
        import faulthandler, threading
        from spanreel_exporter.tracefile import write_spans
        (exporter := DuckDBSpanExporter("traces")).store(call(0))
        assert "duckdb" not in sys.modules
        (busy := threading.Thread(target=lambda: {work})).start()
        while "duckdb" not in sys.modules:
            time.sleep(0.001)
        if not (pid := os.fork()):
            faulthandler.dump_traceback_later(20, exit=True)
            exporter.store(call(1))
            write_spans(Path("child.duckdb"), [call(1)])
            sys.exit()
        assert os.waitpid(pid, 0)[1] == 0
    """)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_loses_nothing(number):
    code = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        DuckDBSpanExporter("traces").store(call(0))
        print(flush=True), time.sleep(60)
    """
    with start_python(code, stderr=subprocess.DEVNULL) as application:
        application.stdout.readline()
        application.send_signal(number)
    assert bool(spools()) == (number == signal.SIGTERM)  # which skips Python's exit handlers
    DuckDBSpanExporter("traces").shutdown()
    assert names("traces") == ["call 0"]


@pytest.fixture
def on_a_small_disk(bwrap, tmp_path):
    """Runs Python code in a folder that holds 16 MiB. It can call `fill(free_bytes)` and `make_room()`."""
    head = """
        import json, shutil
        from tests.exporter.stores import *
        os.chdir("disk")
        fill = lambda free: Path("ballast").write_bytes(bytes(shutil.disk_usage(".").free - free))
        make_room = Path("ballast").unlink
    """
    (tmp_path / "disk").mkdir()
    sandbox = [bwrap, "--dev-bind", "/", "/", "--size", 16 << 20, "--tmpfs", tmp_path / "disk"]

    def run_code(code, *arguments):
        done = run(*sandbox, sys.executable, "-c", textwrap.dedent(head) + textwrap.dedent(code), *arguments)
        if done.stderr.startswith("bwrap:"):
            pytest.skip(done.stderr)
        assert done.returncode == 0, done.stderr
        return done

    return run_code


def test_a_full_disk_never_breaks_the_application_and_every_loss_is_counted(on_a_small_disk):
    done = on_a_small_disk("""
        fill(1_800_000)
        writer = writer_for("traces", {"memory_bytes": 1_000_000})
        write(writer, *(call(number, noise(10_000)) for number in range(500)))
        assert not writer.flush(5)
        make_room()
        writer.close()
        print(json.dumps([len(stored("traces")), writer.lost, len(spools())]))
    """)
    kept, lost, left = json.loads(done.stdout)
    assert (kept + lost, left) == (500, 0)
    assert kept > 200 and lost > 0
    assert "No space left" in done.stderr and f"lost {lost} spans in all" in done.stderr


def test_a_full_disk_is_named_and_leaves_the_earlier_recording(on_a_small_disk):
    code = """
        import openai, pytest, spanreel
        from spanreel_exporter.importing import import_files
        client = openai.OpenAI(base_url=sys.argv[1], api_key="dummy", max_retries=0)

        def record(path, text):
            with spanreel.session(path, mode="record"):
                messages = [{"role": "user", "content": text}]
                reply = client.chat.completions.create(model="m", messages=messages)
                print(reply.choices[0].message.content == f"echo: {text}")

        record("../other.jsonl", noise(100_000))
        for path in (Path("x.duckdb"), Path("x.jsonl")):
            record(path, "first")
            before = path.read_bytes()
            for free in (0, 40_960, 143_360):
                fill(free)
                with pytest.raises(spanreel.SpanreelError, match="No space left"):
                    record(path, noise(100_000))
                with pytest.raises(spanreel.SpanreelError, match="No space left"):
                    import_files([Path("../other.jsonl")], path, load_options())
                assert path.read_bytes() == before and not list(Path().glob("*.tmp*"))
                make_room()
    """
    with ScriptedProvider() as provider:
        assert on_a_small_disk(code, f"{provider.url}/v1").stdout.split() == ["True"] * 9


def test_a_50_mb_payload():
    exporter = DuckDBSpanExporter("traces")
    spans = [call(0), call(1, noise(50_000_000)), call(2)]
    for span in spans:
        exporter.store(span)
    exporter.shutdown()
    found = {span.name: hash(span.attributes[attr.REQUEST_BODY]) for span in stored("traces")}
    assert found == {span.name: hash(span.attributes[attr.REQUEST_BODY]) for span in spans}


def test_values_that_unpack_to_more_than_the_memory_are_refused():
    write_spans(Path("x.duckdb"), [call(0)])
    with duckdb.connect("x.duckdb") as connection:  # one emoji makes Python take four bytes a letter
        connection.execute("""UPDATE spans SET payloads = '"😀' || repeat('x', 210_000_000) || '"'""")
    done = run(*capped("show", "x.duckdb", "--show-payloads"))
    assert (done.returncode, "more than fits in memory" in done.stderr) == (2, True), done.stderr
