"""A tensor in another type, on another device, as a copy, or without its history."""

from __future__ import annotations

from typing import Any

from lazulite.core import devices
from lazulite.core.errors import DTypeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType
from lazulite.core.record import Composite, record
from lazulite.core.tensors import views
from lazulite.core.tensors.placement import moved
from lazulite.core.tensors.tensor import Alias, Tensor, attribute, method
from lazulite.core.tensors.writes import set_data
from lazulite.ops.arguments import placed
from lazulite.ops.moves import is_dense
from lazulite.ops.promotion import cast
from lazulite.ops.sharing import expose_data

__all__ = [
    "channels_last", "channels_last_3d", "clone", "contiguous_format", "detach", "preserve_format",
]  # fmt: skip

# What `memory_format=` takes. It is a hint that changes no result: the compiler picks each layout.
channels_last = "channels_last"
channels_last_3d = "channels_last_3d"
contiguous_format = "contiguous_format"
preserve_format = "preserve_format"


@Composite
def _clone(x: Tensor) -> Tensor:
    return x


@method()
def clone(x: Tensor, *, memory_format: Any = None) -> Tensor:
    """A copy that gradients flow through, and that writes to `x` do not reach."""
    return record(_clone, (x,))


@method()
def is_contiguous(x: Tensor, memory_format: Any = contiguous_format) -> bool:
    """Whether `x` is not a view that reorders, skips or repeats elements."""
    last = memory_format in (channels_last, channels_last_3d) and x.ndim > 1
    return is_dense(x.movedim(1, -1) if last else x)


@method()
def contiguous(x: Tensor, memory_format: Any = None) -> Tensor:
    """`x` if it is contiguous, and else a copy. No function needs this."""
    return x if is_dense(x) else clone(x)


@method()
def detach(x: Tensor) -> Tensor:
    """A view of `x` that gradients do not flow through."""
    return Alias.complex.detached(x) if x.dtype.is_complex else views.detached(x)


@method()
def detach_(x: Tensor) -> Tensor:
    """Drop the history of `x`."""
    if isinstance(x._alias, views.View) and x._alias.root is not None:
        raise RuntimeError(
            "detach_: a view has its base's history.\n  fix: write `x = x.detach()`."
        )
    x._origin = None
    return x


def _set_data(x: Tensor, source: Tensor) -> None:
    if not isinstance(source, Tensor):
        raise DTypeError(f"data: expected a tensor, not {type(source).__name__}.")
    if x.requires_grad and not source.dtype.is_floating_point:
        raise DTypeError(f"data: a tensor that requires a gradient cannot hold {source.dtype}.")
    expose_data(x)
    set_data(x, source)


def _get_data(x: Tensor) -> Tensor:
    """A view of `x` that gradients do not flow through."""
    expose_data(x)
    return detach(x)


Tensor.data = property(_get_data, _set_data)  # type: ignore[assignment, method-assign]


@Composite
def _to(x: Tensor, *, dtype: DType) -> Tensor:
    return cast(x, dtype)


def _converted(x: Tensor, dtype: DType) -> Tensor:
    if x.dtype is dtype:
        return x
    if dtype.is_complex or x.dtype.is_complex:
        return Alias.complex.converted(x, dtype)
    x.device.check(dtype)
    return record(_to, (x,), {"dtype": dtype})


@method()
def to(
    x: Tensor,
    *targets: Any,
    device: Any = None,
    dtype: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: Any = None,
) -> Tensor:
    """`x` with a type, on a device, or like another tensor. It is `x` itself if nothing changes."""
    if len(targets) == 1 and targets[0] is x.device and device is dtype is None and not copy:
        return x
    flags = [target for target in targets if isinstance(target, bool)]  # non_blocking, then copy
    copy = copy or any(flags[1:])
    for target in targets[: len(targets) - len(flags)]:
        if isinstance(target, Tensor):
            device, dtype = target.device, target.dtype
        elif isinstance(target, (str, int, devices.Device)):
            device = target
        elif target is not None:
            dtype = target
    dtype = placed(dtype) or x.dtype
    device = x.device if device is None else devices.device(device)
    if x.dtype.is_complex and device is not x.device:
        x = Alias.complex.moved(x, device)
    if dtype.itemsize < x.dtype.itemsize:  # so that less is copied, and float64 need not arrive
        result = moved(_converted(x, dtype), device)
    else:
        result = _converted(moved(x, device), dtype)
    return clone(x) if copy and result is x else result


@method()
def type_as(x: Tensor, other: Tensor) -> Tensor:
    """`x` with the type of `other`, and on its device."""
    return to(x, other)


@method()
def cpu(x: Tensor) -> Tensor:
    """`x` on the CPU."""
    return to(x, devices.CPU)


@method()
def cuda(x: Tensor, device: Any = None, non_blocking: bool = False) -> Tensor:
    """`x` on an NVIDIA GPU: the one with this number or name, or else the first."""
    return to(x, "cuda" if device is None else device)


attribute("is_cpu", lambda x: x.device.type == "cpu", "Whether `x` is on the CPU.")
attribute("is_cuda", lambda x: x.device.type == "cuda", "Whether `x` is on an NVIDIA GPU.")
attribute("is_mps", lambda x: x.device.type == "mps", "Whether `x` is on an Apple GPU.")


def _add_shorthand(name: str, dtype: DType) -> None:
    def convert(x: Tensor, memory_format: Any = None) -> Tensor:
        return _converted(x, dtype)

    convert.__name__ = convert.__qualname__ = name
    convert.__doc__ = f"`x.to(lz.{dtype.name})`."
    method()(convert)


_add_shorthand("bool", dtypes.bool_)
_add_shorthand("byte", dtypes.uint8)
_add_shorthand("char", dtypes.int8)
_add_shorthand("short", dtypes.int16)
_add_shorthand("int", dtypes.int32)
_add_shorthand("long", dtypes.int64)
_add_shorthand("half", dtypes.float16)
_add_shorthand("bfloat16", dtypes.bfloat16)
_add_shorthand("float", dtypes.float32)
_add_shorthand("double", dtypes.float64)
