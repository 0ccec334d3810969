"""The learner's saved state, which any number of ranks can load at any ZeRO stage.

It is a set of safetensors files. Each tensor is a slice of one flattened parameter: fp32 rows of master
weights and Adam's two moments. A file's metadata says which slices it has, so there is no index to write.
A rank saves the slices that it holds. To load, one rank reads each file and broadcasts it, slice by slice.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path, PurePath

import torch
import torch.distributed as dist
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from rl.learner.process_group import from_every_rank
from rl.learner.shards import Shard
from sampling.records.errors import UsageError

_PATTERN = "adam-*.safetensors"
# At 12 bytes each, 384 MiB. No file or slice is larger, which bounds the memory for saving and loading.
_FILE_ELEMENTS = 1 << 25


@dataclass(frozen=True)
class _Slice:
    name: str
    shape: list[int]  # of the whole parameter
    start: int
    stop: int
    steps: int  # Adam's count. At 0 there are no moments.

    @property
    def key(self) -> str:
        return f"{self.name}[{self.start}:{self.stop}]"

    @property
    def span(self) -> range:
        return range(self.start, self.stop)


def save(shards: Mapping[str, Shard], folder: Path, replicated: bool) -> None:
    """Write what this rank holds or, where every rank holds everything, its share of each parameter."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, slices in enumerate(_into_files(_own_slices(shards, replicated))):
        save_file(
            {own.key: shards[own.name].read(own.span) for own in slices},
            folder / _PATTERN.replace("*", f"{dist.get_rank():05}-{number:05}"),
            {"slices": json.dumps([asdict(own) for own in slices])},
        )


def files_to_fetch(names: Iterable[str]) -> list[str]:
    files = sorted(name for name in names if PurePath(name).match(_PATTERN))
    return files[dist.get_rank() :: dist.get_world_size()]


def load(shards: Mapping[str, Shard], folder: Path, replicated: bool, device: torch.device) -> None:
    """If the ranks' folders do not add up to this model's state, all raise, and nothing has changed."""
    files = {
        file: (reader, slices)
        for reader, contents in enumerate(from_every_rank(lambda: _contents(folder)))
        for file, slices in contents.items()
    }
    everything = [own for _, slices in files.values() for own in slices]
    _check_whole(everything, shards)
    # Only stage 0 counts for each parameter, and leaves out those that had no gradient.
    steps = {own.name: own.steps for own in everything}
    most = max(steps.values())
    for name, shard in shards.items():
        shard.restart(steps.get(name, 0) if replicated else most)
    for file, (reader, slices) in files.items():
        with safe_open(folder / file, "pt") if reader == dist.get_rank() else nullcontext() as opened:
            for own in slices:
                if opened is None:
                    size = (3 if own.steps else 1, len(own.span))
                    values = torch.empty(size, dtype=torch.float32, device=device)
                else:
                    values = opened.get_tensor(own.key).to(device)
                dist.broadcast(values, reader)
                shards[own.name].write(own.span, values)


def _own_slices(shards: Mapping[str, Shard], replicated: bool) -> Iterator[_Slice]:
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if replicated else (0, 1)
    for name, shard in shards.items():
        size = len(shard.held)
        own = shard.held[size * rank // ranks : size * (rank + 1) // ranks]
        for start in own[::_FILE_ELEMENTS]:
            yield _Slice(name, list(shard.shape), start, min(start + _FILE_ELEMENTS, own.stop), shard.steps)


def _into_files(slices: Iterable[_Slice]) -> list[list[_Slice]]:
    files: list[list[_Slice]] = []
    room = 0
    for own in slices:
        if len(own.span) > room:
            files.append([])
            room = _FILE_ELEMENTS
        files[-1].append(own)
        room -= len(own.span)
    return files


def _contents(folder: Path) -> dict[str, list[_Slice]]:
    contents = {}
    for file in sorted(folder.glob(_PATTERN)):
        try:
            with safe_open(file, "pt") as opened:
                contents[file.name] = [_Slice(**own) for own in json.loads(opened.metadata()["slices"])]
        except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
            raise UsageError(
                f"The saved state's {file.name} is damaged ({error}). Restore it from a copy."
            ) from error
    return contents


def _check_whole(slices: Sequence[_Slice], shards: Mapping[str, Shard]) -> None:
    covered: dict[str, int] = defaultdict(int)
    for own in sorted(slices, key=lambda own: own.start):
        if own.name not in shards or tuple(own.shape) != shards[own.name].shape:
            raise UsageError(
                f"The saved state has {own.name} of shape {own.shape}, which this learner does not train. "
                "Resume with the model and train.lora that saved it."
            )
        if own.start < covered[own.name]:
            raise UsageError(f"The saved state has {own.key} twice. Remove the files of any other state.")
        if own.start == covered[own.name]:
            covered[own.name] = own.stop
    for name, shard in shards.items():
        if covered[name] != math.prod(shard.shape):
            raise UsageError(
                f"The saved state lacks all or part of {name}. Restore its missing files, or resume with "
                "the model and train.lora that saved it."
            )
