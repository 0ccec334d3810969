"""A reward model that gives a whole reply one score."""

from torch import Tensor
from transformers import AutoModelForSequenceClassification

from sampling.scorers.batching import Encoded, ModelScorer
from sampling.scorers.protocol import Question, plain_question


class SequenceScorer(ModelScorer):
    """The model's logit or, where it has two labels, the log-odds of the second."""

    architecture = AutoModelForSequenceClassification

    def encode(self, prompt: Question, completion: str) -> Encoded:
        if self.tokenizer.chat_template:
            return {"input_ids": self.chat_ids(prompt, completion)}
        # In lists, since alone an empty completion would be taken for no second text at all.
        pair = self.tokenizer([plain_question(prompt)], [completion], verbose=False)
        return {name: values[0] for name, values in pair.items()}

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        # A decoder scores its last token that is not padding, and needs a padding id to take a batch.
        own = pad = getattr(self.config, "pad_token_id", None)
        token_ids, mask = batch["input_ids"], batch["attention_mask"]
        if pad is None or pad < 0:
            last = token_ids.gather(1, mask.sum(dim=1, keepdim=True) - 1).flatten().tolist()
            pad = min(set(range(len(last) + 1)) - set(last))
        self.config.pad_token_id = pad
        try:
            logits = self.model(**batch | {"input_ids": token_ids.masked_fill(mask == 0, pad)}).logits.float()
        finally:
            self.config.pad_token_id = own
        return logits[:, 0] if logits.shape[1] == 1 else logits[:, 1] - logits[:, 0]
