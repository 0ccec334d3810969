"""Reading a table of statements, such as ProofNet, as sources of 64 rows each."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from benchmarks.claims.theorems.extraction import is_formal
from benchmarks.claims.theorems.types import SkippedSource, TableEntry, Theorem, TheoremSource
from benchmarks.data.columns import column_names, first_named, flatten
from benchmarks.data.papers import arxiv_id_in
from benchmarks.data.rows import Row
from sampling.records.errors import UsageError

ROWS_PER_SOURCE = 64

# Beside a perturbed twin, these are true whatever the row's gold says.
_ORIGINALS = ("original_statement", "original_problem")
_STATEMENTS = (
    *("nl_statement", "informal_statement", "informal_stmt", "informal_theorem"),
    "natural_language_statement",
    *(*_ORIGINALS, "statement", "theorem_statement", "theorem", "claim", "informal_prefix", "prompt"),
    *("informal_theorem_qa", "problem", "question", "exercise", "text", "latex"),
)
_IDS = ("id", "theorem_id", "unique_id", "uid", "problem_id", "name", "problem_name", "tag")
_PAPERS = ("paper", "paper_id", "arxiv_id")
_TITLES = ("paper_title", "title", "source_title")
_FIELDS = ("field", "subject", "area", "domain", "topic", "category", "primary_category")
_GOLDS = ("gold", "truth_value", "is_true", "verdict", "answer", "label", "reward_model.ground_truth")
_TRUE, _FALSE = {"true", "yes", "t", "1", "1.0"}, {"false", "no", "f", "0", "0.0"}

_Values = Mapping[str, Any]


def table_sources(
    name: str, rows: Iterator[Row], column: str | None
) -> Iterator[TheoremSource | SkippedSource]:
    """Yield a source for each 64 rows. If a row cannot be read, the rows before it are kept."""
    batch: list[_Values] = []
    rows_done, fault = 0, None
    while True:
        try:
            row = next(rows, None)
        except UsageError as error:
            row, fault = None, str(error)
        if row is not None:
            batch.append(flatten(row.values))
        if batch and (row is None or len(batch) == ROWS_PER_SOURCE):
            source = _batch_source(name, batch, rows_done, column)
            if isinstance(source, SkippedSource) and not rows_done:
                yield SkippedSource(name, source.reason)
                return
            yield source
            batch, rows_done = [], rows_done + len(batch)
        if row is None:
            break
    if fault:
        yield SkippedSource(f"{name}, after row {rows_done}" if rows_done else name, fault)


def _batch_source(
    table: str, rows: Sequence[_Values], before: int, chosen: str | None
) -> TheoremSource | SkippedSource:
    """Find the columns of some rows, and make them a source. `before` counts the earlier rows."""
    name, names = f"{table}, rows {before + 1}-{before + len(rows)}", column_names(rows)
    column = first_named(names, chosen) if chosen else _statement_column(rows, names)
    if column is None:
        wanted = f"column {chosen!r}" if chosen else "column of statements in words"
        listed = ", ".join(name[:40] for name in names[:40]) or "none"
        return SkippedSource(
            name, f"It has no {wanted}. Its columns are: {listed}. Name the right one with --column."
        )
    gold = None if first_named([column], *_ORIGINALS) else _verdict_column(rows, names)
    ids, papers, titles, fields = (first_named(names, *usual) for usual in (_IDS, _PAPERS, _TITLES, _FIELDS))
    entries = []
    for number, row in enumerate(rows, start=before + 1):
        row_id = _cell(row, ids)
        arxiv_id = arxiv_id_in(row, _cell(row, "group") or "", row_id or "")
        paper, title, field = arxiv_id or _cell(row, papers), _cell(row, titles), _cell(row, fields)
        theorem = Theorem(row_id or str(number), _statement(row.get(column)), paper, arxiv_id, title, field)
        entries.append(TableEntry(theorem, _verdict(row, gold) in _TRUE if gold else None))
    return TheoremSource(name, entries=tuple(entries))


def _statement_column(rows: Sequence[_Values], names: Sequence[str]) -> str | None:
    """Return the first usual column that holds sentences. `theorem` may hold names, `statement` Lean."""
    for column in filter(None, (first_named(names, usual) for usual in _STATEMENTS)):
        texts = [text for row in rows if (text := _statement(row.get(column)))]
        sentences = sum(
            not is_formal(text) and bool(re.search(r"\s.+\s|[$=<>]", text[:200])) for text in texts
        )
        if 2 * sentences > len(texts):
            return column
    return None


def _verdict_column(rows: Sequence[_Values], names: Sequence[str]) -> str | None:
    """Return the first usual column that says whether each statement is true."""
    for column in filter(None, (first_named(names, usual) for usual in _GOLDS)):
        values = {_verdict(row, column) for row in rows} - {""}
        if values & {"true", "false"} or (values and values <= _TRUE | _FALSE):
            return column
    return None


def _verdict(row: _Values, column: str) -> str:
    return (_cell(row, column) or "").casefold().rstrip(".")


def _statement(value: Any) -> str:
    if isinstance(value, list):  # a chat
        user_turns = [
            turn.get("content") for turn in value if isinstance(turn, dict) and turn.get("role") == "user"
        ]
        value = user_turns[0] if user_turns else None
    text = value.strip() if isinstance(value, str) else ""
    return text[3:].removesuffix("-/") if text.startswith("/--") else text  # a comment in Lean


def _cell(row: _Values, column: str | None) -> str | None:
    """Return a cell, or the first item of a list in it, as one line of text, or None if it is empty."""
    value = row.get(column) if column else None
    if isinstance(value, list):
        value = value[0] if value else None
    return None if value is None else " ".join(str(value).split()) or None
