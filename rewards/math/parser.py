"""The parser of whole answers: lists, conditions, relations, sets, tuples, matrices and units."""

import itertools
from collections.abc import Callable

from rewards.math.expressions import MAX_DEPTH, ExpressionParser
from rewards.math.tokens import is_number, is_word
from rewards.math.tree import Node, UndecidedError, variable

_RELATIONS = ("=", "≈", "<", ">", "≤", "≥", "≠", "∈", "∉", "≡")
_CONDITIONS = ("if", "for", "when", "where", "with", "at", "mod")
_GRAMMAR = frozenset({"or", "and", "is", "are", *_CONDITIONS})
_SEPARATORS = (",", ";", "\\\\")
_CLOSERS = {"(": (")", "]"), "[": (")", "]"), "{": ("}",), r"\{": (r"\}",), "⟨": ("⟩",)}
_MATRICES = ("pmatrix", "bmatrix", "matrix", "array", "smallmatrix")
_SYSTEMS = ("cases", "aligned", "align", "align*", "gathered")
_MAX_PERMUTED = 4
_UNIT_SYMBOLS = frozenset("mgshdLNJWVAKC")


def parse(tokens: list[str]) -> Node:
    """Parse all the tokens into a tree. Raise `UndecidedError` if they are not understood."""
    parser = AnswerParser(tokens)
    node = parser.listing()
    if parser.next:
        raise UndecidedError(f"unexpected {parser.next!r}")
    level = [node]
    for _ in range(3 * MAX_DEPTH):  # a/b/c/… grows deep with no brackets
        if not (level := [part for parent in level for part in parent.parts]):
            return node
    raise UndecidedError("nested too deeply")


class AnswerParser(ExpressionParser):
    """Parses the structure around expressions.

    From the loosest binding to the tightest: commas, `or`, `and`, conditions, relations, ∪, ∖, ∩, ratios,
    units, and then arithmetic.
    """

    def listing(self) -> Node:
        """Parse one item, or a `list` of several with commas or semicolons between them."""
        return _joined("list", self._items())

    def _items(self) -> list[Node]:
        items = [self._conditional()]
        while self.skip(*_SEPARATORS):
            if self.next in _CONDITIONS:
                items.append(self._condition_on(items.pop()))
            elif self.next and not self.next.startswith(r"\end"):
                self.skip("or", "and")
                items.append(self._conditional())
        return items

    def _conditional(self) -> Node:
        """Parse alternatives that are joined by `or`."""
        cases = [self._case()]
        while self.skip("or"):
            cases.append(self._case())
        return _joined("or", cases)

    def _case(self) -> Node:
        """Parse statements that are joined by `and`."""
        return self._series("and", self._statement)

    def _statement(self) -> Node:
        """Parse a relation or a value, with any condition that follows it, such as `if x > 0`."""
        node = self._relation()
        return self._condition_on(node) if self.next in _CONDITIONS else node

    def _condition_on(self, value: Node) -> Node:
        kind = "mod" if self.take() == "mod" else ""
        return Node("when", (value, self._relation()), kind)

    def _series(self, sign: str, rule: Callable[[], Node], kind: str = "") -> Node:
        """Parse one or more of `rule`, with `sign` between them."""
        parts = [rule()]
        while self.skip(sign):
            parts.append(rule())
        return _joined(kind or sign, parts)

    def _relation(self) -> Node:
        if self.next in ("∀", "∃"):
            return Node("when", (Node("words", text=self.take()), self._deeper(self._relation)))
        parts, signs = [self._words() if self._word_follows() else self._sets()], []
        if parts[0].kind == "words" and self.skip(":", "is", "are"):
            parts.append(self._words() if self._word_follows() else self._deeper(self._relation))
            signs.append("=")
        elif parts[0].text in ("maximum", "minimum") and self.next not in ("", "=", ",", "and"):
            parts.append(self._sets())
            signs.append("=")
        while self.next in (*_RELATIONS, "is") or self.ahead(2) == ["&", "="]:
            self.skip("&")
            signs.append(self.take().replace("is", "="))
            parts.append(self._words() if self._word_follows() else self._sets())
        if signs == ["≠"] and parts[1].kind == "±":  # neither value, where x = ±1 is either
            both = Node("set", (*parts[1].parts, Node("neg", parts[1].parts)))
            return Node("relation", (parts[0], both), "∉")
        if signs and signs[0] not in "=≈" and not any(part.variables() for part in parts):
            unknown = int(len(parts) > 2)  # in e > 1 and 0 < e < 1, e is an eccentricity
            if parts[unknown] == Node("constant", text="e"):
                parts[unknown] = variable("e")
        return Node("relation", tuple(parts), " ".join(signs)) if signs else parts[0]

    def _sets(self) -> Node:
        return self._series("∪", lambda: self._series("∖", lambda: self._series("∩", self._ratio)))

    def _ratio(self) -> Node:
        return self._series(":", self._quantity, "ratio")

    def _quantity(self) -> Node:
        """Parse an expression with any currency before it and any unit after it."""
        currency = [self.take()] if self.next in (r"\$", "€", "£", "¥", "₹") else []
        value = self.sum()
        if not (unit := currency + self._unit()):
            return value
        quantities = [Node("unit", (value,), " ".join(unit))]
        while is_number(self.next):  # as in 2 hours 30 minutes
            quantities.append(Node("unit", (self.sum(),), " ".join(self._unit())))
        return _joined("add", quantities)

    def _unit(self) -> list[str]:
        """Consume the tokens of a unit, such as `km / h`, and return them. There may be none."""
        unit: list[str] = []
        if self.skip("'"):  # feet and inches, or minutes and seconds
            return ["doubleprime" if self.skip("'") else "prime"]
        while True:
            after = self.ahead(2)[-1]
            if self._word_follows() or (self.next in ("/", "*", "-") and is_word(after)):
                unit.append(self.take().removeprefix("§"))
            elif unit and self.skip("^"):
                unit.append("^" + self._raw())
            elif unit and self.next == "/" and after == "(":  # J/(mol·K)
                unit.append(self.take())
                self.take()
                unit += self._deeper(self._unit)
                self.take(")")
            elif unit and _continues_a_unit(unit[-1], self.next, after):
                unit.append(self.take())
            else:
                return unit

    def _word_follows(self) -> bool:
        return (is_word(self.next) and self.next not in _GRAMMAR) or self.next.startswith(("odd_", "even_"))

    def _words(self) -> Node:
        words = []
        while self._word_follows():
            words.append(self.take())
        return Node("words", text=" ".join(word for word in words if word != "the"))

    def enclosed(self, opener: str) -> Node:
        """Parse what follows `opener`, up to its end: a group, a tuple, an interval, a set or a matrix."""
        if opener == "∅":
            return Node("set")
        if opener == r"\permutations":
            return self._permutations()
        if opener.startswith(r"\begin"):
            return self._environment(opener[7:-1])
        if opener not in _CLOSERS:
            raise UndecidedError(f"unexpected {opener!r}")
        if opener == r"\{":
            return self._set()
        items = self._items()
        if opener == "{" and (infix := self.skip(r"\choose", r"\over")):
            parts = _joined("list", items), self.sum()
            items = [Node("div", parts) if infix == r"\over" else Node("function", parts, "binomial")]
        closer = self.take(*_CLOSERS[opener])
        if len(items) > 1:
            return (
                Node("set", tuple(items))
                if opener == "{"
                else Node("brackets", tuple(items), opener + closer)
            )
        if opener + closer in ("(]", "[)"):
            raise UndecidedError("unmatched brackets")
        if items[0].kind == "ratio" and len(items[0].parts) == 2:
            return Node("div", items[0].parts)
        # Within a product, (2) is still not a numeral.
        return Node("mul", (items[0],)) if opener == "(" and items[0].kind == "number" else items[0]

    def _set(self) -> Node:
        """Parse the rest of a set that lists its members, or that gives a condition on them."""
        if self.skip(r"\}"):
            return Node("set")
        head = self.ahead(4)
        length = 4 if head[1:3] == ["∈", "ℝ"] else 2
        if head[0].isalpha() and head[length - 1 : length] in (["|"], [":"]):
            del self._rest[-length:]
            node = Node("builder", (self.listing(),))
        else:
            node = Node("set", tuple(self._items()))
        self.take(r"\}")
        return node

    def _environment(self, name: str) -> Node:
        """Parse the rest of a LaTeX environment that holds a matrix, cases or a system of equations."""
        if name not in _MATRICES + _SYSTEMS:
            raise UndecidedError(f"the environment {name}")
        rows = []
        while not self.next.startswith(r"\end"):
            cells = []
            while self.next != "\\\\" and not self.next.startswith(r"\end"):
                if not self.skip("&", ",", ";", "if", "for", "when"):
                    cells.append(self._conditional())
            self.skip("\\\\")
            rows += [Node("row", tuple(cells))] if cells else []
        self.take()
        if name in _MATRICES:
            return Node("matrix", tuple(rows))
        return Node("list", tuple(_joined("when", list(row.parts)) for row in rows))

    def _permutations(self) -> Node:
        """Parse the tuples of `all permutations of …`, and list every order of each."""
        self.take("{")
        tuples = self._items()
        self.take("}")
        if any(
            entries.kind not in ("brackets", "set") or len(entries.parts) > _MAX_PERMUTED
            for entries in tuples
        ):
            raise UndecidedError("permutations of something else")
        orders = (order for entries in tuples for order in itertools.permutations(entries.parts))
        return Node("list", tuple(Node("brackets", order, "()") for order in dict.fromkeys(orders)))


def _continues_a_unit(previous: str, token: str, after: str) -> bool:
    """Return whether a letter, or a sign before one, continues a unit, as the m of `kcal m⁻²` does."""
    if token in ("/", "*"):
        return after in _UNIT_SYMBOLS
    if token not in _UNIT_SYMBOLS or previous in ("times", "over", "to", "by", "of"):
        return False
    return after in ("^", "/") or len(previous) <= 2 or previous.startswith("^") or previous == "mol"


def _joined(kind: str, parts: list[Node]) -> Node:
    """Return a node of this kind over the parts, or the part itself if there is only one."""
    return Node(kind, tuple(parts)) if len(parts) > 1 else parts[0]
