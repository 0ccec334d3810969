import random

import pytest

ESTIMATE = {"value", "low", "high"}
DIFFERENCE = {"a", "b", "difference", "low", "high", "p", "p_holm"}


def cells(result):
    return {(cell["k"], cell["t"]): cell for cell in result.bench["temporal"]}


def test_samples_with_eustons_counts_give_its_figures(report, claims):
    final = ["TF"] * 69 + ["FT"] * 13 + ["FF"] * 89 + ["TT"] * 28 + ["F-"]
    result = report(claims(0, ["--"] * 200) + claims(189, final))
    verdicts = result.bench["checkpoints"][1]["verdicts"]
    rates = {
        name: verdicts[name]["value"] for name in ("balanced_accuracy", "gap", "coverage", "true_rejected")
    }
    assert list(rates.values()) == pytest.approx([0.6375, 0.275, 0.9975, 0.515])
    assert (verdicts["pairs_decided"], verdicts["pair_accuracy"]) == pytest.approx((0.41, 69 / 82))
    assert (round(verdicts["z"], 1), round(verdicts["precision_at_1pct"], 3)) == (6.0, 0.015)
    assert (result.json["format"], result.bench["problems"], result.bench["groups"]) == (1, 400, 200)


def test_checkpoints_are_in_numeric_order_and_the_pool_is_newest_first(report, claims):
    result = report(
        claims(100, ["FT"], 2) + claims(0, ["TF"], 2) + claims(20, ["FT"], 2) + claims(3, ["TF"], 2)
    )
    assert [own["name"] for own in result.bench["checkpoints"]] == ["step-0", "step-3", "step-20", "step-100"]
    assert {key: cell["pass"]["value"] for key, cell in cells(result).items()} == {
        (1, 1): 0, (1, 2): 0, (1, 3): 0, (2, 1): 0, (2, 2): 0, (2, 3): 0, (4, 2): 0, (4, 3): 1,
    }  # fmt: skip


def test_a_temporal_cell_is_paired_with_the_last_checkpoint_where_that_has_k_samples(report, claims):
    grid = cells(report(claims(1, ["TF"] * 10, 2) + claims(2, ["TT"] * 10, 2)))
    assert set(grid[2, 2]) == {"k", "t", "pass", "maj", "best", "over_final"}
    assert (set(grid[2, 2]["maj"]), grid[2, 2]["best"]) == (ESTIMATE, None)
    over = grid[2, 2]["over_final"]["pass"]
    assert set(over) == DIFFERENCE
    assert (over["a"], over["b"], over["p"]) == pytest.approx((0.5, 1, 2 / 2**10), abs=0.001)
    assert grid[2, 1]["over_final"] is grid[4, 2]["over_final"] is None


def test_equivalent_answers_vote_together_under_each_problems_own_grader(report, sampled):
    answers = [["0.5", "\\frac12", "3", None], ["\\text{false}", "False", "True", None]]
    result = report(sampled(1, ["3", "True"], answers))
    assert cells(result)[4, 1]["maj"]["value"] == 0
    assert result.bench["checkpoints"][0]["verdicts"] is None


def test_rates_are_averaged_within_a_problem_first(report, sampled):
    rows = sampled(0, ["1", "1", "1"], [["1"], ["1", "2", None, None], [None]])
    rows = [row | {"truncated": row["answer"] is None} for row in rows]
    base = report(rows).bench["checkpoints"][0]
    assert base["accuracy"]["value"] == base["reward"]["value"] == pytest.approx((1 + 1 / 4 + 0) / 3)
    assert base["accuracy_finished"]["value"] == pytest.approx((1 + 1 / 2) / 2)
    assert base["truncated"] == pytest.approx((0 + 1 / 2 + 1) / 3)


def test_the_order_of_rows_makes_no_difference(report, claims):
    rng = random.Random(0)
    rows = [
        row | {"sample": sample}
        for step in (0, 1)
        for sample in range(5)
        for row in claims(step, rng.choices(["TF", "FT", "T-", "FF"], k=20))
    ]
    assert report(rows).bench == report(rng.sample(rows, len(rows))).bench


def test_different_settings_are_never_averaged_together(report, claims):
    benchmarks = report(claims(0, ["TF"], settings="greedy") + claims(0, ["FT"])).json["benchmarks"]
    accuracy = {name: own["checkpoints"][0]["accuracy"]["value"] for name, own in benchmarks.items()}
    assert accuracy == {"bench (greedy)": 1, "bench (t0.6)": 0}


def test_different_runs_are_reported_apart_and_paired_with_the_first(report, claims):
    result = report(claims(0, ["TF"] * 10) + claims(0, ["FT"] * 10, run="other"))
    runs = {run: own["benchmarks"]["bench"] for run, own in result.json["runs"].items()}
    assert {run: own["checkpoints"][0]["accuracy"]["value"] for run, own in runs.items()} == {
        "run": 1,
        "other": 0,
    }
    assert result.bench == runs["run"]
    assert result.json["rivals"]["other"]["bench"]["difference"] == -1
    assert result.json["headline"] == "Against run, other is significantly less accurate on bench."
    assert "| other: accuracy | 0.0% (0.0 to 16.1) |" in result.markdown


def test_a_partly_sampled_checkpoint_is_left_out_and_named(report, claims):
    result = report(claims(0, ["TF", "FT"]) + claims(1, ["TF"]) + claims(2, ["FT", "FT"]))
    assert [(own["step"], own["accuracy"]["value"]) for own in result.bench["checkpoints"]] == [
        (0, 0.5),
        (2, 0),
    ]
    assert "not sampled on every problem: step-1" in result.warnings


def test_the_base_model_alone_has_no_change_and_is_its_own_pool(report, claims):
    result = report(claims(0, ["TF"]))
    assert (result.bench["change"], list(cells(result))) == (None, [(1, 1)])
    assert set(result.bench["forgetting"].values()) == {None}
    assert "no change to measure" in result.summary


def test_what_no_sample_defines_is_null(report, claims):
    result = report([row for step in (0, 1) for row in claims(step, ["--"], 4, truncated=True, reward=None)])
    final = result.bench["checkpoints"][1]
    assert final["accuracy_finished"] is final["reward"] is None
    assert final["verdicts"]["z"] is final["verdicts"]["pair_accuracy"] is None
    assert cells(result)[4, 1]["maj"]["value"] == 0


def test_no_samples_at_all_still_give_a_report(report):
    result = report([])
    assert result.json["benchmarks"] == {}
    assert "eval.benchmarks" in result.summary
