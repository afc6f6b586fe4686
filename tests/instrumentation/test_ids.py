"""Copies of one process must not draw the same ids, or a store keeps only one span for each."""

import pytest

from spanreel_instrumentation import ids


@pytest.mark.parametrize(
    ("copy", "is_apart"),
    [({"getpid": lambda: 1}, True), ({"_time_ns": lambda: 6 * 10**9}, True), ({}, False)],
    ids=["forked with no hook", "restored from a snapshot", "control"],
)
def test_copies_of_a_process_draw_ids_of_their_own(monkeypatch, copy, is_apart):
    monkeypatch.setattr(ids, "_time_ns", lambda: 5 * 10**9)
    ids.new_id()
    state, seeded_in = ids._random.getstate(), ids._seeded_in
    for name, value in copy.items():
        monkeypatch.setattr(ids, name, value)

    def first_id():
        ids._random.setstate(state)
        ids._seeded_in = seeded_in
        return ids.new_id()

    assert (first_id() != first_id()) == is_apart
