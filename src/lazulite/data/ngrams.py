"""Free text as hashed words and character n-grams."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice, pairwise
from zlib import crc32

import numpy as np

from lazulite.data.cells import folded

BUCKETS = 1 << 22
MAX_WORDS = 1000  # of a cell, that are read
SPELT_WORDS = 50  # the first words, which also give character n-grams
_WORD = r"\w{1,40}|[^\w\s]"

RECIPE = (
    "Normalise the cell to NFKC and fold its case. Its words are the first"
    f" {MAX_WORDS} matches of the regular expression {_WORD}. Its terms are 'w' + each word,"
    " 'p' + each two neighbouring words with a space between them, 't' + all the words with"
    f" spaces between them, and, for the first {SPELT_WORDS} words with a space on each side,"
    " 'c' + each run of 3 or 4 characters. A term's bucket is the CRC-32 of its UTF-8, modulo"
    f" {BUCKETS}."
)


def hashed(cells: Iterable[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each cell, the distinct buckets of its terms in order, and how often each occurs."""
    pattern, spelt = re.compile(_WORD), lru_cache(1 << 16)(_spelt)
    for cell in cells:
        words = [found[0] for found in islice(pattern.finditer(folded(cell)), MAX_WORDS)]
        terms = [f"w{word}" for word in words] + [f"p{a} {b}" for a, b in pairwise(words)]
        terms.append("t" + " ".join(words))
        hashes = chain(map(crc32, map(str.encode, terms)), *map(spelt, words[:SPELT_WORDS]))
        buckets, counts = np.unique(np.fromiter(hashes, np.uint32) % BUCKETS, return_counts=True)
        yield buckets, counts.astype(np.float32)


def _spelt(word: str) -> list[int]:
    text = f" {word} "
    runs = (text[start : start + size] for size in (3, 4) for start in range(len(text) - size + 1))
    return [crc32(f"c{run}".encode()) for run in runs]
