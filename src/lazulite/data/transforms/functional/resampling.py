"""Computing pixels that lie between others: resizing, and affine and perspective warps.

As in torchvision, an image is left to Pillow, and a tensor follows `interpolate` and `grid_sample`.
The two choose other pixels for "nearest".
"""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from lazulite.data.transforms.functional.cropping import crop
from lazulite.data.transforms.functional.planes import (
    PICTURES,
    Fill,
    Planes,
    Size,
    chosen,
    constant,
    floats,
    get_dimensions,
    height_and_width,
    levels,
    listed,
    on_planes,
    pillow_colour,
    typed,
)

__all__ = ["InterpolationMode", "affine", "perspective", "resize", "resized_crop", "rotate"]


class InterpolationMode(enum.StrEnum):
    """How to resample. Its text, such as "nearest", or Pillow's constant may stand for a member."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


Interpolation = InterpolationMode | str | int
Points = Sequence[Sequence[float]]


def _mode(interpolation: Interpolation) -> InterpolationMode:
    try:
        if isinstance(interpolation, int):
            return InterpolationMode[Image.Resampling(interpolation).name]
        return InterpolationMode(interpolation)
    except ValueError:
        known = ", ".join(InterpolationMode)
        raise ValueError(f"interpolation must be one of {known}, not {interpolation!r}.") from None


@functools.cache
def _pillow_filter(interpolation: Interpolation) -> Image.Resampling:
    return Image.Resampling[_mode(interpolation).name.removesuffix("_EXACT")]


def resize(
    img: Any,
    size: Size | None,
    interpolation: Interpolation = "bilinear",
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Any:
    """Resize. One number is for the shorter side, and keeps the proportions.

    The longer side then stays within `max_size`. Pillow images are always antialiased.
    """
    _, rows, columns = get_dimensions(img)
    shorter, longer = sorted((rows, columns))
    if size is not None and len(listed(size)) != 1:
        if max_size is not None:
            raise ValueError("resize: max_size needs one number as the size.")
        height, width = height_and_width(size)
    else:
        short = height_and_width(size or max_size or 0)[0]
        long = short * longer // shorter
        if max_size is not None and long > max_size:
            short, long = (
                max_size * short // long if size else max_size * shorter // longer,
                max_size,
            )
        height, width = (long, short) if columns <= rows else (short, long)
    if isinstance(img, PICTURES):
        return img.resize((width, height), _pillow_filter(interpolation))
    mode = _mode(interpolation)
    if (height, width) == (rows, columns):
        return img

    def resized(x: Planes) -> Planes:
        if mode.startswith("nearest"):
            return x[..., _nearest(rows, height, mode), :][..., _nearest(columns, width, mode)]
        result = floats(x)
        for old, new in ((rows, height), (columns, width)):
            places, weights = _taps(old, new, mode, bool(antialias))
            taps = zip(places, constant(weights[..., None], result), strict=True)
            total: Any = sum(result[..., place, :] * weight for place, weight in taps)
            result = total.swapaxes(-1, -2)
        return typed(result, x)

    return on_planes(img, resized)


def _nearest(old: int, new: int, mode: str) -> np.ndarray:
    """PyTorch computes these in float32, which decides the places that fall on a boundary."""
    places = np.arange(new, dtype=np.float32) + 0.5 * (mode == "nearest-exact")
    return np.minimum((places * (np.float32(old) / np.float32(new))).astype(np.int64), old - 1)


@functools.lru_cache(64)
def _taps(old: int, new: int, mode: str, antialias: bool) -> tuple[np.ndarray, np.ndarray]:
    """The old rows that each new row is a sum of, and their weights. Both are (taps, new)."""
    radius = {"bilinear": 1, "bicubic": 2, "lanczos": 3}.get(mode)
    if radius is None:
        raise ValueError(f"interpolation {mode} is only for Pillow images.")
    stretch = max(old / new, 1) if antialias else 1
    centres = (np.arange(new) + 0.5) * (old / new) - 0.5
    count = math.ceil(2 * radius * stretch)
    places = np.floor(centres - radius * stretch) + 1 + np.arange(count)[:, None]
    d = np.abs(places - centres) / stretch
    if mode == "bicubic":
        a = -0.5 if antialias else -0.75
        weights = np.where(d < 1, ((a + 2) * d - a - 3) * d * d + 1, a * (d - 1) * (d - 2) ** 2)
    else:
        weights = 1 - d if mode == "bilinear" else np.sinc(d) * np.sinc(d / 3)
    weights[d >= radius] = 0
    if antialias:  # which leaves out what lies past the edge, where plain sampling repeats the edge
        weights[(places < 0) | (places >= old)] = 0
    # A tap without weight reads the middle, so that a NaN reaches no pixel that does not use it.
    places = np.where(weights == 0, centres.round(), places).clip(0, old - 1)
    return places.astype(np.int64), weights / weights.sum(0)


def resized_crop(
    img: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Size,
    interpolation: Interpolation = "bilinear",
    antialias: bool | None = True,
) -> Any:
    """`crop`, and then `resize`."""
    return resize(crop(img, top, left, height, width), size, interpolation, None, antialias)


def rotate(
    img: Any,
    angle: float,
    interpolation: Interpolation = "nearest",
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = None,
) -> Any:
    """Turn anticlockwise by `angle` degrees about `center`, which is (x, y) from the top left.

    With `expand`, the result is large enough to hold all of the image.
    """
    if isinstance(img, Image.Image):
        about = None if center is None else (center[0], center[1])
        colour = pillow_colour(fill, img)
        return img.rotate(angle, _pillow_filter(interpolation), expand, about, fillcolor=colour)
    _, height, width = get_dimensions(img)
    size, matrix = np.array([width, height]), _undoing(img, -angle, (0, 0), 1, (0, 0), center)
    if expand:
        corners = matrix[:2] @ [[0, 0, width, width], [0, height, 0, height], [1, 1, 1, 1]]
        corners = corners.round(4)  # or a quarter turn would gain a pixel from rounding
        grown = (np.ceil(corners.max(1)) - np.floor(corners.min(1))).astype(int)
        matrix, size = matrix @ _shift(*(size - grown) / 2), grown
    return _warp(img, matrix, size.tolist(), interpolation, fill)


def affine(
    img: Any,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: float | Sequence[float],
    interpolation: Interpolation = "nearest",
    fill: Fill = None,
    center: Sequence[float] | None = None,
) -> Any:
    """Shear, scale and turn clockwise by degrees about `center`, and then move by (x, y)."""
    shears = np.ravel(shear).tolist()
    shears = [shears[0], 0] if np.ndim(shear) == 0 else [shears[0], shears[-1]]
    if not scale > 0:
        raise ValueError(f"affine: scale must be above 0, not {scale}.")
    matrix = _undoing(img, angle, translate, scale, shears, center)
    return _warp(img, matrix, get_dimensions(img)[:0:-1], interpolation, fill)


def perspective(
    img: Any,
    startpoints: Points,
    endpoints: Points,
    interpolation: Interpolation = "bilinear",
    fill: Fill = None,
) -> Any:
    """The projective warp that takes four points (x, y) of an image to four others."""
    equations = []
    for (x, y), (u, v) in zip(endpoints, startpoints, strict=True):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    solution = np.linalg.lstsq(np.array(equations, float), np.ravel(startpoints))[0]
    matrix = np.append(solution.astype(np.float32), 1).reshape(3, 3)
    return _warp(img, matrix, get_dimensions(img)[:0:-1], interpolation, fill)


def _shift(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)


def _undoing(
    img: Any, angle: float, move: Sequence[float], scale: float, shear: Sequence[float], center: Any
) -> np.ndarray:
    """The matrix that takes a point of an affine warp's result to its source in the image."""
    _, height, width = get_dimensions(img)
    x, y = (width / 2, height / 2) if center is None else center
    turn, across, down = map(math.radians, (angle, *shear))
    cos, sin = math.cos(turn), math.sin(turn)
    unturn = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, scale]]) / scale
    unshear_x, unshear_y = np.eye(3), np.eye(3)
    unshear_x[0, 1], unshear_y[1, 0] = math.tan(across), math.tan(down)
    return _shift(x, y) @ unshear_x @ unshear_y @ unturn @ _shift(-x - move[0], -y - move[1])


def _warp(
    img: Any, matrix: np.ndarray, size: list[int], interpolation: Interpolation, fill: Fill
) -> Any:
    """Sample an image where a matrix takes each pixel's centre. `size` is (width, height)."""
    if isinstance(img, Image.Image):
        is_affine = not matrix[2, :2].any()
        kind = Image.Transform.AFFINE if is_affine else Image.Transform.PERSPECTIVE
        numbers = matrix.ravel()[: 6 if is_affine else 8].tolist()
        resample, colour = _pillow_filter(interpolation), pillow_colour(fill, img)
        return img.transform((size[0], size[1]), kind, numbers, resample, fillcolor=colour)
    mode, colour, (_, height, width) = _mode(interpolation), levels(fill, img), get_dimensions(img)
    if mode not in ("nearest", "bilinear") and not isinstance(img, PICTURES):
        raise ValueError(f"a tensor is warped by nearest or bilinear interpolation, not {mode}.")
    across, down = np.arange(size[0]) + 0.5, np.arange(size[1])[:, None] + 0.5
    u, v, w = (a * across + b * down + c for a, b, c in matrix)
    u, v = u / w - 0.5, v / w - 0.5

    def tap(x: Planes, rows: np.ndarray, columns: np.ndarray, outside: Any) -> tuple[Planes, Any]:
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        places = np.where(inside, rows * width + columns, 0).astype(np.int64)
        return chosen(inside, x.reshape(*x.shape[:-2], -1)[..., places], outside), inside

    def warped(x: Planes) -> Planes:
        if mode == "nearest":
            return tap(x, v.round(), u.round(), colour)[0]
        source, total, cover = floats(x), 0, np.zeros(u.shape)
        for rows in (np.floor(v), np.floor(v) + 1):
            for columns in (np.floor(u), np.floor(u) + 1):
                weight = (1 - abs(v - rows)) * (1 - abs(u - columns))
                values, inside = tap(source, rows, columns, 0)
                total, cover = total + values * constant(weight, source), cover + weight * inside
        if fill is not None:  # torchvision fades an edge into black first, and then into the fill
            total = total * constant(cover, source) + constant((1 - cover) * colour, source)
        return typed(total, x)

    return on_planes(img, warped)
