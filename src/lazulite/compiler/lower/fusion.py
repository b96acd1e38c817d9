"""Fusion: which nodes get a kernel, and which kernels become one.

A *root* is computed once, by one group. Every other node is *inlined*: recomputed inside whatever
reads it. Roots of one shape that read each other element for element share a group, so a
contraction carries its bias, its activation, or an optimizer's whole update with it.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from lazulite.compiler.encodings import RoundBlocks, Widen
from lazulite.compiler.loops.index import squeezed
from lazulite.compiler.loops.nest import COSTLY
from lazulite.compiler.loops.transforms import Guard, Transform
from lazulite.compiler.machine import Machine
from lazulite.compiler.rewrite.row_blocks import Blocked, BlockResult
from lazulite.core.ir.expand import Node, PrimitiveGraph
from lazulite.core.ir.graph import Shape
from lazulite.core.ir.primitives import (
    ArgSort,
    Cast,
    Check,
    Constant,
    Contract,
    Elementwise,
    Extent,
    Gather,
    Identity,
    Primitive,
    Reduce,
    Reshape,
    RunningExtreme,
    Scan,
    Scatter,
    Write,
)
from lazulite.core.ir.primitives.movement import Movement
from lazulite.core.ir.symbolic import hint


class Foreign(Primitive):
    """What a library computes, from stored operands. Only a compiler's own rewrites make this."""


REDUCTIONS = (Reduce, Contract)  # a group has at most one
UNFUSABLE = (
    ArgSort,
    RunningExtreme,
    Scan,
    Scatter,
    Check,
    Transform,
    Guard,
    RoundBlocks,
    Blocked,
    BlockResult,
    Foreign,
)  # have a group to themselves
POINTWISE = (Elementwise, Cast, Identity)

# These limit the compiler, on any machine: LLVM's time grows faster than a kernel's length, and an
# inlined node is read by recursion.
_MOST_INLINED, _MOST_IN_A_GROUP, _MOST_ARRAYS = 48, 120, 32


def extent(node: Node) -> Shape:
    """The shape that a root's kernel loops over."""
    operand = {Write: 1, Scatter: 1, Check: 0}.get(type(node.primitive))
    return squeezed((node if operand is None else node.inputs[operand]).spec.shape)


def _size(node: Node) -> int:
    return hint(node.spec.size)


class Reads(NamedTuple):
    """The roots and inputs that a node reads, through any inlined nodes."""

    direct: frozenset[Node] = frozenset()  # at the node's own index
    indirect: frozenset[Node] = frozenset()  # anywhere else
    operations: int = 0
    costly: bool = False

    @property
    def every(self) -> frozenset[Node]:
        return self.direct | self.indirect


class FusionGroup:
    def __init__(self, root: Node, reads: Reads, position: float) -> None:
        self.roots = [root]
        self.reads = reads.every  # of roots outside the group, and of inputs
        self.indirect = reads.indirect
        self.operations = reads.operations
        self.position = position  # groups run in order of this
        self.readers: set[FusionGroup] = set()
        self.stored: list[Node] = []

    @property
    def reductions(self) -> list[Node]:
        return [root for root in self.roots if isinstance(root.primitive, REDUCTIONS)]

    def __str__(self) -> str:
        names = ", ".join(root.primitive.name + "*" * (root in self.stored) for root in self.roots)
        return f"over {list(extent(self.roots[0]))}: {names}"  # stored roots have a star


def fuse(graph: PrimitiveGraph, machine: Machine) -> list[FusionGroup]:
    """The graph's fusion groups, each after those that it reads."""
    return _Fusion(graph, machine).groups()


class _Fusion:
    def __init__(self, graph: PrimitiveGraph, machine: Machine) -> None:
        self.graph, self.machine = graph, machine
        self.outputs = set(graph.outputs)
        self.order = {node: slot for slot, node in enumerate(graph.nodes)}
        self.users: defaultdict[Node, dict[Node, None]] = defaultdict(dict)
        for node in graph.nodes:
            for operand in node.inputs:
                self.users[operand][node] = None
        self.inlined: dict[Node, Reads] = {}
        self.group_of: dict[Node, FusionGroup] = {}

    def groups(self) -> list[FusionGroup]:
        demand = self._demand()
        for node in self.graph.nodes:
            reads = self._reads(node)
            if self._is_root(node, reads, *demand[node]):
                self._add_root(node, reads)
            else:
                self.inlined[node] = reads
        groups = sorted(dict.fromkeys(self.group_of.values()), key=lambda group: group.position)
        needed = self.outputs.union(*(group.reads for group in groups))
        for group in groups:
            group.roots.sort(key=self.order.__getitem__)
            group.stored = [root for root in group.roots if root in needed]
        return groups

    def _demand(self) -> dict[Node, tuple[int, bool]]:
        """For each node, how many elements its users read, and whether one is a contraction."""
        demand: dict[Node, tuple[int, bool]] = {}
        for node in reversed(self.graph.nodes):
            elements, multiplied = 0, False
            for user in self.users[node]:
                if isinstance(user.primitive, Movement) and user not in self.outputs:
                    elements += demand[user][0]
                    multiplied |= demand[user][1]
                else:
                    gathered = isinstance(user.primitive, Gather | Movement)
                    elements += _size(user if gathered else node)
                    multiplied |= isinstance(
                        user.primitive, Contract | RoundBlocks | Transform | Blocked | Foreign
                    )
            demand[node] = elements, multiplied
        return demand

    def _reads(self, node: Node) -> Reads:
        op = node.primitive
        in_place = isinstance(op, POINTWISE) or (
            isinstance(op, Reshape) and extent(node) == squeezed(node.inputs[0].spec.shape)
        )
        direct: frozenset[Node] = frozenset()
        indirect: frozenset[Node] = frozenset()
        operations = int(not isinstance(op, Movement | Constant | Extent))
        costly = isinstance(op, Elementwise) and op.function in COSTLY
        for position, operand in enumerate(node.inputs):
            reads = self.inlined.get(operand) or Reads(frozenset([operand]))
            aligned = in_place or (isinstance(op, Write) and position == 1)
            if aligned and not isinstance(operand.primitive, Write):
                direct, indirect = direct | reads.direct, indirect | reads.indirect
            else:
                indirect |= reads.every
            if operand not in node.inputs[:position]:
                operations += reads.operations
            costly |= reads.costly
        return Reads(direct, indirect, operations, costly)

    def _is_root(self, node: Node, reads: Reads, elements: int, multiplied: bool) -> bool:
        op = node.primitive
        if node in self.outputs or isinstance(op, (*REDUCTIONS, *UNFUSABLE, Write)):
            return True
        if reads.operations > _MOST_INLINED or len(reads.every) > _MOST_ARRAYS // 4:
            return True
        if not isinstance(op, (*POINTWISE, Gather)) or isinstance(op, Widen):
            return False
        if multiplied:
            return True
        if elements <= _size(node):
            return False
        if _size(node) == 1:  # a kernel computes it once, outside its loops
            return reads.operations > 4 * self.machine.costs.recompute
        return not self._is_cheap(node, reads, elements)

    def _is_cheap(self, node: Node, reads: Reads, elements: int) -> bool:
        """Whether to recompute a node for each of several users."""
        arrays = [source for source in reads.every if _size(source) > 1]
        large = [source for source in arrays if _size(source) >= _size(node)]
        # A large value that is next used much later would make a round trip to main memory.
        distance = max(map(self.order.__getitem__, self.users[node])) - self.order[node]
        uncached = hint(node.spec.nbytes) >= self.machine.l3_share // 2
        lasting = uncached and distance > self.machine.costs.recompute_distance
        most = self.machine.costs.recompute * (1 + lasting)
        if (reads.costly and not lasting) or reads.operations > most:
            return False
        # One comparison costs less to repeat than to load, as for a mask made from indices.
        if not arrays or (reads.operations == 1 and node.spec.dtype.name == "bool" and not large):
            return True
        if len(large) > 1 or elements > _size(node) * len(self.users[node]):
            return False
        # If nothing else reads the source, storing this node in its place is free.
        return all(x.primitive is None or self._is_shared(x) for x in large)

    def _is_shared(self, node: Node) -> bool:
        while len(self.users[node]) == 1 and node not in self.outputs:
            (node,) = self.users[node]
            if not isinstance(node.primitive, Movement):
                return False
        return True

    def _add_root(self, root: Node, reads: Reads) -> None:
        group = self.group_of[root] = FusionGroup(root, reads, self.order[root])
        for source in self._sources(group.reads):
            source.readers.add(group)
        if isinstance(root.primitive, UNFUSABLE):
            return
        sources = self._sources(reads.direct)
        if _size(root) == 1 and len(sources) > 1:
            return  # it would save nothing, and make one source's readers wait for the others
        for source in sorted(sources, key=lambda g: -g.position):
            if extent(source.roots[0]) == extent(root):
                self._merge(group, source)

    def _sources(self, nodes: frozenset[Node]) -> list[FusionGroup]:
        computed = sorted((t for t in nodes if t in self.group_of), key=self.order.__getitem__)
        return list(dict.fromkeys(self.group_of[node] for node in computed))

    def _merge(self, group: FusionGroup, other: FusionGroup) -> None:
        """Move `other` into `group`, if one kernel can compute both, at one point in the order."""
        roots = group.roots + other.roots
        indirect = group.indirect | other.indirect
        reads = (group.reads | other.reads).difference(roots)
        if (
            isinstance(other.roots[0].primitive, UNFUSABLE)
            or (group.reductions and other.reductions)
            or not indirect.isdisjoint(roots)
            or group.operations + other.operations > _MOST_IN_A_GROUP
            or len(reads) + len(roots) > _MOST_ARRAYS
        ):
            return
        sources = self._sources(reads)
        readers = (group.readers | other.readers) - {group, other}
        after = max((source.position for source in sources), default=-1.0)
        before = min((reader.position for reader in readers), default=float("inf"))
        choices = (group.position, other.position, (after + before) / 2)
        position = next((p for p in choices if after < p < before), None)
        if position is None:
            return
        group.roots, group.reads, group.indirect = roots, reads, indirect
        group.readers, group.position = readers, position
        group.operations += other.operations
        self.group_of.update(dict.fromkeys(other.roots, group))
        for source in sources:
            source.readers.discard(other)
            source.readers.add(group)
