"""Between images and tensors, and between ranges of levels."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image

from lazulite.core.errors import DTypeError, ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.record import composite
from lazulite.core.tensors.tensor import Tensor
from lazulite.data.transforms.functional.planes import PICTURES, described, is_floating, white_of
from lazulite.ops.creation import tensor
from lazulite.ops.limits import get_default_dtype

__all__ = ["convert_image_dtype", "normalize", "pil_to_tensor", "to_pil_image", "to_tensor"]


def to_tensor(pic: Any) -> Tensor:
    """An image, or a (height, width, channels) array, as a (channels, height, width) tensor.

    Bytes are scaled from 0 to 1, in the default floating-point type. Wider integers, as in a depth
    map, keep their values.
    """
    return tensor(scaled_planes(pic))


def pil_to_tensor(pic: Any) -> Tensor:
    """`to_tensor`, without the scaling."""
    return tensor(_planes(pic))


def _planes(pic: Any) -> np.ndarray:
    pixels = np.asarray(pic) if isinstance(pic, PICTURES) else pic
    if not isinstance(pixels, np.ndarray) or pixels.ndim not in (2, 3):
        raise TypeError(f"ToTensor: needs an image, or a 2-d or 3-d array, not {described(pic)}.")
    planes = np.atleast_3d(pixels).transpose(2, 0, 1)
    if planes.dtype == bool:  # Pillow stores true as 255
        return planes.view(np.uint8) != 0
    return planes.astype(np.int32) if (planes.dtype.kind, planes.itemsize) == ("u", 2) else planes


def scaled_planes(pic: Any) -> np.ndarray:
    """The values of `to_tensor`, in a new array."""
    planes, floating = _planes(pic), get_default_dtype().numpy
    if planes.dtype != np.uint8:
        is_bitmap = isinstance(pic, Image.Image) and pic.mode == "1"
        return planes.astype(floating if is_bitmap else planes.dtype, order="C")
    scaled = planes.astype(floating, order="C")
    scaled /= 255
    return scaled


def to_pil_image(pic: Any, mode: str | None = None) -> Image.Image:
    """A (channels, height, width) tensor, or a (height, width, channels) array, as an image.

    Floats from 0 to 1 become bytes, unless the mode is "F".
    """
    if not isinstance(pic, (Tensor, np.ndarray)) or pic.ndim not in (2, 3):
        raise TypeError(f"ToPILImage: needs a 2-d or 3-d tensor or array, not {described(pic)}.")
    pixels = np.asarray(pic)
    if isinstance(pic, Tensor) and pic.ndim == 3:
        pixels = pixels.transpose(1, 2, 0)
    pixels = np.atleast_3d(pixels)
    if pixels.shape[2] > 4:
        raise ValueError(f"ToPILImage: an image has 1 to 4 channels, not {pixels.shape[2]}.")
    if is_floating(pixels) and mode != "F":  # levels outside the range wrap, as in torchvision
        pixels = (pixels * 255).astype(np.int64).astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if mode in (None, image.mode):
        return image
    if pixels.dtype != np.uint8 or Image.getmodebands(mode) != pixels.shape[2]:
        raise ValueError(f"ToPILImage: {described(pic)} cannot be an image of mode {mode}.")
    return Image.frombytes(mode, image.size, pixels.tobytes())


def convert_image_dtype(image: Tensor, dtype: Any = dtypes.float32) -> Tensor:
    """Convert a tensor so that white stays white: 1 for floats, and 255 for bytes."""
    if not isinstance(image, Tensor):
        raise TypeError(f"ConvertImageDtype: needs a tensor, not {described(image)}.")
    dtype = dtypes.as_dtype(dtype)
    before, after = white_of(image), white_of(np.empty(0, dtype.numpy))
    if dtype.is_floating_point or dtype is image.dtype:
        return image.to(dtype) if before == after else image.to(dtype) / before
    if image.dtype.is_floating_point:
        if after > 2 / np.finfo(np.promote_types(image.dtype.numpy, np.float32)).eps:
            raise DTypeError(f"ConvertImageDtype: {image.dtype} cannot hold the levels of {dtype}.")
        return (image * (after + 1 - 1e-3)).to(dtype)
    if before > after:
        return (image // ((before + 1) // (after + 1))).to(dtype)
    return image.to(dtype) * ((after + 1) // (before + 1))


def normalize(tensor: Any, mean: Any, std: Any, inplace: bool = False) -> Tensor:
    """(tensor - mean) / std for (..., channels, height, width), by channel or for all."""
    mean, std = statistics(mean, std)
    check_statistics(tensor, mean, std)
    result = _normalize(tensor, mean=mean, std=std)
    return tensor.copy_(result) if inplace and isinstance(tensor, Tensor) else result


@composite
def _normalize(x: Tensor, *, mean: tuple[float, ...], std: tuple[float, ...]) -> Tensor:
    return (x - x.new_tensor(mean)[:, None, None]) / x.new_tensor(std)[:, None, None]


def statistics(mean: Any, std: Any) -> tuple[tuple[float, ...], tuple[float, ...]]:
    mean, std = (tuple(np.ravel(np.asarray(x, float)).tolist()) for x in (mean, std))
    if 0 in std:
        raise ValueError(f"Normalize: cannot divide by a std of {std}.")
    return mean, std


def check_statistics(x: Any, mean: Any, std: Any) -> None:
    if not isinstance(x, (Tensor, np.ndarray)) or not is_floating(x):
        raise DTypeError(
            f"Normalize: needs a floating-point tensor, not {described(x)}.\n"
            "  fix: put `ToTensor()` before it."
        )
    if x.ndim < 3 or not {len(mean), len(std)} <= {1, x.shape[-3]}:
        raise ShapeError(
            f"Normalize: {len(mean)} means and {len(std)} deviations do not fit "
            f"(..., channels, height, width) = {x.shape}."
        )
