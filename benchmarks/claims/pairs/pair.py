"""A theorem with its false twin, and the two rows that it is written as."""

from collections.abc import Mapping
from dataclasses import dataclass

from benchmarks.claims.theorems.theorem import Theorem
from sampling.records.problem import Problem
from sampling.seeds import derive_seed

COUNTEREXAMPLE, REVIEWED, UNVERIFIED = EVIDENCE = "counterexample", "reviewed", "unverified"
ATTRIBUTES = ("field", "form", "corruption", "subtlety")
COLUMNS = (
    *("id", "prompt", "gold", "grader", "group", "pair"),
    *("evidence", "counterexample", "review", *ATTRIBUTES, "method", "paper", "arxiv_id", "title"),
)


@dataclass(frozen=True)
class Pair:
    """`attributes` has no corruption or subtlety where the twin was written freely."""

    theorem: Theorem
    twin: str
    attributes: Mapping[str, str]
    counterexample: str = ""
    review: str = ""

    @property
    def evidence(self) -> str:
        return COUNTEREXAMPLE if self.counterexample else REVIEWED if self.review else UNVERIFIED

    @property
    def name(self) -> str:
        """Two papers may use one label, so the statement's hash is part of it."""
        return f"{self.theorem.id}-{derive_seed(self.theorem.statement) % 16**10:010x}"

    def problems(self) -> list[Problem]:
        name, sides = self.name, (("original", self.theorem.statement, True), ("perturbed", self.twin, False))
        return [
            Problem(f"{name}:{side}", text, str(gold), "verdict", name, name) for side, text, gold in sides
        ]

    def rows(self, method: str) -> list[dict[str, str | None]]:
        """A paper's theorems are one group, so that a split keeps them together."""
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
