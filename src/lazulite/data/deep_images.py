"""Images with more than 8 bits a channel, for which Pillow has no colour mode."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image


class DeepImage:
    """An RGB image of float32 levels from 0 to 1. `read_image` gives one for a 16-bit file.

    It has a Pillow image's size and geometric methods, and all the transforms take it.
    `np.asarray(image)` is (height, width, 3).
    """

    mode = "RGB"

    def __init__(self, bands: Iterable[Image.Image]) -> None:
        self.bands = tuple(bands)  # of mode "F"; a grey image has only one

    @classmethod
    def of(cls, planes: np.ndarray) -> DeepImage:
        """The image with these levels, of shape (1 or 3, height, width)."""
        return cls(Image.fromarray(np.ascontiguousarray(x, np.float32)) for x in planes)

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height."""
        return self.bands[0].size

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.size[0]

    @property
    def height(self) -> int:
        """The number of rows."""
        return self.size[1]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        levels = np.stack(self.bands * (3 // len(self.bands)), -1).clip(0, 1)  # type: ignore[arg-type]
        return levels if dtype is None else levels.astype(dtype)

    def convert(self, mode: str = "RGB") -> Any:
        """The image itself for "RGB", a grey Pillow image of floats for "F" or "L", or 8 bits."""
        if mode == "RGB":
            return self
        if mode not in ("F", "L"):
            return self.in_8_bits().convert(mode)
        if len(self.bands) == 1:
            return self.bands[0]
        return Image.fromarray(np.asarray(self) @ np.array([0.299, 0.587, 0.114], np.float32))

    def in_8_bits(self) -> Image.Image:
        """The nearest Pillow image, to show or to save."""
        return Image.fromarray(np.rint(np.asarray(self) * 255).astype(np.uint8))

    def crop(self, *args: Any, **kwargs: Any) -> DeepImage:
        """As in Pillow."""
        return DeepImage(band.crop(*args, **kwargs) for band in self.bands)

    def resize(self, *args: Any, **kwargs: Any) -> DeepImage:
        """As in Pillow."""
        return DeepImage(band.resize(*args, **kwargs) for band in self.bands)

    def rotate(self, *args: Any, **kwargs: Any) -> DeepImage:
        """As in Pillow."""
        return DeepImage(band.rotate(*args, **kwargs) for band in self.bands)

    def transpose(self, method: Image.Transpose) -> DeepImage:
        """As in Pillow."""
        return DeepImage(band.transpose(method) for band in self.bands)
