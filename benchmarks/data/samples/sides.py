"""Reading a side of a comparison: `PATH[:RUN][:CHECKPOINT]`, or several seeds joined by commas."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow.compute as pc

from benchmarks.data.samples.runs import LoadedSamples, local_copy
from sampling.checkpoints import downloads
from sampling.records.credentials import hide_secrets
from sampling.records.errors import UsageError
from sampling.run.remote.folder import is_url


@dataclass(frozen=True)
class Seed:
    """One run in some samples, up to the checkpoint that is compared. `name` is unique on its side.

    `wanted_step` is later than `step` where the run's last checkpoint was asked for, and has no samples.
    """

    samples: LoadedSamples
    run: str
    step: int
    name: str
    wanted_step: int


@dataclass(frozen=True)
class Side:
    """One side of a comparison: one run, or several seeds of a recipe. `label` is as the user wrote it."""

    label: str
    seeds: list[Seed]


def read_side(text: str, read: Callable[[Path], LoadedSamples]) -> Side:
    """Return the side that a command's argument names. `read` loads the samples at a path.

    A comma or a colon that is part of an existing path separates nothing, but a URL ends at a comma.
    """
    path, selector = (text, "") if is_url(text) else _path_and_selector(text)
    is_one_path = not is_url(text) and _exists(path) and "," not in selector
    seeds = []
    for part in [text] if is_one_path else filter(None, map(str.strip, text.split(","))):
        path, selector = _path_and_selector(part)
        seeds += _seeds(path, selector, read(local_copy(path).expanduser()))
    if not seeds:
        raise UsageError("A side is empty. Give a samples file, a run or RUN:step-N.")
    if len({(id(seed.samples), seed.run) for seed in seeds}) < len(seeds):
        raise UsageError(f"{text} names one run twice. Seeds must be separate runs.")
    if len({seed.run for seed in seeds}) < len(seeds):
        seeds = [replace(seed, name=f"{seed.run} ({number})") for number, seed in enumerate(seeds, start=1)]
    return Side(hide_secrets(text), seeds)


def _path_and_selector(text: str) -> tuple[str, str]:
    """Split `PATH:SELECTOR` after the longest path that exists, or else at the first possible colon."""
    host = "/".join(text.split("/")[:3]) if is_url(text) else ""
    ends = [end for end in range(len(text), len(host) - 1, -1) if text[end : end + 1] in ("", ":")]
    likeliest = min(end for end in ends if not host or end > text.rfind("/"))
    end = next((end for end in ends if _exists(text[:end])), likeliest)
    return text[:end], text[end + 1 :]


def _exists(place: str) -> bool:
    return downloads.exists(place) if is_url(place) else os.path.exists(place)  # noqa: PTH110 (it never raises)


def _seeds(path: str, selector: str, samples: LoadedSamples) -> list[Seed]:
    """Return the runs that `[RUN][:CHECKPOINT]` selects in these samples.

    The run `seeds` means all of them.
    """
    runs = samples.runs
    names = [name for name in [*runs, "seeds"] if f"{selector}:".startswith(f"{name}:")]
    name = max(names, key=len, default=None)
    if name is None and len(runs) > 1:
        raise UsageError(
            f"{path} holds {len(runs)} runs: {', '.join(runs)}. Name one, as in {path}:{runs[0]}, or write "
            f"{path}:seeds if they are seeds of one recipe."
        )
    checkpoint = selector if name is None else selector[len(name) + 1 :]
    steps = {
        run: _selected_step(path, samples, run, checkpoint) for run in ([name] if name in runs else runs)
    }
    return [
        Seed(samples, run, step, run, step if checkpoint else max(step, samples.reached.get(run, 0)))
        for run, step in steps.items()
    ]


def _selected_step(path: str, samples: LoadedSamples, run: str, checkpoint: str) -> int:
    """Return the step of a run's named checkpoint, or of its last one with samples if the name is empty."""
    table = samples.table.select(["run", "checkpoint", "step"]).filter(pc.field("run") == run)
    checkpoints = table.group_by(["checkpoint", "step"]).aggregate([]).sort_by("step").to_pylist()
    if not checkpoints:
        raise UsageError(f"{path} has no graded samples. Evaluate it first, with `retainrl eval`.")
    steps = {f"step-{row['step']}": row["step"] for row in checkpoints}
    steps |= {row["checkpoint"]: row["step"] for row in checkpoints}
    steps = ({"base": 0} if "step-0" in steps else {}) | steps | {"": checkpoints[-1]["step"]}
    if checkpoint not in steps:
        names = ", ".join(row["checkpoint"] for row in checkpoints)
        raise UsageError(f"{path} has no samples of {checkpoint}. Choose from {names}.")
    return steps[checkpoint]
