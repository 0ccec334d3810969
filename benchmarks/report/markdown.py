"""report.md."""

import re
from collections.abc import Iterable, Iterator

from benchmarks.report.figures import Json
from benchmarks.report.findings import size
from benchmarks.report.tables import METHOD, Cell, Table, tables
from benchmarks.report.wording import one_line

# An underscore inside a word and a "<" before a space start nothing, and read better unescaped.
_MARKUP = re.compile(r"[\\`*\[\]>|&~#$]|<(?! )|(?<![^\W_])_|_(?![^\W_])")
_LIST_MARKER = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+](?:[ -]|$)))")


def render_markdown(report: Json) -> str:
    return "\n\n".join(_blocks(report)) + "\n"


def _blocks(report: Json) -> Iterator[str]:
    yield f"# {_text(report['title'])}"
    yield _text(report["headline"])
    yield "Ranges are 95% intervals."
    for name, benchmark in report["benchmarks"].items():
        yield f"### Findings on {_text(name)}"
        yield _bullets(benchmark["findings"])
    if report["warnings"]:
        yield "### Warnings"
        yield _bullets(report["warnings"])
    for name, benchmark in report["benchmarks"].items():
        yield f"## {_text(name)}"
        settings = f" Settings: {benchmark['settings']}" if benchmark["settings"] else ""
        yield _text(f"{size(benchmark)}.{settings}")
        for table in tables(benchmark):
            yield from (f"### {table.title}", _text(table.note), _table(table))
    yield from ("## Method", _text(METHOD))


def _bullets(sentences: Iterable[str]) -> str:
    return "\n".join(f"- {_text(sentence)}" for sentence in sentences)


def _table(table: Table) -> str:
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
