"""Answers that are not plain mathematics, handled as text before or beside the parser.

`extract_values` finds the value in a sentence or a labelled option: `5` for `The area of $ABC$ is 5`.
`same_wording` compares answers in words that differ only in grammar, such as `n must be odd` and `all odd
integers`. The last three functions recognise what only looks like arithmetic or a list: decimal commas,
numbered statements and dates.
"""

import re

from rewards.math.tokens import FUNCTIONS, substitutions
from rewards.math.tree import UndecidedError
from rewards.math.units import read_unit
from rewards.text import plain_text, unstyled

# For `extract_values`.
_OPTION = re.compile(r"\(?([A-E])(?:\)[.:]?|[.:] )\s*(?:\\[ ,;]\s*)?(\S.*)")
_DENIAL = re.compile(
    r"\b(?:not?|never|neither|cannot|wrong|incorrect|false|impossible|than|twice|half|double|except|los[et]\w*)\b|n't",
    re.I,
)
_SEVERAL = re.compile(r"\b(?:or|and|but|if|when|maybe|perhaps)\b|;")
_COPULA = re.compile(r"\b(?:is equal to|is|are|be|equals)\b:?(?: an?\b)?")
_SUBJECT = re.compile(
    r"([a-z ]{2,}?) (?:will|can|should|must|wins|has|(?:is|was) (?:right|correct|[a-z]+er))\b[a-z ]*"
)
_VALUE = re.compile(r"\$[^$]+\$|(?<!\S)[(\[][^()\[\]]+,[^()\[\]]+[)\]]|(?<!\S)-?\d+(?:[.,/:]\d+)*\\?%?")
_PROPERTY = re.compile(
    r"\b(?:odd|even|prime|composite|increasing|decreasing|converges|diverges)\b"
    r"(?! (?:prime|power|multiple|divisor|factor|square|cube))"
)
# The only number in such a sentence is not its answer: `all divisors of 12`, `under 5 minutes`.
_ABOUT_ITS_VALUE = re.compile(
    r"\b(?:all|any|every|each|plus|minus|negative|(?:of|from|above|below|under|over|beyond|before|to) [$\d])",
    re.I,
)
_NAME_OF_A_FIGURE = re.compile(r"\$ ?[A-Z ]+\$")
_MEASURE = re.compile(r" (?:(?:square|cubic) )?[a-z]+(?: per [a-z]+)?")
_CHANGE = re.compile(r"\b(increase|decrease|profit|loss|gain)[sd]?\b", re.I)
_PART = re.compile(r"(?:^|(?:[,;]|\\\\|\\q?quad|\\ |\s)+)\(([a-d1-4]|i{1,3})\)\s(?![-+=])")
_PARTS_IN_ORDER = (["a", "b", "c", "d"], ["1", "2", "3", "4"], ["i", "ii", "iii"])
_OPTIONS = re.compile(r"[A-F](?:(?:,|,? and) ?[A-F])+")
_AFTERNOON = re.compile(r"([1-9]|1[01])(:[0-5]\d)? ?p\.?m")
_INTEGERS = r"(?i:(?:all |any |the |positive |integers? |numbers? |\$?n\$? +|is |must be |an? )*)"
_ASKED_FOR = re.compile(r"\\(?:lim|sum|prod|int|max|min|det)(?![a-z]).*=.*|(?:[PE]|Var|Cov) *=[^a-z]*")
_BRACKETED = re.compile(r"(?:\\left)?\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}|\\,|\\[a-z]*frac|\\sqrt")
_SEPARATOR = re.compile(r"[,;]|\b(?:and|or|at|when|where|for|if)\b|quad|\\\\")
_CONDITIONAL = r"(?!.*\b(?:for(?! example)|when|if|only)\b|.*[,;] ?(?:yes|no)\b(?! [a-z]))"

# For `same_wording`.
WORD = re.compile(r"(?<![\\A-Za-z])[A-Za-z][a-z]{2,}\b")

_TEXT = re.compile(r"\\(?:text(?:bf|it|rm)?|mbox)\s*\{([^{}]*)\}|^ext\{([^{}]*)\}")
_TOKEN = re.compile(r"\\?[A-Za-z]+|\d+|\S")
_A_WORD = rf"(?!{'|'.join(sorted(FUNCTIONS))}|sqrt)[a-z]{{3}}"
_PLACES = {
    "first": "1",
    "second": "2",
    "third": "3",
    "fourth": "4",
    "I": "1",
    "II": "2",
    "III": "3",
    "IV": "4",
}
_MONTH = "(?:jan|febr)uary|march|april|may|june|july|august|(?:septem|octo|novem|decem)ber"
_KINDS = frozenset({"triangle", "quadrant", "player", "function", "condition", "number", "serie", "sequence"})
_WITHOUT_GRAMMAR = substitutions(
    (r"\\[ ,;:!()]|\\q?quad|[$~]|[.!]\W*$|,(?= *[a-z]{3})|(?<=[a-z]{2})-(?=[a-z]{3})", " "),
    (r"\b[A-Z][a-z]+\b", lambda match: match[0].lower()),
    (r"\s+", " "),
    (r"\\(le|ge|ne)q(?:slant)?", r"\\\1"),
    (r"(?<=[\dI])(?:st|nd|rd|th)\b", ""),
    (r"\b(odd|even|prime)(?: positive| natural)? (?:integer|number)s?\b", r"\1"),
    (rf"(?:^ ?|(?<=[a-z]{{2}} ))(?:[aA]|an) (?!wins|will|has )(?={_A_WORD})", ""),
    (rf"\b(\d\d?) (?:of )?({_MONTH})\b", r"\2 \1"),
    (r"^ ?(?:for )?(?:all |any )?n (?=[a-z]{2})|(?:(?<=odd )|(?<=even )|(?<=prime ))n ?$", ""),
    (r"\bno (?:such )?([a-z]+)(?: exists?)?", r"no \1"),
    (
        r" (?:(?:will |can )?(?:always )?wins?|has (?:the )?winning strategy|is the winner)(?: the game)? ?$",
        "",
    ),
    (r"\b(?:the|all|any|every|is|are|(?:must|will|should) be|it|there|of|straight(?= line))\b ?", ""),
    (r"^ ?(?:impossible|not possible|(?:limit )?(?:does|do) not exist|cannot(?: be done)?) ?$", "no"),
    (r"^ ?possible ?$", "yes"),
)

# For decimal commas, numbered statements and dates.
_LEADING_ZERO = r"-?\d+,0\d|-?0,\d{3,}"  # 3,05 and 0,125
_WITH_A_UNIT = r"-?\d+,\d\d?[ \\~,]*(?:%|(?:text|mathrm)\{[ ~]*(?!or\b|and\b)[A-Za-z]|(?<!\\)[a-z]{2})[^,\d]*"
_DECIMAL = re.compile(rf"\$?(?:{_LEADING_ZERO}|{_WITH_A_UNIT})\$?")
_SEMICOLON_IN_BRACKETS = re.compile(r"[(\[][^()\[\]]*;")  # (0,5; 2)
_BETWEEN_DIGITS = re.compile(r"(?<=\d),(?=\d)")
_STATEMENTS = re.compile(r"(?:\([1-9]\) ?){2,}")
_DIGIT_GROUPS = re.compile(r"[0-9]+(?:[-–][0-9]+)+|[0-9]+/[0-9]+/[0-9]+")


def _whole_text_rules(*pairs: tuple[str, str]) -> list[tuple[re.Pattern[str], str]]:
    return [(re.compile(rf"(?:{pattern})[$. ]*"), template) for pattern, template in pairs]


_REWORDINGS = _whole_text_rules(
    (r"[a-z] ?(?:\\equiv|≡) ?(-?\d+)[ \\,(]*(?:[pb]?mod)[ \\,{]*(\d+)[})]*", r"\2k + (\1) ∀k"),
    (rf"{_INTEGERS}(?i:multiples? of|divisible by)[ $]*(\d+)", r"\1k ∀k"),
    (r"(?i:(?:there are )?infinitely many(?: solutions)?|infinite)", "∞"),
    (r"([\d.]+ ?\\?%)[ \\]*(?:decrease|loss)", r"-\1"),
    (rf"(?i:{_CONDITIONAL}(yes|no)[,.] [a-z ]+)", r"\1"),
)
_GOLD_REWORDINGS = _whole_text_rules(
    (rf"(?i:{_CONDITIONAL}(yes|no)[,.;:!] .*)", r"\1"),
    (r"\w+ (?:solutions|roots|values|pairs) ?: (.*)", r"\1"),
    (r"(\\.?frac\{\d+\}\{\d+\}|\d+/\d+|[\d.]+ ?\\?%) of (?:the|its|an?) [A-Za-z $]+", r"\1"),
    (r"(?i:at (?:least|most)) (\d[^,]*)", r"\1"),
    (rf"{_INTEGERS}(?i:powers? of)[ $]*(\d+)", r"\1^k ∀k"),
    (r"(.*\S) ?\((?:e\.g\.|i\.e\.|for example|since|because)[^()]*\)", r"\1"),
    # An exact number, however roughly the decimal after it was worked out.
    (
        r"(?:[^=,;]*=)?((?:\\(?:.?frac|sqrt|pi|arc...)|[-+\d(){}^/ ])+)(?:≈|\\approx)(?:(?! or| and)[^,;=])*",
        r"\1",
    ),
    # One extreme value, and where it is reached.
    (
        r"(?i:(?!.*(?:max.*min|min.*max|\b(?:at|when)\b.*\b(?:at|when)\b))"
        r"(?=.*(?:(?:max|min)(?:imum|imal)?\b|(?:larg|small|great)est))(.*?\d.*?)[ ,(]+"
        r"(?:(?:which|and it|and) is )?(?:(?:attain|achiev|reach|obtain)ed |occurs )?(?:at|when) .*)",
        r"\1",
    ),
    (  # a binomial coefficient, as scanners write it
        r"(.*)\\left\( ?\\begin\{array\}\{[cl]\}([^&\\]*)\\\\([^&\\]*)\\end\{array\} ?\\right\)(.*?)",
        r"\1\\binom{\2}{\3}\4",
    ),
)


def extract_values(text: str, is_gold: bool) -> list[str]:
    """Return shorter answers that say the same as the text. There may be none.

    More is tried on a gold than on a model's answer, since a gold is not trying to be accepted.
    """
    found = _extract_once(text, is_gold)
    return list(
        dict.fromkeys(found + [deeper for value in found for deeper in _extract_once(value, is_gold)])
    )


def option_label(text: str) -> str | None:
    """Return the label of an option that is given with its value: `B` for `(B) 12`."""
    option = _OPTION.fullmatch(without_text_commands(text).strip("$ "))
    return option[1] if option else None


def _extract_once(text: str, is_gold: bool) -> list[str]:
    """Shorten the text by one step: drop an option's label, change its notation, or reword it."""
    text = without_text_commands(text)
    if text.count("$") == 2 and text[0] == text[-1] == "$":
        text = text[1:-1].strip()
    if option := _OPTION.fullmatch(text):
        return [option[2], option[1]] if is_gold else [option[2]]
    if other := _in_other_notation(text):
        return [other]
    rules = _REWORDINGS + _GOLD_REWORDINGS if is_gold else _REWORDINGS
    reworded = [match.expand(template) for pattern, template in rules if (match := pattern.fullmatch(text))]
    return reworded or _values_in_sentence(text, is_gold)


def _values_in_sentence(text: str, is_gold: bool) -> list[str]:
    """Return what a sentence states as its answer. One that denies or offers alternatives states none."""
    if len(WORD.findall(text)) < 2 or _DENIAL.search(text) or _SEVERAL.search(text):
        return []
    found = [match[1]] if is_gold and (match := _SUBJECT.fullmatch(plain_text(text))) else []
    if found and " " not in found[0] and found[0] not in ("it", "there") and " be " not in text:
        return found  # a name, where what is said of it fits anyone
    sides = _COPULA.split(text)
    if len(sides) == 2 and WORD.search(sides[0]) and (is_gold or ", " not in sides[0]):
        found.append(sides[1].strip())
    if is_gold and not found:
        values, properties = list(_VALUE.finditer(text)), _PROPERTY.findall(text)
        if len(values) == 1 and (stated := _value_stated(text, values[0])):
            return [stated]
        if len(properties) == 1 and not values:
            return properties
    return found


def _value_stated(sentence: str, value: re.Match[str]) -> str | None:
    """Return a sentence's only value with its unit, or None if that value is not the sentence's answer."""
    if change := _CHANGE.search(sentence):
        return f"{value[0]} {change[1]}"  # a fall of 4% is not a rise of 4%
    is_a_quantity = value.start() == 0  # the parser reads `5 years older`, words and all
    if is_a_quantity or _ABOUT_ITS_VALUE.search(sentence) or _NAME_OF_A_FIGURE.fullmatch(value[0]):
        return None
    words = _MEASURE.match(sentence, value.end())
    try:
        unit = read_unit(words[0] if words else "")
    except UndecidedError:
        return None
    return value[0] + words[0] if words and (unit.dimensions or unit.multiplier > 1) else value[0]


def _in_other_notation(text: str) -> str | None:
    """Rewrite listed parts, several options, an afternoon time or `lim … = 5` as the parser expects them."""
    bare = unstyled(text)
    pieces = _PART.split(text)
    labels, parts = pieces[1::2], pieces[2::2]
    if (listed := with_statements_listed(text)) != text:
        return listed
    if not pieces[0] and len(labels) > 1 and any(labels == order[: len(labels)] for order in _PARTS_IN_ORDER):
        return f"({', '.join(parts)})"  # (a) 5; (b) 7
    if _OPTIONS.fullmatch(bare):
        return "".join(filter(str.isupper, bare))
    if match := _AFTERNOON.fullmatch(bare.lower()):
        return f"{int(match[1]) + 12}{match[2] or ':00'}"
    if _ASKED_FOR.fullmatch(outline := _BRACKETED.sub("", text)) and not _SEPARATOR.search(outline):
        return text.rpartition("=")[2]  # a limit, an integral or a probability, and its value
    return None


def without_text_commands(text: str) -> str:
    r"""Return the text with `\text{…}` and the like replaced by their contents."""
    return " ".join(_TEXT.sub(lambda match: f" {match[1] or match[2] or ''} ", text).split())


def same_wording(answer: str, gold: str) -> bool:
    """Return whether the words that matter agree, in order.

    One side may leave out the kind of thing that is meant, such as `triangle`.
    """
    if not WORD.search(answer) and not WORD.search(gold):
        return False
    (words, kinds), (gold_words, gold_kinds) = _content_words(answer), _content_words(gold)
    related = kinds <= gold_kinds or gold_kinds <= kinds
    return words == gold_words and (related if words else bool(kinds) and kinds == gold_kinds)


def _content_words(text: str) -> tuple[list[str], set[str]]:
    """Return the words that matter, in the singular, and apart from them those that name a kind of thing."""
    text = without_text_commands(text)
    for pattern, replacement in _WITHOUT_GRAMMAR:
        text = pattern.sub(replacement, text)
    words = [
        _PLACES.get(word) or re.sub(r"(?<=^[a-z]{3})([a-z]*)s$", r"\1", word) for word in _TOKEN.findall(text)
    ]
    return [word for word in words if word not in _KINDS], {*words} & _KINDS


def with_decimal_points(text: str) -> str:
    """Replace the decimal comma of `3,05`, `7,5 cm` or `(0,5; 2)` with a point. `4,7` stays a list."""
    if "," in text and (_DECIMAL.fullmatch(text) or _SEMICOLON_IN_BRACKETS.search(text)):
        return _BETWEEN_DIGITS.sub(".", text)
    return text


def with_statements_listed(text: str) -> str:
    """Rewrite `(1)(3)`, which names the numbered statements that hold, as `1, 3`. Leave other text alone."""
    bare = unstyled(text)
    return ", ".join(filter(str.isdigit, bare)) if _STATEMENTS.fullmatch(bare) else text


def digit_groups(text: str) -> list[str]:
    """Return the numbers of a date, a range or a score, such as `3/14/2020` or `3-4-5`, or else []."""
    bare = without_text_commands(text).strip("$ ")
    return [group.lstrip("0") for group in re.split("[-–/]", bare)] if _DIGIT_GROUPS.fullmatch(bare) else []
