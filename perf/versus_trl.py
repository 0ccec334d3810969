"""Times retainrl beside TRL's GRPO trainer, in one run, with the two taking turns step by step.

Both get the same model, prompts, precision and allocator settings.
"""

import json
import os
import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal

import cyclopts

from perf.versus import ours, peer
from perf.versus.turns import Side, Turn
from perf.versus.workloads import WORKLOADS, Name, PeerEngine, Workload, overrides, rows_in_order


def main(
    *keys: str,
    workload: Name = "verdicts",
    engine: Literal["transformers", "vllm"] = "transformers",
    steps: int | None = None,
    prompts: int | None = None,
    samples: int | None = None,
    prompt_tokens: int | None = None,
    new_tokens: int | None = None,
    peer_engine: PeerEngine | None = None,
    peer_micro_batch: int | None = None,
    only: Literal["ours", "peer"] | None = None,
    as_json: Annotated[bool, cyclopts.Parameter(name="--json")] = False,
    download: bool = False,
    alternate: Annotated[bool, cyclopts.Parameter(show=False)] = True,
) -> None:
    """Time a workload. The sizes and the peer's settings are the workload's own, unless they are given.

    Parameters
    ----------
    keys
        Further recipe keys for our side, such as train.micro_batch_tokens=1024.
    only
        Run one side, to tune it.
    download
        Only fetch the model.
    """
    import torch

    from cluster import load_recipe
    from cluster.launch.launcher import CPU_ALLOCATOR
    from perf.flops import matmul_rate
    from sampling.engines.choice import vllm_device

    given: dict[str, Any] = {
        "steps": steps,
        "prompts": prompts,
        "samples": samples,
        "prompt_tokens": prompt_tokens,
        "new_tokens": new_tokens,
        "peer_engine": peer_engine or (None if vllm_device() == "cpu" else "transformers"),
        "peer_micro_batch": peer_micro_batch,
    }
    work = replace(WORKLOADS[workload], **{key: value for key, value in given.items() if value})
    if only != "ours" and work.prompts * work.samples % work.peer_micro_batch:
        raise SystemExit(
            f"TRL would drop samples. Give a --peer-micro-batch that divides {work.prompts * work.samples}."
        )
    with TemporaryDirectory() as folder, ExitStack() as stack:
        settings = [*overrides(work, Path(folder)), f"rollout.engine={engine}", *keys]
        rows = rows_in_order(recipe := load_recipe("demo", settings))
        if download:
            return
        os.environ.update(CPU_ALLOCATOR)
        sides = {
            "ours": Side(ours.run, settings, bool(work.prompt_tokens)),
            "peer": Side(peer.run, recipe.model_dump(mode="json"), rows, work),
        }
        sides = {name: stack.enter_context(closing(sides[name])) for name in ([only] if only else sides)}
        turns: dict[str, list[Turn]] = {name: [] for name in sides}
        rates = []
        for number in range(recipe.train.steps_over(len(rows)) + 1):
            for name, side in sides.items():
                turns[name].append(turn := side.take_turn())
                print(
                    f"{name}, {f'step {number}' if number else 'start'}: {turn.seconds:.1f} s",
                    file=sys.stderr,
                )
                rates.append(matmul_rate(torch.device("cpu"), torch.float32))
        for name, side in sides.items():
            turns[name].append(side.end())

    result = {"workload": workload, "ours_engine": engine, **summary(work, turns, fmean(rates))}
    print(json.dumps(result) if as_json else "\n".join(f"{key}: {value}" for key, value in result.items()))


def summary(work: Workload, turns: dict[str, list[Turn]], matmul_rate: float) -> dict[str, Any]:
    """A whole run's figures are totals. Otherwise they are means of the steps after the first."""
    figures, join = {"matmul_gflops": matmul_rate / 1e9}, sum if work.whole else fmean
    for name, side in turns.items():
        steps = side[1:-1] if work.whole else side[2:-1]
        totals = {key: join([step.figures[key] for step in steps]) for key in steps[0].figures}
        if name == "ours":
            busy = totals["engine_seconds"] + totals["learner_seconds"]
            totals["overhead_share"] = 1 - busy / join([step.seconds for step in steps])
            totals["matmul_share"] = totals.pop("learner_flops") / totals["learner_seconds"] / matmul_rate
        totals |= {
            "seconds": join([turn.seconds for turn in (side if work.whole else steps)]),
            "start_seconds": side[0].seconds,
            "peak_mb": max(turn.peak_bytes for turn in (side if work.whole else side[:-1])) / 1e6,
        }
        figures |= {f"{name}_{key}": value for key, value in totals.items()}
    if len(turns) == 2:
        figures["ratio"] = figures["peer_seconds"] / figures["ours_seconds"]
    settings = {"peer_engine": work.peer_engine, "peer_micro_batch": work.peer_micro_batch}
    return {key: round(value, 3) for key, value in figures.items()} | (settings if "peer" in turns else {})


if __name__ == "__main__":
    cyclopts.run(main)
