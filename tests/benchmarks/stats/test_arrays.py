from dataclasses import astuple

import numpy as np
import pytest
from scipy import stats as scipy_stats

from benchmarks import stats


def test_the_library_gives_the_reports_figures_from_plain_lists():
    a, b = [1] * 30, [0] * 4 + [1] * 26
    wilson = scipy_stats.binomtest(26, 30).proportion_ci(method="wilson")
    assert astuple(stats.mean_interval(b)) == pytest.approx((26 / 30, *wilson))
    assert stats.paired_difference(a, b).p == pytest.approx(0.125, abs=0.007)
    assert scipy_stats.binom.sf(5, 30, stats.detectable_difference(a, b)) == pytest.approx(0.8)
    assert stats.detectable_difference(a, b, groups=np.arange(30) // 6) is None
    assert stats.temporal_pass(4, [[2, 1]], k=2, t=2) == pytest.approx([1 - 1 / 2 * 3 / 4])
    assert stats.forgetting_scores(4, [[2, 1]])["lost"].value == pytest.approx(1 / 2 * 3 / 4)


def test_holm_multiplies_the_smallest_p_most_and_keeps_the_order():
    assert stats.holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert (stats.holm([0.7, 0.8]), stats.holm([])) == ([1, 1], [])


def test_seeds_that_differ_alike_on_every_problem_give_welchs_test():
    a, b = np.array([0.30, 0.35, 0.31]), np.array([0.40, 0.52, 0.45, 0.47])
    wobble = np.random.default_rng(0).normal(0, 1e-4, 100)
    change = stats.paired_difference(a[:, None] + wobble, b[:, None] - wobble)
    welch = scipy_stats.ttest_ind(b, a, equal_var=False)
    assert (change.low, change.high, change.p) == pytest.approx(
        (*welch.confidence_interval(), welch.pvalue), abs=2e-4
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: stats.mean_interval([50, 70]), "between 0 and 1"),
        (lambda: stats.mean_interval([0, 1], groups=["a"]), "2 problems"),
        (lambda: stats.paired_difference([0, 1], [1]), "a has 2 problems and b has 1"),
        (lambda: stats.temporal_pass(4, [[5]], 1), "correct ≤ samples"),
        (lambda: stats.temporal_pass(4, [[1]], 1, 2), "t must be"),
    ],
)
def test_arrays_that_make_no_sense_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
