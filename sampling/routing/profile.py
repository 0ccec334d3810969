"""What the prompts that trained one adapter have in common, and whether another prompt is of their kind."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter

from sampling.routing.features import ANY_NUMBER, PromptFeatures, feature_weight

MAX_FEATURES = 200_000
_HISTORY = 256  # prompts whose scores are kept
# A pair of words that this share of the prompts had is part of an instruction, or of one of several.
_FREQUENT_SHARE = 0.06
# Lighter phrases, such as "What is the …?", are no instruction.
_MIN_INSTRUCTION_WEIGHT = 30
_MIN_TEMPLATE_SHARE = 0.7  # of the template's weight, that a prompt must have
_PUNCTUATION = frozenset(".,:;!?\"'")


@dataclass
class PromptProfile:
    """Statistics of the prompts that trained one adapter. The fields are stored by name in router.json.

    `counts` has the number of prompts with each feature, and with each identity. `novelties` and `frames`
    are the `novelty` and the `instruction_weight` that the latest prompts had when they came. `firsts` has
    the position, novelty, instruction weight and similarity of the latest prompts that were not repeats,
    since a repeat says nothing of the prompts to come.

    Two sets are derived from `counts`. `common` has the features of at least half the prompts, and
    `template` those of all the prompts but for a few that may be junk.
    """

    prompts: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    novelties: list[float] = field(default_factory=list)
    frames: list[int] = field(default_factory=list)
    firsts: list[list[float]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._update_template(self.counts)

    def add(self, prompt: PromptFeatures) -> None:
        """Count one more prompt. Beyond `MAX_FEATURES`, the rarer half of the features is forgotten."""
        novelty, instruction = self.novelty(prompt), self.instruction_weight(prompt)
        self.novelties = [*self.novelties[1 - _HISTORY :], novelty]
        self.frames = [*self.frames[1 - _HISTORY :], instruction]
        if prompt.identity not in self.counts:
            scores = [self.prompts, novelty, instruction, self.similarity(prompt)]
            self.firsts = [*self.firsts[1 - _HISTORY :], scores]
        self.prompts += 1
        self.counts.update([*prompt.features, prompt.identity])
        if len(self.counts) > MAX_FEATURES:
            commonest_then_newest = sorted(self.counts.items(), key=itemgetter(1))[::-1]
            self.counts = Counter(dict(commonest_then_newest[: MAX_FEATURES // 2]))
        self._update_template(self.common.union(prompt.features))

    def remove_latest(self, latest: Sequence[PromptFeatures]) -> None:
        """Undo `add` for the last prompts that were added, which turned out to be of another skill."""
        self.counts -= Counter(key for prompt in latest for key in (*prompt.features, prompt.identity))
        self.prompts -= len(latest)
        del self.novelties[-len(latest) :], self.frames[-len(latest) :]
        self.firsts = [scores for scores in self.firsts if scores[0] < self.prompts]
        self._update_template(self.counts)

    def novelty(self, prompt: PromptFeatures) -> float:
        """Return the share of the prompt, by weight, that this profile has never met."""
        unseen = sum(weight for feature, weight in prompt.features.items() if feature not in self.counts)
        return unseen / prompt.weight

    def instruction_weight(self, prompt: PromptFeatures) -> int:
        """Return the weight of those of the prompt's word pairs that are frequent in this profile."""
        least = max(2, _FREQUENT_SHARE * self.prompts)
        return sum(
            weight
            for feature, weight in prompt.features.items()
            if " " in feature and self.counts[feature] >= least
        )

    def similarity(self, prompt: PromptFeatures) -> float:
        """Return the cosine, up to a constant, of the prompt's words and the square roots of their rates."""
        squares = {word: prompt.features[word] ** 2 for word in prompt.words}
        product = math.fsum(square * math.sqrt(self.counts[word]) for word, square in squares.items())
        return product / math.sqrt(max(1, self.prompts * sum(squares.values())))

    def missing_weight(self, prompt: PromptFeatures) -> int:
        """Return the weight of the template's features that the prompt lacks."""
        return sum(map(feature_weight, self.template.difference(prompt.features)))

    def matched_weight(self, prompt: PromptFeatures) -> int:
        """Return the weight of the template's features that the prompt has."""
        return sum(prompt.features.get(feature, 0) for feature in self.template)

    def accepts(self, prompt: PromptFeatures) -> bool:
        """Return whether the prompt is like those that trained this adapter.

        It must have most of the template, and score about as the profile's own prompts did when they came.
        """
        missing, matched = self.missing_weight(prompt), self.matched_weight(prompt)
        if not self.firsts or matched < _MIN_TEMPLATE_SHARE * (matched + missing):
            return False
        if missing and self._alters_template(prompt):
            return False
        later_half = self.firsts[len(self.firsts) // 2 :]  # the first prompts met a profile that knew little
        _, novelties, instructions, similarities = map(sorted, zip(*later_half, strict=True))
        novelty, high_novelty = self.novelty(prompt), _quantile(novelties, 0.98)
        low_instruction = _quantile(instructions, 0.1)
        is_labelled = not missing and any(feature.endswith(" :") for feature in self.template)
        if low_instruction >= _MIN_INSTRUCTION_WEIGHT or is_labelled:
            return novelty <= high_novelty + 0.3 and self.instruction_weight(prompt) >= 0.5 * low_instruction
        # The more of the prompt is new, the nearer it must come to the usual similarity.
        is_alike = self.similarity(prompt) >= (0.15 + novelty) * _quantile(similarities, 0.5)
        return novelty <= high_novelty + 0.1 and prompt.size in self.counts and is_alike

    def finds_instruction(self, prompt: PromptFeatures) -> bool:
        """Return whether the prompt holds one of this profile's instructions."""
        return self.instruction_weight(prompt) >= _MIN_INSTRUCTION_WEIGHT

    def _alters_template(self, prompt: PromptFeatures) -> bool:
        """Return whether the prompt adds a word to the template or replaces one. Leaving one out is fine."""
        pairs = [feature.split(" ") for feature in self.template if " " in feature]
        fixed = {word for pair in pairs for word in pair} - _PUNCTUATION - {""}
        # A short word may have been in every prompt by chance.
        fixed |= {word for word in self.template if len(word) > 3 and word.isalpha()}
        fixed |= self.template & set("+-*/^%<>=")
        has_new_word = any(word not in self.counts for word in prompt.words - _PUNCTUATION - {ANY_NUMBER})
        if fixed <= prompt.features.keys():
            broken = (pair for pair in pairs if " ".join(pair) not in prompt.features)
            return has_new_word and any(first.isalpha() and second.isalpha() for first, second in broken)
        new_pairs = (key.split(" ") for key in prompt.features if " " in key and key not in self.counts)
        return has_new_word or any(word.isalpha() and word in fixed for pair in new_pairs for word in pair)

    def _update_template(self, candidates: Iterable[str]) -> None:
        """Find `common` and `template` again, among the features that could belong to them."""
        self.common = frozenset(feature for feature in candidates if 2 * self.counts[feature] >= self.prompts)
        tolerated_junk = int(self.prompts >= 50) + self.prompts // 500
        least = self.prompts - tolerated_junk
        self.template = frozenset(feature for feature in self.common if self.counts[feature] >= least)


def _quantile(ordered: Sequence[float], share: float) -> float:
    return ordered[int(share * len(ordered))]
