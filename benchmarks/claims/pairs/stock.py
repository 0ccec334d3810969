"""The drafts of a job, kept on disk so that memory does not grow with the number of theorems."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from typing import Any

from benchmarks.claims.pairs.drafts import Draft
from sampling.seeds import derive_seed


class Stock:
    """Drafts come out shuffled by the seed, so that the first of them are a fair sample of all."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._table = sqlite3.connect("")  # a temporary file, which goes when it is closed
        self._table.execute("CREATE TABLE drafts (key INTEGER PRIMARY KEY, draft TEXT)")

    def add(self, draft: Mapping[str, Any]) -> bool:
        """False where its statement is there already."""
        row = self._key(draft["theorem"]["statement"]), json.dumps(draft)
        return bool(self._table.execute("INSERT OR IGNORE INTO drafts VALUES (?, ?)", row).rowcount)

    def __contains__(self, statement: object) -> bool:
        return bool(
            self._table.execute("SELECT 1 FROM drafts WHERE key = ?", [self._key(str(statement))]).fetchone()
        )

    def __iter__(self) -> Iterator[Draft]:
        rows = self._table.execute("SELECT draft FROM drafts ORDER BY key")
        return (Draft.from_dict(json.loads(draft)) for [draft] in rows)

    def close(self) -> None:
        self._table.close()

    def _key(self, statement: str) -> int:
        return derive_seed(self._seed, "".join(statement.split()))
