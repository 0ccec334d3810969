"""A panel of questions that each need facts from several lessons."""

from dataclasses import dataclass, replace
from typing import Any

from benchmarks.data.cells import read_nested
from benchmarks.data.columns import first_named
from benchmarks.data.rows import Row, iter_rows
from benchmarks.facts.table import cell
from rewards.text import contains_words
from sampling.records.errors import UsageError

LONGEST_QUESTION = 2000  # characters


@dataclass(frozen=True)
class CrossQuestion:
    id: str
    prompt: str
    values: tuple[str, ...]
    decision: str
    wrong: tuple[str, ...]

    def score(self, answer: str) -> dict[str, Any]:
        """A `correct` answer has every value, the right decision and no wrong one, as whole words."""
        right = sum(contains_words(answer, value) for value in self.values)
        # "Approve" is part of "do not approve", so a longer label is taken out before a shorter is sought.
        rest, stated = answer.casefold(), set()
        for label in sorted(filter(None, [self.decision, *self.wrong]), key=len, reverse=True):
            if contains_words(rest, label):
                is_denied = any(contains_words(rest, f"{word} {label}") for word in ("not", "don't", "never"))
                stated.add(f"not {label}" if is_denied else label)
                rest = rest.replace(label.casefold(), " ")
        stated -= {f"not {own}" for own in self.wrong} - {self.decision}
        decided = stated == {self.decision} if self.decision else None
        return {
            "correct": right == len(self.values) and decided is not False,
            "values": len(self.values),
            "values_right": right,
            "decision_right": decided,
        }


def read_cross_panel(source: str) -> list[CrossQuestion]:
    questions: dict[str, CrossQuestion] = {}
    for number, row in enumerate(iter_rows(source), start=1):
        own = CrossQuestion(
            cell(row, source, "id") or str(number),
            cell(row, source, "prompt", "question"),
            _listed(row, source, "values"),
            cell(row, source, "decision"),
            _listed(row, source, "wrong"),
        )
        faults = {
            "the prompt is missing. Write one.": not own.prompt,
            f"the prompt has over {LONGEST_QUESTION:,} characters.": len(own.prompt) > LONGEST_QUESTION,
            'it has no values. List what the answer must state, as ["9 days", "red"].': not (
                own.values or own.decision
            ),
            "a decision needs wrong, the decisions that must not be stated.": own.decision and not own.wrong,
            f"the id {own.id!r} comes twice. Give each row its own.": own.id in questions,
        }
        if fault := next((text for text, found in faults.items() if found), None):
            raise UsageError(f"{source}, {row.place}: {fault}")
        questions[own.id] = own
    return list(questions.values())


def _listed(row: Row, source: str, name: str) -> tuple[str, ...]:
    value = read_nested(row.values.get(first_named(list(row.values), name) or ""))
    items = value if isinstance(value, list) else [value]
    return tuple(filter(None, (cell(replace(row, values={name: own}), source, name) for own in items)))
