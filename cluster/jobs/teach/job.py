"""The `teach` job: check everything, teach on Ray, and write the report."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from operator import attrgetter

from benchmarks.data.sources import SENTINEL
from benchmarks.facts.cross import CrossQuestion, read_cross_panel
from benchmarks.report.wording import counted, listed
from cluster.jobs.inputs import asking_digests, blaming, content_digest, read_benchmarks, read_chat_template
from cluster.jobs.prompt_inheritance import as_begun
from cluster.jobs.report import report_run
from cluster.jobs.resuming import (
    differences,
    locked_run,
    record_start,
    recording_status,
    refuse_changes,
    relabel_samples,
)
from cluster.jobs.teach.crossing import is_read
from cluster.jobs.teach.lessons import Material, doubts, read_lessons
from cluster.jobs.teach.preparing import prepare_facts
from cluster.jobs.train.job import naming_a_full_disk
from cluster.launch.session import is_embedded
from cluster.recipes.files import saved_form, saved_recipe
from cluster.recipes.schema import Recipe
from cluster.recipes.teaching import TeachRecipe
from sampling.checkpoints.downloads import downloading
from sampling.records.errors import UsageError
from sampling.run.catching_up import catch_up
from sampling.run.directory import RunDirectory
from sampling.run.remote.copy import WorkingCopy, working_copy

_log = logging.getLogger(__name__)

_FACT_KEYS = {"passes", "setting", "templates", "word_dropout"}
_UNUSED_KEYS = (
    *("data.train", "data.sample", "data.reply"),
    *("checkpoints.count", "checkpoints.every", "checkpoints.best"),
    *("cluster.learners", "cluster.rollout_workers", "cluster.evaluators", "cluster.tensor_parallel"),
)


def teach(recipe: Recipe, *, prepare: bool = False) -> str:
    """Teach the recipe's lessons, from wherever `recipe.out` left off. Gives the report's summary.

    With `prepare`, stop at the facts and questions, and say where they are.
    A mistake in the recipe, its files or its model raises `UsageError` before Ray starts.
    """
    if not isinstance(recipe, TeachRecipe):
        raise UsageError(
            "This recipe has no lessons. `retainrl recipes ten-skills-small` prints one that has."
        )
    if conflicts := list(_conflicts(recipe)):
        raise UsageError("\n".join(conflicts))
    with naming_a_full_disk(), downloading(), working_copy(recipe.out) as copy:
        recipe = recipe.model_copy(update={"out": copy.path})
        with locked_run(run := RunDirectory(copy.path), kind="teach"):
            catch_up(run, is_local=not copy.url)
            return copy.shown(_prepare(recipe, run) if prepare else _teach(recipe, run, copy))


def _prepare(recipe: TeachRecipe, run: RunDirectory) -> str:
    if not (facts := [own for own in recipe.lessons if own.is_facts]):
        raise UsageError("There is nothing to prepare, as no lesson has facts or a document. Drop --prepare.")
    prepared = prepare_facts(recipe, run)
    for note in doubts(read_lessons(recipe.model_copy(update={"lessons": facts}), prepared)):
        _log.warning(note)
    lines = [
        f"{name}: {counted(len(own.facts), 'fact')} and {counted(len(own.questions), 'question')}, in "
        f"{run.lesson_folder(name)}"
        for name, own in prepared.items()
    ]
    return "\n".join(
        [*lines, "Edit facts.jsonl and questions.jsonl there, and run this again without --prepare."]
    )


def _teach(recipe: TeachRecipe, run: RunDirectory, copy: WorkingCopy) -> str:
    recipe = as_begun(recipe)
    with blaming("teach.cross_panel"):
        cross = read_cross_panel(recipe.teach.cross_panel) if recipe.teach.cross_panel else []
    others = read_benchmarks(recipe)
    lessons = read_lessons(recipe, prepare_facts(recipe, run))
    digests = {
        f"eval.benchmarks.{name}": content_digest([(p.id, p.prompt, p.gold) for p in own])
        for name, own in others.items()
    }
    digests["prompt.chat_template"] = content_digest(read_chat_template(recipe.prompt.chat_template))
    digests |= asking_digests(recipe)
    # The rollout section says only how answers are generated, and each panel has its own limit.
    changes = [own for own in differences(run, recipe, digests) if not own.startswith("rollout.")]
    changes += _other_lessons(run, lessons)
    changes += _other_unrecorded_lessons(run, recipe)
    refuse_changes(run, changes, "teach")
    if not changes and _is_finished(run, recipe, cross):
        _log.info("%s has had all its lessons.", copy.url or run.path)
        return report_run(run, run.path)

    if (step := run.saved_step()) and not run.folder("state", step).is_dir():
        raise UsageError(
            f"{run.path} cannot go on without {run.folder('state', step)}. Restore it, or choose another out."
        )

    _log.info("Checking %s and the lessons…", recipe.model)
    from cluster.jobs.announcements import announce_benchmarks
    from cluster.jobs.models import download_weights
    from cluster.jobs.teach.course import prepare, teaching_of
    from sampling.engines.choice import check_engine

    check_engine(recipe.rollout.engine)
    course = prepare(recipe, lessons, others, cross)
    announce_benchmarks({"Panel": [panel.benchmark for panel in course.panels.values()]})
    for note in course.notes:
        _log.warning(note)
    if is_embedded():
        download_weights(course.model)
    spans = [own | {"digest": read.digest} for read, own in zip(lessons, course.described(), strict=True)]
    _drop_stale(run, lessons, afresh=bool(changes))
    relabel_samples(run, [panel.benchmark for panel in course.panels.values()])
    method = {"method": recipe.teach.method, "adapters": teaching_of(recipe).adapters}
    record_start(run, course.recipe, kind="teach", **method, lessons=spans, data=digests, notes=course.notes)
    with recording_status(run):
        from cluster.jobs.teach.launch import teach_on_ray

        teach_on_ray(course, copy)
    return report_run(run, run.path)


def _is_finished(run: RunDirectory, recipe: TeachRecipe, cross: Sequence[CrossQuestion]) -> bool:
    """A sentinel or a cross-lesson panel that is given anew is still read."""
    info = run.info() or {}
    if info.get("status") != "finished" or len(info["lessons"]) != len(recipe.lessons):
        return False
    return is_read(run, cross) and (run.samples_file(SENTINEL, 0).exists() or not recipe.teach.sentinel)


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
    yield from _lesson_conflicts(recipe)
    names = [*dict.fromkeys(own.name for own in recipe.lessons), *recipe.eval.benchmarks, SENTINEL]
    for name, count in Counter(map(str.casefold, names)).items():
        if count > 1:
            yield f"Two of the lessons, eval.benchmarks and the sentinel are called {name}. Rename one."


def _lesson_conflicts(recipe: TeachRecipe) -> Iterator[str]:
    names, facts = (
        Counter(own.name for own in recipe.lessons),
        [own for own in recipe.lessons if own.is_facts],
    )
    for lesson in recipe.lessons:
        if lesson.is_facts and lesson.examples:
            yield f"The lesson {lesson.name} has examples and also facts or a document. Make it two lessons."
        if not lesson.is_facts and (
            keys := sorted(lesson.model_dump(exclude_defaults=True).keys() & _FACT_KEYS)
        ):
            yield f"In the lesson {lesson.name}: Drop {listed(keys)}, which only a lesson of facts can have."
    for name in dict.fromkeys(own.name for own in facts if names[own.name] > 1):
        yield f"Two lessons are called {name}. A lesson of facts needs its own name, even as a correction."
    if (recipe.writer or recipe.reviewer) and not facts:
        yield "A writer and a reviewer are for lessons with facts or a document. Drop them."
    if recipe.writer and not recipe.reviewer and not all(own.templates for own in facts):
        yield "A writer's questions need a reviewer. Set reviewer.model, or give each lesson templates: true."


def _other_lessons(run: RunDirectory, lessons: Sequence[Material]) -> Iterator[str]:
    """Those that have been begun must stay as they are."""
    for place, old in enumerate((run.info() or {}).get("lessons", [])):
        if old["start"] < run.saved_step():
            if place >= len(lessons) or lessons[place].name != old["name"]:
                yield f"lesson {place + 1} was {old['name']}; new lessons go after those that it has had"
            elif lessons[place].digest != old["digest"]:
                yield f"lesson {place + 1}, {old['name']}, has other examples or another panel"


def _other_unrecorded_lessons(run: RunDirectory, recipe: TeachRecipe) -> Iterator[str]:
    """An old run.json may lack lessons that have since been begun. Only recipe.yaml knows those."""
    recorded = (run.info() or {}).get("lessons", [])
    if recorded and recorded[-1]["end"] < run.saved_step():
        before, after = (saved_form(each)["lessons"] for each in (saved_recipe(run.recipe_file), recipe))
        if before[len(recorded) :] != after[len(recorded) : len(before)]:
            yield f"the lessons after {recorded[-1]['name']} are not those of recipe.yaml"


def _drop_stale(run: RunDirectory, lessons: Sequence[Material], afresh: bool) -> None:
    """What was measured of lessons that were changed or dropped before they were begun."""
    old, now = (run.info() or {}).get("lessons", []), {lesson.digest for lesson in lessons}
    stale = {own["name"] for own in old} - {own["name"] for own in old if own["digest"] in now}
    run.drop_samples(lambda name, _: afresh or name in stale)
    if stale:
        run.keep_metrics(lambda line: line["lesson"] not in stale, "panel-losses")
