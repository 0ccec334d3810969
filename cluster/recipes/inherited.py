"""The recipe of a command that samples from SOURCEs: the safe part of a run's, with the overrides."""

import json
import logging
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.data.sources import short_name
from cluster.recipes.files import load_recipe, overridden, read_recipe, validated
from cluster.recipes.permitted import changes_results, may_inherit
from cluster.recipes.rewards import Rewards
from cluster.recipes.schema import Recipe
from sampling.checkpoints.saved import Source
from sampling.records.credentials import without_secrets
from sampling.records.errors import UsageError
from sampling.run.directory import RunDirectory

_log = logging.getLogger(__name__)

_BLANK = Path(__file__).with_name("blank.yaml")
_SECTIONS = {"model", "model_args", "seed", "data", "prompt", "eval", "rollout", "teach"}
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


def inherited_recipe(
    sources: Sequence[Source], overrides: Sequence[str], with_benchmarks: bool = False
) -> Recipe:
    """Build the recipe from the first run among the SOURCEs, so that all are asked as that one was.

    Only the keys that `may_inherit` allows are taken from it. The overrides may set any key.
    """
    for key in (override.partition("=")[0] for override in overrides):
        if _TRAINING_ONLY.fullmatch(key):
            _log.warning("%s has no effect here: the keys for sampling are under eval and prompt.", key)
    runs = [(source.name, source.recipe_file) for source in sources if source.recipe_file]
    if not runs:
        return own_recipe(overrides)
    first, *others = (read_recipe(file) for _, file in runs)
    for (name, _), other in zip(runs[1:], others, strict=True):
        if overridden(other, overrides).get("prompt") != overridden(first, overrides).get("prompt"):
            _log.warning("%s was trained with other prompts, but is asked as %s was.", name, runs[0][0])
    if not with_benchmarks and isinstance(first.get("eval"), dict):
        first["eval"].pop("benchmarks", None)
    return _inheriting(first, runs[0][1], overrides)


def inherited_model_args(sources: Sequence[Source], overrides: Sequence[str]) -> dict[str, Any]:
    """Return the `model_args` of `inherited_recipe`, for a command that uses none of the run's prompts."""
    file = next((source.recipe_file for source in sources if source.recipe_file), None)
    if file is None:
        return own_recipe(overrides).model_args
    model_args = read_recipe(file).get("model_args")
    return _inheriting(read_recipe(_BLANK) | {"model_args": model_args}, file, overrides).model_args


def _inheriting(saved: dict[str, Any], file: Path, overrides: Sequence[str]) -> Recipe:
    """Apply the overrides to the keys of a run's recipe, and leave out the rest that may not be inherited."""
    run, given = RunDirectory(file.parent), overridden({}, overrides)
    withheld: dict[str, Any] = {}

    def permitted(table: dict[str, Any], command: Any, prefix: str) -> dict[str, Any]:
        kept: dict[str, Any] = {}
        for name, value in table.items():
            key = prefix + str(name).replace(".", "_")  # a benchmark's name may hold a dot
            is_given = isinstance(command, dict) and name in command
            if isinstance(value, dict) and value:
                inner = permitted(value, command[name] if is_given else None, f"{key}.")
                kept |= {name: inner} if inner or is_given else {}
            elif is_given or may_inherit(key, value, run):
                kept[name] = value
            elif value not in (None, {}):
                withheld[f"{prefix}{name}"] = value
        return kept

    sections = {name: section for name, section in saved.items() if name in _SECTIONS}
    table = permitted(overridden(sections, overrides), given, "")
    _tell_of_withheld(withheld, file)
    if "lessons" in saved:  # they make it a taught run, and their files are not needed
        names = (lesson.get("name") if isinstance(lesson, dict) else None for lesson in saved["lessons"])
        table.setdefault("lessons", [{"name": name} for name in names])
    recipe = validated(table | {"out": run.path}, file)
    # The weight says whether a built-in grader read the replies in training. The functions are left behind.
    if (
        isinstance(weight := saved["rewards"].get("grader_weight"), int | float)
        and not recipe.rewards.functions
    ):
        return recipe.model_copy(update={"rewards": Rewards.model_construct(grader_weight=weight)})
    return recipe


def _tell_of_withheld(withheld: Mapping[str, Any], file: Path) -> None:
    """Refuse where the results would be wrong without a key, and otherwise name the arguments left out."""

    def as_overrides(keys: Iterable[str]) -> str:
        values = ((key, without_secrets(withheld[key], key)) for key in keys)
        return "".join(
            f"\n  {shlex.quote(f'{key}={json.dumps(value, default=str)}')}" for key, value in values
        )

    if needed := list(filter(changes_results, withheld)):
        raise UsageError(
            f"{file} has settings that only your own command can give, since a run may be somebody else's. "
            f"If you trust them, add them to the command, or else give other values:{as_overrides(needed)}"
        )
    if arguments := [key for key in withheld if key.startswith(("model_args.", "rollout.vllm."))]:
        _log.warning(
            "These are not taken from %s. If you need and trust them, add them to the command:%s",
            *(file, as_overrides(arguments)),
        )


def eval_recipe(
    sources: Sequence[Source], overrides: Sequence[str], files: Sequence[str], flags: Mapping[str, int]
) -> Recipe:
    """`files` take the place of the run's benchmarks, and `flags` are settings for every benchmark.

    The run's `data` section described its training files, so only the command's own applies to these.
    """
    own = never_inherited(overrides)
    chosen = [f"eval.benchmarks={json.dumps(_by_name(files), ensure_ascii=False)}"] if files else []
    overrides = [*chosen, *overrides, *(f"eval.{key}={value}" for key, value in flags.items())]
    recipe = inherited_recipe(sources, overrides, with_benchmarks=True)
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
