"""Reading the cross-lesson panel at the last checkpoint, directly and in several calls."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import product
from typing import TYPE_CHECKING

from benchmarks.facts.cross import CrossQuestion
from benchmarks.facts.multicall import direct, multi_call
from cluster.jobs.inputs import content_digest
from cluster.jobs.progress import counting
from sampling.run.checkpoint import Checkpoint
from sampling.run.directory import RunDirectory
from sampling.run.example import Expert
from sampling.types import Completion, Prompt, SamplingParams

if TYPE_CHECKING:
    from cluster.jobs.teach.course import Curriculum
    from cluster.jobs.teach.reading import Call

_RECALL_TOKENS = 64
_WAYS = {"direct": direct, "multi-call": multi_call}


def is_read(run: RunDirectory, questions: Sequence[CrossQuestion]) -> bool:
    keys = [line["key"] for line in run.metrics("cross-lesson")]
    return not questions or sorted(keys) == sorted(
        _key(*own, run.lineage()[-1]["digest"]) for own in product(_WAYS, questions)
    )


async def read_cross(course: "Curriculum", run: RunDirectory, call: "Call", at: Checkpoint) -> None:
    from cluster.jobs.teach.voice import RoutedGenerator

    wanted = {_key(way, own, at.digest): (way, own) for way, own in product(_WAYS, course.cross)}
    if had := {line["key"] for line in run.metrics("cross-lesson")}:
        # With no panel given, what was read at this checkpoint still holds.
        run.keep_metrics(
            lambda own: own["key"] in wanted if wanted else own["step"] == at.step, "cross-lesson"
        )
    missing = [key for key in wanted if key not in had]

    async def route(question: str) -> tuple[Expert, str | None]:
        [expert] = await call("experts", [question])
        return expert, lessons.get(expert.adapter, expert.adapter)

    async def generate(expert: Expert, prompt: Prompt, sampling: SamplingParams) -> Completion:
        return (await call("answers", expert, [(prompt, sampling)]))[0]

    lessons = await call("lessons")
    sampling = SamplingParams(1, _RECALL_TOKENS, 0, stop=tuple(course.recipe.prompt.stop))
    voice = RoutedGenerator(
        route, generate, await call("base"), course.tokenizer, course.style, sampling, course.max_tokens
    )
    with counting("cross-lesson answers", len(missing)) as answered:
        for key in missing:
            way, question = wanted[key]
            steps = await _WAYS[way](voice, question.prompt)
            line = {"step": at.step, "id": question.id, "way": way, "prompt": question.prompt}
            line |= {"answer": steps[-1].reply, **question.score(steps[-1].reply)}
            run.append_metrics(line | {"steps": list(map(asdict, steps)), "key": key}, "cross-lesson")
            answered(1)


def _key(way: str, question: CrossQuestion, digest: str) -> str:
    return content_digest([way, question, digest])[:16]
