"""Reading a recipe with its overrides, and writing it out again.

The YAML is version 1.2, in which `5e-6` is a number and `no` is text.
"""

import io
import os
import re
from collections.abc import Collection, Iterable, Mapping
from copy import deepcopy
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

import benchmarks.facts
from benchmarks.data.sources import SENTINEL, is_local, short_name
from cluster.recipes.errors import explain
from cluster.recipes.rewards import settle_rewards
from cluster.recipes.schema import Recipe
from cluster.recipes.teaching import TeachRecipe
from cluster.recipes.training import without_method_defaults
from sampling.records.credentials import HIDDEN, was_hidden, without_secrets
from sampling.records.errors import UsageError
from sampling.run.remote.folder import RemoteFolder, is_url

SHIPPED = {file.stem: file for file in sorted((Path(__file__).parent / "shipped").glob("*.yaml"))}

_Raw = dict[str, Any]

_SHIPPED_DATA = "shipped://"
_CONSULTANTS = ("teacher", "judge", "writer", "reviewer")
# Secrets that a saved recipe can do without, as their libraries fall back on HF_TOKEN and WANDB_API_KEY.
_ALSO_IN_ENVIRONMENT = ("model_args.token", "rollout.vllm.hf_token", "track.wandb.settings.api_key")
# An override of one clears the other.
_ALTERNATIVES = (
    {"checkpoints.count", "checkpoints.every"},
    {"train.steps", "train.epochs"},
    {"train.warmup_steps", "train.warmup_share"},
)


def load_recipe(recipe: str | Path, overrides: Iterable[str] = ()) -> Recipe:
    """A YAML file or a shipped recipe's name, with `dotted.key=value` overrides. Raises `UsageError`.

    Paths in the file are relative to it, and paths in overrides to the working directory.
    """
    table = overridden(read_recipe(recipe), overrides)
    if hidden := [key for key, value in flattened(table).items() if was_hidden(key, value)]:
        raise UsageError(
            f"{recipe} was saved with {HIDDEN} in place of the secrets in {', '.join(hidden)}. Give the "
            f"recipe that the run began with, or add {hidden[0]}=… to the command."
        )
    return validated(table, recipe)


def saved_recipe(file: Path) -> Recipe:
    """A run's recipe.yaml, to compare with another recipe. It lacks its secrets, so it is not for running."""
    return validated(read_recipe(file), file)


def read_recipe(recipe: str | Path) -> _Raw:
    """The keys of a recipe, unchecked, with short forms spelled out and paths made absolute."""
    file = Path(recipe) if is_url(recipe) else _find(recipe)
    raw = _parse(_fetch(str(recipe)), str(recipe)) if is_url(recipe) else _parse(file.read_bytes(), str(file))
    if not isinstance(raw, dict):
        raise UsageError(
            f"{recipe} should hold keys and values. `retainrl recipes demo` prints a recipe to edit."
        )
    if is_url(recipe) and raw.get("out") == ".":  # a run's own
        raw["out"] = str(recipe).rpartition("/")[0]
    _settle(raw, Path() if is_url(recipe) else file.parent)
    return raw


def overridden(table: _Raw, overrides: Iterable[str]) -> _Raw:
    """Copy what `read_recipe` gave, with `dotted.key=value` overrides applied."""
    raw, overrides = deepcopy(table), list(overrides)
    if isinstance(raw.get("train"), dict) and any(word.startswith("train.method=") for word in overrides):
        raw["train"] = without_method_defaults(raw["train"])
    for override in overrides:
        _override(raw, override)
        _settle(raw, Path(), {word.partition("=")[0] for word in overrides if "://" in word})
    return raw


def validated(table: _Raw, recipe: str | Path) -> Recipe:
    """Check the keys that were read from the file `recipe`. Raises `UsageError`."""
    raw = {"out": Path("runs", Path(recipe).stem).resolve()} | table
    try:
        return (TeachRecipe if raw.keys() & {"lessons", "teach"} else Recipe).model_validate(raw)
    except ValidationError as error:
        raise UsageError(f"In the recipe {recipe}:\n{explain(error)}") from error


def saved_form(recipe: Recipe) -> _Raw:
    """The recipe's keys as they may be saved, compared or sent to a tracker: without any secret."""
    table = without_secrets(recipe.model_dump(mode="json", exclude=set(recipe.UNUSED)))
    for *sections, name in (key.split(".") for key in _ALSO_IN_ENVIRONMENT):
        arguments = reduce(lambda inner, section: inner.get(section) or {}, sections, table)
        if arguments.get(name) == HIDDEN:
            del arguments[name]
    return table


def dump_recipe(recipe: Recipe) -> bytes:
    """For the run directory. `out` is the file's own folder, so the run may be moved."""
    yaml, text = YAML(), io.BytesIO()
    yaml.dump(saved_form(recipe) | {"out": "."}, text)
    return text.getvalue()


def flattened(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The values of nested tables, by dotted key."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def _find(recipe: str | Path) -> Path:
    if (file := _at_home(recipe)).is_file():
        return file
    if str(recipe) in SHIPPED:
        return SHIPPED[str(recipe)]
    raise UsageError(
        f"There is no recipe {recipe}. Give a YAML file, or a shipped name: {', '.join(SHIPPED)}."
    )


def _fetch(url: str) -> bytes:
    folder, _, name = url.rpartition("/")
    if not name.endswith((".yaml", ".yml", ".json")):
        raise UsageError(f"{url} is not a YAML file. A run's own recipe is {url.rstrip('/')}/recipe.yaml.")
    try:
        return RemoteFolder(folder).read(name)
    except FileNotFoundError:
        raise UsageError(f"There is no recipe {url}.") from None


def _at_home(path: str | Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib's raises where ~name is no user)


def _parse(text: bytes | str, place: str) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError) as error:
        detail = re.sub(r'in "<\w+ string>", ', "at ", str(error).split("\n\nTo suppress")[0])
        # The parser quotes the line, or a repeated key's values, and either may hold a secret.
        detail = re.sub(r":\n.*\n *\^ \(line: \d+\)| with value .*", "", detail)
        raise UsageError(
            f"{place} is not valid YAML: {detail}\n"
            "Indent with spaces, save as UTF-8, and put text that holds : or \\ in single quotes."
        ) from None


def _override(raw: _Raw, override: str) -> None:
    key, equals, value = override.partition("=")
    if key.startswith("-"):
        name = key.lstrip("-")
        if name.partition(".")[0] not in TeachRecipe.model_fields and "." not in name:
            raise UsageError(f"{key} is neither an option of this command nor a recipe key. See --help.")
        raise UsageError(
            f"Recipe keys take no dashes: write {name}={without_secrets(value, name) or 'VALUE'}."
        )
    if not equals or not key:
        typed = re.sub(r"^([\w.]+)([: ]+)(.+)", lambda m: m[1] + m[2] + without_secrets(m[3], m[1]), override)
        raise UsageError(
            f"{typed!r} is not an override. Write key=value with no spaces, as in train.steps=10."
        )
    *sections, name = key.split(".")
    table = raw
    for section in sections:
        if isinstance(table.get(section), list):
            raise UsageError(f"{key} cannot be set, as {section} is a list. Give the whole list.")
        if not isinstance(table.get(section), dict):
            table[section] = {}
        table = table[section]
    # YAML would take a # to begin a comment, and a folder called 0123 or 2026-12-25 for a number or a date.
    verbatim = (key == "out" or "#" in value) and value != "" and not value.startswith(tuple("'\"[{"))
    table[name] = value if verbatim else _parse(value, f"The value of {key}")
    for alternatives in _ALTERNATIVES:
        if key in alternatives and table[name] is not None:
            for other in alternatives - {key}:
                table.pop(other.rpartition(".")[2], None)


def _settle(raw: _Raw, folder: Path, given_urls: Collection[str] = ()) -> None:
    """Spell out the short forms and make paths absolute. Wrong types are left for validation."""

    def path(value: Any) -> Any:
        if not isinstance(value, str) or not value:
            return value
        if "://" in value:
            raise UsageError(
                f"{value} is a URL, and outside out, model and data sources only local paths will do."
            )
        return str((folder / _at_home(value)).resolve())

    def source(value: Any) -> Any:
        if isinstance(value, str) and value.startswith(_SHIPPED_DATA):
            return str(
                Path(benchmarks.facts.__file__).with_name("shipped") / value.removeprefix(_SHIPPED_DATA)
            )
        return path(value) if is_local(value, folder) else value

    def file(value: Any) -> Any:
        return source(value) if is_url(value) else path(value)

    def table(name: str) -> _Raw:
        if name in raw and raw[name] is None:  # a heading with nothing under it
            raw[name] = {}
        return raw[name] if isinstance(raw.get(name), dict) else {}

    def model(value: Any) -> Any:
        """A folder, which may be followed by a step, or else a name on the hub."""
        place = value.partition(":")[0] if isinstance(value, str) and not is_url(value) else ""
        return path(value) if place.startswith((".", "~")) or (place and (folder / place).is_dir()) else value

    data, prompt, evaluation, train, *_ = map(
        table, ("data", "prompt", "eval", "train", "rollout", "checkpoints", "cluster", "track")
    )
    settle_rewards(raw, path)
    if "out" in raw:
        out = raw["out"].removeprefix("file://") if isinstance(raw["out"], str) else raw["out"]
        raw["out"] = out if is_url(out) else path(out)
    for role in _CONSULTANTS:
        if isinstance(raw.get(role), str):
            raw[role] = {"model": raw[role]}
    # A url may come later on the command line, and a server's name for a model may be a folder's too.
    for own in (raw, *(raw.get(role) for role in _CONSULTANTS if f"{role}.url" not in given_urls)):
        if isinstance(own, dict) and "model" in own and not own.get("url"):
            own["model"] = model(own["model"])
    if isinstance(judge := raw.get("judge"), dict) and "prompt" in judge:
        judge["prompt"] = path(judge["prompt"])
    for key in train.keys() & {"advantage", "loss"}:
        train[key] = path(train[key])
    if isinstance(train.get("replay"), str | list):
        train["replay"] = {"data": train["replay"]}
    if isinstance(replay := train.get("replay"), dict) and "data" in replay:
        replay["data"] = [source(item) for item in _listed(replay["data"])]
    if "train" in data:
        data["train"] = [source(item) for item in _listed(data["train"])]
    if "lessons" in raw:
        raw["lessons"] = [{"name": own} if isinstance(own, str) else own for own in _listed(raw["lessons"])]
        for lesson in (own for own in raw["lessons"] if isinstance(own, dict)):
            lesson |= {key: source(lesson[key]) for key in lesson.keys() & {"examples", "panel"}}
            lesson |= {key: file(lesson[key]) for key in lesson.keys() & {"facts", "document"}}
    if "skills_folder" in (teach := table("teach")):
        teach["skills_folder"] = path(teach["skills_folder"])
    if "cross_panel" in teach:
        teach["cross_panel"] = file(teach["cross_panel"])
    if teach.get("sentinel", SENTINEL) != SENTINEL:
        teach["sentinel"] = path(teach["sentinel"])
    prompts = [prompt]
    for section in (evaluation, raw.get("guard")):
        if isinstance(section, dict) and "benchmarks" in section:
            section["benchmarks"] = _named(section["benchmarks"])
            for benchmark in section["benchmarks"].values():
                if "data" in benchmark:
                    benchmark["data"] = source(benchmark["data"])
                if isinstance(benchmark.get("prompt"), dict):
                    prompts.append(benchmark["prompt"])
    for prompt in prompts:
        if "stop" in prompt:
            prompt["stop"] = _listed(prompt["stop"])
        if prompt.get("chat_template", "auto") != "auto":
            prompt["chat_template"] = path(prompt["chat_template"])


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _named(benchmarks: Any) -> dict[str, _Raw]:
    """A table for each benchmark. Bare files are named after themselves, and null removes one."""
    if not isinstance(benchmarks, dict):
        files = _listed(benchmarks)
        benchmarks = {short_name(str(file)): file for file in files}
        if len(benchmarks) < len(files):
            raise UsageError("Two benchmarks have the same name. Write them as {NAME: FILE, NAME: FILE}.")
    kept = {name: own for name, own in benchmarks.items() if own is not None}
    return {name: own if isinstance(own, dict) else {"data": own} for name, own in kept.items()}
