"""Reading a whole answer, comparing it with a gold, and the fingerprint that lets equal answers meet."""

import contextlib
import itertools
import re
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from rewards.math.matching import same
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


_TWO_NUMBERS = re.compile(r"\$?(?:[a-z] ?= ?)?-?\d+,\d+\$?")
_THOUSANDS_OR_LIST = re.compile(r"\$?(?:[a-z] ?= ?)?-?[1-9]\d{0,2}(?:,[1-9]\d\d)+\$?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2},0\d\d\b")
_SIGNS_OF_AMBIGUITY = re.compile(r"\d[,\-–/]\d|\) ?\(|\d ?: ?\d|\[|log|±|\\pm")


class ParsedAnswer(NamedTuple):
    """`tree` is None where the text could not be parsed. `free` has the domains of declared variables."""

    tokens: tuple[str, ...]
    tree: Node | None
    free: dict[str, str]

    def has_words(self) -> bool:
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
    """Raises `UndecidedError` where it takes more than this package can do."""
    a, g = parse_answer(answer), parse_answer(gold)
    if _same_reading(a, g):
        return True
    # The answer 120,240 may be a list after all, if the gold is one. A gold has one reading.
    if g.tree and g.tree.kind in ("list", "or", "and", "set", "brackets") and ",0" not in answer:
        listed = parse_answer(answer, thousands=False)
        return listed != a and listed.tree is not None and _same_reading(listed, g)
    return False


def _same_reading(answer: ParsedAnswer, gold: ParsedAnswer) -> bool:
    domains = [set(side.free.values()) - {""} for side in (answer, gold)]
    if all(domains) and domains[0] != domains[1]:
        return False
    if any(map(_restricts_its_unknown, (answer, gold))) and domains[0] != domains[1]:
        return False
    if answer.tokens and answer.tokens == gold.tokens:
        return True
    if answer.tree is None or gold.tree is None:
        raise UndecidedError("not parsed")
    if same(answer.tree, gold.tree):
        return True
    if answer.tree.has("±") and not gold.tree.has("±") and same(_tied(answer.tree), gold.tree):
        return True
    if any(map(_has_dots_to_n, trees := (answer.tree, gold.tree))):
        return all(same(*(written_out(tree, n) for tree in trees)) for n in (7, 8, 12))
    if _is_a_general_solution(gold) and domains[0] <= {"ℤ"} and same_angles(*trees):
        return True
    return any(same(answer.tree.substituted(names), gold.tree) for names in _renamings(answer, gold))


def _has_dots_to_n(tree: Node) -> bool:
    series = (node for node in tree.walk() if node.kind in ("add", "mul") and DOTS in node.parts)
    return any(name[-1] == "n" for node in series for name in node.variables())


def _is_a_general_solution(gold: ParsedAnswer) -> bool:
    """x = kπ is, or kπ for any integer k. The angle sum (n - 2)π is not."""
    domains = set(gold.free.values())
    return "π" in gold.tokens and (domains == {"ℤ"} or (not domains and gold.tokens[0] == "x"))


def _tied(tree: Node) -> Node:
    """(±1, ±2) is four points to some writers, and two to others."""
    return tree.rewritten(lambda node: node._replace(text="tied") if node.text == "±" else node)


def _restricts_its_unknown(reading: ParsedAnswer) -> bool:
    """As in x > 0, x ∈ ℤ, where the remark is part of the answer."""
    relations = [node for node in reading.tree.walk() if node.kind == "relation"] if reading.tree else []
    bounded = {part.text for node in relations if node.text.strip("= ") for part in node.parts}
    return any(reading.free.get(name, "") not in ("", "ℝ") for name in bounded - _COUNTS)


def _renamings(answer: ParsedAnswer, gold: ParsedAnswer) -> list[dict[str, Node]]:
    """Ways to give the answer's arbitrary constants the gold's names."""
    assert answer.tree
    assert gold.tree
    if not answer.tree.variables() or not gold.tree.variables():
        return []
    own, golds = (
        {name for one in solutions(tree) for name in one.value.variables() - set(parameters(one.name))}
        for tree in (answer.tree, gold.tree)
    )
    own, golds = own - golds, golds - own
    names = own | golds
    is_one_letter = all(solution.value.kind == "variable" for solution in solutions(gold.tree))
    declared = golds <= gold.free.keys() or (own <= answer.free.keys() and not is_one_letter)
    periodic = names <= _COUNTS and (gold.tree.has("constant", "π") or gold.tree.has("°"))
    constants = all(name.partition("_")[0] in ("c", "C", "K") for name in names) or (
        {frozenset(name.upper() for name in own), frozenset(name.upper() for name in golds)} == _TWO_CONSTANTS
    )
    constants &= bool(gold.tree.variables() - golds)  # alone, C is an option or an unknown
    families = all(_defines_a_function(tree) for tree in (answer.tree, gold.tree))  # f(x) = ax + b
    if not 0 < len(own) == len(golds) <= 3 or not (declared or periodic or constants or families):
        return []
    return [
        dict(zip(order, map(variable, sorted(golds)), strict=True))
        for order in itertools.permutations(sorted(own))
    ]


def _defines_a_function(tree: Node) -> bool:
    return all(own.name and own.name.kind == "call" and parameters(own.name) for own in solutions(tree))


def signature(text: str) -> tuple[str, bool]:
    """Text that answers must share to vote together, and whether sharing it is enough."""
    reading = parse_answer(text)
    with contextlib.suppress(UndecidedError):
        if (tree := reading.tree) is not None:
            marks = {mark for own in solutions(tree) for mark in _marks(own.value)}
            if marks - {""}:
                plain = {node.kind for node in tree.walk()} <= _PLAIN
                return " ".join(sorted(marks - {""})), plain
    return "text " + " ".join(reading.tokens or [text]), not reading.free


def _marks(node: Node) -> set[str]:
    """The values within, less what other spellings of it would lack: units, unknowns and infinities."""
    node = without_unit(node)[0]
    if node.kind == "relation" and node.text == "=":
        gap = difference(*node.parts)
        x, y = evaluate(gap, 0), evaluate(gap, 1)
        return {fingerprint(abs(inexact(x) / inexact(y))) if x and y else "="}
    if node.kind == "relation":
        return {mark for part in node.parts if part.kind != "variable" for mark in _marks(part)} or {"<"}
    if not node.is_arithmetic():
        return {mark for part in node.parts for mark in _marks(part)}
    if node.has("°"):
        node = without_signs(node, {"°"})
    x = next((x for x in samples(node) if x is not None), None)
    if x is None:
        raise UndecidedError("no value")
    if node.kind == "number" and len(node.text.partition(".")[2]) >= 6:  # 0.333333 votes with 1/3
        simple = x.limit_denominator(100)
        x = (
            simple
            if simple.denominator > 1
            and 2 * abs(simple - x) <= Fraction(1, 10 ** len(node.text.partition(".")[2]))
            else x
        )
    return {"" if node.has("constant", "∞") else fingerprint(x)}


def describe_ambiguity(gold: str) -> str | None:
    """How a gold with two readings is read, and how to write each. None if the gold has only one."""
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
    return sum(part.kind == "±" for part in node.walk())
