"""Rearranging a model's weights: as one vector, or with batch norm folded in."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from lazulite.core.errors import ShapeError
from lazulite.core.recording.grad_mode import no_grad
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.layers.affine import Affine
from lazulite.nn.layers.normalization import BatchNorm
from lazulite.nn.module import AnyModule
from lazulite.nn.parameter import Parameter
from lazulite.ops.joining import cat

__all__ = [
    "fuse_conv_bn_eval", "fuse_linear_bn_eval", "parameters_to_vector", "skip_init",
    "vector_to_parameters",
]  # fmt: skip


Layer = TypeVar("Layer", bound=Affine)


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The elements of all the tensors, end to end."""
    return cat([param.flatten() for param in parameters])


@no_grad
def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Copy a vector into the tensors, in the order of `parameters_to_vector`."""
    params = list(parameters)
    sizes = [param.numel() for param in params]
    if vec.ndim != 1 or len(vec) < sum(sizes):
        raise ShapeError(f"vector_to_parameters: {vec.shape} does not fill {sum(sizes)} elements.")
    for param, part in zip(params, vec[: sum(sizes)].split(sizes), strict=True):
        param.copy_(part.reshape(param.shape))


def fuse_conv_bn_eval(conv: Layer, bn: BatchNorm, transpose: bool = False) -> Layer:
    """A copy of a convolution that also does the work of the batch norm after it, in eval mode."""
    if conv.training or bn.training or bn.running_mean is None or bn.running_var is None:
        raise ValueError("to be fused, both layers are in eval mode, and the norm has statistics.")
    if conv.activation is not None:
        raise ValueError("a layer with an activation cannot take in the batch norm after that.")
    fused, weight = copy.deepcopy(conv), conv.weight
    scale = (bn.running_var + bn.eps).rsqrt() * (1 if bn.weight is None else bn.weight)
    shift = ((0 if conv.bias is None else conv.bias) - bn.running_mean) * scale
    shift = shift if bn.bias is None else shift + bn.bias
    scale = scale.reshape(-1, *[1] * (weight.ndim - 1 - transpose))
    fused.weight = Parameter((weight * scale).to(weight.dtype), weight.requires_grad)
    fused.bias = Parameter(shift.to(weight.dtype), weight.requires_grad)
    return fused


def fuse_linear_bn_eval(linear: Layer, bn: BatchNorm) -> Layer:
    """`fuse_conv_bn_eval` for a dense layer."""
    return fuse_conv_bn_eval(linear, bn)


def skip_init(module_cls: Callable[..., AnyModule], *args: Any, **kwargs: Any) -> AnyModule:
    """A new module whose parameters and buffers are zeros, for you to fill."""
    return module_cls(*args, **kwargs).to_empty(device=kwargs.get("device"))
