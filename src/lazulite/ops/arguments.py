"""Reading the arguments that many functions share: dimensions, sizes and options."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from operator import index
from typing import Any, cast

from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir.dtypes import DType, as_dtype
from lazulite.core.ir.graph import Shape
from lazulite.core.tensors.placement import home
from lazulite.core.tensors.tensor import Function

Dims = int | Sequence[int] | None

NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}
_INTEGER = frozenset([int])


def numpy_names(function: Function) -> Function:
    """Let a function take `axis=` and `keepdims=` too, as PyTorch's do."""

    @functools.wraps(function)
    def renaming(*args: Any, **kwargs: Any) -> Any:
        if "axis" in kwargs or "keepdims" in kwargs:
            renamed = {NUMPY_NAMES[name]: kwargs.pop(name) for name in NUMPY_NAMES.keys() & kwargs}
            return function(*args, **kwargs, **renamed)
        return function(*args, **kwargs)

    return cast(Function, renaming)


def resized(shape: Shape, dim: int, size: int) -> Shape:
    """A shape with another size in one dimension."""
    return (*shape[:dim], size, *shape[dim + 1 :])


def integers(given: Sequence[Any]) -> tuple[int, ...]:
    """The numbers from either `f(2, 3)` or `f((2, 3))`, as plain ints that can be in a key."""
    if len(given) == 1 and isinstance(given[0], (tuple, list)):
        given = given[0]
    if _INTEGER.issuperset(map(type, given)):
        return tuple(given)
    try:
        return tuple([n if n.__class__ is int else index(n) for n in given])
    except TypeError:
        raise DTypeError(f"sizes and dimensions must be integers, not {tuple(given)}.") from None


def frozen(dim: Any) -> int | tuple[int, ...] | None:
    """A `dim` argument in a form that can be in a key."""
    return dim if dim is None or dim.__class__ is int else integers((dim,))


def axis(name: str, dim: Any, shape: Shape, extra: int = 0) -> int:
    """A dimension counted from the front, among those of `shape` and `extra` new ones."""
    count = max(len(shape) + extra, 1)  # as in PyTorch, a 0-d tensor answers to 0 and -1
    if not -count <= index(dim) < count:
        raise IndexError(
            f"{name}: dim {dim} is out of range for shape {shape}: "
            f"expected {-count} to {count - 1}."
        )
    return index(dim) % count


def axes(name: str, dims: Dims, shape: Shape) -> tuple[int, ...]:
    """The axes that a reduction covers, in order. None, or an empty list, stands for all."""
    if dims is None or dims == ():
        return tuple(range(len(shape)))
    found = [axis(name, dim, shape) for dim in integers((dims,))]
    if len(set(found)) < len(found):
        raise ShapeError(f"{name}: dim {dims} names a dimension of shape {shape} twice.")
    return tuple(sorted(found)) if shape else ()


def placed(dtype: Any, *operands: Any) -> DType | None:
    """The type from a `dtype=` argument, if any, once the operands' device is known to have it."""
    if dtype is None:
        return None
    dtype = as_dtype(dtype)
    if operands:
        if dtype.is_complex and not all(x.dtype.is_complex for x in operands):
            raise DTypeError("a real tensor has no complex result.\n  fix: use `.cfloat()` first.")
        home(operands).check(dtype)
    return dtype
