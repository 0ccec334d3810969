"""The second layer of the reader: claims written in signs, such as 0 < a, b ≤ 1 or n ≡ ±1 (mod 6)."""

from fractions import Fraction

from benchmarks.claims.evidence.formulas import FormulaReader
from benchmarks.claims.evidence.tokens import is_letter
from benchmarks.claims.evidence.tree import (
    MAYBE,
    ONE,
    Node,
    both,
    joined,
    minus,
    negated,
    node,
    number,
    perhaps,
    related,
)
from benchmarks.claims.evidence.words import ADJECTIVES, surely_if_positive

MAX_LISTED = 8
ORDERS = ("<", "≤", ">", "≥")
RELATIONS = (*ORDERS, "=", "≠", "∣", "|", "∤", "≡", "≢", "∈", "∉")
_SETS = {"ℝ": "real", "ℤ": "integer", "ℕ": "natural", "ℚ": "rational", "ℂ": "complex"}
_MARKS = {
    tuple(spelling.split()): adjective
    for adjective, spellings in {
        "positive": "^ +|^ { + }|_ { > 0 }|^ { > 0 }",
        "plus": "_ +|_ { + }",
        "nonnegative": "_ { ≥ 0 }|^ { ≥ 0 }",
        "with zero": "_ 0|_ { 0 }",
        "nonzero": r"^ *|^ { * }|∖ \{ 0 \}|- \{ 0 \}",
    }.items()
    for spelling in spellings.split("|")
}
_AFTER_A_VALUE = ("", ".", ",", "and", "or", "then", "iff", "for", "if", "when", "mod", "(", "dividedby")


class RelationReader(FormulaReader):
    def names(self, alone: bool = False) -> list[Node]:
        """x, y and z. A name that comes again, or that starts a longer term, is not of the list."""
        names = [Node("variable", value=self.name())]
        while self.tokens[self.at - 2] != "and" and (
            name := self.attempt(lambda: self._another(names, alone))
        ):
            names.append(name)
        return names

    def _another(self, names: list[Node], alone: bool) -> Node:
        self.require(self.skip(",") + self.skip("and"))
        name = self.term()
        self.require(name.kind == "variable" and name not in names and len(names) < MAX_LISTED)
        self.require(not alone or self.next not in RELATIONS)
        return name

    def operands(self) -> list[Node]:
        start, first = self.at, self.term()
        if first.kind != "variable" or not is_letter(self.tokens[start]):
            return [first]
        self.at = start
        return self.names()

    def relation(self) -> tuple[Node, list[Node]]:
        """A chain, and the variables that stand alone in it."""
        if pair := self.attempt(self._coprime_pair):
            return pair, []
        left, links, signs = self.operands(), list[Node](), list[str]()
        alone = list(left)
        while self.next in RELATIONS or not links:
            signs.append(sign := self.take(*RELATIONS))
            if sign in ("∈", "∉", "≡", "≢"):
                link = self.member(left) if sign in "∈∉" else self.congruence(left)
                self.require(sign in "∈≡" or len(left) == 1)
                links.append(link if sign in "∈≡" else negated(link))
                break
            if (
                sign in ("=", "≠")
                and len(left) == 1
                and (choice := self.attempt(lambda: self._choice(left[0])))
            ):
                links.append(choice if sign == "=" else negated(choice))
                break
            listed = sign in ORDERS and not left[0].free() and self.ahead() == ","  # 0 < a, b < 1
            if sign in ORDERS and not listed:
                links += self.attempt(lambda: self._shared_bounds(sign, left)) or []
            right = self.operands() if listed else [self.term()]
            self.require(len(left) == 1 or not right[0].free() & {own.value for own in left})
            self.require(right[0].kind != "%")  # a = b mod n may be a congruence
            links += [self._link(sign, a, b) for a in left for b in right]
            alone += (left := right)
        self.require(signs.count("≠") < 2)
        return both(*links), [own for own in dict.fromkeys(alone) if own.kind == "variable"]

    def _link(self, sign: str, a: Node, b: Node) -> Node:
        """π = 3.14 may be meant to as many places as it has."""
        places = self.tokens[self.at - 1].partition(".")[2]
        if sign != "=" or not places or not a.free() | b.free() <= set("πe"):
            return related(sign, a, b)
        near = node("<", node("abs", minus(a, b)), number(Fraction(1, 10 ** len(places))))
        return node("or", node("=", a, b), both(MAYBE, near))

    def _shared_bounds(self, sign: str, left: list[Node]) -> list[Node]:
        """What −n ≤ a, b ≤ n adds if it is one chain. Nothing is consumed."""
        start, (first, *others) = self.at, self.names()
        self.require(others and not both(*others).free() & both(*left).free())
        closing, last = self.take(*("<≤" if sign in "<≤" else ">≥")), self.term()
        self.require(first.value not in last.free())
        self.at = start
        return [
            perhaps(both(*(related(sign, a, b) for a in left for b in others), related(closing, first, last)))
        ]

    def _coprime_pair(self) -> Node:
        self.take("(")
        pair = self.terms()
        self.require(len(pair) == 2 and self.take(")") and self.take("=") and self.term() == ONE)
        return node("=", node("gcd", *pair), ONE)

    def _choice(self, x: Node) -> Node:
        start = self.at
        if self.tokens[start + 1 : start + 4 : 2] == [",", ","] and self.next.isdigit():
            claim = self._listed(x)
            written = self.tokens[start : self.at]  # in "s = 0, a, b > 0", a is not a value of s
            self.require("…" in written or not any(map(is_letter, written)))
            return claim
        values = self.alternatives("or")
        self.require(len(values) > 1)
        return joined("or", (node("=", x, value) for value in values))

    def alternatives(self, word: str) -> list[Node]:
        """±1, or 0, 1 or 4: terms that do not begin a clause of their own."""
        values = self._signed()
        start, more, closed = self.at, list[Node](), False
        while not closed and (found := self.attempt(lambda: self._alternative(word))):
            more, closed = more + found[0], found[1]
        if not closed and not (word == "or" and "mod" in (self.next, self.ahead())):
            self.at, more = start, []
        return values + more

    def _alternative(self, word: str) -> tuple[list[Node], bool]:
        comma, last = self.skip(","), self.skip(word)
        values = self._signed() if comma or last else []
        self.require(values and self.next in _AFTER_A_VALUE)
        self.require(values[0].kind != "variable" or self.next not in (",", "and") or self.ahead() == "then")
        return values, bool(last)

    def _signed(self) -> list[Node]:
        if not self.skip("±"):
            return [self.term()]
        self.require((term := self.term()).kind != "+")
        return [term, node("*", number(-1), term)]

    def congruence(self, left: list[Node]) -> Node:
        chain, values = list[Node](), self.alternatives("or")
        while len(values) == 1 and self.skip("≡"):
            chain, values = [*chain, *values], self.alternatives("or")
        if values[-1].kind == "%":
            values[-1], modulus = values[-1].parts
        else:
            bracket = self.skip("(")
            self.take("mod", "%")
            modulus = self.argument() if self.next == "{" else self.term()
            self.require(not bracket or self.skip(")"))
        return both(
            *(joined("or", (node("divides", modulus, minus(a, b)) for b in values)) for a in left + chain)
        )

    def member(self, members: list[Node]) -> Node:
        start, claims = self.at, []
        for x in members:
            self.at = start
            claims.append(self._member(x))
        return both(*claims)

    def _member(self, x: Node) -> Node:
        opener = self.take(*_SETS, "(", "[", r"\{")
        if opener in _SETS:
            marks = [mark for mark in _MARKS if tuple(self.tokens[self.at : self.at + len(mark)]) == mark]
            if not marks and (self.next, self.ahead()) == ("_", "{") and self.ahead(2) in ORDERS:
                self.at += 2
                bound = related(self.take(), x, self._inside("}"))
                return both(ADJECTIVES[_SETS[opener]](x), bound)
            if not marks:
                return ADJECTIVES[_SETS[opener]](x)
            self.at += len(marks[0])
            mark = _MARKS[marks[0]]
            self.require(opener == "ℕ" or (mark != "with zero" and not (opener == "ℤ" and "*" in marks[0])))
            kind = ADJECTIVES["integer" if opener == "ℕ" and mark != "nonzero" else _SETS[opener]](x)
            bound = ADJECTIVES.get(mark, ADJECTIVES["nonnegative"])(x)
            return both(kind, bound, *([surely_if_positive(x)] if mark == "plus" else []))
        if opener == r"\{":
            claim = self._listed(x)
            self.take(r"\}")
            return claim
        bounds = []
        if (self.next, self.ahead()) == ("-", "∞"):
            self.at += 2
        else:
            bounds.append(node("<" if opener == "(" else "≤", self.term(), x))
        self.take(",")
        self.skip("+")
        high = None if self.skip("∞") else self.term()
        sign = "<" if self.take(")", "]") == ")" else "≤"
        return both(*bounds, *([node(sign, x, high)] if high else [] if bounds else [node("real", x)]))

    def _listed(self, x: Node) -> Node:
        """2, 3, 5, or consecutive integers such as 1, 2, …, n."""
        values = [self.term()]
        while self.next == "," and (value := self.attempt(self._listed_value)):
            values.append(value)
        integers = [value.value for value in values if type(value.value) is int]
        whole = [node("integer", x)] if len(integers) == len(values) else []
        if (self.next, self.ahead()) != (",", "…"):
            return both(*whole, joined("or", (node("=", x, value) for value in values)))
        self.at += 2
        self.require(whole and integers == list(range(integers[0], integers[0] + len(integers))))
        last = self.attempt(self._listed_value)
        self.require((last and not {"^", "factorial"} & {own.kind for own in last.walk()}) or values[1:])
        return both(*whole, node("≤", values[0], x), *([node("≤", x, last)] if last else []))

    def _listed_value(self) -> Node:
        self.take(",")
        value = self.term()
        self.require(self.next in (*_AFTER_A_VALUE, r"\}"))
        return value
