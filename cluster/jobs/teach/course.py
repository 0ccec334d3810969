"""Lessons as a model will meet them: checked against its tokenizer, and with their panels ready to ask."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import accumulate
from typing import Any

from transformers import PreTrainedConfig

from benchmarks.data.problems import TOLERATED_SHARE
from benchmarks.data.sources import SENTINEL
from benchmarks.evaluation import Benchmark
from benchmarks.facts.cross import CrossQuestion
from benchmarks.facts.topics import topic_of
from cluster.jobs.inputs import read_benchmarks
from cluster.jobs.models import check_model, starting_model
from cluster.jobs.prompts import (
    context_of,
    longest_sequence,
    prepare_benchmarks,
    prompt_style,
    settings_label,
)
from cluster.jobs.teach.facts import described
from cluster.jobs.teach.lessons import Material, doubts, example_of, in_training, listed, panels
from cluster.jobs.teach.rehearsal import foresee
from cluster.jobs.train.learner_config import lora_of
from cluster.recipes.evaluation import BenchmarkConfig
from cluster.recipes.teaching import TeachRecipe
from rl.config import ContinualConfig
from rl.learner.lora import check_targets
from sampling.demonstrations import worked
from sampling.models import ModelSource
from sampling.prompts import PromptStyle, build_prompts
from sampling.records.errors import UsageError
from sampling.records.problem import Problem
from sampling.tokenizer import Tokenizer
from sampling.types import SamplingParams

_LEARNING_RATES = {"bank": 2e-4, "lora": 2e-4, "finetune": 5e-5}
_AT_ONCE = 1024
_SPARE_TOKENS = 8
# A reply that need only hold its gold may be a sentence.
_SENTENCE_TOKENS = 32
_CROSS_TOKENS = 4096


@dataclass(frozen=True)
class Panel:
    """`caps` has the most new tokens for each of the benchmark's prompts."""

    benchmark: Benchmark
    caps: Sequence[int]


@dataclass(frozen=True)
class Curriculum:
    """`panels` are the lessons' by name, then `eval.benchmarks` and the sentinel."""

    recipe: TeachRecipe
    model: ModelSource
    config: PreTrainedConfig
    tokenizer: Tokenizer
    style: PromptStyle
    lessons: Sequence[Material]
    panels: dict[str, Panel]
    cross: Sequence[CrossQuestion]
    max_tokens: int
    notes: list[str]

    @property
    def spans(self) -> list[tuple[Material, int, int]]:
        """Each lesson, with the step before its first update and the step of its last."""
        ends = list(accumulate(len(lesson.rows) for lesson in self.lessons))
        return list(zip(self.lessons, [0, *ends], ends, strict=False))

    def described(self) -> list[dict[str, Any]]:
        """The lessons, for run.json."""

        def count(texts: list[str]) -> list[int]:
            problems = (Problem("", text, None, "word", "") for text in texts)
            return [len(build_prompts([own], self.style, self.tokenizer)[0].token_ids) for own in problems]

        entries, leaked = list[dict[str, Any]](), in_training(self.lessons)
        for own, start, end in self.spans:
            entries.append({"name": own.name, "skill": own.skill, "start": start, "end": end})
            if own.prepared:
                entries[-1]["facts"] = described(own.prepared, own.panel, count) | {
                    "in_training": [row.id for row in leaked[own.name]],
                    "corrects": list(map(asdict, own.corrects)),
                }
        return entries


def teaching_of(recipe: TeachRecipe) -> ContinualConfig:
    teach = recipe.teach
    return ContinualConfig(
        teach.lr or _LEARNING_RATES[teach.method],
        None if teach.method == "finetune" else lora_of(teach.lora, recipe.seed),
        teach.adapters if teach.method == "bank" else None,
    )


def prepare(
    recipe: TeachRecipe,
    lessons: Sequence[Material],
    others: dict[str, list[Problem]],
    cross: Sequence[CrossQuestion] = (),
) -> Curriculum:
    model, notes = starting_model(recipe), doubts(lessons)
    (config, tokenizer), style = check_model(model), prompt_style(recipe)
    if lora := teaching_of(recipe).lora:
        check_targets(model.skeleton(), lora, "teach.lora.targets")
    room = min(recipe.teach.max_tokens, context_of(config) or recipe.teach.max_tokens)
    lessons = [_with_topic(_within(lesson, room, style, tokenizer, notes), tokenizer) for lesson in lessons]
    asking, sentinel = _with_sentinel(recipe, notes)
    if recipe.teach.method == "bank":
        controls = {f"control {name}": own for name, own in others.items()} | sentinel
        notes += foresee(lessons, recipe.teach.adapters, controls)
    ready = {name: _panel(name, own, recipe, style, tokenizer) for name, own in panels(lessons).items()}
    length = max(
        longest_sequence(own.benchmark.prompts, own.benchmark.sampling, config, name, "its length")
        for name, own in ready.items()
    )
    # So that eval, infer and serve, which inherit it, have room for any answer that was taught.
    longest = max(recipe.rollout.max_new_tokens, *(max(own.caps) for own in ready.values()))
    recipe = recipe.model_copy(
        update={"rollout": recipe.rollout.model_copy(update={"max_new_tokens": longest})}
    )
    benchmarks, more = prepare_benchmarks(asking, others | sentinel, tokenizer, config)
    ready |= {own.name: Panel(own, [own.sampling.max_new_tokens] * len(own.prompts)) for own in benchmarks}
    length = max(length, more, min(_CROSS_TOKENS, context_of(config) or _CROSS_TOKENS) if cross else 0)
    return Curriculum(recipe, model, config, tokenizer, style, lessons, ready, cross, length, notes)


def _with_topic(lesson: Material, tokenizer: Tokenizer) -> Material:
    @cache
    def is_token(word: str) -> bool:
        return len(tokenizer.encode([f" {word}"], templated=True)[0]) == 1

    if not (own := lesson.prepared):
        return lesson
    topic = topic_of(lesson.name, own.questions, len(lesson.rows), own.document, own.setting, is_token)
    return replace(lesson, topic=topic)


def _within(
    lesson: Material, room: int, style: PromptStyle, tokenizer: Tokenizer, notes: list[str]
) -> Material:
    """As with other faults, a few rows are left out, and more are a mistake."""
    lengths = [
        len(own.prompt.token_ids) + len(own.completions[0].token_ids)
        for start in range(0, len(lesson.rows), _AT_ONCE)
        for own in worked(list(map(example_of, lesson.rows[start : start + _AT_ONCE])), style, tokenizer)
    ]
    if not (long := [row for row, length in zip(lesson.rows, lengths, strict=True) if length > room]):
        return lesson
    fault = f"{len(long):,} of its examples have over {room:,} tokens: {listed(long)}."
    if len(long) > TOLERATED_SHARE * len(lengths):
        raise UsageError(
            f"In the lesson {lesson.name}: {fault} The longest has {max(lengths):,}. Shorten them, or raise "
            "teach.max_tokens if the model has room."
        )
    notes.append(f"{lesson.name}: {fault} They are left out.")
    return replace(lesson, rows=[row for row, own in zip(lesson.rows, lengths, strict=True) if own <= room])


def _panel(
    name: str, rows: Sequence[Problem], recipe: TeachRecipe, style: PromptStyle, tokenizer: Tokenizer
) -> Panel:
    """A reply that must equal its gold is cut off once it is far too long to."""
    golds = [len(own) for own in tokenizer.encode([example_of(row).reply for row in rows], templated=True)]
    spare = _SENTENCE_TOKENS if any(row.grader in ("word", "contains") for row in rows) else _SPARE_TOKENS
    longest = recipe.eval.max_new_tokens or max(golds) + spare
    # Powers of two, since an engine batches the replies that have the same limit.
    caps = [
        min(longest, 2 ** (gold * 3 // 2 + _SPARE_TOKENS).bit_length())
        if row.grader in ("exact", "json")
        else longest
        for row, gold in zip(rows, golds, strict=True)
    ]
    sampling = SamplingParams(1, longest, 0, stop=tuple(recipe.prompt.stop))
    label = settings_label(recipe, sampling).replace("max=", "max≤")
    return Panel(Benchmark(name, build_prompts(rows, style, tokenizer), sampling, label, recipe.seed), caps)


def _with_sentinel(recipe: TeachRecipe, notes: list[str]) -> tuple[TeachRecipe, dict[str, list[Problem]]]:
    def having(benchmarks: dict[str, BenchmarkConfig]) -> TeachRecipe:
        return recipe.model_copy(update={"eval": recipe.eval.model_copy(update={"benchmarks": benchmarks})})

    if not recipe.teach.sentinel:
        return recipe, {}
    own = {SENTINEL: BenchmarkConfig(data=recipe.teach.sentinel, likelihood="sentinel")}
    try:
        return having(recipe.eval.benchmarks | own), read_benchmarks(having(own))
    except UsageError as error:
        cause = str(error).removeprefix(f"In eval.benchmarks.{SENTINEL}: ").splitlines()[0]
        notes.append(f"The sentinel is skipped. Give teach.sentinel a folder of its four sets. {cause}")
        return recipe, {}
