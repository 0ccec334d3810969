"""The unit of work: one paper, or some rows of a table."""

import hashlib
import json
from dataclasses import astuple, dataclass
from functools import cached_property

from benchmarks.claims.theorems.theorem import Theorem


@dataclass(frozen=True)
class Entry:
    """A table's row, with its statement as it was typed. `true` is None where the table has no verdicts."""

    theorem: Theorem
    true: bool | None = None


@dataclass(frozen=True)
class Source:
    """Holds its own text, so that another node can parse it. `documents` have their inputs pasted in."""

    name: str
    paper: str | None = None
    arxiv_id: str | None = None
    documents: tuple[str, ...] = ()
    entries: tuple[Entry, ...] = ()

    @cached_property
    def digest(self) -> str:
        """Of all but the name, so that a run resumes after its files have moved."""
        return hashlib.sha256(json.dumps(astuple(self)[1:]).encode()).hexdigest()
