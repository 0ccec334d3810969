"""Settling which problems share a group, and which two claims are a pair."""

from collections.abc import Sequence
from dataclasses import replace

from sampling.records.problem import Problem, by_group


def with_groups(problems: Sequence[Problem]) -> list[Problem]:
    """Fills each empty group with the problem's pair, so that twins stay together, or else its id."""
    taken = {problem.group for problem in problems}
    names: dict[tuple[str, str], str] = {}

    def new_group(kind: str, label: str) -> str:
        if (kind, label) not in names:
            name = label
            while name in taken:  # id 3 must not join the group that the file calls 3
                name = f"{kind}:{name}"
            taken.add(name)
            names[kind, label] = name
        return names[kind, label]

    return [
        p if p.group else replace(p, group=new_group("pair", p.pair) if p.pair else new_group("id", p.id))
        for p in problems
    ]


def with_pairs(problems: Sequence[Problem]) -> tuple[list[Problem], list[str]]:
    """Pairs groups of two twins, and drops the label of a claim with no twin. Also gives the faults."""
    declared: dict[str, list[Problem]] = {}
    for problem in problems:
        if problem.pair:
            declared.setdefault(problem.pair, []).append(problem)
    pairs, faults = {}, []
    for pair, claims in declared.items():
        if _are_twins(claims) and claims[0].group == claims[1].group:
            pairs.update({claim.id: pair for claim in claims})
        elif len(claims) > 1 and all(claim.gold is not None for claim in claims):
            faults.append(
                f"pair {pair!r} (ids {', '.join(claim.id for claim in claims[:5])}) must be one True "
                "and one False claim in the same group. Use the group column for other related rows."
            )
    for claims in by_group(problems):
        if _are_twins(claims) and claims[0].id not in pairs:
            name = claims[0].group
            pairs.update({claim.id: f"group:{name}" if name in declared else name for claim in claims})
    return [p if p.pair == pairs.get(p.id) else replace(p, pair=pairs.get(p.id)) for p in problems], faults


def _are_twins(claims: Sequence[Problem]) -> bool:
    return len(claims) == 2 and {claim.gold for claim in claims} == {"True", "False"}
