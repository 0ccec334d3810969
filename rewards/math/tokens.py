r"""Splitting LaTeX, Unicode or plain text into tokens, with one spelling for each symbol.

A variable is one letter. A word is a longer run of letters in lower case, or `§` and one letter of a unit.
`§` marks letters that are known to be text, as those within `\text{…}` are.
"""

import re
import unicodedata
from collections.abc import Callable


def _split_lines(*lines: str) -> list[str]:
    return " ".join(lines).split()


def _by_spelling(spellings: dict[str, str]) -> dict[str, str]:
    """Invert a table that lists each symbol's spellings, with spaces between them."""
    return {spelling: symbol for symbol, line in spellings.items() for spelling in line.split()}


FUNCTIONS = frozenset(
    _split_lines(
        "sin cos tan cot sec csc sinh cosh tanh coth arcsin arccos arctan arccot arcsec arccsc",
        "ln lg log exp abs floor ceil max min gcd lcm",
    )
)
_GREEK = _split_lines(
    "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi rho sigma tau phi chi psi omega",
    "Gamma Delta Theta Lambda Phi Psi Omega varepsilon vartheta varphi ell",
)
_GREEK_LETTERS = dict(zip(_GREEK, "αβγδεζηθκλμνξρστφχψωΓΔΘΛΦΨΩεθφl", strict=True))
_LAYOUT = _split_lines(
    r"\left \right \middle \big \Big \bigg \Bigg \bigl \bigr \Bigl \Bigr \biggl \biggr \Biggl \Biggr",
    r"\displaystyle \textstyle \limits \quad \qquad \, \; \: \! \> ~ $ \( \) \[ \] \hline \therefore",
    r"\rm \bf \it \mathbf \boldsymbol \bm \mathit \underline \boxed \fbox \blacksquare",
)

# Maps each other spelling of a symbol to its usual one. Commands that only affect layout map to "".
SYMBOLS = (
    _by_spelling(
        {
            "*": r"\cdot \times \ast \cdotp × · ⋅ ∙ •",
            "/": r"\div ÷ ⁄",
            "-": "− – —",
            "^": "**",
            "±": r"\pm +-",
            "∓": r"\mp",
            "≤": r"\le \leq \leqslant \leqq <= ⩽ ≦",
            "≥": r"\ge \geq \geqslant \geqq >= ⩾ ≧",
            "<": r"\lt",
            ">": r"\gt",
            "≠": r"\ne \neq",
            "≈": r"\approx \simeq \doteq",
            "=": r"== :=",
            "≡": r"\equiv",
            "mod": r"\pmod \bmod \mod",
            "∈": r"\in",
            "∉": r"\notin",
            "∪": r"\cup \bigcup",
            "∩": r"\cap \bigcap",
            "∖": r"\setminus \backslash \smallsetminus",
            "∅": r"\emptyset \varnothing",
            "∀": r"\forall",
            "∃": r"\exists",
            "∞": r"\infty infinity",
            "π": r"\pi pi",
            "√": r"\sqrt sqrt",
            "%": r"\% percent",
            "°": r"\degree \textdegree degree degrees deg",
            "∠": r"\angle \measuredangle",
            "△": r"\triangle",
            "⟨": r"\langle",
            "⟩": r"\rangle",
            "⌊": r"\lfloor",
            "⌋": r"\rfloor",
            "⌈": r"\lceil",
            "⌉": r"\rceil",
            "|": r"\vert \lvert \rvert \mid",
            ":": r"\colon ∶",
            ",": "、",
            "'": r"\prime ′ ’",
            "…": r"\ldots \cdots \dots ... ⋯",
            "or": r"\lor \vee ∨ 或",
            "and": r"\land \wedge \& ∧ 且 和",
            r"\{": r"\lbrace",
            r"\}": r"\rbrace",
            r"\frac": r"\dfrac \tfrac \cfrac",
            r"\binom": r"\dbinom \tbinom",
            r"\vec": r"\overrightarrow",
            r"\overline": r"\bar",
            r"\$": r"\textdollar",
            r"\tan": r"\tg tg",
            r"\cot": r"\ctg ctg",
            r"\sinh": r"\sh sh",
            r"\cosh": r"\ch ch",
            r"\arctan": r"\arctg arctg",
        }
    )
    | {name: "\\" + name for name in FUNCTIONS}
    | {"\\" + name: letter for name, letter in _GREEK_LETTERS.items()}
    | {name: letter for name, letter in _GREEK_LETTERS.items() if len(name) > 3}  # mu may be m times u
    | dict.fromkeys(_LAYOUT, "")
)

_COUNTING = _split_lines(
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen",
    "sixteen seventeen eighteen nineteen twenty",
)
NUMBER_WORDS = {word: str(value) for value, word in enumerate(_COUNTING)}
# Short runs of letters that are words even outside \text, and not products.
SHORT_WORDS = frozenset(_split_lines("or and for if is are all any the yes no not odd to of per set day way"))
BARE_UNITS = frozenset(_split_lines("cm mm km kg ft mph kph kmph ml hr hrs lb lbs oz rad yd mi am pm sq in"))

_DOMAINS = dict(zip("RZNQC", "ℝℤℕℚℂ", strict=True))
_TEXT = r"\\(?:text(?:bf|it|rm|sf|tt|normal)?|mbox|mathrm|operatorname|emph)\s*\{((?:[^{}]|\{[^{}]*\})*)\}"
_UNIT_NAMES = {"M": "molar", "T": "tesla", "F": "farad", "C": "coulomb", "Å": "angstrom"}
_TENS = ("twen", "thir", "for", "fif", "six", "seven", "eigh", "nine")
_Substitution = tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]]


def substitutions(*pairs: tuple[str, str | Callable[[re.Match[str]], str]]) -> list[_Substitution]:
    """Compile (pattern, replacement) pairs, which are to be applied in order with `pattern.sub`."""
    return [(re.compile(pattern), replacement) for pattern, replacement in pairs]


def _nfkc(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def _tens_as_digits(match: re.Match[str]) -> str:
    return f"{_TENS.index(match[1].lower()) + 2}{NUMBER_WORDS[(match[2] or 'zero').lower()]}"


def _mark_words(match: re.Match[str]) -> str:
    r"""Put `§` before each word in the argument of `\text` or the like."""
    return " " + re.sub(r"(?<![\\A-Za-z§])(?=[A-Za-z])", "§", match[1]) + " "


_UNICODE = substitutions(
    ("[⁰¹²³⁴-⁹⁺⁻ⁿ]+", lambda match: f"^{{{_nfkc(match[0])}}}"),
    ("[₀-₉]+", lambda match: f"_{{{_nfkc(match[0])}}}"),
    ("[¼-¾⅐-⅞]", lambda match: r"\frac{{{}}}{{{}}}".format(*_nfkc(match[0]).split("⁄"))),
    ("[①-⑳]+", lambda match: ", ".join(map(_nfkc, match[0]))),
    ("(?:(?![或且和])[\u4e00-\u9fff])+", r"§\g<0> "),
    ("[∛∜]", lambda match: "√[3]" if match[0] == "∛" else "√[4]"),
    (r"(?<=\d)[\u00a0\u2009\u202f](?=\d{3}(?!\d))", ""),
    ("[^\0-\x7fℝℤℕℚℂº]+", lambda match: _nfkc(match[0]).replace("。", ".")),
    ("º", "°"),
)
_LATEX = substitutions(
    # Escaping gone wrong: a backslash too many, or one that became a control character.
    (r"\\\\(?=[a-zA-Z]{2})(?!.*\\end)", r"\\"),
    (r"(?<![A-Za-z])\f?rac(?=\s*\{)", r"\\frac"),
    (r"(?:^|\t)(?=ext\{|imes\b|heta\b)", r"\\t"),
    (r"[\b](?=[a-z])", r"\\b"),
    (r"\r(?=ight\b)", r"\\r"),
    (r"(?<=\d)(?:th\b|(?<=1)st\b|(?<=2)nd\b|(?<=3)rd\b|\^\{(?:st|nd|rd|th)\})", " "),
    (r"(\d\.\d+) ([mgs])\b(?!\s*[-+=(])", r"\1 §\2"),
    # 2 m is a product. 120 m, with nothing else around it, is a length.
    (r"((?:^|[a-z]{3} |[,=:] ?)\d\d+) ([mgs])(?=(?:\^\{?[23]\}?)?(?:[,;.]|$| and ))", r"\1 §\2"),
    (r"(\d\.\d+|10\^\{-?\d+\}|^\d\d+) ?\\[, ] ?([mgs])$", r"\1 §\2"),
    (r"(?<=\d) ?x ?(?=10\^)", "×"),
    (r"(?<=[\d)])\s*\\q?quad\s*(?=\(-?\d[^()]*,|[a-z] ?=)", ", "),
    (
        rf"(?ia)\b({'|'.join(_TENS)})ty(?:[- ]({'|'.join(list(NUMBER_WORDS)[1:10])}))?\b",
        _tens_as_digits,
    ),
    (r"\\bigcup(?:\\limits)?_\{([^{}]*(?:\{Z\})?)\s*\}(.*)", r"\2, \1"),
    (r"<su([pb])>(.*?)</su[pb]>", lambda match: ("^{" if match[1] == "p" else "_{") + match[2] + "}"),
    (r"\\(?:left|right)\s*\.|\\hspace\{[^{}]*\}|(?<=\\\\)\[[\d.]+(?:pt|e[mx]|mm)\]|^\*\*|\*\*$", " "),
    (r"\\math(?:bb|bf)\s*(?:\{\s*([RZNQC])\s*\}|([RZNQC]))", lambda match: _DOMAINS[match[1] or match[2]]),
    (r"(?<=\d)(?:\{,\}|,\\! ?|\\,)(?=\d{3}(?!\d))", ""),
    (r"(?<=\d)\{,\}(?=\d)", "."),
    (r"(?i)\b([ap])\.m\b\.?", r"\1m"),
    (r"\bRs(?:\.|(?= ?\d))", "₹"),
    (r"(^|∪|\\cup|\\in)\s*(?:\\left)?\]", r"\1("),  # ]0, 1[ is open
    (r"\[\s*(?=$|∪|\\cup)", ")"),
    (r"^([^()\[\]]*[(\[][^()\[\]]*,[^()\[\]]*[)\]])\^\{?(?:T|\\top|\\mathrm\{T\})\}?$", r"\1"),
    (r"\^\s*(?:\{\s*(?:\\circ|°)\s*\}|\\circ|°)", "°"),
    (r"\^\s*(?:\{\s*\\prime\s*\}|\\prime)", "'"),
    (r"(\d+) ?° ?(\d\d?) ?['′](?!['′]|\s*\d)", r"{\1+\2/60}°"),
    (r"\(([cmk]m|kg)((?:\^\{?[23]\}?)?)\)", r" §\1\2"),
    (r"(\d\.)\((\d+)\)", lambda match: _repeating_decimal(match[1], match[2])),
    (r"(?<![\w.])(\d+\.?\d*)[eE](-0*\d\d?\d?(?<!\de-\d)|[-+]?\d+(?<!\de[-+]\d))(?![\w.])", r"{\1*10^{\2}}"),
    (r"(?<![\w.])(1|\d+\.\d+)e([-+]\d)(?![\w.])", r"{\1*10^{\2}}"),  # but 2e-1 is more often 2e less 1
    (r"(\d*\.\d*)\\(?:overline|bar)\s*(?:\{(\d+)\}|(\d))", lambda m: _repeating_decimal(m[1], m[2] or m[3])),
    (
        r"(\d*\.\d*)\\dot\{?(\d)\}?(?:(\d*)\\dot\{?(\d)\}?)?",
        lambda m: _repeating_decimal(m[1], "".join(m.groups("")[1:])),
    ),
    (
        r"(\d*\.\d*?)(\d{1,6}?)\2{2,}(?:\.\.\.|\\[lc]?dots)",
        lambda match: _repeating_decimal(match[1], match[2]),
    ),
    (r"\\begin\{array\}\s*\{[^{}]*\}", r"\\begin{array}"),
    (_TEXT, _mark_words),
    (_TEXT, _mark_words),
    (r"(?<=\d)[\s\\,;~]*(?:\\mu\s*§|§?μ§?)([mgsLAFV])\b", r" §micro\1"),
    (r"(?<=\d)[\s\\,;~]*(?:§(k)\s*)?(?:\\Omega|Ω)\s*$", r" §\1ohm"),
    (r"(?<=\d)[\s\\,;~]+(?:§|(?=Å))([MTFCÅ])\s*$", lambda match: " §" + _UNIT_NAMES[match[1]]),
    (r"(?<![_^])\{\s*([A-Za-z]|\\[a-z]+)\s*\}(?=[_'])", r" \1"),  # {a}_{n}, as equation editors write it
    (rf"(?<![_^])\{{\s*(\\(?:{'|'.join(sorted(FUNCTIONS))}))\s*\}}", r" \1 "),
)
_TOKEN = re.compile(
    r"\\(?:begin|end)\{[a-zA-Z]+\*?\}|\\[a-zA-Z]+|\\\S|[0-9]+(?:\.[0-9]+)?|\.[0-9]+|§?[A-Za-z]+|§[\u4e00-\u9fff]+"
    r"|\.\.\.|[<>=:]=|\*\*|[^\s\\]"
)
_FUNCTION_AND_LETTER = re.compile(rf"({'|'.join(sorted(FUNCTIONS))})([xyzt])")
_PLAIN = re.compile(r"(?:[-+0-9 ,^=()]|\{(?!,)|\}|[abcxyz](?![a-z])|\\(?:d?frac|sqrt|pi)(?![a-zA-Z]))*")
_UNIT_LETTERS = frozenset("mgshlLNJWVAK")


def is_plain(text: str) -> bool:
    """Return whether the text is bare algebra, as most answers are, with nothing to repair or to reword."""
    return bool(_PLAIN.fullmatch(text))


def tokenise(text: str) -> list[str]:
    """Split the text into tokens, after repairing broken escapes and rewriting unusual notation."""
    if not is_plain(text):
        for pattern, replacement in _LATEX if text.isascii() else _UNICODE + _LATEX:
            text = pattern.sub(replacement, text)
    tokens: list[str] = []
    for token in _TOKEN.findall(text):
        if token[-1].isalpha() and token[0] != "\\" and len(token) > 1:
            tokens += _letter_tokens(token.removeprefix("§"), token[0] == "§", tokens[-1] if tokens else "")
        elif token != "." and (token := SYMBOLS.get(token, token)):
            tokens.append(token)
        elif token == "." and tokens and is_number(tokens[-1]):
            tokens.append(token)  # so that 1. 5 is not read as 1.5 or as a mixed number
    return tokens[:-1] if tokens[-1:] == ["."] else tokens


def is_number(token: str) -> bool:
    """Return whether the token is an unsigned numeral, such as `12` or `0.5`."""
    return token[-1:].isdigit() and token.isascii() and token[0] != "\\"


def is_word(token: str) -> bool:
    """Return whether the token is a word or a unit, and not a variable or a symbol."""
    return token.startswith("§") or (len(token) > 1 and token.isalpha())


def _letter_tokens(run: str, as_text: bool, previous: str) -> list[str]:
    """Return the tokens of a run of letters, which may be a symbol, a word or a product of variables."""
    word = run.lower()
    follows_a_value = is_number(previous) or previous in ("}", "π")
    if not run.isascii():
        return ["§" + run]
    if len(run) == 1:
        follows_a_unit = previous in ("/", "*") or (previous[:1] == "§" and previous[1:] in _UNIT_LETTERS)
        return ["§" + run if run in _UNIT_LETTERS and (follows_a_value or follows_a_unit) else run]
    if word in ("min", "sec") and (follows_a_value or previous == "/") and (as_text or run == "min"):
        return [word]
    if (word in SYMBOLS and (as_text or word not in ("tg", "sh", "ch"))) or word in NUMBER_WORDS:
        return [SYMBOLS.get(word) or NUMBER_WORDS[word]]
    if match := _FUNCTION_AND_LETTER.fullmatch(run):
        return ["\\" + match[1], match[2]]
    if run.isupper() and word not in ("or", "and", "am", "pm", "yes", "no") and len(run) <= 4:
        return list(run)  # points, as in AB
    pronounceable = (
        len(run) > 3
        and bool(re.search("[aeiou]", word))
        and not (len(run) == 4 and list(word) == sorted(word))
    )
    is_unit = word in BARE_UNITS and (follows_a_value or previous == "/" or is_word(previous))
    if (
        as_text
        or pronounceable
        or is_unit
        or word in SHORT_WORDS
        or (is_word(previous) and word in ("an", "by"))
    ):
        return [word]
    return list(run)


def _repeating_decimal(start: str, period: str) -> str:
    """Return exact LaTeX for the decimal that begins with `start` and then repeats `period`."""
    zeros = "0" * len(start.partition(".")[2])
    return rf"{{0{start}0+\frac{{{period}}}{{{'9' * len(period)}{zeros}}}}}"
