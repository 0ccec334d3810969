"""The checkpoint store: the one actor that touches the run directory, so that no disk need be shared."""

from collections.abc import Callable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import ray

from benchmarks.evaluation import completion_columns, grade_columns
from sampling.records.checkpoint import Checkpoint
from sampling.records.rollout import Rollout
from sampling.records.run import Part, RunDirectory, Shelf

_CHUNK_BYTES = 64 << 20


class CheckpointStore:
    def __init__(self, path: Path) -> None:
        self._run = RunDirectory(path)

    def append(self, part: Part, step: int, name: str, chunk: np.ndarray) -> None:
        """Add to a file of a folder that is not yet committed."""
        file = self._run.staging(part, step) / name
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("ab") as opened:
            opened.write(chunk.data)

    def commit(self, checkpoint: Checkpoint, keep_state: int) -> None:
        self._run.publish("state", checkpoint.step)
        self._run.publish("checkpoints", checkpoint.step, digest=checkpoint.digest, parent=checkpoint.parent)
        self._run.commit(checkpoint.step, keep_state)

    def publish(self, part: Part, step: int) -> None:
        self._run.publish(part, step)

    def sizes(self, part: Part, step: int) -> dict[str, int]:
        return {name: file.stat().st_size for name, file in _files(self._run.folder(part, step)).items()}

    def read(self, part: Part, step: int, name: str, offset: int) -> np.ndarray:
        return _chunk(self._run.folder(part, step) / name, offset)

    def log(self, line: Mapping[str, Any]) -> None:
        self._run.append_metrics(line)

    def write_samples(self, benchmark: str, step: int, table: pa.Table, shelf: Shelf) -> None:
        self._run.write_samples(benchmark, step, table, shelf)

    def write_rollouts(self, step: int, *shards: list[Rollout]) -> None:
        rows = (
            {
                "id": rollout.prompt.problem.id,
                "prompt": rollout.prompt.text,
                "gold": rollout.prompt.problem.gold,
            }
            | completion_columns(completion)
            | grade_columns(grade)
            for rollout in chain(*shards)
            for completion, grade in zip(rollout.completions, rollout.grades, strict=True)
        )
        self._run.write_rollouts(step, rows)


def upload(store: ray.actor.ActorHandle, folder: Path, part: Part, step: int) -> None:
    """Stage a local folder's files in the store."""
    for name, file in _files(folder).items():
        for offset in range(0, file.stat().st_size or 1, _CHUNK_BYTES):
            ray.get(store.append.remote(part, step, name, _chunk(file, offset)))


def download(
    store: ray.actor.ActorHandle, part: Part, step: int, folder: Path, wanted: Callable[[str], bool] = bool
) -> None:
    """Copy a committed folder's files, or those whose names are `wanted`, into a local folder."""
    for name, size in ray.get(store.sizes.remote(part, step)).items():
        if wanted(name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("wb") as file:
                for offset in range(0, size, _CHUNK_BYTES):
                    file.write(ray.get(store.read.remote(part, step, name, offset)).data)


def _files(folder: Path) -> dict[str, Path]:
    return {str(file.relative_to(folder)): file for file in folder.rglob("*") if file.is_file()}


def _chunk(file: Path, offset: int) -> np.ndarray:
    return np.fromfile(file, dtype=np.uint8, count=_CHUNK_BYTES, offset=offset)
