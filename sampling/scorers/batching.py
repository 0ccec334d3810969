"""What the scorers that are models share: loading, fitting text to the context, and batches by length."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from jinja2 import TemplateError
from safetensors import SafetensorError
from torch import Tensor

from sampling.models import ModelSource, compute_dtype
from sampling.records.errors import UsageError
from sampling.records.problem import Message
from sampling.scorers.protocol import Question, ScoreError

_log = logging.getLogger(__name__)

Encoded = dict[str, list[int]]  # `input_ids`, and anything else that has an entry for each token


class ModelScorer(ABC):
    architecture: Any  # the class whose `from_pretrained` loads the model
    batch_tokens = 8192

    def __init__(self, source: ModelSource, device: torch.device) -> None:
        self.name, self.tokenizer, self.shortened = source.name, source.tokenizer(), 0
        arguments = {"dtype": compute_dtype(device), "device_map": device, **source.args}
        try:
            model, loading = self.architecture.from_pretrained(
                self.name, **arguments, output_loading_info=True
            )
        except (OSError, SafetensorError, TypeError, ValueError) as error:
            raise UsageError(
                f"Cannot load the scorer {self.name}: {error}\nCheck its weights and its model arguments."
            ) from error
        if loading["missing_keys"]:
            raise UsageError(
                f"The scorer {self.name} has no weights for {min(loading['missing_keys'])}, so its scores "
                "would be random. Name a trained reward model."
            )
        self.model = model.eval()
        self.config = model.config.get_text_config()
        self.context = getattr(self.config, "max_position_embeddings", None) or math.inf
        if not self.tokenizer.chat_template:  # RoBERTa has two positions more than it can use
            self.context = min(self.context, self.tokenizer.model_max_length)

    @abstractmethod
    def encode(self, prompt: Question, completion: str) -> Encoded: ...

    @abstractmethod
    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        """Scores [B], from `attention_mask` and what `encode` gave, [B, T] and padded on the right."""

    @torch.inference_mode()
    def score(self, prompts: Sequence[Question], completions: Sequence[str]) -> list[float]:
        texts = []
        for index, (prompt, completion) in enumerate(zip(prompts, completions, strict=True)):
            try:
                texts.append(self._within_context(self.encode(prompt, completion)))
            except TemplateError as error:
                raise ScoreError(f"the chat template of {self.name} refused it: {error}", index) from error
            except (
                TypeError,
                UnicodeEncodeError,
            ) as error:  # `tokenizers` raises either for half a character
                raise ScoreError(
                    f"{self.name} cannot tokenise it. Is it valid Unicode? ({error})", index
                ) from error
        scores = [math.nan] * len(texts)
        for batch in _by_length([len(text["input_ids"]) for text in texts], self.batch_tokens):
            values = self.forward(self._padded([texts[index] for index in batch])).tolist()
            for index, value in zip(batch, values, strict=True):
                if not math.isfinite(value):
                    raise ScoreError(f"{self.name} gave it the score {value}. Check its weights.", index)
                scores[index] = value
        return scores

    def chat_ids(self, prompt: Question, reply: str | None) -> list[int]:
        """The chat under the scorer's own template, which ends with the reply or else invites one."""
        messages = [Message("user", prompt)] if isinstance(prompt, str) else list(prompt)
        if reply is not None:
            messages.append(Message("assistant", reply))
        text = self.tokenizer.apply_chat_template(
            [message.as_dict() for message in messages], tokenize=False, add_generation_prompt=reply is None
        )
        return self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

    def _within_context(self, text: Encoded) -> Encoded:
        """The middle goes, since the question is at one end and the answer at the other."""
        if len(text["input_ids"]) <= self.context:
            return text
        if not self.shortened:
            _log.warning(
                f"Some texts are longer than the {self.context:,} tokens that {self.name} can read. "
                "They are scored without their middle."
            )
        self.shortened += 1
        half = int(self.context) // 2
        return {name: values[:half] + values[half - int(self.context) :] for name, values in text.items()}

    def _padded(self, texts: list[Encoded]) -> dict[str, Tensor]:
        texts = [{**text, "attention_mask": [1] * len(text["input_ids"])} for text in texts]
        return {
            name: torch.nn.utils.rnn.pad_sequence(
                [torch.tensor(text[name]) for text in texts], batch_first=True
            ).to(self.model.device)
            for name in texts[0]
        }


def _by_length(lengths: Sequence[int], tokens: int) -> Iterator[list[int]]:
    """Batches of at most `tokens` with padding, or of one text, and never more than a fifth padding."""
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        if batch and (
            lengths[batch[0]] * (len(batch) + 1) > tokens or lengths[index] < 0.8 * lengths[batch[0]]
        ):
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch
