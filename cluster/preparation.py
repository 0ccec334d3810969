"""From a recipe and its problems to prompts that fit the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from transformers import PreTrainedConfig

from benchmarks.evaluation import Benchmark
from cluster.asking import longest_sequence, prepare_benchmarks, prompt_style
from cluster.inputs import Inputs
from cluster.model_check import check_model
from cluster.recipes.schema import Recipe
from rewards.custom import RewardMix
from rl.schedule import DataOrder
from sampling.engines.protocol import Sampling
from sampling.models import ModelSource
from sampling.prompts import build_prompts
from sampling.records.errors import UsageError
from sampling.records.rollout import Prompt


@dataclass(frozen=True)
class Prepared:
    """All that a run needs before Ray starts. `max_tokens` bounds any prompt with its completion."""

    recipe: Recipe
    model: ModelSource
    config: PreTrainedConfig
    rewards: RewardMix
    prompts: Sequence[Prompt]
    sampling: Sampling
    benchmarks: Sequence[Benchmark]
    max_tokens: int
    notes: Sequence[str]

    def batch(self, step: int) -> list[Prompt]:
        return [self.prompts[row] for row in self._order.batch(step)]

    @cached_property
    def _order(self) -> DataOrder:
        groups = [prompt.problem.group for prompt in self.prompts]
        return DataOrder(groups, self.recipe.train.prompts_per_step, self.recipe.seed)


def prepare(recipe: Recipe, inputs: Inputs, rewards: RewardMix) -> Prepared:
    model = ModelSource(recipe.model, recipe.model_args)
    config, tokenizer = check_model(model)
    rollout, style = recipe.rollout, prompt_style(recipe)
    prompts, notes = _short_enough(build_prompts(inputs.train, style, tokenizer), rollout.max_prompt_tokens)
    sampling = Sampling(
        rollout.samples, rollout.max_new_tokens, rollout.temperature, stop=tuple(recipe.prompt.stop)
    )
    keys = "rollout.max_new_tokens or rollout.max_prompt_tokens"
    length = longest_sequence(prompts, sampling, config, "data.train", keys)
    benchmarks, eval_length = prepare_benchmarks(recipe, inputs.benchmarks, tokenizer, config)
    if not benchmarks:
        notes.append("No checkpoint is evaluated, as the recipe has no eval.benchmarks.")
    notes += inputs.notes()
    return Prepared(
        recipe, model, config, rewards, prompts, sampling, benchmarks, max(length, eval_length), notes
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
