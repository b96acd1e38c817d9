"""What dense and convolution layers share: a weight, a bias, and an input size that may wait."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from lazulite.core.ir.graph import Shape
from lazulite.core.strictness import Difference
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn import init
from lazulite.nn.module import Module
from lazulite.nn.parameter import Parameter, Pattern, Rule, UnshapedParameter, pattern_of

Activation = Callable[[Tensor], Tensor]


class inferred(property):
    """A size that a layer reads off its weights. Code that swaps those may assign it as well."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, layer: Any, kind: type | None = None) -> Any:
        assigned = layer is not None and self.name in vars(layer)
        return vars(layer)[self.name] if assigned else super().__get__(layer, kind)

    def __set__(self, layer: Any, size: Any) -> None:
        vars(layer)[self.name] = size


class Affine(Module):
    """A layer with a weight (outputs, inputs, *kernel), drawn from ±1 / sqrt(fan_in) by default.

    `forward` just uses the parameters, and calls `_draw` if that raises `UnshapedError`. So the
    calls after the first pay nothing for the inference of sizes.
    """

    weight: Parameter
    bias: Parameter | None
    activation: Activation | None = None

    def __init__(
        self,
        inputs: int | None,
        outputs: int,
        kernel: Shape,
        bias: bool,
        activation: Activation | None,
        device: Any,
        dtype: Any,
    ) -> None:
        super().__init__()
        if isinstance(activation, type) or not (activation is None or callable(activation)):
            raise TypeError(
                f"{type(self).__name__}: activation is a function such as F.relu,"
                f" not {activation!r}."
            )
        self.weight = UnshapedParameter((*self._channels(outputs), *kernel), dtype, device)
        self.bias = UnshapedParameter((outputs,), dtype, device) if bias else None
        if activation is not None:
            Difference.LAYER_ACTIVATION.refuse("apply it after the layer.")
            self.activation = activation
        if inputs is not None:
            self._draw(inputs)

    def _activated(self, y: Tensor) -> Tensor:
        # A subclass that was written for PyTorch may have an `activation` that it applies itself.
        assert self.activation is not None
        return self.activation(y) if Difference.LAYER_ACTIVATION.holds() else y

    def _channels(self, outputs: int) -> Pattern:
        """The first two sizes of the weight, with None for that of the input."""
        return outputs, None

    def _inputs(self) -> int | None:
        return pattern_of(self.weight)[self._channels(0).index(None)]

    def _draw(self, inputs: int) -> None:
        """Shape the parameters that have no shape yet."""
        fresh = isinstance(self.weight, UnshapedParameter)
        for param in (self.weight, self.bias):
            if isinstance(param, UnshapedParameter):
                shape = tuple(inputs if size is None else size for size in param.pattern)
                param.draw(shape, self._default_rule(inputs))
        if fresh and type(self).reset_parameters is not Affine.reset_parameters:
            self.reset_parameters()

    def _default_rule(self, inputs: int) -> Rule:
        fan_in = math.prod(inputs if n is None else n for n in pattern_of(self.weight)[1:])
        bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
        return lambda tensor: init.uniform_(tensor, -bound, bound)

    def reset_parameters(self) -> None:
        """Draw the default weights again, if they have been drawn."""
        inputs = self._inputs()
        for param in (self.weight, self.bias):
            if param is not None and inputs is not None:
                param._redraw(self._default_rule(inputs))

    def _options(self) -> dict[str, Any]:
        options: dict[str, Any] = {} if self.bias is not None else {"bias": False}
        return options if self.activation is None else {**options, "activation": self.activation}

    def _printed(self) -> list[tuple[str, Any]]:
        own = ("weight", "bias", "activation")
        return [part for part in super()._printed() if part[0] not in own]


def sizes(name: str, inputs: Any, outputs: Any) -> tuple[int | None, int]:
    """A layer's input and output sizes, where a single size is that of the output."""
    if outputs is None:
        inputs, outputs = None, inputs
    if outputs is None:
        raise TypeError(f"{name}: needs its output size.")
    return None if inputs is None else whole(name, inputs), whole(name, outputs)


def whole(name: str, size: Any) -> int:
    if isinstance(size, bool) or not hasattr(size, "__index__"):
        raise TypeError(f"{name}: a size is a whole number, not {size!r}.")
    if size < 0:
        raise ValueError(f"{name}: a size cannot be negative, as {size} is.")
    return operator.index(size)
