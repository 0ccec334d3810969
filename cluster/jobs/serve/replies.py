"""Sampling the answers to one request, and writing them as an OpenAI response or a stream of events."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncGenerator, Sequence
from functools import partial
from typing import Any

from actors.temporal_sampler import TemporalRequest, TemporalSampler
from sampling.temporal.inference import Answer

Json = dict[str, Any]

_KEEP_ALIVE_SECONDS = 5
# A reasoning marker of several tokens, such as a header of gpt-oss, reads as text until it is whole.
_LONGEST_MARKER_CHARS = 100


class ResponseWriter:
    """The response to one request, with a choice for each of its `questions`.

    `stop` holds the request's own stop strings, which OpenAI's API leaves out of a completion.
    """

    def __init__(
        self,
        sampler: TemporalSampler,
        questions: Sequence[TemporalRequest],
        model: str,
        is_chat: bool,
        stop: Sequence[str],
    ) -> None:
        self._sampler, self._questions, self._is_chat, self._stop = sampler, questions, is_chat, stop
        self._common_fields = {
            "id": f"{'chatcmpl' if is_chat else 'cmpl'}-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model,
        }

    async def whole(self) -> Json:
        """Wait for every answer, and return the body of a response that is not streamed."""
        answers = await asyncio.gather(*map(self._sampler.answer, self._questions))
        choices = []
        for index, answer in enumerate(answers):
            text = self._final_text(index, answer)
            content = {"message": {"role": "assistant", "content": text}} if self._is_chat else {"text": text}
            choices.append({"index": index, **content, "logprobs": None, **self._final_fields(index, answer)})
        kind = "chat.completion" if self._is_chat else "text_completion"
        return self._common_fields | {"object": kind, "choices": choices, "usage": self._usage(answers)}

    async def events(self, with_usage: bool) -> AsyncGenerator[str]:
        """Yield the response as server-sent events. Closing the generator cancels the sampling.

        With k = 1 the text is sent as it is generated. Otherwise the chosen sample is sent once it is known.
        """
        texts: dict[int, str] = {}  # of each choice, so far
        sent = [0] * len(self._questions)  # the characters of those that the client has
        changed = asyncio.Event()

        def watch(index: int, text: str) -> None:
            texts[index] = self._with_plain_reasoning(index, self._settled_prefix(text), finished=False)
            changed.set()

        tasks = []
        for index, question in enumerate(self._questions):
            watcher = partial(watch, index) if question.strategy.k == 1 else None
            tasks.append(asyncio.create_task(self._sampler.answer(question, watcher=watcher)))
        unfinished = dict(enumerate(tasks))
        try:
            for index, task in unfinished.items():
                task.add_done_callback(lambda _: changed.set())
                if self._is_chat:
                    opening = {"role": "assistant", "content": ""}
                    yield self._event([{"index": index, "delta": opening, "finish_reason": None}])
            while unfinished:
                try:
                    await asyncio.wait_for(changed.wait(), _KEEP_ALIVE_SECONDS)
                except TimeoutError:
                    yield ": drawing\n\n"
                changed.clear()
                for index in list(unfinished):
                    ending: Json = {"finish_reason": None}
                    if tasks[index].done():
                        answer = unfinished.pop(index).result()
                        texts[index] = self._final_text(index, answer)
                        ending = self._final_fields(index, answer)
                    new = texts.get(index, "")[sent[index] :]
                    if new or ending["finish_reason"]:
                        sent[index] += len(new)
                        content = {"delta": {"content": new}} if self._is_chat else {"text": new}
                        yield self._event([{"index": index, **content, **ending}])
            if with_usage:
                yield self._event([], usage=self._usage([task.result() for task in tasks]))
            yield "data: [DONE]\n\n"
        finally:
            for task in tasks:
                task.cancel()

    def _event(self, choices: list[Json], **more: Json) -> str:
        kind = "chat.completion.chunk" if self._is_chat else "text_completion"
        return f"data: {json.dumps(self._common_fields | {'object': kind, 'choices': choices, **more})}\n\n"

    def _final_fields(self, index: int, answer: Answer) -> Json:
        """Return a finished choice's `finish_reason`, and retainrl's own fields about how it was chosen."""
        reason = "length" if answer.samples[answer.chosen].truncated else "stop"
        return {"finish_reason": reason, **self._sampler.describe(self._questions[index], answer)}

    def _usage(self, answers: Sequence[Answer]) -> Json:
        prompt = sum(len(question.prompts[0].token_ids) for question in self._questions)
        sampled = sum(answer.tokens for answer in answers)
        return {"prompt_tokens": prompt, "completion_tokens": sampled, "total_tokens": prompt + sampled}

    def _final_text(self, index: int, answer: Answer) -> str:
        return self._with_plain_reasoning(
            index, self._until_stop(answer.samples[answer.chosen].text), finished=True
        )

    def _with_plain_reasoning(self, index: int, text: str, *, finished: bool) -> str:
        """In a chat, put reasoning that the model marks with special tokens into `<think>` tags."""
        prompts = self._questions[index].prompts
        prompt = next((prompt for prompt in prompts if prompt.reply_format.has_special_markers()), None)
        if not (self._is_chat and prompt):
            return text
        plain = prompt.plain_reply(text)
        return plain if finished else plain[:-_LONGEST_MARKER_CHARS]

    def _until_stop(self, text: str) -> str:
        starts = [text.index(stop) for stop in self._stop if stop in text]
        return text[: min(starts, default=len(text))]

    def _settled_prefix(self, text: str) -> str:
        """Drop the end of an unfinished text that may yet be part of a character or of a stop string."""
        text = text.rstrip("\N{REPLACEMENT CHARACTER}")
        return text[: max(0, len(text) - max(map(len, self._stop), default=1) + 1)]
