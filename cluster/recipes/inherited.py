"""The recipe of a command that samples from SOURCEs: a run's own, with the command's overrides."""

import json
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from benchmarks.data.sources import short_name
from cluster.recipes.files import load_recipe
from cluster.recipes.schema import Recipe
from sampling.records.errors import UsageError
from sampling.sources.saved import Source

_log = logging.getLogger(__name__)

_BLANK = Path(__file__).with_name("blank.yaml")
_OVERRIDE = re.compile(r"-*[a-z_]+(\.[^=/]+)?=")
_NEVER_INHERITED = re.compile(r"(data\.(grader|columns)|model_args|eval\.limit)[.=]|eval=")
_TRAINING_ONLY = re.compile(
    r"(model|out|data\.train|rollout\.(samples|temperature)|(train|checkpoints|guard|rewards|teacher|track)(\..*)?)"
)


def split_overrides(words: Iterable[str]) -> tuple[list[str], list[str]]:
    """Paths and names, and `key=value` words. A sweep's folder may be called `lr=1e-5`."""
    paths: list[str] = []
    overrides: list[str] = []
    for word in words:
        is_override = _OVERRIDE.match(word) and not Path(word[:200]).exists()
        (overrides if is_override else paths).append(word)
    return paths, overrides


def own_recipe(overrides: Sequence[str]) -> Recipe:
    """What the command line itself says."""
    try:
        return load_recipe(_BLANK, overrides)
    except UsageError as error:
        raise UsageError(str(error).removeprefix(f"In the recipe {_BLANK}:\n")) from error


def never_inherited(overrides: Sequence[str]) -> Recipe:
    """For the keys that describe the command's own files and SOURCEs. Others may need the run's recipe."""
    return own_recipe([word for word in overrides if _NEVER_INHERITED.match(word)])


def inherited_recipe(sources: Sequence[Source], overrides: Sequence[str]) -> Recipe:
    """All SOURCEs are asked as the first run among them was. `cluster` described other hardware, and goes."""
    for key in (override.partition("=")[0] for override in overrides):
        if _TRAINING_ONLY.fullmatch(key):
            _log.warning("%s has no effect here: the keys for sampling are under eval and prompt.", key)
    runs = [(source.name, source.recipe_file) for source in sources if source.recipe_file]
    if not runs:
        return own_recipe(overrides)
    first, *others = (load_recipe(file, ["cluster={}", *overrides]) for _, file in runs)
    for (name, _), other in zip(runs[1:], others, strict=True):
        if other.prompt != first.prompt:
            _log.warning("%s was trained with other prompts, but is asked as %s was.", name, runs[0][0])
    return first


def eval_recipe(
    sources: Sequence[Source], overrides: Sequence[str], files: Sequence[str], flags: Mapping[str, int]
) -> Recipe:
    """`files` take the place of the run's benchmarks, and `flags` are settings for every benchmark.

    The run's `data` section described its training files, so only the command's own applies to these.
    """
    own = never_inherited(overrides)
    chosen = [f"eval.benchmarks={json.dumps(_by_name(files), ensure_ascii=False)}"] if files else []
    overrides = [*chosen, *overrides, *(f"eval.{key}={value}" for key, value in flags.items())]
    recipe = inherited_recipe(sources, overrides)
    benchmarks = {}
    for name, benchmark in recipe.eval.benchmarks.items():
        changes: dict[str, object] = dict.fromkeys(flags)
        if files and benchmark.columns is None:
            changes["columns"] = own.data.columns
        if benchmark.grader == "auto":
            changes["grader"] = own.data.grader
        benchmarks[name] = benchmark.model_copy(update=changes)
    return recipe.model_copy(update={"eval": recipe.eval.model_copy(update={"benchmarks": benchmarks})})


def _by_name(files: Sequence[str]) -> dict[str, str]:
    """A benchmark's name becomes a file's, so `my set (1).csv` is `my set _1_`."""
    named: dict[str, str] = {}
    for file in files:
        name = re.sub(r"^\W|[^\w.+@ -]", "_", short_name(file))[:100]
        if name in named:
            raise UsageError(
                f"{named[name]} and {file} would both be called {name}. "
                "In place of --data, give each a name with eval.benchmarks.NAME=FILE."
            )
        named[name] = file
    return named
