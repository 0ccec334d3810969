"""report.md and compare.md."""

import re
from collections.abc import Iterable, Iterator

from benchmarks.report.tables import METHOD, Cell, Table, overview, sections
from benchmarks.report.wording import Json, one_line

# An underscore inside a word and a "<" before a space start nothing, and read better unescaped.
_MARKUP = re.compile(r"[\\`*\[\]>|&~#$]|<(?! )|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARKER = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+](?:[ -]|$)))")


def render_markdown(document: Json) -> str:
    return "\n\n".join(_blocks(document)) + "\n"


def _blocks(document: Json) -> Iterator[str]:
    yield f"# {_text(document['title'])}"
    if document["kind"] == "compare":
        yield _bullets(f"{side.upper()} is {document[side]['label']}" for side in "ab")
    yield _text(document["headline"])
    yield "Ranges are 95% intervals."
    parts = sections(document)
    for section in parts:
        if section.findings:
            yield f"### Findings on {_text(section.title)}"
            yield _bullets(section.findings)
    if document["warnings"]:
        yield "### Warnings"
        yield _bullets(document["warnings"])
    if spanning := overview(document):
        yield from ("## Overview", *_tables(spanning))
    for section in parts:
        yield from (f"## {_text(section.title)}", _text(section.note), *_tables(section.tables))
    yield from ("## Method", _text(METHOD))
    if document["digests"]:
        yield _bullets(f"Digest of {name}: {digest}" for name, digest in document["digests"].items())


def _tables(tables: Iterable[Table]) -> Iterator[str]:
    for table in tables:
        yield from (f"### {_text(table.title)}", _text(table.note), markdown_table(table))


def _bullets(sentences: Iterable[str]) -> str:
    return "\n".join(f"- {_text(sentence)}" for sentence in sentences)


def markdown_table(table: Table) -> str:
    rows = [
        [_text(title) for title in table.header],
        [":--"] + ["--:"] * (len(table.header) - 1),
        *([_cell(cell) for cell in row] for row in table.rows),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(cell: Cell) -> str:
    text = f"**{_text(cell.text)}**" if cell.strong else _text(cell.text)
    return f"{text} ({_text(cell.detail)})" if cell.detail else text


def _text(text: str) -> str:
    """The text, escaped so that no part of it is read as markup."""
    return _LIST_MARKER.sub(r"\1\\", _MARKUP.sub(r"\\\g<0>", one_line(text).strip()))
