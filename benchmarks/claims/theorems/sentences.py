"""Looking at a statement's words, without its formulas getting in the way."""

import re
from collections.abc import Callable

# Each formula becomes one character of a private plane: `FORMULA` matches any of them.
_FIRST = 0xF0000
FORMULA = "[\U000f0000-\U000ffffd]"
_MATHS = re.compile(r"(?<!\\)(\$\$?)((?:\\.|[^$\\])+)\1")
_CLOSING_MARK = re.compile(r"(?<![\\.])(?<!\\right)(?<!\\right )([.,;])(?: ?\\end\{\w+\*?\})* ?\$\$$")
_UNSTOPPED = re.compile(
    rf"({FORMULA})(?= (?:Prove|Show|Find|Let|Then|Define|Suppose|Assume|Moreover|Here)\b)"
)
_END = re.compile(r"(?:(?<=[.?!])|(?<=\.\)))(?<!i\.e\.)(?<!e\.g\.)(?<!resp\.)(?<!cf\.) (?=[A-Z(\[])")


def masked(statement: str) -> tuple[str, Callable[[str], str]]:
    """The words, with a character for each formula, and the function that puts the formulas back."""
    formulas: list[tuple[str, str]] = []

    def mask(match: re.Match[str]) -> str:
        formula, mark = match[0], _CLOSING_MARK.search(match[0])
        bare = formula[: mark.start(1)].rstrip() + formula[mark.end(1) :] if mark else formula
        formulas.append((bare, formula[mark.end(1) :] if mark else "$$"))
        return chr(_FIRST + len(formulas) - 1) + (mark[1] if mark else "")

    def unmask(match: re.Match[str]) -> str:
        (formula, tail), mark = formulas[ord(match[1]) - _FIRST], match[2]
        # A mark after a display would be set on a line of its own.
        return formula.removesuffix(tail) + mark + tail if formula.startswith("$$") else formula + mark

    return _MATHS.sub(mask, statement), lambda words: re.sub(f"({FORMULA})([.,;]?)", unmask, words)


def sentences(words: str) -> list[str]:
    """A display often ends a sentence without a full stop, which is added."""
    return _END.split(_UNSTOPPED.sub(r"\1.", words))


def capitalised(words: str) -> str:
    """A lone letter is a variable that was typed without dollar signs, unless it is the article."""
    return words[:1].upper() + words[1:] if re.match(r"a (?![=<>+*/-])|[a-z]{2}", words) else words
