import pytest

from benchmarks.claims.pairs.edits import EQUIVALENT, MALFORMED, UNBOUND, EditFault, SpanEdit, verify

THEOREM = r"Let $r$ be a radius. For every $x \in B$ with $x > 0$, the map is open and $f(x) \le x + r$."


def verdict(old, new, statement=THEOREM):
    start = statement.rindex(old)
    return verify(statement, SpanEdit(start, start + len(old), new, "changed-formula", "subtle"))


@pytest.mark.parametrize("new", ["x - r", r"\frac{x}{r}", "2^{x r}", r"\sqrt{x} + \pi", "-r", "|x|"])
def test_a_sound_span_passes(new):
    assert verdict("x + r", new) is None


@pytest.mark.parametrize(
    "new",
    [
        r"\frac{x}",
        r"\frac{x}{r",
        "x +",
        "(x + r",
        "x + r}",
        "x^",
        "x^2^3",
        "x^12",
        "",
        r"\foo x",
        "x$",
        "x = = r",
    ],
)
def test_malformed_latex_is_refused(new):
    assert verdict("x + r", new).kind == MALFORMED


@pytest.mark.parametrize("new", ["the map", "a  map", "open_"])
def test_malformed_prose_is_refused(new):
    assert verdict("map", new).kind == MALFORMED


def test_a_new_symbol_is_unbound_and_decoding_goes_back_to_it():
    assert verdict("x + r", "2 x + y") == EditFault(UNBOUND, at=6)
    assert verdict("x + r", r"\delta x") == EditFault(UNBOUND, at=0)


def test_a_symbol_that_has_lost_its_introduction_is_unbound():
    assert verdict("Let $r$ be a radius. ", "").kind == UNBOUND
    assert verdict(" with $x > 0$", "") is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x + r", "r + x"),
        (r"\le", r"\leq"),
        ("x > 0", "0 < x"),
        ("every", "each"),
        ("open", "open"),
        ("x + r", "x+r"),
    ],
)
def test_an_equivalent_statement_is_refused(old, new):
    assert verdict(old, new).kind == EQUIVALENT


def test_what_was_odd_in_the_theorem_is_not_held_against_an_edit():
    assert verdict("2", "3", r"On $[0, 1[$ we have $\weird(x) = 2$ .") is None


@pytest.mark.parametrize(
    ("statement", "old", "new", "expected"),
    [
        ("It is a finite group.", "finite", "infinite", "It is an infinite group."),
        ("An abelian group.", "abelian", "unique", "A unique group."),
        ("So. Compact sets close.", "Compact", "closed", "So. Closed sets close."),
        ("If $a<b$.", "<", r"\le", r"If $a\le b$."),
        ("If $a x$.", "x", "e", "If $a e$."),
    ],
)
def test_the_words_around_a_span_agree_with_it(statement, old, new, expected):
    start = statement.index(old)
    assert SpanEdit(start, start + len(old), new, "", "").applied(statement) == expected
