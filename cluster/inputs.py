"""Reading a recipe's problems. No model library is imported, so a mistake here is reported at once."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.data.checks.faults import questions_as_claims
from benchmarks.data.problems import first_problems, read_problems, read_source
from cluster.recipes.schema import BenchmarkSource, Recipe
from sampling.records.errors import UsageError
from sampling.records.problem import Problem


@dataclass(frozen=True)
class Inputs:
    """`chat_template` is `auto`, a template's text or None."""

    train: Sequence[Problem]
    benchmarks: Mapping[str, Sequence[Problem]]
    chat_template: str | None
    doubts: Sequence[str] = ()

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

    def notes(self) -> list[str]:
        """What `data check` would find, as warnings. Long prompts are counted where they are tokenised."""
        from benchmarks.data.checks.training import training_notes

        as_read = [replace(problem, group=problem.group.partition(":")[2]) for problem in self.train]
        return [*self.doubts, *training_notes(as_read, self.benchmarks)]


def read_inputs(recipe: Recipe) -> Inputs:
    """Refuses what would waste the run: unusable rows, and questions that are labelled as true claims."""
    train, doubts = [], []
    for number, source in enumerate(recipe.data.train):
        with _blaming("data.train"):
            reading = read_source(
                source, recipe.data.grader, recipe.data.columns, split="train", prefix="data."
            )
            # Groups of different files may have the same name.
            train += [replace(problem, group=f"{number}:{problem.group}") for problem in reading.usable()]
            if questions := questions_as_claims(reading):
                finding, too_many = questions
                if too_many:
                    raise UsageError(finding.message)
                doubts.append(finding.message)
    return Inputs(train, read_benchmarks(recipe), read_chat_template(recipe.prompt.chat_template), doubts)


def read_benchmarks(recipe: Recipe) -> dict[str, list[Problem]]:
    return {name: _benchmark(name, own, recipe) for name, own in recipe.eval.benchmarks.items()}


def _benchmark(name: str, source: BenchmarkSource, recipe: Recipe) -> list[Problem]:
    key = f"eval.benchmarks.{name}"
    columns = recipe.data.columns if source.columns is None else source.columns
    with _blaming(key):
        problems = read_problems(source.data, source.grader, columns, prefix=f"{key}.")
    return first_problems(problems, source.limit or recipe.eval.limit)


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"In {key}: {error}") from error


def read_chat_template(setting: str | None) -> str | None:
    if setting is None or setting == "auto":
        return setting
    try:
        return Path(setting).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(
            f"Cannot read prompt.chat_template: {error}. Give a Jinja file, auto or null."
        ) from error
