"""Taking gradients: `Tensor.backward`, and `grad` and `value_and_grad` of functions."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazulite.core.autodiff import backward as passes
from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.recording.grad_mode import in_grad_mode, is_grad_enabled
from lazulite.core.tensors.history import GradNode, Leaf, behind
from lazulite.core.tensors.tensor import Tensor, attribute, method
from lazulite.ops.creation import as_tensor, zeros_like

__all__ = ["grad", "value_and_grad"]


# The tensors that are not leaves, but keep their gradients. A key is the tensor's `id`.
_retaining: dict[int, weakref.ref[Tensor]] = {}


@method()
def retain_grad(x: Tensor) -> None:
    """Let `backward()` fill the `grad` of `x`, although it is not a leaf."""
    if not x.requires_grad:
        raise RuntimeError("retain_grad: this tensor does not require a gradient.")
    if not x.is_leaf:
        key, forget = id(x), _retaining.pop
        _retaining[key] = weakref.ref(x, lambda _: forget(key, None))


attribute("retains_grad", lambda x: id(x) in _retaining, "Whether `retain_grad` was called.")


def several(given: Any) -> list[Any]:
    """An argument that is one tensor or any number of them, as a list."""
    return [given] if isinstance(given, (Tensor, np.ndarray)) else list(given)


def origins(name: str, inputs: Sequence[Tensor]) -> list[GradNode]:
    """Where the gradients of these tensors are to be found."""
    steps = [x._history() for x in inputs]
    if not steps or None in steps:
        which = f"input {steps.index(None)} does not" if steps else "there are none"
        raise RuntimeError(f"{name}: needs inputs that require a gradient, but {which}.")
    return list(filter(None, steps))


def accumulate_from(
    outputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    retain_graph: bool | None,
    create_graph: bool,
    inputs: Any,
) -> None:
    """Add gradients to the `grad` of `inputs`; by default, of each leaf or tensor that retains."""
    if inputs is None:
        tensors = [x for ref in list(_retaining.values()) if (x := ref()) is not None]
        retaining = {x._history() for x in tensors}
        history = behind(y._history() for y in outputs)
        passes.refuse_released(history, None)
        targets = [node for node in history if isinstance(node, Leaf) or node in retaining]
    else:
        tensors = list({id(x): x for x in several(inputs)}.values())
        targets = origins("backward", tensors)
    retain = create_graph if retain_graph is None else retain_graph
    found = passes.gradients(outputs, seeds, tuple(targets), retain, create_graph)
    passes.accumulate({s: g for s, g in found.items() if isinstance(s, Leaf)}, create_graph)
    for x in tensors:
        if x._origin in found and not x.is_leaf:
            new = found[x._origin]
            x.grad = new if x.grad is None else in_grad_mode(create_graph, x.grad.add, new)


@method()
def backward(
    x: Tensor,
    gradient: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensor | Sequence[Tensor] | None = None,
) -> None:
    """Add the gradient of `x` to the `grad` of each leaf that it came from, or only of `inputs`.

    Unless `x` is a scalar, `gradient` gives a weight for each of its elements.
    """
    seed = None if gradient is None else as_tensor(gradient, x.dtype, x.device)
    retain = create_graph if retain_graph is None else retain_graph
    if inputs is None and not _retaining:  # every training step comes this way
        passes.backward((x,), (seed,), None, retain, create_graph)
    else:
        accumulate_from((x,), (seed,), retain, create_graph, inputs)


def _mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """Nested lists, tuples and dictionaries, with `function` applied to all that they hold."""
    if isinstance(tree, dict):
        copy = tree.copy()
        copy.update((key, _mapped(function, item)) for key, item in tree.items())
        return copy
    if isinstance(tree, (list, tuple)):
        items = [_mapped(function, item) for item in tree]
        return getattr(tree, "_make", type(tree))(items)
    return None if tree is None else function(tree)


def value_and_grad(
    function: Callable[..., Tensor], argnums: int | Sequence[int] = 0
) -> Callable[..., tuple[Tensor, Any]]:
    """A function that returns the scalar result of `function`, and its gradient.

    The gradient is for the argument at `argnums`, or a tuple for several. An argument may be nested
    lists, tuples and dictionaries of tensors, and its gradient has the same form. No `.grad` is
    touched.

    >>> value_and_grad(lambda x: x**3)(2.0)
    (tensor(8.), tensor(12.))
    """
    positions = (argnums,) if isinstance(argnums, int) else tuple(argnums)

    @functools.wraps(function, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Tensor, Any]:
        if not all(-len(args) <= position < len(args) for position in positions):
            raise TypeError(f"grad: argnums is {argnums}, but {len(args)} arguments were given.")
        tracking = is_grad_enabled()
        steps: dict[GradNode, Tensor] = {}

        def watched(given: Any) -> GradNode:
            # A step of its own tells this use of a tensor from any other, as in f(x, x).
            x = as_tensor(given)
            if not x.dtype.is_floating_point:
                raise DTypeError(f"grad: needs floating-point arguments, not {x.dtype.name}.")
            origin = x._history()
            if tracking and origin is not None and origin.intact():
                x = x.clone()
            else:
                x = Tensor(x._current()).requires_grad_()
            assert x._origin is not None
            steps[x._origin] = x
            return x._origin

        trees = {p % len(args): _mapped(watched, args[p]) for p in positions}
        inputs = [_mapped(steps.get, trees[p]) if p in trees else x for p, x in enumerate(args)]
        value = in_grad_mode(True, lambda: function(*inputs, **kwargs))
        if not isinstance(value, Tensor) or value._spec.size != 1:
            found = f"shape {value.shape}" if isinstance(value, Tensor) else type(value).__name__
            raise ShapeError(
                f"grad: the function must return a scalar tensor, not {found}.\n"
                "  fix: return its sum() or mean()."
            )

        # History is kept only if someone could ask for more: an outer `grad`, or a parameter.
        root = value._history()
        keep = tracking and any(not s.parents and s not in steps for s in behind([root]))
        found_for = {}
        if root is not None and steps:
            found_for = passes.gradients((value,), (None,), list(steps), keep, keep)

        def gradient(step: GradNode) -> Tensor:
            return found_for[step] if step in found_for else zeros_like(steps[step])

        grads = tuple(_mapped(gradient, trees[p % len(args)]) for p in positions)
        value = value if keep else Tensor(value._current())
        return value, grads[0] if isinstance(argnums, int) else grads

    return differentiated


def grad(function: Callable[..., Tensor], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """A function that returns the gradient of `function`. See `value_and_grad`.

    >>> grad(grad(lambda x: x**3))(2.0)
    tensor(12.)
    """
    both = value_and_grad(function, argnums)

    @functools.wraps(function, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        return both(*args, **kwargs)[1]

    return gradient
