"""Bringing operands to one shape and type, as the strict primitives need. For use in composites."""

from __future__ import annotations

from collections.abc import Iterable

from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.graph import Shape, result_type
from lazulite.core.ir.primitives import Broadcast, Cast, Reshape
from lazulite.core.tensors.tensor import Tensor


def common_type(*operands: Tensor) -> DType:
    return result_type(x._spec for x in operands)


def floating(dtype: DType) -> DType:
    """The type in which an operation that needs fractions works on `dtype`."""
    if dtype.is_floating_point:
        return dtype
    return dtypes.weak_float if dtype.weak else dtypes.DEFAULTS[dtypes.Kind.FLOAT]


def common_shape(name: str, shapes: Iterable[Shape]) -> Shape:
    """The shape that all of `shapes` broadcast to."""
    shapes = list(shapes)
    common = []
    for back in range(max(map(len, shapes), default=0), 0, -1):
        sizes = [shape[-back] for shape in shapes if len(shape) >= back and shape[-back] != 1]
        if any(size != sizes[0] for size in sizes):
            listed = " and ".join(map(str, shapes))
            raise ShapeError(
                f"{name}: shapes {listed} do not broadcast: they differ in dimension {-back}."
            )
        common.append(sizes[0] if sizes else 1)
    return tuple(common)


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else Cast(dtype)(x)


def spread(x: Tensor, shape: Shape) -> Tensor:
    """Broadcast `x` to a shape that it is known to fit."""
    if x.ndim != len(shape):
        x = Reshape((1,) * (len(shape) - x.ndim) + x.shape)(x)
    return x if x.shape == shape else Broadcast(shape)(x)


def unified(name: str, dtype: DType, *operands: Tensor) -> list[Tensor]:
    """The operands in the given type and their common shape."""
    shape = common_shape(name, (x.shape for x in operands))
    return [spread(cast(x, dtype), shape) for x in operands]


def strong(dtype: DType) -> DType:
    """The type of a tensor made from a Python number, if `dtype` is that of one."""
    return dtypes.DEFAULTS[dtype.kind] if dtype.weak else dtype


def widened(x: Tensor) -> Tensor:
    """`x` in the type that it is computed in: float32 for the half types."""
    return cast(x, dtypes.accumulator(x.dtype))


def shaped(x: Tensor, shape: Shape) -> Tensor:
    return x if x.shape == shape else Reshape(shape)(x)


def fitted(name: str, x: Tensor, shape: Shape, dtype: DType) -> Tensor:
    """`x`, converted and broadcast to be written into a tensor of this shape and type."""
    sizes = x.shape
    while len(sizes) > len(shape) and sizes[0] == 1:
        sizes = sizes[1:]
    pairs = zip(sizes[::-1], shape[::-1], strict=False)
    if len(sizes) > len(shape) or any(size not in (1, room) for size, room in pairs):
        raise ShapeError(f"{name}: cannot write a value of shape {x.shape} into shape {shape}.")
    return spread(shaped(cast(x, dtype), sizes), shape)


def need_floating(name: str, dtype: DType) -> None:
    if not dtype.is_floating_point:
        raise DTypeError(
            f"{name}: needs a floating-point type, not {dtype.name}.\n"
            "  fix: convert the tensor with `.float()`."
        )
