"""Tensors whose memory several processes share, as in Hogwild training."""

from __future__ import annotations

from multiprocessing.heap import Arena
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from lazulite.core import devices
from lazulite.core.ir import dtypes
from lazulite.core.tensors import views
from lazulite.core.tensors.mirrors import Array, Mirror
from lazulite.core.tensors.tensor import Tensor, contents, method
from lazulite.ops.complex_tensor import ComplexTensor, as_real
from lazulite.ops.sharing import SharedBlock, block_of, shared, window_of

__all__: list[str] = []


def _array_in(arena: Any, dtype: dtypes.DType, shape: Any, *layout: Any) -> Array:
    return np.ndarray(shape, dtype.numpy, np.asarray(SharedBlock(arena)), *layout)


@method()
def share_memory_(x: Tensor) -> Tensor:
    """Move `x` into memory that child processes share, if it is on the CPU.

    A child gets it by forking, or through `multiprocessing`. Each read then compares the tensor
    with that memory, and each write runs at once. Indexing touches only the part that it selects.
    """
    if x.device is devices.CPU and not is_shared(x):
        storage = views.storage_of(as_real(x))
        whole = Tensor(storage.current(x))
        array = _array_in(Arena(max(whole.nbytes, 1)), whole.dtype, whole.shape)
        array[...] = contents(whole)
        storage.attach(Mirror(array))
        _send_by_reference(type(x))
    return x


@method()
def is_shared(x: Tensor) -> bool:
    """Whether `share_memory_` has moved this tensor, or the one that it is a view of."""
    mirror = views.mirror_of(as_real(x))
    return mirror is not None and block_of(mirror.array) is not None


def _send_by_reference(kind: type[Tensor]) -> None:
    for each in (kind, Tensor, ComplexTensor):  # its views are of the last two
        ForkingPickler.register(each, _reduce)


def _reduce(x: Tensor) -> tuple[Any, ...]:
    real = as_real(x)
    mirror = views.mirror_of(real)
    if mirror is None or (block := block_of(mirror.array)) is None or not real.numel():
        return x.__reduce__()
    if (window := window_of(real, mirror)) is None:
        raise RuntimeError("cannot share a view whose elements are not evenly spaced.")
    offset = window.ctypes.data - np.asarray(block).ctypes.data
    layout = real.dtype, window.shape, offset, window.strides
    return _received, (type(x), x.requires_grad, block.arena, *layout), vars(x) or None


def _received(kind: Any, requires_grad: bool, *placement: Any) -> Tensor:
    _send_by_reference(kind)
    x = shared(_array_in(*placement))
    x = ComplexTensor(x) if issubclass(kind, ComplexTensor) else x
    if type(x) is not kind:
        data, x = x, object.__new__(kind)
        if isinstance(data, ComplexTensor):
            kind.__init__(x, data)
        else:
            Tensor.__init__(x, data._current())
            views.share(x, data)
    return x.requires_grad_(requires_grad)
