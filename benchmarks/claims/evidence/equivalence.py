"""Whether two formulas say the same in any ring, commutative or not."""

from collections import defaultdict
from collections.abc import Hashable
from fractions import Fraction
from functools import lru_cache

from benchmarks.claims.evidence.formulas import FormulaReader
from benchmarks.claims.evidence.numbers import bits
from benchmarks.claims.evidence.tokens import MAX_CHARACTERS, formula_tokens
from benchmarks.claims.evidence.tree import Node, UnreadableError

MAX_MONOMIALS = 200
MAX_SIZE = 4_000
_MIRRORED = {">": "<", "≥": "≤", r"\supset": r"\subset", r"\supseteq": r"\subseteq", r"\ni": "∈"}
_SYMMETRIC = ("=", "≠", r"\cong")
_SIGNS = {*_MIRRORED, *_MIRRORED.values(), *_SYMMETRIC}
_NESTING = dict.fromkeys(("(", "[", "{", r"\{"), 1) | dict.fromkeys((")", "]", "}", r"\}"), -1)
# A coefficient for each product of factors, in their order. A factor that is not expanded is its text.
_Sum = dict[tuple[str, ...], Fraction]


def same_formula(a: str, b: str) -> bool:
    return a == b or (max(len(a), len(b)) <= MAX_CHARACTERS and _normal(a) == _normal(b))


@lru_cache(maxsize=1_024)
def _normal(formula: str) -> Hashable:
    tokens, depth = formula_tokens(formula), 0
    sides, signs = [list[str]()], []
    for token in tokens[:-1] if tokens[-1:] in (["."], [","]) else tokens:
        depth += _NESTING.get(token, 0)
        if token in _SIGNS and depth == 0:
            sides.append([])
            signs.append(token)
        else:
            sides[-1].append(token)
    sums = [_side(side) for side in sides]
    if not signs:
        return _text(sums[0])
    return frozenset(map(_link, signs, sums, sums[1:]))


def _link(sign: str, a: _Sum, b: _Sum) -> Hashable:
    if sign in _MIRRORED:
        sign, a, b = _MIRRORED[sign], b, a
    if sign == r"\cong":
        return sign, frozenset((_text(a), _text(b)))
    if sign not in ("=", "≠", "<", "≤"):
        return sign, _text(a), _text(b)
    gap = _added([a, _scaled(b, Fraction(-1))])
    if not gap.keys() - {()}:  # 1 < 2 and 1 < 3 are different formulas
        return sign, frozenset((_text(a), _text(b))) if sign in _SYMMETRIC else (_text(a), _text(b))
    lead = gap[max(gap)]
    return sign, _text(_scaled(gap, 1 / (lead if sign in _SYMMETRIC else abs(lead))))


def _side(tokens: list[str]) -> _Sum:
    reader = FormulaReader(tokens)
    try:
        term = reader.term()
        reader.require(not reader.next)
        return _expanded(term)
    except UnreadableError:
        kept = tokens.copy()
        for place in reversed(range(len(kept) - 2)):  # x_{n} is x_n
            if kept[place : place + 3 : 2] == ["{", "}"]:
                kept[place : place + 3] = [kept[place + 1]]
        return {(" ".join(kept),): Fraction(1)}


def _expanded(term: Node) -> _Sum:
    if term.kind == "number":
        return _added([{(): Fraction(term.value)}])
    parts = [_expanded(part) for part in term.parts]
    if term.kind == "+":
        return _product(_added(parts), {(): Fraction(1)})  # which bounds its size
    constant = parts[-1].get(()) if parts and len(parts[-1]) == 1 else None
    if term.kind == "/" and constant:
        return _product(parts[0], {(): 1 / constant})
    if term.kind == "*":
        return _product(*parts)
    if term.kind == "^" and constant in range(1, 7):
        return _product(*[parts[0]] * int(constant or 0))
    texts = [_text(part) for part in parts]
    if term.kind == "abs":
        texts = [min(texts[0], _text(_scaled(parts[0], Fraction(-1))))]
    if term.kind in ("gcd", "lcm", "max", "min"):
        texts.sort()
    return {(f"{term.kind}:{term.value}({';'.join(texts)})",): Fraction(1)}


def _added(parts: list[_Sum]) -> _Sum:
    total: _Sum = defaultdict(Fraction)
    for part in parts:
        for factors, coefficient in part.items():
            total[factors] += coefficient
    return {factors: coefficient for factors, coefficient in total.items() if coefficient}


def _scaled(terms: _Sum, factor: Fraction) -> _Sum:
    return {factors: coefficient * factor for factors, coefficient in terms.items()}


def _product(total: _Sum, *parts: _Sum) -> _Sum:
    for part in parts:
        size = sum(len("".join(key)) + bits(x) for own in (total, part) for key, x in own.items())
        if len(total) * len(part) > MAX_MONOMIALS or size > MAX_SIZE:
            raise UnreadableError("too long to expand")
        total = _added([{a + b: x * y} for a, x in total.items() for b, y in part.items()])
    return total


def _text(terms: _Sum) -> str:
    return "+".join(f"{terms[factors]}*{'*'.join(factors)}" for factors in sorted(terms))
