"""Engines that are lent out while they are idle, and replaced in the background when they fail."""

import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError

from actors.failures import TRIES, error_summary, given_up, raise_if_lasting, wait_for_place
from sampling.records.errors import UsageError

if TYPE_CHECKING:
    from sampling.engines.choice import EngineSpec

_log = logging.getLogger(__name__)

THRIFT = (
    "Lower rollout.batch_prompts, rollout.max_new_tokens or eval.max_new_tokens or, for vLLM, "
    "rollout.vllm.max_num_seqs and rollout.vllm.gpu_memory_utilization; or raise cluster.tensor_parallel."
)

# Makes a worker and its grader.
Hire = Callable[[], tuple[ActorHandle, ActorHandle]]


class EnginesEnded(Exception):
    """The engines were killed so that the job could stop."""


@dataclass(eq=False)
class Member:
    """`holds` numbers its weights: 0 is the base model, and None is none that can be trusted."""

    name: str
    hire: Hire
    worker: Any = None
    grader: Any = None
    state: Literal["starting", "homeless", "idle", "lent"] = "starting"
    holds: int | None = 0
    failures: int = 0


class Crew:
    """A failure that no replacement mends is raised by every later call, in whichever thread.

    Having no node for any member is such a failure only while the crew `is_needed`.
    """

    def __init__(
        self, hires: Mapping[str, Hire], spec: "EngineSpec", patience: int, threads: Executor
    ) -> None:
        self.members = [Member(name, hire) for name, hire in hires.items()]
        self.is_needed = True
        self._spec, self._patience, self._threads = spec, patience, threads
        self._changed = threading.Condition()
        self._failure: BaseException | None = None

    def start(self) -> None:
        for member in self.members:
            self._threads.submit(self._fill, member)

    def close(self) -> None:
        self._fail(RuntimeError("the job is ending"))

    def end(self) -> None:
        """Kill every worker for good. Calls that wait for one, in any thread, then raise `EnginesEnded`."""
        self._fail(EnginesEnded())
        for member in self.members:
            for actor in filter(None, (member.worker, member.grader)):
                ray.kill(actor)

    def wait_until_started(self) -> None:
        with self._changed:
            self._wait(lambda: not self._in("starting"))

    def borrow(self) -> Member:
        with self._changed:
            self._wait(lambda: self._in("idle"))
            (member := self._in("idle")[0]).state = "lent"
            return member

    def borrow_idle(self) -> list[Member]:
        """All that are idle now, which may be none."""
        with self._changed:
            self._wait(lambda: True)
            for member in (idle := self._in("idle")):
                member.state = "lent"
            return idle

    def give_back(self, member: Member) -> None:
        self._set(member, "idle")

    def replace(self, member: Member, error: RayError) -> None:
        """For a borrowed member that has failed."""
        try:
            self._dismiss(member, error)
        except Exception as lasting:
            self._fail(lasting)
            raise
        self._set(member, "starting")
        self._threads.submit(self._fill, member)

    def _dismiss(self, member: Member, error: RayError) -> None:
        if self._failure:
            raise self._failure
        raise_if_lasting(error, member.name, THRIFT)
        member.failures += 1
        if member.failures >= TRIES:
            raise given_up(error, member.name, THRIFT) from error
        _log.warning("Replacing %s, whose work is done again: %s", member.name, error_summary(error))
        for actor in filter(None, (member.worker, member.grader)):
            ray.kill(actor)

    def _fill(self, member: Member) -> None:
        try:
            while not self._failure:
                try:
                    if self._place(member):
                        ray.get(member.worker.start.remote(self._spec))
                        member.holds = 0
                        return self.give_back(member)
                except RayError as error:
                    self._dismiss(member, error)
        except Exception as lasting:
            self._fail(lasting)

    def _place(self, member: Member) -> bool:
        """The others can do without one that has no node, unless the learner was on that node too."""
        try:
            if member.state != "homeless" or member.worker is None:
                member.worker = member.grader = None
                member.worker, member.grader = member.hire()
            wait_for_place([member.worker], member.name, self._patience)
        except UsageError:
            with self._changed:  # or the last two could each count on the other
                last = {*self._in("homeless"), member} == {*self.members}
                if self._spec.enable_sleep_mode or (last and self.is_needed):
                    raise
                if member.state != "homeless":
                    _log.warning("The run goes on without %s, until there is a node for it.", member.name)
                self._set(member, "homeless")
            return False
        except RayError:
            self._set(member, "starting")
            raise
        self._set(member, "starting")
        return True

    def _in(self, state: str) -> list[Member]:
        return [member for member in self.members if member.state == state]

    def _set(self, member: Member, state: Literal["starting", "homeless", "idle"]) -> None:
        with self._changed:
            member.state = state
            self._changed.notify_all()

    def _fail(self, error: BaseException) -> None:
        with self._changed:
            self._failure = self._failure or error
            self._changed.notify_all()

    def _wait(self, condition: Callable[[], object]) -> None:
        self._changed.wait_for(lambda: self._failure or condition())
        if self._failure:
            raise self._failure
