"""Metrics of the order in which a classifier's scores put the samples."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from lazulite.core.errors import DTypeError
from lazulite.core.ir.primitives import StopGradient
from lazulite.core.record import composite
from lazulite.core.tensors.tensor import Tensor, current_value
from lazulite.metrics.labels import IGNORED, rows
from lazulite.metrics.metric import Array, Metric, together

__all__ = ["AUC"]


class AUC(Metric):
    """The area under the ROC curve. It keeps every score, and is NaN if only one class occurs.

    The output is one score a sample, or logits or probabilities (batch, classes, ...). With more
    than two classes, it is the mean over those that occur, each against the rest.
    """

    def reset(self) -> None:
        self._batches: list[Any] = []  # scores and labels

    def update(self, output: Any, target: Any) -> None:
        output, target = together(output, target)
        output = Tensor(current_value(output))  # without its history
        self._batches.append(_kept(output, target, name=self.name))

    def state_dict(self) -> dict[str, Any]:
        if not self._batches:
            return {}
        scores, labels = (np.concatenate(column) for column in zip(*self._batches, strict=True))
        return {"scores": scores, "labels": labels}

    def merge(self, state: Mapping[str, Any]) -> None:
        if state:
            self._batches.append((state["scores"], state["labels"]))

    def compute(self) -> float:
        state = self.state_dict()
        if not state or not (counted := state["labels"] != IGNORED).any():
            raise self._nothing_seen()
        scores, labels = state["scores"][counted].astype(np.float64), state["labels"][counted]
        present = np.unique(labels)
        if len(present) < 2 or np.isnan(scores).any():
            return math.nan
        if scores.ndim == 1:
            return _area(scores, labels == 1)
        logits = scores.min() < 0 or not np.allclose(scores.sum(1), 1, atol=0.01)
        if scores.shape[1] == 2:
            return _area(scores[:, 1] - scores[:, 0] if logits else scores[:, 1], labels == 1)
        if logits:
            scores -= np.logaddexp.reduce(scores, 1, keepdims=True)
        return float(np.mean([_area(scores[:, c], labels == c) for c in present]))


@composite
def _kept(output: Tensor, target: Tensor, *, name: str) -> tuple[Tensor, Tensor]:
    if not output.dtype.is_floating_point:
        raise DTypeError(f"{name}: needs scores, not predicted classes of {output.dtype.name}.")
    scores, labels, _ = rows(name, output, target)
    return StopGradient()(scores), labels


def _area(scores: Array, positive: Array) -> float:
    """The chance that a positive sample outscores a negative one, with ties counting half."""
    negatives = np.sort(scores[~positive])
    below = sum(np.searchsorted(negatives, scores[positive], side) for side in ("left", "right"))
    return float(np.mean(below) / (2 * len(negatives)))
