"""Checking the models of a job, and sorting them by the engine that can serve them."""

from collections.abc import Sequence
from dataclasses import dataclass

from transformers import PreTrainedConfig

from cluster.jobs.models import check_model, download_weights
from cluster.launch.session import is_embedded
from cluster.recipes.schema import Recipe
from sampling.checkpoints.checks import check_models
from sampling.checkpoints.saved import SavedModel
from sampling.engines.choice import EngineName, check_engine, check_tensor_parallel
from sampling.engines.scheduler import ModelGroup, group_models
from sampling.tokenizer import Tokenizer


@dataclass(frozen=True)
class CheckedModelGroup:
    """Models that share an engine, and so a configuration and a tokenizer."""

    kin: ModelGroup
    config: PreTrainedConfig
    tokenizer: Tokenizer


def check_model_groups(models: Sequence[SavedModel], recipe: Recipe) -> list[CheckedModelGroup]:
    """Raises `UsageError` for any model that could not be sampled."""
    check_engine(recipe.rollout.engine)
    check_models(models, recipe.model_args)
    members = [member for saved in models for member in saved.members]
    lineups = [
        CheckedModelGroup(kin, *check_model(kin.source, to_train=False))
        for kin in group_models(members, recipe.model_args)
    ]
    for lineup in lineups:  # as far as it is known before Ray says which devices there are
        engine: EngineName = "transformers" if recipe.rollout.engine == "transformers" else "vllm"
        check_tensor_parallel(engine, lineup.config, recipe.cluster.tensor_parallel)
    if is_embedded():
        for lineup in lineups:
            download_weights(lineup.kin.source)
    return lineups
