import random

import pytest
from scipy.stats import beta

from sampling.records.errors import UsageError

# 248 verdicts, of which 118 are right; False is said of 59 false claims and of 60 true ones.
EUSTON_BASE = ["TF"] * 59 + ["FT"] * 60 + ["-T"] * 10 + ["--"] * 71
EUSTON = ["TF"] * 69 + ["FT"] * 13 + ["FF"] * 89 + ["TT"] * 28 + ["F-"]


@pytest.fixture
def graded(sampled):
    """Rows for problems of which each character of `marks`, 1 or 0, grades one."""
    return lambda step, marks, **columns: sampled(
        step, ["1"] * len(marks), [[mark] for mark in marks], **columns
    )


def test_eustons_gain_splits_into_format_and_judgement(comparison, claims):
    result = comparison(claims(0, EUSTON_BASE), claims(189, EUSTON))
    verdicts = result.bench["verdicts"]
    sides = {
        name: (verdicts[name]["a"], verdicts[name]["b"]) for name in ("balanced_accuracy", "gap", "coverage")
    }
    assert sides["balanced_accuracy"] == pytest.approx((0.295, 0.6375))
    assert sides["gap"] == pytest.approx((-0.005, 0.275))
    assert sides["coverage"] == pytest.approx((0.62, 0.9975))
    assert (verdicts["format_gain"], verdicts["judgement_gain"]) == pytest.approx((0.1796, 0.1629), abs=5e-5)
    assert "The gain is mostly format" in result.warnings
    assert "+18.0 points are format" in result.markdown


def test_four_of_thirty_lost_is_counted_but_not_called_a_regression(comparison, graded):
    result = comparison(graded(0, "1" * 30), graded(1, "0" * 4 + "1" * 26))
    assert (result.json["format"], result.json["kind"], result.bench["problems"]) == (1, "compare", 30)
    assert result.bench["accuracy"]["p"] == pytest.approx(0.125, abs=0.007)
    assert (result.bench["lost"]["value"], result.bench["gained"]["value"]) == pytest.approx((4 / 30, 0))
    assert "no significant difference" in result.json["headline"]
    assert f"would reliably detect is about {100 * beta.ppf(0.8, 6, 25):.1f} points" in result.summary


def test_a_difference_among_many_must_survive_holms_correction(comparison, graded):
    a, b = graded(0, "1" * 30), graded(1, "0" * 6 + "1" * 24)
    assert "This is a regression" in comparison(a, b).warnings
    others = [row for name in "xy" for row in graded(0, "10", benchmark=name)]
    result = comparison(a + others, b + [row | {"step": 1, "checkpoint": "step-1"} for row in others])
    assert result.bench["accuracy"]["p_holm"] == pytest.approx(3 * result.bench["accuracy"]["p"])
    assert "no significant difference" in result.json["headline"]
    assert "bench: A possible regression" in result.warnings


def test_the_finished_bound_is_compared_on_problems_finished_on_both_sides(comparison, graded):
    a, b = graded(0, "0110"), graded(1, "1011")
    a[0]["truncated"] = b[1]["truncated"] = True
    finished = comparison(a, b).bench["accuracy_finished"]
    assert (finished["a"], finished["b"]) == (0.5, 1)


def test_problems_on_one_side_only_are_refused_unless_the_common_ones_are_asked_for(comparison, graded):
    a, b = graded(0, "101"), graded(1, "11")
    with pytest.raises(UsageError, match=r"1 problem of bench is on one side only: p2\. Give --common"):
        comparison(a, b)
    result = comparison(a, b, common=True)
    assert (result.bench["problems"], result.bench["accuracy"]["a"]) == (2, 0.5)
    assert "p2" in result.warnings


def test_sides_are_matched_by_id_and_resampled_by_the_groups_of_either(comparison, graded):
    a = [row | {"group": f"g{i // 10}"} for i, row in enumerate(graded(0, "1" * 100))]
    b = graded(1, "0" * 40 + "1" * 60, group=None)
    result, swapped = comparison(a, random.Random(0).sample(b, 100)).bench, comparison(b, a).bench
    assert (result["groups"], result["accuracy"]["p"]) == pytest.approx((10, 0.125), abs=0.007)
    assert result["accuracy"]["low"] == pytest.approx(-swapped["accuracy"]["high"])


def test_a_side_is_a_runs_last_checkpoint_or_the_step_named_with_the_pool_up_to_it(comparison, graded, saved):
    run = saved(graded(0, "00") + graded(3, "01") + graded(20, "10") + graded(100, "00"), "a:b,c.jsonl")
    result = comparison(f"{run}:step-20", str(run)).bench
    assert (result["accuracy"]["a"], result["accuracy"]["b"]) == (0.5, 0)
    pooled = next(cell["pass"] for cell in result["temporal"] if (cell["k"], cell["t"]) == (2, 2))
    assert (pooled["a"], pooled["b"]) == (1, 0.5)
    with pytest.raises(
        UsageError, match=r"no samples of step-7\. Choose from step-0, step-3, step-20, step-100"
    ):
        comparison(f"{run}:step-7", str(run))
    with pytest.raises(UsageError, match=r"Pass@2\|1 .* cannot be estimated"):
        comparison(f"{run}:base", str(run), ks=(2,), ts=(1,))


def test_several_runs_are_seeds_only_when_the_user_says_so(comparison, graded, saved):
    seeds = [graded(5, "1" * right + "0" * (40 - right), run=f"s{right}") for right in (12, 36)]
    both, base = saved(seeds[0] + seeds[1]), graded(0, "1" * 10 + "0" * 30)
    with pytest.raises(UsageError, match="holds 2 runs: s12, s36"):
        comparison(base, str(both))
    assert comparison(base, f"{both}:s36:step-5").bench["accuracy"]["p"] < 0.001
    result = comparison(base, f"{both}:seeds")
    assert result.bench["accuracy"]["b"] == pytest.approx(0.6)
    assert result.bench["accuracy"]["p"] > 0.3
    assert "spread between seeds" in result.json["headline"]
    assert (
        comparison(base, f"{saved(seeds[0], '0.jsonl')},{saved(seeds[1], '1.jsonl')}").bench == result.bench
    )


def test_benchmarks_are_matched_by_name_and_where_there_are_several_by_settings(comparison, graded):
    a = graded(0, "1", settings="greedy") + graded(0, "0") + graded(0, "0", benchmark="extra")
    result = comparison(a, graded(1, "1", gold="2"))
    assert {name: entry["accuracy"]["a"] for name, entry in result.json["benchmarks"].items()} == {
        "bench (t0.6)": 0
    }
    assert "both sides: bench (greedy), extra" in result.warnings
    assert "different golds for p0" in result.warnings
    assert (
        "differ in their settings" in comparison(graded(0, "1", settings="greedy"), graded(1, "1")).warnings
    )
    assert comparison(graded(0, "1", benchmark=None), graded(1, "1")).bench["problems"] == 1
    with pytest.raises(UsageError, match="No benchmark was sampled on both sides"):
        comparison(a, graded(1, "1", benchmark="other"))
