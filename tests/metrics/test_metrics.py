"""Metrics against values worked out by hand. tests/peers compares them with scikit-learn."""

import copy
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lazulite as lz
from lazulite.metrics import (
    AUC,
    F1,
    MAE,
    R2,
    RMSE,
    Accuracy,
    AveragePrecision,
    ConfusionMatrix,
    HammingLoss,
    Precision,
    Recall,
)
from support import recorded

EYE = np.eye(3, dtype=np.float32)
SCORES = np.array([[3, 2, 1], [1, 2, 3], [1, 3, 2], [2, 2, 0]], np.float32)

TAGS, TAG_SCORES = np.array([[1, 0, 0], [1, 1, 0], [0, 0, 0], [0, 1, -100]]), SCORES - 2.5

CASES = {  # metric, output, target, value
    "absent class, precision": (Precision("macro"), EYE[[0, 1, 1, 1]], [0, 0, 1, 1], 5 / 6),
    "absent class, recall": (Recall("macro"), EYE[[0, 1, 1, 1]], [0, 0, 1, 1], 0.75),
    "never predicted, macro": (Precision("macro"), EYE[[0] * 4], [0, 0, 0, 1], 0.375),
    "never predicted, weighted": (Precision("weighted"), EYE[[0] * 4], [0, 0, 0, 1], 0.5625),
    "micro": (F1("micro"), SCORES, [0, 1, 1, 2], 0.5),
    "per class": (F1(None), SCORES, [0, 1, 1, 2], [2 / 3, 2 / 3, 0]),
    "binary": (Precision(), [1, 1, 1, 0], [1, 0, 1, 1], 2 / 3),
    "top 2": (Accuracy(2), SCORES, [1, 0, 2, 2], 0.5),
    "ignored": (Accuracy(), SCORES, [0, -100, 2, 0], 2 / 3),
    "ignored, recall": (Recall(None), SCORES, [0, -100, 2, 0], [1, 0, 0]),
    "one-hot": (Accuracy(), SCORES, EYE[[0, 2, 0, 0]], 0.75),
    "column of labels": (Accuracy(), SCORES, np.uint8([[0], [2], [0], [0]]), 0.75),
    "pixels": (Accuracy(), SCORES.reshape(2, 2, 3).transpose(0, 2, 1), [[0, 2], [0, 0]], 0.75),
    "probabilities": (Accuracy(), [0.2, 0.4, 0.7, 0.9], [0.0, 0, 1, 1], 1),
    "logits": (Accuracy(), [[0.2], [0.4], [0.7], [-2.0]], [1, 1, 1, 0], 1),
    "threshold": (Recall(threshold=0.8), [0.2, 0.4, 0.7, 0.9], [0, 0, 1, 1], 0.5),
    "matrix": (ConfusionMatrix(), SCORES, [0, 1, 1, -100], [[1, 0, 0], [0, 1, 1], [0, 0, 0]]),
    "auc with a tie": (AUC(), [0.1, 0.4, 0.4, 0.8], [0, 0, 1, 1], 0.875),
    "auc of two logits": (AUC(), np.float32([[9, 8], [0, 1], [5, 7], [0, 0]]), [0, 1, 1, -100], 1),
    "auc of one class": (AUC(), [0.1, 0.4, 0.4, 0.8], [1, 1, 1, 1], math.nan),
    "small logits": (Accuracy(logits=True), [0.2, 0.4, 0.7, 0.9], [1, 1, 1, 0], 0.75),
    "average precision": (AveragePrecision(), [0.1, 0.4, 0.4, 0.8], [0, 0, 1, 1], 5 / 6),
    "all labels right": (Accuracy(multilabel=True), TAG_SCORES, TAGS, 0.25),
    "labels wrong": (HammingLoss(), TAG_SCORES, TAGS, 5 / 11),
    "by label": (Recall(None, multilabel=True), TAG_SCORES, TAGS, [0.5, 0, 0]),
    "by sample": (F1("samples", multilabel=True), TAG_SCORES, TAGS, 0.25),
    "no label at all": (F1("weighted", multilabel=True), -SCORES, 0 * SCORES, 0),
    "auc by label": (AUC(multilabel=True), TAG_SCORES, TAGS, (5 / 8 + 1 / 4) / 2),
    "mae": (MAE(), [[1.0], [2], [3], [4]], [1, 2, 3, 8], 1),
    "rmse": (RMSE(), [1.0, 2, 3, 4], [1, 2, 3, 8], 2),
    "r2 far from zero": (R2(), 1e12 + np.array([1, 2, 3, 5]), 1e12 + np.array([1, 2, 3, 4]), 0.8),
    "r2 of a constant": (R2(), np.full(4, 0.1), np.full(4, 0.1), 1),
}


@pytest.mark.parametrize("case", CASES)
def test_value_in_batches_of_any_size_and_in_merged_parts(case, interpreter):
    metric, output, target, expected = copy.deepcopy(CASES[case])
    for size in (1, 3, 4):
        metric.reset()
        for start in range(0, len(target), size):
            metric.update(output[start : start + size], target[start : start + size])
        assert_allclose(metric.compute(), expected, rtol=1e-9)
    other = copy.deepcopy(metric)
    for part, rows in ((metric, slice(1)), (other, slice(1, None))):
        part.reset()
        part.update(output[rows], target[rows])
    metric.merge(other.state_dict())
    assert_allclose(metric.compute(), expected, rtol=1e-9)


def test_kernels_agree_with_the_interpreter_and_nothing_is_flushed():
    rng = np.random.default_rng(0)
    scores, labels = rng.normal(size=(37, 5)).astype(np.float32), rng.integers(5, size=37)
    cases = [(m, scores, labels) for m in (Accuracy(2), F1("macro"), ConfusionMatrix(), AUC())]
    cases += [(R2(), scores, scores[::-1]), (Recall(), scores[:, 0], labels % 2)]
    for metric, output, target in cases:
        with lz.core.programs.engine("interpreter"):
            expected = metric(output, target)
        with lz.core.programs.engine("compiler"):
            metric.reset()
            output = lz.tensor(output, requires_grad=True)
            assert len(recorded(lambda: metric.update(output, target))) == 1  # noqa: B023
            assert_allclose(metric.compute(), expected, rtol=1e-12)


def test_a_bad_label_is_named_and_the_earlier_batches_are_kept(engine):
    metric = Accuracy()
    assert metric(SCORES, [0, 2, 0, 0]) == 0.75
    metric.update(SCORES, [0, 2, 3, 0])
    with pytest.raises(IndexError, match="accuracy: label 3 is not a class number from 0 to 2"):
        metric.compute()
    assert metric.compute() == 0.75


@pytest.mark.parametrize(
    ("metric", "output", "target", "cause"),
    [
        (Precision(), SCORES, [0, 1, 1, 0], "choose an average"),
        (Precision("macro"), [0, 2], [0, 1], "give num_classes"),
        (Precision(), [0, 2], [0, 1], "prediction 2 is not a class number"),
        (Accuracy(), SCORES, [0, 1], r"target \(2,\) does not fit output \(4, 3\)"),
        (Accuracy(), SCORES, np.ones((4, 3)), "one class, but a row of the target adds up to 3"),
        (Accuracy(), [0.5, 0.1], [0.5, 1], "label 0.5 is not a class number"),
        (Accuracy(), SCORES, [-100] * 4, "no samples"),
        (Accuracy(2), [0.5], [1], "a score for each class"),
        (Accuracy(threshold=0), SCORES, [0] * 4, "threshold is for one score"),
        (AUC(), [0, 1], [0, 1], "needs scores"),
        (MAE(), SCORES, [0.0, 1, 2], "differ"),
    ],
)
def test_input_that_makes_no_sense_raises(metric, output, target, cause, interpreter):
    with pytest.raises((ValueError, IndexError, TypeError), match=cause):
        metric(output, target)


def test_names():
    metrics = [Accuracy(), Accuracy(5), Precision(), Precision("macro"), F1(None), R2(), AUC("roc")]
    names = ["accuracy", "accuracy_top5", "precision", "precision_macro", "f1_per_class", "r2"]
    assert [metric.name for metric in metrics] == [*names, "roc"]
