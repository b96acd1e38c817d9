"""Memory that a tensor shares with NumPy, as it does under `lazulite run`.

Values never change, and nothing tells us of a write to an array. So a storage that is *mirrored*
compares its value with the array whenever it is read, and copies each new value into the array at
once. When nothing else can reach the array any more, the storage becomes an ordinary one again.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from lazulite.core import refcounts
from lazulite.core.recording.values import Value
from lazulite.core.tensors.history import GradNode
from lazulite.core.tensors.tensor import value_of

Array = np.ndarray[Any, Any]

_SMALL = 4096  # bytes; up to here, comparing copies of the bytes is faster than comparing arrays

# PyTorch's history keeps memory rather than values, so its gradients see writes that bypass it.
# These are the values whose memory may be written so, each with a way to find what it holds now.
exposed: weakref.WeakKeyDictionary[Value, Callable[[Value], Value]] = weakref.WeakKeyDictionary()


class Mirror:
    """An array that holds the elements of a storage. A `partial` one is cut from another's."""

    __slots__ = ("array", "partial", "writes")

    def __init__(self, array: Array, partial: bool = False) -> None:
        self.array = array[...]  # a view that is ours alone
        self.partial = partial
        self.writes = 0  # from the tensor's side

    def is_reachable(self) -> bool:
        """Whether anything else may still read or write the array's memory."""
        owns = type(self.array.base) is np.ndarray and self.array.base.base is None
        # A view holds the array that owns the memory, but one from `as_strided` holds ours.
        return (
            not owns
            or refcounts.is_shared(self.array, "base")
            or refcounts.is_shared(self, "array")
        )

    def latest(self, value: Value) -> Value:
        """`value` if the array still holds the same bits, and else a copy of the array."""
        ours, theirs = np.asarray(value.stored().read()), self.array
        if ours.dtype != theirs.dtype:  # a weight may be kept in fewer bits
            ours = ours.astype(theirs.dtype)
        if theirs.nbytes <= _SMALL:
            same = ours.tobytes() == theirs.tobytes()
        else:
            bits = f"u{min(theirs.itemsize, 8)}"
            same = np.array_equal(ours[..., None].view(bits), theirs[..., None].view(bits))
        return value if same else value_of(theirs, value.spec.dtype, value.device)

    def _write(self, value: Value) -> None:
        self.writes += 1
        self.array[...] = value.stored().read()

    _value = property(fset=_write)  # so that it takes a new value as a tensor does

    def expose(self, value: Value, whole: Value, read: Callable[[Value], Value]) -> None:
        """Note that `value` is `read(whole)`, where `whole` is what the array holds now."""
        writes, other = self.writes, None if whole is value else whole

        def now(value: Value) -> Value:
            before = other or value
            after = self.latest(before) if self.writes == writes else before
            return value if after is before else read(after)

        exposed[value] = now


def refresh_saved(roots: Iterable[GradNode | None]) -> None:
    """Let a history read what the memory of each exposed value holds now."""
    nodes, current = list(filter(None, roots)), dict(exposed)
    seen = set(nodes)
    for node in nodes:  # grows as it goes
        if not current.keys().isdisjoint(node.saved):
            node.saved = [current[x](x) if x in current else x for x in node.saved]
        new = [parent for parent in node.parents if parent not in seen]
        seen.update(new)
        nodes += new
