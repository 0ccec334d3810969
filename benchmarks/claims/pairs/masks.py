"""What a writer may put in a span, as a regular expression for constrained decoding."""

import re
from collections.abc import Collection, Iterable

from benchmarks.claims.pairs.edits import Edit, is_in_prose
from benchmarks.claims.pairs.formulas import GREATER, GREEK, LESS, RELATIONS, formulas
from benchmarks.claims.pairs.rules.signs import in_its_spelling
from benchmarks.claims.pairs.verifier import COMMANDS

_WORDS = r"[A-Za-z][a-z-]{1,19}(?: [a-z][a-z-]{1,19}){0,2}"
_SIGNS = ("<", ">", r"\leq", r"\geq", "=", r"\neq")
_SET_SIGNS = (r"\subset", r"\supset", r"\in", r"\notin", r"\mid", r"\nmid", "=", r"\neq")
_COMPARISONS = ("at most", "at least", "less than", "more than", "exactly")
_NESTING = 2


def mask(statement: str, span: Edit, kept: str = "", banned: Collection[str] = ()) -> str | None:
    """Of a span that begins with `kept`. Where the choices can be listed, those that are `banned` are not.

    None where no choice is left.
    """
    old = statement[span.start : span.end]
    is_a_number = old.isascii() and old.isdigit()
    if old.endswith((" most", " least", " than")):
        return _one_of(own for own in _COMPARISONS if own not in (old, *banned))
    if is_in_prose(statement[: span.start]) and not is_a_number:
        return (
            rf"(?:[A-Za-z, -]|\${_formula(statement, RELATIONS)}\$)+"
            if "$" in old or old.count(" ") > 2
            else _WORDS
        )
    if is_a_number:
        number, hint = int(old), int(span.text.strip("{}"))
        others = {*range(number - 9, number + 10), number * 2, number // 2}
        # The rule's own number shows which way may be false, and whether 0 or 1 would look odd.
        same_way = (own for own in others if (own - number) * (hint - number) > 0 and own >= min(hint, 2))
        return _one_of(own for own in map(str, sorted(same_way)) if own not in banned)
    if old in RELATIONS:
        if span.corruption == "weakened-hypothesis":
            return _one_of(own for own in (span.text, r"\neq") if own not in banned)
        signs = _SIGNS if old in LESS | GREATER | {"="} else _SET_SIGNS
        spelt = (in_its_spelling(own, statement) for own in signs)
        return _one_of(own for own in spelt if own not in (old, *banned))
    return _literal(kept) + _formula(statement, ())


def whole_part(text: str, at: int) -> str:
    """The longest start of a formula, short of `at`, that leaves no bracket open."""
    depth, end = 0, 0
    for place, own in enumerate(text[:at], start=1):
        depth += (own in "({") - (own in ")}")
        end = end if depth else place
    return text[:end]


def _formula(statement: str, relations: Collection[str]) -> str:
    """Brackets balance, and a command is a common one or the statement's own."""
    own = {token.text for f in formulas(statement) for token in f.tokens if token.text[0] == "\\"}
    commands = ((COMMANDS | GREEK | own) - RELATIONS - {r"\left", r"\right"}) | set(relations)
    atom = flat = rf"[A-Za-z0-9 +/|!,.^_'\[\]-]|{_one_of(sorted(commands))}"
    for _ in range(_NESTING):
        atom = rf"{flat}|\((?:{atom})+\)|\{{(?:{atom})+\}}"
    return f"(?:{atom})+"


def _one_of(texts: Iterable[str]) -> str | None:
    choices = "|".join(map(_literal, texts))
    return f"(?:{choices})" if choices else None


def _literal(text: str) -> str:
    """`re.escape` also escapes characters, such as a space, that the engines' parsers refuse escaped."""
    return re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", text)
