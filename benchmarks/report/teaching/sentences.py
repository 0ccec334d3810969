"""What a taught run's figures say: its headline, findings and warnings."""

from collections.abc import Iterator, Mapping

from benchmarks.report.benchmark_warnings import grader_faults, model_warnings, unsampled
from benchmarks.report.headlines import outcome
from benchmarks.report.teaching.figures import controls_of
from benchmarks.report.wording import Json, counted, label, listed, percent


def teaching_headline(teaching: Json) -> str:
    total, ended, lessons = teaching["totals"], len(teaching["matrix"]["states"]) - 1, teaching["lessons"]
    if not ended:
        return "No lesson has ended yet, so there is no retention to measure."
    so_far = teaching["matrix"]["states"][-1]["step"] < lessons[-1]["end"]
    sentences = [f"{ended} of {counted(len(lessons), 'lesson')} taught so far."] * so_far
    if total["panels"]:
        sentences.append(
            f"Right answers on {counted(total['problems'], 'panel row')}: {total['before']:,} before "
            f"teaching, {total['own_end']:,} at each lesson's own end and {total['final']:,} "
            f"{'now' if so_far else 'at the end'}, with {total['lost_count']:,} lost and "
            f"{total['gained_count']:,} gained."
        )
    if (sentinel := teaching["sentinel"]) and sentinel["net"] is not None:
        moved = f"went from {sentinel['before']:,} to" if sentinel["net"] else "stayed at"
        sentences.append(f"The sentinel {moved} {sentinel['final']:,} of {sentinel['problems']:,}.")
    return " ".join(sentences) or "The panels have not been read since the last lesson ended."


def side_by_side_headline(runs: Mapping[str, Json]) -> str:
    def result(total: Json) -> str:
        if not total["panels"]:
            return "has no retention to measure yet"
        return f"has {total['final']:,} of {total['problems']:,} right and lost {total['lost_count']:,}"

    results = (f"{name} {result(run['teaching']['totals'])}" for name, run in runs.items())
    return f"On the panels, {'; '.join(results)}."


def teaching_findings(teaching: Json) -> Iterator[str]:
    lessons, size = teaching["lessons"], teaching["adapters"]
    method = {
        "bank": f"a bank of {counted(size or 0, 'adapter')}, with {teaching['adapters_used']} in use",
        "lora": "one adapter",
        "finetune": "all the weights",
    }[teaching["method"]]
    updates, tokens = (sum(own[key] for own in lessons) for key in ("updates", "tokens"))
    trainable = f" ({teaching['trainable']:,} trainable parameters)" if teaching["trainable"] else ""
    yield f"{counted(updates, 'update')} on {tokens:,} supervised tokens trained {method}{trainable}."
    if teaching["router"]:
        yield from _routing(teaching["router"]["all"], lessons)
    yield from _facts(teaching)
    for name, own in controls_of(teaching).items():
        if own["net"] is None:
            continue
        if not (own["changed_count"] or own["furthest"]):
            yield f"{name}: All {own['problems']:,} answers are still those of the base model."
            continue
        furthest = f", and at its furthest {own['furthest']:+,}" * (own["furthest"] != own["net"])
        yield (
            f"{name}: {own['changed_count']:,} of {counted(own['problems'], 'answer')} changed from the base "
            f"model's, with {own['lost_count']:,} lost and {own['gained_count']:,} gained: a net "
            f"{own['net']:+,}{furthest}."
        )


def _facts(teaching: Json) -> Iterator[str]:
    for name, own in teaching["facts"].items():
        if corrected := own["corrected"]:
            yield (
                f"{name}: Later lessons correct {counted(corrected['problems'], 'row')}, which do not count "
                f"as lost. The new value is given for {corrected['new_value']:,}."
            )
    if ways := teaching["cross_lesson"]:
        scores = (f"{own['correct']} of {own['problems']} by the {way} way" for way, own in ways.items())
        yield f"Questions across lessons were wholly right in {', and '.join(scores)}."


def _routing(router: Json, lessons: list[Json]) -> Iterator[str]:
    others = {key: router["untaught"][key] + router["controls"][key] for key in ("rows", "right")}
    goals = [
        (router["taught"], "taught rows to their lesson's adapter"),
        (others, "others to the base model"),
    ]
    if shares := [f"{routed(own)} of {goal}" for own, goal in goals if own["rows"]]:
        yield f"Over all readings, the router sent {', and '.join(shares)}."
    names: dict[str, dict[str, None]] = {}
    for lesson in lessons:
        for adapter in lesson["adapters"]:
            names.setdefault(adapter, {})[lesson["name"]] = None
    for adapter, own in names.items():
        if len(own) > 1:
            yield f"Several lessons trained {adapter}: {listed(list(own))}."


def routed(counts: Json) -> str:
    """One stray row in thousands is not rounded away."""
    return percent(min(counts["right"] / counts["rows"], 0.999) if counts["right"] < counts["rows"] else 1)


def teaching_warnings(run: Json, benchmarks: Mapping[str, Json]) -> Iterator[str]:
    teaching, panels = run["teaching"], run["retention"]
    lost = {name: own["lost_count"] for name, own in panels.items() if own["lost_count"]}
    if lost:
        worst = [f"{name} ({lost[name]:,})" for name in sorted(lost, key=lambda name: -lost[name])]
        yield f"Rows were lost after their own lesson: {listed(worst)}. {_why_lost(teaching)}"
    if unlearned := [
        f"{name} ({own['first_loss']:.3g} to {own['end_loss']:.3g})"
        for name, own in {own["name"]: own for own in teaching["lessons"]}.items()
        if None not in (own["first_loss"], own["end_loss"]) and own["end_loss"] > own["first_loss"] / 2
    ]:
        yield (
            f"Little was learned, as the held-out loss did not halve: {listed(unlearned)}. Teach more rows, "
            "or try another teach.lr."
        )
    if faulty := [
        f"{own['name']} ({own['not_finite']:,} of {counted(own['updates'], 'update')})"
        for own in teaching["lessons"]
        if own["not_finite"]
    ]:
        yield f"Some gradients were not finite: {listed(faulty)}. Lower teach.lr."
    for name, own in benchmarks.items():
        last = own["checkpoints"][-1]
        found = [*grader_faults(own["checkpoints"]), *unsampled(own, 0, trained=True)]
        if name in teaching["controls"]:
            found += model_warnings(last, label(last), trained=False)
        if name not in panels and own["change"] and outcome(own["change"]) == -1:
            found.append(f"Teaching made the model significantly worse here. {_why_worse(teaching)}")
        yield from (f"{name}: {sentence}" for sentence in found)


def _why_lost(teaching: Json) -> str:
    if not teaching["router"]:
        return "Every lesson trains the same weights. teach.method=bank keeps them apart."
    lost = [own for own in teaching["flipped"] if own["change"] == "lost"]
    moved = sum(own["own_end"]["adapter"] != own["final"]["adapter"] for own in lost)
    causes = [f"The router now sends {moved:,} of them elsewhere."] * bool(moved)
    causes += [f"The adapter of {len(lost) - moved:,} of them has changed since."] * (moved < len(lost))
    what = "subjects" if all(own["panel"] in teaching["facts"] for own in lost) else "instructions"
    return " ".join([*causes, f"Give lessons {what} that differ, so that the router can tell them apart."])


def _why_worse(teaching: Json) -> str:
    if teaching["router"]:
        return "Its prompts may be worded like a lesson's: see the adapter column of its samples."
    return "With teach.method=bank, the base model answers what no lesson taught."
