"""The keys and values of the tokens that a language model has read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import lazulite as lz
from lazulite.core.tensors.tensor import Tensor
from lazulite.models.text.tokenizer import shared_length
from lazulite.nn import functional as F


@dataclass(eq=False, repr=False)
class Cache:
    """Each layer's keys and values, as (sequences, heads, capacity, size), written in place.

    `tokens` lists each sequence's ids, with None for those that came in a tensor.
    """

    keys: list[Tensor]
    values: list[Tensor]
    tokens: list[list[int | None]]

    @classmethod
    def empty(cls, layers: int, shape: tuple[int, int, int, int], dtype: Any, device: Any) -> Cache:
        zeros = np.zeros(shape, np.float32)
        keys, values = ([lz.tensor(zeros, dtype, device) for _ in range(layers)] for _ in range(2))
        return cls(keys, values, [[] for _ in range(shape[0])])

    @classmethod
    def gathered(cls, parts: Sequence[tuple[Cache, list[int]]], capacity: int) -> Cache:
        """A new cache that holds the listed sequences of some others.

        Copying them costs about as much as a few steps of attention, which reads them all too.
        """

        def gather(*tensors: Tensor) -> Tensor:
            pieces = [x[rows] for x, (_, rows) in zip(tensors, parts, strict=True)]
            whole = lz.cat([F.pad(x, (0, 0, 0, capacity - x.shape[2])) for x in pieces])
            lz.sync()  # or the temporaries of every layer would be alive together
            return whole

        keys = list(map(gather, *(cache.keys for cache, _ in parts)))
        values = list(map(gather, *(cache.values for cache, _ in parts)))
        return cls(keys, values, [cache.tokens[row][:] for cache, rows in parts for row in rows])

    @property
    def batch_size(self) -> int:
        return len(self.tokens)

    @property
    def capacity(self) -> int:
        return self.keys[0].shape[2]

    @property
    def length(self) -> int:
        """The number of tokens in the longest sequence. Lower it to forget the last ones."""
        return max(map(len, self.tokens))

    @length.setter
    def length(self, length: int) -> None:
        for tokens in self.tokens:
            del tokens[length:]

    def grow(self, capacity: int) -> None:
        """Make room for this many tokens in each sequence."""
        if capacity > self.capacity:
            larger = self.gathered([(self, list(range(self.batch_size)))], capacity)
            self.keys, self.values = larger.keys, larger.values

    def shared(self, ids: Sequence[int]) -> int:
        """How many of these ids the first sequence starts with."""
        return shared_length(self.tokens[0], ids)

    def __repr__(self) -> str:
        return f"Cache(batch_size={self.batch_size}, {self.length} of {self.capacity} tokens)"
