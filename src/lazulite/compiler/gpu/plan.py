"""From a graph to a list of launches and library calls, over one arena."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from lazulite.compiler.gpu.grids import GridLaunch, launch_of
from lazulite.compiler.gpu.lowering import GridLowering
from lazulite.compiler.gpu.requests import Libraries, LibraryCall
from lazulite.compiler.gpu.rewrites import GpuRewriter
from lazulite.compiler.loops.expressions import Access, MemRef, load
from lazulite.compiler.loops.index import Affine, Axis, address
from lazulite.compiler.loops.nest import Nest, Store
from lazulite.compiler.lower.loop_order import ordered
from lazulite.compiler.lower.lowering import fresh
from lazulite.compiler.partition.arena import pack
from lazulite.compiler.plan import Source, lowered
from lazulite.core.ir.graph import Shape
from lazulite.core.job import Job

# The first slots of the table from which kernels take their addresses: a flag that stays set once
# a check has failed, and the address at which to tell the host so.
FAILED, REPORT = 0, 1

_ALIGNMENT = 256  # of each array in the arena, as libraries want for their workspace


class GpuPlan(NamedTuple):
    inputs: list[MemRef]  # with the layouts in which the program wants them
    outputs: list[MemRef]  # one whose `storage` is an input takes over that input's buffer
    steps: list[GridLaunch | LibraryCall]
    checks: bool
    arena: dict[MemRef, int]  # offsets
    arena_bytes: int


def plan(job: Job, sources: Sequence[Source], libraries: Libraries) -> GpuPlan:
    _, _, inputs, outputs, nests = lowered(
        job, sources, partial(GpuRewriter, libraries), partial(GridLowering, libraries)
    )
    external = {*inputs, *outputs}
    steps = _with_fixed_operands(nests, external - {inputs[slot] for slot in job.weights})
    spans: dict[MemRef, list[int]] = {}
    for time, (_, arrays) in enumerate(steps):
        for array in arrays:
            if array not in external:
                spans.setdefault(array, [time, time])[1] = time
    checks = any(not nest.stores for nest in nests)
    return GpuPlan(inputs, outputs, [step for step, _ in steps], checks, *_packed(spans))


def _packed(spans: dict[MemRef, list[int]]) -> tuple[dict[MemRef, int], int]:
    """The largest arrays get a region to themselves, if small ones would break up their space."""
    sizes = {array: array.nbytes for array in spans}
    least = max(sizes.values(), default=0) // 4
    low, start = pack({x: spans[x] for x in spans if sizes[x] >= least}, sizes, _ALIGNMENT)
    high, rest = pack({x: spans[x] for x in spans if sizes[x] < least}, sizes, _ALIGNMENT)
    apart = low | {array: start + offset for array, offset in high.items()}, start + rest
    return min(pack(spans, sizes, _ALIGNMENT), apart, key=lambda packing: packing[1])


def repacking(shape: Shape, source: MemRef, target: MemRef) -> GridLaunch | None:
    """The kernel that copies between two layouts, if one set of loops can walk both."""
    if 0 in shape:
        return None
    assert source.layout is not None and target.layout is not None
    axes, index = fresh(shape)
    to, at = address(target.layout.axes, index), address(source.layout.axes, index)
    if to is None or at is None:
        return None
    store = Access(target, to)
    return launch_of(Nest("copy", ordered(axes, store), [Store(store, load(source, at))]))


def _with_fixed_operands(
    nests: list[Nest], moving: set[MemRef]
) -> list[tuple[GridLaunch | LibraryCall, list[MemRef]]]:
    """Each step, and the arrays that it uses.

    A recorded library call keeps its addresses, so it is given copies of the arrays that may lie
    elsewhere at the next run. Weights stay where they are, and need none.
    """
    steps: list[tuple[GridLaunch | LibraryCall, list[MemRef]]] = []
    copies: dict[tuple[MemRef, int, int], MemRef] = {}

    def launch(nest: Nest) -> None:
        if 0 not in nest.sizes:
            steps.append((launch_of(nest), [at.array.storage for at in nest.accesses]))

    for nest in nests:
        written = {at.array.storage for at in nest.stores}
        copies = {key: copy for key, copy in copies.items() if key[0] not in written}
        if not isinstance(nest, LibraryCall):
            launch(nest)
            continue
        afterwards = []
        for slot, operand in enumerate(nest.request.inputs + nest.request.outputs):
            array, offset = nest.operands[slot]
            key = (array.storage, offset, operand.span)
            if array.storage in moving and key not in copies:
                copy = copies[key] = MemRef(array.dtype, operand.span)
                if slot < len(nest.request.inputs):
                    launch(_copying(array, offset, copy, operand.span))
                else:
                    afterwards.append(_copying(copy, 0, array, operand.span))
            if key in copies:
                nest.operands[slot] = copies[key], 0
        steps.append((nest, [array.storage for array, _ in nest.operands]))
        for each in afterwards:
            launch(each)
    return steps


def _copying(source: MemRef, offset: int, target: MemRef, count: int) -> Nest:
    axis = Axis(count)
    at = Affine.of(axis)
    value = load(source, at + Affine(constant=offset))
    return Nest("copy", [axis], [Store(Access(target, at), value)])
