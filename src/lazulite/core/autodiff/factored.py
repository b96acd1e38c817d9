"""Gradients that are kept as the factors of a matrix product, until someone looks at them.

A large weight's gradient is the product of two small arrays. An optimizer's kernel can compute it
in registers as it updates the weight, and then it never has to make the trip to memory.
"""

from __future__ import annotations

from typing import Any

from lazulite.core.devices import CPU
from lazulite.core.ir.graph import Call
from lazulite.core.ir.primitives import Contract
from lazulite.core.recording.tape import record_values
from lazulite.core.recording.values import Failed, Value
from lazulite.core.tensors.tensor import Alias, Tensor, make_blank

FACTORED_BYTES = 256 << 10  # a smaller gradient stays in the cache
MOST_FACTORS = 1.5  # times the gradient's size


def is_product(call: Call) -> bool:
    """Whether a call gives one gradient, by multiplying operands that are small beside it."""
    if Contract not in call.primitives or any(k.opaque or k.checks for k in call.primitives):
        return False
    return sum(x.size for x in call.inputs) <= MOST_FACTORS * sum(x.size for x in call.outputs)


class Factored(Alias):
    """Where a tensor's value comes from, while it has none: a call, and its operands."""

    __slots__ = ("call", "factors")
    device = CPU  # elsewhere a library computes the product, and has to store it anyway

    def __init__(self, call: Call, factors: list[Any]) -> None:
        self.call = call
        self.factors = factors

    def tensor(self) -> Tensor:
        x = object.__new__(Tensor)
        make_blank(x)
        x._spec, x._alias = self.call.outputs[0], self
        return x

    def peek(self, x: Tensor) -> Value:
        """Record the product. Unless the caller keeps it, no flush will store it."""
        return record_values(self.call, self.factors)[0]

    def current(self, x: Tensor) -> Value:
        """Make `x` an ordinary tensor."""
        value = self.peek(x)
        if x._alias is self:  # unless another thread has been here
            x._value, x._alias = value, None
        return x._current()

    def has_failed(self) -> bool:
        return any(isinstance(x, Value) and isinstance(x.buffer, Failed) for x in self.factors)
