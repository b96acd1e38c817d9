"""Names at the top of `torch` that `lazulite` has no use for, or gives another meaning."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

import lazulite as lz
from lazulite.ops.creation import adopted

as_tensor = adopted
spmm = lz.mm  # which PyTorch's also is, for dense matrices


class _AnyTensor(type):
    def __instancecheck__(cls, other: Any) -> bool:
        return isinstance(other, lz.Tensor)


class Variable(metaclass=_AnyTensor):
    """The old wrapper for a tensor with history. It gives a new leaf in the same memory."""

    def __new__(cls, data: lz.Tensor, requires_grad: bool = False, volatile: bool = False) -> Any:
        return data.detach().requires_grad_(requires_grad)


def range(start: float, end: float, step: float = 1, *, dtype: Any = None, **options: Any) -> Any:
    """The old `arange`, which includes its end and gives floats."""
    count = lz.arange(int((end - start) / step + 1), **options)
    return (start + step * count.double()).to(dtype or lz.get_default_dtype())


def frombuffer(buffer: Any, *, dtype: lz.dtype, count: int = -1, offset: int = 0) -> lz.Tensor:
    """A vector in the memory of an object such as a `bytearray`."""
    return adopted(np.frombuffer(buffer, dtype.numpy, count, offset))


def typename(obj: Any) -> str:
    """A tensor's `type()`, or else the name of an object's class."""
    return str(obj.type()) if isinstance(obj, lz.Tensor) else type(obj).__qualname__


def seed() -> int:
    """Seed the default generator unpredictably."""
    return lz.default_generator.seed()


@contextmanager
def fork_rng(devices: Any = None, enabled: bool = True, **options: Any) -> Iterator[None]:
    """Give the default generator its state back after this block."""
    state = lz.get_rng_state()
    try:
        yield
    finally:
        if enabled:
            lz.set_rng_state(state)


def set_anomaly_enabled(mode: bool) -> None:
    """`autograd.set_detect_anomaly`."""
    lz.autograd.set_detect_anomaly(mode)


def cond(pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()) -> Any:
    """`if`, as a function."""
    return (true_fn if pred else false_fn)(*operands)
