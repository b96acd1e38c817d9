"""The activations that are also tensor methods. Their gradients read only their outputs."""

from __future__ import annotations

from typing import Any

from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.lowerings import Operator, implements
from lazulite.core.record import Composite, record
from lazulite.core.strictness import Difference
from lazulite.core.tensors.tensor import Tensor, method
from lazulite.ops.arguments import axes, frozen, numpy_names, placed
from lazulite.ops.elementwise import maximum, where
from lazulite.ops.promotion import cast, floating, need_floating, widened
from lazulite.ops.reductions import Axes, reduced
from lazulite.ops.writes import in_place

__all__ = ["log_softmax", "relu", "sigmoid", "softmax"]


@implements(Operator.RELU)
@Composite
def _relu(x: Tensor) -> Tensor:
    return maximum(x, 0)


_relu.gradient = lambda grad, out, x: where(out <= 0, 0, grad)


@in_place
@method()
def relu(x: Any) -> Tensor:
    """max(x, 0)."""
    return record(_relu, (x,))


@implements(Operator.SIGMOID)
@Composite
def _sigmoid(x: Tensor) -> Tensor:
    dtype = floating(x.dtype)
    return cast(1 / (1 + (-widened(cast(x, dtype))).exp()), dtype)


_sigmoid.gradient = lambda grad, out, x: grad * (out * (1 - out))


@in_place
@method()
def sigmoid(x: Any) -> Tensor:
    """1 / (1 + exp(-x))."""
    return record(_sigmoid, (x,))


def _dimension(name: str, x: Tensor, dim: int | None) -> Any:
    if dim is not None:
        return frozen(dim)
    if Difference.REQUIRED_DIM.holds():
        raise ValueError(f"{name}: needs a dim.\n  fix: pass dim=-1 for the last one.")
    return 0 if x.ndim in (0, 1, 3) else 1


def _below_peak(name: str, x: Tensor, dim: int, dtype: DType) -> tuple[Tensor, Axes]:
    """`x` less its maximum along `dim`, so that `exp` cannot overflow; and that axis."""
    need_floating(name, dtype)
    dims = axes(name, dim, x.shape)
    x = widened(cast(x, dtype))
    return x - reduced("maximum", x, dims) if x._spec.size else x, dims


@implements(Operator.SOFTMAX)
@Composite
def _softmax(x: Tensor, *, dim: int, dtype: DType | None) -> Tensor:
    shifted, dims = _below_peak("softmax", x, dim, dtype or x.dtype)
    weights = shifted.exp()
    return cast(weights / reduced("add", weights, dims), dtype or x.dtype)


def _softmax_gradient(grad: Tensor, out: Tensor, x: Tensor, *, dim: int, dtype: Any) -> Tensor:
    grad, out = widened(grad), widened(out)
    return cast(out * (grad - (grad * out).sum(dim, keepdim=True)), x.dtype)


_softmax.gradient = _softmax_gradient


@method()
@numpy_names
def softmax(x: Any, dim: int | None = None, dtype: Any = None) -> Tensor:
    """exp(x) / sum(exp(x)) along `dim`."""
    static = {"dim": _dimension("softmax", x, dim), "dtype": dtype and placed(dtype, x)}
    return record(_softmax, (x,), static)


@implements(Operator.LOG_SOFTMAX)
@Composite
def _log_softmax(x: Tensor, *, dim: int, dtype: DType | None) -> Tensor:
    shifted, dims = _below_peak("log_softmax", x, dim, dtype or x.dtype)
    return cast(shifted - reduced("add", shifted.exp(), dims).log(), dtype or x.dtype)


def _log_softmax_gradient(grad: Tensor, out: Tensor, x: Tensor, *, dim: int, dtype: Any) -> Tensor:
    grad, out = widened(grad), widened(out)
    return cast(grad - out.exp() * grad.sum(dim, keepdim=True), x.dtype)


_log_softmax.gradient = _log_softmax_gradient


@method()
@numpy_names
def log_softmax(x: Any, dim: int | None = None, dtype: Any = None) -> Tensor:
    """x - logsumexp(x) along `dim`."""
    static = {"dim": _dimension("log_softmax", x, dim), "dtype": dtype and placed(dtype, x)}
    return record(_log_softmax, (x,), static)
