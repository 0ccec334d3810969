import pytest
from markdown_it import MarkdownIt

HOSTILE = "1. </title><script>alert(1)</script><img src=x> | **b** _i_ [a](b) `c` &amp; {{ 7 * 7 }} \\ #"


@pytest.fixture
def hostile(report, claims):
    names = {"benchmark": HOSTILE, "settings": HOSTILE}
    rows = claims(0, ["TF"], 2, **names) + claims(1, ["FF"], 2, checkpoint=HOSTILE, **names)
    return report(rows, title=HOSTILE, notes=["- one\n# two", "---"])


def test_names_stay_text_in_markdown(hostile):
    tokens = MarkdownIt("commonmark").enable("table").parse(hostile.markdown)
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} == {"text"}
    texts = [children[0].content for children in inline]
    assert texts.count(HOSTILE) == 5  # the title, a heading, a column, and a row in each of two tables
    assert any(text.startswith(f"{HOSTILE}: ") for text in texts)
    assert {"- one # two", "---", "Pass@k|t"} <= set(texts)


def test_control_codes_do_not_reach_the_terminal(report, claims):
    assert "\x1b" not in report(claims(0, ["TF"], benchmark="\x1b[2J")).summary


def test_only_the_three_files_are_left(hostile):
    assert {path.name for path in hostile.page.parent.iterdir()} == {
        "report.json",
        "report.md",
        "report.html",
    }
