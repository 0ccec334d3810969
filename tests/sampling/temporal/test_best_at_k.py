from itertools import chain, combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sampling.temporal.allocation import allocate
from sampling.temporal.best_at_k import Ranking, best_at_k
from sampling.temporal.pass_at_k import pass_at_k


def ranking(problems):
    """`problems[problem][checkpoint]` is a list of (score, correct)."""
    rows = [
        (p, c, *sample) for p, pool in enumerate(problems) for c, own in enumerate(pool) for sample in own
    ]
    return Ranking.of(*zip(*rows, strict=True))


def brute_force(pool, k):
    credits = []
    for way in product(*map(combinations, pool, allocate(k, len(pool)))):
        drawn = list(chain(*way))
        credits.append(np.mean([right for score, right in drawn if score == max(drawn)[0]]))
    return np.mean(credits)


SAMPLES = st.lists(st.tuples(st.sampled_from([-np.inf, 0, 0.5]), st.booleans()), min_size=2, max_size=4)


@given(st.lists(st.lists(SAMPLES, min_size=3, max_size=3), min_size=1, max_size=3), st.integers(1, 3))
def test_the_closed_form_is_the_mean_over_every_way_to_draw_with_ties_sharing_the_credit(problems, t):
    for k in range(1, 2 * t + 1):
        expected = [brute_force(pool[:t], k) for pool in problems]
        assert best_at_k(ranking(problems), k, t) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("k", [1, 7, 1001, 20_000])
def test_a_perfect_scorer_gives_pass_at_k_and_a_constant_one_the_accuracy_at_ten_thousand_samples(k):
    checkpoint, place = np.divmod(np.arange(20_000), 10_000)
    correct, problem = place < np.array([3, 40])[checkpoint], np.zeros(20_000, int)
    perfect = best_at_k(Ranking.of(problem, checkpoint, correct + place / 1e5, correct), k, 2)
    assert perfect == pytest.approx(pass_at_k([[10_000] * 2], [[3, 40]], k), abs=1e-9)
    if k < 20_000:
        constant = best_at_k(Ranking.of(problem, checkpoint, problem, correct), k, 2)
        assert constant == pytest.approx([np.dot(allocate(k, 2), [3, 40]) / k / 10_000], abs=1e-9)


def test_too_few_samples_are_refused_by_name():
    with pytest.raises(ValueError, match="k = 2 with t = 1"):
        best_at_k(ranking([[[(1, True)]]]), 2, 1)
