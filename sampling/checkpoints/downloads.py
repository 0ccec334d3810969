"""Reading from URLs with code that is written for disks.

A URL is listed once, and gets a local folder in scratch space. Its files are downloaded when `fetch` is asked
for them. `fetch` does nothing for any other path, so a reader need not know where its files are from.
"""

import atexit
import logging
import posixpath
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from sampling.checkpoints import scratch
from sampling.records.credentials import hide_secrets
from sampling.records.errors import UsageError
from sampling.run.files import is_disk_full
from sampling.run.remote.folder import RemoteFolder

_log = logging.getLogger(__name__)

_SCRATCH_NAME = f"downloads-{uuid.uuid4().hex}"
_THREADS = 8
_LOGGED_BYTES = 100_000_000


class _RemoteFile(NamedTuple):
    folder: RemoteFolder
    name: str
    size: int


# The local folder of each protocol, with the start of the URLs that it stands for.
_url_prefixes: dict[Path, str] = {}
# The URLs that have been listed, with whether anything was there.
_listed: dict[str, bool] = {}
# The files that have been listed and not yet downloaded, by their local path.
_awaited: dict[Path, _RemoteFile] = {}


@contextmanager
def downloading() -> Iterator[None]:
    """Remove all downloads at the end of the block, and make its errors name URLs and not their copies."""
    try:
        yield
    except UsageError as error:
        raise UsageError(shown(str(error))) from error
    finally:
        _clear()


def exists(url: str) -> bool:
    """Return whether there is a file at the URL, or any under it. The first call lists the URL."""
    url = url.rstrip("/")
    if url not in _listed:
        remote = RemoteFolder(url)
        try:
            sizes = remote.sizes()
        except FileNotFoundError:  # there is no such bucket
            sizes = {}
        for name, size in sizes.items():
            file = _local_path(url) / name
            if ".." not in name.split("/") and not file.is_file():
                file.parent.mkdir(parents=True, exist_ok=True)
                _awaited[file] = _RemoteFile(remote, "" if name == "." else name, size)
        _listed[url] = bool(sizes)
    return _listed[url]


def local(url: str) -> Path:
    """Return the path of the URL's local copy, which has its folders but none of its files yet."""
    if not exists(url):
        raise UsageError(f"There is nothing at {url}. Check the URL, and the endpoint in the environment.")
    return _local_path(url)


def awaited(path: Path) -> list[Path]:
    """Return the files at or under a local path that have not been downloaded yet."""
    return [file for file in _awaited if file.is_relative_to(path)]


def fetch(files: Iterable[Path]) -> None:
    """Download, in parallel, those of the files that are still at their URL. Other paths are left alone."""
    wanted = [file for file in dict.fromkeys(files) if file in _awaited]
    size = sum(_awaited[file].size for file in wanted)
    if size > _LOGGED_BYTES:
        _log.info("Downloading %.1f GB from %s…", size / 1e9, shown(posixpath.commonpath(wanted)))
    with ThreadPoolExecutor(_THREADS) as threads:
        list(threads.map(_download, wanted))


def fetch_if_present(url: str, names: Iterable[str]) -> None:
    """Download those of the named files that the URL has and that may be read, without listing it."""
    remote = RemoteFolder(url)
    for name in names:
        with suppress(FileNotFoundError, UsageError):
            remote.get(name, _local_path(url) / name)
            _awaited.pop(_local_path(url) / name, None)


def shown(text: str) -> str:
    """Return the text with URLs in place of the paths of their local copies."""
    for root, prefix in _url_prefixes.items():
        text = text.replace(f"{root}/", prefix)
    return text


def _download(file: Path) -> None:
    remote = _awaited[file]
    try:
        remote.folder.get(remote.name, file)
    except FileNotFoundError as error:
        raise UsageError(f"{shown(str(file))} was removed while it was being read. Run again.") from error
    except (OSError, UsageError) as error:
        if is_disk_full(error):
            raise UsageError(
                f"There is no room for {shown(str(file))}. Set TMPDIR to a folder on a larger disk."
            ) from error
        raise
    del _awaited[file]


def _local_path(url: str) -> Path:
    protocol, _, path = hide_secrets(url).partition("://")  # paths get into messages, reports and run.json
    if not _url_prefixes:
        atexit.register(_clear)
    root = scratch.claim(_SCRATCH_NAME) / protocol.replace("/", "_")
    _url_prefixes[root] = f"{protocol}:///" if path.startswith("/") else f"{protocol}://"
    return root / posixpath.normpath(f"/{path.lstrip('/')}")[1:]


def _clear() -> None:
    if _url_prefixes:
        scratch.remove(_SCRATCH_NAME)
    for table in (_url_prefixes, _listed, _awaited):
        table.clear()
