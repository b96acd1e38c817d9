"""PyTorch's other spellings of functions that are defined elsewhere."""

from __future__ import annotations

from typing import Any

from lazulite.core.tensors.tensor import Function, Tensor
from lazulite.ops import elementwise, formulas, joining, products

__all__ = [
    "absolute", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "clip",
    "divide", "fix", "ger", "greater", "greater_equal", "less", "less_equal", "multiply",
    "negative", "newaxis", "not_equal", "row_stack", "subtract", "true_divide",
]  # fmt: skip


def _also(function: Function, name: str) -> Function:
    """Give a method another name, and its in-place form too if it has one."""
    for suffix in ("", "_"):
        if hasattr(Tensor, function.__name__ + suffix):
            setattr(Tensor, name + suffix, getattr(Tensor, function.__name__ + suffix))
    return function


absolute = _also(elementwise.abs, "absolute")
arccos = _also(formulas.acos, "arccos")
arccosh = _also(formulas.acosh, "arccosh")
arcsin = _also(formulas.asin, "arcsin")
arcsinh = _also(formulas.asinh, "arcsinh")
arctan = _also(formulas.atan, "arctan")
arctan2 = _also(elementwise.atan2, "arctan2")
arctanh = _also(formulas.atanh, "arctanh")
clip = _also(elementwise.clamp, "clip")
divide = _also(elementwise.div, "divide")
fix = _also(elementwise.trunc, "fix")
ger = _also(products.outer, "ger")
greater = _also(elementwise.gt, "greater")
greater_equal = _also(elementwise.ge, "greater_equal")
less = _also(elementwise.lt, "less")
less_equal = _also(elementwise.le, "less_equal")
multiply = _also(elementwise.mul, "multiply")
negative = _also(elementwise.neg, "negative")
not_equal = _also(elementwise.ne, "not_equal")
subtract = _also(elementwise.sub, "subtract")
true_divide = _also(elementwise.div, "true_divide")
row_stack = joining.vstack
newaxis: Any = None
