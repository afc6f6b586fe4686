"""How often drift raises a false alarm and finds a true change, on simulated traffic."""

from itertools import combinations, product
from statistics import fmean

import pytest

from tests.analytics.simulation import alarms, samples


# Every pair of a few samples, which is cheap. The benchmark makes independent comparisons.
@pytest.mark.parametrize("run_length", [1, 5])
def test_at_most_one_in_twenty_comparisons_of_equal_traffic_raises_an_alarm(run_length):
    pairs = combinations(samples(range(30), run_length=run_length), 2)
    assert fmean(bool(alarms(*pair)) for pair in pairs) <= 0.05


def test_a_fifth_more_tokens_is_found_nine_times_in_ten():
    no_text = dict.fromkeys(("system", "prompt", "answer"))
    pairs = product(samples(range(60), **no_text), samples(range(60, 120), growth=1.2, **no_text))
    assert fmean("tokens" in alarms(*pair) for pair in pairs) >= 0.9
