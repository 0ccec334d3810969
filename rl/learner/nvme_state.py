"""The saved state of a learner that offloads to NVMe, which is in DeepSpeed's own format.

Such a learner's shards are not in memory, where `state.py` reads them. DeepSpeed's format loads only on
as many ranks, and at the same ZeRO stage, as saved it.
"""

from collections.abc import Iterable
from pathlib import Path, PurePath
from pickle import UnpicklingError

import torch
import torch.distributed as dist
from deepspeed import DeepSpeedEngine

from rl.learner.process_group import from_every_rank
from sampling.records.errors import UsageError

# DeepSpeed's name for the checkpoint, and so the subfolder that holds its files.
_TAG = "deepspeed"
# What DeepSpeed pickles besides the tensors and containers that torch knows to be safe.
_DEEPSPEED_CLASSES = {
    "deepspeed.runtime.fp16.loss_scaler.DynamicLossScaler",
    "deepspeed.runtime.fp16.loss_scaler.LossScaler",
    "deepspeed.runtime.zero.config.ZeroStageEnum",
    "deepspeed.utils.tensor_fragment.fragment_address",
}


def offloads_to_nvme(engine: DeepSpeedEngine) -> bool:
    """Return whether `train.deepspeed` has put the optimiser or the parameters on NVMe."""
    offloads = engine.zero_offload_optimizer(), engine.zero_offload_param()
    return any(offload is not None and offload.device == "nvme" for offload in offloads)


def save(engine: DeepSpeedEngine, folder: Path, has_frozen: bool) -> None:
    """Write this rank's files. Frozen parameters, such as the model under an adapter, are left out."""
    (folder / _TAG).mkdir(parents=True, exist_ok=True)
    engine.save_checkpoint(folder, tag=_TAG, save_latest=False, exclude_frozen_parameters=has_frozen)


def files_to_fetch(names: Iterable[str]) -> list[str]:
    """Return the files of a saved state that hold this rank's shards, or that belong to no rank."""
    names = [name for name in names if PurePath(name).parts[0] == _TAG]
    return [name for name in names if "zero_pp_rank_" not in name or _rank_marker(dist.get_rank()) in name]


def load(engine: DeepSpeedEngine, folder: Path, has_frozen: bool) -> None:
    """Load a state from this rank's `files_to_fetch`. If it is unsafe or of another layout, all raise."""
    from_every_rank(lambda: _refuse_pickled_code(folder))
    from_every_rank(lambda: _check_layout(engine, folder) if dist.get_rank() == 0 else None)
    # DeepSpeed wants the other ranks' optimiser files to exist, though it never opens them.
    marker = _rank_marker(dist.get_rank())
    for file in list(folder.glob(f"{_TAG}/*{marker}*optim_states.pt")):
        for rank in range(dist.get_world_size()):
            file.with_name(file.name.replace(marker, _rank_marker(rank))).touch()
    loaded_path, _ = engine.load_checkpoint(folder, tag=_TAG, load_module_strict=not has_frozen)
    if loaded_path is None:
        raise FileNotFoundError(f"DeepSpeed found no state in {folder}")


def _refuse_pickled_code(folder: Path) -> None:
    """Raise if a file would run code: DeepSpeed unpickles freely, and the run may be somebody else's."""
    for file in folder.glob(f"{_TAG}/*.pt"):
        if not file.stat().st_size:  # one of `load`'s placeholders
            continue
        try:
            names = set(torch.serialization.get_unsafe_globals_in_checkpoint(file))
        except (UnpicklingError, RuntimeError, ValueError) as error:
            raise UsageError(f"The saved state's {file.name} is damaged. Restore it from a copy.") from error
        if foreign := sorted(names - _DEEPSPEED_CLASSES):
            raise UsageError(
                f"The saved state's {file.name} would run {foreign[0]} as it loads, so it is not loaded. "
                "Start a new run from one of the checkpoints."
            )


def _check_layout(engine: DeepSpeedEngine, folder: Path) -> None:
    """Raise unless the state was saved by as many ranks, at the same ZeRO stage."""
    file = next(folder.glob(f"{_TAG}/*model_states.pt"), None)
    if file is None:
        raise UsageError(
            f"The saved state lacks its {_TAG}/*model_states.pt. Restore it from a copy or, if it was saved "
            "without offloading to NVMe, drop that from train.deepspeed."
        )
    saved = torch.load(file, map_location="cpu", mmap=True, weights_only=False)
    ranks, stage = saved["dp_world_size"], saved["ds_config"]["zero_optimization"]["stage"]
    if (ranks, stage) != (dist.get_world_size(), engine.zero_optimization_stage()):
        raise UsageError(
            "A run that offloads to NVMe resumes only as it was saved. "
            f"Set cluster.learners={ranks} and cluster.zero={stage}."
        )


def _rank_marker(rank: int) -> str:
    """Return the part of a file's name that says which rank's shard it holds."""
    return f"zero_pp_rank_{rank}_"
