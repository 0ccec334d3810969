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

from benchmarks.claims.theorems.inclusion import MAX_TEXT_BYTES
from benchmarks.claims.theorems.theorem import Unreadable

MAX_UNPACKED_BYTES = 256 * 2**20
MAX_FILE_BYTES = 64 * 2**20
MAX_MEMBERS = 10_000
ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar", ".gz", ".zip")
PDF_ONLY = "It is a PDF. Give the LaTeX source, if the authors published one."
# The name of the one file in an archive that is no more than a LaTeX file, compressed or not.
ONLY_FILE = "main.tex"
_TOO_LARGE = "It unpacks to more than the limit of {} MB. Unpack it yourself, and give the folder."
_DAMAGE = (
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
class Member:
    """`read` works only until the next member is asked for."""

    path: str
    read: Callable[[], bytes]


class Allowance:
    """What a file may unpack to, with the archives in it. It grows with the file, for arXiv's bulk ones."""

    def __init__(self, packed_bytes: int) -> None:
        self._limit = self._left = max(MAX_UNPACKED_BYTES, 10 * packed_bytes)

    def spend(self, size: int) -> None:
        if size > self._left:
            raise Unreadable(_TOO_LARGE.format(self._limit >> 20))
        self._left -= max(size, 0)


def members(file: IO[bytes], allowance: Allowance) -> Iterator[Member]:
    """Regular files only: links and devices are passed over. Raises `Unreadable`."""
    with _damage_named():
        head = _peek(file)
        if head.startswith(b"PK"):
            yield from _of_zip(file, allowance)
            return
        stream: Any = gzip.GzipFile(fileobj=file) if head.startswith(b"\x1f\x8b") else file
        head = _peek(stream)
        if head.startswith(b"%PDF"):
            raise Unreadable(PDF_ONLY)
        # The oldest tars have no magic word, only a name that is padded with zeros.
        if head[257:262] == b"ustar" or head[99:100] == b"\0" != head[1:2]:
            yield from _of_tar(_Metered(stream, allowance))
        else:
            content = stream.read(MAX_TEXT_BYTES + 1)
            allowance.spend(len(content))
            yield Member(ONLY_FILE, lambda: content)


class _Metered:
    """Refuses a read or a skip before making it, so a header that promises too much costs nothing."""

    def __init__(self, stream: IO[bytes], allowance: Allowance) -> None:
        self._stream, self._allowance, self.tell = stream, allowance, stream.tell

    def read(self, size: int) -> bytes:
        _check_size(size)
        self._allowance.spend(size)
        return self._stream.read(size)

    def seek(self, position: int) -> int:
        self._allowance.spend(position - self.tell())
        return self._stream.seek(position)

    def seekable(self) -> bool:
        return True


def _of_tar(stream: Any) -> Iterator[Member]:
    def read(member: tarfile.TarInfo) -> bytes:
        with _damage_named():
            stream.seek(member.offset_data)
            return stream.read(member.size)

    with tarfile.open(fileobj=stream, mode="r:") as archive:
        for count, member in enumerate(archive, start=1):
            _check_count(count)
            if member.isfile() and not member.issparse():
                yield Member(posixpath.normpath(member.name), partial(read, member))


def _of_zip(file: IO[bytes], allowance: Allowance) -> Iterator[Member]:
    def read(member: zipfile.ZipInfo) -> bytes:
        _check_size(member.file_size)
        allowance.spend(member.file_size)
        # zipfile bounds only what Deflate unpacks to.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Unreadable("It is not compressed with Deflate. Unpack it yourself, and give the folder.")
        with _damage_named(), archive.open(member) as content:
            return content.read(member.file_size)

    with zipfile.ZipFile(file) as archive:
        _check_count(len(archive.infolist()))
        for member in sorted(archive.infolist(), key=lambda member: member.filename):
            if not member.is_dir():
                yield Member(posixpath.normpath(member.filename.replace("\\", "/")), partial(read, member))


def _peek(stream: IO[bytes]) -> bytes:
    head = stream.read(tarfile.BLOCKSIZE)
    stream.seek(0, io.SEEK_SET)
    return head


def _check_size(size: int) -> None:
    if not 0 <= size <= MAX_FILE_BYTES:
        raise Unreadable(f"A file in it is over the limit of {MAX_FILE_BYTES >> 20} MB. Remove that file.")


def _check_count(count: int) -> None:
    if count > MAX_MEMBERS:
        raise Unreadable(f"It holds over {MAX_MEMBERS:,} files. Unpack it yourself, and give the folder.")


@contextmanager
def _damage_named() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise Unreadable(f"It is not a whole archive ({error}). Download it again.") from error
