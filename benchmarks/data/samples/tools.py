"""The layouts in which other tools write samples: lm-evaluation-harness, verl, Qwen's harness and GSM8K."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.data.cells import CellError
from benchmarks.data.layouts import Fields, RowLayout

_Row = Mapping[str, Any]

_HARNESS_FILE = re.compile(r"samples_(.+)_\d{4}-\d\d-\d\dT")
_ID_FIELD = re.compile(r"(.*_)?(u?u?id|idx|ind|index)", re.IGNORECASE)
# In order of preference.
_HARNESS_METRICS = (
    "exact_match",
    "acc",
    "math_verify",
    "acc_norm",
    "prompt_level_strict_acc",
    "pass@1",
    "em",
)


@dataclass(frozen=True)
class SampleLayout(RowLayout):
    """How a file's rows hold samples.

    `by_folder` means that the tool gives each model a folder, and `note` is a remark for the report.
    """

    by_folder: bool = False
    note: str | None = None

    def samples(self, row: _Row) -> list[Fields]:
        """Return a row's samples. Raises `CellError` if it lacks what the tool always writes."""
        try:
            return self.read(row)
        except (LookupError, TypeError, AttributeError) as error:
            raise CellError(
                f"it is not laid out as its tool writes ({error!r}). Mend or remove the row."
            ) from None


SAMPLES_TABLE = SampleLayout("samples table", {}, lambda row: [dict(row)])


def find_tool_layout(first: _Row, path: Path, *, metric: str | None, regrade: bool) -> SampleLayout | None:
    """Return the layout of a file that begins with this row, or None if no tool that we know wrote it.

    `metric` chooses among the tool's metrics. With `regrade`, the tool's own grades are not needed.
    """
    if {"doc_id", "resps"} <= first.keys():
        return _harness_layout(first, path, metric, regrade)
    if {"input", "output", "score"} <= first.keys():
        return _verl_layout(first, metric)
    if "gt" in first and any(isinstance(first.get(key), list) for key in ("pred", "code")):
        return SampleLayout("Qwen maths harness", {}, _qwen_samples)
    if any(map(_is_solution, first.values())):
        return SampleLayout("GSM8K solutions", {}, _gsm8k_samples)
    return None


def _harness_layout(first: _Row, path: Path, metric: str | None, regrade: bool) -> SampleLayout:
    """Return lm-evaluation-harness's layout: a row for each document and filter, with its metrics."""
    metrics = [key for key, value in first.items() if key != "doc_id" and isinstance(value, int | float)]
    known = [name for name in _HARNESS_METRICS if name in metrics]
    chosen = metric or next(iter(known or metrics), None)
    task = _HARNESS_FILE.match(path.name)
    seen: Counter[str] = Counter()
    first_filter = first.get("filter")

    def samples(row: _Row) -> Iterator[Fields]:
        seen[str(row["doc_id"])] += 1
        times = seen[str(row["doc_id"])]  # older versions repeat a document without naming the filter
        label = row.get("filter") or (f"filter {times}" if times > 1 else None)
        request = next(iter(row["arguments"].values())) if isinstance(row.get("arguments"), dict) else {}
        sample = {"benchmark": task and task[1], "problem_id": row["doc_id"], "gold": row.get("target")}
        sample |= {"prompt": request.get("arg_0"), "question": _document_text(row.get("doc"))}
        # A likelihood task has a request for each option, and no completion.
        replies = row["resps"][0] if isinstance(row["resps"][0][0], str) else []
        if regrade and replies:
            if label == first_filter:  # the filters share their replies, and we need none of them
                yield from (sample | {"sample": i, "completion": reply} for i, reply in enumerate(replies))
            return
        sample |= {"settings": label, "sample": 0} | _grade(row, chosen, metrics)
        if replies:
            answer = row["filtered_resps"][0]
            answer = answer[0] if isinstance(answer, list) else answer
            sample |= {"completion": replies[0], "answer": None if answer == "[invalid]" else answer}
        yield sample

    note = None
    if len(metrics) > 1 and not (metric or regrade):
        note = (
            f"It has the metrics {', '.join(metrics)}, and {chosen} was used. Choose another with --metric."
        )
    return SampleLayout("lm-evaluation-harness", {}, samples, by_folder=True, note=note)


def _document_text(document: Any) -> str | None:
    """Return a document's fields but for its ids, a line for each. Unlike the prompt, it has no examples."""
    fields = document.items() if isinstance(document, dict) else ()
    return "\n".join(str(value) for name, value in sorted(fields) if not _ID_FIELD.fullmatch(name)) or None


def _verl_layout(first: _Row, metric: str | None) -> SampleLayout:
    """Return the layout of verl's STEP.jsonl: a row for each sample, whose problem only its prompt names."""
    metrics = [key for key, value in first.items() if key != "step" and isinstance(value, int | float)]
    chosen = metric or ("acc" if "acc" in first else "score")

    def samples(row: _Row) -> Iterator[Fields]:
        sample = {"problem_id": _id_from_prompt(row["input"]), "benchmark": row.get("data_source")}
        sample |= {"step": row.get("step"), "prompt": row["input"], "completion": row["output"]}
        sample |= {"gold": row.get("gts")} | _grade(row, chosen, metrics)
        if not metric and sample["correct"] is not None:  # beside acc, score is the reward
            sample["reward"] = _grade(row, "score", metrics)["reward"]
        if "pred" in row:
            sample["answer"] = None if row["pred"] == "[INVALID]" else row["pred"]
        yield sample

    return SampleLayout("verl", {}, samples, by_folder=True)


def _qwen_samples(row: _Row) -> Iterator[Fields]:
    """Yield the samples in a row of the Qwen maths harness. Its `score` is the grade, and `gt` the gold."""
    names = {"code": "completion", "pred": "answer", "score": "correct", "pred_score": "score"}
    lists = {name: row[key] for key, name in names.items() if isinstance(row.get(key), list)}
    if "finish_reason" in row:
        lists["truncated"] = [reason == "length" for reason in row["finish_reason"]]
    if len({len(values) for values in lists.values()}) != 1:
        raise CellError(f"its lists ({', '.join(names)}) differ in length. Give each an entry per sample.")
    for number, values in enumerate(zip(*lists.values(), strict=True)):
        sample = dict(zip(lists, values, strict=True))
        if isinstance(sample.get("score"), list):  # a score for each step has no agreed total
            sample["score"] = sample["score"][0] if len(sample["score"]) == 1 else None
        if isinstance(sample.get("correct"), float):
            sample |= _grade_from_value(sample["correct"])
        yield sample | {
            "problem_id": row["idx"],
            "sample": number,
            "gold": row["gt"],
            "prompt": row.get("question") or row.get("problem"),
        }


def _gsm8k_samples(row: _Row) -> Iterator[Fields]:
    """Yield the samples in a row of GSM8K's example solutions, which has a column for each model."""
    problem = {"problem_id": _id_from_prompt(row["question"]), "prompt": row["question"]}
    problem["gold"] = str(row["ground_truth"]).rpartition("\nA: ")[2]
    for model, cell in row.items():
        if _is_solution(cell):
            _, marked, answer = cell["solution"].rpartition("\nA: ")
            solution = {
                "completion": cell["solution"],
                "answer": marked and answer,
                "correct": cell["is_correct"],
            }
            yield problem | {"run": model} | solution


def _is_solution(value: Any) -> bool:
    return isinstance(value, dict) and {"is_correct", "solution"} <= value.keys()


def _grade(row: _Row, metric: str | None, metrics: list[str]) -> Fields:
    """Return the metric's value as the reward. Only 1 or 0 also says whether the sample is right."""
    if not isinstance(value := row.get(metric or ""), int | float):
        choices = f"Choose --metric from {', '.join(metrics)}, or give" if metrics else "Give"
        raise CellError(f"there is no number for the metric {metric or ''}. {choices} --regrade.")
    return _grade_from_value(value)


def _grade_from_value(value: float) -> Fields:
    return {
        "correct": value == 1 if value in (0, 1) else None,
        "reward": float(value) if value == value else None,
    }


def _id_from_prompt(prompt: Any) -> str:
    return hashlib.sha256(str(prompt).encode(errors="replace")).hexdigest()[:12]
