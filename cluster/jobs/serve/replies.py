"""The answers to one request, as an OpenAI response or as its stream of events."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncGenerator, Sequence
from functools import partial
from typing import Any

from actors.temporal_sampler import TemporalRequest, TemporalSampler
from sampling.temporal.answering import Answer

Json = dict[str, Any]

_KEEP_ALIVE_SECONDS = 5
# Characters. A marker of several tokens, such as a header of gpt-oss, reads as text until it is whole.
_LONGEST_MARKER = 100


class Reply:
    """`stop` are the request's own stop texts, which OpenAI's API leaves out of a completion."""

    def __init__(
        self,
        answerer: TemporalSampler,
        questions: Sequence[TemporalRequest],
        model: str,
        chat: bool,
        stop: Sequence[str],
    ) -> None:
        self._answerer, self._questions, self._chat, self._stop = answerer, questions, chat, stop
        self._head = {
            "id": f"{'chatcmpl' if chat else 'cmpl'}-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model,
        }

    async def whole(self) -> Json:
        answers = await asyncio.gather(*map(self._answerer.answer, self._questions))
        choices = []
        for index, answer in enumerate(answers):
            text = self._text(index, answer)
            content = {"message": {"role": "assistant", "content": text}} if self._chat else {"text": text}
            choices.append({"index": index, **content, "logprobs": None, **self._ending(index, answer)})
        kind = "chat.completion" if self._chat else "text_completion"
        return self._head | {"object": kind, "choices": choices, "usage": self._usage(answers)}

    async def events(self, with_usage: bool) -> AsyncGenerator[str]:
        """A lone draw comes as it is written. Of several, the chosen one comes once it is known."""
        texts, sent, changed = dict[int, str](), [0] * len(self._questions), asyncio.Event()

        def watch(index: int, text: str) -> None:
            texts[index] = self._readable(index, self._certain(text), finished=False)
            changed.set()

        tasks = [
            asyncio.create_task(
                self._answerer.answer(q, watcher=partial(watch, i) if q.strategy.k == 1 else None)
            )
            for i, q in enumerate(self._questions)
        ]
        unfinished = dict(enumerate(tasks))
        try:
            for index, task in unfinished.items():
                task.add_done_callback(lambda _: changed.set())
                if self._chat:
                    yield self._event(
                        [
                            {
                                "index": index,
                                "delta": {"role": "assistant", "content": ""},
                                "finish_reason": None,
                            }
                        ]
                    )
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
                        texts[index] = self._text(index, answer)
                        ending = self._ending(index, answer)
                    if (new := texts.get(index, "")[sent[index] :]) or ending["finish_reason"]:
                        sent[index] += len(new)
                        content = {"delta": {"content": new}} if self._chat else {"text": new}
                        yield self._event([{"index": index, **content, **ending}])
            if with_usage:
                yield self._event([], usage=self._usage([task.result() for task in tasks]))
            yield "data: [DONE]\n\n"
        finally:
            for task in tasks:
                task.cancel()

    def _event(self, choices: list[Json], **more: Json) -> str:
        kind = "chat.completion.chunk" if self._chat else "text_completion"
        return f"data: {json.dumps(self._head | {'object': kind, 'choices': choices, **more})}\n\n"

    def _ending(self, index: int, answer: Answer) -> Json:
        reason = "length" if answer.draws[answer.chosen].truncated else "stop"
        return {"finish_reason": reason, **self._answerer.describe(self._questions[index], answer)}

    def _usage(self, answers: Sequence[Answer]) -> Json:
        prompt = sum(len(question.prompts[0].token_ids) for question in self._questions)
        drawn = sum(answer.tokens for answer in answers)
        return {"prompt_tokens": prompt, "completion_tokens": drawn, "total_tokens": prompt + drawn}

    def _text(self, index: int, answer: Answer) -> str:
        return self._readable(index, self._until_stop(answer.draws[answer.chosen].text), finished=True)

    def _readable(self, index: int, text: str, *, finished: bool) -> str:
        """In a chat, reasoning that the model marks with special tokens comes in `<think>` tags instead."""
        prompts = self._questions[index].prompts
        prompt = next((prompt for prompt in prompts if prompt.reply_format.has_special_markers()), None)
        if not (self._chat and prompt):
            return text
        return prompt.plain_reply(text)[: None if finished else -_LONGEST_MARKER]

    def _until_stop(self, text: str) -> str:
        return text[: min((place for stop in self._stop if (place := text.find(stop)) >= 0), default=None)]

    def _certain(self, text: str) -> str:
        """Less what could still turn out to be part of a character, or of a stop text."""
        text = text.rstrip("\N{REPLACEMENT CHARACTER}")
        return text[: max(0, len(text) - max(map(len, self._stop), default=1) + 1)]
