"""Writing a command's output files without destroying a user's.

Beside its files, a command leaves a hidden receipt with its name and their SHA-256 digests. The same command
may later replace a file that still has that digest. It refuses any other file, and any of its inputs.
"""

import filecmp
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from sampling.records.errors import UsageError
from sampling.run.files import write_whole


class FileInTheWayError(UsageError):
    """An output would replace a file that the command did not write."""


def receipt_name(first_file: str) -> str:
    """Return the name of the hidden receipt for the outputs whose first file has this name."""
    return f".{first_file}.retainrl"


@dataclass(frozen=True)
class Outputs:
    """The files that one command writes together, all in one folder.

    A file may have no receipt because an earlier release wrote it, or because it was copied. It is replaced
    if `recognises` can tell from its contents that the command wrote it. If `may_repeat` says that it could
    be the very output that is about to be made, it is compared with that at the end, and refused then if
    any byte differs. Files that `recognises` can always tell need not keep a receipt.
    """

    command: str
    paths: Sequence[Path]
    inputs: Sequence[Path | str] = ()
    recognises: Callable[[Path], bool] = lambda path: False
    may_repeat: Callable[[Path], bool] = lambda path: False
    keeps_receipt: bool = True

    def check(self) -> None:
        """Refuse, before any work is done, what `writing` is sure to refuse."""
        with self._explaining_os_errors():
            self._check(self.may_repeat)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a hidden folder to write the files into, under their own names.

        They take their places only once the block has ended well. Otherwise nothing is left behind.
        """
        self.check()
        with self._staging_folder() as staging:
            try:
                with self._explaining_os_errors(within=staging):
                    yield staging
            except UsageError as error:
                error.args = (str(error).replace(f"{staging}{os.sep}", f"{self._folder}{os.sep}"),)
                raise
            with self._explaining_os_errors():
                self._check(lambda path: filecmp.cmp(path, staging / path.name, shallow=False))
                self._publish(staging)

    @property
    def _folder(self) -> Path:
        return self.paths[0].parent

    @property
    def _receipt(self) -> Path:
        return self._folder / receipt_name(self.paths[0].name)

    def _check(self, is_repeat: Callable[[Path], bool]) -> None:
        """Raise `FileInTheWayError` for the first output that exists and may not be replaced."""
        writer, digests = self._read_receipt() if self.keeps_receipt else (None, {})
        for path in filter(os.path.lexists, self.paths):
            if any(_same_file(path, source) for source in self.inputs):
                fault = "is an input of this command"
            elif not path.is_file():
                fault = "is in the way, and is not a plain file"
            elif not path.stat().st_size:  # as mktemp leaves it
                continue
            elif path.name not in digests:
                if self.recognises(path) or is_repeat(path):
                    continue
                fault = (
                    f"already exists, and is not known to be an unchanged output of `retainrl {self.command}`"
                )
            elif _sha256(path) not in digests[path.name]:
                fault = f"has been changed since `retainrl {writer}` wrote it"
            elif writer != self.command:
                fault = f"is the output of `retainrl {writer}`"
            else:
                continue
            raise FileInTheWayError(
                f"{path} {fault}, so it was left as it is. Choose another --out, or move that file away."
            )

    def _publish(self, staging: Path) -> None:
        """Move the files into place. Wherever a kill falls, the receipt covers each file that is there."""
        new = {path.name: [_sha256(staging / path.name)] for path in self.paths}
        old = {path.name: [_sha256(path)] for path in self.paths if path.exists()}
        self._write_receipt({name: digests + old.get(name, []) for name, digests in new.items()})
        for path in filter(Path.exists, self.paths):
            with suppress(OSError):  # a private file stays private, where the file system has modes
                shutil.copymode(path, staging / path.name)
        for path in self.paths[1:]:  # a new training file must never lie beside an old held-out one
            path.unlink(missing_ok=True)
        for path in self.paths:
            (staging / path.name).replace(path)
        self._write_receipt(new)

    def _read_receipt(self) -> tuple[str | None, dict[str, list[str]]]:
        """Return the command that wrote the files, and each file's digests. Damage counts as no receipt."""
        try:
            receipt = json.loads(self._receipt.read_bytes())
            return receipt["command"], {name: list(known) for name, known in receipt["sha256"].items()}
        except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
            return None, {}

    def _write_receipt(self, digests: dict[str, list[str]]) -> None:
        if self.keeps_receipt:
            receipt = {"command": self.command, "sha256": digests}
            write_whole(self._receipt, json.dumps(receipt).encode() + b"\n")

    @contextmanager
    def _staging_folder(self) -> Iterator[Path]:
        """Yield a locked, empty folder. Its name is fixed, so a command clears what a killed one left."""
        home = self._folder / f".{self.paths[0].name}.new.partial"
        with ExitStack() as cleanup:
            with self._explaining_os_errors():
                cleanup.callback(_remove_empty, [folder for folder in home.parents if not folder.exists()])
                home.mkdir(parents=True, exist_ok=True)
                cleanup.callback(_remove_empty, [home])
                try:
                    cleanup.enter_context(FileLock(home / "lock", blocking=False))
                except Timeout:
                    raise UsageError(
                        f"Another job is writing to {self.paths[0]}. Wait for it, or choose another --out."
                    ) from None
                cleanup.callback(shutil.rmtree, home, ignore_errors=True)
                staging = home / "files"
                shutil.rmtree(staging, ignore_errors=True)
                staging.mkdir()
            yield staging

    @contextmanager
    def _explaining_os_errors(self, within: Path | None = None) -> Iterator[None]:
        """Turn an OSError into a message. With `within`, only one that is about a file in that folder."""
        try:
            yield
        except OSError as error:
            if within and not str(error.filename).startswith(str(within)):
                raise
            raise UsageError(
                f"Cannot write {self.paths[0]}: {error.strerror or error}. Choose another --out."
            ) from error


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _same_file(path: Path, source: Path | str) -> bool:
    """Return whether `source` is this file. It may also be a URL or a data set's name, which is not."""
    try:
        return path.samefile(Path(str(source).removeprefix("file://")).expanduser())
    except (OSError, ValueError, RuntimeError):
        return False


def _remove_empty(folders: Sequence[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
