import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sampling.records.errors import UsageError
from sampling.temporal.allocation import draw_order, pool_indices


@pytest.mark.parametrize(
    ("count", "t", "spacing", "pool"),
    [
        (8, 3, "newest", [7, 6, 5]),
        (8, 4, "even", [7, 5, 3, 1]),
        (8, 3, "even", [7, 5, 2]),
        (5, 1, "even", [4]),
    ],
)
def test_the_pool_starts_at_the_newest_checkpoint(count, t, spacing, pool):
    assert pool_indices(count, t, spacing) == pool


@given(st.integers(1, 50), st.integers(0, 50))
def test_an_even_pool_repeats_no_checkpoint_and_its_gaps_differ_by_one_at_most(t, spare):
    pool = pool_indices(t + spare, t, "even")
    gaps = [newer - older for newer, older in zip(pool, [*pool[1:], -1], strict=True)]
    assert len(pool) == t
    assert 1 <= min(gaps) >= max(gaps) - 1


@pytest.mark.parametrize("t", [0, 4])
def test_a_pool_that_cannot_be_filled_is_named(t):
    with pytest.raises(UsageError, match=f"t = {t} .* 3 checkpoint"):
        pool_indices(3, t, "newest")


@given(st.integers(1, 200), st.integers(1, 12), st.floats(1e-6, 1e6))
def test_equal_weights_give_round_robin(k, t, weight):
    assert draw_order(k, [weight] * t) == [draw % t for draw in range(k)]


def test_unequal_weights_are_interleaved_and_a_weight_of_zero_gets_nothing():
    assert draw_order(6, [2, 0, 1]) == [0, 2, 0, 0, 2, 0]


@given(st.lists(st.integers(0, 9), min_size=1, max_size=6).filter(any), st.integers(1, 3))
def test_draws_are_in_proportion_to_the_weights(weights, rounds):
    order = draw_order(rounds * sum(weights), weights)
    assert [order.count(member) for member in range(len(weights))] == [rounds * w for w in weights]


@pytest.mark.parametrize("weights", [[], [0, 0], [1, -1], [1, math.nan], [math.inf]])
def test_weights_that_share_out_nothing_are_refused(weights):
    with pytest.raises(UsageError, match="0 or more"):
        draw_order(4, weights)
