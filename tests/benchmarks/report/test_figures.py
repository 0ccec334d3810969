import random
import re

import pytest

from sampling.records.errors import UsageError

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
    assert [model["name"] for model in result.bench["checkpoints"]] == [
        "step-0",
        "step-3",
        "step-20",
        "step-100",
    ]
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
    accuracy = {name: entry["checkpoints"][0]["accuracy"]["value"] for name, entry in benchmarks.items()}
    assert accuracy == {"bench (greedy)": 1, "bench (t0.6)": 0}


def test_different_runs_are_reported_apart_and_paired_with_the_first(report, claims):
    result = report(claims(0, ["TF"] * 10) + claims(0, ["FT"] * 10, run="other"))
    runs = {run: entry["benchmarks"]["bench"] for run, entry in result.json["runs"].items()}
    assert {run: entry["checkpoints"][0]["accuracy"]["value"] for run, entry in runs.items()} == {
        "run": 1,
        "other": 0,
    }
    assert result.bench == runs["run"]
    assert result.json["rivals"]["other"]["bench"]["difference"] == -1
    assert re.search(r"\brun\b.*other.*significantly less.*bench", result.json["headline"])
    assert "| other: accuracy | 0.0% (0.0 to 16.1) |" in result.markdown


def test_a_partly_sampled_checkpoint_is_left_out_and_named(report, claims):
    result = report(claims(0, ["TF", "FT"]) + claims(1, ["TF"]) + claims(2, ["FT", "FT"]))
    assert [(model["step"], model["accuracy"]["value"]) for model in result.bench["checkpoints"]] == [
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


def test_a_problem_missing_from_one_checkpoint_is_left_out_and_named(report, sampled):
    rows = sampled(0, ["1"] * 20, [["1"]] * 19 + [["2"]]) + sampled(1, ["1"] * 19, [["1", "2"]] * 19)
    result = report(rows)
    assert [model["accuracy"]["value"] for model in result.bench["checkpoints"]] == [1, 0.5]
    assert "missing from some checkpoint: 1 problem (p19)" in result.warnings
    assert "Sample counts are unequal, from 1 to 2" in result.warnings


def test_the_common_problems_keep_a_partly_sampled_checkpoint(report, claims):
    result = report(claims(0, ["TF", "FT"]) + claims(1, ["TF"]), common=True).bench
    assert (result["problems"], len(result["checkpoints"])) == (2, 2)


def test_figures_whose_columns_are_missing_are_null(report):
    result = report([{"problem_id": i, "gold": i < 3, "correct": i < 3} for i in range(4)] * 4)
    benchmark = result.json["benchmarks"]["default"]
    only, last = benchmark["checkpoints"][0], benchmark["temporal"][-1]
    assert (only["accuracy"]["value"], only["verdicts"]["balanced_accuracy"]["value"]) == (0.75, 0.5)
    assert only["truncated"] is only["accuracy_finished"] is only["reward"] is only["verdicts"]["gap"] is None
    assert (last["k"], last["pass"]["value"], last["maj"], last["best"]) == (4, 0.75, None, None)
    assert not result.warnings


def test_the_cells_asked_for_are_given_and_still_paired_with_the_last_checkpoint(report, claims):
    grid = cells(report(claims(1, ["TF"], 3) + claims(2, ["TT"], 3), ks=(3, 5), ts=(2,)))
    assert list(grid) == [(3, 2), (5, 2)]
    assert (grid[3, 2]["over_final"]["pass"]["a"], grid[5, 2]["over_final"]) == (0.5, None)


@pytest.mark.parametrize(
    ("asked", "named"),
    [({"ks": (1, 4), "ts": (1, 2)}, "k = 4 with t = 1"), ({"ks": (7,)}, "k = 7"), ({"ts": (3,)}, "t = 3")],
)
def test_a_cell_that_was_asked_for_and_cannot_be_estimated_is_refused_by_name(report, claims, asked, named):
    with pytest.raises(UsageError, match=rf"\({named}\) cannot be estimated: bench has a pool of 2"):
        report(claims(0, ["TF"], 3) + claims(1, ["TF"], 3) + claims(2, ["TT"], 3), **asked)


def test_a_greedy_benchmark_does_not_stop_the_cells_of_a_sampled_one(report, claims):
    result = report(claims(1, ["TF"], 4) + claims(1, ["TF"], benchmark="greedy"), ks=(4,))
    assert list(cells(result)) == [(4, 1)]
    assert "greedy: Left out, as it has only a pool of 1 checkpoint" in result.warnings


def test_best_follows_the_scores_and_the_pool_saves_samples(report, sampled):
    older = sampled(1, ["1"] * 20, [["1"] * 8] * 20, score=2)
    result = report(older + sampled(2, ["1"] * 20, [["2"] * 7 + ["1"], ["2"] * 8] * 10, score=1))
    assert [cells(result)[2, t]["best"]["value"] for t in (1, 2)] == pytest.approx([1 / 16, 1])
    assert result.bench["samples_saved"] == [{"t": 2, "k": 2, "matches_k": 8, "pass": 0.5}]
    assert "saves 75.0% of the samples" in result.summary
    assert result.bench["transitions"][0]["forgotten"]["value"] == pytest.approx(15 / 16)


def test_precision_is_also_given_at_the_users_base_rate(report, claims):
    result = report(claims(0, ["TF", "FF", "-T", "TF"]), base_rate=0.2)
    verdicts = result.bench["checkpoints"][0]["verdicts"]
    assert verdicts["precision"] == pytest.approx(0.2 * 0.75 / (0.2 * 0.75 + 0.8 * 0.25))
    assert verdicts["confusion"]["true"] == {"true": 0.5, "false": 0.25, "none": 0.25}
    assert "Precision at 20%" in result.markdown


def test_samples_whose_every_step_has_other_problems_are_refused(report):
    with pytest.raises(UsageError, match="4,000 problems and 4,000 steps"):
        report([{"problem_id": i, "step": i, "correct": True} for i in range(4000)])


def test_a_group_of_just_a_true_and_a_false_claim_is_a_pair(report, claims):
    rows = [row | {"pair": None} for row in claims(0, ["TF", "TF", "FT", "TT", "FT", "FT"])]
    rows = [row | {"group": "g4"} if row["group"] == "g5" else row for row in rows]
    verdicts = report(rows).bench["checkpoints"][0]["verdicts"]
    assert (verdicts["pairs_decided"], verdicts["pair_accuracy"]) == pytest.approx((3 / 4, 2 / 3))


def test_rivals_that_fare_alike_share_a_sentence(report, claims):
    runs = {"run": "TF", "b": "FT", "c": "TF", "d": "FT"}
    result = report([row for run, said in runs.items() for row in claims(0, [said] * 10, run=run)])
    worse, same = result.json["headline"].split(". ")
    assert re.search(r"\brun\b.*\bb\b.*\bd\b.*significantly less.*bench", worse)
    assert re.search(r"\brun\b.*\bc\b.*no significant", same)
