"""The `infer` job: a file of prompts in, and a chosen answer for each out."""

import asyncio
import hashlib
import json
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from cluster.jobs.infer.answers_file import AnswerRow, AnswersFile, progress_file_names
from cluster.jobs.infer.checkpoint_pool import CheckpointPool
from cluster.jobs.outputs import local_output
from cluster.jobs.progress import counting
from cluster.jobs.prompt_inheritance import recipe_for, task_of_run
from cluster.jobs.run import check_lasting, sole_writer
from cluster.recipes.schema import Recipe
from rewards.graders import grade_all
from rewards.reasoning import stored_reply
from sampling.concurrency import gather_all
from sampling.records.errors import UsageError
from sampling.records.problem import Problem
from sampling.scorers.protocol import ScoreError
from sampling.seeds import derive_seed

if TYPE_CHECKING:
    from actors.temporal_sampler import TemporalRequest, TemporalSampler
    from cluster.jobs.models import CheckedModelGroup

_log = logging.getLogger(__name__)


def infer(pool: CheckpointPool, problems: Sequence[Problem], out: Path | str) -> str:
    """Answer whichever problems `out` lacks. Returns a summary."""
    with local_output(out, progress_file_names) as (file, shown):
        return shown(_infer(pool, problems, file))


def _infer(pool: CheckpointPool, problems: Sequence[Problem], out: Path) -> str:
    check_lasting(out)
    file = AnswersFile(out)
    prompt_recipe = recipe_for(
        pool.recipe, problems, task_of_run(pool.recipe_file, pool.recipe, pool.overridden)
    )
    problems = [replace(problem, grader=pool.grader(problem.grader)) for problem in problems]
    _log.info("Checking %s…", ", ".join(saved.name for saved in pool.used()))
    from cluster.jobs.models import check_model_groups

    groups = check_model_groups(pool.used(), pool.recipe)
    questions, max_tokens = _questions(pool, prompt_recipe, groups, problems)
    with sole_writer(out, file.lock_file):
        rows, draws = file.resume(set(questions))
        if left := {
            key: replace(q, known=draws.get(key, {})) for key, q in questions.items() if key not in rows
        }:
            _log.info("Answering %s of %s prompts…", f"{len(left):,}", f"{len(questions):,}")
            rows |= _on_ray(pool, groups, max_tokens, left, file)
        ordered = [_graded(rows[key], question) for key, question in questions.items()]
        file.finish(ordered)
    return _summary(ordered, out)


def _questions(
    pool: CheckpointPool, recipe: Recipe, groups: Sequence["CheckedModelGroup"], problems: Sequence[Problem]
) -> tuple[dict[str, "TemporalRequest"], list[int]]:
    """Return the requests by key, and the most tokens that each group's engine must hold."""
    from actors.temporal_sampler import TemporalRequest
    from cluster.jobs.announcements import announce_prompt, describe_graders
    from cluster.jobs.prompts import (
        eval_sampling,
        longest_sequence,
        prompt_style,
        settings_label,
        within_context,
    )
    from sampling.prompts import build_prompts

    strategy, sampling = pool.strategy, eval_sampling(recipe)
    prompts = [build_prompts(problems, prompt_style(recipe), group.tokenizer) for group in groups]
    for built, group in zip(prompts, groups, strict=True):
        sampling = within_context(sampling, eval_sampling(pool.recipe), built, group.config)
    announce_prompt("The first prompt", prompts[0][0])
    _log.info(
        "Answers are read by %s, from replies of up to %d tokens.",
        describe_graders(prompts[0]),
        sampling.max_new_tokens,
    )
    max_tokens = [
        longest_sequence(built, sampling, group.config, "--data")
        for built, group in zip(prompts, groups, strict=True)
    ]
    digests = [pool.models[place].digest for place in strategy.checkpoint_of_each_sample(len(pool.models))]
    job = _hash([digests, strategy.select, repr(pool.scorer), settings_label(recipe, sampling), recipe.seed])
    questions = {}
    for problem, *rendered in zip(problems, *prompts, strict=True):
        key = _hash([job, problem.id, problem.grader, *(prompt.text for prompt in rendered)])
        questions[key] = TemporalRequest(
            rendered, derive_seed(recipe.seed, "infer", problem.id), sampling, strategy
        )
    return questions, max_tokens


def _on_ray(
    pool: CheckpointPool,
    groups: Sequence["CheckedModelGroup"],
    max_tokens: Sequence[int],
    left: Mapping[str, "TemporalRequest"],
    file: AnswersFile,
) -> dict[str, AnswerRow]:
    from cluster.jobs.engines import launch_engines

    with (
        counting("prompts", len(left)) as answered,
        launch_engines(pool.recipe, groups, max_tokens, pool.scorer, revisits=True) as actors,
    ):
        # Checkpoints that take turns must each get a full batch, or every swap would be for a few samples.
        turns = sum(1 if group.saved.adapters else len(group.saved.models) for group in groups)
        at_once = max(1, actors.batches_at_once * actors.batch_samples * turns // pool.strategy.k)
        started = time.perf_counter()
        rows = asyncio.run(_answer_all(actors.temporal_sampler(pool.models), left, at_once, file, answered))
        _log.info("Answering took %.1f s after start-up.", time.perf_counter() - started)
        if actors.scorer and (shortened := asyncio.run(actors.scorer.call_with_retry("shortened"))):
            _log.warning(
                "%d samples were longer than the scorer's context, and lost their middle.", shortened
            )
        return rows


async def _answer_all(
    sampler: "TemporalSampler",
    left: Mapping[str, "TemporalRequest"],
    at_once: int,
    file: AnswersFile,
    answered: Callable[[int], None],
) -> dict[str, AnswerRow]:
    rows, waiting = {}, iter(left.items())

    async def work() -> None:
        for key, question in waiting:
            problem = question.prompts[0].problem
            try:
                answer = await sampler.answer(question, partial(file.keep_draw, key))
            except ScoreError as error:
                raise UsageError(f"At the prompt with id {problem.id}: {error}") from None
            chosen = answer.samples[answer.chosen]
            row = {"id": problem.id, **sampler.describe(question, answer), "completion": chosen.text}
            row |= {"truncated": chosen.truncated, "tokens": answer.tokens, "key": key}
            row |= {"reply_format": chosen.reply_format} if chosen.reply_format else {}
            rows[key] = await asyncio.to_thread(_graded, row, question)
            file.add(rows[key])
            answered(1)

    await gather_all(work() for _ in range(min(at_once, len(left))))
    return rows


def _graded(row: AnswerRow, question: "TemporalRequest") -> AnswerRow:
    prompt = question.prompts[0]
    if (gold := prompt.problem.gold) is None:
        return {name: value for name, value in row.items() if name not in ("gold", "correct")}
    # The chosen draw may be from a checkpoint with another tokenizer than this prompt's.
    text = row["completion"]
    reply = stored_reply(row, text) if row.get("reply_format") else prompt.reply(text)
    [grade] = grade_all([(reply, gold, prompt.problem.grader, prompt.text)])
    return row | {"gold": gold, "correct": grade.correct}


def _summary(rows: Sequence[AnswerRow], out: Path) -> str:
    lines = [f"Answered {len(rows):,} prompts from {sum(row['tokens'] for row in rows):,} tokens, in {out}"]
    if graded := [row["correct"] for row in rows if "correct" in row]:
        lines.append(f"Accuracy {fmean(graded):.1%}, on the {len(graded):,} with a gold.")
    if blank := [row["truncated"] for row in rows if row["answer"] is None]:
        cause = (
            "Raise eval.max_new_tokens" if fmean(blank) > 0.5 else "Check data.grader and prompt.instruction"
        )
        lines.append(f"{len(blank):,} got no answer, and {sum(blank):,} of those were cut off. {cause}.")
    return "\n".join(lines)


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
