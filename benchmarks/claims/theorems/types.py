"""Sources of theorems, and what reading one gives."""

import hashlib
import json
from dataclasses import astuple, dataclass
from functools import cached_property


@dataclass(frozen=True)
class Theorem:
    """A claim that stands alone, on one line, with its maths between `$` or `$$`.

    `id` is unique within its source. `paper` is the arXiv id, or else the paper's file or folder name.
    """

    id: str
    statement: str
    paper: str | None = None
    arxiv_id: str | None = None
    title: str | None = None
    field: str | None = None


@dataclass(frozen=True)
class ExtractedTheorems:
    """A source's theorems, and how many statements were left out for each reason."""

    theorems: list[Theorem]
    left_out: dict[str, int]


@dataclass(frozen=True)
class SkippedSource:
    """A source that could not be read. The reason gives the remedy, where there is one."""

    name: str
    reason: str


class UnusableStatementError(Exception):
    """One statement is not usable. The message is the short reason that it is counted under."""


class UnreadableSourceError(Exception):
    """A whole source is not usable. The message is the reason that it is skipped for."""


@dataclass(frozen=True)
class TableEntry:
    """A table's row, with its statement as it was typed. `true` is None where the table has no verdicts."""

    theorem: Theorem
    true: bool | None = None


@dataclass(frozen=True)
class TheoremSource:
    """The unit of work: one paper's `documents`, with their inputs pasted in, or some `entries` of a table.

    It holds its text, so that another node can parse it.
    """

    name: str
    paper: str | None = None
    arxiv_id: str | None = None
    documents: tuple[str, ...] = ()
    entries: tuple[TableEntry, ...] = ()

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of all but the name, so that a job resumes after its files have moved."""
        return hashlib.sha256(json.dumps(astuple(self)[1:]).encode()).hexdigest()
