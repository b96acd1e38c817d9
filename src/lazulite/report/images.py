"""Tensors and arrays as pixels that can be shown."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lazulite.core.tensors.tensor import Tensor

Array = np.ndarray[Any, Any]


def as_array(x: Any) -> Array:
    return x.numpy() if isinstance(x, Tensor) else np.asarray(x)


def pixels(images: Any, axes: str) -> Array:
    """Images as bytes of shape (N, H, W, 3 or 4). `axes` names theirs, such as "NCHW" or "HW".

    Integers run from 0 to 255, and floats from 0 to 1. Where values leave that range, as those of
    normalised images and feature maps do, it is widened to hold them all.
    """
    x = as_array(images)
    if not {"H", "W"} <= set(axes) <= set("NCHW") or len(set(axes)) < len(axes):
        raise ValueError(f"axes are H and W, and perhaps N and C, once each: not {axes!r}.")
    if x.ndim != len(axes) or x.size == 0:
        raise ValueError(f"expected images with the axes {axes}, but the shape is {x.shape}.")
    absent = "".join(axis for axis in "NC" if axis not in axes)
    x = x.reshape(x.shape + (1,) * len(absent)).transpose(list(map((axes + absent).index, "NHWC")))
    if x.shape[-1] not in (1, 3, 4):
        raise ValueError(
            f"an image has 1, 3 or 4 channels, but as {axes} this has {x.shape[-1]}.\n"
            "  fix: name the axes with dataformats=, or pass feature maps as (N, 1, H, W)."
        )
    white = 255 if x.dtype.kind in "iu" else 1
    x = x.astype(np.float64)
    finite = np.isfinite(x)
    low, high = x.min(initial=0, where=finite), x.max(initial=white, where=finite)
    x = np.nan_to_num((x - low) / (high - low), nan=0, posinf=1, neginf=0)
    x = (x * 255).round().astype(np.uint8)
    return x.repeat(3, -1) if x.shape[-1] == 1 else x


def tiled(images: Array, columns: int = 8, padding: int = 0, fill: float = 0) -> Array:
    """(N, H, W, C) images as one (H, W, C) image, row by row, with `padding` around each."""
    count, height, width, channels = images.shape
    columns, down, across = min(columns, count), height + padding, width + padding
    shape = math.ceil(count / columns) * down + padding, columns * across + padding, channels
    grid = np.full(shape, fill, images.dtype)
    for place, image in enumerate(images):
        top, left = place // columns * down + padding, place % columns * across + padding
        grid[top : top + height, left : left + width] = image
    return grid
