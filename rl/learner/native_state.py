"""State in DeepSpeed's own format, which is bound to the number of ranks and the ZeRO stage that saved it.

Earlier versions saved every state so, and a learner that offloads to NVMe still does.
"""

from collections.abc import Iterable
from pathlib import Path, PurePath
from pickle import UnpicklingError

import torch
import torch.distributed as dist
from deepspeed import DeepSpeedEngine

from rl.learner.process_group import from_every_rank
from sampling.records.errors import UsageError

_TAG = "deepspeed"
# What DeepSpeed pickles besides the tensors and containers that torch knows to be safe.
_DEEPSPEED_CLASSES = {
    "deepspeed.runtime.fp16.loss_scaler.DynamicLossScaler",
    "deepspeed.runtime.fp16.loss_scaler.LossScaler",
    "deepspeed.runtime.zero.config.ZeroStageEnum",
    "deepspeed.utils.tensor_fragment.fragment_address",
}


def save(engine: DeepSpeedEngine, folder: Path, has_frozen: bool) -> None:
    (folder / _TAG).mkdir(parents=True, exist_ok=True)
    engine.save_checkpoint(folder, tag=_TAG, save_latest=False, exclude_frozen_parameters=has_frozen)


def files_to_fetch(names: Iterable[str]) -> list[str]:
    """This rank's shards, and what belongs to no rank."""
    native = [name for name in names if PurePath(name).parts[0] == _TAG]
    return [name for name in native if "zero_pp_rank_" not in name or _shard(dist.get_rank()) in name]


def is_in(folder: Path) -> bool:
    """Every rank must ask, as one that the saving run did not have may have fetched nothing."""
    return any(from_every_rank((folder / _TAG).is_dir))


def load(engine: DeepSpeedEngine, folder: Path, has_frozen: bool) -> None:
    from_every_rank(lambda: _refuse_code(folder))
    from_every_rank(lambda: _check_layout(engine, folder) if dist.get_rank() == 0 else None)
    # DeepSpeed wants the other ranks' optimiser files to exist, though it never opens them.
    for own in list(folder.glob(f"{_TAG}/*{_shard(dist.get_rank())}*optim_states.pt")):
        for rank in range(dist.get_world_size()):
            own.with_name(own.name.replace(_shard(dist.get_rank()), _shard(rank))).touch()
    if engine.load_checkpoint(folder, tag=_TAG, load_module_strict=not has_frozen)[0] is None:
        raise FileNotFoundError(f"DeepSpeed found no state in {folder}")


def _refuse_code(folder: Path) -> None:
    """DeepSpeed unpickles its files with no restriction, and the run may be somebody else's."""
    for file in folder.glob(f"{_TAG}/*.pt"):
        try:
            names = (
                set(torch.serialization.get_unsafe_globals_in_checkpoint(file))
                if file.stat().st_size
                else set()
            )
        except (UnpicklingError, RuntimeError, ValueError) as error:
            raise UsageError(f"The saved state's {file.name} is damaged. Restore it from a copy.") from error
        if foreign := sorted(names - _DEEPSPEED_CLASSES):
            raise UsageError(
                f"The saved state's {file.name} would run {foreign[0]} as it loads, so it is not loaded. "
                "Start a new run from one of the checkpoints."
            )


def _check_layout(engine: DeepSpeedEngine, folder: Path) -> None:
    file = next(folder.glob(f"{_TAG}/*model_states.pt"), None)
    if file is None:
        raise UsageError(f"The saved state lacks its {_TAG}/*model_states.pt. Restore it from a copy.")
    saved = torch.load(file, map_location="cpu", mmap=True, weights_only=False)
    ranks, stage = saved["dp_world_size"], saved["ds_config"]["zero_optimization"]["stage"]
    if (ranks, stage) != (dist.get_world_size(), engine.zero_optimization_stage()):
        raise UsageError(
            "The saved state is in DeepSpeed's own format, which loads only as it was saved. Resume once "
            f"with cluster.learners={ranks} and cluster.zero={stage}, and let the run save a checkpoint. "
            "After that both may change, unless train.deepspeed offloads to NVMe."
        )


def _shard(rank: int) -> str:
    return f"zero_pp_rank_{rank}_"
