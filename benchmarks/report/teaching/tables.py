"""The tables of a taught run, and of several side by side."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain, zip_longest
from urllib.parse import urlencode

from benchmarks.report.cells import UNDEFINED, Cell, Table, table
from benchmarks.report.teaching.facts_tables import facts_tables
from benchmarks.report.teaching.figures import controls_of, own_ends
from benchmarks.report.teaching.retention import COUNTS
from benchmarks.report.teaching.sentences import routed
from benchmarks.report.wording import Json, percent

_FLIPPED = 20
_EXCERPT = 100
_PARTS = 60
_FLIPS = "Lost and gained rows flipped after the panel's own end, or for a control since the base model."


def teaching_tables(name: str, run: Json) -> list[Table]:
    """`run` has `retention` and `teaching`."""
    teaching = run["teaching"]
    return [
        *retention_table(run),
        *_matrix(teaching),
        *facts_tables(teaching),
        *_flipped(name, teaching["flipped"]),
        *_lessons(teaching["lessons"]),
        *_router(teaching["router"]),
        *_components(teaching["components"]),
        *_lineage(teaching),
    ]


def retention_table(run: Json) -> list[Table]:
    return table(
        "Retention",
        f"Counts of right rows. A panel's own end is that of the first lesson of its name. {_FLIPS}",
        ["Panel", "Rows", "Before", "Own end", "Final", "Lost", "Gained"],
        [[Cell(name), *(_count(own.get(key)) for key in COUNTS)] for name, own in _counted(run)],
    )


def side_by_side(runs: Mapping[str, Json]) -> list[Table]:
    counts = {name: dict(_counted(run)) for name, run in runs.items()}
    panels = [name for run in runs.values() for name in run["retention"]]
    names = dict.fromkeys([*panels, *chain(*counts.values())])

    def cell(own: Json | None) -> Cell:
        if not own or own["lost_count"] is None:
            return UNDEFINED
        since = own.get("own_end", own["before"])
        return Cell(f"{since:,} → {own['final']:,}", f"{own['lost_count']:,} lost" * bool(own["lost_count"]))

    return table(
        "Retention by run",
        "Right rows at each panel's own end, and at the end of the run. A control's begin at the base model.",
        ["Own end → final", *runs],
        [[Cell(name), *(cell(own.get(name)) for own in counts.values())] for name in names],
    )


def _counted(run: Json) -> Iterator[tuple[str, Json]]:
    panels, total = run["retention"], run["teaching"]["totals"]
    yield from panels.items()
    if len(panels) > 1:
        yield "All panels" if total["panels"] == len(panels) else "Panels with every count", total
    yield from controls_of(run["teaching"]).items()


def _matrix(teaching: Json) -> list[Table]:
    states, right = teaching["matrix"]["states"], teaching["matrix"]["right"]
    ends = own_ends(teaching)
    rows = [
        *((name, right[name]) for name in ends),
        *[("All panels", teaching["matrix"]["total"])] * (len(ends) > 1),
        *((name, right[name]) for name in controls_of(teaching)),
    ]
    return table(
        "Retention matrix",
        "Right rows before teaching, and after each lesson in turn. A panel's own end is bold, and a dash "
        "marks one that was not read.",
        ["Panel", "Before", *_numbered([own["after"] for own in states[1:]])],
        [
            [
                Cell(name),
                *(_count(n, at["step"] == ends.get(name)) for n, at in zip(own, states, strict=True)),
            ]
            for name, own in rows
        ]
        * (len(states) > 1),
    )


def _flipped(run: str, flipped: list[Json]) -> list[Table]:
    queues: dict[str, dict[str, list[Json]]] = {"lost": {}, "gained": {}}
    for own in flipped:
        queues[own["change"]].setdefault(own["panel"], []).append(own)
    turns = chain(*(turn for panels in queues.values() for turn in zip_longest(*panels.values())))
    rows = []
    for own in list(filter(None, turns))[:_FLIPPED]:
        link = "#" + urlencode({"run": run, "benchmark": own["panel"], "problem": own["problem_id"]})
        states = own["own_end"], own["final"]
        moved = states[0]["adapter"] != states[1]["adapter"]
        answers = [
            Cell(text, (state["adapter"] or "base model") * moved)
            for text, state in zip(_excerpts([state["answer"] for state in states]), states, strict=True)
        ]
        rows.append([Cell(own["problem_id"], f"{own['panel']}, {own['change']}", link=link), *answers])
    note = "The answers at the panel's own end and at the end of the run, around their first difference."
    if len(flipped) > _FLIPPED:
        note += f" These are {_FLIPPED} of {len(flipped):,}, lost ones first. report.json has them all."
    return [Table("Rows that flipped", note, ["Row", "Own end", "Final"], rows, quotes=True)] * bool(rows)


def _excerpts(answers: list[str | None]) -> Iterator[str]:
    pairs = zip_longest(*(own or "" for own in answers))
    same = next((place for place, (a, b) in enumerate(pairs) if a != b), 0)
    start = same - _EXCERPT // 2 if same > _EXCERPT * 3 // 4 else 0
    for own in answers:
        end = start + _EXCERPT
        yield "…" * bool(start) + own[start:end] + "…" * (len(own) > end) if own else "(no answer)"


def _lessons(lessons: list[Json]) -> list[Table]:
    def figure(value: float | None) -> Cell:
        return UNDEFINED if value is None else Cell(f"{value:.3f}")

    undone = any(own["undone"] for own in lessons)
    return table(
        "Lessons",
        "Losses are held out: the first that was measured, and that at the lesson's end. Only a reply's "
        "tokens are supervised, and the presented ones include its prompt's."
        + " An update is undone when the router finds that it went to the last lesson's adapter."
        * undone,
        [
            *("Lesson", "First loss", "End loss", "Updates", "Undone", "Supervised tokens"),
            *("Presented tokens", "Median seconds", "Adapters"),
        ],
        [
            [
                *(Cell(name), figure(own["first_loss"]), figure(own["end_loss"]), _count(own["updates"])),
                _count(own["undone"] if undone else None),
                *(_count(own["tokens"]), _count(own["model_tokens"]), figure(own["median_seconds"])),
                Cell(", ".join(own["adapters"])) if own["adapters"] else UNDEFINED,
            ]
            for name, own in zip(_numbered([own["name"] for own in lessons]), lessons, strict=True)
            if own["updates"]
        ],
    )


def _router(router: Json | None) -> list[Table]:
    def cell(own: Json) -> Cell:
        return Cell(routed(own), f"{own['right']:,} of {own['rows']:,}") if own["rows"] else UNDEFINED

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
        [[Cell(name), *(cell(own[kind]) for own in router.values())] for kind, name in kinds.items()]
        if router
        else [],
    )


def _components(components: Mapping[str, Json]) -> list[Table]:
    def cell(own: Json, key: str) -> Cell:
        return UNDEFINED if own[key] is None else Cell(percent(own[key] / own["problems"]))

    # Golds whose keys are data have a part for each key, so the commonest come first.
    parts = [(f"{name}: {part}", own) for name, parts in components.items() for part, own in parts.items()]
    note = "Shares of structured answers that parse, and that have each part of the gold right."
    if len(parts) > _PARTS:
        note += f" These are the commonest {_PARTS} of {len(parts):,} parts. report.json has them all."
        parts = sorted(parts, key=lambda part: -part[1]["problems"])[:_PARTS]
    return table(
        "Components",
        note,
        ["Part", "Rows", "Own end", "Final"],
        [
            [Cell(name), _count(own["problems"]), cell(own, "own_end"), cell(own, "final")]
            for name, own in parts
        ],
    )


def _lineage(teaching: Json) -> list[Table]:
    return table(
        "Lineage",
        "Each checkpoint, with the start of its digest and of its parent's.",
        ["Checkpoint", "Digest", "Parent", "Trainable parameters", "Adapters changed"],
        [
            [
                *(Cell(f"step-{own['step']}", own["lesson"] or ""), Cell(own["digest"][:12])),
                *(Cell(own["parent"][:12]), _count(own["trainable"])),
                Cell(", ".join(own["changed"]) or "none") if teaching["adapters_used"] else UNDEFINED,
            ]
            for own in teaching["lineage"]
        ],
    )


def _numbered(names: list[str]) -> Iterator[str]:
    """A lesson that returns is `NAME (2)`."""
    seen = Counter[str]()
    for name in names:
        seen[name] += 1
        yield name + f" ({seen[name]})" * (seen[name] > 1)


def _count(number: int | None, strong: bool = False) -> Cell:
    return UNDEFINED if number is None else Cell(f"{number:,}", strong=strong)
