"""From the options that `infer` and `serve` share to a checked pool and strategy."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from cluster.cli.temporal import Choosing
from cluster.jobs.prompt_inheritance import overridden_keys
from cluster.recipes.inherited import command_only_recipe, inherited_recipe
from cluster.recipes.schema import Recipe
from cluster.recipes.teaching import TeachRecipe
from sampling.checkpoints.finding import open_sources
from sampling.checkpoints.saved import SavedModel
from sampling.records.errors import UsageError
from sampling.run.samples import JUDGED
from sampling.scorers.spec import ScorerSpec
from sampling.temporal.allocation import pool_indices
from sampling.temporal.answering import Strategy

_log = logging.getLogger(__name__)

MAX_K = 4096
_USUAL_K = _USUAL_T = 8


@dataclass(frozen=True)
class CheckpointPool:
    """`models` are all the checkpoints, oldest first, whichever of them the strategy uses.

    `recipe` comes from the run's `recipe_file`, if there is one, and the command's `overridden` keys.
    """

    name: str
    recipe: Recipe
    models: Sequence[SavedModel]
    strategy: Strategy
    scorer: ScorerSpec | None
    recipe_file: Path | None = None
    overridden: Sequence[str] = ()

    def used(self) -> list[SavedModel]:
        return [self.models[place] for place in dict.fromkeys(self.strategy.members(len(self.models)))]

    def grader(self, own: str) -> str:
        """How to read the answer to a problem, where `own` is what the problem says."""
        return next((name for name in (own, self.recipe.data.grader) if name != "auto"), "math")


def open_pool(sources: Sequence[str], overrides: Sequence[str], options: Choosing) -> CheckpointPool:
    """No model library is imported, unless there is a scoring model to check."""
    model_args = command_only_recipe(overrides).model_args
    [source] = open_sources(sources, options.base, pool=True, revision=model_args.get("revision"))
    recipe, models = inherited_recipe([source], overrides), source.checkpoints
    t = options.t if options.t is not None else len(options.weights or ()) or min(len(models), _USUAL_T)
    k = options.k if options.k is not None else 1 if isinstance(recipe, TeachRecipe) else _USUAL_K
    strategy = Strategy(k, t, options.select, options.spacing, options.weights, options.early_stop)
    trust = {key: own for key, own in model_args.items() if key == "trust_remote_code"}
    scorer = None if options.scorer is None else ScorerSpec.parse(options.scorer, options.aggregation, trust)
    if t > len(models):
        raise UsageError(
            f"-t {t} is larger than the pool: {source.name} has {len(models)} checkpoint(s), "
            f"{', '.join(saved.name for saved in models)}. The base model is not one. "
            f"Give -t {len(models)} or less."
        )
    check_strategy(strategy, len(models), scorer is not None)
    if options.fit:
        strategy = _fitted(strategy, models, options.fit)
    if scorer:
        scorer.check()
    return CheckpointPool(
        source.name, recipe, models, strategy, scorer, source.recipe_file, overridden_keys(overrides)
    )


def check_strategy(strategy: Strategy, count: int, scored: bool, max_k: int = MAX_K) -> None:
    if strategy.k > max_k:
        raise UsageError(f"k = {strategy.k} is past the limit of {max_k}.")
    if strategy.weights and len(strategy.weights) != strategy.t:
        raise UsageError(
            f"There are {len(strategy.weights)} weights for t = {strategy.t}. Give one for each."
        )
    if strategy.select != "maj" and not scored:
        raise UsageError(
            f"Selection by {strategy.select} needs scores. Add --scorer MODEL, or --scorer logprob."
        )
    if strategy.select != "maj" and strategy.early_stop:
        raise UsageError("Only a majority can be known early. Drop --early-stop, or select by maj.")
    strategy.members(count)


def _fitted(strategy: Strategy, models: Sequence[SavedModel], validation: str) -> Strategy:
    from benchmarks.data.samples.grades import GradingOptions
    from benchmarks.data.samples.runs import load_samples, local_copy
    from benchmarks.data.samples.table import with_columns
    from sampling.temporal.fitting import fit_weights

    if strategy.weights:
        raise UsageError("Give --weights or --fit, not both.")
    pool = [models[place] for place in pool_indices(len(models), strategy.t, strategy.spacing)]
    with TemporaryDirectory(prefix="retainrl-") as scratch:
        samples = load_samples([local_copy(validation)], GradingOptions(), Path(scratch)).table
    samples = samples.filter([own != JUDGED for own in samples["grader"].to_pylist()])
    # Another run has a step-8 too, so a checkpoint goes by its name only in a file that has no digests.
    names = {saved.digest: saved.name for saved in pool}
    rows = zip(samples["digest"].to_pylist(), samples["checkpoint"].to_pylist(), strict=True)
    samples = with_columns(
        samples, checkpoint=[names.get(digest, "") if digest else own for digest, own in rows]
    )
    weights = fit_weights(samples, [saved.name for saved in pool], strategy.k, strategy.select)
    shares = (f"{saved.name} {weight:.2f}" for saved, weight in zip(pool, weights, strict=True))
    _log.info("Fitted weights: %s.", ", ".join(shares))
    return replace(strategy, weights=tuple(weights))
