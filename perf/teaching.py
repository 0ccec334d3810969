"""What teaching keeps and costs.

python -m perf.teaching run --out DIR [--recipe NAME] [--methods bank lora finetune] [KEY=VALUE…]
python -m perf.teaching cost --skills-folder DIR
python -m perf.teaching router --skills-folder DIR --sentinel DIR [--prose FILE…]
"""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Annotated

import cyclopts
import psutil

from benchmarks.data.likelihood import read_sentinel
from benchmarks.data.problems import read_problems
from benchmarks.skills.catalogue import SKILLS, examples, panel
from cluster.jobs.teach.lessons import example_of
from cluster.recipes.files import load_recipe
from sampling.records.problem import Problem
from sampling.routing.router import Router

app = cyclopts.App(help=__doc__)
_MANY = cyclopts.Parameter(consume_multiple=True)
_RECIPE = "ten-skills-small"


@app.command
def run(
    *keys: str,
    out: Path,
    recipe: str = _RECIPE,
    methods: Annotated[tuple[str, ...], _MANY] = ("bank", "lora", "finetune"),
) -> None:
    """A recipe from start to exit. Memory is that of all its processes, shared pages counted once."""
    print("| Method | Before | At own ends | At the end | Lost | Minutes | Peak GB |\n" + "|---" * 7 + "|")
    for method in methods:
        command = ["teach", recipe, f"out={out / method}", f"teach.method={method}", *keys]
        start, peak = time.perf_counter(), 0
        job = psutil.Popen([sys.executable, "-m", "cluster", *command], stdout=subprocess.DEVNULL)
        while job.poll() is None:
            with suppress(psutil.Error):
                peak = max(
                    peak,
                    sum(process.memory_full_info().pss for process in (job, *job.children(recursive=True))),
                )
            time.sleep(2)
        if job.returncode:
            sys.exit(job.returncode)
        totals = json.loads((out / method / "report.json").read_text())["teaching"]["totals"]
        counts = [totals[key] for key in ("before", "own_end", "final", "lost_count")]
        minutes = (time.perf_counter() - start) / 60
        print(f"| {method} | {' | '.join(map(str, counts))} | {minutes:.0f} | {peak / 1e9:.1f} |", flush=True)


@app.command
def cost(*, skills_folder: Path | None = None, rows: int = 30) -> None:
    """The tenth lesson's updates, in turns on an empty bank and on one that has had the other nine."""
    import torch

    from cluster.jobs.teach.curriculum import continual_config
    from rl.continual.learner import ContinualLearner
    from sampling.models import ModelSource
    from sampling.prompts import PromptStyle

    recipe, device = load_recipe(_RECIPE), torch.device("cuda" if torch.cuda.is_available() else "cpu")
    first, tenth = (
        ContinualLearner(
            ModelSource(recipe.model), continual_config(recipe), PromptStyle(instruction=None), device
        )
        for _ in "12"
    )
    *earlier, last = (list(map(example_of, examples(name, rows, 0, skills_folder))) for name in SKILLS)
    for example in (example for lesson in earlier for example in lesson):
        tenth.learn(example)
    seconds: dict[ContinualLearner, list[float]] = {first: [], tenth: []}
    for place, example in enumerate(last):
        for pupil in (first, tenth)[:: (-1) ** place]:
            start = time.perf_counter()
            pupil.learn(example)
            seconds[pupil].append(time.perf_counter() - start)
    ratio = median(late / early for early, late in zip(*seconds.values(), strict=True))
    adapters = len(tenth.method.experts())
    print(f"An update takes {median(seconds[first]):.2f} s, and {ratio:.2f} times that beside {adapters}.")


@app.command
def router(
    *,
    skills_folder: Path | None = None,
    sentinel: str = "sentinel",
    prose: Annotated[tuple[str, ...], _MANY] = (),
) -> None:
    """With no model. Each `prose` file is a lesson of 400 rows with no instruction, and a panel of 100."""
    unrelated = read_sentinel(sentinel)
    print("| Lessons | Adapters | Latest notice | Panels to their own | Sentinel to the base | ms a prompt |")
    print("|---" * 6 + "|")
    for rows in (None, 30):
        lessons = [(examples(name, rows, 0, skills_folder), panel(name, skills_folder)) for name in SKILLS]
        _route(f"Ten skills, {rows or 'all'} rows", lessons, unrelated)
    for file in prose:
        problems = read_problems(file)
        _route(Path(file).name, [(problems[:400], problems[-100:])], unrelated)


def _route(title: str, lessons: list[tuple[list[Problem], list[Problem]]], unrelated: list[Problem]) -> None:
    router, lag, owners, start = Router(), 0, [], time.perf_counter()
    for rows, _ in lessons:
        turns = [router.observe(row.prompt) for row in rows]
        lag = max([lag, *(turn.prompts for turn in turns if turn)])
        owners.append(router.live)
    each = 1000 * (time.perf_counter() - start) / sum(len(rows) for rows, _ in lessons)
    routed_home = [
        router.route(r.prompt) == n for n, (_, rows) in zip(owners, lessons, strict=True) for r in rows
    ]
    base = sum(router.route(row.prompt) is None for row in unrelated)
    shares = f"{sum(routed_home):,} of {len(routed_home):,} | {base} of {len(unrelated)}"
    print(f"| {title} | {len(router.profiles)} | {lag} | {shares} | {each:.1f} |", flush=True)


if __name__ == "__main__":
    app()
