"""The registry of composites that a back end or an exporter may lower in a way of its own.

It maps an operation itself, not its name, to the standard operator that it computes. CUDA and ONNX
keep their rules under those operators, so neither has to import the composites.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, TypeVar

from lazulite.core.ir.graph import Op

Decorated = TypeVar("Decorated")


class Operator(Enum):
    """Each takes the operands and static arguments of the composite that implements it."""

    LINEAR, MATMUL, CAT, STACK = auto(), auto(), auto(), auto()
    CONVOLUTION_LAYER, CONVOLUTION = auto(), auto()
    CONVOLUTION_INPUT_GRADIENT, CONVOLUTION_WEIGHT_GRADIENT = auto(), auto()
    MAX_POOL, AVG_POOL, BLOCK_MEANS = auto(), auto(), auto()
    BATCH_NORM, LAYER_NORM, SOFTMAX, LOG_SOFTMAX = auto(), auto(), auto(), auto()
    RELU, SIGMOID, GELU, TANH_GELU = auto(), auto(), auto(), auto()
    HARDSWISH, HARDTANH = auto(), auto()
    ATTENTION, ATTENTION_GRADIENT = auto(), auto()
    MAX_POOL_GRADIENT, DROPOUT = auto(), auto()


operator_of: dict[Op, Operator] = {}


def implements(operator: Operator) -> Callable[[Decorated], Decorated]:
    """Register a `Composite`, or a function under `@composite`, as computing an operator."""

    def register(composite: Decorated) -> Decorated:
        op: Any = getattr(composite, "op", composite)
        operator_of[op] = operator
        return composite

    return register
