"""Where a model's weights lie, and what a SOURCE holds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from sampling.checkpoints.digests import folder_digest
from sampling.checkpoints.files import read_json
from sampling.records.errors import UsageError
from sampling.records.problem import Problem
from sampling.routing.layout import ROUTER
from sampling.routing.router import Router

Layout = Literal["transformers", "adapter", "fsdp", "bank"]
# Those that are added to a base model.
ADAPTED = ("adapter", "bank")


@dataclass(frozen=True)
class RunBase:
    """What the run or checkpoint in the folder `run` recorded of the model that it began with."""

    run: str
    # Of the tensors as the learner held them: on this device, and with a new adapter like this one merged in.
    digest: str
    device: str
    merged_adapter: "SavedModel | None"
    # The digest of each file of a folder, or the commit of a hub model. A run may have neither.
    weight_files: tuple[tuple[str, str], ...]
    settings_files: tuple[tuple[str, str], ...]
    commit: str | None


@dataclass(frozen=True)
class SavedModel:
    """One set of weights, not yet read."""

    name: str
    step: int
    # An absolute folder, or a hub name.
    location: str
    layout: Layout = "transformers"
    # The folder or hub name with the config. An adapter's is its base's; that of shards holds no weights.
    architecture: str = ""
    # The folder or hub name with the tokenizer, which an adapter may have of its own.
    tokenizer: str = ""
    # What loading needs from `location`. Empty for a hub model.
    files: tuple[str, ...] = ()
    # The commit of `location`, where that is a hub name.
    revision: str | None = None
    # What an adapter is added to, its largest rank, and why vLLM cannot serve it as a LoRA, if it cannot.
    base: "SavedModel | None" = None
    rank: int | None = None
    merge_because: str | None = None
    # A bank's, in the router's order.
    adapters: tuple["SavedModel", ...] = ()
    # Kept for `check_models`, so that a broken checkpoint blocks only the jobs that use it.
    fault: str | None = None
    known_digest: str | None = None
    # Set where this stands for a run's base model. `check_models` makes sure that it still is that model.
    expected: RunBase | None = None

    @cached_property
    def digest(self) -> str:
        """Changes with the model's files, and not with their place. The first use may read them all."""
        if self.fault:
            raise UsageError(self.fault)
        if known := self.known_digest or self.revision:
            return known
        return folder_digest(Path(self.location), self.files, self.base.digest if self.base else "")

    @property
    def members(self) -> list["SavedModel"]:
        """The weights that may answer for it."""
        return [self.base, *self.adapters] if self.base and self.adapters else [self]

    @cached_property
    def router(self) -> Router | None:
        return Router.restored(read_json(Path(self.location, ROUTER))) if self.adapters else None

    def answering(self, problem: Problem) -> "SavedModel":
        """The one of its `members` that answers this."""
        number = self.router.route(problem.prompt) if self.router else None
        return self.members[0] if number is None else self.adapters[number]

    def adapter_for(self, problem: Problem) -> dict[str, str | None]:
        """What a row or a response says of a bank's choice."""
        own = self.answering(problem)
        return {"adapter": None if own is self.base else own.name} if self.adapters else {}

    def loading_args(self, model_args: Mapping[str, Any]) -> dict[str, Any]:
        """`model_args` for `architecture`, with a hub model pinned to the commit that the digest names."""
        revision = self.revision or (self.base.revision if self.base else None)
        others = {key: value for key, value in model_args.items() if key != "revision"}
        return others | {"revision": revision} if revision else others


@dataclass(frozen=True)
class Source:
    """`name` is the samples table's `run`, `base` is step 0, and `checkpoints` are oldest first."""

    name: str
    base: SavedModel | None
    checkpoints: tuple[SavedModel, ...]
    recipe_file: Path | None = None
    # The folder or hub name that was opened. Checkpoints of one training run share it.
    origin: str = ""
    # The model that a trainer saved beside its steps when it ended.
    final: SavedModel | None = None


def refuse_banks(models: Iterable[SavedModel]) -> None:
    """For a job that needs one set of weights."""
    if bank := next((saved for saved in models if saved.adapters), None):
        raise UsageError(
            f"{bank.location} is a bank, whose router chooses the weights for each prompt. Only eval, infer "
            f"and serve take one. Here, give one of its adapters, such as {bank.adapters[0].location}."
        )


def broken(location: Path | str, fault: str) -> SavedModel:
    """`fault` continues a sentence that begins with the location."""
    return SavedModel(Path(location).name, 1, str(location), fault=f"{location} {fault}")
