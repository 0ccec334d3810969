import pytest

from cluster.jobs.train.step_log import step_warnings

HEALTHY = {
    "reward": 0.5,
    "answered": 1,
    "truncated": 0,
    "mixed": 0.8,
    "ungraded": 0,
    "skipped": False,
    "logprob_gap": 1e-6,
    "entropy": 1.0,
    "commonest_verdict": 0.6,
}


def warned(*changes):
    return dict(step_warnings([HEALTHY | change for change in changes]))


def test_a_healthy_run_and_one_dull_step_get_no_warning():
    assert warned({}, {"logprob_gap": 5e-5}) == warned({}, {"mixed": 0}) == {}
    assert warned({"logprob_gap": 0.01}, {"logprob_gap": 0.02}) == {}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"reward": 0, "answered": 0, "truncated": 1}, "raise rollout.max_new_tokens"),
        ({"reward": 0, "answered": 0}, "No completion held a boxed answer"),
        ({"reward": 0}, "easier problems"),
        ({"reward": 1}, "harder problems"),
        ({}, "always gives a prompt the same answer"),
    ],
)
def test_equal_rewards_are_put_down_to_their_likely_cause(change, cause):
    assert cause in warned({"mixed": 0} | change)["equal"]


def test_truncation_skips_grader_failures_and_a_growing_gap_are_named():
    faults = {"truncated": 1, "answered": 0.1, "skipped": True, "ungraded": 2, "logprob_gap": 0.06}
    assert set(warned({}, faults)) == {"truncated", "skipped", "ungraded", "gap"}


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({"commonest_verdict": 0.97}, "verdict"),
        ({"entropy": 0.05}, "entropy"),
        ({"truncated": 0.28}, "rising"),
    ],
)
def test_a_trend_is_named_once_it_has_lasted(change, kind):
    assert warned({}, {}, {}, {}, change, change) == {}
    assert set(warned({}, {}, {}, change, change, change)) == {kind}
