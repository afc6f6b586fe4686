from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import duckdb
import pytest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import Link, SpanKind, StatusCode

from spanreel_exporter import twins
from spanreel_exporter.exporter import DuckDBSpanExporter
from spanreel_exporter.intake import from_sdk
from spanreel_exporter.lines import read_lines
from spanreel_exporter.tracefile import read_spans, write_spans
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.sinks import sinks
from tests.exporter.stores import call, names, noise, run_python, spools, start_python, stored, tracer_for
from tests.support.systems import posix_only

every_layout = pytest.mark.parametrize("path", ["traces", "x.duckdb", "x.jsonl"])


@every_layout
def test_any_span_is_stored_whole(path):
    exporter = DuckDBSpanExporter(path)
    tracer = tracer_for(exporter, resource=Resource({"service.name": "shop"}))
    values = {"text": "é", "big": 2**62, "ratio": 0.5, "yes": True, "list": [1, 2]}
    with tracer.start_as_current_span("outer") as outer:
        link = Link(outer.get_span_context(), {"why": "retry"})
        inner = tracer.start_span("inner", kind=SpanKind.CLIENT, links=[link], attributes=values)
        inner.set_attribute("raw", b"\xff\x00")
        inner.add_event("tick", {"n": 1}, timestamp=5)
        inner.set_status(StatusCode.ERROR, "broke")
        inner.end()
    exporter.shutdown()

    parent, span = stored(path)
    assert span.attributes.items() >= (values | {"raw": "/wA="}).items()
    assert (span.name, span.kind, span.status, span.status_message) == ("inner", "client", "error", "broke")
    assert (span.start_ns, span.end_ns) == (inner.start_time, inner.end_time)
    assert (span.trace_id, span.parent_span_id) == (parent.trace_id, parent.span_id)
    assert span.events == [{"name": "tick", "time_ns": 5, "attributes": {"n": 1}}]
    assert span.links == [
        {"trace_id": span.trace_id, "span_id": parent.span_id, "attributes": {"why": "retry"}}
    ]
    assert (span.resource, span.scope) == ({"service.name": "shop"}, {"name": "app", "version": "1.2"})
    assert not spools()


@every_layout
def test_later_runs_add_to_the_store_and_the_fuller_row_wins(path):
    first = call(0)
    for spans in ([first], [first.without_payloads(), call(1).without_payloads()], [call(1), call(2)]):
        exporter = DuckDBSpanExporter(path)
        for span in spans:
            exporter.store(span)
        assert exporter.force_flush()
        exporter.shutdown()
    assert [span.attributes[attr.REQUEST_BODY] for span in stored(path)] == ["hello"] * 3


@every_layout
def test_no_spans_no_file(path):
    exporter = DuckDBSpanExporter(path)
    assert exporter in sinks
    assert exporter.force_flush()
    exporter.shutdown()
    assert exporter not in sinks
    assert exporter.export([]) is SpanExportResult.FAILURE
    assert not list(Path().iterdir())


def host_copy_and_twin(**extra):
    memory = InMemorySpanExporter()
    tracer_for(memory, "spanreel").start_span("chat", attributes={attr.CATEGORY: "llm", **extra}).end()
    [copy] = memory.get_finished_spans()
    return copy, replace(from_sdk(copy), attributes=call(0).attributes)


def test_the_hosts_copy_of_a_stored_call_is_skipped():
    exporter = DuckDBSpanExporter("traces")
    copy, twin = host_copy_and_twin()
    exporter.store(twin)
    exporter.export([copy])
    assert read_spans(*spools()) == [twin]
    exporter.shutdown()


@every_layout
def test_what_the_host_adds_to_its_copy_joins_the_stored_call(path):
    exporter = DuckDBSpanExporter(path)
    copy, twin = host_copy_and_twin(tenant="acme")
    exporter.store(twin)
    exporter.export([copy])
    exporter.shutdown()
    assert [span.attributes for span in stored(path)] == [twin.attributes | {"tenant": "acme"}]


def test_the_hosts_events_links_and_resource_join_the_stored_call():
    exporter, memory = DuckDBSpanExporter("traces"), InMemorySpanExporter()
    tracer = tracer_for(memory, "spanreel", resource=Resource({"service.name": "shop"}))
    span = tracer.start_span("chat", links=[Link(tracer.start_span("cause").get_span_context())])
    span.add_event("known")
    span.add_event("added")
    span.end()
    whole = replace(from_sdk(*memory.get_finished_spans()), attributes=call(0).attributes)
    for less in ({"events": whole.events[:1]}, {"links": []}, {"resource": {}}):
        exporter.store(replace(whole, **less))
        exporter.export(memory.get_finished_spans())
        assert list(read_lines(*spools()))[-1] == whole
    exporter.shutdown()


def test_a_copy_that_comes_after_its_twin_is_forgotten_does_not_replace_it(monkeypatch):
    monkeypatch.setattr(twins, "_MOST_BYTES", 10)
    exporter = DuckDBSpanExporter("traces")
    copy, twin = host_copy_and_twin()
    exporter.store(twin)
    exporter.export([copy])
    assert len(read_spans(*spools())) == 2
    exporter.shutdown()
    assert stored("traces") == [twin]


def test_secrets_are_scrubbed_and_payloads_can_be_left_out():
    key = "sk-proj-" + "a1B2" * 12
    exporter = DuckDBSpanExporter("x.jsonl", payloads="none", redact=["email"])
    attributes = {"note": f"{key} ann@example.com", attr.OUTPUT_TEXT: "private"}
    tracer_for(exporter).start_span("work", attributes=attributes).end()
    exporter.store(call(0, "private"))
    exporter.shutdown()
    assert names("x.jsonl") == ["call 0", "work"]
    assert not [word for word in (key, "ann@", "private") if word in Path("x.jsonl").read_text()]


@posix_only
def test_stores_are_private_unless_the_folder_is_the_users(monkeypatch):
    Path("mine").mkdir()
    for path in ("new/traces", "mine"):
        monkeypatch.setenv("SPANREEL_TRACES", path)
        exporter = DuckDBSpanExporter()
        exporter.store(call(0))
        exporter.shutdown()
        assert [file.stat().st_mode & 0o777 for file in Path(path).glob("*.duckdb")] == [0o600]
    assert Path("new/traces").stat().st_mode & 0o777 == 0o700
    assert Path("new/traces/.gitignore").read_text() == "*\n"
    assert not Path("mine/.gitignore").exists()


def test_a_path_of_the_wrong_kind_is_refused():
    Path("notes.txt").write_text("mine")
    Path("folder.duckdb").mkdir()
    for path, cause in [("notes.txt", "is a file"), ("folder.duckdb", "is a folder")]:
        with pytest.raises(SpanreelError, match=cause):
            DuckDBSpanExporter(path)


@pytest.mark.parametrize("fault", ["text.duckdb", "text.jsonl", "other.duckdb", "cut.duckdb", "rot.duckdb"])
def test_a_damaged_or_foreign_target_is_never_overwritten(fault, caplog):
    path = Path(fault)
    if path.stem == "text":
        path.write_text("my notes\n")
    elif path.stem == "other":
        duckdb.connect(path).execute("CREATE TABLE spans (n INT)").close()
    else:
        write_spans(path, [call(9, noise(400_000))])
        whole = path.read_bytes()
        rotten = whole[:100_000] + bytes(10) + whole[100_010:]
        path.write_bytes(whole[: len(whole) // 2] if path.stem == "cut" else rotten)
    before = path.read_bytes()
    exporter = DuckDBSpanExporter(path)
    exporter.store(call(0))
    assert not exporter.force_flush()
    assert path.read_bytes() == before
    assert fault in caplog.text

    path.unlink()
    exporter.shutdown()
    assert names(path) == ["call 0"]


def test_a_damaged_spool_gives_up_its_good_lines_and_is_kept(caplog):
    Path("traces/spool").mkdir(parents=True)
    write_spans(Path("good.jsonl"), [call(0), call(1)])
    header, first, second = Path("good.jsonl").read_bytes().splitlines(keepends=True)
    Path("traces/spool/torn.spool").write_bytes(header + first + second[:40])
    Path("traces/spool/rotten.spool").write_bytes(header + b"\0\0\0\n" + second)
    Path("traces/spool/newer.spool").write_bytes(header.replace(b"1", b"2") + first)
    Path("traces/spool/unborn.spool").touch()
    DuckDBSpanExporter("traces").shutdown()
    assert names("traces") == ["call 0", "call 1"]
    assert sorted(path.name for path in Path("traces/spool").glob("[nrtu]*")) == [
        "newer.spool",
        "rotten.damaged",
    ]
    assert "rotten.damaged" in caplog.text


def test_exit_compacts_with_no_provider_and_storing_loads_no_database():
    out, err = run_python("""
        DuckDBSpanExporter("x.duckdb").store(call(0))
        print("duckdb" in sys.modules)
        os.mkdir("elsewhere"), os.chdir("elsewhere")
    """)
    assert (out, err) == ("False\n", "")
    assert names("x.duckdb") == ["call 0"]
    assert not spools()


def test_a_spool_is_taken_only_when_its_writer_is_dead():
    code = "DuckDBSpanExporter('traces').store(call(0)); print(flush=True); time.sleep(60)"
    with start_python(code) as other:
        other.stdout.readline()
        exporter = DuckDBSpanExporter("traces")
        exporter.store(call(1))
        exporter.force_flush()
        while_alive = names("traces")
        other.kill()
    exporter.shutdown()
    assert while_alive == ["call 1"]
    assert names("traces") == ["call 0", "call 1"]
    assert {path.name for path in Path("traces/spool").glob("*.lock")} <= {"compaction.lock"}


@posix_only
@pytest.mark.parametrize("path", ["traces", "x.duckdb"])
def test_sixteen_forked_workers_share_a_store_that_a_reader_holds(path):
    _, err = run_python(
        """
        import duckdb, threading
        exporter = DuckDBSpanExporter(sys.argv[1])
        exporter.store(call(0))
        exporter.force_flush()
        [file] = Path().rglob("*.duckdb")
        reader = duckdb.connect(file, read_only=True, config={"threads": 1, "async_threads": 0})

        busy = threading.Thread(target=lambda: [exporter.store(call(n)) for n in range(1, 1000)])
        busy.start()
        workers = []
        for worker in range(16):
            if not (pid := os.fork()):
                for n in range(10):
                    exporter.store(call(1000 + 10 * worker + n))
                os._exit(0) if worker % 4 else sys.exit(0)
            workers.append(pid)
        busy.join()
        assert [os.waitpid(pid, 0)[1] for pid in workers] == [0] * 16
        exporter.store(call(1160))
        assert reader.sql("SELECT count(*) FROM spans").fetchall() == [(1,)]
        """,
        path,
    )
    assert "Spanreel" not in err
    assert names(path) == sorted(f"call {number}" for number in range(1161))
    assert not spools()


@posix_only
def test_a_process_for_each_job_leaves_no_endless_backlog():
    _, err = run_python("""
        exporter = DuckDBSpanExporter("traces")

        def run_job(number):
            if not (pid := os.fork()):
                exporter.store(call(number))
                os._exit(0)
            os.waitpid(pid, 0)

        for number in range(101):
            run_job(number)
        assert len(spools()) == 101, "recent ones may be those of live processes"
        for spool in spools():
            os.utime(spool, (time.time() - 121,) * 2)
        run_job(101)
        assert (len(stored("traces")), len(spools())) == (101, 1)
        assert len(list(Path("traces/spool").glob("*.lock"))) == 2, "its own, and compaction's"
    """)
    assert "Spanreel" not in err and len(stored("traces")) == 102


def test_spans_wait_whole_where_file_work_is_forbidden(monkeypatch, caplog):
    exporter, span = DuckDBSpanExporter("traces"), call(0)
    with monkeypatch.context() as forbidden:
        for name in ("glob", "mkdir"):
            forbidden.setattr(Path, name, Mock(side_effect=RuntimeError("Blocking call")))
        exporter.store(span)
    exporter.shutdown()
    assert [each.attributes for each in stored("traces")] == [span.attributes]
    assert "spans wait in memory. Blocking call" in caplog.text
