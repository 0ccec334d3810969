"""The tables of a taught run's `retention` and `teaching`, and of several taught runs side by side."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain, zip_longest
from urllib.parse import urlencode

from benchmarks.report.figures.retention import RETENTION_COUNTS
from benchmarks.report.sentences.findings import routed_share
from benchmarks.report.tables.cells import UNDEFINED, Cell, Table, count_cell, share_cell, table
from benchmarks.report.view import first_lesson_ends, untaught_benchmarks
from benchmarks.report.wording import Json

_MOST_FLIPPED_ROWS = 20
_MOST_COMPONENTS = 60
_MOST_IDS = 40
_EXCERPT_LENGTH = 100


def teaching_tables(name: str, run: Json) -> list[Table]:
    """Return a taught run's tables, the most important first, from its part of report.json."""
    teaching = run["teaching"]
    return [
        *retention_table(run),
        *_matrix(teaching),
        *_facts(teaching),
        *_prompt_tokens(teaching["facts"]),
        *_cross_lesson(teaching["cross_lesson"]),
        *_flipped_rows(name, teaching["flipped"]),
        *_lessons(teaching["lessons"]),
        *_router(teaching["router"]),
        *_components(teaching["components"]),
        *_lineage(teaching),
    ]


def retention_table(run: Json) -> list[Table]:
    """Return the table of each benchmark's right rows before teaching, after its lesson, and at the end."""
    return table(
        "Retention",
        "Counts of right rows. A panel's own end is that of the first lesson of its name. Lost and gained "
        "rows flipped after the panel's own end, or for a control since the base model.",
        ["Panel", "Rows", "Before", "Own end", "Final", "Lost", "Gained"],
        [
            [Cell(name), *(count_cell(counts.get(key)) for key in RETENTION_COUNTS)]
            for name, counts in _retention_rows(run)
        ],
    )


def retention_by_run(runs: Mapping[str, Json]) -> list[Table]:
    """Return the table of what each of several taught runs retained. A lone run needs none."""
    if len(runs) < 2:
        return []
    columns = [dict(_retention_rows(run)) for run in runs.values()]
    panels = [name for run in runs.values() for name in run["retention"]]

    def cell(counts: Json | None) -> Cell:
        if not counts or counts["lost_count"] is None:
            return UNDEFINED
        since, lost = counts.get("own_end", counts["before"]), counts["lost_count"]
        return Cell(f"{since:,} → {counts['final']:,}", f"{lost:,} lost" if lost else "")

    return table(
        "Retention by run",
        "Right rows at each panel's own end, and at the end of the run. A control's begin at the base model.",
        ["Own end → final", *runs],
        [
            [Cell(name), *(cell(column.get(name)) for column in columns)]
            for name in dict.fromkeys([*panels, *chain(*columns)])
        ],
    )


def _retention_rows(run: Json) -> Iterator[tuple[str, Json]]:
    """Yield the name and counts of each panel, of their total, and of the sentinel and each control."""
    panels, total = run["retention"], run["teaching"]["totals"]
    yield from panels.items()
    if len(panels) > 1:
        yield "All panels" if total["panels"] == len(panels) else "Panels with every count", total
    yield from untaught_benchmarks(run["teaching"]).items()


def _matrix(teaching: Json) -> list[Table]:
    states, right = teaching["matrix"]["states"], teaching["matrix"]["right"]
    if len(states) < 2:
        return []
    own_ends = first_lesson_ends(teaching)

    def row(name: str, counts: list[int | None]) -> list[Cell]:
        is_own_end = [state["step"] == own_ends.get(name) for state in states]
        return [Cell(name), *map(count_cell, counts, is_own_end)]

    rows = [row(name, right[name]) for name in own_ends]
    if len(own_ends) > 1:
        rows.append(row("All panels", teaching["matrix"]["total"]))
    rows += [row(name, right[name]) for name in untaught_benchmarks(teaching)]
    return table(
        "Retention matrix",
        "Right rows before teaching, and after each lesson in turn. A panel's own end is bold, and a dash "
        "marks one that was not read.",
        ["Panel", "Before", *_numbered([state["after"] for state in states[1:]])],
        rows,
    )


def _facts(teaching: Json) -> list[Table]:
    def cell(word: int | None, lenient: int | None) -> Cell:
        if word is None:
            return UNDEFINED
        return Cell(f"{word:,}", "" if lenient == word else f"lenient {lenient:,}")

    return table(
        "Facts",
        "Right rows before teaching, and after each lesson in turn, where the answer must hold the gold as "
        "whole words. The lenient grader takes it anywhere, as in a plural, and is shown where it differs.",
        ["Rows of", "Rows", "Before", *(state["after"] for state in teaching["matrix"]["states"][1:])],
        [
            [
                Cell(f"{name}, {part['name']}"),
                count_cell(part["problems"]),
                *map(cell, part["word"], part["lenient"]),
            ]
            for name, lesson in teaching["facts"].items()
            for part in lesson["parts"]
        ],
    )


def _prompt_tokens(lessons: Mapping[str, Json]) -> list[Table]:
    """Return the table of each facts lesson's size, and of what retrieval would cost in its place."""
    rows = []
    for name, lesson in lessons.items():
        tokens, ids = lesson["tokens"], lesson["in_training"]
        shown_ids = ids if len(ids) <= _MOST_IDS else [*ids[:_MOST_IDS], "…"]
        bm25, document = (
            Cell(f"{tokens[way]:,.0f}", f"{tokens[f'{way}_ratio']:.1f} times") for way in ("bm25", "document")
        )
        rows.append(
            [
                *(Cell(name), count_cell(lesson["facts"]), count_cell(lesson["questions"])),
                Cell(f"{len(ids):,}", f"id {', '.join(shown_ids)}" if ids else ""),
                *(Cell(f"{tokens['direct']:,.0f}"), bm25, count_cell(tokens["bm25_found"]), document),
            ]
        )
    return table(
        "Facts and prompt tokens",
        "The median tokens of a panel's prompt: the question alone, with the three passages that BM25 ranks "
        "first, and with the whole document. A table stands for its passages.",
        [
            *("Lesson", "Facts", "Questions", "Panel rows in training"),
            *("Alone", "With BM25", "BM25 found the gold", "With the document"),
        ],
        rows,
    )


def _cross_lesson(ways: Mapping[str, Json]) -> list[Table]:
    fractions = [("correct", "problems"), ("values_right", "values"), ("decisions_right", "decisions")]

    def cell(part: int, whole: int) -> Cell:
        return Cell(f"{part:,} of {whole:,}") if whole else UNDEFINED

    return table(
        "Questions across lessons",
        "A whole answer has every value, and only the right decision. cross-lesson.jsonl has each step.",
        ["Way", "Whole answers", "Values", "Decisions", "Most calls"],
        [
            [
                Cell(way),
                *(cell(score[part], score[whole]) for part, whole in fractions),
                count_cell(score["most_calls"]),
            ]
            for way, score in ways.items()
        ],
    )


def _flipped_rows(run: str, flipped: list[Json]) -> list[Table]:
    """Return the table of both answers to some rows that flipped. Lost ones come first; panels take turns."""
    queues: dict[str, dict[str, list[Json]]] = {"lost": {}, "gained": {}}
    for flip in flipped:
        queues[flip["change"]].setdefault(flip["panel"], []).append(flip)
    in_turn = [
        flip for panels in queues.values() for turn in zip_longest(*panels.values()) for flip in turn if flip
    ]
    rows = []
    for flip in in_turn[:_MOST_FLIPPED_ROWS]:
        link = "#" + urlencode({"run": run, "benchmark": flip["panel"], "problem": flip["problem_id"]})
        states = flip["own_end"], flip["final"]
        was_rerouted = states[0]["adapter"] != states[1]["adapter"]
        answers = [
            Cell(text, (state["adapter"] or "base model") if was_rerouted else "")
            for text, state in zip(_excerpts([state["answer"] for state in states]), states, strict=True)
        ]
        rows.append([Cell(flip["problem_id"], f"{flip['panel']}, {flip['change']}", link=link), *answers])
    note = "The answers at the panel's own end and at the end of the run, around their first difference."
    if len(flipped) > len(rows):
        note += f" These are {len(rows)} of {len(flipped):,}, lost ones first. report.json has them all."
    return [Table("Rows that flipped", note, ["Row", "Own end", "Final"], rows, quotes=True)] if rows else []


def _excerpts(answers: list[str | None]) -> Iterator[str]:
    """Cut two answers to the same stretch, which holds their first difference."""
    characters = zip_longest(*(answer or "" for answer in answers))
    first_difference = next((place for place, (a, b) in enumerate(characters) if a != b), 0)
    start = first_difference - _EXCERPT_LENGTH // 2 if first_difference > _EXCERPT_LENGTH * 3 // 4 else 0
    end = start + _EXCERPT_LENGTH
    for answer in answers:
        if answer:
            yield ("…" if start else "") + answer[start:end] + ("…" if len(answer) > end else "")
        else:
            yield "(no answer)"


def _lessons(lessons: list[Json]) -> list[Table]:
    def decimal(value: float | None) -> Cell:
        return UNDEFINED if value is None else Cell(f"{value:.3f}")

    note = (
        "Losses are held out: the first that was measured, and that at the lesson's end. Only a reply's "
        "tokens are supervised, and the presented ones include its prompt's."
    )
    any_undone = any(lesson["undone"] for lesson in lessons)
    if any_undone:
        note += " An update is undone when the router finds that it went to the last lesson's adapter."
    return table(
        "Lessons",
        note,
        [
            *("Lesson", "First loss", "End loss", "Updates", "Undone", "Supervised tokens"),
            *("Presented tokens", "Median seconds", "Adapters"),
        ],
        [
            [
                *(Cell(name), decimal(lesson["first_loss"]), decimal(lesson["end_loss"])),
                *(count_cell(lesson["updates"]), count_cell(lesson["undone"] if any_undone else None)),
                *(count_cell(lesson["tokens"]), count_cell(lesson["model_tokens"])),
                decimal(lesson["median_seconds"]),
                Cell(", ".join(lesson["adapters"])) if lesson["adapters"] else UNDEFINED,
            ]
            for name, lesson in zip(_numbered([lesson["name"] for lesson in lessons]), lessons, strict=True)
            if lesson["updates"]
        ],
    )


def _router(router: Json | None) -> list[Table]:
    if not router:
        return []

    def cell(counts: Json) -> Cell:
        if not counts["rows"]:
            return UNDEFINED
        return Cell(routed_share(counts), f"{counts['right']:,} of {counts['rows']:,}")

    kinds = {
        "taught": "Taught panels",
        "untaught": "Panels not yet taught",
        "controls": "Sentinel and controls",
    }
    return table(
        "Router",
        "Rows that went where they belong: a taught panel's to an adapter that its lesson trained, and the "
        "others to the base model.",
        ["Rows of", "All readings", "Final"],
        [
            [Cell(name), cell(router["all"][kind]), cell(router["final"][kind])]
            for kind, name in kinds.items()
        ],
    )


def _components(components: Mapping[str, Json]) -> list[Table]:
    def cell(counts: Json, key: str) -> Cell:
        return UNDEFINED if counts[key] is None else share_cell(counts[key] / counts["problems"])

    rows = [
        (f"{name}: {part}", counts) for name, parts in components.items() for part, counts in parts.items()
    ]
    note = "Shares of structured answers that parse, and that have each part of the gold right."
    if len(rows) > _MOST_COMPONENTS:  # golds whose keys are data have a part for each key
        note += (
            f" These are the commonest {_MOST_COMPONENTS} of {len(rows):,} parts. report.json has them all."
        )
        rows = sorted(rows, key=lambda row: -row[1]["problems"])[:_MOST_COMPONENTS]
    return table(
        "Components",
        note,
        ["Part", "Rows", "Own end", "Final"],
        [
            [Cell(name), count_cell(counts["problems"]), cell(counts, "own_end"), cell(counts, "final")]
            for name, counts in rows
        ],
    )


def _lineage(teaching: Json) -> list[Table]:
    return table(
        "Lineage",
        "Each checkpoint, with the start of its digest and of its parent's.",
        ["Checkpoint", "Digest", "Parent", "Trainable parameters", "Adapters changed"],
        [
            [
                Cell(f"step-{checkpoint['step']}", checkpoint["lesson"] or ""),
                *(Cell(checkpoint["digest"][:12]), Cell(checkpoint["parent"][:12])),
                count_cell(checkpoint["trainable"]),
                Cell(", ".join(checkpoint["changed"]) or "none") if teaching["adapters_used"] else UNDEFINED,
            ]
            for checkpoint in teaching["lineage"]
        ],
    )


def _numbered(lessons: list[str]) -> Iterator[str]:
    """Yield the lessons' names, with `NAME (2)` for one that comes a second time."""
    seen = Counter[str]()
    for name in lessons:
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} ({seen[name]})"
