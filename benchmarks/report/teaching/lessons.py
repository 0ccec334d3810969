"""What each lesson cost, what became of its held-out loss, and which adapters it changed."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from benchmarks.report.wording import Json
from benchmarks.samples.taught import Line, Taught

_POINTS = 500


def owners(updates: Sequence[Line]) -> dict[int, str | None]:
    """The adapter that kept each step's update.

    An update that was undone passes to the adapter that the router turned to, if that is a new one.
    Otherwise no adapter keeps it.
    """
    kept: dict[int, str | None] = {}
    opened = set()
    for line in updates:
        step, adapter = line["step"], line["adapter"]
        kept |= dict.fromkeys(range(step - line["undone"], step), None if adapter in opened else adapter)
        kept[step] = adapter
        opened.add(adapter)
    return kept


def lesson_figures(taught: Taught, kept: Mapping[int, str | None]) -> Iterator[Json]:
    losses = _losses(taught)
    undone = {line["step"] - back for line in taught.updates for back in range(1, line["undone"] + 1)}
    updates = {line["step"]: line for line in taught.updates}
    for lesson in taught.lessons:
        steps = [step for step in range(lesson.start + 1, lesson.end + 1) if step in updates]
        lines, own = [updates[step] for step in steps], losses.get(lesson.name, {})
        yield {key: getattr(lesson, key) for key in ("name", "skill", "start", "end")} | {
            "updates": len(lines),
            "tokens": sum(line["tokens"] for line in lines),
            "model_tokens": sum(line["model_tokens"] for line in lines),
            "undone": len(undone.intersection(steps)),
            "not_finite": sum(line["grad_norm"] is None for line in lines),
            "median_seconds": median(line["seconds"] for line in lines) if lines else None,
            "adapters": list(dict.fromkeys(filter(None, map(kept.get, steps)))),
            "first_loss": own[min(own)] if own else None,
            "end_loss": own.get(lesson.end),
        }


def heldout_curves(taught: Taught) -> Json:
    """A long curve keeps its checkpoints, and evenly spaced steps between them."""
    checkpoints, curves = {own["step"] for own in taught.lineage}, {}
    for name, losses in _losses(taught).items():
        steps = sorted(losses)
        steps = sorted({*steps[:: -(-len(steps) // _POINTS)], *(checkpoints & losses.keys())})
        curves[name] = {"steps": steps, "losses": [losses[step] for step in steps]}
    return curves


def lineage(taught: Taught) -> Iterator[Json]:
    had: Json = {}
    for own in taught.lineage:
        during = (lesson.name for lesson in taught.lessons if lesson.start < own["step"] <= lesson.end)
        yield {key: own[key] for key in ("step", "digest", "parent", "trainable")} | {
            "lesson": next(during, None),
            "changed": [name for name, digest in own["adapters"].items() if had.get(name) != digest],
        }
        had = own["adapters"]


def _losses(taught: Taught) -> dict[str, dict[int, float | None]]:
    losses: dict[str, dict[int, float | None]] = {}
    for line in taught.heldout:
        losses.setdefault(line["lesson"], {})[line["step"]] = line["loss"]
    return losses
