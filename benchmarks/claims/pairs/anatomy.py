"""Which words of a statement are assumed and which are claimed.

A stronger claim or a weaker assumption may make a theorem false, and the reverse never does.
"""

import re
from collections.abc import Iterator
from enum import StrEnum
from functools import cached_property

from benchmarks.claims.pairs.formulas import EQUALS, GREATER, LESS, MATHS, Formula, formulas


class Role(StrEnum):
    ASSUMED = "assumed"
    SUBJECT = "subject"  # of a claim, as in "every compact space is…"
    CLAIMED = "claimed"
    DENIED = "denied"  # in a claim, after a negation
    EXISTS = "exists"  # in a claim, about something that is said to exist
    EQUIVALENT = "equivalent"
    OTHER = "other"  # definitions, asides, and whatever is nested too deeply to tell


def _words(alternatives: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w-])(?:{alternatives})(?![\w-])", re.IGNORECASE)


EXISTS = r"there (?:(?:must |always |also )?exists?|is|are)"
FOR_ALL = r"for (?:all|every|each|any)"
VERB = _words(
    r"is|are|has|have|must|can|cannot|does|do|exists?|equals?|contains?|converges?|diverges?|divides?"
    r"|forms?|splits?|satisfies|satisfy|holds?|extends|induces|generates?|differs?"
    r"|lies?|belongs?|implies|attains|admits?"
)
NEGATION = _words(r"not|no|cannot|never|neither|none|nor")

_SENTENCE_END = re.compile(r"(?:[.;]|\.\$\$?|\$\$(?= [A-Z]))(?<!i\.e\.)(?<!e\.g\.)(?<!resp\.)(?: |$)")
_OPENING = re.compile(
    r"(?:(?:\(\w{1,3}\)|Then|Moreover|Furthermore|Also|Hence"
    r"|More (?:precisely|generally)|In (?:particular|fact|addition)),? )*"
)
_ASIDE = re.compile(r"\((?!\w{1,3}\))[^()]*\)")
_SETTING = _words(r"let|suppose|assume|consider|given|fix|take")
_DEFINING = _words(
    r"^(?:define|put|set|write|denote|here|endow|recall)|called|said to|we say|we define"
    r"|denote by|the converse|^that is"
)
_CONDITION = _words(r"if|when|whenever|provided|assuming|suppose|assume|let|given")
_THEN = _words(r"then|we have")
_EQUIVALENCE = _words(r"if,? and only if|iff|(?:precisely|exactly) when|are equivalent")
_RIDER = _words(rf"{FOR_ALL}|for(?= \$)|if|when|whenever|provided|where|unless")
_NESTED = _words(r"every|each|all|any|if|no|not|whenever|implies")
_EXISTENCE = _words(rf"{EXISTS}|for some")
_RELATIVE = _words(r"that|which|whose|where")
# After a condition that no "then" ends.
_CLAIM_BEGINS = re.compile(
    r",(?:\$\$?)? (?!and |or |where |with |such |which |\$¤+\$(?:,| and | be ))"
    r"| (?=there )| (?:we have|one has) "
)
_MARKED = re.compile(r"(?i)(?:then|if|when|whenever|let|suppose|assume|consider|given|fix|take|for)\b|\(")
_FURTHER = re.compile(
    r"Moreover|Furthermore|Also|In (?:particular|fact|addition)|More \w+ly|That is|\(|.*converse"
)
_BLANK = "¤"


class Anatomy:
    """`prose` is the statement with its formulas blanked, so that a pattern sees words alone."""

    def __init__(self, statement: str) -> None:
        self.text = statement
        self.formulas: list[Formula] = list(formulas(statement))
        self.prose = MATHS.sub(_blanked, statement)
        self.sentences = list(self._sentences())
        self._roles = [Role.OTHER] * len(statement)
        listed = Role.OTHER
        for start, end in self.sentences:
            if self.prose[start] == "(" and listed in (Role.EQUIVALENT, Role.ASSUMED):
                self._mark(start, end, listed)
            elif not self._sets_the_scene(start, end):
                self._read_sentence(start, end)
                listed = self._roles[start] if self.prose[start] != "(" else Role.OTHER
        for aside in _ASIDE.finditer(self.prose):
            self._mark(*aside.span(), Role.OTHER)

    def role(self, place: int) -> Role:
        return self._roles[place]

    def having(self, *roles: Role) -> str:
        """The prose, with all that has another role left blank."""
        return "".join(
            own if role in roles else " " for own, role in zip(self.prose, self._roles, strict=True)
        )

    @cached_property
    def has_alternatives(self) -> bool:
        """Then the opposite of one of them may leave the claim true."""
        return bool(re.search(r"\bor\b", self.having(Role.CLAIMED)))

    @property
    def form(self) -> str:
        if Role.EQUIVALENT in self._roles:
            return "equivalence"
        if Role.EXISTS in self._roles:
            return "existence"
        claimed = {
            own.text for f in self.formulas if self.role(f.start) == Role.CLAIMED for own in f.relations
        }
        if claimed & (LESS | GREATER):
            return "inequality"
        if claimed & EQUALS:
            return "equation"
        return "implication" if re.search(r"(?i)\b(if|then|implies|suppose)\b", self.prose) else "universal"

    def _sentences(self) -> Iterator[tuple[int, int]]:
        start = 0
        for end in _SENTENCE_END.finditer(self.prose):
            yield start, end.start() + len(end[0].rstrip())
            start = end.end()
        if start < len(self.prose):
            yield start, len(self.prose)

    def _mark(self, start: int, end: int, role: Role) -> None:
        self._roles[start:end] = [role] * (end - start)

    def _sets_the_scene(self, start: int, end: int) -> bool:
        """A plain sentence before the claim, as in "The board has nine cells", is not part of it."""
        prose = self.prose
        if end == len(prose) or _MARKED.match(prose, start) or _FURTHER.match(prose, end + 1):
            return False
        return not {Role.CLAIMED, Role.DENIED, Role.EXISTS, Role.EQUIVALENT} & set(self._roles[:start])

    def _read_sentence(self, start: int, end: int) -> None:
        prose = self.prose
        start = opening.end() if (opening := _OPENING.match(prose, start, end)) else start
        then, is_last = _THEN.search(prose, start, end), end == len(prose)
        if (
            start >= end
            or _DEFINING.search(prose[start:end])
            or (" is the set " in prose[start:end] and not is_last)
        ):
            return
        if _SETTING.match(prose, start) and not (then or is_last):
            self._assume(start, end)
        elif _CONDITION.match(prose, start) or re.match(r"(?i)for\b|in an?\b", prose[start:end]):
            found = (
                then
                if then and _CONDITION.match(prose, start)
                else _CLAIM_BEGINS.search(prose, start + 1, end)
            )
            if found:
                self._assume(start, found.start())
                self._read_sentence(found.end() + prose.startswith(" ", found.end()), end)
        else:
            self._claim(start, end)

    def _assume(self, start: int, end: int) -> None:
        """Within an assumption, a quantifier or a negation turns the direction round."""
        nested = _NESTED.search(
            self.prose, min(start + len("for every"), end) if self.prose[start] in "Ff" else start + 2, end
        )
        self._mark(start, nested.start() if nested else end, Role.ASSUMED)

    def _claim(self, start: int, end: int) -> None:
        prose = self.prose
        if _EQUIVALENCE.search(prose, start, end):
            self._mark(start, end, Role.EQUIVALENT)
            return
        verb = self._main_verb(start, end)
        if rider := _RIDER.search(prose, verb or start + 1, end):
            if rider[0].lower() not in ("where", "unless") and not _EXISTENCE.search(
                prose, start, rider.start()
            ):
                self._assume(rider.start(), end)
            end = rider.start()
        self._mark(start, end, Role.CLAIMED)
        negation, existence = NEGATION.search(prose, start, end), _EXISTENCE.search(prose, start, end)
        if existence and not (negation and negation.start() <= existence.end() + 1):
            self._mark(start if existence[0] == "for some" else existence.start(), end, Role.EXISTS)
            return
        if negation:
            self._mark(negation.start(), end, Role.DENIED)
        opening = next((f for f in self.formulas if 0 < f.start - start < 4 and f.relations), None)
        is_asserted = opening and not re.match(r"\$+ (?:is|are|has)\b", prose[opening.end :])
        if verb and not existence and not is_asserted:
            self._mark(start, verb, Role.SUBJECT)
            relative = _RELATIVE.search(prose, start, verb)
            if relative and (nested := _NESTED.search(prose, relative.end(), verb)):
                self._mark(nested.start(), verb, Role.OTHER)
        if verb and (nested := _NESTED.search(prose, verb, negation.start() if negation else end)):
            self._mark(nested.start(), end, Role.OTHER)

    def _main_verb(self, start: int, end: int) -> int | None:
        """The first that no relative clause accounts for."""
        for count, verb in enumerate(VERB.finditer(self.prose, start, end)):
            if count >= len(_RELATIVE.findall(self.prose, start, verb.start())):
                return verb.start()
        return None


def _blanked(match: re.Match[str]) -> str:
    """A full stop or comma that was typed inside the dollars is kept, at the end."""
    body = match[2].rstrip()
    mark = body[-1] if body[-1:] in (".", ",") and not body.endswith((r"\right.", r"\,")) else ""
    return match[1] + _BLANK * (len(match[2]) - len(mark)) + mark + match[1]
