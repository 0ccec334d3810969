"""Laying sequences out for the model: as a prefix tree, or as a plain padded batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sampling.prefix_tree import dictionary_order, prefix_tree
from sampling.types import TokenIds


@dataclass(frozen=True)
class TrainingSample:
    """A prompt and one completion. `weight` is that of each of the completion's tokens in the loss."""

    token_ids: TokenIds
    prompt_length: int
    advantage: float
    engine_logprobs: NDArray[np.float32]
    weight: float = 0.0

    @property
    def inputs(self) -> TokenIds:
        """What the model reads. The last token is only ever predicted."""
        return self.token_ids[:-1]

    @property
    def targets(self) -> TokenIds:
        return self.token_ids[self.prompt_length :]


@dataclass(frozen=True)
class Batch:
    """Model inputs, and where in them each of the T completion tokens is predicted.

    A `PrefixTree` has one row. A plain batch has no `subtree_ends`.
    """

    input_ids: Tensor  # [rows, width]
    position_ids: Tensor  # [rows, width]
    subtree_ends: Tensor | None  # [width]
    predictors: Tensor  # [T], indices into the flattened inputs
    targets: Tensor  # [T]
    sequences: Tensor  # [T], which trajectory
    advantages: Tensor  # [T]
    weights: Tensor  # [T]
    engine_logprobs: Tensor  # [T]


def depth_first(trajectories: Sequence[TrainingSample]) -> list[TrainingSample]:
    return sorted(trajectories, key=lambda trajectory: dictionary_order(trajectory.inputs))


def tree_batch(trajectories: Sequence[TrainingSample], device: torch.device) -> Batch:
    """Each distinct prefix once. The trajectories should be in `depth_first` order."""
    tree = prefix_tree([trajectory.inputs for trajectory in trajectories])
    return _batch(
        trajectories, tree.paths, tree.tokens[None], tree.positions[None], tree.subtree_ends, device
    )


def plain_batch(trajectories: Sequence[TrainingSample], device: torch.device) -> Batch:
    """A row for each trajectory. Padding is on the right, where a causal model never looks."""
    width = max(len(trajectory.inputs) for trajectory in trajectories)
    tokens = np.zeros((len(trajectories), width), dtype=np.int64)
    paths = []
    for row, trajectory in enumerate(trajectories):
        tokens[row, : len(trajectory.inputs)] = trajectory.inputs
        paths.append(row * width + np.arange(len(trajectory.inputs)))
    positions = np.tile(np.arange(width), (len(trajectories), 1))
    return _batch(trajectories, paths, tokens, positions, None, device)


def _batch(
    trajectories: Sequence[TrainingSample],
    paths: Sequence[np.ndarray],
    tokens: np.ndarray,
    positions: np.ndarray,
    ends: np.ndarray | None,
    device: torch.device,
) -> Batch:
    def joined(parts: list[np.ndarray], dtype: torch.dtype) -> Tensor:
        return torch.tensor(np.concatenate(parts), dtype=dtype, device=device)

    def for_each_token(values: Sequence[float], dtype: torch.dtype) -> Tensor:
        return joined([np.repeat(values, [len(t.targets) for t in trajectories])], dtype)

    predictors = [path[t.prompt_length - 1 :] for t, path in zip(trajectories, paths, strict=True)]
    return Batch(
        input_ids=torch.tensor(tokens, device=device),
        position_ids=torch.tensor(positions, device=device),
        subtree_ends=None if ends is None else torch.tensor(ends, device=device),
        predictors=joined(predictors, torch.long),
        targets=joined([t.targets for t in trajectories], torch.long),
        sequences=for_each_token(range(len(trajectories)), torch.long),
        advantages=for_each_token([t.advantage for t in trajectories], torch.float32),
        weights=for_each_token([t.weight for t in trajectories], torch.float32),
        engine_logprobs=joined([t.engine_logprobs for t in trajectories], torch.float32),
    )
