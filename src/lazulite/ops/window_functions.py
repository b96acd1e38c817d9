"""Windows that taper a signal at both ends, as a spectrogram needs."""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import index
from typing import Any

from lazulite.core.ir import dtypes
from lazulite.core.ir.dtypes import DType
from lazulite.core.ir.primitives import Iota
from lazulite.core.record import Composite, record_on
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.arguments import placed
from lazulite.ops.creation import finished
from lazulite.ops.limits import get_default_dtype
from lazulite.ops.promotion import cast, need_floating
from lazulite.ops.special import i0

__all__ = [
    "bartlett_window", "blackman_window", "hamming_window", "hann_window", "kaiser_window",
]  # fmt: skip


@Composite
def _window(
    *settings: Tensor, curve: Callable[..., Tensor], size: int, periodic: bool, dtype: DType
) -> Tensor:
    need_floating("a window", dtype)
    place = cast(Iota(size)(), dtypes.float64)
    if size == 1:
        return cast(place + 1, dtype)
    return cast(curve(2 * place / (size - (not periodic)) - 1, *settings), dtype)


def _made(
    curve: Callable[..., Tensor],
    length: int,
    periodic: bool,
    *settings: float,
    dtype: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """A window from its `curve` over [-1, 1]. A periodic one leaves out the last point."""
    static = {"curve": curve, "size": index(length), "periodic": periodic}
    static["dtype"] = placed(dtype) or get_default_dtype()
    return finished(record_on(device, _window, tuple(map(float, settings)), static), requires_grad)


def _cosines(t: Tensor, *weights: Tensor) -> Any:
    return sum(weight * (k * math.pi * t).cos() for k, weight in enumerate(weights))


def _triangle(t: Tensor) -> Tensor:
    return 1 - t.abs()


def _kaiser(t: Tensor, beta: Tensor) -> Tensor:
    return i0(beta * (1 - t * t).relu().sqrt()) / i0(beta)


def hann_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A raised cosine that starts at zero. Unless `periodic`, it ends at zero too."""
    return _made(_cosines, window_length, periodic, 0.5, 0.5, **options)


def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Any,
) -> Tensor:
    """alpha - beta * cos(2 pi n / length)."""
    return _made(_cosines, window_length, periodic, alpha, beta, **options)


def blackman_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """Blackman's sum of three cosines."""
    return _made(_cosines, window_length, periodic, 0.42, 0.5, 0.08, **options)


def bartlett_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """A triangle."""
    return _made(_triangle, window_length, periodic, **options)


def kaiser_window(
    window_length: int, periodic: bool = True, beta: float = 12.0, **options: Any
) -> Tensor:
    """Kaiser's window, which a larger `beta` makes narrower."""
    return _made(_kaiser, window_length, periodic, beta, **options)
