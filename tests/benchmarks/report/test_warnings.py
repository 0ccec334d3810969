import re

import pytest

HEALTHY = {"reward": 0.5, "mixed": 0.8, "answered": 0.9, "truncated": 0.0, "lr": 1e-6, "logprob_gap": 0.001}


def steps(count=100, **changes):
    return [HEALTHY | {"step": step} | changes for step in range(1, count + 1)]


@pytest.fixture
def unchanged(sampled):
    return [row for step in (0, 100) for row in sampled(step, ["1"] * 100, [["1"], ["2"]] * 50)]


def test_a_run_that_learned_opens_every_output_with_its_gain_and_no_warning(report, claims):
    result = report(claims(0, ["TF", "FT"] * 20, 2) + claims(9, ["TF"] * 40, 2), metrics=steps(9))
    accuracy, gap, *_ = result.bench["findings"]
    assert re.search(r"50\.0% \(35\.0 to 65\.0\).*base model.*100\.0%", accuracy)
    assert re.search(r"\+100\.0.*\+70\.0 to \+130\.0, p < 0\.001.*significant gain", gap)
    for text in (result.summary, result.markdown, result.page.read_text(encoding="utf-8")):
        assert text.index("significantly better on bench") < text.index("50.0%")
    assert not result.warnings
    assert len(result.summary.splitlines()) <= 10


def test_p_and_not_the_interval_decides_what_is_significant(report, sampled):
    result = report(sampled(0, ["1"] * 30, [["1"]] * 30) + sampled(1, ["1"] * 30, [["2"]] * 4 + [["1"]] * 26))
    assert result.bench["change"]["accuracy"]["high"] < 0
    assert result.bench["findings"][0].endswith("not significant.")
    assert "Too few problems to see a small change" in result.warnings


def test_a_loss_on_one_benchmark_is_named_beside_a_gain_on_another(report, claims):
    rows = claims(0, ["FT"] * 10) + claims(1, ["TF"] * 10)
    rows += claims(0, ["TF"] * 10, benchmark="old") + claims(1, ["FT"] * 10, benchmark="old")
    result = report(rows)
    assert re.fullmatch(r"[^.]*significantly better.*bench.*worse.*old\.", result.json["headline"])
    assert "old: Training made the model worse" in result.warnings


def test_a_constant_verdict_is_called_format_and_not_a_gain(report, claims):
    result = report(claims(0, ["--"] * 50) + claims(100, ["FF"] * 50), metrics=steps())
    assert "not measurably better" in result.json["headline"]
    assert "100.0% of the verdicts from step-100 are False" in result.warnings
    assert "Only the format was learned" in result.warnings
    assert "training reward" not in result.warnings


def test_guessing_in_the_right_format_is_not_a_gain(report, claims):
    result = report(claims(0, ["--"] * 50) + claims(100, ["TF", "FT"] * 25))
    assert "may have learned only the format" in result.warnings


@pytest.mark.parametrize(
    ("changes", "said", "not_said"),
    [
        ({"mixed": 0}, "training had no signal.*rollout.temperature", "too hard"),
        ({"mixed": 0.04}, "Only 4.0% of rollouts", "no signal"),
        ({"mixed": 0, "reward": 0}, "never answered right.*too hard", "rollout.temperature"),
        ({"mixed": 0, "reward": 1}, "harder problems", "too hard"),
        (
            {"truncated": 1, "answered": 0, "reward": 0},
            "100.0% .*cut off.*rollout.max_new_tokens",
            "too hard",
        ),
        ({"answered": 0.02, "reward": 0.01}, "Only 2.0% .*held an answer.*prompt.instruction", "too hard"),
        ({"reward": 7.5, "rewards": {"mine": 7.5}}, "reward did not rise", "was right on"),
        ({"lr": 0}, "learning rate was 0", "did not rise"),
        ({"skipped": True}, "skipped at 100 of 100 steps", "signal"),
        ({"logprob_gap": 0.5}, "log-probabilities differed by as much as 0.50", "signal"),
        ({}, "reward did not rise", "signal"),
        (dict.fromkeys(HEALTHY) | {"reward": float("nan")}, "no training rewards", "nan"),
    ],
)
def test_a_run_that_learned_nothing_says_why(report, unchanged, changes, said, not_said):
    result = report(unchanged, metrics=steps(**changes))
    assert "no significant gain" in result.json["headline"]
    assert re.search(said, result.summary)
    assert not_said not in result.warnings


def test_a_reward_that_rose_without_the_benchmarks_is_named(report, unchanged):
    result = report(unchanged, metrics=steps(50, reward=0.2) + steps(50, reward=0.8))
    assert re.search(r"reward rose.*0\.20.*0\.80", result.warnings)


def test_a_short_run_on_one_hard_problem_says_so(report, sampled):
    warnings = report(sampled(0, ["1"], [["2"]]) + sampled(3, ["1"], [["2"]]), metrics=steps(3)).warnings
    assert "only 3 steps" in warnings
    assert "with 1 problem, no change can be significant" in warnings
    assert "No sample was right at any checkpoint" in warnings


def test_truncation_is_blamed_for_missing_answers_only_where_it_happened(report, claims):
    cut = report(claims(0, ["--"], truncated=True)).warnings
    assert "eval.max_new_tokens" in cut
    assert "prompt.instruction" not in cut
    assert "prompt.instruction" in report(claims(0, ["--"])).warnings


def test_a_gain_over_a_truncated_base_model_is_qualified(report, claims):
    result = report(claims(0, ["--"] * 10, truncated=True) + claims(1, ["TF"] * 10))
    assert "finishing in time" in result.warnings


def test_true_claims_alone_are_warned_of(report, sampled):
    result = report([row for step in (0, 1) for row in sampled(step, ["True"] * 3, [["True"]] * 3)])
    assert result.bench["checkpoints"][0]["verdicts"]["gap"] is result.bench["change"]["gap"] is None
    assert "always saying True scores 100%" in result.warnings


def test_grader_failures_missing_checkpoints_and_notes_are_passed_on(report, claims):
    rows = claims(0, ["FT"], status="timeout") + claims(1, ["FT"], status="error")
    warnings = report(
        rows + claims(2, ["TF"], benchmark="late"), metrics=steps(2), notes=["Two prompts were dropped."]
    ).warnings
    assert "ran out of time on 2 of 4 samples" in warnings
    assert "failed on 2 of 4 samples" in warnings
    assert re.search("bench: .*step-1.*step 2", warnings)
    assert re.search("late: .*no figures.*base model", warnings)
    assert warnings.endswith("Two prompts were dropped.")


def test_checkpoints_with_no_base_model_are_told_how_to_add_it(report, claims):
    assert "--base MODEL" in report(claims(10, ["TF"]) + claims(20, ["TF"])).warnings


def test_a_pool_of_unrelated_models_is_not_spoken_of_as_training(report, claims):
    result = report(claims(1, ["TF"] * 10, checkpoint="big") + claims(2, ["FT"] * 10, checkpoint="small"))
    assert re.fullmatch(r"[^.]*big.*small.*significantly worse.*bench\.", result.json["headline"])
    assert not result.warnings


def test_a_gain_in_maths_from_answering_more_often_is_called_format(report, sampled):
    before, after = [["1", "2", None, None]] * 20, [["1", "2", "1", "2"]] * 20
    assert "mostly format" in report(sampled(0, ["1"] * 20, before) + sampled(9, ["1"] * 20, after)).warnings
