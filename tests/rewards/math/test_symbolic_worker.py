import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rewards import Grade, grade
from rewards.graders import grade_all
from rewards.math import grader
from rewards.math.grader import MAX_WORKERS, ComparisonError, SymbolicPool

ROOT = Path(__file__).parents[3]
TOWER = "9^{9^{9^9}}"


@pytest.fixture(scope="module")
def pool():
    return SymbolicPool()


def run_python(*arguments, cwd=ROOT):
    """Returns once the script and its children, which share its standard error, have all ended."""
    return subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True, timeout=90)


def test_endless_arithmetic_times_out_once_off_the_main_thread_and_grading_goes_on():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(grade, rf"\boxed{{{TOWER}}}", "1").result(60) == Grade(TOWER, False, 0, "timeout")
    start = time.monotonic()
    assert grade(rf"\boxed{{{TOWER}}}", "1").status == "timeout"
    assert time.monotonic() - start < 1
    assert grade(r"\boxed{\int_0^{11} 1 dx}", "11").correct


def test_a_batch_shares_hard_comparisons_among_workers_and_keeps_its_order():
    cases = [(rf"\boxed{{\sum_{{k=1}}^{{{n}}} 1}}", str(n - n % 2), "math") for n in range(2, 20)]
    assert [result.correct for result in grade_all(cases)] == [n % 2 == 0 for n in range(2, 20)]
    assert len(grader._POOL.idle) >= min(2, MAX_WORKERS)


def test_a_killed_worker_is_an_error_and_is_replaced(pool):
    assert pool.compare("1+1", "2") is True
    threading.Timer(0.3, pool.idle[0].process.kill).start()
    with pytest.raises(ComparisonError):
        pool.compare(TOWER, "1")
    assert pool.compare("1+1", "3") is False


@pytest.mark.parametrize("answer", ["1+2", TOWER], ids=["idle", "busy"])
def test_the_child_does_not_outlive_a_killed_parent(answer):
    script = f"""
import os, threading, time
from rewards.math.grader import same_maths
print(same_maths("4^{50000}", "2^{100000}"), flush=True)
threading.Thread(target=same_maths, args=({answer!r}, "1")).start()
time.sleep(0.5)
os.kill(os.getpid(), 9)
"""
    result = run_python("-c", script)
    assert (result.returncode, result.stdout, result.stderr) == (-signal.SIGKILL, "True\n", "")


def test_the_child_imports_neither_the_main_script_nor_a_users_rewards_module(tmp_path):
    (tmp_path / "rewards.py").write_text("raise SystemExit('the wrong rewards')")
    (tmp_path / "main.py").write_text(
        f"import sys; sys.path.insert(0, {os.fspath(ROOT)!r})\n"
        "from rewards.math.grader import same_maths\n"
        "print(same_maths('4^{50000}', '2^{100000}'))"
    )
    result = run_python("main.py", cwd=tmp_path)
    assert (result.stdout, result.stderr) == ("True\n", "")


def test_sympy_cannot_evaluate_text_in_the_child():
    script = """
import sympy
from rewards.math.symbolic_worker import confine
confine()
print(sympy.sympify("0.25"), sympy.Number("12"), sympy.S("3/2"))
sympy.sympify("print('ran')")
"""
    result = run_python("-c", script)
    assert result.stdout == "0.250000000000000 12 3/2\n"
    assert "not a numeral" in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_the_child_cannot_fill_memory():
    script = "from rewards.math.symbolic_worker import confine; confine(); bytes(3 << 30)"
    assert run_python("-c", script).stderr.endswith("MemoryError\n")
