"""The router: a profile for each adapter, and the latest prompts, in which it looks for a turn."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from sampling.records.problem import Asked
from sampling.routing.changes import turned
from sampling.routing.layout import adapter_name
from sampling.routing.profile import Profile
from sampling.routing.topics import Topics
from sampling.routing.wording import Wording, asked
from sampling.run.topic import Topic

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
    """Adapters are numbered from 0, as they open. `live` is the one that the stream is training.

    A lesson of facts has an adapter to itself, with a topic and an empty profile. `left` of its updates are
    still to come.
    """

    def __init__(
        self,
        profiles: Sequence[Profile] = (),
        topics: Mapping[int, Topic] | None = None,
        live: int = 0,
        latest: Iterable[str] = (),
        left: int = 0,
    ) -> None:
        self.profiles, self.topics, self.live, self._left = list(profiles), Topics(topics or {}), live, left
        self._latest = [(text, Wording.of(text)) for text in latest]

    def observe(self, prompt: Asked, topic: Topic | None = None) -> Turn | None:
        """Take in the stream's next prompt. The first of a lesson of facts comes with its topic."""
        text = asked(prompt)
        if topic:
            self._left, self._latest = topic.updates - 1, []
            self.topics = Topics(self.topics.by_adapter | {len(self.profiles): topic})
            return self._turn(None, [], 1)
        if self._left:
            self._left -= 1
            return None
        if self.live in self.topics.by_adapter:
            self._latest = [(text, wording := Wording.of(text))]
            return self._turn(self._choose(wording), [wording], 1)
        self.profiles = self.profiles or [Profile()]
        self._latest = [*self._latest[1 - WINDOW :], (text, Wording.of(text))]
        wordings, was = [wording for _, wording in self._latest], self.live
        self.profiles[was].add(wordings[-1])
        if not (count := turned(self.profiles[was], wordings)):
            return None
        self._latest, moved = self._latest[-count:], wordings[-count:]
        self.profiles[was].take_back(moved)
        [(known, votes)] = Counter(map(self._choose, moved)).most_common(1)
        return self._turn(None if known == was or 2 * votes <= count else known, moved, count)

    def _turn(self, known: int | None, moved: Sequence[Wording], count: int) -> Turn:
        if known is None:
            known = len(self.profiles)
            self.profiles.append(Profile())
        turn = Turn(self.live, known, count, not self.profiles[known].prompts)
        for wording in moved:
            self.profiles[known].add(wording)
        self.live = known
        return turn

    def route(self, prompt: Asked) -> int | None:
        """The adapter that should answer, or None for the base model.

        A chat that none takes is tried without its system message, which many clients add by themselves.
        """
        chosen = self._choose(wording := Wording.of(asked(prompt)))
        if chosen is None or not self.profiles[chosen].instructs(wording):
            question = prompt if isinstance(prompt, str) else (own for own in prompt if own.role == "user")
            lesson = self.topics.route(asked(question))
            chosen = chosen if lesson is None else lesson
        if chosen is None and not isinstance(prompt, str) and any(own.role == "system" for own in prompt):
            return self.route(tuple(own for own in prompt if own.role != "system"))
        return chosen

    def lessons(self) -> dict[str, str]:
        """The names of the lessons of facts, by their adapters'."""
        return {adapter_name(number): own.lesson for number, own in self.topics.by_adapter.items()}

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
        stream = {"live": self.live, "latest": [text for text, _ in self._latest], "left": self._left}
        topics = {str(number): asdict(own) for number, own in self.topics.by_adapter.items()}
        profiles = [{key.name: getattr(own, key.name) for key in fields(own)} for own in self.profiles]
        return {"profiles": profiles} | ({"topics": topics} if topics else {}) | (stream if resumable else {})

    @classmethod
    def restored(cls, state: dict[str, Any]) -> "Router":
        profiles = [Profile(**own | {"counts": Counter(own["counts"])}) for own in state["profiles"]]
        topics = {int(number): Topic.restored(own) for number, own in state.get("topics", {}).items()}
        return cls(profiles, topics, **{key: state[key] for key in state.keys() & {"live", "latest", "left"}})
