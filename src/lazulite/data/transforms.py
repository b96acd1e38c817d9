"""Transforms of images: to tensors, resizing, crops and flips.

Random ones draw from lazulite's generator. Sizes are (height, width), or one number for a square.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.record import composite
from lazulite.core.tensors.tensor import Tensor
from lazulite.data.images import Transform, read_image
from lazulite.ops.creation import tensor
from lazulite.ops.generators import next_key

__all__ = [
    "CenterCrop", "Compose", "Normalize", "RandomCrop", "RandomHorizontalFlip", "RandomResizedCrop",
    "RandomVerticalFlip", "Resize", "ToTensor",
]  # fmt: skip

Size = int | Sequence[int]
Edit = Callable[[Image.Image], Image.Image]


@dataclass
class Compose:
    """One transform after another: `Compose([RandomHorizontalFlip(), ToTensor()])`."""

    transforms: Sequence[Transform]

    def __call__(self, image: Any) -> Any:
        steps = list(self.transforms)
        while steps:
            step = steps.pop(0)
            if type(step) is ToTensor and steps and type(steps[0]) is Normalize:
                # On the array, or each sample would leave work for the recorder.
                image = tensor(_normalized_array(_planes(image), steps.pop(0)))
            else:
                image = step(image)
        return image


@dataclass
class ToTensor:
    """An image, or a (height, width, channels) array, as a (channels, height, width) tensor.

    8-bit values are scaled to float32 from 0 to 1.
    """

    def __call__(self, image: Any) -> Tensor:
        return tensor(_planes(image))


def _planes(image: Any) -> np.ndarray:
    if isinstance(image, Image.Image):
        image = np.asarray(image if image.mode in ("RGB", "L", "RGBA", "F") else read_image(image))
    if not isinstance(image, np.ndarray) or image.ndim not in (2, 3):
        raise TypeError(
            f"ToTensor: needs an image, or a 2-d or 3-d array, not {_described(image)}."
        )
    planes = np.atleast_3d(image).transpose(2, 0, 1)
    if planes.dtype != np.uint8:
        return planes.copy()
    scaled = planes.astype(np.float32, order="C")
    scaled /= 255
    return scaled


@dataclass
class Normalize:
    """(x - mean) / std for a (..., channels, height, width) tensor, by channel or for all."""

    mean: Any
    std: Any

    def __post_init__(self) -> None:
        self.mean, self.std = (
            tuple(np.ravel(np.asarray(x, float)).tolist()) for x in (self.mean, self.std)
        )
        if 0 in self.std:
            raise ValueError(f"Normalize: cannot divide by a std of {self.std}.")

    def __call__(self, x: Tensor) -> Tensor:
        self._check(x)
        return _normalize(x, mean=tuple(self.mean), std=tuple(self.std))

    def _check(self, x: Any) -> None:
        if (
            not isinstance(x, (Tensor, np.ndarray))
            or not dtypes.as_dtype(x.dtype).is_floating_point
        ):
            raise DTypeError(
                f"Normalize: needs a floating-point tensor, not {_described(x)}.\n"
                "  fix: put `ToTensor()` before it."
            )
        if x.ndim < 3 or not {len(self.mean), len(self.std)} <= {1, x.shape[-3]}:
            raise ShapeError(
                f"Normalize: {len(self.mean)} means and {len(self.std)} deviations do not fit "
                f"(..., channels, height, width) = {x.shape}."
            )


@composite
def _normalize(x: Tensor, *, mean: tuple[float, ...], std: tuple[float, ...]) -> Tensor:
    return (x - x.new_tensor(mean)[:, None, None]) / x.new_tensor(std)[:, None, None]


def _normalized_array(planes: np.ndarray, rule: Any) -> np.ndarray:
    rule._check(planes)
    planes -= np.array(rule.mean, planes.dtype)[:, None, None]
    planes /= np.array(rule.std, planes.dtype)[:, None, None]
    return planes


@composite
def _from_bytes(x: Tensor) -> Tensor:
    return x.float() / 255


def for_batches(transform: Any) -> Transform | None:
    """The same transform for a (N, channels, height, width) batch of bytes, if there is one."""
    steps = transform.transforms if type(transform) is Compose else [transform]
    if [type(step) for step in steps] not in ([ToTensor], [ToTensor, Normalize]):
        return None
    return Compose([_from_bytes, *steps[1:]])


class _Geometric:
    """Moves the pixels of an image, or those of each plane of a (..., height, width) tensor."""

    def _edit(self, width: int, height: int) -> Edit:
        """What to do to an image of this size, with any random choices made."""
        raise NotImplementedError

    def __call__(self, image: Any) -> Any:
        if isinstance(image, Image.Image):
            return self._edit(*image.size)(image)
        name = type(self).__name__
        if not isinstance(image, Tensor) or image.ndim < 2:
            raise TypeError(f"{name}: needs a Pillow image or a tensor, not {_described(image)}.")
        if image.requires_grad:
            raise RuntimeError(f"{name}: has no gradient.\n  fix: `detach()` the tensor first.")
        *leading, height, width = image.shape
        edit = self._edit(width, height)
        planes = image.numpy().astype(np.uint8 if image.dtype is dtypes.uint8 else np.float32)
        images = map(Image.fromarray, planes.reshape(-1, height, width))
        edited = np.stack([np.asarray(edit(plane)) for plane in images])
        edited = edited if image.dtype.is_floating_point else edited.round()
        return tensor(edited.reshape(*leading, *edited.shape[1:]), image.dtype, image.device)


@dataclass
class Resize(_Geometric):
    """Resize, with antialiasing. One number is for the shorter side, and keeps the proportions.

    `interpolation` is "nearest", "bilinear", "bicubic" or "lanczos".
    """

    size: Size
    interpolation: str = "bilinear"

    def _edit(self, width: int, height: int) -> Edit:
        if isinstance(self.size, int):
            shorter = min(width, height)
            size = self.size * width // shorter, self.size * height // shorter
        else:
            size = _width_and_height(self.size)
        return lambda image: image.resize(size, _filter(self.interpolation))


@dataclass
class CenterCrop(_Geometric):
    """The middle of an image, which is padded with black if it is too small."""

    size: Size

    def _edit(self, width: int, height: int) -> Edit:
        size = _width_and_height(self.size)
        spare = width - size[0], height - size[1]
        left, top = (round(n / 2) if n > 0 else -(-n // 2) for n in spare)
        return lambda image: image.crop((left, top, left + size[0], top + size[1]))


@dataclass
class RandomCrop(_Geometric):
    """A part from anywhere in an image, after `padding` pixels are added on each side.

    `padding_mode` is "constant", for black, or "edge", "reflect" or "symmetric".
    """

    size: Size
    padding: int = 0
    _: KW_ONLY
    padding_mode: Any = "constant"

    def _edit(self, width: int, height: int) -> Edit:
        size, margin = _width_and_height(self.size), self.padding
        spare = width + 2 * margin - size[0], height + 2 * margin - size[1]
        if min(spare) < 0:
            raise ShapeError(
                f"RandomCrop: cannot take {size[::-1]} from an image of {(height, width)}.\n"
                "  fix: put `Resize` before it."
            )
        left, top = map(_up_to, spare)
        if self.padding_mode == "constant":  # Pillow fills what lies outside with black
            left, top, margin = left - margin, top - margin, 0
        box = (left, top, left + size[0], top + size[1])
        return lambda image: (self._padded(image) if margin else image).crop(box)

    def _padded(self, image: Image.Image) -> Image.Image:
        pixels = np.asarray(image.convert() if image.mode == "P" else image)
        margins = [(self.padding,) * 2] * 2 + [(0, 0)] * (pixels.ndim - 2)
        return Image.fromarray(np.pad(pixels, margins, self.padding_mode))


@dataclass
class RandomResizedCrop(_Geometric):
    """A part with a random share of the area and a random width over height, resized to `size`."""

    size: Size
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    interpolation: str = "bilinear"

    def _edit(self, width: int, height: int) -> Edit:
        for _ in range(10):
            area = width * height * _between(*self.scale)
            ratio = math.exp(_between(*map(math.log, self.ratio)))
            across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < across <= width and 0 < down <= height:
                left, top = _up_to(width - across), _up_to(height - down)
                break
        else:  # a long, thin image: take its middle
            across = min(width, math.ceil(height * max(self.ratio)))
            down = min(height, math.ceil(width / min(self.ratio)))
            left, top = (width - across) // 2, (height - down) // 2
        box, size = (left, top, left + across, top + down), _width_and_height(self.size)
        return lambda image: image.crop(box).resize(size, _filter(self.interpolation))


@dataclass
class RandomHorizontalFlip(_Geometric):
    """Swap left and right, with probability `p`."""

    p: float = 0.5

    def _edit(self, width: int, height: int) -> Edit:
        return _sometimes(self.p, ImageOps.mirror)


@dataclass
class RandomVerticalFlip(_Geometric):
    """Swap top and bottom, with probability `p`."""

    p: float = 0.5

    def _edit(self, width: int, height: int) -> Edit:
        return _sometimes(self.p, ImageOps.flip)


def _sometimes(p: float, edit: Edit) -> Edit:
    if not 0 <= p <= 1:
        raise ValueError(f"a probability must be from 0 to 1, not {p}.")
    return edit if _between(0, 1) < p else lambda image: image


def _between(low: float, high: float) -> float:
    return low + (high - low) * (next_key() >> 10) / 2**53


def _up_to(most: int) -> int:
    return next_key() % (most + 1)


def _width_and_height(size: Size) -> tuple[int, int]:
    sides = list(size) if isinstance(size, Sequence) else [size, size]
    if len(sides) != 2 or min(sides) < 1:
        raise ValueError(f"a size must be (height, width) or one number, above 0, not {size}.")
    return sides[1], sides[0]


def _filter(name: str) -> Image.Resampling:
    if name not in ("nearest", "bilinear", "bicubic", "lanczos"):
        raise ValueError(
            f"interpolation must be nearest, bilinear, bicubic or lanczos, not {name!r}."
        )
    return Image.Resampling[name.upper()]


def _described(x: Any) -> str:
    return f"{type(x).__name__} of {x.dtype} {x.shape}" if hasattr(x, "dtype") else type(x).__name__
