"""Fuzz the maths grader's LaTeX parser against SymPy, and for hangs and crashes.

    python -m perf.fuzz_latex --minutes 60 --seed 0

Prints one JSON line for each finding and a summary at the end, and exits with 1 if anything was found.
`--case SEED:NUMBER` repeats one case. math-verify is never asked: only the code that runs in the
caller's process, where no deadline protects it, is tested.
"""

import argparse
import itertools
import json
import random
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import sympy

from rewards.graders import equivalent
from rewards.math.answers import parse_answer
from rewards.math.grader import MAX_ANSWER_CHARACTERS, compare_in_process
from rewards.math.tree import Node, UndecidedError, number
from rewards.math.values import evaluate

GRADER_SECONDS = 1.0  # of processor time; a comparison that takes longer counts as a hang
SYMPY_SECONDS = 0.5  # a case on which SymPy takes longer is skipped

X, N = sympy.Symbol("x", real=True), sympy.Symbol("n", integer=True, positive=True)
# Each operation's SymPy function and its spellings. `<0>` is an operand, and `[0]` one that is bracketed
# unless it is a single number or letter.
OPERATIONS: dict[str, tuple[Callable[..., Any], list[str]]] = {
    "add": (lambda a, b: a + b, ["<0>+<1>", "<0> + [1]"]),
    "subtract": (lambda a, b: a - b, ["<0>-[1]", "<0> − [1]"]),
    "multiply": (lambda a, b: a * b, [r"[0]\cdot [1]", r"[0] \times [1]", "(<0>)(<1>)", "[0]*[1]"]),
    "divide": (lambda a, b: a / b, [r"\frac{<0>}{<1>}", r"\dfrac{<0>}{<1>}", "[0]/[1]", r"{<0> \over <1>}"]),
    "power": (lambda a, b: a**b, ["[0]^{<1>}", "[0]^(<1>)"]),
    "max": (sympy.Max, [r"\max(<0>, <1>)", r"\max\{<0>, <1>\}"]),
    "min": (sympy.Min, [r"\min\left(<0>, <1>\right)"]),
    "negate": (lambda a: -a, ["(-[0])"]),
    "square": (lambda a: a**2, ["[0]^2", "[0]²", "[0]^{2}"]),
    "sqrt": (sympy.sqrt, [r"\sqrt{<0>}", "√(<0>)", "sqrt(<0>)"]),
    "cbrt": (lambda a: sympy.real_root(a, 3), [r"\sqrt[3]{<0>}"]),
    "abs": (sympy.Abs, [r"\left|<0>\right|", r"\lvert <0>\rvert "]),
    "floor": (sympy.floor, [r"\lfloor <0>\rfloor ", r"\left\lfloor <0>\right\rfloor ", "⌊<0>⌋"]),
    "ceil": (sympy.ceiling, [r"\lceil <0>\rceil "]),
    "sin": (sympy.sin, [r"\sin(<0>)", r"\sin\left(<0>\right)"]),
    "cos": (sympy.cos, [r"\cos(<0>)"]),
    "tan": (sympy.tan, [r"\tan(<0>)"]),
    "arctan": (sympy.atan, [r"\arctan(<0>)", r"\tan^{-1}(<0>)"]),
    "ln": (sympy.log, [r"\ln(<0>)"]),
    "log2": (lambda a: sympy.log(a, 2), [r"\log_2(<0>)", r"\log_{2}\left(<0>\right)"]),
    "exp": (sympy.exp, ["e^{<0>}", r"\exp(<0>)"]),
    "factorial": (sympy.factorial, ["(<0>)!"]),
    "choose": (lambda a: a * (a - 1) / 2, [r"\binom{<0>}{2}"]),
}
BINARY = list(OPERATIONS)[:7]
UNARY = list(OPERATIONS)[7:]
SYMBOLS = {"x": X, "n": N, r"\pi ": sympy.pi}
_COMMANDS = r"""
    2.5 1,000 999999 \\ \{ \} \frac \sqrt \text{ \infty \sin \log \in \binom \approx \max \gcd \lceil \rceil
    \begin{pmatrix} \end{pmatrix} \begin{cases} \end{cases} \dots \pm \pi \le \ne \sum_{k=1}^n \mathbb{Z}
    \overline{ \dot \pmod \quad \left( \right) \cup ^\circ 9^{ f(x)= e-9
"""
_WORDS = "or and cm is for all at when max the odd integer permutations of"
PIECES = [
    *"{}()[]_^,:;=<>|&%$-+/!.' 0129xnfCe\n\0\ud800é²±°∪§√⌊⌋…",
    *_COMMANDS.split(),
    *(f" {word} " for word in _WORDS.split()),
]


class OutOfTime(BaseException):
    """Raised by the timer. It is no `Exception`, so that nothing under test can swallow it."""


class Skipped(Exception):
    """SymPy gave no value to compare with."""


@dataclass(frozen=True)
class Expression:
    """A random expression: an operation on operands, or a numeral or symbol if there are none."""

    head: str
    operands: tuple["Expression", ...] = ()

    def latex(self, rng: random.Random) -> str:
        """Write the expression, with a random one of each operation's spellings."""
        if not self.operands:
            return self.head
        text = rng.choice(OPERATIONS[self.head][1]).replace("<0>", "\0").replace("<1>", "\1")
        text = text.replace("[0]", "\2").replace("[1]", "\3")
        written = {}
        for index, operand in enumerate(self.operands):
            written[index] = plain = operand.latex(rng)
            written[index + 2] = rf"\left({plain}\right)" if operand.operands else plain
        return text.translate(written)

    def exact(self, point: dict[Any, Any]) -> Any:
        """SymPy's value at the point. Raises `Skipped` unless it and all within it are real and moderate."""
        if not self.operands:
            return SYMBOLS[self.head].subs(point) if self.head in SYMBOLS else sympy.Rational(self.head)
        operands = [operand.exact(point) for operand in self.operands]
        if self.head in ("power", "exp", "factorial") and abs(operands[-1]) > 200:
            raise Skipped
        if self.head == "power" and operands[0] <= 0 and not operands[1].is_Integer:
            raise Skipped  # the grader takes real roots, and SymPy principal ones
        if self.head == "power" and operands == [0, 0]:
            raise Skipped  # the grader leaves 0⁰ undefined
        result = OPERATIONS[self.head][0](*operands)
        approximate = result.evalf(20)
        if not (approximate.is_Float or approximate == 0) or abs(approximate) > 1e300:
            raise Skipped
        return result

    def numerals(self) -> Iterator[Fraction]:
        """Yield every number that is written in the expression."""
        if not self.operands and self.head not in SYMBOLS:
            yield Fraction(self.head)
        for operand in self.operands:
            yield from operand.numerals()


def random_expression(rng: random.Random, depth: int, symbols: list[str]) -> Expression:
    """Draw an expression of at most this depth, over small numbers and the given symbols."""
    if depth == 0 or rng.random() < 0.15:
        numerals = [rng.randint(0, 12), rng.randint(1, 4), rng.randint(13, 3000), rng.randint(1, 999) / 100]
        return Expression(rng.choice(symbols) if rng.random() < 0.4 else str(rng.choice(numerals)))
    head = rng.choice(BINARY if rng.random() < 0.6 else UNARY)
    arity = 2 if head in BINARY else 1
    return Expression(head, tuple(random_expression(rng, depth - 1, symbols) for _ in range(arity)))


def changed(expression: Expression, rng: random.Random) -> Expression:
    """The expression with one operation or numeral changed, or one operation dropped."""
    operands = list(expression.operands)
    if not operands:
        return Expression(str(rng.randint(0, 12)))
    if rng.random() < 0.5:
        index = rng.randrange(len(operands))
        operands[index] = changed(operands[index], rng)
        return replace(expression, operands=tuple(operands))
    if expression.head == "ceil":
        return Expression("add", (replace(expression, head="floor"), Expression("1")))
    if rng.random() < 0.5:
        return rng.choice(operands)
    return replace(expression, head=rng.choice(BINARY if len(operands) == 2 else UNARY))


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise `OutOfTime` within the block once it has used so much processor time."""
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def sympy_value(expression: Expression, point: dict[Any, Any]) -> Any:
    """Return the value to 60 digits. Raise `Skipped` if SymPy fails or takes too long."""
    try:
        with time_limit(SYMPY_SECONDS):
            return expression.exact(point).evalf(60)
    except (OutOfTime, ArithmeticError, TypeError, ValueError, RecursionError) as error:
        raise Skipped from error


def differ(a: Any, b: Any, tolerance: float) -> bool:
    """Return whether two values differ by more than a relative tolerance."""
    return bool(abs(a - b) > tolerance * max(abs(a), abs(b)) and abs(a - b) > 1e-45)


def graded(answer: str, gold: str, case: dict[str, str]) -> bool | None:
    """Grade within the time limit, and record the pair in `case` for the report."""
    case.update(answer=answer, gold=gold)
    with time_limit(GRADER_SECONDS):
        return compare_in_process(answer, gold)


def check_value(rng: random.Random, case: dict[str, str]) -> str | None:
    """The parser's value for a constant expression is SymPy's."""
    expression = random_expression(rng, rng.randint(1, 4), [r"\pi "])
    expected = sympy_value(expression, {})
    case.update(answer=expression.latex(rng), sympy=str(expected))
    with time_limit(GRADER_SECONDS):
        tree = parse_answer(case["answer"]).tree
        try:
            found = tree and evaluate(Node("add", (tree, number(0))))
        except UndecidedError:
            raise Skipped from None
    if found is None:
        return "no value"
    return "wrong value" if differ(sympy.sympify(found).evalf(60), expected, 1e-30) else None


def check_respelling(rng: random.Random, case: dict[str, str]) -> str | None:
    """Two spellings of one expression are not called different."""
    expression = random_expression(rng, rng.randint(1, 3), list(SYMBOLS))
    sympy_value(expression, {X: sympy.Rational(7, 5), N: 5})
    answer = Expression("subtract", (Expression("add", (Expression("1"), expression)), Expression("1")))
    gold = f"0 + {expression.latex(rng)}"  # alone, 3-5 would be a range
    return "false reject" if graded(answer.latex(rng), gold, case) is False else None


def check_change(rng: random.Random, case: dict[str, str]) -> str | None:
    """A changed expression is refused if SymPy finds a point where its value differs."""
    gold = random_expression(rng, rng.randint(1, 3), rng.choice([["x"], ["n"], list(SYMBOLS)]))
    answer = changed(gold, rng)
    if not graded(answer.latex(rng), gold.latex(rng), case):
        return None
    written = {int(size) * times + step for size in gold.numerals() for times in (1, 2) for step in (0, 1)}
    for size in sorted({*range(1, 13), 64, *written} - {0}):
        for x in (size, -size, sympy.Rational(size, 7)):
            point = {X: x, N: size}
            try:
                # A decimal that is rightly rounded to four digits may pass.
                if differ(sympy_value(answer, point), sympy_value(gold, point), 1e-3):
                    case["point"] = str(point)
                    return "false accept"
            except Skipped:
                continue
    return None


def check_noise(rng: random.Random, case: dict[str, str]) -> str | None:
    """No text makes grading or voting raise or hang, and the vote is symmetric."""

    def noise() -> str:
        text = rng.choice(WRITTEN) if rng.random() < 0.6 else ""
        for _ in range(rng.randint(0, 3) if text else rng.randint(1, 12)):
            start = rng.randint(0, len(text))
            end = min(len(text), start + rng.choice([0, 0, 1, 4, 10]))
            repeated = (text[start:end] or rng.choice(PIECES)) * rng.choice([2, 5, 20, 300])
            text = text[:start] + (repeated if rng.random() < 0.25 else rng.choice(PIECES)) + text[end:]
        return text[:MAX_ANSWER_CHARACTERS]

    answer, gold = noise(), noise()
    graded(answer, gold, case)
    graded(f"1+{answer}-1", answer, case)
    graded(gold.replace("2", "(1+1)"), gold, case)
    case.update(answer=answer, gold=gold)
    with time_limit(GRADER_SECONDS):
        symmetric = equivalent(answer, gold, "math") == equivalent(gold, answer, "math")
    return None if symmetric else "asymmetric vote"


CHECKS = [check_value, check_respelling, check_change, check_noise]
# Real kinds of answer, for `check_noise` to damage.
_KINDS = Path(__file__).parents[1] / "tests" / "rewards" / "math" / "kinds.txt"
WRITTEN = [line.lstrip(" +-") for line in _KINDS.read_text("utf-8").splitlines()[2:] if line]


def run_case(seed: int, index: int) -> str:
    """Run one case, print what it finds, and return its outcome."""
    check, case = CHECKS[index % len(CHECKS)], {"case": f"{seed}:{index}"}
    try:
        finding = check(random.Random(case["case"]), case)
    except Skipped:
        return "skipped"
    except OutOfTime:
        finding = "hang"
    except Exception as error:
        finding, case["error"] = "crash", repr(error)[:200]
    if finding:
        print(json.dumps({"finding": finding, **case}), flush=True)
    return finding or "passed"


def _raise_out_of_time(*_: object) -> None:
    raise OutOfTime


def main() -> int:
    """Run cases until the time is up, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60, help="of wall time")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--case", help="SEED:NUMBER, as a finding gives it")
    options = parser.parse_args()
    signal.signal(signal.SIGPROF, _raise_out_of_time)
    started = time.monotonic()
    if options.case:
        outcomes = Counter([run_case(*map(int, options.case.split(":")))])
    else:
        indices = itertools.takewhile(
            lambda _: time.monotonic() - started < 60 * options.minutes, itertools.count()
        )
        outcomes = Counter(run_case(options.seed, index) for index in indices)
    times = {"wall_seconds": round(time.monotonic() - started), "cpu_seconds": round(time.process_time())}
    print(json.dumps({"cases": outcomes.total(), **times, **outcomes}))
    return int(bool(outcomes.keys() - {"passed", "skipped"}))


if __name__ == "__main__":
    sys.exit(main())
