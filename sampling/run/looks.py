"""The guard's part of a run directory: its log, its samples, and what its rollbacks abandoned."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from sampling.records.errors import UsageError
from sampling.run.directory import RunDirectory
from sampling.run.files import write_whole
from sampling.run.logs import Line, json_lines, read_lines

Action = Literal["pass", "warn", "stop", "rollback"]

_STEP_FILES = ("checkpoints/step-*", "samples/*-step-*", "guard/*-step-*", "rollouts/step-*")


@dataclass(frozen=True)
class GuardCheck:
    """A line of guard.jsonl. `attempt` counts earlier rollbacks, and `good` is the last good checkpoint."""

    step: int
    attempt: int
    action: Action
    good: int
    level: float
    benchmarks: Mapping[str, Mapping[str, Any]]

    def sentence(self) -> str:
        figures = "; ".join(
            f"{name} {own['base']:.1%} → {own['accuracy']:.1%} (p = {own['p']:.2g})"
            for name, own in self.benchmarks.items()
            if own["regressed"] or self.action == "pass"
        )
        deeds = {
            "pass": "It passed.",
            "warn": "Training went on.",
            "stop": f"It stopped the run. The last good checkpoint is step {self.good}.",
            "rollback": f"It rolled the run back to step {self.good}.",
        }
        found = "saw" if self.action == "pass" else "found a regression:"
        return f"At step {self.step} the guard {found} {figures}. {deeds[self.action]}"


def _is_look(line: Line) -> bool:
    """Whether a line of guard.jsonl has just the fields of a `GuardCheck`, with values that make sense."""
    try:
        look = GuardCheck(**line)
        look.sentence()
    except (AttributeError, KeyError, TypeError, ValueError):
        return False
    return all(isinstance(number, int) for number in (look.step, look.attempt, look.good))


class GuardLog:
    def __init__(self, run: RunDirectory) -> None:
        self._run, self._file = run, run.path / "guard.jsonl"

    def looks(self) -> list[GuardCheck]:
        """A damaged line raises `UsageError`: it may be the one that stopped or rolled back the run."""
        lines, damaged = read_lines(self._file, _is_look, is_appended=False)
        if damaged:
            raise UsageError(
                f"Line {damaged[0]} of {self._file} is damaged. Restore the file, or mend that line."
            )
        return [GuardCheck(**line) for line in lines]

    def unfinished_rollback(self) -> GuardCheck | None:
        """The newest rollback, if it has been logged and run.json does not say that it was carried out."""
        rollbacks = [look for look in self.looks() if look.action == "rollback"]
        return rollbacks[-1] if (self._run.info() or {}).get("rollbacks", 0) < len(rollbacks) else None

    def add(self, look: GuardCheck) -> None:
        self._write([*self.looks(), look])

    def rollbacks(self) -> int:
        return sum(look.action == "rollback" for look in self.looks())

    def good(self) -> int:
        """The step of the newest checkpoint at or before the last look that passed."""
        return next((look.good for look in reversed(self.looks())), 0)

    def stopped(self) -> bool:
        return any(look.action == "stop" and look.step == self._run.last_step() for look in self.looks())

    def rewind(self) -> None:
        """Finish a rollback that has been logged, and drop whatever was done after the last save.

        A kill may fall anywhere: it is safe to call this again.
        """
        run, rollbacks = self._run, self.rollbacks()
        if rollback := self.unfinished_rollback():
            self._abandon(rollback)
            run.update_info(rollbacks=rollbacks)
        looks, step = self.looks(), run.saved_step()
        if looks:
            self._write([look for look in looks if look.step <= step or look.attempt < rollbacks])
        for file in self._after(step):
            if file.is_file():
                file.unlink()
        run.rewind(keep_state=self.good())

    def reset(self) -> None:
        """For a run that starts afresh, with another recipe."""
        self._file.unlink(missing_ok=True)
        for name in ("guard", "rolled-back"):
            shutil.rmtree(self._run.path / name, ignore_errors=True)
        self._run.update_info(rollbacks=0)

    def _abandon(self, look: GuardCheck) -> None:
        run, folder = self._run, self._run.path / "rolled-back" / str(look.attempt + 1)
        run.update_info(step=look.good, state_step=look.good)
        lines = [line for line in run.metrics() if line["step"] > look.good]
        if not (folder / "metrics.jsonl").exists():
            write_whole(folder / "metrics.jsonl", json_lines(lines))
        for own in self._after(look.good):
            (place := folder / own.relative_to(run.path)).parent.mkdir(exist_ok=True)
            if not place.exists():  # an upload that was cut off leaves both, and `rewind` drops this one
                own.rename(place)

    def _after(self, step: int) -> list[Path]:
        found = [
            (int(match[1]), own)
            for pattern in _STEP_FILES
            for own in self._run.path.glob(pattern)
            if (match := re.search(r"step-(\d+)(\.\w+)?$", own.name))
        ]
        return [own for number, own in sorted(found) if number > step]

    def _write(self, looks: list[GuardCheck]) -> None:
        write_whole(self._file, json_lines(map(asdict, looks)))
