"""The many spellings of each symbol, and the words that carry mathematical meaning."""


def _table(spellings: dict[str, str]) -> dict[str, str]:
    return {spelling: symbol for symbol, line in spellings.items() for spelling in line.split()}


FUNCTIONS = frozenset(
    ["sin", "cos", "tan", "cot", "sec", "csc", "sinh", "cosh", "tanh", "coth", "arcsin", "arccos", "arctan", "arccot", "arcsec", "arccsc", "ln", "lg", "log", "exp", "abs", "floor", "ceil", "max", "min", "gcd", "lcm"]
)
GREEK = dict(
    zip(
        ["alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "kappa", "lambda", "mu", "nu", "xi", "rho", "sigma", "tau", "phi", "chi", "psi", "omega", "Gamma", "Delta", "Theta", "Lambda", "Phi", "Psi", "Omega", "varepsilon", "vartheta", "varphi", "ell"],
        "αβγδεζηθκλμνξρστφχψωΓΔΘΛΦΨΩεθφl",
        strict=True,
    )
)

# A token's usual spelling, from each of the others.
SYMBOLS = (
    _table(
        {
            "": r"\left \right \big \Big \bigg \Bigg \bigl \bigr \Bigl \Bigr \biggl \biggr \Biggl \Biggr \middle "
            r"\displaystyle \textstyle \limits \quad \qquad \, \; \: \! \> ~ $ \( \) \[ \] \rm \bf \it \boxed "
            r"\mathbf \boldsymbol \bm \mathit \underline \fbox \therefore \hline",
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
            r"\tan": r"\tg",
            r"\cot": r"\ctg",
            r"\arctan": r"\arctg",
        }
    )
    | {name: "\\" + name for name in FUNCTIONS}
    | {"\\" + name: letter for name, letter in GREEK.items()}
)

NUMBER_WORDS = {
    word: str(value)
    for value, word in enumerate(
        ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen", "twenty"]
    )
}
# Short runs of letters that are words even outside \text, and not products.
SHORT_WORDS = frozenset(
    ["or", "and", "for", "if", "is", "are", "all", "any", "the", "yes", "no", "not", "odd", "to", "of", "per", "set", "day", "way", "one", "two", "six", "ten"]
)
BARE_UNITS = frozenset(["cm", "mm", "km", "kg", "ft", "mph", "ml", "min", "sec", "hr", "hrs", "lb", "lbs", "oz", "deg", "rad", "yd", "mi", "am", "pm", "sq", "in"])
