"""What each method gains and loses, on the task of the `guarded` recipe. Prints a table in Markdown."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import cyclopts

from benchmarks.generated import as_row, generate
from cluster.recipes.files import load_recipe

_UNGUARDED = ("guard=null", "train.replay=null")


def _retainrl(*arguments: object) -> None:
    command = [sys.executable, "-m", "cluster", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=sys.stderr)


def _overrides(out: Path) -> dict[str, tuple[str, ...]]:
    """SFT sees as many prompts as GRPO does, each with its right verdict."""
    recipe, replies = load_recipe("guarded"), out / "replies.jsonl"
    rows = (as_row(own) | {"completion": f"\\boxed{{{own.gold}}}"} for own in generate("claims"))
    replies.write_text("".join(json.dumps(row) + "\n" for row in rows))
    last = out / "grpo" / "checkpoints" / f"step-{recipe.train.steps}"
    imitating = (*_UNGUARDED, "train.entropy=0", "train.kl=0", "checkpoints={count: 1}")
    return {
        "grpo": ("guard=null",),
        "guarded": (),
        "lora": (
            *_UNGUARDED,
            "train.lora={}",
            f"train.lr={10 * recipe.train.lr:f}",
            "checkpoints={count: 1}",
        ),
        "sft": (*imitating, "train.method=sft", f"data.train=[{replies}]"),
        "distill": (
            *imitating,
            "train={method: distill, epochs: 2, prompts_per_step: 16, lr: 1e-5}",
            f"model={last}",
            f"teacher={out / 'grpo'}",
            "data.sample=256",
        ),
    }


def _change(figure: dict[str, Any]) -> str:
    a, b, change, low, high = (100 * figure[key] for key in ("a", "b", "difference", "low", "high"))
    return f"{a:.1f} → {b:.1f}: {change:+.1f} ({low:+.1f} to {high:+.1f})".replace("-", "−")


def main(*names: str, out: Path, seed: int = 0) -> None:
    """Train each, and compare its last checkpoint with the model that it started from.

    Parameters
    ----------
    names
        Any of grpo, guarded, lora, sft and distill, which needs grpo. By default, all.
    out
        A folder for the runs. Those that have finished are not trained again.
    """
    out = out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    overrides = _overrides(out)
    print("| Run | Gap on `heldout` | Accuracy on `capability` | Minutes |\n|---|---|---|---|")
    for name in names or overrides:
        run, started = out / name, time.perf_counter()
        _retainrl("train", "guarded", *overrides[name], f"seed={seed}", f"out={run}")
        minutes = (time.perf_counter() - started) / 60
        _retainrl("compare", f"{run}:step-0", run, "--out", out / f"{name}-change")
        own = json.loads((out / f"{name}-change" / "compare.json").read_text())["benchmarks"]
        gap, capability = own["heldout"]["verdicts"]["gap"], own["capability"]["accuracy"]
        print(f"| {name} | {_change(gap)} | {_change(capability)} | {minutes:.1f} |", flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
