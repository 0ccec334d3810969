"""The engine pool: how every job asks for text.

Callers hand it requests and await the results. It chooses an engine, sees that the engine has the right
weights, and gives the work to another if that one dies or hangs.
"""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, replace
from itertools import count
from typing import TypeVar

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError

from actors.failures import MAX_FAILURES, giving_up
from actors.supervisor import POLL_SECONDS, ActorReplaced, SupervisedActor
from sampling.concurrency import gather_all
from sampling.engines.scheduler import POLICY, EngineOutput
from sampling.rollout import RolloutRequest
from sampling.types import Completion, GenerationRequest

_Result = TypeVar("_Result")

# Samples in one batch: enough to keep an engine busy, and few enough to show progress.
BATCH_SAMPLES = {"cpu": 256, "cuda": 4096}
# How long an engine generates before it hears of new requests. Each round trip idles it for a millisecond.
_ADVANCE_SECONDS = 0.1

# Takes the completions that have just finished, by their requests' indices in the batch.
OnFinished = Callable[[Mapping[int, Completion]], None]


@dataclass(frozen=True)
class LoadedWeights:
    """The training step whose weights were loaded, and the error of each engine that did not get them."""

    version: int
    errors: Mapping[ActorHandle, RayError]


# Brings weights to some engines.
WeightLoader = Callable[[Sequence[ActorHandle]], Awaitable[LoadedWeights]]


def each_engine(method: str, *args: object, version: int) -> WeightLoader:
    """Return a `WeightLoader` that has each engine do the loading itself, by one of its methods."""

    async def load(engines: Sequence[ActorHandle]) -> LoadedWeights:
        calls = [getattr(engine, method).remote(*args) for engine in engines]
        outcomes = zip(engines, await asyncio.gather(*calls, return_exceptions=True), strict=True)
        errors = {engine: outcome for engine, outcome in outcomes if isinstance(outcome, RayError)}
        return LoadedWeights(version, errors)

    return load


@dataclass(frozen=True, eq=False)
class _Weights:
    """One call of `update_weights`. An engine holds it or not, even if two calls have the same loader."""

    load: WeightLoader


_ASLEEP = _Weights(each_engine("sleep", version=-1))


class EnginePool:
    """Engine actors that serve batches of requests in the order asked for.

    `batches_per_engine` is how many batches an engine works on at once. With 1, what it generates together
    never depends on timing or on which engines are alive, so a run can be repeated bit for bit.
    `serves` says which engines serve a model's digest, where not all do. `generate` raises `ActorReplaced`
    once it has lost `max_failures` engines, which is 1 where a successor would lack the weights.
    """

    def __init__(
        self,
        engines: Sequence[SupervisedActor],
        batches_per_engine: float = math.inf,
        serves: Mapping[str, Collection[SupervisedActor]] | None = None,
        max_failures: float = math.inf,
    ) -> None:
        self.engines = engines
        # While nothing is held up by the pool, its batches wait for a node for as long as that takes.
        self.is_needed = True
        self._workers = [_Worker(engine) for engine in engines]
        self._batches_per_engine, self._serves = batches_per_engine, serves or {}
        self._max_failures = max_failures
        self._weights: _Weights | None = None  # None stands for those that an engine starts with
        self._queue: deque[asyncio.Event] = deque()

    async def generate(
        self,
        requests: Sequence[GenerationRequest],
        model: str = POLICY,
        on_finished: OnFinished | None = None,
        on_text: Callable[[str], None] | None = None,
    ) -> list[Completion]:
        """Return each request's completion. They go to one engine together, and so share their prefixes.

        `on_finished` hears of completions as they come, and `on_text` of a request's text as it grows.
        Cancelling the call frees the engine of what is unfinished.
        """
        done: dict[int, Completion] = {}

        def keep(finished: Mapping[int, Completion]) -> None:
            done.update(finished)
            if on_finished:
                on_finished(finished)

        async def generate_rest(worker: _Worker) -> None:
            rest = {index: request for index, request in enumerate(requests) if index not in done}
            await worker.generate(model, rest, keep, on_text)

        await self._run(generate_rest, model, self._max_failures)
        return [done[index] for index in range(len(requests))]

    async def rollout(self, request: RolloutRequest) -> ray.ObjectRef:
        """Have an engine run and grade some episodes. The rollout groups stay in Ray's object store."""

        async def roll_out(worker: _Worker) -> ray.ObjectRef:
            with worker.engine.replaced_on_failure() as engine:
                groups, finished = engine.rollout.options(num_returns=2).remote(
                    request, worker.weight_version
                )
                await finished
            worker.engine.made_progress()
            return groups

        # A node's death fails all its engines at once, and the batch may be handed to each in turn.
        max_failures = MAX_FAILURES + len(self._workers) - 1
        try:
            return await self._run(roll_out, POLICY, max_failures)
        except ActorReplaced as error:
            batch = f"the batch of problem {request.prompts[0].problem.id}"
            raise giving_up(error, batch, self.engines[0].oom_hint) from error

    async def update_weights(self, load: WeightLoader) -> None:
        """Let the batches that have been asked for finish, and then give every engine new weights.

        An engine that misses them, because it is being replaced, gets them before its first batch.
        """
        while self._queue or any(worker.batches for worker in self._workers):
            await asyncio.sleep(POLL_SECONDS)
        self._weights = _Weights(load)
        await self._load([worker for worker in self._workers if worker.engine.is_ready()], self._weights)

    async def sleep(self) -> None:
        """Have idle engines give their GPU memory to the learner, until they are next given weights."""
        # An engine that is starting measures the free memory, so it must be waited for.
        while awake := [worker for worker in self._workers if not worker.holds(_ASLEEP)]:
            await gather_all(worker.engine.wait_until_ready() for worker in awake)
            await self._load(awake, _ASLEEP)

    def start(self) -> None:
        """Begin to start the engines in the background."""
        for engine in self.engines:
            engine.start()

    async def wait_until_started(self) -> None:
        """Start the engines, and wait until each is ready or has found no node."""
        self.start()
        while not all(engine.is_ready() or engine.unscheduled for engine in self.engines):
            await asyncio.sleep(POLL_SECONDS)

    def unfinished(self) -> int:
        """Return how many requests the engines had when each was last heard from."""
        return sum(worker.unfinished for worker in self._workers)

    async def _run(
        self, work: Callable[["_Worker"], Awaitable[_Result]], model: str, failures_left: float
    ) -> _Result:
        """Do `work` on a free engine that has the current weights, and again on another if that one dies."""
        while True:
            worker = await self._acquire(model)
            try:
                if self._weights and not worker.holds(self._weights):
                    await self._load([worker], self._weights)
                    if not worker.holds(self._weights):
                        continue
                return await work(worker)
            except ActorReplaced:
                failures_left -= 1
                if not failures_left:
                    raise
            finally:
                worker.batches -= 1
                self._wake_queue()

    async def _acquire(self, model: str) -> "_Worker":
        """Wait in the queue until an engine that serves `model` has room for a batch, and take that room."""
        engines = self._serves.get(model, self.engines)
        workers = [worker for worker in self._workers if worker.engine in engines]
        self._queue.append(turn := asyncio.Event())
        try:
            while True:
                is_first = self._queue[0] is turn
                if is_first and (worker := self._least_busy(workers)):
                    worker.batches += 1
                    return worker
                turn.clear()
                # Engines become ready on other threads, which wake nobody.
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL_SECONDS if is_first else None):
                        await turn.wait()
        finally:
            self._queue.remove(turn)
            self._wake_queue()

    def _least_busy(self, workers: Sequence["_Worker"]) -> "_Worker | None":
        ready = [worker for worker in workers if worker.engine.is_ready()]
        no_nodes = [worker.engine.unscheduled for worker in workers if worker.engine.unscheduled]
        if self.is_needed and len(no_nodes) == len(workers):
            raise no_nodes[0]
        free = [worker for worker in ready if worker.batches < self._batches_per_engine]
        return min(free, key=lambda worker: (worker.open_requests, worker.batches), default=None)

    def _wake_queue(self) -> None:
        if self._queue:
            self._queue[0].set()

    async def _load(self, workers: Sequence["_Worker"], weights: _Weights) -> None:
        """Put ready engines in a state, and replace those that fail at it."""
        handles = {worker: worker.engine.handles[0] for worker in workers}
        for worker in workers:
            worker.loaded = None  # if the load breaks off, its weights are a mixture
        result = await weights.load(list(handles.values())) if workers else LoadedWeights(0, {})
        for worker, handle in handles.items():
            if handle not in result.errors:
                worker.loaded, worker.weight_version = (handle, weights), result.version
            elif handle in worker.engine.handles:
                worker.engine.replace(result.errors[handle])


@dataclass(eq=False)
class _AwaitedBatch:
    """Requests that one caller is waiting for. `indices` has the unfinished ones' places, by request id."""

    indices: dict[int, int]
    on_finished: OnFinished
    on_text: Callable[[str], None] | None
    done: "asyncio.Future[None]"

    def deliver(self, completions: Mapping[int, Completion]) -> None:
        if self.done.done():  # its caller has left
            return
        try:
            self.on_finished(completions)
        except Exception as error:  # it is this caller's alone
            self.fail(error)
        else:
            if not self.indices:
                self.done.set_result(None)

    def fail(self, error: Exception) -> None:
        if not self.done.done():
            self.done.set_exception(error)


class _Worker:
    """The pool's side of one engine. While it has requests, one task trades new ones for finished ones."""

    def __init__(self, engine: SupervisedActor) -> None:
        self.engine = engine
        self.batches = self.unfinished = self.weight_version = self._next_id = 0
        self.loaded: tuple[ActorHandle, _Weights] | None = None
        self._open: dict[int, _AwaitedBatch] = {}  # by request id
        self._unsent: list[tuple[str, GenerationRequest]] = []
        self._exchange: asyncio.Task[None] | None = None

    @property
    def open_requests(self) -> int:
        return len(self._open)

    def holds(self, weights: _Weights) -> bool:
        return any(self.loaded == (handle, weights) for handle in self.engine.handles)

    async def generate(
        self,
        model: str,
        requests: Mapping[int, GenerationRequest],
        on_finished: OnFinished,
        on_text: Callable[[str], None] | None,
    ) -> None:
        if not requests:
            return
        indices = dict(zip(count(self._next_id), requests))
        self._next_id += len(requests)
        batch = _AwaitedBatch(indices, on_finished, on_text, asyncio.get_running_loop().create_future())
        self._open |= dict.fromkeys(indices, batch)
        self._unsent += [(model, replace(requests[index], id=id_)) for id_, index in indices.items()]
        if self._exchange is None or self._exchange.done():
            # In the caller's context, Ray Serve would cancel everyone's calls along with the caller's.
            self._exchange = asyncio.create_task(self._keep_exchanging(), context=Context())
        await batch.done

    async def _keep_exchanging(self) -> None:
        while self._open:
            await asyncio.sleep(0.001)  # so that requests that are made together travel together
            try:
                self._deliver(await self._exchange_once())
            except Exception as error:  # whoever waits for a request deals with it
                for batch in set(self._open.values()):
                    batch.fail(error)
                self.unfinished = 0

    async def _exchange_once(self) -> EngineOutput:
        """Send the new requests, cancel those that nobody waits for any more, and return the output."""
        cancelled = {id_ for id_, batch in self._open.items() if batch.done.done()}
        for id_ in cancelled:
            del self._open[id_]
        new, self._unsent = [pair for pair in self._unsent if pair[1].id not in cancelled], []
        streamed = [id_ for id_, batch in self._open.items() if batch.on_text]
        with self.engine.replaced_on_failure() as engine:
            return await engine.advance.remote(new, cancelled, streamed, _ADVANCE_SECONDS)

    def _deliver(self, output: EngineOutput) -> None:
        self.unfinished = output.unfinished
        finished: dict[_AwaitedBatch, dict[int, Completion]] = {}
        for id_ in output.finished.keys() & self._open.keys():
            batch = self._open.pop(id_)
            finished.setdefault(batch, {})[batch.indices.pop(id_)] = output.finished[id_]
        for batch, completions in finished.items():
            self.engine.made_progress()
            batch.deliver(dict(sorted(completions.items())))
        for id_, text in output.partial_texts.items():
            if on_text := self._open[id_].on_text:
                on_text(text)
