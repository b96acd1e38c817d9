"""Layers and losses as functions, against NumPy and finite differences."""

import itertools
import warnings
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lazulite as lz
from lazulite.nn import functional as F
from support import Case, assert_same, between, check, table


def under_taps(x, kernel, stride, dilation, outputs):
    """Each tap of a kernel, with the input that it reads for all the outputs."""
    for tap in np.ndindex(*kernel):
        axes = zip(tap, dilation, stride, outputs, strict=True)
        yield tap, x[(..., *(slice(k * d, k * d + (n - 1) * s + 1, s) for k, d, s, n in axes))]


def correlate(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    kernel = np.array(weight.shape[2:])
    stride, dilation = (np.broadcast_to(n, kernel.shape) for n in (stride, dilation))
    reach = dilation * (kernel - 1)
    extra = reach if padding == "same" else 2 * np.broadcast_to(padding, kernel.shape)
    x = np.pad(x, [(0, 0), (0, 0), *((n // 2, n - n // 2) for n in extra)])
    outputs = (x.shape[2:] - reach - 1) // stride + 1
    y = 0
    for tap, part in under_taps(x, kernel, stride, dilation, outputs):
        pairs = zip(np.split(part, groups, 1), np.split(weight[(..., *tap)], groups), strict=True)
        y = y + np.concatenate([np.einsum("nc...,oc->no...", *pair) for pair in pairs], 1)
    return y if bias is None else y + bias.reshape(-1, *[1] * len(kernel))


def conv(name, x, weight, twice=False, **settings):
    op = partial(getattr(F, f"conv{len(weight) - 2}d"), **settings)
    return Case(f"conv {name}", op, partial(correlate, **settings), [x, weight, weight[:1]], twice)


def transposed(name, x, weight, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    settings = (stride, padding, output_padding, groups, dilation)

    def reference(x, weight, bias):
        """Each input spreads the kernel over the output."""
        kernel, sizes = np.array(weight.shape[2:]), np.array(x.shape[2:])
        step, apart = (np.broadcast_to(n, kernel.shape) for n in (stride, dilation))
        whole = (sizes - 1) * step + apart * (kernel - 1) + 1 + output_padding
        y = np.zeros((len(x), len(bias), *whole)) + bias.reshape(-1, *[1] * len(kernel))
        for tap, part in under_taps(y, kernel, step, apart, sizes):
            pairs = zip(np.split(x, groups, 1), np.split(weight[(..., *tap)], groups), strict=True)
            part += np.concatenate([np.einsum("nc...,co->no...", *pair) for pair in pairs], 1)
        return y[(..., *(slice(padding, n - padding) for n in whole))]

    op = getattr(F, f"conv_transpose{len(weight) - 2}d")
    inputs = [x, weight, (weight[1] * groups,)]
    return Case(f"transposed {name}", lambda *xs: op(*xs, *settings), reference, inputs)


def pool(name, x, outputs, kernel, stride, padding=0, dilation=1, ceil_mode=False):
    def reference(x):
        each = [np.broadcast_to(n, len(outputs)) for n in (kernel, stride, dilation)]
        margins = [(0, 0), (0, 0), *[(padding, 9)] * len(outputs)]
        x = np.pad(x, margins, constant_values=-np.inf)
        return np.max([part for _, part in under_taps(x, *each, outputs)], 0)

    op = getattr(F, f"max_pool{len(outputs)}d")
    return Case(
        f"pool {name}",
        lambda x: op(x, kernel, stride, padding, dilation, ceil_mode),
        reference,
        [x],
    )


def log_softmax(x, axis=1):
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


def nll(x, labels, weight=None, reduction="mean", label_smoothing=0.0):
    x, counted = np.moveaxis(x, 1, -1), labels != -100
    weight = np.ones(x.shape[-1]) if weight is None else weight
    hot = np.eye(x.shape[-1])[labels * counted]
    wanted = hot * (1 - label_smoothing) + label_smoothing / x.shape[-1]
    losses = -(x * wanted * weight).sum(-1) * counted
    divisor = (hot @ weight * counted).sum() if reduction == "mean" else 1
    return losses if reduction == "none" else losses.sum() / divisor


def entropy(name, x, labels, **settings):
    def reference(x, labels):
        return nll(log_softmax(x), labels, **settings)

    op = partial(F.cross_entropy, **settings)
    return Case(f"cross_entropy {name}", op, reference, [x, np.array(labels)])


def soft_entropy(x, target):
    return -(log_softmax(x) * target).sum(1).mean()


LABELS, SOME_IGNORED = np.array([2, 0, 1, 2]), np.array([2, -100, 1, 0])
WEIGHT = np.array([0.5, 2.0, 1.0])

CASES = [
    Case("linear", F.linear, lambda x, w, b: x @ w.T + b, [(3, 5), (4, 5), (4,)], twice=True),
    Case("linear of a vector", F.linear, lambda x, w: x @ w.T, [(5,), (4, 5)]),
    Case("linear of sequences", F.linear, lambda x, w, b: x @ w.T + b, [(2, 3, 5), (1, 5), (1,)]),
    Case("linear of no rows", F.linear, lambda x, w, b: x @ w.T + b, [(0, 5), (4, 5), (4,)]),
    conv("plain", (2, 2, 5, 4), (3, 2, 3, 2)),
    conv("as wide as its input", (2, 2, 5, 4), (3, 2, 2, 4), True),
    conv("one dilated window", (1, 4, 4, 3), (2, 2, 2, 3), stride=2, dilation=(2, 1), groups=2),
    conv("1x1", (2, 3, 2, 2), (2, 3, 1, 1)),
    conv("stride", (2, 2, 6, 5), (3, 2, 3, 2), stride=2),
    conv("stride past the kernel", (1, 2, 7, 6), (2, 2, 2, 1), stride=(3, 2)),
    conv("tiling", (1, 4, 5, 6), (2, 2, 2, 3), stride=(2, 3), padding=1, groups=2),
    conv("padding", (2, 1, 3, 4), (2, 1, 3, 2), padding=(1, 3)),
    conv("same", (1, 2, 4, 4), (2, 2, 2, 3), padding="same", dilation=(1, 2)),
    conv("dilation", (1, 2, 6, 6), (2, 2, 3, 2), dilation=[2, 3]),
    conv("groups", (2, 4, 3, 3), (6, 2, 2, 2), groups=2),
    conv("depthwise", (1, 3, 4, 4), (3, 1, 3, 3), groups=3, padding=1),
    conv("all", (1, 4, 5, 4), (2, 2, 3, 2), True, stride=(2, 1), padding=1, dilation=2, groups=2),
    conv("1d", (2, 2, 9), (3, 2, 3), stride=2, dilation=3, padding=2),
    conv("3d", (1, 2, 3, 3, 3), (2, 2, 2, 1, 2), padding=(0, 1, 0)),
    Case(
        "conv unbatched", F.conv2d, lambda x, w: correlate(x[None], w)[0], [(2, 3, 3), (1, 2, 2, 2)]
    ),
    transposed("doubling", (2, 3, 2, 3), (3, 2, 2, 2), stride=2),
    transposed("all", (1, 4, 3, 2), (4, 1, 3, 3), (2, 3), 1, 1, groups=2),
    transposed("1d, padded past its stride", (2, 2, 4), (2, 3, 2), 1, 0, 2, dilation=3),
    transposed("from one point", (2, 3, 1, 1), (3, 2, 4, 3)),
    transposed("3d", (1, 1, 2, 2, 2), (1, 2, 2, 1, 2)),
    pool("plain", (2, 3, 4, 5), (2, 2), 2, 2),
    pool("overlapping", (1, 2, 5, 5), (2, 4), (3, 2), (2, 1)),
    pool("a whole axis with stride 1", (2, 3, 4, 4), (2, 1), (2, 4), (2, 1)),
    pool("with gaps", (1, 1, 7, 7), (2, 2), 2, 3),
    pool("padding", (1, 2, 5, 4), (3, 2), 3, 2, padding=1),
    pool("dilation", (1, 1, 5, 5), (3, 3), 2, 1, dilation=2),
    pool("ceil_mode", (1, 2, 5, 7), (2, 3), 3, 3, ceil_mode=True),
    pool("no window starts in the padding", (1, 1, 5, 5), (3, 3), 2, 2, 1, ceil_mode=True),
    pool("padding never wins", -between(1, 2, 1, 1, 2, 2), (2, 2), 2, 2, padding=1),
    pool("1d", (2, 2, 7), (3,), 3, 2),
    pool("3d", (1, 1, 4, 2, 3), (2, 1, 1), 2, 2),
    entropy("plain", (4, 3), LABELS),
    entropy("sum", (4, 3), SOME_IGNORED, reduction="sum"),
    entropy("none", (4, 3), SOME_IGNORED, reduction="none"),
    entropy("weighted", (4, 3), SOME_IGNORED, weight=WEIGHT),
    entropy("smoothed", (4, 3), SOME_IGNORED, weight=WEIGHT, label_smoothing=0.2),
    entropy("of pixels", (2, 3, 2), SOME_IGNORED.reshape(2, 2)),
    Case("soft targets", F.cross_entropy, soft_entropy, [(4, 3), between(0, 1, 4, 3)]),
    Case("one-hot targets", F.cross_entropy, soft_entropy, [(4, 3), np.eye(3, dtype=int)[LABELS]]),
    Case(
        "cross_entropy twice",
        lambda x: F.cross_entropy(x, LABELS),
        lambda x: nll(log_softmax(x), LABELS),
        [(4, 3)],
        twice=True,
    ),
    Case("nll_loss", F.nll_loss, nll, [(4, 3), SOME_IGNORED]),
    Case(
        "nll_loss weighted",
        partial(F.nll_loss, weight=WEIGHT),
        partial(nll, weight=WEIGHT),
        [(4, 3), SOME_IGNORED],
    ),
    Case("mse_loss", F.mse_loss, lambda x, y: np.mean((x - y) ** 2), [(4, 3), (4, 3)]),
    Case("mse_loss of a column", F.mse_loss, lambda x, y: np.mean((x.T - y) ** 2), [(3, 1), (3,)]),
    Case("one_hot", F.one_hot, lambda labels: np.eye(3, dtype=int)[labels], [LABELS.reshape(2, 2)]),
]


@table(CASES)
def test_values_and_gradients(case, engine):
    check(case)


@pytest.mark.parametrize("channels", [1, 2])
def test_convolution_over_a_grid_of_settings(interpreter, channels):
    """The input's gradient is split by phase of the stride, or added back from its windows."""
    for kernel, stride, padding, dilation in itertools.product((1, 3), (1, 2, 4), (0, 3), (1, 2)):
        settings = {"stride": stride, "padding": padding, "dilation": dilation}
        check(conv("", (1, channels, 6), (1, channels, kernel), **settings))


@pytest.mark.parametrize(
    ("values", "stride", "slopes"),
    [
        ([[2, 2], [2, 2]], 2, [[1, 0], [0, 0]]),
        ([[1, 2], [2, 2]], 2, [[0, 1], [0, 0]]),
        ([[0, 3, 3], [3, 3, 0]], 1, [[0, 2, 0], [0, 0, 0]]),
        ([[5, np.nan], [1, 2]], 2, [[0, 1], [0, 0]]),
    ],
)
def test_the_first_of_tied_maxima_gets_the_gradient(values, stride, slopes, engine):
    x = lz.tensor([values], dtype=lz.float32, requires_grad=True)
    F.max_pool2d(x, 2, stride).sum().backward()
    assert x.grad.tolist() == [slopes]


def test_padding_takes_no_gradient_even_from_minus_infinity(engine):
    x = lz.tensor(np.full((1, 2, 2), -np.inf), requires_grad=True)
    F.max_pool2d(x, 2, padding=1).sum().backward()
    assert x.grad.tolist() == [[[1, 1], [1, 1]]]


def test_cross_entropy_of_extreme_scores(engine):
    x = lz.tensor([[1000.0, 0.0, -np.inf]], requires_grad=True)
    loss = F.cross_entropy(x, lz.tensor([1]))
    loss.backward()
    assert (loss.item(), x.grad.tolist()) == (1000, [[1, -1, 0]])
    assert F.cross_entropy(x, lz.tensor([[0.0, 1.0, 0.0]])).item() == 1000


@pytest.mark.parametrize("labels", [LABELS.astype("i4"), LABELS.astype("u1"), LABELS[:, None]])
def test_labels_of_any_integer_type_or_in_a_column(labels, engine):
    x = between(-1, 1, 4, 3)
    assert_same(F.cross_entropy(x, labels), nll(log_softmax(x), LABELS))
    assert_same(F.accuracy(x, labels), np.mean(x.argmax(1) == LABELS))


def test_accuracy_takes_one_hot_rows_and_skips_ignored_labels(engine):
    scores = lz.tensor([[0.0, 0, 1], [1, 1, 0], [1, 0, 0], [1, 0, 0]])
    assert F.accuracy(scores, F.one_hot(LABELS)).item() == 0.5
    assert F.accuracy(scores, SOME_IGNORED).item() == pytest.approx(2 / 3)


@pytest.mark.parametrize("label", [10, -1, 2**32 + 1])
@pytest.mark.parametrize("op", [F.cross_entropy, F.nll_loss, F.accuracy])
def test_a_label_out_of_range(op, label, engine):
    with pytest.raises(IndexError, match=rf"label {label} .* \(0 to 9\)(.|\n)*test_functional.py"):
        op(lz.zeros(2, 10), lz.tensor([3, label])).item()


@pytest.mark.parametrize("loss", [F.cross_entropy, F.nll_loss])
def test_a_double_activation_warns_once(loss, interpreter):
    x = lz.zeros(4, 3, requires_grad=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3):
            loss(F.log_softmax(x, 1), LABELS)
            loss(F.softmax(x, 1), LABELS)
    [warning] = caught
    assert "double activation" in str(warning.message)
    assert warning.filename == __file__


def test_dropout_scales_what_it_keeps_and_its_gradient_has_the_same_mask(engine):
    x = lz.ones(100, 100, requires_grad=True)
    first, second = F.dropout(x, 0.75), F.dropout(x, 0.75)
    first.sum().backward()
    assert set(first.numpy().flat) == {0, 4}
    assert_allclose(first.numpy().mean(), 1, atol=0.06)
    assert_same(x.grad, first.numpy())
    assert (first.numpy() != second.numpy()).any()
    assert not F.dropout(x, 1.0).numpy().any()
    assert F.dropout(x, 0.75, training=False) is x


zeros = partial(np.zeros, dtype=np.float32)
IMAGE, KERNEL = zeros((1, 2, 4, 4)), zeros((2, 2, 3, 3))


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: F.mse_loss(zeros((3, 2)), zeros(2)), lz.ShapeError, r"\(3, 2\) and target \(2,\)"),
        (lambda: F.mse_loss(zeros(2), zeros(2), reduction="avg"), ValueError, "not 'avg'"),
        (lambda: F.cross_entropy(zeros((5, 3)), LABELS), lz.ShapeError, r"\(4,\) .* \(5, 3\)"),
        (lambda: F.cross_entropy(zeros((4, 3)), zeros(4)), lz.DTypeError, r"labels.long\(\)"),
        (lambda: F.cross_entropy(zeros((4, 3)), LABELS, zeros(2)), lz.ShapeError, "3 classes"),
        (lambda: F.cross_entropy(zeros(4), LABELS).item(), IndexError, "one-hot, but holds 2"),
        (lambda: F.one_hot(LABELS, 2).tolist(), IndexError, "label 2"),
        (lambda: F.linear(zeros(3), zeros((2, 3)), zeros(3)), lz.ShapeError, r"bias \(3,\)"),
        (lambda: F.conv2d(IMAGE, KERNEL, dilation=2), lz.ShapeError, r"window of \(5, 5\)"),
        (lambda: F.conv2d(IMAGE, KERNEL, stride=0), ValueError, "stride must be at least 1"),
        (lambda: F.conv2d(IMAGE, KERNEL, stride=2, padding="same"), ValueError, "stride of 1"),
        (lambda: F.max_pool2d(IMAGE, 5), lz.ShapeError, "too small"),
        (lambda: F.max_pool2d(IMAGE, 2, padding=2), ValueError, "more than half"),
        (lambda: F.dropout(IMAGE, 1.5), ValueError, "between 0 and 1"),
    ],
)
def test_mistakes(call, error, cause, interpreter):
    with pytest.raises(error, match=cause):
        call()


@pytest.mark.parametrize(
    ("shape", "target", "fix"),
    [
        ((8, 3), (3,), "expand_as"),
        ((8, 3), (3, 8), "transpose"),
        ((64, 1), (8, 1), "same batch"),
        ((64, 1), (8,), "same batch"),
        ((8, 3), (8,), "one output for each"),
        ((8, 1), (8, 3), "one output for each"),
    ],
)
def test_a_target_of_another_shape_gets_a_fix_that_applies(shape, target, fix):
    with pytest.raises(lz.ShapeError, match=fix):
        F.mse_loss(lz.zeros(shape), lz.zeros(target))
