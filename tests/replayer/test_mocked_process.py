"""The test that is being recorded seeds and mocks things for itself. Spanreel neither needs nor uses them."""

import random
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import spanreel
from tests.support import child

double = spanreel.tool(lambda number: number * 2, name="double")


@pytest.mark.parametrize("recording_format", ["duckdb", "jsonl"])
def test_no_id_is_drawn_from_the_applications_sources(recording_format):
    with mock.patch("uuid.uuid4", return_value="fixed") as uuid4:
        state = random.getstate()
        for _ in range(2):
            with spanreel.session("run", recording_format=recording_format) as run:
                assert double(2) == 4
        assert run.sql("select replayed from tool_calls") == [(True,)]
    assert (uuid4.call_count, random.getstate()) == (0, state)


def test_a_mocked_open_gets_none_of_the_sessions_writes():
    with spanreel.session("run"), mock.patch("builtins.open", mock.mock_open()) as opened:
        double(2)
    opened.assert_not_called()


def test_a_child_starts_whatever_is_on_the_module_path(chat, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, Path("lib"), None])
    for session in (chat.record(), chat.replay()):
        with session:
            assert "hello" in subprocess.check_output(
                [sys.executable, child.__file__, chat.url, "hello"], text=True
            )
