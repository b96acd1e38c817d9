"""Merging a chain of moves into one, so that views of views do not grow without end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from lazulite.core.ir.graph import Shape
from lazulite.core.ir.primitives import Gather, Iota, Scatter
from lazulite.core.record import Composite, record
from lazulite.core.tensors.tensor import Tensor
from lazulite.core.tensors.views import View, moves_of
from lazulite.ops.moves import Reshaped, Sliced, Strides, base_strides, dense_strides, restrided
from lazulite.ops.promotion import shaped, spread


def _positions(offset: Tensor, shape: Shape, steps: Strides) -> Tensor:
    found = spread(offset.long(), shape)
    for dim, (size, step) in enumerate(zip(shape, steps, strict=True)):
        found = found + shaped(Iota(size)() * step, (size,) + (1,) * (len(shape) - dim - 1))
    return _flat(found)


def _flat(x: Tensor) -> Tensor:
    return shaped(x, (x._spec.size,))


@Composite
def _strided(x: Tensor, offset: Tensor, *, shape: Shape, steps: Strides) -> Tensor:
    return shaped(Gather(0)(_flat(x), _positions(offset, shape, steps)), shape)


@Composite
def _strided_write(x: Tensor, part: Tensor, offset: Tensor, *, steps: Strides) -> Tensor:
    positions = _positions(offset, part.shape, steps)
    return shaped(Scatter(0, "set")(_flat(x), positions, _flat(part)), x.shape)


class Strided(NamedTuple):
    """The elements at `offset + sum(index * steps)`, counting the base in row-major order."""

    shape: Shape
    steps: Strides
    offset: int
    in_storage: tuple[Strides, int]  # the same two in the storage, if the base is a view of it

    def read(self, base: Tensor) -> Tensor:
        return record(_strided, (base, self.offset), {"shape": self.shape, "steps": self.steps})

    def write(self, base: Tensor, part: Tensor) -> Tensor:
        axes = zip(self.shape, self.steps, strict=True)
        if part._spec.size and any(size > 1 and not step for size, step in axes):
            raise RuntimeError(
                "cannot write through an expanded view: its elements share places.\n"
                "  fix: `clone()` it first."
            )
        return record(_strided_write, (base, part, self.offset), {"steps": self.steps})

    def strides(self, shape: Shape, strides: Strides) -> Strides:
        return self.in_storage[0]


def _followed(
    shape: Shape, moves: Sequence[Any], whole: bool, steps: Strides | None = None
) -> tuple[Strides, int] | None:
    """The steps and offset that moves add up to, if any. They are `whole` from the storage on."""
    if steps is not None and any(isinstance(move, Strided) for move in moves):
        return None  # it counts on a dense base
    steps, offset = steps or dense_strides(shape), 0
    for move in moves:
        if isinstance(move, Strided):  # it is the first, or else the chain is whole
            steps, offset = move.in_storage if whole else (move.steps, move.offset)
        elif type(move) is Reshaped and restrided(shape, steps, move.shape) is None:
            return None
        else:
            if isinstance(move, Sliced):
                given = iter(move.offsets)
                firsts = [next(given) if first is None else first for first in move.region.starts]
                offset += sum(first * step for first, step in zip(firsts, steps, strict=True))
            steps = move.strides(shape, steps)
        shape = move.shape
    return steps, offset


def placement_of(x: Tensor) -> tuple[Strides, int] | None:
    """The strides and offset of a tensor in its storage, unless no strides describe it."""
    return _followed(*moves_of(x), whole=True, steps=base_strides(x))


def merged(shape: Shape, moves: Sequence[Any], start: int) -> tuple[Any, ...]:
    """The moves of a view of a storage of this shape, with those from `start` on as one."""
    own = _followed(moves[start - 1].shape if start else shape, moves[start:], whole=not start)
    in_storage = _followed(shape, moves, whole=True)
    if own is None or in_storage is None:
        return tuple(moves)
    return (*moves[:start], Strided(moves[-1].shape, *own, in_storage))


View.merge_moves = merged
