"""Comparing two LaTeX answers with math-verify.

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
_DELIMITER_OR_SPACE = re.compile(r"(?<!\\)\\[()\[\]]|(?<!\\)\\[,;:]|\\q?quad|~")
_THIN_THOUSANDS = re.compile(r"(?<=\d)\\,(?=\d{3}(?!\d))")
_WRAPPED_NUMBER = re.compile(r"\\text\s*\{\s*(-?[\d.,/]+)\s*\}")
_UNIT = re.compile(
    r"""(?<=[^\s=,+\-*/^_({])
        (?: \s*\\(?:text|mbox)\s*\{\s*(?![ei]\s*\})(?P<styled>[a-zA-Z][a-zA-Z./\ ]*)\}
          | \s+(?P<bare>[a-z]{4,}|[cmk]m|[mk]g|ft|mph) )
        (?:\^\{?[23]\}?)?$""",
    re.VERBOSE,
)
_CHANGES_THE_VALUE = re.compile(
    r"\b(?:hundred|thousand|[mb]illion|trillion|dozen|squared|cubed|or|not)", re.I
)
_RELATIVE_TOLERANCE = sympy.Rational(1, 10_000)


def same_value(answer: str, gold: str) -> bool:
    """Whether the answer equals the gold as mathematics. What cannot be parsed is compared as text."""
    answer, gold = _normalise(answer), _normalise(gold)
    if answer.replace(" ", "") == gold.replace(" ", "") != "":
        return True
    parsed_answer, parsed_gold = _parse(answer), _parse(gold)
    if parsed_answer is None or parsed_gold is None:
        return False
    agree = verify(parsed_gold, parsed_answer, timeout_seconds=None)
    return agree and not _differ_in_scale(parsed_answer, parsed_gold)


def _normalise(latex: str) -> str:
    latex = _DELIMITER_OR_SPACE.sub(" ", _THIN_THOUSANDS.sub("", latex)).replace("−", "-")
    latex = normalize_latex(latex.strip().removesuffix("."), _NORMALIZATION)
    latex = _WRAPPED_NUMBER.sub(r"\1", latex)
    unit = _UNIT.search(latex)
    if unit and not _CHANGES_THE_VALUE.search(unit["styled"] or unit["bare"]):
        return latex[: unit.start()]
    return latex


@lru_cache(maxsize=1024)
def _parse(latex: str) -> Any:
    # math_verify.parse is avoided: it falls back on a fragment of the text, and on parse_expr.
    try:
        return latex2sympy(latex, is_real=not should_treat_as_complex(latex), normalization_config=None)
    except MemoryError:
        raise
    except Exception:  # the parser reports bad LaTeX with a bare Exception
        return None


def _differ_in_scale(a: Any, b: Any) -> bool:
    """Whether two numbers are far apart for their size: math-verify's rounding equates all tiny ones."""
    for side in (a, b):
        # UnevaluatedExpr marks a percentage, which may stand for either 9 or 0.09.
        if not isinstance(side, sympy.Expr) or not side.is_number or side.has(sympy.UnevaluatedExpr):
            return False
    x, y = a.doit().evalf(30), b.doit().evalf(30)
    if not (x.is_finite and y.is_finite):
        return False
    far_apart = abs(x - y) > _RELATIVE_TOLERANCE * (abs(x) + abs(y))
    # A disguised zero evaluates to noise, which is far from zero for its size.
    return far_apart == sympy.true and sympy.simplify(a - b) != 0
