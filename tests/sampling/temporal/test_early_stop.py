from functools import partial
from itertools import combinations, count, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewards.grading import equivalent
from sampling.temporal.early_stop import fewest_more, settled
from sampling.temporal.selection import choose
from sampling.temporal.voting import vote


def partial_votes(answers, most):
    return st.integers(1, most).flatmap(
        lambda k: st.tuples(st.dictionaries(st.integers(0, k - 1), st.sampled_from(answers)), st.just(k))
    )


def outcomes(known, draws, answers):
    return (known | dict(zip(draws, way, strict=True)) for way in product(answers, repeat=len(draws)))


def winners(known, k):
    found = set()
    for full in outcomes(known, sorted(set(range(k)) - set(known)), ["1", "2", "3", "9", None]):
        winner = vote([full[draw] for draw in range(k)], lambda a, b: float(a) == float(b))
        found.add(None if winner is None else float(full[winner]))
        if len(found) > 1:
            break
    return found


@settings(max_examples=300)
@given(partial_votes(["1", "1.0", "1", "2", "3", None], 8))
def test_a_vote_is_settled_exactly_when_every_outcome_has_one_winner(case):
    assert settled(*case, "math") == (len(winners(*case)) == 1)


@settings(max_examples=150)
@given(partial_votes(["1", "1.0", "2", "3", None], 6))
def test_fewest_more_is_the_smallest_set_of_draws_that_can_settle_the_vote(case):
    known, k = case
    out = set(range(k)) - set(known)
    fewest = next(
        size
        for size in count()
        for draws in combinations(out, size)
        for more in outcomes(known, draws, ["1", "2", "3", None])
        if len(winners(more, k)) == 1
    )
    assert fewest_more(known, k, "math") == fewest


LOOSE = ["2", "x=2", "y=2", "0.5", "50", r"50\%", r"\sqrt{4}", "7", None]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(LOOSE), min_size=3, max_size=8), st.data())
def test_a_settled_winner_stands_even_where_equivalence_is_not_transitive(answers, data):
    out = data.draw(st.sets(st.integers(0, len(answers) - 1), min_size=1, max_size=2))
    known = {draw: answer for draw, answer in enumerate(answers) if draw not in out}
    if settled(known, len(answers), "math"):
        early = choose(list(known.values()), None, "maj", "math").answer
        same = partial(equivalent, grader="math")
        for full in outcomes(known, sorted(out), LOOSE):
            assert same(early, full[vote([full[draw] for draw in sorted(full)], same)])


def test_a_late_answer_that_could_join_two_rivals_keeps_the_vote_open():
    answers = ["7", "7", "7", "x=2", "x=2", "y=2", "2"]
    assert choose(answers[:-1], None, "maj", "math").answer == "7"
    assert choose(answers, None, "maj", "math").answer == "x=2"
    assert not settled(dict(enumerate(answers[:-1])), 7, "math")


@pytest.mark.parametrize(("known", "expected"), [({0: "1", 1: "1"}, True), ({1: "1", 2: "1"}, False)])
def test_half_of_the_votes_suffice_only_with_the_first_draw(known, expected):
    assert settled(known, 4, "math") is expected


@pytest.mark.parametrize("order", [range(8), [0, 4, 1, 5, 2, 6, 3, 7], range(7, -1, -1)])
def test_waves_give_the_same_real_answers_from_much_less_text(real_outputs, order):
    spent = 0
    for row in real_outputs:
        known = {}
        while wave := fewest_more(known, 8, "math"):
            known |= {draw: row["pred"][draw] for draw in order[len(known) : len(known) + wave]}
        early = choose([known[draw] for draw in sorted(known)], None, "maj", "math")
        assert equivalent(early.answer, choose(row["pred"], None, "maj", "math").answer, "math")
        spent += sum(len(row["code"][draw]) for draw in known)
    assert spent < 0.75 * sum(len(text) for row in real_outputs for text in row["code"])
