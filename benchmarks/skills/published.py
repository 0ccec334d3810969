"""The four skills that are public data sets: their files, the form of their lines, and their prompts."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from benchmarks.skills.upstream import TextFile, Upstream
from rewards.text import collapsed
from sampling.records.errors import UsageError

Cases = dict[str, str]  # each input's gold

_SCAN_LINE = re.compile(r"IN:\s+([a-z][a-z ]*?)\s+OUT:((?:\s+I_[A-Z_]+)+)")
_ADYGHE_LINE = re.compile(r"([\u0400-\u04ff][^\t]*)\t([^\t]+)")
_COGS_LINE = re.compile(r"([^\t]+)\t *([^\t ][^\t]*)\t *(\w+)")
_PCFG_WORD = re.compile(r"[a-z_]+|,|[A-Z]\d+")
_PCFG_SYMBOL = re.compile(r"[A-Z]\d+")


@dataclass(frozen=True)
class Published:
    """`parse` turns the files into the cases to train on and those that the panel is chosen from."""

    upstream: Upstream
    template: str
    parse: Callable[[Sequence[TextFile]], tuple[Cases, Cases]]

    def prompt(self, text: str) -> str:
        return self.template.format(text)

    def read(self, folder: Path | None) -> tuple[Cases, Cases]:
        files = self.upstream.read(folder)
        try:
            return self.parse(files)
        except UsageError as error:
            raise self.upstream.failure(str(error)) from None


def _scan(files: Sequence[TextFile]) -> tuple[Cases, Cases]:
    cases = dict(_cells(files[0], _SCAN_LINE, "IN: a command OUT: its actions"))
    return cases, cases


def _adyghe(files: Sequence[TextFile]) -> tuple[Cases, Cases]:
    train, test = (dict(_cells(file, _ADYGHE_LINE, "a Cyrillic word, a tab and its IPA")) for file in files)
    return train, test


def _cogs(files: Sequence[TextFile]) -> tuple[Cases, Cases]:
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


def _pcfg(files: Sequence[TextFile]) -> tuple[Cases, Cases]:
    return dict(_side_by_side(*files[:2])), dict(_side_by_side(*files[2:]))


def _cells(file: TextFile, pattern: re.Pattern[str], form: str) -> Iterator[list[str]]:
    for number, line in enumerate(file.lines, start=1):
        if match := pattern.fullmatch(line):
            yield [collapsed(cell) for cell in match.groups()]
        elif line:
            raise _malformed(file, number, line, form)


def _side_by_side(sources: TextFile, targets: TextFile) -> Iterator[tuple[str, str]]:
    """A blank line in only one of the files is refused, since it would shift every gold after it."""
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
    found = f"{line[:60]!r}{'…' * (len(line) > 60)}" if line else "nothing"
    return UsageError(f"{file.address}, line {number}: expected {form}, and found {found}.")


SCAN = Published(
    Upstream("scan", "brendenlake/SCAN", ("length_split/tasks_train_length.txt",)),
    "Request:\nSpell out this command as actions: {}\nResponse:",
    _scan,
)
ADYGHE = Published(
    Upstream("adyghe", "sigmorphon/2020", ("task1/data/train/ady_train.tsv", "task1/data/test/ady_test.tsv")),
    "Write this Adyghe word in IPA, as the SIGMORPHON 2020 grapheme-to-phoneme task does. Reply with just "
    "the phonemes, and a space between each two.\nWord: {}\nAnswer:",
    _adyghe,
)
COGS = Published(
    Upstream("cogs", "najoungkim/COGS", ("data/train.tsv", "data/dev.tsv")),
    "Give the COGS logical form of this sentence. Reply with just the logical form, and no commentary.\n"
    "Sentence: {}\nAnswer:",
    _cogs,
)
PCFG = Published(
    Upstream(
        "pcfg",
        "i-machine-think/am-i-compositional",
        tuple(f"data/pcfgset/pcfgset/{name}" for name in ("test.src", "test.tgt", "dev.src", "dev.tgt")),
    ),
    "Work out this PCFG SET expression. Reply with just the space-separated symbols that result, and no "
    "commentary.\nExpression: {}\nAnswer:",
    _pcfg,
)
