"""Counting the tokens of very many texts exactly, without tokenising each of them.

Nearly every tokenizer starts a new token at the space before a word. A text's length is then the sum of its
words' lengths, and each distinct word is tokenised only once. Where that cannot be established for a
tokenizer, every text is tokenised.
"""

import json
import re
from collections.abc import Sequence
from itertools import chain, product
from typing import Any

from sampling.tokenizer import Tokenizer

# How a vocabulary may spell a space: as itself, as byte-level BPE does, or as SentencePiece does.
_INNER_SPACE = re.compile("[^ Ġ▁][ Ġ▁]")
_SPACE_TO_SENTENCEPIECE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
# Every pair of these is tried on either side of a space, to see that the pre-tokenizer treats them apart.
_EDGES = (
    "a",
    "Word",
    "A",
    "7",
    "12345",
    ".",
    "...",
    "'",
    "'s",
    "(",
    "/",
    "é",
    "中",
    "🙂",
    "\n",
    "\t",
    " ",
    "",
)
_TEXTS_COMPARED = 256
_CACHE_BYTES = 2**26
_BYTES_PER_ENTRY = 100  # of a cached word, besides its characters


class TokenCounter:
    """Gives the lengths that `Tokenizer.encode` would, for one batch of texts after another.

    The first batch is simply tokenised, since it is often the only one. The later ones are counted word by
    word, provided that this gives the right lengths for texts of the first batch and for awkward probes.
    """

    def __init__(self, tokenizer: Tokenizer, *, templated: bool) -> None:
        self._tokenizer, self._templated = tokenizer, templated
        self._first_batch: Sequence[str] = ()
        self._has_chosen = False
        self._by_word: _WordCounter | None = None

    def count(self, texts: Sequence[str]) -> list[int]:
        """Return the number of tokens in each text."""
        if not self._first_batch:
            self._first_batch = texts[:_TEXTS_COMPARED]
        elif not self._has_chosen:
            self._by_word, self._has_chosen = self._checked_word_counter(), True
        return self._by_word.count(texts) if self._by_word else self._count_plainly(texts)

    def _count_plainly(self, texts: Sequence[str]) -> list[int]:
        return [len(token_ids) for token_ids in self._tokenizer.encode(texts, templated=self._templated)]

    def _checked_word_counter(self) -> "_WordCounter | None":
        """Return a counter by words, or None if it might not agree with this tokenizer."""
        pretrained = self._tokenizer.pretrained
        backend = getattr(pretrained, "backend_tokenizer", None)
        # A unigram model compares sums of floats, which may round differently in a part of the text.
        if backend is None or type(backend.model).__name__ == "Unigram":
            return None
        if backend.normalizer and not _keeps_words_apart(json.loads(backend.normalizer.__getstate__())):
            return None
        # Whether such a token matches depends on what the normalizer made of the word before it.
        added = pretrained.added_tokens_decoder.values()
        if backend.normalizer and any(token.single_word and token.normalized for token in added):
            return None
        texts = [
            *self._first_batch,
            *(f"x{left} {right}y {right}" for left, right in product(_EDGES, _EDGES)),
        ]
        expected = self._count_plainly(texts)  # first, as it switches off the backend's saved truncation
        counter = _WordCounter(backend, _word_boundary(pretrained), add_special_tokens=not self._templated)
        return counter if counter.count(texts) == expected else None


class _WordCounter:
    """Adds up the lengths of the words into which `boundary` cuts a text, and remembers those it has seen."""

    def __init__(self, backend: Any, boundary: re.Pattern[str], *, add_special_tokens: bool) -> None:
        self._backend, self._boundary, self._add_special_tokens = backend, boundary, add_special_tokens
        # A text's first word has no space before it, and is charged for any BOS.
        self._first_words: dict[str, int] = {}
        self._later_words: dict[str, int] = {}
        self._cached_bytes = 0

    def count(self, texts: Sequence[str]) -> list[int]:
        """Return the number of tokens in each text."""
        if self._cached_bytes > _CACHE_BYTES:
            self._first_words, self._later_words, self._cached_bytes = {}, {}, 0
        later = [self._boundary.split(text) for text in texts]
        first = [words.pop(0) for words in later]
        self._learn(self._first_words, set(first), after="")
        self._learn(self._later_words, set(chain.from_iterable(later)), after="a")
        length_of = self._later_words.__getitem__
        return [
            self._first_words[word] + sum(map(length_of, words))
            for word, words in zip(first, later, strict=True)
        ]

    def _learn(self, lengths: dict[str, int], words: set[str], after: str) -> None:
        """Add the new words to `lengths`, each with the tokens that it adds when it follows `after`."""
        new = list(words.difference(lengths))
        texts = [f"{after} {word}" for word in new] if after else new
        alone, *encoded = self._backend.encode_batch_fast(
            [after, *texts], add_special_tokens=self._add_special_tokens
        )
        before = len(alone) if after else 0
        lengths.update((word, len(tokens) - before) for word, tokens in zip(new, encoded, strict=True))
        self._cached_bytes += sum(map(len, new)) + _BYTES_PER_ENTRY * len(new)


def _keeps_words_apart(normalizer: dict[str, Any]) -> bool:
    """Whether a normalizer is known to neither add nor remove a space inside a text. NFKC may add one."""
    if normalizer["type"] == "Sequence":
        return all(map(_keeps_words_apart, normalizer["normalizers"]))
    return normalizer["type"] in ("NFC", "Prepend") or normalizer == _SPACE_TO_SENTENCEPIECE


def _word_boundary(pretrained: Any) -> re.Pattern[str]:
    """Return a pattern for the spaces that no token of this vocabulary reaches across.

    Those are all spaces, except after other whitespace, after a character that some token has before a space
    (Gemma has `> </`), and after the last character of an added token, which may strip or add a space.
    """
    added = [token.content for token in pretrained.added_tokens_decoder.values()]
    with_spaces = filter(_INNER_SPACE.search, pretrained.get_vocab())
    tokens = [*added, *(pretrained.convert_tokens_to_string([token]) for token in with_spaces)]
    joining = {character for token in tokens for character in re.findall(r"\S(?= )", token)}
    # A byte-level token may hold only the end of a character, which could then be any beyond ASCII.
    beyond_ascii = "" if "".join(joining).isascii() else "\x80-\U0010ffff"
    joining.update(token[-1] for token in added if token)
    return re.compile(rf" (?<=[^\s▁{re.escape(''.join(sorted(joining)))}{beyond_ascii}] )")
