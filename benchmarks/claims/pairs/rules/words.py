"""Changing a mathematical term for a weaker, a stronger or an opposite one."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from benchmarks.claims.pairs.anatomy import VERB, Anatomy, Role
from benchmarks.claims.pairs.edits import Edit
from benchmarks.claims.pairs.rules.signs import both_ways
from benchmarks.packaged import packaged

_GIVEN = (Role.ASSUMED, Role.SUBJECT)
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
    return packaged("claims/pairs/rules/lexicon.yaml")


def along_scales(anatomy: Anatomy) -> Iterator[Edit]:
    """An assumption moves a step down its scale, and a claim a step up."""
    given, claimed = anatomy.having(*_GIVEN), anatomy.having(Role.CLAIMED)
    for scale in lexicon()["scales"]:
        terms = scale["terms"]
        for match, term in _terms(anatomy, terms):
            role, step, plural = anatomy.role(match.start()), terms.index(term), match[0][len(term) :]
            if _DEFINITE.search(anatomy.prose, 0, match.start()) and role != Role.EQUIVALENT:
                continue
            if re.search(scale.get("never", "(?!)"), anatomy.text):
                continue
            fits = scale.get("likely", True) and _fits(scale, anatomy, match)
            if role in (*_GIVEN, Role.EQUIVALENT) and step + 1 < len(terms):
                suffices = _pattern(tuple(terms[step + 1 :])).search(claimed)
                likely = fits and not suffices and _can_be_spared(anatomy, term, given, match.start())
                yield Edit(*match.span(), terms[step + 1] + plural, "weakened-hypothesis", "subtle", likely)
            if role in (Role.CLAIMED, Role.EXISTS, Role.EQUIVALENT) and step:
                likely = fits and not _is_implied(terms[step - 1], given)
                yield Edit(
                    *match.span(), terms[step - 1] + plural, "strengthened-conclusion", "subtle", likely
                )


def dropped_properties(anatomy: Anatomy) -> Iterator[Edit]:
    prose, given = anatomy.prose, anatomy.having(*_GIVEN)
    for match, term in _terms(anatomy, lexicon()["properties"]):
        start, end = match.span()
        if anatomy.role(start) not in (*_GIVEN, Role.EQUIVALENT) or _DEFINITE.search(prose, 0, start):
            continue
        likely = _can_be_spared(anatomy, term, given, start)
        if _PREDICATE.search(prose, 0, start):
            if other := re.match(r" and (?=[a-z]{5,}\b(?! is| are))", prose[end:]):
                yield Edit(start, end + other.end(), "", "weakened-hypothesis", "moderate", likely)
        elif prose[:start].endswith(" and ") and re.search(r"\b(is|are) [a-z]+ and $", prose[:start]):
            yield Edit(start - len(" and "), end, "", "weakened-hypothesis", "moderate", likely)
        elif _QUANTITY.match(prose, end):
            continue
        elif _has_a_noun(prose, end) and not prose[:start].endswith((" or ", " and ", ", ")):
            yield Edit(start, end + 1, "", "weakened-hypothesis", "moderate", likely)


def opposites(anatomy: Anatomy) -> Iterator[Edit]:
    for kind, corruption, subtlety in (
        ("opposites", "opposite-conclusion", "blatant"),
        ("neighbours", "opposite-conclusion", "moderate"),
        ("comparisons", "flipped-inequality", "moderate"),
    ):
        other = both_ways(*lexicon()[kind])
        for match, term in _terms(anatomy, other):
            role = anatomy.role(match.start())
            is_said = _PREDICATE.search(anatomy.prose, 0, match.start()) or VERB.fullmatch(term)
            # That there is an open set does not deny that there is a closed one.
            likely = (role in (Role.CLAIMED, Role.EQUIVALENT) and (kind != "opposites" or bool(is_said))) or (
                role == Role.EXISTS and term.endswith(("many", "est"))
            )
            likely = (
                likely
                and not anatomy.has_alternatives
                and not anatomy.prose[: match.start()].endswith("its ")
            )
            if role in _GIVEN and kind != "comparisons":  # that would be another assumption, not a weaker one
                continue
            if match[0].lower() == term and not re.match(r" (under|to)\b", anatomy.prose[match.end() :]):
                yield Edit(*match.span(), other[term], corruption, subtlety, likely)


def negations(anatomy: Anatomy) -> Iterator[Edit]:
    def opposite(match: re.Match[str], text: str) -> Edit:
        return Edit(*match.span(), text, "opposite-conclusion", "blatant", not anatomy.has_alternatives)

    claim = anatomy.having(Role.CLAIMED, Role.DENIED)
    for match in re.finditer(
        r"\b(is|are|can)(?: not|not)\b(?! true| necessarily| always| in general)", claim
    ):
        yield opposite(match, match[1])
    for match in re.finditer(
        r"(?i)\b(has|have|there is|there are) no ((?:[a-z]+(?: (?!of|in|with)[a-z]+)?))", claim
    ):
        article = "" if match[2].endswith("s") else "an " if match[2][0] in "aeiou" else "a "
        yield opposite(match, f"{match[1]} {article}{match[2]}")
    for affirmed in _AFFIRMED.finditer(anatomy.prose):
        if anatomy.role(affirmed.start()) == Role.CLAIMED:
            yield opposite(affirmed, f"{affirmed[0]} not")
            break


def added_properties(anatomy: Anatomy) -> Iterator[Edit]:
    """The reverse of `dropped_properties`, so that a twin is as often longer as shorter."""
    for match, term in _terms(anatomy, lexicon()["extras"]):
        start, end = match.span()
        if anatomy.role(start) not in (Role.CLAIMED, Role.EXISTS):
            continue
        for extra in lexicon()["extras"][term]:
            settled = lexicon()["settled by"].get(extra, "(?!)")
            if _is_implied(extra, anatomy.prose) or re.search(settled, anatomy.text):
                continue
            if _PREDICATE.search(anatomy.prose, 0, start) and re.match(
                r"\.|, and| for ", anatomy.prose[end:]
            ):
                yield Edit(start, end, f"{match[0]} and {extra}", "strengthened-conclusion", "moderate")
            elif re.search(r"\b(is|exists|forms?|has|admits) an? $", anatomy.prose[:start]):
                yield Edit(start, end, f"{extra} {match[0]}", "strengthened-conclusion", "moderate")


def moves_the_wrong_way(statement: str, edit: Edit) -> bool:
    """Whether a writer has assumed more or claimed less, by one of the scales."""
    anatomy, old = Anatomy(statement), statement[edit.start : edit.end]
    if anatomy.role(edit.start) in _GIVEN:
        return _is_implied(old, edit.text)
    is_claimed = anatomy.role(edit.start) in (Role.CLAIMED, Role.EXISTS)
    return is_claimed and _is_implied(edit.text, old)


def _terms(anatomy: Anatomy, terms: Iterable[str]) -> Iterator[tuple[re.Match[str], str]]:
    """Each term where it stands whole, as itself or in the plural."""
    known = {term.lower(): term for term in terms}
    for match in _pattern(tuple(known)).finditer(anatomy.prose):
        phrase = re.match(rf"{re.escape(match[0])} \w+", anatomy.prose[match.start() :])
        is_a_name = phrase and phrase[0].lower() in lexicon()["names"]
        if not is_a_name and not _MODIFIED.search(anatomy.prose, 0, match.start()):
            yield match, known[match[1].lower()]


@cache
def _pattern(terms: tuple[str, ...]) -> re.Pattern[str]:
    longest_first = "|".join(map(re.escape, sorted(terms, key=len, reverse=True)))
    return re.compile(rf"(?<![\w-])({longest_first})s?(?![\w-])", re.IGNORECASE | re.ASCII)


def _fits(scale: Mapping[str, Any], anatomy: Anatomy, match: re.Match[str]) -> bool:
    """Whether the term has the sense that it has on this scale."""
    text, start = anatomy.text, match.start()
    if noun := scale.get("of"):
        is_said_of_one = re.search(r"(\$[A-Z][^$]*\$|[a-z]) (is|are) $", text[max(start - 60, 0) : start])
        if not (is_said_of_one or re.match(rf"( [\w-]+){{0,2}} ({noun})", text[match.end() :])):
            return False
    return bool(re.search(scale.get("near", noun or ""), text)) and not re.search(
        scale.get("unless", "(?!)"), text
    )


def _can_be_spared(anatomy: Anatomy, term: str, given: str, place: int) -> bool:
    """Without it the statement must say something else, and must still make sense."""
    needing = lexicon()["needed by"].get(term, "(?!)")
    return not _is_implied(term, given, place) and not re.search(needing, anatomy.text)


def _has_a_noun(prose: str, end: int) -> bool:
    return not _NOT_A_NOUN.match(prose, end) and not VERB.match(prose, end + 1) and prose[end + 1] != "$"


def _is_implied(term: str, given: str, but: int = -1) -> bool:
    """Whether an assumption, other than the one at `but`, has a stronger term. With no `but`, or this one."""
    stronger = {term} if but < 0 else set()
    for scale in lexicon()["scales"]:
        if term in (terms := scale["terms"]):
            stronger |= set(terms[: terms.index(term)])
    return bool(stronger) and any(
        own.start() != but for own in _pattern(tuple(sorted(stronger))).finditer(given)
    )
