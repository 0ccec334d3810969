"""The built-in skills, each with its training examples and its *panel*: a fixed set of held-out problems."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from benchmarks.skills.procedures import BRACKEN, JUNIPER, MERIDIAN, ORIEL, SABLE, TESSEL, Procedure
from benchmarks.skills.published import ADYGHE, COGS, PCFG, SCAN, Cases, PublishedSkill
from sampling.records.errors import UsageError
from sampling.records.problem import Problem
from sampling.seeds import derive_seed

PANEL_ROWS = 225
MAX_GENERATED = 100_000


@dataclass(frozen=True)
class Skill:
    """A built-in skill. `updates` is the number of examples in a full lesson, if the files hold that many."""

    name: str
    updates: int
    source: Procedure | PublishedSkill

    @property
    def public(self) -> bool:
        """Whether the skill is a public data set that is read from files, and not generated."""
        return isinstance(self.source, PublishedSkill)

    @property
    def grader(self) -> str:
        """The name of the grader for this skill's replies."""
        return "exact" if self.public else "json"


SKILLS: Mapping[str, Skill] = {
    skill.name: skill
    for skill in (
        Skill("scan", 9850, SCAN),
        Skill("meridian", 3557, MERIDIAN),
        Skill("adyghe", 3600, ADYGHE),
        Skill("oriel", 3568, ORIEL),
        Skill("cogs", 21309, COGS),
        Skill("sable", 3911, SABLE),
        Skill("pcfg", 7871, PCFG),
        Skill("tessel", 2835, TESSEL),
        Skill("juniper", 3025, JUNIPER),
        Skill("bracken", 3756, BRACKEN),
    )
}


def examples(name: str, rows: int | None = None, seed: int = 0, folder: Path | None = None) -> list[Problem]:
    """Return a skill's first `rows` training examples, in an order that the seed fixes.

    No prompt occurs twice, or in the panel. A public skill's files are read from `folder`, or else
    downloaded. A generated skill ignores `folder`.
    """
    skill = _skill(name)
    cases: Iterable[tuple[str, str]]
    if isinstance(skill.source, PublishedSkill):
        training, held_out = _published_split(skill.source, folder)
        texts = sorted(training.keys() - held_out.keys(), key=lambda text: derive_seed(name, seed, text))
        if not texts:
            raise skill.source.upstream.failure(f"The files of {name} have no rows to train on.")
        cases, most = ((text, training[text]) for text in texts), len(texts)
    else:
        held_out = _generated_panel(name, skill.source)
        drawn = skill.source.cases(derive_seed(name, seed))
        cases, most = (case for case in drawn if case[0] not in held_out), MAX_GENERATED
    if rows is not None and not 1 <= rows <= most:
        raise UsageError(f"The skill {name} has {most:,} examples. Ask for 1 to {most:,}, not {rows:,}.")
    return _problems(skill, islice(cases, rows or skill.updates))


def panel(name: str, folder: Path | None = None) -> list[Problem]:
    """Return the skill's `PANEL_ROWS` held-out problems, which are always the same."""
    skill = _skill(name)
    if isinstance(skill.source, PublishedSkill):
        return _problems(skill, _published_split(skill.source, folder)[1].items())
    return _problems(skill, _generated_panel(name, skill.source).items())


def _skill(name: str) -> Skill:
    if name not in SKILLS:
        raise UsageError(f"There is no built-in skill {name!r}. Choose from {', '.join(SKILLS)}.")
    return SKILLS[name]


def _generated_panel(name: str, procedure: Procedure) -> Cases:
    return dict(islice(procedure.cases(derive_seed(name, "panel")), PANEL_ROWS))


def _published_split(published: PublishedSkill, folder: Path | None) -> tuple[Cases, Cases]:
    """Return the training cases and the panel, chosen by hash so that the order of lines has no say."""
    name = published.upstream.skill
    training, candidates = published.read(folder)
    if len(candidates) < PANEL_ROWS:
        raise published.upstream.failure(
            f"The files of {name} have {len(candidates)} rows for a panel of {PANEL_ROWS}."
        )
    chosen = sorted(candidates, key=lambda text: derive_seed(name, "panel", text))[:PANEL_ROWS]
    return training, {text: candidates[text] for text in chosen}


def _problems(skill: Skill, cases: Iterable[tuple[str, str]]) -> list[Problem]:
    named = ((f"{skill.name}-{derive_seed(text):016x}", text, gold) for text, gold in cases)
    return [Problem(id_, skill.source.prompt(text), gold, skill.grader, id_) for id_, text, gold in named]
