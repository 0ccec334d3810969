"""Having the judge mark the proofs that `eval` has sampled. Only those that lack a mark are put to it."""

import asyncio
import hashlib
import json
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.claims.brokenarxiv import judged_columns, read_points
from benchmarks.data.samples.grades import JudgeLabel
from cluster.jobs.evaluate.brokenarxiv import BrokenArxivSetup
from cluster.jobs.model_clients import Ask, identity, longest_prompt, model_clients
from cluster.jobs.progress import counting
from cluster.recipes.model_clients import JudgeConfig
from rewards.reasoning import stored_reply
from sampling.engines.errors import NoReply, Refused
from sampling.records.problem import Message
from sampling.run.caches import ResponseCache, Row
from sampling.run.samples import SCHEMA, write_samples
from sampling.seeds import derive_seed
from sampling.types import Completion, SamplingParams

_log = logging.getLogger(__name__)

TRIES = 3
_RETRY_TEMPERATURE = 0.6


@dataclass(frozen=True)
class _Mark:
    """`tries` counts those of earlier commands too, so that the next is a new sample.

    The `judgement` of one with no points has the reason as its first line.
    """

    points: int | None = None
    judgement: str = ""
    tries: int = 0


_EMPTY = _Mark(0, "Not put to the judge: nothing follows the reasoning.")


def judge_proofs(proving: BrokenArxivSetup, files: Sequence[Path], out: Path) -> None:
    """Mark each file of proofs, into one of the same name in `samples/` that replaces another judge's."""
    cache, label = ResponseCache(out / "judge"), _label(proving)
    questions = {question for file in files for _, question in _questions(file, proving) if question}
    marks = {question: _Mark(**cache.get([label.digest, question]) or {}) for question in sorted(questions)}

    def keep(question: str, mark: _Mark) -> None:
        cache.put([label.digest, question], asdict(mark))
        marks[question] = mark

    unmarked = [_chat(question) for question, mark in marks.items() if mark.points is None]
    _log.info(
        "Judging %s replies…" if unmarked else "Judging %s replies: all were there.", f"{len(unmarked):,}"
    )
    if unmarked:
        judge, recipe = proving.judge, proving.recipe
        room = longest_prompt(judge, recipe, unmarked) + judge.max_new_tokens
        with (
            model_clients([judge], recipe, cache, room) as [ask],
            counting("judgements", len(unmarked)) as done,
        ):
            asyncio.run(_mark_all(dict(marks), ask, judge, keep, done))
    if reasons := Counter(
        mark.judgement.partition("\n")[0] for mark in marks.values() if mark.points is None
    ):
        _log.warning(
            "Replies with no mark: %s. The commonest reason: %s",
            f"{reasons.total():,}",
            reasons.most_common(1)[0][0],
        )
    for file in files:
        rows = []
        for row, question in _questions(file, proving):
            mark = marks[question] if question else _EMPTY
            settings = label.added_to(row["settings"])
            rows.append(row | judged_columns(mark.points, mark.judgement) | {"settings": settings})
        write_samples(out / "samples" / file.name, pa.Table.from_pylist(rows, schema=SCHEMA))


async def _mark_all(
    marks: Mapping[str, _Mark],
    ask: Ask,
    judge: JudgeConfig,
    keep: Callable[[str, _Mark], None],
    done: Callable[[int], None],
) -> None:
    async def judge_one(question: str, before: int) -> None:
        for number in range(before, before + TRIES):
            try:
                reply = await ask(*_request(question, judge, number))
            except NoReply as error:  # the endpoint has done its own retries
                # A server's fault is no try, or an outage would change the judge's temperature.
                tries = number + isinstance(error, Refused)
                keep(question, _Mark(None, f"The judge gave no reply: {error}", tries))
                break
            keep(question, mark := _read(reply, number + 1))
            if mark.points is not None:
                break
        done(1)

    # From the cache, to show that the judge works: what is left may be only what it always refuses.
    if marked := next((question for question, mark in marks.items() if mark.points is not None), None):
        await ask(*_request(marked, judge, marks[marked].tries - 1))
    await asyncio.gather(
        *(judge_one(question, mark.tries) for question, mark in marks.items() if mark.points is None)
    )


def _read(reply: Completion, tries: int) -> _Mark:
    if (points := read_points(reply.text, reply.truncated)) is not None:
        return _Mark(points, reply.text, tries)
    fault = "was cut off. Raise judge.max_new_tokens" if reply.truncated else "gave no one mark from 0 to 2"
    return _Mark(None, f"The judge {fault}.\n\n{reply.text}".rstrip(), tries)


def _request(question: str, judge: JudgeConfig, number: int) -> tuple[list[Message], SamplingParams, int]:
    """Return the chat, settings and seed of one try. Retries are sampled, or a greedy judge would repeat."""
    temperature = max(judge.temperature, _RETRY_TEMPERATURE) if number else judge.temperature
    sampling = SamplingParams(1, judge.max_new_tokens, temperature, judge.top_p)
    return _chat(question), sampling, derive_seed(question, number)


def _chat(question: str) -> list[Message]:
    return [Message("user", question)]


def _questions(file: Path, proving: BrokenArxivSetup) -> Iterator[tuple[Row, str | None]]:
    rows = pq.read_table(file).to_pylist()
    problems = {problem.id: problem for problem in proving.problems[rows[0]["benchmark"]]}
    for row in rows:
        yield row, proving.rubric.question(problems[row["problem_id"]], stored_reply(row, row["completion"]))


def _label(proving: BrokenArxivSetup) -> JudgeLabel:
    judge = proving.judge
    parts = (
        identity(judge),
        proving.rubric.template,
        judge.max_new_tokens,
        float(judge.temperature),
        float(judge.top_p),
    )
    digest = hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:8]
    return JudgeLabel(Path(judge.model).name, digest, official=not proving.rubric.is_ours)
