"""Copying the metrics to TensorBoard and Weights & Biases.

Each tracker works in a thread of its own, so one that fails or hangs never holds up a run.
"""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

from cluster.recipes.files import saved_form
from cluster.recipes.schema import Recipe
from sampling.run.directory import RunDirectory
from sampling.run.remote.working_copy import WorkingCopy
from sampling.seeds import derive_seed

_log = logging.getLogger(__name__)

Point = tuple[int, dict[str, float]]
Recorder = Callable[[int, Mapping[str, Any]], None]

_SECONDS_TO_FINISH = 20


@contextmanager
def tracking(recipe: Recipe, copy: WorkingCopy) -> Iterator[Recorder]:
    """Start the recipe's trackers, and give a function that sends them a step and its figures."""
    wanted = {_tensorboard: recipe.track.tensorboard, _wandb: recipe.track.wandb is not None}
    queues: list[SimpleQueue[Point | None]] = []
    threads = []
    for tracker in filter(wanted.get, wanted):
        queues.append(SimpleQueue())
        arguments = tracker, recipe, copy, iter(queues[-1].get, None)
        threads.append(threading.Thread(target=_feed, args=arguments, name=tracker.__name__[1:], daemon=True))
        threads[-1].start()

    def record(step: int, figures: Mapping[str, Any]) -> None:
        for queue in queues:
            queue.put((step, dict(_numbers(figures))))

    try:
        yield record
    finally:
        for queue, thread in zip(queues, threads, strict=True):
            queue.put(None)
            thread.join(_SECONDS_TO_FINISH)
            if thread.is_alive():
                _log.warning("%s is not answering. The run's own metrics.jsonl is whole.", thread.name)


def _feed(tracker: Callable[..., None], recipe: Recipe, copy: WorkingCopy, points: Iterable[Point]) -> None:
    try:
        tracker(recipe, copy, points)
    except Exception as error:  # each library has errors of its own, and none may end the run
        _log.warning("The run goes on without %s, which failed: %s", threading.current_thread().name, error)


def _tensorboard(_: Recipe, copy: WorkingCopy, points: Iterable[Point]) -> None:
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(copy.path / "tensorboard") as writer:
        for step, figures in points:
            for name, value in figures.items():
                writer.add_scalar(name, value, step)
            writer.flush()


def _wandb(recipe: Recipe, copy: WorkingCopy, points: Iterable[Point]) -> None:
    import wandb

    run, out = RunDirectory(copy.path), copy.shown(str(copy.path))
    ours: dict[str, Any] = {
        "project": "retainrl",
        "name": run.name(),
        "id": f"{derive_seed(recipe.seed, out, (run.info() or {}).get('started', '')):x}",
        "resume": "allow",
        "dir": str(run.path),
        "config": {key: value for key, value in saved_form(recipe).items() if key != "track"} | {"out": out},
    }
    arguments = ours | (recipe.track.wandb or {})
    arguments["settings"] = {"console": "off", "silent": True} | arguments.get("settings", {})
    with wandb.init(**arguments) as remote:
        # Its own step may only rise, and ours goes back after a resume or a rollback.
        remote.define_metric("*", step_metric="step")
        for step, figures in points:
            remote.log({"step": step} | figures)


def _numbers(figures: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in figures.items():
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{name}/")
        elif isinstance(value, int | float) and name != "step":
            yield prefix + name, float(value)
