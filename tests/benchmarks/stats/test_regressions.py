from itertools import combinations, product

import numpy as np
import pytest
from scipy.stats import fisher_exact, hypergeom

from benchmarks.stats.regressions import SMALLEST_P, SampleScores, drop_test, suspects

TRIALS = 2000


def scores(rows):
    """From a list of each problem's scores, which may differ in length."""
    problem = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    return SampleScores(np.concatenate(rows).astype(float), problem, len(rows))


def alarm_rate(problems, ruined=0, gain=0.0, samples=(4, 4), worst_too=False):
    """To gain is to close that share of the gap to 1. To be ruined is to fall from 0.6–1 to 0–0.1."""
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(TRIALS):
        before = rng.random(problems)
        after = before + gain * (1 - before)
        before[:ruined], after[:ruined] = rng.uniform(0.6, 1, ruined), rng.uniform(0, 0.1, ruined)
        sides = (
            SampleScores.of(rng.random((problems, n)) < rates[:, None])
            for rates, n in zip((before, after), samples, strict=True)
        )
        test = drop_test(*sides)
        alarms += test.p < 0.05 or (worst_too and test.p_worst < 0.005)
    return alarms / TRIALS


@pytest.mark.parametrize(("problems", "samples"), [(30, (4, 4)), (200, (4, 4)), (30, (16, 5))])
def test_an_unchanged_model_raises_few_false_alarms(problems, samples):
    assert 0.01 < alarm_rate(problems, samples=samples, worst_too=True) <= 0.055


@pytest.mark.parametrize(("problems", "ruined", "power"), [(200, 20, 0.95), (500, 10, 0.8)])
def test_ruined_problems_are_found_among_many_that_gain(problems, ruined, power):
    assert alarm_rate(problems, ruined, gain=0.6) >= power


def test_unchanged_skewed_rewards_raise_few_false_alarms():
    rng = np.random.default_rng(0)
    pairs = rng.exponential(size=(TRIALS, 2, 30, 4)) * rng.uniform(1, 9, (30, 1))
    assert 0.03 < np.mean([drop_test(*map(SampleScores.of, pair)).p < 0.05 for pair in pairs]) <= 0.055


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([[1, 1, 1, 0], [1, 1, 0], [0, 0, 1], [1, 1, 1, 1]], [[0, 0, 0, 1], [0, 0], [1, 1], [0, 1, 1]]),
        ([[7, 9, -2], [3, 4, 4], [0, 1], [8, 5]], [[1, 0, 2], [3, -1, 0], [5, 5], [6, 2]]),
    ],
)
def test_p_is_the_share_of_all_deals_that_fall_as_far(before, after):
    observed, laws = 0, []
    for a, b in zip(before, after, strict=True):
        if (drop := np.mean(a) - np.mean(b)) > 0:
            dealt = [
                sum(chosen) / len(a) - (sum(a + b) - sum(chosen)) / len(b)
                for chosen in combinations(a + b, len(a))
            ]
            laws.append([value for value in dealt if value > 1e-9])
            observed += drop
    expected = np.mean([sum(deal) >= observed - 1e-9 for deal in product(*laws)])
    assert drop_test(scores(before), scores(after)).p == pytest.approx(expected)


def test_a_small_p_is_exact():
    before, after = [1] * 50 + [0] * 14, [1] * 14 + [0] * 50
    fisher = fisher_exact([[50, 14], [14, 50]], alternative="greater").pvalue
    expected = fisher / hypergeom.cdf(31, 128, 64, 64)
    assert drop_test(SampleScores.of([before]), SampleScores.of([after])).p == pytest.approx(
        expected, rel=1e-6, abs=0
    )
    assert drop_test(SampleScores.of([before] * 3), SampleScores.of([after] * 3)).p_worst == pytest.approx(
        3 * expected, rel=1e-6, abs=0
    )
    assert drop_test(SampleScores.of([before] * 99), SampleScores.of([after] * 99)).p == SMALLEST_P


@pytest.mark.parametrize("binary", [True, False])
def test_a_few_ruined_of_5000_are_found_whatever_the_order_and_scale_of_the_scores(binary):
    rng = np.random.default_rng(0)
    before, after = rng.random((2, 5000, 64)) + np.array([0, 0.2])[:, None, None]
    after[:20] -= 0.7
    if binary:
        before, after = before > 0.5, after > 0.5
    sides = SampleScores.of(before), SampleScores.of(after)
    result = drop_test(*sides)
    assert result.p < 1e-6
    assert set(suspects(*sides)[:20]) == set(range(20))
    order, scale = rng.permutation(before.size), 1 if binary else 1024
    shuffled = (SampleScores(side.values[order] * scale, side.problem[order], 5000) for side in sides)
    assert drop_test(*shuffled).z == pytest.approx(result.z)


def test_with_four_samples_a_suspect_has_two_fewer_right():
    counts = list(product(range(5), repeat=2))
    before, after = (SampleScores.of([np.arange(4) < pair[side] for pair in counts]) for side in (0, 1))
    found = [counts[problem] for problem in suspects(before, after)]
    assert found == [(4, 0), (3, 0), (4, 1), (2, 0), (3, 1), (4, 2)]
