"""What reading a source gives."""

from dataclasses import dataclass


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
class Extracted:
    """A source's theorems, and how many were left out for each reason."""

    theorems: list[Theorem]
    left_out: dict[str, int]


@dataclass(frozen=True)
class Skipped:
    """A source that could not be read. The reason gives the remedy, where there is one."""

    name: str
    reason: str


class LeftOut(Exception):
    """One statement is not usable. The message is the short reason that it is counted under."""


class Unreadable(Exception):
    """A whole source is not usable. The message is the reason that it is skipped for."""
