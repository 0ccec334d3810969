"""Multi-call with scripted replies, its calculator, and the scores of a cross-lesson panel."""

import asyncio
import re

import pytest

from benchmarks.facts.cross_panel import CrossQuestion, read_cross_panel
from benchmarks.facts.multicall import STATED_NUMBER, calculate, multi_call
from sampling.records.errors import UsageError

QUESTION = "What do the ferry and the tram cost together?"
FARES = {"What does the ferry cost?": "1,200 crowns", "What does the tram cost?": "3.5 crowns"}
LIST = "\n".join(f"- {question}" for question in FARES)


class Script:
    def __init__(self, *thoughts):
        self.thoughts, self.prompts, self.patterns = list(thoughts), [], []

    async def recall(self, question):
        self.prompts.append(question)
        return (FARES[question], "fares") if question in FARES else ("unsure", None)

    async def think(self, messages, pattern):
        self.prompts.append(messages[-1].content)
        self.patterns.append(pattern)
        return self.thoughts.pop(0)

    def roles(self):
        steps = asyncio.run(multi_call(self, QUESTION))
        assert not self.thoughts
        assert len(self.prompts) <= 8
        return " ".join(step.role for step in steps)


def test_each_part_is_recalled_alone_and_the_answer_sees_only_the_models_own_notes():
    script = Script(LIST, "1,200 + 3.5", "They come to 1,203.5 crowns.")
    assert script.roles() == "split recall recall calculate calculator combine"
    assert script.prompts[:3] == [QUESTION, *FARES]
    assert script.prompts[-1] == (
        "Notes:\n- What does the ferry cost? 1,200 crowns\n- What does the tram cost? 3.5 crowns\n"
        f"- Calculator: 1,200 + 3.5 = 1203.5\nQuestion: {QUESTION}"
    )
    assert re.fullmatch(script.patterns[1], "1,200 + 3.5")
    assert not any(re.fullmatch(script.patterns[1], text) for text in ("1,200 + 4", "1,200 + 3.5 = 3.5"))
    assert re.fullmatch(script.patterns[0], LIST)
    assert re.fullmatch(script.patterns[0], "- How much do I pay on the Ferry?")
    assert not any(
        re.fullmatch(script.patterns[0], f"- Where is {name}?") for name in ("Harl College", "Italy")
    )


def test_a_joined_part_is_split_again_and_an_answer_that_ignores_the_calculator_is_asked_again():
    script = Script(f"- {QUESTION}", LIST, "1200 - 3.5", "About 1000.", "1196.5")
    assert script.roles() == "split split recall recall calculate calculator combine combine"


def test_there_are_never_more_than_eight_calls():
    many = LIST + "".join(f"\n- What is this and that {n}?" for n in range(20))
    assert Script(many, many, "1 + 1", "Three.").roles().count("recall") == 4
    assert Script(many.replace(" and ", " "), "1 + 1", "Three.").roles().count("recall") == 5


def test_a_list_with_no_question_leaves_the_question_whole_and_no_numbers_need_no_calculation():
    script = Script("I cannot.", "Unknown.")
    assert (script.roles(), script.prompts[1]) == ("split recall combine", QUESTION)


@pytest.mark.parametrize(
    ("text", "result"),
    [
        *[("0.1 + 0.2", "0.3"), ("007 × (2 − 5)", "-21"), ("1,000 / 3", "333.333333"), ("5 - 5", "0")],
        *[("10 * 10", "100"), ("0.1 + 0.2 = 0.3", "true"), ("2 >= 3", "false"), ("-1 / 4", "-0.25")],
        *(
            (text, None)
            for text in ("none", "", "1 / 0", "9 ** 9 ** 9", "1 < 2 < 3", "1 2", "1, 2", "...", "1 << 9")
        ),
        *(
            (text, None)
            for text in ("__import__('os').getpid()", "(" * 99 + "1", "1" * 999, "(1)(2)", "1.2.3")
        ),
    ],
)
def test_the_calculator_is_exact_and_takes_only_arithmetic(text, result):
    assert calculate(text) == result


@pytest.mark.parametrize(
    ("answer", "values", "decided"),
    [
        ("9 days and Red: do not approve.", 2, True),
        ("19 days and red. Do not approve", 1, True),
        ("9 days, red. Approve.", 2, False),
        ("9 days, red. Approve, or do not approve.", 2, False),
        ("9 days, red.", 2, False),
    ],
)
def test_a_whole_answer_has_every_value_and_only_the_right_decision(answer, values, decided):
    score = CrossQuestion("1", "?", ("9 days", "red"), "do not approve", ("approve",)).score(answer)
    assert score == {
        "correct": values == 2 and decided,
        "values": 2,
        "values_right": values,
        "decision_right": decided,
    }


@pytest.mark.parametrize(("answer", "right"), [("Do not approve.", False), ("Approve, do not reject.", True)])
def test_a_denied_decision_is_not_stated(answer, right):
    assert CrossQuestion("1", "?", (), "approve", ("reject",)).score(answer)["correct"] is right


def test_a_stated_number_keeps_its_sign_and_is_no_time_or_code():
    assert STATED_NUMBER.findall("-18 degrees at 18:30, form D-62, 1,200.5 kg") == ["-18", "1,200.5"]


def test_a_panel_is_read_from_a_table_too_and_its_faults_are_named(tmp_path):
    (file := tmp_path / "a.csv").write_text('question,values,decision,wrong\nWhy?,"[""red"", 9]",yes,no\n')
    assert read_cross_panel(str(file)) == [CrossQuestion("1", "Why?", ("red", "9"), "yes", ("no",))]
    file.write_text("prompt,values,decision\nWhy?,red,yes\n")
    with pytest.raises(UsageError, match=r"line 2: .*\bwrong\b"):
        read_cross_panel(str(file))
