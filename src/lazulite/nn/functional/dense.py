"""The dense layer's function, and the rules for input that it shares with convolutions."""

from __future__ import annotations

import math
import string

from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.lowerings import Operator, implements
from lazulite.core.ir.primitives import Contract
from lazulite.core.record import Composite, record
from lazulite.core.strictness import Difference
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.promotion import cast, spread

__all__ = ["bilinear", "linear"]


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input @ weight.T + bias, from (..., n) to (..., m), for a weight (m, n)."""
    return record(_linear, (input, weight, bias))


@implements(Operator.LINEAR)
@Composite
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    features = check_features(x)
    if weight.ndim not in (1, 2):
        raise ShapeError(f"linear: a weight is (outputs, inputs), not {weight.shape}.")
    if features != weight.shape[-1]:
        outputs = weight.shape[0] if weight.ndim == 2 else 1
        remedy = (
            f"write nn.Linear({features}, {outputs}),"
            f" or nn.Linear({outputs}) to infer the input size."
        )
        if x.ndim > 2 and math.prod(x.shape[1:]) == weight.shape[-1]:
            remedy = "put nn.Flatten() before this layer."
        raise ShapeError(
            f"linear: input {x.shape} has {features} features,"
            f" but weight {weight.shape} needs {weight.shape[-1]}.\n  fix: {remedy}"
        )
    check_same_type(x, weight)
    rows, columns = string.ascii_uppercase[: x.ndim - 1], "o" * (weight.ndim - 1)
    y = Contract(rows + "i", columns + "i", rows + columns)(cast(x, weight.dtype), weight)
    if bias is None:
        return y
    if bias.shape not in (weight.shape[:-1], (1,) * (weight.ndim - 1), (), y.shape):
        raise ShapeError(f"linear: bias {bias.shape} does not fit weight {weight.shape}.")
    return y + spread(cast(bias, y.dtype), y.shape)


def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input1 @ weight[k] @ input2 + bias[k], from (..., m) and (..., n) to (..., outputs)."""
    return record(_bilinear, (input1, input2, weight, bias))


@Composite
def _bilinear(a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    sizes = check_features(a, "bilinear"), check_features(b, "bilinear")
    if weight.shape[1:] != sizes or a.shape[:-1] != b.shape[:-1]:
        raise ShapeError(
            f"bilinear: inputs {a.shape} and {b.shape} do not fit weight {weight.shape}."
        )
    rows = string.ascii_uppercase[: a.ndim - 1]
    half = Contract(rows + "m", "omn", rows + "on")(cast(a, weight.dtype), weight)
    y = Contract(rows + "on", rows + "n", rows + "o")(half, cast(b, weight.dtype))
    return y if bias is None else y + cast(bias, y.dtype)


def check_features(x: Tensor, name: str = "linear") -> int:
    """The number of features in a dense layer's input."""
    check_floating(name, x)
    if x.ndim == 0:
        raise ShapeError(f"{name}: input () has no features; it needs at least one dimension.")
    return x.shape[-1]


def check_floating(name: str, x: Tensor) -> None:
    if not isinstance(x, Tensor):
        raise DTypeError(f"{name}: expected a tensor, not {type(x).__name__}.")
    if not x.dtype.is_floating_point:
        raise DTypeError(
            f"{name}: input {x.shape} holds {x.dtype.name}, but needs floating-point numbers.\n"
            "  fix: pass x.float(), or x / 255 for pixels."
        )


def check_same_type(x: Tensor, weight: Tensor) -> None:
    # In PyTorch, a half-precision input is what an `autocast` block gives a float32 layer.
    if x.dtype is not weight.dtype and dtypes.float64 in (x.dtype, weight.dtype):
        Difference.MIXED_INPUT.refuse(f"convert the input to {weight.dtype.name}.")
