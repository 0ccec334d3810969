"""Saving a learner and going on, with ranks that share no folder."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file

from rl.config import LoraSettings
from sampling.records.errors import UsageError
from tests.rl import test_learner
from tests.rl.ranks import HYPERPARAMS, flat, new_learner
from tests.rl.test_learner import BATCHES, LORA, STAGES, assert_as_plain
from tests.tiny import random_rollouts, tiny_model

pytestmark = pytest.mark.slow

SMALL_FILE = 5000
# Left to its defaults, stage 3 would keep all of a tiny model gathered and step it as one piece.
AS_IF_LARGE = {"stage3_param_persistence_threshold": 100, "sub_group_size": 9000, "reduce_bucket_size": 20000}
CONFIG = replace(test_learner.CONFIG, deepspeed={"zero_optimization": AS_IF_LARGE})
# Ranks, stage and offload: each way to hold the weights is both loaded into and saved from.
TOUR = [
    (2, 3, None),
    (1, 0, None),
    (2, 2, "optimizer"),
    (1, 3, "all"),
    (2, 0, None),
    (2, 1, None),
    (2, 3, "all"),
]


def save(learner, folder):
    learner.save_state(folder / f"written-by-{dist.get_rank()}")


def load(learner, folder):
    dist.barrier()
    written = [
        (str(file.relative_to(part)), file)
        for part in folder.glob("written-by-*")
        for file in part.rglob("*.*")
    ]
    files = dict(written)
    assert len(files) == len(written)
    fetched = folder / f"read-by-{dist.get_rank()}-of-{dist.get_world_size()}"
    shutil.rmtree(fetched, ignore_errors=True)
    fetched.mkdir()
    for name in learner.state_files([*files, "manifest.json"]):
        (fetched / name).parent.mkdir(exist_ok=True)
        shutil.copy(files[name], fetched / name)
    (fetched / "manifest.json").write_text("{}")
    learner.load_state(fetched)


def go_on(learner, batches=BATCHES[1:]):
    return [learner.train(batch, HYPERPARAMS) for batch in batches], learner.digest()


def save_and_go_on(model, config, dtype, folder):
    learner = new_learner(model, config, dtype)
    learner.train(BATCHES[0], HYPERPARAMS)
    save(learner, folder)
    return go_on(learner)


def resume(model, config, dtype, folder):
    learner = new_learner(model, config, dtype)
    load(learner, folder)
    learner.free_cached_memory()
    return go_on(learner)


@pytest.mark.parametrize("zero", STAGES)
@pytest.mark.parametrize(
    ("dtype", "lora"), [(torch.float32, None), (torch.bfloat16, None), (torch.bfloat16, LORA)]
)
def test_a_resumed_learner_goes_on_exactly_and_its_reference_is_the_starting_model(
    two_ranks, model_folder, zero, dtype, lora, tmp_path
):
    arguments = model_folder, replace(CONFIG, zero=zero, lora=lora), dtype, tmp_path
    unbroken, resumed = two_ranks(save_and_go_on, *arguments), two_ranks(resume, *arguments)
    assert resumed == unbroken
    assert resumed[0][0][0].kl > 1e-3  # against the resumed weights it would be 0


def go_back_to_the_start(model, config, dtype, folder):
    learner = new_learner(model, config, dtype)
    save(learner, folder)
    first = go_on(learner, BATCHES[:2])
    load(learner, folder)
    return first, go_on(learner, BATCHES[:2])


@pytest.mark.parametrize("zero", STAGES)
@pytest.mark.parametrize(("dtype", "lora"), [(torch.float32, LORA), (torch.bfloat16, None)])
def test_a_rollback_to_the_start_leaves_nothing_in_the_optimiser(
    two_ranks, model_folder, zero, dtype, lora, tmp_path
):
    config = replace(CONFIG, zero=zero, lora=lora)
    first, second = two_ranks(go_back_to_the_start, model_folder, config, dtype, tmp_path)[0]
    assert first == second


def take_over(model, config, dtype, source, batches, target):
    from rl.learner import state

    learner = new_learner(model, config, dtype)
    if source:
        load(learner, source)
    updates = [learner.train(batch, HYPERPARAMS) for batch in batches]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(state, "_FILE_ELEMENTS", SMALL_FILE)
        save(learner, target)
    return updates, flat(learner.weights())


def tour(groups, model, config, dtype, batches, folder):
    """Each stop takes over from the last, and trains on its own batches. Gives rank 0's results."""
    results = []
    for n, ((ranks, zero, offload), stop_batches) in enumerate(zip(TOUR, batches, strict=True)):
        source, here = folder / str(n - 1) if n else None, replace(config, zero=zero, offload=offload)
        results.append(
            groups[ranks - 1](take_over, model, here, dtype, source, stop_batches, folder / str(n))[0]
        )
    return results


def slices(pattern, folder):
    return {key: tensor for file in folder.glob(pattern) for key, tensor in load_file(file).items()}


def whole_state(folder):
    def place(key):
        name, _, span = key.partition("[")
        return name, int(span.partition(":")[0])

    saved = slices("written-by-*/*", folder)
    return torch.cat([saved[key] for key in sorted(saved, key=place)], dim=1)


def test_a_run_that_changes_ranks_stage_and_offload_at_every_step_learns_as_plain_torch(
    one_rank, two_ranks, model_folder, tmp_path
):
    batches = [random_rollouts(seed) for seed in range(len(TOUR))]
    results = tour(
        (one_rank, two_ranks), model_folder, CONFIG, torch.float32, [[batch] for batch in batches], tmp_path
    )
    assert_as_plain([([update for [update], _ in results], results[-1][1])], batches)

    size = tiny_model().num_parameters()  # the tied head counts once
    for n, (ranks, _, _) in enumerate(TOUR):
        for rank in range(ranks):
            written = slices(f"{n}/written-by-{rank}/*", tmp_path)
            assert sum(tensor.numel() for tensor in written.values()) == pytest.approx(
                3 * size / ranks, rel=0.01
            )
    assert max(file.stat().st_size for file in tmp_path.glob("*/written-by-*/*")) < 13 * SMALL_FILE
    fetched = sorted(file.name for file in tmp_path.glob("1/read-by-*/*.safetensors"))
    assert fetched == sorted(file.name for file in tmp_path.glob("1/written-by-*/*"))


@pytest.mark.parametrize("lora", [None, LoraSettings(rank=3, alpha=64)])
def test_a_bf16_state_of_odd_sizes_passes_unchanged_through_other_ranks_and_stages(
    one_rank, two_ranks, model_folder, lora, tmp_path
):
    model = shutil.copytree(model_folder, tmp_path / "model")
    tiny_model(
        hidden_size=15, intermediate_size=17, num_attention_heads=1, num_key_value_heads=1
    ).save_pretrained(model)
    config, batches = replace(CONFIG, lora=lora, reference=False), [BATCHES[:1]] + [[]] * (len(TOUR) - 1)
    results = tour((one_rank, two_ranks), model, config, torch.bfloat16, batches, tmp_path)
    first = whole_state(tmp_path / "0")
    assert first.any(dim=1).tolist() == [True] * 3
    for n, (_, weights) in enumerate(results):
        assert torch.equal(whole_state(tmp_path / str(n)), first)
        np.testing.assert_array_equal(weights, results[0][1])


def refusal(learner, folder):
    before = learner.digest()
    with pytest.raises(UsageError) as caught:
        load(learner, folder)
    assert learner.digest() == before
    return str(caught.value)


def refusal_when_new(model, config, folder):
    return refusal(new_learner(model, config), folder)


def refusals_of_damage(model, folder):
    learner = new_learner(model, replace(CONFIG, zero=3, reference=False))
    save(learner, folder)
    learner.train(BATCHES[0], HYPERPARAMS)
    messages = [refusal_when_new(model, replace(CONFIG, lora=LORA), folder)]
    for damage in (lambda file: file.write_bytes(file.read_bytes()[:-1]), lambda file: file.unlink()):
        if dist.get_rank() == 1:
            damage(next(folder.glob("written-by-1/*")))
        messages.append(refusal(learner, folder))
    return messages


def test_a_foreign_cut_or_missing_file_is_refused_on_every_rank(two_ranks, model_folder, tmp_path):
    for foreign, cut, missing in two_ranks(refusals_of_damage, model_folder, tmp_path):
        assert "of shape" in foreign
        assert "train.lora" in foreign
        assert "adam-00001-00000.safetensors" in cut
        assert "lacks" in missing
        assert ".weight" in missing


def on_nvme(config, folder):
    """Below stage 3 DeepSpeed accepts this and swaps nothing, so it needs no compiled I/O library."""
    offload = {"offload_param": {"device": "nvme", "nvme_path": str(folder / "swap")}}
    return replace(config, deepspeed={"zero_optimization": offload})


@pytest.mark.parametrize(
    ("dtype", "changes"),
    [
        (torch.bfloat16, {"zero": 0}),
        (torch.float32, {"zero": 2, "offload_idle": True}),
        (torch.bfloat16, {"zero": 2, "lora": LORA}),
    ],
)
def test_a_learner_set_to_offload_to_nvme_resumes_exactly_from_deepspeeds_own_format(
    two_ranks, model_folder, dtype, changes, tmp_path
):
    arguments = model_folder, on_nvme(replace(CONFIG, **changes), tmp_path), dtype, tmp_path
    unbroken = two_ranks(save_and_go_on, *arguments)
    assert list(tmp_path.glob("written-by-0/deepspeed/*.pt"))
    assert two_ranks(resume, *arguments) == unbroken


def as_if_on_nvme(function, *arguments):
    """Call `function` with DeepSpeed's own format switched on. At stage 3, really swapping needs libaio."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rl.learner.nvme_state.offloads_to_nvme", lambda engine: True)
        return function(*arguments)


def test_deepspeeds_own_format_resumes_exactly_at_stage_3(two_ranks, model_folder, tmp_path):
    arguments = model_folder, replace(CONFIG, zero=3, lora=LORA), torch.bfloat16, tmp_path
    unbroken = two_ranks(as_if_on_nvme, save_and_go_on, *arguments)
    assert list(tmp_path.glob("written-by-1/deepspeed/*.pt"))
    assert two_ranks(as_if_on_nvme, resume, *arguments) == unbroken


def save_new(model, config, folder):
    save(new_learner(model, config), folder)


@pytest.mark.parametrize(("saved", "now"), [((1, 3), (2, 3)), ((2, 2), (1, 2)), ((2, 0), (2, 3))])
def test_deepspeeds_own_state_is_refused_on_every_rank_of_another_layout(
    one_rank, two_ranks, model_folder, saved, now, tmp_path
):
    groups, config = {1: one_rank, 2: two_ranks}, replace(CONFIG, reference=False)
    groups[saved[0]](as_if_on_nvme, save_new, model_folder, replace(config, zero=saved[1]), tmp_path)
    arguments = model_folder, replace(config, zero=now[1]), tmp_path
    for message in groups[now[0]](as_if_on_nvme, refusal_when_new, *arguments):
        assert f"cluster.learners={saved[0]}" in message
        assert f"cluster.zero={saved[1]}" in message


@pytest.mark.parametrize("saved_on_nvme", [False, True])
def test_a_state_in_the_other_format_is_refused_on_every_rank(
    two_ranks, model_folder, saved_on_nvme, tmp_path
):
    in_memory = replace(CONFIG, reference=False)
    configs = {False: in_memory, True: on_nvme(in_memory, tmp_path)}
    two_ranks(save_new, model_folder, configs[saved_on_nvme], tmp_path)
    for message in two_ranks(refusal_when_new, model_folder, configs[not saved_on_nvme], tmp_path):
        assert "train.deepspeed" in message


class MakesAFolder:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (str(self.folder),)


def test_a_state_that_would_run_code_is_not_loaded(one_rank, model_folder, tmp_path):
    config = on_nvme(replace(CONFIG, reference=False), tmp_path)
    one_rank(save_new, model_folder, config, tmp_path)
    torch.save(MakesAFolder(tmp_path / "made"), next(tmp_path.rglob("*model_states.pt")))
    [message] = one_rank(refusal_when_new, model_folder, config, tmp_path)
    assert "posix.mkdir" in message
    assert not (tmp_path / "made").exists()
