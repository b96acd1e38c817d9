"""A batch of images as one image, with torchvision's arguments and results."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from PIL import Image

from lazulite.core.errors import ShapeError
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.creation import tensor as tensor_of
from lazulite.report.images import Array, tiled


def make_grid(
    tensor: Any,
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: Sequence[float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """(N, channels, height, width) images, or a list of images, as one with `nrow` to a row.

    Grey images get three channels. `normalize` maps `value_range` to the range from 0 to 1; by
    default that is the range of the whole batch, or with `scale_each` that of each image.
    """
    images = np.array([np.asarray(x) for x in tensor] if isinstance(tensor, list) else tensor)
    if not 2 <= images.ndim <= 4 or not images.size:
        raise ShapeError(f"make_grid: expected (N, channels, height, width), not {images.shape}.")
    images = images.reshape((1,) * (4 - images.ndim) + images.shape)
    if images.shape[1] == 1:
        images = images.repeat(3, 1)
    if normalize:
        images = _normalized(images, value_range, scale_each)
    grid = images[0]
    if len(images) > 1:
        grid = tiled(images.transpose(0, 2, 3, 1), nrow, padding, pad_value).transpose(2, 0, 1)
    return tensor_of(grid, device=tensor.device if isinstance(tensor, Tensor) else None)


def _normalized(images: Array, value_range: Sequence[float] | None, scale_each: bool) -> Array:
    images = images.astype(np.promote_types(images.dtype, np.float32))
    axes = (1, 2, 3) if scale_each else None
    low, high = value_range or (images.min(axes, keepdims=True), images.max(axes, keepdims=True))
    return (images.clip(low, high) - low) / np.maximum(high - low, 1e-5).astype(images.dtype)


def save_image(
    tensor: Any, fp: str | os.PathLike[str] | IO[bytes], format: str | None = None, **kwargs: Any
) -> None:
    """Save floats from 0 to 1, or bytes, as an image file. A batch goes through `make_grid`.

    Levels outside the range are clipped: for normalised images, pass `normalize=True`.
    """
    grid = make_grid(tensor, **kwargs).numpy().transpose(1, 2, 0)
    if grid.dtype != np.uint8:
        grid = np.nan_to_num(grid.astype(np.float32) * 255 + 0.5).clip(0, 255).astype(np.uint8)
    Image.fromarray(grid).save(fp, format)
