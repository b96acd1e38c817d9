"""Routines: kernels that need branches or shuffles, and so have an emitter of their own.

A routine's nest has the usual outer loops, which threads share out. Its inner axes only describe
the memory that one iteration touches: the routine walks them as it likes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from lazulite.compiler.loops.expressions import Access, Expr
from lazulite.compiler.loops.index import Axis, leaves
from lazulite.compiler.loops.nest import Nest, Store
from lazulite.compiler.schedule.summary import NestSummary


class Routine(NamedTuple):
    """The detail of a "routine" instruction."""

    name: str
    roles: tuple[tuple[int, ...], ...]  # groups of loops, in an order that the routine defines
    settings: tuple[Any, ...]  # each combination is compiled separately, so these hold no sizes


class RoutineNest(Nest):
    """A nest whose body is one routine. It keeps its loops as given, and has no vector axis."""

    def __init__(
        self,
        name: str,
        outer: Sequence[Axis],
        inner: Sequence[Axis],
        operands: Sequence[Expr],
        results: Sequence[Access],
        roles: Sequence[Sequence[Axis]],
        settings: tuple[Any, ...],
        cycles: float,
    ) -> None:
        """The operands are loads, indices and constants. `cycles` estimates the whole run."""
        loops = leaves([*outer, *inner])
        numbered = tuple(tuple(map(loops.index, leaves(role))) for role in roles)
        routine = Routine(name, numbered, settings)
        call = Expr("routine", results[0].array.dtype, *operands, detail=routine)
        super().__init__(name, outer, [Store(result, call) for result in results], inner, inner)
        self.cycles = cycles

    def _merge(self, kinds: list[Any], vector_axis: int | None) -> list[int]:
        return list(range(len(kinds)))

    def summary(self) -> NestSummary:
        return super().summary()._replace(vector_axis=None, cycles=self.cycles)
