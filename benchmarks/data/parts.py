"""The columns beside a question that belong in its prompt: a system message, a context, tools and the like.

Columns are taken by name, so one that is not listed here, such as a solution or a hint, never joins a
prompt. A listed one is left out where the prompt already has its text, or where it gives the answer away.
"""

import json
import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.data.cells import CellError, is_blank, read_gold, read_nested
from benchmarks.data.chats import read_tools, standard_chat
from benchmarks.data.choices import OPTION_LISTS
from benchmarks.data.columns import column_names, first_named, letters
from benchmarks.data.layouts import MULTIPLE_CHOICE, Cells, Layout
from rewards.text import collapsed
from sampling.records.errors import UsageError

_SYSTEM = (
    "system",
    "system_prompt",
    "system_message",
    "system_instruction",
    "sys_prompt",
    "sys",
    "developer",
)
_TOOLS = ("tools", "functions")
# In the order in which they are joined.
_BEFORE_THE_QUESTION = (
    *("instruction", "instructions", "background", "scenario", "context", "contexts", "ctxs", "passage"),
    *("passages", "article", "excerpt", "document", "documents", "paragraph", "paragraphs", "story", "body"),
    *("text", "dialogue", "transcript", "schema", "sql_context", "pre_text", "table", "post_text"),
    *("premise", "premises", "hypothesis", "sentence", "sentence1", "sentence2"),
)
_AFTER_THE_QUESTION = ("input", "starter_code")
_QUESTIONS = ("question", "problem", "query")
_MEDIA = ("image", "images", "video", "videos", "audio", "audios")
# Of a passage that is an object, only these are shown. The rest may say which passage holds the answer.
_TEXT_KEYS = (
    *("title", "text", "content", "contents", "context", "contexts", "sentences"),
    *("paragraph_text", "passage_text"),
)
# A shorter text may be in a question by chance, as the input 3 is in "Multiply by 3".
_UNMISTAKABLE_LENGTH = 20
_MOST_ROWS = 2 / 3

_Row = Mapping[str, Any]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Parts:
    """The columns that complete a layout's prompts. `options` are those of a question that is in a chat."""

    layout: Layout
    before: Sequence[str]
    after: Sequence[str]
    system: str | None
    history: str | None
    tools: str | None
    options: str | None

    def split(self, row: _Row) -> list[Cells]:
        return [self._completed(cells, row) for cells in self.layout.cells(row)]

    def _completed(self, cells: Cells, row: _Row) -> Cells:
        prompt = cells["prompt"]
        place = _question_place(prompt)
        question = prompt if place is None else prompt[place]["content"]
        if not isinstance(question, str) or not question.strip():
            return cells  # `read_prompt` says what is wrong with it
        if place is not None and self.options and not _is_in(row.get(self.options), _text_of(prompt)):
            [cells] = self.layout.cells({**row, self.layout.columns["prompt"]: question})
            question = cells["prompt"]
        seen = collapsed(f"{_text_of(prompt)} {question}")
        before, after = (_unseen(row, columns, seen) for columns in (self.before, self.after))
        asked = "\n\n".join([*before, question, *after])
        cells = cells | {"tools": read_tools(row.get(self.tools)) if self.tools else ()}
        if "question" in cells:  # without its options, for scoring by likelihood
            cells["question"] = "\n\n".join([*before, cells["question"], *after])
        system = _system_text(row.get(self.system)) if self.system else ""
        history = _earlier_turns(row.get(self.history)) if self.history and place is None else []
        if place is not None:
            chat = [*prompt[:place], {**prompt[place], "content": asked}, *prompt[place + 1 :]]
        elif system or history:
            chat = [*history, {"role": "user", "content": asked}]
        else:
            return cells | {"prompt": asked}
        return cells | {"prompt": _with_system(chat, system)}


def with_parts(source: str, layout: Layout, rows: Sequence[_Row], chosen: Mapping[str, str | None]) -> Layout:
    """Return the layout with the rows' other parts in its prompts.

    `chosen` names the columns of some of `PART_FIELDS` in place of the usual names. None means no column.
    """
    taken = {*layout.columns.values(), *layout.texts}
    names = [name for name in column_names(rows) if name not in taken]

    def filled(*wanted: str) -> list[str]:
        found = (first_named(names, name) for name in wanted)
        return [name for name in found if name and any(_passages(row.get(name)) for row in rows)]

    def columns(field: str, *usual: str) -> list[str]:
        return _chosen_columns(source, names, field, chosen[field]) if field in chosen else filled(*usual)

    options = next(iter(filled(*OPTION_LISTS)), None)
    contexts = columns("context", *_BEFORE_THE_QUESTION, *_AFTER_THE_QUESTION)
    if layout.name == MULTIPLE_CHOICE:  # it lists the options itself
        contexts = [name for name in contexts if name != options]
    if "context" not in chosen:
        unread = [options] if options and layout.name != MULTIPLE_CHOICE else []
        questions = [name for name in filled(*_QUESTIONS) if _is_shared(rows, layout, name)]
        contexts = _needed(source, layout, rows, [*contexts, *questions, *unread])
    if media := filled(*_MEDIA):
        _log.warning(f"{source}: models are given only text, so they will not see {media[0]!r}.")
    last = {letters(name) for name in (*_AFTER_THE_QUESTION, *_QUESTIONS, *OPTION_LISTS)}
    parts = _Parts(
        layout,
        before=[name for name in contexts if letters(name) not in last],
        after=[name for name in contexts if letters(name) in last],
        system=next(iter(columns("system", *_SYSTEM)), None),
        history=next((name for name in filled("history") if _holds_lists(rows, name)), None),
        tools=next(
            (n for n in columns("tools", *_TOOLS) if "tools" in chosen or _has_schemas(rows, n)), None
        ),
        options=options if layout.name == MULTIPLE_CHOICE else None,
    )
    if added := [name for name in (parts.system, parts.tools, parts.history, *contexts) if name]:
        _log.info("%s: the prompts include %s.", source, ", ".join(map(repr, added)))
    return replace(layout, split=parts.split) if added or parts.options else layout


def _chosen_columns(source: str, names: Sequence[str], field: str, choice: str | None) -> list[str]:
    if choice in (None, "", "null"):  # an option of a command is text
        return []
    columns = []
    for name in [str(choice)] if choice in names or field != "context" else str(choice).split(","):
        if not (column := name if name in names else first_named(names, name)):
            raise UsageError(
                f"{source} has no column {name!r} for the {field}. Its other columns are: "
                f"{', '.join(names[:40]) or 'none'}. Name the right one with data.columns.{field}=NAME."
            )
        columns.append(column)
    return columns


def _is_shared(rows: Sequence[_Row], layout: Layout, question: str) -> bool:
    """Whether the prompt's column is only an instruction, which many of this column's questions share."""
    columns = (layout.columns.get("prompt", question), question)
    prompts, questions = ({str(row.get(column)) for row in rows} for column in columns)
    return 2 * len(prompts) <= len(questions)


def _needed(source: str, layout: Layout, rows: Sequence[_Row], columns: Sequence[str]) -> list[str]:
    """Keep the columns that tell the model something new, other than the answer."""
    if not columns or "prompt" not in layout.columns:  # twins' context would tell which of them is true
        return []
    problems = []
    for row in rows:
        with suppress(CellError):
            problems.append((row, layout.cells(row)[0]))
    needed = []
    for column in columns:
        cases = [(row, cells) for row, cells in problems if _passages(row.get(column))]
        if all(_is_in(row[column], _text_of(cells["prompt"])) for row, cells in cases):
            continue
        if sum(_gives_away(column, row, cells) for row, cells in cases) > _MOST_ROWS * len(cases):
            _log.warning(
                f"{source}: {column!r} is left out of the prompt, as it seems to hold the answer or a copy "
                "of the row. If the model needs it, name that column as the context."
            )
        else:
            needed.append(column)
    return needed


def _gives_away(column: str, row: _Row, cells: Cells) -> bool:
    """Whether a text is the row's solution. A passage in which the answer can be found is not."""
    text, prompt = collapsed(" ".join(_passages(row[column]))), cells["prompt"]
    place = _question_place(prompt)
    question = collapsed(
        str(cells.get("question") or (prompt if place is None else prompt[place]["content"]))
    )
    _, repeats_question, after_question = text.partition(question or "\0")
    solution = collapsed(str(row.get("solution") or ""))
    if (repeats_question and letters(column) == "text") or (
        len(solution) >= _UNMISTAKABLE_LENGTH and solution in text
    ):
        return True
    answers = {collapsed(str(value)) for key in ("gold", "reply") if not is_blank(value := cells.get(key))}
    with suppress(CellError):
        answers.add(read_gold(cells.get("gold"), "auto")[0])
    for answer in answers:
        word = rf"(?<!\w){re.escape(answer)}(?!\w)"
        conclusion = rf"(?i)(?:\\boxed\{{|####|answer is|answer:)[\s:$(*]*{word}\W*$"
        if text == answer or (after_question and re.search(word, after_question)):
            return True
        if answer.casefold() in text[-len(answer) - 20 :].casefold() and re.search(conclusion, text):
            return True
    return False


def _unseen(row: _Row, columns: Sequence[str], seen: str) -> list[str]:
    """Return the texts of these columns, less those that are in `seen` or repeat an earlier one."""
    texts: list[str] = []
    for column in columns:
        text = "\n\n".join(_passages(row.get(column)))
        repeated = len(text) >= _UNMISTAKABLE_LENGTH and _is_in(row[column], seen)
        if text and not repeated and text not in texts:
            texts.append(text)
    return texts


def _passages(value: Any) -> list[str]:
    """Return the texts that a cell holds: itself, or those of a list of passages. A table stays JSON."""
    if is_blank(value) or value in ([], {}):
        return []
    if isinstance(value, str):
        return [value.strip("\r\n")]
    if isinstance(value, list) and all(isinstance(item, str) or _text_keys(item) for item in value):
        return [text for item in value for text in _passages(item)]
    if keys := _text_keys(value):
        fields = [value[key] for key in keys]
        # Arrow holds a list of passages as a list of titles beside a list of texts.
        if all(isinstance(field, list) and len(field) == len(fields[0]) for field in fields):
            return [
                text for passage in zip(*fields, strict=True) for part in passage for text in _passages(part)
            ]
        return [text for key in keys for text in _passages(value[key])]
    return [json.dumps(value, ensure_ascii=False, default=str)]


def _text_keys(value: Any) -> list[str]:
    keys = [key for key in _TEXT_KEYS if key in value] if isinstance(value, dict) else []
    return [] if keys == ["title"] else keys


def _is_in(value: Any, text: str) -> bool:
    whole = collapsed(text)
    return all(collapsed(passage) in whole for passage in _passages(value))


def _text_of(prompt: Any) -> str:
    if isinstance(prompt, list):
        return " ".join(str(turn.get("content")) for turn in prompt if isinstance(turn, dict))
    return str(prompt)


def _question_place(prompt: Any) -> int | None:
    """Return the index of a chat's last user message, or None for anything else."""
    if not isinstance(prompt, list) or not all(isinstance(t, dict) and "content" in t for t in prompt):
        return None
    return max((place for place, turn in enumerate(prompt) if turn.get("role") == "user"), default=None)


def _system_text(value: Any) -> str:
    if isinstance(value, str):
        return "" if is_blank(value) else value
    return "\n\n".join(_passages(value))


def _with_system(chat: list[dict[str, Any]], system: str) -> list[dict[str, Any]]:
    """Open the chat with the system text, unless it already has it. Templates take one system message."""
    if not system:
        return chat
    if chat[0].get("role") != "system":
        return [{"role": "system", "content": system}, *chat]
    if _is_in(system, opening := str(chat[0]["content"])):
        return chat
    return [{**chat[0], "content": f"{system}\n\n{opening}".rstrip()}, *chat[1:]]


def _earlier_turns(value: Any) -> list[dict[str, Any]]:
    """Read a `history`: messages, or pairs of a question and its reply as LLaMA-Factory has them."""
    turns = [] if is_blank(value) else standard_chat(read_nested(value))
    if isinstance(turns, list) and all(isinstance(turn, dict) for turn in turns):
        return turns
    if not isinstance(turns, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in turns):
        raise CellError("the history is neither messages nor pairs of a question and a reply. Mend it.")
    roles = ("user", "assistant")
    return [{"role": role, "content": text} for pair in turns for role, text in zip(roles, pair, strict=True)]


def _holds_lists(rows: Sequence[_Row], column: str) -> bool:
    lists = (value for row in rows if isinstance(value := read_nested(row.get(column)), list))
    return any(isinstance(item, list | dict) for value in lists for item in value)


def _has_schemas(rows: Sequence[_Row], column: str) -> bool:
    """A column of this name may instead list, in words, the tools that a person used."""
    for row in rows:
        with suppress(CellError):
            if read_tools(row.get(column)):
                return True
    return False
