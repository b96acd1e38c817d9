"""The chain rule: the vector-Jacobian product (VJP) of one call, and the sweep that joins them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from operator import itemgetter
from typing import Any

from lazulite.core.ir.composite import opened
from lazulite.core.ir.generic import Family, Sizes
from lazulite.core.ir.graph import NO_STATIC, Call, Equation, Graph, Spec, Subgraph
from lazulite.core.ir.primitives import filled
from lazulite.core.ir.symbolic import SymInt, hint
from lazulite.core.recording.tape import family_of, local
from lazulite.core.tensors.history import LEAF, Custom, GradNode, Hooked
from lazulite.core.tensors.tensor import Tensor
from lazulite.core.tensors.tracing import Trace, with_gaps


class VJP:
    """The gradient of one call, as an operation on what the call saved and its outputs' grads."""

    __slots__ = ("call", "gives", "largest", "needs", "op", "parents", "pick", "saved", "saves")

    def __init__(
        self, call: Call, needs: int, op: Subgraph, saves: tuple[int, ...], gives: tuple[int, ...]
    ) -> None:
        self.call = call
        self.needs = needs  # bit i is set if input i requires a gradient
        self.op = op
        self.saves = saves  # positions among the call's inputs followed by its outputs
        start = saves[0] if saves else 0
        self.pick = itemgetter(*saves if len(saves) > 1 else [slice(start, start + len(saves))])
        self.gives = gives  # for each result of `op`, the input that it is the gradient of
        self.parents = [(needs & (1 << i) - 1).bit_count() for i in gives]  # and that one's origin
        self.saved = op.call.inputs[: len(saves)]
        self.largest = max([hint(call.inputs[i].nbytes) for i in gives], default=0)

    def parent(self, node: GradNode, position: int) -> GradNode:
        """The origin of one of the call's inputs."""
        return node.parents[(self.needs & (1 << position) - 1).bit_count()]


def vjp_of(call: Call, needs: int, present: tuple[int, ...] | None = None) -> VJP:
    """The gradient of a call for the inputs in `needs`, from those of the outputs `present`."""
    key = needs if present is None else (needs, present)
    if key not in call.vjps:
        call.vjps[key] = Gradient(call, needs, present).vjp
    vjp: VJP = call.vjps[key]
    return vjp


class Gradient(Subgraph):
    """The operation of a VJP. It has its forward call's sizes, and comes from a template too."""

    def __init__(self, forward: Call, needs: int, present: tuple[int, ...] | None) -> None:
        self.name = f"{forward.op.name}.gradient"
        self.forward, self.key, self.inlined = forward, (needs, present), forward.op.inlined
        found = graph = traits = None
        if not local.tape.tracing and SymInt not in map(type, forward.split[1]):
            found = self._family().template(forward.split[1], self._trace)
        if found:
            (saves, gives, traits, graph), inner = found
            graph = graph and graph.resized(iter(inner))
        else:
            graph, saves, gives = _derive(forward, *self.key)
        saveable = forward.inputs + forward.outputs
        operands = [saveable[i] for i in saves] + _given(forward, present)
        outputs = tuple([forward.inputs[i] for i in gives])
        self.call = Call(self, operands, NO_STATIC, outputs, graph, traits)
        self.call.precision = forward.precision
        self.vjp = VJP(forward, needs, self, saves, gives)

    def _family(self) -> Family[Any]:
        signature = self.forward.split[0]
        children = (signature if type(signature) is Family else family_of(signature)).children
        return children.get(self.key) or children.setdefault(self.key, Family())

    def _trace(self, sizes: list[int]) -> tuple[Any, Any]:
        call = self.resized(None, iter(sizes))
        vjp: VJP = call.op.vjp  # type: ignore[attr-defined]
        body, inner = opened(call)
        return (vjp.saves, vjp.gives, call.traits, body), inner

    def body(self, call: Call) -> Graph:
        graph, *structure = _derive(self.forward, *self.key)
        assert structure == [self.vjp.saves, self.vjp.gives], call
        return graph

    def split(self, *call: Any) -> tuple[Family[Any], Sizes]:
        children, key = self._family().children, (self.vjp.saves, self.vjp.gives)
        return children.get(key) or children.setdefault(key, Family()), self.forward.split[1]

    def resized(self, call: Any, sizes: Iterator[int]) -> Call:
        return vjp_of(self.forward.op.resized(self.forward, sizes), *self.key).op.call


def _given(call: Call, present: Sequence[int] | None) -> list[Spec]:
    """The specs of the gradients that a VJP starts from. By default, all that there can be."""
    if present is None:
        return [spec for spec in call.outputs if spec.dtype.is_floating_point]
    return [call.outputs[i] for i in present]


def consumers_first(roots: Sequence[GradNode], targets: Collection[GradNode]) -> list[GradNode]:
    """The nodes on any path from a root to a target, each before the nodes that it came from.

    Among those that are ready, the order follows the operands, so it is the same on every run.
    """
    order: dict[GradNode, None] = {}
    entered: dict[GradNode, bool] = {}
    stack = list(roots)
    while stack:
        node = stack[-1]
        if node not in entered:
            entered[node] = True
            stack += node.parents
            continue
        if entered[stack.pop()]:
            entered[node] = False
            if node in targets or not order.keys().isdisjoint(node.parents):
                order[node] = None
    return list(reversed(order))


class Sweep:
    """Carries gradients back through history. A subclass may use other things than tensors."""

    def __init__(self, saved: Callable[[GradNode], Sequence[Any]]) -> None:
        self.saved = saved
        self.grads: dict[GradNode, Any] = {}

    def apply(self, op: Subgraph, operands: list[Any]) -> Sequence[Any]:
        results: Sequence[Any] = op(*operands)
        return results

    def add(self, a: Any, b: Any) -> Any:
        return a + b

    def send(self, node: GradNode, grad: Any) -> None:
        total = self.grads.get(node)
        self.grads[node] = grad if total is None else self.add(total, grad)

    def run(self, order: list[GradNode], targets: Collection[GradNode]) -> dict[GradNode, Any]:
        """The gradient of each target, from those that were sent to the roots."""
        by_output: dict[GradNode, dict[int, Any]] = {}
        on_path, reached = set(order), {}
        for node in order:
            rule, grad = node.rule, self.grads.pop(node, None)
            if type(rule) is VJP and grad is not None and node not in targets:
                self.through_single(node, rule, grad)
                continue
            if type(rule) is Hooked:
                for hook in list(rule.hooks.values()) if grad is not None else ():
                    changed = hook(grad)
                    grad = grad if changed is None else changed
                rule = rule.rule
            if grad is not None and node in targets:
                reached[node] = grad
            incoming = by_output.pop(node, None) if grad is None else {0: grad}
            if not incoming or on_path.isdisjoint(node.parents):
                continue
            if type(rule) is VJP:
                self.through(node, rule, rule.needs, incoming)
            elif type(rule) is Custom:
                results = rule.backward(node, [incoming.get(i) for i in range(rule.outputs)])
                for parent, result in zip(node.parents, results, strict=True):
                    if result is not None:
                        self.send(parent, result)
            else:
                outputs = by_output.setdefault(node.parents[0], {})
                outputs[rule] = self.add(outputs[rule], grad) if rule in outputs else grad
        return reached

    def through_single(self, node: GradNode, rule: VJP, grad: Any) -> None:
        """The common case: a call with one output, and all the gradients that it gives."""
        self.through(node, rule, rule.needs, {0: grad})

    def through(self, node: GradNode, rule: VJP, needs: int, incoming: dict[int, Any]) -> None:
        vjp, operands = self.operands(node, rule, needs, incoming)
        if vjp.gives:
            for position, grad in zip(vjp.gives, self.apply(vjp.op, operands)):  # noqa: B905
                self.send(rule.parent(node, position), grad)

    def operands(
        self, node: GradNode, rule: VJP, needs: int, incoming: dict[int, Any]
    ) -> tuple[VJP, list[Any]]:
        """The VJP for some of a node's inputs, from the outputs that have a gradient."""
        if rule.call.single and needs == rule.needs:
            return rule, [*self.saved(node), incoming[0]]
        present = tuple(sorted(incoming))
        vjp = vjp_of(rule.call, needs, None if len(present) == len(rule.call.outputs) else present)
        kept = dict(zip(rule.saves, self.saved(node), strict=True))
        return vjp, [*(kept[i] for i in vjp.saves), *(incoming[i] for i in present)]


def _derive(
    call: Call, needs: int, present: Sequence[int] | None
) -> tuple[Graph, tuple[int, ...], tuple[int, ...]]:
    """Trace a call's gradient. What it has to save is whatever that trace turns out to read."""
    saveable = [*call.inputs, *call.outputs]
    wanted = [i for i in range(len(call.inputs)) if needs >> i & 1]
    trace = Trace(saveable + _given(call, present))
    present = present or [i for i, x in enumerate(call.outputs) if x.dtype.is_floating_point]
    inputs = trace.inputs[: len(call.inputs)]
    outputs = trace.inputs[len(inputs) : len(saveable)]
    supplied = dict(zip(present, trace.inputs[len(saveable) :], strict=True))
    grads = [supplied.get(i) for i in range(len(outputs))]
    if call.op.gradient is None:
        recomputed, results = trace.run(lambda: _by_body(call, inputs, grads, wanted))
    else:
        recomputed, results = [], trace.run(lambda: _by_rule(call, inputs, outputs, grads, wanted))

    gives = tuple(i for i, result in zip(wanted, results, strict=True) if result is not None)
    graph = trace.graph([result for result in results if result is not None])
    # Read the call's outputs rather than compute them again.
    same = {trace.slot(a): trace.slot(b) for a, b in zip(recomputed, outputs, strict=False)}
    same = {slot: output for slot, output in same.items() if slot >= len(trace.inputs)}
    equations = (Equation(c, tuple(same.get(s, s) for s in slots)) for c, slots in graph.equations)
    graph = graph._replace(equations=tuple(equations))

    needed = graph.needed(keep_checks=False) | set(range(len(saveable), len(trace.inputs)))
    if call.checks:
        needed.add(len(inputs))  # ties the gradient to the call, so that both fail together
    saves = tuple(slot for slot in range(len(saveable)) if slot in needed)
    return graph.restricted(needed), saves, gives


def _by_rule(
    call: Call,
    inputs: list[Tensor],
    outputs: list[Tensor],
    grads: list[Tensor | None],
    wanted: list[int],
) -> list[Tensor | None]:
    whole = grads
    if not call.op.sparse_gradients:
        whole = [filled(out, 0) if g is None else g for g, out in zip(grads, outputs, strict=True)]
    grad, out = (whole[0], outputs[0]) if call.single else (tuple(whole), tuple(outputs))
    given = call.op.gradient(grad, out, *with_gaps(call.operands, inputs), **call.static)
    given = [given] if isinstance(given, Tensor) else given
    found = dict(enumerate(g for g, spec in zip(given, call.operands, strict=False) if spec))
    results = [found.get(i) for i in wanted]
    for i, result in zip(wanted, results, strict=True):
        if result is not None and (result.shape, result.dtype) != (
            inputs[i].shape,
            inputs[i].dtype,
        ):
            raise RuntimeError(f"{call}: the gradient for input {i} is {result._spec}.")
    return results


def _by_body(
    call: Call, inputs: list[Tensor], grads: list[Tensor | None], wanted: list[int]
) -> tuple[list[Tensor], list[Tensor | None]]:
    """Replay the body with history, and sweep back through it."""
    assert call.body is not None
    tape = inputs[0]._current().tape
    leaves = {i: GradNode(LEAF, ()) for i in wanted}
    known = [Tensor(x._current(), leaves.get(i)) for i, x in enumerate(inputs)]
    tape.grad_enabled = True
    for inner, slots in call.body.equations:
        result = inner.op(*with_gaps(inner.operands, [known[s] for s in slots]), **inner.static)
        known += [result] if inner.single else result
    tape.grad_enabled = False
    outputs = [known[slot] for slot in call.body.outputs]
    sweep, targets = Sweep(lambda node: list(map(Tensor, node.saved))), set(leaves.values())
    for out, grad in zip(outputs, grads, strict=True):
        if grad is not None and out._origin is not None:
            sweep.send(out._origin, grad)
    reached = sweep.run(consumers_first(list(sweep.grads), targets), targets)
    return outputs, [reached.get(leaf) for leaf in leaves.values()]
