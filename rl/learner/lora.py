"""Training a LoRA adapter in place of the weights. All the learner's use of PEFT is in this file."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners import lora
from torch import Tensor
from transformers import PreTrainedModel

from rl.config import LoraSettings
from sampling.records.errors import UsageError

_NAME = "default"
_FROZEN = ".base_layer"


class Adapter:
    """It changes `model` in place. A new adapter adds nothing, so the model starts as it was."""

    def __init__(self, model: PreTrainedModel, settings: LoraSettings, revision: str | None = None) -> None:
        targets = list(settings.targets) or "all-linear"
        config = LoraConfig(
            task_type="CAUSAL_LM", r=settings.rank, lora_alpha=settings.alpha, target_modules=targets
        )
        check_targets(model, settings, "train.lora.targets")
        torch.manual_seed(settings.seed)
        self._peft = get_peft_model(model, config, revision=revision, autocast_adapter_dtype=False).eval()
        self._layers = {name: own for name, own in model.named_modules() if isinstance(own, lora.LoraLayer)}
        if not all(isinstance(layer, lora.Linear) for layer in self._layers.values()):
            raise UsageError(
                "LoRA cannot be trained on this model's fused experts. Name its attention layers in "
                "lora.targets, as in [q_proj, k_proj, v_proj, o_proj]."
            )

    def switched_off(self) -> AbstractContextManager[None]:
        return self._peft.disable_adapter()

    def merged(self) -> Iterator[tuple[str, Tensor]]:
        """The base model's `state_dict` with the adapter added, as `whole_weights` gives one."""
        for name, tensor in self._peft.get_base_model().state_dict(keep_vars=True).items():
            if layer := self._layers.get(name.removesuffix(f"{_FROZEN}.weight")):
                with _gathered(list(layer.parameters())), torch.no_grad():
                    tensor = tensor + layer.get_delta_weight(_NAME)
                yield name.replace(_FROZEN, ""), tensor
            elif ".lora_" not in name:
                with _gathered([tensor]):
                    yield name.replace(_FROZEN, ""), tensor.detach()

    def save(self, folder: Path | None) -> None:
        """As PEFT does. Every rank must call it, and one gives a folder."""
        trained = {name: own for name, own in self._peft.named_parameters() if ".lora_" in name}
        with _gathered(list(trained.values())):
            copies = {name: own.detach().to("cpu", copy=True) for name, own in trained.items()}
        if folder:
            self._peft.save_pretrained(str(folder), state_dict=copies, save_embedding_layers=False)
            (folder / "README.md").unlink(missing_ok=True)  # a blank model card


def check_targets(model: PreTrainedModel, settings: LoraSettings, key: str) -> None:
    linear = {n.rpartition(".")[2] for n, own in model.base_model.named_modules() if _is_linear(own)}
    if unknown := [name for name in settings.targets if name not in linear]:
        raise UsageError(f"{key} has {unknown[0]}. Choose from {', '.join(sorted(linear))}.")


def _gathered(tensors: list[Tensor]) -> AbstractContextManager[None]:
    """DeepSpeed is imported only if it has sharded them."""
    if not any(hasattr(own, "ds_id") for own in tensors):
        return nullcontext()
    from rl.learner.zero import gathered

    return gathered(tensors)


def _is_linear(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.nn.Linear) or type(module).__name__ == "Conv1D"
