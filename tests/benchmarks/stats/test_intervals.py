import tracemalloc
from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from benchmarks.stats.intervals import RESAMPLES, Figure, compare, estimate


def interval(values, groups=None):
    return estimate({0: Figure.mean(values)}, range(len(values)) if groups is None else groups)[0]


def difference(a, b, groups=None):
    return compare({0: (Figure.mean(a), Figure.mean(b))}, range(len(a)) if groups is None else groups)[0]


def scipy_interval(columns, statistic):
    result = stats.bootstrap(
        columns, statistic, paired=True, method="percentile", n_resamples=RESAMPLES, rng=0
    )
    return tuple(result.confidence_interval)


@pytest.fixture
def clustered():
    """Rates that are alike within each of 60 groups of unequal size, and the groups."""
    rng = np.random.default_rng(1)
    groups = np.repeat(np.arange(60), rng.integers(1, 6, size=60))
    return rng.binomial(8, rng.uniform(size=60)[groups]) / 8, groups


def test_the_interval_matches_scipy_resampling_whole_groups(clustered):
    rates, groups = clustered
    expected = scipy_interval(
        (np.bincount(groups, rates), np.bincount(groups)), lambda s, n, axis: s.sum(axis) / n.sum(axis)
    )
    assert astuple(interval(rates, groups)) == pytest.approx((rates.mean(), *expected), abs=0.004)


def test_a_difference_of_two_means_matches_scipy():
    false, true = np.random.default_rng(2).uniform(size=(2, 80))
    absent = np.full(80, np.nan)
    gap = Figure(np.array([[*false, *absent], [*absent, *true]]), (1.0, -1.0))
    expected = scipy_interval((false, true), lambda f, t, axis: f.mean(axis) - t.mean(axis))
    assert astuple(estimate({0: gap}, [*range(80)] * 2)[0])[1:] == pytest.approx(expected, abs=0.004)


@pytest.mark.parametrize(("right", "n"), [(0, 30), (4, 30), (9, 200), (191, 200), (30, 30), (0, 1), (1, 1)])
def test_fewer_than_ten_right_or_wrong_gets_the_wilson_interval(right, n):
    expected = stats.binomtest(right, n).proportion_ci(method="wilson")
    assert astuple(interval(np.arange(n) < right)) == pytest.approx((right / n, *expected))


def test_ten_right_is_enough_for_the_bootstrap():
    assert astuple(interval(np.arange(49) < 10))[1:] == pytest.approx(
        stats.binom.ppf([0.025, 0.975], 49, 10 / 49) / 49
    )


def test_a_figure_with_no_problems_is_undefined():
    assert interval([np.nan, np.nan]) is None
    assert difference([np.nan, 1], [1, np.nan]) is None


def test_a_paired_difference_matches_scipy():
    rng = np.random.default_rng(3)
    a = rng.uniform(0.2, 0.7, size=12)
    b = a + rng.normal(0.03, 0.08, size=12)
    result = difference(a, b)
    exact = stats.permutation_test((b - a,), np.mean, permutation_type="samples", n_resamples=np.inf)
    assert (result.low, result.high) == pytest.approx(scipy_interval((b - a,), np.mean), abs=0.002)
    assert result.p == pytest.approx(exact.pvalue, abs=0.01)


def test_four_of_thirty_lost_and_none_gained_is_not_significant():
    result = difference(np.ones(30), np.arange(30) >= 4)
    assert result.difference == pytest.approx(-4 / 30)
    assert result.p == pytest.approx(0.125, abs=0.007)


def test_signs_flip_by_group_so_copies_of_a_problem_add_no_evidence():
    groups = np.arange(300) // 10
    assert difference(np.ones(300), groups >= 4, groups).p == pytest.approx(0.125, abs=0.007)


def test_no_discordant_group_gets_the_exact_bound_rather_than_no_width():
    rates = np.arange(60) % 2
    bound = stats.binomtest(0, 30).proportion_ci().high
    assert astuple(difference(rates, rates, np.arange(60) // 2)) == pytest.approx(
        (0.5, 0.5, 0, -bound, bound, 1)
    )


def test_a_change_in_every_group_has_width_and_the_least_p():
    result = difference(np.zeros(30), np.ones(30))
    assert (result.low, result.high) == pytest.approx(tuple(stats.binomtest(30, 30).proportion_ci()))
    assert result.p == 1 / (RESAMPLES + 1)


def test_sides_are_compared_only_on_problems_that_both_define():
    assert astuple(difference([1, np.nan, 0, 0], [np.nan, 1, 1, 0]))[:3] == (0, 0.5, 0.5)


def test_the_order_of_problems_makes_no_difference(clustered):
    rates, groups = clustered
    order = np.random.default_rng(4).permutation(len(rates))
    assert interval(rates[order], groups[order]) == interval(rates, groups)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(0, 9)), min_size=1, max_size=40))
def test_every_interval_has_width_and_holds_its_value(rows):
    a, b, groups = np.transpose(rows)
    rate, change = interval(a / 4, groups), difference(a / 4, b / 4, groups)
    assert 0 <= rate.low <= rate.value <= rate.high <= 1
    assert -1 <= change.low <= change.difference <= change.high <= 1
    assert rate.low < rate.high
    assert change.low < change.high


def test_memory_is_far_below_resamples_times_problems():
    a, b = np.random.default_rng(5).uniform(size=(2, 2000))
    tracemalloc.start()
    difference(a, b)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < RESAMPLES * 2000 * 8 / 10


def test_many_groups_that_are_just_right_or_wrong_give_the_binomial_interval_and_the_sign_test():
    moves = np.repeat([1, -1, 0], [2100, 2000, 45_900])
    expected = stats.binom.ppf([0.025, 0.975], 50_000, 2100 / 50_000) / 50_000
    assert astuple(interval(moves > 0))[1:] == pytest.approx(expected, abs=1e-4)
    assert difference(moves < 0, moves > 0).p == pytest.approx(stats.binomtest(2100, 4100).pvalue, abs=0.01)
