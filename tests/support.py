"""What table-driven tests share: a row, and its checks against NumPy and finite differences."""

from collections.abc import Callable, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lazulite as lz
from lazulite.core.cache import Cache
from lazulite.core.devices import CPU
from lazulite.core.ir.graph import Call
from lazulite.core.record import composite
from lazulite.core.recording.tape import local


class Case(NamedTuple):
    """A function and its NumPy equal. If that is None, the same code runs on arrays."""

    name: str
    op: Callable[..., Any]
    reference: Callable[..., Any] | None
    inputs: Sequence[Any]  # a shape for normal float64 numbers, or an array
    twice: bool = False  # whether to check second derivatives too

    def arrays(self):
        rng = np.random.default_rng(0)
        return [np.array(rng.normal(size=x) if isinstance(x, tuple) else x) for x in self.inputs]

    def expected(self, *arrays):
        return np.asarray((self.reference or self.op)(*(array.copy() for array in arrays)))


def table(cases):
    """Run a test once for each case."""
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def between(low, high, *shape):
    return np.random.default_rng(shape).uniform(low, high, shape)


def finite_differences(function, arrays, step=1e-6):
    """The gradient of a scalar function for each floating-point array; None for the others."""
    slopes = []
    for which, array in enumerate(arrays):
        slope = np.zeros(array.shape) if array.dtype.kind == "f" else None
        for position in np.ndindex(array.shape) if slope is not None else ():
            for sign in (1, -1):
                moved = [x.copy() for x in arrays]
                moved[which][position] += sign * step
                slope[position] += sign * function(*moved) / (2 * step)
        slopes.append(slope)
    return slopes


def assert_same(tensor, expected, rtol=1e-9, atol=1e-12):
    """Compare shapes and types as well as values."""
    assert_allclose(tensor.numpy(), expected, rtol=rtol, atol=atol, strict=True)


def check(case):
    """Check a case's values and gradients, with one flush for all of them."""
    arrays = case.arrays()
    inputs = [lz.tensor(a, requires_grad=a.dtype.kind == "f") for a in arrays]
    out, expected = case.op(*inputs), case.expected(*arrays)
    # Random weights catch errors that cancel in a plain sum.
    weights = np.random.default_rng(1).normal(size=expected.shape)
    differentiable = expected.dtype.kind == "f" and any(x.requires_grad for x in inputs)
    if differentiable:
        out.backward(lz.tensor(weights))
    assert_same(out, expected)
    if differentiable:
        slopes = finite_differences(lambda *xs: (case.expected(*xs) * weights).sum(), arrays)
        for x, slope in zip(inputs, slopes, strict=True):
            if slope is not None:
                assert_same(x.grad, slope, rtol=1e-5, atol=1e-7)
    if case.twice:
        _check_second_order(case, arrays, weights)


def _check_second_order(case, arrays, weights):
    """The derivative of the gradient along a random direction, against a difference of two."""
    every = range(len(arrays))
    first = lz.grad(lambda *xs: (case.op(*xs) ** 2 * weights).sum(), every)
    rng = np.random.default_rng(2)
    directions = [np.array(rng.normal(size=array.shape)) for array in arrays]

    def along(*xs):
        return sum((g * d).sum() for g, d in zip(first(*xs), directions, strict=True))

    def moved(step):
        point = [np.array(a + step * d) for a, d in zip(arrays, directions, strict=True)]
        return [g.numpy() for g in first(*point)]

    for got, up, down in zip(
        lz.grad(along, every)(*arrays), moved(1e-6), moved(-1e-6), strict=True
    ):
        assert_same(got, np.asarray((up - down) / 2e-6), rtol=1e-5, atol=1e-6)


def check_in_composite(case):
    """Check a case as the body of a composite, where numbers and offsets are constants."""
    check(case._replace(op=composite(case.op), reference=case.reference or case.op, twice=False))


@contextmanager
def compiling_for(machine):
    """Plan the CPU's programs for a described machine, and run them on its number of threads."""
    before, threads = CPU.backend.described, lz.get_num_threads()
    CPU.backend.described = machine
    lz.set_num_threads(machine.threads)  # which forgets the programs made so far
    try:
        yield
    finally:
        CPU.backend.described = before
        lz.set_num_threads(threads)


@contextmanager
def as_if_large():
    """Keep even small gradients as their factors, and leave even short programs running."""
    machine = CPU.backend.machine
    eager = replace(machine, costs=machine.costs._replace(detach=0))
    with pytest.MonkeyPatch.context() as patch, compiling_for(eager):
        patch.setattr("lazulite.core.autodiff.factored.FACTORED_BYTES", 0)
        patch.setattr("lazulite.core.autodiff.factored.MOST_FACTORS", 100)
        patch.setattr("lazulite.core.autodiff.backward._passes", Cache(100_000))
        yield


def recorded(function):
    """The names of the operations that a function records."""
    lz.sync()
    function()
    return [entry.op.name for entry in local.tape.calls if isinstance(entry, Call)]
