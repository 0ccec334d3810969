"""The four skills that are public data sets: where their files are, how to parse them, and their prompts.

The files are read from a folder of copies or clones if one is given, and otherwise from GitHub.
"""

import io
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest
from pathlib import Path, PurePosixPath
from unicodedata import normalize

from benchmarks.data.formats import read_lines
from rewards.text import collapsed
from sampling.records.errors import UsageError

RAW_FILES = "https://raw.githubusercontent.com"

Cases = dict[str, str]  # each input's gold

_SCAN_LINE = re.compile(r"IN:\s+([a-z][a-z ]*?)\s+OUT:((?:\s+I_[A-Z_]+)+)")
_ADYGHE_LINE = re.compile(r"([\u0400-\u04ff][^\t]*)\t([^\t]+)")
_COGS_LINE = re.compile(r"([^\t]+)\t *([^\t ][^\t]*)\t *(\w+)")
_PCFG_WORD = re.compile(r"[a-z_]+|,|[A-Z]\d+")
_PCFG_SYMBOL = re.compile(r"[A-Z]\d+")


@dataclass(frozen=True)
class TextFile:
    """A file's path or URL, and its lines, stripped and with accents composed as they are published."""

    address: str
    lines: list[str]


@dataclass(frozen=True)
class UpstreamFiles:
    """A skill's repository on GitHub, as owner/name, and the paths of its files there."""

    skill: str
    repository: str
    paths: tuple[str, ...]

    def read(self, folder: Path | None) -> list[TextFile]:
        """Read each of `paths`, from `folder` or with None from GitHub."""
        files = []
        for address in self._urls() if folder is None else map(str, self._local_copies(folder)):
            try:
                content = _download(address) if folder is None else Path(address).read_bytes()
            except Exception as error:  # fsspec passes on its HTTP client's own errors
                raise self.failure(f"{address} cannot be read: {_reason(error)}.") from error
            lines = read_lines(io.BytesIO(content), address)
            files.append(TextFile(address, [normalize("NFC", line.strip()) for line in lines]))
        return files

    def failure(self, cause: str) -> UsageError:
        """Return an error that gives the cause, and says which files to fetch and where to put them."""
        urls = "".join(f"\n  {url}" for url in self._urls())
        return UsageError(
            f"{cause}\nThe skill {self.skill} needs, as published:{urls}\n"
            f"Fetch these into a folder, or clone {self.repository} there. Then name the folder with the "
            "recipe key teach.skills_folder, or with `data make --source FOLDER`."
        )

    def _urls(self) -> list[str]:
        return [f"{RAW_FILES}/{self.repository}/HEAD/{path}" for path in self.paths]

    def _local_copies(self, folder: Path) -> list[Path]:
        """Find the files in the folder or in a clone within it, side by side or at their upstream paths.

        Only these places are tried, since a clone has other files of the same names.
        """
        folder = Path(os.path.expanduser(folder))  # noqa: PTH111 (pathlib's raises where ~name is no user)
        try:
            roots = [*sorted(filter(self._is_clone, folder.iterdir())), folder]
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

    def _is_clone(self, path: Path) -> bool:
        """Return whether a folder is named for the skill, or as a clone or a ZIP file from GitHub is."""
        name = path.name.casefold().removesuffix("-main").removesuffix("-master")
        return name in (self.skill, self.repository.partition("/")[2].casefold())


@cache
def _download(url: str) -> bytes:
    """Return a URL's contents, cached since a skill's examples and its panel need the same files."""
    from fsspec import url_to_fs

    store, path = url_to_fs(url)
    return store.cat_file(path)


def _reason(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "it was not found"
    return collapsed(getattr(error, "strerror", None) or str(error) or type(error).__name__)


@dataclass(frozen=True)
class PublishedSkill:
    """A skill that is a public data set. `template` is its prompt, with {} for the input.

    `parse` turns the files into the cases to train on, and the cases that the panel is chosen from.
    """

    upstream: UpstreamFiles
    template: str
    parse: Callable[[Sequence[TextFile]], tuple[Cases, Cases]]

    def prompt(self, text: str) -> str:
        """Return the prompt for one input."""
        return self.template.format(text)

    def read(self, folder: Path | None) -> tuple[Cases, Cases]:
        """Return the training cases and the candidates for the panel. Raise `UsageError` for a bad file."""
        files = self.upstream.read(folder)
        try:
            return self.parse(files)
        except UsageError as error:
            raise self.upstream.failure(str(error)) from None


def _parse_scan(files: Sequence[TextFile]) -> tuple[Cases, Cases]:
    cases = dict(_cells(files[0], _SCAN_LINE, "IN: a command OUT: its actions"))
    return cases, cases


def _parse_adyghe(files: Sequence[TextFile]) -> tuple[Cases, Cases]:
    train, test = (dict(_cells(file, _ADYGHE_LINE, "a Cyrillic word, a tab and its IPA")) for file in files)
    return train, test


def _parse_cogs(files: Sequence[TextFile]) -> tuple[Cases, Cases]:
    form = "a sentence, its logical form and its kind, with tabs between them"
    train, dev = (
        {
            sentence: gold
            for sentence, gold, kind in _cells(file, _COGS_LINE, form)
            if kind == "in_distribution"
        }
        for file in files
    )
    return train, dev


def _parse_pcfg(files: Sequence[TextFile]) -> tuple[Cases, Cases]:
    return dict(_side_by_side(*files[:2])), dict(_side_by_side(*files[2:]))


def _cells(file: TextFile, pattern: re.Pattern[str], form: str) -> Iterator[list[str]]:
    """Yield the pattern's groups for each line that is not blank. `form` describes a line, for the error."""
    for number, line in enumerate(file.lines, start=1):
        if match := pattern.fullmatch(line):
            yield [collapsed(cell) for cell in match.groups()]
        elif line:
            raise _malformed(file, number, line, form)


def _side_by_side(sources: TextFile, targets: TextFile) -> Iterator[tuple[str, str]]:
    """Pair the lines of two files. A blank line in only one is refused, as it would shift the golds."""
    for number, (source, target) in enumerate(
        zip_longest(sources.lines, targets.lines, fillvalue=""), start=1
    ):
        if not (source or target):
            continue
        if not (_made_of(_PCFG_WORD, source) and source[0].islower()):
            raise _malformed(sources, number, source, f"the expression for that line of {targets.address}")
        if not _made_of(_PCFG_SYMBOL, target):
            raise _malformed(targets, number, target, f"the symbols for that line of {sources.address}")
        yield collapsed(source), collapsed(target)


def _made_of(word: re.Pattern[str], line: str) -> bool:
    return bool(line) and all(map(word.fullmatch, line.split()))


def _malformed(file: TextFile, number: int, line: str, form: str) -> UsageError:
    ellipsis = "…" if len(line) > 60 else ""
    found = f"{line[:60]!r}{ellipsis}" if line else "nothing"
    return UsageError(f"{file.address}, line {number}: expected {form}, and found {found}.")


SCAN = PublishedSkill(
    UpstreamFiles("scan", "brendenlake/SCAN", ("length_split/tasks_train_length.txt",)),
    "Request:\nSpell out this command as actions: {}\nResponse:",
    _parse_scan,
)
ADYGHE = PublishedSkill(
    UpstreamFiles(
        "adyghe", "sigmorphon/2020", ("task1/data/train/ady_train.tsv", "task1/data/test/ady_test.tsv")
    ),
    "Write this Adyghe word in IPA, as the SIGMORPHON 2020 grapheme-to-phoneme task does. Reply with just "
    "the phonemes, and a space between each two.\nWord: {}\nAnswer:",
    _parse_adyghe,
)
COGS = PublishedSkill(
    UpstreamFiles("cogs", "najoungkim/COGS", ("data/train.tsv", "data/dev.tsv")),
    "Give the COGS logical form of this sentence. Reply with just the logical form, and no commentary.\n"
    "Sentence: {}\nAnswer:",
    _parse_cogs,
)
PCFG = PublishedSkill(
    UpstreamFiles(
        "pcfg",
        "i-machine-think/am-i-compositional",
        tuple(f"data/pcfgset/pcfgset/{name}" for name in ("test.src", "test.tgt", "dev.src", "dev.tgt")),
    ),
    "Work out this PCFG SET expression. Reply with just the space-separated symbols that result, and no "
    "commentary.\nExpression: {}\nAnswer:",
    _parse_pcfg,
)
