"""Saving a taught run's checkpoints and state, and going back to the last of them."""

import time
from collections.abc import Sequence
from contextlib import suppress

from actors.supervisor import Seat
from cluster.recipes.schema import Checkpoints
from sampling.run.checkpoint import Checkpoint
from sampling.run.directory import Part, RunDirectory
from sampling.run.manifest import read_manifest
from sampling.run.remote.copy import WorkingCopy


class Saves:
    def __init__(self, settings: Checkpoints, learner: Seat, copy: WorkingCopy) -> None:
        self._settings, self._learner, self._copy = settings, learner, copy
        self._run, self._saved_at = RunDirectory(copy.path), time.monotonic()

    async def go_back(self) -> None:
        run = self._run
        run.rewind()
        step = run.saved_step()
        run.keep_metrics(lambda line: step > 0 and line["step"] <= step, "panel-losses")
        run.drop_samples(lambda _, own: own > step)
        if step:
            await self._learner.call("restore", step)
        *_, trainable = await self._learner.call("describe")
        run.update_info(
            lineage=[own for own in self._run.lineage() if own["step"] <= step], trainable=trainable
        )

    def latest(self) -> Checkpoint | None:
        """It counts even if its folder has been deleted."""
        last = next(reversed(self._run.lineage()), None)
        return None if last is None else Checkpoint(last["step"], last["digest"], last["parent"])

    def state_is_due(self, step: int) -> bool:
        every = self._settings.state_every
        return step % every == 0 if every else time.monotonic() - self._saved_at > Checkpoints.STATE_SECONDS

    async def state(self, step: int) -> None:
        await self._publish(step, ["state"])
        self._commit(step)

    async def checkpoint(self, step: int, parent: Checkpoint) -> Checkpoint:
        digest, experts, trainable = await self._learner.call("describe")
        await self._publish(step, ["state", "checkpoints"], digest=digest, parent=parent.digest)
        self._share_files(step, parent.step)
        made = {"step": step, "digest": digest, "parent": parent.digest, "trainable": trainable}
        adapters = {expert.adapter: expert.digest for expert in experts}
        self._run.update_info(lineage=[*self._run.lineage(), made | {"adapters": adapters}])
        self._commit(step)
        for old in self._run.checkpoints()[: -self._settings.keep] if self._settings.keep else ():
            self._run.discard("checkpoints", old.step)
        return Checkpoint(step, digest, parent.digest)

    async def _publish(self, step: int, parts: Sequence[Part], **manifest: str) -> None:
        token, files = await self._learner.call("save", step, parts)
        for part in parts:
            self._run.publish(
                part, step, token, **(manifest if part == "checkpoints" else {}), files=files[part]
            )

    def _commit(self, step: int) -> None:
        self._run.commit(step)
        self._copy.upload()
        self._learner.made_progress()
        self._saved_at = time.monotonic()

    def _share_files(self, step: int, earlier: int) -> None:
        """Idle adapters take no more room, where the disk has hard links."""
        if self._copy.url:
            return
        new, old = (self._run.folder("checkpoints", own) for own in (step, earlier))
        had = read_manifest(old).get("files", {})
        for name, described in read_manifest(new)["files"].items():
            if name.endswith(".safetensors") and had.get(name) == described:
                with suppress(OSError):
                    (link := new / ".link.partial").hardlink_to(old / name)
                    link.replace(new / name)
