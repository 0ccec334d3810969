"""The run directory, format 1. Only this package knows its layout.

A folder is filled under a hidden name and then renamed, so it is either whole or absent.
"""

import json
import os
import shutil
import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq

from sampling.records.credentials import hide_secrets
from sampling.records.errors import UsageError
from sampling.run.checkpoint import Checkpoint
from sampling.run.files import write_whole
from sampling.run.logs import Log, json_lines, read_log, rewrite_log
from sampling.run.manifest import MANIFEST, damaged, read_manifest
from sampling.run.samples import SCHEMA, TEXTS, write_samples

FORMAT = 1

Part = Literal["checkpoints", "state"]
# The guard also looks between checkpoints, so its samples are kept out of the temporal pool.
SampleDir = Literal["samples", "guard"]

INFO = "run.json"
# In the order in which they are uploaded: what is moved must arrive before it leaves its old place.
OUR_NAMES = (
    "recipe.yaml",
    "guard.jsonl",
    "rolled-back",
    "metrics.jsonl",
    "panel-losses.jsonl",
    "cross-lesson.jsonl",
    "lessons",
    "earlier",
    "proofs",
    "judge",
    "samples",
    "pending",
    "guard",
    "rollouts",
    "teacher",
    "replay",
    "tensorboard",
    "state",
    "checkpoints",
    "report.json",
    "report.md",
    "report.html",
    INFO,
)
# A run only adds files of new names to these.
_SHARED_NAMES = ("earlier", "pending", "tensorboard")
_INFO_TYPES = {
    **dict.fromkeys(("step", "state_step", "rollbacks", "rows"), int),
    **dict.fromkeys(("notes", "lessons", "lineage", "runs"), list),
    **dict.fromkeys(("data", "origins", "base_files"), dict),
    **dict.fromkeys(("name", "base_digest"), str),
}
_BASE_KEYS = ("base_digest", "base_files", "base_commit", "device", "kind")
_UPDATING = threading.Lock()


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.recipe_file = path / "recipe.yaml"
        self.lock_file = path / ".lock"

    def info(self) -> dict[str, Any] | None:
        """What run.json says, or None where no run has begun."""
        file = self.path / INFO
        if not file.exists():
            return None
        try:
            info = json.loads(file.read_bytes())
            readable = info["format"] <= FORMAT
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{file} does not describe a retainrl run. Choose another folder.") from error
        if not readable:
            raise UsageError(f"{self.path} is a run of format {info['format']}. Upgrade retainrl to open it.")
        if wrong := [
            key for key, kind in _INFO_TYPES.items() if key in info and not isinstance(info[key], kind)
        ]:
            raise UsageError(
                f"{file} is damaged: its {wrong[0]} is of the wrong type. Restore it from a backup."
            )
        return info

    def name(self) -> str:
        """The `run` column of its samples. It stays the same if the folder is renamed."""
        return (self.info() or {}).get("name", self.path.name)

    def update_info(self, **changes: Any) -> None:
        with _UPDATING:
            info = {"format": FORMAT, **(self.info() or {}), **changes}
            if "notes" in info:  # they name the files of problems, which may be at URLs
                info["notes"] = list(map(hide_secrets, info["notes"]))
            write_whole(self.path / INFO, json.dumps(info, indent=2).encode() + b"\n")

    def foreign_files(self) -> list[str]:
        """What a new run would overwrite in a folder that is not a run."""
        ours = (name for name in OUR_NAMES if name not in _SHARED_NAMES)
        return [] if self.info() else [name for name in ours if (self.path / name).exists()]

    def metrics(self, log: Log = "metrics") -> list[dict[str, Any]]:
        return read_log(self.path / f"{log}.jsonl", log)

    def append_metrics(self, line: Mapping[str, Any], log: Log = "metrics") -> None:
        with (self.path / f"{log}.jsonl").open("ab") as file:
            file.write(json_lines([line]))

    def checkpoints(self) -> list[Checkpoint]:
        """The committed checkpoints, oldest first, without the base model."""
        checkpoints = []
        for folder in filter(Path.is_dir, self.path.glob("checkpoints/step-*")):
            if manifest := read_manifest(folder):
                if not (isinstance(manifest.get("step"), int) and manifest.keys() >= {"digest", "parent"}):
                    raise damaged(folder / MANIFEST)
                checkpoints.append(Checkpoint(manifest["step"], manifest["digest"], manifest["parent"]))
        return sorted(checkpoints, key=lambda checkpoint: checkpoint.step)

    def state_steps(self) -> list[int]:
        """The steps of the states that have been written whole, oldest first, committed or not."""
        numbers = (
            file.parent.name.removeprefix("step-") for file in self.path.glob(f"state/step-*/{MANIFEST}")
        )
        return sorted(int(number) for number in numbers if number.isdecimal())

    def lineage(self) -> list[dict[str, Any]]:
        """Every checkpoint that a taught run has made, oldest first, even if it has been deleted."""
        return (self.info() or {}).get("lineage", [])

    def last_step(self) -> int:
        """That of the newest checkpoint."""
        return max((checkpoint.step for checkpoint in self.checkpoints()), default=0)

    def saved_step(self) -> int:
        """That of the newest state, from which the run goes on. What is of a later step does not count."""
        info = self.info() or {}
        return info.get("state_step", info.get("step", self.last_step()))

    def folder(self, part: Part, step: int) -> Path:
        return self.path / part / f"step-{step}"

    def lesson_folder(self, name: str) -> Path:
        """For its facts and questions."""
        return self.path / "lessons" / name

    def staging(self, part: Part, step: int, token: str = "") -> Path:
        """Where a folder is filled. With its own `token`, a save is safe from a dead one's late writes."""
        return self.path / part / f".step-{step}{token}.partial"

    def publish(self, part: Part, step: int, token: str = "", **manifest: Any) -> None:
        staged, info = self.staging(part, step, token), self.info() or {}
        if part == "checkpoints" and "base_files" in info:  # so that a copy of an adapter knows its base
            manifest["base"] = {key: info[key] for key in _BASE_KEYS if key in info}
        write_whole(staged / MANIFEST, json.dumps({"step": step} | manifest, indent=2).encode() + b"\n")
        for file in filter(Path.is_file, staged.rglob("*")):
            with file.open("rb") as written:
                os.fsync(written.fileno())
        staged.rename(self.folder(part, step))

    def commit(self, step: int, keep_state: int | None = None) -> None:
        """Make the step's published folders count, and only then drop the older state.

        A run that may roll back keeps the state of step `keep_state`, and that of its newest checkpoint.
        """
        newest = self.last_step()
        self.update_info(step=newest, state_step=step)
        self._drop_state_except(step, *(() if keep_state is None else (keep_state, newest)))

    def discard(self, part: Part, step: int) -> None:
        if self.folder(part, step).exists():
            shutil.rmtree(self.folder(part, step).rename(self.staging(part, step, "-old")))

    def drop_staged(self) -> None:
        for partial in list(self.path.glob("*/.step-*.partial")):
            shutil.rmtree(partial, ignore_errors=True)

    def rewind(self, keep_state: int = 0) -> None:
        """Drop what an interrupted run did after it last saved its state."""
        step = self.saved_step()
        self.drop_staged()
        for checkpoint in self.checkpoints():
            if checkpoint.step > step:
                self.discard("checkpoints", checkpoint.step)
        self._drop_state_except(step, keep_state, self.last_step())
        self.keep_metrics(lambda line: line["step"] <= step)

    def keep_metrics(self, wanted: Callable[[dict[str, Any]], bool], log: Log = "metrics") -> None:
        rewrite_log(self.path / f"{log}.jsonl", log, wanted)

    def samples_file(self, benchmark: str, step: int, shelf: SampleDir = "samples") -> Path:
        return self.path / shelf / f"{benchmark}-step-{step}.parquet"

    def write_samples(self, benchmark: str, step: int, table: pa.Table, shelf: SampleDir = "samples") -> None:
        write_samples(self.samples_file(benchmark, step, shelf), table)

    def write_rollouts(self, step: int, rows: Iterable[Mapping[str, Any]]) -> None:
        write_whole(self.path / "rollouts" / f"step-{step}.jsonl", json_lines(rows))

    def sample_files(self) -> list[Path]:
        return sorted(self.path.glob("samples/*.parquet"))

    def samples(self, texts: bool = True) -> pa.Table:
        columns = [name for name in SCHEMA.names if texts or name not in TEXTS]
        files = list(map(str, self.sample_files()))
        if not files:
            return SCHEMA.empty_table()
        return pq.read_table(files, columns=columns, schema=SCHEMA, page_checksum_verification=True)

    def drop_samples(self, stale: Callable[[str, int], bool] | None = None) -> None:
        """All of them, or those whose benchmark and step are `stale`."""
        for file in self.sample_files():
            name, _, step = file.stem.rpartition("-step-")
            if stale is None or (step.isdecimal() and stale(name, int(step))):
                file.unlink()

    def _drop_state_except(self, *steps: int) -> None:
        for folder in list(self.path.glob("state/step-*")):
            if (number := folder.name.removeprefix("step-")).isdecimal() and int(number) not in steps:
                self.discard("state", int(number))
