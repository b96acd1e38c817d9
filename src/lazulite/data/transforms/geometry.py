"""Transforms that move pixels. A random one's `get_params` draws, to treat a mask alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lazulite.core.errors import ShapeError
from lazulite.data.transforms import functional as F
from lazulite.data.transforms.base import (
    Range,
    Transform,
    around,
    between,
    happens,
    numpy_generator,
    up_to,
)
from lazulite.data.transforms.functional.planes import Fill, Size, height_and_width
from lazulite.data.transforms.functional.resampling import Interpolation

__all__ = [
    "CenterCrop", "FiveCrop", "Pad", "RandomAffine", "RandomCrop", "RandomErasing",
    "RandomHorizontalFlip", "RandomPerspective", "RandomResizedCrop", "RandomRotation",
    "RandomVerticalFlip", "Resize", "TenCrop",
]  # fmt: skip

Box = tuple[int, int, int, int]  # top, left, height and width

_ATTEMPTS = 10  # at drawing a box that fits


class Resize(Transform):
    """Resize. One number is for the shorter side, and keeps the proportions.

    `interpolation` is "nearest", "bilinear", "bicubic" or another `InterpolationMode`.
    """

    size: Size | None
    interpolation: Interpolation = "bilinear"
    max_size: int | None = None
    antialias: bool | None = True

    def forward(self, img: Any) -> Any:
        return F.resize(img, self.size, self.interpolation, self.max_size, self.antialias)


class CenterCrop(Transform):
    """The middle of an image, which is padded with black if it is too small."""

    size: Size

    def forward(self, img: Any) -> Any:
        return F.center_crop(img, self.size)


class FiveCrop(Transform):
    """A tuple of an image's four corners and its middle."""

    size: Size

    def forward(self, img: Any) -> tuple[Any, ...]:
        return F.five_crop(img, self.size)


class TenCrop(Transform):
    """`FiveCrop` of an image, and of its mirror image."""

    size: Size
    vertical_flip: bool = False

    def forward(self, img: Any) -> tuple[Any, ...]:
        return F.ten_crop(img, self.size, self.vertical_flip)


class Pad(Transform):
    """Add margins: one number for all, (across, down), or (left, top, right, bottom).

    `padding_mode` is "constant", for `fill`, or "edge", "reflect" or "symmetric".
    """

    padding: Size
    fill: Fill = 0
    padding_mode: str = "constant"

    def forward(self, img: Any) -> Any:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


class RandomCrop(Transform):
    """A part from anywhere in an image, after `Pad`. `pad_if_needed` also pads a small one."""

    size: Size
    padding: Size | None = None
    pad_if_needed: bool = False
    fill: Fill = 0
    padding_mode: str = "constant"

    def __post_init__(self) -> None:
        self.size = height_and_width(self.size)

    @staticmethod
    def get_params(img: Any, output_size: Size) -> Box:
        """The arguments for `functional.crop`."""
        (_, rows, columns), (height, width) = F.get_dimensions(img), height_and_width(output_size)
        if height > rows or width > columns:
            raise ShapeError(
                f"RandomCrop: cannot take {(height, width)} from an image of {(rows, columns)}.\n"
                "  fix: put `Resize` before it."
            )
        left, top = up_to(columns - width), up_to(rows - height)
        return top, left, height, width

    def forward(self, img: Any) -> Any:
        if self.padding:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        if self.pad_if_needed:
            lacking = np.subtract(self.size, F.get_dimensions(img)[1:]).clip(0)
            img = F.pad(img, lacking[::-1].tolist(), self.fill, self.padding_mode)
        return F.crop(img, *self.get_params(img, self.size))


class RandomResizedCrop(Transform):
    """A part with a random share of the area and a random width over height, resized to `size`."""

    size: Size
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: Interpolation = "bilinear"
    antialias: bool | None = True

    def __post_init__(self) -> None:
        self.size = height_and_width(self.size)

    @staticmethod
    def get_params(img: Any, scale: Sequence[float], ratio: Sequence[float]) -> Box:
        """The arguments for `functional.crop`."""
        _, rows, columns = F.get_dimensions(img)
        for _ in range(_ATTEMPTS):
            width, height = _sides(rows * columns, scale, ratio)
            if 0 < width <= columns and 0 < height <= rows:
                left, top = up_to(columns - width), up_to(rows - height)
                return top, left, height, width
        width = min(columns, max(round(rows * max(ratio)), 1))  # a thin image: take its middle
        height = min(rows, max(round(columns / min(ratio)), 1))
        return (rows - height) // 2, (columns - width) // 2, height, width

    def forward(self, img: Any) -> Any:
        box = self.get_params(img, self.scale, self.ratio)
        return F.resized_crop(img, *box, self.size, self.interpolation, self.antialias)


def _sides(whole: int, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int]:
    """The sides of a box with a random share of an area, and a random ratio between them."""
    area, stretch = whole * between(*scale), math.exp(between(*map(math.log, ratio)))
    return round(math.sqrt(area * stretch)), round(math.sqrt(area / stretch))


class RandomHorizontalFlip(Transform):
    """Swap left and right, with probability `p`."""

    p: float = 0.5

    def forward(self, img: Any) -> Any:
        return F.hflip(img) if happens(self.p) else img


class RandomVerticalFlip(Transform):
    """Swap top and bottom, with probability `p`."""

    p: float = 0.5

    def forward(self, img: Any) -> Any:
        return F.vflip(img) if happens(self.p) else img


class RandomRotation(Transform):
    """Turn by an angle from a range, or of up to `degrees` either way."""

    degrees: Range
    interpolation: Interpolation = "nearest"
    expand: bool = False
    center: Sequence[float] | None = None
    fill: Fill = 0

    def __post_init__(self) -> None:
        self.degrees = around(0, self.degrees, "degrees")

    @staticmethod
    def get_params(degrees: Any) -> float:
        """An angle from a range."""
        return between(*degrees)

    def forward(self, img: Any) -> Any:
        angle = self.get_params(self.degrees)
        return F.rotate(img, angle, self.interpolation, self.expand, self.center, self.fill)


class RandomAffine(Transform):
    """Turn, move, scale and shear at random.

    `translate` is the largest move across and down, as shares of the size. `scale` is a range.
    `shear` is in degrees: a number or a range across, or four numbers for ranges across and down.
    """

    degrees: Range
    translate: Sequence[float] | None = None
    scale: Sequence[float] | None = None
    shear: Range | None = None
    interpolation: Interpolation = "nearest"
    fill: Fill = 0
    center: Sequence[float] | None = None

    def __post_init__(self) -> None:
        self.degrees = around(0, self.degrees, "degrees")
        self.shear = None if self.shear is None else around(0, self.shear, "shear")
        if self.translate is not None and not all(0 <= share <= 1 for share in self.translate):
            raise ValueError(f"translate is two shares from 0 to 1, not {self.translate}.")

    @staticmethod
    def get_params(
        degrees: Any, translate: Any, scale_ranges: Any, shears: Any, img_size: Sequence[int]
    ) -> tuple[float, tuple[int, ...], float, tuple[float, float]]:
        """The arguments for `functional.affine`. `img_size` is (width, height)."""
        reach = [share * side for share, side in zip(translate or (0, 0), img_size, strict=True)]
        move = tuple(round(between(-most, most)) for most in reach)
        shears = [*(shears or (0, 0)), 0, 0]
        shear = between(*shears[:2]), between(*shears[2:4])
        return between(*degrees), move, between(*(scale_ranges or (1, 1))), shear

    def forward(self, img: Any) -> Any:
        size = F.get_image_size(img)
        drawn = self.get_params(self.degrees, self.translate, self.scale, self.shear, size)
        return F.affine(img, *drawn, self.interpolation, self.fill, self.center)


class RandomPerspective(Transform):
    """With probability `p`, pull each corner up to `distortion_scale` of the way to the middle."""

    distortion_scale: float = 0.5
    p: float = 0.5
    interpolation: Interpolation = "bilinear"
    fill: Fill = 0

    @staticmethod
    def get_params(width: int, height: int, distortion_scale: float) -> tuple[Any, Any]:
        """The arguments for `functional.perspective`."""
        across, down = (int(distortion_scale * (side // 2)) for side in (width, height))
        corners = [[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]]
        return corners, [[abs(x - up_to(across)), abs(y - up_to(down))] for x, y in corners]

    def forward(self, img: Any) -> Any:
        if not happens(self.p):
            return img
        width, height = F.get_image_size(img)
        points = self.get_params(width, height, self.distortion_scale)
        return F.perspective(img, *points, self.interpolation, self.fill)


class RandomErasing(Transform):
    """With probability `p`, set a random box of a tensor to `value`, or to noise for "random"."""

    p: float = 0.5
    scale: Sequence[float] = (0.02, 0.33)
    ratio: Sequence[float] = (0.3, 3.3)
    value: Any = 0
    inplace: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.value, str) and self.value != "random":
            raise ValueError(f'RandomErasing: value is numbers or "random", not {self.value!r}.')

    @staticmethod
    def get_params(
        img: Any, scale: Sequence[float], ratio: Sequence[float], value: Any = None
    ) -> tuple[int, int, int, int, Any]:
        """The arguments for `functional.erase`. Without a `value`, the box gets normal noise."""
        channels, rows, columns = F.get_dimensions(img)
        for _ in range(_ATTEMPTS):
            height, width = _sides(rows * columns, scale, ratio)
            if height < rows and width < columns:
                if value is None:
                    value = numpy_generator().standard_normal((channels, height, width))
                else:
                    value = np.reshape(value, (-1, 1, 1))
                return up_to(rows - height), up_to(columns - width), height, width, value
        return 0, 0, 0, 0, 0

    def forward(self, img: Any) -> Any:
        if not happens(self.p):
            return img
        value = None if isinstance(self.value, str) else self.value
        return F.erase(img, *self.get_params(img, self.scale, self.ratio, value), self.inplace)
