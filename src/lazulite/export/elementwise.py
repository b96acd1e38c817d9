"""The elementwise primitives, as ONNX operators or as formulas of those."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.graph import Spec
from lazulite.core.record import Composite
from lazulite.core.tensors.tensor import Tensor
from lazulite.export.nodes import OnnxBuilder, OnnxNode, Symbol
from lazulite.ops.elementwise import where
from lazulite.ops.promotion import common_shape

_NAMESAKES = "neg abs exp log sqrt sin cos tanh erf floor ceil round add sub mul div pow"
_OPERATORS = {name: name.title() for name in _NAMESAKES.split()}
_OPERATORS |= {"maximum": "Max", "minimum": "Min", "eq": "Equal", "lt": "Less", "le": "LessOrEqual"}
_LOGICAL = ("not", "and", "or", "xor")


def _log1p(x: Tensor) -> Tensor:
    """The quotient makes up for the rounding of 1 + x."""
    total = 1 + x
    return where(total == 1, x, total.log() * where(x.abs() < 0.5, x / (total - 1), 1))


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    return ((a - a % b) / b).round()


# For floating-point operands. They are expanded like any other composite.
FORMULAS = {
    "expm1": Composite(lambda x: where(x.abs() < 1, (x / 2).tanh() * (x.exp() + 1), x.exp() - 1)),
    "log1p": Composite(_log1p),
    "log2": Composite(lambda x: (x.double().log() / math.log(2)).to(x.dtype)),
    "trunc": Composite(lambda x: where(x < 0, x.ceil(), x.floor())),
    "floor_divide": Composite(_floor_divide),
}


def working_type(dtype: DType) -> DType:
    """A type that holds every value of `dtype`, and for which runtimes have all the operators."""
    if dtype.is_floating_point:
        return dtypes.accumulator(dtype)
    return dtypes.int64 if dtype is dtypes.uint32 or dtype.itemsize == 8 else dtypes.int32


def elementwise(add: OnnxBuilder, function: str, out: Spec, *operands: Symbol) -> Symbol:
    """ONNX broadcasts by itself, so the operands stay as small as they are."""
    dtype = operands[-1].spec.dtype
    if function in _LOGICAL:
        bitwise = "" if dtype.kind is dtypes.Kind.BOOL else "Bitwise"
        node = add(bitwise + function.title(), *(x.node for x in operands))
    else:
        wide, conditions = working_type(dtype), [operands[0].node] if function == "where" else []
        nodes = [add.cast(x.node, dtype, wide) for x in operands[len(conditions) :]]
        if function in _OPERATORS:
            node = add(_OPERATORS[function], *nodes)
        elif function in _BUILT:
            node = _BUILT[function](add, wide, *conditions, *nodes)
        else:
            node = add.refuse(f"ONNX has no {function} for {dtype.name}")
        if function not in ("eq", "ne", "lt", "le"):
            node = add.cast(node, wide, dtype)
    return Symbol(node, out, common_shape("export", (x.shape for x in operands)))


def _remainder(add: OnnxBuilder, dtype: DType, a: OnnxNode, b: OnnxNode) -> OnnxNode:
    """With the sign of `b`. For floats, ONNX has only C's, with that of `a`."""
    if not dtype.is_floating_point:
        return add("Mod", a, b)
    rest = add("Mod", a, b, fmod=1)
    opposed = add("Less", add("Mul", rest, add("Sign", b)), add.number(0, dtype))
    return add("Where", opposed, add("Add", rest, b), rest)


def _whole_quotient(add: OnnxBuilder, dtype: DType, a: OnnxNode, b: OnnxNode) -> OnnxNode:
    return add("Div", add("Sub", a, add("Mod", a, b)), b)


def _atan2(add: OnnxBuilder, dtype: DType, y: OnnxNode, x: OnnxNode) -> OnnxNode:
    zero, up, down = (add.number(value, dtype) for value in (0, math.pi, -math.pi))
    angle = add("Where", add("Equal", y, zero), zero, add("Atan", add("Div", y, x)))
    turned = add("Add", angle, add("Where", add("Less", y, zero), down, up))
    return add("Where", add("Less", x, zero), turned, angle)


_BUILT: dict[str, Callable[..., Any]] = {
    "where": lambda add, dtype, condition, a, b: add("Where", condition, a, b),
    "ne": lambda add, dtype, a, b: add("Not", add("Equal", a, b)),
    "remainder": _remainder,
    "floor_divide": _whole_quotient,
    "atan2": _atan2,
}
