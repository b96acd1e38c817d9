"""Activation checkpointing: run part of a model again in the backward pass, to keep less of it."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from lazulite.core.autodiff.backward import gradients
from lazulite.core.autodiff.vjp import consumers_first
from lazulite.core.errors import ShapeError
from lazulite.core.ir.primitives import Barrier
from lazulite.core.recording.grad_mode import in_grad_mode, is_grad_enabled, no_grad
from lazulite.core.recording.tape import local
from lazulite.core.strictness import Difference
from lazulite.core.tensors.history import LEAF, Custom, GradNode, behind, output_of
from lazulite.core.tensors.tensor import Tensor, current_value, history_of, spec_of
from lazulite.ops.generators import current_generator, drawing_from
from lazulite.ops.trees import leaves, mapped

_AGAIN = Barrier("checkpoint")


def _is_real(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dtype.is_floating_point


def _snapshot(x: Any) -> Any:
    """A real tensor as it is now, without its history."""
    return Tensor(current_value(x)) if isinstance(x, Tensor) and not x.dtype.is_complex else x


def _passing_to(node: GradNode, parent: GradNode) -> None:
    node.rule, node.parents = Custom(lambda _, grads: grads, 1, saves=False), (parent,)


class _Recomputation:
    """The gradient rule of one checkpoint. It holds the function's inputs, and nothing within."""

    __name__ = "Checkpoint"

    def __init__(self, function: Callable[..., Any], args: Any, keeps_randomness: bool) -> None:
        self.function, self.args = function, mapped(_snapshot, args)
        self.origins = [history_of(x) if _is_real(x) else None for x in leaves(args)]
        self.generator = copy.copy(current_generator()) if keeps_randomness else None
        self.precision = local.tape.precision
        self.specs: list[Any] = []

    def run(self, prepare: Callable[[Tensor], Tensor], marks: bool) -> tuple[Any, list[GradNode]]:
        """The function's result, and the nodes from which all that depends on its inputs comes."""
        origins, starts = iter(self.origins), []

        def entered(x: Any) -> Any:
            origin = next(origins)
            if not isinstance(x, Tensor) or x.dtype.is_complex:
                return x
            value = current_value(in_grad_mode(False, prepare, x))
            if origin is None and not (marks and _is_real(x)):
                return Tensor(value)
            starts.append(GradNode(LEAF, ()))
            if origin is not None:
                _passing_to(starts[-1], origin)
            return Tensor(value, starts[-1])

        args, kwargs = mapped(entered, self.args)
        return in_grad_mode(True, lambda: self.function(*args, **kwargs)), starts

    def __call__(self, node: GradNode, grads: Sequence[Any]) -> list[Tensor | None]:
        tape, create = local.tape, is_grad_enabled()
        outer, generator = tape.precision, copy.copy(self.generator)
        try:
            tape.precision = self.precision
            with drawing_from(generator) if generator else nullcontext():
                result, _ = self.run(_AGAIN, marks=False)
        finally:
            tape.precision = outer
        outputs = list(filter(_is_real, leaves(result)))
        if list(map(spec_of, outputs)) != self.specs:
            raise ShapeError("checkpoint: the function gave other shapes when it was run again.")
        pairs = [(y, g) for y, g in zip(outputs, grads, strict=True) if g is not None]
        used = [(in_grad_mode(True, y.clone), g) for y, g in pairs if y.requires_grad]
        if not used:
            return [None] * len(node.parents)
        # The pass stops at stand-ins for the older history. The outer pass goes on from there.
        stand_ins = {parent: GradNode(LEAF, ()) for parent in node.parents}
        waiting = [history_of(y) for y, _ in used]
        seen = {*waiting, *stand_ins.values()}
        for inner in waiting:  # grows as it goes
            assert inner is not None
            inner.parents = [stand_ins.get(parent, parent) for parent in inner.parents]
            waiting += [parent for parent in dict.fromkeys(inner.parents) if parent not in seen]
            seen.update(inner.parents)
        targets = list(stand_ins.values())
        found = gradients([y for y, _ in used], [g for _, g in used], targets, create, create)
        for parent, stand_in in stand_ins.items():
            _passing_to(stand_in, parent)  # for gradients of these gradients
        return list(map(found.get, targets))


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, which keeps only its inputs and runs again in `backward()`.

    Gradients reach the tensors that it closes over, whatever `use_reentrant` says. The second run
    draws the same random numbers, unless `preserve_rng_state` is False.
    """
    tensors = [x for x in leaves((args, kwargs)) if _is_real(x)]
    if not is_grad_enabled() or any(current_value(x).tape.diverts for x in tensors):
        return function(*args, **kwargs)
    reentrant = use_reentrant is not False and not Difference.CLOSED_OVER.holds()
    if reentrant and not any(isinstance(x, Tensor) and x.requires_grad for x in args):
        return no_grad(function)(*args, **kwargs)
    rule = _Recomputation(function, (args, kwargs), preserve_rng_state)
    result, starts = rule.run(lambda x: x, marks=not any(rule.origins))
    outputs = list(filter(_is_real, leaves(result)))
    rule.specs = list(map(spec_of, outputs))
    roots = list(filter(None, map(history_of, outputs)))
    entries = [parent for start in starts for parent in start.parents]
    for start in starts:
        start.parents = ()  # for a moment, so that no search goes on into the older history
    # What does not come from the inputs may be older than the call, and keeps its own history.
    inner = set(consumers_first(roots, set(starts)))
    parents = list(dict.fromkeys([*entries, *(x for x in behind(roots) if x not in inner)]))
    for start, origin in zip(starts, filter(None, rule.origins), strict=False):
        _passing_to(start, origin)
    node = GradNode(Custom(rule, len(outputs)), parents) if parents else None
    positions = iter(range(len(outputs)))

    def handed_out(y: Any) -> Any:
        if not _is_real(y):
            return y
        position = next(positions)
        return Tensor(
            current_value(y), node and output_of(node, position) if y.requires_grad else None
        )

    return mapped(handed_out, result)


def checkpoint_sequential(
    functions: Any, segments: int, input: Any, use_reentrant: bool | None = None, **options: Any
) -> Any:
    """Layers in turn, cut into segments, with a `checkpoint` for each but the last."""
    layers, options["use_reentrant"] = list(functions), use_reentrant
    if not 0 < segments <= len(layers):
        raise ValueError(
            f"checkpoint_sequential: {len(layers)} layers make no {segments} segments."
        )
    size = len(layers) // segments

    def through(part: list[Any], x: Any) -> Any:
        return functools.reduce(lambda y, layer: layer(y), part, x)

    for start in range(0, size * (segments - 1), size):
        input = checkpoint(
            functools.partial(through, layers[start : start + size]), input, **options
        )
    return through(layers[size * (segments - 1) :], input)
