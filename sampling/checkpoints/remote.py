"""Which files of a SOURCE at a URL are downloaded, and when.

Recognising checkpoints takes only the names of their files, so an empty file stands in for each until it is
downloaded. Weights come only once their model is known to be used.
"""

from pathlib import Path

from sampling.checkpoints import downloads
from sampling.checkpoints.files import SETTINGS_FILES, VERL_TRACKER, matching
from sampling.checkpoints.saved import SavedModel, Source
from sampling.records.errors import UsageError
from sampling.run.directory import RunDirectory
from sampling.run.manifest import check_files, is_checkpoint_manifest, read_manifest

_RUN_FILES = ("run.json", "recipe.yaml", VERL_TRACKER)
_SMALL_FILES = (*SETTINGS_FILES, "*.json")


def placeholder_copy(url: str) -> Path:
    """Return a local folder with the URL's settings files, and empty placeholders for its other files.

    Where the URL is a part of a run, such as one checkpoint, that run's own files are put above the folder.
    """
    folder, url = downloads.local(url), url.rstrip("/")
    for file in downloads.awaited(folder):
        if file.suffix != ".parquet" or file == folder:
            file.touch()
    downloads.fetch(folder / name for name in _RUN_FILES)
    # A trainer's tokenizer may be here, and not with its steps.
    downloads.fetch(folder / name for name in matching(folder, _SMALL_FILES))
    if not (folder / "run.json").exists():
        for _ in range(min(2, url.count("/") - 2)):  # two levels up, and no higher than the bucket
            url = url.rpartition("/")[0]
            downloads.fetch_if_present(url, _RUN_FILES)
    return folder


def fetch_settings(folder: Path) -> None:
    """Download the configs and tokenizer files at any depth under the folder."""
    downloads.fetch(file for file in downloads.awaited(folder) if any(map(file.match, _SMALL_FILES)))


def fetch_samples(source: Source) -> None:
    """Download the samples that the source's run took of the source's models while it trained."""
    if not source.recipe_file:
        return
    steps = {saved.step for saved in source.models}
    files = downloads.awaited(source.recipe_file.with_name("samples"))
    names = {file: RunDirectory.parse_samples_name(file) for file in files}
    downloads.fetch(file for file, name in names.items() if name and not name.label and name.step in steps)


def fetch_verified(saved: SavedModel) -> None:
    """Download the model's files and, wherever they are from, check them against a manifest of ours."""
    if saved.revision:
        return
    folder = Path(saved.location)
    manifest = read_manifest(folder)
    is_ours = is_checkpoint_manifest(manifest)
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
