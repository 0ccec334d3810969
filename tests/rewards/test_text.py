import pytest

from rewards.text import read_verdict, same_verdict


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        ("TRUE", True),
        (r"\textbf{\text{ True. }}", True),
        (r"{\rm false}\,", False),
        ("**“False”**", False),
        ("not true", None),
        (r"\neg\text{True}", None),
        ("!True", None),
        ("True?", None),
        ("True/False", None),
        ("Yes", None),
        (None, None),
    ],
)
def test_a_verdict_is_the_bare_word_in_any_typography(answer, verdict):
    assert read_verdict(answer) is verdict


def test_typography_alone_matches_nothing():
    assert not same_verdict(r"\text{}", "{}")
