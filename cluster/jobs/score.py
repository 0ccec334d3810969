"""The `score` command: filling the `score` column of samples that already exist.

The rows are streamed three times: to check them before a model loads, to score them, and to write them.
Only a digest and a score for each distinct text stay in memory.
"""

import hashlib
import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from ruamel.yaml import YAML, YAMLError

from benchmarks.data.cells import CellError
from benchmarks.data.columns import snake_case
from benchmarks.data.rows import Row, is_saved_set, iter_rows
from benchmarks.data.samples.runs import local_copy
from benchmarks.data.samples.tools import find_tool_layout
from benchmarks.data.writers import check_writable, write_rows
from cluster.jobs.outputs import local_output
from cluster.jobs.progress import counting
from rewards.reasoning import stored_reply
from sampling.records.errors import UsageError
from sampling.records.problem import Message
from sampling.run.files import whole_file
from sampling.run.outputs import Outputs
from sampling.scorers.protocol import Question, ScoreError, Scorer
from sampling.scorers.spec import ScorerSpec

_log = logging.getLogger(__name__)

_TEXTS_AT_ONCE = 256
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class _ScorerInput:
    """What the scorer sees of one row. `place` names the row in messages."""

    place: str
    prompt: Question
    completion: str

    def digest(self) -> bytes:
        """Return a hash of the prompt and the completion, by which equal inputs are scored only once."""
        return hashlib.blake2b(repr((self.prompt, self.completion)).encode(), digest_size=16).digest()


@dataclass(frozen=True)
class _SampleFiles:
    """The files of samples to score, which are streamed and then copied with nothing changed but `score`."""

    files: list[str]

    @classmethod
    def open(cls, source: str, out: Path) -> "_SampleFiles":
        """Find the files of a run, an eval directory or a single file. `out` may not be among them."""
        if source.startswith(("http://", "https://")):  # a web server lists no folders
            return cls([source])
        folder = local_copy(source)
        if not folder.is_dir() or is_saved_set(folder):
            return cls([str(folder)])
        files = sorted(folder.glob("samples/*.parquet")) or sorted(folder.glob("*.parquet"))
        if not files:
            raise UsageError(f"{source} holds no samples. Give a run or eval directory, or a samples file.")
        if out.resolve().parent == files[0].resolve().parent:
            raise UsageError(
                f"In {out.parent}, every sample would then be there twice. Choose another --out."
            )
        return cls(list(map(str, files)))

    def rows(self) -> Iterator[Row]:
        """Yield one row for each sample. Another tool's row may hold several, and is split up."""
        for file in self.files:
            rows = iter_rows(file)
            first, layout = next(rows), None
            if "completion" not in map(snake_case, first.values):
                layout = find_tool_layout(first.values, Path(file), metric=None, regrade=False)
            for row in chain([first], rows):
                place = f"{file}, {row.place}"
                try:
                    samples = list(layout.samples(row.values)) if layout else [row.values]
                except CellError as error:
                    raise UsageError(f"{place}: {error}") from error
                yield from (Row(place, values, row.separator) for values in samples)

    def write(self, scores: Iterator[float], out: Path) -> None:
        """Write every row to `out`, each with the next of `scores`."""
        if out.suffix.lower() != ".parquet" or not all(map(_is_samples_parquet, self.files)):
            write_rows(({**row.values, _score_heading(row.values): next(scores)} for row in self.rows()), out)
            return
        try:
            with whole_file(out) as file:
                self._copy_parquet(scores, file)
        except OSError as error:
            raise UsageError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from error

    def _copy_parquet(self, scores: Iterator[float], file: IO[bytes]) -> None:
        """Copy through Arrow, which keeps each column's type even where it holds only nulls."""
        fields = {field.name: field for name in self.files for field in pq.read_schema(name)}
        score = _score_heading(fields)
        schema = pa.schema((fields | {score: pa.field(score, pa.float64())}).values())
        with pq.ParquetWriter(file, schema, compression="zstd", write_page_checksum=True) as writer:
            for name in self.files:
                reader = pq.ParquetFile(name, buffer_size=2**20, pre_buffer=False)
                for batch in reader.iter_batches(_ROWS_AT_ONCE):
                    columns = dict(zip(batch.column_names, batch.columns, strict=True))
                    columns[score] = pa.array(list(islice(scores, len(batch))), pa.float64())
                    filled = [columns.get(field.name, pa.nulls(len(batch), field.type)) for field in schema]
                    writer.write_table(pa.table(filled, schema=schema))


def score_samples(source: str, spec: ScorerSpec, out: Path | str) -> str:
    """Write the samples in `source` to a file or URL with their scores, and return a summary."""
    with local_output(out, inputs=[source]) as (file, with_url):
        check_writable(file)
        samples = _SampleFiles.open(source, file)
        with Outputs("score", [file], samples.files).writing() as staging:
            rows, distinct, shortened = _write_scored(samples, spec, staging / file.name)
        summary = with_url(f"Wrote {rows:,} rows to {file}, scoring {distinct:,} distinct texts.")
    if shortened:
        summary += f" {shortened:,} were too long for the scorer, and were scored without their middle."
    return summary


def _write_scored(samples: _SampleFiles, spec: ScorerSpec, out: Path) -> tuple[int, int, int]:
    """Score and write the samples. Return the numbers of rows, distinct texts, and shortened texts."""

    def texts() -> Iterator[_ScorerInput]:
        return (_scorer_input(row, spec) for row in samples.rows())

    digests, without_prompt = [], 0
    for text in texts():
        digests.append(text.digest())
        without_prompt += not text.prompt
    if without_prompt:
        _log.warning(f"{without_prompt:,} rows have no question or prompt, so the scorer gets an empty one.")
    _log.info("Loading the scorer…")
    scorer, distinct = spec.start(), len(set(digests))
    scores = _score_each_once(texts(), scorer, distinct)
    samples.write(map(scores.__getitem__, digests), out)
    return len(digests), distinct, scorer.shortened


def parse_model_args(overrides: Sequence[str]) -> dict[str, Any]:
    """Parse `model_args.KEY=VALUE` overrides, which are the only recipe keys that a scorer uses."""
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


def _score_each_once(texts: Iterable[_ScorerInput], scorer: Scorer, total: int) -> dict[bytes, float]:
    """Return the score of each distinct input by its digest. `total` is their number, for progress."""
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


def _scorer_input(row: Row, spec: ScorerSpec) -> _ScorerInput:
    """Take a row's prompt and completion in the form that this kind of scorer needs."""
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
    if (prompt := _parse_question(asked)) is None:
        raise UsageError(
            f"{row.place}: a model cannot score a completion without its question. "
            "Give each row a question or a prompt, as text or as chat messages."
        )
    return _ScorerInput(row.place, prompt, completion)


def _parse_question(value: Any) -> Question | None:
    """Read a cell as chat messages, which may be written as JSON, or else as text. None if neither."""
    turns = value
    if isinstance(value, str) and value.startswith("["):
        with suppress(ValueError, RecursionError):
            turns = json.loads(value)
    if turns and isinstance(turns, list) and all(isinstance(turn, dict) for turn in turns):
        messages = tuple(Message(turn.get("role"), turn.get("content")) for turn in turns)
        if all(isinstance(message.role, str) and isinstance(message.content, str) for message in messages):
            return messages
    return value if isinstance(value, str) else None


def _score_heading(headings: Iterable[str]) -> str:
    """Return the file's own spelling of the `score` column, if it has one."""
    return next((heading for heading in headings if snake_case(heading) == "score"), "score")


def _is_samples_parquet(file: str) -> bool:
    local = file.endswith(".parquet") and Path(file).is_file()
    return local and "completion" in map(snake_case, pq.read_schema(file).names)
