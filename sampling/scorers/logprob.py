"""A completion's mean log-probability per token, under a language model."""

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from sampling.scorers.batching import Encoded, ModelScorer
from sampling.scorers.protocol import Question, plain_question


class LogprobScorer(ModelScorer):
    """A prompt that is text is continued as it stands, and a chat goes through the model's template."""

    architecture = AutoModelForCausalLM
    batch_tokens = 1024  # each has a logit for the whole vocabulary

    def encode(self, prompt: Question, completion: str) -> Encoded:
        tokenizer = self.tokenizer
        if isinstance(prompt, str) or not tokenizer.chat_template:
            text = prompt if isinstance(prompt, str) else plain_question(prompt) + "\n"
            has_bos = tokenizer.bos_token is not None and text.startswith(tokenizer.bos_token)
            opening = tokenizer(text, add_special_tokens=not has_bos, verbose=False)["input_ids"]
        else:
            opening = self.chat_ids(prompt, None)
        reply = tokenizer(completion, add_special_tokens=False, verbose=False)["input_ids"]
        # A model that says nothing has said its EOS, and the first token needs one before it.
        opening, reply = opening or [tokenizer.eos_token_id], reply or [tokenizer.eos_token_id]
        return {"input_ids": opening + reply, "scored": [0] * len(opening) + [1] * len(reply)}

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        """Padding comes last, where a causal model needs no mask. A long text goes in pieces."""
        inputs, targets = batch["input_ids"][:, :-1], batch["input_ids"][:, 1:]
        in_pieces = inputs.shape[1] > self.batch_tokens
        cache, losses = dict[str, object](), []
        for piece, wanted in zip(
            *(ids.split(self.batch_tokens, 1) for ids in (inputs, targets)), strict=True
        ):
            output = self.model(piece, use_cache=in_pieces, **cache)
            cache = {name: output[name] for name in ("past_key_values", "cache_params") if name in output}
            logits = output.logits.float().flatten(0, 1)
            losses.append(torch.nn.functional.cross_entropy(logits, wanted.flatten(), reduction="none"))
        scored = batch["scored"][:, 1:]
        return -(torch.cat(losses).view_as(scored) * scored).sum(dim=1) / scored.sum(dim=1)
