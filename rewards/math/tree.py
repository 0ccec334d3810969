"""The tree that an answer is read into."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

ARITHMETIC = frozenset(
    {"number", "constant", "variable", "add", "neg", "mul", "div", "pow", "function", "call", "%", "°"}
)


class UndecidedError(Exception):
    """The answer is beyond this package: notation that it does not read, or a number that is too large."""


class Node(NamedTuple):
    """`kind` is one of `ARITHMETIC`, or:

    `list`, `and`, `or`, `set`     alternatives or members, in no order
    `brackets`                     a tuple or an interval; `text` has its two brackets
    `matrix`, `row`, `ratio`
    `relation`                     a chain; `text` has its signs, with spaces between
    `∪`, `∩`, `∖`, `domain`        sets of numbers; a domain's `text` is ℝ, ℤ and so on
    `builder`                      the numbers that meet a condition
    `±`, `unit`, `words`           `text` has the sign, the unit or the words
    `when`                         a value and its condition
    """

    kind: str
    parts: tuple["Node", ...] = ()
    text: str = ""

    def walk(self) -> list["Node"]:
        nodes = [self]
        for node in nodes:
            nodes += node.parts
        return nodes

    def has(self, kind: str, text: str | None = None) -> bool:
        return any(node.kind == kind and text in (None, node.text) for node in self.walk())

    def is_arithmetic(self) -> bool:
        return {node.kind for node in self.walk()} <= ARITHMETIC

    def variables(self) -> set[str]:
        return {node.text for node in self.walk() if node.kind == "variable"}

    def leaves(self) -> Iterator["Node"]:
        """The largest arithmetic expressions within."""
        if self.is_arithmetic():
            yield self
        else:
            for part in self.parts:
                yield from part.leaves()

    def rewritten(self, change: Callable[["Node"], "Node"]) -> "Node":
        """The tree with `change` applied to each node, from the leaves up."""
        return change(Node(self.kind, tuple(part.rewritten(change) for part in self.parts), self.text))

    def substituted(self, values: dict[str, "Node"]) -> "Node":
        return self.rewritten(lambda node: values.get(node.text, node) if node.kind == "variable" else node)

    def at(self, index: str, place: "Node") -> "Node":
        """The term at one place of a sequence: the index is replaced, in subscripts too."""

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
    return Node("number", text=str(value))


def variable(name: str) -> Node:
    return Node("variable", text=name)


def difference(a: Node, b: Node) -> Node:
    return Node("add", (a, Node("neg", (b,))))
