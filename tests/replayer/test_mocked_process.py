"""The test that is being recorded seeds and mocks things for itself. Spanreel neither needs nor uses them."""

import random
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from unittest import mock

import httpx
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


@pytest.mark.parametrize("resets_finders", [False, True])
def test_a_client_that_is_unloaded_and_imported_anew_is_still_recorded(chat, monkeypatch, resets_finders):
    for session in (chat.record(), chat.replay()):
        if resets_finders:  # as pytester does after each run
            monkeypatch.setattr(
                sys, "meta_path", [each for each in sys.meta_path if "wrapt" not in repr(each)]
            )
        for name in [name for name in sys.modules if name.partition(".")[0] == "httpx"]:
            monkeypatch.delitem(sys.modules, name)
        with session as run:
            import_module("httpx").post(f"{chat.url}/v1/chat/completions", json=CHAT, verify=False)
        assert [call.model for call in run.calls] == ["gpt-4o-mini"]


class Unrelated:
    pass


@pytest.mark.parametrize(
    "stand_in", [mock.MagicMock(), Unrelated, lambda: None, type("Own", (httpx.Client,), {})]
)
def test_the_real_client_is_recorded_while_its_name_stands_for_another(chat, stand_in):
    client = httpx.Client(verify=False)
    for session in (chat.record(), chat.replay()):
        with mock.patch("httpx.Client", stand_in), session as run:
            client.post(f"{chat.url}/v1/chat/completions", json=CHAT)
        assert len(run.calls) == 1


@pytest.mark.parametrize("autospec", [None, True])
@pytest.mark.parametrize("target", ["subprocess.Popen", "os.system", "os.execv", "os.execve"])
def test_a_mocked_way_to_run_a_command_sees_the_command_as_it_was_given(target, autospec):
    with mock.patch(target, autospec=autospec) as mocked, spanreel.session("run"):
        resolve_name(target)("ls")
    mocked.assert_called_once_with("ls")


def test_a_session_opens_with_a_whole_library_mocked(monkeypatch):
    monkeypatch.setitem(sys.modules, "requests", mock.MagicMock())
    with spanreel.session("run") as run:
        double(2)
    assert len(run.calls) == 1
