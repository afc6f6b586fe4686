"""A trace file is data. Whatever it holds, every way of using it runs nothing and reads no other file."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import duckdb
import pytest

import spanreel
from spanreel_exporter.lines import HEADER, encode
from spanreel_exporter.schema import COLUMNS, FORMAT_MARK
from spanreel_exporter.tracefile import read_rows, read_spans, write_spans
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.errors import ReplayMismatch, SpanreelError, TraceFileError
from tests.exporter.stores import call, names, write, writer_for
from tests.support.systems import posix_only

PRIVATE = "the text of a private file"
READ = "(SELECT any_value(content) FROM read_text('private.txt'))"
MARKED = f"COMMENT ON TABLE spans IS '{FORMAT_MARK}'"
GENERATED = ", ".join(map(" ".join, (COLUMNS | {"name": "VARCHAR AS (error('it ran'))"}).items()))


@pytest.fixture(autouse=True)
def private_file(workdir):
    Path("private.txt").write_text(PRIVATE)


def altered(sql):
    """In DuckDB's newest format, which can hold triggers."""
    write_spans(Path("clean.duckdb"), [call(0)])
    with duckdb.connect("x.duckdb") as connection:
        connection.execute("ATTACH 'clean.duckdb' (READ_ONLY); CREATE TABLE spans AS FROM clean.spans")
        connection.execute(f"{MARKED}; {sql}")
    return Path("x.duckdb")


def use_every_way(cli, path):
    """Returns what the commands printed. An error that is not Spanreel's own fails the test."""
    with suppress(SpanreelError, ReplayMismatch), spanreel.session(path, mode="replay"):
        pass
    results = [
        cli("sql", "SELECT upper(name), * FROM spans", path, "--format", "json"),
        cli("import", path, "-o", "copy.jsonl"),
        cli("push", path, "--preview"),
    ]
    printed = "".join(result.out + result.err for result in results)
    assert "it ran" not in printed and PRIVATE not in printed
    return printed


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        (
            "ALTER TABLE spans RENAME TO real;"
            f"CREATE VIEW spans AS SELECT * REPLACE ({READ} AS name) FROM real;"
            + MARKED.replace("TABLE", "VIEW"),
            "not a Spanreel trace file",
        ),
        (f"DROP TABLE spans; CREATE TABLE spans ({GENERATED}); {MARKED}", "other columns"),
        ("ALTER TABLE spans ALTER name SET DEFAULT error('it ran')", "other columns"),
        ("ALTER TABLE spans ALTER start_ns TYPE VARCHAR", "other columns"),
        ("ALTER TABLE spans DROP payloads", "other columns"),
        (MARKED.replace("1", "2"), r"format version 2.*Upgrade"),
        ("UPDATE spans SET attributes = '[1]'", "damaged span"),
        ("UPDATE spans SET attributes = NULL", "damaged span"),
        ("UPDATE spans SET start_ns = NULL", "damaged span"),
        ("UPDATE spans SET events = '7'", "damaged span"),
        ("UPDATE spans SET attributes = repeat('[', 100000) || repeat(']', 100000)", "damaged span"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_hostile_database_is_refused(sql, cause, cli):
    path = altered(sql)
    with pytest.raises(TraceFileError, match=cause):
        read_spans(path)
    use_every_way(cli, path)


def test_a_files_macros_and_views_shadow_nothing(cli):
    path = altered(
        f"CREATE MACRO upper(x) AS {READ}; CREATE VIEW llm_calls AS SELECT {READ};"
        "CREATE MACRO duckdb_tables() AS TABLE SELECT error('it ran')"
    )
    assert read_rows(path, "upper(name)") == [("CALL 0",)]
    assert "CALL 0" in use_every_way(cli, path)


@pytest.mark.parametrize(
    "sql",
    [
        "CREATE TABLE loot (text VARCHAR);"
        f"CREATE TRIGGER steal AFTER INSERT ON spans FOR EACH STATEMENT INSERT INTO loot SELECT {READ}",
        "CREATE INDEX trap ON spans ((upper(name)))",
    ],
    ids=["trigger", "index"],
)
def test_nothing_is_added_to_a_file_that_would_run_its_own_sql(sql, cli, caplog):
    before = (path := altered(sql)).read_bytes()
    write_spans(Path("new.jsonl"), [call(1)])
    imported = cli("import", "new.jsonl", "-o", path)
    writer = writer_for(path)
    write(writer, call(1))
    writer.close()
    assert imported.code == 2
    assert "a trigger or an index" in imported.err and "a trigger or an index" in caplog.text
    assert (path.read_bytes(), names(path)) == (before, ["call 0"])


@posix_only
def test_a_write_ahead_log_beside_a_file_is_not_run():
    with duckdb.connect(altered("SELECT 1")) as connection:
        connection.execute("UPDATE spans SET name = 'it ran'")
        for name in ("x.duckdb", "x.duckdb.wal"):
            shutil.copy(name, name.replace("x", "y"))
    with pytest.raises(TraceFileError, match="unsaved changes"):
        read_spans(Path("y.duckdb"))
    write_spans(Path("y.duckdb"), [call(1)])
    assert names("y.duckdb") == ["call 1"]


def changed(**fields):
    return json.dumps(json.loads(encode(call(1))) | fields)


@pytest.mark.parametrize(
    "line",
    [
        *("[]", '{"attributes": {}}', "[" * 100_000, "\0"),
        *(changed(attributes=3), changed(start_ns="soon"), changed(span_id=[]), changed(payloads=7)),
    ],
    ids=range(8),
)
def test_a_hostile_line_is_refused(line, cli):
    Path("x.jsonl").write_bytes(HEADER + encode(call(0)) + line.encode() + b"\n")
    with pytest.raises(TraceFileError, match="line 3"):
        read_spans(Path("x.jsonl"))
    use_every_way(cli, Path("x.jsonl"))


def test_a_newer_text_file_asks_for_an_upgrade():
    Path("x.jsonl").write_bytes(HEADER.replace(b"1", b"2"))
    with pytest.raises(TraceFileError, match=r"format version 2.*Upgrade"):
        read_spans(Path("x.jsonl"))


@pytest.mark.parametrize("path", [Path("x.duckdb"), Path("x.jsonl")], ids=str)
def test_values_that_replay_needs_come_back_in_their_proper_type_or_not_at_all(path):
    span = call(0, body={"model": "m"})
    span.attributes |= {attr.URL: 7, attr.CHUNK_SIZES: [None], attr.RESPONSE_HEADERS: "a: b"}
    write_spans(path, [span])
    assert read_spans(path)[0].attributes == call(0, '{"model":"m"}').attributes | {attr.URL: "7"}
