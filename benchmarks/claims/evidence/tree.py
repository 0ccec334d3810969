"""The tree that a statement is read into."""

from collections.abc import Iterable
from typing import Any, NamedTuple


class UnreadableError(Exception):
    """A word or a sign is not known, or the text can be read in two ways."""


class Node(NamedTuple):
    """A term, or a claim about terms. Terms:

    `number`, `variable`           `value` is the number or the name
    `+`, `*`, `/`, `^`, a function
    `sum`, `prod`                  first index, last index and term; `value` is the index

    Claims:

    `<`, `≤`, `=`, `divides`, a property such as `prime`
    `irreducible`                  a polynomial and the field's characteristic; `value` is the unknown
    `not`, `and`, `or`, `iff`
    `all`, `some`                  a condition and a claim; `value` has the names
    `maybe`                        true by one convention and false by another
    """

    kind: str
    parts: tuple["Node", ...] = ()
    value: Any = None

    def walk(self) -> list["Node"]:
        nodes = [self]
        for node in nodes:
            nodes += node.parts
        return nodes

    def binds(self) -> tuple[str, ...]:
        return self.value if isinstance(self.value, tuple) else ()

    def free(self) -> set[str]:
        if self.kind == "variable":
            return {str(self.value)}
        return {name for part in self.parts for name in part.free()}.difference(self.binds())

    def replaced(self, old: "Node", new: "Node") -> "Node":
        if self == old:
            return new
        return Node(self.kind, tuple(part.replaced(old, new) for part in self.parts), self.value)

    def conjuncts(self) -> list["Node"]:
        return [own for part in self.parts for own in part.conjuncts()] if self.kind == "and" else [self]


def node(kind: str, *parts: Node) -> Node:
    return Node(kind, parts)


def number(value: object) -> Node:
    return Node("number", value=value)


def variable(name: str) -> Node:
    return Node("variable", value=name)


def joined(kind: str, parts: Iterable[Node]) -> Node:
    parts = tuple(parts)
    return parts[0] if len(parts) == 1 else Node(kind, parts)


def both(*parts: Node) -> Node:
    return joined("and", parts)


def negated(claim: Node) -> Node:
    return claim.parts[0] if claim.kind == "not" else node("not", claim)


def perhaps(claim: Node) -> Node:
    """What only one reading asks for. A witness can rest on its holding, but never on its failing."""
    return node("or", claim, MAYBE)


def minus(a: Node, b: Node) -> Node:
    return node("+", a, node("*", number(-1), b))


def implies(condition: Node, claim: Node, names: Iterable[str] = ()) -> Node:
    return Node("all", (condition, claim), tuple(names))


def exists(names: Iterable[str], *conditions: Node) -> Node:
    return Node("some", (both(*conditions), both()), tuple(names))


def related(sign: str, a: Node, b: Node) -> Node:
    if sign in (">", "≥"):
        return Node("<" if sign == ">" else "≤", (b, a), sign)  # a witness is worded as the claim was
    if sign in ("≠", "∤"):
        return negated(node("=" if sign == "≠" else "divides", a, b))
    return node("divides" if sign in ("∣", "|") else sign, a, b)


ZERO, ONE, TWO, MAYBE = number(0), number(1), number(2), Node("maybe")
