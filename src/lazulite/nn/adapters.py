"""Low-rank adapters (LoRA): a small trainable update beside a frozen layer's weight."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from numbers import Integral, Real
from typing import Any, TypeVar

from lazulite.core.recording.grad_mode import no_grad
from lazulite.core.tensors.tensor import Tensor, sync
from lazulite.nn import functional as F
from lazulite.nn.layers.convolution import Conv2d
from lazulite.nn.layers.linear import Linear
from lazulite.nn.module import Module
from lazulite.nn.parameter import Parameter, Unshaped, UnshapedError
from lazulite.ops.creation import empty, zeros

Model = TypeVar("Model", bound=Module)


class Adapter(Module):
    """Adds `scale * B(A(dropout(x)))` to the output of the layer that holds it as `lora`.

    The layer keeps its class, its parameters' names and its place in the model.
    """

    def __init__(self, layer: Any, a: Tensor, b: Tensor, scale: float, dropout: float) -> None:
        super().__init__()
        self.A, self.B, self.scale, self.dropout = Parameter(a), Parameter(b), scale, dropout
        self.training = layer.training
        self._window = None
        if isinstance(layer, Conv2d):
            self._window = (layer.stride, layer.padding, layer.dilation)
        # The update belongs before the layer's activation, so the adapter takes that over.
        self.activation = vars(layer).get("activation")
        if self.activation is not None:
            layer.activation = None
        self._hook = layer.register_forward_hook(_adapt, prepend=True, with_kwargs=True)
        layer.lora = self

    def forward(self, x: Tensor, output: Tensor) -> Tensor:
        if self.training and self.dropout:
            x = F.dropout(x, self.dropout)
        if self._window:
            update = F.conv2d(F.conv2d(x, self.A, None, *self._window) * self.scale, self.B)
        else:
            update = F.linear(F.linear(x, self.A) * self.scale, self.B)
        return output + update if self.activation is None else self.activation(output + update)

    def merged(self, layer: Any) -> Tensor:
        """The weight with which the layer alone would give the same output."""
        with no_grad():
            update = self.scale * self.B.flatten(1) @ self.A.flatten(1)
            update = update.T if is_transposed(layer) else update
            weight = layer.weight + update.reshape(layer.weight.shape)
        sync(weight)
        return weight

    def detach_from(self, layer: Any) -> None:
        self._hook.remove()
        if self.activation is not None:
            layer.activation = self.activation
        del layer.lora

    def extra_repr(self) -> str:
        return f"rank={len(self.A)}, scale={self.scale:g}, dropout={self.dropout:g}"


def _adapt(layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any], output: Tensor) -> Tensor:
    return layer.lora(*args, *kwargs.values(), output)


def is_transposed(layer: Module) -> bool:
    """Whether this is a dense layer with a weight (inputs, outputs), as GPT-2 has."""
    return getattr(layer, "fan_in_fan_out", False)


def is_adaptable(layer: Module) -> bool:
    if isinstance(layer, Conv2d):
        return layer.groups == 1 and layer.padding_mode == "zeros"
    return isinstance(layer, Linear) or is_transposed(layer)


def shapes_for(path: str, layer: Any, rank: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shapes of A and of B."""
    if isinstance(layer.weight, Unshaped):
        raise UnshapedError(f"lora: {path} has no weight yet.\n  fix: call the model once.")
    shape = tuple(layer.weight.shape)
    outputs, inputs, *kernel = shape[::-1] if is_transposed(layer) else shape
    return (rank, inputs, *kernel), (outputs, rank, *[1] * len(kernel))


def adapted(model: Module) -> dict[str, Any]:
    """The layers that have an adapter, by path."""
    return {p: m for p, m in model.named_modules() if isinstance(vars(m).get("lora"), Adapter)}


def check_unadapted(model: Module) -> None:
    if adapted(model):
        raise ValueError(
            "lora: the model has adapters already.\n  fix: merge or remove them first."
        )


def add(
    model: Model,
    rank: int = 8,
    *,
    alpha: float | None = None,
    dropout: float = 0.0,
    targets: str | Sequence[str] | None = None,
    train: str | Sequence[str] | None = None,
) -> Model:
    """Freeze a model in place, and give its layers trainable adapters, which start at zero.

    Each adds `alpha / rank * B(A(x))` to its layer's output; `alpha` is `rank` by default.
    `targets` names the layers by the ends of their paths, as in `["q_proj", "v_proj"]`. By default
    they are all the dense and 2-D convolution layers, except a language model's `lm_head`.
    `train` names modules to train whole instead, which by default are a text classifier's head.

    >>> model = lz.lora.add(nn.Sequential(nn.Linear(100, 50), nn.ReLU()), rank=2)
    >>> sum(p.numel() for p in model.parameters() if p.requires_grad)
    300
    """
    if not isinstance(rank, Integral) or rank < 1:
        raise ValueError(f"lora: rank is a whole number from 1 up, not {rank!r}.")
    alpha = rank if alpha is None else alpha
    if not isinstance(alpha, Real) or not 0 < alpha < math.inf:
        raise ValueError(f"lora: alpha is a positive number, not {alpha!r}.")
    if not isinstance(dropout, Real) or not 0 <= dropout < 1:
        raise ValueError(f"lora: dropout is from 0 up to 1, not {dropout!r}.")
    check_unadapted(model)

    whole = _named(model, getattr(model, "head_modules", ()) if train is None else train).values()
    if targets is None:
        left = {id(m) for module in whole for m in module.modules()}
        found = {p: m for p, m in model.named_modules() if is_adaptable(m) and id(m) not in left}
        found.pop("lm_head", None)
    else:
        found = _named(model, targets)
    if not found:
        raise ValueError("lora: the model has no dense or 2-D convolution layer to adapt.")
    for path, layer in found.items():
        if not is_adaptable(layer):
            raise ValueError(
                f"lora: {path} is a {type(layer).__name__}, but adapters are for dense layers, and"
                " for 2-D convolutions with one group and zero padding."
            )
    shapes = {path: shapes_for(path, layer, rank) for path, layer in found.items()}

    model.requires_grad_(False).zero_grad()
    for module in whole:
        module.requires_grad_(True)
    for path, layer in found.items():
        (first, second), like = shapes[path], layer.weight
        bound = 1 / math.sqrt(math.prod(first[1:]))
        a = empty(first, dtype=like.dtype, device=like.device).uniform_(-bound, bound)
        b = zeros(second, dtype=like.dtype, device=like.device)
        sync(a, b)
        Adapter(layer, a, b, alpha / rank, float(dropout))
    return model


def _named(model: Module, names: str | Sequence[str]) -> dict[str, Any]:
    """The modules whose paths end in one of these names."""
    found: dict[str, Module] = {}
    for name in [names] if isinstance(names, str) else names:
        matches = {p: m for p, m in model.named_modules() if f".{p}".endswith(f".{name}")}
        if not matches:
            raise ValueError(f"lora: no module's path ends in {name!r}. See model.named_modules().")
        found |= matches
    return found


def merge(model: Model) -> Model:
    """Add the adapters into their layers' weights, and remove them, so that they cost no time.

    A quantised layer that had an adapter gets float weights. The model stays frozen.
    """
    for layer in expected(model).values():
        # A new parameter, since the old one may be tied to a layer that has no adapter.
        layer.weight = Parameter(layer.lora.merged(layer), layer.weight.requires_grad)
        layer.lora.detach_from(layer)
    return model


def remove(model: Model) -> Model:
    """Take the adapters off without merging them. The model stays frozen."""
    for layer in expected(model).values():
        layer.lora.detach_from(layer)
    return model


def expected(model: Module) -> dict[str, Any]:
    """`adapted`, for a model that must have some."""
    if found := adapted(model):
        return found
    raise ValueError("lora: the model has no adapters.\n  fix: call lz.lora.add or lz.lora.load.")


def merged_parameters(model: Module) -> Iterator[tuple[str, Tensor]]:
    """The `named_parameters` that `merge` would leave, without changing the model."""
    layers, seen = adapted(model), set()
    for path, module in model.named_modules():
        if isinstance(module, Adapter):
            continue
        for name, param in module.named_parameters(path, recurse=False):
            if (layer := layers.get(path)) is not None and param is layer.weight:
                yield name, layer.lora.merged(layer)
            elif id(param) not in seen:
                seen.add(id(param))
                yield name, param.detach()
