"""Which judge marked some samples. It is part of their `settings`, so two judges' are never averaged."""

import re
from dataclasses import dataclass
from typing import Self

_LABEL = re.compile(r"\bjudge=(.*)@([0-9a-f]+)( unofficial)?$")


@dataclass(frozen=True)
class JudgeLabel:
    """`digest` covers the model, its prompt and its sampling. An `official` prompt is the user's."""

    name: str
    digest: str | None
    official: bool

    @classmethod
    def of(cls, settings: str | None) -> Self:
        found = _LABEL.search(settings or "")
        return cls(found[1], found[2], not found[3]) if found else cls("an unnamed judge", None, False)

    def added_to(self, settings: str) -> str:
        return f"{settings} judge={self.name}@{self.digest}{' unofficial' * (not self.official)}"
