import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.claims.evidence.findings import Finding, examine, is_refuted, same_formula

# True statements, in which «a¦b» is a in the original and b in a false edit of it.
EDITS = Path(__file__).with_name("edits.txt").read_text().splitlines()
# The same, but beyond the grammar or the search.
UNDECIDED = Path(__file__).with_name("undecided_edits.txt").read_text().splitlines()
# Statements that are true as their writer meant them, and false if read carelessly.
TRAPS = Path(__file__).with_name("traps.txt").read_text().splitlines()


def twins(line):
    return [re.sub("«(.*?)¦(.*?)»", side, line) for side in (r"\1", r"\2")]


@pytest.mark.parametrize("line", EDITS)
def test_a_false_edit_is_refuted_and_its_original_is_not(line):
    original, edited = twins(line)
    finding = examine(original, edited)
    assert finding.outcome == "refuted"
    assert finding.witness
    assert not is_refuted(original)


@pytest.mark.parametrize("line", UNDECIDED)
def test_what_cannot_be_decided_is_not_decided_wrongly(line):
    original, edited = twins(line)
    assert not is_refuted(original)
    assert examine(edited, original).outcome != "refuted"


@pytest.mark.parametrize("statement", TRAPS)
def test_a_statement_with_a_true_reading_is_not_refuted(statement):
    assert not is_refuted(statement)


@pytest.mark.parametrize(
    ("line", "witness"),
    [
        (r"For all odd $n$, $«8¦16» \mid n^2 - 1$.", "n = 3: 16 does not divide 8"),
        (r"For all real $x$, $x^2 - 14x + «49¦48» \ge 0$.", "x = 7: -1 ≥ 0 is false"),
        (
            r"For every integer $n > 1$ there is a prime $p$ with $n < p < «2n¦n + 3»$.",
            "n = 7: no value of p fits",
        ),
        (
            r"For all $n \in \mathbb{N}$, $n^2 «\ge 0¦\ne 123456^2»$.",
            "n = 123456: 15241383936 ≠ 15241383936 is false",
        ),
        (r"$e^{\pi} «>¦<» \pi^{e}$.", "≈23.1407 < ≈22.4592 is false"),
        (r"$x^3 - 3x - «1¦2»$ is irreducible over $\mathbb{Q}$.", "x - 2 is a factor"),
    ],
)
def test_a_reader_can_check_the_witness(line, witness):
    assert examine(*twins(line)) == Finding("refuted", witness)


@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        (r"For all odd $n$, $«8¦4» \mid n^2 - 1$.", "holds"),
        (r"For all real $x$, $e^x «\ge 1 + x¦> x»$.", "holds"),
        (r"For all real $x« \neq 0¦»$, $\frac{x}{x} = 1$.", "holds"),  # 0 is no witness
        (r"For all «groups¦integers» $n$, $n^2 = n$.", "unknown"),  # the original is not read
        (r"For all real $x$, $x^2 > «1¦2»$.", "unknown"),  # the original is false
        (r"For all real $x$, $x^2 \geq 0$«¦ in general».", "unknown"),
        (r"There is an integer $n$ with $2^n = n^2 + «0¦2»$.", "unknown"),  # a failed search
        (r"For every natural number $n$, $n^2 «\ge¦>» 0$.", "unknown"),
        (
            r"There is an integer $m < 0$ such that for every integer $n > 0$, $«m < n¦n \mid 2^m»$.",
            "unknown",
        ),
        (r"$\log 100 «> 1¦= 2»$.", "unknown"),  # true to base 10
    ],
)
def test_only_a_certain_failure_is_a_refutation(line, outcome):
    assert examine(*twins(line)) == Finding(outcome)


def test_a_witness_against_the_original_too_does_not_count():
    original = r"For every positive integer $n$, $n$ is not a perfect square or $n < 5 \cdot 10^3$."
    assert not is_refuted(original)
    edited = "For every integer $n > 5000$, $n$ is not a perfect square."
    assert is_refuted(edited)
    assert examine(original, edited) == Finding("unknown")


@pytest.mark.parametrize(
    "formula",
    [
        "9^{9^{9^9}}",
        "(10^{100})!",
        r"\sum_{k=1}^{10^{12}} k",
        r"\sum_{k=1}^{2000} \sum_{j=1}^{2000} \sum_{l=1}^{2000} 1",
        r"\prod_{k=1}^{2000} 999^{900}",
        r"\binom{10^9}{10^8}",
        r"(1 + \sqrt{2})^{10^9}",
        r"\exp(\exp(\exp(9)))",
        "(" * 400 + "1" + ")" * 400,
        "1" + "/2" * 450,
        r"1 + 2 + \cdots + (" + "+".join(map(str, range(200))) + ")",
        "(" * 25 + "9" + ")^6" * 25,
        "1 + " * 10**5 + "1",
        r"\sum_{k=1}^{2000} \sin(k \cdot 10^{2000})",
        r"\pi^{9999^{9}}",
    ],
    ids=lambda formula: formula[:20],
)
def test_what_is_too_large_is_given_up(formula):
    assert examine("$1 > 0$.", f"${formula} < 0$.") == Finding("unknown")
    assert not same_formula(formula, "0")


@pytest.mark.parametrize(
    "statement",
    [
        "For every integer $n$, " * 20 + "$n < 0$.",
        "For all $" + ", ".join("abcdhjklmnrstuvwxyz") + " > 0$, $2^{a + z} > 0$.",
        "If $n$ is an integer, then " + " and ".join(["$n < n + 1$"] * 50) + ".",
        "There is an integer $n$ with $((n + 9)^{16} + 1)^{16} < 0$.",
        "$(x + 1)^{1000000}$ is irreducible over $\\mathbb{Q}$.",
        "$2^{9941} - 1$ is composite.",
        "$__import__('os').abort() < 0$.",
    ],
    ids=lambda statement: statement[:30],
)
def test_a_hostile_statement_is_not_refuted(statement):
    assert not is_refuted(statement)


def test_no_true_statement_of_the_public_sets_is_refuted(public_data):
    rows = [
        json.loads(line)
        for path in [*public_data.glob("claims/deeptheorem_*.jsonl"), *public_data.glob("theorems/*.jsonl")]
        for line in path.read_text().splitlines()
    ]
    true = [row.get("prompt") or row["nl_statement"] for row in rows if row.get("answer", True)]
    statements = [re.sub(r"(?i)(prove or disprove|prove|show) that,? ", "", text) for text in true]
    assert [text for text in statements if is_refuted(text)] == []


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        ("a<b", "b>a", True),
        ("x+y", "y + x", True),
        ("2x=2y", "x=y", True),
        (r"a \le b", r"a \leq b", True),
        ("0 < x < 1", "1 > x > 0", True),
        ("|x - y| < 1", "|y - x| < 1", True),
        ("a(b+c) = 0", "0 = ab + ac", True),
        (r"A_{n} \subseteq \bigcup B", r"\bigcup B \supseteq A_n", True),
        (r"\dim V = \dim W", r"\dim W = \dim V", True),
        ("xy", "yx", False),
        ("(ab)^2", "a^2 b^2", False),
        ("f(x+y)", "f(x) + f(y)", False),
        ("a<b", r"a \le b", False),
        ("-x < -y", "x < y", False),
        ("1 < 2", "1 < 3", False),
        (r"H \subset G", r"G \subset H", False),
    ],
)
def test_formulas_are_the_same_only_if_they_are_in_any_ring(a, b, same):
    assert same_formula(a, b) == same_formula(b, a) == same


def test_a_plain_counterexample_needs_no_sympy():
    code = (
        "import sys; from benchmarks.claims.evidence.findings import is_refuted;"
        "assert is_refuted('For all real $x$, $x^3 > x$.'); assert not {'sympy', 'torch'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[4])
