"""The parts. `python -m perf.gpu` runs each as `python -m perf.gpu.parts PART FOLDER [KEY=VALUE…]`."""

import json
import math
import os
import random
import string
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import pyarrow.parquet as pq
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from perf.gpu.gauge import Gauge, compare_with_plan
from perf.gpu.trial import Trial
from perf.learner import random_rollouts
from sampling.models import ModelSource, compute_dtype
from tests.published_sizes import save_qwen3_config
from tests.tiny import save_byte_model, save_tiny_model

_NOISE = f"{Path(__file__).parents[1] / 'versus/noise.py'}:noise"
_SMALL = {"num_hidden_layers": 2, "hidden_size": 64, "intermediate_size": 128, "vocab_size": 512}
# The most that rounding explains of a gap in log-probability, on a CPU and on a GPU.
_ROUNDING = {False: 1e-3, True: 0.05}
# Only `full` has vLLM compile the model. The others start sooner, and still run if compiling fails.
_EAGER = {"enforce_eager": True}
# A tiny model's cache would fill a GPU with millions of blocks, and vLLM walks them all at every push.
_SMALL_CACHE = {"kv_cache_memory_bytes": 256 << 20}


def colocated_run(trial: Trial, lora: bool) -> None:
    """Train a random model of Qwen3-0.6B's shape, with vLLM asleep while it learns."""
    prompt_tokens, new_tokens, steps = (480, 512, 4) if trial.on_gpu else (24, 8, 3)
    model = save_byte_model(trial.folder / "model")  # for its tokenizer, in which a letter is a token
    config = AutoConfig.from_pretrained(_qwen3_config(trial, "0.6B", trial.folder / "sizes"))
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(model)
    letters = random.Random(0)
    rows = [
        {"prompt": "".join(letters.choices(string.ascii_letters, k=prompt_tokens)), "gold": "1"}
        for _ in range(20)
    ]
    recipe = {
        "model": model,
        "data": {"train": [trial.write_rows("train", rows[:16])]},
        "prompt": {"instruction": None},
        "rewards": {"functions": {"noise": _NOISE}, "grader_weight": 0},
        # Steps so large that an engine which kept its old weights would show it.
        "train": {
            "steps": steps,
            "prompts_per_step": 14,  # on an H100, two full micro-batches
            "lr": 1e-2 if lora else 1e-3,
            "lora": {} if lora else None,
        },
        "rollout": {"samples": 8, "max_new_tokens": new_tokens, "vllm": _EAGER if lora else {}},
        "checkpoints": {"count": 1},
        "eval": {"benchmarks": {"heldout": trial.write_rows("heldout", rows[16:])}, "max_new_tokens": 8},
    }
    step_ends: list[float] = []

    def note_new_steps() -> None:
        step_ends.extend([time.monotonic()] * (_steps_logged(trial) - len(step_ends)))

    with Gauge(trial.on_gpu, note_new_steps) as gauge:
        trial.train(recipe)
    lines = trial.run.metrics()
    _check_gaps(trial, lines)
    drift = math.sqrt(2 * lines[-1]["kl"])  # about the gap that the starting weights would leave
    trial.check(
        drift > 3 * lines[-1]["logprob_gap"], f"The weights moved too little ({drift:.2g}) to prove a push."
    )
    trial.record(
        drift=drift,
        tokens=lines[-1]["tokens"],
        **{
            key: median(line[key] for line in lines[1:])
            for key in ("sample_seconds", "learn_seconds", "push_seconds")
        },
    )

    budgets = (trial.run.info() or {})["plan"]["budgets"]
    if not trial.on_gpu:  # there the gauge sees the learner and the engine together
        budgets["learner"] = budgets["engine"] = budgets["main_memory"]
    margin = 0.1  # for the delay in seeing a step's end
    learning_ends = [end - line["push_seconds"] for end, line in zip(step_ends, lines, strict=False)]
    learning = zip(learning_ends, (line["learn_seconds"] for line in lines), strict=False)
    learner_peak = max(gauge.peak(end - seconds + margin, end - margin) for end, seconds in learning)
    sampling_peak = gauge.peak(step_ends[-2] + margin, step_ends[-2] + lines[-1]["sample_seconds"])
    compare_with_plan(trial, "learning", budgets["learner"]["bytes"], learner_peak)
    compare_with_plan(trial, "sampling", budgets["engine"]["bytes"], sampling_peak)


def learning(trial: Trial) -> None:
    """A tiny random model learns whether a digit is even, and is tested on prompts that it never saw."""
    trial.train(_parity_recipe(trial, steps=60, checkpoints=2))
    _check_gaps(trial, trial.run.metrics())
    before, after = (_mean_reward(trial.run.samples_file("heldout", step)) for step in (0, 60))
    trial.record(heldout_reward={"before": before, "after": after})
    # Half is what a model gets that has learned only to answer.
    trial.check(before < 0.5 < 0.7 < after, f"The held-out reward went from {before:.2f} to {after:.2f}.")


def resume(trial: Trial) -> None:
    """Kill a run, resume it, and run `eval` over its eight checkpoints."""
    recipe = _parity_recipe(trial, steps=24, checkpoints=8)
    with subprocess.Popen(trial.train_command(recipe)) as first:
        while first.poll() is None and trial.run.saved_step() < 6:
            time.sleep(0.02)
        first.kill()
    saved, before = trial.run.saved_step(), trial.run.metrics()
    trial.record(killed_after_step=len(before), resumed_from_step=saved)
    trial.check(6 <= saved < 24, f"The run was not killed in its course: its state is of step {saved}.")

    trial.train(recipe)
    lines = trial.run.metrics()
    _check_gaps(trial, lines)
    trial.check([line["step"] for line in lines] == list(range(1, 25)), "A step is missing or repeated.")
    trial.check(lines[:saved] == before[:saved], "The run began again, and did not resume.")

    out, started = trial.folder / "eval", time.monotonic()
    subprocess.run(trial.command("eval", trial.run.path, "--out", out, "seed=1"), check=True)
    rewards = {}
    for file in (out / "samples").glob("*.parquet"):
        rewards[pq.read_table(file)["step"][0].as_py()] = _mean_reward(file)
    trial.record(eval_seconds=round(time.monotonic() - started), eval_rewards=dict(sorted(rewards.items())))
    trial.check(sorted(rewards) == list(range(0, 25, 3)), f"eval sampled the steps {sorted(rewards)}.")
    for step, reward in rewards.items():  # each has 512 samples, so 0.15 is over four standard errors
        in_training = _mean_reward(trial.run.samples_file("heldout", step))
        trial.check(
            abs(reward - in_training) < 0.15, f"Step {step} has {reward:.2f}, and had {in_training:.2f}."
        )


def memory(trial: Trial) -> None:
    """Run the learner alone on Qwen3-4B's shape, with the planner's settings for this GPU."""
    from cluster.jobs.plan import plan_recipe
    from cluster.jobs.train.learner_config import with_memory_settings
    from cluster.launch.plan.machines import find_machines
    from cluster.recipes.inherited import recipe_from_overrides
    from rl.config import LearnerConfig, StepHyperparams
    from rl.learner.process_group import join_group, open_rendezvous

    model = _qwen3_config(trial, "4B", trial.folder / "model")
    device = torch.device("cuda" if trial.on_gpu else "cpu")
    prompt_tokens, new_tokens = (1024, 512) if trial.on_gpu else (24, 8)
    keys = [f"rollout.max_prompt_tokens={prompt_tokens}", f"rollout.max_new_tokens={new_tokens}"]
    keys += [f"model={model}", "cluster.learners=1", "train.prompts_per_step=6", *trial.overrides]
    planned = plan_recipe(recipe_from_overrides(keys), find_machines(None, None)).plan
    trial.record(chosen=dict(planned.chosen))
    if not planned.fits_in_memory:
        raise MemoryError("By the plan, Qwen3-4B does not fit on this machine.")

    with Gauge(trial.on_gpu) as gauge:
        rendezvous, _server = open_rendezvous("127.0.0.1")
        join_group(rendezvous, 0, 1, device)
        from rl.learner.learner import Learner

        settings = with_memory_settings(LearnerConfig(), planned.recipe, device.type)
        learner = Learner(_RandomOnDevice(model), settings, device, compute_dtype(device))
        rollouts = random_rollouts(6, prompt_tokens, 8, new_tokens, planned.layout.shape.vocabulary)
        for _ in range(2):
            started, update = time.monotonic(), learner.train(rollouts, StepHyperparams(1e-6, 0.001))
            trial.record(step_seconds=time.monotonic() - started, model_tokens=update.model_tokens)
    if trial.on_gpu:  # these tell a wrong count of tensors from the allocator's waste and the process's own
        trial.record(
            allocated_gib=torch.cuda.max_memory_allocated() / 2**30,
            reserved_gib=torch.cuda.max_memory_reserved() / 2**30,
        )
    items = [item for item in planned.memory[0].items if item.name != "the resting engine"]
    compare_with_plan(trial, "learning", sum(item.size for item in items), gauge.peak())


def tests(trial: Trial) -> None:
    """Run the tests of the learner and of the weight transfer that use a GPU, or on a CPU a few of them."""
    few = [] if trial.on_gpu else ["-k", "on_the_learners_device or on_gpus"]
    files = ["tests/rl", "tests/actors/test_weight_sync.py"]
    for line in _output_of(trial, "pytest", "-v", "--tb=short", "-m", "gpu", *few, *files):
        trial.record(outcome=line.strip("= \n"))


def learner(trial: Trial) -> None:
    """Time the learner alone, with `perf.learner`."""
    options = ["--steps", "2"] if trial.on_gpu else ["--steps", "1", "--shapes", "shared", "--shrink", "128"]
    shapes = []
    for line in _output_of(trial, "perf.learner", *options):
        if line.startswith("{"):
            shapes.append(json.loads(line))
            trial.record(shapes=shapes)
    trial.check(bool(shapes), "perf.learner printed no figures.")


def _output_of(trial: Trial, module: str, *arguments: str) -> Iterator[str]:
    """Run a module and yield its lines. Each is logged as it comes, so that the deadline loses none."""
    command = [sys.executable, "-m", module, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            print(line, end="")
            yield line
    trial.check(process.returncode == 0, f"{module} exited with {process.returncode}.")


class _RandomOnDevice(ModelSource):
    """Drawing billions of random weights on a CPU would take a minute."""

    def load(self, dtype: torch.dtype) -> Any:
        with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
            return self._untrained(dtype=dtype).eval()


def _qwen3_config(trial: Trial, size: str, folder: Path) -> str:
    return str(save_qwen3_config(folder, size, **({} if trial.on_gpu else _SMALL)))


def _parity_recipe(trial: Trial, steps: int, checkpoints: int) -> dict[str, Any]:
    words = random.Random(0)
    prompts = [("".join(words.choices(string.ascii_lowercase, k=5)), n % 4) for n in range(640)]
    rows = [{"prompt": f"{word} {digit}", "gold": digit % 2 == 0} for word, digit in prompts]
    return {
        "model": save_tiny_model(trial.folder / "model"),
        "data": {"train": [trial.write_rows("train", rows[128:])]},
        "prompt": {"instruction": None, "chat_template": None},
        "train": {"steps": steps, "prompts_per_step": 16, "lr": 2e-3, "warmup_steps": 4, "entropy": 0.05},
        "rollout": {"samples": 16, "max_new_tokens": 1, "vllm": _EAGER | _SMALL_CACHE},
        "checkpoints": {"count": checkpoints},
        "eval": {"benchmarks": {"heldout": trial.write_rows("heldout", rows[:128])}},
    }


def _check_gaps(trial: Trial, lines: list[dict[str, Any]]) -> None:
    """Every step's samples come after a push, the first step's too."""
    gaps = [line["logprob_gap"] for line in lines]
    trial.record(logprob_gaps=[float(f"{gap:.2g}") for gap in gaps])
    trial.check(all(gap < _ROUNDING[trial.on_gpu] for gap in gaps), f"The gap reached {max(gaps):.2g}.")


def _steps_logged(trial: Trial) -> int:
    file = trial.run.path / "metrics.jsonl"
    return file.read_bytes().count(b"\n") if file.exists() else 0


def _mean_reward(samples_file: Path) -> float:
    return float(pq.read_table(samples_file)["reward"].to_numpy().mean())


PARTS: dict[str, Callable[[Trial], None]] = {
    "full": partial(colocated_run, lora=False),
    "lora": partial(colocated_run, lora=True),
    **{part.__name__: part for part in (learning, resume, memory, tests, learner)},
}


def main(part: str, folder: str, *overrides: str) -> None:
    trial = Trial(Path(folder), overrides)
    try:
        PARTS[part](trial)
    except Exception as error:
        traceback.print_exc()
        trial.check(False, f"{type(error).__name__}: {error}")
    os._exit(bool(trial.failures))  # a process group that is still up can hold up the interpreter's exit


if __name__ == "__main__":
    main(*sys.argv[1:])
