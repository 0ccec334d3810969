"""The lowest layer of the reader: terms. Notation with two readings, such as a/bc, is refused."""

from collections.abc import Callable
from fractions import Fraction
from typing import NoReturn, TypeVar

from benchmarks.claims.evidence.dots import series
from benchmarks.claims.evidence.terms import FUNCTIONS
from benchmarks.claims.evidence.tokens import is_letter, is_number, is_word
from benchmarks.claims.evidence.tree import ONE, TWO, Node, UnreadableError, joined, node, number, variable

MAX_DEPTH = 30
MAX_ATTEMPTS = 3_000
_T = TypeVar("_T")

_MANY = frozenset({r"\gcd", r"\lcm", r"\max", r"\min"})
_NAMED = frozenset("\\" + name for name in FUNCTIONS if name.isalpha()) - {r"\root", r"\binomial"}
_OPENERS = _NAMED | {"(", "[", "{", "⌊", "⌈", "√", r"\frac", r"\binom", r"\sum", r"\prod", r"\overline"}
_FENCES = {"|": ("|", "abs"), "⌊": ("⌋", "floor"), "⌈": ("⌉", "ceil")}
_WAVES = ("sin", "cos", "tan", "cot", "sec", "csc")
_DOTS = Node("…")


class FormulaReader:
    def __init__(self, tokens: list[str]) -> None:
        self.tokens, self.at = [*tokens, "", "", "", ""], 0
        self._depth = self._attempts = 0
        self._in_bars = False
        self._terms: dict[int, tuple[Node, int]] = {}

    @property
    def next(self) -> str:
        return self.tokens[self.at]

    def ahead(self, places: int = 1) -> str:
        return self.tokens[self.at + places]

    def take(self, *expected: str) -> str:
        self.require(self.next and (not expected or self.next in expected))
        self.at += 1
        return self.tokens[self.at - 1]

    def skip(self, *tokens: str) -> str:
        return self.take() if self.tokens[self.at] in tokens else ""

    def require(self, condition: object) -> None:
        if not condition:
            self.fail()

    def fail(self) -> NoReturn:
        raise UnreadableError(self.next)

    def deeper(self, rule: Callable[[], _T]) -> _T:
        self._depth += 1
        self._attempts += 1
        self.require(self._depth <= MAX_DEPTH and self._attempts <= MAX_ATTEMPTS)
        result = rule()
        self._depth -= 1
        return result

    def attempt(self, rule: Callable[[], _T]) -> _T | None:
        """What the rule reads, or None with nothing consumed."""
        before = self.at, self._depth, self._in_bars
        try:
            return self.deeper(rule)
        except UnreadableError:
            if self._attempts > MAX_ATTEMPTS:  # giving up must not pass for another reading
                raise
            self.at, self._depth, self._in_bars = before
            return None

    def term(self) -> Node:
        if (start := self.at) not in self._terms:  # the grammar above goes back over the same ground
            self._terms[start] = self._sum(), self.at
        term, self.at = self._terms[start]
        return term

    def terms(self) -> list[Node]:
        terms = [self.term()]
        while self.skip(","):
            terms.append(self.term())
        return terms

    def name(self) -> str:
        self.require(is_letter(self.next))
        name = self.take()
        if self.skip("_"):
            braced = self.skip("{")
            self.require(self.next.isdigit())
            name += "_" + self.take()
            self.require(not braced or self.skip("}"))
        return name

    def argument(self) -> Node:
        """What a command or an exponent applies to: a group, or one character."""
        if is_letter(self.next):
            return variable(self.take())
        self.require(self.next in ("{", r"\frac") or (len(self.next) == 1 and self.next.isdigit()))
        return self.deeper(self._atom)

    def _sum(self) -> Node:
        terms: list[Node] = []
        while (sign := self.skip("+", "-")) or not terms:
            term = _DOTS if self.skip("…") else self._product()
            terms.append(node("*", number(-1), term) if sign == "-" and term != _DOTS else term)
        if self.next == "%":
            self.require(len(terms) == 1 and self.take())
            terms = [node("%", terms[0], self._power())]
            self.require(self.next not in ("+", "-"))
        return _run("+", terms)

    def _product(self) -> Node:
        factors, slashes = [self._power()], 0
        while True:
            if self.skip("/"):
                factors, slashes = [node("/", _run("*", factors), self._power())], slashes + 1
                self.require(slashes < 4 and not self._factor_follows())
            elif self.next == "…" or (self.next == "*" and self.ahead() == "…"):
                self.skip("*")
                self.take()
                self.skip("*")
                factors += [_DOTS, self._power()]
            elif self.skip("*"):
                factors.append(self._power())
            elif self._factor_follows():
                bare = factors[-1].kind == "number" and is_number(self.tokens[self.at - 1])
                self.require(not is_number(self.next) or (not bare and self.ahead() == "^"))
                factors.append(self._power())
                self.require(not bare or factors[-1].kind != "/" or factors[-1].free())  # 2½
            else:
                return _run("*", factors)

    def _factor_follows(self) -> bool:
        token = self.next
        if token == "|":  # an odd bar out is the sign for "divides"
            rest = self.tokens[self.at :]
            end = next(i for i, own in enumerate(rest) if own in "=<>≤≥≠,." or is_word(own))
            return not self._in_bars and rest[:end].count("|") % 2 == 0
        if token == "(" and self.ahead() in ("mod", "%"):
            return False
        return token in _OPENERS or is_letter(token) or is_number(token)

    def _power(self) -> Node:
        term = self.deeper(self._atom)
        if self.skip("!"):
            term = node("factorial", term)
        if not self.skip("^"):
            return term
        for degrees in ([r"\circ"], ["{", r"\circ", "}"]):
            if self.tokens[self.at : self.at + len(degrees)] == degrees:
                self.at += len(degrees)
                self.require(term.kind == "number")  # x° may only say what x is measured in
                return node("*", term, variable("π"), number(Fraction(1, 180)))
        self.require(self.tokens[self.at + 1 : self.at + 4 : 2] != ["(", ")"])  # a derivative, perhaps
        return node("^", term, self.argument())

    def _atom(self) -> Node:
        if is_letter(self.next):
            name = self.name()
            factor = name[0] in "abcdijklmnpqrstuvwxyz" and self.ahead(2) != ")"  # but d(n) is a function
            if self.next != "(" or factor or self.ahead() == "mod":
                return variable(name)
            arguments = self._arguments()
            return Node("totient" if name == "φ" and len(arguments) == 1 else "call", arguments, name)
        token = self.take()
        if is_number(token):
            self.require(token == "0" or token[0] != "0" or token[1] == ".")
            return number(int(token) if token.isdigit() else Fraction(token))
        if token in (r"\frac", r"\binom"):
            if self.next.isdigit() and len(self.next) == 2:
                parts = tuple(number(int(digit)) for digit in self.take())
            else:
                parts = self.argument(), self.argument()
            return Node("/" if token == r"\frac" else "binomial", parts)
        if token == "√":
            index = self._inside("]") if self.skip("[") else TWO
            return node("root", self.argument(), index)
        if token == r"\overline":
            inner = self.argument()  # over several letters, the bar may join digits
            self.require(any(name[0] in "zw" for name in inner.free()))
            return node("conjugate", inner)
        if token in (r"\sum", r"\prod"):
            return self._series(token[1:])
        return self._function(token) if token in _NAMED else self._fenced(token)

    def _fenced(self, opener: str) -> Node:
        if opener in _FENCES:
            return node(_FENCES[opener][1], self._inside(_FENCES[opener][0]))
        self.require(opener in ("(", "[", "{"))
        start = self.at
        inner = self._inside({"(": ")", "[": "]", "{": "}"}[opener])
        self.require(opener != "[" or "(" in self.tokens[start : self.at])  # [x] may be a floor
        if opener == "(" and inner.kind == "/":  # it may be a Legendre or Jacobi symbol
            below = inner.parts[1].value
            self.require(type(below) is not str or (below not in "pql" and "prime" not in self.tokens))
            self.require(self.next == "^" or not (below in ("m", "n") or (type(below) is int and below % 2)))
        return inner

    def _inside(self, closer: str) -> Node:
        outer, self._in_bars = self._in_bars, closer == "|"
        inner = self.term()
        if closer == "}" and self.skip(r"\choose"):
            inner = node("binomial", inner, self.term())
        self._in_bars = outer
        self.take(closer)
        return inner

    def _arguments(self) -> tuple[Node, ...]:
        closer = ")" if self.take("(", r"\{") == "(" else r"\}"
        outer, self._in_bars = self._in_bars, False
        arguments = tuple(self.terms())
        self._in_bars = outer
        self.take(closer)
        return arguments

    def _function(self, token: str) -> Node:
        if token in _MANY:
            arguments = self._arguments()
            self.require(len(arguments) > 1)
            return Node(token[1:], arguments)
        base = [self.argument()] if token == r"\log" and self.take("_") else []
        exponent = self.argument() if self.skip("^") else None
        self.require(not exponent or exponent.kind == "number")  # sin⁻¹ is no reciprocal
        if self.next in ("(", "{", "|"):
            inner = self._inside(")") if self.skip("(") else self.deeper(self._atom)
            self.require(self.next not in ("^", "!", "(") and not is_letter(self.next))  # sin(n + 1)x
        else:
            factors = [self._power()]
            while is_letter(self.next) and self.next not in "ei":
                factors.append(self._power())
            inner = joined("*", factors)
            self.require(self.next != "/" and (self.next in _NAMED or not self._factor_follows()))
            self.require(self.next != "*" or self.ahead() in _NAMED)  # ln x · y
        if token[1:] in _WAVES and type(inner.value) is int:  # sin 30 may be in degrees
            self.require(inner.value < 15 or inner.value % 15)
        term = node(token[1:], inner, *base)
        return node("^", term, exponent) if exponent else term

    def _series(self, kind: str) -> Node:
        self.take("_")
        self.take("{")
        if self.next.isdigit():  # 1 ≤ k ≤ n
            first, _, index, _ = self.term(), self.take("≤"), self.name(), self.take("≤")
            last, only = self._inside("}"), list[Node]()
            self.require(index in "ijklmn")  # p runs over primes
        elif (index := self.name()) and self.take("=", "∣", "|") == "=":
            first = self._inside("}")
            self.take("^")
            last, only = self.argument(), []
        else:
            first, last = ONE, self._inside("}")
            only = [node("divisor", variable(index), last)]
            self.require(index not in "pq")  # those run over primes
        term = self._product()
        self.require(index not in first.free() | last.free())
        if self.next in ("+", "-") and is_number(self.ahead()):  # Σ 2k − 1 often lacks its brackets
            self.require(self.tokens[self.at - 1] in (")", "}"))
        if kind == "prod" and term.kind == "*":  # where would the product end?
            self.require(index in term.parts[-1].free())
        return Node(kind, (first, last, term, *only), (index,))


def _run(sign: str, parts: list[Node]) -> Node:
    if _DOTS not in parts:
        return joined(sign, parts)
    if parts.count(_DOTS) > 1:
        raise UnreadableError("dots twice")
    place = parts.index(_DOTS)
    return series("sum" if sign == "+" else "prod", tuple(parts[:place]), tuple(parts[place + 1 :]))
