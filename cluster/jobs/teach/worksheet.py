"""A lesson's facts and questions as files that a user edits, with a record of which parts are still ours.

What a user has changed, added or deleted is never written over.
"""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.data.rows import Row, iter_rows
from benchmarks.facts.fact import HELD_OUT, QUOTAS, Fact, Question, gist, key_of
from benchmarks.facts.setting import Setting
from benchmarks.facts.table import FIELDS, cell, read_facts
from benchmarks.facts.writing import Order
from cluster.jobs.inputs import content_digest
from rewards.text import contains_words, folded
from sampling.records.errors import UsageError
from sampling.routing.terms import stems
from sampling.run.files import write_whole

Line = dict[str, Any]

_COLUMNS = (("subject",), ("attribute",), ("kind",), ("prompt", "question"), ("gold", "answer"))


class Worksheet:
    def __init__(self, folder: Path) -> None:
        self.facts_file, self.questions_file = folder / "facts.jsonl", folder / "questions.jsonl"
        self._record_file = folder / ".written.json"
        self._record: Line = json.loads(self._record_file.read_bytes()) if self._record_file.exists() else {}

    def needs_facts(self, source: str, digest: str) -> bool:
        """Whether they are to be taken from the source, whose contents have this digest."""
        if not self.facts_file.exists():
            return True
        if self._record.get("source", digest) == digest or Path(source) == self.facts_file.resolve():
            return False
        if self._record["facts"] != content_digest(self.facts_file.read_bytes().hex()):
            raise UsageError(
                f"{source} has changed, and {self.facts_file} has your edits. Move that file away to read "
                "the source again, or give it as the lesson's facts. Nothing has been changed."
            )
        return True

    def write_facts(self, facts: Iterable[Fact], digest: str) -> None:
        rows = ({name: getattr(fact, name) for name in (*FIELDS, "passage")} for fact in dict.fromkeys(facts))
        write_whole(self.facts_file, text := _json_lines(rows))
        self._note(source=digest, facts=content_digest(text.hex()))

    def facts(self) -> list[Fact]:
        return read_facts(str(self.facts_file))

    def questions(self, facts: Sequence[Fact], setting: Setting) -> "Questions":
        if not self.questions_file.exists():
            return Questions(str(self.questions_file), facts, setting, [], {}, {})
        written, values = self._record.get("questions", {}), self._record.get("values", {})
        return Questions(
            str(self.questions_file), facts, setting, iter_rows(self.questions_file), written, values
        )

    def write_questions(self, questions: "Questions") -> None:
        if lines := questions.lines():
            write_whole(self.questions_file, _json_lines(lines))
            self._note(questions=questions.written, values=questions.values)

    def _note(self, **changes: object) -> None:
        self._record |= changes
        write_whole(self._record_file, json.dumps(self._record).encode())


class Questions:
    """A file's questions, without those of ours whose facts, or their setting, have changed since.

    `written` has, by its digest, the fact and the kind of each question of ours, even if it has been deleted.
    """

    def __init__(
        self,
        file: str,
        facts: Sequence[Fact],
        setting: Setting,
        rows: Iterable[Row],
        written: Mapping[str, list[str]],
        values: Mapping[str, str],
    ) -> None:
        self._file, self._facts = file, {fact.key: fact for fact in facts}
        self._digests = {
            own: _digest(
                own.key, own.value, own.passage, *filter(None, (setting.name_for(own), setting.heading(own)))
            )
            for own in facts
        }
        self.values = {fact.key: fact.value for fact in facts}
        outdated = [value for key, value in values.items() if self.values.get(key) != value]
        subjects = {key.partition(" | ")[0] for key in self.values}
        outdated += {key.partition(" | ")[0] for key in values} - subjects
        current = set(self._digests.values())
        self.written = {digest: own for digest, own in written.items() if own[0] in current}
        self.kept: list[tuple[Question, Line]] = []
        self.has_changed = False
        asked: dict[str, tuple[Fact, str]] = {}
        for row in rows:
            cells = [cell(row, file, *names) for names in _COLUMNS]
            _, _, kind, prompt, _ = cells
            is_outdated = kind == "linked" and any(contains_words(prompt, value) for value in outdated)
            if (digest := _digest(*cells)) in written and (is_outdated or digest not in self.written):
                self.written.pop(digest, None)
                self.has_changed = True
                continue
            question = self._question(row.place, *cells)
            rival, place = asked.setdefault(gist(prompt), (question.fact, row.place))
            if folded(rival.value) != folded(question.fact.value):
                raise UsageError(
                    f"{file}, {row.place}: {place} gives this question another answer. Reword one."
                )
            self.kept.append((question, row.values))

    def orders(self, quotas: Mapping[str, int]) -> list[Order]:
        """A question that was deleted is not replaced."""
        here = Counter((self._digests[own.fact], own.kind) for own, _ in self.kept)
        had = here | Counter((fact, kind) for fact, kind in self.written.values())
        return [
            Order(fact, kind, quota - had[digest, kind])
            for fact, digest in self._digests.items()
            for kind, quota in quotas.items()
            if had[digest, kind] < quota
        ]

    def add(self, questions: Iterable[Question]) -> None:
        for own in questions:
            cells = own.fact.subject, own.fact.attribute, own.kind, own.prompt, own.fact.value
            self.kept.append((own, {names[0]: text for names, text in zip(_COLUMNS, cells, strict=True)}))
            self.written[_digest(*cells)] = [self._digests[own.fact], own.kind]
            self.has_changed = True

    def lines(self) -> list[Line]:
        places = {key: place for place, key in enumerate(self._facts)}
        return [line for _, line in sorted(self.kept, key=lambda own: places[own[0].fact.key])]

    def _question(
        self, place: str, subject: str, attribute: str, kind: str, prompt: str, gold: str
    ) -> Question:
        def fault(text: str) -> UsageError:
            return UsageError(f"{self._file}, {place}: {text}")

        if subject or attribute:
            fact = self._facts.get(key_of(subject, attribute))
        else:
            having = (own for own in self._facts.values() if folded(own.value) == folded(gold))
            fact = max(having, key=lambda own: len({*stems(prompt)} & {*stems(str(own))}), default=None)
        if not prompt:
            raise fault("the prompt is missing. Write one, or remove the line.")
        if fact is None:
            what = "its subject and attribute" if subject or attribute else f"the value {gold!r}"
            raise fault(f"no fact has {what}. Add one to facts.jsonl, or remove the line.")
        if gold and folded(gold) != folded(fact.value):
            raise fault(
                f"this gives one fact two values. Its gold is {gold!r}, and in facts.jsonl {fact} is "
                f"{fact.value!r}. Make them agree, or drop the gold."
            )
        if kind and kind not in (*QUOTAS, HELD_OUT):
            raise fault(f"there is no kind {kind!r}. Choose from {', '.join(QUOTAS)} and {HELD_OUT}.")
        return Question(fact, kind or "direct", prompt)


def _digest(*texts: str) -> str:
    return content_digest(texts)[:16]


def _json_lines(lines: Iterable[Line]) -> bytes:
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines).encode(errors="replace")
