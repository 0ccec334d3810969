"""Making sure that a model exists and can be trained, before any actor tries to load it."""

import inspect
from difflib import get_close_matches
from pathlib import Path

import sampling.libraries

from huggingface_hub import hf_hub_download, is_offline_mode, resolve_revision, snapshot_download
from safetensors import SafetensorError, safe_open
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, PreTrainedConfig, PreTrainedModel
from transformers.utils import (
    SAFE_WEIGHTS_INDEX_NAME,
    SAFE_WEIGHTS_NAME,
    WEIGHTS_INDEX_NAME,
    WEIGHTS_NAME,
    has_file,
)

from cluster.recipes.schema import Recipe
from sampling.models import ModelSource
from sampling.records.errors import UsageError
from sampling.records.remote.folder import is_url
from sampling.sources.remote import fetch_verified, outline
from sampling.sources.steps import saved_in
from sampling.tokenizer import Tokenizer

_WEIGHT_FILES = (SAFE_WEIGHTS_NAME, SAFE_WEIGHTS_INDEX_NAME, WEIGHTS_NAME, WEIGHTS_INDEX_NAME)
# Those that `from_pretrained` takes without naming them in its signature.
_LOADING_ARGUMENTS = (
    "attn_implementation",
    "experts_implementation",
    "key_mapping",
    "rope_theta",
    "trust_remote_code",
    "use_kernels",
)
_REMEDY = (
    "Set model to a hub name, such as HuggingFaceTB/SmolLM2-135M-Instruct, or to a folder with config.json, "
    "weights and a tokenizer. A gated model needs HF_TOKEN."
)


def starting_model(recipe: Recipe, weights: bool = True) -> ModelSource:
    """One at a URL is downloaded to this node, or else only its settings are."""
    if not is_url(recipe.model):
        return ModelSource(recipe.model, recipe.model_args)
    folder = outline(recipe.model)
    if weights and (folder / "config.json").is_file():
        fetch_verified(saved_in(folder))
    return ModelSource(str(folder), recipe.model_args, copy_of=recipe.model)


def check_model(model: ModelSource) -> tuple[PreTrainedConfig, Tokenizer]:
    folder = Path(model.name)
    if (folder / "adapter_config.json").is_file() or (folder / "run.json").is_file():
        raise UsageError(
            f"The model {folder} is an adapter or a run, not a whole model. Give what this writes: "
            f"retainrl export {folder} --out DIR"
        )
    if folder.is_absolute() and not (folder / "config.json").is_file():
        fault = "has no config.json" if folder.is_dir() else "is not a folder"
        raise UsageError(f"The model {folder} {fault}.\n{_REMEDY}")
    try:
        config, tokenizer = model.config(), Tokenizer(model)
        has_weights = not model.has_weights or any(
            has_file(model.name, file, revision=model.args.get("revision")) for file in _WEIGHT_FILES
        )
    except (OSError, ValueError, TypeError, ImportError) as error:
        raise UsageError(
            f"Cannot load the model {model.name}: {str(error).splitlines()[0]}\n{_REMEDY}"
        ) from error
    remote = "AutoModelForCausalLM" in getattr(config, "auto_map", {})
    # BERT can be built as a causal model, and GPT-NeoX is one though its `is_decoder` is false.
    saved_as_causal = any(name.endswith("ForCausalLM") for name in config.architectures or ())
    decoder = saved_as_causal or (not config.is_encoder_decoder and getattr(config, "is_decoder", True))
    if not (decoder and (remote or type(config) in MODEL_FOR_CAUSAL_LM_MAPPING)):
        raise UsageError(f"{model.name} ({config.model_type}) is not a causal language model.\n{_REMEDY}")
    if not has_weights:
        raise UsageError(f"The model {model.name} has no weights that transformers can load.\n{_REMEDY}")
    # For a folder with no tokenizer files, `transformers` makes up a tokenizer with no vocabulary.
    if not tokenizer.decode(tokenizer.encode(["a 1"], templated=True)[0].tolist()).count("1"):
        raise UsageError(f"The model {model.name} has no tokenizer.\n{_REMEDY}")
    _check_arguments(model, config)
    for file in folder.glob("*.safetensors"):
        try:
            safe_open(file, framework="pt")
        except SafetensorError as error:
            raise UsageError(
                f"{file} is cut short, or is only a Git LFS pointer. Download it again."
            ) from error
    return config, tokenizer


def _check_arguments(model: ModelSource, config: PreTrainedConfig) -> None:
    if model.args.keys() & {"dtype", "torch_dtype"}:
        raise UsageError("Remove the dtype from model_args: it is bf16 on GPUs and fp32 on CPUs.")
    known = [
        *_LOADING_ARGUMENTS,
        *inspect.signature(PreTrainedModel.from_pretrained).parameters,
        *vars(config),
    ]
    for key in model.args:
        if key not in known and not hasattr(config, key):
            nearest = "".join(f" Did you mean {match}?" for match in get_close_matches(key, known, n=1))
            raise UsageError(f"model_args.{key} is not a setting of this model, or of loading one.{nearest}")
    try:
        model.skeleton()
    except (ImportError, KeyError, TypeError, ValueError) as error:
        raise UsageError(
            f"Cannot build {model.name}: {error}\nCheck model_args and its config.json."
        ) from error


def download_weights(model: ModelSource) -> None:
    """Fetch a hub model here, where the user sees the progress, for actors that share this machine."""
    if Path(model.name).is_dir() or is_offline_mode():
        return
    revision = resolve_revision(model.name, revision=model.args.get("revision")).resolved
    if has_file(model.name, SAFE_WEIGHTS_NAME, revision=revision):
        # By name: `snapshot_download` silently fetches nothing from a mirror that does not list its files.
        hf_hub_download(model.name, SAFE_WEIGHTS_NAME, revision=revision)
    else:
        snapshot_download(model.name, revision=revision, allow_patterns="model*.safetensors*")
