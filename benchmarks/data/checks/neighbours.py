"""Finding, for each text, the few texts of a large set that could be near copies of it.

Each text is probed by a sample of its runs of 16 characters, digits masked, and by its list of numbers.
A probe that very many texts share says nothing and is dropped, so time and memory grow in step with the
texts, however alike they are.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from benchmarks.data.checks.wording import Wording

LONGEST = 20_000  # characters of a text that are compared
_RUN = 16
_FEWEST_PROBES, _MOST_PROBES = 48, 256
_TOO_COMMON = 200
_TEMPLATE = 8  # so many texts with the same words are a template, and not copies of one problem
_CANDIDATES = 5
_LEAST_SCORE = 3
_TABLE = 1 << 24
_BLOCK = 500
_DIGITS = re.compile(rb"[0-9][0-9]*")

_Hashes = NDArray[np.uint64]


@dataclass(frozen=True)
class Neighbours:
    """Likeliest first. `templated` and `usual_numbers`: many texts have this one's words, or its numbers."""

    indices: list[int]
    templated: bool
    usual_numbers: bool


def find_neighbours(texts: Sequence[Wording], among: Sequence[Wording]) -> Iterator[Neighbours]:
    probes = [_probes(text) for text in texts]
    vocabulary = np.unique(np.concatenate(probes))
    holders, counts = _index(among, vocabulary)
    for start in range(0, len(texts), _BLOCK):
        columns = [np.searchsorted(vocabulary, own) for own in probes[start : start + _BLOCK]]
        ends = np.cumsum([0, *map(len, columns)])
        every = np.concatenate(columns)
        weights = 1 + 1 / (1 + counts[every])
        weights[ends[1:] - 1] *= _LEAST_SCORE  # the numbers are enough by themselves
        scores = sparse.csr_array((weights, every, ends), shape=(len(columns), len(vocabulary))) @ holders
        for row, own in enumerate(columns):
            found = slice(scores.indptr[row], scores.indptr[row + 1])
            likely = np.flatnonzero(scores.data[found] >= _LEAST_SCORE)
            best = likely[np.argsort(-scores.data[found][likely], kind="stable")[:_CANDIDATES]]
            shared = np.sort(counts[own[:-1]][counts[own[:-1]] > 0])
            templated = not len(shared) or shared[len(shared) // 4] >= _TEMPLATE
            yield Neighbours(scores.indices[found][best].tolist(), templated, counts[own[-1]] >= _TEMPLATE)


def _probes(text: Wording) -> _Hashes:
    """The runs with the lowest hashes, and last the numbers."""
    runs = np.unique(_hashed_runs(_masked(text)))
    count = min(max(len(runs) // 8, _FEWEST_PROBES), _MOST_PROBES)
    return np.append(runs[:count], np.uint64(_hashed_numbers(text)))


def _index(texts: Sequence[Wording], vocabulary: _Hashes) -> tuple[sparse.csr_array, NDArray[np.int64]]:
    """Which texts hold each probe that is not too common, and how many hold each of them all."""
    maybe = np.zeros(_TABLE, dtype=bool)
    maybe[vocabulary % _TABLE] = True
    counts = np.zeros(len(vocabulary), dtype=np.int64)
    found = []
    for start in range(0, len(texts), _BLOCK):
        block = texts[start : start + _BLOCK]
        masked = [_masked(text) for text in block]
        runs = _hashed_runs(b"\0".join(masked))  # no probe holds a zero, so none spans two texts
        places = np.flatnonzero(maybe[runs & np.uint64(_TABLE - 1)])
        owners = np.searchsorted(np.cumsum([len(text) + 1 for text in masked]), places, side="right")
        hashes = np.append(runs[places], np.array(list(map(_hashed_numbers, block)), dtype=np.uint64))
        owners = np.append(owners, np.arange(len(block))) + start
        columns = np.minimum(np.searchsorted(vocabulary, hashes), len(vocabulary) - 1)
        pairs = np.unique((columns * len(texts) + owners)[vocabulary[columns] == hashes])
        np.add.at(counts, pairs // len(texts), 1)
        found.append(pairs[counts[pairs // len(texts)] <= _TOO_COMMON])
    columns, owners = np.divmod(np.concatenate(found), len(texts))
    rare = counts[columns] <= _TOO_COMMON
    entries = np.ones(rare.sum(), dtype=np.float32), (columns[rare], owners[rare])
    return sparse.csr_array(entries, shape=(len(vocabulary), len(texts))), counts


def _masked(text: Wording) -> bytes:
    return _DIGITS.sub(b"0", text.letters[:LONGEST])


def _hashed_runs(text: bytes) -> _Hashes:
    if len(text) < _RUN:
        return np.empty(0, dtype=np.uint64)
    eights: _Hashes = np.ndarray(len(text) - 7, dtype="<u8", buffer=text, strides=(1,))
    mixed = eights[:-8] * np.uint64(0x9E3779B97F4A7C15)
    mixed = ((mixed ^ (mixed >> np.uint64(32))) + eights[8:]) * np.uint64(0xBF58476D1CE4E5B9)
    return mixed ^ (mixed >> np.uint64(29))


def _hashed_numbers(text: Wording) -> int:
    return int.from_bytes(hashlib.blake2b(" ".join(text.numbers).encode(), digest_size=8).digest())
