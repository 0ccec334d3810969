"""Getting the replies that a run imitates, from its teacher and, for replay, from its own starting model.

They are drawn as `eval` draws, into a folder of the run, so they can be read and are never drawn twice.
"""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq

from benchmarks.evaluation import Benchmark
from cluster.jobs.evaluate.job import sample_sources
from cluster.jobs.evaluator import Evaluation, fill
from cluster.jobs.model_clients import endpoint_of, stated_limit
from cluster.jobs.progress import counting
from cluster.jobs.prompts import eval_sampling, prompt_style, settings_label
from cluster.jobs.train.setup import TrainSetup, with_demonstrations
from cluster.recipes.evaluation import BenchmarkSource, Eval
from cluster.recipes.schema import Recipe
from cluster.recipes.training import Teacher
from rewards.reasoning import stored_reply
from sampling.chat_templates import tools_as_text
from sampling.checkpoints.finding import open_sources
from sampling.checkpoints.saved import SavedModel, Source
from sampling.engines.failures import NoReply, Refused
from sampling.prompts import chat_messages
from sampling.records.errors import UsageError
from sampling.records.problem import Problem
from sampling.run.directory import RunDirectory
from sampling.run.draws import SampleCache
from sampling.temporal.distillation import Reply, accepted, forgotten
from sampling.types import Completion, GenerationRequest, Prompt

_log = logging.getLogger(__name__)

_NAME = "train"


def with_replies(prepared: TrainSetup, run: RunDirectory) -> TrainSetup:
    recipe, taught, replayed = prepared.recipe, [], []
    if teacher := recipe.teacher:
        _log.info("Asking the teacher, %s…", teacher.model)
        replies = _replies(prepared.prompts, prepared.teacher, teacher, recipe, run, "teacher")
        taught = [(prepared.prompts[r.problem], r.text) for r in _lessons(replies, teacher, recipe)]
    if prompts := prepared.unanswered:
        _log.info("Asking the starting model for its replies to train.replay…")
        [source] = open_sources([recipe.model], revision=recipe.model_args.get("revision"))
        itself = Teacher(model=recipe.model, temperature=recipe.eval.temperature, top_p=recipe.eval.top_p)
        replies = _replies(prompts, replace(source, base=None), itself, prepared.replay_recipe, run, "replay")
        replayed = [(prompts[reply.problem], reply.text) for reply in accepted(replies, itself.keep)]
        _log.info("It finished, and got right, a reply to %d of %d rows.", len(replayed), len(prompts))
    return with_demonstrations(prepared, taught, replayed, final=True)


def _lessons(replies: Sequence[Reply], teacher: Teacher, recipe: Recipe) -> list[Reply]:
    problems = len({reply.problem for reply in replies})
    if recipe.train.method == "distill":
        lost, kept = forgotten(replies, teacher.keep, teacher.anchors, recipe.seed)
        if not lost:
            raise UsageError(
                f"The last checkpoint has forgotten none of these {problems} problems, so there is nothing "
                "to distil. Give more problems, or more teacher.samples."
            )
        count = len({reply.problem for reply in lost})
        _log.info("The last checkpoint forgot %d of %d problems.", count, problems)
        return lost + kept
    if not (chosen := accepted(replies, teacher.keep)):
        raise UsageError(
            "The teacher finished no right reply. Read them in the run's teacher/samples, and then raise "
            "rollout.max_new_tokens or choose a stronger teacher."
        )
    _log.info("The teacher solved %d of %d problems.", len({reply.problem for reply in chosen}), problems)
    return chosen


def _replies(
    prompts: Sequence[Prompt],
    source: Source | None,
    teacher: Teacher,
    recipe: Recipe,
    run: RunDirectory,
    name: str,
) -> list[Reply]:
    # Ids from different files may be the same.
    problems = [replace(prompt.problem, id=str(place)) for place, prompt in enumerate(prompts)]
    settings = teacher.model_dump(include={"samples", "temperature", "top_p"})
    asking = recipe.model_copy(
        update={
            "eval": Eval(benchmarks={_NAME: BenchmarkSource(data=_NAME)}, **settings),
            "model_args": recipe.model_args if teacher.model == recipe.model else {},
        }
    )
    kept = SampleCache(run.path / name)
    if source:
        sample_sources([source], asking, {_NAME: problems}, kept)
    else:
        asyncio.run(_ask_endpoint(teacher, asking, problems, kept))
    replies = []
    for row in pq.read_table(kept.published).to_pylist():
        good = not row["truncated"] and (row["correct"] or row["gold"] is None)
        replies.append(Reply(int(row["problem_id"]), row["step"], stored_reply(row, row["completion"]), good))
    return replies


async def _ask_endpoint(
    teacher: Teacher, recipe: Recipe, problems: Sequence[Problem], kept: SampleCache
) -> None:
    from sampling.engines.endpoint import GOES_ON

    endpoint = endpoint_of(teacher)
    style, sampling = prompt_style(recipe), eval_sampling(recipe)
    chats = [chat_messages(tools_as_text(problem), style) for problem in problems]
    # In place of tokens, a prompt holds its chat's number.
    prompts = [
        Prompt(problem, "\n\n".join(turn.content for turn in chat), np.array([place], dtype=np.int32))
        for place, (problem, chat) in enumerate(zip(problems, chats, strict=True))
    ]

    async def reply(own: GenerationRequest) -> Completion:
        try:
            return await endpoint.reply(
                chats[own.prompt[0]], sampling, own.seed + own.sample, token_cap=stated_limit(recipe.rollout)
            )
        except Refused:  # as an unfinished reply, it is never imitated
            return Completion(np.zeros(0, np.int32), np.zeros(0, np.float32), "", truncated=True)
        except NoReply as error:
            raise UsageError(
                f"{teacher.model} at {teacher.url} gave no reply: {error}\n"
                f"Check the server, or raise teacher.timeout or teacher.retries. {GOES_ON}"
            ) from None

    def draw(_: str, draws: Sequence[GenerationRequest]) -> list["asyncio.Future[Completion]"]:
        return [asyncio.ensure_future(reply(own)) for own in draws]

    benchmark = Benchmark(_NAME, prompts, sampling, settings_label(recipe, sampling), recipe.seed)
    hosted = SavedModel("step-1", 1, teacher.model, known_digest=teacher.model)
    evaluation = Evaluation(benchmark, hosted, [("teacher", hosted.name)])
    if gaps := evaluation.missing(kept):
        with counting("replies", sum(len(samples) for _, samples in gaps)) as drawn:
            await fill({evaluation: gaps}, kept, draw, 4 * teacher.at_once, drawn)
    else:
        evaluation.publish(kept)
