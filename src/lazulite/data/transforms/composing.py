"""Transforms that apply others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lazulite.data.transforms.base import Transform, happens, numpy_generator, shuffled
from lazulite.data.transforms.converting import Compose

__all__ = ["Identity", "Lambda", "RandomApply", "RandomChoice", "RandomOrder"]


class Identity(Transform):
    """The image as it is."""

    def forward(self, img: Any) -> Any:
        return img


class Lambda(Transform):
    """A function as a transform. `Compose` also takes the function itself."""

    lambd: Callable[[Any], Any]

    def forward(self, img: Any) -> Any:
        return self.lambd(img)


class RandomApply(Transform):
    """All of the transforms with probability `p`, and otherwise none."""

    transforms: Sequence[Callable[..., Any]]
    p: float = 0.5

    def forward(self, img: Any) -> Any:
        return Compose(self.transforms)(img) if happens(self.p) else img


class RandomChoice(Transform):
    """One of the transforms, drawn evenly or in proportion to `p`."""

    transforms: Sequence[Callable[..., Any]]
    p: Sequence[float] | None = None

    def forward(self, *inputs: Any) -> Any:
        chances = None if self.p is None else np.divide(self.p, sum(self.p))
        return self.transforms[numpy_generator().choice(len(self.transforms), p=chances)](*inputs)


class RandomOrder(Transform):
    """All of the transforms, in a random order."""

    transforms: Sequence[Callable[..., Any]]

    def forward(self, img: Any) -> Any:
        return Compose([self.transforms[i] for i in shuffled(len(self.transforms))])(img)
