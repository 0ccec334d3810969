"""Turning an exercise into the claim that it asks one to prove. Formulas are masked throughout."""

import re

from benchmarks.claims.theorems.sentences import FORMULA, capitalised, sentences
from benchmarks.claims.theorems.theorem import LeftOut

_TASK = "a task or a question"
_MANNER = r"(?:,? (?:also|further|directly|carefully|in detail|(?:by|using|from|without) [^,.]{1,60}?),?)?"
_PROVE = re.compile(
    r"\b(?:prove|show|verify|deduce|conclude|demonstrate|establish|check)(?P<open> or (?:disprove|refute))?\b"
    rf"(?:{_MANNER} (?P<that>that\b[:,]?)"
    r"| [^.]{1,60}?(?P<namely>, (?:namely|that is|i\.e\.),?(?: that)?|: that)"
    r"|(?P<colon>(?: the following(?: \w+)?)?[:.])"
    rf"|(?P<named> the (?:following )?(?:identity|inequality|formula|equality)(?= {FORMULA})))? ?",
    re.IGNORECASE,
)
_ASKS = re.compile(
    r"(?:true or false[:?.]|is (?:it true that|the following \w+ true(?: or false)?[:?.])"
    r"|(?:decide|determine) whether the following \w+ is true or false[:.]) ?",
    re.IGNORECASE,
)
_IMPERATIVE = (
    r"(?:find|give|compute|calculate|determine|evaluate|describe|construct|exhibit|solve|classify|explain"
    r"|list|state|decide|discuss|simplify|express|derive|formulate|investigate|disprove|sketch|what|how many)\b"
)
_COMMANDS = re.compile(
    rf"{_IMPERATIVE}|.*?(?:,|\band|\bthen|{FORMULA}|\(\w\)) (?!what|state|list){_IMPERATIVE}", re.I
)
_HYPOTHESIS = re.compile(r"(?:Let|Suppose|Assume|Define|Consider|Put|Set|Fix|Take|Denote|Write)\b")
_LINK = re.compile(
    r"(?:\(\w+\) )?(?:(?:More \w+|In \w+|Hence|Thus|Then|Also|Moreover|Further(?:more)?|Conversely|Now),?)?"
)
_METHOD = re.compile(r"(?:Use|Apply) .* to|(?:Using|By|Without) [^,]*,?")
_ADVICE = re.compile(
    r" ?[(\[](?:Hint|[Dd]o not assume|[Dd]on't assume|You may use)\b(?:[^()\[\]]|\([^()]*\))*[)\]]"
    r"| (?:Hint\b|Answer (?:with )?True or False).*"
)
_AND_THAT = re.compile(
    rf"\b(and|but)(?: (?:hence|then|also))?(?: (?:prove|show|deduce|conclude))? that (?={FORMULA}"
    r"|(?:the|an?|its?|if|there|every|each|any|all|no|for|this|these|moreover|in|they)\b)"
)
_VERB = re.compile(rf"{FORMULA}|[=<>]|\b(?:is|are|has|have|exists?|can|cannot|must|converges|divides)\b")


def as_claim(words: str, known_true: bool) -> str:
    """ "Prove or disprove" makes a claim only where the table says that it is true."""
    words = _ADVICE.sub("", words)
    if known_true and (asks := _ASKS.match(words)):
        words = capitalised(words[asks.end() :].rstrip("?"))
    done: list[str] = []
    claimed = None  # where the first claim is
    for sentence in sentences(words):
        if sentence.endswith("?") or _COMMANDS.match(sentence):
            raise LeftOut(_TASK)
        if rewritten := _rewritten(sentence, bool(done and _HYPOTHESIS.match(done[-1])), known_true):
            claimed = len(done) if claimed is None else claimed
        done += [sentence] if rewritten is None else rewritten
    if claimed is not None and done[-1].startswith(("Assume", "Suppose")):  # an afterthought
        done.insert(claimed, done.pop())
    return " ".join(done)


def _rewritten(sentence: str, after_hypothesis: bool, known_true: bool) -> list[str] | None:
    """The sentences that say what this one asks for, or None if it asks for nothing."""
    match = _PROVE.search(sentence)
    if not match:
        return None
    head, claim = sentence[: match.start()].strip(), sentence[match.end() :]
    if _METHOD.fullmatch(head):
        head = ""
    explicit = match["that"] or match["namely"] or match["colon"] or match["named"]
    if re.search(r"\b(?:we|one|can|may|to|will|they|which|not|results?)$", head, re.IGNORECASE):
        return None
    if head and not explicit and not re.search(rf"(?:[,;)]|\band|\bthen|{FORMULA})$", head):
        return None
    if match["open"] and not known_true:
        raise LeftOut("not proved")
    if not explicit and (
        not _VERB.search(claim) or re.match(r"(?:how|why|by|the \w+ of|[A-Z]\w+'s)\b", claim)
    ):
        raise LeftOut(_TASK)
    if not claim:
        return []
    claim = _AND_THAT.sub(r"\1 ", claim)
    claim = re.sub(rf"^(for (?:all|every|each|any) {FORMULA}),? that ", r"\1, ", claim)
    claim, *setting = re.split(r",? and (?=let\b)", claim, maxsplit=1)
    claim += "." * bool(setting)
    return [*_joined(head, claim, after_hypothesis), *map(capitalised, setting)]


def _joined(head: str, claim: str, after_hypothesis: bool) -> list[str]:
    conditional = claim.lower().startswith("if ")
    if not head:
        follows = after_hypothesis and not conditional and not re.match(r"[A-Z][a-z]* |\(", claim)
        return [f"Then {claim}" if follows else capitalised(claim)]
    if _LINK.fullmatch(head):
        return [f"{head} {capitalised(claim) if head.endswith(')') else claim}"]
    head = re.sub(r"[,;:]?(?: and)?(?: then)?$", "", head, count=1)
    if head.startswith("If ") and conditional:
        head = "Suppose that " + head[3:].replace(" and if ", " and ")
    if _HYPOTHESIS.match(head):
        return [f"{head}.", *_joined("", claim, after_hypothesis=True)]
    if re.search(r"^If |, if ", head):
        return [f"{head}, then {claim}"]
    if re.match(r"(?:For|Given|In|When|Whenever|With|Assuming|Under|Since|Over|On)\b", head):
        return [f"{head}, {claim}"]
    return [f"{head}.", *_joined("", claim, after_hypothesis=True)]
