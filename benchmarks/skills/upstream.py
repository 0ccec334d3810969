"""A public data set's files: in a folder of copies or clones, or else in their repository."""

import io
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from unicodedata import normalize

from benchmarks.data.formats import read_lines
from rewards.text import collapsed
from sampling.records.errors import UsageError

RAW_FILES = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class TextFile:
    """Where a file was found, and its lines: stripped, and with accents composed, as they are published."""

    address: str
    lines: list[str]


@dataclass(frozen=True)
class Upstream:
    """A skill's repository on GitHub, as owner/name, and the paths of its files there."""

    skill: str
    repository: str
    paths: tuple[str, ...]

    def read(self, folder: Path | None) -> list[TextFile]:
        """A file for each of `paths`."""
        files = []
        for address in self._urls() if folder is None else map(str, self._copies(folder)):
            try:
                content = _download(address) if folder is None else Path(address).read_bytes()
            except Exception as error:  # fsspec passes on its HTTP client's own errors
                raise self.failure(f"{address} cannot be read: {_reason(error)}.") from error
            lines = read_lines(io.BytesIO(content), address)
            files.append(TextFile(address, [normalize("NFC", line.strip()) for line in lines]))
        return files

    def failure(self, cause: str) -> UsageError:
        urls = "".join(f"\n  {url}" for url in self._urls())
        return UsageError(
            f"{cause}\nThe skill {self.skill} needs, as published:{urls}\n"
            f"Fetch these into a folder, or clone {self.repository} there. Then name the folder with the "
            "recipe key teach.skills_folder, or with `data make --source FOLDER`."
        )

    def _urls(self) -> list[str]:
        return [f"{RAW_FILES}/{self.repository}/HEAD/{path}" for path in self.paths]

    def _copies(self, folder: Path) -> list[Path]:
        """Only set places are tried, since a clone has other files of the same names."""
        folder = Path(os.path.expanduser(folder))  # noqa: PTH111 (pathlib's raises where ~name is no user)
        try:
            roots = [*sorted(filter(self._is_own, folder.iterdir())), folder]
        except OSError as error:
            raise self.failure(f"The folder {folder} cannot be read: {_reason(error)}.") from error
        names = tuple(PurePosixPath(path).name for path in self.paths)
        layouts = [[root / path for path in paths] for root in roots for paths in (names, self.paths)]
        lacking = [[path for path in layout if not os.path.isfile(path)] for layout in layouts]  # noqa: PTH113
        absent, layout = min(zip(lacking, layouts, strict=True), key=lambda pair: len(pair[0]))
        if absent:
            place = folder if absent == layout else absent[0].parent
            raise self.failure(f"{place} has no {' or '.join(path.name for path in absent)}.")
        return layout

    def _is_own(self, path: Path) -> bool:
        """Whether it is named for the skill, or as a clone or GitHub's ZIP file of the repository is."""
        name = path.name.casefold().removesuffix("-main").removesuffix("-master")
        return name in (self.skill, self.repository.partition("/")[2].casefold())


@cache
def _download(url: str) -> bytes:
    """Kept, since a skill's examples and its panel need the same files."""
    from fsspec import url_to_fs

    store, path = url_to_fs(url)
    return store.cat_file(path)


def _reason(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "it was not found"
    return collapsed(getattr(error, "strerror", None) or str(error) or type(error).__name__)
