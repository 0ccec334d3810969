"""Which files of a SOURCE at a URL are downloaded, and when.

Recognising checkpoints takes the names of their files, so an empty file stands in for each until it comes.
Weights come only once their model is known to be used.
"""

import re
from pathlib import Path

from sampling.checkpoints import downloads
from sampling.checkpoints.files import SETTINGS_FILES, VERL_TRACKER, matching
from sampling.checkpoints.saved import SavedModel, Source
from sampling.records.errors import UsageError
from sampling.run.manifest import check_files, read_manifest

_OF_A_RUN = ("run.json", "recipe.yaml", VERL_TRACKER)
_SETTINGS = (*SETTINGS_FILES, "*.json")


def outline(url: str) -> Path:
    """A folder that looks like the one at the URL, and that knows of the run which it is a part of."""
    folder, url = downloads.local(url), url.rstrip("/")
    for file in downloads.awaited(folder):
        if file.suffix != ".parquet" or file == folder:
            file.touch()
    downloads.fetch(folder / name for name in _OF_A_RUN)
    # A trainer's tokenizer may be here, and not with its steps.
    downloads.fetch(folder / name for name in matching(folder, _SETTINGS))
    if not (folder / "run.json").exists():
        for _ in range(min(2, url.count("/") - 2)):
            downloads.fetch_beside(url := url.rpartition("/")[0], _OF_A_RUN)
    return folder


def fetch_settings(folder: Path) -> None:
    downloads.fetch(file for file in downloads.awaited(folder) if any(map(file.match, _SETTINGS)))


def fetch_samples(source: Source) -> None:
    """Those that a run has of the source's models."""
    if source.recipe_file:
        steps = "|".join(str(saved.step) for saved in (source.base, *source.checkpoints) if saved)
        files = downloads.awaited(source.recipe_file.with_name("samples"))
        downloads.fetch(file for file in files if re.search(rf"-step-({steps})\.parquet$", file.name))


def fetch_verified(saved: SavedModel) -> None:
    """The model's files. Wherever they are from, they must be what a manifest of ours says was saved."""
    if saved.revision:
        return
    folder = Path(saved.location)
    manifest = read_manifest(folder)
    is_ours = manifest.keys() >= {"step", "digest", "parent"}
    listed = manifest.get("files", {}) if is_ours else {}
    downloads.fetch(folder / name for name in (*saved.files, *listed))
    for unused in downloads.awaited(folder):  # loaders would take an empty *.safetensors for weights
        if unused.parent == folder:
            unused.unlink(missing_ok=True)
    check_files(folder, listed, folder)
    if is_ours:
        # A run writes no links. In somebody else's, one could pass a file of the user's off as a template.
        for file in (folder / name for name in saved.files if name not in listed):
            if not file.resolve().is_relative_to(folder.resolve()):
                raise UsageError(
                    f"{file} leads out of its checkpoint, and the manifest does not list it. Remove it."
                )
