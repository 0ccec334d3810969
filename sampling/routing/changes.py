"""Noticing that a stream of prompts has turned to something else, and where.

Were the prompts in random order, any m of the n would be as likely to come last as any others. So each test
asks what share of the C(n, m) choices is as odd as the last m. Surprise is minus the log of that share.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence

from sampling.routing.profile import Profile
from sampling.routing.wording import Wording

# Each test gives the nth prompt a false alarm with a chance below this over n.
_FALSE_ALARMS = 0.002
# Rows often come in groups, such as the questions on a passage. So where the template stays, a run must last.
_LASTING = 12
_GROUP = 5


def turned(profile: Profile, latest: Sequence[Wording]) -> int:
    """How many of the `latest` prompts, with which the profile ends, are of another kind. Mostly 0."""
    n = profile.prompts
    newest_first = list(reversed(latest))[: n - 1]
    runs, novelty = list(_runs(profile, newest_first)), list(_novelty(profile, newest_first))
    bar, for_many = math.log(n / _FALSE_ALARMS), math.log(len(profile.common.union(latest[-1].marks)))
    oddest = (_surprise(n, m, min(alike, default=n)) - for_many for m, alike in enumerate(runs, 1))
    if max([0, *oddest, *novelty]) <= bar:
        return 0
    usual = math.log(n) + for_many  # any one prompt has marks of its own, which must not add up
    totals = [
        math.fsum([max(0, novel), *(max(0, _surprise(n, m, count) - usual) for count in alike)])
        for m, (alike, novel) in enumerate(zip(runs, novelty, strict=True), 1)
    ]
    count = 1 + totals.index(max(totals))
    held = (mark for mark in profile.common if profile.counts[mark] == n - count)
    breaks_template = any(all(mark not in own.marks for own in newest_first[:count]) for mark in held)
    return count if breaks_template or count >= _LASTING else 0


def _runs(profile: Profile, newest_first: Sequence[Wording]) -> Iterator[list[int]]:
    """For m = 1, 2, …: of each mark that the last m all have, or all lack, how many prompts do likewise.

    Having little of any instruction counts as one more mark.
    """
    n, counts = profile.prompts, profile.counts
    kept = {mark for wording in newest_first[:1] for mark in wording.marks if counts[mark] < n}
    dropped = profile.common
    frames = sorted(profile.frames)
    for m, wording in enumerate(newest_first, 1):
        kept, dropped = wording.marks.keys() & kept, dropped.difference(wording.marks)
        frameless = round(n * bisect_right(frames, max(profile.frames[-m:])) / len(frames))
        yield [*(counts[mark] for mark in kept), *(n - counts[mark] for mark in dropped), frameless]


def _surprise(n: int, m: int, alike: int) -> float:
    return _log_choose(n, m) - _log_choose(max(m, alike), m)


def _novelty(profile: Profile, newest_first: Sequence[Wording]) -> Iterator[float]:
    """For m = 1, 2, …: a rank-sum test of whether the last m are more novel than earlier prompts were.

    They are measured against the profile as it was before the first of them.
    """
    # Only a group's first row was novel when it came, so it stands for the rest. The very first was all new.
    own = profile.novelties[1:]
    peaks = [max(own[max(0, end - _GROUP) : end]) for end in range(1, len(own) + 1)]
    holders: dict[str, list[int]] = {}
    scores = Counter[int]()
    for m, wording in enumerate(newest_first, 1):
        for mark in wording.marks:
            if (count := profile.counts[mark]) <= len(newest_first):
                holders.setdefault(mark, []).append(m - 1)
                if len(holders[mark]) == count:
                    scores.update(dict.fromkeys(holders[mark], wording.marks[mark]))
        earlier = sorted(peaks[:-m])
        shares = (scores[place] / newest_first[place].weight for place in range(m))
        ahead = sum(len(earlier) - bisect_left(earlier, share) for share in shares)
        # Two bounds on the number of orders in which so few earlier prompts are ahead of these.
        orders = min(_log_choose(ahead + m, m), _log_choose(ahead + m * (m + 1) // 2, m) - math.lgamma(m + 1))
        yield _log_choose(len(earlier) + m, m) - orders


def _log_choose(n: int, m: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(m + 1) - math.lgamma(n - m + 1)
