"""The code of ours that runs in the worker processes of a tensor-parallel vLLM."""

import multiprocessing
import os
from collections.abc import Callable
from threading import Thread

import torch
from vllm.distributed import get_tp_group

from sampling.engines.buckets import BucketLayout, SharedBucket, WeightStream, open_shared
from sampling.engines.protocol import Weights


class WeightLoadingExtension:
    """Methods that vLLM mixes into its workers, by which they load new weights a bucket at a time."""

    # Both come from vLLM's worker class.
    device: torch.device
    reload_weights: Callable[..., None]

    def try_call(self, method: str, *arguments: object) -> str | None:
        """Call one of the other methods, and return the text of its error, if any.

        Were the error raised, vLLM would leave the other workers' replies unread.
        """
        try:
            getattr(self, method)(*arguments)
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        return None

    def start_loading(self) -> None:
        """Start vLLM's reload on a thread, where it waits for the first bucket."""

        def load(weights: Weights) -> None:
            if self.device.type == "cuda":
                torch.cuda.set_device(self.device)  # each thread starts on the first GPU
            self.reload_weights(weights_iterator=weights)

        self._weight_stream = WeightStream(load)

    def open_bucket(self, layout: BucketLayout, shared: SharedBucket) -> None:
        """Open the bucket in the first worker, and allocate room for it in the others.

        This is apart from `load_bucket`, so that a worker's lack of memory leaves no other in a collective.
        """
        # Only the first worker is on the bucket's GPU. Any other would need a CUDA context there.
        if get_tp_group().rank_in_group == 0:
            self._bucket = open_shared(shared).to(self.device)
        else:
            self._bucket = torch.empty(layout.size, dtype=torch.uint8, device=self.device)

    def load_bucket(self, layout: BucketLayout) -> None:
        """Broadcast the open bucket from the first worker, and hand its tensors to the reload."""
        get_tp_group().broadcast(self._bucket)
        if self.device.type == "cuda":
            # vLLM gives this thread a CUDA stream of its own, which the loading thread would not wait for.
            torch.cuda.current_stream().synchronize()
        self._weight_stream.put(layout.unpack(self._bucket))
        del self._bucket

    def finish_loading(self) -> None:
        """Wait until the reload has taken in every bucket."""
        self._weight_stream.finish()


def _exit_with(parent: multiprocessing.process.BaseProcess) -> None:
    parent.join()
    os._exit(1)


# vLLM notices its parent's death only between calls: not while it loads, nor inside a collective.
# This import is the first code of ours that a worker runs.
if _parent := multiprocessing.parent_process():
    Thread(target=_exit_with, args=(_parent,), daemon=True).start()
