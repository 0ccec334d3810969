"""The disk that a run needs. Samples, metrics and reports are small beside these, and are left out."""

import shutil
from pathlib import Path
from tempfile import gettempdir

from cluster.launch.nodes import counted
from cluster.launch.plan.budget import Budget, Item, readable
from cluster.launch.plan.learner import WIDTH
from cluster.launch.plan.machines import Machines
from cluster.launch.plan.shape import Shape
from cluster.recipes.schema import Recipe

# fp32 weights and Adam's two moments.
_STATE_BYTES = 12


def checkpoint_bytes(shape: Shape, device: str) -> int:
    return WIDTH[device] * shape.trained


def state_bytes(shape: Shape) -> int:
    return _STATE_BYTES * shape.trained


def disk_budgets(
    recipe: Recipe, shape: Shape, device: str, ranks_there: float, machines: Machines
) -> list[Budget]:
    """`ranks_there` is the greatest share of the learner's ranks that one node has."""
    run = _run_directory(recipe, shape, device, machines.are_measured)
    budgets, drivers_folder = [run], Path(recipe.out)
    if isinstance(recipe.out, str):  # a URL, to which each save is uploaded from a working copy
        held = [run.items[1], Item("a checkpoint", checkpoint_bytes(shape, device))]
        free = shutil.disk_usage(drivers_folder := Path(gettempdir())).free if machines.are_measured else None
        budgets.append(run := Budget("driver_disk", "TMPDIR of the driver's node", held, free))
    staged = [
        Item("its ranks' part of a state", state_bytes(shape) * ranks_there),
        Item("a checkpoint", checkpoint_bytes(shape, device)),
    ]
    room: float | None = machines.scratch_disk
    if run.room and machines.is_this_one and _disk_of(drivers_folder) == _disk_of(Path(gettempdir())):
        room = max(0, run.room - run.total.size)
    stored = getattr(getattr(shape.config, "dtype", None), "itemsize", 4) * shape.parameters
    note = f"Each node also holds the model as it is downloaded: ~{readable(stored)}."
    return [*budgets, Budget("scratch_disk", "TMPDIR of the node with the most learners", staged, room, note)]


def _run_directory(recipe: Recipe, shape: Shape, device: str, measured: bool) -> Budget:
    """At its fullest: a new state is whole before the last one goes, and so is a new checkpoint."""
    checkpoint, state = checkpoint_bytes(shape, device), state_bytes(shape)
    checkpoints, states = _checkpoints(recipe), 4 if recipe.rolls_back else min(2, recipe.train.steps or 2)
    notes = []
    if checkpoints is None:
        notes.append("Each further checkpoint adds to it: with train.epochs, the data decides their number.")
    if recipe.rolls_back:
        notes.append("The checkpoints that a rollback abandons are kept too.")
    items = [
        Item(
            f"{counted(checkpoints or 1, 'checkpoint')} of {readable(checkpoint)}",
            (checkpoints or 1) * checkpoint,
        ),
        Item(f"{counted(states, 'state')} of {readable(state)}", states * state),
    ]
    room = _room_for_saves(recipe.out) if measured and isinstance(recipe.out, Path) else None
    return Budget("run_disk", "Disk of the run directory", items, room, " ".join(notes))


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


def _room_for_saves(out: Path) -> int:
    """Return the free space, with what a run that has begun holds already."""
    held = (
        sum(file.stat().st_size for file in out.rglob("*") if file.is_file())
        if (out / "run.json").exists()
        else 0
    )
    return shutil.disk_usage(_existing(out)).free + held


def _disk_of(path: Path) -> int:
    return _existing(path).stat().st_dev


def _existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())
