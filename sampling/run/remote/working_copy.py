"""The local folder that a job works in, whether its `out` is a path or a URL.

For a URL, the job takes a *lease*, so that it is the only writer where no lock goes away with its process.
The holder keeps rewriting a small file. Another job takes over only once that has stopped changing, which
needs no agreement between clocks, and the holder reads the file again before every change that it makes.
"""

import hashlib
import logging
import os
import secrets
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from queue import Empty, SimpleQueue

from filelock import FileLock, Timeout

from sampling.records.credentials import hide_secrets
from sampling.records.errors import UsageError
from sampling.run.directory import RUN_ENTRIES
from sampling.run.files import is_disk_full
from sampling.run.remote.folder import RemoteFolder, is_url
from sampling.run.remote.mirror import Mirror

_log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 3.0
_MISSED_HEARTBEATS = 10
# Between uploads that nobody asked for. A slow upload lengthens the pause by its own time, up to the second.
_PAUSE_SECONDS, _MAX_EXTRA_PAUSE_SECONDS = 10, 300


class WorkingCopy:
    """The folder `path`, which a background thread uploads to `url`. With no `url`, nothing is uploaded."""

    def __init__(self, path: Path, url: str | None = None, mirror: Mirror | None = None) -> None:
        self.path, self.url = path, url
        # A future for each upload that was asked for, and None to end the thread.
        self._requests: SimpleQueue[Future[None] | None] = SimpleQueue()
        self._failure: Exception | None = None
        if mirror:
            threading.Thread(target=self._keep_uploading, args=[mirror], daemon=True).start()

    def upload(self) -> "Future[None]":
        """Start an upload now, without the usual pause. Raises if uploading has failed for good."""
        done: Future[None] = Future()
        if self._failure:
            raise self._failure
        if self.url:
            self._requests.put(done)
        else:
            done.set_result(None)
        return done

    def flush(self) -> None:
        """Return once all that has been written is at the URL."""
        done = self.upload()
        if not wait([done], timeout=5).done:
            _log.info("Uploading to %s…", self.url)
        done.result()

    def shown(self, text: str) -> str:
        """Return the text with the URL, less any password, in place of the local folder."""
        return text.replace(str(self.path), hide_secrets(self.url)) if self.url else text

    def close(self) -> None:
        """End the background thread, with no last upload."""
        self._requests.put(None)

    def _keep_uploading(self, mirror: Mirror) -> None:
        last_duration = 0.0
        while True:
            requests = []
            with suppress(Empty):
                pause = _PAUSE_SECONDS + min(last_duration, _MAX_EXTRA_PAUSE_SECONDS)
                requests.append(self._requests.get(timeout=pause))
                while True:
                    requests.append(self._requests.get_nowait())
            if None in requests:
                return
            started = time.monotonic()
            try:
                if not self._failure:
                    mirror.push()
            except Exception as error:  # it is raised in whichever thread next asks for an upload
                if requests or not is_disk_full(error):  # with nobody waiting, a full disk may yet clear
                    self._failure = error
            last_duration = time.monotonic() - started
            for done in filter(None, requests):
                if self._failure:
                    done.set_exception(self._failure)
                else:
                    done.set_result(None)


@contextmanager
def working_copy(
    out: Path | str, names: Sequence[str] = RUN_ENTRIES, lock: str = ".lock"
) -> Iterator[WorkingCopy]:
    """Yield the folder to work in, which for a path is `out` itself.

    For a URL, take the lease in the file `lock`, download `names`, and upload them as they change and at the
    end. Files and folders whose names end in `.partial` are never uploaded.
    """
    if not is_url(out):
        yield WorkingCopy(Path(out))
        return
    remote = RemoteFolder(str(out))
    # The same folder each time, so that a killed job's copy is cleared away by the next.
    key = hashlib.sha256(f"{os.getuid()} {remote.url} {lock}".encode()).hexdigest()[:16]
    home = Path(tempfile.gettempdir()).resolve() / f"retainrl-{key}"
    holder, dead_holder = secrets.token_hex(16), None
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(home.with_suffix(".lock"), blocking=False))
        except Timeout as error:
            raise _another_writer(remote.url) from error
        with suppress(FileNotFoundError):  # we have its local lock, so the job that wrote this has ended
            dead_holder = (home / "holder").read_text()
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir(mode=0o700)
        stack.callback(shutil.rmtree, home, ignore_errors=True)
        (home / "holder").write_text(holder)
        stack.callback(remote.closed.set)
        stack.enter_context(_lease(remote, lock, holder, dead_holder))

        path = home / "copy" / remote.url.rpartition("/")[2]
        path.mkdir(parents=True)
        mirror = Mirror(remote, path, names, home / "outbox")
        mirror.pull()
        copy = WorkingCopy(path, remote.url, mirror)
        stack.callback(copy.close)
        try:
            yield copy
        except UsageError as error:
            raise UsageError(copy.shown(str(error))) from error
        finally:
            _flush_or_keep(copy)


def _flush_or_keep(copy: WorkingCopy) -> None:
    """Upload what is left, and if that fails, move the copy to where it will not be deleted."""
    try:
        copy.flush()
    except Exception:
        with suppress(OSError):
            kept = copy.path.rename(Path(tempfile.mkdtemp(prefix="retainrl-unsent-"), copy.path.name))
            _log.warning("What could not be uploaded is kept on this node, in %s.", kept)
        raise


@contextmanager
def _lease(remote: RemoteFolder, name: str, holder: str, dead_holder: str | None) -> Iterator[None]:
    """Hold the lease in the remote file `name`. `dead_holder` is known to have ended: do not wait for it."""
    ended = threading.Event()

    def read() -> str:
        with suppress(FileNotFoundError):
            return remote.read(name).decode(errors="replace")
        return ""

    def check_still_held() -> None:
        if not read().startswith(holder):
            raise UsageError(f"Another job has taken over {remote.url}, so this one stops.")

    def send_heartbeats() -> None:
        with suppress(UsageError, FileNotFoundError):  # the next upload meets the same, and reports it
            for number in count():
                if ended.wait(HEARTBEAT_SECONDS):
                    break
                remote.write(name, f"{holder} {number}".encode())
            remote.remove(name)

    first_seen = read()
    if first_seen and not (dead_holder and first_seen.startswith(dead_holder)):
        _log.info("Making sure that the last job that wrote to %s has ended…", remote.url)
        for _ in range(_MISSED_HEARTBEATS):
            time.sleep(HEARTBEAT_SECONDS)
            current = read()
            if not current:
                break
            if current != first_seen:
                raise _another_writer(remote.url)
    try:
        remote.write(name, holder.encode())
    except FileNotFoundError as error:
        raise UsageError(f"Cannot write to {remote.url}: {error}. Make the bucket first.") from error
    remote.before_change = check_still_held
    heartbeats = threading.Thread(target=send_heartbeats, daemon=True)
    heartbeats.start()
    try:
        yield
    finally:
        ended.set()
        heartbeats.join(2 * HEARTBEAT_SECONDS)


def _another_writer(url: str) -> UsageError:
    return UsageError(f"Another job is writing to {url}. Wait for it, or choose another out.")
