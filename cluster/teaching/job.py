"""The `teach` job: check everything, teach on Ray, and write the report."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from operator import attrgetter

from benchmarks.data.sources import SENTINEL
from cluster.inputs import content_digest, read_benchmarks, read_chat_template
from cluster.job import naming_a_full_disk
from cluster.recipes.schema import Recipe
from cluster.recipes.teaching import TeachRecipe
from cluster.reporting import report_run
from cluster.resuming import (
    check_out,
    differences,
    record_start,
    recording_status,
    refuse_changes,
    sole_writer,
)
from cluster.runtime import is_embedded
from cluster.teaching.lessons import Material, read_lessons
from sampling.records.errors import UsageError
from sampling.records.remote.copy import WorkingCopy, working_copy
from sampling.records.run import RunDirectory
from sampling.sources.downloads import downloading

_log = logging.getLogger(__name__)

_UNUSED_KEYS = (
    *("data.train", "data.sample", "data.reply"),
    *("checkpoints.count", "checkpoints.every", "checkpoints.best"),
    *("cluster.learners", "cluster.rollout_workers", "cluster.evaluators", "cluster.tensor_parallel"),
)


def teach(recipe: Recipe) -> str:
    """Teach the recipe's lessons, from wherever `recipe.out` left off. Gives the report's summary.

    A mistake in the recipe, its files or its model raises `UsageError` before Ray starts.
    """
    if not isinstance(recipe, TeachRecipe):
        raise UsageError(
            "This recipe has no lessons. `retainrl recipes ten-skills-small` prints one that has."
        )
    if conflicts := list(_conflicts(recipe)):
        raise UsageError("\n".join(conflicts))
    with naming_a_full_disk(), downloading(), working_copy(recipe.out) as copy:
        return copy.shown(_teach(recipe.model_copy(update={"out": copy.path}), copy))


def _teach(recipe: TeachRecipe, copy: WorkingCopy) -> str:
    run = RunDirectory(copy.path)
    check_out(run, kind="teach")
    lessons, others = read_lessons(recipe), read_benchmarks(recipe)
    digests = {
        f"eval.benchmarks.{name}": content_digest([(p.id, p.prompt, p.gold) for p in own])
        for name, own in others.items()
    }
    digests["prompt.chat_template"] = content_digest(read_chat_template(recipe.prompt.chat_template))
    # The rollout section says only how answers are generated, and each panel has its own limit.
    changes = [own for own in differences(run, recipe, digests) if not own.startswith("rollout.")]
    changes += _other_lessons(run, lessons)
    refuse_changes(run, changes, "teach")
    if not changes and _is_finished(run, recipe):
        _log.info("%s has had all its lessons.", copy.url or run.path)
        return report_run(run, run.path)

    if (step := run.saved_step()) and not run.folder("state", step).is_dir():
        raise UsageError(
            f"{run.path} cannot go on without {run.folder('state', step)}. Restore it, or choose another out."
        )

    _log.info("Checking %s and the lessons…", recipe.model)
    from cluster.model_check import download_weights
    from cluster.teaching.course import prepare, teaching_of
    from sampling.engines.choice import check_engine

    check_engine(recipe.rollout.engine)
    course = prepare(recipe, lessons, others)
    for note in course.notes:
        _log.warning(note)
    if is_embedded():
        download_weights(course.model)
    spans = [
        {"name": own.name, "skill": own.skill, "start": start, "end": end, "digest": read.digest}
        for read, (own, start, end) in zip(lessons, course.spans, strict=True)
    ]
    with sole_writer(run.path, run.lock_file):
        _drop_stale(run, lessons, afresh=bool(changes))
        method = {"method": recipe.teach.method, "adapters": teaching_of(recipe).adapters}
        record_start(
            run, course.recipe, kind="teach", **method, lessons=spans, data=digests, notes=course.notes
        )
        with recording_status(run):
            from cluster.teaching.launch import teach_on_ray

            teach_on_ray(course, copy)
        return report_run(run, run.path)


def _is_finished(run: RunDirectory, recipe: TeachRecipe) -> bool:
    """A sentinel that is given anew is still read, on the base model and the last checkpoint."""
    info = run.info() or {}
    if info.get("status") != "finished" or len(info["lessons"]) != len(recipe.lessons):
        return False
    return run.samples_file(SENTINEL, 0).exists() or not recipe.teach.sentinel


def _conflicts(recipe: TeachRecipe) -> Iterator[str]:
    usual = TeachRecipe(model=recipe.model, out=recipe.out, lessons=recipe.lessons)
    for key in (*sorted(recipe.UNUSED), *_UNUSED_KEYS):
        if attrgetter(key)(recipe) != attrgetter(key)(usual):
            yield f"teach has no use for {key}. Drop it: its own settings are under teach."
    draws = [(own.temperature, own.samples) for own in recipe.eval.benchmarks.values()]
    if {*draws, (recipe.eval.temperature, recipe.eval.samples)} - {*product((0, None), (1, None))}:
        yield "teach reads one greedy answer to each prompt. To sample, use `retainrl eval` on the run."
    if recipe.prompt.instruction == "auto":
        yield "A lesson's prompts are taught as they are. Give prompt.instruction a text, or null."
    names = [*dict.fromkeys(own.name for own in recipe.lessons), *recipe.eval.benchmarks, SENTINEL]
    for name, count in Counter(map(str.casefold, names)).items():
        if count > 1:
            yield f"Two of the lessons, eval.benchmarks and the sentinel are called {name}. Rename one."


def _other_lessons(run: RunDirectory, lessons: Sequence[Material]) -> Iterator[str]:
    """Those that have been begun must stay as they are."""
    for place, old in enumerate((run.info() or {}).get("lessons", [])):
        if old["start"] < run.saved_step():
            if place >= len(lessons) or lessons[place].name != old["name"]:
                yield f"lesson {place + 1} was {old['name']}; new lessons go after those that it has had"
            elif lessons[place].digest != old["digest"]:
                yield f"lesson {place + 1}, {old['name']}, has other examples or another panel"


def _drop_stale(run: RunDirectory, lessons: Sequence[Material], afresh: bool) -> None:
    """What was measured of lessons that were changed or dropped before they were begun."""
    old, now = (run.info() or {}).get("lessons", []), {lesson.digest for lesson in lessons}
    stale = {own["name"] for own in old} - {own["name"] for own in old if own["digest"] in now}
    run.drop_samples(lambda name, _: afresh or name in stale)
    if stale:
        run.keep_metrics(lambda line: line["lesson"] not in stale, "panel-losses")
