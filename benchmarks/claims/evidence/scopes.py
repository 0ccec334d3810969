"""Giving each variable its quantifier and its domain, which makes a parsed statement a claim to search.

A claim has one kind of quantifier, `some`: "for all x with A, B" becomes "there is no x with A and not B".
Its `text` is its variable, or empty for a plain implication. Its parts must all hold, and the first is the
domain.
"""

import re
from collections.abc import Sequence
from contextlib import suppress

from benchmarks.claims.evidence.formulas import MAX_CHARACTERS, ORDERS, free_variables, join, node, require
from benchmarks.claims.evidence.sentences import parse_statement
from rewards.math.tree import Node, UndecidedError

_BARE_LOG = re.compile(r"\\log(?![a-zA-Z]|\s*_)")


class _ScopeError(Exception):
    """This reading uses a variable outside its quantifier, or binds one twice, so it is not the one meant."""


def readings(statement: str) -> list[Node]:
    """Return each claim that the statement could mean, or none if any part of it is not understood.

    A logarithm with no base is read to the bases e, 10 and 2.
    """
    if len(statement) > MAX_CHARACTERS:
        return []
    claims = []
    try:
        for text in dict.fromkeys(_BARE_LOG.sub(rf"\\log_{{{base}}}", statement) for base in ("e", 10, 2)):
            for tree in parse_statement(text):
                with suppress(_ScopeError):
                    claims.append(_resolve(tree, frozenset(), _is_about_integers(tree)))
    except UndecidedError:
        return []
    return list(dict.fromkeys(claims))


def _resolve(tree: Node, scope: frozenset[str], about_integers: bool) -> Node:
    """Turn `all`, `if` and `some` into quantifiers of one variable each, with its domain and conditions."""
    require(tree.kind != "call")
    if tree.kind == "variable" and tree.text not in {*scope, "e", "π"}:
        raise _ScopeError
    if tree.kind not in ("all", "if", "some"):
        inner = _bind(scope, [tree.text]) if tree.kind in ("sum", "irreducible") else scope
        return tree._replace(parts=tuple(_resolve(part, inner, about_integers) for part in tree.parts))

    names, conditions = _flatten(tree, scope)
    inner = _bind(scope, names)
    *pending, last = (_resolve(condition, inner, about_integers) for condition in conditions)
    domains = _domains(names, conditions, about_integers)
    # Each condition is checked as soon as its variables have values.
    for name in reversed(names):
        here = [c for c in pending if name in free_variables(c) or name == names[0]]
        pending = [c for c in pending if c not in here]
        last = Node("some", (node(domains[name], Node("variable", text=name)), *here, last), name)
    claim = last if names else node("some", *pending, last)
    return claim if tree.kind == "some" else node("not", claim)


def _bind(scope: frozenset[str], names: Sequence[str]) -> frozenset[str]:
    if len(scope.union(names)) < len(scope) + len(names):
        raise _ScopeError
    return scope.union(names)


def _flatten(tree: Node, scope: frozenset[str]) -> tuple[list[str], list[Node]]:
    """Return a quantifier's variables, and what an example must satisfy, or for `all` a counterexample.

    Universal quantifiers in a row are merged. A variable that a hypothesis brings in is universal.
    """
    names: list[str] = []
    conditions: list[Node] = []
    if tree.kind == "some":
        names, conditions = tree.text.split(), list(tree.parts)
    else:
        while tree.kind in ("all", "if"):
            new = [name for name in free_variables(tree.parts[0]) if name not in {*scope, *names, "e", "π"}]
            names += new if tree.kind == "if" else tree.text.split()
            conditions.append(tree.parts[0])
            tree = tree.parts[1]
        conditions.append(node("not", tree))
    merged = join("and", *conditions)
    return names, list(merged.parts if merged.kind == "and" and merged.parts else [merged])


def _is_about_integers(tree: Node) -> bool:
    return any(
        {part.kind, part.text} & {"integer", "odd", "even", "divides", "gcd", "factorial"}
        for part in tree.walk()
    )


def _domains(names: Sequence[str], conditions: Sequence[Node], about_integers: bool) -> dict[str, str]:
    """Return the kind of number that each variable is, and refuse one that may be no number at all.

    Where only a bound, a parity or a divisibility says so, the domain is `unstated`. Then only positive
    integers are tried, since they are witnesses whether the writer meant natural numbers, integers or reals.
    """
    domains: dict[str, str] = {}
    for _ in names:  # 0 < a < b gives a its domain, and then b
        for name in names:
            # Other letters are too often functions, matrices, ideals or permutations.
            require(name[0] in "abcdehijklmnpqrstuvwxyzMNαβγδεθλμ")
            about_it = [c for c in conditions if Node("variable", text=name) in c.parts]
            kinds = {condition.kind for condition in about_it}
            is_bounded = any(
                c.kind in ORDERS and set(free_variables(c)) & set(names) <= {name, *domains} for c in about_it
            )
            if stated := [kind for kind in ("integer", "rational", "real", "complex") if kind in kinds]:
                domains[name] = stated[0]
            elif is_bounded and name[0] in "abcxytαβγδεθλμ" and not about_integers:
                domains[name] = "real"
            # p and q may be meant as primes.
            elif name[0] not in "pq" and (
                is_bounded or (name.isascii() and kinds & {"odd", "even", "divides"})
            ):
                domains[name] = "unstated"
    require(len(domains) == len(names))
    return domains
