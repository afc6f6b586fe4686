"""The garbage collector is left as it was found."""

import gc
from contextlib import ExitStack

from spanreel_replayer.bulk import in_bulk


def test_it_stays_on_if_another_threads_load_ends_just_as_this_one_begins(monkeypatch):
    is_enabled, others = gc.isenabled, ExitStack()
    others.enter_context(in_bulk())
    assert not is_enabled()
    monkeypatch.setattr(gc, "isenabled", lambda: (is_enabled(), others.close())[0])
    with in_bulk():
        pass
    assert is_enabled()
