"""Finding a model on the Hugging Face Hub, or in its cache when the Hub is out of reach."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from huggingface_hub import hf_hub_download, is_offline_mode, resolve_revision, snapshot_download
from huggingface_hub.errors import EntryNotFoundError, HFValidationError, RevisionResolutionError
from huggingface_hub.utils import validate_repo_id

from sampling.checkpoints.files import ADAPTER_CONFIG, TOKENIZER_FILES
from sampling.checkpoints.folders import plain_folder
from sampling.checkpoints.saved import SavedModel
from sampling.records.errors import UsageError


def is_hub_name(name: str) -> bool:
    try:
        validate_repo_id(name.partition("@")[0])
    except HFValidationError:
        return False
    return True


def hub_model(name: str, revision: str | None = None) -> SavedModel:
    """`name` may end in `@REVISION`. An adapter is small, so it is downloaded and becomes a folder."""
    repository, _, own_revision = name.partition("@")
    try:
        wanted = own_revision or revision
        commit = resolve_revision(repository, revision=wanted, local_files_only=is_offline_mode()).resolved
        with suppress(EntryNotFoundError):
            folder = Path(hf_hub_download(repository, ADAPTER_CONFIG, revision=commit)).parent
            with suppress(EntryNotFoundError):  # offline, the cache may hold enough without holding it all
                patterns = ["adapter_model.*", *TOKENIZER_FILES]
                snapshot_download(repository, revision=commit, allow_patterns=patterns)
            return replace(plain_folder(folder), name=name)
    except RevisionResolutionError as error:
        raise UsageError(
            f"{name} is neither a folder nor a model in the Hub's cache, and the Hub is out of reach."
        ) from error
    except OSError as error:
        raise UsageError(
            f"{name} is neither a folder nor a model on the Hub. A gated or private model needs HF_TOKEN."
        ) from error
    return SavedModel(name, 1, repository, "transformers", repository, repository, revision=commit)
