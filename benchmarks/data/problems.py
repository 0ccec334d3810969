"""Reading the problems of any source."""

import gc
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.data.cells import AS_TAUGHT, CellError, check_grader, read_label, read_nested, read_prompt
from benchmarks.data.chats import standard_chat, without_nulls
from benchmarks.data.choices import OPTION_LISTS
from benchmarks.data.columns import PART_FIELDS, flatten
from benchmarks.data.golds import read_problem_gold
from benchmarks.data.groups import with_groups, with_pairs
from benchmarks.data.layouts import Cells, Layout, find_layout
from benchmarks.data.parts import with_parts
from benchmarks.data.rows import Row, suffix_of
from benchmarks.data.sources import Source, is_built_in, source_rows
from rewards.extraction import other_format
from rewards.graders import GRADERS
from sampling.records.errors import UsageError
from sampling.records.problem import Problem, TextOrChat, prompt_text
from sampling.records.prompt_style import CURRENT_RULES, PromptRules

# Large published sets have a few broken rows (DeepScaleR has empty golds), which are not their user's
# to mend. More than this share is a mistake in the file or in the choice of columns.
TOLERATED_SHARE = 0.005
_FAULTS_SHOWN = 5
_VERL_INDEX = "extra_info.index"
_NESTED = ("reward_model", "extra_info", "pos", "neg")  # verl's and DeepTheorem's
_TEXT_FILES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
_CHAT_AS_TEXT = re.compile(r"""\[\s*\{\s*["'](?:role|content|from|value)["']""")
_MAY_BE_MARKED = re.compile(r"</|\[/|\]\]|:| is ")  # it spares most rows the search of their prompt

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadedProblems:
    """A source as it was understood. `rows` has the row of each problem, which twins share.

    `unusable` says what is wrong with each row that was left out, and `mislabelled` with ids and pairs.
    """

    source: str
    layout: Layout
    problems: Sequence[Problem]
    rows: Sequence[Row]
    row_count: int
    unusable: Sequence[str]
    mislabelled: Sequence[str]

    def usable(self) -> list[Problem]:
        """The problems, unless there are more faults than a published set would have."""
        lines = list(self.unusable[:_FAULTS_SHOWN])
        if len(self.unusable) > _FAULTS_SHOWN:
            lines.append(f"… and {len(self.unusable) - _FAULTS_SHOWN:,} more rows.")
        if len(self.unusable) > TOLERATED_SHARE * self.row_count:
            raise UsageError("\n".join(lines))
        if self.mislabelled:
            raise UsageError(self.mislabelled[0])
        if lines:
            count = len(self.unusable)
            _log.warning("Left out %d of %d rows as unusable:\n%s", count, self.row_count, "\n".join(lines))
        return list(self.problems)


def read_problems(
    source: Source,
    grader: str = "auto",
    columns: Mapping[Any, str | None] | None = None,
    *,
    need_gold: bool = True,
    split: str = "test",
    prefix: str = "",
    rules: PromptRules = CURRENT_RULES,
    parts: bool = True,
    graded: bool = True,
) -> list[Problem]:
    """The problems of a file, a saved data set, a URL, a hub name or a built-in name, in their order.

    `grader` applies to rows that name none. `columns` maps a field (id, prompt, gold, group, pair,
    grader, system, context or tools) to its column, dotted where it is nested. Without `parts`, a prompt is
    only what its layout makes it: it gets no system message, context, tools or tool calls from its row.

    Without `need_gold`, a row with no usable gold gets None. Without `graded`, only the user's function reads
    the golds, which may then be programs or placeholders.

    `split` is read where a set has several and `source` names none. In messages, `prefix` comes before the
    words `columns` and `grader`, such as `--` for a command's options.

    Unusable rows up to `TOLERATED_SHARE` of the source are left out with a warning, and every other
    mistake raises `UsageError`.
    """
    reading = read_source(
        source,
        grader,
        columns,
        need_gold=need_gold,
        split=split,
        prefix=prefix,
        rules=rules,
        parts=parts,
        graded=graded,
    )
    return reading.usable()


def read_source(
    source: Source,
    grader: str = "auto",
    columns: Mapping[Any, str | None] | None = None,
    *,
    need_gold: bool = True,
    split: str = "test",
    prefix: str = "",
    rules: PromptRules = CURRENT_RULES,
    parts: bool = True,
    graded: bool = True,
    rows: Sequence[Row] | None = None,
) -> LoadedProblems:
    """As `read_problems`, but a row's faults are listed and not raised. `rows` may have been read already."""

    def reworded(message: str) -> str:
        return re.sub(r"(?<= )data\.(?=columns\.)|^data\.(?=columns\.)", prefix, message)

    if grader not in ("auto", AS_TAUGHT, *GRADERS):
        raise UsageError(f"There is no grader {grader!r}. Set {prefix}grader to auto, {', '.join(GRADERS)}.")
    rows = rows or source_rows(source, split)
    try:
        chosen = {} if is_built_in(source) else columns or {}
        reading = _understood(str(source), rows, grader, chosen, need_gold, parts and rules.row_parts, graded)
    except UsageError as error:
        raise UsageError(reworded(str(error))) from None
    return replace(
        reading,
        unusable=[reworded(fault) for fault in reading.unusable],
        mislabelled=[reworded(fault) for fault in reading.mislabelled],
    )


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause Python's search for reference cycles, which would pass over a large file's rows many times."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def first_problems(problems: Sequence[Problem], limit: int | None) -> list[Problem]:
    """The first `limit` problems and the rest of their groups, in their order. None means all."""
    groups = {problem.group for problem in problems[:limit]}
    return [problem for problem in problems if problem.group in groups]


def _understood(
    source: str,
    rows: Sequence[Row],
    grader: str,
    chosen: Mapping[str, str | None],
    need_gold: bool,
    parts: bool,
    graded: bool,
) -> LoadedProblems:
    from_arrow = suffix_of(source) not in _TEXT_FILES
    flat_rows = [flatten(_with_chats(row, parts, from_arrow)) for row in rows]
    fields = {field: column for field, column in chosen.items() if column and field not in PART_FIELDS}
    if "context" in chosen:  # some layouts would take a context by its usual name
        options = () if grader in ("auto", "choice") else OPTION_LISTS
        unwanted = {"context", "passage", "article", *options} - {
            *str(chosen["context"]).split(","),
            *fields.values(),
        }
        flat_rows = [{name: row[name] for name in row if name not in unwanted} for row in flat_rows]
    layout = find_layout(source, flat_rows, fields, grader, need_gold, parts=parts)
    if "id" not in fields and layout.columns.get("id") == _VERL_INDEX and _repeats(flat_rows):
        layout = replace(layout, columns={f: c for f, c in layout.columns.items() if f != "id"})
    if parts:
        layout = with_parts(source, layout, flat_rows, chosen)
    # A reward function may ask for the gold, or a paper's id, by its column's own name.
    taken = {column for field, column in layout.columns.items() if field == "prompt" or column == field}
    taken.update(layout.texts)
    problems: list[Problem] = []
    origins: list[Row] = []
    places: dict[str, str] = {}
    unusable, mislabelled = [], []
    for number, (row, flat) in enumerate(zip(rows, flat_rows, strict=True), start=1):
        meta = {name: value for name, value in row.values.items() if name not in taken}
        try:
            own = [
                _problem({"id": number} | c, row, grader, need_gold, meta, parts, graded)
                for c in layout.cells(flat)
            ]
        except CellError as fault:
            unusable.append(f"{source}, {row.place}: {fault}")
            continue
        if places.setdefault(own[0].id, row.place) != row.place:
            mislabelled.append(
                f"{source}, {row.place}: the id {own[0].id!r} is already that of {places[own[0].id]}. "
                f"Give each row its own {layout.columns['id']!r}, or name another column with "
                "data.columns.id=NAME."
            )
        if len(own) == 2 and {twin.gold for twin in own} != {"True", "False"}:
            own = [replace(twin, group=twin.group or twin.pair or "", pair=None) for twin in own]
        origins += [row] * len(own)
        problems += own
    problems, faults = with_pairs(with_groups(problems))
    mislabelled += [f"{source}: {fault}" for fault in faults]
    return LoadedProblems(source, layout, problems, origins, len(rows), unusable, mislabelled)


def _repeats(rows: Sequence[Mapping[str, Any]]) -> bool:
    """verl's files are often several joined, or have an index of 0 throughout."""
    return len({str(row.get(_VERL_INDEX)) for row in rows}) < len(rows)


def _with_chats(row: Row, parts: bool, from_arrow: bool) -> dict[str, Any]:
    """Return a row's values with its chats in one form, and a table's objects no longer as text."""
    values = dict(row.values)
    for name, value in values.items():
        if row.separator and value and (name in _NESTED or _CHAT_AS_TEXT.match(str(value))):
            values[name] = value = read_nested(value)
        if not (isinstance(value, list) and value and all(isinstance(item, dict) for item in value)):
            continue
        if not parts and "role" in value[0]:
            values[name] = [{key: turn.get(key) for key in ("role", "content")} for turn in value]
        elif value[0].keys() & {"role", "from"}:
            values[name] = standard_chat(without_nulls(value) if from_arrow else value)
        elif from_arrow and value[0].keys() & {"function", "parameters"}:
            values[name] = without_nulls(value)
    return values


def _problem(
    cells: Cells,
    row: Row,
    default_grader: str,
    need_gold: bool,
    meta: Mapping[str, Any],
    parts: bool,
    graded: bool,
) -> Problem:
    name, group, pair, own_grader = (read_label(cells.get(f), f) for f in ("id", "group", "pair", "grader"))
    if name is None:
        raise CellError("the id is missing. Give one to every row, or to none.")
    if "side" in cells:
        name, pair = f"{name}:{cells['side']}", name
    if "reply" in cells:  # cut from the prompt's column, so no other holds it
        meta = {**meta, "completion": cells["reply"]}
    prompt = read_prompt(cells["prompt"])
    gold, grader = None, (own_grader or default_grader).lower()
    check_grader(grader)
    written = cells.get("gold")
    if parts and isinstance(written, str) and grader in ("auto", "math", "verdict", "choice"):
        written = _marked_answer(written, prompt)
    with suppress(*() if need_gold else [CellError]):
        # A run that was begun without `parts` goes on with the golds that it had.
        graded = graded and need_gold and parts
        gold, grader = read_problem_gold(written, grader, row.separator, graded=graded, join_boxes=parts)
    grader = "exact" if grader == AS_TAUGHT else grader  # there was no gold to choose by
    return Problem(name, prompt, gold, grader, group or "", pair, meta, tools=cells.get("tools", ()))


def _marked_answer(gold: str, prompt: TextOrChat) -> str:
    """Return the answer alone, where a gold is a whole reply in the format that its prompt asks for."""
    if not _MAY_BE_MARKED.search(gold) or gold.lstrip().startswith("{"):  # an object is wanted whole
        return gold
    place = other_format(prompt_text(prompt))
    return (place.read(gold) if place and place.opening else None) or gold
