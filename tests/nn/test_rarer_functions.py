"""The margin losses, CTC, warping, bags and the rarer pooling, against NumPy and differences."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lazulite as lz
from lazulite import nn
from lazulite.nn import functional as F
from support import Case, between, check, table

SIGNS, LABELS = np.array([1, -1, -1, 1]), np.array([2, 0, 1, 2])
IDS, OFFSETS = np.array([3, 1, 0, 2, 3]), np.array([0, 3, 3])
BAGS = ([3, 1], [], [2, 3])  # without id 0, which is the padding


def hinge(x):
    return np.maximum(x, 0)


def norm(x):
    return np.linalg.norm(x, axis=-1)


def ctc(scores, target):
    """The sum over every labelling of the frames."""
    chances = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    paths = itertools.product(range(scores.shape[1]), repeat=len(scores))
    right = [p for p in paths if [k for k, _ in itertools.groupby(p) if k] == target]
    return -np.log(sum(chances[range(len(p)), p].prod() for p in right))


def sampled(image, grid, padding):
    """Bilinear, with aligned corners, as a sum of tents over a padded image."""
    wide = np.pad(image[0], [(0, 0), (3, 3), (3, 3)], padding)
    x, y = ((grid[0, ..., i] + 1) / 2 * (image.shape[3 - i] - 1) + 3 for i in (0, 1))
    down, across = (
        hinge(1 - abs(at[..., None] - np.arange(n)))
        for at, n in zip((y, x), wide.shape[1:], strict=True)
    )
    return np.einsum("chw,ijh,ijw->cij", wide, down, across)[None]


def unpooled(x):
    pairs = x.reshape(2, 3, 2)
    return np.where(pairs == pairs.max(-1, keepdims=True), pairs, 0).reshape(2, 6)


CASES = [
    Case(
        "soft margin",
        nn.SoftMarginLoss(),
        lambda x, y: np.log1p(np.exp(-x * y)).mean(),
        [(4,), SIGNS],
    ),
    Case(
        "hinge embedding",
        nn.HingeEmbeddingLoss(0.5, reduction="none"),
        lambda x, y: np.where(y == 1, x, hinge(0.5 - x)),
        [(4,), SIGNS],
    ),
    Case(
        "ranking",
        nn.MarginRankingLoss(0.3),
        lambda a, b, y: hinge(0.3 - y * (a - b)).mean(),
        [(4,), (4,), SIGNS],
    ),
    Case(
        "cosine embedding",
        nn.CosineEmbeddingLoss(-1, reduction="none"),
        lambda a, b, y: 1 - y * (a * b).sum(1) / norm(a) / norm(b),
        [(4, 3), (4, 3), SIGNS],
    ),
    Case(
        "triplet",
        nn.TripletMarginLoss(eps=0, swap=True),
        lambda a, p, n: hinge(1 + norm(a - p) - np.minimum(norm(a - n), norm(p - n))).mean(),
        [(4, 3)] * 3,
    ),
    Case(
        "multi margin",
        nn.MultiMarginLoss(2),
        lambda x, y: (hinge(1 - x[range(4), y][:, None] + x) ** 2).mean() - 1 / 3,
        [(4, 3), LABELS],
    ),
    Case(
        "multi-label margin",
        nn.MultiLabelMarginLoss(),
        lambda x, y: hinge(1 - x[[3, 0], None] + x[1:3]).sum() / 4,
        [(4,), np.array([3, 0, -1, 1])],
    ),
    Case(
        "multi-label soft margin",
        nn.MultiLabelSoftMarginLoss(reduction="none"),
        lambda x, y: (np.log1p(np.exp(x)) - x * y).mean(1),
        [(2, 3), between(0, 1, 2, 3)],
    ),
    Case("poisson", nn.PoissonNLLLoss(), lambda x, y: (np.exp(x) - y * x).mean(), [(4,), LABELS]),
    Case(
        "gaussian",
        nn.GaussianNLLLoss(),
        lambda x, y, v: (np.log(v) + (x - y).T ** 2 / v).mean() / 2,
        [(4, 2), (4, 2), between(0.5, 2, 4)],
    ),
    Case(
        "ctc",
        lambda x: F.ctc_loss(x.log_softmax(2), [1, 1, 2, 1], [4, 3, 2], [2, 2, 0], 0, "none"),
        lambda x: np.array([ctc(x[:, 0], [1, 1]), ctc(x[:3, 1], [2, 1]), ctc(x[:2, 2], [])]),
        [(4, 3, 3)],
    ),
    *(
        Case(
            f"grid sample, {mode}",
            lambda x, grid, mode=mode: F.grid_sample(x, grid, "bilinear", mode, True),
            lambda x, grid, padding=padding: sampled(x, grid, padding),
            [(1, 2, 3, 4), between(-1.6, 1.6, 1, 2, 3, 2)],
        )
        for mode, padding in {
            "zeros": "constant",
            "border": "edge",
            "reflection": "reflect",
        }.items()
    ),
    Case(
        "affine grid",
        lambda theta: F.affine_grid(theta, (1, 1, 1, 2)),
        lambda theta: (np.array([[-0.5, 0, 1], [0.5, 0, 1]]) @ theta[0].T)[None, None],
        [(1, 2, 3)],
    ),
    *(
        Case(
            f"bags, {mode}",
            lambda w, mode=mode: F.embedding_bag(IDS, w, OFFSETS, mode=mode, padding_idx=0),
            lambda w, mode=mode: np.array([getattr(w[b], mode)(0) if b else [0, 0] for b in BAGS]),
            [(4, 2)],
        )
        for mode in ("sum", "mean", "max")
    ),
    Case(
        "bilinear",
        F.bilinear,
        lambda a, b, w, bias: np.einsum("nm,omk,nk->no", a, w, b) + bias,
        [(2, 3), (2, 4), (2, 3, 4), (2,)],
    ),
    Case("lp pool", nn.LPPool1d(2, 3), lambda x: norm(x.reshape(2, 2, 3)), [(2, 6)]),
    Case(
        "unpool",
        lambda x: nn.MaxUnpool1d(2)(*F.max_pool1d(x, 2, return_indices=True)),
        unpooled,
        [(2, 6)],
    ),
    Case(
        "fractional pool",
        lambda x: F.fractional_max_pool2d(x, 2, (1, 3), _random_samples=lz.full((1, 1, 2), 0.5)),
        lambda x: np.stack([x[..., i : i + 2].max((1, 2)) for i in (0, 2, 3)], -1)[None],
        [(1, 2, 5)],
    ),
    Case(
        "local response",
        nn.LocalResponseNorm(2, 1.0),
        lambda x: x / (1 + (x**2 + np.pad(x**2, [(0, 0), (1, 0), (0, 0)])[:, :-1]) / 2) ** 0.75,
        [(1, 3, 2)],
    ),
    Case("pdist", F.pdist, lambda x: norm(x[[0, 0, 1]] - x[[1, 2, 2]]), [(3, 2)]),
    Case("channel shuffle", nn.ChannelShuffle(2), lambda x: x[:, [0, 3, 1, 4, 2, 5]], [(1, 6, 2)]),
]


@table(CASES)
def test_values_and_gradients(case, engine):
    check(case)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_the_identity_warp_changes_nothing(mode, interpreter):
    x = lz.randn(1, 2, 3, 5)
    grid = F.affine_grid(lz.eye(2, 3)[None], x.shape)
    assert_allclose(F.grid_sample(x, grid, mode).numpy(), x.numpy(), atol=1e-5)


def test_a_target_that_cannot_fit_counts_for_nothing_on_request(interpreter):
    x = lz.zeros(2, 1, 3, requires_grad=True)
    losses = [nn.CTCLoss(zero_infinity=z)(x, lz.tensor([[1, 1]]), [2], [2]) for z in (False, True)]
    losses[1].backward()
    assert ([loss.item() for loss in losses], x.grad.abs().max().item()) == ([np.inf, 0], 0)


def test_gumbel_softmax_draws_from_the_softmax(interpreter):
    logits = lz.tensor([0.1, 0.3, 0.6]).log().requires_grad_()
    draws = F.gumbel_softmax(logits.expand(4000, 3), hard=True)
    draws[:, 0].sum().backward()
    assert set(draws.numpy().ravel()) == {0, 1}
    assert_allclose(draws.mean(0).numpy(), [0.1, 0.3, 0.6], atol=0.03)
    assert logits.grad.sign().tolist() == [1, -1, -1]


def test_random_slopes_and_dropped_channels(interpreter):
    slopes = nn.RReLU(0.2, 0.4)(-lz.ones(500)).numpy()
    assert -0.4 <= slopes.min() < -0.39 < -0.21 < slopes.max() <= -0.2
    assert nn.RReLU(0.2, 0.4).eval()(-lz.ones(())).item() == pytest.approx(-0.3)
    dropped = nn.FeatureAlphaDropout()(lz.ones(1, 30, 4)).numpy()
    assert (len(np.unique(dropped)), np.ptp(dropped, 2).max()) == (2, 0)


def test_adaptive_softmax_is_a_distribution(interpreter):
    layer, x, labels = nn.AdaptiveLogSoftmaxWithLoss(8, 9, [2, 5], 2), lz.randn(9, 8), lz.arange(9)
    every = layer.log_prob(x).numpy()
    assert_allclose(np.exp(every).sum(1), 1, rtol=1e-5)
    assert_allclose(layer(x, labels).output.numpy(), every.diagonal(), rtol=1e-5)


def test_lazy_names(interpreter):
    model = nn.Sequential(nn.LazyConv1d(4, 3, 2), nn.LazyBatchNorm1d(0.1), nn.LazyLinear(5))
    assert model(lz.ones(2, 3, 7)).shape == (2, 4, 5)
    assert (model[0].in_channels, model[1].eps, model[2].in_features) == (3, 0.1, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: F.multi_margin_loss(lz.ones(1, 3), lz.tensor([3])), IndexError, "label 3"),
        (
            lambda: F.margin_ranking_loss(*[lz.ones(2, 1)] * 2, lz.ones(2)),
            lz.ShapeError,
            "dimensions",
        ),
        (lambda: F.gaussian_nll_loss(lz.ones(2), lz.ones(2), -1.0), ValueError, "negative"),
        (lambda: F.ctc_loss(lz.ones(2, 1, 3), [[3]], [2], [1]), IndexError, "label 3"),
        (lambda: F.ctc_loss(lz.ones(2, 1, 3), [[1]], [3], [1]), ValueError, "longer than 2"),
        (
            lambda: F.embedding_bag(IDS, lz.ones(4, 2), np.array([0, 4, 2])),
            IndexError,
            "offsets rise",
        ),
        (lambda: F.max_unpool1d(lz.ones(1, 1), lz.tensor([[2]]), 2), IndexError, "index 2"),
    ],
)
def test_errors(call, error, message, interpreter):
    with pytest.raises(error, match=message):
        call().numpy()


def test_multi_head_attention_as_a_function(interpreter):
    layer, x = nn.MultiheadAttention(4, 2), lz.randn(3, 2, 4)
    settings = layer.in_proj_weight, layer.in_proj_bias, None, None, False, 0.0
    out, _ = F.multi_head_attention_forward(x, x, x, 4, 2, *settings, *layer.out_proj.parameters())
    assert out.tolist() == layer(x, x, x)[0].tolist()
