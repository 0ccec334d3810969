"""A process reward model, in the convention of Qwen2.5-Math-PRM's model card."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn
from transformers import Qwen2Config, Qwen2Model, Qwen2PreTrainedModel

from sampling.models import ModelSource
from sampling.scorers.batching import Encoded, ModelScorer
from sampling.scorers.protocol import STEP_MARK, Aggregation, Question

_AGGREGATE: dict[str, Callable[[Tensor], Tensor]] = {
    "min": torch.min,
    "product": torch.prod,
    "last": lambda steps: steps[-1],
}


class Qwen2ForProcessRewardModel(Qwen2PreTrainedModel):
    """The published network, declared here so that none of the hub's code has to run."""

    _keys_to_ignore_on_load_unexpected = ("lm_head.weight",)

    def __init__(self, config: Qwen2Config) -> None:
        super().__init__(config)
        width = config.hidden_size
        self.model = Qwen2Model(config)
        self.score = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 2))
        self.post_init()

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """Logits [B, T, 2] for a wrong and a right step."""
        return self.score(self.model(input_ids, attention_mask, use_cache=False).last_hidden_state)


class ProcessScorer(ModelScorer):
    """Each paragraph is a step, closed by a mark at which the model gives the chance that it is right."""

    architecture = Qwen2ForProcessRewardModel

    def __init__(self, source: ModelSource, device: torch.device, aggregation: Aggregation) -> None:
        super().__init__(source, device)
        self._aggregate = _AGGREGATE[aggregation]
        self._mark = self.tokenizer.convert_tokens_to_ids(STEP_MARK)

    def encode(self, prompt: Question, completion: str) -> Encoded:
        if isinstance(prompt, str):
            prompt = _unmarked(prompt)
        else:
            prompt = [replace(message, content=_unmarked(message.content)) for message in prompt]
        steps = filter(None, map(str.strip, _unmarked(completion).replace("\r\n", "\n").split("\n\n")))
        return {"input_ids": self.chat_ids(prompt, STEP_MARK.join(steps) + STEP_MARK)}

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        # In double precision, because the product of a few hundred steps underflows a float.
        right = self.model(**batch).double().softmax(dim=-1)[..., 1]
        marks = ((batch["input_ids"] == self._mark) & batch["attention_mask"].bool()).to(right.device)
        return torch.stack([self._aggregate(row[marked]) for row, marked in zip(right, marks, strict=True)])


def _unmarked(text: str) -> str:
    """A text that spells the mark must not get to choose its own steps."""
    return text.replace(STEP_MARK, " ")
