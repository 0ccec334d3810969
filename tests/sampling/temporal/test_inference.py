import asyncio

from hypothesis import given
from hypothesis import strategies as st

from sampling.temporal.inference import Strategy, TemporalSample, answer, mean_logprobs

ANSWERS = st.lists(st.sampled_from(["1", "0.5", r"\frac12", "2", None]), min_size=1, max_size=12)


def answered(answers, known=(), score=None, **options):
    draws = [
        TemporalSample(f"text {place}", said, False, 10, -abs(place - 2))
        for place, said in enumerate(answers)
    ]
    made = []

    async def draw(places):
        made.extend(places)
        return {place: draws[place] for place in places}

    strategy = Strategy(len(answers), 1, **options)
    return asyncio.run(answer(strategy, "math", draw, score, {place: draws[place] for place in known})), made


def test_draws_go_round_the_newest_checkpoints():
    assert Strategy(k=5, t=3).checkpoint_of_each_sample(count=4) == [3, 2, 1, 3, 2]
    assert Strategy(k=4, t=2, spacing="even", weights=(3, 1)).checkpoint_of_each_sample(count=4) == [
        3,
        3,
        1,
        3,
    ]


@given(ANSWERS)
def test_an_early_stop_gives_the_whole_votes_answer(answers):
    assert answered(answers, early_stop=True)[0].choice.answer == answered(answers)[0].choice.answer


def test_a_unanimous_vote_stops_at_half():
    result, made = answered(["1"] * 8, early_stop=True)
    assert (made, result.tokens) == ([0, 1, 2, 3], 40)


def test_draws_that_are_known_are_not_made_again():
    result, made = answered(["1", "2", "2"], known=[0, 2])
    assert (made, result.choice.votes, result.chosen) == ([1], {"2": 2, "1": 1}, 1)


def test_best_takes_the_highest_score_and_no_answer_at_all_gives_the_first_draw():
    best, _ = answered(["1", "1", "2", "1"], score=mean_logprobs, select="best")
    assert (best.choice.answer, best.chosen, best.score) == ("2", 2, 0)
    blank, _ = answered([None, None])
    assert (blank.choice.answer, blank.chosen) == (None, 0)
