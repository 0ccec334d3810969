"""Top-p, for both engines."""

import numpy as np
import torch


def outside_nucleus(logits: torch.Tensor, top_p: torch.Tensor | float) -> torch.Tensor:
    """Which tokens top-p drops. `top_p` may be a column. Tokens that tie with the last one kept are kept."""
    # On a CPU, NumPy sorts values many times as fast as torch, which also works out their places.
    rising = torch.from_numpy(np.sort(logits.numpy())) if logits.is_cpu else logits.sort().values
    dropped = (rising.softmax(dim=-1).cumsum(dim=-1)[:, :-1] <= 1 - top_p).sum(dim=-1, keepdim=True)
    return logits < rising.gather(-1, dropped)
