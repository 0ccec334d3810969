"""Grading speed: verdicts, maths beside math-verify, hostile text, and voting.

    python -m perf.grading COMPLETIONS.jsonl

Each line of the file has a gold in `gt` and a list of real completions in `code`.
"""

import json
import logging
import random
import sys
import time
from collections.abc import Callable
from itertools import combinations
from pathlib import Path

import math_verify

from rewards.grading import equivalent, grade, grade_all

VERDICTS = 200_000


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def verdicts() -> None:
    reasoning = "Dividing by seven leaves no remainder, so the claim holds. " * 16
    cases = [(rf"{n}: {reasoning}\boxed{{\text{{{n % 3 == 0}}}}}", str(n % 2 == 0)) for n in range(VERDICTS)]
    took = seconds(lambda: [grade(completion, gold) for completion, gold in cases])
    print(f"Verdicts of {len(reasoning):,} characters: {VERDICTS / took:,.0f} a second")


def maths(file: Path) -> None:
    rows = map(json.loads, file.read_text("utf-8").splitlines())
    cases = [(completion, row["gt"], "math") for row in rows for completion in row["code"]]

    def peer(completion: str, gold: str, _grader: str) -> bool:
        return math_verify.verify(math_verify.parse(rf"\boxed{{{gold}}}"), math_verify.parse(completion))

    # Both sides finish their imports first, and neither has seen these answers.
    warm_up = r"\boxed{\sqrt{y}+\frac{1}{977}}", "0.977", "math"
    peer(*warm_up), grade(*warm_up)
    ours, theirs = seconds(lambda: grade_all(cases)), seconds(lambda: [peer(*case) for case in cases])
    print(
        f"Maths, {len(cases):,} completions: {len(cases) / ours:,.0f} a second, "
        f"against math-verify's {len(cases) / theirs:,.0f} ({theirs / ours:.1f} times)"
    )


def hostile() -> None:
    braces = r"\boxed{" + "{" * 500_000 + "}" * 500_000 + "}"
    print(f"A megabyte of nested braces: {seconds(lambda: grade(braces, '1')):.2f} s")


def voting() -> None:
    draw = random.Random(0).randrange
    forms = ["{}", r"\frac{{{}}}{{{}}}", r"{}\sqrt{{{}}}", "({}, {})", "{}x+{}"]
    answers = [form.format(draw(1, 999), draw(2, 99)) for form in forms for _ in range(100)]
    pairs = list(combinations(answers, 2))
    took = seconds(lambda: [equivalent(a, b, "math") for a, b in pairs])
    print(f"Voting, all pairs of {len(answers)} mixed answers: {took / len(pairs) * 1e6:.1f} µs a pair")


if __name__ == "__main__":
    logging.disable()
    verdicts()
    maths(Path(sys.argv[1]))
    hostile()
    voting()
