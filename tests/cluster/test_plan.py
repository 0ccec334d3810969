"""`plan`. Its sizes of weights, checkpoints and state are checked in tests/rl/test_planned_sizes.py."""

import json
import re
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from cluster.jobs.plan import plan_recipe
from cluster.launch.plan.budget import GIB
from cluster.launch.plan.learner import activation_bytes
from cluster.launch.plan.machines import Machines, find_machines, this_machine
from cluster.launch.plan.shape import model_shape
from cluster.recipes.files import load_recipe
from rl.algorithms.algorithm import TrainingSample
from rl.learner.policy import Policy
from sampling.models import ModelSource
from sampling.records.errors import UsageError
from tests.cluster.jobs import retainrl
from tests.published_sizes import save_qwen3_config
from tests.tiny import tiny_model

WATCHFUL = """
import atexit, sys
atexit.register(lambda: print(sorted({"ray", "vllm", "deepspeed"} & set(sys.modules))))
from cluster.cli import main
main()
"""


@pytest.fixture(scope="module")
def eight_billion(tmp_path_factory):
    return save_qwen3_config(tmp_path_factory.mktemp("config"), "8B")


def plan_report(model, keys="", gpus="8", gpu_memory=None, recipe="euston"):
    return plan_recipe(
        load_recipe(recipe, [f"model={model}", *keys.split()]), find_machines(gpus, gpu_memory)
    )


def planned(*arguments):
    made = plan_report(*arguments)
    return made.as_text(), made.fits


@pytest.fixture
def plain_recipe(tmp_path):
    (tmp_path / "plain.yaml").write_text("model: none\ndata: {train: [problems.jsonl]}\n")
    return tmp_path / "plain.yaml"


def shape_from(model, folder):
    model.config.save_pretrained(folder)
    return model_shape(ModelSource(str(folder)), None)


def test_the_command_needs_only_a_configuration_and_exits_1_when_it_would_not_fit(eight_billion, tmp_path):
    arguments = ["plan", "euston", f"model={eight_billion}", "--gpus", "2x4", "--gpu-memory", "40"]
    text = retainrl(*arguments, status=1, program=[sys.executable, "-c", WATCHFUL], cwd=tmp_path).stdout
    assert "8,190,735,360 parameters" in text
    assert "8 GPUs (2 nodes of 4) with 40.0 GiB each" in text
    assert "8 learners and 8 rollout workers on 8 GPUs, colocated" in text
    assert text.endswith(": cluster.tensor_parallel=2\n[]\n")
    assert not list(tmp_path.iterdir())


def test_the_command_prints_json(eight_billion):
    made = json.loads(retainrl("plan", "euston", f"model={eight_billion}", "--gpus", "8", "--json").stdout)
    assert (made["fits"], made["problems"], made["learners"], made["rollout_workers"]) == (True, [], 8, 8)
    # What is left of vLLM's share after the weights and its activations, at 144 KiB a token.
    share, budget = made["chosen"]["rollout.vllm.gpu_memory_utilization"], made["budgets"]["vllm_share"]
    fixed = budget["items"]["weights"] + budget["items"]["activations and logits"]
    assert made["kv_cache_tokens"] == pytest.approx((share * 80 * GIB - fixed) / (144 << 10), abs=1)


@pytest.mark.parametrize(
    ("recipe", "size", "gpus", "gpu_memory", "least_cache"),
    [
        (None, "0.6B", "1", 24, 100_000),
        (None, "1.7B", "1", 40, 200_000),
        (None, "4B", "1", 80, 200_000),
        (None, "8B", "8", 80, 200_000),
        (None, "14B", "8", 80, 150_000),
        ("euston", "8B", "4", 80, 200_000),
        ("euston", "8B", "8", 80, 200_000),
        ("temporal", "8B", "8", 80, 200_000),
    ],
)
def test_with_no_key_set_it_fits_and_uses_every_gpu_in_both_phases(
    plain_recipe, tmp_path, recipe, size, gpus, gpu_memory, least_cache
):
    model = save_qwen3_config(tmp_path / size, size)
    made = plan_report(model, "", gpus, gpu_memory, recipe or plain_recipe).as_json()
    assert made["fits"]
    assert made["learners"] == made["rollout_workers"] == int(gpus)
    assert made["kv_cache_tokens"] >= least_cache
    assert "train.offload" not in made["chosen"]  # the optimiser's step stays on the GPU
    assert 0.92 < made["budgets"]["engine"]["bytes"] / (gpu_memory * GIB) <= 0.95


def test_nothing_slow_is_chosen_where_there_is_room_and_a_given_key_is_kept(plain_recipe, tmp_path):
    model = save_qwen3_config(tmp_path / "model", "0.6B")
    chosen = plan_report(model, "", "1", 80, plain_recipe).plan.chosen
    assert [chosen[f"train.{key}"] for key in ("gradient_checkpointing", "offload_idle")] == [False, False]
    assert (chosen["cluster.zero"], chosen["train.micro_batch_tokens"]) == (2, 32768)

    keys = "cluster.zero=1 train.micro_batch_tokens=100 rollout.vllm.gpu_memory_utilization=0.4"
    recipe = plan_report(model, keys, "1", 80, plain_recipe).plan.recipe
    assert (recipe.cluster.zero, recipe.train.micro_batch_tokens) == (1, 100)
    assert recipe.rollout.vllm == {"gpu_memory_utilization": 0.4}


def test_memory_that_other_programs_hold_is_left_to_them(plain_recipe, tmp_path):
    recipe = load_recipe(plain_recipe, [f"model={save_qwen3_config(tmp_path / 'model', '0.6B')}"])
    budgets = plan_recipe(recipe, Machines((1,), 80 * GIB, gpu_taken=40 * GIB)).as_json()["budgets"]
    assert 30 * GIB < budgets["engine"]["bytes"] < 40 * GIB
    assert budgets["learner"]["bytes"] < 40 * GIB


def test_only_estimates_are_marked(eight_billion):
    text, fits = planned(eight_billion, "cluster.learners=4 cluster.zero=3")
    sizes = {line[:58].strip(): line[58:].strip() for line in text.splitlines()}
    assert fits
    assert sizes["8 checkpoints of 15.3 GiB"] == "122.1 GiB"
    assert sizes["gradients"] == "7.6 GiB"
    assert sizes["Each learner's GPU, while it trains"].startswith("~")


@pytest.mark.parametrize(
    ("keys", "gpus", "gpu_memory", "named"),
    [
        ("train.gradient_checkpointing=false", "8", 80, "train.gradient_checkpointing=true"),
        ("train.micro_batch_tokens=200000", "8", 80, "train.micro_batch_tokens=32768"),
        # It was once approved, with a cache of one sequence.
        ("rollout.vllm.gpu_memory_utilization=0.3", "8", 80, "rollout.vllm.gpu_memory_utilization=0.7"),
        ("cluster.zero=1", "4", 48, "cluster.zero=3"),
        ("rollout.max_new_tokens=512", "4x8", 24, "cluster.tensor_parallel"),
    ],
)
def test_the_keys_that_it_names_make_the_recipe_fit(eight_billion, keys, gpus, gpu_memory, named):
    report = plan_report(eight_billion, keys, gpus, gpu_memory)
    assert not report.fits
    overrides = report.problems[-1].rpartition(": ")[2]
    assert named in overrides
    assert planned(eight_billion, f"{keys} {overrides}", gpus, gpu_memory)[1]


def test_a_length_beyond_the_models_positions_does_not_fit(eight_billion):
    assert plan_report(eight_billion, "eval.max_new_tokens=37888").fits
    [problem] = plan_report(eight_billion, "eval.max_new_tokens=37889").problems
    assert re.search("40,961 .* 40,960 ", problem)


@pytest.mark.parametrize(
    ("gpu_memory", "message"), [(18, "rollout.max_new_tokens"), (6, "GPUs with more memory")]
)
def test_where_nothing_helps_it_says_so(eight_billion, gpu_memory, message):
    report = plan_report(eight_billion, "", "1", gpu_memory)
    assert not report.fits
    assert report.plan.memory[0].title in report.problems[0]
    assert message in report.problems[-1]
    assert "=" not in report.problems[-1]  # it offers no override
    assert report.as_text().endswith(report.problems[-1])


def test_on_this_machine_memory_and_disk_are_held_against_what_it_has(model_folder, tmp_path, monkeypatch):
    keys = [f"model={model_folder}", f"out={tmp_path}/run", "rollout.max_prompt_tokens=500"]
    recipe, roomy = load_recipe("demo", keys), replace(this_machine(with_gpus=False), main_memory=64 * GIB)
    assert plan_recipe(recipe, roomy).fits
    small = plan_recipe(recipe, replace(roomy, main_memory=GIB))
    assert not small.fits
    assert "Main memory in all: ~" in small.as_text()
    assert "--gpus 8" in small.as_text()
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
    assert any("checkpoints.keep" in line for line in plan_recipe(recipe, roomy).problems)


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
    run_directory = plan_report(model_folder, keys).plan.disk[0]
    assert tuple(item.name.partition(" of ")[0] for item in run_directory.items) == held


@pytest.mark.parametrize(
    ("keys", "gpus", "gpu_memory", "message"),
    [
        ("", "eight", None, "--gpus .*4x8"),
        ("", "0x8", None, "--gpus is '0x8'"),
        ("", "8", -1, "--gpu-memory .*-1"),
        (
            "cluster.learners=4 cluster.rollout_workers=4",
            "2",
            None,
            " 4 GPUs, colocated.* 2 GPUs",
        ),
        ("cluster={} cluster.tensor_parallel=3", "8", None, "one of 1, 2, 4"),
        ("cluster.tensor_parallel=2 rollout.engine=transformers", "8", None, "cannot split a model"),
        ("rollout.vllm.gpu_memory_utilization=half", "8", None, "gpu_memory_utilization .*'half'"),
        ("rollout.vllm.gpu_memory_utilization=90", "8", None, "gpu_memory_utilization .*90"),
        ("train.lora.targets=[nothing]", "8", None, "train.lora.targets has nothing"),
        ("model=/no/such/model", "8", None, " /no/such/model .*configuration"),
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
    cached = sum(
        layer.keys.numel() + layer.values.numel() for layer in cache.layers if hasattr(layer, "keys")
    )
    assert (shape.parameters, 10 * shape.kv_per_token()) == (model.num_parameters(), cached)


def saved_for_backward(model, tokens):
    policy, saved = Policy(model, 1.0), {}
    weights = {weight.untyped_storage().data_ptr() for weight in model.parameters()}

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    positions = np.arange(tokens + 1, dtype=np.int32)
    sequence = TrainingSample(positions % 50, positions > 0, np.zeros(tokens + 1, np.float32))
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        policy(policy.batch([sequence]))
    return sum(size for place, size in saved.items() if place not in weights)


def test_the_estimate_of_activations_covers_the_scores_of_eager_attention(tmp_path):
    model = tiny_model("gpt_oss", num_local_experts=4, num_experts_per_tok=2).bfloat16()
    real = saved_for_backward(model, 1000)
    estimate = activation_bytes(shape_from(model, tmp_path), 1000, 1000, 2, recomputed=False)
    # It has a third layer's worth for gradients, and allows for a softmax in fp32, where this is in bf16.
    assert real <= estimate * 2 / 3 <= 2.2 * real


def test_a_small_cache_leaves_vllm_a_share_above_zero(plain_recipe, model_folder):
    keys = "rollout.vllm.kv_cache_memory_bytes=100000000 rollout.vllm.enforce_eager=true"
    chosen = plan_report(model_folder, keys, "1", 80, plain_recipe).plan.chosen
    assert chosen["rollout.vllm.gpu_memory_utilization"] == 0.01


def test_offloading_that_the_stage_rules_out_is_refused(eight_billion):
    with pytest.raises(UsageError, match=r"cluster\.zero=2 .*train\.offload"):
        plan_report(eight_billion, "train.offload=all cluster.zero=2")


@pytest.mark.parametrize("architecture", ["llama", "qwen3"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_estimate_of_activations_is_near_what_autograd_saves(architecture, dtype, tmp_path):
    model, tokens = tiny_model(architecture, num_hidden_layers=8).to(dtype), 200
    real = saved_for_backward(model, tokens)
    estimate = activation_bytes(shape_from(model, tmp_path), tokens, tokens, dtype.itemsize, recomputed=False)
    assert estimate * 8 / 9 == pytest.approx(real, rel=0.15)  # it has a ninth layer's worth for gradients
