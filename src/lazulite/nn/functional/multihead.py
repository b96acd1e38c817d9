"""Attention with several heads, and the projections around it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.primitives import filled
from lazulite.core.record import composite, record_on
from lazulite.core.strictness import Difference
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.functional.attention import attention, attention_weights, causal_mask, noise_for
from lazulite.nn.functional.dense import linear
from lazulite.ops.elementwise import where
from lazulite.ops.joining import cat
from lazulite.ops.promotion import cast, shaped, spread

__all__ = ["multi_head_attention_forward"]

_NAME = "MultiheadAttention"


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: None = None,
    static_v: None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """What `nn.MultiheadAttention` computes, for inputs whose batch is their second dimension."""
    if static_k is not None or static_v is not None:
        raise ValueError("multi_head_attention_forward: static_k and static_v are not supported.")
    check_heads(embed_dim_to_check, num_heads)
    inputs = query, key, value
    check_inputs(*inputs, (embed_dim_to_check, key.shape[-1], value.shape[-1]), batch_first=False)
    packed = None if use_separate_proj_weight else in_proj_weight
    out, weights = attend(
        projected(inputs, packed, (q_proj_weight, k_proj_weight, v_proj_weight), in_proj_bias),
        num_heads,
        False,
        bias_k,
        bias_v,
        add_zero_attn,
        dropout_p if training else 0,
        key_padding_mask,
        need_weights,
        attn_mask,
        average_attn_weights,
        is_causal,
    )
    return linear(out, out_proj_weight, out_proj_bias), weights


def projected(
    inputs: Sequence[Tensor], packed: Tensor | None, separate: Sequence[Any], bias: Tensor | None
) -> Sequence[Tensor]:
    """The query, key and value through their weights: `packed` in one matrix, or `separate`."""
    query, key, value = inputs
    if packed is not None and query is key is value:
        return linear(query, packed, bias).chunk(3, -1)
    weights = separate if packed is None else packed.chunk(3)
    return list(map(linear, inputs, weights, [None] * 3 if bias is None else bias.chunk(3)))


def attend(
    projections: Sequence[Tensor],
    num_heads: int,
    batch_first: bool,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout: float,
    key_padding_mask: Tensor | None,
    need_weights: bool,
    attn_mask: Tensor | None,
    average_attn_weights: bool,
    is_causal: bool,
) -> tuple[Tensor, Tensor | None]:
    """The heads' outputs side by side, before the last projection; and the weights, if needed."""
    if is_causal and attn_mask is None:
        Difference.IMPLIED_MASK.refuse("pass the mask as well.")
    # From (..., heads, head_dim) in the user's order of axes to (batch, heads, length, size).
    order = (1, 0, 2) if projections[0].ndim == 2 else (0, 2, 1, 3) if batch_first else (1, 2, 0, 3)
    q, k, v = (
        x.view(*x.shape[:-1], num_heads, x.shape[-1] // num_heads).permute(order)
        for x in projections
    )
    pairs = (*q.shape[:-1], k.shape[-2])
    extra = (bias_k is not None) + add_zero_attn
    if extra:
        k = _extended(k, bias_k, zero=add_zero_attn)
        v = _extended(v, bias_v, zero=add_zero_attn)
        if is_causal and attn_mask is None:
            attn_mask = record_on(
                q.device, causal_mask, (), {"shape": pairs[-2:], "dtype": q.dtype}
            )
    mask, causal = None, bool(is_causal) and attn_mask is None
    if attn_mask is not None or key_padding_mask is not None:
        mask = _merged(attn_mask, key_padding_mask, shape=pairs, extra=extra, dtype=q.dtype)

    noise = noise_for(dropout)
    heads = attention(q, k, v, mask, None, *noise, causal=causal)[0]
    weights = attention_weights(q, k, mask, *noise, causal=causal) if need_weights else None
    if weights is not None and mask is not None and not Difference.EMPTY_ATTENTION.holds():
        spoiled = _nan_where_all_hidden(mask, dtype=q.dtype)
        heads, weights = heads * spoiled, weights * spoiled
    out = heads.permute([order.index(d) for d in range(q.ndim)]).flatten(-2)
    return out, weights.mean(-3) if weights is not None and average_attn_weights else weights


def check_heads(embed_dim: int, num_heads: int) -> None:
    if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
        raise ValueError(f"{_NAME}: cannot share {embed_dim} features among {num_heads} heads.")


def check_inputs(
    query: Tensor, key: Tensor, value: Tensor, sizes: Shape, batch_first: bool
) -> None:
    batch = 0 if batch_first else 1
    if (
        not 2 <= query.ndim == key.ndim <= 3
        or key.shape[:-1] != value.shape[:-1]
        or (query.shape[-1], key.shape[-1], value.shape[-1]) != sizes
        or (query.ndim == 3 and query.shape[batch] != key.shape[batch])
    ):
        form = "(batch, {}, {})" if batch_first else "({}, batch, {})"
        raise ShapeError(
            f"{_NAME}: query {query.shape}, key {key.shape} and value {value.shape} must be"
            f" {', '.join(map(form.format, 'LSS', sizes))}, or all lack the batch."
        )


@composite
def _nan_where_all_hidden(mask: Tensor, *, dtype: DType) -> Tensor:
    """For each query, a factor of one; or NaN if it may see no key."""
    return where((mask != -math.inf).any(-1, keepdim=True), 1.0, math.nan).to(dtype)


@composite
def _extended(x: Tensor, learnt: Tensor | None, *, zero: bool) -> Tensor:
    """Keys or values, followed by a learnt one and one of zeros, as asked."""
    *_, heads, _, size = x.shape
    shape = (*x.shape[:-2], 1, size)
    more = [] if learnt is None else [spread(shaped(learnt, (heads, 1, size)), shape)]
    return cat([x, *more, *[filled(Spec(shape, x.dtype), 0)] * zero], -2)


@composite
def _merged(
    attn_mask: Tensor | None, padding: Tensor | None, *, shape: Shape, extra: int, dtype: DType
) -> Tensor:
    """One mask to add to scores of this shape. It hides none of the `extra` keys after them."""
    *batch, heads, queries, keys = shape
    each = (math.prod(batch) * heads, queries, keys)
    forms = {
        "attn_mask": (attn_mask, [((queries, keys), (queries, keys)), (each, shape)]),
        "key_padding_mask": (padding, [((*batch, keys), (*batch, 1, 1, keys))]),
    }
    parts = []
    for name, (mask, shapes) in forms.items():
        if mask is None:
            continue
        spread = next((to for given, to in shapes if mask.shape == given), None)
        if spread is None:
            wanted = " or ".join(str(given) for given, _ in shapes)
            raise ShapeError(f"{_NAME}: for this input {name} is {wanted}, not {mask.shape}.")
        if mask.dtype is dtypes.bool_:
            mask = where(mask, -math.inf, 0.0)
        elif not mask.dtype.is_floating_point:
            raise DTypeError(
                f"{_NAME}: {name} is boolean or floating-point, not {mask.dtype.name}."
            )
        parts.append(shaped(cast(mask, dtypes.accumulator(dtype)), spread))
    total = parts[0] if len(parts) == 1 else parts[0] + parts[1]
    if not extra:
        return total
    return cat([total, filled(Spec((*total.shape[:-1], extra), total.dtype), 0)], -1)
