"""Tasks of lm-evaluation-harness, as rows of the samples table. They run in this process, without Ray."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lm_eval import simple_evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

from benchmarks.data.cells import CellError
from benchmarks.data.samples.grades import GradingOptions
from benchmarks.data.samples.tools import find_tool_layout
from benchmarks.report.options import Options
from benchmarks.report.seals import report_outputs
from cluster.jobs.outputs import is_taken
from cluster.jobs.report import file_names, report_inputs
from cluster.jobs.run import check_lasting, sole_writer
from sampling.checkpoints.checks import check_models
from sampling.checkpoints.export import load_plain
from sampling.checkpoints.saved import SavedModel, Source, refuse_banks
from sampling.models import compute_dtype
from sampling.records.errors import UsageError
from sampling.run.files import write_whole
from sampling.run.remote.working_copy import working_copy
from sampling.seeds import derive_seed

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Battery:
    """Which of the harness's tasks to run, and how. `folder` has the user's own task files."""

    tasks: Sequence[str]
    shots: int
    limit: int | None
    folder: Path | None
    batch_size: int


def run_battery(
    battery: Battery, sources: Sequence[Source], model_args: Mapping[str, Any], out: Path | str
) -> str:
    """Score each source's models on the tasks that `out` lacks, and return the report's summary."""
    if any(is_taken(f"{out}".rstrip("/") + name) for name in ("/run.json", "/recipe.yaml")):
        raise UsageError(f"{out} is a run, whose report this would replace. Give --out a folder of its own.")
    with working_copy(out, ["items", *file_names("report")]) as copy:
        report_outputs("report", copy.path).check()
        return copy.shown(_run(battery, sources, model_args, copy.path))


def _run(battery: Battery, sources: Sequence[Source], model_args: Mapping[str, Any], out: Path) -> str:
    models = [(source.name, saved) for source in sources for saved in source.models]
    refuse_banks(saved for _, saved in models)
    check_models([saved for _, saved in models], model_args)
    check_lasting(out)
    manager = TaskManager(include_path=str(battery.folder) if battery.folder else None)
    if unknown := [task for task in battery.tasks if task not in manager.all_tasks]:
        raise UsageError(f"lm-evaluation-harness has no task {unknown[0]}. `lm-eval ls tasks` lists them.")
    task_files = list(map(Path.read_bytes, sorted(battery.folder.rglob("*.yaml")))) if battery.folder else []
    arguments = sorted(item for item in model_args.items() if item[0] != "token")
    settings = repr([battery.shots, battery.limit, arguments, task_files])
    files: list[Path] = []
    with sole_writer(out, out / ".lock"):
        for run, saved in models:
            label = f"step-{saved.step}-{derive_seed(run, saved.name, saved.digest, settings):x}"
            by_task = {task: out / "items" / f"{task}-{label}.jsonl" for task in battery.tasks}
            files += by_task.values()
            if missing := {task: file for task, file in by_task.items() if not file.exists()}:
                _score(battery, manager, run, saved, model_args, missing)
        return report_inputs(files, out, Options(), GradingOptions())


def _score(
    battery: Battery,
    manager: TaskManager,
    run: str,
    saved: SavedModel,
    model_args: Mapping[str, Any],
    files: Mapping[str, Path],
) -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    weights, source = load_plain(saved, model_args, compute_dtype(device))
    model = HFLM(weights.to(device), tokenizer=source.tokenizer(), batch_size=battery.batch_size)
    names = {"run": run, "checkpoint": saved.name, "step": saved.step, "digest": saved.digest}
    for task, file in files.items():
        _log.info("%s %s on %s…", run, saved.name, task)
        try:
            results = simple_evaluate(
                model,
                tasks=[task],
                num_fewshot=battery.shots,
                limit=battery.limit,
                task_manager=manager,
                bootstrap_iters=0,
            )
            rows = [row | names | {"benchmark": task} for row in _rows(results["samples"], battery.shots)]
        except CellError as error:
            raise UsageError(
                f"The items of {task} are not simply right or wrong, so they cannot be reported here. "
                "Leave it out of --tasks, and run it with lm-eval."
            ) from error
        except (OSError, ValueError, ImportError) as error:
            raise UsageError(
                f"lm-evaluation-harness could not run {task}: {error}\n"
                "A task's data comes from the hub, and some tasks need an extra of lm-eval."
            ) from error
        write_whole(file, "".join(json.dumps(row) + "\n" for row in rows).encode())


def _rows(subtasks: Mapping[str, Sequence[dict[str, Any]]], shots: int) -> Iterator[dict[str, Any]]:
    for subtask, items in subtasks.items():
        layout = find_tool_layout(items[0], Path(), metric=None, regrade=False)
        assert layout
        for item in items:
            for row in layout.samples(item):
                if row.get("reward") not in (0, 1):
                    raise CellError("an item has partial credit.")
                filtered = "" if row["settings"] in (None, "none") else f" {row['settings']}"
                yield {
                    "problem_id": f"{subtask}-{item['doc_id']}",
                    "settings": f"{shots}-shot{filtered}",
                    "prompt": item["arguments"][0][0],
                    "completion": row.get("completion"),
                    "correct": bool(row["correct"]),
                }
