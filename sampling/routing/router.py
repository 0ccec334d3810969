"""The router: a profile for each adapter, and the latest prompts, in which it looks for a turn."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any

from sampling.records.problem import Asked
from sampling.routing.changes import turned
from sampling.routing.profile import Profile
from sampling.routing.wording import Wording, asked

# A turn is noticed within so many prompts, or not at all.
WINDOW = 16


@dataclass(frozen=True)
class Turn:
    """The last `prompts`, up to the one just observed, belong to `adapter` and not to the one that `was`."""

    was: int
    adapter: int
    prompts: int
    is_new: bool


class Router:
    """Adapters are numbered from 0, as they open. `live` is the one that the stream is training."""

    def __init__(self, profiles: Sequence[Profile] = (), live: int = 0, latest: Iterable[str] = ()) -> None:
        self.profiles, self.live = list(profiles), live
        self._latest = [(text, Wording.of(text)) for text in latest]

    def observe(self, prompt: Asked) -> Turn | None:
        """Take in the stream's next prompt."""
        self.profiles, text = self.profiles or [Profile()], asked(prompt)
        self._latest = [*self._latest[1 - WINDOW :], (text, Wording.of(text))]
        wordings, was = [wording for _, wording in self._latest], self.live
        self.profiles[was].add(wordings[-1])
        if not (count := turned(self.profiles[was], wordings)):
            return None
        self._latest, moved = self._latest[-count:], wordings[-count:]
        self.profiles[was].take_back(moved)
        [(known, votes)] = Counter(map(self._choose, moved)).most_common(1)
        if known is None or known == was or 2 * votes <= count:
            known = len(self.profiles)
            self.profiles.append(Profile())
        turn = Turn(was, known, count, not self.profiles[known].prompts)
        for wording in moved:
            self.profiles[known].add(wording)
        self.live = known
        return turn

    def route(self, prompt: Asked) -> int | None:
        """The adapter that should answer, or None for the base model.

        A chat that none takes is tried without its system message, which many clients add by themselves.
        """
        chosen = self._choose(Wording.of(asked(prompt)))
        if chosen is None and not isinstance(prompt, str) and any(own.role == "system" for own in prompt):
            return self.route(tuple(own for own in prompt if own.role != "system"))
        return chosen

    def _choose(self, wording: Wording) -> int | None:
        def misfit(adapter: int) -> tuple[float, ...]:
            own = self.profiles[adapter]
            return (
                3 * own.lacking(wording) - own.kept(wording) - own.frame(wording),
                own.novelty(wording),
                -adapter,
            )

        willing = (adapter for adapter, profile in enumerate(self.profiles) if profile.accepts(wording))
        return min(willing, key=misfit, default=None)

    def state(self, resumable: bool = True) -> dict[str, Any]:
        """As JSON. Only to resume does it need the latest prompts."""
        stream = {"live": self.live, "latest": [text for text, _ in self._latest]} if resumable else {}
        profiles = [{key.name: getattr(own, key.name) for key in fields(own)} for own in self.profiles]
        return {"profiles": profiles, **stream}

    @classmethod
    def restored(cls, state: dict[str, Any]) -> "Router":
        profiles = [Profile(**own | {"counts": Counter(own["counts"])}) for own in state["profiles"]]
        return cls(profiles, state.get("live", 0), state.get("latest", ()))
