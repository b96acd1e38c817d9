"""A loop whose body is several nests. Each iteration computes one block of a `Blocked` region."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from lazulite.compiler.loops.expressions import Expr, MemRef
from lazulite.compiler.loops.index import Axis, leaves
from lazulite.compiler.loops.nest import Effect, Nest, Store
from lazulite.compiler.schedule.summary import NestSummary
from lazulite.core.ir.symbolic import hint


class BlockNest(Nest):
    """A nest in the body. It reads the iteration's number with a "slice" instruction."""

    def __init__(
        self,
        name: str,
        outer: Sequence[Axis],
        stores: Sequence[Store],
        summed: Sequence[Axis],
        serial: Sequence[Axis],
        lanes: Sequence[Axis],
        bounds: Mapping[Axis, tuple[Expr, Expr]],
    ) -> None:
        """`lanes` holds the vector axis, if any. `bounds` give the part of an axis that runs."""
        loops, lanes = leaves([*outer, *summed]), leaves(lanes)[-1:]
        bounds = {axis: ends for axis, ends in bounds.items() if axis in loops}
        self._ends = {loops.index(axis): ends for axis, ends in bounds.items()}
        vector_axis = lanes[0] if "contract" in name else None
        steps = [end for ends in bounds.values() for end in ends]
        super().__init__(name, outer, stores, summed, serial, vector_axis, steps)
        self.lanes = loops.index(lanes[0]) if lanes else None

    def _merge(self, kinds: list[Any], vector_axis: int | None) -> list[int]:
        ends = self._ends.items()
        self.bounds = tuple((axis, self._number(a), self._number(b)) for axis, (a, b) in ends)
        return list(range(len(kinds)))

    def summary(self) -> NestSummary:
        return super().summary()._replace(vector_axis=self.lanes)


class BlockLoop(Nest):
    """To the rest of a program this is one nest, which may touch any part of the shared arrays.

    Each worker has its own `private` arrays. A task runs `serial_run` iterations, in order.
    """

    def __init__(
        self,
        body: list[Nest],
        private: set[MemRef],
        iterations: int,
        serial_run: int,
    ) -> None:
        super().__init__("blocks", [], [])
        self.body, self.private, self.serial_run = body, private, serial_run
        self.sizes, self.outer = [iterations], 1
        shared = [
            [at._replace(strides=(0,), lookups=()) for at in accesses if at.array not in private]
            for nest in body
            for accesses in (nest.loads, nest.stores)
        ]
        self.loads = [at for accesses in shared[::2] for at in accesses]
        self.stores = [at for accesses in shared[1::2] for at in accesses]
        self.accesses = self.loads + self.stores
        self.effects = [Effect(at, 0, "block") for at in self.stores]

    def summary(self) -> NestSummary:
        points = sum(math.prod(map(hint, nest.sizes)) for nest in self.body)
        cycles = hint(self.sizes[0]) * points / 16
        return super().summary()._replace(vector_axis=None, cycles=cycles, has_body=True)
