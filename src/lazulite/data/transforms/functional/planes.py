"""The kinds of image that a transform takes, and running one formula on any of them.

A formula works on planes of shape (..., channels, height, width). Those are a NumPy array, since
recording work whose sizes are random would cost more than doing it. Only a tensor that needs a
gradient, or is on a GPU, is handed over as it is, so formulas use what the two types share.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from lazulite.core import devices
from lazulite.core.ir import dtypes
from lazulite.core.recording.grad_mode import is_grad_enabled
from lazulite.core.tensors.tensor import Tensor
from lazulite.data.deep_images import DeepImage
from lazulite.ops.creation import tensor

__all__ = ["get_dimensions", "get_image_num_channels", "get_image_size"]

Planes = Any  # an array or a tensor
Size = int | Sequence[int]
Fill = float | Sequence[float] | None

PICTURES = (Image.Image, DeepImage)


def get_dimensions(img: Any) -> list[int]:
    """The numbers of channels, rows and columns."""
    if isinstance(img, PICTURES):
        return [Image.getmodebands(img.mode), img.height, img.width]
    return [1, *checked(img).shape][-3:]


def get_image_num_channels(img: Any) -> int:
    """The number of channels."""
    return get_dimensions(img)[0]


def get_image_size(img: Any) -> list[int]:
    """The width and the height."""
    return get_dimensions(img)[:0:-1]


def checked(img: Any) -> Tensor:
    if not isinstance(img, Tensor) or img.ndim < 2:
        raise TypeError(f"a transform needs a Pillow image or a tensor, not {described(img)}.")
    return img


def described(x: Any) -> str:
    return f"{type(x).__name__} of {x.dtype} {x.shape}" if hasattr(x, "dtype") else type(x).__name__


def on_planes(img: Any, formula: Callable[[Planes], Planes], *, recordable: bool = True) -> Any:
    """A formula's result as an image of the same kind. One that needs NumPy is not `recordable`."""
    if isinstance(img, DeepImage):
        planes = formula(np.asarray(img).transpose(2, 0, 1))
        return DeepImage.of(planes) if len(planes) == 3 else Image.fromarray(planes[0])
    if isinstance(img, Image.Image):
        pixels = formula(np.atleast_3d(np.asarray(img)).transpose(2, 0, 1)).transpose(1, 2, 0)
        if img.mode == "1":
            return Image.fromarray(pixels[..., 0])
        result = Image.frombytes(img.mode, pixels.shape[1::-1], pixels.tobytes())
        if img.mode == "P":
            result.putpalette(img.getpalette() or ())
        return result
    has_gradient = checked(img).requires_grad and is_grad_enabled()
    if has_gradient and not recordable:
        raise RuntimeError("this transform has no gradient.\n  fix: `detach()` the tensor first.")
    if recordable and (has_gradient or img.device is not devices.CPU):
        return formula(img)
    return tensor(formula(np.array(img)), img.dtype, img.device)


def is_floating(x: Planes) -> bool:
    return dtypes.as_dtype(x.dtype).is_floating_point


def white_of(x: Planes) -> float:
    """The level of white: 1 for floating-point types, and else the largest that the type holds."""
    dtype = dtypes.as_dtype(x.dtype)
    return 1 if dtype.is_floating_point or dtype is dtypes.bool_ else int(np.iinfo(dtype.numpy).max)


def floats(x: Planes) -> Planes:
    """Planes in a type that can hold a weighted sum of them."""
    if dtypes.as_dtype(x.dtype) in (dtypes.float32, dtypes.float64):
        return x
    return x.float() if isinstance(x, Tensor) else x.astype(np.float32)


def constant(values: Any, like: Planes) -> Planes:
    """Numbers with the type and the device of some planes."""
    array = np.asarray(values)
    return like.new_tensor(array) if isinstance(like, Tensor) else array.astype(like.dtype)


def chosen(condition: np.ndarray, x: Planes, otherwise: Any) -> Planes:
    if isinstance(x, Tensor):
        return x.where(tensor(condition, device=x.device), constant(otherwise, x))
    return np.where(condition, x, constant(otherwise, x))


def typed(result: Planes, like: Planes, *, rounded: bool = True) -> Planes:
    """Floats in the type of other planes. Unless they are `rounded`, integers are truncated."""
    if rounded and not is_floating(like):
        result = result.round()
        result = result.clip(0, 255) if white_of(like) == 255 else result
    return result.to(like.dtype) if isinstance(result, Tensor) else result.astype(like.dtype)


def levels(fill: Fill, img: Any) -> np.ndarray:
    """A colour to fill planes with. For a `DeepImage`, as for its 8-bit peers, white is 255."""
    colour = np.ravel(0 if fill is None else fill)
    if len(colour) not in (1, get_image_num_channels(img)):
        raise ValueError(f"fill needs one number, or one for each channel, not {fill}.")
    colour = colour / 255 if isinstance(img, DeepImage) else colour
    return colour.reshape((-1, 1, 1) if len(colour) > 1 else ())


def pillow_colour(fill: Fill, img: Image.Image) -> Any:
    colour = np.broadcast_to(levels(fill, img).ravel(), get_image_num_channels(img))
    colour = colour.astype(float if img.mode == "F" else int).tolist()
    return tuple(colour) if len(colour) > 1 else colour[0]


def listed(setting: Any) -> list[Any]:
    """One number or several. It runs for each sample, where NumPy would take too long."""
    if hasattr(setting, "tolist"):
        setting = setting.tolist()
    return list(setting) if isinstance(setting, (tuple, list)) else [setting]


def height_and_width(size: Size) -> tuple[int, int]:
    sides = [int(side) for side in listed(size)]
    if len(sides) not in (1, 2) or min(sides) < 1:
        raise ValueError(f"a size must be (height, width) or one number, above 0, not {size}.")
    return sides[0], sides[-1]
