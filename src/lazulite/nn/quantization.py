"""`lz.quantize`: dense layers and embeddings with weights of 8 or 4 bits."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Literal, TypeVar

from lazulite.core.errors import DeviceError, DTypeError
from lazulite.core.ir import dtypes
from lazulite.core.recording.grad_mode import no_grad
from lazulite.core.tensors.tensor import Tensor, current_value, from_array
from lazulite.core.tensors.writes import assign
from lazulite.nn.layers.attention import MultiheadAttention
from lazulite.nn.layers.embedding import Table
from lazulite.nn.layers.linear import Linear
from lazulite.nn.module import Module
from lazulite.ops.quantized import Quantized, quantized_form, words_shape

Model = TypeVar("Model", bound=Module)

_BITS = {"int8": 8, "int4": 4}
_PROJECTIONS = ("in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight")


def quantize(model: Model, kind: Literal["int8", "int4"]) -> Model:
    """Store the weights of a model's dense layers and embeddings in fewer bits, in place.

    Each block of 32 weights shares a scale, so a weight takes 8.5 or 4.5 bits. An embedding keeps
    8 bits under "int4" too, and so does a dense layer that is tied to one. A quantised weight still
    reads as a float32 tensor. It is frozen, and gradients flow through it to the layer's input.
    A dense layer may also round its input, to 8 bits or more.

        model = lz.quantize(nn.Sequential(nn.Linear(256, 256), nn.ReLU()), "int8")
    """
    if not isinstance(model, Module):
        raise TypeError(f"quantize: expected a module, not {type(model).__name__}.")
    if kind not in _BITS:
        raise ValueError(f"quantize: the kind is 'int8' or 'int4', not {kind!r}.")
    chosen: dict[int, tuple[str, Tensor, int, bool]] = {}
    for name, weight, bits, transposed in _weights(model, _BITS[kind]):
        if id(weight) not in chosen or bits > chosen[id(weight)][2]:
            chosen[id(weight)] = name, weight, bits, transposed
    # Nothing changes until every weight has proved fit.
    results = [(weight, _quantized(name, weight, *how)) for name, weight, *how in chosen.values()]  # type: ignore[arg-type]
    with no_grad():
        for weight, result in results:
            if result is not None:
                assign(weight, result).requires_grad_(False).grad = None
    return model


def _weights(model: Module, bits: int) -> Iterator[tuple[str, Tensor, int, bool]]:
    """Each weight with its name, its bits, and whether it is (inputs, outputs)."""
    for path, module in model.named_modules():
        transposed = bool(getattr(module, "fan_in_fan_out", False))
        is_table = isinstance(module, Table) and module.max_norm is None  # which would write to it
        has_weight = is_table or transposed or isinstance(module, Linear)
        names = _PROJECTIONS if isinstance(module, MultiheadAttention) else ["weight"] * has_weight
        for name, weight in module.named_parameters(recurse=False):
            if name in names:
                yield f"{path}.{name}".lstrip("."), weight, 8 if is_table else bits, transposed


def _quantized(name: str, weight: Tensor, bits: int, transposed: bool) -> Tensor | None:
    """A weight's new value, or None if it would not get smaller."""
    if weight.device.type == "mps":
        raise DeviceError(f"quantize: {name} is on mps, but this needs the CPU or CUDA.")
    if weight.dtype is not dtypes.float32:
        raise DTypeError(
            f"quantize: {name} is {weight.dtype.name}, not float32.\n  fix: call model.float()."
        )
    if weight.ndim != 2 or math.prod(words_shape(weight.shape, bits, transposed)) >= weight.numel():
        return None
    if quantized_form(weight) is not None:
        return weight.detach()
    try:
        matrix = Quantized.of(current_value(weight).stored().read(), bits, transposed)
    except ValueError as error:
        raise ValueError(f"quantize: cannot quantise {name}, because {error}.") from None
    return from_array(matrix, dtypes.float32, weight.device)
