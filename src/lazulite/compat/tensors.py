"""Names at the top of `torch` that `lazulite` has no use for, or gives another meaning."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import lazulite as lz
from lazulite.ops.creation import adopted

as_tensor = adopted


class _AnyTensor(type):
    def __instancecheck__(cls, other: Any) -> bool:
        return isinstance(other, lz.Tensor)


class Variable(metaclass=_AnyTensor):
    """The old wrapper for a tensor with history. It gives a new leaf in the same memory."""

    def __new__(cls, data: lz.Tensor, requires_grad: bool = False, volatile: bool = False) -> Any:
        return data.detach().requires_grad_(requires_grad)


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


def array_wrap(x: lz.Tensor, array: Any, context: Any = None, scalar: bool = False) -> lz.Tensor:
    """What NumPy's elementwise functions make of their result, if they were given a tensor."""
    return lz.from_numpy(array.astype("uint8") if array.dtype == bool else array)
