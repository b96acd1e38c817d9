"""What distributions share: broadcasting their parameters, and converting probabilities."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lazulite.core.recording.grad_mode import in_grad_mode
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.creation import as_tensor, full
from lazulite.ops.elementwise import where
from lazulite.ops.limits import finfo, get_default_dtype
from lazulite.ops.promotion import common_shape
from lazulite.ops.random import randn

__all__ = ["broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits"]


class lazy_property:
    """A property that is computed once, with history even if it is first read under `no_grad`."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function
        self.__doc__ = function.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        value = vars(instance)[self.function.__name__] = in_grad_mode(True, self.function, instance)
        return value


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    """Tensors of one shape. A number takes the type and device of the first tensor."""
    first = next((x for x in values if isinstance(x, Tensor)), None)
    floats = first is not None and first.dtype.is_floating_point
    dtype = first.dtype if first is not None and floats else get_default_dtype()
    device = None if first is None else first.device
    tensors = [
        full((), x, dtype=dtype, device=device)
        if isinstance(x, (int, float))
        else x
        if isinstance(x, Tensor)
        else as_tensor(x, dtype, device)
        for x in values
    ]
    shapes = {x.shape for x in tensors}
    if len(shapes) < 2:
        return tuple(tensors)
    shape = common_shape("the parameters", shapes)
    return tuple(x if x.shape == shape else x.expand(shape) for x in tensors)


def clamp_probs(probs: Tensor) -> Tensor:
    """Probabilities kept a rounding error away from 0 and 1."""
    eps = finfo(probs.dtype).eps
    return where(probs < eps, eps, where(probs > 1 - eps, 1 - eps, probs))


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """Finite log odds if `is_binary`, and else finite log probabilities."""
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """`sigmoid` if `is_binary`, and else `softmax` over the last dimension."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def softplus(x: Tensor) -> Tensor:
    return x.logaddexp(0)


def _sum_rightmost(value: Any, dim: int) -> Any:
    """The sum over the last `dim` dimensions. Libraries import PyTorch's by this name."""
    return value.sum(tuple(range(-dim, 0))) if dim else value


def _standard_normal(shape: Any, dtype: Any, device: Any) -> Tensor:
    """Scripts import PyTorch's by this name."""
    return randn(shape, dtype=dtype, device=device)


sum_rightmost = _sum_rightmost
