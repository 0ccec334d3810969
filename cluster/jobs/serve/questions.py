"""Turning a request into questions, within the server's limits."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

from actors.temporal_sampler import TemporalRequest
from cluster.jobs.infer.checkpoint_pool import CheckpointPool, check_strategy
from cluster.jobs.serve.requests import ChatRequest, TextRequest
from sampling.prompts import PromptStyle, build_prompts
from sampling.records.errors import UsageError
from sampling.records.problem import Message, Problem
from sampling.seeds import derive_seed
from sampling.temporal.answering import Strategy
from sampling.tokenizer import Tokenizer
from sampling.types import Prompt, SamplingParams

# Dividing logits by less would overflow them.
_LEAST_TEMPERATURE = 0.01


@dataclass(frozen=True)
class Asker:
    """`sampling` and the pool's strategy are the defaults. There is a tokenizer for each team of engines."""

    pool: CheckpointPool
    tokenizers: Sequence[Tokenizer]
    style: PromptStyle
    sampling: SamplingParams
    max_k: int
    max_context: int

    def questions(self, request: ChatRequest | TextRequest) -> list[TemporalRequest]:
        """One for each choice of the response. Raises `UsageError`."""
        strategy, n = self._strategy(request), request.n or 1
        if (draws := len(request.prompts()) * n * strategy.k) > self.max_k:
            raise UsageError(
                f"The request needs {draws} draws (k × n × prompts), past the limit of {self.max_k}."
            )
        seed = secrets.randbits(62) if request.seed is None else request.seed
        questions = []
        for asked in request.prompts():
            problem = Problem("request", asked, None, self.pool.grader("auto"), "")
            prompts = [self._prompt(problem, tokenizer) for tokenizer in self.tokenizers]
            sampling = self._sampling(request, max(len(prompt.token_ids) for prompt in prompts))
            questions += [
                TemporalRequest(prompts, derive_seed(seed, i), sampling, strategy) for i in range(n)
            ]
        return questions

    def example(self) -> Prompt:
        """Return the prompt that a chat of one message becomes."""
        chat = (Message("user", "(the client's message)"),)
        return self._prompt(Problem("request", chat, None, self.pool.grader("auto"), ""), self.tokenizers[0])

    def _strategy(self, request: ChatRequest | TextRequest) -> Strategy:
        usual = self.pool.strategy
        t, select = request.t or usual.t, request.select or usual.select
        weights, early_stop = usual.weights if t == usual.t else None, usual.early_stop and select == "maj"
        strategy = Strategy(request.k or usual.k, t, select, usual.spacing, weights, early_stop)
        check_strategy(strategy, len(self.pool.models), self.pool.scorer is not None, self.max_k)
        return strategy

    def _prompt(self, problem: Problem, tokenizer: Tokenizer) -> Prompt:
        """A chat goes through the chat template. Plain text is continued as it stands."""
        if not isinstance(problem.prompt, str):
            return build_prompts([problem], self.style, tokenizer)[0]
        bos = tokenizer.pretrained.bos_token
        [token_ids] = tokenizer.encode(
            [problem.prompt], templated=bool(bos and problem.prompt.startswith(bos))
        )
        if not len(token_ids):
            raise UsageError("The prompt has no tokens.")
        reply_format = tokenizer.reply_format(self.style.chat_template, self.style.chat_template_kwargs)
        return Prompt(problem, problem.prompt, token_ids, reply_format=reply_format)

    def _sampling(self, request: ChatRequest | TextRequest, prompt_tokens: int) -> SamplingParams:
        usual, room = self.sampling, self.max_context - prompt_tokens
        tokens = (
            request.max_completion_tokens or request.max_tokens or max(1, min(usual.max_new_tokens, room))
        )
        if tokens > room:
            raise UsageError(
                f"The prompt has {prompt_tokens} tokens and may get {tokens} more, which is past this "
                f"server's maximum context length of {self.max_context}."
            )
        temperature = usual.temperature if request.temperature is None else request.temperature
        return replace(
            usual,
            max_new_tokens=tokens,
            temperature=temperature if temperature >= _LEAST_TEMPERATURE else 0,
            top_p=request.top_p or usual.top_p,
            stop=(*usual.stop, *(request.stop or ())),
        )
