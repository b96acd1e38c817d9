"""What the families share: layers that wait for their weights, and attention with a cache."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeVar

import numpy as np

import lazulite as lz
from lazulite import nn
from lazulite.core.record import composite
from lazulite.core.recording.tape import local
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn import functional as F
from lazulite.nn.parameter import UnshapedParameter

Layer = TypeVar("Layer", bound=nn.Module)

SHORTEST_SPAN = 256


def awaiting(layer: Layer, *shape: int) -> Layer:
    """The layer, with a weight that is never drawn, since one of this shape will be loaded."""
    layer.weight = UnshapedParameter(shape)
    return layer


def linear(inputs: int, outputs: int, bias: bool = False) -> nn.Linear:
    return awaiting(nn.Linear(outputs, bias=bias), outputs, inputs)


class Embedding(nn.Module):
    """`nn.Embedding`, but without the random vectors that it starts with."""

    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        self.weight = UnshapedParameter((rows, width))

    def forward(self, ids: Tensor) -> Tensor:
        return F.embedding(ids, self.weight)


def bucket(size: int, least: int) -> int:
    """The next of 2, 3, 4, 6, 8, 12, ... from `least` up. Each new shape is a new program."""
    size = max(size, least)
    step = 1 << max(size.bit_length() - 2, 0)
    return -(-size // step) * step


class Cache:
    """Each layer's keys and values for the tokens read so far, in memory that is allocated once.

    `length` counts those tokens. Lower it to forget the last ones.
    """

    def __init__(self, layers: int, shape: tuple[int, int, int, int], like: Tensor) -> None:
        self.batch_size, _, self.capacity, _ = shape
        self.length = 0
        zeros = np.zeros(shape, np.float32)
        self.keys = [lz.tensor(zeros, like.dtype, like.device) for _ in range(layers)]
        self.values = [lz.tensor(zeros, like.dtype, like.device) for _ in range(layers)]


class Window:
    """The tokens that a forward pass reads: their positions, and the cache of earlier ones."""

    def __init__(self, ids: Tensor, cache: Cache | None) -> None:
        start = cache.length if cache else 0
        self.end = start + ids.shape[1]
        self.positions = lz.tensor(np.arange(start, self.end), device=ids.device)
        self.cache = cache
        self._span = min(bucket(self.end, SHORTEST_SPAN), cache.capacity) if cache else self.end

    def attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, size: int, p: float) -> Tensor:
        """Causal attention with dropout `p`, on (batch, length, heads * size)."""
        cache = self.cache
        if cache is None:
            q, k, v = (_heads(x, size) for x in (q, k, v))
            return _merged(F.scaled_dot_product_attention(q, k, v, None, p, True, enable_gqa=True))
        out, cache.keys[layer], cache.values[layer] = _attend_to_cache(
            q, k, v, cache.keys[layer], cache.values[layer], self.positions, span=self._span
        )
        return out

    def through(self, layers: nn.ModuleList) -> Iterator[nn.Module]:
        """Each layer in turn. With a cache they run in equal groups, which share one program.

        Planning takes as long as a program is, and is repeated for each new shape. But a flush
        costs time on every token, so the groups are larger for one token than for a prompt.
        """
        most = 2 if len(self.positions) == 1 else 1
        group = max(size for size in range(1, most + 1) if len(layers) % size == 0)
        grouped = self.cache and self.positions.device.type == "cpu"  # a GPU would idle between
        for index, layer in enumerate(layers):
            if grouped and index % group == 0:
                local.tape.flush()
            yield layer
        if grouped:
            local.tape.flush()


@composite
def _attend_to_cache(
    q: Tensor, k: Tensor, v: Tensor, keys: Tensor, values: Tensor, positions: Tensor, *, span: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Attention to the first `span` places, and the cache with `k` and `v` at their positions."""
    q, k, v = (_heads(x, keys.shape[-1]) for x in (q, k, v))
    keys, values = keys.index_copy(2, positions, k), values.index_copy(2, positions, v)
    # Not `is_causal`, which would take the first query to be at position 0.
    visible = lz.arange(span, dtype=lz.int32) <= positions.int()[:, None]
    out = F.scaled_dot_product_attention(
        q, keys[:, :, :span], values[:, :, :span], visible, enable_gqa=True
    )
    return _merged(out), keys, values


def _heads(x: Tensor, size: int) -> Tensor:
    return x.unflatten(-1, (-1, size)).transpose(1, 2)


def _merged(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)
