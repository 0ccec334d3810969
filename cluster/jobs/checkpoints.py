"""Saving checkpoints and training state. The loop waits only while each rank writes to its own disk."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeAlias

import ray
from ray.exceptions import RayError

from actors.learner_group import LearnerGroup
from cluster.jobs.run import Run
from cluster.recipes.training import CheckpointsConfig
from sampling.concurrency import gather_all, in_background
from sampling.run.directory import Part
from sampling.run.manifest import Checkpoint, FileRecords

# The SHA-256 of some weights, or the task that is still computing it.
Digest: TypeAlias = str | asyncio.Task[str]


async def resolve(digest: Digest) -> str:
    """Return the digest, once the learner has computed it."""
    return digest if isinstance(digest, str) else await asyncio.shield(digest)  # others may await it too


class CheckpointManager:
    """Brings saves from the learner's disks into the run directory, one at a time and in the background.

    Once a save's folders are in place, `commit` is awaited with its step and any checkpoint, to make it the
    one that the run goes on from.
    """

    def __init__(
        self,
        settings: CheckpointsConfig,
        learner: LearnerGroup,
        run: Run,
        commit: Callable[[int, Checkpoint | None], Awaitable[None]],
    ) -> None:
        self._settings, self._learner, self._run, self._commit = settings, learner, run, commit
        self._pending: asyncio.Task[None] | None = None
        self._saved_at = time.monotonic()
        self.latest_step = 0
        self._latest_digest: Digest = ""

    def state_is_due(self, step: int) -> bool:
        """Whether the training state should be saved at a step that has no checkpoint."""
        if every := self._settings.state_every:
            return step % every == 0
        return self._pending is None and time.monotonic() - self._saved_at > CheckpointsConfig.STATE_SECONDS

    def go_on_from(self, latest: Checkpoint) -> None:
        """Make `latest` the parent of the next checkpoint."""
        self.latest_step, self._latest_digest = latest.step, latest.digest

    async def save_state(self, step: int) -> None:
        """Save the training state, unless the run has it already."""
        await self.wait()
        if parts := self._unsaved_state(step):
            token, deliveries = await self._write(step, parts)
            self._pending = in_background(self._finish(step, token, deliveries, None))
        self._saved_at = time.monotonic()

    async def save_checkpoint(self, step: int, digest: Digest | None = None) -> Digest:
        """Save the weights with the state, and return their digest.

        Unless it is given, the ranks compute it once they have written, while the engines sample.
        """
        await self.wait()
        token, deliveries = await self._write(step, [*self._unsaved_state(step), "checkpoints"])
        self._saved_at = time.monotonic()
        digest = digest or await self._learner.start_digest()
        self._pending = in_background(self._finish(step, token, deliveries, (digest, self._latest_digest)))
        self.latest_step, self._latest_digest = step, digest
        return digest

    async def wait(self) -> None:
        """Wait for the save that is on its way, and raise what has gone wrong with it."""
        pending, self._pending = self._pending, None
        if pending:
            await pending

    async def raise_if_failed(self) -> None:
        """Raise what has gone wrong with a save so far, without waiting."""
        if self._pending and self._pending.done():
            await self.wait()

    def _unsaved_state(self, step: int) -> list[Part]:
        return [] if self._run.folder("state", step).exists() else ["state"]

    async def _write(self, step: int, parts: Sequence[Part]) -> tuple[str, list[ray.ObjectRef]]:
        """Have the ranks write the parts. Returns the save's token, and each rank's delivery."""
        token = f"-{secrets.token_hex(4)}"
        return token, await self._learner.save(step, parts, token)

    async def _finish(
        self,
        step: int,
        token: str,
        deliveries: Sequence[ray.ObjectRef],
        digests: tuple[Digest, Digest] | None,
    ) -> None:
        delivered = await gather_all(deliveries)
        checkpoint = None
        try:
            if digests:
                checkpoint = Checkpoint(step, *await gather_all(map(resolve, digests)))
        except RayError:  # the learner died while hashing. Its successor makes the checkpoint from the state.
            await self._store(step, token, delivered, None)
            raise
        await self._store(step, token, delivered, checkpoint)

    async def _store(
        self,
        step: int,
        token: str,
        delivered: Sequence[Mapping[Part, FileRecords]],
        checkpoint: Checkpoint | None,
    ) -> None:
        await asyncio.to_thread(self._publish, step, token, delivered, checkpoint)
        await self._commit(step, checkpoint)
        self._run.copy.upload()

    def _publish(
        self,
        step: int,
        token: str,
        delivered: Sequence[Mapping[Part, FileRecords]],
        checkpoint: Checkpoint | None,
    ) -> None:
        """Give each part its manifest, which lists all the ranks' files, and its final name."""
        for part in delivered[0]:
            files = {name: file for from_rank in delivered for name, file in from_rank[part].items()}
            if part == "state":
                self._run.publish(part, step, token, files=files)
            elif checkpoint:
                self._run.publish(
                    part, step, token, digest=checkpoint.digest, parent=checkpoint.parent, files=files
                )
