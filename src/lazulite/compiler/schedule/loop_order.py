"""The order of a kernel's loops, and the padding of the rows that it stores."""

from collections.abc import Sequence

from lazulite.compiler.machine import Machine


def choose_order(axes: Sequence[int], sizes: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The axes from the longest stride to the shortest, so that loops walk memory in order."""
    order = sorted((axis for axis in axes if strides[axis]), key=lambda axis: -abs(strides[axis]))
    innermost = order[-1] if order and order[-1] != axes[0] else None
    for position, axis in enumerate(axes):
        if not strides[axis]:  # it follows its predecessor, unless a longer axis is innermost
            after = order.index(axes[position - 1]) + 1 if position else 0
            if after == len(order) and innermost is not None and sizes[innermost] > sizes[axis]:
                after -= order[-1] == innermost
            order.insert(after, axis)
    return order


def choose_padding(size: int, itemsize: int, machine: Machine) -> tuple[int, int]:
    """For a row that a contraction will read: a multiple to round its size to, and what to add.

    Rows then start on cache lines, and neighbouring rows fall into different sets of the cache.
    """
    line = machine.cache_line // itemsize
    if size <= line:
        return 1, 0
    conflicts = -(-size // line) * machine.cache_line % (machine.set_stride // 4) == 0
    return line, line * conflicts
