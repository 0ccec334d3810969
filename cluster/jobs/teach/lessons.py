"""Reading a recipe's lessons. No model library is imported, so a mistake here is reported at once."""

import random
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from itertools import combinations, islice
from pathlib import Path

from benchmarks.data.problems import first_problems, read_problems
from benchmarks.data.replies import gold_reply
from benchmarks.facts.fact import gist
from benchmarks.report import wording
from benchmarks.skills import catalogue
from cluster.jobs.inputs import blaming, content_digest
from cluster.jobs.teach.facts import (
    Correction,
    corrections,
    held_out,
    near_corrections,
    practice,
    strangers,
    thinned,
)
from cluster.jobs.teach.preparing import Prepared
from cluster.recipes.teaching import LessonConfig, TeachRecipe
from rewards.text import collapsed
from sampling.chat_templates import tools_as_text
from sampling.records.errors import UsageError
from sampling.records.problem import Problem, by_group
from sampling.run.example import Example
from sampling.run.topic import Topic
from sampling.seeds import derive_seed

_HELD_OUT_SHARE = 5
_DOUBTS = 5


@dataclass(frozen=True)
class Material:
    """A lesson's rows in their order, and its panel. `skill` is the built-in one that they are of.

    A lesson of facts has them `prepared`, what it `corrects`, and once the tokenizer is known its `topic`.
    Its rows are taught with a `dropout` of their words, which `seed` decides.
    """

    name: str
    skill: str | None
    rows: Sequence[Problem]
    panel: Sequence[Problem]
    prepared: Prepared | None = None
    corrects: Sequence[Correction] = ()
    topic: Topic | None = None
    dropout: float = 0
    seed: int = 0

    @cached_property
    def examples(self) -> list[Example]:
        return list(
            map(example_of, thinned(self.rows, self.dropout, self.seed) if self.dropout else self.rows)
        )

    @cached_property
    def digest(self) -> str:
        panel = [(own.id, own.prompt, own.gold, own.grader, own.group) for own in self.panel]
        return content_digest([self.name, self.examples, panel])


def example_of(problem: Problem) -> Example:
    return Example(problem.prompt, gold_reply(problem))


def read_lessons(recipe: TeachRecipe, prepared: Mapping[str, Prepared] | None = None) -> list[Material]:
    read: list[Material] = []
    for lesson in recipe.lessons:
        earlier = [own for own in read if own.name == lesson.name]
        with blaming(f"the lesson {lesson.name}"):
            own = _material(lesson, recipe, earlier, (prepared or {}).get(lesson.name))
        corrects = [
            correction
            for old in read
            if own.prepared and old.prepared
            for correction in corrections(own.prepared, old.name, old.prepared, old.panel)
        ]
        read.append(replace(own, corrects=corrects))
    return read


def panels(lessons: Iterable[Material]) -> dict[str, Sequence[Problem]]:
    return {lesson.name: lesson.panel for lesson in lessons}


def in_training(lessons: Sequence[Material]) -> dict[str, list[Problem]]:
    """Of each panel, the rows that any lesson trains on. In facts, case and punctuation do not count."""
    taught = {_key(row) for lesson in lessons for row in lesson.rows}
    gists = set(map(gist, taught)) if any(lesson.prepared for lesson in lessons) else set()
    return {
        own.name: [
            row for row in own.panel if _key(row) in taught or (own.prepared and gist(_key(row)) in gists)
        ]
        for own in lessons
    }


def leaks(lessons: Sequence[Material]) -> list[str]:
    leaked = in_training(lessons)
    return [
        f"{name}: {len(rows)} of its panel's rows also occur in training, so its score is not held out: "
        f"{listed(rows)}."
        for name, rows in leaked.items()
        if rows
    ]


def doubts(lessons: Sequence[Material]) -> list[str]:
    """Leaks, corrections that will not take, and those that may not be meant."""
    facts = [(own.name, own.prepared) for own in lessons if own.prepared]
    found = leaks(lessons)
    for (before, earlier), (name, later) in combinations(facts, 2):
        found += [
            f"{name}: If {new} is to correct {old} in {before}, give it the same attribute. "
            "As it is, both stand."
            for new, old in islice(near_corrections(later, earlier), _DOUBTS)
        ]
        found += [
            f"{name}: This replaces {new} in {before}. To keep both, put {later.setting.name} in its subject."
            for new in strangers(later, earlier)[:_DOUBTS]
        ]
    return found


def listed(rows: Sequence[Problem]) -> str:
    return f"id {wording.listed([row.id for row in rows])}"


def _material(
    lesson: LessonConfig, recipe: TeachRecipe, earlier: Sequence[Material], prepared: Prepared | None
) -> Material:
    def read(source: str, split: str) -> list[Problem]:
        grader = "word" if prepared and lesson.grader == "auto" else recipe.grader(lesson.grader)
        columns = lesson.columns or recipe.data.columns
        if (parts := recipe.prompt.VERSION > 1) and prepared:  # facts are recalled, not read from a passage
            columns = {"context": None, **columns}
        try:
            return list(map(tools_as_text, read_problems(source, grader, columns, split=split, parts=parts)))
        except UsageError as error:  # an item of a list cannot be overridden
            raise UsageError(re.sub(r"\bcolumns\.(\w+)=(\w+)", r"columns: {\1: \2}", str(error))) from None

    panel: Sequence[Problem] = read(lesson.panel, "test") if lesson.panel else []
    if prepared:
        rows, panel = practice(prepared, lesson.name, lesson.passes, recipe.seed), panel or held_out(prepared)
        if not (rows and panel):
            raise UsageError("Its questions.jsonl needs questions to teach, and some of the kind panel.")
    elif lesson.examples:
        rows = read(lesson.examples, "train")
        if not panel:
            panel = earlier[0].panel if earlier else _held_out(rows)
            held = set(map(_key, panel))
            rows = [row for row in rows if _key(row) not in held]
        if lesson.shuffle:
            random.Random(derive_seed(recipe.seed, lesson.name)).shuffle(rows)
        if len(rows) < (lesson.rows or 1):
            raise UsageError(
                f"{lesson.examples} has only {len(rows):,} rows besides its panel. Add more, or lower rows."
            )
    else:
        folder = Path(recipe.teach.skills_folder) if recipe.teach.skills_folder else None
        done = sum(len(own.rows) for own in earlier if own.skill)
        count = done + (lesson.rows or _skill(lesson.name).updates) if done else lesson.rows
        rows = catalogue.examples(_skill(lesson.name).name, count, recipe.seed, folder)[done:]
        panel = panel or catalogue.panel(lesson.name, folder)
    panel = first_problems(panel, recipe.eval.limit)
    if earlier and panel != earlier[0].panel:
        raise UsageError("An earlier lesson of this name has another panel. Rename one, or drop this panel.")
    skill = None if lesson.examples or prepared else lesson.name
    dropout = lesson.word_dropout if prepared else 0
    return Material(
        lesson.name, skill, rows[: lesson.rows], panel, prepared, dropout=dropout, seed=recipe.seed
    )


def _skill(name: str) -> catalogue.Skill:
    if name not in catalogue.SKILLS:
        nearest = "".join(f" Did you mean {own}?" for own in get_close_matches(name, catalogue.SKILLS, 1))
        raise UsageError(
            "It has no examples. Write it as {name: NAME, examples: FILE}, or with facts or document, or "
            f"name a built-in skill: {', '.join(catalogue.SKILLS)}.{nearest}"
        )
    return catalogue.SKILLS[name]


def _held_out(rows: Sequence[Problem]) -> list[Problem]:
    """Whole groups, chosen by their prompts, so that neither the seed nor the file's order has a say."""
    distinct = {_key(row): row for row in reversed(rows)}.values()
    room, held = min(catalogue.PANEL_ROWS, len(distinct) // _HELD_OUT_SHARE), list[Problem]()
    for group in by_group(sorted(distinct, key=lambda row: derive_seed("panel", _key(row)))):
        if len(held) + len(group) <= room:
            held += group
    if not held:
        raise UsageError("It has too few prompts, or groups, to hold a fifth of them out. Give it a panel.")
    return held


def _key(row: Problem) -> str:
    prompt = row.prompt
    return collapsed(prompt if isinstance(prompt, str) else " ".join(message.content for message in prompt))
