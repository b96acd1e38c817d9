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
from lazulite.ops.trees import leaves, mapped, refilled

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


class Differentiated:
    """One call of a function, with history for some of its arguments whatever the grad mode."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        args: Sequence[Any],
        argnums: int | Sequence[int],
        has_aux: bool = False,
    ) -> None:
        positions = (argnums,) if isinstance(argnums, int) else tuple(argnums)
        if not all(-len(args) <= position < len(args) for position in positions):
            raise TypeError(f"{name}: argnums is {argnums}, but {len(args)} arguments were given.")
        self.name, self.tracking = name, is_grad_enabled()
        chosen = {p % len(args): mapped(self._watched, args[p]) for p in positions}
        trees = tuple(chosen[p % len(args)] for p in positions)
        self.inputs = trees[0] if isinstance(argnums, int) else trees
        self.nodes: list[Any] = [x._origin for x in leaves(trees)]  # before any write
        result: Any = in_grad_mode(True, function, *(chosen.get(p, x) for p, x in enumerate(args)))
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise TypeError(f"{name}: with has_aux, the function must return a pair.")
        self.outputs: Any = result[0] if has_aux else result
        self.aux: Any = result[1] if has_aux else None

    def _watched(self, given: Any) -> Tensor:
        # A node of its own tells this use of a tensor from any other, as in f(x, x).
        x = as_tensor(given)
        if not x.dtype.is_floating_point:
            raise DTypeError(f"{self.name}: needs floating-point arguments, not {x.dtype.name}.")
        origin = x._history()
        if self.tracking and origin is not None and origin.intact():
            return x.clone()
        return Tensor(x._current()).requires_grad_()

    def is_wanted(self, *trees: Any) -> bool:
        """Whether anything outside, such as a parameter, could use the history of these."""
        roots = (x._history() for x in leaves(trees) if isinstance(x, Tensor))
        own = set(self.nodes)
        return self.tracking and any(not x.parents and x not in own for x in behind(roots))

    def handed_out(self, tree: Any) -> Any:
        """Results, without a history that leads only to the function's own inputs."""
        if self.is_wanted(tree):
            return tree
        return mapped(lambda x: x.detach() if isinstance(x, Tensor) else x, tree)

    def pulled_back(self, seeds: Sequence[Any], retain: bool, create: bool) -> list[Any]:
        """For each input, its gradient from those of the outputs; or None if it is unused."""
        pairs = zip(leaves(self.outputs), seeds, strict=True)
        used = [(y, seed) for y, seed in pairs if y.requires_grad]
        if not used or not self.nodes:
            return [None] * len(self.nodes)
        outputs, given = zip(*used, strict=True)
        found = passes.gradients(outputs, given, self.nodes, retain, create)
        return list(map(found.get, self.nodes))

    def as_inputs(self, grads: Sequence[Tensor | None]) -> Any:
        """Gradients, nested as the inputs are, with zeros for None."""
        pairs = zip(leaves(self.inputs), grads, strict=True)
        return refilled(self.inputs, (zeros_like(x) if g is None else g for x, g in pairs))


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that returns the scalar result of `function`, and its gradient.

    The gradient is for the argument at `argnums`, or a tuple for several. An argument may be nested
    lists, tuples and dictionaries of tensors, and its gradient has the same form. No `.grad` is
    touched. With `has_aux`, the result is a pair, of which only the first part is differentiated.

    >>> value_and_grad(lambda x: x**3)(2.0)
    (tensor(8.), tensor(12.))
    """

    @functools.wraps(function, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        call = Differentiated("grad", functools.partial(function, **kwargs), args, argnums, has_aux)
        value = call.outputs
        if not isinstance(value, Tensor) or value._spec.size != 1:
            found = f"shape {value.shape}" if isinstance(value, Tensor) else type(value).__name__
            raise ShapeError(
                f"grad: the function must return a scalar tensor, not {found}.\n"
                "  fix: return its sum() or mean()."
            )
        keep, aux = call.is_wanted(value), call.handed_out(call.aux)
        grads = call.as_inputs(call.pulled_back([None], keep, keep))
        value = value if keep else Tensor(value._current())
        return (value, aux) if has_aux else value, grads

    return differentiated


def grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the gradient of `function`, and any `aux`. See `value_and_grad`.

    >>> grad(grad(lambda x: x**3))(2.0)
    tensor(12.)
    """
    both = value_and_grad(function, argnums, has_aux)

    @functools.wraps(function, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, grads = both(*args, **kwargs)
        return (grads, value[1]) if has_aux else grads

    return gradient
