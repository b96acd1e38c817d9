"""Transforms that change an image's levels."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazulite.data.transforms import functional as F
from lazulite.data.transforms.base import Range, Transform, around, between, happens, shuffled
from lazulite.data.transforms.functional.planes import Size

__all__ = [
    "ColorJitter", "GaussianBlur", "Grayscale", "RandomAdjustSharpness", "RandomAutocontrast",
    "RandomEqualize", "RandomGrayscale", "RandomInvert", "RandomPosterize", "RandomSolarize",
]  # fmt: skip

_JITTERS = (F.adjust_brightness, F.adjust_contrast, F.adjust_saturation, F.adjust_hue)


class ColorJitter(Transform):
    """Change the brightness, contrast, saturation and hue by random amounts, in a random order.

    Each setting is a range, or a distance from the neutral amount: 0 for the hue, and otherwise 1.
    """

    brightness: Any = 0
    contrast: Any = 0
    saturation: Any = 0
    hue: Any = 0

    def __post_init__(self) -> None:
        for name in ("brightness", "contrast", "saturation", "hue"):
            setting = getattr(self, name)
            neutral, least, most = (0, -0.5, 0.5) if name == "hue" else (1, 0, np.inf)
            low, high = around(neutral, setting, name)
            if neutral and not np.ndim(setting):
                low = max(low, 0)
            if not least <= low <= high <= most:
                raise ValueError(f"ColorJitter: {name} lies from {least} to {most}, not {setting}.")
            setattr(self, name, None if low == high == neutral else (low, high))

    @staticmethod
    def get_params(brightness: Any, contrast: Any, saturation: Any, hue: Any) -> tuple[Any, ...]:
        """The order of the four changes, and then an amount from each range that is not None."""
        ranges = (brightness, contrast, saturation, hue)
        return shuffled(4), *(None if each is None else between(*each) for each in ranges)

    def forward(self, img: Any) -> Any:
        order, *amounts = self.get_params(self.brightness, self.contrast, self.saturation, self.hue)
        for i in order:
            img = img if amounts[i] is None else _JITTERS[i](img, amounts[i])
        return img


class Grayscale(Transform):
    """The image's brightness, in one channel or in three equal ones."""

    num_output_channels: int = 1

    def forward(self, img: Any) -> Any:
        return F.rgb_to_grayscale(img, self.num_output_channels)


class RandomGrayscale(Transform):
    """Make the channels equally grey, with probability `p`."""

    p: float = 0.1

    def forward(self, img: Any) -> Any:
        return F.rgb_to_grayscale(img, F.get_image_num_channels(img)) if happens(self.p) else img


class GaussianBlur(Transform):
    """Blur with a Gaussian of an odd size, whose deviation `sigma` may be a range to draw from."""

    kernel_size: Size
    sigma: Range = (0.1, 2.0)

    @staticmethod
    def get_params(sigma_min: float, sigma_max: float) -> float:
        """A deviation from a range."""
        return between(sigma_min, sigma_max)

    def forward(self, img: Any) -> Any:
        sigma = self.get_params(*np.broadcast_to(self.sigma, 2))
        return F.gaussian_blur(img, self.kernel_size, sigma)


class RandomAdjustSharpness(Transform):
    """`functional.adjust_sharpness`, with probability `p`."""

    sharpness_factor: float
    p: float = 0.5

    def forward(self, img: Any) -> Any:
        return F.adjust_sharpness(img, self.sharpness_factor) if happens(self.p) else img


class RandomAutocontrast(Transform):
    """`functional.autocontrast`, with probability `p`."""

    p: float = 0.5

    def forward(self, img: Any) -> Any:
        return F.autocontrast(img) if happens(self.p) else img


class RandomEqualize(Transform):
    """`functional.equalize`, with probability `p`."""

    p: float = 0.5

    def forward(self, img: Any) -> Any:
        return F.equalize(img) if happens(self.p) else img


class RandomInvert(Transform):
    """`functional.invert`, with probability `p`."""

    p: float = 0.5

    def forward(self, img: Any) -> Any:
        return F.invert(img) if happens(self.p) else img


class RandomPosterize(Transform):
    """`functional.posterize`, with probability `p`."""

    bits: int
    p: float = 0.5

    def forward(self, img: Any) -> Any:
        return F.posterize(img, self.bits) if happens(self.p) else img


class RandomSolarize(Transform):
    """`functional.solarize`, with probability `p`."""

    threshold: float
    p: float = 0.5

    def forward(self, img: Any) -> Any:
        return F.solarize(img, self.threshold) if happens(self.p) else img
