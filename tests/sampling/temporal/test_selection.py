import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewards.grading import equivalent
from sampling.temporal.allocation import draw_order
from sampling.temporal.maj_at_k import Ballots, maj_at_k
from sampling.temporal.selection import Choice, choose
from sampling.temporal.voting import answer_classes, graded_classes, vote

SAME = partial(equivalent, grader="math")
ANSWERS = st.lists(
    st.sampled_from(["0.5", r"\frac12", "1/2", "2", "2.0", "x=2", "y=2", "3", None]), max_size=8
)


@given(ANSWERS)
def test_the_majority_is_the_vote_that_the_report_estimates(answers):
    assert graded_classes(answers, "math") == answer_classes(answers, SAME)
    assert choose(answers, None, "maj", "math").index == vote(answers, SAME)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 4), st.sampled_from(["", "~"]))))
def test_keys_give_the_same_classes_though_other_answers_match_loosely(parts):
    def same(a, b):
        return abs(int(a[1]) - int(b[1])) <= ("~" in a + b)

    answers = [f"{letter}{number}{loose}" for letter, number, loose in parts]
    assert answer_classes(answers, same, lambda a: None if "~" in a else a[1]) == answer_classes(
        answers, same
    )


def test_answers_with_keys_are_never_compared():
    classes = answer_classes(
        map(str, range(5000)), lambda a, b: pytest.fail("compared"), lambda a: int(a) % 2000
    )
    assert len(set(classes.values())) == 2000


def test_votes_count_classes_and_agreement_counts_every_draw():
    choice = choose(["3", "0.5", None, r"\frac12"], None, "maj", "math")
    assert choice == Choice(1, "0.5", {"0.5": 2, "3": 1}, 0.5)
    assert list(choice.votes) == ["0.5", "3"]


@pytest.mark.parametrize("select", ["maj", "weighted"])
def test_a_vote_without_votes_chooses_nothing(select):
    assert choose([None, None], [1, 2], select, "math") == Choice(None, None, {}, 0.0)


def test_best_takes_the_first_highest_score_with_or_without_an_answer():
    assert choose(["1", "1", "2", "3"], [0, 1, 5, 5], "best", "math").index == 2
    assert choose(["1", None], [-2, -1], "best", "math") == Choice(1, None, {"1": 1}, 0.0)


@pytest.mark.parametrize(
    ("scores", "index"),
    [
        ([0.9, 0.3, 0.4], 0),
        ([0.9, 0.4, 0.6], 2),
        ([0, 0, 0], 1),
        ([-1.0, -1.2, -1.1], 2),  # summed as they are, two negative votes would lose to one
        ([-1.0, -3.2, -3.1], 0),
        ([5000.0, 4999.8, 4999.9], 2),
    ],
)
def test_the_weighted_vote_takes_the_best_draw_of_the_heaviest_class(scores, index):
    choice = choose(["7", "2", "2.0"], scores, "weighted", "math")
    assert choice.index == index
    assert choice.votes[choice.answer] == (2 if index else 1)


@given(ANSWERS, st.floats(-9, 9))
def test_with_equal_scores_the_weighted_vote_is_the_majority(answers, score):
    assert choose(answers, [score] * len(answers), "weighted", "math") == choose(answers, None, "maj", "math")


@pytest.mark.parametrize("scores", [None, [1.0], [1.0, math.nan]])
def test_a_missing_score_is_never_taken_for_a_low_one(scores):
    with pytest.raises(ValueError, match="finite score"):
        choose(["1", "2"], scores, "best", "math")


@pytest.mark.parametrize(("k", "t"), [(3, 1), (5, 2)])
def test_choosing_over_many_seeds_agrees_with_maj_at_k_on_real_completions(real_outputs, k, t):
    contested = [row for row in real_outputs if 0 < sum(row["score"]) < 8]
    members, seeds = np.split(np.arange(8), t), 400
    pools, right = [], np.zeros((len(contested), seeds))
    for place, row in enumerate(contested):
        answers, correct = np.array(row["pred"], dtype=object), np.array(row["score"])
        classes = answer_classes(answers, SAME)
        pools.append([Ballots.count(answers[own], correct[own].tolist(), classes) for own in members])
        for seed in range(seeds):
            rng = np.random.default_rng([place, seed])
            urns = [iter(rng.permutation(own)) for own in members]
            drawn = [next(urns[member]) for member in draw_order(k, [1] * t)]
            index = choose(list(answers[drawn]), None, "maj", "math").index
            right[place, seed] = index is not None and correct[drawn[index]]
    expected = maj_at_k(pools, k)
    assert right.mean(axis=1) == pytest.approx(expected, abs=4 * 0.5 / seeds**0.5)
    assert right.mean() == pytest.approx(expected.mean(), abs=3 * 0.5 / right.size**0.5)
