"""Turning an exercise into the claim that it asks one to prove. Formulas are masked throughout."""

import re

from benchmarks.claims.theorems.prose import FORMULA, capitalised, split_sentences
from benchmarks.claims.theorems.types import UnusableStatementError

_TASK = "a task or a question"
_MANNER = r"(?:,? (?:also|further|directly|carefully|in detail|(?:by|using|from|without) [^,.]{1,60}?),?)?"
_PROVE = re.compile(
    r"\b(?P<verb>prove|show|verify|deduce|conclude|demonstrate|establish|check)"
    r"(?P<open> or (?:disprove|refute|(?:give|find) a counterexample))?\b"
    rf"(?P<explicit>{_MANNER} that\b(?: then\b)?[:,]?"
    r"| [^.]{1,60}?(?:, (?:namely|that is|i\.e\.),?(?: that)?|: that)"
    r"|(?: the following(?: \w+)?)?[:.]"
    rf"| the (?:following )?(?:identity|inequality|formula|equality)(?= {FORMULA}))? ?",
    re.IGNORECASE,
)
_ASKS = re.compile(
    r"(?:true or false[:?.]|is (?:it true that|the following \w+ true(?: or false)?[:?.])"
    r"|(?:decide|determine) (?:whether|if) the following \w+ is true(?: or false)?[:.])(.*?)\??$",
    re.IGNORECASE,
)
_VERBS = (
    "find|compute|calculate|determine|evaluate|describe|exhibit|solve|classify|explain|decide"
    f"|give(?! {FORMULA} the)|(?:list|state) (?:all|the|and)"
)
_COMMAND = re.compile(
    rf"(?:\(\w+\) )?(?:{_VERBS}|construct|discuss|simplify|derive|formulate|disprove|what|how)\b",
    re.IGNORECASE,
)
_LATER_COMMAND = re.compile(rf"(?:,|\(\w\)) (?:{_VERBS})\b|(?:\band|\bthen|{FORMULA}) (?:find|compute)\b")
_HYPOTHESIS = r"(?:Let|Suppose|Assume|Define|Consider|Put|Set|Fix|Take|Denote|Write)\b"
_SETS_THE_SCENE = re.compile(rf"{_HYPOTHESIS}|.*, (?:let|define|put)\b|(?:If|Given) (?!.*(?:, |\bthen\b))")
_QUALIFIER = r"(?:For|Given|In|When|Whenever|With|Assuming|Under|Since|Over|On)\b"
_LINK = re.compile(r"(?:More \w+|In \w+|Hence|Thus|Then|Also|Moreover|Further(?:more)?|Conversely|Now),?")
_METHOD = re.compile(r"(?:Use|Apply) .* to|(?:Using|By|Without) [^,]*,?")
# What comes before a verb that is an imperative. Otherwise it is "we show", or "a TV show".
_LEADS_UP = re.compile(
    rf"(?:[,;:.)]|\band|\bthen|{FORMULA})$|^(?:{_LINK.pattern})$"
    rf"|^(?:If\b|{_QUALIFIER}|{_HYPOTHESIS}).*(?<!\bwe)(?<!\bcan)(?<!\bto)(?<!\bmay)$"
)
_ADVICE = re.compile(
    r" ?[(\[](?:Hint|[Dd]o not assume|[Dd]on.t assume|You may use)\b(?:[^()\[\]]|\([^()]*\))*[)\]]"
    r"| (?:Hint\b|Answer (?:with )?True or False|Justify your).*"
)
_PROVE_TOO = re.compile(
    r"(\band|;|\(\w+\))(?: hence| then| also| use [^.]{1,40}? to)? (?:prove|show|deduce|conclude) that ", re.I
)
_AND_THAT = re.compile(
    rf"\b(and|but) that (?={FORMULA}"
    r"|(?:the|an?|its?|if|there|every|each|any|all|no|for|this|these|moreover|in|they)\b)"
)
_STILL_ASKS = re.compile(r"(?<!\bwe )(?<!\bcan )(?<!\bmay )\b(?:prove|show) that\b", re.IGNORECASE)
# Tells "Prove $G$ is abelian" from "Prove the converse".
_CLAUSE = re.compile(
    rf"{FORMULA}|(?:if|there|for|every)\b|(?!how\b|why\b|by\b).*(?:[=<>]|\b(?:is|are|has|have|converges)\b)"
)


def as_claim(words: str, exercise: bool, known_true: bool) -> str:
    """Rewrite "Prove that …" and the like as the claim itself. Any other task is left out.

    "Prove or disprove" makes a claim only if it is `known_true`. In a paper, which is no `exercise`, a verb
    in mid-sentence is no command, as in "the maps $f_i$ determine".
    """
    kept: list[str] = []
    first_claim = None  # its index in `kept`
    for sentence in split_sentences(_ADVICE.sub("", words)):
        if asks := _ASKS.match(sentence):
            if not known_true:
                raise UnusableStatementError("not proved")
            sentence = f"Prove that{asks[1]}" if asks[1] else ""
        if "?" in sentence or _COMMAND.match(sentence) or (exercise and _LATER_COMMAND.search(sentence)):
            if first_claim is None:
                raise UnusableStatementError(_TASK)
            break  # what was to be proved stands without the further task
        rewritten = _as_statements(sentence, kept[-1] if kept else "", exercise, known_true)
        if rewritten and first_claim is None:
            first_claim = len(kept)
        kept += filter(None, [sentence] if rewritten is None else rewritten)
    if first_claim is not None and kept[-1].startswith(("Assume", "Suppose")):  # an afterthought
        kept.insert(first_claim, kept.pop())
    if exercise and any(map(_STILL_ASKS.search, kept)):
        raise UnusableStatementError(_TASK)
    return " ".join(kept)


def _as_statements(sentence: str, previous: str, exercise: bool, known_true: bool) -> list[str] | None:
    """Return the sentences that state what this one asks to prove, or None if it asks for nothing."""
    match = _PROVE.search(sentence)
    if not match:
        return None
    head, claim = sentence[: match.start()].strip(), sentence[match.end() :]
    if _METHOD.fullmatch(head):
        head = ""
    sure = match["explicit"] or (match["verb"].lower() in ("prove", "show") and exercise)
    if head and not (sure and (_LEADS_UP.search(head) if exercise else head.endswith(","))):
        return None
    if match["open"] and not known_true:
        raise UnusableStatementError("not proved")
    if not match["explicit"] and not _CLAUSE.match(claim):
        raise UnusableStatementError(_TASK)
    if not claim:
        return [f"{head.rstrip(',')}."] if head else []
    claim = _AND_THAT.sub(r"\1 ", _PROVE_TOO.sub(r"\1 ", claim))
    claim = re.sub(rf"^(for (?:all|every|each|any) {FORMULA}),? that ", r"\1, ", claim)
    claim, *setting = re.split(r",? and (?=let\b)", claim, maxsplit=1)
    if setting:
        claim += "."
    return [*_join_to_head(previous, head, claim), *map(capitalised, setting)]


def _join_to_head(previous: str, head: str, claim: str) -> list[str]:
    """Return the claim with the words that stood before "prove", as one sentence or two."""
    conditional = claim.lower().startswith("if ")
    if not head:
        # A sentence that starts with a formula would seem to go on from the last one.
        follows = _SETS_THE_SCENE.match(previous) or (previous and re.match(FORMULA, claim))
        plain = conditional or not follows or re.match(r"[A-Z][a-z]* |\(", claim)
        return [capitalised(claim) if plain else f"Then {claim}"]
    if re.search(r"(?:^|: )\(\w{1,3}\)$", head):
        return [f"{head} {capitalised(claim)}"]
    if _LINK.fullmatch(head):
        return [f"{head} {claim}"]
    head = re.sub(r"[,;:.]?(?: and)?(?: then)?$", "", head, count=1)
    if head.startswith("If ") and conditional:
        return _two_sentences("Suppose that " + head[3:].replace(" and if ", " and "), claim)
    if re.search(r"^If |, if (?!.*\bthen\b)", head):
        return [f"{head}, then {claim}"]
    if re.match(_QUALIFIER, head) and not re.search(r"\b(?:let|define|put)\b", head):
        return [f"{head}, {claim}"]
    return _two_sentences(head, claim)


def _two_sentences(head: str, claim: str) -> list[str]:
    return [f"{head}.", *_join_to_head("Let", "", claim)]
