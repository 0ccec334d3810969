"""The local folder that a job works in, whether its `out` is a path or a URL."""

import hashlib
import logging
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue

from filelock import FileLock, Timeout

from sampling.records.credentials import hide_secrets
from sampling.records.errors import UsageError
from sampling.run.directory import OUR_NAMES
from sampling.run.files import no_room
from sampling.run.remote.folder import RemoteFolder, is_url
from sampling.run.remote.lease import another_writer, lease, new_holder
from sampling.run.remote.mirror import Mirror

_log = logging.getLogger(__name__)

_PAUSE_SECONDS = 10


class WorkingCopy:
    """With no `url`, `path` is the folder itself and there is nothing to upload."""

    def __init__(self, path: Path, url: str | None = None, mirror: Mirror | None = None) -> None:
        self.path, self.url = path, url
        self._asked: SimpleQueue[Future[None] | None] = SimpleQueue()
        self._failure: Exception | None = None
        if mirror:
            threading.Thread(target=self._follow, args=[mirror], daemon=True).start()

    def upload(self) -> "Future[None]":
        """Begin at once, and not after the usual pause. Raises if uploading has failed for good."""
        done: Future[None] = Future()
        if self._failure:
            raise self._failure
        if self.url:
            self._asked.put(done)
        else:
            done.set_result(None)
        return done

    def flush(self) -> None:
        """Return once all that has been written is at the URL."""
        if not wait([done := self.upload()], timeout=5).done:
            _log.info("Uploading to %s…", self.url)
        done.result()

    def shown(self, text: str) -> str:
        """With the URL, less any password, in place of the local folder."""
        return text.replace(str(self.path), hide_secrets(self.url)) if self.url else text

    def close(self) -> None:
        self._asked.put(None)

    def _follow(self, mirror: Mirror) -> None:
        took = 0.0
        while True:
            waiting = []
            with suppress(Empty):
                waiting.append(self._asked.get(timeout=_PAUSE_SECONDS + min(took, 300)))
                while True:
                    waiting.append(self._asked.get_nowait())
            if None in waiting:
                return
            started = time.monotonic()
            try:
                if not self._failure:
                    mirror.push()
            except Exception as error:  # it is raised in whichever thread next asks for an upload
                if not no_room(error) or waiting:
                    self._failure = error
            took = time.monotonic() - started
            for done in filter(None, waiting):
                done.set_exception(self._failure) if self._failure else done.set_result(None)


@contextmanager
def working_copy(
    out: Path | str, names: Sequence[str] = OUR_NAMES, lock: str = ".lock"
) -> Iterator[WorkingCopy]:
    """For a URL: take the lease `lock`, download `names`, and upload them as they change and at the end.

    Files and folders whose names end in `.partial` are never uploaded.
    """
    if not is_url(out):
        yield WorkingCopy(Path(out))
        return
    remote = RemoteFolder(str(out))
    # The same folder each time, so that a killed job's copy is cleared away by the next.
    key = hashlib.sha256(f"{os.getuid()} {remote.url} {lock}".encode()).hexdigest()[:16]
    home, holder, dead = Path(tempfile.gettempdir()).resolve() / f"retainrl-{key}", new_holder(), None
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(home.with_suffix(".lock"), blocking=False))
        except Timeout as error:
            raise another_writer(remote.url) from error
        with suppress(FileNotFoundError):
            dead = (home / "holder").read_text()
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir(mode=0o700)
        stack.callback(shutil.rmtree, home, ignore_errors=True)
        (home / "holder").write_text(holder)
        stack.callback(remote.closed.set)
        stack.enter_context(lease(remote, lock, holder, dead))

        (path := home / "copy" / remote.url.rpartition("/")[2]).mkdir(parents=True)
        (mirror := Mirror(remote, path, names, home / "outbox")).pull()
        stack.callback((copy := WorkingCopy(path, remote.url, mirror)).close)
        try:
            yield copy
        except UsageError as error:
            raise UsageError(copy.shown(str(error))) from error
        finally:
            _flush_or_keep(copy)


def _flush_or_keep(copy: WorkingCopy) -> None:
    try:
        copy.flush()
    except Exception:
        with suppress(OSError):
            kept = copy.path.rename(Path(tempfile.mkdtemp(prefix="retainrl-unsent-"), copy.path.name))
            _log.warning("What could not be uploaded is kept on this node, in %s.", kept)
        raise
