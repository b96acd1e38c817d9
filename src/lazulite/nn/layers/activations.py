"""Activation functions, as layers. The functions of the same names describe them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from lazulite.core.tensors.tensor import Tensor
from lazulite.nn import functional as F
from lazulite.nn import init
from lazulite.nn.module import Module
from lazulite.nn.parameter import Parameter
from lazulite.nn.printing import arguments
from lazulite.ops.creation import full

__all__ = [
    "CELU", "ELU", "GELU", "GLU", "SELU", "Hardshrink", "Hardsigmoid", "Hardswish", "Hardtanh",
    "LeakyReLU", "LogSigmoid", "LogSoftmax", "Mish", "PReLU", "RReLU", "ReLU", "ReLU6", "SiLU",
    "Sigmoid", "Softmax", "Softmax2d", "Softmin", "Softplus", "Softshrink", "Softsign", "Tanh",
    "Tanhshrink", "Threshold",
]  # fmt: skip


class Plain(Module):
    """A function with no settings."""

    _function: ClassVar[Callable[..., Tensor]]

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input)


class InPlace(Plain):
    """A function that can write its result into its input."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.inplace)


class Along(Plain):
    """A function along one dimension."""

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.dim)


class Sigmoid(Plain):
    """`F.sigmoid`."""

    _function = F.sigmoid


class Tanh(Plain):
    """`F.tanh`."""

    _function = F.tanh


class LogSigmoid(Plain):
    """`F.logsigmoid`."""

    _function = F.logsigmoid


class Softsign(Plain):
    """`F.softsign`."""

    _function = F.softsign


class Tanhshrink(Plain):
    """`F.tanhshrink`."""

    _function = F.tanhshrink


class ReLU(InPlace):
    """`F.relu`."""

    _function = F.relu


class ReLU6(InPlace):
    """`F.relu6`."""

    _function = F.relu6


class SELU(InPlace):
    """`F.selu`."""

    _function = F.selu


class SiLU(InPlace):
    """`F.silu`."""

    _function = F.silu


class Mish(InPlace):
    """`F.mish`."""

    _function = F.mish


class Hardsigmoid(InPlace):
    """`F.hardsigmoid`."""

    _function = F.hardsigmoid


class Hardswish(InPlace):
    """`F.hardswish`."""

    _function = F.hardswish


class Softmax(Along):
    """`F.softmax`."""

    _function = F.softmax


class LogSoftmax(Along):
    """`F.log_softmax`."""

    _function = F.log_softmax


class Softmin(Along):
    """`F.softmin`."""

    _function = F.softmin


class LeakyReLU(Module):
    """`F.leaky_relu`."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__()
        self.negative_slope = negative_slope
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return F.leaky_relu(input, self.negative_slope, self.inplace)


class ELU(Module):
    """`F.elu`."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.alpha = alpha
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return F.elu(input, self.alpha, self.inplace)


class CELU(Module):
    """`F.celu`."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.alpha = alpha
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return F.celu(input, self.alpha, self.inplace)


class GELU(Module):
    """`F.gelu`."""

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return F.gelu(input, self.approximate)


class Softplus(Module):
    """`F.softplus`."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta = beta
        self.threshold = threshold

    def forward(self, input: Tensor) -> Tensor:
        return F.softplus(input, self.beta, self.threshold)


class Hardtanh(Module):
    """`F.hardtanh`."""

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.min_val = min_val
        self.max_val = max_val
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)


class Threshold(Module):
    """`F.threshold`."""

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__()
        self.threshold = threshold
        self.value = value
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return F.threshold(input, self.threshold, self.value, self.inplace)


class Hardshrink(Module):
    """`F.hardshrink`."""

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def forward(self, input: Tensor) -> Tensor:
        return F.hardshrink(input, self.lambd)


class Softshrink(Module):
    """`F.softshrink`."""

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def forward(self, input: Tensor) -> Tensor:
        return F.softshrink(input, self.lambd)


class GLU(Module):
    """`F.glu`."""

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return F.glu(input, self.dim)


class PReLU(Module):
    """`F.prelu`, with learnt slopes: one, or one for each channel."""

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.num_parameters = num_parameters
        self.init = init
        self.weight = Parameter(full((num_parameters,), float(init), dtype=dtype, device=device))

    def reset_parameters(self) -> None:
        """Set each slope to `init`."""
        init.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)

    def extra_repr(self) -> str:
        return arguments(self.num_parameters)

    def _printed(self) -> list[tuple[str, Any]]:
        return []


class RReLU(Module):
    """`F.rrelu`."""

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        super().__init__()
        self.lower = lower
        self.upper = upper
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return F.rrelu(input, self.lower, self.upper, self.training, self.inplace)


class Softmax2d(Module):
    """Softmax over the channels of (batch, channels, height, width), with or without the batch."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softmax(input, -3)
