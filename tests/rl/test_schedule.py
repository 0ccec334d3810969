from collections import Counter

import pytest

from rl.schedule import DataOrder, adapted_kl, learning_rate

GROUPS = list("aabbcdeabf")


def stream(order, steps):
    return [row for step in range(1, steps + 1) for row in order.batch(step)]


@pytest.mark.parametrize("per_step", [1, 3, 5, 10, 23])
def test_every_epoch_holds_every_row_once_however_the_steps_cut_it(per_step):
    rows = stream(DataOrder(GROUPS, per_step, seed=0), 30)[:30]
    assert rows == stream(DataOrder(GROUPS, 10, seed=0), 3)
    assert [sorted(rows[start : start + 10]) for start in (0, 10, 20)] == [list(range(10))] * 3


def test_epochs_and_seeds_differ_and_groups_stay_together():
    first, second = (DataOrder(GROUPS, 10, seed=0).batch(step) for step in (1, 2))
    assert second != first != DataOrder(GROUPS, 10, seed=1).batch(1)
    order = "".join(GROUPS[row] for row in first)
    assert all(group * size in order for group, size in Counter(GROUPS).items())


def test_the_rate_warms_up_and_then_follows_the_decay():
    assert [learning_rate(step, 5, 8, 2, "constant") for step in range(1, 6)] == [4, 8, 8, 8, 8]
    assert [learning_rate(step, 5, 8, 2, "cosine") for step in range(1, 6)] == pytest.approx([4, 8, 8, 6, 2])


def test_a_linear_rate_falls_in_equal_steps_after_its_warm_up():
    assert [learning_rate(step, 6, 8, 2, "linear") for step in range(1, 7)] == [4, 8, 8, 6, 4, 2]


def test_the_kl_weight_follows_its_target_between_its_floor_and_its_ceiling():
    assert [adapted_kl(0.4, kl, target=0.1, least=0.1) for kl in (0, 0.1, 0.2)] == [0.2, 0.4, 0.8]
    assert (adapted_kl(0.1, 0, 0.1, least=0.1), adapted_kl(8, 1, 0.1, least=0.1)) == (0.1, 10)
