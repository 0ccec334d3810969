from fractions import Fraction
from itertools import permutations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import hypergeom, multivariate_hypergeom

from sampling.temporal.allocation import allocate
from sampling.temporal.maj_at_k import STANDARD_ERROR, Ballots, maj_at_k
from sampling.temporal.selection import answer_classes, vote


def same_number(a, b):
    return Fraction(a) == Fraction(b)


def ballots(pool, right):
    classes = answer_classes([answer for answers in pool for answer in answers], same_number)
    return [Ballots.count(answers, [answer in right for answer in answers], classes) for answers in pool]


def brute_force(pool, right, k):
    t = len(pool)
    outcomes = []
    for way in product(*map(permutations, pool, allocate(k, t))):
        drawn = [way[draw % t][draw // t] for draw in range(k)]
        winner = vote(drawn, same_number)
        outcomes.append(winner is not None and drawn[winner] in right)
    return np.mean(outcomes)


@pytest.mark.parametrize(
    ("answers", "winner"),
    [
        (["3", "0.5", "1/2"], 1),
        (["3", "2", "2", "3"], 0),
        (["7", "2", "3", "3", "2"], 1),
        ([None, None, "2"], 2),
        ([None, None], None),
    ],
)
def test_the_vote_goes_to_the_first_draw_of_a_largest_class(answers, winner):
    assert vote(answers, same_number) == winner


@given(st.permutations(["1", "2", "3", "4", None]))
def test_classes_ignore_sample_order_even_when_equivalence_is_not_transitive(answers):
    classes = answer_classes(answers, lambda a, b: abs(int(a) - int(b)) <= 1)
    assert classes == {"1": 0, "2": 0, "3": 1, "4": 1}


ANSWERS = st.sampled_from(["0.5", "1/2", "2", "3", None])


@settings(max_examples=25)
@given(
    st.lists(st.lists(ANSWERS, min_size=2, max_size=3), min_size=1, max_size=3),
    st.sampled_from([{"0.5", "1/2"}, {"2"}, {"0.5"}]),
    st.data(),
)
def test_maj_at_k_is_within_its_tolerance_of_voting_on_every_ordered_draw(pool, right, data):
    k = data.draw(st.integers(1, len(pool) * min(map(len, pool))))
    assert maj_at_k([ballots(pool, right)], k) == pytest.approx([brute_force(pool, right, k)], abs=0.002)


CONTESTED = [["0.5", "2", None, "3"], ["2", "1/2", "1/2", None]]


@pytest.mark.parametrize(("k", "tolerance"), [(1, 1e-12), (2, 1e-12), (3, 0.002), (5, 0.002), (8, 1e-12)])
def test_a_contested_vote_matches_brute_force_and_is_exact_at_both_ends(k, tolerance):
    right = {"0.5", "1/2"}
    expected = brute_force(CONTESTED, right, k)
    assert maj_at_k([ballots(CONTESTED, right)], k) == pytest.approx([expected], abs=tolerance)


def test_a_tie_goes_to_the_newest_checkpoint():
    pool = [["1", "1"], ["2", "2"]]
    assert maj_at_k([ballots(pool, {"1"}), ballots(pool, {"2"})], 4).tolist() == [1, 0]


def test_the_mean_over_many_problems_matches_the_hypergeometric_tail():
    rights = np.random.default_rng(0).integers(0, 65, size=300)
    pools = [ballots([["1"] * right + ["2"] * (64 - right)], {"1"}) for right in rights]
    assert maj_at_k(pools, 9).mean() == pytest.approx(hypergeom.sf(4, 64, rights, 9).mean(), abs=0.002)


def test_the_estimate_repeats_whatever_the_order_of_samples():
    backwards = [answers[::-1] for answers in CONTESTED]
    assert maj_at_k([ballots(CONTESTED, {"2"})], 3) == maj_at_k([ballots(backwards, {"2"})], 3)


def test_too_few_samples_are_refused_by_name():
    with pytest.raises(ValueError, match="k = 9 with t = 2"):
        maj_at_k([ballots(CONTESTED, {"2"})], 9)


def test_problems_with_unequal_sample_counts_each_match_their_own_tail():
    counts = [(5, 3), (7, 3), (8, 5), (300, 140)]
    pools = [ballots([["1"] * right + ["2"] * (n - right)], {"1"}) for n, right in counts]
    assert maj_at_k(pools, 3) == pytest.approx(
        [hypergeom.sf(1, n, right, 3) for n, right in counts], abs=0.008
    )


def test_among_many_lone_wrong_answers_the_right_one_needs_two_votes_or_the_first_draw():
    pool = [["0"] * 60 + [str(wrong) for wrong in range(1, 141)]]
    draws = hypergeom(200, 60, 4)
    assert maj_at_k([ballots(pool, {"0"})], 4) == pytest.approx([draws.sf(1) + draws.pmf(1) / 4], abs=0.002)


@settings(max_examples=25)
@given(
    st.lists(
        st.lists(st.lists(ANSWERS, min_size=3, max_size=3), min_size=2, max_size=2), min_size=2, max_size=4
    ),
    st.sampled_from([{"0.5", "1/2"}, {"2"}, {"0.5"}, {"2", "3"}]),
    st.integers(3, 6),
)
def test_problems_that_are_simulated_together_each_agree_with_voting_on_every_ordered_draw(pools, right, k):
    chances = maj_at_k([ballots(pool, right) for pool in pools], k)
    tolerance = 1e-12 if k == 6 else 0.002 * len(pools)
    assert chances == pytest.approx([brute_force(pool, right, k) for pool in pools], abs=tolerance)


def test_the_error_over_seeds_is_unbiased_and_within_the_promised_standard_error():
    rights = np.random.default_rng(0).integers(1, 32, size=100)
    pools = [ballots([["1"] * right + ["2"] * (32 - right)], {"1"}) for right in rights]
    exact = hypergeom.sf(3, 32, rights, 7).mean()
    errors = np.array([maj_at_k(pools, 7, seed).mean() - exact for seed in range(50)])
    assert abs(errors.mean()) < 3 * STANDARD_ERROR / 50**0.5
    assert errors.std() < 1.3 * STANDARD_ERROR


@pytest.mark.parametrize("k", [64, 256])
def test_a_close_vote_among_many_draws_matches_the_sum_over_its_counts(k):
    held = [130, 135, 125, 10]
    counts = np.indices([k + 1, k + 1, 11]).reshape(3, -1).T
    counts = np.insert(counts, 2, k - counts.sum(axis=1), axis=1)
    counts = counts[(counts >= 0).all(axis=1) & (counts <= held).all(axis=1)]
    leading = counts == counts.max(axis=1, keepdims=True)
    expected = multivariate_hypergeom.pmf(counts, held, k) @ (leading[:, 0] / leading.sum(axis=1))
    pool = [np.repeat(["1", "2", "3", "4"], held).tolist()]
    assert maj_at_k([ballots(pool, {"1"})], k) == pytest.approx([expected], abs=0.002)


def test_thousands_of_draws_from_two_checkpoints_match_the_sum_of_their_tails():
    pool = [["1"] * right + ["2"] * (10_000 - right) for right in (5600, 4450)]
    newer = np.arange(1002)
    expected = hypergeom.pmf(newer, 10_000, 5600, 1001) @ hypergeom.sf(1000 - newer, 10_000, 4450, 1000)
    assert maj_at_k([ballots(pool, {"1"})], 2001) == pytest.approx([expected], abs=0.002)
