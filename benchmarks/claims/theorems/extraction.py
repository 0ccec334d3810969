"""The theorems of one source."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.claims.theorems.scanning import Scan
from benchmarks.claims.theorems.source import Entry, Source
from benchmarks.claims.theorems.statements import statement_of, title_of
from benchmarks.claims.theorems.theorem import Extracted, LeftOut, Skipped, Theorem


def theorems_in(source: Source) -> Extracted | Skipped:
    """A paper is skipped if it has no theorems, or if none of them parses."""
    theorems: dict[str, Theorem] = {}
    left_out: Counter[str] = Counter()
    ids: Counter[str] = Counter()
    for result in (*_of_documents(source), *map(_of_entry, source.entries)):
        if isinstance(result, str):
            left_out[result] += 1
        elif result.statement in theorems:
            left_out["repeated"] += 1
        else:
            name = result.id
            while ids[name]:
                ids[result.id] += 1
                name = f"{result.id}-{ids[result.id]}"
            ids[name] = 1
            theorems[result.statement] = replace(result, id=name)
    if source.documents and not theorems:
        if any("\0" in document for document in source.documents):
            return Skipped(source.name, "It is not UTF-8 text. Give the LaTeX source, saved as UTF-8.")
        if not left_out:
            return Skipped(source.name, "It has no theorem, lemma, proposition or corollary environment.")
        if set(left_out) == {"does not parse"}:
            return Skipped(source.name, "None of its theorems parses. Close each brace, $ and environment.")
    return Extracted(list(theorems.values()), dict(left_out))


def _of_documents(source: Source) -> Iterator[Theorem | str]:
    scans = [Scan(document) for document in source.documents]
    title = next(filter(None, (title_of(scan.title) for scan in scans)), None)
    for found in (found for scan in scans for found in scan.found):
        try:
            yield found.reason or Theorem(
                found.id, statement_of(found.body), source.paper, source.arxiv_id, title
            )
        except LeftOut as reason:
            yield str(reason)


def _of_entry(entry: Entry) -> Theorem | str:
    if entry.true is False:
        return "not labelled true"
    try:
        statement = statement_of(entry.theorem.statement, plain=True, known_true=bool(entry.true))
    except LeftOut as reason:
        return str(reason)
    return replace(entry.theorem, statement=statement)
