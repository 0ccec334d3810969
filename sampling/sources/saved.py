"""Where a model's weights lie, and what a SOURCE holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from sampling.records.errors import UsageError
from sampling.sources.digests import folder_digest

Layout = Literal["transformers", "adapter", "fsdp"]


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
    # Kept for `check_models`, so that a broken checkpoint blocks only the jobs that use it.
    fault: str | None = None
    known_digest: str | None = None

    @cached_property
    def digest(self) -> str:
        """Changes with the model's files, and not with their place. The first use may read them all."""
        if self.fault:
            raise UsageError(self.fault)
        if known := self.known_digest or self.revision:
            return known
        return folder_digest(Path(self.location), self.files, self.base.digest if self.base else "")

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


def broken(location: Path | str, fault: str) -> SavedModel:
    """`fault` continues a sentence that begins with the location."""
    return SavedModel(Path(location).name, 1, str(location), fault=f"{location} {fault}")
