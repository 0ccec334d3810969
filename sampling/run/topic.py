"""What a lesson of facts is about. It does not say which value any fact has."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Heading:
    """The words by which a question points to one fact. All but its `key` are stems.

    `named` are the subject's words that have a capital, and `rare` those that the model's vocabulary lacks.
    """

    key: str
    subject: tuple[str, ...]
    named: tuple[str, ...]
    rare: tuple[str, ...]
    attribute: tuple[str, ...]
    cues: tuple[str, ...]


@dataclass(frozen=True)
class Topic:
    """`names` are the rare names anywhere in the lesson, and `filler` what any question may say.

    `mentions` are the words by which one fact's question refers to another's value. `setting` is the
    name of the place or firm that the whole lesson is about.
    """

    lesson: str
    updates: int
    headings: tuple[Heading, ...]
    names: tuple[str, ...]
    mentions: tuple[str, ...]
    filler: tuple[str, ...]
    setting: tuple[str, ...] = ()

    @classmethod
    def restored(cls, state: dict[str, Any]) -> "Topic":
        def frozen(table: dict[str, Any]) -> dict[str, Any]:
            return {key: tuple(own) if isinstance(own, list) else own for key, own in table.items()}

        return cls(**frozen(state | {"headings": [Heading(**frozen(own)) for own in state["headings"]]}))
