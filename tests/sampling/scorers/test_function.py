import pickle
import subprocess
import sys

import pytest

from sampling.records.errors import UsageError
from sampling.records.problem import Message
from sampling.scorers.protocol import ScoreError
from sampling.scorers.spec import ScorerSpec


def spec_of(folder, source):
    (folder / "mine.py").write_text(source)
    return ScorerSpec.parse(f"{folder}/mine.py:f")


def test_a_function_travels_without_its_file_and_needs_no_torch(tmp_path):
    sent = pickle.dumps(spec_of(tmp_path, "def f(prompt, completion): return len(completion) - len(prompt)"))
    (tmp_path / "mine.py").unlink()
    code = (
        "import pickle, sys; scorer = pickle.load(sys.stdin.buffer).start();"
        "print(scorer.score(['a'], ['abc']), 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], input=sent).strip() == b"[2.0] False"


@pytest.mark.parametrize(
    ("parameters", "value"),
    [
        ("question, reply", "len(reply) - len(question)"),
        ("question, completion", "len(completion) - len(question)"),
        ("completion, prompt", "len(completion) - len(prompt)"),
        ("completion", "len(completion) - 2"),
    ],
)
def test_a_function_gets_its_texts_by_name_or_else_in_order(tmp_path, parameters, value):
    scorer = spec_of(tmp_path, f"def f({parameters}): return {value}").start()
    chat = [Message("system", "be brief"), Message("user", "ab")]
    assert scorer.score(["ab", chat], ["abcde", "a"]) == [3, -1]


@pytest.mark.parametrize(
    ("value", "fault"),
    [("1 / 0", "ZeroDivisionError"), ("None", "returned None"), ("float('nan')", "nan"), ("'1'", "'1'")],
)
def test_a_failure_is_reported_with_its_place_and_never_becomes_a_score(tmp_path, value, fault):
    scorer = spec_of(tmp_path, f"def f(prompt, completion): return {value} if completion else 1").start()
    with pytest.raises(ScoreError, match=f"mine.py:f .*{fault}") as error:
        scorer.score(["a", "a"], ["", "b"])
    assert error.value.index == 1


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        ("def f(:", "not valid Python"),
        ("def g(prompt, completion): ...", "no function f"),
        ("import absent_module", "absent_module"),
        ("def f(a, b, c): ...", r"takes \(prompt, completion\)"),
    ],
)
def test_a_function_that_cannot_be_called_is_named_by_the_check(tmp_path, source, fault):
    with pytest.raises(UsageError, match=fault):
        spec_of(tmp_path, source).check()
