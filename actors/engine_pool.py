"""Engines that hold many checkpoints, as a job's coroutines see them: a draw in, a future out."""

import asyncio
import math
from collections.abc import Callable, Mapping, Sequence
from contextvars import Context
from dataclasses import dataclass, replace
from itertools import count
from typing import TYPE_CHECKING, Any

from actors.model_files import ensure_local, ensure_local_files
from actors.supervisor import Replaced, Seat
from sampling.types import Completion, GenerationRequest

if TYPE_CHECKING:
    from sampling.engines.choice import EngineSpec
    from sampling.engines.scheduler import ModelGroup, News

Watcher = Callable[[str], None]

# How long an engine works before it hears of new draws. Each round trip leaves it idle for a millisecond.
_SECONDS = 0.1


class CheckpointWorker:
    """The actor."""

    def start(self, spec: "EngineSpec", kin: "ModelGroup", resident_bytes: int) -> None:
        from sampling.engines.scheduler import SharedEngine

        self._engine = SharedEngine(
            replace(spec, model=ensure_local(spec.model)), kin, resident_bytes, ensure_local_files
        )

    def advance(self, *orders: Any) -> "News":
        return self._engine.advance(*orders)


@dataclass(frozen=True)
class Team:
    """The digests of some kin, and the workers that serve them."""

    digests: Sequence[str]
    workers: Sequence[Seat]


class Engines:
    def __init__(self, teams: Sequence[Team], pin: bool) -> None:
        """With `pin`, a checkpoint keeps to its share of the workers: given enough, none ever swaps."""
        self._ids = count()
        self._lines: dict[str, list[_Line]] = {}
        for team in teams:
            lines, each = list(map(_Line, team.workers)), len(team.workers) / len(team.digests)
            for place, digest in enumerate(team.digests):
                own = lines[math.floor(place * each) : math.ceil((place + 1) * each)]
                self._lines[digest] = own if pin else lines

    def draw(
        self, digest: str, draws: Sequence[GenerationRequest], watcher: Watcher | None = None
    ) -> list["asyncio.Future[Completion]"]:
        """The draws go to one engine, to share their prompt. Cancelling a future frees its work.

        The draws' ids are replaced. `watcher` is given a draw's text as it grows.
        """
        line = min(self._lines[digest], key=lambda line: len(line.futures))
        return [line.put(digest, replace(draw, id=next(self._ids)), watcher) for draw in draws]

    def unfinished(self) -> int:
        """Draws that the engines had, when each was last heard from."""
        return sum(line.unfinished for line in {line for own in self._lines.values() for line in own})


class _Line:
    """The conversation with one worker, which lasts while there is work.

    A worker's successor is asked for every draw that has not come back.
    """

    def __init__(self, worker: Seat) -> None:
        self.futures: dict[int, asyncio.Future[Completion]] = {}
        self.unfinished = 0
        self._worker = worker
        self._asked: dict[int, tuple[str, GenerationRequest]] = {}
        self._new: list[tuple[str, GenerationRequest]] = []
        self._watchers: dict[int, Watcher] = {}
        self._task: asyncio.Task[None] | None = None

    def put(
        self, digest: str, draw: GenerationRequest, watcher: Watcher | None
    ) -> "asyncio.Future[Completion]":
        self.futures[draw.id] = asyncio.get_running_loop().create_future()
        self._asked[draw.id] = digest, draw
        self._new.append((digest, draw))
        if watcher:
            self._watchers[draw.id] = watcher
        if self._task is None or self._task.done():
            # In the caller's context, Ray would cancel everyone's calls along with the caller's request.
            self._task = asyncio.create_task(self._converse(), context=Context())
        return self.futures[draw.id]

    async def _converse(self) -> None:
        while self.futures:
            await asyncio.sleep(0.001)  # so that draws asked for together travel together
            new, self._new = self._new, []
            cancelled = [id_ for id_, future in self.futures.items() if future.cancelled()]
            self._settle(dict.fromkeys(cancelled))
            try:
                news = await self._worker.call("advance", new, cancelled, list(self._watchers), _SECONDS)
            except Replaced:
                self._new = list(self._asked.values())
                continue
            except Exception as error:  # whoever waits for a draw reports it
                self._new = []
                self._settle(dict.fromkeys(self.futures, error))
                return
            self.unfinished = news.unfinished
            if news.finished:
                self._worker.made_progress()
            for id_, text in news.texts.items():
                self._watchers[id_](text)
            self._settle(news.finished)

    def _settle(self, outcomes: Mapping[int, Completion | Exception | None]) -> None:
        for id_, outcome in outcomes.items():
            self._watchers.pop(id_, None)
            self._asked.pop(id_, None)
            future = self.futures.pop(id_, None)
            if future is None or future.cancelled():
                continue
            if isinstance(outcome, Exception):
                future.set_exception(outcome)
            elif outcome is not None:
                future.set_result(outcome)
