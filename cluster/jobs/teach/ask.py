"""The `ask` job. One question is not worth starting Ray or vLLM, so the model runs in this process."""

import asyncio
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from benchmarks.facts.multicall import Step, direct, multi_call
from cluster.recipes.inherited import inherited_recipe, never_inherited
from cluster.recipes.teaching import TeachRecipe
from sampling.checkpoints.downloads import downloading
from sampling.checkpoints.finding import open_sources
from sampling.checkpoints.saved import SavedModel
from sampling.records.errors import UsageError
from sampling.records.problem import Problem
from sampling.types import Completion, GenerationRequest, Prompt, SamplingParams

if TYPE_CHECKING:
    from cluster.jobs.teach.voice import RoutedGenerator

_log = logging.getLogger(__name__)


def ask(run: str, question: str, overrides: Sequence[str] = (), in_steps: bool = False) -> list[Step]:
    """The last step has the answer."""
    if not question.strip():
        raise UsageError('The question is empty. Give it in quotes: retainrl ask RUN "What is …?"')
    with downloading():
        revision = never_inherited(overrides).model_args.get("revision")
        [source] = open_sources([run], None, pool=True, revision=revision)
        recipe, saved = (
            inherited_recipe([source], [*overrides, "rollout.engine=transformers"]),
            source.checkpoints[-1],
        )
        if not isinstance(recipe, TeachRecipe):
            raise UsageError(
                f"{run} is not a run of `retainrl teach`. Ask other models with `retainrl infer`."
            )
        steps = asyncio.run((multi_call if in_steps else direct)(_voice(recipe, saved), question))
    for step in steps if saved.adapters else ():
        if step.role == "recall" and step.lesson is None:
            which = f" {step.asked!r}" if in_steps else ""
            _log.warning("No lesson matched%s, so the base model answered.", which)
    return steps


def _voice(recipe: TeachRecipe, saved: SavedModel) -> "RoutedGenerator":
    import torch
    from transformers.utils.logging import disable_progress_bar

    from cluster.jobs.model_groups import check_model_groups
    from cluster.jobs.prompts import context_of, eval_sampling, prompt_style
    from cluster.jobs.teach.voice import RoutedGenerator
    from sampling.engines.choice import EngineSpec
    from sampling.engines.scheduler import SharedEngine

    disable_progress_bar()
    base = saved.base or saved
    lineups = check_model_groups([saved, base], recipe)
    device = "cuda" if recipe.cluster.device != "cpu" and torch.cuda.is_available() else "cpu"
    room = context_of(lineups[0].config) or recipe.teach.max_tokens
    engines: dict[str, SharedEngine] = {}
    for own in lineups:
        engine = SharedEngine(EngineSpec("transformers", own.kin.source, device, room), own.kin)
        engines |= dict.fromkeys(own.kin.models, engine)
    lessons = saved.router.lessons() if saved.router else {}

    async def route(question: str) -> tuple[SavedModel, str | None]:
        own = saved.answering(Problem("asked", question, None, "word", "asked"))
        return own, lessons.get(own.name, own.name) if own in saved.adapters else None

    async def generate(own: SavedModel, prompt: Prompt, sampling: SamplingParams) -> Completion:
        draw = GenerationRequest(0, prompt.token_ids, recipe.seed, 0, sampling)
        return engines[own.digest].advance([(own.digest, draw)], [], [], math.inf).finished[0]

    sampling = replace(eval_sampling(recipe), samples=1)
    return RoutedGenerator(route, generate, base, lineups[0].tokenizer, prompt_style(recipe), sampling, room)
