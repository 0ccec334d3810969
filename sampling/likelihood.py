"""Answering a multiple-choice problem with its likeliest option, as lm-evaluation-harness does.

The answer takes the form of a completion, so that it is graded, kept and reported like any other.
"""

from collections.abc import Sequence
from dataclasses import replace
from os.path import commonprefix
from string import ascii_uppercase
from typing import TYPE_CHECKING

import numpy as np

from sampling.records.errors import UsageError
from sampling.records.problem import Problem
from sampling.types import Completion, GenerationRequest, Option, Prompt, SamplingParams

if TYPE_CHECKING:
    from sampling.tokenizer import Tokenizer

ONCE = SamplingParams(samples=1, max_new_tokens=1, temperature=0)


def likelihood_prompt(
    problem: Problem, tokenizer: "Tokenizer", per_character: bool, room: int | None
) -> Prompt:
    """Build the prompt, with no chat template. A context loses its beginning to fit in `room` tokens."""
    options = []
    for context, continuation in problem.options:
        # Split after tokenising, and with a trailing space on the continuation's side, as a model reads it.
        whole, start = tokenizer.encode([context + continuation, context.rstrip()], templated=False)
        rest = whole[len(start) :]
        if room:
            start = start[max(0, len(start) + len(rest) - room) :]
        if not len(start) or not len(rest):
            raise UsageError(
                f"Problem {problem.id} has an option that is empty, has nothing before it or fills the "
                "model's context. Mend or remove it."
            )
        options.append(Option(start, rest, max(1, len(continuation) - 1) if per_character else 1))
    shared = commonprefix([context for context, _ in problem.options])  # noqa: RUF071
    endings = ("".join(option)[len(shared) :] for option in problem.options)
    text = "\n".join([shared, *map("[{}]{}".format, ascii_uppercase, endings)])
    longest = max((np.concatenate([option.context, option.continuation]) for option in options), key=len)
    return Prompt(problem, text, longest, tuple(options))


def option_requests(prompt: Prompt) -> list[GenerationRequest]:
    """Return a request for the log-probabilities of each of the prompt's options, if it has any."""
    return [
        GenerationRequest(id_, option.context, 0, 0, ONCE, forced_tokens=option.continuation)
        for id_, option in enumerate(prompt.options)
    ]


def likeliest(prompt: Prompt, scored: Sequence[Completion]) -> Completion:
    """Return a reply with each option's score, and the best one's letter in a box. The first wins a tie."""
    scores = [
        completion.logprobs.sum(dtype=float) / option.divisor
        for completion, option in zip(scored, prompt.options, strict=True)
    ]
    best = int(np.argmax(scores))
    lines = [*map("{}: {:.4f}".format, ascii_uppercase, scores), rf"\boxed{{{ascii_uppercase[best]}}}"]
    return replace(scored[best], text="\n".join(lines))
