"""From a statement to one run of words and signs. Nothing is repaired or guessed."""

import re

from benchmarks.claims.evidence.tree import UnreadableError
from benchmarks.claims.evidence.words import LONGEST_PHRASE, PHRASES, VOCABULARY
from rewards.latex.spelling import SYMBOLS

MAX_CHARACTERS = 1_000

# Answers are spelt leniently. In a theorem a bold letter is a vector, and these signs mean other things.
_DOUBTFUL = (
    r"\mathbf \boldsymbol \bm \bf \underline \ast \simeq \doteq \vee \wedge \bigcup \bigcap \therefore"
)
_SIGNS = (
    {spelling: sign for spelling, sign in SYMBOLS.items() if not spelling.isalpha()}
    | {spelling: spelling for spelling in _DOUBTFUL.split()}
    | {r"\mid": "∣", r"\nmid": "∤", r"\lvert": "|", r"\bmod": "%", r"\%": r"\%", "%": r"\%", "ϕ": "φ"}
    | {r"\forall": "forall", r"\exists": "exists", "∀": "forall", "∃": "exists"}
    | dict.fromkeys([r"\iff", r"\Leftrightarrow", r"\Longleftrightarrow", "⇔"], "iff")
    | dict.fromkeys([r"\implies", r"\Rightarrow", r"\Longrightarrow", "⇒"], "implies")
    | dict.fromkeys([r"\quad", r"\qquad"], "$")
    | dict.fromkeys([r"\dotsb", r"\dotsc", r"\dotsm"], "…")
)
_STRUCK = {"=": "≠", "≡": "≢", "∣": "∤", "|": "∤", "∈": "∉"}
_SETS = dict(zip("RZNQCF", "ℝℤℕℚℂ𝔽", strict=True))
_MATHS = re.compile(r"\$\$(.+?)\$\$|\$(.+?)\$|\\\((.+?)\\\)|\\\[(.+?)\\\]", re.DOTALL)
_TEXT = re.compile(r"\\(?:text|textrm|mbox)\s*\{([^{}]*)\}")
_NAMED = re.compile(r"\\(?:operatorname|mathrm|text)\s*\{\s*(gcd|lcm|mod|Re|Im)\s*\}")
_BLACKBOARD = re.compile(r"\\mathbb\s*(?:\{\s*([RZNQCF])\s*\}|([RZNQCF]))")
_UPRIGHT = re.compile(r"\\mathrm\s*\{([ei])\}")
# A row must go on with a chain, or come after a comma. Any other `\\` stays, and is refused.
_ROWS = re.compile(
    r"\\(?:begin|end)\{aligned\}|(?<=,)\s*\\\\|(?:\\\\\s*)?&(?=\s*(?:[=<>]|\\(?:[lg]eq?(?:slant)?|equiv)\b))"
)
_SIGN = r"\\[a-zA-Z]+|\\\S|[0-9]+(?:\.[0-9]+)?|\.\.\.|[<>:]=|(?<= )!=|[^\s\\]"
_FORMULA = re.compile(_SIGN)
_PROSE = re.compile(rf"[A-Za-z]+(?:-[a-z]{{2,}})?|{_SIGN}")
_WORD = re.compile(r"(?<![\\A-Za-z])[A-Za-z]{2,}")
_THOUSANDS = re.compile(r"(?<![\d.,(])[1-9]\d{0,2}(?:,\d{3})+(?!\d)")
_GROUPED = re.compile(r"(?<=\d)(?:\{,\}|\\,|,\\!)(?=\d{3}(?!\d))")
_JOINING = frozenset("+-*/^=≠<>≤≥≡≢∣∤∈∉,.;:")


def tokenise(statement: str) -> list[str]:
    """A word is two letters or more, and a variable is one."""
    pieces = _MATHS.split(statement) if len(statement) <= MAX_CHARACTERS else ["too long"]
    prose = " ".join(pieces[::5]).lower()
    if "$" in prose or not VOCABULARY.issuperset(_WORD.findall(prose)):
        raise UnreadableError("an unknown word, or a formula that does not end")
    tokens: list[str] = []
    for place, piece in enumerate(pieces):
        if piece and place % 5 == 0:
            tokens += [*_prose(piece), "$"]
        elif piece:
            for inner, part in enumerate(_TEXT.split(_NAMED.sub(r"\\\1 ", piece))):
                tokens += [*(_prose(part) if inner % 2 else _maths(part)), "$"]
    return _without_borders(tokens)


def formula_tokens(formula: str) -> list[str]:
    formula = _BLACKBOARD.sub(lambda match: _SETS[match[1] or match[2]], _NAMED.sub(r"\\\1 ", formula))
    tokens: list[str] = []
    for spelling in _FORMULA.findall(_GROUPED.sub("", formula)):
        token = _SIGNS.get(spelling, spelling)
        if tokens[-1:] == [r"\not"] and token in _STRUCK:
            tokens[-1] = _STRUCK[token]
        elif token:
            tokens.append("=" if token == ":=" else token)
    return tokens


def is_number(token: str) -> bool:
    return "0" <= token[:1] <= "9"


def is_word(token: str) -> bool:
    return len(token) > 1 and token.isalpha()


def is_letter(token: str) -> bool:
    return len(token) == 1 and token.isalpha() and token not in "ℝℤℕℚℂ𝔽"


def _maths(formula: str) -> list[str]:
    if _THOUSANDS.search(formula) and not re.search(r"[(\[]|\\\{", formula):
        raise UnreadableError("1,250 may be one number or two")
    return formula_tokens(_ROWS.sub(" ", _UPRIGHT.sub(r" \1", formula)))


def _prose(text: str) -> list[str]:
    found = _PROSE.findall(_THOUSANDS.sub(lambda match: match[0].replace(",", ""), text))
    words = [word.lower() if len(word) > 1 or word == "A" else word for word in found]
    tokens: list[str] = []
    while words:
        size = next((n for n in range(LONGEST_PHRASE, 0, -1) if tuple(words[:n]) in PHRASES), 0)
        tokens += PHRASES[tuple(words[:size])] if size else [_SIGNS.get(words[0], words[0])]
        del words[: size or 1]
    return [token for token in tokens if token]


def _without_borders(tokens: list[str]) -> list[str]:
    """Formulas that only stand side by side are not a product: a comma keeps them apart."""
    kept: list[str] = []
    for place, token in enumerate(tokens):
        if token == "$":
            continue
        if kept and tokens[place - 1] == "$" and token not in (")", "-") and kept[-1] != "(":
            ends = (kept[-1], tokens[place + 1] if token == "(" else token)
            if not any(end in _JOINING or is_word(end) for end in ends):
                kept.append(",")
        elif kept and tokens[place - 1] == "$" and token == "-" and kept[-1] not in _JOINING:
            kept += [] if is_word(kept[-1]) else [","]
        kept.append(token)
    return kept
