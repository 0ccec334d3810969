"""From a recipe and its problems to prompts that fit the model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
from transformers import PreTrainedConfig

from benchmarks.evaluation import Benchmark
from benchmarks.stats.guard import can_reach, independent_groups, look_level
from cluster.jobs.announcements import announce_benchmarks, announce_prompt, announce_training
from cluster.jobs.inputs import Inputs
from cluster.jobs.models import check_model, starting_model
from cluster.jobs.prompt_inheritance import as_begun, recipe_for_replay
from cluster.jobs.prompts import longest_sequence, prepare_benchmarks, prompt_style, training_style
from cluster.jobs.train.learner_config import learning_of
from cluster.recipes.schema import Recipe
from rewards.custom import RewardMix
from rl.config import LearnerConfig
from rl.schedule import DataOrder
from sampling.checkpoints.saved import Source
from sampling.demonstrations import demonstrations
from sampling.models import ModelSource
from sampling.prompts import build_prompts
from sampling.records.errors import UsageError
from sampling.seeds import derive_seed
from sampling.tokenizer import Tokenizer
from sampling.types import Prompt, SamplingParams, TrajectoryGroup

Replies = Sequence[tuple[Prompt, str]]
Row = TypeVar("Row")


@dataclass(frozen=True)
class TrainSetup:
    """All that a run needs before Ray starts. `max_tokens` bounds any prompt with its completion.

    The `teacher`'s replies, and those to the `unanswered` rows of replay, are added once it has.
    `replay_recipe` has the `prompt` section with which replay is asked.
    """

    recipe: Recipe
    model: ModelSource
    config: PreTrainedConfig
    tokenizer: Tokenizer
    learning: LearnerConfig
    rewards: RewardMix
    prompts: Sequence[Prompt]
    sampling: SamplingParams
    benchmarks: Sequence[Benchmark]
    guarded: Sequence[Benchmark]
    max_tokens: int
    notes: Sequence[str]
    replay_recipe: Recipe
    teacher: Source | None = None
    unanswered: Sequence[Prompt] = ()
    demonstrations: Sequence[TrajectoryGroup] = ()
    replay: Sequence[TrajectoryGroup] = ()

    @property
    def rows(self) -> int:
        return len(self.demonstrations or self.prompts)

    @property
    def steps(self) -> int:
        return self.recipe.train.steps_over(self.rows)

    def batch(self, step: int, retry: int = 0) -> list[Prompt]:
        """A `retry` draws prompts at random, and so leaves the order of the epoch as it is."""
        rows = self._order.batch(step)
        if retry:
            generator = np.random.default_rng(derive_seed(self.recipe.seed, "retry", step, retry))
            rows = generator.choice(self.rows, len(rows), replace=len(rows) > self.rows).tolist()
        return [self.prompts[row] for row in rows]

    def demonstrated(self, step: int) -> list[TrajectoryGroup]:
        return [self.demonstrations[row] for row in self._order.batch(step)]

    def replayed(self, step: int) -> list[TrajectoryGroup]:
        return [self.replay[row] for row in self._replay_order.batch(step)]

    @cached_property
    def _order(self) -> DataOrder:
        prompts = [own.prompt for own in self.demonstrations] or self.prompts
        return DataOrder(
            [own.problem.group for own in prompts], self.recipe.train.prompts_per_step, self.recipe.seed
        )

    @cached_property
    def _replay_order(self) -> DataOrder:
        assert self.recipe.train.replay
        groups = list(map(str, range(len(self.replay))))
        return DataOrder(
            groups, self.recipe.train.replay.rows_per_step, derive_seed(self.recipe.seed, "replay")
        )


def prepare(recipe: Recipe, inputs: Inputs, rewards: RewardMix) -> TrainSetup:
    recipe = as_begun(recipe)
    model = starting_model(recipe)
    config, tokenizer = check_model(model)
    rollout, notes = recipe.rollout, list[str]()
    replay_recipe = recipe_for_replay(recipe, inputs.replay, inputs.task)
    prompts, replay = (
        _short_enough(build_prompts(problems, style, tokenizer), rollout.max_prompt_tokens, what, notes)
        for problems, style, what in (
            (inputs.train, training_style(recipe), "training"),
            (inputs.replay, prompt_style(replay_recipe), "replay"),
        )
    )
    sampling = SamplingParams(
        rollout.samples, rollout.max_new_tokens, rollout.temperature, stop=tuple(recipe.prompt.stop)
    )
    keys = "rollout.max_new_tokens or rollout.max_prompt_tokens"
    length = longest_sequence([*prompts, *replay], sampling, config, "data.train", keys)
    benchmarks, eval_length = prepare_benchmarks(recipe, inputs.benchmarks, tokenizer, config, inputs.task)
    guarded, guard_length = prepare_benchmarks(
        recipe.as_guard(), inputs.guarded, tokenizer, config, inputs.task
    )
    announce_training(recipe, prompts)
    if replay:
        announce_prompt("The first prompt of train.replay", replay[0])
    announce_benchmarks({"Benchmark": benchmarks, "The guard's benchmark": guarded})
    if not benchmarks:
        notes.append("No checkpoint is evaluated, as the recipe has no eval.benchmarks.")
    prepared = TrainSetup(
        recipe=recipe,
        model=model,
        config=config,
        tokenizer=tokenizer,
        learning=learning_of(recipe, inputs.functions, model),
        rewards=rewards,
        prompts=prompts,
        sampling=sampling,
        benchmarks=benchmarks,
        guarded=guarded,
        max_tokens=max(length, eval_length, guard_length),
        notes=notes + inputs.notes(recipe),
        replay_recipe=replay_recipe,
        teacher=inputs.teacher,
        unanswered=[prompt for prompt in replay if prompt.problem.reply is None],
    )
    _check_guard(prepared)
    given = [[(p, p.problem.reply) for p in own if p.problem.reply is not None] for own in (prompts, replay)]
    return with_demonstrations(prepared, *given, final=not recipe.teacher and not prepared.unanswered)


def with_demonstrations(
    prepared: TrainSetup, taught: Replies, replayed: Replies, *, final: bool
) -> TrainSetup:
    """With these replies added, but for those that are too long. After the `final` ones, none can come."""
    recipe, notes = prepared.recipe, list(prepared.notes)
    limit = recipe.rollout.max_new_tokens

    def short_enough(replies: Replies, what: str) -> list[TrajectoryGroup]:
        rollouts = demonstrations(replies, prompt_style(recipe), prepared.tokenizer) if replies else []
        lengths = [len(rollout.completions[0].token_ids) for rollout in rollouts]
        return _within(rollouts, lengths, limit, f"{what} replies", "rollout.max_new_tokens", notes)

    lessons = [*prepared.demonstrations, *short_enough(taught, "training")]
    replay = [*prepared.replay, *short_enough(replayed, "replay")]
    if final and prepared.unanswered and not replay:
        raise UsageError(
            "The starting model finished no right reply to train.replay. Give its rows a `completion`, or "
            "raise rollout.max_new_tokens."
        )
    return replace(prepared, demonstrations=lessons, replay=replay, notes=notes)


def _short_enough(prompts: list[Prompt], limit: int, what: str, notes: list[str]) -> list[Prompt]:
    lengths = [len(prompt.token_ids) for prompt in prompts]
    return _within(prompts, lengths, limit, f"{what} prompts", "rollout.max_prompt_tokens", notes)


def _within(
    rows: list[Row], lengths: list[int], limit: int, what: str, key: str, notes: list[str]
) -> list[Row]:
    kept = [row for row, length in zip(rows, lengths, strict=True) if length <= limit]
    if len(kept) < len(rows):
        fault = f"longer than {key} ({limit}). Raise it to {max(lengths)} to train on them all."
        if not kept:
            raise UsageError(f"All the {what} are {fault}")
        notes.append(f"{len(rows) - len(kept)} of {len(rows)} {what} were left out, being {fault}")
    return kept


def _check_guard(prepared: TrainSetup) -> None:
    if guard := prepared.recipe.guard:
        looks = len(guard.steps(prepared.steps))
        level = look_level(looks * len(prepared.guarded))
        for benchmark in prepared.guarded:
            if not can_reach(level, groups := independent_groups(benchmark.prompts)):
                raise UsageError(
                    f"With {groups} groups of problems and {looks} looks, no drop on guard.benchmarks."
                    f"{benchmark.name} could be significant. Give it more problems, or raise guard.every."
                )
