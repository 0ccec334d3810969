"""Ending a majority vote once no outcome of the other draws can change its winner."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

from rewards.grading import vote_key

_Pile = Sequence[int]  # draws that are sure to vote together, in order


def settled(known: Mapping[int, str | None], k: int, grader: str) -> bool:
    """Whether the winner among the `known` draws, by their place from 0 to k − 1, must also win among all k.

    An earlier draw that is still out may spell the winner differently, but cannot change its class.
    """
    return fewest_more(known, k, grader) == 0


def fewest_more(known: Mapping[int, str | None], k: int, grader: str) -> int:
    """The least number of further draws after which `settled` could hold: a wave of that size wastes none.

    Answers with a `vote_key` fall into fixed classes, and for them the rule is exact. Equivalence among
    the others need not be transitive (a late `2` may join `x = 2` to `y = 2`), so all of those that are
    not spelt like the leader are counted for its strongest rival.
    """
    keyed: dict[Hashable, list[int]] = {}
    loose: dict[Hashable, list[int]] = {}
    for draw in sorted(known):
        if (answer := known[draw]) is not None:
            key = vote_key(answer, grader)
            (loose.setdefault(answer, []) if key is None else keyed.setdefault(key, [])).append(draw)
    first, second, *_ = _largest_first(keyed.values())
    loose_first, *others = _largest_first(loose.values())
    strays = [draw for pile in others for draw in pile]
    out = [draw for draw in range(k) if draw not in known]
    return min(
        _draws_to_win(first, [*second, *loose_first, *strays], out),
        _draws_to_win(loose_first, [*first, *strays], out),
    )


def _largest_first(piles: Iterable[_Pile]) -> list[_Pile]:
    """Equal piles stay in the order drawn. Two empty ones stand for answers that nobody has given yet."""
    return [*sorted(piles, key=len, reverse=True), [], []]


def _draws_to_win(leader: _Pile, rival: _Pile, out: Sequence[int]) -> int:
    """At best the earliest draws that are out go to the leader. At worst the rest then go to the rival."""
    # Fewer than this cannot even tie, and one more than this wins outright.
    more = max(0, -((len(leader) - len(rival) - len(out)) // 2))
    if more >= len(out):
        return len(out)
    ours, theirs = [*leader, *out[:more]], [*rival, *out[more:]]
    return more if len(ours) > len(theirs) or min(ours) < min(theirs) else more + 1
