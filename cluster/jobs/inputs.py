"""Reading a recipe's problems. No model library is imported, so a mistake here is reported at once."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, is_dataclass, replace
from pathlib import Path

from benchmarks.data.checks.faults import questions_as_claims
from benchmarks.data.likelihood import form_of, read_options
from benchmarks.data.problems import first_problems, read_problems, read_source
from benchmarks.data.replies import with_replies
from benchmarks.data.sentinel import read_sentinel
from cluster.jobs.prompt_inheritance import GRADERS_KEY, TrainingTask, as_begun, common_graders, version_entry
from cluster.recipes.evaluation import BenchmarkSource
from cluster.recipes.rewards import check_grader_weight
from cluster.recipes.schema import Recipe
from rewards.user_code import RewardError, UserFunction
from sampling.checkpoints.saved import Source
from sampling.records.errors import UsageError
from sampling.records.problem import Message, Problem
from sampling.run.directory import RunDirectory
from sampling.run.looks import GuardLog
from sampling.seeds import derive_seed


@dataclass(frozen=True)
class Inputs:
    """`chat_template` is `auto`, a template's text or None. `functions` are the user's advantage and loss.

    `task` is None where every benchmark inherits the recipe's prompt. `prompt_digests` are the entries of
    `digests` that say how the prompts are built.
    """

    train: Sequence[Problem]
    benchmarks: Mapping[str, Sequence[Problem]]
    guarded: Mapping[str, Sequence[Problem]]
    replay: Sequence[Problem]
    chat_template: str | None
    functions: Mapping[str, UserFunction]
    teacher: Source | None
    doubts: Sequence[str]
    task: TrainingTask | None
    prompt_digests: Mapping[str, str]

    def digests(self) -> dict[str, str]:
        """By recipe key. They cover what was understood, so a file may move or be saved another way."""
        sets = {
            "data.train": self.train,
            **{f"eval.benchmarks.{name}": own for name, own in self.benchmarks.items()},
            **{f"guard.benchmarks.{name}": own for name, own in self.guarded.items()},
            **({"train.replay": self.replay} if self.replay else {}),
        }
        contents: dict[str, object] = {"prompt.chat_template": self.chat_template}
        contents |= {f"train.{key}": (own.name, own.sources) for key, own in self.functions.items()}
        if self.teacher:
            contents["teacher.model"] = [saved.digest for saved in self.teacher.checkpoints]
        digests = {key: problems_digest(problems) for key, problems in sets.items()}
        digests |= {key: content_digest(value) for key, value in contents.items()}
        return digests | dict(self.prompt_digests)

    def notes(self, recipe: Recipe) -> list[str]:
        """What `data check` would find, as warnings. Long prompts are counted where they are tokenised."""
        from benchmarks.data.checks.overlap import find_overlap
        from benchmarks.data.checks.training import training_notes

        as_read = [replace(problem, group=problem.group.partition(":")[2]) for problem in self.train]
        measured = {**self.benchmarks, **{f"The guard's {name}": own for name, own in self.guarded.items()}}
        notes = [*self.doubts, *training_notes(as_read, measured)]
        if self.replay:
            for name, shared in zip(
                measured, find_overlap(self.replay, list(measured.values())), strict=True
            ):
                notes += [
                    f"{name}: {len(shared)} of its problems are also in train.replay. Remove them."
                ] * bool(shared)
        return notes + [
            f"{name} steered this run, as {how}, so its figures are optimistic. Report another benchmark."
            for name, how in self.steering(recipe).items()
        ]

    def steering(self, recipe: Recipe) -> dict[str, str]:
        """The benchmarks that have a say in which model the run ends with, and how."""
        acts = recipe.guard and recipe.guard.on_regression != "warn"
        watched = {problem.prompt for own in self.guarded.values() for problem in own if acts}
        found = {
            name: "the guard acts on its problems"
            for name, own in self.benchmarks.items()
            if any(problem.prompt in watched for problem in own)
        }
        return found | (
            {recipe.checkpoints.best: "it chose the best checkpoint"} if recipe.checkpoints.best else {}
        )


def problems_digest(problems: Sequence[Problem]) -> str:
    return content_digest(
        [
            (p.id, p.prompt, p.gold, p.grader, p.group, p.pair, *filter(None, [p.reply, p.options, p.tools]))
            for p in problems
        ]
    )


def content_digest(contents: object) -> str:
    return hashlib.sha256(json.dumps(contents, default=_as_json).encode()).hexdigest()


def _as_json(value: object) -> object:
    if isinstance(value, Message):
        return value.as_dict()
    return vars(value) if is_dataclass(value) else str(value)


def asking_digests(recipe: Recipe) -> dict[str, str]:
    """Return the version of the rules for prompts, and a digest of each benchmark's own `prompt`.

    Comparing recipes would miss a template's text, and the difference between `null` and a key left out.
    """
    digests = version_entry(recipe)
    for section, benchmarks in (("eval", recipe.eval), ("guard", recipe.as_guard().eval)):
        for name, source in benchmarks.benchmarks.items():
            keys = source.prompt.model_dump(exclude_unset=True) if source.prompt else {}
            if "chat_template" in keys:
                # It has an entry of its own, by which `eval` knows the file to be the run's.
                keys["chat_template"] = text = read_chat_template(keys["chat_template"])
                digests[f"{section}.benchmarks.{name}.prompt.chat_template"] = content_digest(text)
            if keys or recipe.prompt.VERSION > 1:
                digests[f"{section}.benchmarks.{name}.prompt"] = content_digest(keys)
    return digests


def read_inputs(recipe: Recipe) -> Inputs:
    """Refuses what would waste the run: unusable rows, and questions that are labelled as true claims."""
    recipe, train, doubts = as_begun(recipe), [], []
    if not (is_current := recipe.prompt.VERSION > 1):
        doubts.append(
            "This run goes on with the prompts that retainrl 0.1.0 built for it, which may lack a row's "
            "context, or ask a benchmark under the training task's system message. A new out mends that."
        )
    for number, source in enumerate(recipe.data.train):
        with blaming("data.train"):
            need_gold = recipe.train.method != "sft"
            reading = read_source(
                source,
                recipe.data.grader,
                recipe.data.columns,
                need_gold=need_gold,
                split="train",
                prefix="data.",
                parts=is_current,
                graded=bool(recipe.rewards.grader_weight),
            )
            problems = reading.usable()
            if recipe.train.imitates and not recipe.teacher:
                problems = with_replies(
                    problems, source, recipe.data.reply, needed=True, reasoning=is_current
                )
            # Groups of different files may have the same name.
            train += [replace(problem, group=f"{number}:{problem.group}") for problem in problems]
            if questions := questions_as_claims(reading):
                finding, too_many = questions
                if too_many:
                    raise UsageError(finding.message)
                doubts.append(finding.message)
    train = _some(train, recipe.data.sample)
    graders = common_graders([problem.grader for problem in train])
    if is_current:
        check_grader_weight(recipe.rewards, train)
    return Inputs(
        train=train,
        benchmarks=read_benchmarks(recipe),
        guarded=read_benchmarks(recipe.as_guard(), "guard"),
        replay=_replay(recipe),
        chat_template=read_chat_template(recipe.prompt.chat_template),
        functions={
            key: _function(key, own) for key in ("advantage", "loss") if (own := getattr(recipe.train, key))
        },
        teacher=_teacher(recipe),
        doubts=doubts,
        task=TrainingTask(graders) if is_current else None,
        prompt_digests=asking_digests(recipe) | ({GRADERS_KEY: " ".join(graders)} if is_current else {}),
    )


def _some(problems: list[Problem], count: int | None) -> list[Problem]:
    if count is None:
        return problems
    return first_problems(sorted(problems, key=lambda problem: derive_seed("sample", problem.group)), count)


def _replay(recipe: Recipe) -> list[Problem]:
    replay = recipe.train.replay
    # A run that goes on past a stop no longer rolls back, but keeps the replay that its rollbacks began.
    begun = recipe.guard and GuardLog(RunDirectory(Path(recipe.out))).rollbacks()
    if not replay or not (replay.weight or recipe.rolls_back or begun):
        return []
    with blaming("train.replay"):
        rows = []
        for source in replay.data:
            own = read_problems(
                source,
                "auto",
                replay.columns,
                need_gold=False,
                split="train",
                prefix="train.replay.",
                parts=recipe.prompt.VERSION > 1,
            )
            rows += with_replies(
                own, source, replay.reply, needed=bool(replay.reply), reasoning=recipe.prompt.VERSION > 1
            )
        return rows


def _function(key: str, reference: str) -> UserFunction:
    try:
        return UserFunction.read(reference)
    except RewardError as error:
        raise UsageError(f"In train.{key}: {error}") from None


def _teacher(recipe: Recipe) -> Source | None:
    """The checkpoints that will be asked, unless they are behind a URL."""
    if not recipe.teacher or recipe.teacher.url:
        return None
    from sampling.checkpoints.finding import open_sources

    distils, same = recipe.train.method == "distill", recipe.teacher.model == recipe.model
    with blaming("teacher"):
        [source] = open_sources(
            [recipe.teacher.model], revision=recipe.model_args.get("revision") if same else None
        )
        if distils and len(source.checkpoints) < 2:
            raise UsageError(f"{source.name} has only one checkpoint. Give distill a run that kept several.")
    pool = source.checkpoints[-(recipe.teacher.checkpoints if distils else 1) :]
    return replace(source, base=None, checkpoints=pool)


def read_benchmarks(recipe: Recipe, section: str = "eval") -> dict[str, list[Problem]]:
    sources = recipe.eval.benchmarks
    return {
        name: read_benchmark(f"{section}.benchmarks.{name}", own, recipe) for name, own in sources.items()
    }


def read_benchmark(key: str, source: BenchmarkSource, recipe: Recipe) -> list[Problem]:
    columns = recipe.data.columns if source.columns is None else source.columns
    parts = recipe.prompt.VERSION > 1
    with blaming(key):
        form = form_of(source.data) if source.likelihood == "auto" else source.likelihood
        if form == "sentinel":
            problems = read_sentinel(source.data)
        elif form:
            problems = read_options(source.data, form, source.columns, prefix=f"{key}.", parts=parts)
        elif source.per_character:
            raise UsageError(f"per_character is for likelihood scores. Drop it, or set {key}.likelihood.")
        else:
            problems = read_problems(
                source.data,
                recipe.grader(source.grader),
                columns,
                prefix=f"{key}.",
                parts=parts,
                graded=bool(recipe.rewards.grader_weight),
            )
    return first_problems(problems, source.limit or recipe.eval.limit)


@contextmanager
def blaming(key: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"In {key}: {error}") from error


def read_chat_template(setting: str | None) -> str | None:
    if setting is None or setting == "auto":
        return setting
    try:
        return Path(setting).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(
            f"Cannot read prompt.chat_template: {error}. Give a Jinja file, auto or null."
        ) from error
