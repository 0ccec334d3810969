"""The formulas of a statement, as tokens that know where they stand."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

MATHS = re.compile(r"(?<!\\)(\$\$?)((?:\\.|[^$\\])+)\1")

LESS = frozenset({"<", r"\lt", r"\le", r"\leq", r"\leqslant", "≤"})
GREATER = frozenset({">", r"\gt", r"\ge", r"\geq", r"\geqslant", "≥"})
STRICT = frozenset({"<", ">", r"\lt", r"\gt"})
EQUALS = frozenset({"=", r"\equiv"})
RELATIONS = (
    LESS
    | GREATER
    | EQUALS
    | {"≠", "∈"}
    | {rf"\{name}" for name in ("ne", "neq", "in", "notin", "mid", "nmid", "cong", "simeq", "sim", "approx")}
    | {rf"\{name}" for name in ("subset", "subseteq", "supset", "supseteq", "subsetneq", "ll", "gg")}
)
GREEK = frozenset(
    rf"\{name}"
    for names in (
        "alpha beta gamma delta epsilon varepsilon zeta eta theta vartheta iota kappa lambda mu nu xi rho",
        "sigma tau upsilon phi varphi chi psi omega Gamma Delta Theta Lambda Xi Phi Psi Omega ell",
    )
    for name in names.split()
)

# A name in upright or blackboard letters is one token, since its letters are not variables.
_TOKEN = re.compile(
    r"\\(?:text\w*|mbox|math(?:rm|bb|sf)|operatorname\*?|begin|end)\s*\{(?:[^{}]|\{[^{}]*\})*\}"
    r"|\\mathbf\s*\{[NZQRCF]\}|\\mathbb\s*[A-Z]|\\[a-zA-Z]+|\\.|[0-9]+(?:\.[0-9]+)?|\S"
)
_OPENERS = frozenset({"{", "(", "[", r"\{", r"\langle"})
_CLOSERS = frozenset({"}", ")", "]", r"\}", r"\rangle"})


@dataclass(frozen=True)
class Token:
    """`start` counts from the start of the statement. `script` is the outermost ^ or _ that it stands in."""

    text: str
    start: int
    depth: int
    script: str

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def is_symbol(self) -> bool:
        return self.text in GREEK or (len(self.text) == 1 and self.text.isalpha())


@dataclass(frozen=True)
class Formula:
    """What stands between the dollars, from `start` to `end` of its statement."""

    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @cached_property
    def tokens(self) -> list[Token]:
        tokens, scripts, pending = [], [""], ""
        for match in _TOKEN.finditer(self.text):
            text = match[0]
            if text in _CLOSERS and len(scripts) > 1:
                scripts.pop()
            script = scripts[-1] or pending
            tokens.append(Token(text, self.start + match.start(), len(scripts) - 1, script))
            if text in _OPENERS:
                scripts.append(script)
            pending = text if text in "^_" else ""
        return tokens

    @cached_property
    def relations(self) -> list[Token]:
        """Those that the formula asserts, and not those within a set or under a sum."""
        return [own for own in self.tokens if own.text in RELATIONS and not own.depth and not own.script]


def formulas(statement: str) -> Iterator[Formula]:
    return (Formula(match[2], match.start(2)) for match in MATHS.finditer(statement))
