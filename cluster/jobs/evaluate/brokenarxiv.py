"""Preparing `eval --protocol brokenarxiv`.

Each benchmark is a file of pairs: a true claim and its false twin. The model is asked for a verdict on both,
and for a proof of the false one, which a judge then marks.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.claims.brokenarxiv import INSTRUCTIONS, Rubric, paired, proof_problems
from benchmarks.data.checks.findings import questions_as_claims
from benchmarks.data.problems import first_problems, read_source
from cluster.jobs.model_clients import check_model_clients
from cluster.recipes.model_clients import JudgeConfig
from cluster.recipes.schema import Recipe
from sampling.records.errors import UsageError
from sampling.records.problem import Problem

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BrokenArxivSetup:
    """The protocol's problems, and the judge and rubric that mark its proofs.

    `recipe` has a benchmark for each key of `problems`: NAME for a file's verdicts, and NAME-VARIANT for its
    proofs. `notes` are warnings for the report.
    """

    recipe: Recipe
    problems: Mapping[str, Sequence[Problem]]
    judge: JudgeConfig
    rubric: Rubric
    notes: Sequence[str]


def prepare_brokenarxiv(recipe: Recipe, variants: Sequence[str]) -> BrokenArxivSetup:
    """Read each benchmark's pairs, add a benchmark of proofs for each variant, and check the judge."""
    judge = recipe.judge
    if judge is None:
        raise UsageError(
            "The protocol needs a judge. Give judge.model=MODEL, and for a hosted one judge.url=URL."
        )
    rubric = Rubric.read(Path(judge.prompt)) if judge.prompt else Rubric()
    sources = dict(recipe.eval.benchmarks)
    problems: dict[str, list[Problem]] = {}
    notes: list[str] = []
    for name, source in recipe.eval.benchmarks.items():
        problems[name] = claims = _read_pairs(name, recipe, notes)
        for variant in dict.fromkeys(variants):
            proofs = f"{name}-{variant}"
            if proofs in sources:
                raise UsageError(
                    f"{proofs} is also the name for the proofs of {name}. Rename one of the files."
                )
            instruction = getattr(recipe.prompt, variant) or INSTRUCTIONS[variant]
            sources[proofs], problems[proofs] = source, proof_problems(claims, instruction)
    for note in notes:
        _log.warning(note)
    check_model_clients({"judge": judge}, recipe)
    evaluation = recipe.eval.model_copy(update={"benchmarks": sources})
    return BrokenArxivSetup(recipe.model_copy(update={"eval": evaluation}), problems, judge, rubric, notes)


def _read_pairs(name: str, recipe: Recipe, notes: list[str]) -> list[Problem]:
    """Return the claims of a benchmark that have a twin, and add any warnings to `notes`."""
    source = recipe.eval.benchmarks[name]
    columns = recipe.data.columns if source.columns is None else source.columns
    loaded = read_source(source.data, source.grader, columns, prefix=f"eval.benchmarks.{name}.")
    problems = loaded.usable()
    claims = paired(problems)
    if not claims:
        raise UsageError(
            f"{source.data} has no pairs, and the judge needs each false claim's true original. Give rows "
            "with problem and original_problem, or a True and a False row that share a pair."
        )
    if unpaired := len(problems) - len(claims):
        notes.append(
            f"{name}: Left out, as they have no twin: {unpaired:,} of its {len(problems):,} problems."
        )
    if questions_as_claims(loaded):
        notes.append(
            f"{name}: Some of its originals are questions and not claims, so its true/false figures mean "
            "little. `retainrl data check` counts them."
        )
    return first_problems(claims, source.limit or recipe.eval.limit)
