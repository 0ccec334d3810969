"""What runs in the worker processes of a tensor-parallel vLLM, which mixes `Extension` into its workers."""

import multiprocessing
import os
from collections.abc import Callable
from threading import Thread

import torch
from vllm.distributed import get_tp_group

from sampling.engines.buckets import Layout, Shared, open_shared
from sampling.engines.feed import Weights, WeightStream


class Extension:
    device: torch.device
    reload_weights: Callable[..., None]

    def attempt(self, method: str, *arguments: object) -> str | None:
        """Gives the error's text. Were it raised, vLLM would leave the other workers' replies unread."""
        try:
            getattr(self, method)(*arguments)
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        return None

    def start_feed(self) -> None:
        def load(weights: Weights) -> None:
            if self.device.type == "cuda":
                torch.cuda.set_device(self.device)  # each thread starts on the first GPU
            self.reload_weights(weights_iterator=weights)

        self._feed = WeightStream(load)

    def open_bucket(self, layout: Layout, shared: Shared) -> None:
        """Apart from `feed_bucket`, so that a worker that runs out of memory leaves none in a collective."""
        # Only the first worker is on the bucket's GPU. Any other would need a CUDA context there.
        if get_tp_group().rank_in_group == 0:
            self._bucket = open_shared(shared).to(self.device)
        else:
            self._bucket = torch.empty(layout.size, dtype=torch.uint8, device=self.device)

    def feed_bucket(self, layout: Layout) -> None:
        get_tp_group().broadcast(self._bucket)
        if self.device.type == "cuda":
            # vLLM gives this thread a stream of its own, which the feed's thread would not wait for.
            torch.cuda.current_stream().synchronize()
        self._feed.put(layout.unpack(self._bucket))
        del self._bucket

    def finish_feed(self) -> None:
        self._feed.finish()


def _end_with(parent: multiprocessing.process.BaseProcess) -> None:
    parent.join()
    os._exit(1)


# vLLM notices its parent's death only between calls: not while it loads, nor inside a collective.
# This import is the first code of ours that a worker runs.
if _parent := multiprocessing.parent_process():
    Thread(target=_end_with, args=(_parent,), daemon=True).start()
