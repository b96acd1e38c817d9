"""Augmentation by a few operations from a fixed set, each at one of some magnitudes."""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping
from typing import Any

from lazulite.core.tensors.tensor import Tensor
from lazulite.data.transforms import functional as F
from lazulite.data.transforms.base import Transform, happens, up_to
from lazulite.data.transforms.functional.planes import Fill, white_of
from lazulite.data.transforms.functional.resampling import Interpolation

__all__ = ["AutoAugment", "AutoAugmentPolicy", "RandAugment", "TrivialAugmentWide"]

_ENHANCERS = {
    "Brightness": F.adjust_brightness,
    "Color": F.adjust_saturation,
    "Contrast": F.adjust_contrast,
    "Sharpness": F.adjust_sharpness,
}
_PLAIN = {"AutoContrast": F.autocontrast, "Equalize": F.equalize, "Invert": F.invert}
_SIGNED = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate", *_ENHANCERS)
_DRAWN = ("Identity", *_SIGNED, "Posterize", "Solarize", "AutoContrast", "Equalize")


class _Policy(Transform):
    def _strongest(self, width: int, height: int) -> Mapping[str, float]:
        """Each operation's amount at the highest magnitude."""
        moves = {"TranslateX": 150 / 331 * width, "TranslateY": 150 / 331 * height}
        others = {"ShearX": 0.3, "ShearY": 0.3, "Rotate": 30, "Posterize": 4}
        return moves | others | dict.fromkeys(_ENHANCERS, 0.9)

    def _apply(self: Any, img: Any, name: str, strength: float) -> Any:
        """One operation, with a random sign. Its `strength` is from 0 to 1."""
        amount = strength * self._strongest(*F.get_image_size(img)).get(name, 1)
        amount *= -1 if name in _SIGNED and up_to(1) else 1
        warping = self.interpolation, self.fill
        if name in _ENHANCERS:
            return _ENHANCERS[name](img, 1 + amount)
        if name.startswith(("Shear", "Translate")):
            x, y = (amount, 0) if name.endswith("X") else (0, amount)
            if name.startswith("Translate"):
                return F.affine(img, 0, (int(x), int(y)), 1, 0, *warping)
            angles = [math.degrees(math.atan(slope)) for slope in (x, y)]
            return F.affine(img, 0, (0, 0), 1, angles, *warping, center=(0, 0))
        if name == "Rotate":
            return F.rotate(img, amount, self.interpolation, fill=self.fill)
        if name == "Posterize":
            return F.posterize(img, 8 - round(amount))
        if name == "Solarize":
            return F.solarize(
                img, (1 - amount) * (white_of(img) if isinstance(img, Tensor) else 255)
            )
        return img if name == "Identity" else _PLAIN[name](img)


class RandAugment(_Policy):
    """`num_ops` operations drawn from 14, at one magnitude below `num_magnitude_bins`."""

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: Interpolation = "nearest"
    fill: Fill = None

    def forward(self, img: Any) -> Any:
        highest = self.num_magnitude_bins - 1
        if not 0 <= self.magnitude <= highest:
            raise ValueError(f"RandAugment: magnitude is 0 to {highest}, not {self.magnitude}.")
        for _ in range(self.num_ops):
            img = self._apply(img, _DRAWN[up_to(len(_DRAWN) - 1)], self.magnitude / highest)
        return img


class TrivialAugmentWide(_Policy):
    """One of `RandAugment`'s operations, at a random magnitude from a wider range."""

    num_magnitude_bins: int = 31
    interpolation: Interpolation = "nearest"
    fill: Fill = None

    def _strongest(self, width: int, height: int) -> Mapping[str, float]:
        others = {"TranslateX": 32, "TranslateY": 32, "Rotate": 135, "Posterize": 6}
        return dict.fromkeys(_SIGNED, 0.99) | others

    def forward(self, img: Any) -> Any:
        highest = self.num_magnitude_bins - 1
        return self._apply(img, _DRAWN[up_to(len(_DRAWN) - 1)], up_to(highest) / highest)


class AutoAugmentPolicy(enum.StrEnum):
    """The data sets on which the policies of `AutoAugment` were learnt."""

    IMAGENET = "imagenet"
    CIFAR10 = "cifar10"
    SVHN = "svhn"


class AutoAugment(_Policy):
    """One of the 25 pairs of operations that Cubuk and others (2019) learnt for a data set."""

    policy: AutoAugmentPolicy | str = "imagenet"
    interpolation: Interpolation = "nearest"
    fill: Fill = None

    def __post_init__(self) -> None:
        words = _LEARNT[AutoAugmentPolicy(self.policy)].replace(",", "").split()
        steps = [
            (name, float(p), None if magnitude == "-" else int(magnitude))
            for name, p, magnitude in zip(words[::3], words[1::3], words[2::3], strict=True)
        ]
        self.policies = list(zip(steps[::2], steps[1::2], strict=True))

    def forward(self, img: Any) -> Any:
        for name, p, magnitude in self.policies[up_to(len(self.policies) - 1)]:
            img = self._apply(img, name, (magnitude or 0) / 9) if happens(p) else img
        return img


# Pairs of operations, each with its probability and its magnitude from 0 to 9.
_LEARNT = {
    "imagenet": """
        Posterize 0.4 8 Rotate 0.6 9, Solarize 0.6 5 AutoContrast 0.6 -,
        Equalize 0.8 - Equalize 0.6 -, Posterize 0.6 7 Posterize 0.6 6,
        Equalize 0.4 - Solarize 0.2 4, Equalize 0.4 - Rotate 0.8 8,
        Solarize 0.6 3 Equalize 0.6 -, Posterize 0.8 5 Equalize 1 -,
        Rotate 0.2 3 Solarize 0.6 8, Equalize 0.6 - Posterize 0.4 6,
        Rotate 0.8 8 Color 0.4 0, Rotate 0.4 9 Equalize 0.6 -,
        Equalize 0 - Equalize 0.8 -, Invert 0.6 - Equalize 1 -,
        Color 0.6 4 Contrast 1 8, Rotate 0.8 8 Color 1 2,
        Color 0.8 8 Solarize 0.8 7, Sharpness 0.4 7 Invert 0.6 -,
        ShearX 0.6 5 Equalize 1 -, Color 0.4 0 Equalize 0.6 -,
        Equalize 0.4 - Solarize 0.2 4, Solarize 0.6 5 AutoContrast 0.6 -,
        Invert 0.6 - Equalize 1 -, Color 0.6 4 Contrast 1 8,
        Equalize 0.8 - Equalize 0.6 -,
    """,
    "cifar10": """
        Invert 0.1 - Contrast 0.2 6, Rotate 0.7 2 TranslateX 0.3 9,
        Sharpness 0.8 1 Sharpness 0.9 3, ShearY 0.5 8 TranslateY 0.7 9,
        AutoContrast 0.5 - Equalize 0.9 -, ShearY 0.2 7 Posterize 0.3 7,
        Color 0.4 3 Brightness 0.6 7, Sharpness 0.3 9 Brightness 0.7 9,
        Equalize 0.6 - Equalize 0.5 -, Contrast 0.6 7 Sharpness 0.6 5,
        Color 0.7 7 TranslateX 0.5 8, Equalize 0.3 - AutoContrast 0.4 -,
        TranslateY 0.4 3 Sharpness 0.2 6, Brightness 0.9 6 Color 0.2 8,
        Solarize 0.5 2 Invert 0 -, Equalize 0.2 - AutoContrast 0.6 -,
        Equalize 0.2 - Equalize 0.6 -, Color 0.9 9 Equalize 0.6 -,
        AutoContrast 0.8 - Solarize 0.2 8, Brightness 0.1 3 Color 0.7 0,
        Solarize 0.4 5 AutoContrast 0.9 -, TranslateY 0.9 9 TranslateY 0.7 9,
        AutoContrast 0.9 - Solarize 0.8 3, Equalize 0.8 - Invert 0.1 -,
        TranslateY 0.7 9 AutoContrast 0.9 -,
    """,
    "svhn": """
        ShearX 0.9 4 Invert 0.2 -, ShearY 0.9 8 Invert 0.7 -,
        Equalize 0.6 - Solarize 0.6 6, Invert 0.9 - Equalize 0.6 -,
        Equalize 0.6 - Rotate 0.9 3, ShearX 0.9 4 AutoContrast 0.8 -,
        ShearY 0.9 8 Invert 0.4 -, ShearY 0.9 5 Solarize 0.2 6,
        Invert 0.9 - AutoContrast 0.8 -, Equalize 0.6 - Rotate 0.9 3,
        ShearX 0.9 4 Solarize 0.3 3, ShearY 0.8 8 Invert 0.7 -,
        Equalize 0.9 - TranslateY 0.6 6, Invert 0.9 - Equalize 0.6 -,
        Contrast 0.3 3 Rotate 0.8 4, Invert 0.8 - TranslateY 0 2,
        ShearY 0.7 6 Solarize 0.4 8, Invert 0.6 - Rotate 0.8 4,
        ShearY 0.3 7 TranslateX 0.9 3, ShearX 0.1 6 Invert 0.6 -,
        Solarize 0.7 2 TranslateY 0.6 7, ShearY 0.8 4 Invert 0.8 -,
        ShearX 0.7 9 TranslateY 0.8 3, ShearY 0.8 5 AutoContrast 0.7 -,
        ShearX 0.7 2 Invert 0.1 -,
    """,
}
