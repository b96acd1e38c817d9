"""Transforms of functions, which compose: batching, gradients, Jacobians and Hessians."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from lazulite.autograd.jacobians import hessian, jacfwd, jacrev, jvp, vjp
from lazulite.autograd.vectorizing import vmap
from lazulite.nn.utils.stateless import functional_call, stack_module_state
from lazulite.ops import gradients
from lazulite.ops.capture.function import capture as capture

__all__ = [
    "functional_call", "grad", "grad_and_value", "hessian", "jacfwd", "jacrev", "jvp",
    "stack_module_state", "vjp", "vmap",
]  # fmt: skip


def grad(
    func: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """`lz.grad`: a function that returns the gradient of a scalar `func`, and then any `aux`."""
    return gradients.grad(func, argnums, has_aux)


def grad_and_value(
    func: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the gradient of `func`, and then its result."""
    both = gradients.value_and_grad(func, argnums, has_aux)

    @functools.wraps(func, updated=())
    def swapped(*args: Any, **kwargs: Any) -> Any:
        return both(*args, **kwargs)[::-1]

    return swapped
