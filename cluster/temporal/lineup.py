"""Checking the models of a job, and sorting them by the engine that can serve them."""

from collections.abc import Sequence
from dataclasses import dataclass

from transformers import PreTrainedConfig

from cluster.model_check import check_model, download_weights
from cluster.recipes.schema import Recipe
from cluster.runtime import is_embedded
from sampling.engines.choice import EngineName, check_engine, check_tensor_parallel
from sampling.sources.checks import check_models
from sampling.sources.saved import SavedModel
from sampling.sources.sharing import Kin, kin_of
from sampling.tokenizer import Tokenizer


@dataclass(frozen=True)
class Lineup:
    """Models that share an engine, and so a configuration and a tokenizer."""

    kin: Kin
    config: PreTrainedConfig
    tokenizer: Tokenizer


def line_up(models: Sequence[SavedModel], recipe: Recipe) -> list[Lineup]:
    """Raises `UsageError` for any model that could not be sampled."""
    check_engine(recipe.rollout.engine)
    check_models(models, recipe.model_args)
    members = [member for saved in models for member in saved.members]
    lineups = [
        Lineup(kin, *check_model(kin.source, to_train=False)) for kin in kin_of(members, recipe.model_args)
    ]
    for lineup in lineups:  # as far as it is known before Ray says which devices there are
        engine: EngineName = "transformers" if recipe.rollout.engine == "transformers" else "vllm"
        check_tensor_parallel(engine, lineup.config, recipe.cluster.tensor_parallel)
    if is_embedded():
        for lineup in lineups:
            download_weights(lineup.kin.source)
    return lineups
