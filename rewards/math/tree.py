"""The syntax tree that an answer is parsed into."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

ARITHMETIC = frozenset(
    {"number", "constant", "variable", "add", "neg", "mul", "div", "pow", "function", "call", "%", "°"}
)


class UndecidedError(Exception):
    """The answer is beyond this package: it has unknown notation, or a number that is too large."""


class Node(NamedTuple):
    """A node of the tree, with its children in `parts`. `kind` is one of `ARITHMETIC`, or of these:

    `list`, `and`, `or`, `set`     alternatives or members, in no order
    `brackets`                     a tuple or an interval; `text` has its two brackets
    `matrix`, `row`, `ratio`
    `relation`                     a chain; `text` has its signs, with spaces between
    `∪`, `∩`, `∖`, `domain`        sets of numbers; a domain's `text` is ℝ, ℤ and so on
    `builder`                      the numbers that meet a condition, as in {x | x > 0}
    `±`, `unit`, `words`           `text` has the sign, the unit or the words
    `when`                         a value and its condition

    A `function` is a known one, such as sin, and a `call` applies an unknown one, as in f(x).
    """

    kind: str
    parts: tuple["Node", ...] = ()
    text: str = ""

    def walk(self) -> list["Node"]:
        """Return this node and all its descendants, breadth first."""
        nodes = [self]
        for node in nodes:
            nodes += node.parts
        return nodes

    def has(self, kind: str, text: str | None = None) -> bool:
        """Return whether the tree holds a node of this kind, with this text if one is given."""
        return any(node.kind == kind and text in (None, node.text) for node in self.walk())

    def is_arithmetic(self) -> bool:
        """Return whether the whole tree is one expression that can be evaluated to a number."""
        return {node.kind for node in self.walk()} <= ARITHMETIC

    def variables(self) -> set[str]:
        """Return the names of the variables in the tree."""
        return {node.text for node in self.walk() if node.kind == "variable"}

    def leaves(self) -> Iterator["Node"]:
        """Yield the largest subtrees that are arithmetic, such as the two ends of an interval."""
        if self.is_arithmetic():
            yield self
        else:
            for part in self.parts:
                yield from part.leaves()

    def rewritten(self, change: Callable[["Node"], "Node"]) -> "Node":
        """Return the tree with `change` applied to each node, from the leaves up."""
        return change(Node(self.kind, tuple(part.rewritten(change) for part in self.parts), self.text))

    def substituted(self, values: dict[str, "Node"]) -> "Node":
        """Return the tree with each variable that `values` names replaced by its value."""
        return self.rewritten(lambda node: values.get(node.text, node) if node.kind == "variable" else node)

    def at(self, index: str, place: "Node") -> "Node":
        """Return a sequence's term at one place: `index` is replaced by `place`, in subscripts too."""

        def placed(node: Node) -> Node:
            if node.kind in ("variable", "constant") and node.text == index:
                return place
            name, _, subscript = node.text.partition("_")
            if node.kind not in ("variable", "call") or index not in subscript:
                return node
            if subscript != index:
                raise UndecidedError("a subscript with arithmetic")
            return node._replace(text=f"{name}_{place.text}")

        return self.rewritten(placed)


DOTS = Node("variable", text="…")


def number(value: object) -> Node:
    """Return a leaf for an integer, a fraction or a numeral's text."""
    return Node("number", text=str(value))


def variable(name: str) -> Node:
    """Return a leaf for a variable. Its name may have a subscript, as in `a_1`."""
    return Node("variable", text=name)


def difference(a: Node, b: Node) -> Node:
    """Return the tree of a − b."""
    return Node("add", (a, Node("neg", (b,))))
