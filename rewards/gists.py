"""The value that a sentence or a labelled option comes down to: `5` for `The area of $ABC$ is 5`."""

import re

from rewards.verdict import plain_text

_TEXT = re.compile(r"\\(?:text(?:bf|it|rm)?|mbox)\s*\{([^{}]*)\}|^ext\{([^{}]*)\}")
_OPTION = re.compile(r"\(?([A-E])(?:\)[.:]?|[.:] )\s*(?:\\[ ,;]\s*)?(\S.*)")
_WORD = re.compile(r"(?<![\\A-Za-z])[A-Za-z][a-z]{2,}\b")
_DENIAL = re.compile(
    r"\b(?:not?|never|neither|cannot|wrong|incorrect|false|impossible|than|twice|half|double|except|los[et]\w*)\b|n't",
    re.I,
)
_SEVERAL = re.compile(r"\b(?:or|and|but|if|when)\b|;")
_COPULA = re.compile(r"\b(?:is equal to|is|are|be|equals)\b:?(?: an?\b)?")
_SUBJECT = re.compile(r"(?:the )?([a-z ]{2,}?) (?:will|wins|has a winning|can|should|must)\b[a-z ]*")
_YES_OR_NO = re.compile(r"(yes|no)[,.] [a-z ,]+")
_KIND_OF_THING = re.compile(r"(?:an? |the )?([a-z ]+) (?:triangle|quadrant|player|function|numbers?)")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d\d?")
_OPERATOR = re.compile(r"\$?\\(?:lim|sum|prod|int|max|min|det)(?![a-z])")
_VALUE = re.compile(r"\$[^$]+\$|(?<!\S)-?\d+(?:[.,/]\d+)*\\?%?")
_PROPERTY = re.compile(r"\b(?:odd|even|prime|composite|increasing|decreasing|converges|diverges)\b")


def gists(text: str, is_gold: bool) -> list[str]:
    """Shorter answers that say the same. A gold is trusted further, as it is not trying to be accepted."""
    text = _TEXT.sub(lambda match: f" {match[1] or match[2] or ''} ", text).strip()
    if option := _OPTION.fullmatch(text):
        return [option[2], option[1]] if is_gold else [option[2]]
    if is_gold and _OPERATOR.match(text):
        return [text.rpartition("=")[2]]
    if is_gold and _DECIMAL_COMMA.fullmatch(text):
        return [text.replace(",", ".")]
    words = plain_text(text)
    if match := _YES_OR_NO.fullmatch(words) or _KIND_OF_THING.fullmatch(words):
        return [match[1]]
    if len(_WORD.findall(text)) < 2:
        return []
    if _DENIAL.search(text) or _SEVERAL.search(text):
        return []
    found = [match[1]] if (match := _SUBJECT.fullmatch(words)) else []
    if (
        len(sides := _COPULA.split(text)) == 2
        and _WORD.search(sides[0])
        and (is_gold or ", " not in sides[0])
    ):
        found.append(sides[1].strip())
    for pattern in (_VALUE, _PROPERTY) if is_gold and not found else ():
        if len(values := pattern.findall(text)) == 1:
            return values
    return found
