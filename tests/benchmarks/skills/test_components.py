import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.skills.catalogue import panel
from benchmarks.skills.components import component_scores
from rewards.graders import grade

PACKET = "[15,13,2,6,4,15,9,15,9,5]"
SCHEDULE = '[["J1",0,4],["J0",6,10]]'
ACCOUNT = '{"accepted":1,"balance":18}'
GOLDS = [("oriel", PACKET), ("juniper", SCHEDULE), ("bracken", "[[1,2]]"), (None, ACCOUNT), (None, "[1,2]")]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 16) | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["length", "balance"]), inner)
    ),
)


def wrong(skill, completion, gold):
    return " ".join(
        name for name, right in component_scores(skill, completion, gold, "json").items() if not right
    )


@pytest.mark.parametrize(
    ("skill", "completion", "gold", "expected"),
    [
        ("oriel", "[15,13,2,6,4,15,9,15,9,15,13]", PACKET, "checksum"),
        ("oriel", "[15,13,3,6,4,15,9,15,9,5]", PACKET, "header"),
        ("oriel", "[15,13,2,6,4,15,9,15,13,5]", PACKET, "payload"),
        ("oriel", "[15,13,2,6,4,15,9,5]", PACKET, "payload length"),
        ("oriel", "[11,2,6,4,15,15,5]", PACKET, "escaping"),
        ("oriel", '[15,13,2,6,4,15,9,15,9,"5"]', PACKET, "escaping checksum"),
        ("oriel", "[]", PACKET, "escaping header payload checksum length"),
        ("juniper", '[["J0",0,4],["J1",6,10]]', SCHEDULE, "order"),
        ("juniper", '[["J1",0,4],["J0",4,8]]', SCHEDULE, "times"),
        ("juniper", '[["J1",0,4],["J0",6]]', SCHEDULE, "order times"),
        ("bracken", "[[-4,-1],[3,5]]", "[[-4,0],[3,5]]", "ends"),
        ("bracken", "{}", "[]", "starts ends length"),
        ("meridian", '{"accepted":1,"balance":17}', ACCOUNT, "balance"),
        (None, '{"accepted":true,"balance":18.0}', ACCOUNT, "accepted"),
        (None, '<think>{</think> {"balance": 18, "accepted": 1}', ACCOUNT, ""),
        (None, f"```json\n{ACCOUNT}\n```", ACCOUNT, "parses accepted balance"),
        (None, "{}", '{"owner":null}', "owner"),
        (None, '{"parses":2}', '{"parses":1}', "parses (field)"),
        (None, '{"length":2}', "[1,2]", "length"),
        ("mine", "[3,4]", "[1,2]", ""),
        (None, "seven", "7", "parses"),
    ],
)
def test_only_the_parts_that_differ_are_wrong(skill, completion, gold, expected):
    assert wrong(skill, completion, gold) == expected


@pytest.mark.parametrize("name", ["meridian", "oriel", "sable", "tessel", "juniper", "bracken"])
def test_another_rows_gold_has_every_part_right_only_where_it_is_right(name):
    golds = [problem.gold for problem in panel(name)[:20]]
    for gold in golds:
        for reply in golds:
            assert (not wrong(name, reply, gold)) == grade(reply, gold, "json").correct


def test_an_unstructured_answer_has_no_parts():
    assert component_scores("scan", "I_WALK", "I_WALK", "exact") == {}
    assert component_scores(None, "[1]", "[1]", "math") == {}
    assert component_scores(None, "[1]", "[1", "json") == {}


@given(st.sampled_from(GOLDS), VALUES.map(json.dumps) | st.text())
def test_the_keys_are_the_same_whatever_the_completion(case, completion):
    skill, gold = case
    scores = component_scores(skill, completion, gold, "json")
    assert list(scores) == list(component_scores(skill, gold, gold, "json"))
    assert {type(score) for score in scores.values()} == {bool}


@pytest.mark.parametrize(("skill", "gold"), GOLDS)
def test_a_hostile_reply_has_nothing_right_and_takes_no_time(skill, gold):
    unread = ["[" * 4000 + "]" * 4000, "[" * 10**6, str([1] * 10**6), "[NaN]", "\ud800", ""]
    absurd = ["[1e999999999,[[]],null]", f"[{'9' * 9000},{{}},true]"]
    started = time.process_time()
    for reply in unread + absurd:
        scores = component_scores(skill, reply, gold, "json")
        assert scores.pop("parses") == (reply in absurd)
        assert not any(scores.values())
    assert time.process_time() - started < 1
