"""The compiler's front door: from a graph and its inputs' layouts to stages of kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from lazulite.compiler.codegen.kernel import Instance, instantiate
from lazulite.compiler.encodings import Encoding
from lazulite.compiler.loops.expressions import MemRef
from lazulite.compiler.loops.layout import Layout, row_major
from lazulite.compiler.loops.nest import Nest
from lazulite.compiler.lower.fusion import FusionGroup, fuse
from lazulite.compiler.lower.lowering import Lowering
from lazulite.compiler.machine import Machine
from lazulite.compiler.partition.arena import Location, plan_arena, reuse_inputs
from lazulite.compiler.partition.stages import Pipeline, SlicedNest, apply_stages
from lazulite.compiler.rewrite.cpu import CpuRewriter
from lazulite.compiler.rewrite.simplify import Simplifier
from lazulite.compiler.schedule.kernels import KernelSchedule, choose_kernel
from lazulite.compiler.schedule.stages import choose_stages
from lazulite.core.ir.expand import Node, PrimitiveGraph
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives import Check, StopGradient
from lazulite.core.ir.symbolic import gcd, hint, is_symbolic, maximum
from lazulite.core.job import Job


class Source(Protocol):
    """How a stored input lies in memory."""

    encoding: Encoding | None
    stored: Spec  # what the memory holds: the input itself, or its encoded form
    layout: Layout
    pinned: bool  # whether the layout has to stay


class Lowered(NamedTuple):
    graph: PrimitiveGraph
    groups: list[FusionGroup]
    inputs: list[MemRef]  # with the layouts in which the program wants them
    outputs: list[MemRef]  # one whose `storage` is an input takes over that input's buffer
    nests: list[Nest]  # in an order in which they can run


class KernelCall(NamedTuple):
    pipeline: Pipeline
    part: SlicedNest
    schedule: KernelSchedule
    instance: Instance


class Plan(NamedTuple):
    """A program for the CPU. The first four fields are those of `Lowered`."""

    graph: PrimitiveGraph
    groups: list[FusionGroup]
    inputs: list[MemRef]
    outputs: list[MemRef]
    stages: list[list[KernelCall]]
    arena: dict[MemRef, Location]
    arena_bytes: int

    @property
    def checked(self) -> int:
        """How many stages it takes to pass every check."""
        checking = [any(not call.part.nest.stores for call in stage) for stage in self.stages]
        return max((count for count, checks in enumerate(checking, 1) if checks), default=0)

    def listings(self) -> dict[str, str]:
        """What each step of the compiler has made, as text, up to the LLVM IR."""
        calls = [call for stage in self.stages for call in stage]
        names = {array: f"in{i}" for i, array in enumerate(self.inputs)}
        names |= {array: f"out{i}" for i, array in enumerate(self.outputs)}
        return {
            "primitives": str(self.graph),
            "fusion groups": "\n".join(map(str, self.groups)),
            "loop nests": "\n".join(call.part.nest.describe(names) for call in calls),
            "schedules": "\n".join(f"{call.part.nest.title}: {call.schedule}" for call in calls),
            "stages": str(self),
        }

    def llvm_ir(self) -> str:
        """The IR of every kernel, with all its constant numbers baked in."""
        from lazulite.compiler.codegen.llvm.tiled import emit  # planning does not load LLVM

        calls = (call for stage in self.stages for call in stage)
        return "\n".join(
            f"; {x.part.nest.title}\n{emit(x.instance.kernel, x.instance.constants)}" for x in calls
        )

    def __str__(self) -> str:
        lines = []
        for number, stage in enumerate(self.stages):
            lines.append(
                f"stage {number}, tasks: {max(hint(call.pipeline.tasks) for call in stage)}"
            )
            lines += [f"  {call.part}" for call in stage]
        return "\n".join([*lines, f"arena: {self.arena_bytes} bytes"])


def plan(job: Job, sources: Sequence[Source], machine: Machine) -> Plan:
    """Compile a job for a machine, up to the kernels that the back end has to emit.

    If the job's sizes are symbolic, so are the plan's, and it holds wherever their guards do.
    """
    graph, groups, inputs, outputs, nests = lowered(
        job, sources, partial(CpuRewriter, machine), partial(Lowering, machine)
    )
    summaries = {nest: nest.summary() for nest in nests}
    stages = apply_stages(nests, choose_stages([*summaries.values()], {*map(id, inputs)}, machine))
    arena, size = plan_arena(stages, {*inputs, *outputs}, machine)
    cached = {id(array) for array, location in arena.items() if hint(location.per_worker)}

    def call(pipeline: Pipeline, part: SlicedNest) -> KernelCall:
        exact = list(map(part.runs, range(len(part.nest.sizes))))
        runs = [tuple(map(hint, each)) for each in exact]
        steps = [
            gcd(part.common_run(axis), 1 << 30) if any(map(is_symbolic, each)) else 0
            for axis, each in enumerate(exact)
        ]
        summary = summaries.get(part.nest) or part.nest.summary()
        summary = summary._replace(sizes=tuple(map(hint, part.nest.sizes)))
        chosen = choose_kernel(summary, part.axes, runs, steps, cached, machine)
        return KernelCall(pipeline, part, chosen, instantiate(part, chosen))

    calls = [[call(each, part) for each in stage for part in each.parts] for stage in stages]
    scratch = [x.instance.scratch for stage in calls for x in stage if x.instance.scratch]
    each = maximum(0, *(array.nbytes for array in scratch))
    arena |= dict.fromkeys(scratch, Location(size, each))
    return Plan(graph, groups, inputs, outputs, calls, arena, size + each * machine.threads)


def lowered(
    job: Job,
    sources: Sequence[Source],
    rewriter: Callable[[], Simplifier],
    lowerer: Callable[..., Lowering],
) -> Lowered:
    """The steps that all devices share: expand and simplify, fuse, and lower to loop nests."""
    builder, replaced = rewriter(), dict(job.replaces)
    specs = [*(source.stored for source in sources), *job.graph.inputs[len(sources) :]]
    nodes = [Node(None, (), spec) for spec in specs]
    values, inputs = nodes[:], [MemRef.laid_out(spec.dtype, row_major(())) for spec in specs]
    for i, source in enumerate(sources):
        if source.encoding is not None:
            values[i] = source.encoding.decode(builder, nodes[i], job.graph.inputs[i])
        inputs[i].layout, inputs[i].span = source.layout, source.layout.span
        # Only what outlasts the step is worth repacking.
        lasting = i in job.weights or (i in replaced.values() and not job.plain)
        always_fixed = not is_symbolic(specs[i].size) and specs[i].size > 1
        inputs[i].unassigned = lasting and not source.pinned and always_fixed
    results = [  # a check's kernel stores nothing, and its result is true whenever it passes
        builder.filled(node.spec, True) if isinstance(node.primitive, Check) else node
        for node in builder.walk(job.graph, values)
    ]
    graph = builder.finish(nodes, results)
    graph = _with_own_outputs(builder.restructured(graph, [nodes[i] for i in job.weights]))

    same_shape = [(o, i) for o, i in job.replaces if specs[i].shape == job.graph.inputs[i].shape]
    kept = [node for i, node in enumerate(nodes) if i not in job.reusable]
    plain = {
        node: MemRef.laid_out(node.spec.dtype, row_major(node.spec.shape))
        for output, node in enumerate(graph.outputs)
        if output in job.plain
    }
    lowering = lowerer(
        dict(zip(nodes, inputs, strict=True)),
        plain | {graph.outputs[output]: inputs[i] for output, i in same_shape},
        {*graph.outputs, *kept},
    )
    groups = fuse(graph, lowering.machine)
    lowering.lower(graph, groups)
    outputs = [lowering.result(node, plain.get(node)) for node in graph.outputs]
    external = set(inputs)
    pairs = [(outputs[o], inputs[i]) for o, i in job.replaces if i in job.reusable]
    reuse_inputs(lowering.nests, [pair for pair in pairs if pair[0] not in external])
    return Lowered(graph, groups, inputs, outputs, lowering.nests)


def _with_own_outputs(graph: PrimitiveGraph) -> PrimitiveGraph:
    """Each output gets a buffer of its own, so one that is an input or another output is copied."""
    taken = set(graph.inputs)
    for slot, node in enumerate(graph.outputs):
        if node in taken:
            graph.outputs[slot] = Node(StopGradient(), (node,), node.spec)
            graph.nodes.append(graph.outputs[slot])
        taken.add(node)
    return graph
