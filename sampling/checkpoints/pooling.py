"""Several SOURCEs, as rivals or as one pool."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path

from sampling.checkpoints.bases import on_one_base
from sampling.checkpoints.saved import Source
from sampling.records.errors import UsageError

_STEP_NUMBER = re.compile(r"(step|checkpoint|ckpt|epoch|iter(?:ation)?)[-_=]?(\d+)", re.IGNORECASE)


def as_rivals(sources: Sequence[Source]) -> list[Source]:
    """Those that share a name get their step, or as much of their path as tells them apart."""
    forms = [_names(source) for source in sources]
    named = []
    for index, own in enumerate(forms):
        others = forms[:index] + forms[index + 1 :]
        name = next((name for name in own if not any(name in other for other in others)), None)
        if name is None and own in others:
            raise UsageError(f"{sources[index].origin} is given twice. Give each SOURCE once.")
        named.append(replace(sources[index], name=name or own[0]))
    return named


def _names(source: Source) -> list[str]:
    """From the shortest to the most exact."""
    parts = Path(source.origin).parts
    names = [source.name, *(str(Path(*parts[-count:])) for count in range(1, len(parts) + 1))]
    only, *more = source.checkpoints
    stepped = not more and only.name == f"step-{only.step}"
    return names + [f"{name}:{only.name}" for name in names if stepped]


def as_pool(sources: Sequence[Source]) -> Source:
    """Checkpoints keep their steps if those rise. Otherwise they are numbered from 1."""
    if len(sources) == 1:
        return sources[0]
    sources = _oldest_first(sources)
    models = [saved for source in sources for saved in source.checkpoints]
    places = [(saved.location, saved.revision) for saved in models]
    if twice := next((place for place in places if places.count(place) > 1), None):
        raise UsageError(f"{twice[0]} is in the pool twice. Give each checkpoint once.")
    runs = list({source.origin: source for source in sources}.values())
    names = {run.origin: run.name for run in as_rivals(runs)}
    stepped = all(saved.name == f"step-{saved.step}" for saved in models)
    if not (stepped and all(older.step < newer.step for older, newer in pairwise(models))):
        members = [(names[source.origin], saved) for source in sources for saved in source.checkpoints]
        models = [
            replace(
                saved, step=step, name=f"{run}:{saved.name}" if saved.name == f"step-{saved.step}" else run
            )
            for step, (run, saved) in enumerate(members, 1)
        ]
    _, models = on_one_base(models)
    recipe_file = next((source.recipe_file for source in reversed(sources) if source.recipe_file), None)
    base = sources[0].base if models[0].step else None
    return Source("+".join(names.values()), base, tuple(models), recipe_file, sources[0].origin)


def _oldest_first(sources: Sequence[Source]) -> list[Source]:
    """A shell lists `checkpoint-100` before `checkpoint-20`, so neighbours that differ only so are sorted."""

    def steps(source: Source) -> list[int]:
        return [*(int(step) for _, step in _STEP_NUMBER.findall(source.origin)), source.checkpoints[0].step]

    alike = groupby(sources, key=lambda source: _STEP_NUMBER.sub(r"\1", source.origin))
    return [source for _, own in alike for source in sorted(own, key=steps)]
