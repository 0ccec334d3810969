"""`data` and its subcommands."""

import io
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from sampling.records.credentials import hide_secrets
from sampling.records.errors import UsageError

if TYPE_CHECKING:
    from sampling.records.problem import Problem
    from sampling.types import Prompt

data = App(name="data", help="Look at, check, split and make sets of problems.")

_Grader = Annotated[str, Parameter(help="For rows that name no grader. auto chooses from each gold.")]
_Columns = Annotated[
    dict[str, str] | None,
    Parameter(help="The column of a field such as prompt, gold or context, as in --columns.gold=result."),
]
_Model = Annotated[str | None, Parameter(help="A hub name or a folder, whose tokenizer builds the prompts.")]
_Recipe = Annotated[str | None, Parameter(help="A recipe, whose model and prompt section build the prompts.")]
_Switch = Annotated[bool, Parameter(negative="")]


@data.command
def show(
    file: str,
    /,
    *overrides: str,
    model: _Model = None,
    recipe: _Recipe = None,
    limit: int | None = None,
    no_gold: _Switch = False,
    grader: _Grader = "auto",
    columns: _Columns = None,
) -> None:
    """Print the problems as they were understood, as JSON lines. With a model, the exact prompt too.

    Parameters
    ----------
    file
        A file, a saved data set, a URL, a hub name or a built-in set.
    overrides
        Recipe keys for the prompt, such as prompt.system=Hello.
    limit
        Only the first so many problems, with groups kept whole.
    no_gold
        Accept rows that have no gold, as infer does.
    """
    from benchmarks.data.problems import first_problems, read_problems
    from benchmarks.data.rows import suffix_of
    from benchmarks.data.writers import as_json

    if limit is not None and limit < 1:
        raise UsageError(f"--limit cannot be {limit}. Give 1 or more.")
    if overrides and not (
        (model or recipe) and all(o.startswith(("prompt", "model_args")) for o in overrides)
    ):
        raise UsageError(
            f"{' '.join(overrides)}: data show takes one source, and with --model or --recipe, keys under "
            "prompt. For columns, write --columns.gold=NAME."
        )
    need_gold = not no_gold and suffix_of(file) != ".txt"
    if recipe:
        from cluster.recipes.files import load_recipe

        grader = load_recipe(recipe).grader(grader)
    problems = read_problems(file, grader, columns, need_gold=need_gold, split="train", prefix="--")
    problems = first_problems(problems, limit)
    rows: Iterable[dict[str, object]] = map(_shown, problems)
    if model or recipe:
        prompts = _prompt_builder(model, recipe, overrides)(problems)
        rows = (_shown(p.problem) | {"text": p.text, "tokens": len(p.token_ids)} for p in prompts)
    _print(map(as_json, rows))


@data.command
def check(
    *files: str,
    against: Annotated[list[str] | None, Parameter(consume_multiple=1, negative="")] = None,
    json: _Switch = False,
    model: _Model = None,
    recipe: _Recipe = None,
    max_prompt_tokens: int | None = None,
    grader: _Grader = "auto",
    columns: _Columns = None,
    against_columns: dict[str, str] | None = None,
) -> None:
    """Find faults, imbalance, surface cues and overlap. Exits with 1 on a fault or an overlap.

    Parameters
    ----------
    files
        Files, saved data sets, URLs, hub names or built-in sets that would be trained on together.
    against
        Benchmarks to look for in them, by id, title and text.
    json
        Print everything that was found as one JSON object.
    max_prompt_tokens
        A longer prompt is a fault. By default, the recipe's limit or 1024.
    against_columns
        As --columns, for the benchmarks.
    """
    from benchmarks.data.checks.report import check_data
    from benchmarks.data.writers import as_json
    from cluster.recipes.files import load_recipe
    from cluster.recipes.training import RolloutConfig

    if not files:
        raise UsageError("Name something to check, as in `retainrl data check train.jsonl --against aime25`.")
    if max_prompt_tokens is None:
        max_prompt_tokens = (load_recipe(recipe).rollout if recipe else RolloutConfig()).max_prompt_tokens
    if max_prompt_tokens < 1:
        raise UsageError(f"--max-prompt-tokens cannot be {max_prompt_tokens}. Give 1 or more.")

    def count_tokens(problems: Sequence["Problem"]) -> list[int]:
        build = _prompt_builder(model, recipe)
        batches = (problems[start : start + 1000] for start in range(0, len(problems), 1000))
        return [len(prompt.token_ids) for batch in batches for prompt in build(batch)]

    found = check_data(
        *files,
        against=against or (),
        grader=grader,
        columns=columns,
        against_columns=against_columns,
        max_prompt_tokens=max_prompt_tokens,
        count_tokens=count_tokens if model or recipe else None,
        prefix="--",
    )
    _print([hide_secrets(as_json(found.as_dict()) if json else str(found))])
    if not found.ok:
        sys.exit(1)


@data.command
def split(
    file: str,
    /,
    *,
    out: Path,
    groups: int | None = None,
    after: str | None = None,
    seed: int = 0,
    grader: _Grader = "auto",
    columns: _Columns = None,
) -> None:
    """Write a training and a held-out file, with every group in one or the other.

    Parameters
    ----------
    file
        A file, a saved data set, a URL, a hub name or a built-in set.
    out
        The folder for the two files, train and heldout.
    groups
        Hold out this many groups, chosen by the seed.
    after
        Hold out the papers whose arXiv id is later than this month, written YYMM.
    seed
        Chooses the groups.
    """
    from benchmarks.data.problems import read_source
    from benchmarks.data.split import write_split

    reading = read_source(file, grader, columns, split="train", prefix="--")
    for path, count in write_split(reading, out, groups=groups, after=after, seed=seed).items():
        print(f"Wrote {count:,} problems to {path}", file=sys.stderr)


@data.command
def make(
    name: str,
    /,
    *,
    out: Path,
    rows: int | None = None,
    seed: int = 0,
    families: Annotated[list[str] | None, Parameter(consume_multiple=1, negative="")] = None,
    difficulty: Annotated[list[str] | None, Parameter(consume_multiple=1, negative="")] = None,
    graph: Path | None = None,
    source: Path | None = None,
) -> None:
    """Write a built-in set of problems: a generated one, or a skill.

    Parameters
    ----------
    name
        claims, claims-heldout, comparisons, comparisons-heldout, basics, basics-guard or basics-heldout.
        Or a skill: scan, meridian, adyghe, oriel, cogs, sable, pcfg, tessel, juniper or bracken, or its
        held-out panel, such as sable-panel. No two share a problem.
    out
        The file to write: .jsonl, .json, .parquet, .csv or .tsv.
    rows
        How many problems, if not as many as a recipe gets.
    seed
        Chooses the problems and their order. A panel is the same for every seed.
    families
        For claims, only these of inequalities, divisibility, identities and sums.
    difficulty
        For claims, only these of easy, medium and hard.
    graph
        For claims, a YAML file that weighs their attributes, in place of the built-in one.
    source
        For scan, adyghe, cogs and pcfg, a folder with their files or clones, in place of a download.
    """
    from benchmarks.data.writers import check_writable, write_rows
    from benchmarks.generated import GENERATED, MIXED, PUBLIC, as_row, generate
    from sampling.run.outputs import Outputs

    check_writable(out)
    outputs = Outputs("data make", [out], [graph] if graph else [], may_repeat=lambda path: True)
    outputs.check()
    if source and name in GENERATED:
        raise UsageError(f"--source is for the skills that are read from files. Leave it out for {name}.")
    covered = ""
    if name in MIXED:
        from benchmarks.claims.families.mix import chosen_graph, make_claims

        named = (",".join(own or ()).replace(",", " ").split() for own in (families, difficulty))
        rows = GENERATED[name].rows if rows is None else rows
        problems, coverage = make_claims(rows, seed, MIXED[name], chosen_graph(graph, *named))
        covered = (
            f"\nCoverage: {coverage.share:.1%}, {len(coverage.counts):,} of the "
            f"{len(coverage.graph.weights):,} combinations of attributes"
        )
    elif name in (*GENERATED, *PUBLIC) and (families or difficulty or graph):
        flag = "--families" if families else "--difficulty" if difficulty else "--graph"
        raise UsageError(f"{flag} is for {' and '.join(MIXED)}. Leave it out for {name}.")
    else:
        problems = generate(name, rows, seed, source)
    with outputs.writing() as staging:
        write_rows(map(as_row, problems), staging / out.name)
    print(f"Wrote {len(problems):,} problems to {out}{covered}", file=sys.stderr)


def _shown(problem: "Problem") -> dict[str, object]:
    shown = {
        name: getattr(problem, name) for name in ("id", "prompt", "gold", "grader", "group", "pair", "meta")
    }
    if not isinstance(problem.prompt, str):
        shown["prompt"] = [message.as_dict() for message in problem.prompt]
    return shown | ({"tools": problem.tools} if problem.tools else {})


def _prompt_builder(
    model: str | None, recipe: str | None, overrides: Sequence[str] = ()
) -> Callable[[Sequence["Problem"]], list["Prompt"]]:
    """Builds prompts as training does. This is all that needs the model libraries."""
    from cluster.jobs.prompts import training_style
    from cluster.recipes.files import load_recipe
    from cluster.recipes.inherited import recipe_from_overrides
    from sampling.models import ModelSource
    from sampling.prompts import build_prompts
    from sampling.tokenizer import Tokenizer

    own = load_recipe(recipe, overrides) if recipe else recipe_from_overrides(overrides)
    source, style = ModelSource(model or own.model, own.model_args), training_style(own)
    try:
        tokenizer = Tokenizer(source)
    except (OSError, ValueError, TypeError, ImportError) as error:
        raise UsageError(
            f"Cannot load the tokenizer of {source.name}: {str(error).splitlines()[0]}\n"
            "Give --model a hub name, or a folder with config.json and a tokenizer."
        ) from error
    return lambda problems: build_prompts(problems, style, tokenizer)


def _print(lines: Iterable[str]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # JSON is UTF-8 in any locale
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        for line in lines:
            print(line)
        sys.stdout.flush()
    except BrokenPipeError:  # `head` has seen enough; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
