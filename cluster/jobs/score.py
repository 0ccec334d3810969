"""Filling the `score` column of samples that already exist.

The rows are streamed three times: to check them before a model loads, to score them, and to write them.
Only a digest and a score for each distinct text stay in memory.
"""

import hashlib
import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from benchmarks.data.columns import snake_case
from benchmarks.data.rows import Row
from benchmarks.data.writers import check_writable
from cluster.jobs.progress import counting
from cluster.jobs.scored_samples import SampleRows
from rewards.reasoning import stored_reply
from sampling.records.errors import UsageError
from sampling.records.problem import Message
from sampling.run.outputs import Outputs
from sampling.scorers.protocol import Question, ScoreError, Scorer
from sampling.scorers.spec import ScorerSpec

_log = logging.getLogger(__name__)

_TEXTS_AT_ONCE = 256


@dataclass(frozen=True)
class _Text:
    place: str
    prompt: Question
    completion: str

    def digest(self) -> bytes:
        return hashlib.blake2b(repr((self.prompt, self.completion)).encode(), digest_size=16).digest()


def score_samples(source: str, spec: ScorerSpec, out: Path) -> str:
    """Write the samples to `out` with their scores, and say what was done."""
    check_writable(out)
    samples = SampleRows.open(source, out)
    with Outputs("score", [out], samples.files).writing() as staging:
        rows, distinct, shortened = _write_scored(samples, spec, staging / out.name)
    summary = f"Wrote {rows:,} rows to {out}, scoring {distinct:,} distinct texts."
    if shortened:
        summary += f" {shortened:,} were too long for the scorer, and were scored without their middle."
    return summary


def _write_scored(samples: SampleRows, spec: ScorerSpec, out: Path) -> tuple[int, int, int]:
    """Return the numbers of rows, of distinct texts, and of texts that were too long for the scorer."""

    def texts() -> Iterator[_Text]:
        return (_text(row, spec) for row in samples.rows())

    digests, unasked = [], 0
    for text in texts():
        digests.append(text.digest())
        unasked += not text.prompt
    if unasked:
        _log.warning(f"{unasked:,} rows have no question or prompt, so the scorer gets an empty one.")
    _log.info("Loading the scorer…")
    scorer, distinct = spec.start(), len(set(digests))
    scores = _score_each_once(texts(), scorer, distinct)
    samples.write(map(scores.__getitem__, digests), out)
    return len(digests), distinct, scorer.shortened


def model_arguments(overrides: Sequence[str]) -> dict[str, Any]:
    """The values of `model_args.KEY=VALUE`, the only recipe keys that bear on a scorer."""
    arguments = {}
    for override in overrides:
        key, equals, value = override.partition("=")
        if not (equals and key.startswith("model_args.")):
            raise UsageError(f"score takes one SAMPLES and then model_args.KEY=VALUE, and not {override!r}.")
        try:
            arguments[key.removeprefix("model_args.")] = YAML(typ="safe", pure=True).load(value)
        except YAMLError as error:
            raise UsageError(f"The value of {key} is not valid YAML. Put it in single quotes.") from error
    return arguments


def _score_each_once(texts: Iterable[_Text], scorer: Scorer, total: int) -> dict[bytes, float]:
    scores: dict[bytes, float] = {}
    fresh = ((digest, text) for text in texts if (digest := text.digest()) not in scores)
    with counting("texts", total) as advance:
        while chunk := dict(islice(fresh, _TEXTS_AT_ONCE)):
            batch = list(chunk.values())
            try:
                values = scorer.score([text.prompt for text in batch], [text.completion for text in batch])
            except ScoreError as error:
                raise UsageError(f"{batch[error.index].place}: {error}") from error
            scores.update(zip(chunk, values, strict=True))
            advance(len(batch))
    return scores


def _text(row: Row, spec: ScorerSpec) -> _Text:
    values = {snake_case(heading): value for heading, value in row.values.items()}
    # A table cannot tell an empty completion from a missing one.
    completion = values.get("completion", ...)
    if completion is None and row.separator:
        completion = ""
    if not isinstance(completion, str):
        raise UsageError(f"{row.place}: there is no completion to score. Give each row one, as text.")
    # A language model continues the prompt as it was rendered. Other scorers should see no chat markup.
    columns = ("prompt", "question") if spec.logprob else ("question", "prompt")
    if not spec.logprob:
        completion = stored_reply(values, completion, for_functions=True)
    asked = next(filter(None, map(values.get, columns)), "" if spec.function else None)
    if (prompt := _question(asked)) is None:
        raise UsageError(
            f"{row.place}: a model cannot score a completion without its question. "
            "Give each row a question or a prompt, as text or as chat messages."
        )
    return _Text(row.place, prompt, completion)


def _question(value: Any) -> Question | None:
    """Chat messages, which a cell holds as JSON, or else text."""
    turns = value
    if isinstance(value, str) and value.startswith("["):
        with suppress(ValueError, RecursionError):
            turns = json.loads(value)
    if turns and isinstance(turns, list) and all(isinstance(turn, dict) for turn in turns):
        messages = tuple(Message(turn.get("role"), turn.get("content")) for turn in turns)
        if all(isinstance(message.role, str) and isinstance(message.content, str) for message in messages):
            return messages
    return value if isinstance(value, str) else None
