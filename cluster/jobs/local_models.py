"""Judges, writers and reviewers that have no URL, and so run on the engine pool."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from actors.engine_pool import EnginePool
from cluster.jobs.engines import launch_engines
from cluster.jobs.models import CheckedModelGroup, check_model_groups
from cluster.jobs.prompts import context_length
from cluster.recipes.schema import Recipe
from sampling.checkpoints.saved import SavedModel, refuse_banks
from sampling.engines.errors import TooLong
from sampling.prompts import PromptStyle, build_prompts, without_reasoning
from sampling.records.errors import UsageError
from sampling.records.problem import Message, Problem
from sampling.tokenizer import Tokenizer
from sampling.types import Completion, GenerationRequest, Prompt, SamplingParams

_OF_THE_RECIPES_MODEL = ("hf_overrides", "max_model_len", "quantization")


@dataclass(frozen=True)
class LocalAsk:
    """Asks one saved model for a reply to a chat. `max_tokens` bounds the prompt with the reply."""

    engines: EnginePool
    saved: SavedModel
    tokenizer: Tokenizer
    max_tokens: int

    async def __call__(self, messages: Sequence[Message], sampling: SamplingParams, seed: int) -> Completion:
        """Return one reply. Raises `TooLong` if the chat leaves no room for it."""
        if sampling.max_new_tokens >= self.max_tokens:
            raise UsageError(
                f"{self.saved.name} has room for {self.max_tokens} tokens, and a reply alone may take "
                f"{sampling.max_new_tokens}. Lower its max_new_tokens."
            )
        prompt = chat_prompt(messages, self.tokenizer, may_reason=not sampling.pattern)
        if len(prompt.token_ids) + sampling.max_new_tokens > self.max_tokens:
            raise TooLong(f"the prompt and max_new_tokens come to over the {self.max_tokens} tokens that fit")
        request = GenerationRequest(0, prompt.token_ids, seed, 0, replace(sampling, samples=1))
        [completion] = await self.engines.generate([request], self.saved.digest)
        return replace(completion, text=prompt.reply(completion.text))


@contextmanager
def running_local_models(
    models: Sequence[SavedModel], recipe: Recipe, max_tokens: int
) -> Iterator[dict[str, LocalAsk]]:
    """Keep engines up for these models inside the block, and give a way to ask each, by digest."""
    groups = check_local_models(models, recipe)
    bounds = [min(max_tokens, context_length(group.config) or max_tokens) for group in groups]
    with launch_engines(_for_others(recipe), groups, bounds, revisits=True) as actors:
        yield {
            digest: LocalAsk(actors.pool, saved, group.tokenizer, bound)
            for group, bound in zip(groups, bounds, strict=True)
            for digest, saved in group.saved.models.items()
        }


def check_local_models(
    models: Sequence[SavedModel], recipe: Recipe, max_new_tokens: int = 0
) -> list[CheckedModelGroup]:
    """Check that the models can be sampled, with room for such a reply, and return their groups."""
    refuse_banks(models)
    groups = check_model_groups(models, _for_others(recipe))
    for context in filter(None, (context_length(group.config) for group in groups)):
        if max_new_tokens >= context:
            raise UsageError(
                f"its context of {context} tokens leaves no room for a prompt. Lower max_new_tokens."
            )
    return groups


def chat_prompt(messages: Sequence[Message], tokenizer: Tokenizer, may_reason: bool = True) -> Prompt:
    """Return a chat as a prompt, in the model's own template."""
    problem = Problem("asked", tuple(messages), None, "auto", "asked")
    [prompt] = build_prompts([problem], PromptStyle(instruction=None), tokenizer)
    return prompt if may_reason else without_reasoning(prompt, tokenizer)


def _for_others(recipe: Recipe) -> Recipe:
    """Return the recipe's engine and hardware, without what describes its own model."""
    trust = {key: value for key, value in recipe.model_args.items() if key == "trust_remote_code"}
    vllm = {key: value for key, value in recipe.rollout.vllm.items() if key not in _OF_THE_RECIPES_MODEL}
    rollout = recipe.rollout.model_copy(update={"vllm": vllm})
    return recipe.model_copy(update={"model_args": trust, "rollout": rollout})
