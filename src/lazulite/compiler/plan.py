"""The compiler's front door: from a graph and its inputs' layouts to stages of kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from lazulite.compiler.arena import Location, plan_arena, reuse_inputs
from lazulite.compiler.expressions import Array
from lazulite.compiler.kernel import Instance, instantiate
from lazulite.compiler.layout import Layout, row_major
from lazulite.compiler.lowering import Lowering
from lazulite.compiler.nest import Nest
from lazulite.compiler.parts import Part
from lazulite.compiler.rewrites import Rewriter
from lazulite.compiler.stages import Bundle, stages
from lazulite.compiler.target import Target
from lazulite.core.dtypes import DType
from lazulite.core.expand import Builder, Network, Term, expand
from lazulite.core.primitives import StopGradient
from lazulite.core.work import Work


class Source(Protocol):
    """How a stored input lies in memory."""

    layout: Layout
    dtype: DType
    settled: bool  # whether the layout has to stay


class Step(NamedTuple):
    bundle: Bundle
    part: Part
    instance: Instance


class Plan(NamedTuple):
    inputs: list[Array]  # with the layouts in which the program wants them
    outputs: list[Array]  # one whose `home` is an input takes over that input's buffer
    stages: list[list[Step]]
    arena: dict[Array, Location]
    arena_bytes: int

    @property
    def checked(self) -> int:
        """How many stages it takes to pass every check."""
        checking = [any(not step.part.nest.stores for step in stage) for stage in self.stages]
        return max((count for count, checks in enumerate(checking, 1) if checks), default=0)


def plan(work: Work, sources: Sequence[Source], target: Target, threads: int) -> Plan:
    inputs, outputs, nests = lowered(
        work, sources, partial(Rewriter, target), partial(Lowering, target, threads)
    )
    staged = stages(nests, set(inputs), threads, target.vector_bytes)
    arena, size = plan_arena(staged, {*inputs, *outputs}, threads)
    cached = {array for array, location in arena.items() if location.per_slice}
    steps = [
        [
            Step(each, part, instantiate(part, target, cached))
            for each in stage
            for part in each.parts
        ]
        for stage in staged
    ]
    return Plan(inputs, outputs, steps, arena, size)


def lowered(
    work: Work,
    sources: Sequence[Source],
    rewriter: Callable[[], Builder],
    lowerer: Callable[..., Lowering],
) -> tuple[list[Array], list[Array], list[Nest]]:
    """The inputs, the outputs, and nests in an order that they can run in."""
    network = _with_own_outputs(expand(work.graph, rewriter, [s.dtype for s in sources]))
    replaced = dict(work.replaces)
    inputs = [Array.laid_out(term.spec.dtype, row_major(())) for term in network.inputs]
    for place, source in enumerate(sources):
        inputs[place].layout, inputs[place].span = source.layout, source.layout.span
        # Only what outlasts the step is worth repacking.
        lasting = place in work.weights or place in replaced.values()
        inputs[place].free = lasting and not source.settled and network.inputs[place].spec.size > 1

    kept = [term for place, term in enumerate(network.inputs) if place not in work.reusable]
    lowering = lowerer(
        dict(zip(network.inputs, inputs, strict=True)),
        {network.outputs[output]: inputs[place] for output, place in replaced.items()},
        {*network.outputs, *kept},
    )
    lowering.lower(network)
    outputs = [lowering.results[term] for term in network.outputs]
    nests = _needed(lowering.nests, set(outputs))
    pairs = [(outputs[o], inputs[i]) for o, i in work.replaces if i in work.reusable]
    external = set(inputs)
    reuse_inputs(nests, [pair for pair in pairs if pair[0] not in external])
    return inputs, outputs, nests


def _with_own_outputs(network: Network) -> Network:
    """Each output gets a buffer of its own, so one that is an input or another output is copied."""
    taken = set(network.inputs)
    for place, term in enumerate(network.outputs):
        if term in taken:
            network.outputs[place] = Term(StopGradient(), (term,), term.spec)
            network.terms.append(network.outputs[place])
        taken.add(term)
    return network


def _needed(nests: list[Nest], arrays: set[Array]) -> list[Nest]:
    """Drop the copies that were made for attempts which the lowering gave up."""
    kept = []
    for nest in reversed(nests):
        if not nest.stores or any(access.array in arrays for access in nest.stores):
            arrays.update(access.array for access in nest.loads + nest.stores)
            kept.append(nest)
    return kept[::-1]
