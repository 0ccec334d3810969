"""Grading speed: verdicts, maths beside math-verify, hostile text, and voting.

    python -m perf.grading COMPLETIONS.jsonl

Each line of the file has a gold in `gt` and a list of real completions in `code`.
"""

import gc
import json
import logging
import random
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import combinations
from pathlib import Path

import math_verify

from rewards.extraction import extract_answer
from rewards.graders import equivalent, grade

VERDICTS = 200_000


def seconds(work: Callable[[], object]) -> float:
    """Return the wall time that `work` takes."""
    gc.collect()  # or one side pays for what the other left behind
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def verdicts() -> None:
    """Print how many true-or-false completions are graded in a second."""
    reasoning = "Dividing by seven leaves no remainder, so the claim holds. " * 16
    cases = [(rf"{n}: {reasoning}\boxed{{\text{{{n % 3 == 0}}}}}", str(n % 2 == 0)) for n in range(VERDICTS)]
    took = seconds(lambda: [grade(completion, gold) for completion, gold in cases])
    print(f"Verdicts of {len(reasoning):,} characters: {VERDICTS / took:,.0f} a second")


def maths(file: Path) -> None:
    """Print the maths grader's speed beside math-verify's, on the real completions in a file."""
    rows = map(json.loads, file.read_text("utf-8").splitlines())
    cases = [(completion, row["gt"], "math") for row in rows for completion in row["code"]]
    # Most answers repeat another, or are the gold's own text. The second figure has neither advantage.
    distinct = {(extract_answer(case[0]), case[1]): case for case in cases}
    unlike = [case for (answer, gold), case in distinct.items() if answer != gold]
    for name, chosen in (("completions", cases), ("distinct answers that are not the gold's text", unlike)):
        with ProcessPoolExecutor(1) as fresh:  # so that no cache is warm
            print(f"Maths, {len(chosen):,} {name}: {fresh.submit(beside_math_verify, chosen).result()}")


def beside_math_verify(cases: list[tuple[str, str, str]]) -> str:
    """Grade the cases with both graders, and describe their speeds and how often they agree."""

    def peer(completion: str, gold: str, _grader: str) -> bool:
        return math_verify.verify(math_verify.parse(rf"\boxed{{{gold}}}"), math_verify.parse(completion))

    # Both sides finish their imports first, and then grade one completion at a time.
    logging.disable()
    for warm_up in (r"\sqrt{y}+\frac{1}{977}", r"\sum_{k=1}^{977} k"):
        case = rf"\boxed{{{warm_up}}}", "0.977", "math"
        peer(*case), grade(*case)
    ours = seconds(lambda: [grade(*case) for case in cases])
    theirs = seconds(lambda: [peer(*case) for case in cases])
    agreed = sum(grade(*case).correct == peer(*case) for case in cases)
    return (
        f"{len(cases) / ours:,.0f} a second, against math-verify's {len(cases) / theirs:,.0f} "
        f"({theirs / ours:.1f} times); they agree on {agreed:,}"
    )


def hostile() -> None:
    """Print the longest time that a megabyte of nested braces takes to grade."""
    shapes = ["{" * 500_000 + "}" * 500_000, "{ " * 250_000 + "} " * 250_000, "{{}" * 250_000 + "}" * 250_000]
    slowest = max(seconds(partial(grade, rf"\boxed{{{shape}}}", "1")) for shape in shapes)
    print(f"A megabyte of nested braces, the slowest of {len(shapes)} shapes: {slowest:.2f} s")


def voting() -> None:
    """Print the time that it takes to decide whether two answers vote together."""
    draw = random.Random(0).randrange
    forms = ["{}", r"\frac{{{}}}{{{}}}", r"{}\sqrt{{{}}}", "({}, {})", "{}x+{}"]
    answers = [form.format(draw(1, 999), draw(2, 99)) for form in forms for _ in range(100)]
    pairs = list(combinations(answers, 2))
    took = seconds(lambda: [equivalent(a, b, "math") for a, b in pairs])
    print(f"Voting, all pairs of {len(answers)} mixed answers: {took / len(pairs) * 1e6:.1f} µs a pair")


if __name__ == "__main__":
    verdicts()
    maths(Path(sys.argv[1]))
    hostile()
    voting()
