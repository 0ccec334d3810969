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
_DELIMITER_OR_SPACE = re.compile(r"(?<!\\)\\[()\[\]]|(?<!\\)\\[,;:]|\\q?quad|[~\s]")
_THIN_THOUSANDS = re.compile(r"(?<=\d)(?:\\,|[\u00a0\u2009\u202f])(?=\d{3}(?!\d))")
_IDLE_SPACE = re.compile(r"(?<![\d ]) +| +(?![\d ])")  # 3 1/2 is not 31/2
_BARE_NUMBERS = re.compile(r"\d+(?: +\d+)+")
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
    (answer, answer_unit), (gold, gold_unit) = _split_unit(_normalise(answer)), _split_unit(_normalise(gold))
    if answer_unit and gold_unit and answer_unit != gold_unit:
        return False
    if _IDLE_SPACE.sub("", answer) == _IDLE_SPACE.sub("", gold) != "":
        return True
    a, g = _parse(answer), _parse(gold)
    if a is None or g is None:
        return False
    if verify(g, a, timeout_seconds=None):
        return not _differ_in_scale(a, g)
    # math-verify rounds a lone decimal, but holds 2.5×10⁴ to be a float, and so unequal to 25000.
    exact_a, exact_g = _exact(a), _exact(g)
    if exact_a is a and exact_g is g:
        return False
    return verify(exact_g, exact_a, timeout_seconds=None) and not _differ_in_scale(exact_a, exact_g)


def _normalise(latex: str) -> str:
    latex = _DELIMITER_OR_SPACE.sub(" ", _THIN_THOUSANDS.sub("", latex)).replace("−", "-")
    latex = normalize_latex(latex.strip().removesuffix("."), _NORMALIZATION)
    return _WRAPPED_NUMBER.sub(r"\1", latex)


def _split_unit(latex: str) -> tuple[str, str]:
    """The value, and its unit (empty if there is none) less spaces, stops and a plural."""
    match = _UNIT.search(latex)
    if not match or _CHANGES_THE_VALUE.search(unit := match["styled"] or match["bare"]):
        return latex, ""
    return latex[: match.start()], re.sub(r"[ .]|(?<=\w\w)s\b", "", unit.casefold())


def _exact(value: Any) -> Any:
    """The value with its decimals as fractions: the same object where it has none."""
    decimals = value.atoms(sympy.Float)
    return value.xreplace({x: sympy.Rational(str(x)) for x in decimals}) if decimals else value


@lru_cache(maxsize=1024)
def _parse(latex: str) -> Any:
    if _BARE_NUMBERS.fullmatch(latex):
        return None  # the parser would add them up, as the parts of a mixed number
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
