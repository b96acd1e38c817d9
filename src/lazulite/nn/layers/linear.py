"""The dense layer."""

from __future__ import annotations

from typing import Any

from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.functional.dense import check_features, linear
from lazulite.nn.layers.affine import Activation, Affine, inferred, sizes
from lazulite.nn.parameter import UnshapedError
from lazulite.nn.printing import arguments

__all__ = ["Linear"]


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
