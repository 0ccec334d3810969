"""What is wrong within a set of problems: duplicates, conflicting golds, long prompts and imbalance."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchmarks.data.checks.cues import truth
from benchmarks.data.problems import Reading
from rewards.grading import equivalent
from sampling.records.problem import Problem

_MOST_COMPARISONS = 300  # of golds that are written differently, as each may need SymPy
_FEWEST_FOR_BALANCE = 10
_LOPSIDED = 0.65
_TASK = re.compile(
    r"\?\s*\Z|(?:\A|[.?]\s+|\n[ \t]*)(?:Find|Compute|Determine|Evaluate|Calculate|Solve|What|How many)\b"
    r"|[,$]\s+(?:find|compute|determine|evaluate|calculate|what is|how many)\b"
)


@dataclass(frozen=True)
class Finding:
    """Something to mend or to know. `details` has a line for each row or set of rows concerned."""

    kind: str
    message: str
    details: Sequence[str] = ()


def repeats(problems: Sequence[Problem], places: Sequence[str]) -> Iterator[Finding]:
    """Prompts that occur twice, case and whitespace aside. `places` says where each problem is."""
    copies: dict[int, list[int]] = {}
    for index, problem in enumerate(problems):
        copies.setdefault(hash(_whole_prompt(problem).casefold()), []).append(index)
    duplicates, conflicts, extra, comparisons = [], [], 0, 0
    for indices in (own for own in copies.values() if len(own) > 1):
        first = problems[indices[0]]
        by_gold = {problems[index].gold: index for index in reversed(indices)}
        rivals = []
        for gold, index in by_gold.items():
            if gold != first.gold:
                comparisons += 1
                if comparisons > _MOST_COMPARISONS or not _agree(first, problems[index]):
                    rivals.append(index)
        if not rivals:
            extra += len(indices) - 1
            duplicates.append(" = ".join(places[index] for index in indices))
        # Where case is all that differs, as for the sets a and A, other golds are no conflict.
        elif rivals := [i for i in rivals if _whole_prompt(problems[i]) == _whole_prompt(first)]:
            sides = sorted([indices[0], *rivals])
            conflicts.append(", but ".join(f"{places[i]} has {problems[i].gold!r:.40}" for i in sides))
    if conflicts:
        message = f"{counted(len(conflicts), 'prompt')} with conflicting golds. Keep the right one of each."
        yield Finding("conflict", message, conflicts)
    if duplicates:
        yield Finding("duplicate", f"{counted(extra, 'duplicate prompt')}. Keep one of each.", duplicates)


def overlong(places: Sequence[str], tokens: Sequence[int], limit: int, exact: bool) -> Iterator[Finding]:
    about = "" if exact else "about "
    long = [f"{place}: {about}{n:,} tokens" for place, n in zip(places, tokens, strict=True) if n > limit]
    if long:
        message = (
            f"{counted(len(long), 'prompt')} too long: training leaves out those over {limit:,} tokens. "
            f"Shorten them, or raise rollout.max_prompt_tokens (here --max-prompt-tokens) to {max(tokens)}."
        )
        yield Finding("overlong", message + ("" if exact else " --model counts tokens exactly."), long)


def questions_as_claims(reading: Reading) -> tuple[Finding, bool] | None:
    """Matched pairs whose true claim is a question, and whether there are too many of them to train on."""
    if reading.layout.name != "matched pairs":
        return None
    originals = [(p, row) for p, row in zip(reading.problems, reading.rows, strict=True) if truth(p)]
    places = [f"{reading.source}, {row.place}" for p, row in originals if _TASK.search(str(p.prompt))]
    if not places:
        return None
    message = (
        f"{reading.source}: {len(places):,} of the {len(originals):,} originals are questions, not claims, "
        "so they are neither true nor false, and their wording alone tells them from their false twins. "
        "To train on verdicts, restate each as a claim that holds its answer."
    )
    return Finding("questions", message, places), len(places) > len(originals) / 5


def balance(problems: Sequence[Problem]) -> dict[str, int]:
    """How many problems have each verdict, and each option's label, commonest first."""
    golds = (_verdict(p) or p.gold or "" for p in problems if p.grader in ("verdict", "choice"))
    return dict(Counter(golds).most_common())


def imbalance(name: str, problems: Sequence[Problem]) -> Iterator[Finding]:
    """Where one constant answer would earn most of a grader's reward."""
    by_grader: dict[str, Counter[str | None]] = {}
    for problem in problems:
        by_grader.setdefault(problem.grader, Counter())[_verdict(problem) or problem.gold] += 1
    for grader, golds in by_grader.items():
        [(gold, count)], total = golds.most_common(1), golds.total()
        limit = _LOPSIDED if grader == "verdict" or len(golds) == 2 else 0.5
        if gold is not None and total >= _FEWEST_FOR_BALANCE and count > limit * total:
            yield Finding(
                "imbalance",
                f"{name} is imbalanced: {count:,} of its {total:,} {grader} golds are {gold!r:.40}, so that "
                f"answer alone scores {count / total:.0%}. Add problems with other golds.",
            )


def _whole_prompt(problem: Problem) -> str:
    prompt = problem.prompt
    return " ".join((prompt if isinstance(prompt, str) else " ".join(m.content for m in prompt)).split())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _verdict(problem: Problem) -> str | None:
    return problem.gold.capitalize() if problem.gold and problem.grader == "verdict" else None


def _agree(a: Problem, b: Problem) -> bool:
    return a.grader == b.grader and equivalent(a.gold or "", b.gold or "", a.grader)
