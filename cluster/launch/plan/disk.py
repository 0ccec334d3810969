"""The disk that a run needs. Samples, metrics and reports are small beside these, and are left out."""

import shutil
from pathlib import Path
from tempfile import gettempdir

from cluster.launch.placement import counted
from cluster.launch.plan.budget import Budget, BudgetItem, format_bytes
from cluster.launch.plan.learner import ELEMENT_BYTES
from cluster.launch.plan.machines import Machines
from cluster.launch.plan.shape import ModelShape
from cluster.recipes.schema import Recipe

# fp32 weights and Adam's two moments.
_STATE_BYTES_PER_PARAMETER = 12


def checkpoint_bytes(shape: ModelShape, device: str) -> int:
    """Return the size of one checkpoint: the trained weights, in the precision that the device trains in."""
    return ELEMENT_BYTES[device] * shape.trained


def state_bytes(shape: ModelShape) -> int:
    """Return the size of one saved training state, over all ranks."""
    return _STATE_BYTES_PER_PARAMETER * shape.trained


def disk_budgets(
    recipe: Recipe, shape: ModelShape, device: str, node_share: float, machines: Machines
) -> list[Budget]:
    """Return the budgets of the run directory and of the temporary folders that each save passes through.

    `node_share` is the largest fraction of the learner's ranks that one node has.
    """
    temp_folder, checkpoint = Path(gettempdir()), BudgetItem("a checkpoint", checkpoint_bytes(shape, device))
    run_directory = _run_directory_budget(recipe, shape, device, machines.are_measured)
    budgets, on_driver, driver_folder = [run_directory], run_directory, Path(recipe.out)
    if isinstance(recipe.out, str):  # a URL, to which each save is uploaded from a working copy
        _, states = run_directory.items
        free = shutil.disk_usage(temp_folder).free if machines.are_measured else None
        on_driver = Budget("driver_disk", "TMPDIR of the driver's node", [states, checkpoint], free)
        driver_folder = temp_folder
        budgets.append(on_driver)

    room: float | None = machines.scratch_disk
    if on_driver.room and machines.is_this_one and _disk_of(driver_folder) == _disk_of(temp_folder):
        room = max(0, on_driver.room - on_driver.total.size)
    staged = [BudgetItem("its ranks' part of a state", state_bytes(shape) * node_share), checkpoint]
    download = getattr(getattr(shape.config, "dtype", None), "itemsize", 4) * shape.parameters
    note = f"Each node also holds the model as it is downloaded: ~{format_bytes(download)}."
    return [*budgets, Budget("scratch_disk", "TMPDIR of the node with the most learners", staged, room, note)]


def _run_directory_budget(recipe: Recipe, shape: ModelShape, device: str, is_measured: bool) -> Budget:
    """Return the run directory at its fullest: a new save is complete before an old one is deleted."""
    checkpoint, state = checkpoint_bytes(shape, device), state_bytes(shape)
    checkpoints = _most_checkpoints(recipe)
    states = 4 if recipe.rolls_back else min(2, recipe.train.steps or 2)
    notes = []
    if checkpoints is None:
        checkpoints = 1
        notes.append("Each further checkpoint adds to it: with train.epochs, the data decides their number.")
    if recipe.rolls_back:
        notes.append("The checkpoints that a rollback abandons are kept too.")
    items = [
        BudgetItem(
            f"{counted(checkpoints, 'checkpoint')} of {format_bytes(checkpoint)}", checkpoints * checkpoint
        ),
        BudgetItem(f"{counted(states, 'state')} of {format_bytes(state)}", states * state),
    ]
    room = _room_for_saves(recipe.out) if is_measured and isinstance(recipe.out, Path) else None
    return Budget("run_disk", "Disk of the run directory", items, room, " ".join(notes))


def _most_checkpoints(recipe: Recipe) -> int | None:
    """Return the most checkpoints on disk at once, or None if that depends on the size of the data."""
    config, steps = recipe.checkpoints, recipe.train.steps
    if steps is None and recipe.data.sample:
        steps = recipe.train.steps_over(recipe.data.sample)
    written = None
    if steps:
        written = len(config.steps(steps))
    elif not config.every:
        written = config.count or config.DEFAULT_COUNT
    if config.keep is None:
        return written
    # Beside those to keep: the best, the guard's last good one, and a new one that is not yet evaluated.
    retained = config.keep + bool(config.best) + bool(recipe.guard) + 1
    return min(retained, written or retained)


def _room_for_saves(out: Path) -> int:
    """Return the free space at `out`, plus what a run that has already begun there takes."""
    room = shutil.disk_usage(_nearest_existing(out)).free
    if (out / "run.json").exists():
        room += sum(file.stat().st_size for file in out.rglob("*") if file.is_file())
    return room


def _disk_of(path: Path) -> int:
    return _nearest_existing(path).stat().st_dev


def _nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())
