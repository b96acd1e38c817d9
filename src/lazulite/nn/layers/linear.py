"""Dense layers."""

from __future__ import annotations

import math
from typing import Any

from lazulite.core.tensors.tensor import Tensor
from lazulite.nn import init
from lazulite.nn.functional.dense import bilinear, check_features, linear
from lazulite.nn.layers.affine import Activation, Affine, inferred, sizes
from lazulite.nn.module import Module
from lazulite.nn.parameter import Parameter, UnshapedError
from lazulite.nn.printing import arguments
from lazulite.ops.creation import zeros

__all__ = ["Bilinear", "Linear"]


class Linear(Affine):
    """y = activation(x @ weight.T + bias), from (..., in_features) to (..., out_features).

    `nn.Linear(784, 10)` gives both sizes; `nn.Linear(10)` takes the first from its first input.
    """

    def __init__(
        self,
        in_features: int | None = None,
        out_features: int | None = None,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        activation: Activation | None = None,
    ) -> None:
        inputs, self.out_features = sizes(type(self).__name__, in_features, out_features)
        super().__init__(inputs, self.out_features, (), bias, activation, device, dtype)

    @inferred
    def in_features(self) -> int | None:
        """The input's number of features, or None until the first input shows it."""
        return self._inputs()

    def forward(self, input: Tensor) -> Tensor:
        try:
            y = linear(input, self.weight, self.bias)
        except UnshapedError:
            self._draw(check_features(input))
            y = linear(input, self.weight, self.bias)
        return y if self.activation is None else self._activated(y)

    def extra_repr(self) -> str:
        known = [size for size in (self.in_features, self.out_features) if size is not None]
        return arguments(*known, **self._options())


class Bilinear(Module):
    """`F.bilinear`, with a weight (out_features, in1_features, in2_features)."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.out_features, self.in1_features, self.in2_features = shape = (
            out_features,
            in1_features,
            in2_features,
        )
        self.weight = Parameter(zeros(shape, dtype=dtype, device=device))
        self.bias = Parameter(zeros(out_features, dtype=dtype, device=device)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias from ±1 / sqrt(in1_features)."""
        bound = 1 / math.sqrt(self.in1_features or 1)
        for param in self.parameters(recurse=False):
            init.uniform_(param, -bound, bound)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return bilinear(input1, input2, self.weight, self.bias)
