"""Padding, average and adaptive pooling, interpolation and patches, as functions and as layers."""

from functools import partial

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import lazulite as lz
from lazulite import nn
from lazulite.nn import functional as F
from support import Case, assert_same, between, check, table

IMAGE = (1, 2, 4, 5)
X = between(-1, 1, *IMAGE)


def padding(layer, mode, **options):
    reference = partial(np.pad, pad_width=[(0, 0), (0, 0), (3, 0), (1, 2)], mode=mode, **options)
    return Case(f"pad {mode}", layer, reference, [IMAGE])


def separable(function, *sizes):
    """Apply `function(vector, size)` along each of the last axes."""

    def reference(x):
        for axis, size in enumerate(sizes, x.ndim - len(sizes)):
            x = np.apply_along_axis(function, axis, x, size)
        return x

    return reference


def windows(combine, kernel, stride, margin=0, fill=0.0):
    def along(v, count):
        v = np.pad(v, margin, constant_values=fill)
        return [combine(v[i * stride : i * stride + kernel]) for i in range(count)]

    return along


def adaptive(combine):
    return lambda v, n: [combine(v[i * len(v) // n : -(-(i + 1) * len(v) // n)]) for i in range(n)]


def centres(v, size):
    return (np.arange(size) + 0.5) * len(v) / size


def nearest(v, size):
    return v[np.arange(size) * len(v) // size]


def nearest_exact(v, size):
    return v[centres(v, size).astype(int)]


def linear(v, size):
    return np.interp(centres(v, size) - 0.5, range(len(v)), v)


def corners(v, size):
    return np.interp(np.linspace(0, len(v) - 1, size), range(len(v)), v)


def halfway_cubic(v, size):
    return np.convolve(np.pad(v, 1, "edge"), np.array([-3, 19, 19, -3]) / 32, "valid")[::2]


def halving_triangle(v, size):
    sums = (np.convolve(np.pad(u, 1), [1, 3, 3, 1], "valid")[::2] for u in (v, np.ones_like(v)))
    return np.divide(*sums)


def resize(layer, along, sizes, shape=IMAGE, twice=False):
    return Case(repr(layer), layer, separable(along, *sizes), [shape], twice)


def shuffled(x):
    y = np.zeros((1, 4, 6))
    for i, j in np.ndindex(2, 2):
        y[0, i::2, j::2] = x[2 * i + j]
    return y


def columns(x):
    patches = sliding_window_view(np.pad(x[0], [(0, 0), (1, 1), (1, 1)]), (2, 3), (1, 2))
    return np.stack([patches[:, i, j].ravel() for i in (0, 2, 4) for j in (0, 2, 4)], 1)[None]


def folded(x):
    y = np.zeros((1, 2, 3))
    for j in range(2):
        y[0, :, j : j + 2] += x[:, j].reshape(2, 2)
    return y


CASES = [
    padding(nn.ConstantPad2d((1, 2, 3, 0), 1.5), "constant", constant_values=1.5),
    padding(nn.ReflectionPad2d((1, 2, 3, 0)), "reflect"),
    padding(nn.ReplicationPad2d((1, 2, 3, 0)), "edge"),
    padding(nn.CircularPad2d((1, 2, 3, 0)), "wrap"),
    Case("crop", nn.ZeroPad1d((-2, 1)), lambda x: np.append(x[2:], 0), [(5,)]),
    resize(nn.AvgPool2d(2), windows(np.mean, 2, 2), (2, 2)),
    resize(nn.AvgPool2d(4, 1), windows(np.mean, 4, 1), (1, 2)),
    resize(nn.AvgPool2d(3, 2, 1, ceil_mode=True), windows(np.mean, 3, 2, 1), (3, 3)),
    resize(nn.AvgPool1d(3, 1, 1, False, False), windows(np.nanmean, 3, 1, 1, np.nan), [5], (2, 5)),
    resize(nn.AvgPool3d(2, divisor_override=1), windows(np.sum, 2, 2), (1, 2, 2)),
    resize(nn.AvgPool2d(7, 1, 3), windows(np.mean, 7, 1, 3), (4, 5)),
    resize(nn.AdaptiveAvgPool2d(1), adaptive(np.mean), (1, 1)),
    resize(nn.AdaptiveAvgPool2d((None, 3)), adaptive(np.mean), (4, 3)),
    resize(nn.AdaptiveAvgPool1d(7), adaptive(np.mean), (7,), (2, 5)),
    resize(nn.AdaptiveAvgPool3d((1, 2, 5)), adaptive(np.mean), (1, 2, 5)),
    resize(nn.AdaptiveMaxPool2d((2, 3)), adaptive(np.max), (2, 3)),
    resize(nn.AdaptiveMaxPool1d(7), adaptive(np.max), (7,), (2, 5)),
    resize(nn.AdaptiveMaxPool3d(1), adaptive(np.max), (1, 1, 1)),
    resize(nn.Upsample(scale_factor=2), nearest, (8, 10)),
    resize(nn.UpsamplingNearest2d((3, 7)), nearest, (3, 7)),
    resize(nn.Upsample((3, 7), mode="nearest-exact"), nearest_exact, (3, 7)),
    resize(nn.Upsample((3, 2), mode="area"), adaptive(np.mean), (3, 2)),
    resize(nn.Upsample(9, mode="linear"), linear, (9,), (1, 2, 4), twice=True),
    resize(nn.Upsample((7, 2), mode="bilinear"), linear, (7, 2)),
    resize(nn.UpsamplingBilinear2d(scale_factor=2), corners, (8, 10)),
    resize(nn.Upsample((3, 2, 1), mode="trilinear"), linear, (3, 2, 1), (1, 1, 2, 2, 2)),
    resize(nn.Upsample(scale_factor=0.5, mode="bicubic"), halfway_cubic, (2, 3), (1, 1, 4, 6)),
    Case(
        "antialias",
        partial(F.interpolate, size=(2, 3), mode="bilinear", antialias=True),
        separable(halving_triangle, 2, 3),
        [(1, 1, 4, 6)],
    ),
    Case("pixel_shuffle", nn.PixelShuffle(2), shuffled, [(4, 2, 3)]),
    Case("pixel_unshuffle", lambda x: nn.PixelUnshuffle(2)(F.pixel_shuffle(x, 2)), np.copy, [X.T]),
    Case("unfold", nn.Unfold((2, 3), padding=1, stride=2), columns, [IMAGE]),
    Case("fold", nn.Fold((2, 3), 2), folded, [(4, 2)]),
    Case("unflatten", nn.Unflatten(1, (2, -1)), lambda x: x.reshape(1, 2, 3), [(1, 6)]),
]


@table(CASES)
def test_values_and_gradients(case, engine):
    check(case)


@pytest.mark.parametrize(
    "layer", [nn.MaxPool2d(3, 2, 1, return_indices=True), nn.AdaptiveMaxPool2d((3, 2), True)]
)
def test_indices_are_those_of_the_maxima_that_get_the_gradient(layer, engine):
    x = lz.tensor(X.round(), requires_grad=True)  # with ties
    values, indices = layer(x)
    values.sum().backward()
    places = indices.numpy().reshape(2, -1)
    assert_same(values.reshape(2, -1), np.take_along_axis(X.round().reshape(2, -1), places, 1))
    assert x.grad.reshape(2, -1).tolist() == [np.bincount(p, minlength=20).tolist() for p in places]


def test_an_infinity_reaches_only_the_outputs_that_read_it(interpreter):
    x = lz.tensor([[[np.inf, 1, 2, 3, 4]]])
    assert F.adaptive_avg_pool1d(x, 3).tolist() == [[[np.inf, 2, 3.5]]]
    assert F.interpolate(x, 3, mode="linear").tolist()[0][0][1] == 2


def test_labels_resize_and_pad_as_integers(interpreter):
    labels = lz.tensor([[[1, 2, 2**40 + 1]]])
    assert F.interpolate(labels, 4).tolist() == [[[1, 1, 2, 2**40 + 1]]]
    assert F.pad(labels, (1, 0), value=-100).tolist() == [[[-100, 1, 2, 2**40 + 1]]]


def test_a_result_of_the_same_size_is_a_copy(interpreter):
    x = lz.ones(1, 1, 2)
    for y in (F.pad(x, (0, 0)), F.interpolate(x, 2, mode="linear"), F.adaptive_avg_pool1d(x, 2)):
        y.zero_()
    assert x.tolist() == [[[1, 1]]]


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: F.pad(X, (1, 1, 1)), lz.ShapeError, "a pair for each"),
        (lambda: F.pad(X, (-3, -3)), lz.ShapeError, "crops more"),
        (lambda: F.pad(X, (5, 0), "reflect"), lz.ShapeError, "size 5 is too short"),
        (lambda: F.pad(X, (1, 1), "reflect", 2), ValueError, "no value"),
        (lambda: F.pad(X, (1, 1), "edge"), ValueError, "not 'edge'"),
        (lambda: F.avg_pool2d(X, 2, divisor_override=0), ValueError, "cannot be 0"),
        (lambda: F.adaptive_avg_pool2d(X[0, 0], 1), lz.ShapeError, "missing axes"),
        (lambda: F.interpolate(X), ValueError, "size or scale_factor"),
        (lambda: F.interpolate(X, 3, mode="linear"), lz.ShapeError, "1 spatial"),
        (lambda: F.interpolate(X, 3, align_corners=True), ValueError, "do not apply"),
        (lambda: F.interpolate(X, scale_factor=0.1), ValueError, "at least 1"),
        (lambda: F.pixel_shuffle(X, 2), lz.ShapeError, "2²"),
        (lambda: F.fold(X[0], 4, 2), lz.ShapeError, "9 windows"),
    ],
)
def test_mistakes(call, error, cause, interpreter):
    with pytest.raises(error, match=cause):
        call()
