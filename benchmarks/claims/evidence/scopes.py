"""Giving each variable its domain and each hypothesis its place in the search, or refusing to."""

from dataclasses import dataclass

from benchmarks.claims.evidence.terms import CONSTANTS
from benchmarks.claims.evidence.tree import (
    ONE,
    TWO,
    ZERO,
    Node,
    UnreadableError,
    both,
    implies,
    minus,
    node,
    number,
    variable,
)
from benchmarks.claims.evidence.words import BY_PARITY, surely_if_positive

DOMAINS = ("integer", "rational", "real", "complex")
_CONNECTIVES = ("not", "and", "or", "iff")
# Other letters are too often functions, matrices, ideals or permutations, which can be even or prime too.
_LATIN, _GREEK = "abcdehijklmnpqrstuvwxyzNM", "αβγδεθλμ"
COUNTERS = "deijklmnNM"


@dataclass(frozen=True)
class Level:
    """One variable of a quantifier.

    Beside `DOMAINS`, it may be `defined` by an equation, or `unstated`: bounded as in n ≥ 2, where only an
    integer is a witness, and no search is ever complete.
    """

    name: str
    domain: str
    guards: tuple[Node, ...]  # the hypotheses that can be checked once it has a value
    atoms: tuple[Node, ...]  # every claim that uses it, connectives apart


@dataclass(frozen=True, eq=False)
class Plan:
    """The `value` of a resolved `all` or `some`, whose one part is its claim."""

    guards: tuple[Node, ...]
    levels: tuple[Level, ...]


def resolved(statement: Node) -> Node:
    """Variables that only hypotheses introduce are universal."""
    names, conditions, claim = _flattened(statement)
    subjects = {part.value for own in conditions for part in own.parts if own.free() == {part.value}}
    free = statement.free() - (CONSTANTS.keys() - (subjects - {"π"}))
    if not free <= both(*conditions).free():
        raise UnreadableError("a variable that nothing introduces")
    order = [own.value for part in (*conditions, claim) for own in _in_order(part)]
    names = sorted({*names, *free}, key=lambda name: order.index(name) if name in order else -1)
    counting = any(own.kind in ("integer", "divides", "gcd", "factorial") for own in statement.walk())
    return _resolve(Node("all", (both(*conditions), claim), tuple(names)), frozenset(), counting)


def weakened(claim: Node, outer: tuple[str, ...] = ()) -> Node:
    """Something that the claim implies: in "there is a y such that for all x", only a few x are kept.

    One of them is y itself, so that "y > x" can be refuted with a search over y alone.
    """
    if claim.kind == "and":
        return both(*(weakened(part, outer) for part in claim.parts))
    if claim.kind == "some":
        return claim._replace(parts=(weakened(claim.parts[0], claim.binds()[:1]), claim.parts[1]))
    if claim.kind == "all" and not (outer and len(claim.binds()) == 1):
        return claim._replace(parts=(claim.parts[0], weakened(claim.parts[1], outer)))
    if claim.kind != "all" or any(own.kind in ("some", "all") and own.binds() for own in claim.walk()[1:]):
        return claim
    x, y = variable(claim.binds()[0]), variable(outer[0])
    domain = _domains([x.value], claim.parts[0].conjuncts(), counting=True).get(x.value, "defined")
    values = [*map(number, (0, 1, 2, -1)), y, node("+", y, ONE), minus(y, ONE)]
    values += [node("/", y, TWO)] if domain in DOMAINS[1:] else []
    rule = implies(both(node(domain if domain in DOMAINS else "integer", x), claim.parts[0]), claim.parts[1])
    return claim if domain == "defined" else both(*(rule.replaced(x, value) for value in values))


def _in_order(tree: Node) -> list[Node]:
    return [tree] if tree.kind == "variable" else [own for part in tree.parts for own in _in_order(part)]


def _flattened(quantifier: Node) -> tuple[list[str], list[Node], Node]:
    names, conditions, claim = list[str](), list[Node](), quantifier
    while claim is quantifier or claim.kind == quantifier.kind == "all":
        names += claim.binds()
        conditions += claim.parts[0].conjuncts()
        claim = claim.parts[1]
    return list(dict.fromkeys(names)), list(dict.fromkeys(conditions)), claim


def _resolve(tree: Node, scope: frozenset[str], counting: bool) -> Node:
    if tree.kind == "variable" and tree.value not in scope:
        return number(CONSTANTS[str(tree.value)])
    if tree.kind == "call":
        raise UnreadableError("an unknown function")
    quantified = tree.kind in ("all", "some")
    names, conditions, claim = _flattened(tree) if quantified else (list(tree.binds()), [], tree)
    if scope.intersection(names):
        raise UnreadableError("a letter with two meanings")
    inner = scope.union(names)
    if not quantified:
        return tree._replace(parts=tuple(_resolve(part, inner, counting) for part in tree.parts))
    domains = _domains(names, conditions, counting)
    counts = _counts(set(names) - domains.keys(), both(*conditions, claim))
    domains |= dict.fromkeys(sorted(counts), "unstated")
    conditions = [node("<", ZERO, variable(name)) for name in sorted(counts)] + conditions
    conditions += [surely_if_positive(x) for x in map(variable, names) if _has_only_parity(x, conditions)]
    if len(domains) < len(names):
        raise UnreadableError("a variable with no domain")
    names = [name for name in names if domains[name] != "defined"]
    names += [name for name in domains if name not in names]
    uses = [(own.free(), _resolve(own, inner, counting)) for own in conditions]
    places = [max((names.index(name) for name in used if name in domains), default=-1) for used, _ in uses]
    guards = [
        tuple(own for (_, own), at in zip(uses, places, strict=True) if at == place)
        for place in range(-1, len(names))
    ]
    atoms = [(atom.free(), atom) for own in (*conditions, claim) for atom in _atoms(own)]
    atoms = [
        (used, own if own.binds() or own.kind == "all" else _resolve(own, inner, counting))
        for used, own in atoms
    ]
    levels = (
        Level(name, domains[name], guards[place + 1], tuple(own for used, own in atoms if name in used))
        for place, name in enumerate(names)
    )
    return Node(tree.kind, (_resolve(claim, inner, counting),), Plan(guards[0], tuple(levels)))


def _has_only_parity(x: Node, conditions: list[Node]) -> bool:
    said = [own for own in conditions if x in own.parts and own.kind in (*DOMAINS, "<", "≤", "=")]
    return {own.value for own in said} == {BY_PARITY}


def _atoms(claim: Node) -> list[Node]:
    if claim.kind in _CONNECTIVES or (claim.kind == "all" and not claim.binds()):
        return [atom for part in claim.parts for atom in _atoms(part)]
    return [claim]


def _domains(names: list[str], conditions: list[Node], counting: bool) -> dict[str, str]:
    domains: dict[str, str] = {}
    for name in names:
        stated = {own.kind for own in conditions if own.parts == (variable(name),)}
        if domain := next((domain for domain in DOMAINS if domain in stated), None):
            domains[name] = domain
        if name[0] not in _LATIN + ("" if domain == "integer" else _GREEK):
            raise UnreadableError(f"{name} may be no number")
    for _ in names:  # 0 < a < b gives a its domain, and then b
        for own in sorted(conditions, key=lambda own: own.kind != "="):
            for place, side in enumerate(own.parts if own.kind in ("=", "<", "≤") else ()):
                bare = side.parts[0] if side.kind == "abs" and own.kind != "=" and not place else side
                name, others = str(bare.value), own.parts[1 - place].free() & set(names)
                if (
                    bare.kind == "variable"
                    and name in names
                    and name not in domains
                    and others <= domains.keys()
                ):
                    domains |= _implied(name, own, bool(place), counting)
    return domains


def _counts(untyped: set[str], tree: Node) -> set[str]:
    """In 6 ∣ n³ − n, or as a sum's last index, n may at least be a positive integer."""
    nodes = tree.walk() if untyped else []
    uses = [own.parts[1] for own in nodes if own.kind in ("sum", "prod")]
    uses += [own for own in nodes if own.kind == "prime"]
    uses += [
        own
        for own in nodes
        if own.kind == "divides" and (own.parts[0].kind == "variable" or not own.parts[0].free() & untyped)
    ]
    return {name for own in uses for name in own.free() & untyped if name[0] in "abc" + COUNTERS}


def _implied(name: str, bound: Node, bounded_below: bool, counting: bool) -> dict[str, str]:
    if bound.kind == "=":
        return {name: "defined"}
    if name[0] in "pq" or (name[0] in COUNTERS and not bounded_below):  # they may be prime, or natural
        return {}
    unstated = name[0] in COUNTERS or (counting and name[0] not in "xyt" + _GREEK)
    least = bound.parts[0].value
    unstated |= name[0] in "hrst" and bound.kind == "≤" and type(least) is int and least > 0  # as a rank is
    unstated |= name[0] in "zw" and bound.parts[0].kind == "abs"  # it may be complex
    return {name: "unstated" if unstated else "real"}
