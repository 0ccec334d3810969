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
from rl.learner.shards import ParameterShard
from sampling.records.errors import UsageError

_PATTERN = "adam-*.safetensors"
# At 12 bytes each, 384 MiB. No file or slice is larger, which bounds the memory for saving and loading.
_FILE_ELEMENTS = 1 << 25


@dataclass(frozen=True)
class _Slice:
    """Elements `start` to `stop` of one flattened parameter. The fields' names are in the file format."""

    name: str
    shape: list[int]  # of the whole parameter
    start: int
    stop: int
    steps: int  # Adam's count. At 0 there are no moments.

    @property
    def key(self) -> str:
        """The name of its tensor in the safetensors file."""
        return f"{self.name}[{self.start}:{self.stop}]"

    @property
    def span(self) -> range:
        return range(self.start, self.stop)


def save(shards: Mapping[str, ParameterShard], folder: Path, replicated: bool) -> None:
    """Write this rank's shards. If every rank holds everything (`replicated`), each writes an equal part."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, slices in enumerate(_group_into_files(_slices_to_save(shards, replicated))):
        save_file(
            {piece.key: shards[piece.name].read(piece.span) for piece in slices},
            folder / _PATTERN.replace("*", f"{dist.get_rank():05}-{number:05}"),
            {"slices": json.dumps([asdict(piece) for piece in slices])},
        )


def files_to_fetch(names: Iterable[str]) -> list[str]:
    """Return the files of a saved state that this rank is to read. Each file goes to exactly one rank."""
    files = sorted(name for name in names if PurePath(name).match(_PATTERN))
    return files[dist.get_rank() :: dist.get_world_size()]


def load(shards: Mapping[str, ParameterShard], folder: Path, replicated: bool, device: torch.device) -> None:
    """Fill this rank's shards from the files in all the ranks' folders.

    If those do not add up to this model's state, every rank raises `UsageError`, and nothing has changed.
    """
    files = {
        file: (reader, slices)
        for reader, contents in enumerate(from_every_rank(lambda: _list_slices(folder)))
        for file, slices in contents.items()
    }
    all_slices = [piece for _, slices in files.values() for piece in slices]
    _check_complete(all_slices, shards)

    # Stage 0 counts Adam's steps for each parameter, leaving out those in which it had no gradient. The
    # other stages have one count for many parameters.
    steps = {piece.name: piece.steps for piece in all_slices}
    most_steps = max(steps.values())
    for name, shard in shards.items():
        shard.set_steps(steps.get(name, 0) if replicated else most_steps)

    for file, (reader, slices) in files.items():
        with safe_open(folder / file, "pt") if reader == dist.get_rank() else nullcontext() as opened:
            for piece in slices:
                if opened is None:
                    size = (3 if piece.steps else 1, len(piece.span))
                    values = torch.empty(size, dtype=torch.float32, device=device)
                else:
                    values = opened.get_tensor(piece.key).to(device)
                dist.broadcast(values, reader)
                shards[piece.name].write(piece.span, values)


def _slices_to_save(shards: Mapping[str, ParameterShard], replicated: bool) -> Iterator[_Slice]:
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if replicated else (0, 1)
    for name, shard in shards.items():
        size = len(shard.held)
        span = shard.held[size * rank // ranks : size * (rank + 1) // ranks]
        for start in span[::_FILE_ELEMENTS]:
            yield _Slice(name, list(shard.shape), start, min(start + _FILE_ELEMENTS, span.stop), shard.steps)


def _group_into_files(slices: Iterable[_Slice]) -> list[list[_Slice]]:
    files: list[list[_Slice]] = []
    room = 0
    for piece in slices:
        if len(piece.span) > room:
            files.append([])
            room = _FILE_ELEMENTS
        files[-1].append(piece)
        room -= len(piece.span)
    return files


def _list_slices(folder: Path) -> dict[str, list[_Slice]]:
    """Return the slices of each file in a folder, by the file's name, reading only its metadata."""
    contents = {}
    for file in sorted(folder.glob(_PATTERN)):
        try:
            with safe_open(file, "pt") as opened:
                contents[file.name] = [_Slice(**fields) for fields in json.loads(opened.metadata()["slices"])]
        except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
            raise UsageError(
                f"The saved state's {file.name} is damaged ({error}). Restore it from a copy."
            ) from error
    return contents


def _check_complete(slices: Sequence[_Slice], shards: Mapping[str, ParameterShard]) -> None:
    """Raise `UsageError` unless the slices cover every trained parameter exactly once, and nothing else."""
    if not slices:
        raise UsageError(
            f"The saved state has no {_PATTERN}. Restore them from a copy. A state in DeepSpeed's own format "
            "loads only while train.deepspeed offloads to NVMe."
        )
    covered: dict[str, int] = defaultdict(int)  # each parameter is covered up to this element
    for piece in sorted(slices, key=lambda piece: piece.start):
        if piece.name not in shards or tuple(piece.shape) != shards[piece.name].shape:
            raise UsageError(
                f"The saved state has {piece.name} of shape {piece.shape}, which this learner does not "
                "train. Resume with the model and train.lora that saved it."
            )
        if piece.start < covered[piece.name]:
            raise UsageError(f"The saved state has {piece.key} twice. Remove the files of any other state.")
        if piece.start == covered[piece.name]:
            covered[piece.name] = piece.stop
    for name, shard in shards.items():
        if covered[name] != math.prod(shard.shape):
            raise UsageError(
                f"The saved state lacks all or part of {name}. Restore its missing files, or resume with "
                "the model and train.lora that saved it."
            )
