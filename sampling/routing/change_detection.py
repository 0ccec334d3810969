"""Change-point detection: noticing that a stream of prompts has moved on to another skill, and where.

Were the prompts in random order, any m of the n would be as likely to come last as any others. So each test
asks what share of the C(n, m) choices is as odd as the last m. Its *surprise* is minus the log of that share.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence

from sampling.routing.features import PromptFeatures
from sampling.routing.profile import PromptProfile

# Each test gives the nth prompt a false alarm with a chance below this over n.
_FALSE_ALARMS = 0.002
# Rows often come in groups, such as the questions on a passage. So where the template stays, a run must last.
_MIN_RUN = 12
_GROUP_SIZE = 5


def prompts_since_change(profile: PromptProfile, latest: Sequence[PromptFeatures]) -> int:
    """Return how many of the `latest` prompts are of another kind than the profile's earlier ones.

    `latest` are the last prompts that were added to the profile, oldest first. The result is usually 0.
    """
    n = profile.prompts
    newest_first = list(reversed(latest))[: n - 1]
    runs = list(_shared_feature_counts(profile, newest_first))
    novelty = list(_novelty_surprises(profile, newest_first))
    threshold = math.log(n / _FALSE_ALARMS)
    correction = math.log(len(profile.common.union(latest[-1].features)))  # Bonferroni's, over the features
    oddest = (_surprise(n, m, min(alike, default=n)) - correction for m, alike in enumerate(runs, 1))
    if max([0, *oddest, *novelty]) <= threshold:
        return 0
    # Something has changed. It did so where the tests' surprises add up to the most.
    usual = math.log(n) + correction  # any one prompt has features of its own, which must not add up
    totals = [
        math.fsum([max(0, novel), *(max(0, _surprise(n, m, count) - usual) for count in alike)])
        for m, (alike, novel) in enumerate(zip(runs, novelty, strict=True), 1)
    ]
    count = 1 + totals.index(max(totals))
    template = (feature for feature in profile.common if profile.counts[feature] == n - count)
    breaks_template = any(
        all(feature not in prompt.features for prompt in newest_first[:count]) for feature in template
    )
    return count if breaks_template or count >= _MIN_RUN else 0


def _shared_feature_counts(
    profile: PromptProfile, newest_first: Sequence[PromptFeatures]
) -> Iterator[list[int]]:
    """For m = 1, 2, …: count the prompts that agree on each feature that the last m all have or all lack.

    Having little of any instruction counts as one more feature.
    """
    n, counts = profile.prompts, profile.counts
    all_have = {feature for prompt in newest_first[:1] for feature in prompt.features if counts[feature] < n}
    all_lack = profile.common
    instructions = sorted(profile.frames)
    for m, prompt in enumerate(newest_first, 1):
        all_have, all_lack = prompt.features.keys() & all_have, all_lack.difference(prompt.features)
        uninstructed = round(n * bisect_right(instructions, max(profile.frames[-m:])) / len(instructions))
        yield [
            *(counts[feature] for feature in all_have),
            *(n - counts[feature] for feature in all_lack),
            uninstructed,
        ]


def _surprise(n: int, m: int, alike: int) -> float:
    """Return the surprise that the last m of n prompts all come from a given set of `alike` prompts."""
    return _log_choose(n, m) - _log_choose(max(m, alike), m)


def _novelty_surprises(profile: PromptProfile, newest_first: Sequence[PromptFeatures]) -> Iterator[float]:
    """For m = 1, 2, …: yield the surprise of a rank-sum test that the last m are unusually novel.

    They are measured against the profile as it was before the first of them.
    """
    # Only a group's first row was novel when it came, so it stands for the rest. The very first was all new.
    history = profile.novelties[1:]
    peaks = [max(history[max(0, end - _GROUP_SIZE) : end]) for end in range(1, len(history) + 1)]
    holders: dict[str, list[int]] = {}
    scores = Counter[int]()
    for m, prompt in enumerate(newest_first, 1):
        for feature in prompt.features:
            if (count := profile.counts[feature]) <= len(newest_first):
                holders.setdefault(feature, []).append(m - 1)
                if len(holders[feature]) == count:
                    scores.update(dict.fromkeys(holders[feature], prompt.features[feature]))
        earlier = sorted(peaks[:-m])
        shares = (scores[place] / newest_first[place].weight for place in range(m))
        ahead = sum(len(earlier) - bisect_left(earlier, share) for share in shares)
        # Two bounds on the number of orders in which so few earlier prompts are ahead of these.
        orders = min(_log_choose(ahead + m, m), _log_choose(ahead + m * (m + 1) // 2, m) - math.lgamma(m + 1))
        yield _log_choose(len(earlier) + m, m) - orders


def _log_choose(n: int, m: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(m + 1) - math.lgamma(n - m + 1)
