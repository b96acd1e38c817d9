"""Networks for tables: TabM's ensemble of MLPs, on piecewise-linear encodings of numbers."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np

import lazulite as lz
from lazulite import nn
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn import functional as F


class PiecewiseLinear(nn.Module):
    """For each bin of each chosen column, how far the value has come through it, from 0 to 1.

    From (..., features) to (..., len(columns) * bins), less the mean of the data that set the
    bins. An MLP can then give each range of a number a slope of its own, as a tree gives it a
    leaf (Gorishniy, Rubachev and Babenko, 2022).
    """

    def __init__(self, columns: Sequence[int], bins: int) -> None:
        super().__init__()
        self.columns, self.bins = list(columns), bins
        self.index = nn.Buffer(lz.tensor(self.columns, dtype=lz.int64), persistent=False)
        self.start, self.slope, self.mean = (
            nn.Buffer(lz.zeros(len(columns), bins)) for _ in range(3)
        )

    @classmethod
    def of(cls, x: Any, bins: int = 16) -> Self:
        """With bins at the quantiles of each column of `x` that has more than two values."""
        x = np.asarray(x, np.float32)
        edges = {}
        for column, values in enumerate(x.T):
            if len(distinct := np.unique(values)) > bins + 1:
                quantiles = np.quantile(values, np.linspace(0, 1, bins + 1), method="nearest")
                edges[column] = np.unique(quantiles)
            elif len(distinct) > 2:
                edges[column] = distinct
        bins = max(map(len, edges.values()), default=2) - 1
        start, slope, mean = np.zeros((3, len(edges), bins), np.float32)
        for row, (column, own) in enumerate(edges.items()):
            used = slice(len(own) - 1)
            start[row, used], slope[row, used] = own[:-1], 1 / np.diff(own).clip(1e-6)
            mean[row] = ((x[:, column, None] - start[row]) * slope[row]).clip(0, 1).mean(0)
        module = cls(list(edges), bins)
        module.load_state_dict({"start": start, "slope": slope, "mean": mean})
        return module

    @property
    def width(self) -> int:
        """The number of outputs."""
        return len(self.columns) * self.bins

    def forward(self, x: Tensor) -> Tensor:
        chosen = x.index_select(-1, self.index).unsqueeze(-1)
        return (((chosen - self.start) * self.slope).clamp(0, 1) - self.mean).flatten(-2)


class TabM(nn.Module):
    """An ensemble of MLPs that run as one, from (batch, inputs) to (batch, members, outputs).

        model = lz.models.TabM(x.shape[1], 3, encoding=lz.models.PiecewiseLinear.of(x))
        loss = F.cross_entropy(model(x).movedim(1, 2), y[:, None].expand(-1, model.members))
        logits = model(x).mean(1)

    Train each member on its own loss, and average them to predict. An input of shape
    (batch, members, inputs) gives each its own rows. This is the packed form of TabM (Gorishniy,
    Kotelnikov and Babenko, 2025), whose members share no weights, so each can be validated on
    rows that it alone never saw. Inputs are clipped smoothly and given a learnt scale, as in
    RealMLP (Holzmüller, Grinsztajn and Steinwart, 2024).
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        widths: Sequence[int] = (128, 128),
        members: int = 8,
        dropout: float = 0.1,
        encoding: PiecewiseLinear | None = None,
    ) -> None:
        super().__init__()
        self.widths, self.members, self.dropout = list(widths), members, dropout
        self.encoding = encoding if encoding is not None and encoding.width else None
        self.scale = nn.Parameter(lz.ones(members, 1, inputs))
        sizes = list(pairwise([inputs, *widths, outputs]))
        self.weights = nn.ParameterList(
            nn.Parameter(lz.randn(members, rows, columns) / rows**0.5) for rows, columns in sizes
        )
        self.biases = nn.ParameterList(nn.Parameter(lz.zeros(members, 1, n)) for _, n in sizes)
        if self.encoding is not None:  # from zero, so that a member starts out smooth
            self.bin_weight = nn.Parameter(lz.zeros(members, self.encoding.width, sizes[0][1]))

    def forward(self, x: Tensor) -> Tensor:
        x = x.unsqueeze(0) if x.ndim == 2 else x.transpose(0, 1)
        y = x * (1 + (x / 3) ** 2).rsqrt() * self.scale
        y = y @ self.weights[0] + self.biases[0]
        if self.encoding is not None:
            y = y + (self.encoding(x) / self.encoding.bins**0.5) @ self.bin_weight
        for layer in range(1, len(self.weights)):
            y = F.dropout(F.relu(y), self.dropout, self.training)
            y = y @ self.weights[layer] + self.biases[layer]
        return y.transpose(0, 1)


def token_scores(ids: Tensor, weights: Tensor, table: Tensor) -> Tensor:
    """The weighted sum of the table's rows, from (..., tokens) to (..., outputs)."""
    return (F.embedding(ids, table) * weights.unsqueeze(-1)).sum(-2)


def with_tails(x: Tensor) -> Tensor:
    """Each scaled feature held to ±3, and then what lay beyond, so each gets a slope of its own.

    One outlier then cannot tilt the slope of the other rows, nor be carried far along it.
    """
    core = x.clamp(-3, 3)
    return lz.cat([core, x - core], -1)


def corrected(scores: Tensor, outputs: Tensor) -> Tensor:
    """The scores plus a member's outputs, the last of which scales them.

    With that factor a member can cancel the scores, as for a tip that is 0 whatever the fare.
    """
    return scores * (1 + outputs[..., -1:]) + outputs[..., :-1]


class TableNetwork(nn.Module):
    """A linear model, and a `TabM` that corrects it: the network that `lazulite train` makes.

    It takes what `TableEncoder.encode` gives, and returns (batch, outputs). Only the linear model
    reads the tokens, and the members read its scores, which they shift and scale: the `ensemble`
    has `features + outputs` inputs and `outputs + 1` outputs. Both see each feature held to its
    range in the training rows. Past that, the output follows its `trend` for as far again.
    """

    def __init__(self, features: int, vocabulary: int, outputs: int, ensemble: TabM) -> None:
        super().__init__()
        self.features, self.vocabulary = features, vocabulary
        self.low, self.high = nn.Buffer(lz.zeros(features)), nn.Buffer(lz.zeros(features))
        self.trend = nn.Buffer(lz.zeros(features, outputs))
        self.weight = nn.Parameter(lz.zeros(2 * features, outputs))
        self.bias = nn.Parameter(lz.zeros(outputs))
        self.token_weight = nn.Parameter(lz.zeros(vocabulary, outputs)) if vocabulary else None
        self.ensemble = ensemble

    def forward(
        self, x: Tensor, ids: Tensor | None = None, weights: Tensor | None = None
    ) -> Tensor:
        inside, span = x.clamp(self.low, self.high), self.high - self.low
        scores = with_tails(inside) @ self.weight + self.bias
        if self.token_weight is not None:
            if ids is None or weights is None:
                raise ValueError("TableNetwork: this one needs the ids and weights of its tokens.")
            scores = scores + token_scores(ids, weights, self.token_weight)
        outputs = self.ensemble(lz.cat([inside, scores], -1)).mean(1)
        return corrected(scores, outputs) + (x - inside).clamp(-span, span) @ self.trend
