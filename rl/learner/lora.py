"""Training a LoRA adapter in place of the weights. All the learner's use of PEFT is in this file."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners import lora
from torch import Tensor
from transformers import PreTrainedModel

from rl.config import LoraSettings
from rl.learner.process_group import gathered
from sampling.records.errors import UsageError

_ADAPTER_NAME = "default"
# PEFT moves a wrapped layer's own weights under this name.
_BASE_LAYER = ".base_layer"


class LoraAdapter:
    """Adds a trainable LoRA adapter to `model`, in place, and freezes the rest of it.

    A new adapter's update is zero, so the model starts out as it was.
    """

    def __init__(self, model: PreTrainedModel, settings: LoraSettings, revision: str | None = None) -> None:
        targets = list(settings.targets) or "all-linear"
        config = LoraConfig(
            task_type="CAUSAL_LM", r=settings.rank, lora_alpha=settings.alpha, target_modules=targets
        )
        check_targets(model, settings, "train.lora.targets")
        torch.manual_seed(settings.seed)
        self._peft = get_peft_model(model, config, revision=revision, autocast_adapter_dtype=False).eval()
        self._layers = {
            name: module for name, module in model.named_modules() if isinstance(module, lora.LoraLayer)
        }
        if not all(isinstance(layer, lora.Linear) for layer in self._layers.values()):
            raise UsageError(
                "LoRA cannot be trained on this model's fused experts. Name its attention layers in "
                "lora.targets, as in [q_proj, k_proj, v_proj, o_proj]."
            )

    def disabled(self) -> AbstractContextManager[None]:
        """Return a context in which the model computes as it did without the adapter."""
        return self._peft.disable_adapter()

    def merged(self) -> Iterator[tuple[str, Tensor]]:
        """Yield the base model's `state_dict`, under its own names, with the adapter's update added.

        Each tensor is valid only until the next is yielded. Every rank must iterate to the end.
        """
        for name, tensor in self._peft.get_base_model().state_dict(keep_vars=True).items():
            base_name = name.replace(_BASE_LAYER, "")
            if layer := self._layers.get(name.removesuffix(f"{_BASE_LAYER}.weight")):
                with gathered(list(layer.parameters())), torch.no_grad():
                    tensor = tensor + layer.get_delta_weight(_ADAPTER_NAME)
                yield base_name, tensor
            elif ".lora_" not in name:
                with gathered([tensor]):
                    yield base_name, tensor.detach()

    def save(self, folder: Path | None) -> None:
        """Write the adapter in PEFT's format. Every rank must call this, and all but one pass None."""
        trained = {name: weight for name, weight in self._peft.named_parameters() if ".lora_" in name}
        with gathered(list(trained.values())):
            copies = {name: weight.detach().to("cpu", copy=True) for name, weight in trained.items()}
        if folder:
            self._peft.save_pretrained(str(folder), state_dict=copies, save_embedding_layers=False)
            (folder / "README.md").unlink(missing_ok=True)  # a blank model card


def check_targets(model: PreTrainedModel, settings: LoraSettings, key: str) -> None:
    """Raise `UsageError`, naming the recipe's `key`, if a target is not one of the model's linear layers."""
    modules = model.base_model.named_modules()
    linear_names = {name.rpartition(".")[2] for name, module in modules if _is_linear(module)}
    if unknown := [name for name in settings.targets if name not in linear_names]:
        raise UsageError(f"{key} has {unknown[0]}. Choose from {', '.join(sorted(linear_names))}.")


def _is_linear(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.nn.Linear) or type(module).__name__ == "Conv1D"  # GPT-2's linear layer
