"""How one nest runs on a slice: its register tile, vector width, unrolling and prefetching."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from typing import NamedTuple

from lazulite.compiler.machine import Machine
from lazulite.compiler.schedule.register_tiles import Tile, TileAxis, best_tile
from lazulite.compiler.schedule.summary import AccessSummary, NestSummary

# These shape the code, and hold for any machine.
_UNROLLED = 3  # innermost loops up to this long, as in pooling
_SHORTEST_SYMBOLIC = 4  # half-vectors, or rows; from there on a symbolic loop counts as long
_TILE_ROWS = 4  # with two vectors, enough accumulators to hide the latency of each
_SMALL_BATCH = 8  # a few symbolic rows get a tile that divides this, as others overhang more
_ANY_LENGTH = 360_360  # every count divides it, so all long loops get the same tile


class KernelSchedule(NamedTuple):
    vector_axis: int | None = None
    lanes: int = 1  # in a register
    width: int = 1  # lanes in each iteration of the vector loop
    tails: tuple[bool, bool] = (True, False)  # whether it has whole iterations, and a remainder
    tile: Tile | None = None
    next_rows: int | None = None  # the axis along which a contraction prefetches its next rows
    next_columns: int | None = None  # and its next columns
    prefetched: tuple[int, ...] = ()  # other accesses, numbered with the loads first
    transposed: tuple[int, ...] = ()  # the loads that are read in tiles and transposed
    unrolled: tuple[tuple[int, int], ...] = ()  # axes and their sizes
    panel: int | None = None  # the loop before which a contraction packs the columns of its tiles
    looks_ahead: bool = False  # whether its tiles prefetch the next panels of a weight between them
    in_streams: bool = False  # whether a tile's cells along axis 0 are spread evenly over the slice

    def __str__(self) -> str:
        chosen = zip(self._fields, self, KernelSchedule(), strict=True)
        return ", ".join(f"{name}={value}" for name, value, plain in chosen if value != plain)


def choose_kernel(
    nest: NestSummary,
    sliced: tuple[int, ...],
    runs: Sequence[tuple[int, ...]],
    steps: Sequence[int],
    cached: Container[int],
    machine: Machine,
) -> KernelSchedule:
    """`runs` are the lengths that each loop takes, and `cached` arrays stay in a core's cache.

    For a loop whose lengths are symbolic, `steps` has a number that divides them all; or else 0.
    """
    axis, lanes = nest.vector_axis, machine.lanes(nest.itemsize)
    width, tile = lanes, None
    transposed_axis, transposed = nest.transposed_loads()
    looks_ahead = bool(nest.factors) and _looks_ahead(nest, steps, cached, machine)
    if nest.factors:
        tile = _choose_tile(nest, runs, steps, looks_ahead, machine)
    elif transposed_axis is not None and axis is not None:
        tile = tuple(sorted([(transposed_axis, lanes), (axis, 1)]))
    elif nest.reduces and nest.instructions < 24 and axis is not None and axis not in nest.serial:
        # Several accumulators hide the latency of each.
        width *= 4 if nest.sizes[axis] >= 4 * lanes else 2 if nest.sizes[axis] >= 2 * lanes else 1
    lengths = () if axis is None else runs[axis]
    large = math.prod(nest.sizes[: nest.outer]) >= machine.costs.interleaving
    if nest.is_costly and large and axis is not None and axis < nest.outer and width == lanes:
        # A polynomial is one chain of dependent instructions, so two vectors take little longer.
        whole = not any(n % (2 * lanes) for n in (steps[axis], *lengths))
        fits = whole and dict(tile)[axis] % 2 == 0 if tile else lengths[0] >= 2 * lanes
        width *= 2 if fits else 1
    tails = (any(run >= width for run in lengths), any(run % width for run in lengths))
    if axis is not None and steps[axis]:
        tails = (True, steps[axis] % width != 0)
    innermost = max(nest.outer, len(nest.sizes) - (1 if nest.factors else 2))
    unrolled = tuple(
        (a, size)
        for a, size in enumerate(nest.sizes)
        if a >= innermost and size <= _UNROLLED and not steps[a]
        if a not in (axis, *nest.limits, *sliced)
    )
    next_rows, next_columns, prefetched = _choose_prefetching(nest, tile, cached, machine)
    panel = _choose_panel(nest, runs, machine) if nest.factors else None
    streams = _choose_streams(nest, tile, runs, machine) if nest.in_blocks and tile else 1
    tile = ((0, streams), *tile) if tile and streams > 1 else tile
    return KernelSchedule(
        axis,
        lanes,
        width,
        tails,
        tile,
        None if looks_ahead else next_rows,  # so few rows stay in the cache
        next_columns,
        prefetched,
        transposed,
        unrolled,
        panel,
        looks_ahead,
        streams > 1,
    )


def _choose_panel(
    nest: NestSummary, runs: Sequence[tuple[int, ...]], machine: Machine
) -> int | None:
    """Columns that are not in panels are read a line here and a line there, which is slow.

    If many tiles share them, the kernel first copies them to a buffer. That suits any size.
    """
    (rows, columns), axis = nest.factors, nest.vector_axis
    if axis is None or axis >= nest.outer or nest.in_blocks:
        return None
    if rows.strides[axis] or not columns.strides[axis] or columns.lookups:
        return None
    first = max(a for a in range(nest.outer) if columns.strides[a]) + 1
    reuse = math.prod(run[0] for run in runs[first : nest.outer])
    depth = math.prod(run[0] for run in runs[nest.outer :])
    step = abs(columns.strides[-1]) * columns.itemsize
    # A step with a large power of two in it reaches only some sets of the cache.
    room = machine.l1_bytes // max(math.gcd(step, machine.set_stride), 2 * machine.cache_line)
    scattered = step > 4 * machine.target.vector_bytes and depth > room // 2
    return first if scattered and reuse >= machine.costs.panel_reuse else None


def _choose_streams(
    nest: NestSummary, tile: Tile, runs: Sequence[tuple[int, ...]], machine: Machine
) -> int:
    """How many panels a small tile reads at once, from places that are far apart."""
    if 0 in dict(tile) or nest.factors[0].strides[0] or nest.vector_axis == 0:
        return 1
    most = machine.costs.weight_streams
    return min(most, 2 * most // math.prod(count for _, count in tile), runs[0][0])


def _looks_ahead(
    nest: NestSummary, steps: Sequence[int], cached: Container[int], machine: Machine
) -> bool:
    """Whether the columns come from main memory in panels, each of which serves a few rows."""
    rows, columns = nest.factors
    if not nest.outer or not nest.vector_axis or nest.in_blocks or nest.limits or rows.strides[0]:
        return False
    inside = zip(nest.sizes[1:], columns.strides[1:], strict=True)
    reach = sum((size - 1) * abs(stride) for size, stride in inside)
    in_panels = reach < columns.strides[0] <= machine.panel_bytes // columns.itemsize
    large = nest.points(columns) * nest.itemsize > machine.prefetch_bytes
    few = (_reuse(nest) >= _TILE_ROWS or any(steps)) and _reuse(nest) <= machine.costs.few_rows
    return in_panels and large and few and not columns.lookups and columns.array not in cached


def _reuse(nest: NestSummary) -> int:
    """How many times a contraction uses each element of its columns."""
    return math.prod(nest.sizes[a] for a in range(nest.outer) if not nest.factors[1].strides[a])


def _choose_tile(
    nest: NestSummary,
    runs: Sequence[tuple[int, ...]],
    steps: Sequence[int],
    looks_ahead: bool,
    machine: Machine,
) -> Tile:
    (rows, columns), vector_axis = nest.factors, nest.vector_axis
    assert vector_axis is not None
    axes = []
    for axis in sorted(set(range(nest.outer)) - nest.serial):
        unit = machine.lanes(nest.itemsize) if axis == vector_axis else 1
        lengths = tuple(-(-run // unit) for run in runs[axis])
        lengths = (_ANY_LENGTH,) if min(lengths) > machine.costs.long_loop else lengths
        if steps[axis] and runs[axis][0] >= _SHORTEST_SYMBOLIC * unit // 2:
            few = looks_ahead and not columns.strides[axis]
            lengths = (_SMALL_BATCH if few else _ANY_LENGTH,)
        elif steps[axis]:
            lengths = lengths[:1]
        strides = [factor.strides[axis] * factor.itemsize for factor in (rows, columns)]
        conflicts = any(stride and stride % machine.set_stride == 0 for stride in strides)
        conflicts |= bool(steps[axis])  # its rows are clamped, which takes a register for each
        roles = bool(strides[0]), bool(strides[1]), axis == vector_axis
        axes.append(TileAxis(axis, lengths, *roles, conflicts))

    def gives_way(axis: TileAxis) -> bool:
        """A tile may far overhang a short symbolic loop, so it spans a longer one if it can."""
        alike = (x for x in axes if (x.in_rows, x.in_columns) == (axis.in_rows, axis.in_columns))
        longest = max((runs[x.axis][0] for x in alike if not x.is_vector), default=0)
        return bool(steps[axis.axis]) and not axis.is_vector and runs[axis.axis][0] < longest

    axes = [axis for axis in axes if not gives_way(axis)]
    wide = any(axis.is_vector and min(axis.runs) > 1 for axis in axes)
    if (nest.in_blocks and _reuse(nest) <= machine.costs.few_rows) or (looks_ahead and wide):
        # Neighbouring panels would be short streams, which memory serves slowly.
        axes = [axis for axis in axes if axis.is_vector or not axis.in_columns]
    both = bool(rows.strides[vector_axis])
    # Unpacking codes, and keeping float totals beside the integer ones, takes registers too.
    registers = machine.target.registers * (11 if nest.in_blocks else 16) // 16
    tile = dict(best_tile(tuple(axes), registers, both, machine.costs))
    if vector_axis < nest.outer:
        tile.setdefault(vector_axis, 1)
    return tuple(sorted(tile.items()))


def _choose_prefetching(
    nest: NestSummary, tile: Tile | None, cached: Container[int], machine: Machine
) -> tuple[int | None, int | None, tuple[int, ...]]:
    """A schedule's `next_rows`, `next_columns` and `prefetched`."""
    vector_axis, accesses = nest.vector_axis, nest.loads + nest.stores
    if vector_axis is None or vector_axis >= nest.outer:
        return None, None, ()

    def is_large(access: AccessSummary, elements: int) -> bool:
        return elements * access.itemsize > machine.prefetch_bytes and not access.lookups

    def misses(access: AccessSummary, elements: int) -> bool:
        return is_large(access, elements) and access.array not in cached

    streams = [(i, a) for i, a in enumerate(accesses) if a.strides[vector_axis] == 1]
    if not nest.factors:  # the processor follows a few streams by itself
        many = len(streams) > machine.costs.streams and vector_axis > 0 and tile is None
        return None, None, tuple(i for i, a in streams if many and misses(a, a.span))
    (rows, columns), counts = nest.factors, dict(tile or ())
    epilogue = {a.storage: (i, a) for i, a in streams if not any(a.strides[nest.outer :])}
    # A tile touches a line or two of each row, and a whole pipeline's slice seldom stays in L2.
    prefetched = tuple(i for i, a in epilogue.values() if is_large(a, nest.points(a)))
    if nest.in_blocks:  # each panel is one stream, and the kernel fetches ahead within it
        return None, nest.outer if _reuse(nest) <= machine.costs.few_rows else None, prefetched

    # Each tile starts new rows, and the processor notices such short streams too late.
    axes = [a for a, n in counts.items() if rows.strides[a] and not columns.strides[a] and n > 1]
    contiguous = axes and 1 in (rows.strides[-1], rows.strides[axes[-1]])
    next_rows = axes[-1] if contiguous and misses(rows, nest.points(rows)) else None

    # It does not follow columns whose vectors lie far apart. With many rows, though, most tiles
    # find the columns in the cache, and would only pay for asking.
    apart = abs(columns.strides[-1]) * columns.itemsize >= machine.set_stride // 4
    few = _reuse(nest) <= machine.costs.few_rows
    wanted = apart and few and misses(columns, nest.points(columns))
    counts[vector_axis] *= machine.lanes(nest.itemsize)
    axes = [a for a in range(nest.outer) if columns.strides[a] and nest.sizes[a] > counts.get(a, 1)]
    return next_rows, axes[-1] if wanted and axes else None, prefetched
