"""What a row puts beside its question reaches the prompt, and its solution never does."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.data import read_problems
from benchmarks.data.likelihood import read_options
from benchmarks.data.replies import with_replies
from sampling.records.errors import UsageError

ROW = {"question": "How many cats?", "answer": "3"}
CONTEXT = "Tom has 3 cats."
JOINED = "Tom has 3 cats.\n\nHow many cats?"
USER = {"role": "user", "content": "How many cats?"}
CALL = {"type": "function", "function": {"name": "add", "arguments": {"a": 2, "b": 3}}}
TOOL = {"type": "function", "function": {"name": "add"}}
RESULT = {"role": "tool", "content": "5"}


def asked(problem):
    return problem.prompt if isinstance(problem.prompt, str) else [turn.as_dict() for turn in problem.prompt]


@pytest.mark.parametrize(
    ("row", "prompt"),
    [
        *(
            (ROW | {name: CONTEXT}, JOINED)
            for name in ("context", "Passage", "story", "Body", "text", "premise")
        ),
        ({"instruction": "How many cats?", "context": CONTEXT, "response": "3"}, JOINED),
        ({"prompt": "How many cats?", "context": CONTEXT, "gold": 3}, JOINED),
        ({"input": "How many cats?", "context": CONTEXT, "answer": 3}, JOINED),
        ({"instruction": "Count the cats.", "input": CONTEXT, "answer": 3}, f"Count the cats.\n\n{CONTEXT}"),
        (ROW | {"instruction": "Be exact.", "context": CONTEXT}, f"Be exact.\n\n{JOINED}"),
        (ROW | {"context": CONTEXT, "passage": CONTEXT}, JOINED),
        (ROW | {"question": JOINED, "context": CONTEXT}, JOINED),
        (ROW | {"context": None, "passage": " "}, "How many cats?"),
        (ROW | {"documents": ["Ann has none.", CONTEXT]}, f"Ann has none.\n\n{JOINED}"),
        (
            ROW | {"paragraphs": [{"title": "Tom", "text": CONTEXT, "is_supporting": True}]},
            f"Tom\n\n{JOINED}",
        ),
        (ROW | {"context": {"contexts": [CONTEXT], "prediction": "3"}}, JOINED),
        (ROW | {"table": [["cats"], [3]]}, '[["cats"], [3]]\n\nHow many cats?'),
        (ROW | {"options": "a ) 2 , b ) 3"}, "How many cats?\n\na ) 2 , b ) 3"),
        (ROW | {"story": CONTEXT, "choices": ["2", "3"]}, f"{JOINED}\n\nA. 2\nB. 3"),
        (ROW | {"context": CONTEXT, "choices": ["2", "3"]}, f"{JOINED}\n\nA. 2\nB. 3"),
        ({"prompt": [USER], "context": CONTEXT, "answer": 3}, [{"role": "user", "content": JOINED}]),
    ],
)
def test_what_the_question_is_about_joins_it_once(read, row, prompt):
    assert asked(read([row])[0]) == prompt


def test_a_question_joins_a_prompt_that_is_only_an_instruction(read):
    rows = [{"prompt": "Be exact.", "question": f"{n}+1?", "answer": n + 1} for n in (1, 2)]
    assert [problem.prompt for problem in read(rows)] == ["Be exact.\n\n1+1?", "Be exact.\n\n2+1?"]
    reworded = [row | {"prompt": f"Add one to {n}."} for n, row in enumerate(rows, start=1)]
    assert read(reworded)[0].prompt == "Add one to 1."


def test_a_short_input_is_kept_where_the_question_holds_it_by_chance(read):
    rows = [{"instruction": "Multiply by 3.", "input": n, "answer": 3 * n} for n in (3, 0)]
    assert [problem.prompt for problem in read(rows)] == ["Multiply by 3.\n\n3", "Multiply by 3.\n\n0"]


@pytest.mark.parametrize(
    "column",
    [
        *(
            {name: "He has three, so 3."}
            for name in ("solution", "rationale", "explanation", "hint", "support")
        ),
        {"context": "3"},
        {"context": r"Count them: $\boxed{3}$."},
        {"passage": "1 + 2 = 3\n#### 3"},
        {"body": "One and two. The answer is 3."},
        {"input": "Q: How many cats? A: 3"},
        {"text": "<user>How many cats?<assistant>Three."},
        {"context": "One cat and then two more cats.", "solution": "One cat and then two more cats."},
    ],
)
def test_a_column_that_gives_the_answer_away_stays_out(read, column):
    assert read([ROW | column])[0].prompt == "How many cats?"


def test_twins_get_no_context_since_it_tells_which_is_true(read):
    row = {"original_statement": "2 is prime.", "perturbed_statement": "4 is prime.", "context": "Only 2 is."}
    assert [problem.prompt for problem in read([row])] == ["2 is prime.", "4 is prime."]


def test_parts_can_be_named_or_turned_off_and_stay_in_meta(read):
    row = ROW | {"context": "Unwanted.", "notes": CONTEXT, "more": "Ann has none.", "system": "gpt-4"}
    [problem] = read([row], columns={"context": "more,notes", "system": None})
    assert (problem.prompt, problem.meta["notes"]) == (f"Ann has none.\n\n{JOINED}", CONTEXT)
    [closed_book] = read([row | {"choices": ["2", "3"]}], columns={"context": "null", "system": "null"})
    assert closed_book.prompt == "How many cats?\n\nA. 2\nB. 3"
    with pytest.raises(UsageError, match=r"'nope'.*columns.context="):
        read([row], columns={"context": "nope"})


@pytest.mark.parametrize(
    ("row", "system"),
    [
        (ROW | {"system": "Use base 2."}, "Use base 2."),
        ({"System Prompt": "Use base 2.", "messages": [USER], "answer": 3}, "Use base 2."),
        ({"system": "A", "prompt": [{"role": "system", "content": "A"}, USER], "answer": 3}, "A"),
        ({"system": "A", "prompt": [{"role": "developer", "content": "B"}, USER], "answer": 3}, "A\n\nB"),
    ],
)
def test_a_system_column_opens_the_chat(read, row, system):
    assert asked(read([row])[0]) == [{"role": "system", "content": system}, USER]


def test_a_history_comes_before_the_question(read):
    [problem] = read([ROW | {"history": [["Hi.", "Hello."]]}])
    assert [turn.content for turn in problem.prompt] == ["Hi.", "Hello.", "How many cats?"]


def test_options_join_a_chat_that_lacks_them(read):
    row = {"prompt": [USER], "choices": ["two", "three"], "answer": 1}
    [problem] = read([row])
    assert (problem.prompt[0].content, problem.gold) == ("How many cats?\n\nA. two\nB. three", "B")
    listing = [{"role": "user", "content": "How many? 0) two 1) three"}]
    assert [(asked(p), p.gold) for p in read([row | {"prompt": listing}])] == [(listing, "1")]


def test_options_are_scored_after_the_context(save):
    [problem] = read_options(str(save([ROW | {"story": CONTEXT, "choices": ["2", "3"]}])), "arc")
    assert problem.options[1] == (f"Question: {JOINED}\nAnswer:", " 3")


@pytest.mark.parametrize(
    "chat",
    [
        [USER, {"role": "assistant", "content": "", "tool_calls": [CALL], "weight": 0}, RESULT],
        [USER, {"role": "assistant", "content": None, "tool_calls": json.dumps([CALL])}, RESULT],
        [
            {"role": "user", "content": [{"type": "text", "text": "How many cats?"}]},
            {"role": "assistant", "function_call": {"name": "add", "arguments": '{"a": 2, "b": 3}'}},
            {"role": "function", "content": "5"},
        ],
        [
            {"from": "human", "value": "How many cats?"},
            {"from": "function_call", "value": json.dumps(CALL["function"])},
            {"from": "observation", "value": "5"},
        ],
    ],
)
@pytest.mark.parametrize("tools", [[TOOL], json.dumps([TOOL["function"]])])
def test_tools_and_calls_are_kept_however_they_are_written(read, chat, tools):
    [problem] = read([{"prompt": chat, "tools": tools, "answer": 10}])
    assert asked(problem) == [USER, {"role": "assistant", "content": "", "tool_calls": [CALL]}, RESULT]
    assert problem.tools == (TOOL,)


def test_parquet_does_not_lend_one_call_the_arguments_of_another(read, tmp_path):
    other = {"type": "function", "function": {"name": "negate", "arguments": {"x": 1}}}
    rows = [
        {"prompt": [USER, {"role": "assistant", "tool_calls": [call]}, RESULT], "answer": "10"}
        for call in (CALL, other)
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "p.parquet")
    assert read_problems(tmp_path / "p.parquet") == read(rows)


def test_a_sharegpt_chat_gives_a_prompt_and_a_reply(read):
    chat = [{"from": "human", "value": "How many cats?"}, {"from": "gpt", "value": r"\boxed{3}"}]
    [problem] = with_replies(read([{"conversations": chat}]), "p", needed=True)
    assert (asked(problem), problem.gold, problem.reply) == ([USER], "3", r"\boxed{3}")


@pytest.mark.parametrize("key", ["reasoning_content", "reasoning", "thinking"])
def test_a_reply_keeps_its_reasoning_and_its_gold_does_not(read, key):
    reply = {"role": "assistant", "content": "3", key: "Count."}
    for row in ({"messages": [USER, reply]}, {"prompt": [USER], "completion": [reply]}):
        [problem] = with_replies(read([row], grader="exact"), "p", needed=True)
        assert (problem.gold, problem.reply) == ("3", "<think>\nCount.\n</think>\n\n3")


def test_a_reply_is_found_in_a_chat_beside_a_question_that_gained_parts(read):
    row = ROW | {
        "system": "A",
        "context": CONTEXT,
        "messages": [USER, {"role": "assistant", "content": "3!"}],
    }
    assert with_replies(read([row]), "p", needed=True)[0].reply == "3!"


@pytest.mark.parametrize(
    ("chat", "fault"),
    [
        ([{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "What?"}]}], "not text"),
        ([USER, {"role": "assistant", "content": "Wait.", "tool_calls": [CALL]}], "tool call"),
    ],
)
def test_what_cannot_be_shown_is_refused_and_not_dropped(read, chat, fault):
    with pytest.raises(UsageError, match=f"line 1: .*{fault}"):
        read([{"messages": chat}], need_gold=False)


def test_each_title_stays_with_its_passage(read):
    [problem] = read([ROW | {"context": {"title": ["A", "B"], "sentences": [["a1", "a2"], ["b1"]]}}])
    assert problem.prompt.split("\n\n") == ["A", "a1", "a2", "B", "b1", ROW["question"]]


def test_golds_and_replies_follow_the_format_that_the_prompt_asks_for(read):
    problems = read([{"prompt": "2+2? Use <answer> tags.", "completion": "Two and two. <answer>4</answer>"}])
    [problem] = with_replies(problems, "p.jsonl", "gold", needed=True)
    assert (problem.gold, problem.reply) == ("4", "<answer>4</answer>")
