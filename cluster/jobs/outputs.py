"""Writing to an `--out` that may be a URL, with code that only knows local paths."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sampling.checkpoints import downloads
from sampling.records.errors import UsageError
from sampling.run.outputs import receipt_name
from sampling.run.remote.folder import is_url
from sampling.run.remote.working_copy import working_copy


def is_taken(place: Path | str) -> bool:
    """Return whether a path or URL is a file, or a folder that is not empty."""
    if is_url(place):
        return downloads.exists(str(place))
    return Path(place).is_file() or any(Path(place).glob("*"))


@contextmanager
def local_output(
    out: Path | str, beside: Callable[[str], Sequence[str]] = lambda name: [], inputs: Sequence[str] = ()
) -> Iterator[tuple[Path, Callable[[str], str]]]:
    """Yield a local path to write in place of `out`, and a function that fixes that path in a message.

    For a URL, the path is in a working copy, which is uploaded, and the function puts the URL in its place.
    `beside` gives, from the name of `out`, the names of the files that are kept next to it. A URL that is
    among `inputs` is refused here, since `Outputs` sees only its local copy.
    """
    if not is_url(out):
        yield Path(out), str
        return
    folder, _, name = str(out).rstrip("/").rpartition("/")
    if not is_url(folder):
        raise UsageError(f"{out} is only a bucket. Give --out a name inside it.")
    if str(out) in inputs:
        raise UsageError(f"{out} is an input of this command. Choose another --out.")
    names = list(dict.fromkeys([receipt_name(name), *beside(name), name]))
    with working_copy(folder, names, f".{name}.lock") as copy:
        yield copy.path / name, copy.shown
