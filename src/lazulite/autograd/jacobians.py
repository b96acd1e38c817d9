"""Jacobians, and their products with vectors, as transforms of functions."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from lazulite.autograd.vectorizing import vmap
from lazulite.core.errors import ShapeError
from lazulite.core.recording.grad_mode import is_grad_enabled
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.creation import eye, zeros_like
from lazulite.ops.gradients import Differentiated
from lazulite.ops.trees import leaves, mapped, refilled, spread_over

Argnums = int | Sequence[int]


def traced_call(name: str, func: Any, args: Any, argnums: Argnums, has_aux: bool) -> Differentiated:
    call = Differentiated(name, func, args, argnums, has_aux)
    outputs = leaves(call.outputs)
    if not outputs or not all(isinstance(y, Tensor) for y in outputs):
        raise TypeError(f"{name}: the function must return tensors, or nests of them.")
    return call


def vectors_for(name: str, vectors: Any, tree: Any) -> list[Tensor]:
    """A vector for each tensor of a nest, checked against its shape and given its type."""
    found, tensors = spread_over(f"{name}: the vectors", vectors, tree), leaves(tree)
    for v, x in zip(found, tensors, strict=True):
        if not isinstance(v, Tensor) or v.shape != x.shape:
            got = f"shape {tuple(v.shape)}" if isinstance(v, Tensor) else type(v).__name__
            raise ShapeError(f"{name}: needs a vector of shape {tuple(x.shape)}, not {got}.")
    return [v.to(x.dtype) for v, x in zip(found, tensors, strict=True)]


def _pull(call: Differentiated, seeds: list[Tensor], create: bool) -> Any:
    return call.as_inputs(call.pulled_back(seeds, True, create))


def pushforward(call: Differentiated) -> Callable[[list[Tensor], bool], list[Any]]:
    """From tangents of the inputs to those of the outputs, or None for those that they miss.

    The backward pass is linear in its seeds, and its own backward pass is its transpose. Nothing
    uses the values of the first pass, so they are never computed.
    """
    outputs = leaves(call.outputs)
    seeds = [zeros_like(y) for y in outputs if y.requires_grad]

    def pull(*given: Tensor) -> list[Any]:
        stream = iter(given)
        return call.pulled_back(
            [next(stream) if y.requires_grad else None for y in outputs], True, True
        )

    transposed = Differentiated("jvp", pull, seeds, range(len(seeds)))

    def push(tangents: list[Tensor], create: bool) -> list[Any]:
        used = [t for t, g in zip(tangents, transposed.outputs, strict=True) if g is not None]
        found = iter(transposed.pulled_back(used, True, create))
        return [next(found) if y.requires_grad else None for y in outputs]

    return push


def or_zeros(tree: Any, found: Sequence[Tensor | None]) -> Any:
    pairs = zip(leaves(tree), found, strict=True)
    return refilled(tree, (zeros_like(x) if y is None else y for x, y in pairs))


def _with_aux(call: Differentiated, has_aux: bool, *results: Any) -> Any:
    results += (call.handed_out(call.aux),) * has_aux
    return results if len(results) > 1 else results[0]


def vjp(func: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and a function from its cotangents to a gradient for each of `primals`.

    >>> _, pull = vjp(lz.square, lz.tensor([1.0, 2.0]))
    >>> pull(lz.ones(2))
    (tensor([2., 4.]),)
    """
    call = traced_call("vjp", func, primals, range(len(primals)), has_aux)

    def pull(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        seeds = vectors_for("vjp", cotangents, call.outputs)
        wanted = is_grad_enabled() and (
            call.is_wanted(call.outputs) or any(seed.requires_grad for seed in seeds)
        )
        return _pull(call, seeds, wanted and create_graph is not False)

    results: tuple[Any, ...] = _with_aux(call, has_aux, call.handed_out(call.outputs), pull)
    return results


def jvp(
    func: Callable[..., Any],
    primals: tuple[Any, ...],
    tangents: tuple[Any, ...],
    *,
    strict: bool = False,
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """`func(*primals)`, and how fast it changes as `primals` move along `tangents`.

    >>> jvp(lz.square, (lz.tensor(3.0),), (lz.tensor(1.0),))
    (tensor(9.), tensor(6.))
    """
    if not isinstance(primals, tuple) or not isinstance(tangents, tuple):
        raise TypeError("jvp: primals and tangents are tuples, with an item for each argument.")
    call = traced_call("jvp", func, primals, range(len(primals)), has_aux)
    vectors = vectors_for("jvp", tangents, call.inputs)
    found = pushforward(call)(vectors, call.is_wanted(call.outputs, vectors))
    if strict and any(t is None for t in found):
        raise RuntimeError("jvp: an output does not depend on the inputs, and `strict` is set.")
    results: tuple[Any, ...] = _with_aux(
        call, has_aux, call.handed_out(call.outputs), or_zeros(call.outputs, found)
    )
    return results


def _ends(tensors: list[Tensor]) -> list[tuple[int, int]]:
    return list(itertools.pairwise(itertools.accumulate((x.numel() for x in tensors), initial=0)))


def basis(tensors: list[Tensor]) -> list[Tensor]:
    """For each element of any of these, a set of tensors that are 1 there and 0 elsewhere."""
    ends = _ends(tensors)
    identity = eye(ends[-1][1], device=tensors[0].device)
    return [
        identity[:, start:stop].reshape(len(identity), *x.shape).to(x.dtype)
        for x, (start, stop) in zip(tensors, ends, strict=True)
    ]


def by_output(call: Differentiated, rows: Any) -> Any:
    """The Jacobian's blocks, nested by output and then by input, from its rows for each input."""

    def block(y: Tensor, start: int, stop: int) -> Any:
        return mapped(lambda g: g[start:stop].reshape((*y.shape, *g.shape[1:])), rows)

    outputs = leaves(call.outputs)
    return refilled(
        call.outputs, (block(y, *at) for y, at in zip(outputs, _ends(outputs), strict=True))
    )


def jacrev(
    func: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    has_aux: bool = False,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """A function that returns the Jacobian of `func`, from a batch of backward passes.

    Each block has an output's shape followed by an input's.

    >>> jacrev(lz.square)(lz.tensor([1.0, 2.0])).tolist()
    [[2.0, 0.0], [0.0, 4.0]]
    """

    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        call = traced_call("jacrev", functools.partial(func, **kwargs), args, argnums, has_aux)
        create = call.is_wanted(call.outputs)
        pull = vmap(lambda seeds: _pull(call, seeds, create), chunk_size=chunk_size)
        return _with_aux(call, has_aux, by_output(call, pull(basis(leaves(call.outputs)))))

    return jacobian


def jacfwd(
    func: Callable[..., Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    randomness: str = "error",
) -> Callable[..., Any]:
    """`jacrev`, from a batch of `jvp`s: less work if there are fewer inputs than outputs.

    The function runs once, so every column sees the same random numbers.
    """
    if randomness == "different":
        raise ValueError('jacfwd: lazulite lacks randomness="different".')

    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        call = traced_call("jacfwd", functools.partial(func, **kwargs), args, argnums, has_aux)
        inputs, create, push = leaves(call.inputs), call.is_wanted(call.outputs), pushforward(call)
        columns = vmap(lambda ts: or_zeros(call.outputs, push(ts, create)), out_dims=-1)(
            basis(inputs)
        )

        def blocks(all_columns: Tensor) -> Any:
            parts = (
                all_columns[..., start:stop].reshape((*all_columns.shape[:-1], *x.shape))
                for x, (start, stop) in zip(inputs, _ends(inputs), strict=True)
            )
            return refilled(call.inputs, parts)

        return _with_aux(call, has_aux, mapped(blocks, columns))

    return jacobian


def hessian(func: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """A function that returns the second derivatives of `func`."""
    return jacrev(jacrev(func, argnums), argnums)
