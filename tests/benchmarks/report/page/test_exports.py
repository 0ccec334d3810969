import csv
import io

import pytest

from benchmarks.report.page.exports import csv_table, latex_table
from benchmarks.report.tables.cells import Cell, Table

TABLE = Table(
    "Pass@k|t",
    "At 1%.",
    ["Checkpoint", "Accuracy", "Gain", "Samples"],
    [
        [Cell("step_0", "base model"), Cell("29.5%", "25.0 to 34.1"), Cell("–"), Cell("1,600")],
        [
            Cell("step-9"),
            Cell("9.0%", "6.0 to 12.0"),
            Cell("-20.5", "-25.0 to +1.0, p = 0.04", True),
            Cell("8"),
        ],
    ],
)


def named(name):
    return Table("T", "", ["Name"], [[Cell(name)]])


def test_csv_gives_numbers_columns_of_their_own():
    assert csv_table(TABLE).splitlines() == [
        "Checkpoint,Checkpoint note,Accuracy,Accuracy low,Accuracy high,"
        "Gain,Gain low,Gain high,Gain note,Samples",
        "step_0,base model,29.5%,25.0%,34.1%,,,,,1600",
        "step-9,,9.0%,6.0%,12.0%,-20.5,-25.0,+1.0,p = 0.04,8",
    ]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("=1+1", "'=1+1"),
        ("+1+1", "'+1+1"),
        ("-1+A1", "'-1+A1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("\t=1+1", "' =1+1"),
        ("a;=1+1", "a;'=1+1"),
        ('a",=1+1\n=2', 'a",=1+1 =2'),
    ],
)
def test_a_name_in_csv_is_never_a_formula(name, expected):
    assert list(csv.reader(io.StringIO(csv_table(named(name))))) == [["Name"], [expected]]


def test_latex_has_minus_signs_bold_and_intervals():
    lines = [line.strip() for line in latex_table(TABLE).splitlines()]
    assert r"\caption{Pass@k\textbar{}t. At 1\%.}" in lines
    assert r"\begin{tabular}{lrrr}" in lines
    assert (
        r"step-9 & 9.0\% {\scriptsize (6.0 to 12.0)} & "
        r"\textbf{$-$20.5} {\scriptsize ($-$25.0 to +1.0, p = 0.04)} & 8 \\"
    ) in lines


def test_a_name_in_latex_is_never_a_command():
    assert (
        r"{[}a] \textbackslash{}input\{b\} \& \# \$ \_ \textasciicircum{}\textasciicircum{}5c "
        r"\textless{} c \\"
    ) in latex_table(named("[a] \\input{b} & # $ _ ^^5c <\nc"))
