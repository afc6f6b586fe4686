"""Copies of one process must not draw the same ids, or a store keeps only one span for each."""

from itertools import count

import pytest

from spanreel_instrumentation import ids


@pytest.mark.parametrize("bits", [64, 128])
def test_copies_that_draw_a_nanosecond_apart_share_neither_an_id_nor_its_start(monkeypatch, bits):
    monkeypatch.setattr(ids, "counter_ns", count(10**12).__next__)
    state, drawn = ids._random.getstate(), []
    for _ in range(100):
        ids._random.setstate(state)
        drawn.append(ids.new_id(bits))
    assert {len(each) for each in drawn} == {bits // 4}
    assert len({each[:8] for each in drawn}) == 100
