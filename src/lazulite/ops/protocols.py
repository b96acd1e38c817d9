"""A tensor as a Python object: its size, its numbers, iteration, copying and pickling."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any, overload

from lazulite.core import devices
from lazulite.core.devices import Device
from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.tensors.history import RELEASED, behind, released
from lazulite.core.tensors.size import Size
from lazulite.core.tensors.tensor import Tensor, attribute, contents, from_array, method
from lazulite.ops.arguments import axis

__all__ = ["Size", "is_floating_point", "is_tensor", "numel"]


def is_tensor(x: Any) -> bool:
    """Whether `x` is a tensor."""
    return isinstance(x, Tensor)


@method()
def is_floating_point(x: Tensor) -> bool:
    """Whether the elements are floating-point numbers."""
    return x.dtype.is_floating_point


@method()
def is_signed(x: Tensor) -> bool:
    """Whether the elements can be negative."""
    return x.dtype not in (dtypes.bool_, dtypes.uint8, dtypes.uint32)


@overload
def size(x: Tensor, dim: None = None) -> Size: ...
@overload
def size(x: Tensor, dim: int) -> int: ...
@method()
def size(x: Tensor, dim: int | None = None) -> Any:
    """The shape, or the size of one dimension."""
    return x.shape if dim is None else x._spec.shape[axis("size", dim, x._spec.shape)]


@method("ndimension")
def dim(x: Tensor) -> int:
    """The number of dimensions."""
    return x.ndim


@method("nelement")
def numel(x: Tensor) -> int:
    """The number of elements."""
    return x._spec.size


@method()
def element_size(x: Tensor) -> int:
    """The bytes in one element."""
    return x.dtype.itemsize


Tensor.itemsize = property(element_size)  # type: ignore[assignment, method-assign]
attribute("nbytes", lambda x: x._spec.nbytes, "The bytes in all the elements.")


@method()
def tolist(x: Tensor) -> Any:
    """The contents as nested lists of Python numbers; for a 0-d tensor, the number."""
    return contents(x).tolist()


@method("__cupy_get_ndarray__")
def cupy(x: Tensor) -> Any:
    """The contents as a new CuPy array, which `cupy.asarray(x)` gives too."""
    value = (x if x.is_cuda else x.detach().cuda())._current()
    return value.stored().cupy()


@method()
def __bool__(x: Tensor) -> bool:
    if x._spec.size != 1:
        raise ShapeError(
            f"bool: a tensor of shape {x.shape} is neither true nor false.\n"
            "  fix: use `.any()` or `.all()`."
        )
    return bool(x.item())


@method()
def __int__(x: Tensor) -> int:
    return int(x.item())


@method()
def __float__(x: Tensor) -> float:
    return float(x.item())


@method()
def __index__(x: Tensor) -> int:
    if x.dtype.is_floating_point or x._spec.size != 1:
        raise DTypeError(f"only a tensor of one integer can serve as an index, not {x._spec}.")
    return int(x.item())


@method()
def __len__(x: Tensor) -> int:
    if not x.ndim:
        raise TypeError("a 0-d tensor has no length, and cannot be iterated over.")
    return x._spec.shape[0]


@method()
def __iter__(x: Tensor) -> Iterator[Tensor]:
    return map(x.__getitem__, range(len(x)))


@method()
def __contains__(x: Tensor, element: Any) -> bool:
    return bool(x.eq(element).any())


@method()
def __deepcopy__(x: Tensor, memo: dict[int, Any]) -> Tensor:
    origin = None if x.is_leaf else x._origin
    if origin is not None and all(node.rule is not RELEASED for node in behind([origin])):
        raise RuntimeError("deepcopy: cannot copy history.\n  fix: `detach()` the tensor first.")
    new = memo[id(x)] = object.__new__(type(x))
    Tensor.__init__(new, x._current(), origin and released())  # values never change: share it
    new.requires_grad_(x.requires_grad)
    new.grad = copy.deepcopy(x.grad, memo)
    vars(new).update(copy.deepcopy(vars(x), memo))
    return new


def _unpickled(cls: type[Tensor], array: Any, device: Device, requires_grad: bool) -> Tensor:
    new, device = object.__new__(cls), devices.device(device)  # a new process has yet to open it
    Tensor.__init__(new, from_array(array, dtypes.as_dtype(array.dtype), device)._current())
    return new.requires_grad_(requires_grad)


@method()
def __reduce__(x: Tensor) -> tuple[Any, ...]:
    return _unpickled, (type(x), contents(x), x.device, x.requires_grad), vars(x) or None
