"""Metrics of the distance between predicted numbers and their targets."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lazulite.core.errors import ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Spec
from lazulite.core.ir.primitives import filled
from lazulite.core.tensors.tensor import Tensor
from lazulite.metrics.metric import Array, Summed
from lazulite.ops.joining import cat
from lazulite.ops.promotion import cast, shaped

__all__ = ["MAE", "R2", "RMSE"]


class _Regression(Summed):
    """The sums are rows with an entry for each output. The first row counts the samples."""

    def __init__(self, *, name: str | None = None) -> None:
        super().__init__(name or type(self).__name__.lower())

    @staticmethod
    def _rows(errors: Tensor, target: Tensor) -> list[Tensor]:
        raise NotImplementedError

    @classmethod
    def _of_batch(cls, name: str, output: Tensor, target: Tensor, settings: Any) -> Tensor:
        if output.shape not in (target.shape, (*target.shape, 1)) and (
            target.shape != (*output.shape, 1)
        ):
            raise ShapeError(f"{name}: output {output.shape} and target {target.shape} differ.")
        # Beyond a table, each element is a sample, as the sizes may change from batch to batch.
        table = output.ndim == target.ndim == 2
        shape = output.shape if table else (math.prod(output.shape), 1)
        output, target = (shaped(cast(x, dtypes.float64), shape) for x in (output, target))
        count = filled(Spec(shape[1:], dtypes.float64), shape[0])
        return cat([count, *cls._rows(output - target, target)])


class MAE(_Regression):
    """The mean absolute error. Output and target agree in shape, but for a last axis of 1."""

    higher_is_better = False

    @staticmethod
    def _rows(errors: Tensor, target: Tensor) -> list[Tensor]:
        return [errors.abs().sum(0)]

    def _value(self, sums: Array) -> float:
        count, total = sums.reshape(2, -1)
        return float(np.mean(total / count))


class RMSE(_Regression):
    """The root of the mean squared error. For (batch, outputs), its mean over the outputs."""

    higher_is_better = False

    @staticmethod
    def _rows(errors: Tensor, target: Tensor) -> list[Tensor]:
        return [(errors * errors).sum(0)]

    def _value(self, sums: Array) -> float:
        count, squares = sums.reshape(2, -1)
        return float(np.mean(np.sqrt(squares / count)))


class R2(_Regression):
    """The share of the target's variance that is explained. For (batch, outputs), its mean.

    For a constant target it is 1 if the output is exact, and else 0. For one sample it is NaN.
    """

    @staticmethod
    def _rows(errors: Tensor, target: Tensor) -> list[Tensor]:
        # Plain sums of the target and its square would cancel, if it lies far from zero.
        anchor = target[:1].sum(0)
        mean = anchor + (target - anchor).sum(0) / max(target.shape[0], 1)
        return [(errors * errors).sum(0), mean, ((target - mean) ** 2).sum(0)]

    @staticmethod
    def _combined(first: Tensor, second: Tensor) -> Tensor:
        n, squares, mean, spread = first.reshape(4, -1)
        m, more_squares, other_mean, other_spread = second.reshape(4, -1)
        shift, share = other_mean - mean, m / (n + m).clamp(min=1)
        spread = spread + other_spread + shift * shift * n * share
        return cat([n + m, squares + more_squares, mean + shift * share, spread])

    def _value(self, sums: Array) -> float:
        count, squares, _, spread = sums.reshape(4, -1)
        if count[0] < 2:
            return math.nan
        unexplained = np.divide(squares, spread, out=np.sign(squares), where=spread != 0)
        return float(np.mean(1 - unexplained))
