"""Making sure that a model can score, without loading its weights."""

from pathlib import Path
from typing import Literal

from transformers import MODEL_FOR_CAUSAL_LM_MAPPING
from transformers.utils import (
    SAFE_WEIGHTS_INDEX_NAME,
    SAFE_WEIGHTS_NAME,
    WEIGHTS_INDEX_NAME,
    WEIGHTS_NAME,
    has_file,
)

from sampling.models import ModelSource
from sampling.records.errors import UsageError
from sampling.scorers.protocol import STEP_MARK

_WEIGHT_FILES = (SAFE_WEIGHTS_NAME, SAFE_WEIGHTS_INDEX_NAME, WEIGHTS_NAME, WEIGHTS_INDEX_NAME)
_REMEDY = (
    "A scorer is a reward model's hub name or folder (with config.json, weights and a tokenizer), "
    "logprob, logprob:MODEL or file.py:function."
)


def checked_kind(source: ModelSource, logprob: bool) -> Literal["sequence", "process", "logprob"]:
    """What kind of scorer the model makes, going by the architecture that it was saved as."""
    name = source.name
    if Path(name).is_absolute() and not Path(name, "config.json").is_file():
        fault = "has no config.json" if Path(name).is_dir() else "is not a folder"
        raise UsageError(f"The scorer {name} {fault}.\n{_REMEDY}")
    try:
        config, tokenizer = source.config(), source.tokenizer()
        has_weights = any(
            has_file(name, file, revision=source.args.get("revision")) for file in _WEIGHT_FILES
        )
    except (OSError, ValueError, TypeError, ImportError) as error:
        raise UsageError(f"Cannot load the scorer {name}: {str(error).splitlines()[0]}\n{_REMEDY}") from error
    # For a folder with no tokenizer files, `transformers` makes up a tokenizer with no vocabulary.
    if not has_weights or "1" not in tokenizer.decode(tokenizer.encode("a 1")):
        raise UsageError(f"The scorer {name} has no {'tokenizer' if has_weights else 'weights'}.\n{_REMEDY}")

    saved_as = (config.architectures or [config.model_type])[0]
    own_code = getattr(config, "auto_map", {})
    generates = "AutoModelForCausalLM" in own_code or (
        type(config) in MODEL_FOR_CAUSAL_LM_MAPPING and saved_as.endswith(("ForCausalLM", "LMHeadModel"))
    )
    if logprob:
        if not generates:
            raise UsageError(f"{name} is a {saved_as}, and logprob needs a causal language model.")
        return "logprob"
    if saved_as == "Qwen2ForProcessRewardModel":
        if len(tokenizer.tokenize(STEP_MARK)) != 1 or not tokenizer.chat_template:
            raise UsageError(f"The tokenizer of {name} needs a chat template and the token {STEP_MARK}.")
        return "process"
    if not saved_as.endswith("ForSequenceClassification"):
        if "AutoModelForSequenceClassification" not in own_code:
            remedy = f"To score by its log-probabilities, give logprob:{name}." if generates else _REMEDY
            raise UsageError(f"{name} is a {saved_as}, not a reward model of a known kind.\n{remedy}")
        if not source.args.get("trust_remote_code"):
            raise UsageError(f"{name} runs code of its own. Allow it with model_args.trust_remote_code=true.")
    if config.num_labels > 2:
        raise UsageError(
            f"{name} has {config.num_labels} labels, and a reward model has 1 or 2. "
            "Turn them into one number in a file.py:function."
        )
    return "sequence"
