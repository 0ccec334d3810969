"""Checking that the local files which a run names as its benchmarks are the ones that it was evaluated on.

Their rows go into the samples and the report. A stranger's recipe could otherwise name any private file.
"""

import shlex
from collections.abc import Sequence
from pathlib import Path

from benchmarks.data.sources import is_local
from cluster.jobs.inputs import problems_digest, read_benchmark
from cluster.jobs.legacy_runs import with_original_rules
from cluster.recipes.files import apply_overrides, saved_recipe
from cluster.recipes.schema import Recipe
from sampling.checkpoints.remote import fetch_samples
from sampling.checkpoints.saved import Source
from sampling.records.errors import UsageError
from sampling.records.problem import Problem
from sampling.run.directory import RunDirectory
from sampling.run.samples import read_samples


def check_run_benchmarks(source: Source, recipe: Recipe, overrides: Sequence[str]) -> None:
    """Refuse a benchmark that `recipe` inherited from the run, if it is a file that the run does not know."""
    assert source.recipe_file
    run = RunDirectory(source.recipe_file.parent)
    given = (apply_overrides({}, overrides).get("eval") or {}).get("benchmarks", {})
    for name, benchmark in recipe.eval.benchmarks.items():
        if "data" in given.get(name, {}) or not (
            is_local(benchmark.data) or benchmark.data.startswith("file:")
        ):
            continue
        file = Path(benchmark.data.removeprefix("file://"))
        if file.resolve().is_relative_to(run.path.resolve()) or _knows_file(run, source, name):
            continue
        raise UsageError(
            f"{run.recipe_file} names {file} as a benchmark. The run was not evaluated on what it "
            "holds, and may be somebody else's. Give your problems with --data, or to use that file add "
            + shlex.quote(f"eval.benchmarks.{name}.data={file}")
        )


def _knows_file(run: RunDirectory, source: Source, name: str) -> bool:
    """Whether the run recorded this file's digest or, if it was edited since, sampled one of its problems."""
    saved, key = with_original_rules(saved_recipe(run.recipe_file)), f"eval.benchmarks.{name}"
    problems = read_benchmark(key, saved.eval.benchmarks[name], saved)
    if problems_digest(problems) == (run.info() or {}).get("data", {}).get(key):
        return True
    fetch_samples(source)
    files = [file for file in run.sample_files() if file.stem.rpartition("-step-")[0] == name]
    rows = read_samples(files[0], ["prompt", "gold"]).to_pylist() if files else []
    prompts: dict[str | None, set[str]] = {}
    for row in rows:
        prompts.setdefault(row["gold"], set()).add(row["prompt"] or "")
    return any(
        _question(problem) in prompt for problem in problems for prompt in prompts.get(problem.gold, ())
    )


def _question(problem: Problem) -> str:
    if isinstance(problem.prompt, str):
        return problem.prompt
    return max((message.content for message in problem.prompt), key=len)
