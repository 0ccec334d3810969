"""A job's working directory, as one archive. Ray applies no .gitignore to an archive."""

import logging
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from cluster.launch.submit.uploads import Uploads, visible_files
from sampling.records.errors import UsageError

_log = logging.getLogger(__name__)

_HOME = Path(__file__).resolve().parents[3]
PACKAGES = ("actors", "benchmarks", "cluster", "rewards", "rl", "sampling")


def write_bundle(uploads: Uploads, archive: Path) -> None:
    """Ray puts the top folder first on every import path, so only our packages and the recipe lie there."""
    theirs = uploads.files()
    ours = {f.relative_to(_HOME).as_posix(): f for name in PACKAGES for f in visible_files(_HOME / name)}
    try:
        contents = {name: file.read_bytes() for name, file in (ours | theirs).items()} | uploads.recipes
    except OSError as error:
        raise UsageError(f"{error.filename} cannot be read: {error.strerror}.") from error
    with ZipFile(archive, "w") as bundle:
        for name, content in sorted(contents.items()):
            # With no dates, the same files make the same archive, which Ray does not upload twice.
            bundle.writestr(ZipInfo(name), content, ZIP_DEFLATED)
    listed = [*uploads.recipes, *map(str, theirs.values())]
    shown = ["retainrl", *listed[:20], *([f"and {len(listed) - 20} more"] if listed[20:] else [])]
    _log.info("Sending %.1f MB:\n  %s", archive.stat().st_size / 1e6, "\n  ".join(shown))
