"""Whether two formulas say the same in any ring, commutative or not."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise

from benchmarks.claims.evidence.formulas import MAX_CHARACTERS, depths, formula_tokens, read_term, require
from rewards.math.tree import Node, UndecidedError

_MAX_MONOMIALS = 200
_MAX_SIZE = 4_000  # characters and bits, of the factors of one product
_MIRRORED = {">": "<", "≥": "≤", r"\supset": r"\subset", r"\supseteq": r"\subseteq", r"\ni": "∈"}
_SYMMETRIC = ("=", "≠", r"\cong")
_RELATIONS = {*_MIRRORED, *_MIRRORED.values(), *_SYMMETRIC}

# A coefficient for each product of factors, in their order. A factor that is not expanded is its text.
_Sum = dict[tuple[str, ...], Fraction]


def same_formula(a: str, b: str) -> bool:
    """Return whether two formulas are alike once expanded: `a<b` is `b>a`, but `xy` is not `yx`."""
    return a == b or (max(len(a), len(b)) <= MAX_CHARACTERS and _normal_form(a) == _normal_form(b))


@lru_cache(maxsize=1_024)
def _normal_form(formula: str) -> Hashable:
    tokens = formula_tokens(formula)
    if tokens[-1:] in (["."], [","]):
        tokens.pop()
    places = [at for at, depth in enumerate(depths(tokens)) if tokens[at] in _RELATIONS and not depth]
    sides = [_side(tokens[start + 1 : end]) for start, end in pairwise([-1, *places, len(tokens)])]
    return frozenset(map(_link, (tokens[at] for at in places), sides, sides[1:])) or _text(sides[0])


def _link(sign: str, a: _Sum, b: _Sum) -> Hashable:
    """Return the normal form of one relation: where it can be, the difference of its sides, rescaled."""
    if sign in _MIRRORED:
        sign, a, b = _MIRRORED[sign], b, a
    difference = _add([a, _scale(b, Fraction(-1))])
    if sign not in ("=", "≠", "<", "≤") or not difference.keys() - {()}:  # 1 < 2 and 1 < 3 are different
        return sign, frozenset((_text(a), _text(b))) if sign in _SYMMETRIC else (_text(a), _text(b))
    leading = difference[max(difference)]
    return sign, _text(_scale(difference, 1 / (leading if sign in _SYMMETRIC else abs(leading))))


def _side(tokens: list[str]) -> _Sum:
    """Expand one side of a relation. One that cannot be read is a single factor: its own text."""
    try:
        return _expand(read_term(tokens))
    except UndecidedError:
        for at in reversed(range(len(tokens) - 2)):  # x_{n} is x_n
            if tokens[at : at + 3 : 2] == ["{", "}"]:
                tokens[at : at + 3] = [tokens[at + 1]]
        return {(" ".join(tokens),): Fraction(1)}


def _expand(term: Node) -> _Sum:
    if term.kind == "number":
        return _add([{(): Fraction(term.text)}])
    parts = [_expand(part) for part in term.parts]
    last_number = parts[-1].get(()) if parts and len(parts[-1]) == 1 else None
    if term.kind == "add":
        return _multiply(_add(parts), {(): Fraction(1)})  # which bounds its size
    if term.kind == "neg":
        return _scale(parts[0], Fraction(-1))
    if term.kind == "mul":
        return _multiply(*parts)
    if term.kind == "div" and last_number:
        return _multiply(parts[0], {(): 1 / last_number})
    if term.kind == "pow" and last_number and last_number in range(1, 7):
        return _multiply(*[parts[0]] * int(last_number))
    texts = [_text(part) for part in parts]
    if term.text == "abs":
        texts = [min(texts[0], _text(_scale(parts[0], Fraction(-1))))]
    if term.text in ("gcd", "lcm", "max", "min"):
        texts.sort()
    return {(f"{term.kind}:{term.text}({';'.join(texts)})",): Fraction(1)}


def _add(sums: Iterable[_Sum]) -> _Sum:
    total: _Sum = defaultdict(Fraction)
    for terms in sums:
        for factors, coefficient in terms.items():
            total[factors] += coefficient
    return {factors: coefficient for factors, coefficient in total.items() if coefficient}


def _scale(terms: _Sum, factor: Fraction) -> _Sum:
    return {factors: coefficient * factor for factors, coefficient in terms.items()}


def _multiply(product: _Sum, *sums: _Sum) -> _Sum:
    for terms in sums:
        both = (*product.items(), *terms.items())
        size = sum(len("".join(factors)) + (x.numerator * x.denominator).bit_length() for factors, x in both)
        require(len(product) * len(terms) <= _MAX_MONOMIALS and size <= _MAX_SIZE)
        product = _add({a + b: x * y} for a, x in product.items() for b, y in terms.items())
    return product


def _text(terms: _Sum) -> str:
    return "+".join(f"{terms[factors]}*{'*'.join(factors)}" for factors in sorted(terms))
