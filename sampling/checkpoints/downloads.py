"""Reading from URLs with code that is written for disks.

A URL is listed once, and gets a folder in scratch space. Its files come when `fetch` is asked for them, and
`fetch` does nothing for any other path, so a reader calls it without knowing where its files are from.
"""

import atexit
import logging
import posixpath
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from sampling.checkpoints import scratch
from sampling.records.credentials import hide_secrets
from sampling.records.errors import UsageError
from sampling.run.files import no_room
from sampling.run.remote.folder import RemoteFolder

_log = logging.getLogger(__name__)

_NAME = f"downloads-{uuid.uuid4().hex}"
_AT_ONCE = 8
_WORTH_TELLING = 100_000_000

# The copy of each protocol's root; the URLs that have been listed; and the files that have not come yet.
_roots: dict[Path, str] = {}
_listed: dict[str, bool] = {}
_awaited: dict[Path, tuple[RemoteFolder, str, int]] = {}


@contextmanager
def downloading() -> Iterator[None]:
    """Removes the copies at the end, and has errors name their URLs."""
    try:
        yield
    except UsageError as error:
        raise UsageError(shown(str(error))) from error
    finally:
        _clear()


def exists(url: str) -> bool:
    """Whether there is a file at the URL, or any under it."""
    if (url := url.rstrip("/")) not in _listed:
        remote = RemoteFolder(url)
        try:
            sizes = remote.sizes()
        except FileNotFoundError:  # of the bucket
            sizes = {}
        for name, size in sizes.items():
            if ".." not in name.split("/") and not (file := _place(url) / name).is_file():
                file.parent.mkdir(parents=True, exist_ok=True)
                _awaited[file] = remote, "" if name == "." else name, size
        _listed[url] = bool(sizes)
    return _listed[url]


def local(url: str) -> Path:
    """Where the URL's copy is. It has the folders, and none of the files yet."""
    if not exists(url):
        raise UsageError(f"There is nothing at {url}. Check the URL, and the endpoint in the environment.")
    return _place(url)


def awaited(folder: Path) -> list[Path]:
    """The files at or under a path that are still to be fetched."""
    return [file for file in _awaited if file.is_relative_to(folder)]


def fetch(files: Iterable[Path]) -> None:
    def get(file: Path) -> None:
        remote, name, _ = _awaited[file]
        try:
            remote.get(name, file)
        except FileNotFoundError as error:
            raise UsageError(f"{shown(str(file))} was removed while it was being read. Run again.") from error
        except (OSError, UsageError) as error:
            if no_room(error):
                raise UsageError(
                    f"There is no room for {shown(str(file))}. Set TMPDIR to a folder on a larger disk."
                ) from error
            raise
        del _awaited[file]

    wanted = [file for file in dict.fromkeys(files) if file in _awaited]
    if (size := sum(_awaited[file][2] for file in wanted)) > _WORTH_TELLING:
        _log.info("Downloading %.1f GB from %s…", size / 1e9, shown(posixpath.commonpath(wanted)))
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        list(threads.map(get, wanted))


def fetch_beside(url: str, names: Iterable[str]) -> None:
    """Those of some files in a folder that are there and may be read, without listing the folder."""
    remote = RemoteFolder(url)
    for name in names:
        with suppress(FileNotFoundError, UsageError):
            remote.get(name, _place(url) / name)
            _awaited.pop(_place(url) / name, None)


def shown(text: str) -> str:
    """With URLs in place of their copies."""
    for root, protocol in _roots.items():
        text = text.replace(f"{root}/", protocol)
    return text


def _place(url: str) -> Path:
    protocol, _, path = hide_secrets(url).partition("://")  # paths get into messages, reports and run.json
    if not _roots:
        atexit.register(_clear)
    root = scratch.claim(_NAME) / protocol.replace("/", "_")
    _roots[root] = f"{protocol}://{'/' * path.startswith('/')}"
    return root / posixpath.normpath(f"/{path.lstrip('/')}")[1:]


def _clear() -> None:
    if _roots:
        scratch.remove(_NAME)
    for known in (_roots, _listed, _awaited):
        known.clear()
