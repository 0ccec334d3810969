"""Times a whole training step beside TRL's GRPO trainer, in one run.

Both get the same model, prompts, precision and allocator settings. The learning rate is 0, so neither
learns to write shorter completions. Each side's first step is a warm-up and is not counted.
"""

import json
import multiprocessing
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal

import cyclopts

from cluster.inputs import read_inputs
from cluster.launch import launch
from cluster.learning import dials_at
from cluster.model_check import download_weights
from cluster.preparation import Prepared, prepare
from cluster.recipes.files import load_recipe
from cluster.runtime import ray_session
from cluster.starter import CPU_ALLOCATOR
from cluster.stepping import Stepper
from cluster.stopping import Stop
from perf.trl_peer import run_trl
from rewards.custom import RewardMix
from sampling.records.remote.copy import WorkingCopy

WORKLOADS = {
    "verdicts": [
        "prompt={}",
        "eval={}",
        "train={prompts_per_step: 8, lr: 0, kl: 0.001}",
        "rollout={samples: 8, max_new_tokens: 24}",
    ]
}


def our_steps(prepared: Prepared) -> Iterator[dict[str, Any]]:
    with ray_session(), TemporaryDirectory() as out, launch(prepared, WorkingCopy(Path(out))) as actors:
        actors.start()
        stepper = Stepper(prepared, actors, Stop(), 0, 0)
        for step in range(1, prepared.steps + 1):
            line = stepper.step(step, dials_at(prepared.recipe, step, prepared.steps, 0, None))
            print(f"step {step}: {line['seconds']:.1f} s with {actors.engine.name}", file=sys.stderr)
            yield {f"ours_{key}": line[key] for key in line if key.endswith(("seconds", "tokens"))}


def peer_steps(prepared: Prepared, micro_batch: int) -> Iterator[dict[str, Any]]:
    steps = range(1, prepared.steps + 1)
    prompts = [prompt for step in steps for prompt in prepared.batch(step)]
    rows = [{"prompt": prompt.text, "gold": prompt.problem.gold} for prompt in prompts]
    os.environ.update(CPU_ALLOCATOR)
    spawn = multiprocessing.get_context("spawn")
    pipe, peers_end = spawn.Pipe()
    spawn.Process(target=run_trl, args=(prepared.recipe, rows, micro_batch, peers_end), daemon=True).start()
    peers_end.close()
    for step in steps:
        pipe.send("go")
        seconds, tokens = pipe.recv()
        print(f"step {step}: {seconds:.1f} s with TRL", file=sys.stderr)
        yield {"peer_seconds": seconds, "peer_tokens": tokens}


def main(
    *,
    workload: Literal["verdicts"] = "verdicts",
    engine: Literal["auto", "vllm", "transformers"] = "auto",
    steps: int = 2,
    peer_micro_batch: int = 16,
    alternate: bool = False,
    as_json: Annotated[bool, cyclopts.Parameter(name="--json")] = False,
    download: bool = False,
) -> None:
    """Time `steps` steps of each side.

    Parameters
    ----------
    alternate
        Take turns, step by step. That evens out a machine's drift, but TRL then runs beside an idle Ray.
    download
        Only fetch the model.
    """
    settings = [f"train.steps={steps + 1}", f"rollout.engine={engine}", "cluster.device=cpu"]
    recipe = load_recipe("demo", [*WORKLOADS[workload], *settings])
    prepared = prepare(recipe, read_inputs(recipe), RewardMix())
    download_weights(prepared.model)
    if download:
        return
    ours, peers = our_steps(prepared), peer_steps(prepared, peer_micro_batch)
    _warm_up, *timed = [a | b for a, b in zip(ours if alternate else list(ours), peers, strict=True)]

    means = {key: round(fmean(step[key] for step in timed), 2) for key in timed[0]}
    result = {"workload": workload, **means, "ratio": round(means["peer_seconds"] / means["ours_seconds"], 2)}
    print(json.dumps(result) if as_json else "\n".join(f"{key}: {value}" for key, value in result.items()))


if __name__ == "__main__":
    cyclopts.run(main)
