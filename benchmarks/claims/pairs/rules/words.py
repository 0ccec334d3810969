"""Changing a mathematical term for a weaker, a stronger or an opposite one."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from benchmarks import packaged_yaml
from benchmarks.claims.pairs.edits import SpanEdit
from benchmarks.claims.pairs.rules.signs import both_ways
from benchmarks.claims.pairs.structure import VERB, LogicalRole, StatementStructure

_GIVEN = (LogicalRole.ASSUMED, LogicalRole.SUBJECT)
# Such as "locally compact" or "non-normal", of which the last word alone is not the term.
_MODIFIED = re.compile(r"(?:\b(?!monotonically|only|exactly)\w+ly|\bnon|\bpath|\bnot|\bsecond|\bfirst) $")
_NOT_A_NOUN = re.compile(
    r" ?(?:$|[^\w $]|(?:and|or|if|iff|then|on|in|at|of|to|by|for|over|with|under"
    r"|when|where|such|that|which)\b)"
)
_DEFINITE = re.compile(
    r"(?i)\b(?:the|its|their|this|that)(?: (?!(?:of|an?|is|are|every|any|and)\b)[\w-]+){0,2} $"
)
_AFFIRMED = re.compile(r"(?<![Tt]here )(?<! so )\b(?:is|are)\b(?! (?:not|no|also|either|at|both|each|all)\b)")
# In "of finite rank", the noun says nothing alone.
_QUANTITY = re.compile(
    r" (?:order|index|number of|rank|dimension|degree|type|length|variance|mean|measure|moment|support)s?\b"
)
_PREDICATE = re.compile(r"\b(?:is|are|be)(?: also| always| all)? $")


def lexicon() -> dict[str, Any]:
    """Return the mathematical terms that the rules know. `lexicon.yaml` explains its sections."""
    return packaged_yaml("claims/pairs/rules/lexicon.yaml")


def along_scales(structure: StatementStructure) -> Iterator[SpanEdit]:
    """Weaken an assumed term or strengthen a claimed one by a step, as between "cyclic" and "abelian"."""
    given, claimed = structure.prose_with_role(*_GIVEN), structure.prose_with_role(LogicalRole.CLAIMED)
    for scale in lexicon()["scales"]:
        terms = scale["terms"]
        for match, term in _find_terms(structure, terms):
            role, step, plural = structure.role(match.start()), terms.index(term), match[0][len(term) :]
            if _DEFINITE.search(structure.prose, 0, match.start()) and role != LogicalRole.EQUIVALENT:
                continue
            if re.search(scale.get("never", "(?!)"), structure.text):
                continue
            fits = scale.get("likely", True) and _has_this_sense(scale, structure, match)
            if role in (*_GIVEN, LogicalRole.EQUIVALENT) and step + 1 < len(terms):
                suffices = _pattern(tuple(terms[step + 1 :])).search(claimed)
                likely = fits and not suffices and _can_be_spared(structure, term, given, match.start())
                yield SpanEdit(
                    *match.span(), terms[step + 1] + plural, "weakened-hypothesis", "subtle", likely
                )
            if role in (LogicalRole.CLAIMED, LogicalRole.EXISTS, LogicalRole.EQUIVALENT) and step:
                likely = fits and not _is_implied(terms[step - 1], given)
                yield SpanEdit(
                    *match.span(), terms[step - 1] + plural, "strengthened-conclusion", "subtle", likely
                )


def dropped_properties(structure: StatementStructure) -> Iterator[SpanEdit]:
    """Delete an assumed adjective, such as "compact"."""
    prose, given = structure.prose, structure.prose_with_role(*_GIVEN)
    for match, term in _find_terms(structure, lexicon()["properties"]):
        start, end = match.span()
        if structure.role(start) not in (*_GIVEN, LogicalRole.EQUIVALENT) or _DEFINITE.search(
            prose, 0, start
        ):
            continue
        likely = _can_be_spared(structure, term, given, start)
        if _PREDICATE.search(prose, 0, start):
            if other := re.match(r" and (?=[a-z]{5,}\b(?! is| are))", prose[end:]):
                yield SpanEdit(start, end + other.end(), "", "weakened-hypothesis", "moderate", likely)
        elif prose[:start].endswith(" and ") and re.search(r"\b(is|are) [a-z]+ and $", prose[:start]):
            yield SpanEdit(start - len(" and "), end, "", "weakened-hypothesis", "moderate", likely)
        elif _QUANTITY.match(prose, end):
            continue
        elif _has_a_noun(prose, end) and not prose[:start].endswith((" or ", " and ", ", ")):
            yield SpanEdit(start, end + 1, "", "weakened-hypothesis", "moderate", likely)


def opposites(structure: StatementStructure) -> Iterator[SpanEdit]:
    """Replace a term by its opposite or its neighbour, such as "converges" by "diverges"."""
    for kind, corruption, subtlety in (
        ("opposites", "opposite-conclusion", "blatant"),
        ("neighbours", "opposite-conclusion", "moderate"),
        ("comparisons", "flipped-inequality", "moderate"),
    ):
        other = both_ways(*lexicon()[kind])
        for match, term in _find_terms(structure, other):
            role = structure.role(match.start())
            is_said = _PREDICATE.search(structure.prose, 0, match.start()) or VERB.fullmatch(term)
            # That there is an open set does not deny that there is a closed one.
            is_claimed = role in (LogicalRole.CLAIMED, LogicalRole.EQUIVALENT) and (
                kind != "opposites" or bool(is_said)
            )
            is_extreme = role == LogicalRole.EXISTS and term.endswith(("many", "est"))
            is_hedged = structure.has_alternatives or structure.prose[: match.start()].endswith("its ")
            likely = (is_claimed or is_extreme) and not is_hedged
            if role in _GIVEN and kind != "comparisons":  # that would be another assumption, not a weaker one
                continue
            if match[0].lower() == term and not re.match(r" (under|to)\b", structure.prose[match.end() :]):
                yield SpanEdit(*match.span(), other[term], corruption, subtlety, likely)


def negations(structure: StatementStructure) -> Iterator[SpanEdit]:
    """Remove a "not" or "no" from the claim, or add a "not" to its first "is"."""

    def opposite(match: re.Match[str], text: str) -> SpanEdit:
        return SpanEdit(*match.span(), text, "opposite-conclusion", "blatant", not structure.has_alternatives)

    claim = structure.prose_with_role(LogicalRole.CLAIMED, LogicalRole.DENIED)
    for match in re.finditer(
        r"\b(is|are|can)(?: not|not)\b(?! true| necessarily| always| in general)", claim
    ):
        yield opposite(match, match[1])
    for match in re.finditer(
        r"(?i)\b(has|have|there is|there are) no ((?:[a-z]+(?: (?!of|in|with)[a-z]+)?))", claim
    ):
        article = "an " if match[2][0] in "aeiou" else "a "
        if match[2].endswith("s"):
            article = ""
        yield opposite(match, f"{match[1]} {article}{match[2]}")
    for affirmed in _AFFIRMED.finditer(structure.prose):
        if structure.role(affirmed.start()) == LogicalRole.CLAIMED:
            yield opposite(affirmed, f"{affirmed[0]} not")
            break


def added_properties(structure: StatementStructure) -> Iterator[SpanEdit]:
    """Add a claimed adjective. It mirrors `dropped_properties`, so twins are not mostly shorter."""
    for match, term in _find_terms(structure, lexicon()["extras"]):
        start, end = match.span()
        if structure.role(start) not in (LogicalRole.CLAIMED, LogicalRole.EXISTS):
            continue
        for extra in lexicon()["extras"][term]:
            settled = lexicon()["settled by"].get(extra, "(?!)")
            if _is_implied(extra, structure.prose) or re.search(settled, structure.text):
                continue
            if _PREDICATE.search(structure.prose, 0, start) and re.match(
                r"\.|, and| for ", structure.prose[end:]
            ):
                yield SpanEdit(start, end, f"{match[0]} and {extra}", "strengthened-conclusion", "moderate")
            elif re.search(r"\b(is|exists|forms?|has|admits) an? $", structure.prose[:start]):
                yield SpanEdit(start, end, f"{extra} {match[0]}", "strengthened-conclusion", "moderate")


def moves_the_wrong_way(statement: str, edit: SpanEdit) -> bool:
    """Return whether an edit assumes more or claims less, by one of the lexicon's scales."""
    structure, old = StatementStructure(statement), statement[edit.start : edit.end]
    if structure.role(edit.start) in _GIVEN:
        return _is_implied(old, edit.text)
    is_claimed = structure.role(edit.start) in (LogicalRole.CLAIMED, LogicalRole.EXISTS)
    return is_claimed and _is_implied(edit.text, old)


def _find_terms(structure: StatementStructure, terms: Iterable[str]) -> Iterator[tuple[re.Match[str], str]]:
    """Yield each match and its term, where the term stands whole, as itself or in the plural."""
    known = {term.lower(): term for term in terms}
    for match in _pattern(tuple(known)).finditer(structure.prose):
        phrase = re.match(rf"{re.escape(match[0])} \w+", structure.prose[match.start() :])
        is_a_name = phrase and phrase[0].lower() in lexicon()["names"]
        if not is_a_name and not _MODIFIED.search(structure.prose, 0, match.start()):
            yield match, known[match[1].lower()]


@cache
def _pattern(terms: tuple[str, ...]) -> re.Pattern[str]:
    longest_first = "|".join(map(re.escape, sorted(terms, key=len, reverse=True)))
    return re.compile(rf"(?<![\w-])({longest_first})s?(?![\w-])", re.IGNORECASE | re.ASCII)


def _has_this_sense(scale: Mapping[str, Any], structure: StatementStructure, match: re.Match[str]) -> bool:
    """Return whether the matched term has the sense that it has on this scale."""
    text, start = structure.text, match.start()
    if noun := scale.get("of"):
        is_said_of_one = re.search(r"(\$[A-Z][^$]*\$|[a-z]) (is|are) $", text[max(start - 60, 0) : start])
        if not (is_said_of_one or re.match(rf"( [\w-]+){{0,2}} ({noun})", text[match.end() :])):
            return False
    return bool(re.search(scale.get("near", noun or ""), text)) and not re.search(
        scale.get("unless", "(?!)"), text
    )


def _can_be_spared(structure: StatementStructure, term: str, given: str, offset: int) -> bool:
    """Return whether, without the term, the statement says something else and still makes sense."""
    needing = lexicon()["needed by"].get(term, "(?!)")
    return not _is_implied(term, given, offset) and not re.search(needing, structure.text)


def _has_a_noun(prose: str, end: int) -> bool:
    return not _NOT_A_NOUN.match(prose, end) and not VERB.match(prose, end + 1) and prose[end + 1] != "$"


def _is_implied(term: str, given: str, except_at: int = -1) -> bool:
    """Return whether `given` has the term or a stronger one. With `except_at`, a stronger one elsewhere."""
    stronger = {term} if except_at < 0 else set()
    for scale in lexicon()["scales"]:
        if term in (terms := scale["terms"]):
            stronger |= set(terms[: terms.index(term)])
    return bool(stronger) and any(
        match.start() != except_at for match in _pattern(tuple(sorted(stronger))).finditer(given)
    )
