"""Backward passes from several outputs, or to chosen inputs."""

from __future__ import annotations

import functools
from typing import Any

from lazulite.autograd.vectorizing import vmap
from lazulite.core.autodiff.backward import gradients
from lazulite.core.recording.grad_mode import in_grad_mode
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.complex_tensor import ComplexTensor, as_real
from lazulite.ops.creation import as_tensor, zeros_like
from lazulite.ops.gradients import accumulate_from, origins, several


def _seeded(name: str, outputs: Any, given: Any) -> tuple[list[Tensor], list[Tensor | None]]:
    outputs = several(outputs)
    given = [None] * len(outputs) if given is None else several(given)
    if not outputs or len(given) != len(outputs):
        raise ValueError(f"{name}: got {len(outputs)} outputs and {len(given)} gradients for them.")
    pairs = zip(outputs, given, strict=True)
    seeds = [None if seed is None else as_tensor(seed, y.dtype, y.device) for y, seed in pairs]
    return [*map(as_real, outputs)], [*map(as_real, seeds)]


def backward(
    tensors: Any,
    grad_tensors: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Any = None,
) -> None:
    """`Tensor.backward`, for the sum of several tensors."""
    accumulate_from(*_seeded("backward", tensors, grad_tensors), retain_graph, create_graph, inputs)


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradient of the outputs for each of the inputs. No `.grad` is touched.

    With `create_graph` the results have history, so they can be differentiated in turn. An input
    that the outputs do not depend on gives None if `allow_unused`, or zeros if `materialize_grads`.
    With `is_grads_batched`, `grad_outputs` and the results have a batch as their first dimension.

    >>> x = lz.tensor(2.0, requires_grad=True)
    >>> grad(x**3, x)
    (tensor(12.),)
    """
    if not only_inputs:
        raise ValueError("grad: only_inputs=False is not supported.\n  fix: use `backward`.")
    inputs = several(inputs)
    if any(x.dtype.is_complex for x in inputs):
        options = (retain_graph, create_graph, True, allow_unused, is_grads_batched)
        parts = grad(outputs, [*map(as_real, inputs)], grad_outputs, *options, materialize_grads)
        pairs = zip(inputs, parts, strict=True)
        return tuple(ComplexTensor(g) if g is not None and x.is_complex() else g for x, g in pairs)
    if is_grads_batched:
        one = functools.partial(grad, outputs, inputs, materialize_grads=materialize_grads)
        each = vmap(lambda seeds: one(seeds, retain_graph, create_graph, True, allow_unused))
        return tuple(in_grad_mode(create_graph, each, several(grad_outputs)))
    targets = origins("grad", inputs)
    retain = create_graph if retain_graph is None else retain_graph
    found = gradients(*_seeded("grad", outputs, grad_outputs), targets, retain, create_graph)
    unused = [i for i, target in enumerate(targets) if target not in found]
    if materialize_grads:
        found |= {targets[i]: zeros_like(inputs[i], requires_grad=create_graph) for i in unused}
    elif unused and not allow_unused:
        raise RuntimeError(
            f"grad: the outputs do not depend on input {unused[0]}.\n"
            "  fix: pass allow_unused=True to get None for it."
        )
    return tuple(map(found.get, targets))
