"""Dealing prompts to whichever engine is free, and keeping the engines' weights up to date."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, wait
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError

from actors.failures import TRIES, given_up
from actors.teams.crew import THRIFT, Crew, EnginesEnded, Member
from sampling.types import Prompt, SamplingParams

# Samples that an engine gets at a time: enough to keep it busy, and few enough to show progress.
_BATCH_SAMPLES = {"cpu": 256, "cuda": 4096}
# What a resting engine holds.
_ASLEEP = -1

# Brings weights to workers, and gives those that did not get them.
Push = Callable[[Sequence[ActorHandle]], Sequence[ActorHandle]]


@dataclass(frozen=True)
class Shard:
    """The graded rollouts of so many `prompts`."""

    rollouts: ray.ObjectRef
    prompts: int


class Samplers:
    """One thread gives the orders. A change of weights abandons whatever is still being sampled.

    An engine that missed a change, because it was being replaced, gets the weights before its next prompts.
    """

    def __init__(
        self, crew: Crew, threads: Executor, device: str, batch_prompts: int | None, push: Push
    ) -> None:
        """There is one of the `threads` for each of the `crew`."""
        self.crew, self._threads, self._push = crew, threads, push
        self._batch_samples, self._batch_prompts = _BATCH_SAMPLES[device], batch_prompts
        self._weights = 0
        self._asked: set[Future[Shard]] = set()
        self._load: Callable[[list[Member]], dict[Member, RayError]] = self._from_learner

    def sample(
        self,
        prompts: Sequence[Prompt],
        seeds: Sequence[int],
        sampling: SamplingParams,
        training: bool = False,
    ) -> list[Future[Shard]]:
        """End to end, the shards are in order. Users' rewards count only in training.

        How the prompts are split never depends on which engines are alive, so neither do the samples.
        """
        even = math.ceil(len(prompts) / len(self.crew.members))
        size = self._batch_prompts or max(1, min(even, self._batch_samples // sampling.samples))
        shards = [
            self._threads.submit(
                self._generate, prompts[i : i + size], seeds[i : i + size], sampling, training
            )
            for i in range(0, len(prompts), size)
        ]
        self._asked.update(shards)
        for shard in shards:
            shard.add_done_callback(self._asked.discard)
        return shards

    def abandon(self) -> None:
        """Drop the prompts that no engine has taken yet, and wait for the rest."""
        wait([shard for shard in self._asked.copy() if not shard.cancel()])

    def load_weights(self) -> None:
        """Send the learner's current weights to every engine, unless `end` cuts that short."""
        with suppress(EnginesEnded):
            self._change(self._from_learner)

    def end(self) -> None:
        """Kill the engines of a job that is stopping, so that no thread waits for a hung one."""
        self.crew.end()

    def load_checkpoint(self, store: ActorHandle, step: int) -> None:
        self._change(lambda members: _failures(members, "load_checkpoint", store, step))

    def sleep(self) -> None:
        """Give the GPUs' memory to the learner. An engine that is starting measures it, and is waited for."""
        while any(member.state != "idle" or member.holds != _ASLEEP for member in self.crew.members):
            self.crew.wait_until_started()
            members = self.crew.borrow_idle()
            self._release(self._kept(members, lambda own: _failures(own, "sleep"), _ASLEEP))

    def _generate(
        self, prompts: Sequence[Prompt], seeds: Sequence[int], sampling: SamplingParams, training: bool
    ) -> Shard:
        # A node's death fails all its engines at once, and these prompts may be handed to each in turn.
        failures = count(1 - len(self.crew.members))
        while True:
            member = self.crew.borrow()
            if member.holds != self._weights and not self._kept([member], self._load, self._weights):
                continue
            grade = member.grader.reward if training else member.grader.grade
            rollouts, done = member.worker.generate.options(num_returns=2).remote(
                prompts, seeds, sampling, grade
            )
            try:
                ray.get(done)
            except RayError as error:
                self.crew.replace(member, error)
                if next(failures) >= TRIES:
                    raise given_up(error, f"the batch of problem {prompts[0].problem.id}", THRIFT) from error
                continue
            member.failures = 0
            self.crew.give_back(member)
            return Shard(rollouts, len(prompts))

    def _change(self, load: Callable[[list[Member]], dict[Member, RayError]]) -> None:
        self.abandon()
        self._weights, self._load = self._weights + 1, load
        self._release(self._kept(self.crew.borrow_idle(), load, self._weights))

    def _kept(
        self, members: list[Member], order: Callable[[list[Member]], dict[Member, RayError]], holds: int
    ) -> list[Member]:
        """Those of some borrowed members that carried out the order. The others are replaced."""
        for member in members:
            member.holds = None
        try:
            failed = order(members) if members else {}
        except BaseException:
            self._release(members)
            raise
        for member in members:
            if member in failed:
                self.crew.replace(member, failed[member])
            else:
                member.holds = holds
        return [member for member in members if member not in failed]

    def _release(self, members: list[Member]) -> None:
        for member in members:
            self.crew.give_back(member)

    def _from_learner(self, members: list[Member]) -> dict[Member, RayError]:
        missed = self._push([member.worker for member in members])
        return {own: RayError("It did not get the new weights.") for own in members if own.worker in missed}


def _failures(members: list[Member], method: str, *args: object) -> dict[Member, RayError]:
    failed = {}
    for member, call in [(own, getattr(own.worker, method).remote(*args)) for own in members]:
        try:
            ray.get(call)
        except RayError as error:
            failed[member] = error
    return failed
