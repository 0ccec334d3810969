"""What the prompts that trained one adapter have in common, and whether another prompt is one of them."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter

from sampling.routing.wording import ANY_NUMBER, Wording, weight

MOST_MARKS = 200_000
_SCORES = 256
# Phrases that so many of the prompts had are part of an instruction, or of one of several.
_FREQUENT = 0.06
# Lighter phrases, such as "What is the …?", are no instruction.
_INSTRUCTION = 30
_KEPT = 0.7
_PUNCTUATION = frozenset(".,:;!?\"'")


@dataclass
class Profile:
    """`counts` has the number of prompts with each mark, and with each identity.

    `novelties` and `frames` are those of the latest prompts as they came. `firsts` has the place, novelty,
    frame and likeness of the latest that came for the first time: a repeat says nothing of what is to come.
    """

    prompts: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    novelties: list[float] = field(default_factory=list)
    frames: list[int] = field(default_factory=list)
    firsts: list[list[float]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._find_common(self.counts)

    def add(self, wording: Wording) -> None:
        novelty, frame = self.novelty(wording), self.frame(wording)
        self.novelties = [*self.novelties[1 - _SCORES :], novelty]
        self.frames = [*self.frames[1 - _SCORES :], frame]
        if wording.identity not in self.counts:
            self.firsts = [
                *self.firsts[1 - _SCORES :],
                [self.prompts, novelty, frame, self.likeness(wording)],
            ]
        self.prompts += 1
        self.counts.update([*wording.marks, wording.identity])
        if len(self.counts) > MOST_MARKS:
            commonest_then_newest = sorted(self.counts.items(), key=itemgetter(1))[::-1]
            self.counts = Counter(dict(commonest_then_newest[: MOST_MARKS // 2]))
        self._find_common(self.common.union(wording.marks))

    def take_back(self, latest: Sequence[Wording]) -> None:
        self.counts -= Counter(mark for wording in latest for mark in (*wording.marks, wording.identity))
        self.prompts -= len(latest)
        del self.novelties[-len(latest) :], self.frames[-len(latest) :]
        self.firsts = [own for own in self.firsts if own[0] < self.prompts]
        self._find_common(self.counts)

    def novelty(self, wording: Wording) -> float:
        """The share of the prompt, by weight, that this profile has never met."""
        return sum(own for mark, own in wording.marks.items() if mark not in self.counts) / wording.weight

    def frame(self, wording: Wording) -> int:
        """The weight of the prompt's pairs of words that are frequent here."""
        least = max(2, _FREQUENT * self.prompts)
        return sum(own for mark, own in wording.marks.items() if " " in mark and self.counts[mark] >= least)

    def likeness(self, wording: Wording) -> float:
        """But for a constant, the cosine between its words and the square roots of their rates here."""
        squares = {word: wording.marks[word] ** 2 for word in wording.words}
        product = math.fsum(own * math.sqrt(self.counts[word]) for word, own in squares.items())
        return product / math.sqrt(max(1, self.prompts * sum(squares.values())))

    def lacking(self, wording: Wording) -> int:
        """The weight of the template that the prompt does not have."""
        return sum(map(weight, self.template.difference(wording.marks)))

    def kept(self, wording: Wording) -> int:
        return sum(wording.marks.get(mark, 0) for mark in self.template)

    def accepts(self, wording: Wording) -> bool:
        lacking, kept = self.lacking(wording), self.kept(wording)
        if not self.firsts or kept < _KEPT * (kept + lacking) or (lacking and self._alters_template(wording)):
            return False
        # The first prompts met a profile that knew little.
        _, novelties, frames, likenesses = map(
            sorted, zip(*self.firsts[len(self.firsts) // 2 :], strict=True)
        )
        novelty, most, frame = self.novelty(wording), _quantile(novelties, 0.98), _quantile(frames, 0.1)
        is_labelled = not lacking and any(mark.endswith(" :") for mark in self.template)
        if frame >= _INSTRUCTION or is_labelled:
            return novelty <= most + 0.3 and self.frame(wording) >= 0.5 * frame
        # The more of it is new, the nearer it must come to the usual likeness.
        is_alike = self.likeness(wording) >= (0.15 + novelty) * _quantile(likenesses, 0.5)
        return novelty <= most + 0.1 and wording.size in self.counts and is_alike

    def instructs(self, wording: Wording) -> bool:
        """Whether the prompt has an instruction of this profile's."""
        return self.frame(wording) >= _INSTRUCTION

    def _alters_template(self, wording: Wording) -> bool:
        """Whether a word was put into the template, or in the place of one, and not just left out."""
        pairs = [mark.split(" ") for mark in self.template if " " in mark]
        fixed = {word for pair in pairs for word in pair} - _PUNCTUATION - {""}
        # A short word may have been in every prompt by chance.
        fixed |= {w for w in self.template if len(w) > 3 and w.isalpha()} | (self.template & set("+-*/^%<>="))
        unknown = any(word not in self.counts for word in wording.words - _PUNCTUATION - {ANY_NUMBER})
        if fixed <= wording.marks.keys():
            broken = (pair for pair in pairs if " ".join(pair) not in wording.marks)
            return unknown and any(first.isalpha() and second.isalpha() for first, second in broken)
        new = (mark.split(" ") for mark in wording.marks if " " in mark and mark not in self.counts)
        return unknown or any(word.isalpha() and word in fixed for pair in new for word in pair)

    def _find_common(self, candidates: Iterable[str]) -> None:
        """The template is what all the prompts had, but for a few that may be junk."""
        self.common = frozenset(mark for mark in candidates if 2 * self.counts[mark] >= self.prompts)
        least = self.prompts - (self.prompts >= 50) - self.prompts // 500
        self.template = frozenset(mark for mark in self.common if self.counts[mark] >= least)


def _quantile(ordered: Sequence[float], share: float) -> float:
    return ordered[int(share * len(ordered))]
