"""A softmax over very many classes, which spends less on the rare ones."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from lazulite.core.errors import ShapeError
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn import functional as F
from lazulite.nn.layers.containers import ModuleList, Sequential
from lazulite.nn.layers.linear import Linear
from lazulite.nn.module import Module
from lazulite.ops.creation import tensor
from lazulite.ops.joining import cat

__all__ = ["AdaptiveLogSoftmaxWithLoss"]


class OutputAndLoss(NamedTuple):
    output: Tensor  # the log-probability of each target
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """`output, loss = layer(features, labels)`, for classes in falling order of frequency.

    The classes are split at `cutoffs`. A head scores the first part, and each later part as a
    whole. Each of those has a layer of its own, `div_value` times narrower than the one before.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.cutoffs = [*cutoffs, n_classes]
        if not cutoffs or not all(a < b for a, b in pairwise([0, *self.cutoffs])):
            raise ValueError(f"cutoffs rise from 1 to at most {n_classes - 1}, unlike {cutoffs}.")
        self.in_features, self.n_classes = in_features, n_classes
        self.shortlist_size, self.n_clusters = cutoffs[0], len(cutoffs)
        self.head = Linear(in_features, cutoffs[0] + len(cutoffs), head_bias, device, dtype)
        self.tail = ModuleList()
        for number, (start, end) in enumerate(pairwise(self.cutoffs), 1):
            sizes = pairwise((in_features, int(in_features // div_value**number), end - start))
            self.tail.append(Sequential(*(Linear(m, n, False, device, dtype) for m, n in sizes)))

    def forward(self, input_: Tensor, target_: Tensor) -> OutputAndLoss:
        if input_.shape[:-1] != target_.shape or target_.ndim > 1:
            raise ShapeError(f"input {input_.shape} does not fit the labels {target_.shape}.")
        x, labels = input_.reshape(-1, self.in_features), target_.numpy().ravel()
        if len(wrong := labels[(labels < 0) | (labels >= self.n_classes)]):
            raise IndexError(f"label {wrong[0]} is out of range for {self.n_classes} classes.")
        parts = np.searchsorted(self.cutoffs, labels, "right")
        in_head = np.where(parts == 0, labels, self.shortlist_size - 1 + parts)
        output = -F.cross_entropy(self.head(x), in_head, reduction="none")
        for number, (layer, start) in enumerate(zip(self.tail, self.cutoffs, strict=False), 1):
            if len(rows := np.flatnonzero(parts == number)):
                losses = F.cross_entropy(layer(x[rows]), labels[rows] - start, reduction="none")
                output = output.index_add(0, tensor(rows, device=x.device), -losses)
        return OutputAndLoss(output.reshape(target_.shape), -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probability of every class."""
        head = self.head(input).log_softmax(-1)
        tails = (
            layer(input).log_softmax(-1) + head[..., number, None]
            for number, layer in enumerate(self.tail, self.shortlist_size)
        )
        return cat([head[..., : self.shortlist_size], *tails], -1)

    def predict(self, input: Tensor) -> Tensor:
        """The likeliest class."""
        return self.log_prob(input).argmax(-1)
