"""Making tensors: from data, filled with one number, and from ranges."""

from __future__ import annotations

import math
from operator import index
from typing import Any

import numpy as np

from lazulite.core import devices
from lazulite.core.arrays import unwrapped
from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.extras import require
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.graph import Shape, Spec
from lazulite.core.ir.primitives import Constant, Iota, filled
from lazulite.core.ir.symbolic import range_length
from lazulite.core.record import Composite, record_on
from lazulite.core.recording.tape import local
from lazulite.core.strictness import Difference
from lazulite.core.tensors.tensor import Alias, Tensor, from_array, method
from lazulite.ops.arguments import integers, placed
from lazulite.ops.elementwise import where
from lazulite.ops.joining import stack
from lazulite.ops.limits import get_default_dtype
from lazulite.ops.promotion import cast, fitted, shaped, strong
from lazulite.ops.sharing import can_share, shared

__all__ = [
    "arange", "as_tensor", "asarray", "empty", "empty_like", "eye", "from_dlpack", "from_numpy",
    "full", "full_like", "linspace", "logspace", "ones", "ones_like", "scalar_tensor", "tensor",
    "zeros", "zeros_like",
]  # fmt: skip

# NumPy's types that tensors lack, and the types that take their place.
_STAND_INS = {"uint16": dtypes.int32, "uint64": dtypes.int64}
_PLAIN = {
    np.dtype(name): dtypes.as_dtype(np.dtype(name))
    for name in ("float32", "float64", "int32", "int64", "uint8", "bool")
}


def finished(x: Tensor, requires_grad: bool) -> Tensor:
    return x.requires_grad_() if requires_grad else x


def options_like(x: Tensor, dtype: Any = None, device: Any = None, **others: Any) -> dict[str, Any]:
    """The keywords that make a tensor of the type and on the device of `x`, unless they say."""
    dtype, device = x.dtype if dtype is None else dtype, x.device if device is None else device
    return {"dtype": dtype, "device": device, **others}


def _with_numbers(data: Any) -> Any:
    """Nested lists in which each tensor of one element has no dimensions, as PyTorch reads them."""
    if isinstance(data, Tensor):
        return np.array(data).reshape(() if data.numel() == 1 else data.shape)
    if isinstance(data, list | tuple) and not {int, float}.issuperset(map(type, data)):
        return list(map(_with_numbers, data))
    return data


def _as_array(data: Any, kinds: str = "biuf") -> np.ndarray[Any, Any]:
    if not Difference.STACKED_ELEMENTS.holds():
        data = _with_numbers(data)
    try:
        array = np.asarray(data)
        if array.dtype == object:  # a table with columns of several types, say
            array = np.array(array.tolist())
    except ValueError as error:
        raise ShapeError(f"tensor: the data is not rectangular: {error}") from None
    if array.dtype.kind not in kinds and array.dtype.name != "bfloat16":
        fix = "\n  fix: number text with np.unique(x, return_inverse=True), or use a TableEncoder."
        raise DTypeError(
            f"tensor: needs real numbers or bools, not data of type {array.dtype}."
            + fix * (array.dtype.kind in "SUT")
        )
    return array


def _natural_type(data: Any, array: np.ndarray[Any, Any]) -> DType:
    """An array keeps its type, but Python's floats take the default one."""
    if array.dtype.kind == "u" and array.dtype.name in _STAND_INS:
        if array.max(initial=0) > np.iinfo(np.int64).max:
            raise OverflowError(f"tensor: {array.max()} does not fit in int64.")
        return _STAND_INS[array.dtype.name]
    dtype = dtypes.as_dtype(array.dtype)
    plain = dtype is dtypes.float64 and not _holds_float64(data)
    return get_default_dtype() if plain else dtype


def _holds_float64(data: Any) -> bool:
    """Whether anything in nested lists has that type, which a Python float does not."""
    if isinstance(data, (list, tuple)):
        return not {int, float}.issuperset(map(type, data)) and any(map(_holds_float64, data))
    if isinstance(data, Tensor):
        return data.dtype is dtypes.float64
    return hasattr(data, "__array__") and np.asarray(data).dtype.name == "float64"


def _spelled_out(array: np.ndarray[Any, Any], dtype: DType) -> Tensor:
    """An array as constants, for a composite, which can hold no data."""
    if not array.ndim:
        return Constant(array.item(), dtype)()
    if not array.size:
        return filled(Spec(array.shape, dtype), 0)
    return shaped(stack(Constant(number, dtype)() for number in array.flat), array.shape)


def _from_gpu(data: Any, dtype: DType | None, device: Any) -> Tensor:
    """A copy of an array that is on an NVIDIA GPU. By default, it is made on the same one."""
    array = require("cupy", "cuda").asarray(data)
    source = devices.device("cuda", array.device.id)
    return from_array(array, dtype or dtypes.as_dtype(array.dtype), source).to(device)


def tensor(data: Any, dtype: Any = None, device: Any = None, requires_grad: bool = False) -> Tensor:
    """A copy, with no history, of a number, nested list, array, table or tensor."""
    dtype = placed(dtype)
    plain = type(data) is np.ndarray and _PLAIN.get(data.dtype)  # which needs no inspection
    if plain and not local.tape.tracing and (dtype is None or not dtype.is_complex):
        return finished(from_array(data, dtype or plain, devices.device(device)), requires_grad)
    if isinstance(data, Tensor):
        return finished(data.detach().to(device, dtype, copy=True), requires_grad)
    if hasattr(data := unwrapped(data), "__cuda_array_interface__"):
        return finished(_from_gpu(data, dtype, device), requires_grad)
    array = _as_array(data, "biufc")
    if array.dtype.kind == "c" or (dtype is not None and dtype.is_complex):
        return finished(Alias.complex.from_data(data, array, dtype, device), requires_grad)
    dtype = dtype or _natural_type(data, array)
    if local.tape.tracing:
        return finished(_spelled_out(array, dtype), requires_grad)
    return finished(from_array(array, dtype, devices.device(device)), requires_grad)


def adopted(data: Any, dtype: Any = None, device: Any = None) -> Tensor:
    """`as_tensor`, but under `lazulite run` it shares an array's memory wherever PyTorch would."""
    shares = not Difference.UNSHARED_ARRAYS.holds()
    if shares and can_share(data, placed(dtype), devices.device(device)):
        return shared(data)
    return as_tensor(data, dtype, device)


def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Tensor:
    """`data` itself if it is a tensor of that type, and else a copy. History is kept."""
    if isinstance(data, Tensor):
        return data if dtype is None and device is None else data.to(device=device, dtype=dtype)
    return tensor(data, dtype, device)


def asarray(
    obj: Any,
    *,
    dtype: Any = None,
    device: Any = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`as_tensor`, or with `copy`, always a new tensor."""
    x = adopted(obj, dtype, device)
    return finished(x.clone() if copy else x, requires_grad)


def scalar_tensor(s: Any, *, dtype: Any = None, **options: Any) -> Tensor:
    """A 0-d tensor of a number, which has the default floating-point type unless given another."""
    return full((), s, dtype=dtype or get_default_dtype(), **options)


def received(data: Any, device: Any = None) -> Tensor:
    """`as_tensor` for a user's data, on the default device or another, in a type that that has."""
    device = devices.device(device)
    if isinstance(data, Tensor):
        return data.to(device, device.nearest(data.dtype))
    array = _as_array(data := unwrapped(data))
    return from_array(array, device.nearest(_natural_type(data, array)), device)


def from_numpy(array: np.ndarray[Any, Any]) -> Tensor:
    """A copy of an array. The two share memory only under `lazulite run`."""
    return adopted(array)


def from_dlpack(data: Any) -> Tensor:
    """A copy of another library's array, which must be in main memory."""
    return adopted(np.from_dlpack(data))


@method()
def new_tensor(x: Tensor, data: Any, dtype: Any = None, **options: Any) -> Tensor:
    """`tensor`, with the type of `x`."""
    return tensor(data, **options_like(x, dtype=dtype, **options))


@Composite
def _constant(*, value: int, shape: Shape, dtype: DType) -> Tensor:
    return filled(Spec(shape, dtype), value)


def _constants(value: int, name: str, doc: str) -> tuple[Any, Any]:
    """`zeros`, `zeros_like` and `Tensor.new_zeros`, or the same for another number."""

    def make(
        *sizes: Any,
        size: Any = None,
        dtype: Any = None,
        device: Any = None,
        requires_grad: bool = False,
    ) -> Tensor:
        shape = integers(sizes if size is None else (*sizes, size))
        static = {"value": value, "shape": shape, "dtype": placed(dtype) or get_default_dtype()}
        return finished(record_on(device, _constant, (), static), requires_grad)

    def new(x: Tensor, *sizes: Any, **options: Any) -> Tensor:
        return make(*sizes, **options_like(x, **options))

    def like(x: Tensor, *, memory_format: Any = None, **options: Any) -> Tensor:
        return new(x, x.shape, **options)

    for function, title, details in (
        (make, name, "float32 by default"),
        (new, f"new_{name}", "with the type of `x`"),
        (like, f"{name}_like", "with the shape and type of `x`"),
    ):
        function.__name__ = function.__qualname__ = title
        function.__doc__ = f"{doc}, {details}."
    method()(new)
    return make, like


zeros, zeros_like = _constants(0, "zeros", "A tensor of zeros")
ones, ones_like = _constants(1, "ones", "A tensor of ones")
empty, empty_like = _constants(0, "empty", "A tensor to be written later")


@Composite
def _full(value: Tensor, *, shape: Shape, dtype: DType | None) -> Tensor:
    if value is None or value.ndim:
        raise DTypeError("full: the value must be a number.")
    return fitted("full", value, Spec(shape, dtypes.bool_).shape, dtype or strong(value.dtype))


def full(
    size: Any,
    fill_value: Any,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor with one value everywhere, and by default with that value's type."""
    static = {"shape": integers((size,)), "dtype": placed(dtype)}
    return finished(record_on(device, _full, (fill_value,), static), requires_grad)


@method()
def new_full(x: Tensor, size: Any, fill_value: Any, **options: Any) -> Tensor:
    """`full`, with the type of `x`."""
    return full(size, fill_value, **options_like(x, **options))


def full_like(x: Tensor, fill_value: Any, *, memory_format: Any = None, **options: Any) -> Tensor:
    """`full`, with the shape and type of `x`."""
    return new_full(x, x.shape, fill_value, **options)


def _number(x: Any) -> Any:
    return x.item() if isinstance(x, (Tensor, np.generic, np.ndarray)) else x


@Composite
def _arange(start: Tensor | None, step: Tensor | None, *, size: int, dtype: DType) -> Tensor:
    x = Iota(size)()
    if any(given is not None and given.dtype.is_floating_point for given in (start, step)):
        x = cast(x, dtypes.float64)
    x = x if step is None else x * step
    return cast(x if start is None else x + start, dtype)


def arange(
    start: Any = 0,
    end: Any = None,
    step: Any = 1,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """start, start + step, ... up to but without `end`. `arange(n)` counts from 0."""
    start, end, step = map(_number, (0, start, step) if end is None else (start, end, step))
    whole = isinstance(start + end + step, int)
    if step == 0 or not (whole or math.isfinite(end - start)) or not (end - start) * step >= 0:
        raise ValueError(f"arange: cannot get from {start} to {end} in steps of {step}.")
    count = range_length(start, end, step) if whole else math.ceil((end - start) / step)
    dtype = placed(dtype) or (dtypes.int64 if whole else get_default_dtype())
    if not dtype.is_floating_point and (start % 1 or step % 1):
        raise DTypeError(f"arange: {dtype.name} cannot count from {start} in steps of {step}.")
    operands = (start or None, None if step == 1 else step)
    return finished(
        record_on(device, _arange, operands, {"size": count, "dtype": dtype}), requires_grad
    )


@Composite
def _linspace(
    start: Tensor, end: Tensor, base: Tensor | None, *, size: int, dtype: DType
) -> Tensor:
    i = cast(Iota(size)(), dtypes.float64)
    start, end = cast(start, dtypes.float64), cast(end, dtypes.float64)
    if not dtype.is_floating_point:
        start, end = start.trunc(), end.trunc()
    step = (end - start) / max(size - 1, 1)
    # Each half counts from its own end, so that both ends are exact.
    x = where(2 * i < size, start + i * step, end - (size - 1 - i) * step)
    return cast(x if base is None else base**x, dtype)


def linspace(
    start: Any,
    end: Any,
    steps: int,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """`steps` evenly spaced numbers, from `start` to `end` inclusive."""
    static = {"size": index(steps), "dtype": placed(dtype) or get_default_dtype()}
    return finished(record_on(device, _linspace, (start, end, None), static), requires_grad)


def logspace(
    start: Any,
    end: Any,
    steps: int,
    base: float = 10.0,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """`base` to the power of each number in `linspace(start, end, steps)`."""
    static = {"size": index(steps), "dtype": placed(dtype) or get_default_dtype()}
    return finished(record_on(device, _linspace, (start, end, float(base)), static), requires_grad)


@Composite
def _eye(*, shape: Shape, dtype: DType) -> Tensor:
    rows, columns = shape
    return cast(shaped(Iota(rows)(), (rows, 1)) == Iota(columns)(), dtype)


def eye(
    n: int,
    m: int | None = None,
    *,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """An (n, m) matrix with ones on its diagonal and zeros elsewhere. It is square by default."""
    shape = integers((n, n if m is None else m))
    static = {"shape": shape, "dtype": placed(dtype) or get_default_dtype()}
    return finished(record_on(device, _eye, (), static), requires_grad)
