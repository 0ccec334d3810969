"""Other tools' rows, as rows of the samples table."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Values = dict[str, Any]

_HARNESS_FILE = re.compile(r"samples_(.+)_\d{4}-\d\d-\d\dT")
_ID_FIELD = re.compile(r"(.*_)?(u?u?id|idx|ind|index)", re.IGNORECASE)
_HARNESS_METRICS = (
    "exact_match",
    "acc",
    "math_verify",
    "acc_norm",
    "prompt_level_strict_acc",
    "pass@1",
    "em",
)


class LayoutError(Exception):
    """A row that its layout cannot explain. The message gives the remedy, and the caller the place."""


@dataclass(frozen=True)
class Layout:
    """`samples` turns a row into one or more. `by_folder`: the tool gives each model a folder."""

    samples: Callable[[Values], Iterator[Values]]
    by_folder: bool = False
    note: str | None = None


def foreign_layout(first: Values, path: Path, *, metric: str | None, regrade: bool) -> Layout | None:
    """The layout of a file that begins with this row, if another tool wrote it."""
    if {"doc_id", "resps"} <= first.keys():
        return _harness(first, path, metric, regrade)
    if {"input", "output", "score"} <= first.keys():
        return _verl(first, metric)
    if "gt" in first and any(isinstance(first.get(key), list) for key in ("pred", "code")):
        return Layout(_qwen)
    if any(map(_is_solution, first.values())):
        return Layout(_gsm8k)
    return None


def _harness(first: Values, path: Path, metric: str | None, regrade: bool) -> Layout:
    """lm-evaluation-harness writes a row for each document and filter, with the metrics beside it."""
    metrics = [key for key, value in first.items() if key != "doc_id" and isinstance(value, int | float)]
    known = [name for name in _HARNESS_METRICS if name in metrics]
    chosen = metric or next(iter(known or metrics), None)
    task = _HARNESS_FILE.match(path.name)
    seen: Counter[str] = Counter()
    first_filter = first.get("filter")

    def samples(row: Values) -> Iterator[Values]:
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
                yield from (sample | {"sample": i, "completion": own} for i, own in enumerate(replies))
            return
        sample |= {"settings": label, "sample": 0} | _grade(row, chosen, metrics)
        if replies:
            answer = row["filtered_resps"][0]
            answer = answer[0] if isinstance(answer, list) else answer
            sample |= {"completion": replies[0], "answer": None if answer == "[invalid]" else answer}
        yield sample

    note = f"It has the metrics {', '.join(metrics)}, and {chosen} was used. Choose another with --metric."
    return Layout(samples, True, note if len(metrics) > 1 and not (metric or regrade) else None)


def _document_text(document: Any) -> str | None:
    """A document's fields but for its ids, a line for each. Unlike the prompt, it has no examples in it."""
    fields = document.items() if isinstance(document, dict) else ()
    return "\n".join(str(value) for name, value in sorted(fields) if not _ID_FIELD.fullmatch(name)) or None


def _verl(first: Values, metric: str | None) -> Layout:
    """verl writes STEP.jsonl, with a row for each sample and nothing but the prompt to name its problem."""
    metrics = [key for key, value in first.items() if key != "step" and isinstance(value, int | float)]
    chosen = metric or ("acc" if "acc" in first else "score")

    def samples(row: Values) -> Iterator[Values]:
        sample = {"problem_id": _digest(row["input"]), "benchmark": row.get("data_source")}
        sample |= {"step": row.get("step"), "prompt": row["input"], "completion": row["output"]}
        sample |= {"gold": row.get("gts")} | _grade(row, chosen, metrics)
        if not metric and sample["correct"] is not None:  # beside acc, score is the reward
            sample["reward"] = _grade(row, "score", metrics)["reward"]
        if "pred" in row:
            sample["answer"] = None if row["pred"] == "[INVALID]" else row["pred"]
        yield sample

    return Layout(samples, True)


def _qwen(row: Values) -> Iterator[Values]:
    """The Qwen maths harness writes a row a problem. Its `score` is the grade, and `answer` the gold."""
    names = {"code": "completion", "pred": "answer", "score": "correct", "pred_score": "score"}
    lists = {name: row[key] for key, name in names.items() if isinstance(row.get(key), list)}
    if "finish_reason" in row:
        lists["truncated"] = [reason == "length" for reason in row["finish_reason"]]
    if len({len(own) for own in lists.values()}) != 1:
        raise LayoutError(f"its lists ({', '.join(names)}) differ in length. Give each an entry per sample.")
    for number, values in enumerate(zip(*lists.values(), strict=True)):
        sample = dict(zip(lists, values, strict=True))
        if isinstance(sample.get("score"), list):  # a score for each step has no agreed total
            sample["score"] = sample["score"][0] if len(sample["score"]) == 1 else None
        if isinstance(sample.get("correct"), float):
            sample |= _marked(sample["correct"])
        yield sample | {
            "problem_id": row["idx"],
            "sample": number,
            "gold": row["gt"],
            "prompt": row.get("question") or row.get("problem"),
        }


def _gsm8k(row: Values) -> Iterator[Values]:
    """GSM8K's example solutions have a column for each model."""
    problem = {"problem_id": _digest(row["question"]), "prompt": row["question"]}
    problem["gold"] = str(row["ground_truth"]).rpartition("\nA: ")[2]
    for model, own in row.items():
        if _is_solution(own):
            _, marked, answer = own["solution"].rpartition("\nA: ")
            graded = {
                "completion": own["solution"],
                "answer": marked and answer,
                "correct": own["is_correct"],
            }
            yield problem | {"run": model} | graded


def _is_solution(value: Any) -> bool:
    return isinstance(value, dict) and {"is_correct", "solution"} <= value.keys()


def _grade(row: Values, metric: str | None, metrics: list[str]) -> Values:
    """The metric's raw value is the reward. Only a value of 1 or 0 says by itself what is right or wrong."""
    if not isinstance(mark := row.get(metric or ""), int | float):
        choices = f"Choose --metric from {', '.join(metrics)}, or give" if metrics else "Give"
        raise LayoutError(f"there is no number for the metric {metric or ''}. {choices} --regrade.")
    return _marked(mark)


def _marked(mark: float) -> Values:
    return {"correct": mark == 1 if mark in (0, 1) else None, "reward": float(mark) if mark == mark else None}


def _digest(prompt: Any) -> str:
    return hashlib.sha256(str(prompt).encode(errors="replace")).hexdigest()[:12]
