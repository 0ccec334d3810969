"""Reading a recipe's problems. No model library is imported, so a mistake here is reported at once."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.data.overlap import shared_prompts
from benchmarks.data.problems import first_problems, read_problems
from cluster.recipes.schema import BenchmarkSource, Recipe
from sampling.records.errors import UsageError
from sampling.records.problem import Problem


@dataclass(frozen=True)
class Inputs:
    """`chat_template` is `auto`, a template's text or None."""

    train: Sequence[Problem]
    benchmarks: Mapping[str, Sequence[Problem]]
    chat_template: str | None

    def digests(self) -> dict[str, str]:
        """By recipe key. They cover what was understood, so a file may move or be saved another way."""
        sets = {"data.train": self.train} | {
            f"eval.benchmarks.{n}": own for n, own in self.benchmarks.items()
        }
        contents: dict[str, object] = {
            key: [(p.id, p.prompt, p.gold, p.grader, p.group, p.pair) for p in own]
            for key, own in sets.items()
        }
        contents["prompt.chat_template"] = self.chat_template
        return {
            key: hashlib.sha256(json.dumps(own, default=vars).encode()).hexdigest()
            for key, own in contents.items()
        }

    def leaks(self) -> list[str]:
        return [
            f"{name}: {len(shared)} of its {len(problems)} problems are also in data.train (the first has id "
            f"{shared[0].id}), so its figures overstate what was learned. Remove them from one side."
            for name, problems in self.benchmarks.items()
            if (shared := shared_prompts(self.train, problems))
        ]


def read_inputs(recipe: Recipe) -> Inputs:
    train = [
        # Groups of different files may have the same name.
        replace(problem, group=f"{number}:{problem.group}")
        for number, source in enumerate(recipe.data.train)
        for problem in _read(source, recipe.data.grader, recipe.data.columns, "data.train")
    ]
    benchmarks = {name: _benchmark(name, own, recipe) for name, own in recipe.eval.benchmarks.items()}
    return Inputs(train, benchmarks, _chat_template(recipe.prompt.chat_template))


def _benchmark(name: str, source: BenchmarkSource, recipe: Recipe) -> list[Problem]:
    columns = recipe.data.columns if source.columns is None else source.columns
    problems = _read(source.data, source.grader, columns, f"eval.benchmarks.{name}")
    return first_problems(problems, source.limit or recipe.eval.limit)


def _read(source: str, grader: str, columns: Mapping[Any, str], key: str) -> list[Problem]:
    split, prefix = ("train", "data.") if key == "data.train" else ("test", f"{key}.")
    try:
        return read_problems(source, grader, columns, split=split, prefix=prefix)
    except UsageError as error:
        raise UsageError(f"In {key}: {error}") from error


def _chat_template(setting: str | None) -> str | None:
    if setting is None or setting == "auto":
        return setting
    try:
        return Path(setting).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(
            f"Cannot read prompt.chat_template: {error}. Give a Jinja file, auto or null."
        ) from error
