"""Host calls: NumPy functions, such as LAPACK's, that run between two parts of a program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lazulite.core.errors import CheckFailed
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives.base import Array, Primitive

if TYPE_CHECKING:
    from lazulite.core.tensors.tensor import Tensor


class HostCall(Primitive):
    """`function(*arrays, **dict(settings))`, which gives an array for each of `specs`."""

    function: Callable[..., Any]
    specs: tuple[Spec, ...]
    settings: tuple[tuple[str, Any], ...]

    checks = opaque = True

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.function.__name__.lstrip("_")

    def infer(self, *operands: Spec) -> Any:
        return self.specs

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        try:
            results = self.function(*operands, **dict(self.settings))
        except (ArithmeticError, RuntimeError, ValueError) as error:
            raise CheckFailed(error) from None
        return results if isinstance(results, tuple | list) else (results,)

    def batched(self, size: int, mapped: Sequence[bool]) -> Primitive:
        """A function whose `takes_stacks` is true gets the whole batch. Others are looped over."""
        specs = tuple(Spec((size, *spec.shape), spec.dtype) for spec in self.specs)
        if getattr(self.function, "takes_stacks", False):
            return HostCall(self.function, specs, self.settings)
        return HostCall(_each, specs, (("function", self.function), ("settings", self.settings)))

    def gradient(self, *args: Any) -> Any:
        raise NotImplementedError(f"{self.name}: it has no gradient.")


def _each(*stacks: Array, function: Any, settings: Any) -> list[Array]:
    results = [HostCall(function, (), settings).evaluate(*x) for x in zip(*stacks, strict=True)]
    return list(map(np.stack, zip(*results, strict=True)))


def host_call(
    function: Callable[..., Any], specs: Sequence[Spec], *operands: Any, **settings: Any
) -> tuple[Tensor, ...]:
    """Record a pure function of NumPy arrays, which must not write to them.

    Use it in a composite, and give that a gradient. What it raises reaches the user at the flush.
    """
    results: Any = HostCall(function, tuple(specs), tuple(settings.items()))(*operands)
    return tuple(results)
