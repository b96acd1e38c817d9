"""Metrics that count a classifier's right and wrong predictions."""

from __future__ import annotations

from operator import index
from typing import Any, Literal, NamedTuple

import numpy as np

from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives import Iota, Scatter, filled
from lazulite.core.tensors.tensor import Tensor
from lazulite.metrics.labels import IGNORED, Rows, gives_logits, label_rows, rows
from lazulite.metrics.metric import Array, Summed
from lazulite.ops.elementwise import where
from lazulite.ops.joining import cat
from lazulite.ops.promotion import cast, shaped

__all__ = ["F1", "Accuracy", "ConfusionMatrix", "HammingLoss", "Precision", "Recall"]

Average = Literal["binary", "micro", "macro", "weighted", "samples"] | None


class _Settings(NamedTuple):
    classes: int | None
    threshold: float | None
    multilabel: bool
    logits: bool | None
    top_k: int = 1
    by_sample: bool = False


class _Counting(Summed):
    """A metric of predicted classes, which come from scores, from a lone score, or as they are.

    Without a threshold, a lone score is a logit or a probability. The `logits` setting says which;
    or else the loss does, or the operation that gave the scores. Where none of them can, as for a
    plain array, the scores are probabilities unless one lies outside 0 to 1. No one batch can tell
    that, so the sums hold the counts for both readings, and then a number that is positive for
    logits. In all other cases, their last entry is -1 for each batch.
    """

    def __init__(self, name: str, settings: _Settings) -> None:
        self._settings = settings
        super().__init__(name, settings)

    def update(self, output: Any, target: Any) -> None:
        logits = self._settings.logits
        logits = self.loss_takes_logits if logits is None else logits
        logits = gives_logits(output) if logits is None else logits
        if logits is not self._static["settings"].logits:
            self._static = self._static | {"settings": self._settings._replace(logits=logits)}
        super().update(output, target)

    @classmethod
    def _counts(cls, name: str, predicted: Tensor, batch: Rows) -> Tensor:
        raise NotImplementedError

    @classmethod
    def _label_counts(
        cls, chosen: Tensor, occurs: Tensor, known: Tensor, by_sample: bool
    ) -> Tensor:
        """From which labels each sample is given, which it has, and which are not ignored."""
        raise NotImplementedError

    def _from_counts(self, counts: Array) -> Any:
        raise NotImplementedError

    @classmethod
    def _of_batch(cls, name: str, output: Tensor, target: Tensor, settings: _Settings) -> Tensor:
        several = settings.multilabel
        batch = (
            label_rows(name, output, target)
            if several
            else rows(name, output, target, settings.classes)
        )
        scores = batch.scores
        lone = (several or scores.ndim == 1) and scores.dtype.is_floating_point
        if settings.top_k > 1 and scores.ndim == 1:
            raise ValueError(f"{name}: needs a score for each class, not output {output.shape}.")
        if settings.threshold is not None and not lone:
            raise ValueError(f"{name}: a threshold is for one score a sample, not {output.shape}.")

        last = filled(Spec((1,), dtypes.int64), -1)
        if scores.ndim == 2 and not several:
            readings = [_best_guess(batch, settings.top_k)]
        elif not lone:
            readings = [scores]
        elif settings.threshold is not None:
            readings = [scores > settings.threshold]
        else:
            readings, last = [scores > 0.5, scores > 0], filled(last, int(bool(settings.logits)))
            if settings.logits is None:
                last = _count(((scores < 0) | (scores > 1)).flatten())
        if not several:
            counts = [cls._counts(name, cast(x, dtypes.int64), batch) for x in readings]
        else:
            occurs, known = batch.labels == 1, batch.labels != IGNORED
            chosen = [(cast(x, dtypes.int64) == 1) & known for x in readings]
            counts = [cls._label_counts(x, occurs, known, settings.by_sample) for x in chosen]
        return cat([*counts, cast(last, counts[0].dtype)])

    def _value(self, sums: Array) -> Any:
        counts, outside = sums[:-1], sums[-1]
        if outside >= 0:
            counts = counts.reshape(2, -1)[int(outside > 0)]
        if not counts.any():
            raise self._nothing_seen()
        return self._from_counts(counts)


class Accuracy(_Counting):
    """The share of samples whose class has the highest score, or one of the `top_k` highest.

    The output is scores (batch, classes, ...), predicted class numbers, or one score a sample, for
    which class 1 lies above `threshold`. By default that is 0.5 for probabilities and 0 for logits;
    the loss or the last activation shows which they are, unless `logits` says so.
    The target is class numbers or one-hot rows. Samples labelled -100 do not count.

    With `multilabel`, the output and the target have an entry for each label, and a sample is
    right only if all of its labels are.
    """

    def __init__(
        self,
        top_k: int = 1,
        *,
        threshold: float | None = None,
        logits: bool | None = None,
        multilabel: bool = False,
        name: str | None = None,
    ) -> None:
        if index(top_k) < 1 or (multilabel and top_k > 1):
            raise ValueError(f"Accuracy: top_k is 1, or more for single labels, not {top_k}.")
        default = "accuracy" if top_k == 1 else f"accuracy_top{top_k}"
        super().__init__(
            name or default, _Settings(None, threshold, multilabel, logits, index(top_k))
        )

    @classmethod
    def _counts(cls, name: str, predicted: Tensor, batch: Rows) -> Tensor:
        return cat([_count(predicted == batch.labels), _count(batch.labels != IGNORED)])

    @classmethod
    def _label_counts(
        cls, chosen: Tensor, occurs: Tensor, known: Tensor, by_sample: bool
    ) -> Tensor:
        return cat([_count((chosen == occurs).all(1) & known.any(1)), _count(known.any(1))])

    def _from_counts(self, counts: Array) -> float:
        return float(counts[0] / counts[1])


class HammingLoss(_Counting):
    """The share of all labels that are wrong, where each sample has several. See `Accuracy`."""

    higher_is_better = False

    def __init__(
        self,
        *,
        threshold: float | None = None,
        logits: bool | None = None,
        name: str = "hamming_loss",
    ) -> None:
        super().__init__(name, _Settings(None, threshold, True, logits))

    @classmethod
    def _label_counts(
        cls, chosen: Tensor, occurs: Tensor, known: Tensor, by_sample: bool
    ) -> Tensor:
        return cat([_count((chosen != occurs).flatten()), _count(known.flatten())])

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
        logits: bool | None = None,
        multilabel: bool = False,
        name: str | None = None,
    ) -> None:
        kind = type(self).__name__
        special = "samples" if multilabel else "binary"
        if average not in (special, "micro", "macro", "weighted", None):
            raise ValueError(
                f"{kind}: average is {special!r}, 'micro', 'macro', 'weighted' or None,"
                f" not {average!r}."
            )
        if average == "binary":
            if num_classes not in (None, 2):
                raise ValueError(f"{kind}: for {num_classes} classes, choose an average.")
            num_classes = 2
        self.average = average
        suffix = "" if average == "binary" else f"_{average or 'per_class'}"
        settings = _Settings(num_classes, threshold, multilabel, logits, 1, average == "samples")
        super().__init__(name or kind.lower() + suffix, settings)

    @classmethod
    def _counts(cls, name: str, predicted: Tensor, batch: Rows) -> Tensor:
        classes = Iota(_known(name, batch.classes))()
        occurs = batch.labels[:, None] == classes
        chosen = (predicted[:, None] == classes) & (batch.labels != IGNORED)[:, None]
        return cat([x.sum(0) for x in (occurs & chosen, chosen, occurs)])

    @classmethod
    def _label_counts(
        cls, chosen: Tensor, occurs: Tensor, known: Tensor, by_sample: bool
    ) -> Tensor:
        """They end with the number of samples, as the others may all be 0."""
        hits, predicted, actual = (x.sum(int(by_sample)) for x in (occurs & chosen, chosen, occurs))
        samples = _count(known.any(1))
        if not by_sample:
            return cat([hits, predicted, actual, samples])
        share, wide = cls._share_of_predicted, dtypes.float64
        whole = share * cast(predicted, wide) + (1 - share) * cast(actual, wide)
        return cat([_count(where(whole > 0, cast(hits, wide) / whole, 0)), cast(samples, wide)])

    def _from_counts(self, counts: Array) -> Any:
        if self.average == "samples":
            return float(counts[0] / counts[1])
        several = self._settings.multilabel
        counts = (counts[:-1] if several else counts).reshape(3, -1)
        hits, predicted, actual = (
            counts.sum(1, keepdims=True) if self.average == "micro" else counts
        )
        whole = self._share_of_predicted * predicted + (1 - self._share_of_predicted) * actual
        ratios = np.divide(hits, whole, out=np.zeros(len(whole)), where=whole > 0)
        if self.average is None:
            return ratios
        if self.average == "binary":
            return float(ratios[1])
        # A class that neither occurs nor is predicted is left out, though a label is not.
        weights = actual if self.average == "weighted" else several | (predicted + actual > 0)
        return float(np.average(ratios, weights=weights)) if weights.any() else 0.0


class Precision(_Ratio):
    """Of the samples predicted to be in a class, the share that are; 0 if there are none.

    `average` is "binary" (class 1 of two), "micro" (over all samples), "macro" (the mean over the
    classes that occur or are predicted), "weighted" (by how often each occurs), or None for an
    array by class. Inputs are as for `Accuracy`, but predicted class numbers need `num_classes`.
    With `multilabel`, there is also "samples", the mean of each sample's own ratio.
    """

    _share_of_predicted = 1.0


class Recall(_Ratio):
    """Of the samples in a class, the share that are predicted to be. See `Precision`."""

    _share_of_predicted = 0.0


class F1(_Ratio):
    """The harmonic mean of a class's precision and recall. See `Precision`."""

    _share_of_predicted = 0.5


class ConfusionMatrix(_Counting):
    """Counts of samples, with a row for each true class and a column for each predicted one.

    With `multilabel`, there is such a 2x2 matrix for each label.
    """

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        threshold: float | None = None,
        logits: bool | None = None,
        multilabel: bool = False,
        name: str = "confusion_matrix",
    ) -> None:
        super().__init__(name, _Settings(num_classes, threshold, multilabel, logits))

    @classmethod
    def _counts(cls, name: str, predicted: Tensor, batch: Rows) -> Tensor:
        classes, counted = _known(name, batch.classes), batch.labels != IGNORED
        cells = where(counted, batch.labels * classes + predicted, 0)
        empty = filled(Spec((classes * classes,), dtypes.int64), 0)
        return Scatter(0, "add")(empty, cells, cast(counted, dtypes.int64))

    @classmethod
    def _label_counts(
        cls, chosen: Tensor, occurs: Tensor, known: Tensor, by_sample: bool
    ) -> Tensor:
        return cat([(a & b).sum(0) for a in (known & ~occurs, occurs) for b in (~chosen, chosen)])

    def _from_counts(self, counts: Array) -> Array:
        if self._settings.multilabel:
            return counts.reshape(4, -1).T.reshape(-1, 2, 2)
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
