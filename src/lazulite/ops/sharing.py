"""Tensors as arrays, and arrays as tensors: copies, or under `lazulite run`, shared memory."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from lazulite.core import devices
from lazulite.core.ir import dtypes
from lazulite.core.recording.values import Value
from lazulite.core.strictness import Difference
from lazulite.core.tensors import views
from lazulite.core.tensors.mirrors import Array, Mirror, exposed
from lazulite.core.tensors.tensor import Tensor, contents, from_array, method
from lazulite.ops.strided import placement_of

# Each read of a mirrored tensor compares all of its base. From this size on, indexing goes to the
# array instead, so that it costs no more than the part that it selects.
_LARGE = 1 << 16


class SharedBlock:
    """Memory that processes share, as the base of the arrays that lie in it."""

    def __init__(self, arena: Any) -> None:
        self.arena = arena
        self.__array_interface__ = np.frombuffer(arena.buffer, np.uint8).__array_interface__


def block_of(array: Any) -> SharedBlock | None:
    """The memory of several processes that an array lies in, if it does."""
    while array is not None and not isinstance(array, SharedBlock):
        array = getattr(array, "base", None)
    return array


def can_share(array: Any, dtype: dtypes.DType | None, device: devices.Device) -> bool:
    """Whether PyTorch would make a tensor of this type, on this device, in the array's memory."""
    if Difference.UNSHARED_ARRAYS.holds() or not isinstance(array, np.ndarray):
        return False
    if device is not devices.CPU or isinstance(array.base, bytes):  # those can never change
        return False
    own = dtypes.from_numpy(array.dtype)
    return own is not None and dtype in (None, own)


def shared(array: Array, partial: bool = False) -> Tensor:
    """A tensor on the CPU that sees each write to the array, and whose writes the array sees."""
    x = from_array(array, dtypes.as_dtype(array.dtype), devices.CPU)
    views.storage_of(x).attach(Mirror(np.asarray(array), partial))
    return x


def window_of(x: Tensor, mirror: Mirror) -> Array | None:
    """The part of a mirror that a tensor is a view of, if strides can describe it."""
    whole = mirror.array
    if not views.moves_of(x)[1] or not x._spec.size:
        return whole[...] if x._spec.size else np.empty(x.shape, whole.dtype)
    if (placement := placement_of(x)) is None:
        return None
    steps, offset = placement
    corner = np.lib.stride_tricks.as_strided(whole, (2,), (offset * whole.itemsize,))[1:]
    return np.lib.stride_tricks.as_strided(corner, x.shape, [n * whole.itemsize for n in steps])


def large_array(x: Tensor) -> Array | None:
    """The memory of a tensor that is better indexed through NumPy; or None."""
    mirror = views.mirror_of(x)
    if mirror is None or x.requires_grad:
        return None
    # A write to all of the base would also undo what other processes have just written elsewhere.
    by_parts = mirror.array.nbytes >= _LARGE or block_of(mirror.array)
    return window_of(x, mirror) if by_parts else None


@method()
def numpy(x: Tensor, *, force: bool = False) -> Array:
    """The contents, as a new array. Under `lazulite run`, it shares the tensor's memory."""
    if Difference.UNSHARED_ARRAYS.holds() or x.device is not devices.CPU:
        return contents(x)
    if x.requires_grad and not force:  # PyTorch would raise, so no program counts on sharing
        return contents(x)
    storage = views.storage_of(x)
    if storage.mirror is None:
        storage.attach(Mirror(contents(Tensor(storage.value))))
    assert storage.mirror is not None
    window = window_of(x, storage.mirror)
    if window is None:
        window = contents(x)
        window.flags.writeable = False
    return window


@method()
def __array__(x: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
    if copy is False and Difference.UNSHARED_ARRAYS.holds():
        raise ValueError("a tensor shares no memory with NumPy, so `copy=False` cannot be met.")
    return np.asarray(contents(x) if copy else numpy(x), dtype)


@method()
def __dlpack__(x: Tensor, *, copy: bool | None = None, **options: Any) -> Any:
    if copy is False and Difference.UNSHARED_ARRAYS.holds():
        raise BufferError("a tensor shares no memory, so `copy=False` cannot be met.")
    if x.dtype is dtypes.bfloat16:
        raise BufferError("bfloat16 cannot be exported by DLPack.\n  fix: use `.float()` first.")
    return (contents(x) if copy else numpy(x)).__dlpack__(**options)


@method()
def __dlpack_device__(x: Tensor) -> tuple[int, int]:
    return np.empty(0).__dlpack_device__()  # what is exported is in main memory


def expose_data(x: Tensor) -> None:
    """Under `lazulite run`, let gradients see a write to the `data` of a leaf, as PyTorch's do."""
    if Difference.SAVED_VALUES.holds() or x._value is None or not x.is_leaf:
        return
    leaf = weakref.ref(x)

    def now(value: Value) -> Value:
        x = leaf()
        return x._current() if x is not None and x.is_leaf and x._spec is value.spec else value

    exposed[x._value] = now
