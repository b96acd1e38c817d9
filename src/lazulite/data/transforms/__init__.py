"""Transforms of images, with torchvision's names, arguments and results.

They take a Pillow image, a `DeepImage`, or a tensor of shape (..., channels, height, width).
Random ones draw from lazulite's generator. Sizes are (height, width), or one number for a square.
"""

# ruff: noqa: F403, F405 (each module lists its public names in `__all__`)

from lazulite.data.transforms import functional as functional
from lazulite.data.transforms.base import Transform
from lazulite.data.transforms.colour import *
from lazulite.data.transforms.composing import *
from lazulite.data.transforms.converting import *
from lazulite.data.transforms.functional.resampling import InterpolationMode as InterpolationMode
from lazulite.data.transforms.geometry import *
from lazulite.data.transforms.mixing import *
from lazulite.data.transforms.policies import *

__all__ = [
    "AutoAugment", "AutoAugmentPolicy", "CenterCrop", "ColorJitter", "Compose", "ConvertImageDtype",
    "CutMix", "FiveCrop", "GaussianBlur", "Grayscale", "Identity", "InterpolationMode", "Lambda",
    "LinearTransformation", "MixUp", "Normalize", "PILToTensor", "Pad", "RandAugment",
    "RandomAdjustSharpness", "RandomAffine", "RandomApply", "RandomAutocontrast", "RandomChoice",
    "RandomCrop", "RandomEqualize", "RandomErasing", "RandomGrayscale", "RandomHorizontalFlip",
    "RandomInvert", "RandomOrder", "RandomPerspective", "RandomPosterize", "RandomResizedCrop",
    "RandomRotation", "RandomSolarize", "RandomVerticalFlip", "Resize", "TenCrop", "ToDtype",
    "ToImage", "ToPILImage", "ToTensor", "Transform", "TrivialAugmentWide",
]  # fmt: skip
