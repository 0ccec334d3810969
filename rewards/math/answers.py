"""Whole answers: parsing one, comparing it with a gold, and giving it a signature for voting.

Where a gold can be read in two ways the grader takes one, and `describe_ambiguity` says which.
"""

import contextlib
import itertools
import re
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from rewards.math.matching import same_tree
from rewards.math.parser import parse
from rewards.math.phrases import normalised_tokens
from rewards.math.rewording import digit_groups, with_decimal_points, with_statements_listed
from rewards.math.scalars import clock_face, is_time_of_day, without_signs, without_unit
from rewards.math.solutions import parameters, same_angles, solutions, written_out
from rewards.math.tokens import is_word
from rewards.math.tree import ARITHMETIC, DOTS, Node, UndecidedError, difference, variable
from rewards.math.values import evaluate, fingerprint, inexact, samples

_GROUPED = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!\d|,\d)")
_GROUPED_BY_SPACES = re.compile(r"(?<![\d.,^_])[1-9]\d{0,2}(?: \d{3})+(?!\d)")
_BARE_COMMA = re.compile(r"(?<![\\{]),(?![\s}]|\\[!, ]|$)")
_PLAIN = ARITHMETIC - {"variable", "call", "%", "°"}
_COUNTS = {"k", "n", "m"}
_TWO_CONSTANTS = {frozenset({"C_1", "C_2"}), frozenset("AB")}

# For `describe_ambiguity`.
_TWO_NUMBERS = re.compile(r"\$?(?:[a-z] ?= ?)?-?\d+,\d+\$?")
_THOUSANDS_OR_LIST = re.compile(r"\$?(?:[a-z] ?= ?)?-?[1-9]\d{0,2}(?:,[1-9]\d\d)+\$?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2},0\d\d\b")
_SIGNS_OF_AMBIGUITY = re.compile(r"\d[,\-–/]\d|\) ?\(|\d ?: ?\d|\[|log|±|\\pm")


class ParsedAnswer(NamedTuple):
    """An answer's tokens and its tree, which is None if the tokens could not be parsed.

    `free` has the domain of each variable that the answer declares free, as `for any integer k` does.
    """

    tokens: tuple[str, ...]
    tree: Node | None
    free: dict[str, str]

    def has_words(self) -> bool:
        """Return whether any token is a word or a unit."""
        return any(map(is_word, self.tokens))


@lru_cache(maxsize=16_384)
def parse_answer(text: str, thousands: bool = True) -> ParsedAnswer:
    """Parse an answer. With `thousands`, 1,250 is one number, unless it stands among the items of a list."""
    has_bare_comma = bool(_BARE_COMMA.search(_GROUPED.sub("0", text)))

    def ungrouped(match: re.Match[str]) -> str:
        before = text[: match.start()].replace(r"\(", "").replace(r"\[", "")
        bracketed = sum(map(before.count, ("(", "[", r"\{"))) > sum(map(before.count, (")", "]", r"\}")))
        is_listed = (bracketed or has_bare_comma) and "," in match[0] and ",0" not in match[0]
        return match[0] if is_listed else re.sub("[, ]", "", match[0])

    plain = _GROUPED_BY_SPACES.sub(ungrouped, _GROUPED.sub(ungrouped, text)) if thousands else text
    tokens, free = normalised_tokens(plain)
    try:
        tree = parse(tokens)
    except UndecidedError:
        tree = None
    return ParsedAnswer(tuple(token.removeprefix("§") for token in tokens), tree, free)


def same_answer(answer: str, gold: str) -> bool:
    """Parse both and return whether they say the same. Raise `UndecidedError` if this package cannot tell."""
    parsed, parsed_gold = parse_answer(answer), parse_answer(gold)
    if _same_parsed(parsed, parsed_gold):
        return True
    # The answer 120,240 may be a list after all, if the gold is one. A gold has one reading.
    if (
        parsed_gold.tree
        and parsed_gold.tree.kind in ("list", "or", "and", "set", "brackets")
        and ",0" not in answer
    ):
        listed = parse_answer(answer, thousands=False)
        return listed != parsed and listed.tree is not None and _same_parsed(listed, parsed_gold)
    return False


def _same_parsed(answer: ParsedAnswer, gold: ParsedAnswer) -> bool:
    domains = [set(side.free.values()) - {""} for side in (answer, gold)]
    if all(domains) and domains[0] != domains[1]:
        return False
    if any(map(_restricts_its_unknown, (answer, gold))) and domains[0] != domains[1]:
        return False
    if answer.tokens and answer.tokens == gold.tokens:
        return True
    if answer.tree is None or gold.tree is None:
        raise UndecidedError("not parsed")
    if same_tree(answer.tree, gold.tree):
        return True
    if (
        answer.tree.has("±")
        and not gold.tree.has("±")
        and same_tree(_with_tied_signs(answer.tree), gold.tree)
    ):
        return True
    trees = answer.tree, gold.tree
    if any(map(_has_dots_to_n, trees)):
        return all(same_tree(*(written_out(tree, n) for tree in trees)) for n in (7, 8, 12))
    if _is_a_general_solution(gold) and domains[0] <= {"ℤ"} and same_angles(*trees):
        return True
    return any(same_tree(answer.tree.substituted(names), gold.tree) for names in _renamings(answer, gold))


def _has_dots_to_n(tree: Node) -> bool:
    """Return whether the tree has a sum or a product such as 1 + 2 + … + n."""
    series = (node for node in tree.walk() if node.kind in ("add", "mul") and DOTS in node.parts)
    return any(name[-1] == "n" for node in series for name in node.variables())


def _is_a_general_solution(gold: ParsedAnswer) -> bool:
    """Return whether the gold is a family of angles, as x = kπ is. The angle sum (n - 2)π is not."""
    domains = set(gold.free.values())
    return "π" in gold.tokens and (domains == {"ℤ"} or (not domains and gold.tokens[0] == "x"))


def _with_tied_signs(tree: Node) -> Node:
    """Make every ± take the same sign: (±1, ±2) is four points to some writers, and two to others."""
    return tree.rewritten(lambda node: node._replace(text="tied") if node.text == "±" else node)


def _restricts_its_unknown(parsed: ParsedAnswer) -> bool:
    """Return whether a remark on the domain is part of the answer, as in x > 0, x ∈ ℤ."""
    relations = [node for node in parsed.tree.walk() if node.kind == "relation"] if parsed.tree else []
    bounded = {part.text for node in relations if node.text.strip("= ") for part in node.parts}
    return any(parsed.free.get(name, "") not in ("", "ℝ") for name in bounded - _COUNTS)


def _renamings(answer: ParsedAnswer, gold: ParsedAnswer) -> list[dict[str, Node]]:
    """Return the ways to give the answer's arbitrary constants the gold's names."""
    assert answer.tree
    assert gold.tree
    if not answer.tree.variables() or not gold.tree.variables():
        return []
    answer_names, gold_names = (
        {name for one in solutions(tree) for name in one.value.variables() - set(parameters(one.name))}
        for tree in (answer.tree, gold.tree)
    )
    answer_names, gold_names = answer_names - gold_names, gold_names - answer_names
    names = answer_names | gold_names
    is_one_letter = all(solution.value.kind == "variable" for solution in solutions(gold.tree))
    declared = gold_names <= gold.free.keys() or (answer_names <= answer.free.keys() and not is_one_letter)
    periodic = names <= _COUNTS and (gold.tree.has("constant", "π") or gold.tree.has("°"))
    constants = all(name.partition("_")[0] in ("c", "C", "K") for name in names) or (
        {frozenset(name.upper() for name in answer_names), frozenset(name.upper() for name in gold_names)}
        == _TWO_CONSTANTS
    )
    constants &= bool(gold.tree.variables() - gold_names)  # alone, C is an option or an unknown
    families = all(_defines_a_function(tree) for tree in (answer.tree, gold.tree))  # f(x) = ax + b
    if not 0 < len(answer_names) == len(gold_names) <= 3 or not (
        declared or periodic or constants or families
    ):
        return []
    return [
        dict(zip(order, map(variable, sorted(gold_names)), strict=True))
        for order in itertools.permutations(sorted(answer_names))
    ]


def _defines_a_function(tree: Node) -> bool:
    return all(
        found.name and found.name.kind == "call" and parameters(found.name) for found in solutions(tree)
    )


def vote_signature(text: str) -> tuple[str, bool]:
    """Return text that two answers must share to vote together, and whether sharing it is enough."""
    parsed = parse_answer(text)
    with contextlib.suppress(UndecidedError):
        if (tree := parsed.tree) is not None:
            fingerprints = {found for solution in solutions(tree) for found in _fingerprints(solution.value)}
            if fingerprints - {""}:
                plain = {node.kind for node in tree.walk()} <= _PLAIN
                return " ".join(sorted(fingerprints - {""})), plain
    return "text " + " ".join(parsed.tokens or [text]), not parsed.free


def _fingerprints(node: Node) -> set[str]:
    """Return the fingerprints of the values in a tree.

    What other spellings of the answer might lack is left out: units, unknowns and infinities.
    """
    node = without_unit(node)[0]
    if node.kind == "relation" and node.text == "=":
        gap = difference(*node.parts)
        x, y = evaluate(gap, 0), evaluate(gap, 1)
        return {fingerprint(abs(inexact(x) / inexact(y))) if x and y else "="}
    if node.kind == "relation":
        return {mark for part in node.parts if part.kind != "variable" for mark in _fingerprints(part)} or {
            "<"
        }
    if not node.is_arithmetic():
        return {mark for part in node.parts for mark in _fingerprints(part)}
    if node.has("°"):
        node = without_signs(node, {"°"})
    x = next((x for x in samples(node) if x is not None), None)
    if x is None:
        raise UndecidedError("no value")
    places = len(node.text.partition(".")[2]) if node.kind == "number" else 0
    if places >= 6:  # 0.333333 votes with 1/3
        simple = x.limit_denominator(100)
        if simple.denominator > 1 and 2 * abs(simple - x) <= Fraction(1, 10**places):
            x = simple
    return {"" if node.has("constant", "∞") else fingerprint(x)}


def describe_ambiguity(gold: str) -> str | None:
    """Say how a gold with two readings is read, and how to write each, for `data check`.

    The result continues a sentence that starts with the gold. It is None if the gold has only one reading.
    """
    if not _SIGNS_OF_AMBIGUITY.search(gold):
        return None
    if with_decimal_points(gold) != gold:
        return "is read with a decimal comma. Write a decimal as 7.5, and a list as 7, 5"
    if digit_groups(gold):
        return "is read as a date, a range or a score. If it is arithmetic, write its value"
    if with_statements_listed(gold) != gold:
        return "is read as a list of numbered statements. If it is a product, write its value"
    if _THOUSANDS_OR_LIST.fullmatch(gold):
        return "is read as one number. Write a number as 1250, and a list as 1, 250"
    if _TWO_NUMBERS.fullmatch(gold) and not _THOUSANDS.search(gold):
        return "is read as a list. Write a list as 4, 7, and a decimal as 4.7"
    parsed = parse_answer(gold)
    if parsed.tree is None:
        return None
    nodes = parsed.tree.walk()
    if clock_face(parsed.tree) and not parsed.has_words():
        reading = "a time of day" if is_time_of_day(parsed.tree) else "a ratio"
        return rf"is read as {reading}. Write a time as 8:20 am, and a ratio as \frac{{2}}{{5}}"
    if "⌊" not in parsed.tokens and r"\floor" not in parsed.tokens and parsed.tree.has("function", "floor"):
        return r"is read with [ ] as a floor. Write \lfloor \rfloor, or round brackets"
    if any(node.kind == "function" and node.text == "log" and len(node.parts) == 1 for node in nodes):
        return r"is read with \log to base e. Write \ln or \log_{10}"
    signs = [node.text for node in nodes if node.kind == "±"]
    if "∓" not in signs and any(node.kind == "brackets" and _free_signs(node) > 1 for node in nodes):
        return "is read with every choice of signs. List the solutions"
    return None


def _free_signs(node: Node) -> int:
    """Count the ± signs in the tree."""
    return sum(part.kind == "±" for part in node.walk())
