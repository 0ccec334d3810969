"""Downloading as much of a run, a folder or a file at a URL as its samples take."""

from pathlib import Path

from benchmarks.samples.inputs import IN_A_FOLDER
from sampling.checkpoints import downloads
from sampling.run.remote.folder import is_url

_OF_A_RUN = ("run.json", "recipe.yaml", "metrics.jsonl", "guard.jsonl", "panel-losses.jsonl")


def fetched(place: Path | str) -> Path:
    """A local path is given back as it is."""
    if not is_url(place):
        return Path(place)
    path = downloads.local(str(place))
    downloads.fetch([path, *(path / name for name in _OF_A_RUN)])
    is_run = (path / "run.json").exists()

    def holds_samples(file: Path) -> bool:
        if file.parent == path / "samples" and file.suffix == ".parquet":
            return True
        if file.parent == path:
            return not is_run and bool(IN_A_FOLDER.fullmatch(file.name))
        return not is_run and file.parent.parent == path and file.match("samples_*.jsonl")

    downloads.fetch(filter(holds_samples, downloads.awaited(path)))
    for unread in downloads.awaited(path):  # the report says which tables it has left out
        if unread.parent == path and not is_run:
            unread.touch()
    return path
