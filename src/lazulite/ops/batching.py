"""The batched form of an operation: its primitives' rules, applied throughout its graph.

A value is *mapped* if it has the batch as an extra first axis. That shows in its rank.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from lazulite.core.cache import Cache
from lazulite.core.ir.graph import Call, Graph, Op, Spec, Subgraph
from lazulite.core.ir.primitives import Cast, Contract, Gather, Permute, Reshape, Scatter
from lazulite.core.record import Composite
from lazulite.core.recording.tape import call_for
from lazulite.core.tensors.tensor import Tensor
from lazulite.core.tensors.tracing import Trace, with_gaps
from lazulite.ops.promotion import shaped, spread
from lazulite.ops.replaying import in_precision_of, replay

_batched: Cache[tuple[Any, ...], Subgraph] = Cache(100_000)


def batched(op: Subgraph, mapped: tuple[bool, ...], size: int) -> Subgraph:
    """`op` for a batch of some of its operands. All its results are mapped."""
    graph, key = op.call.body, (op, mapped, size)
    assert graph is not None
    found = _batched.get(key, len(graph.equations))
    if found is None:
        pairs = zip(graph.inputs, mapped, strict=True)
        trace = Trace([Spec((size, *x.shape), x.dtype) if m else x for x, m in pairs])
        results = trace.run(lambda: _Batch(graph, trace.inputs, size).results())
        found = Subgraph(op.name, trace.graph(results).pruned())
        _batched.put(key, found, len(graph.equations))
    return found


class _Batch:
    """One graph, recorded for a batch."""

    def __init__(self, graph: Graph, inputs: Sequence[Tensor], size: int) -> None:
        self.graph, self.size, self.specs = graph, size, graph.specs()
        self.known = list(inputs)
        self.producers: dict[int, tuple[Call, tuple[int, ...], int]] = {}
        for (call, slots), own in graph.numbered():
            self.known += self._apply(call, slots)
            self.producers |= {slot: (call, slots, i) for i, slot in enumerate(own)}

    def is_mapped(self, slot: int) -> bool:
        return self.known[slot].ndim > len(self.specs[slot].shape)

    def stack(self, slot: int) -> Tensor:
        """A value for each member of the batch, even if they all share it."""
        return spread(self.known[slot], (self.size, *self.specs[slot].shape))

    def results(self) -> list[Tensor]:
        return list(map(self.stack, self.graph.outputs))

    def _apply(self, call: Call, slots: tuple[int, ...]) -> list[Tensor]:
        op: Any = call.op
        operands, mapped = [self.known[s] for s in slots], tuple(map(self.is_mapped, slots))
        if not any(mapped):
            return replay(call, operands)
        if call.body is not None and op.gradient is not None:
            return replay(call, operands, _with_own_gradient(op, mapped))
        if call.body is not None:
            inner = in_precision_of(call, lambda: _Batch(call.body, operands, self.size))  # type: ignore[arg-type]
            return [inner.known[slot] for slot in call.body.outputs]
        if isinstance(op, Gather) and not mapped[0]:  # so that its gradient is one table, too
            picked = op(operands[0], _folded(operands[1], op.dim))
            return [_unfolded(picked, op.dim, self.size, self.specs[slots[1]].shape[op.dim])]
        count = len(slots) if op.stacked is None else op.stacked
        operands[:count] = map(self.stack, slots[:count])
        return replay(call, operands, op.batched(self.size, mapped))

    def total(self, slot: int) -> Tensor:
        """The sum of a value over the batch, if possible without computing each member's.

        For a weight's gradient, those would take the batch's size times the weight's memory.
        """
        if not self.is_mapped(slot):
            return self.known[slot] * self.size
        call, slots, position = self.producers.get(slot, (None, (), 0))
        op: Any = call and call.op
        operands, mapped = [self.known[s] for s in slots], [*map(self.is_mapped, slots)]
        if isinstance(op, Reshape | Permute | Cast):
            return op(self.total(slots[0]))
        if call is not None and isinstance(op, Contract) and all(mapped):
            each: Any = op.batched(self.size, mapped)
            return replay(call, operands, Contract(each.left, each.right, op.out))[0]
        if isinstance(op, Scatter) and op.function == "add":
            index, source = (_folded(self.stack(s), op.dim) for s in slots[1:])
            return op(self.total(slots[0]), index, source)
        if call is not None and call.body is not None and _may_open(call):
            body = call.body
            return in_precision_of(
                call, lambda: _Batch(body, operands, self.size).total(body.outputs[position])
            )
        return self.known[slot].sum(0)


def _may_open(call: Call) -> bool:
    """Whether a composite in a gradient rule is worth opening, and is safe to differentiate so."""
    sums = not call.primitives.isdisjoint((Contract, Scatter)) and not call.checks
    return sums or call.op.gradient is None


def _folded(x: Tensor, dim: int) -> Tensor:
    """A mapped value, with its batch as part of one of its own axes."""
    x = x.movedim(0, dim)
    return shaped(x, (*x.shape[:dim], x.shape[dim] * x.shape[dim + 1], *x.shape[dim + 2 :]))


def _unfolded(x: Tensor, dim: int, size: int, length: int) -> Tensor:
    return shaped(x, (*x.shape[:dim], size, length, *x.shape[dim + 1 :])).movedim(dim, 0)


def _member(x: Tensor, mapped: bool = True) -> Spec:
    return Spec(tuple(x.shape)[mapped:], x.dtype)


@functools.lru_cache(4096)
def _with_own_gradient(op: Op, mapped: tuple[bool, ...]) -> Composite:
    """A composite for a batch, whose gradient is its own rule for a batch."""

    def parts(operands: Sequence[Tensor | None]) -> tuple[list[Tensor], list[Any], int]:
        inputs, flags = [x for x in operands if x is not None], iter(mapped)
        specs = [None if x is None else _member(x, next(flags)) for x in operands]
        return inputs, specs, inputs[mapped.index(True)].shape[0]

    def body(*operands: Tensor | None, **static: Any) -> Any:
        inputs, specs, size = parts(operands)
        call = call_for(op, specs, static)
        assert call.body is not None
        results = _Batch(call.body, inputs, size).results()
        return results[0] if call.single else tuple(results)

    def gradient(grad: Any, out: Any, *operands: Tensor | None, **static: Any) -> list[Any]:
        inputs, specs, size = parts(operands)
        single = isinstance(out, Tensor)
        leading = [grad, out] if single else [*grad, *out]
        trace, count = Trace([*map(_member, leading), *filter(None, specs)]), len(leading)
        ends = trace.inputs[:count]
        pair = ends if single else (tuple(ends[: count // 2]), tuple(ends[count // 2 :]))
        members = with_gaps(specs, trace.inputs[count:])
        given = trace.run(lambda: op.gradient(*pair, *members, **static))
        given = [given] if isinstance(given, Tensor) else given
        wanted = {i: g for i, g in enumerate(given[: len(specs)]) if g is not None and specs[i]}
        graph = trace.graph(list(wanted.values())).pruned()
        batch, results = _Batch(graph, leading + inputs, size), [None] * len(operands)
        for i, slot in zip(wanted, graph.outputs, strict=True):
            own = operands[i].ndim > len(specs[i].shape)  # type: ignore[union-attr]
            results[i] = batch.stack(slot) if own else batch.total(slot)  # type: ignore[call-overload]
        return results

    batch_op = Composite(body, f"vmap({op.name})")
    batch_op.gradient, batch_op.provisional = gradient, op.provisional
    return batch_op
