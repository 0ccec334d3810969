import json
import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.report.page.maths import typeset, typeset_answer


def formulas(parts):
    return [part[0].strip() for part in parts if not isinstance(part, str)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            r"So \(x^2\) and $y$, then \[ a \\[2pt] b \] or $$c$$.",
            [r"\(x^2\)", "$y$", r"\[ a \\[2pt] b \]", "$$c$$"],
        ),
        (r"It is \boxed{\frac{1}{2}}.", [r"\boxed{\frac{1}{2}}"]),
        (r"\begin{align*} a &= b \\ &= c \end{align*} so", [r"\begin{align*} a &= b \\ &= c \end{align*}"]),
        (r"Let $ \pi r^2 $ be", [r"$ \pi r^2 $"]),
        ("She has $5 and he has $6, or $5-$6.", []),
        ("2 * $3 = $<<2*3=6>>6 and $ 4 or $ 5", []),
        (r"It costs \$5, so $\$5 + x$ and \$7", [r"$\$5 + x$"]),
        (r"Cut off in \(x + \(y\) and \[ z", [r"\(y\)"]),
        (r"$\nosuchcommand$ but $x$", ["$x$"]),
    ],
)
def test_formulas_are_found_and_money_is_not(text, expected):
    assert formulas(typeset(text)) == expected


def test_only_display_maths_is_a_block():
    _, inline, _, block, _ = typeset(r"\(a\) \[a\]")
    assert ('display="block"' in inline[1], 'display="block"' in block[1]) == (False, True)


def test_a_block_takes_in_the_blank_lines_around_it():
    before, (source, _), after = typeset("So\n\n$$a$$\n\n  - b")
    assert (before, source, after) == ("So", "\n\n$$a$$\n\n", "  - b")


def test_a_bare_per_cent_sign_hides_nothing():
    assert "75" in typeset("$50% + 75$")[1][1]


def test_an_answer_is_typeset_only_if_it_is_latex():
    assert typeset_answer("two words") == ["two words"]
    assert "<mfrac>" in typeset_answer(r"\frac12")[0][1]


@pytest.mark.parametrize(
    "latex",
    [
        r"\href{http://localhost/}{a}",
        r"\eqref{a}",
        r"\begin{align}a\label{problem}\end{align}",
        r"\def\a{xx}\a",
        r"\newcommand{\a}{xx}\a",
        "{" * 50_000 + "x" + "}" * 50_000,
    ],
    ids=lambda latex: latex[:20],
)
def test_links_definitions_and_huge_formulas_stay_text(latex):
    assert typeset(rf"\({latex}\)") == [rf"\({latex}\)"]


def test_the_deepest_nesting_that_is_converted_does_not_crash():
    for opener in ["{", "x^{", r"\sqrt", r"\left("]:
        assert typeset(rf"\({opener * (1998 // len(opener))} \)")


PIECES = [
    *["$", "$$", r"\(", r"\)", r"\[", r"\]", *"{}\\^_&%x1<>"],
    *[r"\text{", r"\textbf{", r"\boxed{", r"\operatorname{", r"\tag{", r"\color{", r"\frac"],
    *['"', " ", "\n", "<script>", "</math>", "<img src=x>", r"\begin{align}", r"\end{align}"],
]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=5).map("".join), max_size=8))
def test_parts_add_up_to_the_text_and_hold_only_mathml(bodies):
    text = "".join(rf"\(\text{{{body}}}\) ${body}$" for body in bodies)
    parts = typeset(text)
    assert "".join(part if isinstance(part, str) else part[0] for part in parts) == text
    for _, mathml in (part for part in parts if not isinstance(part, str)):
        for node in ElementTree.fromstring(mathml).iter():
            assert node.tag.startswith("m") or node.tag == "b"
            assert not {"href", "src", "id"} & set(node.attrib)


def test_nearly_every_formula_in_real_completions_is_typeset(public_data):
    lines = (public_data / "outputs" / "math_100x8_scored.jsonl").read_text(encoding="utf-8").splitlines()
    completions = [completion for line in lines for completion in json.loads(line)["code"]]
    written = sum(len(re.findall(r"(?<!\\)\\[(\[]", completion)) for completion in completions)
    found = [source for text in completions for source in formulas(typeset(text)) if source[1] in "(["]
    assert len(found) > 0.99 * written > 1000
