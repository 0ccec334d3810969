"""What is wrong within a set of problems: duplicates, conflicting golds, long prompts and imbalance."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from benchmarks.data.checks.cues import truth
from benchmarks.data.problems import LoadedProblems
from rewards.graders import equivalent
from sampling.records.problem import Problem

_MOST_RIVALS = 10
_FEWEST_FOR_BALANCE = 10
_LOPSIDED = 0.65
_PLAIN_WORD = re.compile(r"(?<![\\\w])[^\W\d_]{2,}")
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
    duplicates, conflicts, extra = [], [], 0
    for alike in _copies(problems, range(len(problems)), str.casefold):
        # The sets a and A may well have other golds.
        parts = _copies(problems, alike, _case_of_symbols) if _rivals(problems, alike) else [alike]
        for indices in parts:
            if rivals := _rivals(problems, indices):
                sides = [indices[0], *rivals]
                conflicts.append(", but ".join(f"{places[i]} has {problems[i].gold!r:.40}" for i in sides))
            else:
                extra += len(indices) - 1
                duplicates.append(" = ".join(places[index] for index in indices))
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


def questions_as_claims(reading: LoadedProblems) -> tuple[Finding, bool] | None:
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


def two_labels(name: str, problems: Sequence[Problem]) -> Iterator[Finding]:
    """Golds such as 0 and 1, or T and F, which `auto` takes for mathematics and asks no verdict for."""
    golds = [problem.gold or "" for problem in problems if problem.grader == "math"]
    labels = sorted(set(golds))
    if len(golds) >= _FEWEST_FOR_BALANCE and len(labels) == 2:
        yield Finding(
            "two labels",
            f"{name} has only the golds {labels[0]!r:.40} and {labels[1]!r:.40}, graded as mathematics. If "
            "they are verdicts, write true and false, or for 1 and 0 choose the grader verdict.",
        )


def _copies(problems: Sequence[Problem], among: Iterable[int], key: Callable[[str], str]) -> list[list[int]]:
    copies: dict[int, list[int]] = {}
    for index in among:
        copies.setdefault(hash(key(_whole_prompt(problems[index]))), []).append(index)
    return [indices for indices in copies.values() if len(indices) > 1]


def _case_of_symbols(text: str) -> str:
    return _PLAIN_WORD.sub(lambda word: word[0].casefold(), text)


def _rivals(problems: Sequence[Problem], indices: Sequence[int]) -> list[int]:
    """The first problem with each gold that differs in meaning from the first of all."""
    first = problems[indices[0]]
    by_gold = {
        problems[index].gold: index for index in reversed(indices) if problems[index].gold != first.gold
    }
    return list(islice((i for i in sorted(by_gold.values()) if not _agree(first, problems[i])), _MOST_RIVALS))


def _whole_prompt(problem: Problem) -> str:
    prompt = problem.prompt
    return " ".join((prompt if isinstance(prompt, str) else " ".join(m.content for m in prompt)).split())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _verdict(problem: Problem) -> str | None:
    return problem.gold.capitalize() if problem.gold and problem.grader == "verdict" else None


def _agree(a: Problem, b: Problem) -> bool:
    return a.grader == b.grader and equivalent(a.gold or "", b.gold or "", a.grader)
