"""The parser of arithmetic: sums, products, powers, functions and their atoms.

`parser.AnswerParser` extends it with everything that is not a single value.
"""

from collections.abc import Callable
from itertools import islice, takewhile
from typing import TypeVar

from rewards.math.tokens import FUNCTIONS, is_number, is_word
from rewards.math.tree import DOTS, Node, UndecidedError, number, variable

MAX_DEPTH = 24

_T = TypeVar("_T")
_CONSTANTS = frozenset("πei∞")
_DOMAINS = frozenset("ℝℤℚℂ")
_USUALLY_FUNCTIONS = frozenset("fgφστζΓ")
_ACCENTS = frozenset({"∠", "△", r"\vec", r"\hat", r"\overline", r"\widehat", r"\tilde"})
_OPTIONAL_ACCENTS = frozenset({r"\vec", r"\hat", r"\widehat"})
_OPENERS = frozenset({"(", "[", "{", "⌊", "⌈", "√", r"\frac", r"\binom", "∞", "…"}) | _ACCENTS
_INVERTIBLE = frozenset({"sin", "cos", "tan", "cot", "sec", "csc"})
_ROUNDING = {"⌊": ("⌋", "floor"), "⌈": ("⌉", "ceil")}


class ExpressionParser:
    """A recursive-descent parser over a list of tokens. What it cannot read raises `UndecidedError`."""

    def __init__(self, tokens: list[str]) -> None:
        self._rest = ["", *reversed(tokens)]  # a stack, with the next token on top
        self._depth = 0
        self._within_bars = False

    @property
    def next(self) -> str:
        """The next token, which is not consumed. It is "" at the end."""
        return self._rest[-1]

    def ahead(self, count: int) -> list[str]:
        """Return up to `count` of the next tokens without consuming them. The end is one ""."""
        return self._rest[: -count - 1 : -1]

    def take(self, *expected: str) -> str:
        """Consume and return the next token, which must be one of `expected` if any are given."""
        if not self.next or (expected and self.next not in expected):
            raise UndecidedError(f"unexpected {self.next!r}")
        return self._rest.pop()

    def skip(self, *tokens: str) -> str:
        """Consume and return the next token if it is one of these. Otherwise return ""."""
        return self._rest.pop() if self.next in tokens else ""

    def enclosed(self, opener: str) -> Node:
        """Parse what a bracket or an environment holds, and its end. The subclass implements this."""
        raise NotImplementedError

    def sum(self) -> Node:
        """Parse one whole arithmetic expression: terms joined by +, − or ±."""
        terms = [self._signed()]
        while self.next in ("+", "-", "±", "∓"):
            terms.append(self._signed())
        if len(terms) == 2 and terms[1].kind == "neg" and terms[1].parts[0].kind in ("set", "builder"):
            return Node("∖", (terms[0], terms[1].parts[0]))
        return Node("add", tuple(terms)) if len(terms) > 1 else terms[0]

    def _signed(self) -> Node:
        sign = self.skip("+", "-", "±", "∓")
        term = self._product()
        if sign in ("±", "∓"):
            return Node("±", (term,), sign)
        return Node("neg", (term,)) if sign == "-" else term

    def _product(self) -> Node:
        factors = [self._mixed_number()]
        while True:
            if self.next == "/" and is_word(self.ahead(2)[1]):  # as in $5/hour
                break
            if self.skip("/"):
                factors = [Node("div", (_product_of(factors), self._power()))]
            elif self.skip("*") or self._factor_follows(factors[-1]):
                factors.append(self._power())
            else:
                break
        return _product_of(factors)

    def _factor_follows(self, previous: Node) -> bool:
        """Return whether the next token starts a factor that multiplies `previous` with no sign between."""
        token = self.next
        if is_number(token):
            if previous.kind in ("div", "add"):  # (n - 1)2ⁿ is a product, and 1/2 3 is not
                return self.ahead(2)[1] == "^" or bool(previous.variables())
            return previous.kind not in ("number", "°", "%")
        if token == "|":
            return not self._within_bars and self._rest.count("|") > 1
        is_letter = len(token) == 1 and token.isalpha() and token not in _DOMAINS
        return is_letter or token in _OPENERS or token[1:] in FUNCTIONS or token.startswith(r"\begin")

    def _mixed_number(self) -> Node:
        """Parse a factor. An integer before a proper fraction is added to it, as in 2½."""
        whole = self._power()
        if whole.kind != "number" or self.next != r"\frac" or not whole.text.isdigit():
            return whole
        fraction = self._deeper(self._atom)
        terms = [int(part.text) for part in fraction.parts if part.kind == "number" and part.text.isdigit()]
        proper = fraction.kind == "div" and len(terms) == 2 and terms[0] < terms[1]
        if proper and self.next != "^":
            return self._postfixed(Node("add", (whole, fraction)))
        return Node("mul", (whole, self._postfixed(fraction)))

    def _power(self) -> Node:
        if self.skip("-"):
            return Node("neg", (self._deeper(self._power),))
        return self._postfixed(self._deeper(self._atom))

    def _postfixed(self, node: Node) -> Node:
        """Apply to `node` any exponents, factorials, and percent or degree signs that follow it."""
        for _ in range(MAX_DEPTH):
            if self.skip("^"):
                node = Node("pow", (node, self._exponent()))
            elif self.skip("!"):
                node = Node("function", (node,), "fac2" if self.skip("!") else "factorial")
            elif self.next in ("%", "°"):
                node = Node(self.take(), (node,))
            else:
                return node
        raise UndecidedError("nested too deeply")

    def _exponent(self) -> Node:
        if self.skip("-"):
            return Node("neg", (self._deeper(self._exponent),))
        node = self._deeper(
            self._atom if self.next in _OPENERS or self.next in _CONSTANTS else self._argument
        )
        return Node("pow", (node, self._deeper(self._exponent))) if self.skip("^") else node

    def _argument(self, one_digit: bool = False) -> Node:
        r"""Parse a command's argument. With no braces, `\frac` takes one digit, and a letter no subscript."""
        token = self.next
        if is_number(token):
            if one_digit and len(token) > 1:
                self._rest[-1:] = [token[1:], token[0]]
            return number(self.take())
        if len(token) == 1 and token.isalpha() and token not in _CONSTANTS:
            return variable(self.take())
        return self._deeper(self._atom)

    def _deeper(self, rule: Callable[[], _T]) -> _T:
        """Run a rule one level deeper, and give up beyond `MAX_DEPTH`."""
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise UndecidedError("nested too deeply")
        node = rule()
        self._depth -= 1
        return node

    def _atom(self) -> Node:
        token = self.take().removeprefix("§")
        if is_number(token):
            base = self._raw().strip("()") if self.skip("_") else ""
            return Node("unit", (number(token),), "base" + base) if base else number(token)
        if token in _CONSTANTS and self.next != "_":
            return Node("constant", text=token)
        if token[:1] in _DOMAINS:
            return Node("domain", text=token)
        if len(token) == 1 and token.isalpha():
            return self._named(token)
        if token == "…":  # the same terms are left out on both sides, if the rest agrees
            return DOTS
        if token in (r"\sum", r"\prod"):
            return self._series_to_n("add" if token == r"\sum" else "mul")
        if token in _ACCENTS:
            letters = self._raw()
            while self.next.isupper() and len(self.next) == 1:
                letters += self.take()
            optional = token in _OPTIONAL_ACCENTS and len(letters) == 1
            subscript = "_" + self._raw() if self.skip("_") else ""
            return variable((letters if optional else token + letters) + subscript)
        if token in (r"\frac", r"\binom"):
            parts = self._argument(one_digit=True), self._argument(one_digit=True)
            return Node("div", parts) if token == r"\frac" else Node("function", parts, "binomial")
        if token == "√":
            index = self.enclosed("[") if self.skip("[") else number(2)
            return Node("pow", (self._argument(), Node("div", (number(1), index))))
        if token[1:] in FUNCTIONS:
            return self._function(token[1:])
        node = self._delimited(token)
        if token == "[" and self.next != "^" and _is_worth_rounding(node):
            return Node("function", (node,), "floor")
        return node

    def _series_to_n(self, kind: str) -> Node:
        """Parse a sum or a product from 0 or 1 to n, into its first two terms, dots and its last term."""
        self.take("_")
        index, _, start = self._raw().partition("=")
        self.take("^")
        end, term = self._argument(), self._product()
        if (
            end != variable("n")
            or start not in ("0", "1")
            or term.has("variable", "…")
            or term.at("n", DOTS) != term
        ):
            raise UndecidedError("another kind of series")
        first, second, last = (
            term.at(index, place) for place in (number(start), number(int(start) + 1), end)
        )
        return Node(kind, (first, second, DOTS, last))

    def _delimited(self, opener: str) -> Node:
        """Parse the rest of an absolute value, a floor, a ceiling or any bracket."""
        outer, self._within_bars = self._within_bars, opener == "|"
        if opener == "|" or opener in _ROUNDING:
            closer, name = _ROUNDING.get(opener, ("|", "abs"))
            node = Node("function", (self.sum(),), name)
            self.take(closer)
        else:
            node = self.enclosed(opener)
        self._within_bars = outer
        return node

    def _named(self, name: str) -> Node:
        """Parse what begins with a letter: a variable, a call such as f(x), or a binomial such as C(n, k)."""
        if name == "C" and self.next == "_" and "^" in self.ahead(8):
            before = self._rest.copy()
            self.take()
            lower = self._argument()
            if self.skip("^"):
                return Node("function", (lower, self._argument()), "binomial")
            self._rest = before
        if self.skip("_"):
            name += "_" + self._raw()
        while self.next == "'":
            name += self.take()
        if name in _USUALLY_FUNCTIONS and self.ahead(6) == ["^", "{", "-", "1", "}", "("]:
            name += self.take() + self._raw()
        if self.next == "(" and (name[0] in _USUALLY_FUNCTIONS or self._is_application()):
            arguments = self._arguments()
            binomial = name == "C" and len(arguments) == 2
            return Node("function", arguments, "binomial") if binomial else Node("call", arguments, name)
        return variable(name)

    def _is_application(self) -> bool:
        """Return whether the brackets ahead hold just one token, or a comma: `P(x)`, not `a(b + c)`."""
        inside = list(takewhile(lambda token: token not in ("(", ")"), islice(reversed(self._rest), 1, None)))
        return "," in inside or self.ahead(3)[2:] == [")"]

    def _function(self, name: str) -> Node:
        """Parse a known function's base, power and arguments. The arguments need no brackets."""
        base = self._argument() if self.skip("_") else None
        power = self._exponent() if self.skip("^") else None
        if power == Node("neg", (number(1),)) and name in _INVERTIBLE:
            name, power = "arc" + name, None
        if self.next in ("(", "[", r"\{"):
            arguments = self._arguments()
        else:
            factors = [self._power()]
            while self._factor_follows(factors[-1]) and self.next[1:] not in FUNCTIONS and self.next != "(":
                factors.append(self._power())
            arguments = (_product_of(factors),)
        if base and name != "log":
            raise UndecidedError(f"{name} has a subscript")
        node = Node("function", (*arguments, base) if base else arguments, name)
        return Node("pow", (node, power)) if power else node

    def _arguments(self) -> tuple[Node, ...]:
        inner = self._delimited(self.take())
        return inner.parts if inner.kind in ("brackets", "set") else (inner,)

    def _raw(self) -> str:
        """Consume the next token, or all within the next braces, and return it as text."""
        taken = [self.take()]
        while taken.count("{") > taken.count("}"):
            taken.append(self.take())
        return "".join(token.lstrip("\\§") for token in taken if token not in "{}").replace("imum", "")


def _is_worth_rounding(node: Node) -> bool:
    """Return whether square brackets around this mean a floor, as in [n/2], [√n] and [log₂ n]."""
    is_root = node.kind == "pow" and node.parts[1].kind == "div"
    is_logarithm = node.kind == "function" and node.text == "log" and len(node.parts) == 2
    return (node.kind == "div" or is_root or is_logarithm) and node.is_arithmetic() and bool(node.variables())


def _product_of(factors: list[Node]) -> Node:
    return Node("mul", tuple(factors)) if len(factors) > 1 else factors[0]
