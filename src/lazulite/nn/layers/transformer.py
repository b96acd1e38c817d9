"""The transformer's layers, their stacks, and the whole encoder-decoder.

Shapes and masks are those of `MultiheadAttention`.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from lazulite.core.ir import dtypes
from lazulite.core.record import record_on
from lazulite.core.recording.grad_mode import is_grad_enabled
from lazulite.core.strictness import Difference
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn import init
from lazulite.nn.functional.activations import gelu, relu
from lazulite.nn.functional.attention import causal_mask
from lazulite.nn.layers.activations import GELU, ReLU
from lazulite.nn.layers.affine import Activation
from lazulite.nn.layers.attention import MultiheadAttention
from lazulite.nn.layers.containers import ModuleList
from lazulite.nn.layers.dropout import Dropout
from lazulite.nn.layers.linear import Linear
from lazulite.nn.layers.normalization import LayerNorm
from lazulite.nn.module import Module
from lazulite.ops.limits import get_default_dtype

__all__ = [
    "Transformer", "TransformerDecoder", "TransformerDecoderLayer", "TransformerEncoder",
    "TransformerEncoderLayer",
]  # fmt: skip

_ACTIVATIONS: dict[str, Activation] = {"relu": relu, "gelu": gelu}


class TransformerLayer(Module):
    """Residual blocks of attention and then a feed-forward network, each with a norm and dropout.

    The norm follows the residual sum, or with `norm_first` comes at the start of the block.
    """

    _attentions: tuple[str, ...]
    self_attn: MultiheadAttention
    norm1: LayerNorm
    norm2: LayerNorm
    dropout1: Dropout
    dropout2: Dropout

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Activation = relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if isinstance(activation, str) and activation not in _ACTIVATIONS:
            raise ValueError(f"activation is 'relu', 'gelu' or a function, not {activation!r}.")
        common = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attentions:
            heads = MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **common)
            setattr(self, name, heads)
        self.linear1 = Linear(d_model, dim_feedforward, **common)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **common)
        self.norm_first = norm_first
        blocks = range(1, len(self._attentions) + 2)
        for block in blocks:
            setattr(self, f"norm{block}", LayerNorm(d_model, layer_norm_eps, **common))
        for block in blocks:
            setattr(self, f"dropout{block}", Dropout(dropout))
        self.activation = _ACTIVATIONS[activation] if isinstance(activation, str) else activation

    def _residual(self, x: Tensor, *blocks: Callable[[Tensor], Tensor]) -> Tensor:
        for number, block in enumerate((*blocks, self._ff_block), 1):
            norm = getattr(self, f"norm{number}")
            x = x + block(norm(x)) if self.norm_first else norm(x + block(x))
        return x

    # The blocks have PyTorch's names, because subclasses call and override them.

    def _sa_block(
        self, x: Tensor, attn_mask: Any, key_padding_mask: Any, is_causal: bool | None = False
    ) -> Tensor:
        return self.dropout1(
            _attended(self.self_attn, x, x, attn_mask, key_padding_mask, is_causal)
        )

    def _ff_block(self, x: Tensor) -> Tensor:
        dropout: Dropout = getattr(self, f"dropout{len(self._attentions) + 1}")
        return dropout(self.linear2(self.dropout(self.activation(self.linear1(x)))))


def _attended(
    layer: MultiheadAttention, x: Tensor, keys: Tensor, mask: Any, padding: Any, causal: bool | None
) -> Tensor:
    masks = {"key_padding_mask": padding, "attn_mask": mask, "is_causal": bool(causal)}
    return layer(x, keys, keys, need_weights=False, **masks)[0]


class TransformerEncoderLayer(TransformerLayer):
    """Self-attention, then a feed-forward network. See `TransformerLayer`."""

    _attentions = ("self_attn",)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        masks = src_mask, src_key_padding_mask
        return self._residual(src, lambda x: self._sa_block(x, *masks, is_causal=is_causal))


class TransformerDecoderLayer(TransformerLayer):
    """Self-attention, attention to `memory`, then a feed-forward network."""

    _attentions = ("self_attn", "multihead_attn")
    multihead_attn: MultiheadAttention
    norm3: LayerNorm
    dropout3: Dropout

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool | None = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        own = tgt_mask, tgt_key_padding_mask, tgt_is_causal
        across = memory, memory_mask, memory_key_padding_mask, memory_is_causal
        return self._residual(
            tgt, lambda x: self._sa_block(x, *own), lambda x: self._mha_block(x, *across)
        )

    def _mha_block(
        self, x: Tensor, mem: Tensor, attn_mask: Any, key_padding_mask: Any, is_causal: bool = False
    ) -> Tensor:
        masks = attn_mask, key_padding_mask, is_causal
        return self.dropout2(_attended(self.multihead_attn, x, mem, *masks))


class TransformerStack(Module):
    """Copies of a layer, which start with its weights, and then a norm if one is given."""

    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        super().__init__()
        self.layers = ModuleList(copy.deepcopy(layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def _through(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        for layer in self.layers:
            x = layer(x, *args, **kwargs)
        return x

    def _normalized(self, x: Tensor) -> Tensor:
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(TransformerStack):
    """A stack of encoder layers.

    `enable_nested_tensor` and `mask_check` matter only under `lazulite run`, where padded positions
    become zeros whenever PyTorch would skip them.
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)
        self.enable_nested_tensor, self.mask_check = enable_nested_tensor, mask_check
        self.use_nested_tensor = enable_nested_tensor and _is_usual(encoder_layer)

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        padding, skipped = src_key_padding_mask, None
        if padding is not None and mask is None and self._skips_padding(src):
            hidden = padding.bool()
            if not (self.mask_check and (hidden[:, :-1] & ~hidden[:, 1:]).any()):
                padding = skipped = hidden.sort(1).values  # only their number counts
        x = self._through(
            src, src_mask=mask, src_key_padding_mask=padding, is_causal=bool(is_causal)
        )
        return self._normalized(x if skipped is None else x.masked_fill(skipped[..., None], 0))

    def _skips_padding(self, src: Tensor) -> bool:
        if Difference.COMPUTED_PADDING.holds() or not self.use_nested_tensor or src.ndim != 3:
            return False
        first = self.layers[0]
        tracked = is_grad_enabled() and any(x.requires_grad for x in (src, *first.parameters()))
        return not (first.training or tracked)


def _is_usual(layer: Module) -> bool:
    """Whether PyTorch has a fast path for a stack of these, on which it leaves padding out."""
    if not isinstance(layer, TransformerEncoderLayer):
        return False
    heads, activation = layer.self_attn, layer.activation
    return (
        isinstance(heads, MultiheadAttention)
        and heads.batch_first
        and heads.in_proj_bias is not None
        and heads.num_heads % 2 == 0
        and not layer.norm_first
        and (activation in (relu, gelu) or isinstance(activation, ReLU | GELU))
    )


class TransformerDecoder(TransformerStack):
    """A stack of decoder layers. It takes the arguments of one, and gives them to each."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(self, tgt: Tensor, memory: Tensor, *masks: Any, **named_masks: Any) -> Tensor:
        return self._normalized(self._through(tgt, memory, *masks, **named_masks))


class Transformer(Module):
    """An encoder of `src`, and a decoder of `tgt` that attends to it. The output is like `tgt`."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Activation = relu,
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        settings = (d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps)

        def stacked(stack: Any, layer: Any, count: int) -> Module:
            norm = LayerNorm(d_model, layer_norm_eps, bias=bias, device=device, dtype=dtype)
            return stack(
                layer(*settings, batch_first, norm_first, bias, device, dtype), count, norm
            )

        if custom_encoder is None:
            custom_encoder = stacked(
                TransformerEncoder, TransformerEncoderLayer, num_encoder_layers
            )
        if custom_decoder is None:
            custom_decoder = stacked(
                TransformerDecoder, TransformerDecoderLayer, num_decoder_layers
            )
        self.encoder, self.decoder = custom_encoder, custom_decoder
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for param in self.parameters():
            if param.ndim > 1:
                param._redraw(init.xavier_uniform_)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        memory = self.encoder(
            src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal
        )
        return self.decoder(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: Any = None, dtype: Any = None) -> Tensor:
        """A mask (sz, sz) that is -inf above the diagonal and 0 elsewhere."""
        static = {"shape": (sz, sz), "dtype": dtypes.as_dtype(dtype or get_default_dtype())}
        return record_on(device, causal_mask, (), static)
