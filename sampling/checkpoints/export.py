"""Turning a saved model of any format into a plain `transformers` model, in memory or in a folder."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import PreTrainedModel

from sampling.checkpoints.checks import check_models
from sampling.checkpoints.load import read_weights
from sampling.checkpoints.saved import SavedModel, refuse_banks
from sampling.engines.model_group import group_models
from sampling.models import ModelSource
from sampling.records.errors import UsageError


def load_plain(
    saved: SavedModel, model_args: Mapping[str, Any], dtype: torch.dtype | None = None
) -> tuple[PreTrainedModel, ModelSource]:
    """Return the model on the CPU with any adapter merged in, and the source of its config and tokenizer.

    Without `dtype`, it is in the precision that its config names.
    """
    [group] = group_models([saved], model_args)
    model = group.source.load(dtype or group.source.config().dtype or torch.float32)
    model.load_state_dict(dict(read_weights(saved, saved.location, model.dtype, model_args)))
    return model, group.source


def export_model(saved: SavedModel, model_args: Mapping[str, Any], out: Path) -> None:
    """Check the model, and write it with its tokenizer to the folder `out`, which is then whole or absent."""
    refuse_banks([saved])
    check_models([saved], model_args)
    model, source = load_plain(saved, model_args)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=out.parent, prefix=f".{out.name}.") as staging:
            source.save(model, model.state_dict(), Path(staging, "model"))
            Path(staging, "model").replace(out)
    except OSError as error:
        raise UsageError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from error
