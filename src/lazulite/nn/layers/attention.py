"""The layer for attention with several heads."""

from __future__ import annotations

from typing import Any

from lazulite.core.strictness import Difference
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn import init
from lazulite.nn.functional.dense import linear
from lazulite.nn.functional.multihead import attend, check_heads, check_inputs, projected
from lazulite.nn.functional.noise import check_probability
from lazulite.nn.layers.linear import Linear
from lazulite.nn.module import Module
from lazulite.nn.parameter import Parameter, UnshapedParameter
from lazulite.nn.printing import arguments, changed

__all__ = ["MultiheadAttention"]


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
        check_heads(embed_dim, num_heads)
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if size is None else size for size in (kdim, vdim))
        self.dropout, self.batch_first, self.add_zero_attn = dropout, batch_first, add_zero_attn

        def made(wanted: bool, rule: Any, *shape: int) -> Parameter | None:
            if not wanted:
                return None
            param = UnshapedParameter(shape, dtype, device)
            param.draw(shape, rule)
            return param

        packed = self._qkv_same_embed_dim = embed_dim == self.kdim == self.vdim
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
        if type(self)._reset_parameters is not MultiheadAttention._reset_parameters:
            self._reset_parameters()

    def _reset_parameters(self) -> None:
        for name, param in self.named_parameters():
            if name.endswith("bias"):
                param._redraw(init.zeros_)
            elif not name.startswith("out_proj"):
                param._redraw(init.xavier_normal_ if "bias" in name else init.xavier_uniform_)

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
        check_inputs(query, key, value, (self.embed_dim, self.kdim, self.vdim), self.batch_first)
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        out, weights = attend(
            projected((query, key, value), self.in_proj_weight, separate, self.in_proj_bias),
            self.num_heads,
            self.batch_first,
            self.bias_k,
            self.bias_v,
            self.add_zero_attn,
            self.dropout if self.training else 0,
            key_padding_mask,
            need_weights,
            attn_mask,
            average_attn_weights,
            is_causal,
        )
        if Difference.CALLED_PROJECTION.holds():
            return self.out_proj(out), weights
        return linear(out, self.out_proj.weight, self.out_proj.bias), weights

    def extra_repr(self) -> str:
        same = {"kdim": self.embed_dim, "vdim": self.embed_dim}
        options = changed(self, dropout=0, add_zero_attn=False, **same, batch_first=False)
        return arguments(self.embed_dim, self.num_heads, **options)
