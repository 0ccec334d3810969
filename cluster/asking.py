"""How a recipe has a model asked: the prompts' style, and the settings for benchmarks."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from transformers import PreTrainedConfig

from benchmarks.evaluation import Benchmark
from cluster.inputs import read_chat_template
from cluster.recipes.schema import Recipe
from sampling.engines.protocol import Sampling
from sampling.likelihood import ONCE, likelihood_prompt
from sampling.models import HUB_ARGUMENTS
from sampling.prompts import PromptStyle, build_prompts
from sampling.records.errors import UsageError
from sampling.records.problem import Problem
from sampling.records.rollout import Prompt
from sampling.tokenizer import Tokenizer

# vLLM's other arguments change its speed, not what it samples.
_VLLM_NUMERICS = ("dtype", "hf_overrides", "kv_cache_dtype", "quantization")


def prompt_style(recipe: Recipe) -> PromptStyle:
    asked = recipe.prompt
    examples = tuple((example.prompt, example.reply) for example in asked.examples)
    template = read_chat_template(asked.chat_template)
    return PromptStyle(asked.system, asked.instruction, template, asked.chat_template_kwargs, examples)


def prepare_benchmarks(
    recipe: Recipe, problems: Mapping[str, Sequence[Problem]], tokenizer: Tokenizer, config: PreTrainedConfig
) -> tuple[list[Benchmark], int]:
    """The benchmarks, and the most tokens that a prompt of theirs and its completion can come to."""
    style, benchmarks, length = prompt_style(recipe), [], 0
    for name, own in problems.items():
        if own[0].options:
            per_character, context = recipe.eval.benchmarks[name].per_character, context_of(config)
            room = context and context - ONCE.max_new_tokens
            prompts, sampling = [likelihood_prompt(p, tokenizer, per_character, room) for p in own], ONCE
            settings = f"likelihood{' per character' * per_character} model={_hash(_loading(recipe))}"
        else:
            prompts, sampling = build_prompts(own, style, tokenizer), eval_sampling(recipe, name)
            settings = settings_label(recipe, sampling)
        benchmarks.append(Benchmark(name, prompts, sampling, settings, recipe.seed))
        length = max(length, longest_sequence(prompts, sampling, config, name))
    return benchmarks, length


def context_of(config: PreTrainedConfig) -> int | None:
    return getattr(config.get_text_config(), "max_position_embeddings", None)


def longest_sequence(
    prompts: Sequence[Prompt],
    sampling: Sampling,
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


def eval_sampling(recipe: Recipe, benchmark: str | None = None) -> Sampling:
    def setting(key: str) -> Any:
        own = getattr(recipe.eval.benchmarks[benchmark], key) if benchmark else None
        return getattr(recipe.eval, key) if own is None else own

    tokens = setting("max_new_tokens") or recipe.rollout.max_new_tokens
    return Sampling(
        setting("samples"), tokens, setting("temperature"), setting("top_p"), tuple(recipe.prompt.stop)
    )


def settings_label(recipe: Recipe, sampling: Sampling) -> str:
    """The `settings` column: the sampling settings in full, and a short hash of all else that matters."""
    prompting = _hash([vars(prompt_style(recipe)), sampling.stop, *_loading(recipe)])
    draw = f"T={sampling.temperature:g} top_p={sampling.top_p:g}" if sampling.temperature else "greedy"
    return f"{draw} max={sampling.max_new_tokens} prompt={prompting}"


def _loading(recipe: Recipe) -> list[dict[str, Any]]:
    loading = [{key: own} for key, own in recipe.model_args.items() if key not in HUB_ARGUMENTS]
    return loading + [{f"vllm.{k}": own} for k, own in recipe.rollout.vllm.items() if k in _VLLM_NUMERICS]


def _hash(settings: object) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:6]
