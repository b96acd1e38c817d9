"""Moving whole pixels: crops, flips, padding and erasing."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image

from lazulite.core.tensors.tensor import Tensor
from lazulite.data.transforms.functional.planes import (
    PICTURES,
    Fill,
    Planes,
    Size,
    checked,
    chosen,
    get_dimensions,
    height_and_width,
    levels,
    listed,
    on_planes,
)

__all__ = ["center_crop", "crop", "erase", "five_crop", "hflip", "pad", "ten_crop", "vflip"]


def hflip(img: Any) -> Any:
    """Swap left and right."""
    if isinstance(img, PICTURES):
        return img.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return checked(img).flip(-1)


def vflip(img: Any) -> Any:
    """Swap top and bottom."""
    if isinstance(img, PICTURES):
        return img.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
    return checked(img).flip(-2)


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    """A part of an image. What lies outside the image is black."""
    if isinstance(img, PICTURES):
        return img.crop((left, top, left + width, top + height))
    _, rows, columns = get_dimensions(img)
    below, right = top + height - rows, left + width - columns
    if min(top, left) < 0 or max(below, right) > 0:
        return pad(img, [-left, -top, right, below])
    return on_planes(img, lambda x: x[..., top : top + height, left : left + width])


def center_crop(img: Any, output_size: Size) -> Any:
    """The middle of an image, which is padded with black if it is too small."""
    size = height_and_width(output_size)
    spare = (have - want for have, want in zip(get_dimensions(img)[1:], size, strict=True))
    top, left = (round(n / 2) if n > 0 else -(-n // 2) for n in spare)
    return crop(img, top, left, *size)


def five_crop(img: Any, size: Size) -> tuple[Any, ...]:
    """The corners, from the top left to the bottom right, and then the middle."""
    (height, width), (_, rows, columns) = height_and_width(size), get_dimensions(img)
    if height > rows or width > columns:
        raise ValueError(f"five_crop: cannot take {size} from an image of {(rows, columns)}.")
    places = [(top, left) for top in (0, rows - height) for left in (0, columns - width)]
    return (*(crop(img, top, left, height, width) for top, left in places), center_crop(img, size))


def ten_crop(img: Any, size: Size, vertical_flip: bool = False) -> tuple[Any, ...]:
    """`five_crop` of an image, and of its mirror image."""
    return five_crop(img, size) + five_crop(vflip(img) if vertical_flip else hflip(img), size)


def pad(img: Any, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> Any:
    """Add margins: one number for all, (across, down), or (left, top, right, bottom).

    `padding_mode` is "constant", for `fill`, or "edge", "reflect" or "symmetric".
    A negative margin crops.
    """
    margins = listed(padding)
    if len(margins) not in (1, 2, 4):
        raise ValueError(f"padding is one, two or four numbers, not {padding}.")
    if padding_mode not in ("constant", "edge", "reflect", "symmetric"):
        raise ValueError(
            f"padding_mode is constant, edge, reflect or symmetric, not {padding_mode!r}."
        )
    left, top, right, bottom = margins * (4 // len(margins))
    if isinstance(img, PICTURES) and padding_mode == "constant" and not any(listed(fill)):
        return img.crop((-left, -top, img.width + right, img.height + bottom))
    colour, (_, height, width) = levels(fill, img), get_dimensions(img)

    def sources(size: int, before: int, after: int) -> np.ndarray:
        """For each new row or column, the old one that it copies, or else -1."""
        if padding_mode == "constant":
            places = np.arange(-before, size + after)
            return np.where((places >= 0) & (places < size), places, -1)
        kept = np.arange(max(-before, 0), size + min(after, 0))
        return np.pad(kept, (max(before, 0), max(after, 0)), padding_mode)  # type: ignore[call-overload]

    def padded(x: Planes) -> Planes:
        rows, columns = sources(height, top, bottom), sources(width, left, right)
        x = x[..., rows, :][..., columns]
        inside = (rows >= 0)[:, None] & (columns >= 0)
        return x if inside.all() else chosen(inside, x, colour)

    return on_planes(img, padded)


def erase(img: Tensor, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Tensor:
    """Set the `h` by `w` pixels from row `i` and column `j` of a tensor to `v`."""
    if not isinstance(img, Tensor):
        raise TypeError("erase: needs a tensor.\n  fix: put `ToTensor()` before it.")

    def erased(x: Planes) -> Planes:
        if not inplace:
            x = x.clone() if isinstance(x, Tensor) else x.copy()
        x[..., i : i + h, j : j + w] = v
        return x

    return erased(img) if inplace else on_planes(img, erased)
