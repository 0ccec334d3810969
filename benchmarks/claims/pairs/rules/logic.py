"""Changing a statement's logic: its direction, its quantifiers and its list of assumptions."""

import re
from collections.abc import Iterator

from benchmarks.claims.pairs.edits import SpanEdit
from benchmarks.claims.pairs.rules.words import lexicon
from benchmarks.claims.pairs.structure import EXISTS, FOR_ALL, VERB, LogicalRole, StatementStructure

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
_FORMULA = r"\$¤+\$"  # in `StatementStructure.prose`, each character of a formula is blanked out as ¤
_CLAUSE = rf"{_FORMULA}(?: (?:is|are|has|divides) (?:(?! and | or | then |, ).)+)?"
_TWO_ASSUMPTIONS = re.compile(
    rf"\b(?:[Ii]f|Suppose|Assume)(?: that)? (?P<a>{_CLAUSE}),? and (?:if )?(?P<b>{_CLAUSE})(?=,? then |\. )"
)


def converses(structure: StatementStructure) -> Iterator[SpanEdit]:
    """Exchange the halves of "if A, then B", or the adjectives of "every cyclic group is abelian"."""
    if re.search(r"(?i)converse|only if|\biff\b|equivalent", structure.prose):
        return
    for start, end in structure.sentences:
        if match := _IF_THEN.search(structure.prose, start, end):
            clauses = match["a"], match["b"]
            if all(_is_a_clause(structure, *match.span(name)) for name in "ab"):
                yield _exchanged(structure, match, likely_false=not any(map(_DEPENDENT.search, clauses)))
        elif (match := _EVERY.match(structure.prose, start, end)) and {
            match["a"],
            match["b"],
        } <= _adjectives():
            yield _exchanged(structure, match, likely_false=True)


def quantifiers(structure: StatementStructure) -> Iterator[SpanEdit]:
    """Swap "for all" with a "there is" next to it, or replace "some" by "every" and the reverse."""
    text, prose = structure.text, structure.prose

    def lowered(match: re.Match[str], name: str) -> str:
        words = text[slice(*match.span(name))]
        return words[0].lower() + words[1:]

    for match in _ALL_EXISTS.finditer(prose):
        exists = re.sub(r" with$", " such that", lowered(match, "exists"))
        likely = structure.role(match.start("exists")) == LogicalRole.EXISTS and match["exists"].endswith(
            "that"
        )
        yield SpanEdit(
            *match.span(), f"{exists} {lowered(match, 'all')}, ", "swapped-quantifiers", "subtle", likely
        )
    for match in _EXISTS_ALL.finditer(prose):
        new = f"{lowered(match, 'all')}, {lowered(match, 'exists')} "
        likely = structure.role(match.start()) == LogicalRole.ASSUMED
        yield SpanEdit(*match.span(), new, "swapped-quantifiers", "subtle", likely)
    for match in re.finditer(r"(?<=\b[Ff]or )some\b", prose):
        likely = structure.role(match.start()) in (LogicalRole.EXISTS, LogicalRole.EQUIVALENT)
        yield SpanEdit(*match.span(), "every", "swapped-quantifiers", "moderate", likely)
    for match in re.finditer(r"(?<= for )(?:all|every|each)\b", prose):
        # It must govern an assumption, as in "if x³ = x for all x", and not the claim.
        likely = structure.role(match.start() - len(" for ")) in (LogicalRole.ASSUMED, LogicalRole.EQUIVALENT)
        yield SpanEdit(*match.span(), "some", "swapped-quantifiers", "moderate", likely)


def dropped_assumptions(structure: StatementStructure) -> Iterator[SpanEdit]:
    """Delete a "Suppose" sentence, one of two assumptions, or a condition after "with"."""
    prose = structure.prose

    def deletion(start: int, end: int) -> Iterator[SpanEdit]:
        # What an equation says of a symbol is most often its definition.
        defines = re.search(r"\$\\?[A-Za-z]+(_\w|_\{[^{}]*\})? ?=|\\in\b", structure.text[start:end])
        if structure.role(start + 2) == LogicalRole.ASSUMED:
            yield SpanEdit(start, end, "", "weakened-hypothesis", "moderate", likely_false=not defines)

    for start, end in structure.sentences[1:-1]:
        sentence = prose[start:end]
        if re.match(r"(Suppose|Assume) ", sentence) and not re.search(r" (is an?|given|are) ", sentence):
            yield from deletion(start, end + 1)
    for match in _TWO_ASSUMPTIONS.finditer(prose):
        are_clauses = all(_is_a_clause(structure, *match.span(name)) for name in "ab")
        if are_clauses and not _DEPENDENT.search(match["b"]):
            if " is a" not in match["b"]:
                yield from deletion(match.end("a"), match.end("b"))
            if " is a" not in match["a"]:
                yield from deletion(match.start("a"), match.start("b"))
    for match in re.finditer(
        rf"(?<! is)(?<! are),? (?:with|such that) (?P<a>{_FORMULA})(?=\. |,? then |, )", prose
    ):
        if _is_a_clause(structure, *match.span("a")):
            yield from deletion(*match.span())


def stronger_claims(structure: StatementStructure) -> Iterator[SpanEdit]:
    """Claim that what exists is unique, or turn a claimed "or" into "and"."""
    prose = structure.prose
    for match in re.finditer(
        rf"(?i){EXISTS} an? (?!unique|(?:\w+ )?constant|\w+est\b|canonical|natural|infinite)(?=([a-z]+))",
        prose,
    ):
        if structure.role(match.start()) == LogicalRole.EXISTS and "unique" not in prose:
            yield SpanEdit(*match.span(1), f"unique {match[1]}", "strengthened-conclusion", "subtle")
    for match in re.finditer(r"(?<=\$ )or(?= \$)", structure.prose_with_role(LogicalRole.CLAIMED)):
        if "either" not in prose:
            yield SpanEdit(*match.span(), "and", "strengthened-conclusion", "moderate")


def _adjectives() -> set[str]:
    return {*lexicon()["properties"], *(term for scale in lexicon()["scales"] for term in scale["terms"])}


def _is_a_clause(structure: StatementStructure, start: int, end: int) -> bool:
    """Return whether the span has a verb or a relation sign."""
    relates = any(formula.relations for formula in structure.formulas if start < formula.start < end)
    return relates or bool(VERB.search(structure.prose, start, end))


def _exchanged(structure: StatementStructure, match: re.Match[str], likely_false: bool) -> SpanEdit:
    """Return the edit that swaps the match's groups `a` and `b`."""
    (start, a_end), (b_start, end), text = match.span("a"), match.span("b"), structure.text
    new = text[b_start:end] + text[a_end:b_start] + text[start:a_end]
    return SpanEdit(start, end, new, "converse", "moderate", likely_false)
