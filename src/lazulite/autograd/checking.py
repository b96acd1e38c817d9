"""Checking gradients against finite differences."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazulite.autograd.passes import grad
from lazulite.core.ir import dtypes
from lazulite.core.recording.grad_mode import enable_grad, no_grad
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.creation import tensor, zeros_like
from lazulite.ops.random import randn_like
from lazulite.ops.trees import leaves

Array = np.ndarray[Any, Any]

# PyTorch's switches for its further checks, and for a quicker one. Here every element is checked.
_UNUSED = frozenset(
    """check_backward_ad check_batched_forward_grad check_batched_grad check_forward_ad
    check_fwd_over_rev check_grad_dtypes check_rev_over_rev check_undefined_grad fast_mode
    gen_non_contig_grad_outputs masked nondet_tol""".split()  # noqa: SIM905
)


class GradcheckError(RuntimeError):
    """A gradient does not agree with finite differences."""


def _floats(outputs: Any) -> list[Tensor]:
    return [y for y in leaves(outputs) if isinstance(y, Tensor) and y.dtype.is_floating_point]


def _tracked(inputs: Sequence[Any]) -> list[Tensor]:
    return [x for x in _floats(inputs) if x.requires_grad]


def _flat(tensors: Sequence[Tensor]) -> Array:
    return np.concatenate([np.zeros(0), *(np.array(y.detach().double()).ravel() for y in tensors)])


def _by_differences(evaluate: Callable[[], Array], x: Tensor, eps: float) -> Array:
    """A row for each element of `x`, which is moved in place: a function may close over it."""
    original, rows = np.array(x.detach()), []

    def at(array: Array) -> Array:
        with no_grad():
            x.copy_(tensor(array, x.dtype, x.device))
        return evaluate()

    try:
        for place in np.ndindex(original.shape):
            step = np.zeros_like(original)
            step[place] = eps
            rows.append((at(original + step) - at(original - step)) / (2 * eps))
    finally:
        with no_grad():
            x.copy_(tensor(original, x.dtype, x.device))
    return np.array(rows)


def _by_autograd(outputs: list[Tensor], inputs: list[Tensor]) -> Array:
    """A row for each element of the inputs, and a column for each element of the outputs."""
    columns = []
    for y in outputs:
        for place in np.ndindex(y.shape):
            seed = np.zeros(y.shape)
            seed[place] = 1
            if y.requires_grad:
                columns.append(_flat(grad(y, inputs, seed, True, materialize_grads=True)))
            else:
                columns.append(_flat([zeros_like(x) for x in inputs]))
    return np.array(columns).reshape(len(columns), sum(x.numel() for x in inputs)).T


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    **switches: Any,
) -> bool:
    """Whether the gradients of `func(*inputs)` agree with central differences. Use float64.

    >>> gradcheck(lz.sin, lz.ones(3, dtype=lz.float64, requires_grad=True))
    True
    """
    if switches.keys() - _UNUSED:
        raise TypeError(f"gradcheck: unknown arguments {sorted(switches.keys() - _UNUSED)}.")
    args = (inputs,) if isinstance(inputs, Tensor) else tuple(inputs)
    tracked = _tracked(args)
    if not tracked:
        raise ValueError("gradcheck: needs an input that requires a gradient.")
    if any(x.dtype is not dtypes.float64 for x in tracked):
        warnings.warn("gradcheck: an input is not float64, so this may well fail.", stacklevel=2)
    run, start = enable_grad(lambda: _floats(func(*args))), 0
    analytic = _by_autograd(run(), tracked)
    for i, x in enumerate(tracked):
        ours, start = analytic[start : start + x.numel()], start + x.numel()
        numeric = _by_differences(lambda: _flat(run()), x, eps).reshape(ours.shape)
        wrong = np.argwhere(~np.isclose(ours, numeric, rtol, atol))
        if len(wrong) and raise_exception:
            row, column = wrong[0]
            raise GradcheckError(
                f"gradcheck: for element {row} of input {i} and element {column} of the outputs,"
                f" the gradient is {ours[row, column]}; differences give {numeric[row, column]}."
            )
        if len(wrong):
            return False
    return True


def gradgradcheck(
    func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, **options: Any
) -> bool:
    """`gradcheck` of the gradient of `func`, for its inputs and for `grad_outputs`."""
    args = (inputs,) if isinstance(inputs, Tensor) else tuple(inputs)
    if grad_outputs is None:
        outputs = _tracked([enable_grad(func)(*args)])
        grad_outputs = [randn_like(y, requires_grad=True) for y in outputs]

    def gradient(*given: Any) -> tuple[Tensor, ...]:
        point, seeds = given[: len(args)], given[len(args) :]
        outputs = _tracked([func(*point)])
        return grad(outputs, _tracked(point), seeds, create_graph=True, materialize_grads=True)

    return gradcheck(gradient, (*args, *leaves(grad_outputs)), **options)
