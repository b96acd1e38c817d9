"""The recipe that trains a `TableNetwork`.

Each member of an ensemble leaves out one fold of the rows, and is validated on it. So every row
both trains and validates, and the MLPs can read linear scores that never saw their own row.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from tqdm import tqdm

import lazulite as lz
from lazulite import nn, optim
from lazulite.core.tensors.tensor import Tensor
from lazulite.data import DataLoader
from lazulite.models.processing import Array, outputs_of
from lazulite.models.tabm import (
    PiecewiseLinear,
    TableNetwork,
    TabM,
    corrected,
    token_scores,
    with_tails,
)
from lazulite.nn import functional as F
from lazulite.ops.generators import next_key
from lazulite.train import History

_WIDTHS = (128, 128)
_MEMBERS = 8
_LINEAR_FOLDS = 5
_LR = 0.007
# A penalty on the squares of both an input's scale and its weights is a group lasso. Without it
# the MLPs learn rows by heart from rare categories, which Adam moves as fast as useful features.
_PENALTY = 7
# With fewer rows than this, the folds choose too early an epoch. Training to the end and then
# scaling the correction down scored as well or better on each of six small tables.
_STOPS_EARLY = 2000
# Multiply-adds in the MLPs' forward passes. Past this a table gets fewer members, then epochs.
# With under four members, too few rows validate: one outlier among them can stop training.
_WORK = 9e10


def fit_table_network(
    inputs: Sequence[Array],
    y: Array,
    classes: int | None = None,
    *,
    vocabulary: int = 0,
    ordered: bool = False,
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    progress: bool = False,
) -> tuple[TableNetwork, History]:
    """A trained `TableNetwork`, and its members' losses by epoch.

        network, _ = fit_table_network(encoder.encode(rows), y, 3, vocabulary=encoder.vocabulary)

    Args:
        inputs: what `TableEncoder.encode` gives, or a tuple of one matrix of scaled features.
        y: each row's class, from 0 to `classes` - 1; or else a number scaled to about 1.
        ordered: whether the rows are in time order, so that neighbours must share a fold.
        epochs, batch_size, lr: for the MLPs. By default they follow the size of the table.
    """
    x = np.asarray(inputs[0], np.float32)
    if x.ndim != 2 or len(x) != len(y) or not len(x):
        raise ValueError(f"fit_table_network: features of shape {x.shape} for {len(y)} targets.")
    if (len(inputs) > 1) != (vocabulary > 0):
        raise ValueError("fit_table_network: give tokens and the encoder's vocabulary, or neither.")
    y = np.asarray(y, np.int64 if classes else np.float32)
    batch_size = batch_size or min(max(1 << (len(x) // 32).bit_length(), 32), 256)
    trainer = _Trainer(y, classes, ordered, batch_size, progress, np.random.default_rng(next_key()))

    with lz.enable_grad():
        linear, scores = _fit_linear(trainer, [x, *inputs[1:]], vocabulary)
        ensemble, history = _fit_ensemble(trainer, x, scores, epochs, lr or _LR)
    network = TableNetwork(x.shape[1], vocabulary, classes or 1, ensemble).eval()
    network.load_state_dict({"low": x.min(0), "high": x.max(0), **linear.mean()}, strict=False)
    if not classes and ensemble.encoding is not None:
        rows = trainer.rng.permutation(len(x))[:64]
        sample = [array[rows] for array in (x, *inputs[1:])]
        trend = _trends(network, sample, ensemble.encoding.columns)
        network.load_state_dict({"trend": trend}, strict=False)
    return network, history


@dataclass
class _Trainer:
    y: Array
    classes: int | None
    ordered: bool
    batch_size: int
    progress: bool
    rng: np.random.Generator

    def loss(self, output: Tensor, y: Tensor) -> Tensor:
        if self.classes:
            return F.cross_entropy(output.flatten(0, 1), y.flatten())
        # The root, so that a penalty weighs less as the noise falls, as in the square-root lasso.
        return ((output[..., 0] - y).square().mean(0) + 1e-6).sqrt().mean()

    def epochs_for(self, steps: int, least: int, most: int) -> int:
        return min(max(steps * self.batch_size // len(self.y), least), most)

    def folds(self, count: int, members: int) -> tuple[Array, Array]:
        """Each member's training rows and validation rows, as the columns of two arrays."""
        size = len(self.y)
        count, fold = min(count, size), np.arange(size)
        if self.ordered:  # in runs, because a row's neighbours give its answer away
            fold = fold * count // size
        else:  # dealt out in the order of the target, so that each fold has its share of a class
            order = self.rng.permutation(size)
            fold[order[np.argsort(self.y[order], kind="stable")]] = np.arange(size) % count
        chosen = np.arange(1, members + 1) * count // members - 1  # spread out, to the very last
        held = [np.flatnonzero(fold == number % count) for number in chosen]
        kept = [np.delete(np.arange(size), rows) if size > 1 else rows for rows in held]
        return _side_by_side([*map(self.rng.permutation, kept)]), _side_by_side(held)

    def fit(
        self,
        model: _OnRows,
        folds: tuple[Array, Array],
        optimizer: optim.Optimizer,
        epochs: int,
        best: bool,
    ) -> History:
        """On a one-cycle schedule, keeping the weights of the `best` epoch or of the last."""
        train, held = ((rows, self.y[rows]) for rows in folds)
        size = min(self.batch_size, len(folds[0]))
        batches = DataLoader(train, size, shuffle=True, drop_last=True)
        rates, steps = [group["lr"] for group in optimizer.param_groups], epochs * len(batches)
        schedule = optim.lr_scheduler.OneCycleLR(
            optimizer, rates, steps, pct_start=0.1 if steps > 20 else 0, cycle_momentum=False
        )
        with tqdm(
            total=epochs, unit="epoch", leave=False, disable=not self.progress or None
        ) as bar:
            return lz.fit(
                model,
                batches,
                self.loss,
                optimizer,
                epochs,
                validation=DataLoader(held, 1024),
                scheduler=schedule,
                early_stopping=epochs if best else None,
                callbacks=[lambda run: bar.update()],
                progress=False,
                capture=True,
            )


def _side_by_side(columns: list[Array]) -> Array:
    """The shorter ones start again, to fill the array."""
    return np.stack([np.resize(rows, max(map(len, columns))) for rows in columns], 1)


class _OnRows(nn.Module):
    """A model that is given the numbers of rows, (batch, members), and looks their features up."""

    def __init__(self, model: nn.Module, arrays: Sequence[Array]) -> None:
        super().__init__()
        tensors = [lz.tensor(array) for array in arrays]
        self.model, self.features = model, lambda rows: [x[rows] for x in tensors]

    def forward(self, rows: Tensor) -> Tensor:
        return self.model(*self.features(rows))


class _Linears(nn.Module):
    """Linear models side by side, from (batch, members, ...) to (batch, members, outputs)."""

    def __init__(self, features: int, vocabulary: int, bias: Array, members: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(lz.zeros(members, 2 * features, len(bias)))
        self.bias = nn.Parameter(lz.tensor(np.tile(bias, (members, 1, 1)), dtype=lz.float32))
        if vocabulary:
            self.token_weight = nn.Parameter(lz.zeros(members, vocabulary, len(bias)))
            self.offsets = nn.Buffer(lz.arange(members)[:, None] * vocabulary, persistent=False)

    def forward(self, x: Tensor, *tokens: Tensor) -> Tensor:
        scores = (with_tails(x).transpose(0, 1) @ self.weight + self.bias).transpose(0, 1)
        if not tokens:
            return scores
        ids, weights = tokens
        return scores + token_scores(ids + self.offsets, weights, self.token_weight.flatten(0, 1))

    def mean(self) -> dict[str, Any]:
        """The weights of the one model that gives the members' mean."""
        state = {name: x.mean(0) for name, x in self.state_dict().items()}
        return state | {"bias": state["bias"][0]}


def _fit_linear(trainer: _Trainer, inputs: list[Array], vocabulary: int) -> tuple[_Linears, Array]:
    """Ridge or logistic regression, and each row's scores from the member that never saw it."""
    y, (size, features) = trainer.y, inputs[0].shape
    if trainer.classes:
        bias = np.log((np.bincount(y, minlength=trainer.classes) + 0.5) / size)
    else:
        bias = y.mean(keepdims=True)
    linear = _Linears(features, vocabulary, bias, _LINEAR_FOLDS)
    prior = 1 / (size * _LINEAR_FOLDS)  # a standard normal one, as the loss is a mean over both
    groups: list[dict[str, Any]] = [
        {"params": [linear.weight], "weight_decay": prior},
        {"params": [linear.bias]},
    ]
    if vocabulary:  # a token's value is small, so its weight must grow larger
        groups.append({"params": [linear.token_weight], "weight_decay": prior / 10, "lr": 0.09})
    model, folds = _OnRows(linear, inputs), trainer.folds(_LINEAR_FOLDS, _LINEAR_FOLDS)
    trainer.fit(model, folds, optim.Adam(groups, 0.03), trainer.epochs_for(400, 4, 40), best=True)
    scores = np.empty((size, len(bias)), np.float32)
    scores[folds[1]] = outputs_of(model, [folds[1]], 1024)
    return linear, scores


class _Corrected(nn.Module):
    """The linear scores, which are the last of the inputs, as each member corrects them."""

    def __init__(self, ensemble: TabM) -> None:
        super().__init__()
        self.ensemble = ensemble

    def forward(self, x: Tensor) -> Tensor:
        outputs = self.ensemble(x)
        return corrected(x[..., 1 - outputs.shape[-1] :], outputs)


def _fit_ensemble(
    trainer: _Trainer, x: Array, scores: Array, epochs: int | None, lr: float
) -> tuple[TabM, History]:
    (size, outputs), inputs = scores.shape, x.shape[1] + scores.shape[1]
    encoding = PiecewiseLinear.of(x, bins=min(max(size // 60, 4), 24))
    layers = pairwise([inputs + encoding.width, *_WIDTHS, outputs])
    passes = _WORK / (size * sum(rows * columns for rows, columns in layers))
    wanted = trainer.epochs_for(1200, 25, 100)
    members = min(max(int(passes / wanted), 4), _MEMBERS)
    epochs = epochs or min(max(int(passes / members), 4), wanted)

    ensemble = TabM(inputs, outputs + 1, _WIDTHS, members, encoding=encoding)
    # The members start from none of the linear model up to all of it. Those with less of it are
    # steadier on outliers, and those with more follow a long straight tail.
    nn.init.zeros_(ensemble.weights[-1])
    with lz.no_grad():
        ensemble.biases[-1][:, 0, -1] = lz.linspace(-1, 0, members)
    first, *later = ensemble.weights
    penalty = {"weight_decay": _PENALTY / (size * members), "decoupled_weight_decay": False}
    groups: list[dict[str, Any]] = [
        {"params": [ensemble.scale], "lr": 3 * lr, **penalty},
        {"params": [first], **penalty},
        {"params": later},
        {"params": list(ensemble.biases), "weight_decay": 0},
    ]
    decay = min(16 * trainer.batch_size / size, 1)  # so that an epoch decays alike in any table
    if ensemble.encoding is not None:  # a number's bins together weigh as much as one feature
        lighter = {"weight_decay": penalty["weight_decay"] / encoding.bins}
        groups.append({"params": [ensemble.bin_weight], **penalty, **lighter})
    optimizer = optim.AdamW(groups, lr, betas=(0.9, 0.95), weight_decay=decay)
    model = _OnRows(_Corrected(ensemble), [np.hstack([x, scores])])
    folds = trainer.folds(_MEMBERS if size < 10_000 else 2 * _MEMBERS, members)
    history = trainer.fit(model, folds, optimizer, epochs, best=size >= _STOPS_EARLY)

    held = folds[1]
    corrections = outputs_of(model, [held], 1024) - scores[held]
    share = _best_share(trainer, scores[held], corrections, held)
    if trainer.ordered:  # the last member alone had to forecast, as the model will
        share += _best_share(trainer, scores[held[:, -1:]], corrections[:, -1:], held[:, -1:])
        share /= 2
    with lz.no_grad():
        ensemble.weights[-1].mul_(share)
        ensemble.biases[-1].mul_(share)
    return ensemble, history


def _best_share(trainer: _Trainer, scores: Array, corrections: Array, rows: Array) -> float:
    """How much of the corrections it pays to apply, from 0 to 1, on rows that were held out."""
    base, change, y = map(lz.tensor, (scores, corrections, trainer.y[rows]))
    return min(
        np.linspace(0, 1, 11).tolist(),
        key=lambda share: trainer.loss(base + share * change, y).item(),
    )


def _trends(network: TableNetwork, sample: list[Array], columns: list[int]) -> Array:
    """The slope of the output along each feature, faded out where it is not a straight line."""
    low, high, points = network.low.numpy(), network.high.numpy(), 16
    slopes = np.zeros((len(low), 1), np.float32)
    x, *tokens = (np.tile(array, (points, 1)) for array in sample)
    for column in columns:
        grid, varied = np.linspace(low[column], high[column], points, dtype=float), x.copy()
        varied[:, column] = grid.repeat(len(sample[0]))
        curve = outputs_of(network, [varied, *tokens]).reshape(points, -1).mean(1, dtype=float)
        if curve.std() > 0:
            slopes[column] = np.polyfit(grid, curve, 1)[0] * np.corrcoef(grid, curve)[0, 1] ** 4
    return slopes
