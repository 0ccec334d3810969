"""Times a whole training step beside TRL's GRPO trainer, in one run, with the two taking turns.

Both get the same model, prompts, precision and allocator settings. The learning rate is 0, so neither
learns to write shorter completions. Each side's first step is a warm-up and is not counted.
"""

import json
import multiprocessing
import os
import sys
import tempfile
from statistics import fmean
from typing import Annotated, Literal

import cyclopts

from cluster.inputs import read_inputs
from cluster.launch import CPU_ALLOCATOR, launch
from cluster.model_check import download_weights
from cluster.preparation import prepare
from cluster.recipe_files import load_recipe
from cluster.runtime import ray_session
from cluster.training import train_step
from perf.trl_peer import run_trl
from rl.schedule import DataOrder

WORKLOADS = {
    "verdicts": [
        "prompt={}",
        "eval={}",
        "train={prompts_per_step: 8, lr: 0, kl: 0.001}",
        "rollout={samples: 8, max_new_tokens: 24}",
    ]
}


def main(
    *,
    workload: Literal["verdicts"] = "verdicts",
    engine: Literal["auto", "vllm", "transformers"] = "auto",
    steps: int = 3,
    peer_micro_batch: int = 16,
    as_json: Annotated[bool, cyclopts.Parameter(name="--json")] = False,
    download: bool = False,
) -> None:
    """Time `steps` steps of each side. With --download, only fetch the model."""
    with tempfile.TemporaryDirectory() as out:
        settings = [
            f"out={out}",
            f"train.steps={steps + 1}",
            f"rollout.engine={engine}",
            "cluster.device=cpu",
        ]
        recipe = load_recipe("demo", [*WORKLOADS[workload], *settings])
        prepared = prepare(recipe, read_inputs(recipe))
        download_weights(prepared.model)
        if download:
            return
        order = DataOrder(
            [p.problem.group for p in prepared.prompts], recipe.train.prompts_per_step, recipe.seed
        )
        prompts = [prepared.prompts[row] for step in range(1, steps + 2) for row in order.batch(step)]
        rows = [{"prompt": prompt.text, "gold": prompt.problem.gold} for prompt in prompts]

        os.environ.update(CPU_ALLOCATOR)
        spawn = multiprocessing.get_context("spawn")
        pipe, peers_end = spawn.Pipe()
        spawn.Process(target=run_trl, args=(recipe, rows, peer_micro_batch, peers_end), daemon=True).start()
        peers_end.close()
        timings = []
        with ray_session(), launch(prepared, "perf") as actors:
            for step in range(1, steps + 2):
                pipe.recv()  # the peer is now idle
                ours = train_step(prepared, actors, order, step)
                pipe.send("go")
                peer_seconds, peer_tokens = pipe.recv()
                timings.append(
                    {f"ours_{key}": ours[key] for key in ours if key.endswith(("seconds", "tokens"))}
                )
                timings[-1] |= {"peer_seconds": peer_seconds, "peer_tokens": peer_tokens}
                print(f"step {step}: ours {ours['seconds']:.1f} s, TRL {peer_seconds:.1f} s", file=sys.stderr)

    means = {key: round(fmean(timing[key] for timing in timings[1:]), 2) for key in timings[0]}
    result = {
        "workload": workload,
        "engine": actors.engine.name,
        "prompt_tokens": fmean(len(prompt.token_ids) for prompt in prompts),
        **means,
        "ratio": round(means["peer_seconds"] / means["ours_seconds"], 2),
    }
    print(json.dumps(result) if as_json else "\n".join(f"{key}: {value}" for key, value in result.items()))


if __name__ == "__main__":
    cyclopts.run(main)
