"""Reading a statement's words, by a small grammar, into every tree that they could mean.

A tree has `not`, `and`, `or` and `iff` over comparisons and properties of terms. `if`, `all` and `some` each
have a condition and a claim, and the quantifiers name their variables in `text`.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

from benchmarks.claims.evidence.formulas import (
    ORDERS,
    ZERO,
    congruent,
    depths,
    formula_tokens,
    free_variables,
    has_property,
    join,
    node,
    read_relation,
    read_term,
    require,
)
from rewards.math.tree import Node, UndecidedError

_MAX_PARSES = 64
_MAX_TOKENS = 80
_MATHS = re.compile(r"\$\$(.+?)\$\$|\$(.+?)\$|\\\((.+?)\\\)|\\\[(.+?)\\\]", re.DOTALL)
_WORDS_IN_MATHS = re.compile(r"\\text\s*\{([^{}]*)\}|\\(forall)\b|\\q?quad\b")


# The grammar's words, each with a pattern for its other spellings. They are replaced in this order.
_SYNONYMS = {
    "iff": "if and only if|exactly when|precisely when",
    "implies": "implies that|only if",
    "if": "whenever|when|provided that|provided",
    "exists": "there (?:is|are|exists?)",
    "for every": "forall",
    "every": "all|each|any",
    "for": "given",
    "a": "an",
    "with": "such that|for which|satisfying",
    "let": "(?:suppose|assume)(?: that)?",
    ". let": "(?:, )?and let",
    "then": "(?:then )?(?:we have(?: that)?|it holds that|one has)",
    "": r"the (?:equation|inequality|identity|number|polynomial)|either|holds(?= for)",
    "≥": "at least|greater than or equal to",
    "≤": "at most|less than or equal to",
    ">": "(?:greater|larger) than",
    "<": "(?:less|smaller) than",
    "=": "equal to",
    "multiple": "divisible by|a multiple of",
    "not divides": "does not divide",
    "perfect_square": "perfect squares?",
    "be": "denotes?",
    "coprime": "relatively prime",
}
_SPELLINGS = [(re.compile(rf"(?<!\S)(?:{pattern})(?!\S)"), word) for word, pattern in _SYNONYMS.items()]
_ADJECTIVES = (
    "positive negative nonnegative nonpositive nonzero integer natural rational real complex "
    "even odd prime composite perfect_square number"
)

Token = str | tuple[str, ...]  # a word, or a formula's tokens
Predicate = Callable[[Node], Node]


class _Noun(NamedTuple):
    """Variables and what is said of them, as in "odd integers m, n > 1"."""

    names: tuple[Node, ...]
    condition: Node = node("and")

    def that(self, *predicates: Predicate) -> "_Noun":
        claims = (predicate(name) for predicate in predicates for name in self.names)
        return _Noun(self.names, join("and", *claims, self.condition))

    def given(self, condition: Node) -> "_Noun":
        return _Noun(self.names, join("and", self.condition, condition))

    def plus(self, other: "_Noun") -> "_Noun":
        return _Noun(self.names + other.names, join("and", self.condition, other.condition))

    def quantify(self, kind: str, claim: Node) -> Node:
        return Node(kind, (self.condition, claim), " ".join(name.text for name in self.names))


_UNNAMED = _Noun((Node("variable", text="number"),))


def _all(noun: _Noun, claim: Node) -> Node:
    return noun.quantify("all", claim)


def _some(noun: _Noun, claim: Node | None = None) -> Node:
    return noun.quantify("some", claim or node("and"))


def _if(hypothesis: Node, claim: Node) -> Node:
    return node("if", hypothesis, claim)


def _continued(kind: str, claim: Node, more: Node) -> Node:
    """Join more clauses to a claim. "A or B and C" is refused."""
    require({claim.kind, kind} != {"and", "or"})
    return join(kind, claim, more)


def _trailing(kind: str, claim: Node, noun: _Noun) -> Node:
    """Quantify the claim before it. In "not A for all n" and "A or B for some n", its reach is unclear."""
    require(claim.kind not in ("not", "and", "or"))
    return noun.quantify(kind, claim)


def _shared_bound(name: _Noun, bound: _Noun) -> _Noun:
    """Read "x, y > 0" as a bound on both."""
    (new,), old = name.names, bound.names[0]

    def renamed(tree: Node) -> Node:
        return new if tree == old else tree._replace(parts=tuple(map(renamed, tree.parts)))

    return name.given(renamed(bound.condition)).plus(bound)


def _described_bound(bound: _Noun, predicate: Predicate) -> Node:
    """Read "p > 3 is prime". In "a < b be odd", b may be odd too."""
    require(len(free_variables(bound.condition)) == len(bound.names))
    return bound.that(predicate).condition


def _solvable(equation: Node, domain: Predicate) -> Node:
    """Read that an equation has a solution. Letters other than x, y and z may be parameters."""
    names = free_variables(equation)
    require(equation.kind == "=" and set(names) <= set("xyz"))
    return _some(_Noun(tuple(Node("variable", text=name) for name in names)).that(domain), equation)


def _both(first: Predicate, second: Predicate) -> Predicate:
    return lambda x: join("and", first(x), second(x))


def _coprime(a: Node, b: Node) -> Node:
    return node("=", Node("function", (a, b), "gcd"), Node("number", text="1"))


def _same(value: Any) -> Any:
    return value


# Each rule is a pattern and a function of the values of its capitalised parts. `a|b` is either
# part, `a?` is optional, and END is the end of the statement. Rules may overlap: every match is kept.
_GRAMMAR: dict[str, dict[str, Callable[..., Any]]] = {
    "STATEMENT": {"then? CLAIM END": _same, "for a RESTRICTED ,|then then? CLAIM END": _all},
    # An ending may belong inside a quantifier or outside it, and each is a reading. Only one is allowed.
    "CLAIM": {
        "QUANTIFIED": _same,
        "QUANTIFIED and CONJUNCTION END": partial(_continued, "and"),
        "QUANTIFIED or DISJUNCTION END": partial(_continued, "or"),
        "QUANTIFIED iff LIST END": partial(node, "iff"),
        "QUANTIFIED implies LIST END": _if,
        "QUANTIFIED if LIST END": lambda claim, hypothesis: _if(hypothesis, claim),
        "QUANTIFIED for every RESTRICTED END": partial(_trailing, "all"),
        "QUANTIFIED for some RESTRICTED END": partial(_trailing, "some"),
    },
    "QUANTIFIED": {
        "LIST": _same,
        "for every? RESTRICTED ,? then? CLAIM": _all,
        "for some RESTRICTED , then? CLAIM": _some,
        "if LIST ,|then then? CLAIM": _if,
        "let SETTING .|,|then then? CLAIM": _if,
        "exists a? SUBJECT": _some,
        "exists a? SUBJECT with ,? CLAIM": _some,
        "exists no SUBJECT": lambda noun: node("not", _some(noun)),
        "exists no SUBJECT with LIST": lambda noun, claim: node("not", _some(noun, claim)),
        "every SUBJECT is|are PREDICATE": lambda noun, p: _all(noun, join("and", *map(p, noun.names))),
        "no SUBJECT is PREDICATE": lambda noun, p: node("not", _some(noun.that(p))),
        "RELATION has a solution in the? ADJECTIVES": _solvable,
        "RELATION has no solution in the? ADJECTIVES": lambda eq, p: node("not", _solvable(eq, p)),
        "exists no ADJECTIVES solution of|to RELATION": lambda p, eq: node("not", _solvable(eq, p)),
    },
    "SETTING": {"LIST|DECLARATIONS": _same, "CONJUNCTION|DECLARATIONS with LIST": partial(join, "and")},
    "DECLARATIONS": {"DECLARATION": _same, "DECLARATION and DECLARATIONS": partial(join, "and")},
    "DECLARATION": {
        "NAMES be PREDICATE": lambda noun, predicate: noun.that(predicate).condition,
        "BOUND be PREDICATE": _described_bound,
    },
    "LIST": {"CONJUNCTION|DISJUNCTION": _same},
    "CONJUNCTION": {"CLAUSE": _same, "CLAUSE and CONJUNCTION": partial(join, "and")},
    "DISJUNCTION": {"CLAUSE": _same, "CLAUSE or DISJUNCTION": partial(join, "or")},
    "CLAUSE": {
        "RELATION": _same,
        "NAME , BOUNDED_NAMES": lambda name, bound: _shared_bound(name, bound).condition,
        "BOUND is PREDICATE": _described_bound,
        "TERM is PREDICATE": lambda term, predicate: predicate(term),
        "TERM is not PREDICATE": lambda term, predicate: node("not", predicate(term)),
        "NAME ,|and NAMES are both? PREDICATE": lambda name, rest, p: name.plus(rest).that(p).condition,
        "TERM and TERM are coprime": _coprime,
        "TERM divides TERM": partial(node, "divides"),
        "TERM not divides TERM": lambda a, b: node("not", node("divides", a, b)),
    },
    "PREDICATE": {
        "a? ADJECTIVES": _same,
        "COMPLEMENT": _same,
        "a? ADJECTIVES COMPLEMENT": _both,
        "irreducible over|in FIELD": lambda field: lambda x: Node("irreducible", (x, field), "x"),
    },
    "COMPLEMENT": {
        **{f"{sign} TERM": lambda y, sign=sign: lambda x: node(sign, x, y) for sign in (*ORDERS, "=")},
        "multiple TERM": lambda divisor: partial(node, "divides", divisor),
        "from TERM to TERM": lambda low, high: lambda x: node("and", node("≤", low, x), node("≤", x, high)),
        "congruent to TERM modulo|mod TERM": lambda y, modulus: lambda x: congruent(x, y, modulus),
    },
    "ADJECTIVES": {"ADJECTIVE": _same, "ADJECTIVE ADJECTIVES": _both},
    "ADJECTIVE": {word: lambda word=word: partial(has_property, word) for word in _ADJECTIVES.split()},
    "SUBJECT": {
        "NOUN": _same,
        "ADJECTIVES": _UNNAMED.that,
        "ADJECTIVES COMPLEMENT": _UNNAMED.that,
    },
    "RESTRICTED": {"NOUNS": _same, "NOUNS with LIST": _Noun.given},
    # In "odd m > 1 and n > 1" the adjective may be meant for both, so a second noun needs one of its own.
    "NOUNS": {"NOUN": _same, "NOUN and every? DESCRIBED": _Noun.plus, "BOUND and BOUND": _Noun.plus},
    "NOUN": {"NAMES|BOUND|DESCRIBED": _same},
    "DESCRIBED": {
        "ADJECTIVES NAMES|BOUND": lambda adjectives, noun: noun.that(adjectives),
        "ADJECTIVES NAMES COMPLEMENT": lambda adjectives, noun, complement: noun.that(adjectives, complement),
    },
    "NAMES": {"NAME": _same, "NAME ,|and NAMES": _Noun.plus},
    "BOUND": {"BOUNDED_NAMES|ENCLOSED_NAME": _same},
    "BOUNDED_NAMES": {"BOUNDED_NAME": _same, "NAME , BOUNDED_NAMES": _shared_bound},
}
_RULES = {
    symbol: [
        ([(p.rstrip("?").split("|"), p.endswith("?")) for p in text.split()], build)
        for text, build in rules.items()
    ]
    for symbol, rules in _GRAMMAR.items()
}
_VOCABULARY = {
    word for rules in _RULES.values() for parts, _ in rules for words, _ in parts for word in words
}


def _read_name(tokens: Sequence[str]) -> _Noun:
    term = read_term(tokens)
    require(term.kind == "variable")
    return _Noun((term,))


def _read_bounded_name(side_count: int, tokens: Sequence[str]) -> _Noun:
    """Read a relation that is about one variable, such as n ≥ 2 or x ∈ ℝ, or with three sides 0 < x < 1."""
    sides = re.split(" [<≤>≥≠≡∈] ", " ".join(tokens))
    require(len(sides) == side_count)
    return _read_name(sides[-2].split()).given(read_relation(tokens))


def _read_field(tokens: Sequence[str]) -> Node:
    """Read ℚ, ℤ or 𝔽ₚ, or the polynomials in x over it, as its characteristic."""
    if match := re.fullmatch(r"\\mathbb(?:Q|Z|F_(?:(\w)|\{(\w+)\}))(?:\[x\])?", "".join(tokens)):
        return read_term([match[1] or match[2]]) if match[1] or match[2] else ZERO
    raise UndecidedError("another field")


_FORMULA_READERS: dict[str, Callable[[Sequence[str]], Any]] = {
    "TERM": read_term,
    "RELATION": read_relation,
    "NAME": _read_name,
    "BOUNDED_NAME": partial(_read_bounded_name, 2),
    "ENCLOSED_NAME": partial(_read_bounded_name, 3),
    "FIELD": _read_field,
}


def parse_statement(statement: str) -> list[Node]:
    """Return every way in which the grammar reads the whole statement. Raises `UndecidedError`."""
    return _parse(_tokenize(statement))


def _tokenize(statement: str) -> list[Token]:
    """Split a statement into the grammar's words, and formulas that hold no list and no words."""
    tokens: list[Token] = []
    for index, piece in enumerate(_MATHS.split(statement)):
        if index % 5 == 0:
            tokens += _words(piece)
        elif piece:
            for inner, part in enumerate(_WORDS_IN_MATHS.split(piece)):
                tokens += _words(part or "") if inner % 3 else _formulas(part)
    require(len(tokens) <= _MAX_TOKENS)
    return tokens[:-1] if tokens[-1:] == ["."] else tokens


def _words(prose: str) -> Iterator[Token]:
    words = re.findall(r"[A-Za-z]+|[0-9]+(?:[.,][0-9]+)*|\S", prose.replace("non-", "non"))
    text = " ".join(words).lower()
    for pattern, word in _SPELLINGS:
        text = pattern.sub(word, text)
    for word in text.split():
        if word[0].isdigit():
            yield (word,)
        elif word == "reducible":
            yield from ("not", "irreducible")
        else:
            singular = word if word in _VOCABULARY else word.removesuffix("s")
            require(singular in _VOCABULARY)
            yield singular


def _formulas(formula: str) -> Iterator[Token]:
    require(not re.search(r"[0-9],[0-9]{3}", formula))  # 1,250 may be one number or two
    tokens = formula_tokens(formula)
    marks = [at for at, depth in enumerate(depths(tokens)) if tokens[at] in (",", ".") and not depth]
    for start, end in pairwise([-1, *marks, len(tokens)]):
        if end > start + 1:
            yield tuple(tokens[start + 1 : end])
        yield from tokens[end : end + 1]


def _parse(tokens: Sequence[Token]) -> list[Node]:
    """Return every way in which the grammar reads all the tokens."""

    @cache
    def parses(symbol: str, start: int) -> list[tuple[tuple[Any, ...], int]]:
        """Return the values and the end of each match from `start`. A word has no value, and others one."""
        token = tokens[start] if start < len(tokens) else ""
        if symbol in _FORMULA_READERS:
            with suppress(UndecidedError):
                return [((_FORMULA_READERS[symbol](token),), start + 1)] if isinstance(token, tuple) else []
            return []
        if symbol == "END":
            return [((), start)] if start == len(tokens) else []
        if symbol not in _RULES:
            return [((), start + 1)] if token == symbol else []
        found: dict[tuple[tuple[Any, ...], int], None] = {}
        for parts, build in _RULES[symbol]:
            matches: list[tuple[tuple[Any, ...], int]] = [((), start)]
            for choices, optional in parts:
                longer = [
                    (seen + new, end) for seen, at in matches for c in choices for new, end in parses(c, at)
                ]
                matches = longer + matches if optional else longer
                if not matches:
                    break
            found |= {((build(*values),), end): None for values, end in matches}
            require(len(found) <= _MAX_PARSES)
        return list(found)

    return [tree for (tree,), _ in parses("STATEMENT", 0)]
