"""Reads the texts of as many samples as a page can show, without reading all the others."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from benchmarks.report.page.embedding import size
from benchmarks.report.page.evidence import Evidence
from benchmarks.report.wording import Json

# Bytes of text on a page. This bounds the time that it takes to typeset, as well as the size.
TEXT = 8_000_000
_IN_MEMORY = 100_000_000
# Texts are shortened to the first of these lengths at which every problem's bare evidence fits.
_LENGTHS = (200_000, 50_000, 12_000)
_PROBE = 32
_TEXTS = ("prompt", "gold", "completion", "answer")
_DETAILS = ("sample", "run", "correct", "reward", "truncated", "status", "tokens", "score", "grader")


def excerpts(evidence: Evidence, rows: Sequence[int], problems: Sequence[int], bare: int) -> Iterator[Json]:
    """The samples at the first of `rows`, until `TEXT` is spent. A problem's prompt is paid for once."""
    texts = _fetch(evidence, rows)
    known = [name for name in ("gold", "answer", *_DETAILS) if name in evidence.samples.column_names]
    details = evidence.samples.select(known).take(rows[: len(texts)])
    lengths = [len(own.get("completion") or "") for own in _each(texts.slice(0, bare))]
    longest = next((at for at in _LENGTHS if sum(min(at, own) for own in lengths) <= TEXT), _LENGTHS[-1])

    spent, paid = 0, set()
    for problem, detail, text in zip(problems, _each(details), _each(texts), strict=False):
        whole: Json = dict.fromkeys(_TEXTS + _DETAILS) | detail | text
        sample = whole | {key: _shorten(whole[key], longest) for key in _TEXTS if whole[key]}
        question = problem, sample["prompt"]
        spent += sum(size(sample[key] or "") for key in (_TEXTS[2:] if question in paid else _TEXTS))
        paid.add(question)
        if spent > TEXT:
            return
        yield sample | {"shortened": sample != whole}


def _fetch(evidence: Evidence, rows: Sequence[int]) -> pa.Table:
    """The texts of the first rows. A few from all over tell how many it is worth asking for."""
    probe = evidence.texts(rows[:: max(1, len(rows) // _PROBE)])
    if len(probe) == len(rows):
        return probe
    shown = sum(min(_LENGTHS[-1], len(own.get("completion") or "")) for own in _each(probe))
    count = len(probe) * min(2 * TEXT / max(shown, 1), _IN_MEMORY / max(probe.nbytes, 1))
    return evidence.texts(rows[: max(_PROBE, int(count))])


def _each(table: pa.Table) -> Iterator[Json]:
    for batch in table.to_batches(64):
        yield from batch.to_pylist()


def _shorten(text: str, longest: int) -> str:
    """Both ends of the text, since the answer, or the loop that ran into the token limit, is at the end."""
    if len(text) <= longest:
        return text
    half = longest // 2
    return f"{text[:half]}\n\n[… {len(text) - 2 * half:,} characters left out …]\n\n{text[-half:]}"
