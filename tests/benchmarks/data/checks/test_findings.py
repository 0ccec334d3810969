import pytest

from benchmarks.data import check_data
from benchmarks.data.checks.report import training_notes
from benchmarks.data.problems import read_problems
from sampling.records.prompt_style import PromptRules


def rows(column, values):
    return [{"problem": f"Question {number}", column: value} for number, value in enumerate(values)]


def details(findings, kind):
    return [line for finding in findings if finding.kind == kind for line in finding.details]


@pytest.mark.parametrize(
    ("solution", "gold", "is_named"),
    [
        (r"The roots are $\boxed{2}$ and $\boxed{3}$.", "2, 3", True),
        (r"(1) $\boxed{7}$ (2) $\fbox{9}$", "7, 9", True),
        (r"(1) $\boxed{5}$ (2) $\boxed{5}$", "5, 5", True),
        (r"So $\boxed{x = \frac12}$. The answer is $\boxed{0.5}$.", "0.5", False),
        (r"It is $\boxed{12}$, so choose $\boxed{\text{B}}$.", "(B) 12", False),
        (r"$\boxed{\boxed{4}}$", "4", False),
        (r"<think>Perhaps \boxed{1}.</think> It is \boxed{2}.", "2", False),
        ("\\boxed{1} and \\boxed{2} make 3.\n#### 3", "3", False),
    ],
)
def test_the_different_boxes_of_a_solution_make_one_gold(save, solution, gold, is_named):
    file = save(rows("solution", [solution]))
    assert [problem.gold for problem in read_problems(file)] == [gold]
    assert len(details(check_data(file).warnings, "several boxes")) == is_named


def test_placeholders_and_programs_are_faults_named_by_row(save):
    check = check_data(save(rows("answer", ["154", "proof", "notfound", "print(2*int(input()))"])))
    faults = details(check.faults, "unusable")
    assert [f"line {line}:" in fault for line, fault in zip((2, 3, 4), faults, strict=True)] == [True] * 3
    assert (check.ok, check.sources[0].problems) == (False, 1)


@pytest.mark.parametrize(
    ("gold", "reading"),
    [
        ("4,7", "as a list"),
        ("$-2,5$", "as a list"),
        ("45,135", "as one number"),
        (r"7,5 \text{ cm}", "decimal comma"),
        ("3-5", "a range"),
        ("(2)(3)", "numbered statements"),
        ("8:20", "as a time of day"),
        ("9:16", "as a ratio"),
        ("[n/2]+1", "as a floor"),
        (r"\log 2", "base e"),
        (r"(\pm 1, \pm 2)", "every choice of signs"),
    ],
)
def test_a_gold_with_two_readings_is_named_with_the_one_that_is_taken(save, gold, reading):
    plain = ["4, 7", "10,000", "(1,2)", "1,2,3", "3:5", "8:20 am", "[0,1]", r"\log_2 3", r"1 \pm \sqrt2"]
    file = save(rows("answer", [gold, *plain]))
    check = check_data(file)
    [line] = details(check.warnings, "two readings")
    assert "line 1:" in line
    assert reading in line
    assert check.ok
    assert any(reading in note for note in training_notes(read_problems(file), {}))


def test_an_older_run_keeps_the_golds_that_it_began_with(save):
    file = save(rows("solution", [r"\boxed{2} and \boxed{3}", "proof"]))
    assert [problem.gold for problem in read_problems(file, rules=PromptRules(strict_golds=False))] == [
        "3",
        "proof",
    ]
