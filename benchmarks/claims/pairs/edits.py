"""A change to one span of a statement."""

import re
from dataclasses import dataclass

_ARTICLE = re.compile(r"\b([Aa])n? $")
_VOWEL_SOUND = re.compile(r"(?i)(?!uni(?!m|nt)|eu|one\b|usu)[aeiou]|\$[aefhilmnorsx]\b")


@dataclass(frozen=True)
class Edit:
    """`text` takes the place of the statement from `start` to `end`.

    One that is not `likely` to be false is used only with evidence. `witness` is a computed counterexample.
    """

    start: int
    end: int
    text: str
    corruption: str
    subtlety: str
    likely: bool = True
    witness: str = ""

    def applied(self, statement: str) -> str:
        """The article before the span, and the capital of a sentence, follow the new words."""
        before, old = statement[: self.start], statement[self.start : self.end]
        rest = self.text + statement[self.end :]
        if is_in_prose(before):
            if old[:1].isupper() and (not before or before.endswith(". ")):
                rest = rest[:1].upper() + rest[1:]
            if article := _ARTICLE.search(before):
                before = f"{before[: article.start()]}{article[1]}{'n' * bool(_VOWEL_SOUND.match(rest))} "
        elif re.search(r"\\[a-zA-Z]+$", self.text) and statement[self.end : self.end + 1].isalnum():
            rest = f"{self.text} {statement[self.end :]}"
        elif re.search(r"\\[a-zA-Z]+$", before) and rest[:1].isalpha():
            rest = f" {rest}"
        return before + rest


def is_in_prose(before: str) -> bool:
    return len(re.findall(r"(?<!\\)\$\$?", before)) % 2 == 0
