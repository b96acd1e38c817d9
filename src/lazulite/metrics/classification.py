"""Metrics that count a classifier's right and wrong predictions."""

from __future__ import annotations

from operator import index
from typing import Any, Literal, NamedTuple

import numpy as np

from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives import Iota, Scatter, filled
from lazulite.core.tensors.tensor import Tensor
from lazulite.metrics.labels import IGNORED, Rows, rows
from lazulite.metrics.metric import Array, Summed
from lazulite.ops.elementwise import where
from lazulite.ops.joining import cat
from lazulite.ops.promotion import cast, shaped

__all__ = ["F1", "Accuracy", "ConfusionMatrix", "Precision", "Recall"]

Average = Literal["binary", "micro", "macro", "weighted"] | None


class _Settings(NamedTuple):
    classes: int | None
    threshold: float | None
    top_k: int = 1


class _Counting(Summed):
    """A metric of predicted classes, which come from scores, from a lone score, or as they are.

    Without a threshold, a lone score is a probability if all of them lie from 0 to 1, and else a
    logit. No one batch can tell, so the sums hold the counts for both readings, and then the
    number of scores outside that range. In all other cases, their last entry is -1 for each batch.
    """

    @classmethod
    def _counts(cls, name: str, predicted: Tensor, batch: Rows) -> Tensor:
        raise NotImplementedError

    def _from_counts(self, counts: Array) -> Any:
        raise NotImplementedError

    @classmethod
    def _of_batch(cls, name: str, output: Tensor, target: Tensor, settings: _Settings) -> Tensor:
        batch = rows(name, output, target, settings.classes)
        scores = batch.scores
        lone = scores.ndim == 1 and scores.dtype.is_floating_point
        if settings.top_k > 1 and scores.ndim == 1:
            raise ValueError(f"{name}: needs a score for each class, not output {output.shape}.")
        if settings.threshold is not None and not lone:
            raise ValueError(f"{name}: a threshold is for one score a sample, not {output.shape}.")

        last = filled(Spec((1,), dtypes.int64), -1)
        if scores.ndim == 2:
            readings = [_best_guess(batch, settings.top_k)]
        elif not lone:
            readings = [scores]
        elif settings.threshold is not None:
            readings = [scores > settings.threshold]
        else:
            readings, last = [scores > 0.5, scores > 0], _count((scores < 0) | (scores > 1))
        return cat([*(cls._counts(name, cast(x, dtypes.int64), batch) for x in readings), last])

    def _value(self, sums: Array) -> Any:
        counts, outside = sums[:-1], sums[-1]
        if outside >= 0:
            counts = counts.reshape(2, -1)[min(outside, 1)]
        if not counts.any():
            raise self._nothing_seen()
        return self._from_counts(counts)


class Accuracy(_Counting):
    """The share of samples whose class has the highest score, or one of the `top_k` highest.

    The output is scores (batch, classes, ...), predicted class numbers, or one score a sample, for
    which class 1 lies above `threshold`. By default that is 0.5 for probabilities and 0 for logits.
    The target is class numbers or one-hot rows. Samples labelled -100 do not count.
    """

    def __init__(
        self, top_k: int = 1, *, threshold: float | None = None, name: str | None = None
    ) -> None:
        if index(top_k) < 1:
            raise ValueError(f"Accuracy: top_k is 1 or more, not {top_k}.")
        default = "accuracy" if top_k == 1 else f"accuracy_top{top_k}"
        super().__init__(name or default, _Settings(None, threshold, index(top_k)))

    @classmethod
    def _counts(cls, name: str, predicted: Tensor, batch: Rows) -> Tensor:
        return cat([_count(predicted == batch.labels), _count(batch.labels != IGNORED)])

    def _from_counts(self, counts: Array) -> float:
        return float(counts[0] / counts[1])


class _Ratio(_Counting):
    """Hits over some mixture of how often a class is predicted and how often it occurs."""

    _share_of_predicted: float

    def __init__(
        self,
        average: Average = "binary",
        *,
        num_classes: int | None = None,
        threshold: float | None = None,
        name: str | None = None,
    ) -> None:
        kind = type(self).__name__
        if average not in ("binary", "micro", "macro", "weighted", None):
            raise ValueError(
                f"{kind}: average is 'binary', 'micro', 'macro', 'weighted' or None,"
                f" not {average!r}."
            )
        if average == "binary":
            if num_classes not in (None, 2):
                raise ValueError(f"{kind}: for {num_classes} classes, choose an average.")
            num_classes = 2
        self.average = average
        suffix = "" if average == "binary" else f"_{average or 'per_class'}"
        super().__init__(name or kind.lower() + suffix, _Settings(num_classes, threshold))

    @classmethod
    def _counts(cls, name: str, predicted: Tensor, batch: Rows) -> Tensor:
        classes = Iota(_known(name, batch.classes))()
        occurs = batch.labels[:, None] == classes
        chosen = (predicted[:, None] == classes) & (batch.labels != IGNORED)[:, None]
        return cat([x.sum(0) for x in (occurs & chosen, chosen, occurs)])

    def _from_counts(self, counts: Array) -> Any:
        counts = counts.reshape(3, -1)
        hits, predicted, actual = (
            counts.sum(1, keepdims=True) if self.average == "micro" else counts
        )
        whole = self._share_of_predicted * predicted + (1 - self._share_of_predicted) * actual
        ratios = np.divide(hits, whole, out=np.zeros(len(whole)), where=whole > 0)
        if self.average is None:
            return ratios
        if self.average == "binary":
            return float(ratios[1])
        # A class that neither occurs nor is predicted is left out.
        weights = actual if self.average == "weighted" else predicted + actual > 0
        return float(np.average(ratios, weights=weights))


class Precision(_Ratio):
    """Of the samples predicted to be in a class, the share that are; 0 if there are none.

    `average` is "binary" (class 1 of two), "micro" (over all samples), "macro" (the mean over the
    classes that occur or are predicted), "weighted" (by how often each occurs), or None for an
    array by class. Inputs are as for `Accuracy`, but predicted class numbers need `num_classes`.
    """

    _share_of_predicted = 1.0


class Recall(_Ratio):
    """Of the samples in a class, the share that are predicted to be. See `Precision`."""

    _share_of_predicted = 0.0


class F1(_Ratio):
    """The harmonic mean of a class's precision and recall. See `Precision`."""

    _share_of_predicted = 0.5


class ConfusionMatrix(_Counting):
    """Counts of samples, with a row for each true class and a column for each predicted one."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        threshold: float | None = None,
        name: str = "confusion_matrix",
    ) -> None:
        super().__init__(name, _Settings(num_classes, threshold))

    @classmethod
    def _counts(cls, name: str, predicted: Tensor, batch: Rows) -> Tensor:
        classes, counted = _known(name, batch.classes), batch.labels != IGNORED
        cells = where(counted, batch.labels * classes + predicted, 0)
        empty = filled(Spec((classes * classes,), dtypes.int64), 0)
        return Scatter(0, True)(empty, cells, cast(counted, dtypes.int64))

    def _from_counts(self, counts: Array) -> Array:
        return counts.reshape(round(len(counts) ** 0.5), -1)


def _best_guess(batch: Rows, top_k: int) -> Tensor:
    """The class with the highest score; or the label, if it is among the `top_k` highest."""
    scores, labels = batch.scores, batch.labels[:, None]
    if top_k == 1:
        return scores.argmax(1)
    classes = Iota(scores.shape[1])()
    own = where(classes == labels, scores, 0).sum(1, keepdim=True)
    # As in scikit-learn, the later class wins a tie here.
    ahead = (scores > own) | ((scores == own) & (classes > labels))
    found = (ahead.sum(1, keepdim=True) < top_k) & (own == own) & (labels != IGNORED)
    return shaped(where(found, labels, -1), batch.labels.shape)


def _count(condition: Tensor) -> Tensor:
    return condition.sum(0, keepdim=True)


def _known(name: str, classes: int | None) -> int:
    if classes is None:
        raise ValueError(f"{name}: give num_classes, since the output holds class numbers.")
    return classes
