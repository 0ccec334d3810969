"""Comparing two LaTeX answers with math-verify, for what `rewards.latex` leaves undecided.

Any call here may run for ever, so only `rewards.symbolic_worker` imports this module.
"""

import re
from functools import lru_cache
from typing import Any

import sympy
from latex2sympy2_extended import NormalizationConfig, latex2sympy, normalize_latex
from math_verify import verify
from math_verify.grader import should_treat_as_complex

# The library's own unit rule is off: it reads 2m as 2, and cuts a formula short at an upright e.
_NORMALIZATION = NormalizationConfig(basic_latex=True, malformed_operators=True, nits=True, boxed="none")
_DELIMITER_OR_SPACE = re.compile(r"(?<!\\)\\[()\[\]]|(?<!\\)\\[,;:]|\\q?quad|[~\s]")
_NUMBERS_SIDE_BY_SIDE = re.compile(r"(?<![\d^_])\d+\.? +\d")  # the parser would add them, as a mixed number
_EXACT = {"float_rounding": 30, "numeric_precision": 30, "timeout_seconds": None}


def same_value(answer: str, gold: str) -> bool:
    """Whether the answer equals the gold as mathematics. What cannot be parsed is unequal."""
    a, g = _parse(answer), _parse(gold)
    if a is None or g is None or _is_equation(a) != _is_equation(g):  # it would take x + y = 6 for 6
        return False
    return verify(g, a, **_EXACT) and not _has_unmatched_number(a, g)


@lru_cache(maxsize=1024)
def _parse(latex: str) -> Any:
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
    return isinstance(parsed, sympy.Eq) and not parsed.lhs.is_Symbol


def _has_unmatched_number(a: Any, b: Any) -> bool:
    """Whether a number on one side equals none on the other: math-verify equates all that are tiny."""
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
