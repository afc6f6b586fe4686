"""The test that is being recorded seeds and mocks things for itself. Spanreel neither needs nor uses them."""

import random
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from unittest import mock

import pytest

import spanreel
from tests.support import child

CHAT = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "hello"}]}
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


def test_a_client_that_is_unloaded_and_imported_anew_is_still_recorded(chat):
    for session in (chat.record(), chat.replay()):
        with mock.patch.dict(sys.modules):
            for name in [name for name in sys.modules if name.partition(".")[0] == "httpx"]:
                del sys.modules[name]
            with session as run:
                import_module("httpx").post(f"{chat.url}/v1/chat/completions", json=CHAT, verify=False)
            assert [call.model for call in run.calls] == ["gpt-4o-mini"]
