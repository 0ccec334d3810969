"""The files of an archive, read in memory within limits. Its type is told from its first bytes."""

import gzip
import io
import lzma
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

from benchmarks.claims.theorems.documents import MAX_TEXT_BYTES
from benchmarks.claims.theorems.types import UnreadableSourceError

MAX_UNPACKED_BYTES = 256 * 2**20
MAX_FILE_BYTES = 64 * 2**20
MAX_MEMBERS = 10_000
ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar", ".gz", ".zip")
PDF_ONLY = "It is a PDF. Give the LaTeX source, if the authors published one."
# The name of the one file in an archive that is no more than a LaTeX file, compressed or not.
ONLY_FILE = "main.tex"
_TOO_LARGE = "It unpacks to more than the limit of {} MB. Unpack it yourself, and give the folder."
_DAMAGE_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)


@dataclass(frozen=True)
class ArchiveMember:
    """A file in an archive. `read` works only until the next member is asked for."""

    path: str
    read: Callable[[], bytes]


class UnpackBudget:
    """How many bytes an archive and those in it may unpack to. It grows with size, for arXiv's bulk files."""

    def __init__(self, packed_bytes: int) -> None:
        self._limit = self._left = max(MAX_UNPACKED_BYTES, 10 * packed_bytes)

    def spend(self, size: int) -> None:
        """Take bytes from the budget, and refuse the source if too few are left."""
        if size > self._left:
            raise UnreadableSourceError(_TOO_LARGE.format(self._limit >> 20))
        self._left -= max(size, 0)


def archive_members(file: IO[bytes], budget: UnpackBudget) -> Iterator[ArchiveMember]:
    """Yield an archive's regular files, and pass over links and devices. Raises `UnreadableSourceError`."""
    with _reporting_damage():
        head = _peek(file)
        if head.startswith(b"PK"):
            yield from _zip_members(file, budget)
            return
        stream: Any = gzip.GzipFile(fileobj=file) if head.startswith(b"\x1f\x8b") else file
        head = _peek(stream)
        if head.startswith(b"%PDF"):
            raise UnreadableSourceError(PDF_ONLY)
        # The oldest tars have no magic word, only a name that is padded with zeros.
        if head[257:262] == b"ustar" or head[99:100] == b"\0" != head[1:2]:
            yield from _tar_members(_MeteredStream(stream, budget))
        else:
            content = stream.read(MAX_TEXT_BYTES + 1)
            budget.spend(len(content))
            yield ArchiveMember(ONLY_FILE, lambda: content)


class _MeteredStream:
    """A stream that charges for a read or a skip first, so a header that promises too much costs nothing."""

    def __init__(self, stream: IO[bytes], budget: UnpackBudget) -> None:
        self._stream, self._budget, self.tell = stream, budget, stream.tell

    def read(self, size: int) -> bytes:
        _check_size(size)
        self._budget.spend(size)
        return self._stream.read(size)

    def seek(self, position: int) -> int:
        self._budget.spend(position - self.tell())
        return self._stream.seek(position)

    def seekable(self) -> bool:
        return True


def _tar_members(stream: Any) -> Iterator[ArchiveMember]:
    def read(member: tarfile.TarInfo) -> bytes:
        with _reporting_damage():
            stream.seek(member.offset_data)
            return stream.read(member.size)

    with tarfile.open(fileobj=stream, mode="r:") as archive:
        for count, member in enumerate(archive, start=1):
            _check_count(count)
            if member.isfile() and not member.issparse():
                yield ArchiveMember(posixpath.normpath(member.name), partial(read, member))


def _zip_members(file: IO[bytes], budget: UnpackBudget) -> Iterator[ArchiveMember]:
    def read(member: zipfile.ZipInfo) -> bytes:
        _check_size(member.file_size)
        budget.spend(member.file_size)
        # zipfile bounds only what Deflate unpacks to.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UnreadableSourceError(
                "It is not compressed with Deflate. Unpack it yourself, and give the folder."
            )
        with _reporting_damage(), archive.open(member) as content:
            return content.read(member.file_size)

    with zipfile.ZipFile(file) as archive:
        _check_count(len(archive.infolist()))
        for member in sorted(archive.infolist(), key=lambda member: member.filename):
            if not member.is_dir():
                yield ArchiveMember(
                    posixpath.normpath(member.filename.replace("\\", "/")), partial(read, member)
                )


def _peek(stream: IO[bytes]) -> bytes:
    head = stream.read(tarfile.BLOCKSIZE)
    stream.seek(0, io.SEEK_SET)
    return head


def _check_size(size: int) -> None:
    if not 0 <= size <= MAX_FILE_BYTES:
        raise UnreadableSourceError(
            f"A file in it is over the limit of {MAX_FILE_BYTES >> 20} MB. Remove that file."
        )


def _check_count(count: int) -> None:
    if count > MAX_MEMBERS:
        raise UnreadableSourceError(
            f"It holds over {MAX_MEMBERS:,} files. Unpack it yourself, and give the folder."
        )


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except _DAMAGE_ERRORS as error:
        raise UnreadableSourceError(f"It is not a whole archive ({error}). Download it again.") from error
