"""Kernels that PyTorch also offers at the top of `torch`, with other arguments than in `F`."""

from __future__ import annotations

from typing import Any

import lazulite as lz
from lazulite import Tensor
from lazulite.nn import functional as F


def batch_norm(
    input: Tensor, weight: Any, bias: Any, running_mean: Any, running_var: Any, *settings: Any
) -> Tensor:
    return F.batch_norm(input, running_mean, running_var, weight, bias, *settings[:3])


def instance_norm(
    input: Tensor, weight: Any, bias: Any, running_mean: Any, running_var: Any, *settings: Any
) -> Tensor:
    return F.instance_norm(input, running_mean, running_var, weight, bias, *settings[:3])


def embedding(weight: Tensor, indices: Tensor, padding_idx: int = -1) -> Tensor:
    return F.embedding(indices, weight, None if padding_idx < 0 else padding_idx)


def constant_pad_nd(input: Tensor, pad: Any, value: float = 0) -> Tensor:
    return F.pad(input, pad, value=value)


def dropout(input: Tensor, p: float, train: bool) -> Tensor:
    return F.dropout(input, p, train)


def dropout_(input: Tensor, p: float, train: bool) -> Tensor:
    return F.dropout(input, p, train, inplace=True)


def fill(input: Tensor, value: Any) -> Tensor:
    return input.clone().fill_(value)


def chain_matmul(*matrices: Tensor) -> Tensor:
    return lz.linalg.multi_dot(matrices) if len(matrices) > 1 else matrices[0].clone()


def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    powers = x[:, None] ** lz.arange(len(x) if N is None else N, device=x.device)
    return powers if increasing else powers.flip(1)


def norm_except_dim(v: Tensor, pow: float = 2, dim: int = 0) -> Tensor:
    if dim == -1:
        return v.norm(pow)
    norms = v.movedim(dim, 0).reshape(v.shape[dim], -1).norm(pow, 1)
    return norms.view(-1, *[1] * (v.ndim - 1)).movedim(0, dim)


def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    return v * (g / norm_except_dim(v, 2, dim))
