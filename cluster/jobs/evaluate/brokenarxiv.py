"""What `eval --protocol brokenarxiv` asks: each file's pairs as verdicts, and its false claims as proofs."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.claims.brokenarxiv import INSTRUCTIONS, Rubric, paired, proof_problems
from benchmarks.data.checks.findings import questions_as_claims
from benchmarks.data.problems import first_problems, read_source
from cluster.jobs.model_clients import check_consultants
from cluster.recipes.model_clients import JudgeConfig
from cluster.recipes.schema import Recipe
from sampling.records.errors import UsageError
from sampling.records.problem import Problem

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Proving:
    """`recipe` has a benchmark for each of `problems`: NAME, and NAME-VARIANT."""

    recipe: Recipe
    problems: Mapping[str, Sequence[Problem]]
    judge: JudgeConfig
    rubric: Rubric
    notes: Sequence[str]


def open_proving(recipe: Recipe, variants: Sequence[str]) -> Proving:
    if (judge := recipe.judge) is None:
        raise UsageError(
            "The protocol needs a judge. Give judge.model=MODEL, and for a hosted one judge.url=URL."
        )
    rubric = Rubric.read(Path(judge.prompt)) if judge.prompt else Rubric()
    sources, problems, notes = dict(recipe.eval.benchmarks), dict[str, list[Problem]](), list[str]()
    for name, source in recipe.eval.benchmarks.items():
        problems[name] = claims = _pairs(name, recipe, notes)
        for variant in dict.fromkeys(variants):
            if (own := f"{name}-{variant}") in sources:
                raise UsageError(f"{own} is also the name for the proofs of {name}. Rename one of the files.")
            instruction = getattr(recipe.prompt, variant) or INSTRUCTIONS[variant]
            sources[own], problems[own] = source, proof_problems(claims, instruction)
    for note in notes:
        _log.warning(note)
    check_consultants({"judge": judge}, recipe)
    evaluation = recipe.eval.model_copy(update={"benchmarks": sources})
    return Proving(recipe.model_copy(update={"eval": evaluation}), problems, judge, rubric, notes)


def _pairs(name: str, recipe: Recipe, notes: list[str]) -> list[Problem]:
    source = recipe.eval.benchmarks[name]
    columns = recipe.data.columns if source.columns is None else source.columns
    reading = read_source(source.data, source.grader, columns, prefix=f"eval.benchmarks.{name}.")
    if not (claims := paired(every := reading.usable())):
        raise UsageError(
            f"{source.data} has no pairs, and the judge needs each false claim's true original. Give rows "
            "with problem and original_problem, or a True and a False row that share a pair."
        )
    if unpaired := len(every) - len(claims):
        notes.append(f"{name}: Left out, as they have no twin: {unpaired:,} of its {len(every):,} problems.")
    if questions_as_claims(reading):
        notes.append(
            f"{name}: Some of its originals are questions and not claims, so its true/false figures mean "
            "little. `retainrl data check` counts them."
        )
    return first_problems(claims, source.limit or recipe.eval.limit)
