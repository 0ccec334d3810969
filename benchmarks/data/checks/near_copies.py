"""Normalising prompts, and finding for each the few of a large set that could be near copies of it.

Each text is probed by a sample of its 16-grams of characters, digits masked, and by its list of numbers. A
probe that very many texts share says nothing and is dropped, so time and memory grow in step with the texts,
however alike they are.
"""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from benchmarks.data.rows import batched
from sampling.records.problem import Problem

_NUMBER = re.compile(r"[0-9][0-9]*(?:\.[0-9]+)?")
_STYLING = re.compile(
    r"\\(?:(?:left|right|displaystyle|text(?:bf|it|rm)?|math(?:bf|it|rm)|operatorname|q?quad)(?![a-z])"
    r"|[dt](?=frac)|[()\[\]!])|,(?<=\d,)(?=\d{3}(?!\d))|\{,\}|!(?<=[a-z]{3}!)|\*\*(?![\d(])"
)
_IGNORED = b" \t\n\r\f\v\0$\\{}.,;:?\"'`~"
_PLAIN = {"‘": "", "’": "", "“": "", "”": "", "−": "-", "–": "-", "—": "-"}
_TYPESET = re.compile(f"[{''.join(_PLAIN)}]")
_SENTENCE_END = re.compile(r"(?<=[.?!:])\s+|\n")
_REQUEST_FOR_A_BOX = re.compile(r"\\boxed\{+(?:\}|answer|true|false)", re.IGNORECASE)
_PROBLEMS_SAMPLED = 1000
_SHORTEST_INSTRUCTION = 16
_MAX_INSTRUCTIONS = 40

MAX_CHARACTERS = 20_000  # characters of a text that are compared
_GRAM = 16
_MIN_PROBES, _MAX_PROBES = 48, 256
_TOO_COMMON = 200
_TEMPLATE_SIZE = 8  # so many texts with the same words are a template, and not copies of one problem
_CANDIDATES = 5
_MIN_SCORE = 3
_FILTER_SIZE = 1 << 24
_BLOCK = 500
_DIGITS = re.compile(rb"[0-9][0-9]*")

_Hashes = NDArray[np.uint64]


@dataclass(frozen=True, slots=True)
class NormalizedText:
    """A prompt without what two copies of one problem differ in: case, spacing, styling and instructions.

    `letters` are the characters that are left, as UTF-8, and `numbers` the numbers in it, in order.
    """

    letters: bytes
    numbers: tuple[str, ...]

    def digest(self) -> bytes:
        """Return a hash of the text, for where a whole set of texts would take too much memory."""
        return hashlib.blake2b(
            b"\0".join([self.letters, " ".join(self.numbers).encode()]), digest_size=16
        ).digest()


def question_text(problem: Problem) -> str:
    """Return the prompt without any system message, so that a chat matches the same question as text."""
    prompt = problem.prompt
    return prompt if isinstance(prompt, str) else "\n".join(m.content for m in prompt if m.role != "system")


def make_normalizer(*sets: Sequence[Problem]) -> Callable[[Problem], NormalizedText]:
    """Return a function that normalises a problem of these sets, taking out any set's instructions."""
    instructions = sorted({text for problems in sets for text in _instructions(problems)})
    instructions.sort(key=len, reverse=True)
    return lambda problem: _normalized(question_text(problem), instructions)


def _normalized(text: str, instructions: Sequence[bytes] = ()) -> NormalizedText:
    if not text.isascii():
        text = _TYPESET.sub(lambda mark: _PLAIN[mark[0]], unicodedata.normalize("NFKC", text))
    text = _STYLING.sub("", text.lower())
    whole = letters = text.encode(errors="replace").translate(None, _IGNORED)
    for instruction in instructions:
        letters = letters.replace(instruction, b"")
    return NormalizedText(letters or whole, tuple(_NUMBER.findall(text)))


def _instructions(problems: Sequence[Problem]) -> list[bytes]:
    """Return the normalised sentences that ask for a box, or that half of the set's groups have."""
    sample = problems[:: max(len(problems) // _PROBLEMS_SAMPLED, 1)]
    groups: dict[str, set[str]] = {}
    for problem in sample:
        for sentence in _SENTENCE_END.split(question_text(problem)):
            groups.setdefault(sentence, set()).add(problem.group)
    common = max(len({problem.group for problem in sample}) / 2, 3)
    found = [
        _normalized(sentence).letters
        for sentence in sorted(groups, key=lambda sentence: -len(groups[sentence]))
        if len(groups[sentence]) >= common or (_REQUEST_FOR_A_BOX.search(sentence) and _only_asks(sentence))
    ]
    return [letters for letters in found if len(letters) >= _SHORTEST_INSTRUCTION][:_MAX_INSTRUCTIONS]


def _only_asks(sentence: str) -> bool:
    """Whether a sentence that asks for a box does only that, and does not also hold the problem."""
    return len(sentence) < 120 and not re.search(r"[\d=<>^]", sentence)


@dataclass(frozen=True)
class Neighbours:
    """The indices of the texts that could be near copies of one text, the likeliest first.

    `templated` means that many texts have this one's words, and `usual_numbers` that many have its numbers.
    """

    indices: list[int]
    templated: bool
    usual_numbers: bool


def find_neighbours(texts: Sequence[NormalizedText], among: Iterable[NormalizedText]) -> Iterator[Neighbours]:
    """Yield the neighbours of each of `texts` in `among`, which is passed over once and not kept."""
    probes = [_probes(text) for text in texts]
    vocabulary = np.unique(np.concatenate(probes))
    holders, counts = _index(among, vocabulary)
    for start in range(0, len(texts), _BLOCK):
        columns = [np.searchsorted(vocabulary, hashes) for hashes in probes[start : start + _BLOCK]]
        ends = np.cumsum([0, *map(len, columns)])
        every = np.concatenate(columns)
        weights = 1 + 1 / (1 + counts[every])
        weights[ends[1:] - 1] *= _MIN_SCORE  # the numbers are enough by themselves
        scores = sparse.csr_array((weights, every, ends), shape=(len(columns), len(vocabulary))) @ holders
        for row, probe_columns in enumerate(columns):
            found = slice(scores.indptr[row], scores.indptr[row + 1])
            likely = np.flatnonzero(scores.data[found] >= _MIN_SCORE)
            best = likely[np.argsort(-scores.data[found][likely], kind="stable")[:_CANDIDATES]]
            shared = np.sort(counts[probe_columns[:-1]][counts[probe_columns[:-1]] > 0])
            templated = not len(shared) or shared[len(shared) // 4] >= _TEMPLATE_SIZE
            yield Neighbours(
                scores.indices[found][best].tolist(), templated, counts[probe_columns[-1]] >= _TEMPLATE_SIZE
            )


def _probes(text: NormalizedText) -> _Hashes:
    """Return the lowest hashes of the text's 16-grams, and last the hash of its numbers."""
    grams = np.unique(_hashed_grams(_masked(text)))
    count = min(max(len(grams) // 8, _MIN_PROBES), _MAX_PROBES)
    return np.append(grams[:count], np.uint64(_hashed_numbers(text)))


def _index(
    texts: Iterable[NormalizedText], vocabulary: _Hashes
) -> tuple[sparse.csr_array, NDArray[np.int64]]:
    """Return which texts hold each probe that is not too common, and how many texts hold each probe."""
    may_be_probe = np.zeros(_FILTER_SIZE, dtype=bool)
    may_be_probe[vocabulary % _FILTER_SIZE] = True
    counts = np.zeros(len(vocabulary), dtype=np.int64)
    found, text_count = [], 0
    for block in batched(texts, _BLOCK):
        masked = [_masked(text) for text in block]
        grams = _hashed_grams(b"\0".join(masked))  # no probe holds a zero, so none spans two texts
        places = np.flatnonzero(may_be_probe[grams & np.uint64(_FILTER_SIZE - 1)])
        owners = np.searchsorted(np.cumsum([len(text) + 1 for text in masked]), places, side="right")
        hashes = np.append(grams[places], np.array(list(map(_hashed_numbers, block)), dtype=np.uint64))
        owners = np.append(owners, np.arange(len(block)))
        columns = np.minimum(np.searchsorted(vocabulary, hashes), len(vocabulary) - 1)
        pairs = np.unique((columns * _BLOCK + owners)[vocabulary[columns] == hashes])
        columns, owners = np.divmod(pairs, _BLOCK)
        np.add.at(counts, columns, 1)
        found.append(np.stack([columns, owners + text_count])[:, counts[columns] <= _TOO_COMMON])
        text_count += len(block)
    columns, owners = np.concatenate(found, axis=1)
    rare = counts[columns] <= _TOO_COMMON
    entries = np.ones(rare.sum(), dtype=np.float32), (columns[rare], owners[rare])
    return sparse.csr_array(entries, shape=(len(vocabulary), text_count)), counts


def _masked(text: NormalizedText) -> bytes:
    return _DIGITS.sub(b"0", text.letters[:MAX_CHARACTERS])


def _hashed_grams(text: bytes) -> _Hashes:
    """Return a 64-bit hash of the 16 bytes at every position of the text."""
    if len(text) < _GRAM:
        return np.empty(0, dtype=np.uint64)
    eights: _Hashes = np.ndarray(len(text) - 7, dtype="<u8", buffer=text, strides=(1,))
    mixed = eights[:-8] * np.uint64(0x9E3779B97F4A7C15)
    mixed = ((mixed ^ (mixed >> np.uint64(32))) + eights[8:]) * np.uint64(0xBF58476D1CE4E5B9)
    return mixed ^ (mixed >> np.uint64(29))


def _hashed_numbers(text: NormalizedText) -> int:
    return int.from_bytes(hashlib.blake2b(" ".join(text.numbers).encode(), digest_size=8).digest())
