"""Running every check, and saying what they found."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from benchmarks.data.checks import faults
from benchmarks.data.checks.cues import Cues, score_cues
from benchmarks.data.checks.faults import Finding, counted
from benchmarks.data.checks.golds import doubtful_golds
from benchmarks.data.checks.overlap import find_overlap
from benchmarks.data.checks.wording import prompt_text
from benchmarks.data.problems import LoadedProblems, read_source
from benchmarks.data.sources import Source
from sampling.records.errors import UsageError
from sampling.records.problem import Problem

_DETAILS_SHOWN = 5
_CHARACTERS_A_TOKEN = 4  # generous for mathematics, so that an estimate seldom raises a false alarm


@dataclass(frozen=True)
class Summary:
    """What one source holds."""

    source: str
    layout: str
    columns: Mapping[str, str]
    rows: int
    problems: int
    groups: int
    pairs: int
    graders: Mapping[str, int]
    balance: Mapping[str, int]
    cues: Cues | None


@dataclass(frozen=True)
class Overlap:
    """A problem of the source `against`, where the checked sources have it, and what they share."""

    against: str
    id: str
    by: Sequence[str]
    matches: Sequence[Mapping[str, str]]  # the source, place and id of each


@dataclass(frozen=True)
class Check:
    """All that was found. `against` counts the problems of each source that was compared."""

    sources: Sequence[Summary]
    against: Mapping[str, int]
    faults: Sequence[Finding]
    warnings: Sequence[Finding]
    overlap: Sequence[Overlap]

    @property
    def ok(self) -> bool:
        return not (self.faults or self.overlap)

    def as_dict(self) -> dict[str, Any]:
        return {"format": 1, "ok": self.ok, **asdict(self)}

    def __str__(self) -> str:
        lines = [line for summary in self.sources for line in _described(summary)]
        lines += [f"\nFault: {with_details(finding)}" for finding in self.faults] or ["\nNo faults."]
        lines += [f"\nWarning: {with_details(finding)}" for finding in self.warnings]
        for source, total in self.against.items():
            found = [_overlap_line(own) for own in self.overlap if own.against == source]
            message = f"Overlap: {len(found):,} of the {total:,} problems of {source}."
            lines.append(
                "\n" + (with_details(Finding("", message, found)) if found else f"No overlap with {source}.")
            )
        return "\n".join(lines)


def check_data(
    *sources: Source,
    against: Sequence[Source] = (),
    grader: str = "auto",
    columns: Mapping[str, str] | None = None,
    against_columns: Mapping[str, str] | None = None,
    max_prompt_tokens: int = 1024,
    count_tokens: Callable[[Sequence[Problem]], list[int]] | None = None,
    prefix: str = "",
) -> Check:
    """Checks sources that would be trained on together, and compares them with those `against`.

    Those need no golds, and are read with `columns` where they have them, or with `against_columns`.
    Without `count_tokens`, lengths are estimated. The other arguments are as for `read_problems`.
    """
    readings = [read_source(source, grader, columns, split="train", prefix=prefix) for source in sources]
    others = [_benchmark(source, columns, against_columns, prefix) for source in against]
    problems = [problem for reading in readings for problem in reading.problems]
    origins = [(reading.source, row.place) for reading in readings for row in reading.rows]
    places = [f"{source}, {place}" if len(readings) > 1 else place for source, place in origins]
    summaries = [_summary(reading) for reading in readings]
    found: list[Finding] = []
    warnings: list[Finding] = []
    for reading, summary in zip(readings, summaries, strict=True):
        found += _row_faults(reading)
        if questions := faults.questions_as_claims(reading):
            (found if questions[1] else warnings).append(questions[0])
        warnings += doubtful_golds(reading)
        warnings += faults.two_labels(reading.source, reading.problems)
        warnings += [*faults.imbalance(reading.source, reading.problems), *cue(reading.source, summary.cues)]
    for other in (other for other in others if other.unusable):
        message = f"{counted(len(other.unusable), 'row')} of {other.source} could not be read or compared."
        (warnings if other.problems else found).append(Finding("not compared", message, other.unusable))
    tokens = (count_tokens or _estimated_tokens)(problems) if problems else []
    found += faults.repeats(problems, places)
    found += faults.overlong(places, tokens, max_prompt_tokens, exact=count_tokens is not None)
    overlap = [
        Overlap(
            other.source,
            match.problem.id,
            match.by,
            [{"source": origins[i][0], "place": origins[i][1], "id": problems[i].id} for i in match.indices],
        )
        for other, matches in zip(others, find_overlap(problems, [o.problems for o in others]), strict=True)
        for match in matches
    ]
    return Check(summaries, {other.source: len(other.problems) for other in others}, found, warnings, overlap)


def cue(name: str, cues: Cues | None) -> Iterator[Finding]:
    if cues and cues.found:
        yield Finding(
            "cue",
            f"{name} has a surface cue: words alone tell true from false {cues.score:.0%} of the time, so a "
            "model can learn that in place of the subject. Word true and false claims alike.",
            [f'"{w.word}" is in {w.true:.0%} of true claims and {w.false:.0%} of false' for w in cues.words],
        )


def with_details(finding: Finding) -> str:
    shown = finding.details if finding.kind == "cue" else finding.details[:_DETAILS_SHOWN]
    lines = [finding.message, *(line if len(line) < 400 else f"{line[:400]}…" for line in shown)]
    if more := len(finding.details) - len(shown):
        lines.append(f"… and {more:,} more.")
    return "\n  ".join(lines)


def _benchmark(
    source: Source, shared: Mapping[str, str] | None, own: Mapping[str, str] | None, prefix: str
) -> LoadedProblems:
    if shared and not own:
        with suppress(UsageError):
            return read_source(source, columns=shared, need_gold=False)
    return read_source(
        source, columns=own, need_gold=False, prefix=f"{prefix}against{'-' if prefix else '_'}"
    )


def _row_faults(reading: LoadedProblems) -> Iterator[Finding]:
    if reading.unusable:
        yield Finding("unusable", f"{counted(len(reading.unusable), 'unusable row')}.", reading.unusable)
    if reading.mislabelled:
        message = f"{counted(len(reading.mislabelled), 'duplicate id')} or wrong pair."
        yield Finding("label", message, reading.mislabelled)


def _estimated_tokens(problems: Sequence[Problem]) -> list[int]:
    return [len(prompt_text(problem).encode()) // _CHARACTERS_A_TOKEN for problem in problems]


def _summary(reading: LoadedProblems) -> Summary:
    problems = reading.problems
    return Summary(
        reading.source,
        reading.layout.name,
        dict(reading.layout.columns),
        reading.row_count,
        len(problems),
        len({problem.group for problem in problems}),
        len({problem.pair for problem in problems} - {None}),
        dict(Counter(problem.grader for problem in problems)),
        faults.balance(problems),
        score_cues(problems),
    )


def _described(summary: Summary) -> Iterator[str]:
    def listed(counts: Mapping[str, int]) -> str:
        return ", ".join(f"{name} {count:,}" for name, count in counts.items())

    pairs = f", {counted(summary.pairs, 'pair')}" if summary.pairs else ""
    problems, groups = counted(summary.problems, "problem"), counted(summary.groups, "group")
    yield f"{summary.source}: {problems}, {groups}{pairs}"
    columns = "".join(
        f"; {field} from {column}" for field, column in summary.columns.items() if field != column
    )
    yield f"  Layout: {summary.layout}{columns}"
    yield f"  Graders: {listed(summary.graders) or 'none'}"
    if summary.balance:
        yield f"  Balance: {listed(summary.balance)}"
    if summary.cues:
        verdict = "" if summary.cues.found else ", which is no cue"
        yield f"  Words alone score {summary.cues.score:.0%} (chance is 50%){verdict}"


def _overlap_line(overlap: Overlap) -> str:
    first, *rest = overlap.matches
    more = f" and {len(rest)} more" if rest else ""
    return f"id {overlap.id} matches {first['source']}, {first['place']}{more}, by {' and '.join(overlap.by)}"
