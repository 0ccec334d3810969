"""`plan`. Its sizes of weights, checkpoints and state are checked in tests/rl/test_planned_sizes.py."""

import sys

import numpy as np
import pytest
import torch
from transformers import AutoConfig

from cluster.planning.budget import GIB
from cluster.planning.job import plan
from cluster.planning.learner import activations
from cluster.planning.machines import Machines, find_machines
from cluster.planning.needs import needs_of
from cluster.planning.shape import shape_of
from cluster.recipes.files import load_recipe
from rl.batches import Trajectory
from rl.policy import Policy
from sampling.models import ModelSource
from sampling.records.errors import UsageError
from tests.cluster.jobs import retainrl
from tests.tiny import tiny_model

WATCHFUL = """
import atexit, sys
atexit.register(lambda: print(sorted({"ray", "vllm", "deepspeed"} & set(sys.modules))))
from cluster.cli import main
main()
"""


@pytest.fixture(scope="module")
def eight_billion(tmp_path_factory):
    """The configuration of Qwen3-8B, with no weights and no tokenizer."""
    folder = tmp_path_factory.mktemp("config")
    sizes = {"hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 36, "vocab_size": 151936}
    config = AutoConfig.for_model("qwen3", num_key_value_heads=8, max_position_embeddings=131072, **sizes)
    config.save_pretrained(folder)
    return folder


def planned(model, keys, gpus="8", gpu_memory=None):
    return plan(load_recipe("euston", [f"model={model}", *keys.split()]), find_machines(gpus, gpu_memory))


def needs(model, keys, machines):
    recipe = load_recipe("euston", [f"model={model}", *keys.split()])
    return needs_of(recipe, shape_of(ModelSource(recipe.model), recipe.train.lora), machines)


def shape_from(model, folder):
    model.config.save_pretrained(folder)
    return shape_of(ModelSource(str(folder)), None)


def test_the_command_needs_only_a_configuration_and_exits_1_when_it_would_not_fit(eight_billion, tmp_path):
    arguments = ["plan", "euston", f"model={eight_billion}", "--gpus", "2x4", "--gpu-memory", "40"]
    text = retainrl(*arguments, status=1, program=[sys.executable, "-c", WATCHFUL], cwd=tmp_path).stdout
    assert "8,190,735,360 parameters" in text
    assert "8 GPUs (2 nodes of 4) with 40.0 GiB each" in text
    assert "4 learners and 4 rollout workers on 8 GPUs, apart" in text
    assert text.endswith("It would fit in memory with: train.offload=optimizer\n[]\n")
    assert not list(tmp_path.iterdir())


def test_the_shipped_recipe_fits_its_eight_gpus_and_only_estimates_are_marked(eight_billion):
    text, fits = planned(eight_billion, "")
    sizes = {line[:58].strip(): line[58:].strip() for line in text.splitlines()}
    assert fits
    assert sizes["8 checkpoints of 15.3 GiB"] == "122.1 GiB"
    assert sizes["fp32 weights and Adam's moments"] == "22.9 GiB"
    assert sizes["activations of 20,480 tokens"].startswith("~")
    assert sizes["Each learner's GPU, while it trains"].startswith("~")


@pytest.mark.parametrize(
    ("keys", "gpus", "gpu_memory", "named"),
    [
        ("train.gradient_checkpointing=false", "8", 80, "train.gradient_checkpointing=true"),
        ("cluster.zero=1", "8", 80, "cluster.zero=3"),
        ("train.micro_batch_tokens=90000", "8", 80, "train.micro_batch_tokens=19456"),
        ("eval.max_new_tokens=120000 train.lora={}", "8", 80, None),
        ("eval.max_new_tokens=120000 train.lora={}", "4", 80, "rollout.vllm.gpu_memory_utilization"),
        ("rollout.max_new_tokens=512 train.micro_batch_tokens=512", "4x8", 24, "cluster.tensor_parallel"),
        ("cluster={}", "1", 80, "train.offload"),
    ],
)
def test_the_keys_that_it_names_make_the_recipe_fit(eight_billion, keys, gpus, gpu_memory, named):
    text, fits = planned(eight_billion, keys, gpus, gpu_memory)
    assert fits == (named is None)
    if named:
        overrides = text.partition("It would fit in memory with: ")[2]
        assert named in overrides
        assert planned(eight_billion, f"{keys} {overrides}", gpus, gpu_memory)[1]


def test_where_nothing_helps_it_says_so(eight_billion):
    text, fits = planned(eight_billion, "", "8", 8)
    assert not fits
    assert "while it trains" in text.partition("It would not fit.")[2]
    assert "No change under train or cluster is enough" in text


def test_on_this_machine_memory_and_disk_are_held_against_what_it_has(model_folder, tmp_path, monkeypatch):
    recipe = load_recipe("demo", [f"model={model_folder}", f"out={tmp_path}/run"])
    assert plan(recipe, Machines((0,), 0, 64 * GIB))[1]
    text, fits = plan(recipe, Machines((0,), 0, GIB))
    assert not fits
    assert "Main memory in all: ~" in text
    assert "--gpus 8" in text
    monkeypatch.setattr("cluster.planning.disk._free_space", lambda out: 1000)
    text, fits = plan(recipe, Machines((0,), 0, 64 * GIB))
    assert not fits
    assert "lower checkpoints.keep" in text


@pytest.mark.parametrize(
    ("keys", "held"),
    [
        ("", ("8 checkpoints", "2 states")),
        ("train.steps=3", ("3 checkpoints", "2 states")),
        ("checkpoints.every=10", ("19 checkpoints", "2 states")),
        ("checkpoints.keep=2 guard=null", ("3 checkpoints", "2 states")),
        ("checkpoints.keep=2 checkpoints.best=aime26", ("5 checkpoints", "2 states")),
        ("checkpoints.every=10 train.epochs=2 data.sample=800", ("5 checkpoints", "2 states")),
        ("guard.on_regression=rollback", ("8 checkpoints", "4 states")),
    ],
)
def test_the_disk_holds_what_retention_keeps(model_folder, keys, held):
    run_directory = needs(model_folder, keys, find_machines("8", None)).disk[0]
    assert tuple(own.name.partition(" of ")[0] for own in run_directory.items) == held


@pytest.mark.parametrize(
    ("keys", "gpus", "gpu_memory", "message"),
    [
        ("", "eight", None, "as in 8, or nodes too: 4x8"),
        ("", "0x8", None, "--gpus is '0x8'"),
        ("", "8", -1, "gigabytes of one GPU"),
        ("", "2", None, "on 4 GPUs, colocated, and the cluster has 2 GPUs"),
        ("cluster={} cluster.tensor_parallel=3", "8", None, "one of 1, 2, 4"),
        ("cluster.tensor_parallel=2 rollout.engine=transformers", "8", None, "cannot split a model"),
        ("rollout.vllm.gpu_memory_utilization=half", "8", None, "Give a number"),
        ("rollout.vllm.gpu_memory_utilization=90", "8", None, "Give a share"),
        ("train.lora.targets=[nothing]", "8", None, "train.lora.targets has nothing"),
        ("model=/no/such/model", "8", None, "Cannot build /no/such/model"),
    ],
)
def test_a_mistake_is_named(model_folder, keys, gpus, gpu_memory, message):
    with pytest.raises(UsageError, match=message):
        planned(model_folder, keys, gpus, gpu_memory)


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("llama", {}),
        ("qwen3", {"tie_word_embeddings": False}),
        ("gpt2", {"num_key_value_heads": 4, "head_dim": 16}),
        ("qwen3_moe", {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}),
    ],
)
def test_parameters_and_kv_cache_are_the_real_models(architecture, changes, tmp_path):
    model = tiny_model(architecture, **changes)
    shape = shape_from(model, tmp_path)
    cache = model(torch.zeros(1, 10, dtype=torch.long), use_cache=True).past_key_values
    cached = sum(own.keys.numel() + own.values.numel() for own in cache.layers if hasattr(own, "keys"))
    assert (shape.parameters, 10 * shape.cached()) == (model.num_parameters(), cached)


@pytest.mark.parametrize("architecture", ["llama", "qwen3"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_estimate_of_activations_is_near_what_autograd_saves(architecture, dtype, tmp_path):
    model, tokens = tiny_model(architecture, num_hidden_layers=8).to(dtype), 200
    policy, saved = Policy(model, 1.0), {}
    weights = {own.untyped_storage().data_ptr() for own in model.parameters()}

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    sequence = Trajectory(np.arange(tokens + 1, dtype=np.int32) % 50, 1, 0.0, np.zeros(tokens, np.float32))
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        policy(policy.batch([sequence]))
    real = sum(size for place, size in saved.items() if place not in weights)
    estimate = activations(shape_from(model, tmp_path), tokens, dtype.itemsize, recomputed=False)
    assert estimate * 8 / 9 == pytest.approx(real, rel=0.15)  # it has a ninth layer's worth for gradients
