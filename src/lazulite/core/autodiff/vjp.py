"""The chain rule: one reverse sweep, used for `backward()` and for the gradient of a composite."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from lazulite.core.ir.graph import Call, Equation
from lazulite.core.ir.primitives import filled
from lazulite.core.record import Subgraph, Trace, record, vjp_of, with_gaps
from lazulite.core.tensors.history import LEAF, RELEASED, VJP, Custom, GradNode, Hooked
from lazulite.core.tensors.tensor import Tensor


def consumers_first(roots: Sequence[GradNode], targets: Collection[GradNode]) -> list[GradNode]:
    """The steps on any path from a root to a target, each before the steps that it came from.

    Among those that are ready, the order follows the operands, so it is the same on every run.
    """
    order: list[GradNode] = []
    leads: dict[GradNode, bool] = {}
    stack = [(root, False) for root in roots]
    while stack:
        step, expanded = stack.pop()
        if expanded:
            leads[step] = step in targets or any(leads[parent] for parent in step.parents)
            if leads[step]:
                order.append(step)
        elif step not in leads:
            leads[step] = False
            stack.append((step, True))
            stack += [(parent, False) for parent in step.parents]
    return order[::-1]


def sweep(
    seeds: Sequence[tuple[GradNode, Tensor]],
    targets: Collection[GradNode],
    saved: Callable[[GradNode], Sequence[Any]],
) -> dict[GradNode, Tensor]:
    """Carry gradients from the seeds back to the targets. `saved` gives a step's saved operands."""
    grads: dict[GradNode, Tensor] = {}
    by_output: dict[GradNode, dict[int, Tensor]] = {}

    def add(step: GradNode, grad: Tensor) -> None:
        grads[step] = grads[step] + grad if step in grads else grad

    for root, seed in seeds:
        add(root, seed)
    order = consumers_first([root for root, _ in seeds], targets)
    on_path = set(order)
    reached = {}
    for step in order:
        rule, grad = step.rule, grads.pop(step, None)
        if isinstance(rule, Hooked):
            for hook in list(rule.hooks.values()) if grad is not None else ():
                assert grad is not None
                changed = hook(grad)
                grad = grad if changed is None else changed
            rule = rule.rule
        if grad is not None and step in targets:
            reached[step] = grad
        incoming = by_output.pop(step, {}) if grad is None else {0: grad}
        if not incoming or rule in (LEAF, RELEASED) or on_path.isdisjoint(step.parents):
            continue
        if isinstance(rule, int):
            outputs = by_output.setdefault(step.parents[0], {})
            outputs[rule] = outputs[rule] + incoming[0] if rule in outputs else incoming[0]
            continue
        for parent, outgoing in _through(rule, step, saved, incoming):
            add(parent, outgoing)
    return reached


def _through(
    rule: VJP | Custom,
    step: GradNode,
    saved: Callable[[GradNode], Sequence[Any]],
    incoming: dict[int, Tensor],
) -> list[tuple[GradNode, Tensor]]:
    if isinstance(rule, Custom):
        results = rule.backward(step, [incoming.get(i) for i in range(rule.outputs)])
        return [
            (p, grad) for p, grad in zip(step.parents, results, strict=True) if grad is not None
        ]
    kept = dict(zip(rule.saves, saved(step), strict=True))
    present = tuple(i in incoming for i in range(len(rule.call.outputs)))
    if present != _floating(rule.call):
        rule = vjp_of(rule.call, rule.needs, present)
    if not rule.gives:
        return []
    operands = [kept[i] for i in rule.saves] + [incoming[i] for i in sorted(incoming)]
    return [
        (step.parents[i], g) for i, g in zip(rule.gives, record(rule.op, operands), strict=True)
    ]


def _floating(call: Call) -> tuple[bool, ...]:
    return tuple(spec.dtype.is_floating_point for spec in call.outputs)


def differentiate(call: Call, needs: int, present: tuple[bool, ...] | None) -> VJP:
    """Trace a call's gradient. What it has to save is whatever that trace turns out to read."""
    present = present or _floating(call)
    saveable = [*call.inputs, *call.outputs]
    given = [spec for spec, there in zip(call.outputs, present, strict=True) if there]
    wanted = [i for i in range(len(call.inputs)) if needs >> i & 1]
    trace = Trace(saveable + given)
    inputs = trace.inputs[: len(call.inputs)]
    outputs = trace.inputs[len(inputs) : len(saveable)]
    supplied = iter(trace.inputs[len(saveable) :])
    grads = [next(supplied) if there else None for there in present]
    if getattr(call.op, "gradient", None) is None:
        recomputed, results = trace.run(lambda: _by_body(call, inputs, grads, wanted))
    else:
        recomputed, results = [], trace.run(lambda: _by_rule(call, inputs, outputs, grads, wanted))

    gives = tuple(i for i, result in enumerate(results) if result is not None)
    graph = trace.graph([result for result in results if result is not None])
    # Read the call's outputs rather than compute them again.
    same = {trace.place(a): trace.place(b) for a, b in zip(recomputed, outputs, strict=False)}
    same = {place: output for place, output in same.items() if place >= len(trace.inputs)}
    equations = (
        Equation(equation.call, tuple(same.get(p, p) for p in equation.inputs))
        for equation in graph.equations
    )
    graph = graph._replace(equations=tuple(equations))

    needed = graph.needed(keep_checks=False) | set(range(len(saveable), len(trace.inputs)))
    if call.checks:
        needed.add(len(inputs))  # ties the gradient to the call, so that both fail together
    saves = tuple(place for place in range(len(saveable)) if place in needed)
    op = Subgraph(f"{call.op.name}.gradient", graph.restricted(needed))
    op.call.precision = call.precision
    return VJP(call, needs, op, saves, gives)


def _by_rule(
    call: Call,
    inputs: list[Tensor],
    outputs: list[Tensor],
    grads: list[Tensor | None],
    wanted: list[int],
) -> list[Tensor | None]:
    whole = [filled(out, 0) if g is None else g for g, out in zip(grads, outputs, strict=True)]
    grad, out = (whole[0], outputs[0]) if call.single else (tuple(whole), tuple(outputs))
    rule = call.op.gradient  # type: ignore[attr-defined]
    given = rule(grad, out, *with_gaps(call.operands, inputs), **call.static)
    given = [given] if isinstance(given, Tensor) else given
    found = dict(enumerate(g for g, spec in zip(given, call.operands, strict=False) if spec))
    results = [found.get(i) for i in wanted]
    for i, result in zip(wanted, results, strict=True):
        if result is not None and result._spec is not inputs[i]._spec:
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
    for inner, places in call.body.equations:
        operands = with_gaps(inner.operands, [known[place] for place in places])
        result = record(inner.op, operands, inner.static)
        known += [result] if inner.single else result
    tape.grad_enabled = False
    outputs = [known[place] for place in call.body.outputs]
    seeds = [
        (out._origin, grad)
        for out, grad in zip(outputs, grads, strict=True)
        if grad is not None and out._origin is not None
    ]
    reached = sweep(seeds, set(leaves.values()), lambda step: list(map(Tensor, step.saved)))
    return outputs, [reached.get(leaf) for leaf in leaves.values()]
