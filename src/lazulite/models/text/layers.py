"""Layers whose weights are never drawn, because they are about to be loaded."""

from __future__ import annotations

from typing import TypeVar

from lazulite import nn
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.parameter import UnshapedParameter

Layer = TypeVar("Layer", bound=nn.Module)


def awaiting(layer: Layer, *shape: int) -> Layer:
    """The layer, with a weight that waits for values of this shape."""
    layer.weight = UnshapedParameter(shape)
    return layer


def linear(inputs: int, outputs: int, bias: bool = False) -> nn.Linear:
    return awaiting(nn.Linear(outputs, bias=bias), outputs, inputs)


def embedding(rows: int, width: int, padding_idx: int | None = None) -> nn.Embedding:
    layer = awaiting(nn.Embedding(0, width), rows, width)
    layer.num_embeddings, layer.padding_idx = rows, padding_idx
    return layer


def layer_norm(width: int, eps: float) -> nn.LayerNorm:
    return awaiting(nn.LayerNorm(eps=eps), width)


def split_heads(x: Tensor, size: int) -> Tensor:
    """From (batch, length, heads * size) to (batch, heads, length, size)."""
    return x.unflatten(-1, (-1, size)).transpose(1, 2)


def merge_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)
