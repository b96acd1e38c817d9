"""Metrics beside scikit-learn's, and files exchanged with PyTorch."""

import numpy as np
import pytest
import safetensors.torch
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn import metrics as peer

import lazulite as lz
from lazulite import metrics, nn

RATIOS = {
    metrics.Precision: peer.precision_score,
    metrics.Recall: peer.recall_score,
    metrics.F1: peer.f1_score,
}


def in_batches(metric, output, target, size):
    for start in range(0, len(target), size):
        metric.update(output[start : start + size], target[start : start + size])
    return metric.compute()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(40))
def test_classification(seed, interpreter):
    rng = np.random.default_rng(seed)
    count, classes, size = rng.integers(3, 60), rng.integers(2, 8), rng.integers(1, 20)
    scores = rng.integers(-3, 4, (count, classes)).astype(np.float64)  # with many ties
    labels, predicted = rng.integers(classes, size=count), scores.argmax(1)
    every = np.arange(classes)

    def check(metric, expected, output=scores):
        assert_allclose(in_batches(metric, output, labels, size), expected, rtol=1e-12)

    check(metrics.Accuracy(), peer.accuracy_score(labels, predicted))
    check(metrics.ConfusionMatrix(), peer.confusion_matrix(labels, predicted, labels=every))
    for ours, theirs in RATIOS.items():
        for average in ("micro", "macro", "weighted", *["binary"] * int(classes == 2)):
            check(ours(average), theirs(labels, predicted, average=average))
        expected = theirs(labels, predicted, average=None, labels=every)
        check(ours(None, num_classes=classes), expected, predicted)
    if classes == 2:
        check(metrics.AUC(), peer.roc_auc_score(labels, scores[:, 1]), scores[:, 1])
        check(metrics.AUC(), peer.roc_auc_score(labels, scores[:, 1] - scores[:, 0]))
        return
    check(metrics.Accuracy(2), peer.top_k_accuracy_score(labels, scores, k=2, labels=every))
    if len(set(labels)) == classes:
        logits = rng.normal(size=scores.shape)
        expected = peer.roc_auc_score(labels, softmax(logits, 1), multi_class="ovr")
        check(metrics.AUC(), expected, logits)
        check(metrics.AUC(), expected, softmax(logits, 1))


@pytest.mark.parametrize("shape", [(50,), (50, 1), (23, 4)])
def test_regression(shape, engine):
    rng = np.random.default_rng(0)
    target = 1e6 + rng.normal(size=shape) * rng.uniform(1, 9, shape[1:])
    output = target + rng.normal(size=shape)
    for ours, theirs in (
        (metrics.MAE, peer.mean_absolute_error),
        (metrics.RMSE, peer.root_mean_squared_error),
        (metrics.R2, peer.r2_score),
    ):
        assert_allclose(in_batches(ours(), output, target, 7), theirs(target, output), rtol=1e-9)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_weights_go_to_pytorch_and_back(tmp_path, dtype):
    def network(nn):
        return nn.Sequential(nn.Conv2d(2, 3, 3), nn.Flatten(), nn.Linear(12, 4))

    path = tmp_path / "model.safetensors"
    first, last = (network(nn).to(getattr(lz, dtype)) for _ in range(2))
    theirs = network(torch.nn).to(getattr(torch, dtype))
    lz.save(first, path, {"note": 1})
    safetensors.torch.load_model(theirs, path)
    assert_array_equal(theirs[2].weight.detach().float().numpy(), first[2].weight.float().numpy())
    safetensors.torch.save_model(theirs, path)
    last.load_state_dict(lz.load(path))
    for ours, back in zip(first.parameters(), last.parameters(), strict=True):
        assert_array_equal(back.numpy(), ours.numpy(), strict=True)


@pytest.mark.parametrize("average", ["micro", "macro", "weighted", "samples", None])
def test_several_labels_against_scikit_learn(average, engine):
    from sklearn import metrics as sk

    rng, ours = np.random.default_rng(0), lz.metrics
    scores, labels = rng.normal(size=(50, 4)).round(1), rng.random((50, 4)) < 0.3
    given, options = scores > 0, {"average": average, "zero_division": 0}
    for metric, expected in [
        (ours.Precision(average, multilabel=True), sk.precision_score(labels, given, **options)),
        (ours.Recall(average, multilabel=True), sk.recall_score(labels, given, **options)),
        (ours.F1(average, multilabel=True), sk.f1_score(labels, given, **options)),
        (ours.Accuracy(multilabel=True), sk.accuracy_score(labels, given)),
        (ours.HammingLoss(), sk.hamming_loss(labels, given)),
        (ours.ConfusionMatrix(multilabel=True), sk.multilabel_confusion_matrix(labels, given)),
        (ours.AUC(multilabel=True), sk.roc_auc_score(labels, scores)),
        (ours.AveragePrecision(multilabel=True), sk.average_precision_score(labels, scores)),
    ]:
        np.testing.assert_allclose(metric(scores, labels), expected)
