"""How a recipe has a model asked: the prompts' style, and the settings for benchmarks."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from transformers import PreTrainedConfig

from benchmarks.evaluation import Benchmark
from cluster.jobs.inputs import read_chat_template
from cluster.jobs.prompt_inheritance import TrainingTask, recipe_for
from cluster.recipes.schema import Recipe
from sampling.likelihood import ONCE, likelihood_prompt
from sampling.models import HUB_ARGUMENTS
from sampling.prompts import PromptStyle, build_prompts
from sampling.records.errors import UsageError
from sampling.records.problem import Problem
from sampling.run.samples import JUDGED
from sampling.tokenizer import Tokenizer
from sampling.types import Prompt, SamplingParams

# vLLM's other arguments change its speed, not what it samples.
_VLLM_NUMERICS = ("dtype", "hf_overrides", "kv_cache_dtype", "quantization")


def prompt_style(recipe: Recipe) -> PromptStyle:
    asked = recipe.prompt
    examples = tuple((example.prompt, example.reply) for example in asked.examples)
    template = read_chat_template(asked.chat_template)
    return PromptStyle(
        asked.system, asked.instruction, template, asked.chat_template_kwargs, examples, asked.VERSION
    )


def training_style(recipe: Recipe) -> PromptStyle:
    """Return the style of training prompts, where `auto` adds nothing unless a built-in grader counts."""
    style = prompt_style(recipe)
    is_unread = style.instruction == "auto" and not recipe.rewards.grader_weight and style.version > 1
    return replace(style, instruction=None) if is_unread else style


def prepare_benchmarks(
    recipe: Recipe,
    problems: Mapping[str, Sequence[Problem]],
    tokenizer: Tokenizer,
    config: PreTrainedConfig,
    task: TrainingTask | None = None,
) -> tuple[list[Benchmark], int]:
    """The benchmarks, and the most tokens that a prompt of theirs and its completion can come to.

    Given the `task` that `recipe.prompt` was written for, benchmarks of other tasks do not inherit it.
    """
    benchmarks, length = [], 0
    for name, own in problems.items():
        if own[0].options:
            per_character, context = recipe.eval.benchmarks[name].per_character, context_of(config)
            room = context and context - ONCE.max_new_tokens
            prompts, sampling = [likelihood_prompt(p, tokenizer, per_character, room) for p in own], ONCE
            settings = f"likelihood{' per character' * per_character} model={_hash(_loading(recipe))}"
        else:
            asking = asking_for_proofs(own[0], recipe_for(recipe, own, task, name))
            prompts = build_prompts(own, prompt_style(asking), tokenizer)
            sampling = within_context(
                eval_sampling(asking, name), eval_sampling(recipe, name), prompts, config
            )
            settings = settings_label(asking, sampling)
        benchmarks.append(Benchmark(name, prompts, sampling, settings, recipe.seed))
        length = max(length, longest_sequence(prompts, sampling, config, name))
    return benchmarks, length


def asking_for_proofs(problem: Problem, recipe: Recipe) -> Recipe:
    """Return the recipe with a judged problem's instruction and no examples, or else unchanged.

    A run's own instruction and examples ask for a verdict, which would give a false claim away.
    """
    if problem.grader != JUDGED:
        return recipe
    prompt = recipe.prompt.model_copy(update={"instruction": problem.meta["instruction"], "examples": []})
    return recipe.model_copy(update={"prompt": prompt})


def within_context(
    sampling: SamplingParams, stated: SamplingParams, prompts: Sequence[Prompt], config: PreTrainedConfig
) -> SamplingParams:
    """Lower a length limit that was raised above the `stated` one, as far as the model's context demands."""
    if not (context := context_of(config)):
        return sampling
    room = context - max(len(prompt.token_ids) for prompt in prompts)
    return replace(sampling, max_new_tokens=max(stated.max_new_tokens, min(sampling.max_new_tokens, room)))


def context_of(config: PreTrainedConfig) -> int | None:
    return getattr(config.get_text_config(), "max_position_embeddings", None)


def longest_sequence(
    prompts: Sequence[Prompt],
    sampling: SamplingParams,
    config: PreTrainedConfig,
    where: str,
    keys: str = "eval.max_new_tokens",
) -> int:
    """The most tokens that a prompt and its completion can come to, if the model has room for them."""
    longest = max(prompts, key=lambda prompt: len(prompt.token_ids))
    length = len(longest.token_ids) + sampling.max_new_tokens
    context = context_of(config)
    if context and length > context:
        raise UsageError(
            f"Problem {longest.problem.id} of {where} has {len(longest.token_ids)} prompt tokens and may get "
            f"{sampling.max_new_tokens} more, but the model's context holds {context}. Lower {keys}."
        )
    return length


def eval_sampling(recipe: Recipe, benchmark: str | None = None) -> SamplingParams:
    def setting(key: str) -> Any:
        own = getattr(recipe.eval.benchmarks[benchmark], key) if benchmark else None
        return getattr(recipe.eval, key) if own is None else own

    tokens = setting("max_new_tokens") or recipe.rollout.max_new_tokens
    return SamplingParams(
        setting("samples"), tokens, setting("temperature"), setting("top_p"), tuple(recipe.prompt.stop)
    )


def settings_label(recipe: Recipe, sampling: SamplingParams) -> str:
    """The `settings` column: the sampling settings in full, and a short hash of all else that matters."""
    style = {key: value for key, value in vars(prompt_style(recipe)).items() if key != "version"}
    prompting = _hash([style, sampling.stop, *_loading(recipe)])
    draw = f"T={sampling.temperature:g} top_p={sampling.top_p:g}" if sampling.temperature else "greedy"
    return f"{draw} max={sampling.max_new_tokens} prompt={prompting}"


def _loading(recipe: Recipe) -> list[dict[str, Any]]:
    loading = [{key: own} for key, own in recipe.model_args.items() if key not in HUB_ARGUMENTS]
    return loading + [{f"vllm.{k}": own} for k, own in recipe.rollout.vllm.items() if k in _VLLM_NUMERICS]


def _hash(settings: object) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:6]
