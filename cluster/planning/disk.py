"""The disk that a run needs. Samples, metrics and reports are small beside these, and are left out."""

import shutil
from pathlib import Path

from cluster.nodes import counted
from cluster.planning.budget import Budget, Item, readable
from cluster.planning.learner import WIDTH
from cluster.planning.shape import Shape
from cluster.recipes.schema import Recipe

# fp32 weights and Adam's two moments.
_STATE_BYTES = 12


def checkpoint_bytes(shape: Shape, device: str) -> int:
    return WIDTH[device] * shape.trained


def state_bytes(shape: Shape) -> int:
    return _STATE_BYTES * shape.trained


def run_directory(recipe: Recipe, shape: Shape, device: str, here: bool) -> Budget:
    """At its fullest: a new state is whole before the last one goes, and so is a new checkpoint."""
    checkpoint, state = checkpoint_bytes(shape, device), state_bytes(shape)
    checkpoints, states = _checkpoints(recipe), 4 if recipe.rolls_back else 2
    notes = []
    if checkpoints is None:
        notes.append("Each further checkpoint adds to it: with train.epochs, the data decides their number.")
    if isinstance(recipe.out, str):
        notes.append("The driver's node keeps a working copy of what is at the URL.")
    if recipe.rolls_back:
        notes.append("The checkpoints that a rollback abandons are kept too.")
    items = [
        Item(
            f"{counted(checkpoints or 1, 'checkpoint')} of {readable(checkpoint)}",
            (checkpoints or 1) * checkpoint,
        ),
        Item(f"{counted(states, 'state')} of {readable(state)}", states * state),
    ]
    room = _free_space(recipe.out) if here else None
    return Budget("Disk of the run directory", items, room, " ".join(notes))


def busiest_node(shape: Shape, device: str, ranks_there: float) -> Budget:
    """`ranks_there` is the greatest share of the learner's ranks that one node has."""
    stored = getattr(getattr(shape.config, "dtype", None), "itemsize", 4)
    items = [
        Item("the model as it is downloaded", stored * shape.parameters, estimated=True),
        Item("its ranks' part of a state, in TMPDIR", state_bytes(shape) * ranks_there),
        Item("a checkpoint, in TMPDIR", checkpoint_bytes(shape, device)),
    ]
    return Budget("Other disk of the node with the most learners", items)


def _checkpoints(recipe: Recipe) -> int | None:
    settings, steps = recipe.checkpoints, recipe.train.steps
    if steps is None and recipe.data.sample:
        steps = recipe.train.steps_over(recipe.data.sample)
    made = len(settings.steps(steps)) if steps else None if settings.every else settings.count or 8
    if settings.keep is None:
        return made
    # Beside those to keep: the best, the guard's last good one, and a new one that is not yet evaluated.
    held = settings.keep + bool(settings.best) + bool(recipe.guard) + 1
    return min(held, made or held)


def _free_space(out: Path | str) -> int | None:
    """None for a URL, and for a run that has begun and holds some of this already."""
    if isinstance(out, str) or (out / "run.json").exists():
        return None
    return shutil.disk_usage(next(own for own in (out, *out.parents) if own.exists())).free
