"""Telling whether two samples answer the same question, whatever their ids say."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from benchmarks.data.samples.table import Indices, typed_column
from benchmarks.data.samples.texts import fetch_texts, parquet_batches

_QUESTION_COLUMNS = ("question", "prompt")
_TEMPLATE_TOKEN = re.compile(r"<[|｜][^<>]*[|｜]>|\[/?INST\]|</?(?:s|bos|eos|(?:start|end)_of_turn)>")
# Scripts that are written without spaces count a word for each character.
_WORD = re.compile(r"[^\W\u2e80-\ud7ff]+|\S")


@dataclass(frozen=True)
class QuestionTexts:
    """The questions of some problems. `rows` has one row for each, in a table from `load_samples`."""

    table: pa.Table
    rows: Indices

    def digests(self) -> pa.ChunkedArray:
        """Return the hash of each question, which is null where it has no text."""
        return self.table["question_digest"].take(self.rows)

    def have_text(self) -> bool:
        """Whether the texts tell the problems apart.

        One text for them all is only an instruction, and the rest may be an image.
        """
        return pc.count_distinct(self.digests()).as_py() >= min(2, len(self.rows))

    def golds(self) -> list[str | None]:
        """Return each problem's gold, where it has one."""
        return self.table["gold"].take(self.rows).to_pylist()

    def texts(self) -> list[str]:
        """Read each problem's question from disk, or else its prompt. It is empty if there is neither."""
        found = fetch_texts(
            self.table.select(["text_file", "text_row"]), self.rows.tolist(), _QUESTION_COLUMNS
        )
        return [
            _plain_text(row["question"] or "") or _plain_text(row["prompt"] or "")
            for row in found.to_pylist()
        ]


def question_digests(file: Path | str, rows: int) -> pa.Array:
    """Hash each row's `question` in a Parquet file, or else its `prompt`. A row with neither gets null."""
    digests = pa.nulls(rows, pa.int64())
    for name in _QUESTION_COLUMNS:
        if digests.null_count and (batches := list(_digests(file, name))):
            digests = pc.coalesce(digests, pa.concat_arrays(batches))
    return digests


def different_questions(a: QuestionTexts, b: QuestionTexts, *, strict: bool = False) -> NDArray[np.bool_]:
    """Mark the problems that ask one thing in `a` and another in `b`. Those with no text are not marked.

    The same question may come in another chat template, under another system message, or with examples
    or an instruction added. So what all of one side's problems have in common is set aside. That can
    set aside too much, as with `2 + 7` and `2 * 7`, so with `strict` one must hold all the other's lines.
    """
    differ = np.array(pc.not_equal(a.digests(), b.digests()).fill_null(False).to_pylist(), dtype=bool)
    if not differ.any():
        return differ
    lines = _distinctive_lines(a.texts()), _distinctive_lines(b.texts())
    left, right = ([_WORD.findall(" ".join(text)) for text in side] for side in lines)
    boilerplate = _common_to_all(left) | _common_to_all(right)
    for problem in np.flatnonzero(differ):
        if strict:
            in_a, in_b = (set(filter(None, side[problem])) for side in lines)
            differ[problem] = not (in_a <= in_b or in_b <= in_a)
        else:
            differ[problem] = not _is_same_question(left[problem], right[problem], boilerplate)
    return differ


def _digests(file: Path | str, name: str) -> Iterator[pa.Array]:
    for batch in parquet_batches(file, [name]):
        encoded = typed_column(batch[name], name, str).dictionary_encode()
        texts = (" ".join(_plain_text(text).split()).encode() for text in encoded.dictionary.to_pylist())
        hashes = [int.from_bytes(hashlib.sha256(text).digest()[:7]) if text else None for text in texts]
        yield pa.array(hashes, pa.int64()).take(encoded.indices)


def _plain_text(text: str) -> str:
    """Return the contents of a JSON list of messages, a line for each, or else the text itself."""
    if not text.startswith("[{"):
        return text.strip()
    try:
        contents = [message["content"] for message in json.loads(text)]
    except (ValueError, LookupError, TypeError, RecursionError):
        return text
    return "\n".join(map(str, contents)).encode(errors="replace").decode().strip()


def _distinctive_lines(texts: Sequence[str]) -> list[list[str]]:
    """Return the lines of each text, without a chat template's tokens and the lines that every text has."""
    lines = [[line.strip() for line in _TEMPLATE_TOKEN.sub("\n", text).splitlines()] for text in texts]
    shared = _common_to_all(lines)
    return [[line for line in text if line not in shared] or text for text in lines]


def _common_to_all(texts: Sequence[list[str]]) -> set[str]:
    return set.intersection(*(set(text) for text in texts if text))


def _is_same_question(a: list[str], b: list[str], boilerplate: set[str]) -> bool:
    """Whether one holds the other whole, or they are mostly alike and differ only in `boilerplate`."""
    shorter, longer = sorted((a, b), key=len)
    if f" {' '.join(shorter)} " in f" {' '.join(longer)} ":
        return True
    left, right = ([word for word in words if word not in boilerplate] for words in (a, b))
    return left == right and 2 * len(set(shorter) & set(longer)) > len(set(shorter))
