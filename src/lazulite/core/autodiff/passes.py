"""The backward pass for one structure of history, as a graph of VJPs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, chain
from operator import attrgetter
from typing import Any, NamedTuple

from lazulite.core.autodiff import factored
from lazulite.core.autodiff.vjp import VJP, Sweep
from lazulite.core.ir.composite import Composite
from lazulite.core.ir.graph import NO_STATIC, Call, Equation, Graph, Spec, Subgraph
from lazulite.core.ir.primitives import Elementwise, filled
from lazulite.core.recording.tape import call_for
from lazulite.core.tensors.history import RELEASED, Custom, GradNode, Leaf, behind, releases
from lazulite.core.tensors.tensor import Tensor

_ADD = Elementwise("add")
_INTEGER = frozenset([int])
_new = tuple.__new__  # a named tuple's own constructor is three times slower


@Composite
def _ones(*, spec: Spec) -> Tensor:
    return filled(spec, 1)


class Release(NamedTuple):
    """What a pass does to the history that it has used. Nodes are named by their positions."""

    leaves: list[int]
    released: list[tuple[int, int]]  # each with its `behind`
    spared: list[int]

    @staticmethod
    def of(order: list[GradNode], found: dict[GradNode, int]) -> Release:
        """Release the nodes on the pass's path that have something saved behind them.

        The rest cost little to keep, and PyTorch lets a loop reuse them: `w.t()` made once, say.
        Integers do not count as saved, as they are the offsets of `w[1:]`.
        """
        leaves = [node for node in found if type(node) is Leaf]
        masks: dict[GradNode, int] = {leaf: 1 << bit for bit, leaf in enumerate(leaves)}
        heavy: dict[GradNode, int] = {}
        on_path, is_light = set(order), heavy.keys().isdisjoint
        for node in reversed(order):
            if not on_path.isdisjoint(node.parents):
                bits = 0
                for parent in node.parents:
                    bits |= masks[parent] if parent in masks else _mask(parent, masks)
                masks[node] = bits
                if not is_light(node.parents) or _holds_data(node):
                    heavy[node] = bits
        return Release(
            [found[leaf] for leaf in leaves],
            [(found[node], bits) for node, bits in heavy.items()],
            [position for node, position in found.items() if node.parents and node not in heavy],
        )

    def apply(self, nodes: list[GradNode]) -> None:
        leaves = list(map(nodes.__getitem__, self.leaves))
        for position in self.spared:
            nodes[position].passed = leaves
        for position, mask in self.released:
            node = nodes[position]
            node.passed, node.behind, node.rule = leaves, mask, RELEASED
            node.parents = node.saved = ()
        releases.count += 1


def _holds_data(node: GradNode) -> bool:
    rule = node.unhooked()
    return rule.saves if type(rule) is Custom else not _INTEGER.issuperset(map(type, node.saved))


def _mask(start: GradNode, known: dict[GradNode, int]) -> int:
    """The leaves behind a node that is off the pass's path. -1 stands for any."""
    bits = 0
    for node in behind([start]):
        bits |= -1 if node.rule is RELEASED else known.get(node, 0)
    known[start] = bits
    return bits


class Product(NamedTuple):
    """A gradient that is left to be multiplied out."""

    node: int
    call: Call
    factors: tuple[int, ...]  # among the pass's operands followed by its results


class BackwardPass(NamedTuple):
    op: Subgraph  # from the given seeds and everything saved, to the gradients and then factors
    reaches: tuple[int, ...]  # the node that each gradient belongs to
    products: list[Product]
    release: Release


class _GraphSweep(Sweep):
    """A sweep whose gradients are the slots of a graph, which it builds without tracing."""

    def __init__(self, inputs: list[Spec], saved: dict[GradNode, range], factors: bool) -> None:
        super().__init__(saved.__getitem__)
        self.inputs, self.specs, self.nodes = len(inputs), inputs[:], saved
        self.equations: list[Equation] = []
        self.factors = factors
        self.uses: Counter[GradNode] | None = None
        self.products: dict[GradNode, tuple[Call, list[int]]] = {}
        self.sums: dict[Spec, Call] = {}

    def emit(self, call: Call, operands: Sequence[int]) -> range:
        start = len(self.specs)
        self.equations.append(Equation(call, tuple(operands)))
        self.specs += call.outputs
        return range(start, len(self.specs))

    def apply(self, op: Subgraph, operands: list[Any]) -> Sequence[Any]:
        return self.emit(op.call, operands)

    def add(self, a: int, b: int) -> int:
        spec = self.specs[a]
        if spec not in self.sums:
            self.sums[spec] = call_for(_ADD, (spec, spec), NO_STATIC)
        self.equations.append(_new(Equation, (self.sums[spec], (a, b))))
        self.specs.append(spec)
        return len(self.specs) - 1

    def through_single(self, node: GradNode, rule: VJP, grad: int) -> None:
        """`through`, written flat: a structure that never repeats comes here for every call."""
        if not 0 < rule.largest < factored.FACTORED_BYTES:
            self.through(node, rule, rule.needs, {0: grad})
            return
        call, grads, slot = rule.op.call, self.grads, len(self.specs)
        self.equations.append(_new(Equation, (call, (*self.nodes[node], grad))))
        self.specs += call.outputs
        for position in rule.parents:
            parent = node.parents[position]
            grads[parent] = self.add(grads[parent], slot) if parent in grads else slot
            slot += 1

    def through(self, node: GradNode, rule: VJP, needs: int, incoming: dict[int, Any]) -> None:
        for position in rule.gives if self.factors else ():
            spec = rule.call.inputs[position]
            if spec.nbytes >= factored.FACTORED_BYTES and self._defer(node, position, incoming):
                needs ^= 1 << position
        if needs:
            super().through(node, rule, needs, incoming)

    def _defer(self, node: GradNode, position: int, incoming: dict[int, int]) -> bool:
        """Keep one input's gradient as its factors, if it is all that its leaf will get."""
        rule = node.rule
        leaf, most = rule.parent(node, position), rule.call.inputs[position].size
        # It needs a factor from the graph, so that it fails if the other gradients do.
        computed = [self.specs[slot].size for slot in incoming.values() if slot >= self.inputs]
        if type(leaf) is not Leaf or not computed or sum(computed) > factored.MOST_FACTORS * most:
            return False
        self.uses = self.uses or Counter(chain.from_iterable(x.parents for x in self.nodes))
        if self.uses[leaf] > 1 or leaf in self.grads:
            return False
        vjp, operands = self.operands(node, rule, 1 << position, incoming)
        if factored.is_product(vjp.op.call):
            self.products[leaf] = vjp.op.call, operands
        return leaf in self.products


def backward_pass(
    roots: list[tuple[GradNode, Spec, bool]],
    order: list[GradNode],
    targets: set[GradNode],
    found: dict[GradNode, int],
    factors: bool,
) -> BackwardPass:
    """The pass from roots, each with its spec and whether a seed is given, to the targets."""
    inputs = [spec for _, spec, seeded in roots if seeded]
    starts = list(accumulate(map(len, map(attrgetter("saved"), found)), initial=len(inputs)))
    saved = dict(zip(found, map(range, starts, starts[1:]), strict=True))
    inputs += chain.from_iterable([node.rule.saved for node in found if node.saved])
    sweep, seeds = _GraphSweep(inputs, saved, factors), iter(range(len(inputs)))
    for root, spec, seeded in roots:
        seed = next(seeds) if seeded else sweep.emit(call_for(_ones, (), {"spec": spec}), ())[0]
        sweep.send(root, seed)
    reached = sweep.run(order, targets)

    used = (slot for _, operands in sweep.products.values() for slot in operands)
    outputs = (*reached.values(), *dict.fromkeys(slot for slot in used if slot >= len(inputs)))
    position = {slot: i for i, slot in enumerate(outputs, len(inputs))}
    products = [
        Product(found[leaf], call, tuple(position[s] if s >= len(inputs) else s for s in operands))
        for leaf, (call, operands) in sweep.products.items()
    ]
    op = Subgraph(
        "backward", Graph(tuple(inputs), tuple(sweep.equations), outputs), None, sweep.specs
    )
    return BackwardPass(
        op, tuple(map(found.__getitem__, reached)), products, Release.of(order, found)
    )
