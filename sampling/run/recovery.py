"""Bringing a run.json that is older than the run's saves up to date, so that resuming does not delete them.

It is older after a kill between a save and its record, and where it came back from a backup, a cache or a
copy that was made while the run went on.
"""

import json
import logging
from typing import Any

from sampling.routing.router import ROUTER_FILE
from sampling.run.directory import RunDirectory
from sampling.run.guard_log import GuardLog
from sampling.run.manifest import check_files, read_manifest

_log = logging.getLogger(__name__)


def catch_up(run: RunDirectory, is_local: bool) -> None:
    """Record the newest save as the one to resume from. Nothing is deleted. The caller holds the run's lock.

    Unless the run `is_local`, the folder is the working copy of a URL, and has only its saves' manifests.
    """
    info, recorded = run.info() or {}, run.saved_step()
    newest = max([run.last_step(), *run.state_steps()])
    if newest <= recorded or not _is_valid_save(run, newest, is_local):
        return
    if is_local:
        state = run.folder("state", newest)
        check_files(state, read_manifest(state).get("files", {}), state)
    changes: dict[str, Any] = {"step": run.last_step(), "state_step": newest}
    if "base_digest" not in info and (checkpoints := run.checkpoints()) and checkpoints[0].parent:
        changes["base_digest"] = checkpoints[0].parent
    if info.get("kind") == "teach":
        changes["lineage"] = _whole_lineage(run)
    run.update_info(**changes, rollbacks=GuardLog(run).rollbacks())
    _log.info(
        "run.json says step %d, but the run has saved step %d, and goes on from there.", recorded, newest
    )


def _is_valid_save(run: RunDirectory, newest: int, is_local: bool) -> bool:
    """Return whether the save of step `newest` was finished, and was not abandoned by a rollback."""
    guard, recorded = GuardLog(run), run.saved_step()
    checks = guard.checks()
    just_rolled_back = bool(checks) and checks[-1].action == "rollback"
    if just_rolled_back and guard.unfinished_rollback():
        return False
    if recorded and not run.folder("state", recorded).is_dir():  # only a later commit removes it
        return True
    if not is_local:  # a state is uploaded before its checkpoints, and what was abandoned is removed last
        return run.last_step() == newest and not guard.rollbacks()
    if run.last_step() > recorded:
        return True
    # Only a state is newer. `train` makes the checkpoint that it lacks, and `teach` does not.
    return not just_rolled_back and (run.info() or {}).get("kind") != "teach"


def _whole_lineage(run: RunDirectory) -> list[dict[str, Any]]:
    """Return a taught run's lineage, with the checkpoints that run.json does not know."""
    lineage = run.lineage()
    known_steps = {entry["step"] for entry in lineage}
    trainable = (run.info() or {}).get("trainable", 0)
    for checkpoint in run.checkpoints():
        if checkpoint.step not in known_steps:
            router = run.folder("checkpoints", checkpoint.step) / ROUTER_FILE
            adapters = json.loads(router.read_bytes())["adapters"] if router.exists() else {}
            lineage.append(vars(checkpoint) | {"trainable": trainable, "adapters": adapters})
    return lineage
