from fractions import Fraction
from itertools import chain, combinations, product
from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sampling.temporal.allocation import allocate, can_estimate
from sampling.temporal.estimators import Ranking, best_at_k, pass_at_k


@given(st.integers(1, 200), st.integers(1, 20))
def test_allocation_is_what_dealing_in_turn_gives(k, t):
    dealt = [draw % t for draw in range(k)]
    assert allocate(k, t) == [dealt.count(j) for j in range(t)]


@pytest.mark.parametrize(("k", "t"), [(0, 1), (1, 0)])
def test_allocation_refuses_no_draws_or_no_checkpoints(k, t):
    with pytest.raises(ValueError, match="at least 1"):
        allocate(k, t)


@given(st.lists(st.lists(st.booleans(), min_size=2, max_size=5), min_size=1, max_size=3), st.data())
def test_pass_at_k_is_the_share_of_all_draws_that_hold_a_right_sample(pool, data):
    k = data.draw(st.integers(1, len(pool) * min(map(len, pool))))
    ways = list(product(*map(combinations, pool, allocate(k, len(pool)))))
    expected = sum(any(map(any, way)) for way in ways) / len(ways)
    assert pass_at_k([list(map(len, pool))], [list(map(sum, pool))], k) == pytest.approx([expected])


@pytest.mark.parametrize(("right", "k"), [(1, 1), (3, 5000), (40, 256), (9999, 2), (1, 20_000), (0, 64)])
def test_pass_at_k_matches_exact_arithmetic_at_ten_thousand_samples(right, k):
    n = 10_000
    all_wrong = Fraction(1)
    for draws in allocate(k, 2):
        all_wrong *= Fraction(comb(n - right, draws), comb(n, draws))
    assert pass_at_k([[n, n]], [[right, right]], k) == pytest.approx([float(1 - all_wrong)], rel=1e-12)


def test_k_may_exceed_the_samples_of_one_checkpoint_but_not_its_allocation():
    assert can_estimate([[4, 4]], 8)
    assert can_estimate([[4, 3]], 7)
    assert not can_estimate([[3, 4]], 7)
    with pytest.raises(ValueError, match=r"k = 9 with t = 2 needs \[5, 4\]"):
        pass_at_k([[4, 4]], [[1, 1]], 9)


def ranking(problems):
    """`problems[problem][checkpoint]` is a list of (score, correct)."""
    rows = [
        (p, c, *sample)
        for p, pool in enumerate(problems)
        for c, samples in enumerate(pool)
        for sample in samples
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
