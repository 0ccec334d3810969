"""A problem's gold. One that a grader would take, but that would never earn a reward, is refused here."""

import re
from typing import Any

from benchmarks.data.cells import CellError, check_no_decimal_comma, read_gold, read_nested
from rewards.replies import typed_json

_AS_VERDICT = {"1": True, "0": False, "1.0": True, "0.0": False}
_LIST_OF_TEXTS = re.compile(r"""\[\s*['"]""")
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_SPOILT = re.compile(rf"\d\d?-{_MONTH}|{_MONTH}-\d\d|#(?:NAME\?|N/A|VALUE!|REF!|DIV/0!|NUM!|ERROR!)")
_OTHER_BOX = re.compile(r"\\fbox(?=\s*\{)|\\boxed +([\w.]*\w)(?=\s*[$.]|\Z)")
_NEXT_SENTENCE = re.compile(r"(?:[.!?]\s+|\n\s*)[A-Z][a-z]*,? ")
_WORD = re.compile(r"(?<![\\\w])[A-Za-z]{2,}\b")
_WORDS_OF_A_SOLUTION = 8


def read_problem_gold(value: Any, grader: str, separator: str | None) -> tuple[str, str]:
    """As `read_gold`. `separator` is that of the table that the value came from, if any."""
    if separator == ";":
        check_no_decimal_comma(value)
    if grader == "verdict":
        value = _AS_VERDICT.get(str(value).strip(), value)
    elif grader in ("auto", "math") and isinstance(value, str):
        value = _as_meant(value)
    gold, grader = read_gold(value, grader)
    if grader == "math" and separator and _SPOILT.fullmatch(gold):
        raise CellError(
            f"the gold {gold!r} is a spreadsheet's date or error, as 1/2 or -x becomes. "
            "Format the column as text and type it again."
        )
    if grader == "math" and _NEXT_SENTENCE.search(gold) and len(_WORD.findall(gold)) >= _WORDS_OF_A_SOLUTION:
        raise CellError(f"the gold {gold[:60]!r}… is a whole solution. Keep only the final answer.")
    return gold, grader


def _as_meant(text: str) -> Any:
    r"""A list of answers that was saved as text is that list, and MATH's `\fbox{2}` and `\boxed 2` are boxes.

    JSON with several items stays text, as it may be the reply that is wanted.
    """
    if _LIST_OF_TEXTS.match(text) and isinstance(items := read_nested(text), list):
        return text if len(items) > 1 and typed_json(text) else items
    if "\\boxed{" in text:
        return text
    return _OTHER_BOX.sub(lambda box: "\\boxed" + (f"{{{box[1]}}}" if box[1] else ""), text)
