"""From the SOURCEs of a command line to their checkpoints. No weights are loaded, nor any model library."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ruamel.yaml import YAML, YAMLError

from sampling.checkpoints.bases import on_one_base, recorded_model, with_bases
from sampling.checkpoints.downloads import shown
from sampling.checkpoints.files import read_json
from sampling.checkpoints.folders import has_any_weights, own_tokenizer
from sampling.checkpoints.hub import hub_model, is_hub_name
from sampling.checkpoints.pooling import as_pool, as_rivals
from sampling.checkpoints.remote import outline
from sampling.checkpoints.run_base import difference_from_run, in_place_of, recorded_base
from sampling.checkpoints.saved import ADAPTED, SavedModel, Source, broken
from sampling.checkpoints.steps import at_step, is_model, saved_in, step_of, steps_in
from sampling.records.errors import UsageError
from sampling.run.directory import RunDirectory
from sampling.run.remote.folder import is_url

_KINDS = "A SOURCE is a run, a model or adapter, a folder of TRL's or verl's checkpoints, or a hub name."


def open_sources(
    sources: Sequence[str], base: str | None = None, pool: bool = False, revision: str | None = None
) -> list[Source]:
    """Rivals with distinct names, or one pool. `revision` is for hub names that have no `@REVISION`."""
    if not sources:
        raise UsageError(f"Give at least one SOURCE. {_KINDS}")
    try:
        given = None if base is None else _given_base(base, revision)
        opened = [_open(text, given, revision) for text in sources]
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}.") from error
    return [as_pool(opened)] if pool else as_rivals(opened)


def _given_base(text: str, revision: str | None) -> SavedModel:
    """A trainer's folder stands here for the final model that was saved in it."""
    folder = _path(_outlined(text))
    if folder.is_dir() and is_model(folder):
        (base,) = with_bases([saved_in(folder)], None)
    else:
        base, *others = _open(text, None, revision).checkpoints
        if others:
            raise UsageError(f"--base takes one model. Choose one, as in {text}:{others[-1].name}.")
    if base.fault:
        raise UsageError(f"--base: {base.fault}")
    return at_step(base, 0)


def _open(text: str, given: SavedModel | None, revision: str | None) -> Source:
    if is_url(text):
        source = _open(_outlined(text), given, revision)
        return replace(source, origin=shown(source.origin))
    if text.endswith(":best") and (run := _run(_path(text[:-5]))):
        if (best := (run.info() or {}).get("best")) is None:
            raise UsageError(f"{run.path} has no best checkpoint. Train it with checkpoints.best=BENCHMARK.")
        text = f"{text[:-5]}:step-{best}"
    if text.endswith(":final") and not _path(text).exists():
        source = _open(text.removesuffix(":final"), given, revision)
        return replace(source, checkpoints=(source.final or source.checkpoints[-1],))
    chosen = None if _path(text).exists() else re.fullmatch(r"(.+):step-(\d+)", text)
    place, step = (chosen[1], int(chosen[2])) if chosen else (text, None)
    folder = _path(place)
    if place and folder.is_dir():
        return _open_folder(folder, step, given)
    if folder.is_file():
        raise UsageError(f"{place} is a file. {_KINDS}")
    if chosen or not is_hub_name(place):
        raise UsageError(f"There is no folder {place}. {_KINDS}")
    return _source(place, place, [hub_model(place, revision)], given)


def _outlined(text: str) -> str:
    """With a local folder in place of a URL. The step stays."""
    if not is_url(text):
        return text
    url = re.sub(r":(best|final|step-\d+)$", "", text)
    return f"{outline(url)}{text.removeprefix(url)}"


def _open_folder(folder: Path, step: int | None, given: SavedModel | None) -> Source:
    home = folder.parent if folder.name == "actor" and step_of(folder.parent) is not None else folder
    is_whole_folder = step is None
    if step is None and (own := step_of(home)) is not None and (is_model(home) or not steps_in(home)):
        folder, steps, is_whole_folder = home.parent, {own: home}, False
    else:
        run = _run(folder)
        holder = run.folder("checkpoints", 0).parent if run else folder
        steps = steps_in(holder) if holder.is_dir() else {}
    run = _run(folder) or (_run(folder.parent) if folder.name == "checkpoints" else None)
    if step is not None:
        if step and step not in steps:
            have = ", ".join(f"step-{each}" for each in steps) or "no steps"
            raise UsageError(f"{folder} has no step-{step}. It has {have}.")
        steps = steps if step == 0 else {step: steps[step]}
    elif run and (run.info() or {}).get("kind") == "teach":  # its earlier checkpoints lack lessons
        steps = dict(list(steps.items())[-1:])
    models = [saved_in(each, in_run=run is not None) for each in steps.values()]
    if not models and step != 0:
        if run or not is_model(folder):
            raise UsageError(_nothing_in(folder, run))
        models = [saved_in(folder)]
    if run:
        base = _base_of_run(run, given, models)
        if given and base.location == given.location and base.known_digest == given.known_digest:
            # The digest that the run recorded for an adapter covers the base that has gone.
            models = [replace(own, known_digest=None) if own.layout in ADAPTED else own for own in models]
        source = _source(run.name(), str(run.path), models, base)
        source = replace(source, recipe_file=run.recipe_file if run.recipe_file.exists() else None)
    else:
        source = _source(folder.name, str(folder), models, given)
        source = _with_final(source, folder, given) if steps and is_whole_folder else source
    if step != 0:
        return source
    if source.base is None:
        raise UsageError(f"{folder} does not know its step-0. Give that model itself as the SOURCE.")
    return replace(source, base=None, checkpoints=(source.base,))


def _with_final(source: Source, folder: Path, given: SavedModel | None) -> Source:
    """Add the model that `Trainer.save_model` wrote beside the steps.

    Its step is known only if `save_state` was called too. A later one than the last step's joins the
    checkpoints, and an earlier one is left over from before the run was resumed.
    """
    if not has_any_weights(folder):
        return source
    [final] = with_bases([saved_in(folder)], given or source.base)
    last = source.checkpoints[-1]
    final = replace(final, name="final", tokenizer=final.tokenizer or last.tokenizer)
    state = folder / "trainer_state.json"
    step = read_json(state).get("global_step") if state.exists() else None
    if not isinstance(step, int) or step == last.step:
        return replace(source, final=final)
    return (
        replace(source, checkpoints=(*source.checkpoints, at_step(final, step)))
        if step > last.step
        else source
    )


def _source(name: str, origin: str, models: list[SavedModel], given: SavedModel | None) -> Source:
    common, models = on_one_base(with_bases(models, given))
    base = common or given
    if len(models) > 1 and models[0].step == 0:
        base, *models = models
    elif models and models[0].step == 0:
        base = None
    # A trainer that was handed no tokenizer saves none with its steps.
    spare = (own_tokenizer(Path(origin)) if Path(origin).is_absolute() else "") or (base and base.tokenizer)
    checkpoints = (replace(saved, tokenizer=saved.tokenizer or spare or "") for saved in models)
    return Source(name, base, tuple(checkpoints), origin=origin)


def _run(folder: Path) -> RunDirectory | None:
    run = RunDirectory(folder)
    return run if run.recipe_file.exists() and run.info() else None


def _base_of_run(run: RunDirectory, given: SavedModel | None, models: list[SavedModel]) -> SavedModel:
    """The model that the run began with, or `--base` where that has gone or changed.

    Adapters mean nothing on another model, so for them `--base` too must be the one that the run recorded.
    """
    try:
        recipe = YAML(typ="safe", pure=True).load(run.recipe_file.read_bytes())
        name, revision = str(recipe["model"]), (recipe.get("model_args") or {}).get("revision")
    except (YAMLError, AttributeError, KeyError, TypeError) as error:
        raise UsageError(f"{run.recipe_file} does not name a model. Restore it.") from error
    adapter = next((saved for saved in reversed(models) if saved.layout in ADAPTED), None)
    info = run.info() or {}
    expected = recorded_base(run.path, info, adapter)
    name = str(run.path / name) if os.path.isdir(run.path / name) else name  # noqa: PTH112 (it never raises)
    if base := recorded_model(name, info.get("base_commit") or revision):
        base = replace(base, known_digest=info.get("base_digest"), expected=expected)
        if given is None or _is_unchanged(base):
            return base
    if given is None:
        return at_step(
            broken(name, f"is the base model of {run.path}, and cannot be found. Give it with --base."), 0
        )
    return in_place_of(given, expected) if adapter else given


def _is_unchanged(base: SavedModel) -> bool:
    try:
        return not (base.fault or difference_from_run(base, {}))
    except (UsageError, OSError, ValueError):  # it cannot be read
        return False


def _nothing_in(folder: Path, run: RunDirectory | None) -> str:
    if run:
        return f"The run {run.path} has no checkpoint yet."
    inner = [str(child) for child in sorted(folder.iterdir()) if child.is_dir() and _is_source(child)]
    hint = f"Did you mean {' or '.join(inner[:3])}?" if inner else _KINDS
    return f"{folder} holds no model and no checkpoints. {hint}"


def _is_source(folder: Path) -> bool:
    return (
        is_model(folder) or (folder / "run.json").exists() or any(step_of(each) for each in folder.glob("*"))
    )


def _path(text: str) -> Path:
    """Links are followed only in the parents, since a link's own name may be what gives its step."""
    path = Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111
    return path.parent.resolve() / path.name if step_of(path) is not None else path.resolve()
