"""The `eval` job: check everything, generate what is missing, and write the report."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cluster.jobs.evaluate.brokenarxiv import open_proving
from cluster.jobs.evaluate.judging import judge_proofs
from cluster.jobs.inputs import read_benchmarks
from cluster.jobs.prompt_inheritance import TrainingTask
from cluster.jobs.report import report_run
from cluster.jobs.resuming import check_out, locked_run, recording_status
from cluster.launch.session import ray_session
from cluster.recipes.schema import Recipe
from sampling.checkpoints.remote import fetch_samples
from sampling.checkpoints.saved import SavedModel, Source
from sampling.records.errors import UsageError
from sampling.records.problem import Problem
from sampling.run.directory import RunDirectory
from sampling.run.draws import SampleCache
from sampling.run.remote.copy import working_copy

if TYPE_CHECKING:
    from cluster.jobs.evaluator import Evaluation, Gaps
    from cluster.jobs.model_groups import CheckedModelGroup

_log = logging.getLogger(__name__)

Problems = Mapping[str, Sequence[Problem]]
Plan = tuple["CheckedModelGroup", list["Evaluation"], int]


def evaluate(
    sources: Sequence[Source],
    recipe: Recipe,
    out: Path | str,
    variants: Sequence[str] = (),
    task: TrainingTask | None = None,
) -> str:
    """Evaluate each source's base model and checkpoints on `recipe.eval`. Gives the report's summary.

    `variants` are those of the BrokenArXiv protocol to run as well. `task` is what the recipe's `prompt`
    section was written for, where that comes from a run.
    """
    with working_copy(out) as copy:
        return copy.shown(_evaluate(sources, recipe, RunDirectory(copy.path.resolve()), variants, task))


def _evaluate(
    sources: Sequence[Source],
    recipe: Recipe,
    run: RunDirectory,
    variants: Sequence[str],
    task: TrainingTask | None,
) -> str:
    check_out(run, kind="eval")
    if not recipe.eval.benchmarks:
        raise UsageError("There is nothing to evaluate on. Give files of problems or names with --data.")
    if recipe.judge and not variants:
        raise UsageError("Only a protocol has a use for a judge. Add --protocol brokenarxiv, or drop judge.")
    proving = open_proving(recipe, variants) if variants else None
    recipe, problems = (proving.recipe, proving.problems) if proving else (recipe, read_benchmarks(recipe))
    plans = _checked_plans(sources, recipe, problems, task)
    _announce(plans[0][1])
    for source in sources:
        fetch_samples(source)

    with locked_run(run, "eval"):
        run.update_info(
            kind="eval", name=run.name(), status="running", notes=proving.notes if proving else []
        )
        with recording_status(run):
            kept = SampleCache(run.path, [s.recipe_file.parent for s in sources if s.recipe_file])
            _make_room(sources, run, kept)
            _carry_out(plans, kept, recipe)
            if proving:
                judge_proofs(
                    proving, [own for own in kept.published if own.parent.name == "proofs"], run.path
                )
        return report_run(run, run.path)


def sample_sources(sources: Sequence[Source], recipe: Recipe, problems: Problems, kept: SampleCache) -> None:
    """The sampling alone, for a job that has another use for the samples."""
    _carry_out(_checked_plans(sources, recipe, problems), kept, recipe)


def _models(source: Source) -> list[SavedModel]:
    return [saved for saved in (source.base, *source.checkpoints) if saved]


def _make_room(sources: Sequence[Source], run: RunDirectory, kept: SampleCache) -> None:
    """Earlier commands' runs stay in the report, after these, unless they would be mistaken for them."""
    before, now = (run.info() or {}).get("origins", {}), {source.name: source.origin for source in sources}
    others = kept.retire(
        {source.name: {saved.step: saved.digest for saved in _models(source)} for source in sources},
        moved=[name for name, origin in now.items() if before.get(name, origin) != origin],
    )
    run.update_info(runs=list(dict.fromkeys([*now, *others])), origins=before | now)


def _announce(evaluations: Sequence["Evaluation"]) -> None:
    from cluster.jobs.announcements import announce_benchmarks

    benchmarks = {evaluation.benchmark.name: evaluation.benchmark for evaluation in evaluations}
    announce_benchmarks({"Benchmark": list(benchmarks.values())})


def _checked_plans(
    sources: Sequence[Source], recipe: Recipe, problems: Problems, task: TrainingTask | None = None
) -> list[Plan]:
    models = [(source.name, saved) for source in sources for saved in _models(source)]
    _log.info("Checking %d model(s)…", len(models))
    from cluster.jobs.model_groups import check_model_groups

    lineups = check_model_groups([saved for _, saved in models], recipe)
    return [(lineup, *_plan(lineup, models, problems, recipe, task)) for lineup in lineups]


def _carry_out(plans: Sequence[Plan], kept: SampleCache, recipe: Recipe) -> None:
    work = []
    for lineup, evaluations, max_tokens in plans:
        gaps = {evaluation: evaluation.missing(kept) for evaluation in evaluations}
        for whole in [evaluation for evaluation, own in gaps.items() if not own]:
            whole.publish(kept)
            del gaps[whole]
        work += [(lineup, gaps, max_tokens)] if gaps else []
    _generate(work, kept, recipe)


def _plan(
    lineup: "CheckedModelGroup",
    models: Sequence[tuple[str, SavedModel]],
    problems: Problems,
    recipe: Recipe,
    task: TrainingTask | None,
) -> tuple[list["Evaluation"], int]:
    """A model's benchmarks come together, so that it is loaded once. Rivals share a base model's draws."""
    from cluster.jobs.evaluator import Evaluation
    from cluster.jobs.prompts import prepare_benchmarks

    benchmarks, max_tokens = prepare_benchmarks(recipe, problems, lineup.tokenizer, lineup.config, task)
    names: dict[tuple[int, str], list[tuple[str, str]]] = {}
    distinct = {(saved.step, saved.digest): saved for _, saved in models}
    for run, saved in models:
        if saved.members[-1].digest in lineup.kin.models:
            names.setdefault((saved.step, saved.digest), []).append((run, saved.name))
    evaluations = [
        Evaluation(own, distinct[key], named) for key, named in names.items() for own in benchmarks
    ]
    return evaluations, max_tokens


def _generate(
    work: Sequence[tuple["CheckedModelGroup", "Gaps", int]], kept: SampleCache, recipe: Recipe
) -> None:
    total = sum(len(samples) for _, gaps, _ in work for own in gaps.values() for _, samples in own)
    _log.info("Generating %s samples…" if total else "Generating %s samples: all were there.", f"{total:,}")
    if not total:
        return
    from actors.engine_pool import Engines
    from cluster.jobs.engines import launch_fleet
    from cluster.jobs.evaluator import fill
    from cluster.jobs.progress import counting

    with counting("samples", total) as drawn, ray_session():
        for lineup, gaps, max_tokens in work:  # one architecture at a time, on all the devices
            with launch_fleet(recipe, [lineup], [max_tokens]) as fleet:
                asyncio.run(fill(gaps, kept, Engines(fleet.teams, pin=False).draw, fleet.window, drawn))
