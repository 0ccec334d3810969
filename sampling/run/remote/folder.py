"""A folder at an fsspec URL, whose server may be away for a while. All use of fsspec for runs is here."""

import errno
import logging
import posixpath
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from sampling.records.errors import UsageError

_log = logging.getLogger(__name__)

T = TypeVar("T")

# How long a server that has answered before may stay away. One that never has gets a single try.
_MAX_OUTAGE_SECONDS = 1800


def is_url(location: object) -> bool:
    """Return whether this is a string with a protocol, such as `s3://bucket/run`. A `Path` never is."""
    return isinstance(location, str) and "://" in location


def is_users_store(url: str) -> bool:
    """Return whether the user's environment, and not the URL, says which server is contacted."""
    return bool(re.match(r"(s3a?|gc?s|az|hf|memory)://[^/@:]+(/|$)|file://", url)) and "::" not in url


class RemoteFolder:
    """Reads and writes the files under a URL, by names that are relative to it.

    A missing file raises `FileNotFoundError`, and any other failure `UsageError`. Failures are retried once
    the server has answered a call, or from the start if `patient`, until `closed` is set.
    `before_change` is called before each try at a change, and may forbid it by raising `UsageError`.
    """

    def __init__(self, url: str, patient: bool = False) -> None:
        import fsspec

        if set(url) & set("*?["):
            raise UsageError(f"{url} holds *, ? or [, which fsspec takes for a pattern. Choose another name.")
        if url.rstrip("/").endswith(":") or re.match(r"(s3a?|gc?s|az|abfs):///", url):
            raise UsageError(f"{url} names no bucket or folder. Is a variable in the command unset?")
        self.url = url.rstrip("/")
        self.before_change: Callable[[], None] = lambda: None
        self.closed = threading.Event()
        self._patient, self._is_away = patient, False
        try:
            self._fs, self._root = fsspec.url_to_fs(self.url, use_listings_cache=False)
        except (ImportError, ValueError, OSError) as error:
            extra = " It comes with retainrl's `s3` extra." if url.startswith("s3") else ""
            raise UsageError(f"Cannot open {url}: {str(error).rstrip('.')}.{extra}") from error
        # Object stores need no folders made, and never show half a file. The others are like disks.
        self._is_object_store = self._fs.async_impl

    def sizes(self, under: str = "") -> dict[str, int]:
        """Return the size in bytes of every file at or under this name, at any depth."""

        def raise_unless_missing(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                raise error

        strict = {} if self._is_object_store else {"on_error": raise_unless_missing}
        found = self._with_retries(lambda: self._fs.find(self._path(under), detail=True, **strict))
        return {
            posixpath.relpath(path, self._root): info.get("size", 0)
            for path, info in found.items()
            if not path.endswith("/")
        }

    def read(self, name: str, start: int | None = None, end: int | None = None) -> bytes:
        """Return a file's bytes, or those from `start` up to `end`."""
        return self._with_retries(lambda: self._fs.cat_file(self._path(name), start=start, end=end))

    def get(self, name: str, file: Path) -> None:
        """Download a file to the local `file`, which is then whole or absent."""
        partial = file.with_name(f".{file.name}.partial")
        file.parent.mkdir(parents=True, exist_ok=True)
        self._with_retries(lambda: self._fs.get_file(self._path(name), str(partial)))
        partial.replace(file)

    def write(self, name: str, data: bytes) -> None:
        """Replace a file with these bytes. Readers never see a part of them."""
        self._replace(name, lambda path: self._fs.pipe_file(path, data))

    def put(self, name: str, file: Path) -> None:
        """Upload the local `file` under this name. Readers never see a part of it."""
        self._replace(name, lambda path: self._fs.put_file(str(file), path))

    def copy(self, name: str, original: str) -> None:
        """Copy the remote file `original` to `name`, without downloading it."""
        self._replace(name, lambda path: self._fs.cp_file(self._path(original), path))

    def remove(self, name: str) -> None:
        """Delete a file, if it is there."""

        def delete() -> None:
            self.before_change()
            self._fs.rm_file(self._path(name))

        with suppress(FileNotFoundError):
            self._with_retries(delete)

    def _replace(self, name: str, fill: Callable[[str], object]) -> None:
        """Replace a file atomically. `fill` writes its new contents to the path that it is given."""
        path = self._path(name)

        def replace() -> None:
            self.before_change()
            if self._is_object_store:
                fill(path)
            else:
                self._fs.makedirs(posixpath.dirname(path), exist_ok=True)
                fill(f"{path}.partial")
                self._fs.mv(f"{path}.partial", path)

        self._with_retries(replace)

    def _path(self, name: str) -> str:
        return posixpath.join(self._root, name) if name else self._root

    def _with_retries(self, action: Callable[[], T]) -> T:
        """Run an action, with retries while the server is away."""
        import tenacity

        def is_worth_retrying(error: BaseException) -> bool:
            final = isinstance(error, FileNotFoundError | UsageError) or not isinstance(error, Exception)
            return self._patient and not final and getattr(error, "errno", None) != errno.ENOSPC

        def warn(state: tenacity.RetryCallState) -> None:
            if not self._is_away and state.outcome:
                self._is_away = True
                _log.warning(
                    "%s is out of reach, and will be tried again: %s", self.url, state.outcome.exception()
                )

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(is_worth_retrying),
            wait=tenacity.wait_exponential(max=10),
            stop=tenacity.stop_after_delay(_MAX_OUTAGE_SECONDS) | tenacity.stop_when_event_set(self.closed),
            before_sleep=warn,
            reraise=True,
        )
        try:
            result = retrying(action)
        except (FileNotFoundError, UsageError):
            raise
        except Exception as error:  # each protocol's library has errors of its own
            raise UsageError(
                f"Cannot use {self.url}: {error}\nCheck the URL, and the credentials and endpoint in the "
                "environment of the node that runs the job."
            ) from error
        if self._is_away:
            _log.info("%s is back.", self.url)
        self._patient, self._is_away = True, False
        return result
