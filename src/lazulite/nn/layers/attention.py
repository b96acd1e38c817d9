"""Attention with several heads, and the projections around it."""

from __future__ import annotations

import math
from typing import Any

from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.primitives import filled
from lazulite.core.record import composite, record_on
from lazulite.core.strictness import Difference
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn import init
from lazulite.nn.functional.attention import attention, attention_weights, causal_mask, noise_for
from lazulite.nn.functional.dense import linear
from lazulite.nn.functional.noise import check_probability
from lazulite.nn.layers.linear import Linear
from lazulite.nn.module import Module
from lazulite.nn.parameter import Parameter, UnshapedParameter
from lazulite.nn.printing import arguments, changed
from lazulite.ops.elementwise import where
from lazulite.ops.joining import cat
from lazulite.ops.promotion import cast, shaped, spread

__all__ = ["MultiheadAttention"]

_NAME = "MultiheadAttention"


class MultiheadAttention(Module):
    """`output, weights = layer(query, key, value)`, with `embed_dim / num_heads` to each head.

    The query and output are (L, batch, embed_dim), and key and value (S, batch, kdim or vdim); or
    all have their batch first, or none. The weights are (batch, L, S), averaged over the heads.

    `key_padding_mask` is (batch, S), and `attn_mask` is (L, S) or (batch * num_heads, L, S). A
    boolean mask is true where a key is *hidden*; a floating-point one is added to the scores.
    `is_causal` hides later keys, unless `attn_mask` is there to say which to hide.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        check_probability(dropout)
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise ValueError(f"{_NAME}: cannot share {embed_dim} features among {num_heads} heads.")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if size is None else size for size in (kdim, vdim))
        self.dropout, self.batch_first, self.add_zero_attn = dropout, batch_first, add_zero_attn

        def made(wanted: bool, rule: Any, *shape: int) -> Parameter | None:
            if not wanted:
                return None
            param = UnshapedParameter(shape, dtype, device)
            param.draw(shape, rule)
            return param

        packed = embed_dim == self.kdim == self.vdim
        self.in_proj_weight = made(packed, init.xavier_uniform_, 3 * embed_dim, embed_dim)
        self.q_proj_weight = made(not packed, init.xavier_uniform_, embed_dim, embed_dim)
        self.k_proj_weight = made(not packed, init.xavier_uniform_, embed_dim, self.kdim)
        self.v_proj_weight = made(not packed, init.xavier_uniform_, embed_dim, self.vdim)
        self.in_proj_bias = made(bias, init.zeros_, 3 * embed_dim)
        self.bias_k = made(add_bias_kv, init.xavier_normal_, 1, 1, embed_dim)
        self.bias_v = made(add_bias_kv, init.xavier_normal_, 1, 1, embed_dim)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        if self.out_proj.bias is not None:
            self.out_proj.bias._redraw(init.zeros_)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        self._check(query, key, value)
        if is_causal and attn_mask is None:
            Difference.IMPLIED_MASK.refuse("pass the mask as well.")
        # From (..., heads, head_dim) in the user's order of axes to (batch, heads, length, size).
        order = (1, 0, 2) if query.ndim == 2 else (0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3)
        q, k, v = (
            x.view(*x.shape[:-1], self.num_heads, self.head_dim).permute(order)
            for x in self._projected(query, key, value)
        )
        pairs = (*q.shape[:-1], k.shape[-2])
        extra = (self.bias_k is not None) + self.add_zero_attn
        if extra:
            k = _extended(k, self.bias_k, zero=self.add_zero_attn)
            v = _extended(v, self.bias_v, zero=self.add_zero_attn)
            if is_causal and attn_mask is None:
                attn_mask = record_on(
                    q.device, causal_mask, (), {"shape": pairs[-2:], "dtype": q.dtype}
                )
        mask, causal = None, bool(is_causal) and attn_mask is None
        if attn_mask is not None or key_padding_mask is not None:
            mask = _merged(attn_mask, key_padding_mask, pairs=pairs, extra=extra, dtype=q.dtype)

        noise = noise_for(self.dropout if self.training else 0)
        heads = attention(q, k, v, mask, None, *noise, causal=causal)[0]
        weights = attention_weights(q, k, mask, *noise, causal=causal) if need_weights else None
        if weights is not None and mask is not None and not Difference.EMPTY_ATTENTION.holds():
            spoiled = _nan_where_all_hidden(mask, dtype=q.dtype)
            heads, weights = heads * spoiled, weights * spoiled
        out = self.out_proj(heads.permute([order.index(d) for d in range(q.ndim)]).flatten(-2))
        return out, weights.mean(-3) if weights is not None and average_attn_weights else weights

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> Any:
        packed, bias = self.in_proj_weight, self.in_proj_bias
        if packed is not None and query is key is value:
            return linear(query, packed, bias).chunk(3, -1)
        own: Any = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights = own if packed is None else packed.chunk(3)
        biases = [None] * 3 if bias is None else bias.chunk(3)
        return map(linear, (query, key, value), weights, biases)

    def _check(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        sizes, batch = (self.embed_dim, self.kdim, self.vdim), 0 if self.batch_first else 1
        if (
            not 2 <= query.ndim == key.ndim <= 3
            or key.shape[:-1] != value.shape[:-1]
            or (query.shape[-1], key.shape[-1], value.shape[-1]) != sizes
            or (query.ndim == 3 and query.shape[batch] != key.shape[batch])
        ):
            form = "(batch, {}, {})" if self.batch_first else "({}, batch, {})"
            raise ShapeError(
                f"{_NAME}: query {query.shape}, key {key.shape} and value {value.shape} must be"
                f" {', '.join(map(form.format, 'LSS', sizes))}, or all lack the batch."
            )

    def extra_repr(self) -> str:
        same = {"kdim": self.embed_dim, "vdim": self.embed_dim}
        options = changed(self, dropout=0, add_zero_attn=False, **same, batch_first=False)
        return arguments(self.embed_dim, self.num_heads, **options)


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
    attn_mask: Tensor | None, padding: Tensor | None, *, pairs: Shape, extra: int, dtype: DType
) -> Tensor:
    """One mask to add to scores of shape `pairs`. It hides none of the `extra` keys after them."""
    *batch, heads, queries, keys = pairs
    each = (math.prod(batch) * heads, queries, keys)
    forms = {
        "attn_mask": (attn_mask, {(queries, keys): (queries, keys), each: pairs}),
        "key_padding_mask": (padding, {(*batch, keys): (*batch, 1, 1, keys)}),
    }
    parts = []
    for name, (mask, shapes) in forms.items():
        if mask is None:
            continue
        if mask.shape not in shapes:
            wanted = " or ".join(map(str, shapes))
            raise ShapeError(f"{_NAME}: for this input {name} is {wanted}, not {mask.shape}.")
        if mask.dtype is dtypes.bool_:
            mask = where(mask, -math.inf, 0.0)
        elif not mask.dtype.is_floating_point:
            raise DTypeError(
                f"{_NAME}: {name} is boolean or floating-point, not {mask.dtype.name}."
            )
        parts.append(shaped(cast(mask, dtypes.accumulator(dtype)), shapes[mask.shape]))
    total = parts[0] if len(parts) == 1 else parts[0] + parts[1]
    if not extra:
        return total
    return cat([total, filled(Spec((*total.shape[:-1], extra), total.dtype), 0)], -1)
