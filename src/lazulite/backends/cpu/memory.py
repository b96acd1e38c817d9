"""Buffers in main memory, and the pool that saves a training step from asking for new ones."""

from __future__ import annotations

import ctypes
import weakref
from collections import defaultdict
from typing import Any, ClassVar

import numpy as np

from lazulite.backends.cpu import running
from lazulite.compiler.loops.layout import Layout, row_major
from lazulite.core.devices import CPU
from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.graph import Spec

ALIGNMENT = 64  # a cache line, and the widest vector
POOL_BYTES = 256 << 20
TRIM_BYTES = 4 << 20  # the free blocks are dropped whenever this much has been newly allocated

Block = tuple[np.ndarray[Any, Any], int]  # aligned bytes, and their address


def new_block(size: int) -> Block:
    memory = np.empty(size + ALIGNMENT, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))
    skipped = -address % ALIGNMENT
    return memory[skipped : skipped + size], address + skipped


def _size_class(size: int) -> int:
    """Round up by less than an eighth, so that tensors of changing sizes share blocks."""
    step = max(ALIGNMENT, 1 << max(size.bit_length() - 4, 0))
    return max(-(-size // step), 1) * step


class Descriptor:
    """A spec in a layout. Equal descriptors are one object, so they hash by identity.

    A descriptor is *pinned* once a program has chosen the layout. No other program repacks it then,
    or two programs that share a weight could undo each other's work at every step.
    """

    __slots__ = (
        "__weakref__",
        "dtype",
        "free",
        "layout",
        "pieces",
        "pinned",
        "size",
        "spec",
        "strides",
    )
    _known: ClassVar[weakref.WeakValueDictionary[Any, Descriptor]] = weakref.WeakValueDictionary()

    spec: Spec
    dtype: DType  # in memory: bfloat16, for float32 values that it holds exactly
    layout: Layout
    pinned: bool
    size: int
    free: list[Block]
    pieces: tuple[int, ...]
    strides: tuple[int, ...]

    def __new__(
        cls,
        spec: Spec,
        layout: Layout | None = None,
        pinned: bool = False,
        dtype: DType | None = None,
    ) -> Descriptor:
        dtype = dtype or spec.dtype
        descriptor = cls._known.get((spec, layout, pinned, dtype))
        if descriptor is not None:
            return descriptor
        if layout is None:
            descriptor = Descriptor(spec, row_major(spec.shape), pinned, dtype)
        else:
            descriptor = super().__new__(cls)
            descriptor.spec, descriptor.layout, descriptor.pinned, descriptor.dtype = (
                spec,
                layout,
                pinned,
                dtype,
            )
            descriptor.size = _size_class(layout.span * dtype.itemsize)
            descriptor.free = _pool.free[descriptor.size]
            pieces = [piece for axis in layout.axes for piece in axis]
            descriptor.pieces = tuple(piece.size for piece in pieces)
            descriptor.strides = tuple(piece.stride * dtype.itemsize for piece in pieces)
        return cls._known.setdefault((spec, layout, pinned, dtype), descriptor)


class _Pool:
    """Free blocks by size: at most `POOL_BYTES` of each, and no more than were once in use."""

    def __init__(self) -> None:
        self.free: defaultdict[int, list[Block]] = defaultdict(list)
        self.grown = 0

    def fresh(self, size: int) -> Block:
        """A new block. A loop soon stops asking for those, so growth means that sizes changed."""
        self.grown += size
        if self.grown > TRIM_BYTES:
            self.grown = 0
            running.wait()  # the last program may be all that holds a deleted model
            for blocks in list(self.free.values()):
                blocks.clear()
        try:
            return new_block(size)
        except MemoryError:
            raise MemoryError(f"cannot allocate {size / 2**30:.2f} GiB for a tensor.") from None


_pool = _Pool()


class Buffer:
    """Memory for one value. It goes back to the pool with its last reference."""

    __slots__ = ("address", "block", "descriptor")
    device = CPU

    def __init__(self, descriptor: Descriptor) -> None:
        self.descriptor = descriptor
        try:
            block = descriptor.free.pop()
        except IndexError:
            block = _pool.fresh(descriptor.size)
        self.block = block
        self.address = block[1]

    def __del__(self, limit: int = POOL_BYTES) -> None:
        try:
            descriptor = self.descriptor
            if (len(descriptor.free) + 1) * descriptor.size <= limit:
                descriptor.free.append(self.block)
        except AttributeError:  # the allocation failed, or was interrupted
            pass

    def in_pieces(self) -> np.ndarray[Any, Any]:
        """The memory as an array with an axis for each piece of the layout."""
        descriptor = self.descriptor
        return np.ndarray(
            descriptor.pieces, descriptor.dtype.numpy, self.block[0], 0, descriptor.strides
        )

    def read(self) -> np.ndarray[Any, Any]:
        running.wait()
        return self.in_pieces().reshape(self.descriptor.spec.shape)


def descriptor_for(array: Any, spec: Spec) -> Descriptor:
    """How to store an array. A bfloat16 matrix stays that narrow, even as a float32 value."""
    narrow = spec.dtype is dtypes.float32 and array.itemsize == 2 and array.ndim > 1
    if narrow and array.dtype.name == "bfloat16":
        return Descriptor(spec, dtype=dtypes.bfloat16)
    return Descriptor(spec)


def stored(array: Any, descriptor: Descriptor) -> Buffer:
    """A copy of an array, in the given descriptor."""
    buffer = Buffer(descriptor)
    buffer.in_pieces()[...] = np.reshape(array, descriptor.pieces)
    return buffer
