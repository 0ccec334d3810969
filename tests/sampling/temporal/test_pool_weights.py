import numpy as np
import pyarrow as pa
import pytest

from sampling.records.errors import UsageError
from sampling.temporal.allocation import draw_order
from sampling.temporal.pool_weights import fit_weights

K, NAMES = 8, ["step-4", "step-3", "step-2", "step-1"]
SELECTIONS = ["maj", "best", "weighted"]


def simulate(seed, skills, members, problems):
    """Answers (0 is right) and noisy scores, where each checkpoint has problems of its own that it knows."""
    rng = np.random.default_rng(seed)
    ease = rng.normal(-0.5, 1.5, (problems, 1)) + rng.normal(0, 0.7, (problems, len(skills))) + skills
    right = rng.random((problems, len(members))) < 1 / (1 + np.exp(-ease[:, members]))
    return np.where(right, 0, rng.integers(1, 4, right.shape)), rng.normal(1.5 * right, 1)


def validation(seed, skills, problems=100):
    members = np.repeat(np.arange(len(skills)), 8)
    answers, scores = simulate(seed, skills, members, problems)
    return pa.table(
        {
            "problem_id": np.repeat(np.arange(problems), len(members)).astype(str),
            "checkpoint": np.tile(np.array(NAMES)[members], problems),
            "answer": answers.ravel().astype(str),
            "correct": answers.ravel() == 0,
            "score": scores.ravel(),
        }
    )


def held_out_accuracy(skills, weights, select):
    answers, scores = simulate(1000, skills, draw_order(K, weights), 20_000)
    if select != "best":
        votes = np.exp(scores[:, None, :]) if select == "weighted" else 1
        scores = ((answers[:, :, None] == answers[:, None, :]) * votes).sum(axis=2)
    return (answers[np.arange(len(answers)), scores.argmax(axis=1)] == 0).mean()


def gains(skills, select, seeds):
    fitted = [fit_weights(validation(seed, skills), NAMES, K, select) for seed in range(seeds)]
    equal = held_out_accuracy(skills, [1] * len(skills), select)
    return np.array([held_out_accuracy(skills, weights, select) - equal for weights in fitted])


@pytest.mark.parametrize("select", SELECTIONS)
def test_fitted_weights_help_on_new_problems_when_checkpoints_differ(select):
    assert gains([-2, 0, -0.5, -1.5], select, seeds=2).min() > 0.04


@pytest.mark.parametrize("select", SELECTIONS)
def test_fitted_weights_do_little_harm_when_checkpoints_are_alike(select):
    assert gains([0, 0, 0, 0], select, seeds=6).min() > -0.005


def test_a_checkpoint_that_alone_solves_some_problems_keeps_its_draws_under_best_though_it_is_weakest():
    rows = [
        {"problem_id": str(p), "checkpoint": name, "correct": right, "score": float(right)}
        for p in range(100)
        for name in NAMES
        for right in [(p < 30) == (name == "step-1")]
    ]
    assert fit_weights(pa.Table.from_pylist(rows), NAMES, K, "best")[3] > 0.25


def test_many_problems_of_one_group_are_one_piece_of_evidence():
    samples = validation(0, [-2, 0, 0, 0], problems=40)
    assert fit_weights(samples, NAMES, K, "maj")[0] < 0.15
    grouped = samples.append_column("group", pa.array(["one"] * len(samples)))
    assert fit_weights(grouped, NAMES, K, "maj") == [0.25] * 4


@pytest.mark.parametrize("k", [1, K])
def test_the_fit_ignores_the_order_of_rows_and_checkpoints_outside_the_pool(k):
    samples = validation(0, [-2, 0, 0, 0], problems=30)
    pool = samples.filter([name != "step-1" for name in samples["checkpoint"].to_pylist()])
    assert fit_weights(samples[::-1], NAMES[:3], k, "maj") == fit_weights(pool, NAMES[:3], k, "maj")


def test_a_missing_checkpoint_or_score_is_named():
    samples = validation(0, [0, 0, 0], problems=2)
    with pytest.raises(UsageError, match="none from step-1"):
        fit_weights(samples, NAMES, K, "maj")
    with pytest.raises(UsageError, match=r"no score.*retainrl score"):
        fit_weights(samples.drop_columns("score"), NAMES[:3], K, "best")


def test_a_greedy_pass_counts_only_where_nothing_was_sampled():
    def drawn(settings, skills):
        samples = validation(0, skills, problems=30)
        return samples.append_column("settings", pa.array([settings] * len(samples)))

    sampled, greedy = drawn("T=1", [-3, 0, 0, 0]), drawn("greedy max=8", [0, 0, 0, -3])
    both = pa.concat_tables([sampled, greedy])
    assert fit_weights(both, NAMES, K, "maj") == fit_weights(sampled, NAMES, K, "maj")
    assert fit_weights(greedy, NAMES, K, "maj")[3] < 0.2
