"""Answering a multiple-choice problem with its likeliest option, as lm-evaluation-harness does.

The answer takes the form of a completion, so that it is graded, kept and reported like any other.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, islice
from os.path import commonprefix
from string import ascii_uppercase
from typing import TYPE_CHECKING

import numpy as np

from sampling.engines.protocol import Engine, complete
from sampling.records.errors import UsageError
from sampling.records.problem import Problem
from sampling.types import Completion, GenerationRequest, Option, Prompt, SamplingParams

if TYPE_CHECKING:
    from sampling.tokenizer import Tokenizer

ONCE = SamplingParams(samples=1, max_new_tokens=1, temperature=0)


def likelihood_prompt(
    problem: Problem, tokenizer: "Tokenizer", per_character: bool, room: int | None
) -> Prompt:
    """No chat template is used. A context loses its beginning, if an option would pass `room` tokens."""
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
    longest = max((np.concatenate([own.context, own.continuation]) for own in options), key=len)
    return Prompt(problem, text, longest, tuple(options))


def option_draws(prompt: Prompt, ids: Iterator[int]) -> list[GenerationRequest]:
    return [
        GenerationRequest(next(ids), own.context, 0, 0, ONCE, forced_tokens=own.continuation)
        for own in prompt.options
    ]


def likeliest(prompt: Prompt, scored: Sequence[Completion]) -> Completion:
    """Each option's score on a line, and then the best one's letter in a box. A tie goes to the first."""
    scores = [
        own.logprobs.sum(dtype=float) / option.divisor
        for own, option in zip(scored, prompt.options, strict=True)
    ]
    best = int(np.argmax(scores))
    lines = [*map("{}: {:.4f}".format, ascii_uppercase, scores), rf"\boxed{{{ascii_uppercase[best]}}}"]
    return replace(scored[best], text="\n".join(lines))


def choose_options(engine: Engine, prompts: Sequence[Prompt]) -> list[Completion]:
    """An answer to each prompt, from an idle engine."""
    ids = count()
    scored = iter(complete(engine, [draw for prompt in prompts for draw in option_draws(prompt, ids)]))
    return [likeliest(prompt, list(islice(scored, len(prompt.options)))) for prompt in prompts]
