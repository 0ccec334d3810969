"""Multiple choice: answers that are an option's label, with or without the option's text."""

import re

from rewards.verdict import unstyled

_LABEL = r"[A-Za-z]|[0-9]{1,2}"
_CHOICE = re.compile(
    rf"""(?i:(?:the\ )?(?:correct\ |final\ )?(?:option|choice|answer)(?:\ is)?\b\ ?:?\ ?)?
         (?: [(\[]\ ?(?P<bracketed>{_LABEL})\ ?[)\]]\ ?[.:]?
           | (?P<bare>{_LABEL})\ ?(?: \Z | \) | :(?![0-9]) | \.(?![^\ ]) | (?<=\ )[-–—]\ (?=[A-Za-z]{{2}}) ) )
         \ ?(?P<text>.*)""",
    re.VERBOSE,
)
_GOES_ON_WITH_A_LIST = re.compile(r"[,;/&+=]|(?:or|and)\b")
_LONE_CAPITAL = re.compile(r"(?<![\w\\°^'’-])(?<![A-Z]\.)[A-HJ](?![\w^'’-]|\.[A-Z])")
# Where a capital letter is a name within an option's text, as in `vitamin C`, `A square` and `x + C`.
_LETTER_AS_A_NAME = re.compile(
    r"""(?i:\b(?:vitamin|hepatitis|influenza|type|group|class|protein|factor|complex|phase|point|angle
            |line|set|matrix|triangle|player|team|person|country|company|firm|car|compound|degree)s?)
            \ [A-J]\b(?:(?:,|\ and)\ [A-J]\b)*(?![.):]\ [A-J]\b)
      | \bA\ (?!(?:is|was|or|and|seems|too|also|instead|actually|then|maybe|might|could|would)\b)
            ["“(]?(?:[a-z0-9]|[A-Z][a-z])
      | \b[B-J]\ (?:cells?|lymphocytes?|major|minor)\b
      | [0-9]\ ?(?:°|\^\ ?\\circ)?\ ?[ACFJ]\b(?![.):]\ ?[\w\\])
      | [-+*<>=·×∪∩≤≥]\ ?(?<![-=]>)(?<![-=]>\ )[A-J]\b(?<![a-z]\ -\ [A-J]) | \b[A-J]\ ?[+*<>=·×∪∩≤≥]""",
    re.VERBOSE,
)
_CHANGE_OF_MIND = re.compile(
    r"\b(?:actually|wait|rather|instead|sorry|oops|mean|correction|maybe|perhaps|no|hmm|option|choice|answer)\b"
    r"(?:\W+(?:is|it's|it is|be|should be))?\W+([a-j]|[0-9]{1,2})(?=\W*\Z| (?:because|since|as|is)\b)",
    re.IGNORECASE,
)
_TAKEN_BACK = re.compile(
    r"(?:(?:that|this|it) )?is (?:wrong|incorrect|not (?:right|correct|it))", re.IGNORECASE
)
_LABELS_COMBINED = re.compile(
    r"(?i:both|neither|all of|none of|only) \(?[A-J]\)?(?:(?:,|,? and| nor| &) \(?[A-J]\)?)+"
    r"(?i: (?:are|is) (?:correct|true|right))?"
)


def read_label(answer: str) -> str | None:
    """The one label that the answer names, in upper case: `C` for `c`, `(C)` or `C: a square`."""
    if not (match := _CHOICE.fullmatch(unstyled(answer))):
        return None
    label = (match["bracketed"] or match["bare"]).upper()
    return None if _names_another_option(match["text"], label) else label


def _names_another_option(text: str, label: str) -> bool:
    """Whether the text after a label adds another or takes it back. `Both A and B` is one option's text."""
    if not text or _LABELS_COMBINED.fullmatch(text):
        return False
    named = {*_LONE_CAPITAL.findall(_LETTER_AS_A_NAME.sub(" ", text))}
    named.update(
        other.upper() for other in _CHANGE_OF_MIND.findall(text) if other.isdigit() == label.isdigit()
    )
    is_taken_back = _TAKEN_BACK.fullmatch(text) or text.casefold() == f"not {label.casefold()}"
    return bool(named - {label} or _GOES_ON_WITH_A_LIST.match(text) or is_taken_back)


def same_label(answer: str, gold: str) -> bool:
    """Whether the two name the same option."""
    label = read_label(answer)
    return label is not None and label == read_label(gold)
