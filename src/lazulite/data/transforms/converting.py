"""Transforms between images and tensors, and of a tensor's range."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from lazulite.core.record import composite
from lazulite.core.tensors.tensor import Tensor
from lazulite.data.transforms import functional as F
from lazulite.data.transforms.base import Transform
from lazulite.data.transforms.functional.converting import (
    check_statistics,
    scaled_planes,
    statistics,
)
from lazulite.ops.creation import tensor
from lazulite.ops.limits import get_default_dtype

__all__ = [
    "Compose", "ConvertImageDtype", "LinearTransformation", "Normalize", "PILToTensor", "ToDtype",
    "ToImage", "ToPILImage", "ToTensor",
]  # fmt: skip


class Compose(Transform):
    """One transform or function after another: `Compose([RandomHorizontalFlip(), ToTensor()])`."""

    transforms: Sequence[Callable[..., Any]]

    def forward(self, *inputs: Any) -> Any:
        steps, result = list(self.transforms), inputs if len(inputs) > 1 else inputs[0]
        while steps:
            step = steps.pop(0)
            if len(inputs) > 1:
                result = step(*result)
            elif type(step) is ToTensor and steps and type(steps[0]) is Normalize:
                # On the array, or each sample would leave work for the recorder.
                result = tensor(_normalized_array(scaled_planes(result), steps.pop(0)))
            else:
                result = step(result)
        return result


class ToTensor(Transform):
    """An image, or a (height, width, channels) array, as a (channels, height, width) tensor.

    Bytes are scaled from 0 to 1, in the default floating-point type. Wider integers, as in a depth
    map, keep their values.
    """

    def forward(self, pic: Any) -> Tensor:
        return F.to_tensor(pic)


class PILToTensor(Transform):
    """`ToTensor`, without the scaling."""

    def forward(self, pic: Any) -> Tensor:
        return F.pil_to_tensor(pic)


class ToImage(Transform):
    """`PILToTensor`, which also lets a tensor through."""

    def forward(self, pic: Any) -> Tensor:
        if isinstance(pic, Tensor):
            return pic[None] if pic.ndim == 2 else pic
        return F.pil_to_tensor(pic)


class ToPILImage(Transform):
    """A (channels, height, width) tensor, or a (height, width, channels) array, as an image."""

    mode: str | None = None

    def forward(self, pic: Any) -> Image.Image:
        return F.to_pil_image(pic, self.mode)


class ConvertImageDtype(Transform):
    """Convert a tensor so that white stays white: 1 for floats, and 255 for bytes."""

    dtype: Any

    def forward(self, image: Tensor) -> Tensor:
        return F.convert_image_dtype(image, self.dtype)


class ToDtype(Transform):
    """Convert a tensor: plainly, or with `scale` as `ConvertImageDtype` does."""

    dtype: Any
    scale: bool = False

    def forward(self, image: Tensor) -> Tensor:
        return F.convert_image_dtype(image, self.dtype) if self.scale else image.to(self.dtype)


class Normalize(Transform):
    """(x - mean) / std for a (..., channels, height, width) tensor, by channel or for all."""

    mean: Any
    std: Any
    inplace: bool = False

    def __post_init__(self) -> None:
        self.mean, self.std = statistics(self.mean, self.std)

    def forward(self, tensor: Tensor) -> Tensor:
        return F.normalize(tensor, self.mean, self.std, self.inplace)


class LinearTransformation(Transform):
    """(x - mean_vector) @ transformation_matrix for each flattened image, as whitening needs."""

    transformation_matrix: Tensor
    mean_vector: Tensor

    def forward(self, tensor: Tensor) -> Tensor:
        rows = tensor.flatten(-3) - self.mean_vector
        return (rows @ self.transformation_matrix.to(rows.dtype)).reshape(tensor.shape)


def _normalized_array(planes: np.ndarray, rule: Any) -> np.ndarray:
    check_statistics(planes, rule.mean, rule.std)
    planes -= np.array(rule.mean, planes.dtype)[:, None, None]
    planes /= np.array(rule.std, planes.dtype)[:, None, None]
    return planes


@composite
def _from_bytes(x: Tensor) -> Tensor:
    return x.to(get_default_dtype()) / 255


def for_batches(transform: Any) -> Compose | None:
    """The same transform for a (N, channels, height, width) batch of bytes, if there is one."""
    steps = transform.transforms if type(transform) is Compose else [transform]
    if [type(step) for step in steps] not in ([ToTensor], [ToTensor, Normalize]):
        return None
    return Compose([_from_bytes, *steps[1:]])
