"""Constraints on a weight, as parametrizations."""

from __future__ import annotations

import functools
from typing import Any

from lazulite import linalg
from lazulite.core.errors import ShapeError
from lazulite.core.record import composite
from lazulite.core.recording.grad_mode import no_grad
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn import functional as F
from lazulite.nn.layers.convolution import TransposedConvolution
from lazulite.nn.module import AnyModule, Module
from lazulite.nn.utils.parametrize import register_parametrization
from lazulite.ops.creation import eye
from lazulite.ops.joining import cat

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Learn a weight's length and direction apart: g * v / |v|, for each slice along `dim`.

    With a `dim` of None or -1, the whole weight has one length.
    """
    register_parametrization(module, name, WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(functools.partial(_rename_older_keys, name))
    return module


def spectral_norm(
    module: AnyModule,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyModule:
    """Divide a weight by its largest singular value, as a matrix whose rows run along `dim`.

    The estimate improves by `n_power_iterations` each time that the weight is read in training.
    """
    rule = SpectralNorm(getattr(module, name), n_power_iterations, output_dim(module, dim), eps)
    return register_parametrization(module, name, rule)


def orthogonal(
    module: AnyModule,
    name: str = "weight",
    orthogonal_map: str | None = None,
    *,
    use_trivialization: bool = True,
) -> AnyModule:
    """Keep the rows or the columns of a matrix orthonormal, whichever are fewer.

    The weight is a stored orthogonal `base` times a learnt rotation. That comes from the map
    "matrix_exp" (the default for a square matrix), "householder" (for others) or "cayley".
    """
    weight = getattr(module, name)
    if weight.ndim < 2:
        raise ShapeError(
            f"orthogonal: needs a matrix, or a batch of them, not shape {weight.shape}."
        )
    if orthogonal_map not in (None, "matrix_exp", "cayley", "householder"):
        raise ValueError("orthogonal: the map is 'matrix_exp', 'cayley' or 'householder'.")
    if not use_trivialization:
        raise ValueError("orthogonal: use_trivialization=False is not supported.")
    usual = "matrix_exp" if weight.shape[-2] == weight.shape[-1] else "householder"
    return register_parametrization(module, name, Orthogonal(orthogonal_map or usual))


class Orthogonal(Module):
    base: Tensor

    def __init__(self, orthogonal_map: str) -> None:
        super().__init__()
        self.orthogonal_map = orthogonal_map
        self.register_buffer("base", None)

    def forward(self, x: Tensor) -> Tensor:
        wide = x.shape[-2] < x.shape[-1]
        q = self.base @ self._rotation(x.mT if wide else x)
        return q.mT if wide else q

    def _rotation(self, x: Tensor) -> Tensor:
        """Orthonormal columns, from the part of a tall matrix below its diagonal."""
        rows, columns = x.shape[-2:]
        identity = eye(rows, dtype=x.dtype, device=x.device)
        if self.orthogonal_map == "householder":
            # All the reflections at once, in the compact form I - V T⁻¹ Vᵀ.
            v = x.tril(-1) + identity[:, :columns]
            gram = v.mT @ v
            t = (gram.triu(1) + gram.triu()) / 2
            q = identity[:, :columns] - v @ linalg.solve(t, v.mT[..., :columns])
            return q * x.diagonal(0, -2, -1).int().unsqueeze(-2)
        lower = F.pad(x.tril(), (0, rows - columns))
        skew = lower - lower.mT
        if self.orthogonal_map == "cayley":
            return linalg.solve(identity - skew / 2, identity + skew / 2)[..., :columns]
        return skew.matrix_exp()[..., :columns]

    def right_inverse(self, weight: Tensor) -> Tensor:
        """Make the base an orthonormal completion of the weight, and the rotation none."""
        tall = weight.mT if weight.shape[-2] < weight.shape[-1] else weight
        rest = tall.new_empty(*tall.shape[:-1], tall.shape[-2] - tall.shape[-1]).normal_()
        q, r = linalg.qr(cat([tall, rest], -1))
        self.base = q * (1 - 2 * (r.diagonal(0, -2, -1) < 0).to(q.dtype)).unsqueeze(-2)
        identity = eye(*weight.shape[-2:], dtype=weight.dtype, device=weight.device)
        return -identity.expand(weight.shape)


class WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return rescaled(weight_g, weight_v, dim=self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return lengths(weight, self.dim), weight


class SpectralNorm(Module):
    _u: Tensor
    _v: Tensor

    def __init__(self, weight: Tensor, n_power_iterations: int, dim: int, eps: float) -> None:
        super().__init__()
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim, eps
        if weight.ndim > 1:
            u, v = singular_vectors(weight, dim, eps, n_power_iterations)
            self.register_buffer("_u", u)
            self.register_buffer("_v", v)
            self._improve(weight, 15)

    @no_grad
    def _improve(self, weight: Tensor, iterations: int) -> None:
        matrix = as_matrix(weight, self.dim)
        for _ in range(iterations):
            self._u.copy_(power_step(matrix, self._v, self.eps))
            self._v.copy_(power_step(matrix.T, self._u, self.eps))

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return F.normalize(weight, dim=0, eps=self.eps)
        self._improve(weight, self.n_power_iterations * self.training)
        return over_largest_singular_value(weight, self._u, self._v, dim=self.dim)

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight


def _rename_older_keys(
    name: str, module: Module, state: dict[str, Any], prefix: str, *_: Any
) -> None:
    for number, key in enumerate((f"{prefix}{name}_g", f"{prefix}{name}_v")):
        if key in state:
            state[f"{prefix}parametrizations.{name}.original{number}"] = state.pop(key)


def lengths(weight: Tensor, dim: int | None) -> Tensor:
    if dim is None or dim == -1:
        return weight.norm()
    others = [d for d in range(weight.ndim) if d != dim % weight.ndim]
    return weight.norm(2, others, True) if others else weight.abs()


@composite
def rescaled(length: Tensor, direction: Tensor, *, dim: int | None) -> Tensor:
    return direction * (length / lengths(direction, dim))


def output_dim(module: Module, dim: int | None) -> int:
    return int(isinstance(module, TransposedConvolution)) if dim is None else dim


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


@no_grad
def singular_vectors(weight: Tensor, dim: int, eps: float, iterations: int) -> list[Tensor]:
    """Random first guesses at the left and right singular vectors."""
    if iterations < 1:
        raise ValueError(f"spectral_norm: n_power_iterations is at least 1, not {iterations}.")
    sizes = as_matrix(weight, dim).shape
    return [F.normalize(weight.new_empty(size).normal_(), dim=0, eps=eps) for size in sizes]


def power_step(matrix: Tensor, vector: Tensor, eps: float) -> Tensor:
    return F.normalize(matrix @ vector, dim=0, eps=eps)


@composite
def over_largest_singular_value(weight: Tensor, u: Tensor, v: Tensor, *, dim: int) -> Tensor:
    return weight / (u @ (as_matrix(weight, dim) @ v))
