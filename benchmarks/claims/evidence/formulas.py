"""Reading one formula with the grader's LaTeX parser.

The grader guesses what an answer meant. Here a wrong guess could refute a true theorem, so only known signs
reach the parser, and notation with two readings raises `UndecidedError` instead.
"""

import re
from collections.abc import Sequence
from itertools import accumulate, pairwise

from rewards.math.parser import parse
from rewards.math.tokens import SYMBOLS
from rewards.math.tree import Node, UndecidedError

MAX_CHARACTERS = 1_000
ORDERS = ("<", "≤", ">", "≥")
COMPARISONS = (*ORDERS, "=", "≠")
ZERO = Node("number", text="0")

# An answer's bold letter is just a letter. In a theorem it is a vector, and these signs mean other things.
_DOUBTFUL = (
    r"\mathbf \boldsymbol \bm \bf \underline \ast \simeq \doteq \bigcup \bigcap \therefore \quad \qquad"
)
_SPELLINGS = (
    {spelling: sign for spelling, sign in SYMBOLS.items() if not spelling.isalpha()}
    | {spelling: spelling for spelling in _DOUBTFUL.split()}
    | {r"\mid": "∣", r"\nmid": "∤"}
)
_TOKEN = re.compile(r"\\mathbb[A-Z]|\\[a-zA-Z]+|\\\S|[0-9]+(?:\.[0-9]+)?|[<>!]=|[^\s\\]")
_RELATIONS = (*COMPARISONS, "∣", "∤", "≡", "∈")
_FUNCTIONS = ("sin", "cos", "tan", "arctan", "exp", "ln", "log", "gcd", "lcm", "max", "min")
_SETS = {"Z": "integer", "N": "natural", "Q": "rational", "R": "real", "C": "complex"}

# The patterns below match a formula's shape, in which each token is one character: x is a letter, 9 a digit,
# # a longer number, f a function, and F is \frac or \binom. Then ○ stands for (…), and □ for {…}.
_SHAPES = (
    {sign: sign for sign in "+-*/^_!,|(){}[]⌊⌋⌈⌉√"}
    | {rf"\{name}": "f" for name in _FUNCTIONS}
    | {r"\frac": "F", r"\binom": "F"}
)
_FRACTION = r"\((?:F\{(?:[^{}]|\{[^{}]*\})*\}\{|./)"
_SPECIAL_NOTATION = re.compile(
    rf"{_FRACTION}(?:x+\}}?\)|[9#]\}}?\)(?!\^))"  # a Legendre or Jacobi symbol
    r"|\^\{\(.\)\}"  # a derivative
)
_AMBIGUOUS = re.compile(
    r"[\[\]]"  # [x] may be a floor
    r"|/(?:[-fF⌊⌈|]|√?[x9#○□](?:\^.)?!?[x9#○fF√⌊⌈|])"  # a/bc
    r"|[9#]F|(?<![\^F_])x[9#]|!!"  # 2½, x2 and n!!
    r"|[\^_√F](?![x9□])|F.#|\^.[\^!]|√[x9][x9#○]"  # x^12, and other arguments that lack their braces
    r"|(?<![\^_√F])(?<!F.)□|(?<!f)_"  # braces that only group are not printed; a_n is a sequence
    # Unless a function is applied as in sin(…) or sin 2x, it is not clear where its argument ends.
    r"|f(?!(?:_.)?(?:\^9)?(?:○(?![x9#○F√^!])|(?:[9#]x?|x)(?:$|[-+f,])))"
)


def require(condition: object) -> None:
    """Raise `UndecidedError` unless the condition holds."""
    if not condition:
        raise UndecidedError("not understood in full")


def node(kind: str, *parts: Node) -> Node:
    """Return a tree with these parts."""
    return Node(kind, parts)


def join(kind: str, *claims: Node) -> Node:
    """Return the claims joined by `and` or `or`, with no nesting of that same connective."""
    flat = (part for claim in claims for part in (claim.parts if claim.kind == kind else [claim]))
    parts = list(dict.fromkeys(flat))
    return parts[0] if len(parts) == 1 else node(kind, *parts)


def free_variables(tree: Node) -> list[str]:
    """Return the names that nothing within the tree binds, in order of first use. They include e and π."""
    if tree.kind == "variable":
        return [tree.text]
    bound = tree.text.split() if tree.kind in ("all", "some", "sum", "irreducible") else ()
    return list(
        dict.fromkeys(name for part in tree.parts for name in free_variables(part) if name not in bound)
    )


def has_property(word: str, term: Node) -> Node:
    """Return the claim that a term is `positive`, `prime`, `real` or the like."""
    signs = {"positive": ">", "negative": "<", "nonnegative": "≥", "nonpositive": "≤", "nonzero": "≠"}
    if word in signs:
        return node(signs[word], term, ZERO)
    if word == "natural":
        return node("and", node("integer", term), node("≥", term, ZERO), node("natural", term))
    if word in ("prime", "composite", "perfect_square"):
        return node("and", node("integer", term), node(word, term))
    return node("and") if word == "number" else node(word, term)


def congruent(a: Node, b: Node, modulus: Node) -> Node:
    """Return the claim that the modulus divides a − b."""
    return node("divides", modulus, node("add", a, node("neg", b)))


def formula_tokens(formula: str) -> list[str]:
    """Split a formula into numbers, letters and signs, each in its usual spelling."""
    formula = re.sub(r"\\mathbb\s*(?:\{\s*([A-Z])\s*\}|([A-Z]))", r" \\mathbb\1\2 ", formula)
    formula = re.sub(r"\\(?:operatorname|mathrm)\s*\{(gcd|lcm|mod)\}", r"\\\1 ", formula)
    formula = formula.replace(r"\mathrm{e}", " e")
    formula = re.sub(r"(\\[dt]?frac)\s*([0-9])([0-9a-z])", r"\1{\2}{\3}", formula)
    tokens = (_SPELLINGS.get(spelling, spelling) for spelling in _TOKEN.findall(formula))
    return [token for token in tokens if token]


def depths(tokens: Sequence[str]) -> list[int]:
    """Return how many brackets are open after each token."""
    return list(accumulate((t in ("(", "[", "{", r"\{")) - (t in (")", "]", "}", r"\}")) for t in tokens))


def read_term(tokens: Sequence[str]) -> Node:
    """Read an arithmetic expression into the grader's tree, in which e, i and π become variables."""
    tokens = _sums_as_calls(list(tokens))
    require(not re.search(r"\b[eπC] \(|\bC _", " ".join(tokens)))  # these letters also name functions
    shape = re.sub(r"(?<=x)_(?:9|\{9\})|(?<=√)\[9\]", "", "".join(map(_shape_of, tokens)))
    require(not _SPECIAL_NOTATION.search(shape))
    shape = shape.replace("^{9}", "^9")
    while group := re.search(r"\([^(){}]*\)|\{[^(){}]*\}", shape):
        require(not _AMBIGUOUS.search(group[0][1:-1]))
        shape = shape[: group.start()] + ("○" if group[0][0] == "(" else "□") + shape[group.end() :]
    require(not _AMBIGUOUS.search(shape))
    return _checked(parse(tokens))


def read_relation(tokens: Sequence[str]) -> Node:
    """Read a chain of comparisons, a divisibility, a congruence, or membership of a set or an interval."""
    tokens = ["∣" if token == "|" and tokens.count("|") == 1 else token for token in tokens]
    places = [at for at, depth in enumerate(depths(tokens)) if tokens[at] in _RELATIONS and not depth]
    signs = [tokens[at] for at in places]
    sides = [tokens[start + 1 : end] for start, end in pairwise([-1, *places, len(tokens)])]
    if signs == ["∈"]:
        return _membership(read_term(sides[0]), " ".join(sides[1]))
    if signs == ["≡"]:
        match = re.fullmatch(r"(.+) \( mod (.+) \)|(.+) mod (?:\{ (.+) \}|(\S+))", " ".join(sides[1]))
        if not match:
            raise UndecidedError("a congruence with no modulus")
        right, modulus = (read_term(text.split()) for text in match.groups() if text)
        return congruent(read_term(sides[0]), right, modulus)
    if signs in (["∣"], ["∤"]):
        divides = node("divides", *map(read_term, sides))
        return divides if signs == ["∣"] else node("not", divides)
    require(signs and set(signs) <= set(COMPARISONS) and signs.count("≠") < 2)
    require(set(signs) <= set(ORDERS) or not any("." in token for token in tokens))  # π = 3.14 is rounded
    links = zip(signs, pairwise(map(read_term, sides)), strict=True)
    return join("and", *(node(sign, a, b) for sign, (a, b) in links))


def _shape_of(token: str) -> str:
    if re.fullmatch(r"(?:0|[1-9][0-9]*)(?:\.[0-9]+)?", token):
        return "9" if len(token) == 1 else "#"
    require(token in _SHAPES or re.fullmatch("[a-zA-Zα-ωΣ]", token))
    return _SHAPES.get(token, "x")


def _sums_as_calls(tokens: list[str]) -> list[str]:
    r"""Rewrite each `\sum_{k=a}^{b} term` as `Σ(k, a, b, term)`, since the parser knows few sums."""
    for start in reversed([at for at, token in enumerate(tokens) if token == r"\sum"]):
        text = " ".join(tokens[start + 1 :])
        match = re.fullmatch(r"_ \{ ([a-z]) = ([^{}]+) \} \^ (?:\{ ([^{}]+) \}|(\w)) (.+)", text)
        if not match:
            raise UndecidedError("another kind of sum")
        rest = [*match[5].split(), ","]
        ends = (at for at, depth in enumerate(depths(rest)) if depth < 0 or (not depth and rest[at] in "+-,"))
        end = next(ends, 0)
        require(end and (rest[end] not in "+-" or rest[end - 1] == ")"))  # Σ 2k − 1 often lacks its brackets
        limits = f"Σ ( {match[1]} , {match[2]} , {match[3] or match[4]} ,".split()
        tokens[start:] = [*limits, *rest[:end], ")", *rest[end:-1]]
    return tokens


def _checked(term: Node) -> Node:
    """Refuse a tree that is not plain arithmetic, and give sums and constants the kinds used here."""
    parts = tuple(map(_checked, term.parts))
    if (term.kind, term.text) == ("call", "Σ"):
        require(len(parts) == 4 and parts[0].text not in free_variables(node("add", *parts[1:3])))
        return Node("sum", parts[1:], parts[0].text)
    if term.kind == "function":
        count = 2 if term.text in ("binomial", "log") else 1
        require(len(parts) > 1 if term.text in ("gcd", "lcm", "max", "min") else len(parts) == count)
    if term.text in ("sin", "cos", "tan"):  # sin 30 may be in degrees
        require(not any(part.text.isdigit() and int(part.text) in range(15, 721, 15) for part in term.walk()))
    kind = "variable" if term.kind == "constant" else term.kind
    require(kind in ("number", "variable", "add", "neg", "mul", "div", "pow", "function", "call"))
    return Node(kind, parts, term.text)


def _membership(term: Node, collection: str) -> Node:
    if match := re.fullmatch(r"\\mathbb([ZNQRC])( \^ (?:\+|\{ \+ \}))?", collection):
        words = [_SETS[match[1]], "positive"] if match[2] else [_SETS[match[1]]]
        return join("and", *(has_property(word, term) for word in words))
    if match := re.fullmatch(r"([(\[]) ([^,]+) , ([^,]+) ([)\]])", collection):
        above = node("<" if match[1] == "(" else "≤", read_term(match[2].split()), term)
        return node("and", above, node("<" if match[4] == ")" else "≤", term, read_term(match[3].split())))
    raise UndecidedError("another kind of set")
