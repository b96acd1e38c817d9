"""From photos of any size and kind to the input of an image classifier."""

from __future__ import annotations

import io
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from lazulite.core.arrays import unwrapped
from lazulite.core.errors import ShapeError
from lazulite.core.tensors.tensor import Tensor
from lazulite.data import CenterCrop, DeepImage, Normalize, Resize, ToTensor, read_image
from lazulite.ops.joining import stack

_MOST_STRETCH = 16  # of the longer side over the shorter, that is resized whole
_SOURCES = (str, os.PathLike, bytes, bytearray, Image.Image, DeepImage)


@dataclass(frozen=True)
class Preprocess:
    """Resizes a photo to `size` pixels a side, and normalises each channel.

    It keeps the central square, or with `squash` all of the photo. A photo is a path, a binary
    file or its bytes, a Pillow image, or an array (height, width[, channels]) of 8 or 16 bits or of
    floats from 0 to 1.
    One photo gives (3, size, size), so this serves as a data set's transform. A list gives a batch.
    """

    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    squash: bool = False

    def __call__(self, photos: Any) -> Tensor:
        if not is_one(photos):
            return stack([self._one(photo) for photo in photos])
        return self._one(photos)

    def _one(self, photo: Any) -> Tensor:
        return Normalize(self.mean, self.std)(ToTensor()(self.square(read_photo(photo))))

    def square(self, image: Any) -> Any:
        """An image at the model's size."""
        if not self.squash:  # or a strip one pixel high would grow to gigabytes
            longest = _MOST_STRETCH * min(image.size)
            image = CenterCrop((min(image.height, longest), min(image.width, longest)))(image)
        resize = Resize((self.size, self.size) if self.squash else self.size, "bicubic")
        return CenterCrop(self.size)(resize(image))


def read_photo(photo: Any) -> Image.Image | DeepImage:
    """The image in anything that `Preprocess` takes for one photo."""
    if isinstance(photo, np.ndarray):
        photo = _from_array(photo)
    elif isinstance(photo, bytes | bytearray):
        photo = io.BytesIO(photo)
    elif not _is_source(photo):
        raise TypeError(
            f"a photo is a path, a Pillow image or a NumPy array, not {type(photo).__name__}."
        )
    return photo if isinstance(photo, DeepImage) else read_image(photo)


def is_one(photos: Any) -> bool:
    """Whether this is to be read as one photo, and not as several."""
    if isinstance(photos := unwrapped(photos), np.ndarray):
        return photos.ndim != 4 and photos.dtype.kind not in "OU"
    return _is_source(photos) or isinstance(photos, Tensor) or not hasattr(photos, "__iter__")


def _is_source(photo: Any) -> bool:
    return isinstance(photo, _SOURCES) or hasattr(photo, "read")


def _from_array(pixels: np.ndarray[Any, Any]) -> Image.Image | DeepImage:
    if pixels.ndim not in (2, 3) or not pixels.size or np.atleast_3d(pixels).shape[2] > 4:
        raise ShapeError(
            f"an array of shape {pixels.shape} is not (height, width) or (height, width, channels)."
            "\n  fix: if its channels come first, pass array.transpose(1, 2, 0)."
        )
    white = 1 if pixels.dtype.kind in "bf" else 65535 if pixels.dtype == np.uint16 else 255
    if not 0 <= pixels.min() <= pixels.max() <= white:
        raise ValueError(
            f"pixels of {pixels.dtype} run from 0 to {white}, but these run from {pixels.min()} to"
            f" {pixels.max()}.\n  fix: pass bytes, as array.astype('uint8') gives."
        )
    if pixels.dtype == np.uint16:
        planes = np.atleast_3d(pixels).transpose(2, 0, 1) / np.float32(white)
        if len(planes) % 2 == 0:  # the last is opacity, over white
            planes = planes[:-1] * planes[-1] + (1 - planes[-1])
        return DeepImage.of(planes)
    if pixels.dtype != np.uint8:
        pixels = np.rint(pixels * np.float32(255 / white)).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
