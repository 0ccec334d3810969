"""A made-up procedure, whose prompts name it and the form of its answer, and never give its rules."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random
from typing import Any

SIZES = (5, 9)  # the fewest and the most events, values, lots or jobs in an input


@dataclass(frozen=True)
class Procedure:
    """`draw` makes an input, and `solve` takes its fields as keywords and gives the right answer."""

    title: str
    answer_form: str
    draw: Callable[[Random], dict[str, Any]]
    solve: Callable[..., Any]

    def prompt(self, text: str) -> str:
        return (
            f"Run the {self.title} procedure on this input. Reply with just a JSON {self.answer_form}, "
            f"and no commentary.\nInput: {text}\nAnswer:"
        )

    def cases(self, seed: int) -> Iterator[tuple[str, str]]:
        """Inputs and their golds, without end, and no input twice."""
        generator, seen = Random(seed), set()
        while True:
            fields = self.draw(generator)
            if (text := compact(fields)) not in seen:
                seen.add(text)
                yield text, compact(self.solve(**fields))


def compact(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))
