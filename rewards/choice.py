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
_ANOTHER_LABEL = re.compile(
    r"^(?:[,;/&+=]|(?:or|and)\b|[A-J]\Z)|(?<![\w(])(?:\( ?[A-J] ?\)|[A-J] ?[):]|[A-J]\. (?![a-z]{5}))"
    r"|\b(?:or|maybe|option) [A-J]\b"
)
_ABOUT_OTHER_OPTIONS = re.compile(r"(?:both|neither|all|none|only)\b", re.IGNORECASE)


def read_label(answer: str) -> str | None:
    """The one label that the answer names, in upper case: `C` for `c`, `(C)` or `C: a square`."""
    match = _CHOICE.fullmatch(unstyled(answer))
    if not match or (_ANOTHER_LABEL.search(match["text"]) and not _ABOUT_OTHER_OPTIONS.match(match["text"])):
        return None
    return (match["bracketed"] or match["bare"]).upper()


def same_label(answer: str, gold: str) -> bool:
    """Whether the two name the same option."""
    label = read_label(answer)
    return label is not None and label == read_label(gold)
