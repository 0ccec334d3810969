"""The tables of a run that taught facts."""

from benchmarks.report.cells import UNDEFINED, Cell, Table, table
from benchmarks.report.wording import Json

_IDS = 40


def facts_tables(teaching: Json) -> list[Table]:
    return [*_graded(teaching), *_material(teaching["facts"]), *_cross(teaching["cross_lesson"])]


def _graded(teaching: Json) -> list[Table]:
    def cell(word: int | None, lenient: int | None) -> Cell:
        return UNDEFINED if word is None else Cell(f"{word:,}", f"lenient {lenient:,}" * (lenient != word))

    return table(
        "Facts",
        "Right rows before teaching, and after each lesson in turn, where the answer must hold the gold as "
        "whole words. The lenient grader takes it anywhere, as in a plural, and is shown where it differs.",
        ["Rows of", "Rows", "Before", *(own["after"] for own in teaching["matrix"]["states"][1:])],
        [
            [
                Cell(f"{name}, {part['name']}"),
                Cell(f"{part['problems']:,}"),
                *map(cell, part["word"], part["lenient"]),
            ]
            for name, own in teaching["facts"].items()
            for part in own["parts"]
        ],
    )


def _material(lessons: Json) -> list[Table]:
    def tokens(own: Json, way: str) -> Cell:
        return Cell(f"{own[way]:,.0f}", f"{own[f'{way}_ratio']:.1f} times")

    def trained(ids: list[str]) -> Cell:
        return Cell(f"{len(ids):,}", f"id {', '.join(ids[:_IDS])}{', …' * (len(ids) > _IDS)}" * bool(ids))

    return table(
        "Facts and prompt tokens",
        "The median tokens of a panel's prompt: the question alone, with the three passages that BM25 ranks "
        "first, and with the whole document. A table stands for its passages.",
        [
            *("Lesson", "Facts", "Questions", "Panel rows in training"),
            *("Alone", "With BM25", "BM25 found the gold", "With the document"),
        ],
        [
            [
                *(Cell(name), Cell(f"{own['facts']:,}"), Cell(f"{own['questions']:,}")),
                *(trained(own["in_training"]), Cell(f"{own['tokens']['direct']:,.0f}")),
                *(tokens(own["tokens"], "bm25"), Cell(f"{own['tokens']['bm25_found']:,}")),
                tokens(own["tokens"], "document"),
            ]
            for name, own in lessons.items()
        ],
    )


def _cross(ways: Json) -> list[Table]:
    def share(own: Json, part: str, whole: str) -> Cell:
        return Cell(f"{own[part]:,} of {own[whole]:,}") if own[whole] else UNDEFINED

    return table(
        "Questions across lessons",
        "A whole answer has every value, and only the right decision. cross-lesson.jsonl has each step.",
        ["Way", "Whole answers", "Values", "Decisions", "Most calls"],
        [
            [
                *(Cell(way), share(own, "correct", "problems"), share(own, "values_right", "values")),
                *(share(own, "decisions_right", "decisions"), Cell(str(own["most_calls"]))),
            ]
            for way, own in ways.items()
        ],
    )
