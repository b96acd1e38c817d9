"""From a graph to a list of launches and library calls, over one arena."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from lazulite.compiler.gpu.grids import GridLaunch, launch_of
from lazulite.compiler.gpu.lowering import GridLowering
from lazulite.compiler.gpu.requests import ALIGNMENT, Libraries, LibraryCall, Request, Routine
from lazulite.compiler.gpu.rewrites import GpuRewriter
from lazulite.compiler.loops.expressions import Access, MemRef, load
from lazulite.compiler.loops.index import Affine, Axis, address
from lazulite.compiler.loops.nest import Nest, Store
from lazulite.compiler.lower.loop_order import ordered
from lazulite.compiler.lower.lowering import fresh
from lazulite.compiler.partition.arena import pack
from lazulite.compiler.plan import Source, lowered
from lazulite.core.ir.graph import Shape
from lazulite.core.ir.symbolic import divides, hint, is_symbolic
from lazulite.core.job import Job

# The first slots of the table from which kernels take their addresses: a flag that stays set once
# a check has failed, and the address at which to tell the host so.
FAILED, REPORT = 0, 1

_ALIGNMENT = 256  # of each array in the arena, as libraries want for their workspace
# Bytes that take less time to copy than cutting a graph in two would. No GPU has tuned this.
_MOST_COPIED = 1 << 20


class GpuPlan(NamedTuple):
    inputs: list[MemRef]  # with the layouts in which the program wants them
    outputs: list[MemRef]  # one whose `storage` is an input takes over that input's buffer
    steps: list[GridLaunch | LibraryCall]
    checks: bool
    arena: dict[MemRef, int]  # offsets
    arena_bytes: int


def plan(job: Job, sources: Sequence[Source], libraries: Libraries) -> GpuPlan:
    """If the job's sizes are symbolic, so are the plan's. Libraries are asked about the hints."""

    def hinted(request: Request) -> Routine | None:
        return libraries(request.hinted())

    _, _, inputs, outputs, nests = lowered(
        job, sources, partial(GpuRewriter, hinted), partial(GridLowering, hinted)
    )
    external = {*inputs, *outputs}
    moving = external - {inputs[slot] for slot in job.weights}
    steps = _with_fixed_operands(nests, moving, sliced=bool(job.plain))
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
    least = max(map(hint, sizes.values()), default=0) // 4
    low, start = pack({x: spans[x] for x in spans if hint(sizes[x]) >= least}, sizes, _ALIGNMENT)
    high, rest = pack({x: spans[x] for x in spans if hint(sizes[x]) < least}, sizes, _ALIGNMENT)
    apart = low | {array: start + offset for array, offset in high.items()}, start + rest
    return min(pack(spans, sizes, _ALIGNMENT), apart, key=lambda packing: hint(packing[1]))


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
    value = load(source, at).to(target.dtype)
    return launch_of(Nest("copy", ordered(axes, store), [Store(store, value)]))


def _with_fixed_operands(
    nests: list[Nest], moving: set[MemRef], sliced: bool
) -> list[tuple[GridLaunch | LibraryCall, list[MemRef]]]:
    """Each step, and the arrays that it uses.

    A library call in a graph keeps its addresses. Weights and the arena stay where they are, but
    other operands may lie elsewhere at the next run. Small ones are copied to the arena. For large
    ones, and for changing sizes, the call is made outside the graph instead.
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
        spans = [(x.span, x.dtype) for x in nest.request.inputs + nest.request.outputs]
        nest.moves = any(
            array.storage in moving and (is_symbolic(n) or n * dtype.itemsize > _MOST_COPIED)
            for (array, _), (n, dtype) in zip(nest.operands, spans, strict=True)
        )
        for slot, operand in enumerate(nest.request.inputs + nest.request.outputs):
            array, offset = nest.operands[slot]
            key = (array.storage, offset, operand.span)
            # One slice of a loop's stack is aligned only if its size is.
            direct = nest.moves and (not sliced or divides(ALIGNMENT, array.nbytes))
            if array.storage in moving and not direct and key not in copies:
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
