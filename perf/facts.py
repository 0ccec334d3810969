"""How well a model does the steps that come before teaching, on the shipped handbook.

python -m perf.facts [KEY=VALUE…] [--model NAME] [--facts N] [--replies DIR]

With no model, only the rules extract. What teaching itself gives is in the report of `retainrl teach facts`.
"""

import asyncio
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import cyclopts

from benchmarks.chat_model import ChatModel
from benchmarks.data.problems import read_problems
from benchmarks.facts.documents import read_document
from benchmarks.facts.extraction import extract_facts
from benchmarks.facts.fact import QUOTAS, Fact, Question, read_facts
from benchmarks.facts.prompts import is_sound
from benchmarks.facts.questions import ModelWriter, QuestionQuota, fill_quotas
from benchmarks.facts.setting import Setting
from cluster.jobs.model_clients import writers_and_reviewers
from cluster.recipes.files import load_recipe
from cluster.recipes.model_clients import ReviewerConfig, WriterConfig
from cluster.recipes.teaching import LessonConfig
from rewards.text import contains_words
from sampling.routing.features import content_words, stems
from sampling.run.caches import ResponseCache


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
        writers_and_reviewers(roles, recipe, ResponseCache(replies or Path(folder)), 2048) as models,
    ):
        writer, reviewer = models.values()

        async def everything() -> None:
            await _extraction(handbook, writer, None)
            await _extraction(handbook, writer, reviewer)
            await _review(handbook, reviewer)
            await _writing(handbook, facts, writer, reviewer)

        return asyncio.run(everything())


async def _extraction(lesson: LessonConfig, writer: ChatModel | None, reviewer: ChatModel | None) -> None:
    """Print how many of the table's values are found in their sentence, and how many with their subject."""
    found = (await extract_facts(read_document(lesson.document), writer, reviewer)).facts
    table = read_facts(lesson.facts)

    def same(fact: Fact, true: Fact) -> bool:
        return fact.passage == true.passage and contains_words(fact.value, true.value)

    pairs = [(fact, true) for fact in found for true in table if same(fact, true)]
    whole = {true for fact, true in pairs if content_words(stems(fact.subject)) & {*stems(true.subject)}}
    print(
        f"Extraction{', reviewed' if reviewer else ''}: {len(found)} facts, with "
        f"{len({true for _, true in pairs})} of the table's {len(table)} values, "
        f"{len(whole)} under their subject.",
        flush=True,
    )


async def _review(lesson: LessonConfig, reviewer: ChatModel) -> None:
    """Print how many panel questions the reviewer passes with their own fact, and with the table's next."""
    table, panel = read_facts(lesson.facts), read_problems(lesson.panel, "word")
    places = {fact.value: place for place, fact in enumerate(table)}
    for name, shift in [("right", 0), ("wrong", 1)]:
        asked = (
            Question(table[(places[row.gold] + shift) % len(table)], "direct", row.prompt) for row in panel
        )
        passed = sum(await asyncio.gather(*(is_sound(reviewer, question) for question in asked)))
        print(f"Review: passed {passed} of {len(panel)} {name} questions.", flush=True)


async def _writing(lesson: LessonConfig, count: int, writer: ChatModel, reviewer: ChatModel) -> None:
    """Print how many questions pass for the first `count` facts, why others fail, and a sample."""
    setting = Setting(table := read_facts(lesson.facts), read_document(lesson.document))
    quotas = [QuestionQuota(fact, kind, quota) for fact in table[:count] for kind, quota in QUOTAS.items()]
    await fill_quotas(quotas, ModelWriter(writer, table, setting), reviewer, set())
    reasons = Counter(why for quota in quotas for why in quota.rejected.values())
    passed = [question.prompt for quota in quotas for question in quota.passed]
    print(
        f"Writing: {len(passed)} of {sum(quota.count for quota in quotas)} passed. Rejected: {dict(reasons)}."
    )
    print(*passed[::10], sep="\n")


if __name__ == "__main__":
    cyclopts.run(main)
