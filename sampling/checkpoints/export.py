"""Loading or writing any saved model as a plain one."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import PreTrainedModel

from sampling.checkpoints.checks import check_models
from sampling.checkpoints.saved import SavedModel, refuse_banks
from sampling.checkpoints.weights import read_weights
from sampling.engines.scheduler import group_models
from sampling.models import ModelSource
from sampling.records.errors import UsageError


def load_plain(
    saved: SavedModel, model_args: Mapping[str, Any], dtype: torch.dtype | None = None
) -> tuple[PreTrainedModel, ModelSource]:
    """By default in the precision that its configuration names."""
    [kin] = group_models([saved], model_args)
    model = kin.source.load(dtype or kin.source.config().dtype or torch.float32)
    model.load_state_dict(dict(read_weights(saved, saved.location, model.dtype, model_args)))
    return model, kin.source


def export_model(saved: SavedModel, model_args: Mapping[str, Any], out: Path) -> None:
    """`out` is either whole or absent."""
    refuse_banks([saved])
    check_models([saved], model_args)
    model, source = load_plain(saved, model_args)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=out.parent, prefix=f".{out.name}.") as scratch:
            source.save(model, model.state_dict(), Path(scratch, "model"))
            Path(scratch, "model").replace(out)
    except OSError as error:
        raise UsageError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from error
