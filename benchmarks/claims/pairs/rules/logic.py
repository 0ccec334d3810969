"""Changing a statement's logic: its direction, its quantifiers and its list of assumptions."""

import re
from collections.abc import Iterator

from benchmarks.claims.pairs.anatomy import EXISTS, FOR_ALL, VERB, Anatomy, Role
from benchmarks.claims.pairs.edits import Edit
from benchmarks.claims.pairs.rules.words import lexicon

_IF_THEN = re.compile(r"\b[Ii]f (?P<a>.+?),? then (?P<b>.+?)(?<!\.\$)\.$")
_EVERY = re.compile(r"(?:Every|Any|Each|All|An?) (?P<a>.+?) (?:[a-z]+ )?[a-z]+ (?:is|are) (?P<b>[\w -]+)\.$")
# A clause with one of these leans on the clause before it, or has logic of its own.
_DEPENDENT = re.compile(
    r"\b(?:it|its|so|such|that|they|their|this|these|then|if|also|hence|thus|there|where|for|either|must|both|every|any|and)\b|,|\("
)
_ALL_EXISTS = re.compile(
    rf"(?P<all>{FOR_ALL} (?:(?! there | and | if ).)+?),? (?P<exists>{EXISTS} .+? (?:such that|with)) ",
    re.IGNORECASE,
)
_EXISTS_ALL = re.compile(
    rf"(?P<exists>{EXISTS} .+? such that),? (?P<all>{FOR_ALL} [^,]+?)(?:,| we have) ", re.IGNORECASE
)
_FORMULA = r"\$¤+\$"
_CLAUSE = rf"{_FORMULA}(?: (?:is|are|has|divides) (?:(?! and | or | then |, ).)+)?"
_TWO_ASSUMPTIONS = re.compile(
    rf"\b(?:[Ii]f|Suppose|Assume)(?: that)? (?P<a>{_CLAUSE}),? and (?:if )?(?P<b>{_CLAUSE})(?=,? then |\. )"
)


def converses(anatomy: Anatomy) -> Iterator[Edit]:
    if re.search(r"(?i)converse|only if|\biff\b|equivalent", anatomy.prose):
        return
    for start, end in anatomy.sentences:
        if match := _IF_THEN.search(anatomy.prose, start, end):
            clauses = match["a"], match["b"]
            if all(_is_a_clause(anatomy, *match.span(name)) for name in "ab"):
                yield _exchanged(anatomy, match, likely=not any(map(_DEPENDENT.search, clauses)))
        elif (match := _EVERY.match(anatomy.prose, start, end)) and {match["a"], match["b"]} <= _adjectives():
            yield _exchanged(anatomy, match, likely=True)


def quantifiers(anatomy: Anatomy) -> Iterator[Edit]:
    text, prose = anatomy.text, anatomy.prose

    def lowered(match: re.Match[str], name: str) -> str:
        own = text[slice(*match.span(name))]
        return own[0].lower() + own[1:]

    for match in _ALL_EXISTS.finditer(prose):
        exists = re.sub(r" with$", " such that", lowered(match, "exists"))
        likely = anatomy.role(match.start("exists")) == Role.EXISTS and match["exists"].endswith("that")
        yield Edit(
            *match.span(), f"{exists} {lowered(match, 'all')}, ", "swapped-quantifiers", "subtle", likely
        )
    for match in _EXISTS_ALL.finditer(prose):
        new, likely = f"{lowered(match, 'all')}, {lowered(match, 'exists')} ", anatomy.role(match.start())
        yield Edit(*match.span(), new, "swapped-quantifiers", "subtle", likely == Role.ASSUMED)
    for match in re.finditer(r"(?<=\b[Ff]or )some\b", prose):
        likely = anatomy.role(match.start()) in (Role.EXISTS, Role.EQUIVALENT)
        yield Edit(*match.span(), "every", "swapped-quantifiers", "moderate", likely)
    for match in re.finditer(r"(?<= for )(?:all|every|each)\b", prose):
        # It must govern an assumption, as in "if x³ = x for all x", and not the claim.
        likely = anatomy.role(match.start() - len(" for ")) in (Role.ASSUMED, Role.EQUIVALENT)
        yield Edit(*match.span(), "some", "swapped-quantifiers", "moderate", likely)


def dropped_assumptions(anatomy: Anatomy) -> Iterator[Edit]:
    prose = anatomy.prose

    def dropping(start: int, end: int) -> Iterator[Edit]:
        # What an equation says of a symbol is most often its definition.
        defines = re.search(r"\$\\?[A-Za-z]+(_\w|_\{[^{}]*\})? ?=|\\in\b", anatomy.text[start:end])
        if anatomy.role(start + 2) == Role.ASSUMED:
            yield Edit(start, end, "", "weakened-hypothesis", "moderate", not defines)

    for start, end in anatomy.sentences[1:-1]:
        if re.match(r"(Suppose|Assume) ", prose[start:end]) and not re.search(
            r" (is an?|given|are) ", prose[start:end]
        ):
            yield from dropping(start, end + 1)
    for match in re.finditer(
        _TWO_ASSUMPTIONS,
        prose,
    ):
        if all(_is_a_clause(anatomy, *match.span(name)) for name in "ab") and not _DEPENDENT.search(
            match["b"]
        ):
            if " is a" not in match["b"]:
                yield from dropping(match.end("a"), match.end("b"))
            if " is a" not in match["a"]:
                yield from dropping(match.start("a"), match.start("b"))
    for match in re.finditer(
        rf"(?<! is)(?<! are),? (?:with|such that) (?P<a>{_FORMULA})(?=\. |,? then |, )", prose
    ):
        if _is_a_clause(anatomy, *match.span("a")):
            yield from dropping(*match.span())


def stronger_claims(anatomy: Anatomy) -> Iterator[Edit]:
    prose = anatomy.prose
    for match in re.finditer(
        rf"(?i){EXISTS} an? (?!unique|(?:\w+ )?constant|\w+est\b|canonical|natural|infinite)(?=([a-z]+))",
        prose,
    ):
        if anatomy.role(match.start()) == Role.EXISTS and "unique" not in prose:
            yield Edit(*match.span(1), f"unique {match[1]}", "strengthened-conclusion", "subtle")
    for match in re.finditer(r"(?<=\$ )or(?= \$)", anatomy.having(Role.CLAIMED)):
        if "either" not in prose:
            yield Edit(*match.span(), "and", "strengthened-conclusion", "moderate")


def _adjectives() -> set[str]:
    return {*lexicon()["properties"], *(term for scale in lexicon()["scales"] for term in scale["terms"])}


def _is_a_clause(anatomy: Anatomy, start: int, end: int) -> bool:
    relates = any(own.relations for own in anatomy.formulas if start < own.start < end)
    return relates or bool(VERB.search(anatomy.prose, start, end))


def _exchanged(anatomy: Anatomy, match: re.Match[str], likely: bool) -> Edit:
    (start, a_end), (b_start, end), text = match.span("a"), match.span("b"), anatomy.text
    new = text[b_start:end] + text[a_end:b_start] + text[start:a_end]
    return Edit(start, end, new, "converse", "moderate", likely)
