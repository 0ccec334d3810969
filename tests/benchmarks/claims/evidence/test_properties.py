"""Soundness, against plain loops and mpmath."""

import operator
import re
from fractions import Fraction
from pathlib import Path

import mpmath
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.claims.evidence.findings import examine, is_refuted, same_formula

SIGNS = {"<": operator.lt, r"\le": operator.le, "=": operator.eq, r"\ne": operator.ne, ">": operator.gt}
LINES = [
    line
    for path in sorted(Path(__file__).parent.glob("*edits.txt"))
    for line in path.read_text().splitlines()
]
STATEMENTS = [re.sub("«(.*?)¦.*?»", r"\1", line) for line in LINES]
PIECES = re.compile(r"\\?[A-Za-z]+|\d+|.")

polynomials = st.lists(st.integers(-9, 9), min_size=1, max_size=5)


def written(coefficients, x):
    return " + ".join(f"({a}){x}^{i}" if i else f"({a})" for i, a in enumerate(coefficients))


def value(coefficients, x):
    return sum(a * x**i for i, a in enumerate(coefficients))


@st.composite
def clauses(draw, x="m", y="n"):
    """A clause about two variables, and the same as a function."""
    p, q = draw(polynomials), draw(polynomials)
    if draw(st.booleans()):
        modulus = draw(st.integers(2, 9))
        text = rf"${written(p, x)} \equiv {written(q, y)} \pmod{{{modulus}}}$"
        return text, lambda m, n: (value(p, m) - value(q, n)) % modulus == 0
    sign = draw(st.sampled_from(list(SIGNS)))
    return f"${written(p, x)} {sign} {written(q, y)}$", lambda m, n: SIGNS[sign](value(p, m), value(q, n))


@given(clauses(), clauses(), st.sampled_from(["and", "or", "if and only if", "if"]), st.booleans())
def test_over_a_finite_range_the_verdict_is_that_of_a_plain_loop(a, b, word, universal):
    join = {"and": operator.and_, "or": operator.or_, "if": operator.ge}.get(word, operator.eq)
    span = range(-2, 4)
    rows = [[join(a[1](m, n), b[1](m, n)) for n in span] for m in span]
    claim = f"for every integer $n$ from $-2$ to $3$, {a[0]} {word} {b[0]}."
    outer = (
        "For every integer $m$ from $-2$ to $3$,"
        if universal
        else "There is an integer $m$ from $-2$ to $3$ such that"
    )
    true = (all if universal else any)(map(all, rows))
    refuted = is_refuted(f"{outer} {claim}")
    assert not (true and refuted)
    assert true or refuted or word == "if and only if"  # where a side lacks n, that has two readings


@settings(max_examples=40)
@given(st.lists(clauses("n", "n"), min_size=1, max_size=3))
def test_an_integer_that_exists_is_never_denied(conditions):
    # No root lies beyond 19 and no period exceeds 504, so the loop decides.
    true = any(all(holds(n, n) for _, holds in conditions) for n in range(-530, 530))
    text = " and ".join(text for text, _ in conditions)
    assert is_refuted(f"There is an integer $n$ such that {text}.") <= (not true)
    assert is_refuted(f"There is no integer $n$ such that {text}.") <= true


@settings(max_examples=30)
@given(polynomials, st.fractions(-50, 50, max_denominator=99), st.sampled_from(["real", "rational"]))
def test_a_planted_solution_is_never_denied(p, x, domain):
    y, tiny = value(p, x) + x**5, Fraction(1, 10**9)
    left = written(p, "x") + " + x^5"
    for claim in (f"{left} = {y}", f"{y - tiny} < {left} < {y + tiny}"):
        assert not is_refuted(f"There is a {domain} $x$ with ${claim}$.")


FUNCTIONS = {
    r"\sqrt{2 + (#)^2}": lambda x: mpmath.sqrt(2 + x**2),
    r"\sqrt[3]{#}": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    r"\sin(#)": mpmath.sin,
    r"\tan(#)": mpmath.tan,
    r"\arctan(#)": mpmath.atan,
    r"\ln(1 + (#)^2)": lambda x: mpmath.log(1 + x**2),
    r"e^{\cos(#)}": lambda x: mpmath.exp(mpmath.cos(x)),
    r"(# + 10^{9}) - 10^{9}": lambda x: x,
    r"\frac{1000 \pi}{1 + |#|}": lambda x: 1000 * mpmath.pi / (1 + abs(x)),
}


@given(st.integers(1, 99), st.lists(st.sampled_from(list(FUNCTIONS)), min_size=1, max_size=4))
def test_rounding_never_refutes_a_bound_that_is_true_to_thirty_places(n, steps):
    with mpmath.workdps(80):
        text, x = str(n), mpmath.mpf(n)
        for step in steps:
            text, x = step.replace("#", text), FUNCTIONS[step](x)
        near = int(mpmath.nint(x * 10**30))
    assert not is_refuted(rf"$\frac{{{near - 1}}}{{10^{{30}}}} < {text} < \frac{{{near + 1}}}{{10^{{30}}}}$")


@settings(max_examples=120)
@given(
    st.sampled_from(STATEMENTS),
    st.sampled_from(STATEMENTS),
    st.text(max_size=3),
    st.randoms(use_true_random=True),
)
def test_no_mangled_statement_raises(statement, donor, noise, random):
    pieces = PIECES.findall(statement)
    for _ in range(random.randint(1, 3)):
        place = random.randrange(len(pieces))
        pieces[place] = random.choice(["", noise, *PIECES.findall(donor)])
    edited = "".join(pieces)
    assert examine(statement, edited).outcome in ("refuted", "holds", "unknown")
    assert same_formula(edited.replace("$", ""), edited.replace("$", "") + " ")
