"""From each lesson's document or table to its files of facts and questions."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property

from benchmarks.asking import Model
from benchmarks.facts.documents import Document, read_document
from benchmarks.facts.extraction import extract
from benchmarks.facts.fact import HELD_OUT, HELD_OUT_QUOTA, QUOTAS, Fact, Question, bulleted, gist
from benchmarks.facts.setting import AUTO, Setting
from benchmarks.facts.table import read_facts
from benchmarks.facts.templates import TemplateWriter
from benchmarks.facts.writer import ModelWriter
from benchmarks.facts.writing import ROUNDS, Order, fill
from benchmarks.report.wording import counted
from cluster.jobs.inputs import blaming, content_digest
from cluster.jobs.model_clients import check_consultants, writing
from cluster.jobs.progress import counting
from cluster.jobs.teach.worksheet import Worksheet
from cluster.recipes.teaching import LessonConfig, TeachRecipe
from sampling.records.errors import UsageError
from sampling.run.directory import RunDirectory
from sampling.run.memo import ResponseCache

_log = logging.getLogger(__name__)

_ORDERS_AT_ONCE = 64
_PROMPT_TOKENS = 2048
_TAUGHT = "It has been taught, so it cannot change. Undo the change, and give it as a later lesson."


@dataclass(frozen=True)
class Prepared:
    facts: Sequence[Fact]
    questions: Sequence[Question]
    document: Document | None
    setting: Setting


def prepare_facts(recipe: TeachRecipe, run: RunDirectory) -> dict[str, Prepared]:
    """By lesson. Only what the run's files lack is written, so a model is started only if it has work.

    The caller holds the run's lock.
    """
    sources = []
    for lesson in (own for own in recipe.lessons if own.is_facts):
        with blaming(f"the lesson {lesson.name}"):
            table = read_facts(lesson.facts) if lesson.facts else None
            sources.append((lesson, table, read_document(lesson.document) if lesson.document else None))
    if not sources:
        return {}
    prepared = {}
    with ExitStack() as stack:
        if run.info() is None:
            run.update_info(kind="teach", status="prepared", lessons=[], data={})
        preparer = _Preparer(recipe, run, stack)
        for lesson, table, document in sources:
            with blaming(f"the lesson {lesson.name}"):
                prepared[lesson.name] = preparer.prepare(lesson, table, document)
    if preparer.shortfalls:
        raise UsageError("\n".join(preparer.shortfalls))
    return prepared


class _Preparer:
    def __init__(self, recipe: TeachRecipe, run: RunDirectory, stack: ExitStack) -> None:
        self._recipe, self._run, self._stack = recipe, run, stack
        self._runner = asyncio.Runner()
        stack.callback(self._runner.close)
        self._begun = {
            own["name"] for own in (run.info() or {})["lessons"] if own["start"] < run.saved_step()
        }
        self.shortfalls: list[str] = []

    @cached_property
    def _models(self) -> dict[str, Model]:
        recipe = self._recipe
        roles = {role: own for role in ("writer", "reviewer") if (own := getattr(recipe, role))}
        check_consultants(roles, recipe)
        memo = ResponseCache(self._run.lesson_folder(".replies"))
        models = self._stack.enter_context(writing(roles, recipe, memo, _PROMPT_TOKENS))
        self._stack.callback(self._runner.close)  # its tasks must end before the engines do
        return models

    def prepare(
        self, lesson: LessonConfig, table: Sequence[Fact] | None, document: Document | None
    ) -> Prepared:
        sheet = Worksheet(self._run.lesson_folder(lesson.name))
        digest = content_digest([replace(own, place="") for own in table] if table else document)
        if sheet.needs_facts(str(lesson.facts or lesson.document), digest):
            if lesson.name in self._begun and sheet.facts_file.exists():
                raise UsageError(_TAUGHT)
            sheet.write_facts(table or self._extracted(lesson, document), digest)
        setting = Setting(facts := sheet.facts(), document, lesson.setting or "")
        questions = sheet.questions(facts, setting)
        orders = questions.orders(QUOTAS | ({} if lesson.panel else {HELD_OUT: HELD_OUT_QUOTA}))
        if (orders or questions.has_changed) and lesson.name in self._begun and sheet.questions_file.exists():
            raise UsageError(_TAUGHT)
        if orders:
            taken = [own.prompt for own, _ in questions.kept]
            self._write(lesson, facts, setting, orders, taken)
            questions.add(question for order in orders for question in order.passed)
        if questions.has_changed:
            sheet.write_questions(questions)
        if short := list(_shortfalls(orders)):
            self.shortfalls.append(
                f"In the lesson {lesson.name}: After {ROUNDS} rounds, too few questions have passed:"
                + "".join(f"\n  {line}" for line in short)
                + f"\nNothing is taught until all have. Add them to {sheet.questions_file}, or try another "
                "writer or reviewer, or give the lesson templates: true."
            )
        return Prepared(facts, [own for own, _ in questions.kept], document, setting)

    def _extracted(self, lesson: LessonConfig, document: Document | None) -> list[Fact]:
        assert document
        models = self._models if self._recipe.writer else {}
        _log.info("Finding the facts of %s…", lesson.name)
        found = self._runner.run(extract(document, models.get("writer"), models.get("reviewer")))
        remedy = "Give a table of its facts" if models else "To have a model read its prose, set writer.model"
        if not found.facts:
            how = "the writer found none" if models else "none is in a table or a form like `The X of Y is Z`"
            raise UsageError(f"{lesson.document} has no facts that could be found: {how}. {remedy}.")
        if found.unused:
            _log.warning(
                "%s: No fact was taken from %s.%s\n%s, or add to facts.jsonl what is missing.",
                *(lesson.name, counted(len(found.unused), "sentence")),
                *(bulleted([own[:100] for own in found.unused]), remedy),
            )
        return found.facts

    def _write(
        self,
        lesson: LessonConfig,
        facts: Sequence[Fact],
        setting: Setting,
        orders: Sequence[Order],
        taken: list[str],
    ) -> None:
        if setting.name and lesson.setting == AUTO:
            _log.info("%s: Its setting seems to be %s. If not, give it a setting.", lesson.name, setting.name)
        by_model = self._recipe.writer and not lesson.templates
        writer = (
            ModelWriter(self._models["writer"], facts, setting)
            if by_model
            else TemplateWriter(facts, self._recipe.seed, setting)
        )
        reviewer = self._models["reviewer"] if self._recipe.reviewer and not lesson.templates else None
        seen = set(map(gist, taken))
        with counting(f"questions for {lesson.name}", sum(own.count for own in orders)) as written:
            for start in range(0, len(orders), _ORDERS_AT_ONCE):
                batch = orders[start : start + _ORDERS_AT_ONCE]
                self._runner.run(fill(batch, writer, reviewer, seen))
                written(sum(own.count for own in batch))


def _shortfalls(orders: Sequence[Order]) -> Iterator[str]:
    for order in orders:
        if order.lacking:
            reasons = ", ".join(f"{n} {why}" for why, n in Counter(order.rejected.values()).most_common())
            yield f"{order.fact} lacks {order.lacking} of the kind {order.kind} ({reasons or 'no drafts'})"
