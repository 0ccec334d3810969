"""The value that a sentence or a labelled option comes down to: `5` for `The area of $ABC$ is 5`."""

import re

from rewards.verdict import plain_text, unstyled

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
_WINNER = re.compile(r"(?:the )?([a-z ]{2,}?) (?:(?:will|can) (?:always )?win|wins|has a winning)\b[a-z ]*")
_YES_OR_NO = re.compile(r"(yes|no)[,.] [a-z ,]+")
_KIND_OF_THING = re.compile(
    r"(?:an? |the )?([a-z ]+) (?:triangle|quadrant|player|function|condition|numbers?)"
)
_DECIMAL_COMMA = re.compile(r"-?\d+,\d\d?")
_OPERATOR = re.compile(r"\$?\\(?:lim|sum|prod|int|max|min|det)(?![a-z])")
_VALUE = re.compile(r"\$[^$]+\$|(?<!\S)-?\d+(?:[.,/]\d+)*\\?%?")
_PROPERTY = re.compile(r"\b(?:odd|even|prime|composite|increasing|decreasing|converges|diverges)\b")
_PART = re.compile(r"(?:^|(?:[,;]|\\\\|\\q?quad|\\ |\s)+)\(([a-d1-4]|i{1,3})\)\s(?![-+=])")
_PARTS_IN_ORDER = (["a", "b", "c", "d"], ["1", "2", "3", "4"], ["i", "ii", "iii"])
_STATEMENTS = re.compile(r"(?:\([1-9]\) ?){2,}")
_OPTIONS = re.compile(r"[A-F](?:(?:,|,? and) ?[A-F])+")
_AFTERNOON = re.compile(r"([1-9]|1[01])(:[0-5]\d)? ?p\.?m")
_CONGRUENCE = re.compile(r"\$?[a-z] ?(?:\\equiv|≡) ?(-?\d+)[ \\,(]*(?:[pb]?mod)[ \\,{]*(\d+)[})$. ]*")
_QUADRANT = re.compile(r"(?:the )?quadrant (i{1,3}|iv)")
_QUADRANTS = {"i": "first", "ii": "second", "iii": "third", "iv": "fourth"}


def gists(text: str, is_gold: bool) -> list[str]:
    """Shorter answers that say the same. A gold is trusted further, as it is not trying to be accepted."""
    text = _TEXT.sub(lambda match: f" {match[1] or match[2] or ''} ", text).strip()
    if option := _OPTION.fullmatch(text):
        return [option[2], option[1]] if is_gold else [option[2]]
    if is_gold and _OPERATOR.match(text):
        return [text.rpartition("=")[2]]
    if is_gold and _DECIMAL_COMMA.fullmatch(text):
        return [text.replace(",", ".")]
    if other := _in_other_notation(text):
        return [other]
    words = plain_text(text)
    if match := _YES_OR_NO.fullmatch(words) or _KIND_OF_THING.fullmatch(words):
        return [match[1]]
    if len(_WORD.findall(text)) < 2:
        return []
    if _DENIAL.search(text) or _SEVERAL.search(text):
        return []
    found = [match[1]] if (match := (_SUBJECT if is_gold else _WINNER).fullmatch(words)) else []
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


def _in_other_notation(text: str) -> str | None:
    bare = unstyled(text)
    labels, parts = (pieces := _PART.split(text))[1::2], pieces[2::2]
    if _STATEMENTS.fullmatch(bare):  # those of the numbered statements that hold
        return ", ".join(filter(str.isdigit, bare))
    if not pieces[0] and len(labels) > 1 and any(labels == own[: len(labels)] for own in _PARTS_IN_ORDER):
        return f"({', '.join(parts)})"  # (a) 5; (b) 7
    if _OPTIONS.fullmatch(bare):
        return "".join(filter(str.isupper, bare))
    if match := _AFTERNOON.fullmatch(bare.lower()):
        return f"{int(match[1]) + 12}{match[2] or ':00'}"
    if match := _CONGRUENCE.fullmatch(text):
        return rf"{match[2]}k + ({match[1]}) \text{{ for any }} k"
    if match := _QUADRANT.fullmatch(bare.lower()):
        return _QUADRANTS[match[1]]
    return None
