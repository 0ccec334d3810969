"""The router of an adapter bank, and the names of a bank's files.

In training, `Router.observe` watches the stream of prompts and says when to switch adapters. Afterwards,
`Router.route` chooses the adapter that answers a prompt. A bank's checkpoint holds `ROUTER_FILE`, and a PEFT
folder for each adapter in use.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from sampling.records.problem import TextOrChat
from sampling.records.teaching import Topic
from sampling.routing.change_detection import prompts_since_change
from sampling.routing.features import PromptFeatures, routed_text
from sampling.routing.profile import PromptProfile
from sampling.routing.topics import TopicIndex

ROUTER_FILE = "router.json"
# A change of skill is noticed within so many prompts, or not at all.
WINDOW = 16


def adapter_name(number: int) -> str:
    """Return the name that users see for an adapter: `adapter-1` for number 0."""
    return f"adapter-{number + 1}"


def adapter_folder(name: str) -> str:
    """Return the path of an adapter's PEFT folder within a bank's checkpoint."""
    return f"adapters/{name}"


@dataclass(frozen=True)
class ChangePoint:
    """A switch of the training stream from the adapter numbered `previous` to the one numbered `adapter`.

    The last `prompts`, up to and including the one just observed, belong to the latter. `is_new` says that
    the stream has not trained it before.
    """

    previous: int
    adapter: int
    prompts: int
    is_new: bool


class Router:
    """Assigns prompts to adapters, which are numbered from 0 in the order in which they are first needed.

    Each adapter has a profile. A lesson of facts has an adapter to itself, with an empty profile and a topic.
    The other arguments say where the training stream stands: `live` is the adapter that it is training,
    `latest` are its last prompts, and `left` counts the updates still to come of a lesson of facts.
    """

    def __init__(
        self,
        profiles: Sequence[PromptProfile] = (),
        topics: Mapping[int, Topic] | None = None,
        live: int = 0,
        latest: Iterable[str] = (),
        left: int = 0,
    ) -> None:
        self.profiles = list(profiles)
        self.topics = TopicIndex(topics or {})
        self.live = live
        self._fact_updates_left = left
        self._latest = [(text, PromptFeatures.of(text)) for text in latest]

    def observe(self, prompt: TextOrChat, topic: Topic | None = None) -> ChangePoint | None:
        """Take in the next training prompt, and return a `ChangePoint` if the live adapter changes.

        The first prompt of a lesson of facts comes with the lesson's topic.
        """
        if topic:
            self._fact_updates_left, self._latest = topic.updates - 1, []
            self.topics = TopicIndex(self.topics.by_adapter | {len(self.profiles): topic})
            return self._switch_to(None, [], 1)
        if self._fact_updates_left:
            self._fact_updates_left -= 1
            return None
        text = routed_text(prompt)
        features = PromptFeatures.of(text)
        if self.live in self.topics.by_adapter:  # a lesson of facts has just ended
            self._latest = [(text, features)]
            return self._switch_to(self._best_skill(features), [features], 1)

        self.profiles = self.profiles or [PromptProfile()]
        self._latest = [*self._latest[1 - WINDOW :], (text, features)]
        profile, window = self.profiles[self.live], [each for _, each in self._latest]
        profile.add(features)
        count = prompts_since_change(profile, window)
        if not count:
            return None
        self._latest, moved = self._latest[-count:], window[-count:]
        profile.remove_latest(moved)
        # The stream has returned to an earlier skill if most of the moved prompts fit that skill.
        [(skill, votes)] = Counter(map(self._best_skill, moved)).most_common(1)
        has_returned = skill != self.live and 2 * votes > count
        return self._switch_to(skill if has_returned else None, moved, count)

    def route(self, prompt: TextOrChat) -> int | None:
        """Return the number of the adapter that should answer, or None for the base model.

        A prompt with a skill's instruction goes to that skill, and otherwise a lesson of facts comes first. A
        chat that no adapter takes is tried without its system message, which many clients add by themselves.
        """
        messages = () if isinstance(prompt, str) else prompt
        features = PromptFeatures.of(routed_text(prompt))
        chosen = self._best_skill(features)
        if chosen is None or not self.profiles[chosen].finds_instruction(features):
            question = prompt if isinstance(prompt, str) else [m for m in messages if m.role == "user"]
            if (lesson := self.topics.route(routed_text(question))) is not None:
                chosen = lesson
        if chosen is None and any(message.role == "system" for message in messages):
            return self.route(tuple(message for message in messages if message.role != "system"))
        return chosen

    def lessons(self) -> dict[str, str]:
        """Return the name of each lesson of facts, by the name of its adapter."""
        return {adapter_name(number): topic.lesson for number, topic in self.topics.by_adapter.items()}

    def state(self, resumable: bool = True) -> dict[str, Any]:
        """Return the router as JSON data. Unless `resumable`, it has only what `route` needs."""
        profiles = [{key.name: getattr(each, key.name) for key in fields(each)} for each in self.profiles]
        state: dict[str, Any] = {"profiles": profiles}
        if self.topics.by_adapter:
            state["topics"] = {str(number): asdict(topic) for number, topic in self.topics.by_adapter.items()}
        if resumable:
            latest = [text for text, _ in self._latest]
            state |= {"live": self.live, "latest": latest, "left": self._fact_updates_left}
        return state

    @classmethod
    def restored(cls, state: dict[str, Any]) -> "Router":
        """Rebuild a router from what `state` returned."""
        profiles = [PromptProfile(**each | {"counts": Counter(each["counts"])}) for each in state["profiles"]]
        topics = {int(number): Topic.restored(topic) for number, topic in state.get("topics", {}).items()}
        return cls(profiles, topics, **{key: state[key] for key in state.keys() & {"live", "latest", "left"}})

    def _switch_to(self, adapter: int | None, moved: Sequence[PromptFeatures], count: int) -> ChangePoint:
        """Make an adapter live, or with None a new one, and add the moved prompts to its profile."""
        if adapter is None:
            adapter = len(self.profiles)
            self.profiles.append(PromptProfile())
        change = ChangePoint(self.live, adapter, count, is_new=not self.profiles[adapter].prompts)
        for prompt in moved:
            self.profiles[adapter].add(prompt)
        self.live = adapter
        return change

    def _best_skill(self, prompt: PromptFeatures) -> int | None:
        """Return the adapter whose profile fits the prompt best, of those that accept it. Later wins ties."""

        def misfit(adapter: int) -> tuple[float, ...]:
            profile = self.profiles[adapter]
            shared = profile.matched_weight(prompt) + profile.instruction_weight(prompt)
            return 3 * profile.missing_weight(prompt) - shared, profile.novelty(prompt), -adapter

        accepting = (adapter for adapter, profile in enumerate(self.profiles) if profile.accepts(prompt))
        return min(accepting, key=misfit, default=None)
