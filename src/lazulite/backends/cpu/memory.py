"""Buffers in main memory, and the pool that saves a training step from asking for new ones."""

from __future__ import annotations

import ctypes
import math
import threading
import weakref
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from lazulite.backends.cpu import running
from lazulite.compiler.encodings import BFLOAT16, BlockScaled, Encoding
from lazulite.compiler.loops.layout import Layout, Piece, row_major
from lazulite.core.cache import Cache, InternTable, missing
from lazulite.core.devices import CPU
from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.symbolic import divides, is_symbolic
from lazulite.ops.quantized import Quantized

ALIGNMENT = 64  # a cache line, and the widest vector
SLACK = 64  # bytes after every block, which a kernel may read and ignore
KEPT_ARENA = 64 << 20  # a larger one is given back when programs stop needing it
POOL_BYTES = 256 << 20
# Whenever this much has been newly allocated, the free blocks are dropped, unless they are few.
TRIM_BYTES, SPARE_BYTES = 4 << 20, 24 << 20
_HUGE_PAGE, _SLAB_BYTES = 2 << 20, 16 << 20
_BORROWS = 1 << 16  # from this size on, a block of up to twice the size beats fresh pages

Block = tuple[np.ndarray[Any, Any], int]  # aligned bytes, and their address


def new_block(size: int) -> Block:
    memory = np.empty(size + ALIGNMENT + SLACK, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))
    skipped = -address % ALIGNMENT
    return memory[skipped : skipped + size], address + skipped


def _size_class(size: int) -> int:
    """Round up by less than an eighth, so that tensors of changing sizes share blocks."""
    step = max(ALIGNMENT, 1 << max(size.bit_length() - 4, 0))
    return max(-(-size // step), 1) * step


_descriptors: InternTable[Any, Descriptor] = InternTable()
# The latest descriptors are kept alive, or each short-lived tensor would need a new one.
_newest: deque[Descriptor] = deque(maxlen=2048)
_sized: Cache[Any, Descriptor] = Cache(1024)  # symbolic descriptors, at given sizes


class Descriptor:
    """How a value lies in memory. Equal descriptors are one object, so they hash by identity.

    A descriptor is *pinned* once a program has chosen the layout. No other program repacks it then,
    or two programs that share a weight could undo each other's work at every step.
    """

    __slots__ = (
        "__weakref__",
        "encoding",
        "free",
        "is_plain",
        "layout",
        "pieces",
        "pinned",
        "size",
        "spec",
        "stored",
        "strides",
    )

    spec: Spec
    encoding: Encoding | None
    stored: Spec  # what the memory holds: the value itself, or its encoded form
    layout: Layout  # of that
    pinned: bool
    is_plain: bool  # whether it holds the value itself, in row-major order
    size: int
    free: deque[_Lease]
    pieces: tuple[int, ...]
    strides: tuple[int, ...]

    def __new__(
        cls,
        spec: Spec,
        layout: Layout | None = None,
        pinned: bool = False,
        encoding: Encoding | None = None,
    ) -> Descriptor:
        descriptor = _descriptors.get((spec, layout, pinned, encoding), missing)()
        if descriptor is not None:
            return descriptor
        stored = encoding.stored(spec) if encoding else spec
        if layout is None:
            descriptor = Descriptor(spec, row_major(stored.shape), pinned, encoding)
        else:
            descriptor = super().__new__(cls)
            descriptor.spec, descriptor.encoding, descriptor.stored = spec, encoding, stored
            descriptor.layout, descriptor.pinned = layout, pinned
            descriptor.is_plain = encoding is None and layout == row_major(spec.shape)
            descriptor.size = _size_class(layout.span * stored.dtype.itemsize)
            descriptor.free = _pool.of_size(descriptor.size)
            pieces = [piece for axis in layout.axes for piece in axis]
            descriptor.pieces = tuple(piece.size for piece in pieces)
            descriptor.strides = tuple(piece.stride * stored.dtype.itemsize for piece in pieces)
            _newest.append(descriptor)
        return _descriptors.intern((spec, layout, pinned, encoding), descriptor)

    def may_become(self, other: Descriptor) -> bool:
        """Whether a program may have this value copied into another layout."""
        return self.spec is other.spec and self.encoding == other.encoding and not self.pinned

    def resized(self, spec: Spec) -> Descriptor | Symbolic:
        """The descriptor for another size, with the pieces in the same order and no gaps."""
        if spec is self.spec:
            return self
        shape = (self.encoding.stored(spec) if self.encoding else spec).shape
        pieces = []  # with their strides, axes and significance
        for dim, (size, axis) in enumerate(zip(shape, self.layout.axes, strict=True)):
            inner = math.prod(piece.size for piece in axis[1:])
            sizes = [size // inner, *(x.size for x in axis[1:])] if divides(inner, size) else [size]
            pieces += [(x.stride, dim, n) for x, n in zip(axis, sizes, strict=False)]
        strides, span = {}, 1
        for piece in sorted(pieces, key=lambda piece: piece[:2]):
            strides[piece[:2]], span = span, span * piece[2]
        axes = [
            [Piece(n, strides[at, d]) for at, d, n in pieces if d == dim]
            for dim in range(len(shape))
        ]
        return described(spec, Layout(tuple(map(tuple, axes))), self.pinned, self.encoding)


class Symbolic(NamedTuple):
    """A descriptor with symbolic sizes, which a plan gives values when it runs."""

    spec: Spec
    layout: Layout
    pinned: bool
    encoding: Encoding | None

    @property
    def stored(self) -> Spec:
        return self.encoding.stored(self.spec) if self.encoding else self.spec

    def sizes(self) -> tuple[Any, ...]:
        plain = self.layout == row_major(self.stored.shape)
        return self.spec.shape, () if plain else self.layout.axes

    def at(self, sizes: tuple[Any, ...]) -> Descriptor:
        key = sizes, self.spec.dtype, self.pinned, self.encoding
        if found := _sized.recent.get(key):
            return found
        shape, axes = sizes
        layout = Layout(tuple([tuple(map(Piece._make, axis)) for axis in axes])) if axes else None
        return _sized.put(key, Descriptor(Spec(shape, key[1]), layout, self.pinned, self.encoding))


def described(
    spec: Spec, layout: Any, pinned: bool, encoding: Encoding | None = None
) -> Descriptor | Symbolic:
    sizes = (spec.size, *(n for axis in layout.axes for piece in axis for n in piece))
    return (Symbolic if any(map(is_symbolic, sizes)) else Descriptor)(
        spec, layout, pinned, encoding
    )


class _Arena(threading.local):
    """The memory for temporaries, which all the programs of one thread share."""

    def __init__(self) -> None:
        self.room, self.small_runs = -1, 0
        self.block: Any = None

    def fit(self, size: int) -> tuple[Block, int]:
        """A block of at least this size, to be held during the run, and its address."""
        room = self.room
        if not size <= room <= KEPT_ARENA:
            self.small_runs = self.small_runs + 1 if room > 4 * size else 0
            if room < size or self.small_runs > 1000:
                running.wait()
                self.room, self.block = -1, None  # or both the old and the new would be held
                self.block = new_block(size + size // 8)
                self.room = size + size // 8
        block = self.block
        return block, block[1]


arena = _Arena()


class _Pool:
    """Free blocks by size: at most `POOL_BYTES` of each, and no more than were once in use."""

    def __init__(self) -> None:
        self.free: dict[int, deque[_Lease]] = {}
        self.grown = 0

    def of_size(self, size: int) -> deque[_Lease]:
        return self.free.setdefault(size, deque(maxlen=POOL_BYTES // size))

    def fresh(self, size: int) -> tuple[Block, deque[_Lease]]:
        """A block for a size that has no free one, and the list that it will go back to.

        A loop soon stops asking for those, so growth means that sizes have changed.
        """
        larger = size
        while _BORROWS <= larger < 2 * size:
            larger = _size_class(larger + 1)
            with suppress(IndexError, KeyError):
                return self.free[larger].pop().block, self.free[larger]
        self.grown += size
        if self.grown > TRIM_BYTES:
            self.grown = 0
            running.wait()  # the last program may be all that holds a deleted model
            lists = list(self.free.items())
            for _, blocks in lists if sum(n * len(x) for n, x in lists) > SPARE_BYTES else ():
                blocks.clear()
        try:
            return new_block(size), self.of_size(size)
        except MemoryError:
            raise MemoryError(f"cannot allocate {size / 2**30:.2f} GiB for a tensor.") from None


_pool = _Pool()


class _Slabs:
    """Blocks for encoded weights, cut from large ones that are each freed with their last block.

    Weights stream faster from huge pages, which NumPy asks Linux for only from 4 MB on. Encoded
    weights are never written, and a model's are made and dropped together.
    """

    SIZES = range(1 << 15, 4 << 20)

    def __init__(self) -> None:
        self.spare: list[tuple[Any, int, int]] = []  # a slab, and the range that is left of it
        self.dropped: deque[_Lease] = deque(maxlen=0)  # a block is never used again

    def fresh(self, size: int) -> tuple[Block, deque[_Lease]]:
        memory, start, stop = None, 0, 0
        with suppress(IndexError):  # taken off the list, so that no other thread cuts it meanwhile
            slab, start, stop = self.spare.pop()
            memory = slab()
        if memory is None or start + size > stop:
            memory = np.empty(_SLAB_BYTES + _HUGE_PAGE + SLACK, np.uint8)
            start = -memory.ctypes.data % _HUGE_PAGE
            stop = start + _SLAB_BYTES
        self.spare.append((weakref.ref(memory), start + size, stop))
        return (memory[start : start + size], memory.ctypes.data + start), self.dropped


_slabs = _Slabs()


class _Lease(weakref.ref["Buffer"]):
    """A buffer's hold on a block. When the buffer dies, this is appended to a free list.

    That takes no Python code, whereas a `__del__` would swallow a Ctrl-C that arrived during it.
    """

    __slots__ = ("block",)
    block: Block


class Buffer:
    """Memory for one value. It goes back to the pool with its last reference."""

    __slots__ = ("__weakref__", "address", "block", "descriptor", "lease")
    device = CPU

    def __init__(self, descriptor: Descriptor) -> None:
        self.descriptor, free = descriptor, descriptor.free
        try:
            block = free.pop().block
        except IndexError:
            lasting = descriptor.pinned and descriptor.encoding and descriptor.size in _Slabs.SIZES
            block, free = (_slabs if lasting else _pool).fresh(descriptor.size)
        self.lease = lease = _Lease(self, free.append)
        self.block = lease.block = block
        self.address = block[1]

    def in_pieces(self) -> np.ndarray[Any, Any]:
        """The memory as an array with an axis for each piece of the layout."""
        descriptor = self.descriptor
        return np.ndarray(
            descriptor.pieces, descriptor.stored.dtype.numpy, self.block[0], 0, descriptor.strides
        )

    def read(self) -> Any:
        """The value as an array, or as a `Quantized` if it is stored so."""
        if running.held:
            running.wait()
        descriptor = self.descriptor
        if descriptor.is_plain:
            return np.ndarray(descriptor.spec.shape, descriptor.spec.dtype.numpy, self.block[0])
        return value_in(self.in_pieces(), self.descriptor)


def value_in(pieces: np.ndarray[Any, Any], descriptor: Descriptor) -> Any:
    """The value that some memory holds, given with an axis for each piece of its layout."""
    shape, encoding = descriptor.spec.shape, descriptor.encoding
    array = pieces.reshape(descriptor.stored.shape)
    if isinstance(encoding, BlockScaled):
        return Quantized(array[: shape[encoding.transposed]], shape, *encoding)
    return array


def as_stored(array: Any, descriptor: Descriptor) -> Any:
    """An array itself; or a `Quantized`'s words, in whole panels."""
    if isinstance(array, Quantized):
        return np.pad(array.words, [(0, descriptor.stored.shape[0] - len(array.words)), (0, 0)])
    return array


def descriptor_for(array: Any, spec: Spec) -> Descriptor:
    """How to store an array. A bfloat16 matrix stays that narrow, even as a float32 value."""
    if isinstance(array, Quantized):
        encoding = BlockScaled(array.bits, array.transposed)
        return Descriptor(spec, encoding.layout(spec), True, encoding)
    narrow = spec.dtype is dtypes.float32 and array.itemsize == 2 and array.ndim > 1
    if narrow and array.dtype.name == "bfloat16":
        return Descriptor(spec, encoding=BFLOAT16)
    return Descriptor(spec)


def stored(array: Any, descriptor: Descriptor) -> Buffer:
    """A copy of an array, in the given descriptor."""
    array, buffer = as_stored(array, descriptor), Buffer(descriptor)
    same = array.shape == descriptor.pieces
    buffer.in_pieces()[...] = array if same else np.reshape(array, descriptor.pieces)
    return buffer
