"""The worker process that compares an answer and a gold with math-verify, and replies None if it fails."""

import contextlib
import logging
import re
import resource
import signal

import sympy
import sympy.physics.units  # simplify imports this late, and it cannot load once parse_expr is gone
from sympy.parsing import sympy_parser

from rewards.child import serve
from rewards.symbolic import same_value

# Processor time, not wall time, so that a busy machine gives the same rewards as an idle one.
DEADLINE_SECONDS = 3
MEMORY_BYTES = 2 << 30

_FRACTION = re.compile(r"([-+]?\d+)(?:/(\d+))?")
_DECIMAL = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


def _read_numeral(text: str, *_args: object, **_options: object) -> sympy.Number:
    """Stands in for `parse_expr`, to which SymPy sends any string that it meets, and which calls `eval`."""
    text = text.strip()
    if fraction := _FRACTION.fullmatch(text):
        return sympy.Rational(int(fraction[1]), int(fraction[2] or 1))
    if _DECIMAL.fullmatch(text):
        return sympy.Float(text)
    raise ValueError(f"not a numeral: {text!r}")


def confine() -> None:
    """Stops this process from evaluating text, filling memory or outlasting its deadline."""
    sympy_parser.parse_expr = _read_numeral
    with contextlib.suppress(ValueError, OSError):  # macOS may refuse the limit, as may a lower hard one
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    # With no handler the kernel ends the process, even inside big-integer arithmetic or as an orphan.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])


def _compare(request: tuple[str, str]) -> bool | None:
    signal.setitimer(signal.ITIMER_PROF, DEADLINE_SECONDS)
    try:
        return bool(same_value(*request))
    except Exception:
        return None
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    logging.disable()  # math-verify warns that its own timeout is off
    confine()
    same_value(r"\frac{x}{2}+\sqrt{2}", "0.5")  # lazy imports must not count against the first deadline
    serve(_compare)
