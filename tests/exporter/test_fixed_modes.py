"""Network shares and mounted buckets may refuse every chmod."""

import errno
import os
from pathlib import Path

import pytest

import spanreel
from spanreel_exporter.tracefile import read_spans, write_spans
from tests.exporter.stores import call, names, spools, write, writer_for


@pytest.fixture(autouse=True)
def no_chmod(monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(os, "chmod", refuse)


@pytest.mark.parametrize("path", ["traces", "x.duckdb", "x.jsonl"])
def test_a_store_is_compacted(path):
    for number in range(2):
        write(writer := writer_for(path), call(number))
        writer.close()
    assert (names(path), spools()) == (["call 0", "call 1"], [])


def test_a_recording_is_replaced_and_a_failed_run_is_kept():
    double = spanreel.tool(name="double")(lambda number: 2 * number)
    for number in range(2):
        with spanreel.session("run.jsonl", "record"):
            double(number)
    with pytest.raises(KeyError), spanreel.session("run.jsonl", "record") as failed:
        raise KeyError(double(5))
    assert failed.report.kept_at.is_file()
    with spanreel.session("run.jsonl", "replay"):
        assert double(1) == 2


def test_an_import_adds_to_a_file(cli):
    write_spans(Path("a.jsonl"), [call(0)])
    write_spans(Path("all.duckdb"), [call(1)])
    cli("export", "a.jsonl", "-o", "a.pb")
    cli("import", "a.pb", "-o", "all.duckdb")
    assert len(read_spans(Path("all.duckdb"))) == 2
