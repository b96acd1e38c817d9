"""From a graph to a list of launches and library calls, over one arena."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from lazulite.compiler.gpu.grids import Launch, launch_of
from lazulite.compiler.gpu.lowering import GridLowering
from lazulite.compiler.gpu.requests import Libraries, LibraryCall
from lazulite.compiler.gpu.rewrites import Rewriter
from lazulite.compiler.loops.expressions import Access, Array, load
from lazulite.compiler.loops.index import Affine, Axis
from lazulite.compiler.loops.nest import Nest, Store
from lazulite.compiler.partition.arena import first_fit
from lazulite.compiler.plan import Source, lowered
from lazulite.core.job import Job

# The first slots of the table from which kernels take their addresses: a flag that stays set once
# a check has failed, and the address at which to tell the host so.
FAILED, REPORT = 0, 1

_ALIGNMENT = 256  # of each array in the arena, as libraries want for their workspace


class Plan(NamedTuple):
    inputs: list[Array]  # with the layouts in which the program wants them
    outputs: list[Array]  # one whose `home` is an input takes over that input's buffer
    steps: list[Launch | LibraryCall]
    checks: bool
    arena: dict[Array, int]  # offsets
    arena_bytes: int


def plan(job: Job, sources: Sequence[Source], libraries: Libraries) -> Plan:
    inputs, outputs, nests = lowered(
        job, sources, partial(Rewriter, libraries), partial(GridLowering, libraries)
    )
    external = {*inputs, *outputs}
    steps = _with_fixed_operands(nests, external - {inputs[place] for place in job.weights})
    spans: dict[Array, list[int]] = {}
    for time, (_, arrays) in enumerate(steps):
        for array in arrays:
            if array not in external:
                spans.setdefault(array, [time, time])[1] = time
    sizes = {array: -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT for array in spans}
    checks = any(not nest.stores for nest in nests)
    return Plan(inputs, outputs, [step for step, _ in steps], checks, *first_fit(spans, sizes))


def _with_fixed_operands(
    nests: list[Nest], moving: set[Array]
) -> list[tuple[Launch | LibraryCall, list[Array]]]:
    """Each step, and the arrays that it uses.

    A recorded library call keeps its addresses, so it is given copies of the arrays that may lie
    elsewhere at the next run. Weights stay where they are, and need none.
    """
    steps: list[tuple[Launch | LibraryCall, list[Array]]] = []
    copies: dict[tuple[Array, int, int], Array] = {}

    def launch(nest: Nest) -> None:
        if 0 not in nest.sizes:
            steps.append((launch_of(nest), [at.array.home for at in nest.loads + nest.stores]))

    for nest in nests:
        written = {at.array.home for at in nest.stores}
        copies = {key: copy for key, copy in copies.items() if key[0] not in written}
        if not isinstance(nest, LibraryCall):
            launch(nest)
            continue
        afterwards = []
        for place, operand in enumerate(nest.request.inputs + nest.request.outputs):
            array, offset = nest.operands[place]
            key = (array.home, offset, operand.span)
            if array.home in moving and key not in copies:
                copy = copies[key] = Array(array.dtype, operand.span)
                if place < len(nest.request.inputs):
                    launch(_copying(array, offset, copy, operand.span))
                else:
                    afterwards.append(_copying(copy, 0, array, operand.span))
            if key in copies:
                nest.operands[place] = copies[key], 0
        steps.append((nest, [array.home for array, _ in nest.operands]))
        for each in afterwards:
            launch(each)
    return steps


def _copying(source: Array, offset: int, target: Array, count: int) -> Nest:
    axis = Axis(count)
    at = Affine.of(axis)
    value = load(source, at + Affine(constant=offset))
    return Nest("copy", [axis], [Store(Access(target, at), value)])
