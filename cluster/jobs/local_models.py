"""Consultants that have no URL, on the engines that `eval` uses."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from actors.engine_pool import Engines
from cluster.jobs.engines import launch_fleet
from cluster.jobs.model_groups import CheckedModelGroup, check_model_groups
from cluster.jobs.prompts import context_of
from cluster.launch.session import ray_session
from cluster.recipes.schema import Recipe
from sampling.checkpoints.saved import SavedModel, refuse_banks
from sampling.engines.failures import TooLong
from sampling.prompts import PromptStyle, build_prompts, without_reasoning
from sampling.records.errors import UsageError
from sampling.records.problem import Message, Problem
from sampling.tokenizer import Tokenizer
from sampling.types import Completion, GenerationRequest, Prompt, SamplingParams

_OF_THE_RECIPES_MODEL = ("hf_overrides", "max_model_len", "quantization")


@dataclass(frozen=True)
class LocalAsk:
    engines: Engines
    saved: SavedModel
    tokenizer: Tokenizer
    max_tokens: int

    async def __call__(self, messages: Sequence[Message], sampling: SamplingParams, seed: int) -> Completion:
        if sampling.max_new_tokens >= self.max_tokens:
            raise UsageError(
                f"{self.saved.name} has room for {self.max_tokens} tokens, and a reply alone may take "
                f"{sampling.max_new_tokens}. Lower its max_new_tokens."
            )
        prompt = chat_prompt(messages, self.tokenizer, may_reason=not sampling.pattern)
        if len(prompt.token_ids) + sampling.max_new_tokens > self.max_tokens:
            raise TooLong(f"the prompt and max_new_tokens come to over the {self.max_tokens} tokens that fit")
        draw = GenerationRequest(0, prompt.token_ids, seed, 0, replace(sampling, samples=1))
        completion = await self.engines.draw(self.saved.digest, [draw])[0]
        return replace(completion, text=prompt.reply(completion.text))


@contextmanager
def local_asks(
    models: Sequence[SavedModel], recipe: Recipe, max_tokens: int
) -> Iterator[dict[str, LocalAsk]]:
    """By digest."""
    lineups = consultant_lineups(models, recipe)
    bounds = [min(max_tokens, context_of(lineup.config) or max_tokens) for lineup in lineups]
    with ray_session(), launch_fleet(_for_others(recipe), lineups, bounds, resident=True) as fleet:
        engines = Engines(fleet.teams, pin=True)
        yield {
            digest: LocalAsk(engines, saved, lineup.tokenizer, bound)
            for lineup, bound in zip(lineups, bounds, strict=True)
            for digest, saved in lineup.kin.models.items()
        }


def consultant_lineups(
    models: Sequence[SavedModel], recipe: Recipe, max_new_tokens: int = 0
) -> list[CheckedModelGroup]:
    refuse_banks(models)
    lineups = check_model_groups(models, _for_others(recipe))
    for context in filter(None, (context_of(lineup.config) for lineup in lineups)):
        if max_new_tokens >= context:
            raise UsageError(
                f"its context of {context} tokens leaves no room for a prompt. Lower max_new_tokens."
            )
    return lineups


def chat_prompt(messages: Sequence[Message], tokenizer: Tokenizer, may_reason: bool = True) -> Prompt:
    """In the model's own template."""
    problem = Problem("asked", tuple(messages), None, "auto", "asked")
    [prompt] = build_prompts([problem], PromptStyle(instruction=None), tokenizer)
    return prompt if may_reason else without_reasoning(prompt, tokenizer)


def _for_others(recipe: Recipe) -> Recipe:
    """The recipe's engine and hardware, without what describes its own model."""
    trust = {key: own for key, own in recipe.model_args.items() if key == "trust_remote_code"}
    vllm = {key: own for key, own in recipe.rollout.vllm.items() if key not in _OF_THE_RECIPES_MODEL}
    rollout = recipe.rollout.model_copy(update={"vllm": vllm})
    return recipe.model_copy(update={"model_args": trust, "rollout": rollout})
