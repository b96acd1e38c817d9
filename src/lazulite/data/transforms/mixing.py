"""Transforms of a whole batch, which mix each image and its label with those before them."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY
from typing import Any

from lazulite.core.errors import ShapeError
from lazulite.core.ir.primitives import Check
from lazulite.core.record import composite
from lazulite.core.tensors.tensor import Tensor
from lazulite.data.transforms.base import Transform, numpy_generator, up_to
from lazulite.ops.creation import arange, received
from lazulite.ops.elementwise import where

__all__ = ["CutMix", "MixUp"]


class _Mixing(Transform):
    _: KW_ONLY
    alpha: float = 1.0
    num_classes: int | None = None

    def _mixed(self, images: Tensor, share: float) -> tuple[Tensor, float]:
        """The new images, and the share that each really keeps of itself."""
        raise NotImplementedError

    def forward(self, *batch: Any) -> tuple[Tensor, Tensor]:
        images, labels = (x if isinstance(x, Tensor) else received(x) for x in _pair(batch))
        name = type(self).__name__
        if images.ndim < 4 or labels.ndim not in (1, 2) or len(labels) != len(images):
            raise ShapeError(
                f"{name}: needs a batch of images and its labels, not {images.shape} and"
                f" {labels.shape}.\n  fix: apply it to the loader's batches, not to its samples."
            )
        if labels.ndim == 1:
            if self.num_classes is None:
                raise ValueError(f"{name}: give num_classes, since the labels are class numbers.")
            labels = _one_hot(labels, classes=self.num_classes)
        images, share = self._mixed(images, float(numpy_generator().beta(self.alpha, self.alpha)))
        return images, _blended(labels if labels.is_floating_point() else labels.float(), share)


class MixUp(_Mixing):
    """Blend the images of a batch in pairs, by a share that is drawn from Beta(alpha, alpha).

        images, targets = MixUp(num_classes=10)(images, labels)

    The targets are rows of probabilities, which `F.cross_entropy` takes.
    """

    def _mixed(self, images: Tensor, share: float) -> tuple[Tensor, float]:
        return _blended(images, share), share


class CutMix(_Mixing):
    """As `MixUp`, but a box of each image is replaced with that part of another."""

    def _mixed(self, images: Tensor, share: float) -> tuple[Tensor, float]:
        edges = []
        for side in images.shape[-2:]:
            centre, reach = up_to(side - 1), int(side * math.sqrt(1 - share) / 2)
            edges += [max(centre - reach, 0), min(centre + reach, side)]
        top, bottom, left, right = edges
        pasted = (bottom - top) * (right - left) / math.prod(images.shape[-2:])
        return _pasted(images, *edges), 1 - pasted


def _pair(batch: tuple[Any, ...]) -> Any:
    pair = batch[0] if len(batch) == 1 and isinstance(batch[0], tuple | list) else batch
    if len(pair) != 2:
        raise TypeError("MixUp and CutMix take a batch of images and its labels.")
    return pair


@composite
def _one_hot(labels: Tensor, *, classes: int) -> Tensor:
    hits = labels[:, None] == arange(classes)
    Check(IndexError, f"label {{}} is not a class from 0 to {classes - 1}.")(hits.any(1), labels)
    return hits.float()


@composite
def _blended(x: Tensor, share: Any) -> Tensor:
    return x * share + x.roll(1, 0) * (1 - share)


@composite
def _pasted(x: Tensor, top: Any, bottom: Any, left: Any, right: Any) -> Tensor:
    """The edges are operands, so that one program serves for every box."""
    rows, columns = arange(x.shape[-2])[:, None], arange(x.shape[-1])
    inside = (rows >= top) & (rows < bottom) & (columns >= left) & (columns < right)
    return where(inside, x.roll(1, 0), x)
