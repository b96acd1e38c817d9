"""Causal attention, with a padding mask, a sliding window or a cache."""

from __future__ import annotations

import numpy as np

import lazulite as lz
from lazulite.core.record import composite
from lazulite.core.tensors.tensor import Tensor
from lazulite.models.language.cache import Cache
from lazulite.models.text.layers import merge_heads, split_heads
from lazulite.nn import functional as F

Rotation = tuple[Tensor | None, Tensor | None]  # the cosine and sine of each position's angles


class Window:
    """The tokens that a forward pass reads: their positions, and the cache of earlier ones.

    A token sees those whose positions are no later than its own. Padding gets the positions after
    its sequence's real tokens, wherever it stands. So no real token sees it, and in a cache it
    lands where later tokens will overwrite it.
    """

    def __init__(self, ids: Tensor, cache: Cache | None, mask: Tensor | None) -> None:
        self.cache, length = cache, ids.shape[1]
        self.end = (cache.length if cache else 0) + length
        starts = np.array([[len(tokens)] for tokens in cache.tokens] if cache else [[0]])
        if mask is None:
            self.positions = lz.tensor(starts + np.arange(length), device=ids.device)
        else:
            real, padding = mask.long().cumsum(1), (~mask).long().cumsum(1)
            order = lz.where(mask, real, real[:, -1:] + padding) - 1
            self.positions = lz.tensor(starts, device=ids.device) + order
        self._in_order = mask is None and cache is None

    def attend(
        self,
        layer: int,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        size: int,
        p: float,
        reach: int | None = None,
        rotation: Rotation = (None, None),
    ) -> Tensor:
        """Attention on (batch, length, heads * size), with dropout `p`.

        With a `reach`, a token sees only that many, itself included. `rotation` turns `q` and `k`.
        """
        reach = None if reach is None or reach >= self.end else reach
        if cache := self.cache:
            stored = cache.keys[layer], cache.values[layer]
            out, cache.keys[layer], cache.values[layer] = _attend_to_cache(
                q, k, v, *stored, self.positions, *rotation, size=self.end, reach=reach
            )
            return out
        causal = self._in_order and reach is None
        mask = None if causal else _visible(self.positions, self.positions, reach=reach)
        q, k, v = _heads(q, k, v, *rotation, head_size=size)
        return merge_heads(
            F.scaled_dot_product_attention(q, k, v, mask, p, causal, enable_gqa=True)
        )


@composite
def _visible(queries: Tensor, keys: Tensor, *, reach: int | None) -> Tensor:
    """Which keys each query sees, from their positions, as (batch, 1, queries, keys)."""
    queries, keys = queries[:, None, :, None], keys[:, None, None]
    return keys <= queries if reach is None else (keys <= queries) & (keys > queries - reach)


@composite
def _attend_to_cache(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    keys: Tensor,
    values: Tensor,
    places: Tensor,
    cos: Tensor | None,
    sin: Tensor | None,
    *,
    size: int,
    reach: int | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The result of attention, and the cache with `k` and `v` in their places.

    It reads the first `size` places of the cache, which are those that have been filled.
    """
    q, k, v = _heads(q, k, v, cos, sin, head_size=keys.shape[-1])
    index = places[:, None, :, None].expand(k.shape)
    visible = _visible(places, lz.arange(size)[None], reach=reach)
    keys, values = keys.scatter(2, index, k), values.scatter(2, index, v)
    out = F.scaled_dot_product_attention(
        q, keys[:, :, :size], values[:, :, :size], visible, enable_gqa=True
    )
    return merge_heads(out), keys, values


@composite
def _heads(
    q: Tensor, k: Tensor, v: Tensor, cos: Tensor | None, sin: Tensor | None, *, head_size: int
) -> tuple[Tensor, ...]:
    """Each as (batch, heads, length, size)."""
    if cos is not None and sin is not None:
        q, k = _rotated(q, cos, sin), _rotated(k, cos, sin)
    return tuple(split_heads(x, head_size) for x in (q, k, v))


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotary embedding. Feature i of a head's first half is paired with that of its second."""
    halves = x.unflatten(-1, (-1, *cos.shape[-2:]))
    return (halves * cos + halves.flip(-2) * sin).flatten(-3)
