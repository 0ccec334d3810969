"""The many spellings of each symbol, and the words that carry mathematical meaning."""


def _each(*lines: str) -> list[str]:
    return " ".join(lines).split()


def _table(spellings: dict[str, str]) -> dict[str, str]:
    return {spelling: symbol for symbol, line in spellings.items() for spelling in line.split()}


FUNCTIONS = frozenset(
    _each(
        "sin cos tan cot sec csc sinh cosh tanh coth arcsin arccos arctan arccot arcsec arccsc",
        "ln lg log exp abs floor ceil max min gcd lcm",
    )
)
_GREEK = _each(
    "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi rho sigma tau phi chi psi omega",
    "Gamma Delta Theta Lambda Phi Psi Omega varepsilon vartheta varphi ell",
)
_GREEK_LETTERS = dict(zip(_GREEK, "αβγδεζηθκλμνξρστφχψωΓΔΘΛΦΨΩεθφl", strict=True))
_LAYOUT = _each(
    r"\left \right \middle \big \Big \bigg \Bigg \bigl \bigr \Bigl \Bigr \biggl \biggr \Biggl \Biggr",
    r"\displaystyle \textstyle \limits \quad \qquad \, \; \: \! \> ~ $ \( \) \[ \] \hline \therefore",
    r"\rm \bf \it \mathbf \boldsymbol \bm \mathit \underline \boxed \fbox \blacksquare",
)

# A token's usual spelling, from each of the others.
SYMBOLS = (
    _table(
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

_COUNTING = _each(
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen",
    "sixteen seventeen eighteen nineteen twenty",
)
NUMBER_WORDS = {word: str(value) for value, word in enumerate(_COUNTING)}
# Short runs of letters that are words even outside \text, and not products.
SHORT_WORDS = frozenset(_each("or and for if is are all any the yes no not odd to of per set day way"))
BARE_UNITS = frozenset(_each("cm mm km kg ft mph kph kmph ml hr hrs lb lbs oz rad yd mi am pm sq in"))
