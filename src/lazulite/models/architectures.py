"""The networks that a model file can name. A new one is a dataclass in `Architecture`.

Building one allocates little: its layers take their sizes from the weights, or it has a limit.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, Self

from lazulite import nn
from lazulite.models.efficientnet import EFFICIENTNETS
from lazulite.models.records import check_range
from lazulite.models.residual import RESNETS
from lazulite.models.tabm import PiecewiseLinear, TableNetwork, TabM
from lazulite.nn import functional as F

CLASSIFIERS = {f"efficientnet_v2_{size}": network for size, network in EFFICIENTNETS.items()}
CLASSIFIERS |= {f"resnet{depth}": network for depth, network in RESNETS.items()}
MAX_TABLE_WEIGHTS = 1 << 28


@dataclass(frozen=True)
class _Stack:
    widths: list[int]

    def __post_init__(self) -> None:
        check_range("the number of widths", len(self.widths), 0, 32)
        for width in self.widths:
            check_range("a width", width, 1, 8192)


@dataclass(frozen=True)
class MLP(_Stack):
    """A dense layer of each width, with ReLU and a little dropout."""

    kind: Literal["mlp"] = "mlp"

    def build(self, outputs: int) -> nn.Module:
        blocks = ((nn.Linear(width, activation=F.relu), nn.Dropout(0.1)) for width in self.widths)
        return nn.Sequential(*(layer for block in blocks for layer in block), nn.Linear(outputs))


@dataclass(frozen=True)
class Tabular(_Stack):
    """A `TableNetwork`, whose members have these widths and encode the `binned` features."""

    features: int
    vocabulary: int
    members: int
    binned: list[int]
    bins: int
    kind: Literal["tabular"] = "tabular"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("features", "members", "bins"):
            check_range(f"the number of {name}", getattr(self, name), 1, MAX_TABLE_WEIGHTS)
        check_range("the vocabulary", self.vocabulary, 0, MAX_TABLE_WEIGHTS)
        for feature in self.binned:
            check_range("a binned feature", feature, 0, self.features - 1)

    @classmethod
    def of(cls, network: TableNetwork) -> Self:
        ensemble, encoding = network.ensemble, network.ensemble.encoding
        binned, bins = ([], 1) if encoding is None else (encoding.columns, encoding.bins)
        sizes = network.features, network.vocabulary, ensemble.members
        return cls(ensemble.widths, *sizes, binned, bins)

    def build(self, outputs: int) -> nn.Module:
        inputs = self.features + outputs
        layers = pairwise([inputs + len(self.binned) * self.bins, *self.widths, outputs + 1])
        count = self.members * sum(rows * columns for rows, columns in layers)
        count += (3 * self.features + self.vocabulary) * outputs
        check_range("the number of weights", count, 0, MAX_TABLE_WEIGHTS)
        encoding = PiecewiseLinear(self.binned, self.bins)
        ensemble = TabM(inputs, outputs + 1, self.widths, self.members, encoding=encoding)
        return TableNetwork(self.features, self.vocabulary, outputs, ensemble)


@dataclass(frozen=True)
class CNN(_Stack):
    """A 3x3 convolution of each width, with batch norm and ReLU, then the mean over the image.

    The image is halved after each convolution that a wider one follows.
    """

    kind: Literal["cnn"] = "cnn"

    def build(self, outputs: int) -> nn.Module:
        layers: list[nn.Module] = []
        for width, following in zip(self.widths, [*self.widths[1:], 0], strict=False):
            layers += [nn.Conv2d(width, kernel_size=3, padding=1, bias=False), nn.BatchNorm2d()]
            layers += [nn.MaxPool2d(2), nn.ReLU()] if following > width else [nn.ReLU()]
        return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(outputs))


@dataclass(frozen=True)
class Classifier:
    """One of the `CLASSIFIERS`, with a head of its own."""

    name: str
    kind: Literal["classifier"] = "classifier"

    def __post_init__(self) -> None:
        if self.name not in CLASSIFIERS:
            raise ValueError(f"no image classifier is named {self.name!r:.60}")

    def build(self, outputs: int) -> nn.Module:
        network = CLASSIFIERS[self.name].build()
        network.new_head(outputs)
        return network


Architecture = MLP | Tabular | CNN | Classifier
