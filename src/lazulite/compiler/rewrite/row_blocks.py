"""Finds work that can run a block of rows at a time, so that a large matrix is never stored.

Such a matrix is the result of a shallow contraction, as attention's scores or pairwise distances
are, and is only read by elementwise work that ends in reductions and contractions. All of that
becomes one `Blocked` node. Its memory is then linear in the number of columns.

Each axis in such a region gets a *label*: `ROW`, `COLUMN`, the letter of a batch axis, or None. A
node is *wide* if it has both a row and a column.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lazulite.compiler.loops.index import squeezed
from lazulite.compiler.machine import Machine
from lazulite.compiler.rewrite.simplify import constant_of
from lazulite.compiler.schedule.row_blocks import BlockSchedule, choose_blocks, is_worth_blocking
from lazulite.core.ir import dtypes
from lazulite.core.ir import primitives as p
from lazulite.core.ir.expand import Node, PrimitiveGraph
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives.base import Identity
from lazulite.core.ir.primitives.movement import Movement
from lazulite.core.ir.symbolic import hint, is_symbolic, require

ROW, COLUMN = "row", "column"
Labels = tuple[str | None, ...]

_POINTWISE = (p.Elementwise, p.Cast, Identity)
_VIEWS = (p.Permute, p.Broadcast, p.Reshape)


class Region(NamedTuple):
    body: PrimitiveGraph  # its inputs are nodes of the surrounding graph
    labels: dict[Node, Labels]
    sizes: dict[str, int]  # for each label
    summed: list[str]  # the batch axes that some output sums over, together with the rows
    diagonal: int | None  # no output depends on a column that is further right of its row than this
    schedule: BlockSchedule


class Blocked(p.Primitive):
    """Computes a region. Each of its outputs is then read by a `BlockResult`."""

    def __init__(self, region: Region) -> None:
        super().__init__()
        self.region = region


class BlockResult(p.Primitive):
    """An output of a `Blocked`. One that sums over the rows has a first axis of partial sums."""

    number: int


def is_wide(labels: Labels) -> bool:
    return ROW in labels and COLUMN in labels


def in_row_blocks(
    graph: PrimitiveGraph, weights: Collection[Node], machine: Machine
) -> PrimitiveGraph:
    """The graph with a `Blocked` for each region. Contractions with a weight do not start one."""
    fixed = set(weights)
    for node in graph.nodes:
        if all(x in fixed for x in node.inputs):
            fixed.add(node)
    for seed in [node for node in graph.nodes if type(node.primitive) is p.Contract]:
        if fixed.isdisjoint(seed.inputs):
            for labels in _orientations(seed, machine):
                found = seed in graph.nodes and _region_from(seed, labels, graph)
                if found:
                    graph = _replaced(graph, *found, machine)
    return graph


def expands(op: p.Contract, operands: Sequence[Node], machine: Machine) -> bool:
    """Whether a batched contraction makes or reads a matrix that is worth computing in blocks."""
    sizes = {c: hint(size) for c, size in op.sizes(*(x.spec for x in operands)).items()}
    letters = op.left, op.right, op.out
    # The longest axis that each of the three lacks, in order of size.
    depth, *sides = sorted(
        max((size for c, size in sizes.items() if c not in each), default=1) for each in letters
    )
    batched = any(all(c in each for each in letters) for c in sizes)
    return batched and is_worth_blocking(sides[0], sides[1], depth, machine)


def _orientations(seed: Node, machine: Machine) -> list[Labels]:
    """The ways to label a contraction's result, if that is worth computing in blocks."""
    op: Any = seed.primitive
    if type(op) is not p.Contract or seed.spec.dtype not in (dtypes.float32, dtypes.float64):
        return []
    sizes = {letter: hint(size) for letter, size in op.sizes(*seed.specs).items()}
    left, right = (
        max((c for c in op.out if c not in other), key=sizes.__getitem__, default="")
        for other in (op.right, op.left)
    )
    depth = math.prod(size for letter, size in sizes.items() if letter not in op.out)
    if not (left and right):
        return []
    if not is_worth_blocking(sizes[left], sizes[right], depth, machine):
        rows, columns = (op.sizes(*seed.specs)[letter] for letter in (left, right))
        if is_symbolic(rows) and is_symbolic(columns):  # plan again before it grows large
            require(rows * columns <= max(4 * hint(rows * columns), machine.l2_bytes))
        return []
    return [
        _labelled(op.out, {c: c for c in op.out} | {row: ROW, column: COLUMN}, seed)
        for row, column in ((left, right), (right, left))
    ]


def _labelled(letters: str, labels: Mapping[str, str | None], node: Node) -> Labels:
    axes = zip(letters, node.spec.shape, strict=True)
    return tuple(None if size == 1 else labels.get(letter) for letter, size in axes)


def _through_view(labels: Labels, source: Node, target: Node, forward: bool) -> Labels | None:
    """The labels on the other side of a view, or None if it merges or splits axes."""
    op: Any = (target if forward else source).primitive
    old, new = source.spec.shape, target.spec.shape
    if isinstance(op, p.Permute):
        return tuple(labels[op.dims[d] if forward else op.dims.index(d)] for d in range(len(new)))
    if isinstance(op, p.Broadcast):
        return tuple(None if size == 1 else x for x, size in zip(labels, new, strict=True))
    if squeezed(old) != squeezed(new):
        return None
    kept = iter([label for label, size in zip(labels, old, strict=True) if size != 1])
    return tuple(None if size == 1 else next(kept) for size in new)


def _of_reader(node: Node, position: int, labels: Labels) -> list[Labels] | None:
    """The labels of a node and of its operands, given those of one that is wide."""
    op: Any = node.primitive
    if isinstance(op, _POINTWISE):
        return [labels] * (1 + len(node.inputs))
    if isinstance(op, p.Permute | p.Reshape):
        own = _through_view(labels, node.inputs[0], node, forward=True)
        return None if own is None else [own, labels]
    if isinstance(op, p.Reduce):
        own = tuple(None if d in op.dims else label for d, label in enumerate(labels))
        return [own, labels] if {*labels} - {*own} <= {COLUMN, None} else None
    if type(op) is not p.Contract:
        return None
    known = dict(zip((op.left, op.right)[position], labels, strict=True))
    pairs = zip((op.out, op.left, op.right), (node, *node.inputs), strict=True)
    own, *operands = (_labelled(letters, known, x) for letters, x in pairs)
    summed = {*labels} - {*own, None}
    # A sum over the rows runs along an axis of its own in the lanes.
    has_own_axis = hint(node.spec.size) > hint(math.prod(_sizes_of(node, own).values()))
    over_rows = ROW in summed and COLUMN not in summed and has_own_axis
    return [own, *operands] if summed == {COLUMN} or over_rows else None


def _of_operands(node: Node, labels: Labels) -> list[Labels | None] | None:
    op: Any = node.primitive
    if isinstance(op, _POINTWISE):
        return [labels] * len(node.inputs)
    if isinstance(op, _VIEWS):
        return [_through_view(labels, node, node.inputs[0], forward=False)]
    if type(op) is p.Contract and is_wide(labels):
        known = dict(zip(op.out, labels, strict=True))
        return [_labelled(c, known, x) for c, x in zip((op.left, op.right), node.inputs)]  # noqa: B905
    return None


def _sizes_of(node: Node, labels: Labels) -> dict[str, int]:
    return {label: n for label, n in zip(labels, node.spec.shape, strict=True) if label}


def _region_from(
    seed: Node, first: Labels, graph: PrimitiveGraph
) -> tuple[dict[Node, Labels | None], dict[Node, list[Labels]]] | None:
    """A region's nodes with their labels, and the labels of its last nodes' operands."""
    wide: dict[Node, Labels] = {seed: first}
    ends: dict[Node, list[Labels]] = {}
    later = {seed}  # all that depends on the seed
    for node in graph.nodes[graph.nodes.index(seed) :]:
        if not later.isdisjoint(node.inputs):
            later.add(node)
        position = next((i for i, x in enumerate(node.inputs) if x in wide), None)
        if position is not None:
            found = _of_reader(node, position, wide[node.inputs[position]])
            if found is None:
                return None
            if is_wide(found[0]):
                wide[node] = found[0]
            else:
                ends[node] = found
    if not wide.keys().isdisjoint(graph.outputs):
        return None

    # Go back from the ends, to take in masks, other wide contractions and each row's statistics.
    members: dict[Node, Labels | None] = {}
    anywhere: set[Node] = set()  # those that may be read at any index
    stack: list[tuple[Node, Labels | None]] = [(node, each[0]) for node, each in ends.items()]
    while stack:
        node, labels = stack.pop()
        op, is_view = node.primitive, isinstance(node.primitive, Movement | p.Constant | p.Iota)
        if node not in later and not (labels and is_wide(labels) and _of_operands(node, labels)):
            anywhere.add(node)
            if is_view and members.setdefault(node, None) is None:
                stack += [(x, None) for x in node.inputs]
            continue
        if members.get(node) is not None:
            if members[node] != labels:
                return None
            continue
        if labels is None or labels != (ends[node][0] if node in ends else wide.get(node, labels)):
            return None
        operands = ends[node][1:] if node in ends else _of_operands(node, labels)
        axes = zip(labels, node.spec.shape, strict=True)
        is_statistic = ROW in labels and all(label or size == 1 for label, size in axes)
        if operands is None or not (node in ends or is_statistic):
            return None
        members[node] = labels
        stack += zip(node.inputs, operands, strict=True)

    # Sums over the rows are not complete within a block, and no contraction should run twice.
    for node in graph.nodes:
        for x in node.inputs:
            labels = members.get(x)
            if labels and node in members and x in ends and ROW not in labels:
                return None
            op = x.primitive
            if labels and node not in members and is_wide(labels) and isinstance(op, p.Contract):
                return None
    return None if any(map(members.get, anywhere)) else (members, ends)


def _replaced(
    graph: PrimitiveGraph,
    members: dict[Node, Labels | None],
    ends: dict[Node, list[Labels]],
    machine: Machine,
) -> PrimitiveGraph:
    """The graph with a copy of the region in a `Blocked`, whose results replace its ends."""
    copies: dict[Node, Node] = {}
    for node in graph.nodes:
        if node in members:
            inputs = tuple(copies.get(x, x) for x in node.inputs)
            copies[node] = Node(node.primitive, inputs, node.spec)
    leaves = list(dict.fromkeys(x for node in copies for x in node.inputs if x not in members))
    labels = {copies[node]: each for node, each in members.items() if each is not None}
    sizes = {k: n for node, each in labels.items() for k, n in _sizes_of(node, each).items()}
    sums = [each for each in ends.values() if ROW not in each[0]]
    batch = sorted(sizes.keys() - {ROW, COLUMN})
    summed = [c for c in batch if any(c not in each[0] for each in sums)]
    independent = math.prod(hint(sizes[c]) for c in batch if c not in summed) if sums else 0
    schedule = choose_blocks(hint(sizes[ROW]), hint(sizes[COLUMN]), independent, machine)
    body = PrimitiveGraph(leaves, [*copies.values()], [], [])
    diagonal = _diagonal(body.nodes, labels, [copies[node] for node in ends])
    region = Region(body, labels, sizes, summed, diagonal, schedule)
    blocked = Node(Blocked(region), tuple(leaves), Spec((), dtypes.bool_))

    for node in ends:
        node.inputs = (blocked,)
    for node in filter(_needed(graph).__contains__, ends):
        node.primitive = BlockResult(len(body.outputs))
        body.outputs.append(copies[node])
        if ROW not in ends[node][0] and schedule.parts > 1:
            shape, dtype = node.spec.shape, node.spec.dtype
            parts = Node(node.primitive, (blocked,), Spec((schedule.parts, *shape), dtype))
            total = Node(p.Reduce("add", (0,)), (parts,), Spec((1, *shape), dtype))
            node.primitive, node.inputs = p.Reshape(shape), (total,)
    return graph._replace(nodes=list(_needed(graph)))


def _needed(graph: PrimitiveGraph) -> dict[Node, None]:
    """The nodes that the outputs and checks need. They keep their order, as far as they can."""
    wanted, stack = set(), [*graph.outputs, *graph.checks]
    while stack:
        if (node := stack.pop()) not in wanted:
            wanted.add(node)
            stack += node.inputs
    done = dict.fromkeys(graph.inputs)
    stack = [node for node in reversed(graph.nodes) if node in wanted]
    while stack:
        if missing := [x for x in stack[-1].inputs if x not in done]:
            stack += reversed(missing)
        else:
            done[stack.pop()] = None
    return dict.fromkeys(list(done)[len(graph.inputs) :])


def _diagonal(nodes: list[Node], labels: dict[Node, Labels], ends: list[Node]) -> int | None:
    """How far right of the diagonal the ends can see, if a comparison of indices limits that."""
    for mask in nodes:
        if mask in labels and (found := _triangle(mask, labels[mask])):
            diagonal, value = found
            hidden: dict[Node, Any] = {mask: value}  # what each node holds beyond the diagonal
            for node in nodes:
                if node is not mask:
                    hidden[node] = _hidden_value(node, [hidden.get(x) for x in node.inputs])
            if all(_ignores(end, [hidden.get(x) for x in end.inputs]) for end in ends):
                return diagonal
    return None


def _triangle(node: Node, labels: Labels) -> tuple[int, bool] | None:
    """If a node compares row and column: the diagonal beyond which it is constant, and as what."""
    op = node.primitive
    if not isinstance(op, p.Elementwise) or op.function not in ("le", "lt"):
        return None
    a, b = (_linear(x, labels) for x in node.inputs)
    if a is None or b is None:
        return None
    row, column, offset = a - b
    offset += op.function == "lt"  # now it is true where the sum is at most 0
    if (row, column) == (-1, 1):
        return int(-offset), False
    return (int(offset) - 1, True) if (row, column) == (1, -1) else None


def _linear(node: Node, labels: Labels | None) -> Any:
    """An integer node as multiples of the row, the column and 1; or None."""
    op = node.primitive
    if labels is None or node.spec.dtype.name not in ("int32", "int64"):
        return None
    if constant_of(node) is not None:
        return np.array([0, 0, constant_of(node)])
    if isinstance(op, p.Iota):
        return (
            np.array([labels == (ROW,), labels == (COLUMN,), 0])
            if labels[0] in (ROW, COLUMN)
            else None
        )
    function = op.function if isinstance(op, p.Elementwise) else None
    if not isinstance(op, (p.Cast, *_VIEWS)) and function not in ("add", "sub"):
        return None
    terms = list(map(_linear, node.inputs, _of_operands(node, labels) or ()))
    if any(term is None for term in terms):
        return None
    return terms[0] - terms[1] if function == "sub" else sum(terms)


def _hidden_value(node: Node, operands: list[Any]) -> Any:
    """A node's value given some of its operands, or None. The others are taken to be finite."""
    op: Any = node.primitive
    if isinstance(op, p.Constant):
        return op.value
    if isinstance(op, (Identity, *_VIEWS)):
        return operands[0]
    if not isinstance(op, _POINTWISE):
        return None
    if None not in operands:
        with np.errstate(all="ignore"):
            pairs = zip(operands, node.specs, strict=True)
            return op.evaluate(*(np.array(x, spec.dtype.numpy) for x, spec in pairs)).item()
    match op.name, *operands:
        case "where", condition, a, b if condition is not None or a == b:
            return a if condition else b
        case ("mul" | "and" | "div", 0, _) | ("mul" | "and", _, 0):
            return 0
        case ("add" | "sub", a, None) | ("add", None, a) if a == -math.inf:
            return a
    return None


def _ignores(end: Node, operands: list[Any]) -> bool:
    """Whether terms with these values make no difference to a reduction or a contraction."""
    function = getattr(end.primitive, "function", "add")
    return {"add": 0, "mul": 1, "maximum": -math.inf, "minimum": math.inf}[function] in operands
