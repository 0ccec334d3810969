"""Giving adapters their base model, and noticing those that were trained on another."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sampling.checkpoints import verl
from sampling.checkpoints.digests import weights_digest
from sampling.checkpoints.folders import plain_folder
from sampling.checkpoints.hub import hub_model, is_hub_name
from sampling.checkpoints.remote import outline
from sampling.checkpoints.run_base import base_of_adapter, in_place_of
from sampling.checkpoints.saved import ADAPTED, SavedModel
from sampling.checkpoints.steps import at_step, saved_in
from sampling.records.errors import UsageError
from sampling.run.remote.folder import is_url, is_users_store


def recorded_model(name: str, revision: str | None = None, is_given: bool = False) -> SavedModel | None:
    """Step 0 as a recipe or an adapter names it, or None where it is no longer to be found.

    Unless the name `is_given` by the user, it may be a stranger's, and cannot choose a server to contact.
    """
    if is_url(name) and not (is_given or is_users_store(name)):
        return None
    try:
        name = str(outline(name)) if is_url(name) else name
        if name and Path(name).is_dir():
            folder = Path(name).resolve()
            # An adapter may lie inside its base, which is then not to be taken for the adapter.
            return at_step(
                plain_folder(folder) if (folder / "lora_adapter").is_dir() else saved_in(folder), 0
            )
        return at_step(hub_model(name, revision), 0) if is_hub_name(name) else None
    except UsageError:
        return None


def with_bases(models: Sequence[SavedModel], given: SavedModel | None) -> list[SavedModel]:
    """`given` is `--base`, or the base of the models' run."""
    names = {saved.architecture for saved in models if saved.layout in ADAPTED}
    # A run knows its base by its contents, whatever is now at the path that its adapters name.
    recorded = {name: given if given and given.expected else recorded_model(name) for name in names}
    attached = []
    for saved in models:
        try:
            attached.append(saved if saved.fault else _attach(saved, recorded.get(saved.architecture), given))
        except UsageError as error:
            attached.append(replace(saved, fault=str(error)))
    return attached


def on_one_base(models: Sequence[SavedModel]) -> tuple[SavedModel | None, list[SavedModel]]:
    """The base that most of a pool's adapters share, and the pool with the others marked as faults."""
    bases = Counter(saved.base for saved in models if saved.base)
    if not bases:
        return None, list(models)
    [(common, _)] = bases.most_common(1)
    remedy = "The adapters of a pool share one base: leave it out, or evaluate it as a rival."
    return common, [
        replace(saved, fault=f"{_another_base(saved, saved.base.location, common)} {remedy}")
        if saved.base and not _same(saved.base, common)
        else saved
        for saved in models
    ]


def _attach(saved: SavedModel, own: SavedModel | None, given: SavedModel | None) -> SavedModel:
    if verl.lacks_base(saved):
        if given is None:
            raise UsageError(f"{saved.location} holds only LoRA weights. Give their model with --base.")
        return replace(saved, base=_whole(given, saved))
    if saved.layout not in ADAPTED:
        return saved
    name = saved.architecture
    if not (given and given.expected) and (expected := base_of_adapter(saved)):
        given = given and in_place_of(given, expected)
        own = given or (own and replace(own, expected=expected))
    if given and not given.fault and not _stands_for(given, name, own):
        raise UsageError(
            f"{_another_base(saved, name, given)} Leave out --base or, if they are one model, set "
            "base_model_name_or_path in its adapter_config.json."
        )
    if (base := given or own) is None:
        raise UsageError(
            f"{saved.location} is an adapter for {name or 'a model that it does not name'}, which cannot be "
            "found. Give that model with --base."
        )
    base = _whole(base, saved)
    return _on(base, replace(saved, adapters=tuple(_on(base, adapter) for adapter in saved.adapters)))


def _on(base: SavedModel, saved: SavedModel) -> SavedModel:
    return replace(saved, base=base, architecture=base.location, tokenizer=saved.tokenizer or base.tokenizer)


def _stands_for(given: SavedModel, name: str, own: SavedModel | None) -> bool:
    if own is not None:
        return _same(own, given)
    # A path that has gone says nothing about the model that was there, but a hub name does.
    return (
        "/" not in name or not is_hub_name(name) or _short(name.partition("@")[0]) == _short(given.location)
    )


def _same(one: SavedModel, other: SavedModel) -> bool:
    """Folders are compared by their weights. A download of a hub model is known only by its name."""
    if one.location == other.location:
        return True
    if one.revision or other.revision or one.fault or other.fault:
        return _short(one.location) == _short(other.location)
    try:
        return weights_digest(Path(one.location), one.files) == weights_digest(
            Path(other.location), other.files
        )
    except UsageError:
        return False


def _short(location: str) -> str:
    """The Hub's cache keeps a model in `models--OWNER--NAME/snapshots/COMMIT`."""
    path = Path(location)
    cached = path.parent.name == "snapshots"
    return (path.parent.parent.name.rpartition("--")[2] if cached else path.name).casefold()


def _whole(base: SavedModel, adapter: SavedModel) -> SavedModel:
    if base.fault:
        raise UsageError(f"The base of {adapter.location} cannot be used. {base.fault}")
    if base.layout != "transformers":
        raise UsageError(f"The base of {adapter.location} must be a whole model, and {base.location} is not.")
    return base


def _another_base(adapter: SavedModel, its_base: str, wanted: SavedModel) -> str:
    return f"{adapter.location} is an adapter for another base model: {its_base}, not {wanted.location}."
