"""The compiler's front door: from a graph and its inputs' layouts to stages of kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from lazulite.compiler.codegen.kernel import Instance, instantiate
from lazulite.compiler.loops.expressions import MemRef
from lazulite.compiler.loops.layout import Layout, row_major
from lazulite.compiler.loops.nest import Nest
from lazulite.compiler.lower.lowering import Lowering
from lazulite.compiler.partition.arena import Location, plan_arena, reuse_inputs
from lazulite.compiler.partition.slicing import SlicedNest
from lazulite.compiler.partition.stages import Pipeline, stages
from lazulite.compiler.rewrite.cpu import CpuRewriter
from lazulite.compiler.target import Target
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.expand import Builder, Node, PrimitiveGraph, expand
from lazulite.core.ir.primitives import StopGradient
from lazulite.core.job import Job


class Source(Protocol):
    """How a stored input lies in memory."""

    layout: Layout
    dtype: DType
    pinned: bool  # whether the layout has to stay


class KernelCall(NamedTuple):
    pipeline: Pipeline
    part: SlicedNest
    instance: Instance


class Plan(NamedTuple):
    inputs: list[MemRef]  # with the layouts in which the program wants them
    outputs: list[MemRef]  # one whose `storage` is an input takes over that input's buffer
    stages: list[list[KernelCall]]
    arena: dict[MemRef, Location]
    arena_bytes: int

    @property
    def checked(self) -> int:
        """How many stages it takes to pass every check."""
        checking = [any(not step.part.nest.stores for step in stage) for stage in self.stages]
        return max((count for count, checks in enumerate(checking, 1) if checks), default=0)


def plan(job: Job, sources: Sequence[Source], target: Target, threads: int) -> Plan:
    inputs, outputs, nests = lowered(
        job, sources, partial(CpuRewriter, target), partial(Lowering, target, threads)
    )
    staged = stages(nests, set(inputs), threads, target.vector_bytes)
    arena, size = plan_arena(staged, {*inputs, *outputs}, threads)
    cached = {array for array, location in arena.items() if location.per_slice}
    steps = [
        [
            KernelCall(each, part, instantiate(part, target, cached))
            for each in stage
            for part in each.parts
        ]
        for stage in staged
    ]
    return Plan(inputs, outputs, steps, arena, size)


def lowered(
    job: Job,
    sources: Sequence[Source],
    rewriter: Callable[[], Builder],
    lowerer: Callable[..., Lowering],
) -> tuple[list[MemRef], list[MemRef], list[Nest]]:
    """The inputs, the outputs, and nests in an order that they can run in."""
    graph = _with_own_outputs(expand(job.graph, rewriter, [s.dtype for s in sources]))
    replaced = dict(job.replaces)
    inputs = [MemRef.laid_out(node.spec.dtype, row_major(())) for node in graph.inputs]
    for slot, source in enumerate(sources):
        inputs[slot].layout, inputs[slot].span = source.layout, source.layout.span
        # Only what outlasts the step is worth repacking.
        lasting = slot in job.weights or slot in replaced.values()
        inputs[slot].unassigned = lasting and not source.pinned and graph.inputs[slot].spec.size > 1

    kept = [node for slot, node in enumerate(graph.inputs) if slot not in job.reusable]
    lowering = lowerer(
        dict(zip(graph.inputs, inputs, strict=True)),
        {graph.outputs[output]: inputs[slot] for output, slot in replaced.items()},
        {*graph.outputs, *kept},
    )
    lowering.lower(graph)
    outputs = [lowering.results[node] for node in graph.outputs]
    nests = _needed(lowering.nests, set(outputs))
    pairs = [(outputs[o], inputs[i]) for o, i in job.replaces if i in job.reusable]
    external = set(inputs)
    reuse_inputs(nests, [pair for pair in pairs if pair[0] not in external])
    return inputs, outputs, nests


def _with_own_outputs(graph: PrimitiveGraph) -> PrimitiveGraph:
    """Each output gets a buffer of its own, so one that is an input or another output is copied."""
    taken = set(graph.inputs)
    for slot, node in enumerate(graph.outputs):
        if node in taken:
            graph.outputs[slot] = Node(StopGradient(), (node,), node.spec)
            graph.nodes.append(graph.outputs[slot])
        taken.add(node)
    return graph


def _needed(nests: list[Nest], arrays: set[MemRef]) -> list[Nest]:
    """Drop the copies that were made for attempts which the lowering gave up."""
    kept = []
    for nest in reversed(nests):
        if not nest.stores or any(access.array in arrays for access in nest.stores):
            arrays.update(access.array for access in nest.loads + nest.stores)
            kept.append(nest)
    return kept[::-1]
