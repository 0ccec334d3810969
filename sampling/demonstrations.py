"""Replies to imitate, as tokens. They bypass the chat template, which may strip their reasoning."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
from jinja2 import TemplateError

from sampling.prompts import PromptStyle, build_prompts
from sampling.records.errors import UsageError
from sampling.records.problem import Problem
from sampling.run.example import Example
from sampling.tokenizer import Tokenizer
from sampling.types import Completion, Prompt, TrajectoryGroup


def demonstrations(
    replies: Iterable[tuple[Prompt, str]], style: PromptStyle, tokenizer: Tokenizer
) -> list[TrajectoryGroup]:
    """A rollout of one completion for each reply, ending with the token that ends a turn."""
    pairs, stop = list(replies), _end_of_turn(style, tokenizer)
    texts = [prompt.reply_format.target(prompt.text, reply) for prompt, reply in pairs]
    encoded: Sequence[np.ndarray] = tokenizer.encode(texts, templated=True) if texts else []
    rollouts = []
    for (prompt, _), text, token_ids in zip(pairs, texts, encoded, strict=True):
        if not len(token_ids) or token_ids[-1] not in tokenizer.stop_ids:
            token_ids = np.append(token_ids, np.int32(stop))
        completion = Completion(token_ids, np.zeros(len(token_ids), dtype=np.float32), text, False)
        rollouts.append(TrajectoryGroup.single_turn(prompt, (completion,)))
    return rollouts


def worked(examples: Sequence[Example], style: PromptStyle, tokenizer: Tokenizer) -> list[TrajectoryGroup]:
    prompts = build_prompts(
        [Problem("", own.prompt, own.reply, "exact", "") for own in examples], style, tokenizer
    )
    return demonstrations(zip(prompts, (own.reply for own in examples), strict=True), style, tokenizer)


def _end_of_turn(style: PromptStyle, tokenizer: Tokenizer) -> int:
    pretrained, own = tokenizer.pretrained, style.chat_template == "auto"
    if template := pretrained.chat_template if own else style.chat_template:
        chat = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "REPLY"}]
        with suppress(TemplateError, StopIteration):
            text = pretrained.apply_chat_template(
                chat, chat_template=None if own else template, tokenize=False
            )
            [after] = tokenizer.encode([text.rpartition("REPLY")[2]], templated=True)
            return next(int(id_) for id_ in after if id_ in tokenizer.stop_ids)
    if not tokenizer.stop_ids:
        raise UsageError("The model has no stop token to end a reply with. Set model_args.eos_token_id.")
    return min(tokenizer.stop_ids) if pretrained.eos_token_id is None else pretrained.eos_token_id
