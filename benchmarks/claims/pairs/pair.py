"""A theorem with its false twin, and the two rows that it is written as."""

from collections.abc import Mapping
from dataclasses import dataclass

from benchmarks.claims.theorems.types import Theorem
from sampling.records.problem import Problem
from sampling.seeds import derive_seed

COUNTEREXAMPLE, REVIEWED, UNVERIFIED = EVIDENCE = "counterexample", "reviewed", "unverified"
ATTRIBUTES = ("field", "form", "corruption", "subtlety")
COLUMNS = (
    *("id", "prompt", "gold", "grader", "group", "pair"),
    *("evidence", "counterexample", "review", *ATTRIBUTES, "method", "paper", "arxiv_id", "title"),
)


@dataclass(frozen=True)
class TheoremPair:
    """A theorem and its false twin. `attributes` has no corruption or subtlety if no span was edited."""

    theorem: Theorem
    twin: str
    attributes: Mapping[str, str]
    counterexample: str = ""
    review: str = ""

    @property
    def evidence(self) -> str:
        """The best reason to believe that the twin is false: one of `EVIDENCE`."""
        if self.counterexample:
            return COUNTEREXAMPLE
        return REVIEWED if self.review else UNVERIFIED

    @property
    def name(self) -> str:
        """The pair's id. Two papers may use one label, so it ends with a hash of the statement."""
        return f"{self.theorem.id}-{derive_seed(self.theorem.statement) % 16**10:010x}"

    def problems(self) -> list[Problem]:
        """Return the theorem as a problem whose gold is True, then the twin, whose gold is False."""
        name, sides = self.name, (("original", self.theorem.statement, True), ("perturbed", self.twin, False))
        return [
            Problem(f"{name}:{side}", text, str(gold), "verdict", name, name) for side, text, gold in sides
        ]

    def rows(self, method: str) -> list[dict[str, str | None]]:
        """Return the two rows to write. A paper's theorems are one group, so a split keeps them together."""
        theorem = self.theorem
        shared = {
            "group": theorem.paper or self.name,
            "evidence": self.evidence,
            "counterexample": self.counterexample or None,
            "review": self.review or None,
            "method": method,
            **self.attributes,
        }
        rows = (vars(theorem) | vars(problem) | shared for problem in self.problems())
        return [{name: row.get(name) for name in COLUMNS} for row in rows]
