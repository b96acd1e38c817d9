"""The backward pass, recorded as one operation that is keyed by the structure of its history."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from lazulite.core.autodiff.factored import Factored
from lazulite.core.autodiff.passes import BackwardPass, Release, backward_pass
from lazulite.core.autodiff.vjp import VJP, Sweep, consumers_first
from lazulite.core.cache import Cache
from lazulite.core.errors import ShapeError
from lazulite.core.ir.primitives import filled
from lazulite.core.recording.grad_mode import in_grad_mode
from lazulite.core.recording.tape import local, record_values
from lazulite.core.recording.values import Failed, Value
from lazulite.core.tensors import mirrors
from lazulite.core.tensors.history import RELEASED, Custom, GradNode, Hooked, Leaf, output_of
from lazulite.core.tensors.tensor import Tensor

_passes: Cache[tuple[Any, ...], BackwardPass] = Cache(100_000)
_seen: Cache[int, bool] = Cache(10_000)
_ALWAYS_KEPT = 100  # items in the key of a pass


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
    if mirrors.exposed:
        mirrors.refresh_saved(output._history() for output in outputs)
    key: list[Any] = []
    nodes: list[GradNode] = []
    found: dict[GradNode, int] = {}
    saved: list[Any] = []
    roots = []
    for output, seed in zip(outputs, seeds):  # noqa: B905 (a slow keyword)
        root = _root(output, seed)
        if root not in found:
            found[root] = len(nodes)
            nodes.append(root)
        roots.append((root, output._spec, seed is not None))
        key += (found[root], output._spec, seed is None)
        if seed is not None:
            saved.append(seed._current())
    for node in nodes:  # grows as it goes
        key.append(node.rule)
        if node.parents:
            saved += node.saved
            for parent in node.parents:
                if parent in found:
                    key.append(found[parent])
                else:
                    found[parent] = len(nodes)
                    nodes.append(parent)
                    key.append(None)
    key.append(targets and tuple(map(found.get, targets)))

    if Failed.count:
        _refuse_undone(nodes)

    tape, apart = local.tape, False
    if outputs[0]._value not in tape.slots or len(outputs) > 1:
        tape.use(outputs[0].device)  # a pass that saved nothing has no operand to follow
        apart = len({output.device for output in outputs}) > 1

    factors = targets is None and not create_graph and tape.device is Factored.device
    structure = (*key, factors)
    plan = _passes.recent.get(structure) or _passes.get(structure, len(key))
    if plan is None or apart:
        wanted = set([n for n in nodes if isinstance(n, Leaf)] if targets is None else targets)
        ended = refuse_released(nodes, targets)
        order = consumers_first([root for root, _, _ in roots], wanted)
        if apart or not {Custom, Hooked}.isdisjoint(map(type, key)):
            reached = in_grad_mode(create_graph, _on_tensors, outputs, seeds, order, wanted)
            if not retain_graph:
                Release.of(order, found).apply(nodes)
            return reached
        plan = backward_pass(roots, order, wanted, found, factors)
        # Many structures never repeat, and the garbage collector would walk their passes forever.
        plan.op.transient = len(key) > _ALWAYS_KEPT and not _seen.get(digest := hash(structure))
        if plan.op.transient:
            _seen.put(digest, True)
            _spare_the_collector(len(key))
        elif not ended:  # or the next pass of this structure would not be checked
            _passes.put(structure, plan, len(key))

    results: list[Value] = []
    if create_graph and plan.reaches:
        operands = [seed for seed in seeds if seed is not None]
        operands += [x for node in nodes for x in _saved_with_history(node)]
        grads: Iterable[Tensor] = in_grad_mode(True, plan.op, *operands)
    else:
        results = record_values(plan.op.call, saved) if plan.op.call.outputs else []
        grads = map(Tensor, results)
    reached = dict(zip(map(nodes.__getitem__, plan.reaches), grads))  # noqa: B905 (a slow keyword)
    if plan.products:
        saved += results
        for position, call, slots in plan.products:
            reached[nodes[position]] = Factored(call, [saved[slot] for slot in slots]).tensor()
    if not retain_graph:
        plan.release.apply(nodes)
    return reached


def _spare_the_collector(size: int) -> None:
    """After many large histories, let the collector's youngest generation hold a whole one.

    A history has no cycle and dies with its step, but collections during the step would make its
    objects old, and so set off a full collection every few steps. That costs a fifth of the time.
    """
    young, *older = gc.get_threshold()
    if len(_seen.recent) > 8 and 0 < young < min(4 * size, 50_000):
        gc.set_threshold(6 * size, *older)


def backward(
    outputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    targets: Sequence[GradNode] | None = None,
    retain_graph: bool = False,
    create_graph: bool = False,
) -> None:
    """Add the gradients of the outputs to the `grad` of each leaf."""
    accumulate(gradients(outputs, seeds, targets, retain_graph, create_graph), create_graph)


def accumulate(grads: dict[Any, Tensor], create_graph: bool) -> None:
    """Add each leaf's gradient to its tensor's `grad`.

    If the thread's tape has an `on_gradients`, it gets the arguments first, and may edit `grads`.
    """
    tape = local.tape
    tape.transaction.differentiated = True
    if (hook := tape.on_gradients) is not None:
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
    tape.passing(accumulate)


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


def refuse_released(nodes: Iterable[GradNode], targets: Collection[GradNode] | None) -> bool:
    """Raise if released history may lie on the way to a target. Returns whether there is any."""
    ended = [node for node in nodes if node.rule is RELEASED]
    for node in ended:
        if targets is None or any(node.may_hide(x) for x in targets if x is not node):
            raise RuntimeError(
                "backward: an earlier backward() has released part of this tensor's history.\n"
                "  fix: detach() what is carried over between steps, or pass retain_graph=True."
            )
    return bool(ended)


def _refuse_undone(nodes: list[GradNode]) -> None:
    """A write with a bad index is reverted, but its node stays in the tensor's history."""
    for node in nodes:
        rule = node.unhooked()
        if isinstance(rule, VJP) and rule.call.checks:
            result = node.saved[rule.saves.index(len(rule.call.inputs))]
            if hasattr(result, "undone"):
                raise IndexError("backward: an earlier error undid a write in this history.")


def _on_tensors(
    outputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    order: list[GradNode],
    targets: set[GradNode],
) -> dict[GradNode, Tensor]:
    """The sweep on real tensors, for history that holds users' code, which must run every time."""
    sweep, keeps = Sweep(_saved_with_history), local.tape.grad_enabled
    for output, seed in zip(outputs, seeds, strict=True):
        sweep.send(_root(output, seed), filled(output, 1) if seed is None else seed)
    # The sweep may pass one tensor to several targets, but each `grad` is written on its own.
    reached = sweep.run(order, targets).items()
    return {node: Tensor(g._current(), g._origin if keeps else None) for node, g in reached}


def _saved_with_history(node: GradNode) -> list[Any]:
    """What a node saved, as tensors whose own gradients can be taken."""
    rule = node.unhooked()
    if not isinstance(rule, VJP):
        return []
    count = len(rule.call.inputs)
    needed = [i for i in range(count) if rule.needs >> i & 1]
    origins = dict(zip(needed, node.parents, strict=True))
    for i, spec in enumerate(rule.call.outputs):
        if spec.dtype.is_floating_point:
            origins[count + i] = node if rule.call.single else output_of(node, i)
    return [
        Tensor(x, origins.get(i)) if isinstance(x, Value) else x
        for i, x in zip(rule.saves, node.saved, strict=True)
    ]
