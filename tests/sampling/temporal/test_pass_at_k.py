from fractions import Fraction
from itertools import combinations, product
from math import comb

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sampling.temporal.allocation import allocate, can_estimate
from sampling.temporal.pass_at_k import pass_at_k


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
