"""Python's operators on tensors, with their reflected and in-place forms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lazulite.core.arrays import is_pytorch
from lazulite.core.record import Composite, record
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops import elementwise, products
from lazulite.ops.elementwise import OPS
from lazulite.ops.slopes import record_steep
from lazulite.ops.writes import writing

Operator = Callable[[Any, Any], Any]


def _recording(op: Composite) -> Operator:
    return lambda x, other: record(op, (x, other))


def _reflected(operator: Operator) -> Operator:
    return lambda x, other: operator(other, x)


def _equality(op: Composite) -> Operator:
    """A tensor is simply unequal to what is not a number or an array, such as None."""
    numeric = (Tensor, int, float, np.ndarray, np.generic)

    def compare(x: Tensor, other: Any) -> Any:
        comparable = isinstance(other, numeric) or is_pytorch(other)
        return record(op, (x, other)) if comparable else NotImplemented

    return compare


_ARITHMETIC: dict[str, Operator] = {
    "add": _recording(OPS["add"]),
    "sub": _recording(OPS["sub"]),
    "mul": _recording(OPS["mul"]),
    "truediv": lambda x, other: record_steep(OPS["div"], (x, other)),
    "floordiv": elementwise.floor_divide,
    "mod": elementwise.remainder,
    "pow": elementwise.pow,
    "and": elementwise.bitwise_and,
    "or": elementwise.bitwise_or,
    "xor": elementwise.bitwise_xor,
    "lshift": elementwise.bitwise_left_shift,
    "rshift": elementwise.bitwise_right_shift,
}
_OTHERS: dict[str, Callable[..., Any]] = {
    "matmul": products.matmul,  # as in PyTorch, `x @= y` makes a new tensor
    "rmatmul": _reflected(products.matmul),
    "neg": elementwise.neg,
    "pos": lambda x: x,
    "abs": elementwise.abs,
    "invert": elementwise.bitwise_not,
    "lt": elementwise.lt,
    "le": elementwise.le,
    "gt": elementwise.gt,
    "ge": elementwise.ge,
    "eq": _equality(OPS["eq"]),  # set after the class is made, so tensors still hash by identity
    "ne": _equality(OPS["ne"]),
}

for _name, _operator in _ARITHMETIC.items():
    setattr(Tensor, f"__{_name}__", _operator)
    setattr(Tensor, f"__r{_name}__", _reflected(_operator))
    setattr(Tensor, f"__i{_name}__", writing(_operator, f"{_name}_"))
for _name, _operator in _OTHERS.items():
    setattr(Tensor, f"__{_name}__", _operator)
