"""Questions about element types: their limits, and what they combine to."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lazulite.core.errors import DTypeError
from lazulite.core.ir import dtypes, graph
from lazulite.core.ir.dtypes import DType, Kind
from lazulite.core.ir.graph import SCALAR_SPECS
from lazulite.core.recording.tape import known_calls
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.promotion import strong

__all__ = [
    "can_cast", "finfo", "get_default_dtype", "iinfo", "promote_types", "result_type",
    "set_default_dtype",
]  # fmt: skip

# The binary digits of each floating-point type, with the leading one that is not stored.
DIGITS = {dtypes.bfloat16: 8, dtypes.float16: 11, dtypes.float32: 24, dtypes.float64: 53}


class _Limits:
    def __init__(self, dtype: DType, kind: Kind) -> None:
        if dtype.kind is not kind:
            wanted = "a floating-point" if kind is Kind.FLOAT else "an integer"
            raise DTypeError(f"{type(self).__name__}: needs {wanted} type, not {dtype.name}.")
        self.dtype = dtype.name
        self.bits = 8 * dtype.itemsize

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in vars(self).items())})"


class finfo(_Limits):
    """The limits of a floating-point type: `min`, `max`, `eps`, and `tiny`, the least normal."""

    def __init__(self, dtype: Any = None) -> None:
        dtype = dtypes.as_dtype(dtype or get_default_dtype())
        super().__init__(dtype, Kind.FLOAT)
        bias = 2 ** (self.bits - DIGITS[dtype] - 1) - 1
        self.eps: float = 2.0 ** (1 - DIGITS[dtype])
        self.max: float = (2 - self.eps) * 2.0**bias
        self.min = -self.max
        self.tiny = self.smallest_normal = 2.0 ** (1 - bias)
        self.resolution = 10.0 ** -int((DIGITS[dtype] - 1) * math.log10(2))


class iinfo(_Limits):
    """The limits of an integer type: `min` and `max`."""

    def __init__(self, dtype: Any) -> None:
        dtype = dtypes.as_dtype(dtype)
        super().__init__(dtype, Kind.INTEGER)
        self.min, self.max = np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max


def get_default_dtype() -> DType:
    """The type that Python's floats become. It is float32 at first."""
    return dtypes.DEFAULTS[Kind.FLOAT]


def set_default_dtype(d: Any) -> None:
    """Choose the type of Python's floats, of new tensors and of new parameters, in all threads."""
    dtype = dtypes.as_dtype(d)
    if not dtype.is_floating_point:
        raise DTypeError(f"set_default_dtype: needs a floating-point type, not {dtype.name}.")
    if dtype is not get_default_dtype():
        dtypes.DEFAULTS[Kind.FLOAT] = dtype
        known_calls.clear()  # their types were worked out with the old default


def can_cast(from_: Any, to: Any) -> bool:
    """Whether a result of the first type may be written into a tensor of the second."""
    return dtypes.as_dtype(from_).kind <= dtypes.as_dtype(to).kind


def promote_types(type1: Any, type2: Any) -> DType:
    """The smallest type that serves for both."""
    return dtypes.promote_types(dtypes.as_dtype(type1), dtypes.as_dtype(type2))


def result_type(x: Any, other: Any) -> DType:
    """The type of `x + other`, for tensors or numbers."""
    specs = (y._spec if isinstance(y, Tensor) else SCALAR_SPECS[type(y)] for y in (x, other))
    return strong(graph.result_type(specs))
