"""Jacobians, Hessians and their products at a point. `lazulite.func` has them as transforms.

Inputs and outputs are tensors, or tuples of them. Results have history only with `create_graph`.
With `strict`, a result that is zero because it does not depend on an input raises.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lazulite.autograd import jacobians
from lazulite.autograd.jacobians import basis, by_output, or_zeros, traced_call, vectors_for
from lazulite.autograd.vectorizing import vmap
from lazulite.core.errors import ShapeError
from lazulite.core.recording.grad_mode import in_grad_mode
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.creation import ones_like
from lazulite.ops.gradients import Differentiated
from lazulite.ops.joining import stack
from lazulite.ops.trees import leaves, mapped, refilled

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Function = Callable[..., Any]


def _called(name: str, func: Function, inputs: Any, create_graph: bool) -> Differentiated:
    alone = isinstance(inputs, Tensor)
    args, argnums = ((inputs,), 0) if alone else (inputs, range(len(inputs)))
    return in_grad_mode(create_graph, traced_call, name, func, args, argnums, False)


def _checked(call: Differentiated, found: list[Any], strict: bool) -> list[Any]:
    if strict and any(x is None for x in found):
        raise RuntimeError(
            f"{call.name}: an output does not depend on an input, and `strict` is set."
        )
    return found


def _vectors(name: str, v: Any, tree: Any) -> list[Tensor]:
    tensors = leaves(tree)
    if v is not None:
        return vectors_for(name, leaves(v), tensors)
    if len(tensors) != 1 or tensors[0].numel() != 1:
        raise ShapeError(f"{name}: needs `v`, unless that would have a single element.")
    return [ones_like(tensors[0])]


def _kept(tree: Any, create_graph: bool) -> Any:
    return tree if create_graph else mapped(Tensor.detach, tree)


def vjp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The outputs, and `v` times their Jacobian."""
    call = _called("vjp", func, inputs, create_graph)
    found = call.pulled_back(_vectors("vjp", v, call.outputs), True, create_graph)
    return _kept(call.outputs, create_graph), call.as_inputs(_checked(call, found, strict))


def jvp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The outputs, and their Jacobian times `v`."""
    call = _called("jvp", func, inputs, create_graph)
    found = jacobians.pushforward(call)(_vectors("jvp", v, call.inputs), create_graph)
    return _kept(call.outputs, create_graph), or_zeros(call.outputs, _checked(call, found, strict))


def jacobian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """The Jacobian: a backward pass for each output element, all in one batch if `vectorize`."""
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ValueError(f"jacobian: there is no strategy {strategy!r}.")
    if strategy == "forward-mode":
        alone = isinstance(inputs, Tensor)
        columns = jacobians.jacfwd(func, 0 if alone else range(len(inputs)))
        return in_grad_mode(create_graph, columns, *((inputs,) if alone else inputs))
    call = _called("jacobian", func, inputs, create_graph)

    def row(seeds: list[Tensor]) -> Any:
        return call.as_inputs(_checked(call, call.pulled_back(seeds, True, create_graph), strict))

    def blocks() -> Any:
        units = basis(leaves(call.outputs))
        if vectorize or not len(units[0]):
            return by_output(call, vmap(row)(units))
        rows = [leaves(row(list(seeds))) for seeds in zip(*units, strict=True)]
        return by_output(call, refilled(call.inputs, map(stack, zip(*rows, strict=True))))

    return in_grad_mode(create_graph, blocks)


def _gradient(func: Function, inputs: Any, strict: bool, values: list[Any]) -> Function:
    """The function that gives a scalar function's gradient. It adds the scalar to `values`."""

    def gradient(*args: Tensor) -> Any:
        value, found = vjp(
            func, args[0] if isinstance(inputs, Tensor) else args, None, True, strict
        )
        values.append(value)
        return found

    return gradient


def hessian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The second derivatives of a scalar function."""
    gradient = _gradient(func, inputs, strict, [])
    return jacobian(gradient, inputs, create_graph, strict, vectorize, outer_jacobian_strategy)


def vhp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """A scalar function's value, and `v` times its Hessian."""
    values: list[Tensor] = []
    product = vjp(_gradient(func, inputs, strict, values), inputs, v, create_graph, strict)[1]
    return _kept(values[0], create_graph), product


def hvp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """A scalar function's value, and its Hessian times `v`."""
    values: list[Tensor] = []
    product = jvp(_gradient(func, inputs, strict, values), inputs, v, create_graph, strict)[1]
    return _kept(values[0], create_graph), product
