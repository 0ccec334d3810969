"""The `ask` job. One question is not worth starting Ray or vLLM, so the model runs in this process."""

import asyncio
import logging
import math
from collections.abc import Sequence
from dataclasses import replace

from benchmarks.facts.multicall import CallStep, direct, multi_call
from cluster.jobs.teach.routed_generator import RoutedGenerator
from cluster.recipes.inherited import command_only_recipe, inherited_recipe
from cluster.recipes.teaching import TeachRecipe
from sampling.checkpoints.downloads import downloading
from sampling.checkpoints.find import open_sources
from sampling.checkpoints.saved import SavedModel
from sampling.records.errors import UsageError
from sampling.records.problem import Problem
from sampling.types import Completion, GenerationRequest, Prompt, SamplingParams

_log = logging.getLogger(__name__)


def ask(run: str, question: str, overrides: Sequence[str] = (), in_steps: bool = False) -> list[CallStep]:
    """Put one question to a taught run, and return the calls that were made. The last has the answer."""
    if not question.strip():
        raise UsageError('The question is empty. Give it in quotes: retainrl ask RUN "What is …?"')
    with downloading():
        revision = command_only_recipe(overrides).model_args.get("revision")
        [source] = open_sources([run], None, pool=True, revision=revision)
        recipe, saved = (
            inherited_recipe([source], [*overrides, "rollout.engine=transformers"]),
            source.checkpoints[-1],
        )
        if not isinstance(recipe, TeachRecipe):
            raise UsageError(
                f"{run} is not a run of `retainrl teach`. Ask other models with `retainrl infer`."
            )
        steps = asyncio.run((multi_call if in_steps else direct)(_load(recipe, saved), question))
    for step in steps if saved.adapters else ():
        if step.role == "recall" and step.lesson is None:
            which = f" {step.asked!r}" if in_steps else ""
            _log.warning("No lesson matched%s, so the base model answered.", which)
    return steps


def _load(recipe: TeachRecipe, saved: SavedModel) -> RoutedGenerator:
    """Load a taught checkpoint, and its base model, into this process."""
    import torch
    from transformers.utils.logging import disable_progress_bar

    from cluster.jobs.models import check_model_groups
    from cluster.jobs.prompts import context_length, eval_sampling, prompt_style
    from sampling.engines.choice import EngineSpec
    from sampling.engines.scheduler import EngineScheduler

    disable_progress_bar()
    base = saved.base or saved
    groups = check_model_groups([saved, base], recipe)
    device = "cuda" if recipe.cluster.device != "cpu" and torch.cuda.is_available() else "cpu"
    max_tokens = context_length(groups[0].config) or recipe.teach.max_tokens
    engines: dict[str, EngineScheduler] = {}
    for group in groups:
        engine = group.saved.start(EngineSpec("transformers", group.saved.source, device, max_tokens))
        engines |= dict.fromkeys(group.saved.models, engine)
    lessons = saved.router.lessons() if saved.router else {}

    async def route(question: str) -> tuple[str, str | None]:
        chosen = saved.answering(Problem("asked", question, None, "word", "asked"))
        return chosen.digest, lessons.get(chosen.name, chosen.name) if chosen in saved.adapters else None

    async def generate(digest: str, prompt: Prompt, sampling: SamplingParams) -> Completion:
        request = GenerationRequest(0, prompt.token_ids, recipe.seed, 0, sampling)
        return engines[digest].advance([(digest, request)], [], [], math.inf).finished[0]

    sampling, style = replace(eval_sampling(recipe), samples=1), prompt_style(recipe)
    return RoutedGenerator(route, generate, base.digest, groups[0].tokenizer, style, sampling, max_tokens)
