"""Rewriting the stock phrases of answers as notation: `all real numbers` as ℝ, `no solution` as ∅.

The patterns here match a line of tokens, with a space after each token.
"""

import re

from rewards.math.tokens import is_plain, is_word, substitutions, tokenise

_LETTER = r"[A-Za-zα-ω](?: _ \S| _ \{ \S \})?"
_LETTERS = rf"{_LETTER}(?: (?:,|and) {_LETTER})*"
_ANY = r"(?:(?:all|any|some|every|each|a|§A|an|arbitrary|fixed|the) )*"
_NUMBERS = (
    r"(?:(?:positive|negative|non - negative|nonnegative|non - zero|nonzero) )?"
    r"(?:(?:integer|real|natural|rational|complex|whole)s?(?: numbers?| constants?)?|constants?)"
)
_CONSTANT = r"(?:(?:[\d.]+|[{}/√πe]|\\frac) )+"
_DOMAIN = r"[ℝℤℕℚℂ][⁺₀]?"
_LABEL = r"(?!minus|negative|over|under|above|below|root|from|after|before|between|least|most|and )[a-z]{3,}"
_DECLARATION = re.compile(
    rf"(?<=\S )(?:[,;] |(?:and|for|where|with|∀) |(?P<open>\( )){{1,4}}{_ANY}"
    rf"(?P<names>{_LETTERS}) (?:∈ (?P<domain>{_DOMAIN}) )?(?(open)\) )(?P<end>\\\}} )?$"
)


def _domain_symbol(words: str) -> str:
    """Return the symbol for a kind of number, such as ℤ⁺ for `positive integers`."""
    whole = re.search("integer|natural|whole", words)
    if whole:
        letter = "ℤ"
    elif "rational" in words:
        letter = "ℚ"
    else:
        letter = "ℂ" if "complex" in words else "ℝ"
    if re.search("non.*negative|whole", words):
        return letter + "₀"
    if re.search("negative|zero", words):
        return words
    return letter + "⁺" if re.search("positive|natural", words) else letter


def _rewrite_range_remark(remark: re.Match[str]) -> str:
    """Drop the `for n ≥ 1` that follows a formula, but not one that follows another inequality."""
    before = remark.string[: remark.start()]
    if re.fullmatch(r"(?:\([^()]*\) = )?\([^()]*,[^()]*\) ", before) and remark[0].endswith(("≥ 1 ", "> 0 ")):
        return f"for {remark[0].split()[-3]} ∈ ℤ⁺ "  # a family of tuples
    follows_a_formula = re.search(r"\b[nkm]\b", before.rpartition("=")[2])
    return "" if follows_a_formula and not re.search("[<>≤≥≠,]", before) else remark[0]


def _with_colons(labelled: re.Match[str]) -> str:
    """Rewrite `length 12, width 5` as `length : 12, width : 5`."""
    return re.sub(rf"(^|[,;] |and )({_LABEL}) (?=\d)", r"\1\2 : ", labelled[0])


_NOTATION = substitutions(
    (r"(?<=[∈∉] )([RZNQ]) ", lambda match: "ℝℤℕℚ"["RZNQ".index(match[1])] + " "),
    (r"([ℝℤℕℚ]) [_^] (?:[+*]|\{ (?:[+*]|> 0) \}) ", r"\1⁺ "),
    (r"ℤ _ \{ ≥ 0 \} |ℕ _ (?:0|\{ 0 \}) ", "ℤ₀ "),
    (r"ℕ⁺? |ℤ _ \{ ≥ 1 \} ", "ℤ⁺ "),
    (r"(?<!\S)(\d+) (\d+) / (\d+) ", r"\1 \\frac { \2 } { \3 } "),
    (r"(?<=\d )§?m / §?s ", "§m / §s "),
    (r"(?<=km / )h ", "§h "),
    (r"° ([CF]) ", lambda match: "celsius " if match[1] == "C" else "fahrenheit "),
    (r"° (?=celsius|fahrenheit)", ""),
    (r"\S \( \S \) _ \{ \\(max|min) \} ", r"\1imum "),
    (r"\\(max|min) (?=[:=] |is |value )", r"\1imum "),
    (
        r"(?<=\S )(?:, )?(?:for (?:all )?|where |(\( )|, )[nkm] [>≥] [0-3] (?(1)\) )$",
        _rewrite_range_remark,
    ),
    (r"(?<=\S )\( ([^()]* [<>≤≥≠] [^()]*)\) $", r", \1"),
    (r"\\not (=|∈) ", lambda match: "≠ " if match[1] == "=" else "∉ "),
    (r"(?:, )?or (?:approximately|about) ", "≈ "),
    (r"^(?:≈|approximately|about) ", "value ≈ "),
    (
        r"^(?:= |exactly |only )|only $|(?:, )?respectively $|"
        r"\( [a-zθα] (?:is|as) (?:the |a )?parameter \) $",
        "",
    ),
    (r"^∃ .*", lambda match: re.sub(r"_ (?:0|\{ 0 \}) ", "", match[0])),
    (rf"^\| ({_LETTER}) \| ([<≤]) ({_CONSTANT})$", r"- ( \3) \2 \1 \2 \3"),
    (rf"^\| ({_LETTER}) \| ([>≥]) ({_CONSTANT})$", r"- ( \3) \2 \1 or \1 \2 \3"),
    (r"(?<=[,(] )([nkm]) = 0 , ± 1 , (?:± 2 , )?… ", r"\1 ∈ ℤ "),
    (r"^[A-Z] : [^:]+(?:[,;] [A-Z] : [^:]+)+$", lambda match: match[0].replace(":", "=")),
    (r"^- \\\$ ", r"\\$ - "),
    (r"\( (mod [^()]+)\) ", r"\1"),
    (r"\\\{ (\\begin\{(?:array|aligned|matrix)\}) (?!.*\\\})", r"\\begin{cases} "),
)
_WORDING = substitutions(
    (r"(?<=\S )\( ((?:[a-z]{2,} )+)\) ", r"\1"),
    (r"^for (?:all|any|every) (?=.* , .*[<>≤≥≠])", "∀ "),
    (
        rf"^(?:for )?{_ANY}(?:(?:{_NUMBERS} )?(?=[nkm] [<>≤≥≠] )|"
        rf"(?:real (?:numbers? )?)?(?={_LETTER} [<>≤≥≠] ))",
        "",
    ),
    (r"(?<=\d )(?:(\^ )?(\{ )?(?:st|nd|rd|th) (?(2)\} ))", ""),
    (r"(?<!\S)[a-z]{4,} \d : (?!\d+ $)", ""),  # Case 1: …, Case 2: …
    (r"^(?:the )?(?:no (?:real |such )?(?:solutions?|roots?)(?: exists?)?|empty set|none) $", "∅ "),
    (
        rf"({_LETTERS}) (?:is|are|being|can be) {_ANY}({_NUMBERS}) ",
        lambda m: f"{m[1]} ∈ {_domain_symbol(m[2])} ",
    ),
    (rf"{_ANY}({_NUMBERS}) ({_LETTERS}) ", lambda match: f"{match[2]} ∈ {_domain_symbol(match[1])} "),
    (rf"^{_ANY}({_NUMBERS}) $", lambda match: _domain_symbol(match[1]) + " "),
    (rf"^{_ANY}real numbers (?:except(?: for)?|other than) (?:{_LETTER} = )?(.*)", r"ℝ ∖ \\{ \1\\} "),
    (rf"^{_ANY}(?:real )?values? of {_LETTER} $", "ℝ "),
    (rf"^between ({_CONSTANT})and ({_CONSTANT})$", r"\1< x < \2"),
    (r"(?<!\S)§?([xyz]) - (?=intercept|coordinate)", r"\1"),
    (r"(?<=∈ )([ℝℤ]) (> 0|≥ 0) ", lambda match: match[1] + ("⁺ " if match[2] == "> 0" else "₀ ")),
    (  # f(x) = cx for some c > 0
        rf"^(\S \( \S \) = (?:(?!for |where )[^<>≤≥≠])*(?:for|where|with) {_ANY}{_LETTER}) ([>≥]) 0 $",
        lambda match: f"{match[1]} ∈ ℝ{'⁺' if match[2] == '>' else '₀'} ",
    ),
    (r"^([nk]) ∈ ℤ⁺? (?:,|with|where|satisfying|such that) (?=\1 [>≥] [1-9])", ""),
    (r"(?<=\d )(§m|cm|feet|ft|inches|meters) by (?=\d)", r"\1 , "),
    (r"^there (?:exists?|is) (?:an? )?(?=.*such that)", "∃ "),
    (r"(?:, )?such that ", ", "),
    (r"^(?:by|at|in|after) (?=\d)", ""),
    (r"(hours?|minutes?|feet|foot|years?) and (?=\S+ (?:minute|second|inch|month))", r"\1 "),
    (r"(?<=\d ): 00 (?=[ap]m )", ""),
    (r"^(?:an? )?(loss|profit|gain|increase|decrease)[sd]? (?:of|by) (.*)", r"\2\1 "),
    (rf"^{_LABEL} \d.* (?:[,;]|and) {_LABEL} \d.*", _with_colons),  # length 12, width 5
    (r"(?:is )?(odd|even) (?:numbers?|integers?) ", r"\1 "),
    (rf"(?<!\S){_ANY}({_LETTER}) (?:is )?(odd|even) ", r"\2 \1 "),
    (rf"(?<!\S){_ANY}(odd|even) ({_LETTER}) ", r"\1_\2 "),
    (r"^(?:all |any )?permutations? of (.*)", r"\\permutations { \1} "),
    (
        r"^(.*?)(?:, )?(?:and|or|up to) (?:(?:all|any|its|their|the) )*permutations? $",
        r"\\permutations { \1} ",
    ),
)


def normalised_tokens(text: str) -> tuple[list[str], dict[str, str]]:
    """Return an answer's tokens with its phrases as notation, and the domain of each free variable.

    A closing remark such as `for any integer k` declares a variable free, and is taken out of the tokens. The
    domain is "" where the remark names none.
    """
    tokens = tokenise(text)
    if is_plain(text) and not text.startswith("="):
        return tokens, {}
    line = "".join(token + " " for token in tokens)
    for pattern, replacement in _NOTATION + _WORDING if any(map(is_word, tokens)) else _NOTATION:
        line = pattern.sub(replacement, line)
    free: dict[str, str] = {}
    while ("∈" in line or "for " in line or "∀" in line) and (match := _DECLARATION.search(line)):
        if not match["domain"] and not re.search("for|∀", match[0]):
            break
        names = re.split(" (?:,|and) ", re.sub(r" _ (?:\{ )?(\S)(?: \})?", r"_\1", match["names"]))
        free |= dict.fromkeys(names, match["domain"] or "")
        line = line[: match.start()] + (match["end"] or "")
    return line.split(), free
