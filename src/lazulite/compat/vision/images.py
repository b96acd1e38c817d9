"""The helpers for image files in `torchvision.datasets.folder` and `torchvision.io`."""

from __future__ import annotations

import os
from enum import Enum

import numpy as np
from PIL import Image

import lazulite as lz
from lazulite.data.folders import default_loader

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
pil_loader = default_loader


def is_image_file(filename: str) -> bool:
    """Whether a name ends as an image's does."""
    return filename.lower().endswith(IMG_EXTENSIONS)


class ImageReadMode(Enum):
    """The channels to read an image into. Each value is Pillow's name for them."""

    UNCHANGED, GRAY, GRAY_ALPHA, RGB, RGB_ALPHA = None, "L", "LA", "RGB", "RGBA"


def read_image(
    path: str | os.PathLike[str], mode: ImageReadMode | str = ImageReadMode.UNCHANGED
) -> lz.Tensor:
    """A file's pixels, as (channels, height, width)."""
    wanted = (ImageReadMode[mode.upper()] if isinstance(mode, str) else mode).value
    with Image.open(path) as image:
        if image.mode not in ("L", "LA", "RGB", "RGBA"):
            raise NotImplementedError(f"lazulite lacks read_image for the mode {image.mode}.")
        pixels = np.asarray(image.convert(wanted or image.mode))
    return lz.tensor(np.atleast_3d(pixels).transpose(2, 0, 1))


decode_image = read_image
