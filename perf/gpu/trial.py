"""What the parts share: a folder to work in, the commands, and a record of figures and failed checks."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from sampling.run.directory import RunDirectory
from sampling.run.files import write_whole


class Trial:
    """One part's run. Its record is on disk after each change, so it survives a crash or the deadline."""

    def __init__(self, folder: Path, overrides: Sequence[str]) -> None:
        self.folder, self.overrides = folder, overrides
        self.run = RunDirectory(folder / "run")
        self.on_gpu = torch.cuda.device_count() > 0
        self.failures: list[str] = []
        self._figures: dict[str, Any] = {}
        self.record(device=torch.cuda.get_device_name() if self.on_gpu else "cpu, at small size")

    def record(self, **figures: Any) -> None:
        self._figures |= figures
        result = {"failures": self.failures, **self._figures}
        write_whole(self.folder / "result.json", json.dumps(result).encode())

    def check(self, holds: bool, failure: str) -> None:
        """Note the `failure` unless the check `holds`, and go on either way."""
        if not holds:
            self.failures.append(failure)
            self.record()

    def train_command(self, recipe: dict[str, Any]) -> list[str]:
        (file := self.folder / "recipe.yaml").write_text(json.dumps(recipe))
        return self.command("train", file, f"out={self.run.path}")

    def command(self, *arguments: object) -> list[str]:
        """vLLM is asked for by name, so that no fallback can pass for it."""
        keys = ["rollout.engine=vllm", f"cluster.device={'cuda' if self.on_gpu else 'cpu'}", *self.overrides]
        return [sys.executable, "-m", "cluster", *map(str, arguments), *keys]

    def train(self, recipe: dict[str, Any]) -> None:
        """Run the recipe to its report."""
        subprocess.run(self.train_command(recipe), check=True)
        info = self.run.info() or {}
        self.record(engine=info["engine"], chosen=info["plan"]["chosen"])
        self.check((self.run.path / "report.html").is_file(), "The run wrote no report.")

    def write_rows(self, name: str, rows: Sequence[dict[str, Any]]) -> str:
        (file := self.folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return str(file)
