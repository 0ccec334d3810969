from itertools import pairwise, permutations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.stats.forgetting import forgetting, lost_at_k, transition


def figures(samples, correct, has_base=True):
    block = forgetting(np.array(samples), np.array(correct), has_base=has_base)
    return {name: figure.value for name, figure in block.items() if figure.defined}


def forgot_by_the_end(history):
    return any(history) and not history[-1]


def forgot_once(history):
    return any(before and not after for before, after in pairwise(history))


@given(st.lists(st.lists(st.booleans(), min_size=2, max_size=3), min_size=2, max_size=4))
def test_each_figure_is_its_mean_over_every_way_to_draw(checkpoints):
    base, *trained = checkpoints
    histories = list(product(*trained))
    dealt = list(permutations([sample for samples in trained for sample in samples], len(trained)))
    assert figures([list(map(len, checkpoints))], [list(map(sum, checkpoints))]) == pytest.approx(
        {
            "final": np.mean(trained[-1]),
            "ever_correct": np.mean(list(map(any, histories))),
            "temporal_forgetting": np.mean(list(map(forgot_by_the_end, histories))),
            "temporal_forgetting_by_chance": np.mean(list(map(forgot_by_the_end, dealt))),
            "ever_forgotten": np.mean(list(map(forgot_once, histories))),
            "ever_forgotten_by_chance": np.mean(list(map(forgot_once, dealt))),
            "lost": np.mean(list(map(forgot_once, product(base, trained[-1])))),
            "lost_by_chance": np.mean(list(map(forgot_once, permutations(base, 2)))),
        },
        abs=1e-9,
    )


def test_identical_checkpoints_forget_just_what_chance_predicts():
    rates = np.linspace(0, 1, 5000)[:, None]
    block = figures(np.full((5000, 9), 8), np.random.default_rng(0).binomial(8, rates, size=(5000, 9)))
    assert (block["lost"], block["temporal_forgetting"]) == pytest.approx((1 / 6, 7 / 18), abs=0.005)
    for name in ("lost", "temporal_forgetting", "ever_forgotten"):
        assert block[f"{name}_by_chance"] == pytest.approx(block[name], abs=0.005)


def test_one_sample_gives_the_papers_scores_and_no_chance_level():
    correct = [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1]]
    assert figures(np.ones((4, 3), int), correct) == {
        "final": 0.5,
        "ever_correct": 0.75,
        "temporal_forgetting": 0.25,
        "ever_forgotten": 0.25,
        "lost": 0.25,
    }


def test_figures_need_the_checkpoints_that_they_compare():
    assert figures([[4]], [[2]]) == pytest.approx({"lost_by_chance": 1 / 3})
    assert not {"lost", "lost_by_chance"} & set(figures([[4]], [[2]], has_base=False))


@given(st.lists(st.lists(st.booleans(), min_size=4, max_size=5), min_size=2, max_size=2))
def test_transitions_and_losses_at_k_are_their_means_over_every_way_to_draw(checkpoints):
    base, final = checkpoints
    counts = np.array([list(map(len, checkpoints))]), np.array([list(map(sum, checkpoints))])
    moves = list(product(base, final))
    assert [figure.value for figure in transition(*counts).values()] == pytest.approx(
        [
            moves.count(move) / len(moves)
            for move in [(True, False), (False, True), (True, True), (False, False)]
        ]
        + [np.mean(list(map(forgot_once, permutations(base + final, 2))))]
    )
    assert [figure.value for figure in lost_at_k(*counts, 2).values()] == pytest.approx(
        [
            np.mean(
                [any(a) and not any(b) for a, b in product(permutations(base, 2), permutations(final, 2))]
            ),
            np.mean([any(order[:2]) and not any(order[2:]) for order in permutations(base, 4)]),
        ]
    )
