"""What the prompts that trained one adapter have in common, and whether another prompt is one of them."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter

from sampling.routing.wording import Wording, weight

MOST_MARKS = 200_000
_SCORES = 256
# The template holds what all the prompts had, but for this share of them.
_STRAYS = 0.002
_TEMPLATE_KEPT = 0.7
# A lighter template, such as "What is the …?", is no instruction.
_INSTRUCTION = 40


@dataclass
class Profile:
    """`counts` has the number of prompts with each mark. The scores are the latest prompts' as they came."""

    prompts: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    novelties: list[float] = field(default_factory=list)
    likenesses: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._find_common(self.counts)

    def add(self, wording: Wording) -> None:
        self.novelties = [*self.novelties[1 - _SCORES :], self.novelty(wording)]
        self.likenesses = [*self.likenesses[1 - _SCORES :], self.likeness(wording)]
        self.prompts += 1
        self.counts.update(iter(wording.marks))
        if len(self.counts) > MOST_MARKS:
            commonest_then_newest = sorted(self.counts.items(), key=itemgetter(1))[::-1]
            self.counts = Counter(dict(commonest_then_newest[: MOST_MARKS // 2]))
        self._find_common(self.common | wording.marks.keys())

    def take_back(self, latest: Sequence[Wording]) -> None:
        self.counts -= Counter(mark for wording in latest for mark in wording.marks)
        self.prompts -= len(latest)
        del self.novelties[-len(latest) :], self.likenesses[-len(latest) :]
        self._find_common(self.counts)

    def novelty(self, wording: Wording) -> float:
        """The share of the prompt, by weight, that this profile has never met."""
        return sum(own for mark, own in wording.marks.items() if mark not in self.counts) / wording.weight

    def likeness(self, wording: Wording) -> float:
        """But for a constant, the cosine between its words and the square roots of their rates here."""
        squares = {word: wording.marks[word] ** 2 for word in wording.words}
        product = math.fsum(own * math.sqrt(self.counts[word]) for word, own in squares.items())
        return product / math.sqrt(max(1, self.prompts * sum(squares.values())))

    def template_weights(self, wording: Wording) -> tuple[int, int]:
        """Of what the prompt lacks of the template, and of what it has."""
        lacking = sum(map(weight, self.template.difference(wording.marks)))
        return lacking, sum(wording.marks.get(mark, 0) for mark in self.template)

    def accepts(self, wording: Wording) -> bool:
        lacking, kept = self.template_weights(wording)
        if not self.prompts or kept < _TEMPLATE_KEPT * (kept + lacking) or self._replaces_a_word(wording):
            return False
        if (novelty := self.novelty(wording)) > _quantile(self.novelties, 0.98) + 0.1:
            return False
        if kept >= _INSTRUCTION:
            return True
        # The more of it is new, the nearer it must come to the usual likeness.
        least = (0.15 + novelty) * _quantile(self.likenesses, 0.5)
        return wording.size in self.counts and self.likeness(wording) >= least

    def _replaces_a_word(self, wording: Wording) -> bool:
        """Whether a word of the template's phrases is gone, and an unknown one has come."""
        fixed = {word for mark in self.template if " " in mark for word in mark.split()}
        return not fixed <= wording.marks.keys() and any(word not in self.counts for word in wording.words)

    def _find_common(self, candidates: Iterable[str]) -> None:
        self.common = frozenset(mark for mark in candidates if 2 * self.counts[mark] >= self.prompts)
        least = (1 - _STRAYS) * self.prompts
        self.template = frozenset(mark for mark in self.common if self.counts[mark] >= least)


def _quantile(scores: Sequence[float], share: float) -> float:
    """Of the later half. The first prompts met a profile that knew little."""
    later = sorted(scores[len(scores) // 2 :])
    return later[int(share * len(later))]
