"""The only place where text becomes token ids, and token ids text."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from transformers import GenerationConfig

from sampling.models import ModelSource
from sampling.records.rollout import Completion, TokenIds


class Tokenizer:
    """A model's tokenizer, with every token that ends its replies."""

    def __init__(self, model: ModelSource) -> None:
        self.pretrained = model.tokenizer()
        stops = [
            self.pretrained.eos_token_id,
            getattr(model.config().get_text_config(), "eos_token_id", None),
        ]
        with suppress(OSError):  # a model need not have a generation_config.json
            generation = GenerationConfig.from_pretrained(model.name, revision=model.args.get("revision"))
            stops.append(generation.eos_token_id)
        self.stop_ids = frozenset(int(id_) for ids in stops if ids is not None for id_ in np.ravel(ids))

    def encode(self, texts: Sequence[str], *, templated: bool) -> list[TokenIds]:
        """Token ids for each text. A chat template writes its own BOS, so it must not get a second."""
        encoded = self.pretrained(list(texts), add_special_tokens=not templated, verbose=False)
        return [np.array(ids, dtype=np.int32) for ids in encoded["input_ids"]]

    def decode(self, token_ids: Sequence[int]) -> str:
        """Special tokens are kept, since `</think>` is one in some vocabularies."""
        return self.pretrained.decode(token_ids, clean_up_tokenization_spaces=False)

    def completion(self, token_ids: Sequence[int], logprobs: Sequence[float], truncated: bool) -> Completion:
        spoken = token_ids[:-1] if token_ids[-1] in self.stop_ids else token_ids
        return Completion(
            np.array(token_ids, dtype=np.int32),
            np.array(logprobs, dtype=np.float32),
            self.decode(spoken),
            truncated,
        )
