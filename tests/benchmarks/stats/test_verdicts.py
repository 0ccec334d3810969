import numpy as np
import pytest

from benchmarks.stats.verdicts import Verdicts


def paired(counts):
    """Verdicts from how many pairs got each (verdict on the true claim, verdict on the false claim)."""
    said = np.array([verdict for pair, n in counts.items() for verdict in pair * n])
    claims = np.arange(len(said))
    return Verdicts(
        claims % 2 == 0, [str(claim // 2) for claim in claims], 1.0 * (said == "T"), 1.0 * (said == "F")
    )


def test_eustons_counts_give_its_published_figures():
    verdicts = paired({"TF": 69, "FT": 13, "FF": 89, "TT": 28, "F-": 1})
    assert verdicts.balanced(verdicts.right).value == pytest.approx(0.6375)
    assert verdicts.gap().value == pytest.approx(0.275)
    assert verdicts.z() == pytest.approx(6.0, abs=0.05)
    assert verdicts.coverage().value == pytest.approx(0.9975)
    assert verdicts.true_rejected().value == pytest.approx(0.515)
    assert verdicts.pair_figures() == pytest.approx((0.41, 0.841), abs=0.0005)
    assert verdicts.precision(0.01) == pytest.approx(0.015, abs=0.0005)


def test_a_constant_verdict_scores_chance_and_no_gap():
    verdicts = paired({"TT": 20})
    assert (verdicts.balanced(verdicts.right).value, verdicts.gap().value) == (0.5, 0)
    assert (verdicts.z(), verdicts.precision(0.01), verdicts.pair_figures()) == (None, None, (0, None))


def test_balanced_accuracy_ignores_how_many_claims_are_true():
    verdicts = Verdicts(np.arange(10) < 9, [None] * 10, np.ones(10), np.zeros(10))
    assert verdicts.balanced(verdicts.right).value == 0.5
    assert verdicts.pair_figures() == (None, None)


def test_pair_figures_are_expectations_over_one_draw_per_claim():
    on_true, on_false = "TTF-", "FFFT"
    draws = [a + b for a in on_true for b in on_false]
    verdicts = Verdicts(np.array([False, True]), ["p", "p"], np.array([0.25, 0.5]), np.array([0.75, 0.25]))
    decided = draws.count("TF") + draws.count("FT")
    assert verdicts.pair_figures() == pytest.approx((decided / 16, draws.count("TF") / decided))


def test_true_claims_alone_define_no_gap_and_no_pairs():
    verdicts = Verdicts(np.ones(2, bool), ["p", "p"], np.array([1.0, 0]), np.array([0, 1.0]))
    assert not verdicts.gap().defined
    assert not verdicts.balanced(verdicts.right).defined
    assert verdicts.true_rejected().value == 0.5
    assert (verdicts.z(), verdicts.precision(0.01), verdicts.pair_figures()) == (None, None, (None, None))
