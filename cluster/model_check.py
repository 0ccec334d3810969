"""Making sure that a model exists and can be trained, before any actor tries to load it."""

from pathlib import Path

from huggingface_hub import is_offline_mode, snapshot_download
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, PreTrainedConfig
from transformers.utils import (
    SAFE_WEIGHTS_INDEX_NAME,
    SAFE_WEIGHTS_NAME,
    WEIGHTS_INDEX_NAME,
    WEIGHTS_NAME,
    has_file,
)

from sampling.models import ModelSource
from sampling.records.errors import UsageError
from sampling.tokenizer import Tokenizer

_WEIGHT_FILES = (SAFE_WEIGHTS_NAME, SAFE_WEIGHTS_INDEX_NAME, WEIGHTS_NAME, WEIGHTS_INDEX_NAME)
_REMEDY = (
    "Set model to a hub name, such as HuggingFaceTB/SmolLM2-135M-Instruct, or to a folder with config.json, "
    "weights and a tokenizer. A gated model needs HF_TOKEN."
)


def check_model(model: ModelSource) -> tuple[PreTrainedConfig, Tokenizer]:
    folder = Path(model.name)
    if folder.is_absolute() and not (folder / "config.json").is_file():
        fault = "has no config.json" if folder.is_dir() else "is not a folder"
        raise UsageError(f"The model {folder} {fault}.\n{_REMEDY}")
    try:
        config, tokenizer = model.config(), Tokenizer(model)
        has_weights = any(
            has_file(model.name, file, revision=model.args.get("revision")) for file in _WEIGHT_FILES
        )
    except (OSError, ValueError, TypeError, ImportError) as error:
        raise UsageError(
            f"Cannot load the model {model.name}: {str(error).splitlines()[0]}\n{_REMEDY}"
        ) from error
    remote = "AutoModelForCausalLM" in getattr(config, "auto_map", {})
    decoder = not config.is_encoder_decoder and getattr(config, "is_decoder", True)
    if not (decoder and (remote or type(config) in MODEL_FOR_CAUSAL_LM_MAPPING)):
        raise UsageError(f"{model.name} ({config.model_type}) is not a causal language model.\n{_REMEDY}")
    if not has_weights:
        raise UsageError(f"The model {model.name} has no weights that transformers can load.\n{_REMEDY}")
    # For a folder with no tokenizer files, `transformers` makes up a tokenizer with no vocabulary.
    if not tokenizer.decode(tokenizer.encode(["a 1"], templated=True)[0].tolist()).count("1"):
        raise UsageError(f"The model {model.name} has no tokenizer.\n{_REMEDY}")
    return config, tokenizer


def download_weights(model: ModelSource) -> None:
    """Fetch a hub model here, where the user sees the progress, for actors that share this machine."""
    if not Path(model.name).is_dir() and not is_offline_mode():
        snapshot_download(
            model.name, revision=model.args.get("revision"), allow_patterns="model*.safetensors*"
        )
