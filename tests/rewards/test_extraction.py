"""Finding the answer in a box, or where the prompt asks for it."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewards import extract_answer, extraction
from rewards.extraction import other_format, prompt_of, requested_formats, unreadable_request
from rewards.graders import grade

# A request, and a reply in that format with @ for the answer.
FORMATS = [
    ("Put the result between <answer> and </answer>.", "Maybe 7.\n<answer> @ </answer>"),
    (
        "Respond in this format:\n<reasoning>\n...\n</reasoning>\n<answer>\n...\n</answer>",
        "<answer>\n@\n</answer>",
    ),
    ("Write <solution></solution> and then <answer></answer>.", "<solution>7</solution><answer>@</answer>"),
    ("Wrap your final answer in <out> tags.", "<out>$@$</out>"),
    ("Give it as [ANSWER]x[/ANSWER].", "[ANSWER]@[/ANSWER]"),
    ("请把答案放在<answer></answer>中。", r"<answer>\boxed{@}</answer>"),
    ('Let\'s think step by step and output the final answer after "####".', "#### Step 1\n7\n#### @"),
    ("End with #### followed by the number.", "####@\nThanks."),
    ("The last line of your response should be of the form Answer: $Answer.", "So 7?\n**Answer:** @."),
    ("Finish with a line 'Final Answer: X'.", "Answer: 7\n**Final answer**:\n@"),
    ('End with "Therefore, the answer is X".', "Therefore, the answer is: **@**."),
    ("Your reply must end in\nRESULT: <number>", "RESULT: @"),
    ('Reply in JSON, as {"steps": "...", "answer": ...}.', '```json\n{"steps": "7", "answer": @}\n```'),
    ('Respond in JSON, such as {"result": 0}.', '{"result": @}'),
    ('Use the answer field, e.g., "answer": "C".', '"answer": "@"'),
    ("Put your answer in double square brackets.", "It is [[@]]."),
    ('Finish with "A: <number>".', "7\nA: @"),
    ("End your reply with a line that starts with OUT= and the number.", "7\nOUT=@"),
    ("Put the final answer on the last line.", "Not 7.\n@"),
    ("Give your answer in bold.", "**Step 1** It is **@**."),
    ("Answer with the option's number from the choices directly.", "@"),
    ("Reply with only the number.", "@"),
    ("Give the final answer and nothing else.", "<think>7</think>@."),
]


balanced = st.recursive(
    st.sampled_from(["1", "x", r"\{", r"\}", r"\\", r"\frac"]),
    lambda inner: st.lists(inner, min_size=1).map(lambda parts: "{" + "".join(parts) + "}"),
)


@pytest.mark.parametrize(("request_", "reply"), FORMATS)
def test_the_answer_is_read_where_the_prompt_asks_for_it(request_, reply):
    prompt = f"What is 6 times 7? {request_}"
    place = other_format(prompt)
    assert grade(f"{place.opening}42{place.closing}", "42", prompt=prompt).correct
    answers = ["42", "41", "41 or 42", ""]
    rewards = [grade(reply.replace("@", answer), "42", prompt=prompt).reward for answer in answers]
    assert rewards == [1, 0, 0, 0]
    assert not grade(
        f"<think>{reply.replace('@', '42').replace('</think>', '')}", "42", prompt=prompt
    ).correct


@pytest.mark.parametrize(
    ("reply", "gold", "grader", "correct"),
    [
        (r"\boxed{4}", "4", "math", True),
        (r"<answer>5</answer> \boxed{4}", "4", "math", False),
        ("<answer>4</answer> <answer>5</answer>", "4", "math", False),
        ("<answer>4", "4", "math", False),
        ("<answer>(B)</answer>", "B", "choice", True),
        ("<answer>yes</answer>", "Yes", "verdict", True),
        ("So <answer>a b</answer>", "a b", "exact", True),
        ("<answer>a b</answer>", "<answer>a b</answer>", "exact", True),
        ('So <answer>{"a": 1}</answer>', '{"a": 1}', "json", True),
        ("Paris? <answer>Rome</answer>", "Paris", "word", False),
    ],
)
def test_every_grader_reads_one_answer_in_the_tags(reply, gold, grader, correct):
    assert grade(reply, gold, grader, "Use <answer> tags.").correct is correct


def test_a_box_comes_first_where_both_are_asked_for():
    assert grade(
        r"\boxed{4} <answer>It is four</answer>", "4", prompt=r"Put it in <answer> and \boxed{}"
    ).correct


def test_json_is_read_whole_though_the_prompt_shows_its_keys():
    assert grade('{"answer": 1}', '{"answer": 1.0}', prompt='Reply as {"answer": N}.').correct


def test_latex_in_a_json_string_keeps_its_backslash():
    for reply in (r'{"answer": "\frac12"}', r'{"answer": "\\frac12"}'):
        assert grade(reply, "0.5", prompt='Reply as {"answer": N}.').correct


NOT_REQUESTS = [
    "Express your answer as a ratio: a:b.",
    "Find the number of x with 1 <x> 0.",
    "Is this right? <solution>x = 2</solution>",
    "#### Problem\nWhat is 2+2?",
    "Question: 2+2?\nAnswer:",
    "Write your answer in the form a+bi, using only integers.",
    "Find the number of paths in the grid [[1, 2], [3, 4]].",
    "They write one number on the last line, and end with A: 3.",
    'Double the value in {"number": 5}.',
    "A file is stored as JSON. How many bytes has it?",
]


@pytest.mark.parametrize("prompt", NOT_REQUESTS)
def test_a_problems_own_words_are_no_request_for_a_format(prompt):
    assert (requested_formats(prompt), unreadable_request(prompt)) == ((), None)


def test_a_stored_row_may_ask_for_the_format_in_its_system_message():
    row = {"system": "Use <answer> tags.", "prompt": [{"role": "user", "content": "2+2?"}]}
    assert grade("<answer>4</answer>", "4", prompt=prompt_of(row)).correct


@pytest.mark.parametrize("prompt", ["Wrap your answer in «».", "End your reply with a star and the sum."])
def test_a_format_that_is_not_known_is_told_from_none(prompt):
    assert unreadable_request(prompt) == prompt.rstrip(".")


def test_the_prefilter_changes_no_prompts_format(monkeypatch):
    prompts = [request for request, _ in FORMATS] + NOT_REQUESTS
    prompts += [
        "Wrap your answer in «».",
        "End your reply with a star.",
        "Reply with one word.",
        "Reply in YAML.",
    ]
    prompts += [*map(str.upper, prompts), *(prompt.replace("i", "İ").replace("s", "ſ") for prompt in prompts)]

    def formats():
        requested_formats.cache_clear()
        found = map(other_format, prompts)
        return [place and (place.opening, place.closing) for place in found], [
            *map(unreadable_request, prompts)
        ]

    filtered = formats()
    monkeypatch.setattr(extraction, "_prefiltered", lambda _pattern, prompt: prompt)
    assert formats() == filtered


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
