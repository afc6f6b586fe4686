from pathlib import Path
from unittest.mock import Mock

import pytest

from spanreel_exporter import database
from spanreel_replayer.read_ahead import ReadAhead
from tests.support.project import ONLY_OURS

SUITE = """
@pytest.mark.spanreel
@pytest.mark.parametrize("number", range(8))
def test_it(number):
    ask(f"question {{number}}")
    if number == 4:
        {meddling}
"""
FOLDER = "recordings/test_agent"


@pytest.fixture
def recorded(project):
    project.write(SUITE.format(meddling="pass"))
    project.run(*ONLY_OURS).assert_outcomes(passed=8)
    return project


def failures(result):
    return [line.split()[1] for line in result.outlines if line.startswith(("FAILED ", "ERROR "))]


def test_each_recording_is_opened_once_and_several_in_a_row_across_modules(recorded, monkeypatch):
    recorded.write(SUITE.format(meddling="pass"), "test_other")
    recorded.run(*ONLY_OURS)
    attach = Mock(wraps=database.attach)
    monkeypatch.setattr(database, "attach", attach)
    recorded.write(
        SUITE.format(
            meddling="from spanreel_exporter.database import attach; assert attach.call_count == 16"
        ),
        "test_other",
    )
    result = recorded.run(*ONLY_OURS)
    result.assert_outcomes(passed=16)
    assert (result.live, attach.call_count) == (0, 16)


@pytest.mark.parametrize(
    ("meddling", "says"),
    [
        (f"os.replace('{FOLDER}/test_it-0.duckdb', '{FOLDER}/test_it-6.duckdb')", "ReplayMismatch: Step 0"),
        (f"os.remove('{FOLDER}/test_it-6.duckdb')", "test_it-6.duckdb"),
    ],
    ids=["replaced", "deleted"],
)
def test_a_recording_that_an_earlier_test_changed_is_replayed_as_it_is_now(recorded, meddling, says):
    recorded.write(SUITE.format(meddling=meddling))
    result = recorded.run(*ONLY_OURS, "--spanreel-mode=replay")
    assert failures(result) == ["test_agent.py::test_it[6]"]
    assert says in result.text


def test_a_damaged_file_or_a_bad_marker_fails_only_its_own_test(recorded):
    Path(FOLDER, "test_it-5.duckdb").write_bytes(b"cut")
    bad = "@pytest.mark.spanreel(dir=5)\ndef test_bad(): pass"
    recorded.write(SUITE.format(meddling="pass").replace("range(8)", "range(7)") + bad)
    result = recorded.run(*ONLY_OURS)
    assert failures(result) == ["test_agent.py::test_it[5]", "test_agent.py::test_bad"]


def test_nothing_is_read_for_tests_that_record(recorded, monkeypatch):
    monkeypatch.setattr(database, "attach", attach := Mock(wraps=database.attach))
    recorded.run(*ONLY_OURS, "--spanreel-mode=record").assert_outcomes(passed=8)
    assert attach.call_count == 0


@pytest.mark.parametrize(
    ("started", "most"),
    [(range(0, 1000, 2), 0), (range(1000, 0, -1), 0), ([*range(5), *range(500, 505)], 14), (range(100), 132)],
)
def test_a_worker_with_some_of_the_tests_reads_little_that_it_does_not_run(started, most):
    ahead = ReadAhead(range(1001), asked := Mock(return_value=None))
    for test in started:
        ahead.starts(test)
    assert asked.call_count <= most


def test_a_finished_test_s_session_is_freed(project):
    project.write("""
        import gc, weakref
        earlier = []

        def test_first(spanreel_session):
            ask()
            earlier.append(weakref.ref(spanreel_session.director))

        def test_second(spanreel_session):
            gc.collect()
            assert earlier[0]() is None
    """)
    for _ in ("record", "replay"):
        project.run(*ONLY_OURS).assert_outcomes(passed=2)
