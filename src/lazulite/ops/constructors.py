"""PyTorch's older ways to make and convert tensors: `LongTensor(...)`, `x.new` and `x.type`."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from lazulite.core import devices
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType, Kind
from lazulite.core.tensors import views
from lazulite.core.tensors.tensor import Tensor, method
from lazulite.ops.creation import adopted, empty
from lazulite.ops.limits import set_default_dtype
from lazulite.ops.protocols import Size

__all__ = [
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor",
    "HalfTensor", "IntTensor", "LongTensor", "ShortTensor", "set_default_tensor_type",
]  # fmt: skip

_NAMES = {
    dtypes.bool_: "Bool", dtypes.uint8: "Byte", dtypes.int8: "Char", dtypes.int16: "Short",
    dtypes.int32: "Int", dtypes.int64: "Long", dtypes.float16: "Half",
    dtypes.bfloat16: "BFloat16", dtypes.float32: "Float", dtypes.float64: "Double",
}  # fmt: skip


def constructed(given: Sequence[Any], dtype: DType | None, device: Any) -> Tensor:
    """What `Tensor(*given)` holds: integers are sizes, and anything else is the data."""
    data = given[0] if len(given) == 1 else None
    if isinstance(data, Tensor):
        found: Tensor = data.to(device, dtype)[...]
        return found
    dtype = dtype or dtypes.DEFAULTS[Kind.FLOAT]
    if data is None or isinstance(data, int | np.integer | Size):
        return empty(*given or (0,), dtype=dtype, device=device)
    if isinstance(data, float):
        raise TypeError(f"Tensor: {data} is not a size.\n  fix: write `lz.tensor({data})`.")
    return adopted(data, dtype, device)


def _construct(x: Tensor, given: Sequence[Any], device: Any) -> None:
    if hasattr(x, "__torch_function__"):
        raise NotImplementedError("lazulite lacks subclasses of Tensor with __torch_function__.")
    made = constructed(given, None, device)
    x._spec, x._value, x._origin, x.grad = made._spec, made._value, made._origin, None
    x._alias = made._alias
    if isinstance(made._alias, views.Storage):
        made._alias.bases = [weakref.ref(x)]


Tensor._construct = _construct


class TensorType(type):
    """The class of `FloatTensor` and its kin, which stand for an element type on a device."""

    dtype: DType
    is_cuda: bool

    def __call__(cls, *given: Any, device: Any = None) -> Tensor:
        return constructed(given, cls.dtype, device or cls._device_type())

    def __instancecheck__(cls, x: Any) -> bool:
        return isinstance(x, Tensor) and (x.dtype, x.device.type) == (cls.dtype, cls._device_type())

    def _device_type(cls) -> str:
        return "cuda" if cls.is_cuda else "cpu"


def _name_of(dtype: DType, device_type: str) -> str:
    place = "" if device_type == "cpu" else f"{device_type}."
    return f"torch.{place}{_NAMES.get(dtype, dtype.name.title())}Tensor"


def _tensor_type(dtype: DType, device_type: str) -> TensorType:
    doc = f"A new {dtype.name} tensor on the {'CPU' if device_type == 'cpu' else 'GPU'}"
    members = {"dtype": dtype, "is_cuda": device_type == "cuda", "__module__": __name__}
    members["__doc__"] = f"{doc}, from its data or from its sizes."
    return TensorType(f"{_NAMES[dtype]}Tensor", (), members)


TYPES = {_name_of(d, kind): _tensor_type(d, kind) for d in _NAMES for kind in ("cpu", "cuda")}

BoolTensor, ByteTensor = TYPES["torch.BoolTensor"], TYPES["torch.ByteTensor"]
CharTensor, ShortTensor = TYPES["torch.CharTensor"], TYPES["torch.ShortTensor"]
IntTensor, LongTensor = TYPES["torch.IntTensor"], TYPES["torch.LongTensor"]
HalfTensor, BFloat16Tensor = TYPES["torch.HalfTensor"], TYPES["torch.BFloat16Tensor"]
FloatTensor, DoubleTensor = TYPES["torch.FloatTensor"], TYPES["torch.DoubleTensor"]


def set_default_tensor_type(t: Any) -> None:
    """`set_default_dtype` and `set_default_device`, for a type such as `FloatTensor`."""
    kind = TYPES[t] if isinstance(t, str) else t
    set_default_dtype(kind.dtype)
    devices.set_default_device(kind._device_type())


@method()
def new(x: Tensor, *given: Any, device: Any = None) -> Tensor:
    """`Tensor(*given)`, with the type of `x` and on its device."""
    return constructed(given, x.dtype, device or x.device)


def _type(x: Tensor, dtype: Any = None, non_blocking: bool = False) -> Tensor | Any:
    """`x` with a type: a dtype, a class such as `LongTensor`, or a name. With none, that name."""
    if dtype is None:
        return _name_of(x.dtype, x.device.type)
    if dtype is Tensor:
        return x.to(devices.default, dtypes.DEFAULTS[Kind.FLOAT])
    kind = TYPES.get(dtype, dtype) if isinstance(dtype, str) else dtype
    if not isinstance(kind, TensorType):
        return x.to(dtype=kind)
    return x.to(
        x.device if x.device.type == kind._device_type() else kind._device_type(), kind.dtype
    )


_type.__name__ = _type.__qualname__ = "type"
method()(_type)
