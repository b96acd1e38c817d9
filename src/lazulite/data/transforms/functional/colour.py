"""Changing an image's levels: its colours, contrast and sharpness."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from lazulite.core.errors import DTypeError, ShapeError
from lazulite.data.deep_images import DeepImage
from lazulite.data.transforms.functional.cropping import pad
from lazulite.data.transforms.functional.planes import (
    Planes,
    Size,
    chosen,
    constant,
    floats,
    get_dimensions,
    height_and_width,
    is_floating,
    on_planes,
    typed,
    white_of,
)

__all__ = [
    "adjust_brightness", "adjust_contrast", "adjust_gamma", "adjust_hue", "adjust_saturation",
    "adjust_sharpness", "autocontrast", "equalize", "gaussian_blur", "invert", "posterize",
    "rgb_to_grayscale", "solarize", "to_grayscale",
]  # fmt: skip


def adjust_brightness(img: Any, brightness_factor: float) -> Any:
    """Multiply the levels: 0 gives black, and 1 the image itself."""
    return _enhanced(img, brightness_factor, ImageEnhance.Brightness, lambda x: 0)


def adjust_contrast(img: Any, contrast_factor: float) -> Any:
    """Scale each level's distance from the mean grey: 0 gives that grey, and 1 the image itself."""

    def mean(x: Planes) -> Planes:
        return floats(_grey(x)).mean((-3, -2, -1))[..., None, None, None]

    return _enhanced(img, contrast_factor, ImageEnhance.Contrast, mean)


def adjust_saturation(img: Any, saturation_factor: float) -> Any:
    """Scale each pixel's distance from its grey: 0 gives a grey image, and 1 the image itself."""
    return _enhanced(img, saturation_factor, ImageEnhance.Color, lambda x: floats(_grey(x)))


def adjust_sharpness(img: Any, sharpness_factor: float) -> Any:
    """Scale the distance from a blurred image: 0 gives that, 1 the image itself, and 2 sharpens."""

    def smooth(x: Planes) -> Planes:
        height, width = x.shape[-2:]
        rows, columns = (np.pad(np.arange(n), 1, "edge") for n in (height, width))
        box = _blurred(floats(x)[..., rows, :][..., columns], np.ones(3), np.ones(3))
        border = np.ones((height, width), bool)
        border[1:-1, 1:-1] = False
        blurred = floats(typed((box + 4 * floats(x)) / 13, x))
        return chosen(border, floats(x), 0) + chosen(~border, blurred, 0)

    return _enhanced(img, sharpness_factor, ImageEnhance.Sharpness, smooth)


def _enhanced(img: Any, factor: float, enhancer: Any, dull: Callable[[Planes], Planes]) -> Any:
    """Move an image away from a dull version of itself, or towards that for a factor below 1."""
    if factor < 0:
        raise ValueError(f"the factor must be 0 or more, not {factor}.")
    if _has_bytes(img):
        return enhancer(img).enhance(factor)

    def blended(x: Planes) -> Planes:
        levels = float(factor) * floats(x) + (1 - float(factor)) * dull(x)
        return typed(levels.clip(0, white_of(x)), x, rounded=False)

    return on_planes(img, blended)


def _has_bytes(img: Any) -> bool:
    """Whether this is one of the images whose levels Pillow can change."""
    return isinstance(img, Image.Image) and img.mode != "F"


def _grey(x: Planes) -> Planes:
    if x.ndim < 3 or x.shape[-3] not in (1, 3):
        raise ShapeError(f"expected (..., 1 or 3 channels, height, width), not {x.shape}.")
    if x.shape[-3] == 1:
        return x
    red, green, blue = (floats(x[..., c : c + 1, :, :]) for c in range(3))
    return typed(0.2989 * red + 0.587 * green + 0.114 * blue, x, rounded=False)


def rgb_to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    """The image's brightness, in one channel or in three equal ones."""
    if num_output_channels not in (1, 3):
        raise ValueError(f"num_output_channels is 1 or 3, not {num_output_channels}.")
    if isinstance(img, (Image.Image, DeepImage)):
        grey = img if img.mode == "F" else img.convert("L")
        if num_output_channels == 1:
            return grey
        return DeepImage([grey]) if grey.mode == "F" else grey.convert("RGB")  # type: ignore[list-item]
    return on_planes(img, lambda x: _grey(x)[..., np.zeros(num_output_channels, np.int64), :, :])


to_grayscale = rgb_to_grayscale


def adjust_hue(img: Any, hue_factor: float) -> Any:
    """Turn the colours around the colour wheel, by -0.5 to 0.5 of a turn."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(f"hue_factor must be from -0.5 to 0.5, not {hue_factor}.")
    if get_dimensions(img)[0] == 1:
        return img
    if isinstance(img, Image.Image):
        hue, *others = img.convert("HSV").split()
        turned = Image.fromarray(np.asarray(hue) + np.uint8(int(hue_factor * 255) % 256))
        return Image.merge("HSV", (turned, *others)).convert(img.mode)

    def shifted(x: np.ndarray) -> np.ndarray:
        rgb = np.moveaxis(floats(x) / white_of(x), -3, 0)
        (red, green, blue), most = rgb, rgb.max(0)
        spread = most - rgb.min(0)
        sixths = np.select(
            [most == red, most == green],
            [green - blue, blue - red + 2 * spread],
            red - green + 4 * spread,
        ) / np.where(spread == 0, 1, spread)
        turns = [(sixths + 6 * hue_factor + offset) % 6 for offset in (5, 3, 1)]
        result = np.stack([most - spread * np.minimum(k, 4 - k).clip(0, 1) for k in turns], -3)
        return typed(result if is_floating(x) else result * (white_of(x) + 0.999), x, rounded=False)

    return on_planes(img, shifted, recordable=False)


def adjust_gamma(img: Any, gamma: float, gain: float = 1) -> Any:
    """gain * level ** gamma, for levels from 0 to 1."""
    if gamma < 0:
        raise ValueError(f"gamma must be 0 or more, not {gamma}.")
    if _has_bytes(img):
        table = [int(255.999 * gain * (level / 255) ** gamma) for level in range(256)]
        return img.convert("RGB").point(table * 3).convert(img.mode)

    def curved(x: Planes) -> Planes:
        levels = (gain * (floats(x) / white_of(x)) ** gamma).clip(0, 1)
        return typed(levels if is_floating(x) else levels * (white_of(x) + 0.999), x, rounded=False)

    return on_planes(img, curved)


def invert(img: Any) -> Any:
    """The negative of an image."""
    return ImageOps.invert(img) if _has_bytes(img) else on_planes(img, lambda x: white_of(x) - x)


def solarize(img: Any, threshold: float) -> Any:
    """Invert the levels from `threshold` up. For an image, that is on a scale from 0 to 255."""
    if _has_bytes(img):
        return ImageOps.solarize(img, threshold)  # type: ignore[arg-type]
    least = threshold / 255 if isinstance(img, Image.Image | DeepImage) else threshold
    return on_planes(img, lambda x: np.where(x >= least, white_of(x) - x, x), recordable=False)


def posterize(img: Any, bits: int) -> Any:
    """Keep only the highest `bits` of each level, out of 8."""
    if not 0 <= bits <= 8:
        raise ValueError(f"posterize: bits is from 0 to 8, not {bits}.")
    if _has_bytes(img):
        return ImageOps.posterize(img, bits)

    def coarse(x: np.ndarray) -> np.ndarray:
        if is_floating(x):
            return np.floor(x * 2**bits).clip(0, 2**bits - 1) / 2**bits
        return _bytes(x) & (256 - 2 ** (8 - bits))

    return on_planes(img, coarse, recordable=False)


def autocontrast(img: Any) -> Any:
    """Stretch each channel so that its darkest level is black, and its lightest white."""
    if _has_bytes(img):
        return ImageOps.autocontrast(img)

    def stretched(x: np.ndarray) -> np.ndarray:
        levels = floats(x)
        low, high = levels.min((-2, -1), keepdims=True), levels.max((-2, -1), keepdims=True)
        scale = 1 / np.where(high > low, high - low, 1) * white_of(x)
        result = np.where(high > low, (levels - low) * scale, levels)
        return typed(result.clip(0, white_of(x)), x, rounded=False)

    return on_planes(img, stretched, recordable=False)


def equalize(img: Any) -> Any:
    """Spread each channel's levels so that all are about equally common."""
    if _has_bytes(img):
        return ImageOps.equalize(img)

    def spread(plane: np.ndarray) -> np.ndarray:
        if not is_floating(plane):
            return np.asarray(ImageOps.equalize(Image.fromarray(_bytes(plane))))
        darker = np.searchsorted(np.sort(plane, None), plane)  # by rank, which keeps every level
        return (darker / darker.max()).astype(plane.dtype) if darker.any() else plane

    def each(x: np.ndarray) -> np.ndarray:
        return np.reshape([spread(plane) for plane in x.reshape(-1, *x.shape[-2:])], x.shape)

    return on_planes(img, each, recordable=False)


def _bytes(x: np.ndarray) -> np.ndarray:
    if x.dtype != np.uint8:
        raise DTypeError(f"this transform needs bytes or floats, not {x.dtype}.")
    return x


def gaussian_blur(img: Any, kernel_size: Size, sigma: float | Sequence[float] | None = None) -> Any:
    """Blur with a Gaussian. Its size, which is odd, and its deviation are (across, down)."""
    sizes = height_and_width(kernel_size)
    sigmas = np.broadcast_to([0.15 * n + 0.35 for n in sizes] if sigma is None else sigma, 2)
    if not all(n % 2 for n in sizes) or sigmas.min() <= 0:
        raise ValueError(f"a blur needs odd sizes and a sigma above 0, not {sizes} and {sigma}.")
    across, down = (
        np.exp(-0.5 * ((np.arange(n) - n // 2) / s) ** 2)
        for n, s in zip(sizes, sigmas, strict=True)
    )
    padded = pad(img, [n // 2 for n in sizes], padding_mode="reflect")
    weights = across / across.sum(), down / down.sum()
    return on_planes(padded, lambda x: typed(_blurred(floats(x), *weights), x))


def _blurred(x: Planes, across: np.ndarray, down: np.ndarray) -> Planes:
    """Filter the rows and then the columns, where the filter lies wholly inside."""
    for weights in (across, down):
        size = x.shape[-1] - len(weights) + 1
        taps = enumerate(constant(weights, x))
        x = sum(x[..., i : i + size] * weight for i, weight in taps).swapaxes(-1, -2)  # type: ignore[union-attr]
    return x
