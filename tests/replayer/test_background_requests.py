"""Plain HTTP that a library sends from a thread of its own."""

import threading
from contextvars import Context, copy_context

import httpx
import pytest

import spanreel
from spanreel_replayer import stragglers


@pytest.mark.parametrize(
    ("daemon", "context", "seen"),
    [
        (True, Context, httpx.HTTPStatusError),
        (False, Context, spanreel.ReplayMismatch),
        (True, copy_context, spanreel.ReplayMismatch),
    ],
)
def test_only_a_background_upload_outlives_its_mismatch_and_is_told_the_fix(chat, daemon, context, seen):
    def post(trace):
        try:
            httpx.post(chat.url, json={"trace": trace}, verify=False).raise_for_status()
        except BaseException as error:
            errors.append(type(error))

    def upload(trace):
        thread = threading.Thread(target=context().run, args=(post, trace), daemon=daemon)
        thread.start()
        thread.join()

    errors = []
    with chat.record(allow_hosts=[]):
        upload("one")
    message = chat.miss(lambda: upload("two"), allow_hosts=[])
    assert errors == [seen] and "{+two+}" in message
    assert ('allow_hosts=["127.0.0.1"]' in message) == (seen is httpx.HTTPStatusError)


@pytest.fixture
def check_version(chat):
    def check_version():
        def check():
            threading.Event().wait(0.2)
            httpx.get(f"{chat.url}/version", verify=False)

        (thread := threading.Thread(target=check, daemon=True)).start()
        return thread

    with chat.record(allow_hosts=[]):
        check_version().join()
    return check_version


@pytest.mark.filterwarnings("error::spanreel.SpanreelWarning")
def test_a_replay_that_is_over_first_waits_for_a_recorded_one(chat, check_version, monkeypatch):
    monkeypatch.setattr(stragglers, "PATIENCE_S", 20)
    with chat.replay(allow_hosts=[]) as run:
        thread = check_version()
    thread.join()
    assert run.report.replayed == len(chat.provider.requests) == 1


def test_but_not_for_ever(chat, check_version, monkeypatch):
    monkeypatch.setattr(stragglers, "PATIENCE_S", 0.01)
    over = threading.Event()
    with pytest.warns(spanreel.SpanreelWarning, match="unused"), chat.replay(allow_hosts=[]):
        threading.Thread(target=over.wait, daemon=True).start()
    over.set()
