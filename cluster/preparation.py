"""From a recipe and its problems to prompts that fit the model."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from transformers import PreTrainedConfig

from benchmarks.evaluation import Benchmark
from cluster.inputs import Inputs
from cluster.model_check import check_model
from cluster.recipes.schema import Recipe
from sampling.engines.protocol import Sampling
from sampling.models import ModelSource
from sampling.prompts import PromptStyle, build_prompts
from sampling.records.errors import UsageError
from sampling.records.rollout import Prompt


@dataclass(frozen=True)
class Prepared:
    """All that a run needs before Ray starts. `max_tokens` bounds any prompt with its completion."""

    recipe: Recipe
    model: ModelSource
    config: PreTrainedConfig
    prompts: Sequence[Prompt]
    sampling: Sampling
    benchmarks: Sequence[Benchmark]
    max_tokens: int
    notes: Sequence[str]


def prepare(recipe: Recipe, inputs: Inputs) -> Prepared:
    model = ModelSource(recipe.model, recipe.model_args)
    config, tokenizer = check_model(model)
    asked, rollout = recipe.prompt, recipe.rollout
    examples = tuple((example.prompt, example.reply) for example in asked.examples)
    style = PromptStyle(
        asked.system, asked.instruction, inputs.chat_template, asked.chat_template_kwargs, examples
    )

    prompts, notes = _short_enough(build_prompts(inputs.train, style, tokenizer), rollout.max_prompt_tokens)
    sampling = Sampling(rollout.samples, rollout.max_new_tokens, rollout.temperature, stop=tuple(asked.stop))
    lengths = [
        _length(
            prompts, sampling, config, "data.train", "rollout.max_new_tokens or rollout.max_prompt_tokens"
        )
    ]
    benchmarks = []
    for name, problems in inputs.benchmarks.items():
        own = _eval_sampling(recipe, name)
        benchmarks.append(Benchmark(name, build_prompts(problems, style, tokenizer), own, _label(own, style)))
        lengths.append(_length(benchmarks[-1].prompts, own, config, name, "eval.max_new_tokens"))
    if not benchmarks:
        notes.append("No checkpoint is evaluated, as the recipe has no eval.benchmarks.")
    return Prepared(
        recipe, model, config, prompts, sampling, benchmarks, max(lengths), [*notes, *inputs.leaks()]
    )


def _short_enough(prompts: list[Prompt], limit: int) -> tuple[list[Prompt], list[str]]:
    kept = [prompt for prompt in prompts if len(prompt.token_ids) <= limit]
    if len(kept) == len(prompts):
        return kept, []
    longest = max(len(prompt.token_ids) for prompt in prompts)
    fault = f"longer than rollout.max_prompt_tokens ({limit}). Raise it to {longest} to train on them all."
    if not kept:
        raise UsageError(f"Every training prompt is {fault}")
    return kept, [
        f"{len(prompts) - len(kept)} of {len(prompts)} training prompts were left out, being {fault}"
    ]


def _length(
    prompts: Sequence[Prompt], sampling: Sampling, config: PreTrainedConfig, where: str, keys: str
) -> int:
    """The most tokens that a prompt and its completion can come to, if the model has room for them."""
    longest = max(prompts, key=lambda prompt: len(prompt.token_ids))
    length = len(longest.token_ids) + sampling.max_new_tokens
    context = getattr(config.get_text_config(), "max_position_embeddings", None)
    if context and length > context:
        raise UsageError(
            f"Problem {longest.problem.id} of {where} has {len(longest.token_ids)} prompt tokens and may get "
            f"{sampling.max_new_tokens} more, but the model's context holds {context}. Lower {keys}."
        )
    return length


def _eval_sampling(recipe: Recipe, benchmark: str) -> Sampling:
    def setting(key: str) -> Any:
        own = getattr(recipe.eval.benchmarks[benchmark], key)
        return getattr(recipe.eval, key) if own is None else own

    tokens = setting("max_new_tokens") or recipe.rollout.max_new_tokens
    return Sampling(
        setting("samples"), tokens, setting("temperature"), setting("top_p"), tuple(recipe.prompt.stop)
    )


def _label(sampling: Sampling, style: PromptStyle) -> str:
    """The `settings` column: the sampling settings in full, and a short hash of the prompt's."""
    prompting = hashlib.sha256(json.dumps([vars(style), sampling.stop], sort_keys=True).encode()).hexdigest()[
        :6
    ]
    draw = f"T={sampling.temperature:g} top_p={sampling.top_p:g}" if sampling.temperature else "greedy"
    return f"{draw} max={sampling.max_new_tokens} prompt={prompting}"
