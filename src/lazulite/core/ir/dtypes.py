"""Element types, and PyTorch's rules for combining them."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

import numpy as np

from lazulite.core.errors import DTypeError
from lazulite.core.strictness import Difference


class Kind(IntEnum):
    """Families of types. Mixing two gives a type of the higher one."""

    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    COMPLEX = 3  # only of tensors: their values are real. See ops/complex_tensor.py


class DType:
    """An element type, such as `lz.float32`.

    A *weak* type is that of a Python number: it gives way to a tensor's type of the same kind.
    """

    __slots__ = ("is_floating_point", "itemsize", "kind", "name", "numpy", "weak")
    is_complex = False

    def __init__(self, numpy: Any, kind: Kind, weak: bool = False) -> None:
        self.numpy: np.dtype[Any] = np.dtype(numpy)
        self.name: str = self.numpy.name
        self.itemsize: int = self.numpy.itemsize
        self.kind = kind
        self.weak = weak
        self.is_floating_point = kind is Kind.FLOAT

    def __repr__(self) -> str:
        if self.weak:
            return type(self.numpy.type(0).item()).__name__
        return f"{'lazulite' if Difference.OWN_SPELLING.holds() else 'torch'}.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


class _BFloat16(DType):
    """NumPy gets this type from `ml_dtypes`, which can take a second to import: so that waits."""

    def __init__(self) -> None:
        super().__init__(np.float16, Kind.FLOAT)
        self.name = "bfloat16"
        del self.numpy

    def __getattr__(self, name: str) -> Any:
        if name != "numpy":
            raise AttributeError(name)
        import ml_dtypes

        self.numpy = np.dtype(ml_dtypes.bfloat16)
        return self.numpy


bool_ = DType(np.bool_, Kind.BOOL)
uint8 = DType(np.uint8, Kind.INTEGER)
int8 = DType(np.int8, Kind.INTEGER)
int16 = DType(np.int16, Kind.INTEGER)
int32 = DType(np.int32, Kind.INTEGER)
int64 = DType(np.int64, Kind.INTEGER)
uint32 = DType(np.uint32, Kind.INTEGER)
float16 = DType(np.float16, Kind.FLOAT)
bfloat16: DType = _BFloat16()
float32 = DType(np.float32, Kind.FLOAT)
float64 = DType(np.float64, Kind.FLOAT)

weak_bool = DType(np.bool_, Kind.BOOL, weak=True)
weak_int = DType(np.int64, Kind.INTEGER, weak=True)
weak_float = DType(np.float64, Kind.FLOAT, weak=True)

ALL = (bool_, uint8, int8, int16, int32, int64, uint32, float16, bfloat16, float32, float64)
DEFAULTS = {Kind.BOOL: bool_, Kind.INTEGER: int64, Kind.FLOAT: float32}
_FROM_NUMPY = {dtype.numpy: dtype for dtype in ALL if dtype is not bfloat16}
from_numpy = _FROM_NUMPY.get  # the type with the very same bytes, or None


def as_dtype(dtype: Any) -> DType:
    """The lazulite type for one of its own, a NumPy type, a Python type or a name."""
    if isinstance(dtype, DType):
        return dtype
    if isinstance(dtype, type) and isinstance(getattr(dtype, "dtype", None), DType):
        return dtype.dtype  # type: ignore[attr-defined]  # of `FloatTensor` and its kin
    if isinstance(dtype, str) and dtype == "bfloat16":
        return bfloat16
    found = _FROM_NUMPY.get(dtype := np.dtype(dtype)) or _FROM_NUMPY.get(dtype.newbyteorder("="))
    if found is None:
        if np.dtype(dtype).name == "bfloat16":
            return bfloat16
        names = ", ".join(known.name for known in ALL)
        raise DTypeError(f"tensors cannot hold {np.dtype(dtype)}; they hold {names}.")
    return found


def promote_types(a: DType, b: DType) -> DType:
    """The smallest type that serves for both `a` and `b`."""
    if a is b:
        return a
    if a.kind is not b.kind:
        return a if a.kind > b.kind else b
    if {a, b} == {float16, bfloat16}:
        return float32
    if a.is_floating_point:
        return a if a.itemsize > b.itemsize else b
    return as_dtype(np.promote_types(a.numpy, b.numpy))


def accumulator(dtype: DType) -> DType:
    """The type in which sums of `dtype` are kept: half precision is too short for them."""
    return float32 if dtype in (float16, bfloat16) else dtype
