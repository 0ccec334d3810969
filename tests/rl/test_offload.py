"""`train.offload_idle`, and the learner's peak memory beside the plan's."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from cluster.launch.plan.learner import learner_memory
from cluster.launch.plan.shape import model_shape
from cluster.recipes.inherited import recipe_from_overrides
from perf.learner import random_rollouts
from rl.config import LearnerConfig
from sampling.models import ModelSource
from tests.model_families import FAMILIES, save_family
from tests.rl.ranks import HYPERPARAMS, device, flat, train
from tests.rl.test_learner import BATCHES, LORA
from tests.rl.test_state import CONFIG, resume, save_and_go_on
from tests.tiny import tiny_model

pytestmark = pytest.mark.slow

UNUSUAL = ("qwen3-moe", "qwen3.5", "gemma3", "gpt-oss")


@pytest.mark.parametrize(
    ("zero", "dtype", "lora"),
    [
        (0, torch.float32, None),
        (0, torch.bfloat16, None),
        (2, torch.bfloat16, None),
        (3, torch.bfloat16, None),
        (3, torch.float32, None),
        (2, torch.bfloat16, LORA),
    ],
)
def test_offloading_changes_no_bit_of_a_run_or_of_its_resumption(
    two_ranks, model_folder, zero, dtype, lora, tmp_path
):
    plain = replace(CONFIG, zero=zero, lora=lora)
    offloading = replace(plain, offload_idle=True)
    expected = two_ranks(save_and_go_on, model_folder, plain, dtype, tmp_path / "plain")
    assert two_ranks(save_and_go_on, model_folder, offloading, dtype, tmp_path / "offloaded") == expected
    assert two_ranks(resume, model_folder, offloading, dtype, tmp_path / "plain") == expected
    assert two_ranks(resume, model_folder, plain, dtype, tmp_path / "offloaded") == expected


@pytest.mark.parametrize("zero", [2, 3])
def test_on_the_learners_device_offloading_leaves_the_updates_as_they_were(one_rank, model_folder, zero):
    plain = replace(CONFIG, zero=zero)
    [(_, expected)] = one_rank(train, model_folder, plain, BATCHES)
    [(_, weights)] = one_rank(train, model_folder, replace(plain, offload_idle=True), BATCHES)
    moved = np.linalg.norm(expected - flat(tiny_model().state_dict().items()))
    assert np.linalg.norm(weights - expected) < 0.01 * moved


class LiveTensors(TorchDispatchMode):
    """Follows the bytes of every tensor that an operation makes on the learner's device."""

    def __init__(self):
        super().__init__()
        self.storages, self.peak = weakref.WeakSet(), 0

    def held(self):
        """The copies in main memory are mappings, which cannot be resized."""
        return sum(storage.nbytes() for storage in list(self.storages) if storage.resizable())

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        if torch.is_tensor(result) or isinstance(result, tuple):
            for tensor in filter(torch.is_tensor, result if isinstance(result, tuple) else [result]):
                if tensor.device.type == device().type and tensor.untyped_storage() not in self.storages:
                    self.storages.add(tensor.untyped_storage())
                    self.peak = max(self.peak, self.held())
        return result


def resting_and_peak_bytes(folder, config):
    from rl.learner.learner import Learner

    rollouts = random_rollouts(1, 64, 2, 64, 512)
    with LiveTensors() as live:
        learner = Learner(ModelSource(folder, has_weights=False), config, device(), torch.bfloat16)
        for _ in range(2):
            learner.train(rollouts, HYPERPARAMS)
    gc.collect()
    return live.held(), live.peak


@pytest.mark.parametrize("zero", [2, 3])
@pytest.mark.parametrize("offload_idle", [False, True])
def test_the_plan_is_a_little_above_what_the_learner_really_holds(one_rank, zero, offload_idle, tmp_path):
    """As in a real model, the embedding is a tenth of it and fills a bucket of gradients."""
    sizes = {"hidden_size": 256, "intermediate_size": 768, "num_hidden_layers": 6, "vocab_size": 2048}
    tiny_model("qwen3", **sizes).config.save_pretrained(tmp_path)
    shape = model_shape(ModelSource(str(tmp_path)), None)
    config = LearnerConfig(zero=zero, offload_idle=offload_idle, micro_batch_tokens=128)
    as_if_large = {"reduce_bucket_size": shape.largest, "stage3_param_persistence_threshold": 1000}
    config = replace(config, deepspeed={"zero_optimization": as_if_large})
    [(resting, peak)] = one_rank(resting_and_peak_bytes, str(tmp_path), config)

    keys = [f"cluster.zero={zero}", f"train.offload_idle={offload_idle}", "train.micro_batch_tokens=128"]
    recipe = recipe_from_overrides([*keys, "rollout.max_prompt_tokens=64", "rollout.max_new_tokens=64"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cluster.launch.plan.learner._BUCKET", shape.largest)
        planned = learner_memory(recipe, shape, "cuda", ranks=1)
    kept = sum(item.size for item in planned.kept if item.name != "the process itself")
    # The plan's allowance for the process, which is left out here, covers the odd small tensor.
    assert 0.999 * resting <= kept <= 1.15 * resting
    assert 0.999 * peak <= kept + sum(item.size for item in planned.working) <= 1.15 * peak


@pytest.mark.parametrize(
    "family",
    [name if name in UNUSUAL else pytest.param(name, marks=pytest.mark.thorough) for name in FAMILIES],
)
def test_each_family_trains_alike_with_and_without_the_memory_savings(two_ranks, family, tmp_path):
    folder = save_family(tmp_path, family)
    plain = replace(CONFIG, zero=2, deepspeed={}, prefix_trees=False)
    saving = replace(plain, zero=3, prefix_trees=True, gradient_checkpointing=True, offload_idle=True)
    ([expected], weights), _ = two_ranks(train, folder, plain, BATCHES[:1])
    ([update], same_weights), _ = two_ranks(train, folder, saving, BATCHES[:1])
    assert update.grad_norm == pytest.approx(expected.grad_norm, rel=1e-3)
    assert expected.grad_norm > 0
    assert np.abs(weights - same_weights).mean() < 1e-6
