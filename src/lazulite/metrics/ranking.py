"""Metrics of the order in which a classifier's scores put the samples."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import starmap
from typing import Any

import numpy as np

from lazulite.core.errors import DTypeError
from lazulite.core.ir.primitives import StopGradient
from lazulite.core.record import composite
from lazulite.core.tensors.tensor import Tensor, current_value
from lazulite.metrics.labels import IGNORED, label_rows, rows
from lazulite.metrics.metric import Array, Metric, together

__all__ = ["AUC", "AveragePrecision"]


class _Ranking(Metric):
    """A measure of one score's order against one yes or no, and its mean over classes or labels."""

    def __init__(self, name: str | None = None, *, multilabel: bool = False) -> None:
        self.multilabel = multilabel
        super().__init__(name)

    @staticmethod
    def _of_column(scores: Array, positive: Array) -> float:
        """The measure, or NaN where it is not defined."""
        raise NotImplementedError

    def reset(self) -> None:
        self._batches: list[Any] = []  # scores and labels

    def update(self, output: Any, target: Any) -> None:
        output, target = together(output, target)
        output = Tensor(current_value(output))  # without its history
        self._batches.append(_kept(output, target, name=self.name, multilabel=self.multilabel))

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
        scores, labels = state["scores"].astype(np.float64), state["labels"]
        if np.isnan(scores[counted]).any():
            return math.nan
        if self.multilabel:
            columns = zip(scores.T, labels.T, counted.T, strict=True)
            pairs = [(x[known], y[known] == 1) for x, y, known in columns]
        else:
            pairs = _each_against_the_rest(scores[counted], labels[counted])
        found = [x for x in starmap(self._of_column, pairs) if not math.isnan(x)]
        return float(np.mean(found)) if found else math.nan


class AUC(_Ranking):
    """The area under the ROC curve. It keeps every score, and is NaN if only one class occurs.

    The output is one score a sample, or logits or probabilities (batch, classes, ...). With more
    than two classes, it is the mean over those that occur, each against the rest. With
    `multilabel`, it is the mean over the labels that some samples have and others lack.
    """

    @staticmethod
    def _of_column(scores: Array, positive: Array) -> float:
        """The chance that a positive sample outscores a negative one, with ties counting half."""
        if positive.all() or not positive.any():
            return math.nan
        negatives, positives = np.sort(scores[~positive]), scores[positive]
        below = sum(np.searchsorted(negatives, positives, side) for side in ("left", "right"))
        return float(np.mean(below) / (2 * len(negatives)))


class AveragePrecision(_Ranking):
    """The mean of the precision at each positive sample's score. It keeps every score.

    Inputs are as for `AUC`. With several classes or labels, it is the mean over those that occur.
    """

    def __init__(self, name: str = "average_precision", *, multilabel: bool = False) -> None:
        super().__init__(name, multilabel=multilabel)

    @staticmethod
    def _of_column(scores: Array, positive: Array) -> float:
        if not positive.any():
            return math.nan
        positives = scores[positive]
        hits, chosen = (
            len(x) - np.searchsorted(np.sort(x), positives) for x in (positives, scores)
        )
        return float(np.mean(hits / chosen))


def _each_against_the_rest(scores: Array, labels: Array) -> list[tuple[Array, Array]]:
    if scores.ndim == 1:
        return [(scores, labels == 1)]
    # Rows of probabilities add up to 1. Any others are logits, which rank only once normalised.
    logits = scores.min() < 0 or not np.allclose(scores.sum(1), 1, atol=0.01)
    if scores.shape[1] == 2:
        return [(scores[:, 1] - scores[:, 0] if logits else scores[:, 1], labels == 1)]
    if logits:
        scores = scores - np.logaddexp.reduce(scores, 1, keepdims=True)
    return [(scores[:, c], labels == c) for c in np.unique(labels)]


@composite
def _kept(output: Tensor, target: Tensor, *, name: str, multilabel: bool) -> tuple[Tensor, Tensor]:
    if not output.dtype.is_floating_point:
        raise DTypeError(f"{name}: needs scores, not predicted classes of {output.dtype.name}.")
    scores, labels, _ = (label_rows if multilabel else rows)(name, output, target)
    return StopGradient()(scores), labels
