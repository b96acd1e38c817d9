"""Scaled dot-product attention.

Inside, queries and scores have an axis for the heads that share a key: (..., heads, group, length,
size). Keys and values lack it, so they are never repeated.
"""

from __future__ import annotations

import math
import string
from typing import Any

from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.lowerings import Operator, implements
from lazulite.core.ir.primitives import Barrier, Contract, Iota, Reduce, StopGradient, filled
from lazulite.core.record import Composite, composite, gradient_of
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.functional.noise import _dropout, check_probability
from lazulite.ops import random
from lazulite.ops.elementwise import where
from lazulite.ops.promotion import cast, common_shape, need_floating, shaped, spread, widened

__all__ = ["scaled_dot_product_attention"]

_NAME = "scaled_dot_product_attention"


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """softmax(query @ key.mT * scale + attn_mask) @ value, where scale is 1 / sqrt(E) by default.

    From query (..., L, E), key (..., S, E) and value (..., S, V) to (..., L, V). The mask
    broadcasts to (..., L, S); a boolean one is true where a query may see a key. With `is_causal`,
    query i sees keys 0 to i. A query that sees no key gives zeros. With `enable_gqa`, each head of
    key and value, in dimension -3, serves a run of the query's heads.
    """
    if not query.shape[:-2] == key.shape[:-2] == value.shape[:-2]:
        query, key, value = _in_one_batch(query, key, value, enable_gqa)
    noise = noise_for(dropout_p)
    factor = None if scale is None else float(scale)
    return attention(query, key, value, attn_mask, factor, *noise, causal=bool(is_causal))[0]


def noise_for(p: float) -> tuple[Any, Any]:
    """The operands `seed` and `p` for dropout of the weights."""
    check_probability(p)
    return (random.next_key(), float(p)) if p else (None, None)


def _in_one_batch(query: Tensor, key: Tensor, value: Tensor, grouped: bool) -> list[Tensor]:
    """Views whose leading dimensions agree, but for the heads if they are grouped."""
    own = 3 if grouped else 2
    parts = (query, key, value)
    try:
        batch = common_shape(_NAME, [x.shape[:-own] for x in parts])
    except ShapeError:
        fix = "" if grouped else "\n  fix: pass enable_gqa=True, if keys have fewer heads."
        raise ShapeError(f"{_described(*parts)} differ in their batch or heads.{fix}") from None
    return [x if x.shape[:-own] == batch else x.expand(*batch, *x.shape[-own:]) for x in parts]


@implements(Operator.ATTENTION)
@composite
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    scale: Any,
    seed: Any,
    p: Any,
    *,
    causal: bool,
) -> tuple[Tensor, Tensor]:
    """The result, and the log-sum-exp of each query's scores, which is 0 if it sees no key."""
    _check(q, k, v)
    powers, mass, peak = _exponentials(_scores(q, k, mask, scale, causal))
    out = _product("gls", "sv", "glv", _dropped(powers, seed, p), widened(v)) / mass
    out = shaped(cast(out, q.dtype), (*q.shape[:-1], v.shape[-1]))
    return out, shaped(peak + mass.log(), q.shape[:-1])


@gradient_of(attention)
def _of_attention(grads: Any, outs: Any, *operands: Any, causal: bool) -> Any:
    return attention_gradient(*grads, *outs, *operands, causal=causal)


@implements(Operator.ATTENTION_GRADIENT)
@composite
def attention_gradient(
    grad: Tensor,
    by_total: Tensor,
    out: Tensor,
    total: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    scale: Any,
    seed: Any,
    p: Any,
    *,
    causal: bool,
) -> tuple[Tensor, ...]:
    """Nothing of size (L, S) is saved. The log-sum-exp has a gradient only at second order."""
    grad, out = _grouped(grad, k), _grouped(out, k)
    by_total, total = (shaped(x, (*out.shape[:-1], 1)) for x in (by_total, total))
    # Behind a barrier, or the compiler would keep the forward pass's scores and dropout mask.
    again = Barrier("attention")
    weights = (_scores(q, k, mask, scale, causal, again) - total).exp()
    seed = None if seed is None else again(seed)
    added = mask is not None and mask.dtype.is_floating_point
    if added:  # beside a mask such as -1e9, the log of the sum is lost to rounding
        weights = weights / _mass(weights)

    by_weights = _dropped(_product("glv", "sv", "gls", grad, widened(v)), seed, p)
    by_scores = weights * (by_weights - (_sum(grad * out) - by_total))
    by_products = by_scores * _scale(q, scale)
    found = [
        _product("gls", "se", "gle", by_products, widened(k)),
        _product("gls", "gle", "se", by_products, _grouped(q, k)),
        _product("gls", "glv", "sv", _dropped(weights, seed, p), grad),
        _summed_to(shaped(by_scores, _pairs(q, k)), mask.shape) if added else None,  # type: ignore[union-attr]
    ]
    pairs = zip(found, (q, k, v, mask), strict=True)
    return tuple(
        cast(shaped(g, x.shape), x.dtype) for g, x in pairs if g is not None and x is not None
    )


@composite
def attention_weights(
    q: Tensor, k: Tensor, mask: Tensor | None, seed: Any, p: Any, *, causal: bool
) -> Tensor:
    """The share of each key in each query's result, as (..., L, S)."""
    powers, mass, _ = _exponentials(_scores(q, k, mask, None, causal))
    return shaped(cast(_dropped(powers, seed, p) / mass, q.dtype), _pairs(q, k))


@Composite
def causal_mask(*, shape: Shape, dtype: DType) -> Tensor:
    """What to add to scores so that no query sees a later key."""
    return _without_future(filled(Spec(shape, dtype), 0))


def _scores(
    q: Tensor,
    k: Tensor,
    mask: Tensor | None,
    scale: Any,
    causal: bool,
    again: Barrier | None = None,
) -> Tensor:
    queries = _grouped(q, k) if again is None else again(_grouped(q, k))
    scores = _product("gle", "se", "gls", queries, widened(k)) * _scale(q, scale)
    if mask is not None:
        _check_mask(mask, _pairs(q, k))
        mask = shaped(spread(mask, _pairs(q, k)), scores.shape)
        boolean = mask.dtype is dtypes.bool_
        scores = where(mask, scores, -math.inf) if boolean else scores + cast(mask, scores.dtype)
    return _without_future(scores) if causal else scores


def _without_future(scores: Tensor) -> Tensor:
    # As wide as float32, so that the comparison and the scores fill the same lanes.
    queries, keys = (cast(Iota(size)(), dtypes.int32) for size in scores.shape[-2:])
    return where(keys <= shaped(queries, (*queries.shape, 1)), scores, -math.inf)


def _exponentials(scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """exp(scores - peak), their sum and the peak. A row of only -inf gives zeros, 1 and 0."""
    if scores.shape[-1]:
        peak = StopGradient()(Reduce("maximum", (scores.ndim - 1,))(scores))
        peak = where(peak == -math.inf, 0, peak)
    else:
        peak = filled(Spec((*scores.shape[:-1], 1), scores.dtype), 0)
    powers = (scores - peak).exp()
    return powers, _mass(powers), peak


def _mass(powers: Tensor) -> Tensor:
    total = _sum(powers)
    return where(total == 0, 1, total)


def _sum(x: Tensor) -> Tensor:
    return Reduce("add", (x.ndim - 1,))(x)


def _summed_to(x: Tensor, shape: Shape) -> Tensor:
    """The gradient of broadcasting from `shape`."""
    shape = (1,) * (x.ndim - len(shape)) + shape
    dims = tuple(d for d, size in enumerate(shape) if size != x.shape[d])
    return Reduce("add", dims)(x) if dims else x


def _dropped(x: Tensor, seed: Any, p: Any) -> Tensor:
    return x if seed is None else _dropout(x, seed, p)


def _scale(q: Tensor, scale: Any) -> Any:
    return 1 / math.sqrt(q.shape[-1] or 1) if scale is None else scale


def _pairs(q: Tensor, k: Tensor) -> Shape:
    """The shape of the scores, as a user sees them."""
    return (*q.shape[:-1], k.shape[-2])


def _grouped(x: Tensor, k: Tensor) -> Tensor:
    """A tensor that has the query's heads, with those that share a key on an axis of their own."""
    group = 1 if x.shape[:-2] == k.shape[:-2] else x.shape[-3] // k.shape[-3]
    return shaped(widened(x), (*k.shape[:-2], group, *x.shape[-2:]))


def _product(left: str, right: str, out: str, a: Tensor, b: Tensor) -> Tensor:
    batch = string.ascii_uppercase[: a.ndim - len(left)]
    return Contract(batch + left, batch + right, batch + out)(a, b)


def _described(q: Tensor, k: Tensor, v: Tensor) -> str:
    return f"{_NAME}: query {q.shape}, key {k.shape} and value {v.shape}"


def _check(q: Tensor, k: Tensor, v: Tensor) -> None:
    need_floating(_NAME, q.dtype)
    if not q.dtype is k.dtype is v.dtype:
        raise DTypeError(
            f"{_NAME}: needs one type, not {q.dtype.name}, {k.dtype.name} and {v.dtype.name}."
        )
    if not q.ndim == k.ndim >= 2 or q.shape[-1] != k.shape[-1] or k.shape[:-1] != v.shape[:-1]:
        raise ShapeError(f"{_described(q, k, v)} must be (..., L, E), (..., S, E) and (..., S, V).")
    if q.shape[:-2] != k.shape[:-2] and (not k.shape[-3] or q.shape[-3] % k.shape[-3]):
        raise ShapeError(f"{_described(q, k, v)}: the key's heads must divide the query's.")


def _check_mask(mask: Tensor, shape: Shape) -> None:
    if not (mask.dtype is dtypes.bool_ or mask.dtype.is_floating_point):
        raise DTypeError(
            f"{_NAME}: a mask is boolean or floating-point, not {mask.dtype.name}.\n"
            "  fix: pass mask.bool(), which is true where a query may see a key."
        )
    sizes = zip(mask.shape[::-1], shape[::-1], strict=False)
    if mask.ndim > len(shape) or any(size not in (1, room) for size, room in sizes):
        raise ShapeError(f"{_NAME}: mask {mask.shape} does not broadcast to the scores, {shape}.")
