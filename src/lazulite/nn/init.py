"""Rules that fill a tensor in place, for `model.initialize` or to call on a parameter."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lazulite.core import forking
from lazulite.core.errors import ShapeError
from lazulite.core.recording.grad_mode import no_grad
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.random import Generator, next_key

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]


@no_grad
def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with one number."""
    return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with zeros."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with ones."""
    return constant_(tensor, 1)


@no_grad
def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draw uniformly from [a, b)."""
    return tensor.uniform_(a, b, generator=generator)


@no_grad
def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draw from a normal distribution."""
    return tensor.normal_(mean, std, generator=generator)


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draw uniformly from ±gain * sqrt(6 / (fan_in + fan_out))."""
    bound = gain * math.sqrt(6 / max(sum(_fans(tensor)), 1))
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draw normally, with a standard deviation of gain * sqrt(2 / (fan_in + fan_out))."""
    return normal_(tensor, 0.0, gain * math.sqrt(2 / max(sum(_fans(tensor)), 1)), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Draw uniformly from ±gain * sqrt(3 / fan). `a` is the slope of the leaky ReLU."""
    bound = math.sqrt(3) * _kaiming_deviation(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Draw normally, with a standard deviation of gain / sqrt(fan)."""
    return normal_(tensor, 0.0, _kaiming_deviation(tensor, a, mode, nonlinearity), generator)


def _kaiming_deviation(weight: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, slope) / math.sqrt(
        _calculate_correct_fan(weight, mode) or 1
    )


def _calculate_correct_fan(weight: Tensor, mode: str) -> int:
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f"the mode is 'fan_in' or 'fan_out', not {mode!r}.")
    return _fans(weight)[mode == "fan_out"]


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The scale for weights that makes up for an activation. `param` is a leaky ReLU's slope."""
    slope = 0.01 if param is None else param
    linear = (f"conv{kind}{axes}d" for kind in ("", "_transpose") for axes in (1, 2, 3))
    gains = {"tanh": 5 / 3, "relu": 2**0.5, "leaky_relu": (2 / (1 + slope**2)) ** 0.5, "selu": 0.75}
    gains |= dict.fromkeys(("sigmoid", "linear", *linear), 1.0)
    if nonlinearity not in gains:
        raise ValueError(f"the nonlinearity is one of {', '.join(gains)}; not {nonlinearity!r}.")
    return gains[nonlinearity]


@no_grad
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Draw normally, but only between the values `a` and `b`."""
    if not (a < b and 0 < std < math.inf and math.isfinite(mean)):
        raise ValueError(f"trunc_normal_: needs a < b and std > 0, not {a}, {b} and {std}.")
    rng, count = _numpy_stream(generator), math.prod(tensor.shape)
    low, high = (a - mean) / std, (b - mean) / std
    peak = min(max(low, 0), high)
    reach = math.hypot(peak, 9)  # past this, the density is under 1e-17 of its peak
    kept = np.empty(0)
    while (missing := count - len(kept)) > 0:
        if low <= -1 and high >= 1:
            z = rng.standard_normal(missing)
            accepted = (low <= z) & (z <= high)
        else:  # too few normal draws might land inside
            z = rng.uniform(max(low, -reach), min(high, reach), missing)
            accepted = rng.random(missing) < np.exp((peak - z) * (peak + z) / 2)
        kept = np.append(kept, z[accepted])
    return tensor.copy_((kept * std + mean).reshape(tensor.shape))


@no_grad
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Draw a matrix with orthonormal rows or columns, times `gain`. Later axes are flattened."""
    rows, (columns, _) = tensor.shape[:1], _fans(tensor)
    sizes = sorted((*rows, columns), reverse=True)
    with forking.multiplying:
        q, r = np.linalg.qr(_numpy_stream(generator).standard_normal(sizes))
    q *= gain * np.sign(np.diag(r))  # without the signs, some matrices would be likelier
    return tensor.copy_((q if q.shape[:1] == rows else q.T).reshape(tensor.shape))


@no_grad
def eye_(tensor: Tensor) -> Tensor:
    """Ones on the diagonal of a matrix, and zeros elsewhere."""
    if tensor.ndim != 2:
        raise ShapeError(f"eye_: needs a matrix, not shape {tensor.shape}.")
    return tensor.copy_(np.eye(tensor.shape[0], tensor.shape[1]))


@no_grad
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Make a convolution's weight pass each input channel through, as far as there are outputs."""
    if tensor.ndim not in (3, 4, 5) or tensor.shape[0] % groups:
        raise ShapeError(f"dirac_: {tensor.shape} is no convolution's weight in {groups} groups.")
    outputs, inputs, *kernel = tensor.shape
    weight = np.zeros(tensor.shape)
    centre: Any = (..., *(size // 2 for size in kernel))
    weight[centre] = np.tile(np.eye(outputs // groups, inputs), (groups, 1))
    return tensor.copy_(weight)


@no_grad
def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None
) -> Tensor:
    """Draw a matrix normally, and make the share `sparsity` of each column zero."""
    if tensor.ndim != 2:
        raise ShapeError(f"sparse_: needs a matrix, not shape {tensor.shape}.")
    rng = _numpy_stream(generator)
    ranks = rng.random(tensor.shape).argsort(0)
    kept = ranks >= math.ceil(sparsity * tensor.shape[0])
    return tensor.copy_(rng.normal(0, std, tensor.shape) * kept)


def _numpy_stream(generator: Generator | None) -> np.random.Generator:
    return np.random.default_rng(next_key(generator))


def _fans(weight: Tensor) -> tuple[int, int]:
    """How many inputs reach an output, and outputs an input, for a weight (out, in, *kernel)."""
    if weight.ndim < 2:
        raise ShapeError(f"this rule needs a weight of two or more dimensions, not {weight.shape}.")
    outputs, inputs, *kernel = weight.shape
    return inputs * math.prod(kernel), outputs * math.prod(kernel)


_calculate_fan_in_and_fan_out = _fans  # PyTorch's name, which custom layers often import
