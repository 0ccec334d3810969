"""How well a model does the steps that come before teaching, on the shipped handbook.

python -m perf.facts [KEY=VALUE…] [--model NAME] [--facts N] [--replies DIR]

With no model, only the rules extract. What teaching itself gives is in the report of `retainrl teach facts`.
"""

import asyncio
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import cyclopts

from benchmarks.asking import Model
from benchmarks.data.problems import read_problems
from benchmarks.facts.documents import read_document
from benchmarks.facts.extraction import extract
from benchmarks.facts.fact import QUOTAS, Fact, Question
from benchmarks.facts.review import is_sound
from benchmarks.facts.setting import Setting
from benchmarks.facts.table import read_facts
from benchmarks.facts.writer import ModelWriter
from benchmarks.facts.writing import Order, fill
from cluster.jobs.model_clients import writing
from cluster.recipes.files import load_recipe
from cluster.recipes.model_clients import ReviewerConfig, WriterConfig
from cluster.recipes.teaching import LessonConfig
from rewards.text import contains_words
from sampling.routing.terms import stems, telling
from sampling.run.memo import ResponseCache


def main(*keys: str, model: str | None = None, facts: int = 2, replies: Path | None = None) -> None:
    """The model is both the writer and the reviewer. It writes the questions of so many `facts`.

    `replies` keeps what it says, for another try or as a run's `lessons/.replies`.
    """
    recipe = load_recipe("facts", keys)
    handbook = recipe.lessons[-1]
    if not model:
        return asyncio.run(_extraction(handbook, None, None))
    roles = {"writer": WriterConfig(model=model), "reviewer": ReviewerConfig(model=model)}
    with (
        TemporaryDirectory() as folder,
        writing(roles, recipe, ResponseCache(replies or Path(folder)), 2048) as models,
    ):
        writer, reviewer = models.values()

        async def everything() -> None:
            await _extraction(handbook, writer, None)
            await _extraction(handbook, writer, reviewer)
            await _review(handbook, reviewer)
            await _writing(handbook, facts, writer, reviewer)

        return asyncio.run(everything())


async def _extraction(lesson: LessonConfig, writer: Model | None, reviewer: Model | None) -> None:
    """A fact is found if its sentence gave its value, and whole if that came with a word of its subject."""
    found, table = (
        (await extract(read_document(lesson.document), writer, reviewer)).facts,
        read_facts(lesson.facts),
    )

    def same(own: Fact, true: Fact) -> bool:
        return own.passage == true.passage and contains_words(own.value, true.value)

    pairs = [(own, true) for own in found for true in table if same(own, true)]
    whole = {true for own, true in pairs if telling(stems(own.subject)) & {*stems(true.subject)}}
    print(
        f"Extraction{', reviewed' * bool(reviewer)}: {len(found)} facts, with "
        f"{len({true for _, true in pairs})} of the table's {len(table)} values, "
        f"{len(whole)} under their subject.",
        flush=True,
    )


async def _review(lesson: LessonConfig, reviewer: Model) -> None:
    """Each of the panel's questions with its own fact, and with the next fact in the table."""
    table, panel = read_facts(lesson.facts), read_problems(lesson.panel, "word")
    places = {fact.value: place for place, fact in enumerate(table)}
    for name, shift in [("right", 0), ("wrong", 1)]:
        asked = (
            Question(table[(places[row.gold] + shift) % len(table)], "direct", row.prompt) for row in panel
        )
        passed = sum(await asyncio.gather(*(is_sound(reviewer, own) for own in asked)))
        print(f"Review: passed {passed} of {len(panel)} {name} questions.", flush=True)


async def _writing(lesson: LessonConfig, count: int, writer: Model, reviewer: Model) -> None:
    setting = Setting(table := read_facts(lesson.facts), read_document(lesson.document))
    orders = [Order(fact, kind, quota) for fact in table[:count] for kind, quota in QUOTAS.items()]
    await fill(orders, ModelWriter(writer, table, setting), reviewer, set())
    reasons = Counter(why for order in orders for why in order.rejected.values())
    passed = [own.prompt for order in orders for own in order.passed]
    print(f"Writing: {len(passed)} of {sum(own.count for own in orders)} passed. Rejected: {dict(reasons)}.")
    print(*passed[::10], sep="\n")


if __name__ == "__main__":
    cyclopts.run(main)
