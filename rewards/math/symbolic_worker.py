"""The worker process that compares with math-verify what this package's own parser leaves undecided.

Any call into SymPy may run for ever, so this module is only ever run as a `ChildProcess`.
"""

import contextlib
import logging
import re
import resource
import signal
from functools import lru_cache
from typing import Any

import sympy
import sympy.physics.units  # simplify imports this late, and it cannot load once parse_expr is gone
from latex2sympy2_extended import NormalizationConfig, latex2sympy, normalize_latex
from math_verify import verify
from math_verify.grader import should_treat_as_complex
from sympy.parsing import sympy_parser

from rewards.child_process import serve

# Processor time, not wall time, so that a busy machine gives the same rewards as an idle one.
DEADLINE_SECONDS = 3
MEMORY_BYTES = 2 << 30

_FRACTION = re.compile(r"([-+]?\d+)(?:/(\d+))?")
_DECIMAL = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")

# The library's own unit rule is off: it reads 2m as 2, and cuts a formula short at an upright e.
_NORMALIZATION = NormalizationConfig(basic_latex=True, malformed_operators=True, nits=True, boxed="none")
_DELIMITER_OR_SPACE = re.compile(r"(?<!\\)\\[()\[\]]|(?<!\\)\\[,;:]|\\q?quad|[~\s]")
_NUMBERS_SIDE_BY_SIDE = re.compile(r"(?<![\d^_])\d+\.? +\d")  # the parser would add them, as a mixed number
_EXACT = {"float_rounding": 30, "numeric_precision": 30, "timeout_seconds": None}


def _read_numeral(text: str, *_args: object, **_options: object) -> sympy.Number:
    """Read a plain number. This replaces `parse_expr`, which calls `eval` on any string that SymPy meets."""
    text = text.strip()
    if fraction := _FRACTION.fullmatch(text):
        return sympy.Rational(int(fraction[1]), int(fraction[2] or 1))
    if _DECIMAL.fullmatch(text):
        return sympy.Float(text)
    raise ValueError(f"not a numeral: {text!r}")


def confine() -> None:
    """Stop this process from evaluating text, filling memory or outlasting its deadline."""
    sympy_parser.parse_expr = _read_numeral
    with contextlib.suppress(ValueError, OSError):  # macOS may refuse the limit, as may a lower hard one
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    # With no handler the kernel ends the process, even inside big-integer arithmetic or as an orphan.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])


def _compare_within_deadline(request: tuple[str, str]) -> bool | None:
    """Compare an (answer, gold) pair, and return None on an error. At the deadline this process dies."""
    signal.setitimer(signal.ITIMER_PROF, DEADLINE_SECONDS)
    try:
        return bool(same_value(*request))
    except Exception:
        return None
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def same_value(answer: str, gold: str) -> bool:
    """Return whether math-verify finds the answer equal to the gold. What it cannot parse is unequal."""
    parsed_answer, parsed_gold = _parse(answer), _parse(gold)
    if (
        parsed_answer is None
        or parsed_gold is None
        or _is_equation(parsed_answer) != _is_equation(parsed_gold)
    ):  # it would take x + y = 6 for 6
        return False
    return verify(parsed_gold, parsed_answer, **_EXACT) and not _has_unmatched_number(
        parsed_answer, parsed_gold
    )


@lru_cache(maxsize=1024)
def _parse(latex: str) -> Any:
    """Return the SymPy form of some LaTeX, with decimals as exact fractions, or None if it has none."""
    latex = _DELIMITER_OR_SPACE.sub(" ", latex).replace("−", "-").strip().removesuffix(".")
    if _NUMBERS_SIDE_BY_SIDE.search(latex):
        return None
    # math_verify.parse is avoided: it falls back on a fragment of the text, and on parse_expr.
    try:
        latex = normalize_latex(latex, _NORMALIZATION)
        parsed = latex2sympy(latex, is_real=not should_treat_as_complex(latex), normalization_config=None)
        return parsed.xreplace({x: sympy.Rational(str(x)) for x in parsed.atoms(sympy.Float)})
    except MemoryError:
        raise
    except Exception:  # the parser reports bad LaTeX with a bare Exception
        return None


def _is_equation(parsed: Any) -> bool:
    """Return whether this is an equation that is not simply `x = …`."""
    return isinstance(parsed, sympy.Eq) and not parsed.lhs.is_Symbol


def _has_unmatched_number(a: Any, b: Any) -> bool:
    """Return whether a number on one side equals none on the other. math-verify equates all tiny numbers."""
    ours, theirs = _numbers(a), _numbers(b)
    if len(ours) != len(theirs):
        return False
    return any(all(_differ(x, y) for y in theirs) for x in ours) or any(
        all(_differ(x, y) for x in ours) for y in theirs
    )


def _numbers(parsed: Any) -> list[Any]:
    if isinstance(parsed, sympy.MatrixBase):
        return [entry for entry in parsed if entry.is_number]
    if isinstance(parsed, sympy.Expr):
        return [parsed] if parsed.is_number else []
    return [number for part in parsed.args for number in _numbers(part)]


def _differ(x: Any, y: Any) -> bool:
    x, y = x.doit(), y.doit()
    return x != y and sympy.simplify(x - y) != 0 and not (x - y).equals(0)


if __name__ == "__main__":
    logging.disable()  # math-verify warns that its own timeout is off
    confine()
    same_value(r"\frac{x}{2}+\sqrt{2}", "0.5")  # lazy imports must not count against the first deadline
    serve(_compare_within_deadline)
