import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewards import extract_answer

balanced = st.recursive(
    st.sampled_from(["1", "x", r"\{", r"\}", r"\\", r"\frac"]),
    lambda inner: st.lists(inner, min_size=1).map(lambda parts: "{" + "".join(parts) + "}"),
)


@pytest.mark.parametrize(
    ("completion", "answer"),
    [
        (r"\boxed{1}, no: \boxed { \frac{1}{2} }.", r"\frac{1}{2}"),
        (r"\boxed{\left\{ x \right.}", r"\left\{ x \right."),
        (r"<think>\boxed{1</think>\boxed{2}", "2"),
        (r"\boxed{3}, in the \boxed form", "3"),
        (r"\boxed{3}, no: \fbox{4}", "4"),
        (r"\fbox{3}, no: $\boxed 12$.", "12"),
        (r"So \boxed -2.5.", "-2.5"),
    ],
)
def test_the_answer_is_the_last_box_after_the_reasoning(completion, answer):
    assert extract_answer(completion) == answer


@pytest.mark.parametrize(
    "completion",
    [
        "4",
        r"\boxed{ }",
        r"\boxed{4} \boxed{}",
        r"\boxed{4} \boxed{5",
        r"\boxed{4} \boxed",
        r"\boxed{4} \fbox{5",
        r"\boxed{4} $\boxed 2+3$",
        r"<think>\boxed{4}",
        r"\boxed{4}</think>",
        r"<think></think><think>\boxed{4}",
    ],
)
def test_a_missing_empty_unclosed_or_unfinished_box_is_no_answer(completion):
    assert extract_answer(completion) is None


@given(st.text(), balanced)
def test_balanced_content_comes_back_whole_whatever_the_reasoning_held(reasoning, content):
    assert extract_answer(rf"{reasoning}</think>\boxed{{{content}}} }}") == content


def test_a_megabyte_of_braces_takes_under_a_second():
    nested = "{" * 500_000 + "}" * 500_000
    start = time.process_time()
    assert extract_answer(rf"\boxed{{{nested}}}") == nested
    assert extract_answer(r"\boxed{" * 150_000) is None
    assert time.process_time() - start < 1
