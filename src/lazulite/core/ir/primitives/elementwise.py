"""Primitives that work on each element alone: one table, and conversion between types."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lazulite.core.ir import dtypes
from lazulite.core.ir.composite import composite, gradient_of
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives.base import Array, Gradients, RankFree
from lazulite.core.ir.primitives.movement import filled

if TYPE_CHECKING:
    from lazulite.core.tensors.tensor import Tensor


class Elementwise(RankFree):
    """A function from `ELEMENTWISE`, on operands of one shape and type (but for a condition)."""

    function: str

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.function

    def infer(self, *operands: Spec) -> Spec:
        last = operands[-1]
        assert all(x is last for x in operands[self.function == "where" :]), (self, operands)
        assert operands[0].shape == last.shape, (self, operands)
        if self.function in ("eq", "ne", "lt", "le"):
            return Spec(last.shape, dtypes.weak_bool if last.dtype.weak else dtypes.bool_)
        return last

    def evaluate(self, *operands: Array) -> Array:
        return ELEMENTWISE[self.function].evaluate(*operands)

    def gradient(self, grad: Tensor, out: Tensor, *operands: Tensor) -> Gradients:
        return ELEMENTWISE[self.function].gradient(grad, out, *operands)

    def cost(self, out: Spec, *operands: Spec) -> float:
        return out.size * (100 if self.function == "erf" else 1)


class Cast(RankFree):
    dtype: DType

    def infer(self, x: Spec) -> Spec:
        return Spec(x.shape, self.dtype)

    def evaluate(self, x: Array) -> Array:
        return x.astype(self.dtype.numpy)

    def gradient(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (Cast(x.dtype)(grad),)


def _apply(function: str, *operands: Tensor) -> Tensor:
    return Elementwise(function)(*operands)


def _only_where(condition: Tensor, x: Tensor) -> Tensor:
    return _apply("where", condition, x, filled(x, 0))


@composite
def scaled(grad: Tensor, slope: Tensor) -> Tensor:
    """`grad * slope`, but a zero gradient stays zero where the slope is infinite or NaN.

    So the branch that a `where` did not take cannot spoil the gradient of the one that it did.
    """
    return _only_where(grad != 0, grad * slope)


@gradient_of(scaled)
def _scaled_gradient(outer: Tensor, out: Tensor, grad: Tensor, slope: Tensor) -> Gradients:
    return scaled(outer, slope), scaled(outer, grad)


def _sign(x: Tensor) -> Tensor:
    return Cast(x.dtype)(x > 0) - Cast(x.dtype)(x < 0)


def _extreme_gradient(grad: Tensor, out: Tensor, a: Tensor, b: Tensor) -> Gradients:
    """All to the operand that won, half to each in a tie, and all to both if either is NaN."""
    shared = _apply("where", a == b, grad * 0.5, grad)
    unordered = out != out
    return _only_where((a == out) | unordered, shared), _only_where((b == out) | unordered, shared)


def _pow_gradient(grad: Tensor, out: Tensor, a: Tensor, b: Tensor) -> Gradients:
    by_base = _only_where(b != 0, b * _apply("pow", a, b - 1))
    by_exponent = _only_where((a != 0) | (b < 0), out * _apply("log", a))
    return scaled(grad, by_base), scaled(grad, by_exponent)


def _atan2_gradient(grad: Tensor, out: Tensor, y: Tensor, x: Tensor) -> Gradients:
    squared = x * x + y * y
    inverse = _only_where(squared != 0, 1 / squared)
    return scaled(grad, x * inverse), scaled(grad, -y * inverse)


def _erf(x: Array) -> Array:
    return np.vectorize(math.erf, otypes=[np.float64])(x)  # NumPy has none


def _pow(a: Array, b: Array) -> Array:
    if a.dtype.kind not in "iu":
        return np.power(a, b)
    # As in PyTorch, a negative power of an integer is zero unless the base is 1 or -1.
    return np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.where(b < 0, b & 1, b)))


def _flat(grad: Tensor, out: Tensor, *operands: Tensor) -> Gradients:
    return [filled(x, 0) for x in operands]


class Rules(NamedTuple):
    evaluate: Callable[..., Any]
    gradient: Callable[..., Gradients] = _flat


ELEMENTWISE = {
    "neg": Rules(np.negative, lambda g, y, x: (-g,)),
    "abs": Rules(np.abs, lambda g, y, x: (g * _sign(x),)),
    "exp": Rules(np.exp, lambda g, y, x: (scaled(g, y),)),
    "expm1": Rules(np.expm1, lambda g, y, x: (scaled(g, y + 1),)),
    "log": Rules(np.log, lambda g, y, x: (scaled(g, 1 / x),)),
    "log2": Rules(np.log2, lambda g, y, x: (scaled(g, 1 / (x * math.log(2))),)),
    "log1p": Rules(np.log1p, lambda g, y, x: (scaled(g, 1 / (1 + x)),)),
    "sqrt": Rules(np.sqrt, lambda g, y, x: (scaled(g, 0.5 / y),)),
    "sin": Rules(np.sin, lambda g, y, x: (g * _apply("cos", x),)),
    "cos": Rules(np.cos, lambda g, y, x: (-g * _apply("sin", x),)),
    "tanh": Rules(np.tanh, lambda g, y, x: (g * (1 - y * y),)),
    "erf": Rules(_erf, lambda g, y, x: (g * _apply("exp", -x * x) * (2 / math.sqrt(math.pi)),)),
    "floor": Rules(np.floor),
    "ceil": Rules(np.ceil),
    "round": Rules(np.rint),
    "trunc": Rules(np.trunc),
    "not": Rules(np.invert),
    "add": Rules(np.add, lambda g, y, a, b: (g, g)),
    "sub": Rules(np.subtract, lambda g, y, a, b: (g, -g)),
    "mul": Rules(np.multiply, lambda g, y, a, b: (g * b, g * a)),
    "div": Rules(np.divide, lambda g, y, a, b: (scaled(g, 1 / b), scaled(g, -y / b))),
    "pow": Rules(_pow, _pow_gradient),
    "atan2": Rules(np.arctan2, _atan2_gradient),
    "floor_divide": Rules(np.floor_divide),
    "remainder": Rules(np.remainder, lambda g, y, a, b: (g, -g * _apply("floor_divide", a, b))),
    "maximum": Rules(np.maximum, _extreme_gradient),
    "minimum": Rules(np.minimum, _extreme_gradient),
    "and": Rules(np.bitwise_and),
    "or": Rules(np.bitwise_or),
    "xor": Rules(np.bitwise_xor),
    "shift_left": Rules(np.left_shift),
    "shift_right": Rules(np.right_shift),
    "eq": Rules(np.equal),
    "ne": Rules(np.not_equal),
    "lt": Rules(np.less),
    "le": Rules(np.less_equal),
    "where": Rules(np.where, lambda g, y, c, a, b: (None, _only_where(c, g), _only_where(~c, g))),
}
