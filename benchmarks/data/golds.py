"""A problem's gold. One that a grader would take, but that would never earn a reward, is refused here."""

import re
from typing import Any

from benchmarks.data.cells import CellError, check_no_decimal_comma, read_gold, read_nested
from rewards.extraction import extract_all_answers, extract_answer, extract_reply
from rewards.graders import equivalent, not_maths_fault
from rewards.text import typed_json, unstyled

_AS_VERDICT = {"1": True, "0": False, "1.0": True, "0.0": False}
_LIST_OF_TEXTS = re.compile(r"""\[\s*['"]""")
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_SPOILT = re.compile(rf"\d\d?-{_MONTH}|{_MONTH}-\d\d|#(?:NAME\?|N/A|VALUE!|REF!|DIV/0!|NUM!|ERROR!)")
_OPTION_LABEL = re.compile(r"\(? ?([A-E]) ?\)?")
_SECOND_PART = re.compile(r"(?:^|(?<=[\s*]))\((?:2|b|ii|II|Ⅱ)\)(?![,.;]| (?:into|and|from|in|gives)\b)")
_NEXT_SENTENCE = re.compile(r"(?:[.!?]\s+|\n\s*)[A-Z][a-z]*,? ")
_WORD = re.compile(r"(?<![\\\w])[A-Za-z]{2,}\b")
_WORDS_OF_A_SOLUTION = 8


def read_problem_gold(
    value: Any, grader: str, separator: str | None, *, graded: bool = True, join_boxes: bool = True
) -> tuple[str, str]:
    """As `read_gold`. `separator` is that of the table that the value came from, if any.

    Unless a built-in grader will read the gold (`graded`), it may be a program or a placeholder.
    Without `join_boxes`, a solution's gold is its last box.
    """
    if separator == ";":
        check_no_decimal_comma(value)
    if grader == "verdict":
        value = _AS_VERDICT.get(str(value).strip(), value)
    elif grader in ("auto", "math") and isinstance(value, str):
        value = _as_meant(value, join_boxes)
    gold, grader = read_gold(value, grader)
    if grader == "math" and graded and (fault := not_maths_fault(gold)):
        raise CellError(fault)
    if grader == "math" and separator and _SPOILT.fullmatch(gold):
        raise CellError(
            f"the gold {gold!r} is a spreadsheet's date or error, as 1/2 or -x becomes. "
            "Format the column as text and type it again."
        )
    if grader == "math" and _NEXT_SENTENCE.search(gold) and len(_WORD.findall(gold)) >= _WORDS_OF_A_SOLUTION:
        raise CellError(f"the gold {gold[:60]!r}… is a whole solution. Keep only the final answer.")
    return gold, grader


def boxed_answers(solution: str) -> list[str]:
    """What the boxes of a worked solution hold, in order. An answer that is only restated counts once."""
    second_part = _SECOND_PART.search(extract_reply(solution) or "")
    parts: tuple[list[str], list[str]] = [], []  # (1) 5 and (2) 5 are two answers
    for position, answer in extract_all_answers(solution):
        part = parts[bool(second_part and position > second_part.start())]
        if not any(equivalent(answer, seen, "math") for seen in part):
            part.append(answer)
    return parts[0] + parts[1]


def _as_meant(text: str, join_boxes: bool) -> Any:
    """A list of answers that was saved as text is that list, and a solution's boxes together are its gold.

    JSON with several items stays text, as it may be the reply that is wanted.
    """
    if _LIST_OF_TEXTS.match(text) and isinstance(items := read_nested(text), list):
        return text if len(items) > 1 and typed_json(text) else items
    if not join_boxes or text.count("box") < 2:
        return text
    if "####" in text.rstrip().rpartition("\n")[2] or not extract_answer(text):
        return text
    answers = boxed_answers(text)
    labels = [label for answer in answers if (label := _OPTION_LABEL.fullmatch(unstyled(answer)))]
    if len(answers) == 2 and len(labels) == 1:  # an option's value, and then its label
        value = next(answer for answer in answers if not _OPTION_LABEL.fullmatch(unstyled(answer)))
        return f"({labels[0][1]}) {value}"
    return rf"\boxed{{{', '.join(answers)}}}" if len(answers) > 1 else text
