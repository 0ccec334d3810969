"""Where a statement's formulas stand, and which of its words are assumed and which are claimed.

A stronger claim or a weaker assumption may make a theorem false, and the reverse never does.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

MATHS = re.compile(r"(?<!\\)(\$\$?)((?:\\.|[^$\\])+)\1")

LESS = frozenset({"<", r"\lt", r"\le", r"\leq", r"\leqslant", "≤"})
GREATER = frozenset({">", r"\gt", r"\ge", r"\geq", r"\geqslant", "≥"})
STRICT = frozenset({"<", ">", r"\lt", r"\gt"})
EQUALS = frozenset({"=", r"\equiv"})
RELATIONS = (
    LESS
    | GREATER
    | EQUALS
    | {"≠", "∈"}
    | {rf"\{name}" for name in ("ne", "neq", "in", "notin", "mid", "nmid", "cong", "simeq", "sim", "approx")}
    | {rf"\{name}" for name in ("subset", "subseteq", "supset", "supseteq", "subsetneq", "ll", "gg")}
)
GREEK = frozenset(
    rf"\{name}"
    for names in (
        "alpha beta gamma delta epsilon varepsilon zeta eta theta vartheta iota kappa lambda mu nu xi rho",
        "sigma tau upsilon phi varphi chi psi omega Gamma Delta Theta Lambda Xi Phi Psi Omega ell",
    )
    for name in names.split()
)

# A name in upright or blackboard letters is one token, since its letters are not variables.
_TOKEN = re.compile(
    r"\\(?:text\w*|mbox|math(?:rm|bb|sf)|operatorname\*?|begin|end)\s*\{(?:[^{}]|\{[^{}]*\})*\}"
    r"|\\mathbf\s*\{[NZQRCF]\}|\\mathbb\s*[A-Z]|\\[a-zA-Z]+|\\.|[0-9]+(?:\.[0-9]+)?|\S"
)
_OPENERS = frozenset({"{", "(", "[", r"\{", r"\langle"})
_CLOSERS = frozenset({"}", ")", "]", r"\}", r"\rangle"})


@dataclass(frozen=True)
class FormulaToken:
    """One token of a formula, with its place.

    `start` counts from the start of the statement, and `depth` counts the open brackets. `script` is the
    outermost ^ or _ that it stands in, if any.
    """

    text: str
    start: int
    depth: int
    script: str

    @property
    def end(self) -> int:
        """The offset in the statement just after the token."""
        return self.start + len(self.text)

    @property
    def is_symbol(self) -> bool:
        """Whether the token is a Latin or Greek letter, and so may be a variable."""
        return self.text in GREEK or (len(self.text) == 1 and self.text.isalpha())


@dataclass(frozen=True)
class FormulaSpan:
    """The text between a pair of dollars, which begins at offset `start` of its statement."""

    text: str
    start: int

    @property
    def end(self) -> int:
        """The offset in the statement of the closing dollar."""
        return self.start + len(self.text)

    @cached_property
    def tokens(self) -> list[FormulaToken]:
        """The formula's tokens, in order, without white space."""
        tokens, scripts, pending = [], [""], ""
        for match in _TOKEN.finditer(self.text):
            text = match[0]
            if text in _CLOSERS and len(scripts) > 1:
                scripts.pop()
            script = scripts[-1] or pending
            tokens.append(FormulaToken(text, self.start + match.start(), len(scripts) - 1, script))
            if text in _OPENERS:
                scripts.append(script)
            pending = text if text in "^_" else ""
        return tokens

    @cached_property
    def relations(self) -> list[FormulaToken]:
        """The relation signs that the formula asserts, and not those within a set or under a sum."""
        return [
            token for token in self.tokens if token.text in RELATIONS and not token.depth and not token.script
        ]


def find_formulas(statement: str) -> Iterator[FormulaSpan]:
    """Yield the statement's formulas, inline and displayed, in order."""
    return (FormulaSpan(match[2], match.start(2)) for match in MATHS.finditer(statement))


class LogicalRole(StrEnum):
    """The part that a word plays in its statement's logic."""

    ASSUMED = "assumed"
    SUBJECT = "subject"  # of a claim, as in "every compact space is…"
    CLAIMED = "claimed"
    DENIED = "denied"  # in a claim, after a negation
    EXISTS = "exists"  # in a claim, about something that is said to exist
    EQUIVALENT = "equivalent"
    OTHER = "other"  # definitions, asides, and whatever is nested too deeply to tell


def _whole_words(alternatives: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w-])(?:{alternatives})(?![\w-])", re.IGNORECASE)


EXISTS = r"there (?:(?:must |always |also )?exists?|is|are)"
FOR_ALL = r"for (?:all|every|each|any)"
VERB = _whole_words(
    r"is|are|has|have|must|can|cannot|does|do|exists?|equals?|contains?|converges?|diverges?|divides?"
    r"|forms?|splits?|satisfies|satisfy|holds?|extends|induces|generates?|differs?"
    r"|lies?|belongs?|implies|attains|admits?"
)
NEGATION = _whole_words(r"not|no|cannot|never|neither|none|nor")

_SENTENCE_END = re.compile(r"(?:[.;]|\.\$\$?|\$\$(?= [A-Z]))(?<!i\.e\.)(?<!e\.g\.)(?<!resp\.)(?: |$)")
_OPENING = re.compile(
    r"(?:(?:\(\w{1,3}\)|Then|Moreover|Furthermore|Also|Hence"
    r"|More (?:precisely|generally)|In (?:particular|fact|addition)),? )*"
)
_ASIDE = re.compile(r"\((?!\w{1,3}\))[^()]*\)")
_SETTING = _whole_words(r"let|suppose|assume|consider|given|fix|take")
_DEFINING = _whole_words(
    r"^(?:define|put|set|write|denote|here|endow|recall)|called|said to|we say|we define"
    r"|denote by|the converse|^that is"
)
_CONDITION = _whole_words(r"if|when|whenever|provided|assuming|suppose|assume|let|given")
_THEN = _whole_words(r"then|we have")
_EQUIVALENCE = _whole_words(r"if,? and only if|iff|(?:precisely|exactly) when|are equivalent")
_TRAILING_CONDITION = _whole_words(rf"{FOR_ALL}|for(?= \$)|if|when|whenever|provided|where|unless")
_NESTED = _whole_words(r"every|each|all|any|if|no|not|whenever|implies")
_EXISTENCE = _whole_words(rf"{EXISTS}|for some")
_RELATIVE = _whole_words(r"that|which|whose|where")
# Where the claim begins, after a condition that no "then" ends.
_CLAIM_BEGINS = re.compile(
    r",(?:\$\$?)? (?!and |or |where |with |such |which |\$¤+\$(?:,| and | be ))"
    r"| (?=there )| (?:we have|one has) "
)
_MARKED = re.compile(r"(?i)(?:then|if|when|whenever|let|suppose|assume|consider|given|fix|take|for)\b|\(")
_FURTHER = re.compile(
    r"Moreover|Furthermore|Also|In (?:particular|fact|addition)|More \w+ly|That is|\(|.*converse"
)
_BLANK = "¤"


class StatementStructure:
    """A statement with its sentences, its formulas and the logical role of each character.

    `prose` is the statement with its formulas blanked at the same length, so that a pattern sees only words.
    """

    def __init__(self, statement: str) -> None:
        self.text = statement
        self.formulas: list[FormulaSpan] = list(find_formulas(statement))
        self.prose = MATHS.sub(_blank_formula, statement)
        self.sentences = list(self._sentences())
        self._roles = [LogicalRole.OTHER] * len(statement)
        listed = LogicalRole.OTHER
        for start, end in self.sentences:
            if self.prose[start] == "(" and listed in (LogicalRole.EQUIVALENT, LogicalRole.ASSUMED):
                self._mark(start, end, listed)
            elif not self._sets_the_scene(start, end):
                self._read_sentence(start, end)
                listed = self._roles[start] if self.prose[start] != "(" else LogicalRole.OTHER
        for aside in _ASIDE.finditer(self.prose):
            self._mark(*aside.span(), LogicalRole.OTHER)

    def role(self, offset: int) -> LogicalRole:
        """Return the role of the character at this offset."""
        return self._roles[offset]

    def prose_with_role(self, *roles: LogicalRole) -> str:
        """Return the prose at its full length, with spaces for whatever has another role."""
        return "".join(
            character if role in roles else " "
            for character, role in zip(self.prose, self._roles, strict=True)
        )

    @cached_property
    def has_alternatives(self) -> bool:
        """Whether the claim has an "or", so that negating one alternative may leave it true."""
        return bool(re.search(r"\bor\b", self.prose_with_role(LogicalRole.CLAIMED)))

    @property
    def form(self) -> str:
        """The statement's `form` in the factor graph, such as `equivalence` or `inequality`."""
        if LogicalRole.EQUIVALENT in self._roles:
            return "equivalence"
        if LogicalRole.EXISTS in self._roles:
            return "existence"
        claimed = {
            sign.text
            for formula in self.formulas
            if self.role(formula.start) == LogicalRole.CLAIMED
            for sign in formula.relations
        }
        if claimed & (LESS | GREATER):
            return "inequality"
        if claimed & EQUALS:
            return "equation"
        return "implication" if re.search(r"(?i)\b(if|then|implies|suppose)\b", self.prose) else "universal"

    def _sentences(self) -> Iterator[tuple[int, int]]:
        """Yield each sentence's start and end offsets."""
        start = 0
        for end in _SENTENCE_END.finditer(self.prose):
            yield start, end.start() + len(end[0].rstrip())
            start = end.end()
        if start < len(self.prose):
            yield start, len(self.prose)

    def _mark(self, start: int, end: int, role: LogicalRole) -> None:
        self._roles[start:end] = [role] * (end - start)

    def _sets_the_scene(self, start: int, end: int) -> bool:
        """Return whether this is a plain sentence before the claim, as "The board has nine cells" is."""
        prose = self.prose
        if end == len(prose) or _MARKED.match(prose, start) or _FURTHER.match(prose, end + 1):
            return False
        return not {
            LogicalRole.CLAIMED,
            LogicalRole.DENIED,
            LogicalRole.EXISTS,
            LogicalRole.EQUIVALENT,
        } & set(self._roles[:start])

    def _read_sentence(self, start: int, end: int) -> None:
        """Mark a sentence's assumptions and its claim. A definition is left unmarked."""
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
            self._mark_assumption(start, end)
        elif _CONDITION.match(prose, start) or re.match(r"(?i)for\b|in an?\b", prose[start:end]):
            ends_at_then = then and _CONDITION.match(prose, start)
            found = then if ends_at_then else _CLAIM_BEGINS.search(prose, start + 1, end)
            if found:
                self._mark_assumption(start, found.start())
                self._read_sentence(found.end() + prose.startswith(" ", found.end()), end)
        else:
            self._mark_claim(start, end)

    def _mark_assumption(self, start: int, end: int) -> None:
        """Mark an assumption, up to any quantifier or negation, which turns the direction round."""
        after_opening = min(start + len("for every"), end) if self.prose[start] in "Ff" else start + 2
        nested = _NESTED.search(self.prose, after_opening, end)
        self._mark(start, nested.start() if nested else end, LogicalRole.ASSUMED)

    def _mark_claim(self, start: int, end: int) -> None:
        """Mark a claim, with its subject, its trailing condition, and what it denies or says to exist."""
        prose = self.prose
        if _EQUIVALENCE.search(prose, start, end):
            self._mark(start, end, LogicalRole.EQUIVALENT)
            return
        verb = self._main_verb(start, end)
        if condition := _TRAILING_CONDITION.search(prose, verb or start + 1, end):
            if condition[0].lower() not in ("where", "unless") and not _EXISTENCE.search(
                prose, start, condition.start()
            ):
                self._mark_assumption(condition.start(), end)
            end = condition.start()
        self._mark(start, end, LogicalRole.CLAIMED)
        negation, existence = NEGATION.search(prose, start, end), _EXISTENCE.search(prose, start, end)
        if existence and not (negation and negation.start() <= existence.end() + 1):
            self._mark(start if existence[0] == "for some" else existence.start(), end, LogicalRole.EXISTS)
            return
        if negation:
            self._mark(negation.start(), end, LogicalRole.DENIED)
        opening = next(
            (formula for formula in self.formulas if 0 < formula.start - start < 4 and formula.relations),
            None,
        )
        is_asserted = opening and not re.match(r"\$+ (?:is|are|has)\b", prose[opening.end :])
        if verb and not existence and not is_asserted:
            self._mark(start, verb, LogicalRole.SUBJECT)
            relative = _RELATIVE.search(prose, start, verb)
            if relative and (nested := _NESTED.search(prose, relative.end(), verb)):
                self._mark(nested.start(), verb, LogicalRole.OTHER)
        if verb and (nested := _NESTED.search(prose, verb, negation.start() if negation else end)):
            self._mark(nested.start(), end, LogicalRole.OTHER)

    def _main_verb(self, start: int, end: int) -> int | None:
        """Return the offset of the first verb that no relative clause accounts for."""
        for count, verb in enumerate(VERB.finditer(self.prose, start, end)):
            if count >= len(_RELATIVE.findall(self.prose, start, verb.start())):
                return verb.start()
        return None


def _blank_formula(match: re.Match[str]) -> str:
    """Blank a formula, but keep a final full stop or comma that was typed inside the dollars."""
    body = match[2].rstrip()
    mark = body[-1] if body[-1:] in (".", ",") and not body.endswith((r"\right.", r"\,")) else ""
    return match[1] + _BLANK * (len(match[2]) - len(mark)) + mark + match[1]
