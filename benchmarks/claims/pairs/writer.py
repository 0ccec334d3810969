"""Edits from a model, which writes one span under a mask. The rest of the theorem is copied."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.asking import Model
from benchmarks.claims.pairs.anatomy import Anatomy, Role
from benchmarks.claims.pairs.drafts import Draft, vetted
from benchmarks.claims.pairs.edits import Edit
from benchmarks.claims.pairs.formulas import GREATER, LESS
from benchmarks.claims.pairs.masks import mask, whole_part
from benchmarks.claims.pairs.rules.signs import states_an_equation
from benchmarks.claims.pairs.rules.words import moves_the_wrong_way
from benchmarks.claims.pairs.verifier import MALFORMED, Fault
from benchmarks.packaged import packaged
from rewards.boxed import extract_reply
from sampling.records.problem import Message

_ATTEMPTS = 3
_PREDICATE = re.compile(r"\b(?:is|are) (?!not\b|the\b|also\b)([a-z-]{4,})(?=[.,]| (?:over|in|on|and)\b)")


def open_spans(draft: Draft) -> list[Edit]:
    """Wherever a rule would replace something, and further places that a model may know what to do with.

    A span's text is a rule's own suggestion, which only shapes the mask.
    """
    statement, spans = draft.theorem.statement, {}
    for edit in (*draft.edits, *_further(Anatomy(statement))):
        old = statement[edit.start : edit.end].rstrip()
        adds_a_property = edit.corruption == "strengthened-conclusion" and old in edit.text
        # Of deletions, only a term's has a substitute.
        if not adds_a_property and (edit.text or re.fullmatch(r"[\w-]+( [\w-]+)?", old)):
            span = replace(edit, end=edit.start + len(old), witness="", likely=True)
            spans[span if old.isdigit() else replace(span, text="")] = span
    return list(spans.values())


async def write_span(writer: Model, statement: str, span: Edit, rejected: Counter[str]) -> Edit | None:
    """The verifier sees the span once it closes. From a fault, decoding goes back to where that began."""
    messages, kept, banned = _messages(statement, span), "", list[str]()
    for attempt in range(_ATTEMPTS):
        if not (pattern := mask(statement, span, kept, banned)):
            break
        reply = await writer.reply(
            messages, attempt, pattern=pattern, max_new_tokens=span.end - span.start + 24
        )
        if reply is None:
            rejected["no reply from the writer"] += 1
            return None
        text = extract_reply(reply.text) or ""
        # An endpoint may have ignored the mask.
        fits = not reply.truncated and text and _fits(pattern, text)
        outcome = vetted(statement, replace(span, text=text)) if fits else Fault(MALFORMED)
        if isinstance(outcome, Edit) and moves_the_wrong_way(statement, outcome):
            outcome = Fault("a term that leaves it true")
        if isinstance(outcome, Edit):
            return outcome
        assert outcome, "a span is `likely`, so it needs no counterexample"
        rejected[outcome.kind] += 1
        kept, banned = whole_part(text, outcome.at), [*banned, text]
    return None


def _fits(pattern: str, text: str) -> bool:
    """With no backtracking within a repetition, which could take exponential time on a bad reply."""
    return bool(re.fullmatch(pattern.replace(")+", ")++"), text))


def _further(anatomy: Anatomy) -> Iterator[Edit]:
    for match in _PREDICATE.finditer(anatomy.prose):
        if anatomy.role(match.start(1)) == Role.CLAIMED:
            yield Edit(*match.span(1), "?", "strengthened-conclusion", "moderate")
        elif anatomy.role(match.start(1)) == Role.ASSUMED:
            yield Edit(*match.span(1), "?", "weakened-hypothesis", "moderate")
    for formula in anatomy.formulas:
        is_a_bound = any(own.text in LESS | GREATER for own in formula.relations)
        if states_an_equation(anatomy, formula) or (
            is_a_bound and anatomy.role(formula.start) == Role.CLAIMED
        ):
            start = formula.relations[-1].end
            side = anatomy.text[start : formula.end]
            if side.strip(" .,0123456789") and not re.search(r"\\(?:quad|text|pmod|end)|&", side):
                start, end = start + len(side) - len(side.lstrip()), start + len(side.rstrip(" .,"))
                yield Edit(start, end, "?", "changed-formula", "moderate")


def _messages(statement: str, span: Edit) -> list[Message]:
    told = packaged("claims/pairs/prompts.yaml")["writer"]
    kind = told["corruptions"][span.corruption]
    marked = f"{statement[: span.start]}«{statement[span.start : span.end]}»{statement[span.end :]}"

    def question(theorem: str) -> Message:
        old = theorem.partition("«")[2].partition("»")[0]
        return Message(
            "user", f"{theorem}\n{kind['task']} {told['subtlety'][span.subtlety]} Replace «{old}»."
        )

    examples = [
        turn for theorem, new in kind["examples"] for turn in (question(theorem), Message("assistant", new))
    ]
    return [Message("system", told["system"]), *examples, question(marked)]
