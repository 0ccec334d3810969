"""Edits from a model.

It writes one span, under a pattern for constrained decoding, and the rest of the theorem is copied. `evolve`
is the baseline, which rewrites the whole theorem freely.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from benchmarks import packaged_yaml
from benchmarks.chat_model import ChatModel
from benchmarks.claims.pairs.drafts import TheoremDraft, check_edit
from benchmarks.claims.pairs.edits import COMMANDS, MALFORMED, EditFault, SpanEdit, is_in_prose
from benchmarks.claims.pairs.rules.signs import in_its_spelling, states_an_equation
from benchmarks.claims.pairs.rules.words import moves_the_wrong_way
from benchmarks.claims.pairs.structure import (
    GREATER,
    GREEK,
    LESS,
    RELATIONS,
    LogicalRole,
    StatementStructure,
    find_formulas,
)
from rewards.extraction import extract_reply
from sampling.records.problem import Message
from sampling.seeds import derive_seed

_ATTEMPTS = 3
_PREDICATE = re.compile(r"\b(?:is|are) (?!not\b|the\b|also\b)([a-z-]{4,})(?=[.,]| (?:over|in|on|and)\b)")

_WORDS = r"[A-Za-z][a-z-]{1,19}(?: [a-z][a-z-]{1,19}){0,2}"
_SIGNS = ("<", ">", r"\leq", r"\geq", "=", r"\neq")
_SET_SIGNS = (r"\subset", r"\supset", r"\in", r"\notin", r"\mid", r"\nmid", "=", r"\neq")
_COMPARISONS = ("at most", "at least", "less than", "more than", "exactly")
_NESTING = 2

_FAILED_REWRITE = re.compile(r"(?i)\b(?:sorry|rewrit\w*|(?:new|false) statement|true theorem)\b")


def open_spans(draft: TheoremDraft) -> list[SpanEdit]:
    """Return the spans that a writer may rewrite: those of the rules' edits, and some that no rule knows.

    A span's text is the rule's suggestion, which only shapes the pattern.
    """
    statement, spans = draft.theorem.statement, {}
    for edit in (*draft.edits, *_further_spans(StatementStructure(statement))):
        old = statement[edit.start : edit.end].rstrip()
        adds_a_property = edit.corruption == "strengthened-conclusion" and old in edit.text
        # Of deletions, only a term's has a substitute.
        if not adds_a_property and (edit.text or re.fullmatch(r"[\w-]+( [\w-]+)?", old)):
            span = replace(edit, end=edit.start + len(old), witness="", likely_false=True)
            spans[span if old.isdigit() else replace(span, text="")] = span
    return list(spans.values())


async def write_span(
    writer: ChatModel, statement: str, span: SpanEdit, rejected: Counter[str]
) -> SpanEdit | None:
    """Have the writer fill a span, and return the edit, or None after three faults.

    The verifier sees the span once it is complete. After a fault, decoding goes back to where that began.
    """
    messages, kept, banned = _messages(statement, span), "", list[str]()
    for attempt in range(_ATTEMPTS):
        if not (pattern := span_pattern(statement, span, kept, banned)):
            break
        reply = await writer.reply(
            messages, attempt, pattern=pattern, max_new_tokens=span.end - span.start + 24
        )
        if reply is None:
            rejected["no reply from the writer"] += 1
            return None
        text = extract_reply(reply.text) or ""
        # An endpoint may have ignored the mask.
        fits = not reply.truncated and text and _matches(pattern, text)
        outcome = check_edit(statement, replace(span, text=text)) if fits else EditFault(MALFORMED)
        if isinstance(outcome, SpanEdit) and moves_the_wrong_way(statement, outcome):
            outcome = EditFault("a term that leaves it true")
        if isinstance(outcome, SpanEdit):
            return outcome
        assert outcome, "a span is `likely_false`, so it needs no counterexample"
        rejected[outcome.kind] += 1
        kept, banned = _balanced_prefix(text, outcome.at), [*banned, text]
    return None


def _matches(pattern: str, text: str) -> bool:
    """Match with no backtracking within a repetition, which could take exponential time on a bad reply."""
    return bool(re.fullmatch(pattern.replace(")+", ")++"), text))


def _further_spans(structure: StatementStructure) -> Iterator[SpanEdit]:
    """Yield any word after "is" or "are", and the last side of each claimed equation or bound."""
    for match in _PREDICATE.finditer(structure.prose):
        if structure.role(match.start(1)) == LogicalRole.CLAIMED:
            yield SpanEdit(*match.span(1), "?", "strengthened-conclusion", "moderate")
        elif structure.role(match.start(1)) == LogicalRole.ASSUMED:
            yield SpanEdit(*match.span(1), "?", "weakened-hypothesis", "moderate")
    for formula in structure.formulas:
        is_a_bound = any(sign.text in LESS | GREATER for sign in formula.relations)
        if states_an_equation(structure, formula) or (
            is_a_bound and structure.role(formula.start) == LogicalRole.CLAIMED
        ):
            start = formula.relations[-1].end
            side = structure.text[start : formula.end]
            if side.strip(" .,0123456789") and not re.search(r"\\(?:quad|text|pmod|end)|&", side):
                start, end = start + len(side) - len(side.lstrip()), start + len(side.rstrip(" .,"))
                yield SpanEdit(start, end, "?", "changed-formula", "moderate")


def _messages(statement: str, span: SpanEdit) -> list[Message]:
    """Return the writer's chat: the instructions, examples of the corruption, and the marked statement."""
    prompts = packaged_yaml("claims/pairs/prompts.yaml")["writer"]
    kind = prompts["corruptions"][span.corruption]
    marked = f"{statement[: span.start]}«{statement[span.start : span.end]}»{statement[span.end :]}"

    def question(theorem: str) -> Message:
        old = theorem.partition("«")[2].partition("»")[0]
        return Message(
            "user", f"{theorem}\n{kind['task']} {prompts['subtlety'][span.subtlety]} Replace «{old}»."
        )

    examples = [
        turn for theorem, new in kind["examples"] for turn in (question(theorem), Message("assistant", new))
    ]
    return [Message("system", prompts["system"]), *examples, question(marked)]


def span_pattern(statement: str, span: SpanEdit, kept: str = "", banned: Collection[str] = ()) -> str | None:
    """Return the regular expression that constrains what a writer puts in a span, or None if nothing may.

    A formula must begin with `kept`. Where the choices can be listed, those that are `banned` are left out.
    """
    old = statement[span.start : span.end]
    is_a_number = old.isascii() and old.isdigit()
    if old.endswith((" most", " least", " than")):
        return _one_of(words for words in _COMPARISONS if words not in (old, *banned))
    if is_in_prose(statement[: span.start]) and not is_a_number:
        if "$" in old or old.count(" ") > 2:
            return rf"(?:[A-Za-z, -]|\${_formula_pattern(statement, RELATIONS)}\$)+"
        return _WORDS
    if is_a_number:
        number, hint = int(old), int(span.text.strip("{}"))
        others = {*range(number - 9, number + 10), number * 2, number // 2}
        # The rule's suggestion shows which way may be false, and whether 0 or 1 would look odd.
        same_way = (new for new in others if (new - number) * (hint - number) > 0 and new >= min(hint, 2))
        return _one_of(new for new in map(str, sorted(same_way)) if new not in banned)
    if old in RELATIONS:
        if span.corruption == "weakened-hypothesis":
            return _one_of(sign for sign in (span.text, r"\neq") if sign not in banned)
        signs = _SIGNS if old in LESS | GREATER | {"="} else _SET_SIGNS
        spelt = (in_its_spelling(sign, statement) for sign in signs)
        return _one_of(sign for sign in spelt if sign not in (old, *banned))
    return _literal(kept) + _formula_pattern(statement, ())


def _balanced_prefix(text: str, at: int) -> str:
    """Return the longest start of a formula, up to offset `at`, that leaves no bracket open."""
    depth, end = 0, 0
    for length, character in enumerate(text[:at], start=1):
        depth += (character in "({") - (character in ")}")
        end = end if depth else length
    return text[:end]


def _formula_pattern(statement: str, relations: Collection[str]) -> str:
    """Return a pattern for LaTeX with balanced brackets, and only common or already used commands."""
    used = {
        token.text
        for formula in find_formulas(statement)
        for token in formula.tokens
        if token.text[0] == "\\"
    }
    commands = ((COMMANDS | GREEK | used) - RELATIONS - {r"\left", r"\right"}) | set(relations)
    atom = flat = rf"[A-Za-z0-9 +/|!,.^_'\[\]-]|{_one_of(sorted(commands))}"
    for _ in range(_NESTING):
        atom = rf"{flat}|\((?:{atom})+\)|\{{(?:{atom})+\}}"
    return f"(?:{atom})+"


def _one_of(texts: Iterable[str]) -> str | None:
    choices = "|".join(map(_literal, texts))
    return f"(?:{choices})" if choices else None


def _literal(text: str) -> str:
    """Escape text for a pattern. `re.escape` would also escape spaces, which the engines refuse."""
    return re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", text)


async def evolve(writer: ChatModel, statement: str, attempt: int, rejected: Counter[str]) -> str | None:
    """Return a twin by the Evol-Instruct baseline: two rewrites of the whole theorem, with no verifier.

    As in that method, a rewrite that is empty, unchanged or echoes the request is thrown away. If the first
    one is, the result is None.
    """
    prompts, text = packaged_yaml("claims/pairs/prompts.yaml")["evol"], statement
    for stage in ("first", "second"):
        way = prompts["ways"][derive_seed(writer.seed, attempt, stage, statement) % len(prompts["ways"])]
        reply = await writer.reply([Message("user", prompts[stage].format(way=way, statement=text))], attempt)
        new = " ".join((extract_reply(reply.text) or "").split()) if reply and not reply.truncated else ""
        if not new or new in (statement, text) or _FAILED_REWRITE.search(new):
            rejected["failed rewrite"] += 1
            break
        text = new
    return None if text == statement else text
