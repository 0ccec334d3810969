"""Finding the steps in a folder, whichever trainer wrote it."""

import re
from dataclasses import replace
from pathlib import Path

from sampling.checkpoints import verl
from sampling.checkpoints.files import UNFINISHED, read_json
from sampling.checkpoints.folders import holds_model, plain_folder
from sampling.checkpoints.remote import fetch_settings
from sampling.checkpoints.saved import ADAPTED, SavedModel, broken
from sampling.records.errors import UsageError

_STEP = re.compile(r"(?:checkpoint|global_step|step)[-_](\d+)")
_MANIFEST = "manifest.json"


def step_of(folder: Path) -> int | None:
    match = _STEP.fullmatch(folder.name)
    return int(match[1]) if match else None


def at_step(saved: SavedModel, step: int) -> SavedModel:
    return replace(saved, name=f"step-{step}", step=step)


def is_model(folder: Path) -> bool:
    return holds_model(folder) or verl.is_verl(folder) or verl.is_verl(folder / "actor")


def steps_in(folder: Path) -> dict[int, Path]:
    """Oldest first. verl's first releases kept their steps inside `actor`."""
    steps: dict[int, Path] = {}
    for child in (*folder.iterdir(), *folder.glob("actor/global_step_*")):
        step = step_of(child)
        # DeepSpeed keeps its optimiser in a `global_stepN` of its own, which `_STEP` does not match.
        if step is None or not child.is_dir() or verl.was_pruned(child, step):
            continue
        if step in steps:
            raise UsageError(f"{steps[step]} and {child} are both step {step}. Give each as its own SOURCE.")
        steps[step] = child
    return dict(sorted(steps.items()))


def saved_in(folder: Path, in_run: bool = False) -> SavedModel:
    """The model in a folder, at step 1 unless its name or manifest has one. Faults are kept, not raised."""
    step = step_of(folder)
    fetch_settings(folder)
    try:
        manifest = read_json(folder / _MANIFEST) if (folder / _MANIFEST).exists() else {}
        saved = verl.unfinished_step(folder, step or 0) or _model(folder)
        if manifest.keys() >= {"step", "digest", "parent"}:
            step = manifest["step"] if step is None else step
            # An adapter's covers its base, which only its run can vouch for.
            if in_run or saved.layout not in ADAPTED:
                saved = replace(saved, known_digest=manifest["digest"])
        elif in_run:
            saved = broken(folder, f"is half-written: {_MANIFEST} is missing.\n{UNFINISHED}")
    except UsageError as error:
        saved = replace(broken(folder, ""), fault=str(error))
    return replace(saved, name=folder.name) if step is None else at_step(saved, step)


def _model(folder: Path) -> SavedModel:
    home = folder / "actor" if (folder / "actor").is_dir() else folder
    return verl.verl_folder(home) if verl.is_verl(home) else plain_folder(home)
