"""Activation functions. With `inplace`, the result is written into the input."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, ParamSpec

from lazulite.core.errors import ShapeError
from lazulite.core.ir.lowerings import Operator, implements
from lazulite.core.record import Composite, composite, record
from lazulite.core.tensors.tensor import Tensor
from lazulite.core.tensors.writes import assign
from lazulite.nn.functional.dense import check_floating
from lazulite.ops import activations, elementwise
from lazulite.ops.arguments import axis, numpy_names
from lazulite.ops.elementwise import where
from lazulite.ops.promotion import cast, shaped, widened

__all__ = [
    "celu", "celu_", "elu", "elu_", "gelu", "glu", "hardshrink", "hardsigmoid", "hardswish",
    "hardtanh", "hardtanh_", "leaky_relu", "leaky_relu_", "log_softmax", "logsigmoid", "mish",
    "prelu", "relu", "relu6", "relu_", "selu", "selu_", "sigmoid", "silu", "softmax", "softmin",
    "softplus", "softshrink", "softsign", "tanh", "tanhshrink", "threshold", "threshold_",
]  # fmt: skip

Arguments = ParamSpec("Arguments")


def _formula(function: Callable[..., Tensor], name: str = "") -> Composite:
    """A composite of a tensor and some numbers, which works in float32 on the half types."""
    name = name or function.__name__.lstrip("_")

    def body(x: Tensor, *numbers: Tensor) -> Tensor:
        check_floating(name, x)
        return cast(function(widened(x), *numbers), x.dtype)

    return Composite(body, name)


def _apply(op: Composite, inplace: bool, *operands: Any) -> Tensor:
    out = record(op, operands)
    return assign(operands[0], out) if inplace else out


def _between(x: Tensor, low: Any, high: Any) -> Tensor:
    """`x` clamped, with no gradient on the bounds."""
    return cast(where(x <= low, low, where(x >= high, high, x)), x.dtype)


def _exponential(x: Tensor, alpha: Any, rate: Any = 1) -> Tensor:
    return where(x > 0, x, alpha * (x * rate).expm1())


def _soft(x: Tensor, beta: Any = 1, threshold: Any = 20) -> Tensor:
    return where(x * beta > threshold, x, (x * beta).exp().log1p() / beta)


def _tanh_gelu(x: Tensor) -> Tensor:
    # (1 + tanh(z)) / 2 is sigmoid(2z), which costs less.
    return x * (x * (math.sqrt(8 / math.pi) * (1 + 0.044715 * x * x))).sigmoid()


_hardtanh = implements(Operator.HARDTANH)(Composite(_between, "hardtanh"))
_threshold = Composite(lambda x, at, value: cast(where(x <= at, value, x), x.dtype), "threshold")
_leaky_relu = _formula(lambda x, slope: where(x > 0, x, x * slope), "leaky_relu")
_elu = _formula(_exponential, "elu")
_celu = _formula(lambda x, alpha: _exponential(x, alpha, 1 / alpha), "celu")
_selu = _formula(lambda x: 1.0507009873554805 * _exponential(x, 1.6732632423543772), "selu")
_gelu = {
    "none": _formula(lambda x: x * (0.5 + 0.5 * (x * math.sqrt(0.5)).erf()), "gelu"),
    "tanh": _formula(_tanh_gelu),
}
implements(Operator.GELU)(_gelu["none"])
implements(Operator.TANH_GELU)(_gelu["tanh"])
_silu = _formula(lambda x: x * x.sigmoid(), "silu")
_mish = _formula(lambda x: x * _soft(x, threshold=40).tanh(), "mish")
_softplus = _formula(_soft, "softplus")
_hardsigmoid = _formula(lambda x: (_between(x, -3, 3) + 3) / 6, "hardsigmoid")
_hardswish = _formula(lambda x: x * (_between(x, -3, 3) + 3) / 6, "hardswish")
implements(Operator.HARDSWISH)(_hardswish)
_softsign = _formula(lambda x: x / (1 + x.abs()), "softsign")
_tanhshrink = _formula(lambda x: x - x.tanh(), "tanhshrink")
_hardshrink = _formula(lambda x, at: where(x.abs() <= at, 0, x), "hardshrink")
_softshrink = _formula(lambda x, at: where(x.abs() <= at, 0, x - x.sign() * at), "softshrink")
_logsigmoid = _formula(lambda x: x.minimum(0) - (-x.abs()).exp().log1p(), "logsigmoid")
_logsigmoid.gradient = lambda grad, out, x: grad * (-x).sigmoid()


def relu(input: Any, inplace: bool = False) -> Tensor:
    """max(x, 0)."""
    return input.relu_() if inplace else activations.relu(input)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """min(max(x, 0), 6)."""
    return _apply(_hardtanh, inplace, input, 0, 6)


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """min(max(x, min_val), max_val)."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is above max_val {max_val}.")
    return _apply(_hardtanh, inplace, input, min_val, max_val)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """x above the threshold, and `value` elsewhere."""
    return _apply(_threshold, inplace, input, threshold, value)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """x above zero, and negative_slope * x elsewhere."""
    return _apply(_leaky_relu, inplace, input, negative_slope)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x above zero, and alpha * (exp(x) - 1) elsewhere."""
    return _apply(_elu, inplace, input, alpha)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x above zero, and alpha * (exp(x / alpha) - 1) elsewhere."""
    if alpha == 0:
        raise ValueError("celu: alpha cannot be 0.")
    return _apply(_celu, inplace, input, alpha)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """1.0507 * elu(x, 1.6733), which keeps a mean of 0 and a variance of 1."""
    return _apply(_selu, inplace, input)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """x times the normal distribution function of x, or the "tanh" approximation to that."""
    if approximate not in _gelu:
        raise ValueError(f"gelu: approximate is 'none' or 'tanh', not {approximate!r}.")
    return record(_gelu[approximate], (input,))


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """x * sigmoid(x)."""
    return _apply(_silu, inplace, input)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """x * tanh(softplus(x))."""
    return _apply(_mish, inplace, input)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta * x)) / beta, or just x where beta * x is above the threshold."""
    return record(_softplus, (input, beta, threshold))


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """relu6(x + 3) / 6."""
    return _apply(_hardsigmoid, inplace, input)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """x * hardsigmoid(x)."""
    return _apply(_hardswish, inplace, input)


def logsigmoid(input: Tensor) -> Tensor:
    """log(sigmoid(x)), without overflow."""
    return record(_logsigmoid, (input,))


def softsign(input: Tensor) -> Tensor:
    """x / (1 + |x|)."""
    return record(_softsign, (input,))


def tanhshrink(input: Tensor) -> Tensor:
    """x - tanh(x)."""
    return record(_tanhshrink, (input,))


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """0 within `lambd` of zero, and x elsewhere."""
    return record(_hardshrink, (input, lambd))


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """x moved towards zero by `lambd`, but not past it."""
    if lambd < 0:
        raise ValueError(f"softshrink: lambd cannot be negative, as {lambd} is.")
    return record(_softshrink, (input, lambd))


def sigmoid(input: Any) -> Tensor:
    """1 / (1 + exp(-x))."""
    return activations.sigmoid(input)


def tanh(input: Any) -> Tensor:
    """The hyperbolic tangent."""
    return elementwise.tanh(input)


@numpy_names
def softmax(input: Any, dim: int | None = None, dtype: Any = None) -> Tensor:
    """exp(x) / sum(exp(x)) along `dim`."""
    return activations.softmax(input, dim, dtype)


@numpy_names
def log_softmax(input: Any, dim: int | None = None, dtype: Any = None) -> Tensor:
    """log(softmax(x)) along `dim`, without overflow."""
    return activations.log_softmax(input, dim, dtype)


def softmin(input: Tensor, dim: int | None = None, dtype: Any = None) -> Tensor:
    """softmax(-x) along `dim`."""
    return softmax(-input, dim, dtype)


def _in_place(function: Callable[Arguments, Tensor]) -> Callable[Arguments, Tensor]:
    untyped: Any = function
    form: Any = functools.update_wrapper(functools.partial(untyped, inplace=True), function)
    form.__name__ = form.__qualname__ = f"{function.__name__}_"
    form.__doc__ = f"`{function.__name__}`, in place."
    return form


celu_, elu_, selu_, relu_ = _in_place(celu), _in_place(elu), _in_place(selu), _in_place(relu)
hardtanh_, leaky_relu_, threshold_ = (
    _in_place(hardtanh),
    _in_place(leaky_relu),
    _in_place(threshold),
)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a tensor of slopes: one, or one for each channel of (batch, channels)."""
    return _prelu(input, weight)


@composite
def _prelu(x: Tensor, weight: Tensor) -> Tensor:
    check_floating("prelu", x)
    channels = x.shape[1] if x.ndim > 1 else 1
    if weight.shape not in ((), (1,), (channels,)):
        raise ShapeError(
            f"prelu: weight {weight.shape} is not one slope, or one for each of the {channels}"
            f" channels of input {x.shape}."
        )
    slopes = shaped(weight, (channels,) + (1,) * (x.ndim - 2) if weight.numel() != 1 else ())
    return record(_leaky_relu, (cast(x, weight.dtype), slopes))


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """a * sigmoid(b), where a and b are the two halves along `dim`."""
    return _glu(input, dim=dim)


@composite
def _glu(x: Tensor, *, dim: int) -> Tensor:
    check_floating("glu", x)
    dim = axis("glu", dim, x.shape)
    if not x.ndim or x.shape[dim] % 2:
        raise ShapeError(f"glu: dimension {dim} of input {x.shape} does not divide into halves.")
    lead, half = (slice(None),) * dim, x.shape[dim] // 2
    return x[(*lead, slice(half))] * x[(*lead, slice(half, None))].sigmoid()
