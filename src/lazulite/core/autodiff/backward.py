"""The backward pass, recorded as one operation that is keyed by the structure of its history."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from lazulite.core.autodiff.factored import Factored, Product, factored
from lazulite.core.autodiff.vjp import consumers_first, sweep
from lazulite.core.cache import Cache
from lazulite.core.errors import ShapeError
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives import filled
from lazulite.core.record import SCALAR_SPECS, Subgraph, Trace, output_of, record, record_values
from lazulite.core.recording.grad_mode import in_grad_mode
from lazulite.core.recording.tape import Failed, Value, local, undone
from lazulite.core.tensors.history import RELEASED, VJP, Custom, GradNode, Hooked, Leaf, releases
from lazulite.core.tensors.tensor import Tensor


class Plan(NamedTuple):
    """The backward pass for one structure. Steps are named by the order in which they are found."""

    op: Subgraph  # from the given seeds and everything saved, to the gradients
    reaches: tuple[int, ...]  # the step that each gradient belongs to
    releases: tuple[int, ...]
    spares: tuple[int, ...]
    products: list[Product]  # the gradients that `op` leaves to be multiplied out


_plans: Cache[tuple[Any, ...], Plan] = Cache(100_000)


def gradients(
    outputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    targets: Sequence[GradNode] | None = None,
    retain_graph: bool = False,
    create_graph: bool = False,
) -> dict[GradNode, Tensor]:
    """The gradient for each target that the outputs depend on; by default, for each leaf.

    A seed is the gradient of its output, or None for that of a scalar with respect to itself.
    """
    key: list[Any] = []
    steps: list[GradNode] = []
    found: dict[GradNode, int] = {}
    saved: list[Any] = []
    for output, seed in zip(outputs, seeds):  # noqa: B905 (a slow keyword)
        root = _root(output, seed)
        if root not in found:
            found[root] = len(steps)
            steps.append(root)
        key += (found[root], output._spec, seed is None)
        if seed is not None:
            saved.append(seed._current())
    for step in steps:  # grows as it goes
        key.append(step.rule)
        if step.parents:
            saved += step.saved
            for parent in step.parents:
                if parent in found:
                    key.append(found[parent])
                else:
                    found[parent] = len(steps)
                    steps.append(parent)
                    key.append(None)
    key.append(targets and tuple(map(found.get, targets)))

    if Failed.count and undone:
        _refuse_undone(steps)

    apart = False
    if outputs[0]._value not in local.tape.places or len(outputs) > 1:
        local.tape.use(outputs[0].device)  # a plan that saved nothing has no operand to follow
        apart = len({output.device for output in outputs}) > 1

    factors = targets is None and not create_graph and local.tape.device is Factored.device
    structure = (*key, factors)
    plan = _plans.recent.get(structure) or _plans.get(structure, len(key))
    if plan is None or apart:
        wanted = set([s for s in steps if isinstance(s, Leaf)] if targets is None else targets)
        roots = [_root(output, seed) for output, seed in zip(outputs, seeds, strict=True)]
        _refuse_released(roots, wanted)
        if apart or any(isinstance(step.rule, Custom | Hooked) for step in steps):
            return _step_by_step(outputs, seeds, roots, wanted, retain_graph, create_graph)
        plan = _plans.put(structure, _plan(outputs, seeds, roots, wanted, found, factors), len(key))

    if not plan.reaches:
        grads: Iterable[Tensor] = ()
    elif create_graph:
        operands = [seed for seed in seeds if seed is not None]
        operands += [x for step in steps for x in _saved_with_history(step)]
        grads = in_grad_mode(True, record, plan.op, operands)
    elif plan.products:
        grads = _with_products(plan, saved)
    else:
        grads = map(Tensor, record_values(plan.op.call, saved))
    if not retain_graph:
        _release(map(steps.__getitem__, plan.releases), map(steps.__getitem__, plan.spares))
    return dict(zip(map(steps.__getitem__, plan.reaches), grads))  # noqa: B905 (a slow keyword)


def _with_products(plan: Plan, saved: list[Any]) -> list[Tensor]:
    results = record_values(plan.op.call, saved)
    grads = list(map(Tensor, results[: len(plan.reaches) - len(plan.products)]))
    known = saved + results
    for output, call, factors in plan.products:
        grads.insert(output, Factored(call, [known[place] for place in factors]).tensor())
    return grads


def backward(
    outputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    targets: Sequence[GradNode] | None = None,
    retain_graph: bool = False,
    create_graph: bool = False,
) -> None:
    """Add the gradients of the outputs to the `grad` of each leaf."""
    accumulate(gradients(outputs, seeds, targets, retain_graph, create_graph), create_graph)
    local.tape.pause()


def accumulate(grads: dict[Any, Tensor], create_graph: bool) -> None:
    """Add each leaf's gradient to its tensor's `grad`.

    If the thread's tape has an `on_gradients`, it gets the arguments first, and may edit `grads`.
    """
    if (hook := local.tape.on_gradients) is not None:
        hook(grads, create_graph)
    for leaf, grad in grads.items():
        tensor = leaf.tensor()
        if tensor is None or tensor._origin is not leaf:
            continue
        if tensor.grad is None or has_failed(tensor.grad):
            tensor.grad, leaf.added_to = grad, None
        elif create_graph:
            tensor.grad = in_grad_mode(True, tensor.grad.add, grad)
        else:
            if (before := weakref.ref(tensor.grad._current())) is not leaf.total:
                leaf.added_to = before
            in_grad_mode(False, tensor.grad.add_, grad)
            leaf.total = weakref.ref(tensor.grad._current())


def has_failed(x: Tensor) -> bool:
    """Whether a tensor has no value because of an error. Such a gradient counts as absent."""
    if x._value is None:
        return isinstance(x._alias, Factored) and x._alias.has_failed()
    return isinstance(x._value.buffer, Failed)


def _root(output: Tensor, seed: Tensor | None) -> GradNode:
    root = output._history()
    if root is None:
        raise RuntimeError(
            "backward: this tensor does not require a gradient.\n"
            "  fix: compute it from parameters, outside no_grad() and without detach()."
        )
    if seed is None and output._spec.size != 1:
        raise ShapeError(
            f"backward: needs a scalar, but the tensor has shape {output.shape}.\n"
            "  fix: take its sum() or mean(), or pass a gradient of that shape."
        )
    if seed is not None and seed._spec is not output._spec:
        raise ShapeError(f"backward: the gradient is {seed._spec}, but the tensor {output._spec}.")
    return root


def _refuse_released(roots: list[GradNode], targets: set[GradNode]) -> None:
    waiting = set(roots) - targets
    seen = waiting | targets
    while waiting:
        step = waiting.pop()
        if step.checked < 0 or step.rule is RELEASED:
            raise RuntimeError(
                "backward: an earlier backward() has released part of this tensor's history.\n"
                "  fix: detach() what is carried over between steps, or pass retain_graph=True."
            )
        waiting |= set(step.parents) - seen
        seen.update(step.parents)


def _refuse_undone(steps: list[GradNode]) -> None:
    """A write with a bad index is reverted, but its step stays in the tensor's history."""
    for step in steps:
        rule = step.unhooked()
        if isinstance(rule, VJP) and rule.call.checks:
            result = step.saved[rule.saves.index(len(rule.call.inputs))]
            if result in undone:
                raise IndexError("backward: an earlier error undid a write in this history.")


def _plan(
    outputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    roots: list[GradNode],
    targets: set[GradNode],
    found: dict[GradNode, int],
    factors: bool,
) -> Plan:
    specs = [seed._spec for seed in seeds if seed is not None]
    specs += [_spec_of(x) for step in found for x in step.saved]
    trace = Trace(specs)

    def traced() -> dict[GradNode, Tensor]:
        inputs = iter(trace.inputs)
        starts = [
            filled(y, 1) if s is None else next(inputs) for y, s in zip(outputs, seeds, strict=True)
        ]
        saved = {step: [next(inputs) for _ in step.saved] for step in found}
        return sweep(list(zip(roots, starts, strict=True)), targets, saved.__getitem__)

    reached = trace.run(traced)
    graph = trace.graph(list(reached.values()))
    graph, products = factored(graph) if factors else (graph, [])
    reaches, heavy, light = (
        tuple(found[step] for step in steps)
        for steps in (reached, *_heavy_and_light(roots, targets))
    )
    return Plan(Subgraph("backward", graph.pruned()), reaches, heavy, light, products)


def _step_by_step(
    outputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    roots: list[GradNode],
    targets: set[GradNode],
    retain_graph: bool,
    create_graph: bool,
) -> dict[GradNode, Tensor]:
    """The sweep on real tensors, for history that holds users' code, which must run every time."""
    starts = [filled(y, 1) if s is None else s for y, s in zip(outputs, seeds, strict=True)]
    seeded = list(zip(roots, starts, strict=True))
    reached = in_grad_mode(create_graph, sweep, seeded, targets, _saved_with_history)
    if not retain_graph:
        _release(*_heavy_and_light(roots, targets))
    # The sweep may pass one tensor to several targets, but each `grad` is written on its own.
    return {
        s: Tensor(g._current(), g._origin if create_graph else None) for s, g in reached.items()
    }


def _heavy_and_light(
    roots: list[GradNode], targets: set[GradNode]
) -> tuple[list[GradNode], list[GradNode]]:
    """The steps that the sweep passes through: those with something saved behind them; the rest.

    The rest cost little to keep, and PyTorch lets a loop reuse them: `w.t()` made once, say.
    Integers do not count as saved, as they are the offsets of `w[1:]`.
    """
    order = consumers_first(roots, targets)
    on_path = set(order)
    heavy: dict[GradNode, None] = {}
    for step in reversed(order):
        rule = step.unhooked()
        saves = (
            rule.saves if isinstance(rule, Custom) else any(type(x) is not int for x in step.saved)
        )
        holds = saves or any(parent in heavy for parent in step.parents)
        if holds and not on_path.isdisjoint(step.parents):
            heavy[step] = None
    return list(heavy), [step for step in order if step.parents and step not in heavy]


def _release(heavy: Iterable[GradNode], light: Iterable[GradNode]) -> None:
    for step in light:
        step.spared = releases.count
    for step in heavy:
        step.rule = RELEASED
        step.parents = step.saved = ()
        step.checked = -1
    releases.count += 1


def _spec_of(saved: Any) -> Spec:
    return saved.spec if isinstance(saved, Value) else SCALAR_SPECS[type(saved)]


def _saved_with_history(step: GradNode) -> list[Any]:
    """What a step saved, as tensors whose own gradients can be taken."""
    rule = step.unhooked()
    if not isinstance(rule, VJP):
        return []
    count = len(rule.call.inputs)
    needed = [i for i in range(count) if rule.needs >> i & 1]
    origins = dict(zip(needed, step.parents, strict=True))
    for i, spec in enumerate(rule.call.outputs):
        if spec.dtype.is_floating_point:
            origins[count + i] = step if rule.call.single else output_of(step, i)
    return [
        Tensor(x, origins.get(i)) if isinstance(x, Value) else x
        for i, x in zip(rule.saves, step.saved, strict=True)
    ]
