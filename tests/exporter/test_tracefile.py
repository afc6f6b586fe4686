import codecs
import json
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spanreel_exporter import tracefile
from spanreel_exporter.tracefile import read_spans, write_spans
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.errors import TraceFileError
from spanreel_instrumentation.span import Span
from tests.exporter.stores import call, noise

both_forms = pytest.mark.parametrize("path", [Path("x.duckdb"), Path("x.jsonl")], ids=str)

texts = st.text(st.sampled_from("\0\n\r\"'\\\u2028é😀") | st.characters(codec="utf-8"), max_size=8)
times = st.integers(0, 2**63 - 1)
scalars = st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False) | texts
values = scalars | st.lists(scalars, max_size=3) | st.dictionaries(texts, scalars, max_size=2)
known = st.sampled_from([attr.OUTPUT_TEXT, attr.INPUT_TOKENS, attr.STEP, attr.FINISH_REASONS, attr.STREAM])
attributes = st.dictionaries(texts | known, values, max_size=4)
spans = st.builds(
    Span,
    trace_id=st.just("ab" * 16),
    span_id=st.binary(min_size=8, max_size=8).map(bytes.hex),
    parent_span_id=st.none() | st.just("cd" * 8),
    name=texts,
    start_ns=times,
    end_ns=times,
    attributes=attributes,
    status_message=st.none() | texts,
    events=st.lists(
        st.fixed_dictionaries({"name": texts, "time_ns": times, "attributes": attributes}), max_size=1
    ),
    resource=attributes,
)


@both_forms
@settings(
    max_examples=25, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(st.lists(spans, max_size=6, unique_by=(lambda span: span.span_id, lambda span: span.start_ns)))
def test_spans_come_back_as_they_were(path, written):
    write_spans(path, written)
    assert read_spans(path) == sorted(written, key=lambda span: span.start_ns)


@both_forms
def test_a_lone_surrogate_becomes_a_question_mark_and_costs_nothing_else(path):
    write_spans(path, [call(0, "a\ud83d\0b", resource={"\udc00": float("nan")})])
    [span] = read_spans(path)
    assert span.attributes[attr.REQUEST_BODY] == "a?\0b"
    assert json.dumps(span.resource) == '{"?": NaN}'


@both_forms
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "does not exist"),
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.unlink() or path.mkdir(), "is a folder"),
        (lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]), "cut or damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:10]), "not a Spanreel trace file"),
        (lambda path: path.write_text('{"resourceSpans": []}\n' * 999), "not a Spanreel trace file"),
        (lambda path: path.write_bytes(b"SQLite format 3\0" + bytes(9000)), "not a Spanreel trace file"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(path, damage, cause):
    write_spans(path, [call(0, noise(200_000))])
    damage(path)
    with pytest.raises(TraceFileError, match=f"{path}.*{cause}"):
        read_spans(path)


@both_forms
def test_a_failed_write_leaves_the_old_file(path):
    def spans():
        yield call(1)
        raise KeyboardInterrupt

    write_spans(path, [old := call(0)])
    with pytest.raises(KeyboardInterrupt):
        write_spans(path, spans())
    assert (read_spans(path), list(Path().iterdir())) == ([old], [path])


@both_forms
def test_a_new_recording_keeps_the_old_ones_mode_and_clears_stale_drafts(path):
    write_spans(path, [call(0)])
    path.chmod(0o600)
    mode = path.stat().st_mode
    stale, recent = Path(".spanreel-draft-1.tmp"), Path(".spanreel-draft-2.tmp")
    stale.touch(), recent.touch()
    os.utime(stale, (0, 0))
    write_spans(path, [call(1)])
    assert (path.stat().st_mode, set(Path().iterdir())) == (mode, {path, recent})


def test_a_text_file_saved_on_windows_reads_like_a_clean_one(cli):
    write_spans(path := Path("x.jsonl"), written := [call(0), call(1)])
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert read_spans(path) == written
    counted = cli("sql", "SELECT count(*) AS n FROM spans", path, "--format", "json")
    assert json.loads(counted.out) == [{"n": 2}], counted.err


@both_forms
def test_a_span_past_the_size_limit_is_not_saved(path, monkeypatch):
    monkeypatch.setattr(tracefile, "MAX_LINE_BYTES", 1 << 20)
    with pytest.raises(TraceFileError, match="over 1 MiB"):
        write_spans(path, [call(0, "x" * (1 << 20))])
    assert not list(Path().iterdir())


def test_ctrl_c_while_a_file_opens_leaves_nothing_of_it_for_the_next_read(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    path, old, new = Path("x.duckdb"), call(1), call(2)
    write_spans(path, [old])
    with monkeypatch.context() as patch:
        patch.setattr("spanreel_exporter.database._checked_mark", interrupt)
        with pytest.raises(KeyboardInterrupt):
            read_spans(path)
    write_spans(path, [new])
    assert read_spans(path) == [new] != [old]
