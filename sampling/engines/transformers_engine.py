"""The embedded engine, for machines without vLLM."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from sampling.engines.caches import Cache, PaddedCache, padded
from sampling.engines.cohort import DecodeBatch
from sampling.engines.given import score_given
from sampling.engines.shared_cache import SharedCache
from sampling.kernels import fuse, suit_few_rows
from sampling.models import ModelSource, compute_dtype, obstacle_to_sharing, rounding
from sampling.tokenizer import Tokenizer
from sampling.types import Completion, GenerationRequest

# Bounds on what runs at once: the first limits the KV cache, the second the logits.
BATCH_TOKENS = 65_536
_BATCH_ROWS = 512
# A draw cannot join a running cohort. With a few side by side, none waits for a long one to end.
_COHORTS = 4


class TransformersEngine:
    def __init__(self, model: ModelSource, device: torch.device, sleeps: bool = False) -> None:
        self._tokenizer = Tokenizer(model)
        self._device, self._sleeps = device, sleeps
        self._resting: dict[torch.Tensor, torch.Size] = {}
        self.model = model.load(compute_dtype(device)).to(device).requires_grad_(False)
        fuse(self.model)
        suit_few_rows(self.model)
        self._adapters: dict[str | None, str] = {None: "__base__"}  # PEFT's name for each folder
        self._waiting: list[list[GenerationRequest]] = []
        self._given: dict[int, GenerationRequest] = {}
        self._running: dict[DecodeBatch, tuple[int, int]] = {}  # with the rows and tokens that it may come to
        self.shares_prompts = self._can_share()

    def add(self, draws: Sequence[GenerationRequest]) -> None:
        families: dict[object, list[GenerationRequest]] = {}
        for draw in draws:
            if draw.forced_tokens is None:
                family = draw.prompt.tobytes(), draw.seed, draw.adapter, draw.sampling
                families.setdefault(family, []).append(draw)
            else:
                self._given[draw.id] = draw
            if draw.adapter and draw.adapter not in self._adapters:
                self._load_adapter(draw.adapter)
        self._waiting += sorted(families.values(), key=lambda family: len(family[0].prompt))

    @torch.inference_mode()
    def step(self) -> dict[int, Completion]:
        if self._waiting and len(self._running) < _COHORTS:
            self._start_cohort()
        finished = {id_: own for cohort in self._running for id_, own in cohort.step().items()}
        self._drop_empty()
        if self._given:
            finished |= (scored := score_given(self._given.values(), self._logits, self._tokenizer))
            self.cancel(list(scored))
        return finished

    def text_so_far(self, draw: int) -> str:
        return "".join(self._tokenizer.decode(cohort.tokens.get(draw, ())) for cohort in self._running)

    def cancel(self, draws: Sequence[int]) -> None:
        gone = set(draws)
        self._given = {id_: draw for id_, draw in self._given.items() if id_ not in gone}
        self._waiting = [kept for own in self._waiting if (kept := [d for d in own if d.id not in gone])]
        for cohort in self._running:
            cohort.tokens = {id_: tokens for id_, tokens in cohort.tokens.items() if id_ not in gone}
        self._drop_empty()

    def load_weights(self, weights: Iterable[tuple[str, torch.Tensor]]) -> None:
        while self._resting:
            parameter, shape = self._resting.popitem()
            parameter.data = parameter.new_empty(shape)
        state = self.model.state_dict()
        for name, tensor in weights:
            state.pop(name).copy_(tensor)
        if state:
            raise ValueError(f"The new weights lack {', '.join(state)}")

    def sleep(self) -> None:
        """Buffers stay, since a `state_dict` does not bring all of them back."""
        if self._sleeps and not self._resting:
            for parameter in self.model.parameters():
                self._resting[parameter], parameter.data = parameter.shape, parameter.new_empty(0)
            torch.cuda.empty_cache()

    def _start_cohort(self) -> None:
        """The first waiting family and those that are sampled like it, as many as the bounds allow."""
        sampling, *_ = samplings = [replace(family[0].sampling, pattern=None) for family in self._waiting]
        alike = [place for place, own in enumerate(samplings) if own == sampling]
        rows, length, taken = 0, 0, set[int]()
        for place in alike:
            family = self._waiting[place]
            more = rows + len(family), max(length, len(family[0].prompt) + sampling.max_new_tokens)
            if (taken or self._running) and not self._has_room(more[0], more[0] * more[1]):
                if self._running:  # a fuller cohort will fit once the others have ended
                    return
                break
            (rows, length), taken = more, taken | {place}
        families = [self._waiting[place] for place in sorted(taken)]
        self._waiting = [family for place, family in enumerate(self._waiting) if place not in taken]
        cohort = DecodeBatch(families, self._new_cache(), self._tokenizer)
        self._running[cohort] = rows, rows * length

    def _has_room(self, rows: int, tokens: int) -> bool:
        used = self._running.values()
        return (
            rows + sum(r for r, _ in used) <= _BATCH_ROWS and tokens + sum(t for _, t in used) <= BATCH_TOKENS
        )

    def _drop_empty(self) -> None:
        self._running = {cohort: size for cohort, size in self._running.items() if cohort.tokens}

    def _load_adapter(self, folder: str) -> None:
        from peft import PeftModel

        name = self._adapters[folder] = f"adapter{len(self._adapters)}"
        if isinstance(self.model, PeftModel):
            self.model.load_adapter(folder, name, torch_device=str(self._device))
        else:
            self.model = PeftModel.from_pretrained(self.model, folder, name, torch_device=str(self._device))

    def _new_cache(self) -> Cache:
        return SharedCache(self._forward, self.model) if self.shares_prompts else PaddedCache(self._forward)

    @torch.no_grad()
    def _can_share(self) -> bool:
        """The shared cache replaces the model's attention, so it is tried against that on a few tokens."""
        if obstacle_to_sharing(self.model):
            return False

        def logprobs(cache: Cache) -> torch.Tensor:
            first = cache.start([np.array(own, np.int32) for own in ([3, 4, 5], [3, 6, 7, 8])], [None, None])
            return torch.cat([first, cache.extend([0, 0, 1], [9, 10, 11])]).log_softmax(dim=-1)

        expected = logprobs(PaddedCache(self._forward))
        try:
            gap = (logprobs(SharedCache(self._forward, self.model)) - expected).abs().mean()
        except Exception:  # a model's own code can fail in any way on what it was not written for
            return False
        return bool(gap < rounding(self.model.dtype))

    def _logits(
        self, token_ids: torch.Tensor, mask: torch.Tensor, adapters: list[str | None], last: int
    ) -> torch.Tensor:
        layout = padded(mask, mask.shape[1])
        output = self._forward(token_ids, adapters, **layout, use_cache=False, logits_to_keep=last)
        return output.logits[:, -last:]

    def _forward(self, token_ids: torch.Tensor, adapters: list[str | None], **arguments: Any) -> Any:
        names = [self._adapters[adapter] for adapter in adapters]
        return self.model(
            input_ids=token_ids.to(self._device, torch.long),
            **{key: own.to(self._device) if torch.is_tensor(own) else own for key, own in arguments.items()},
            **({"adapter_names": names} if len(self._adapters) > 1 else {}),
        )
