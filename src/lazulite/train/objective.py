"""Running a model on a batch, and keeping the totals of its loss and metrics."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lazulite import nn
from lazulite.core.errors import ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import SCALAR_SPECS
from lazulite.core.ir.primitives import Check, Iota, filled
from lazulite.core.record import Composite, composite
from lazulite.core.recording.tape import call_for, record_values
from lazulite.core.tensors.tensor import Tensor, current_value, spec_of, value_of
from lazulite.metrics import Metric
from lazulite.nn import functional as F
from lazulite.nn.module import Module
from lazulite.ops.creation import tensor
from lazulite.ops.elementwise import where
from lazulite.ops.promotion import cast, shaped
from lazulite.train import ranks
from lazulite.train.batches import Batch, device_of, size_of

Loss = Callable[[Any, Any], Tensor]

_NOT_FINITE = (
    "fit: the loss is NaN or infinite at step {}, which changed no weight.\n"
    "  fix: check the data for NaN, lower the learning rate, or set clip_grad_norm."
)
_INT, _FLOAT = SCALAR_SPECS[int], SCALAR_SPECS[float]


class Objective:
    """A model with a loss and metrics. Without a loss, `model(x, y)` gives it."""

    def __init__(self, model: Module, loss: Loss | None, metrics: Sequence[Metric]) -> None:
        self.model, self.loss, self.metrics = model, loss, metrics
        self.device = device_of(model)
        self._static, self._class_weights = _averaging(loss, self.device)
        self.averages = not self._static["summed"]
        self.reset()

    def reset(self) -> None:
        self._sums = value_of(np.zeros(2), dtypes.float64, self.device)  # of losses, and weights
        for metric in self.metrics:
            metric.reset()

    def learn(self, batch: Batch, count: int, share: float, step: int) -> None:
        """Record a batch's part in the gradients, which is `share` of the whole."""
        loss, output = self._forward(batch)
        if output is not None:
            for metric in self.metrics:
                metric.update(output, batch[-1])
        elif self.metrics:
            self._leave_metrics_to_validation(batch)
        loss.backward(self._add(loss, batch[-1], count, share, step))

    def measure(self, batch: Batch, count: int) -> None:
        """Record a batch's loss and metrics."""
        loss, output = self._forward(batch)
        self._add(loss, batch[-1], count, 1.0, None)
        if self.metrics and output is None:
            output = self.model(*batch[:-1])
        for metric in self.metrics:
            metric.update(output, batch[-1])

    def divisor(self, batches: Sequence[Batch]) -> Tensor | None:
        """What a mean loss over these batches is divided by, if not their number of samples."""
        ignored, targets = self._static["ignored"], [batch[-1] for batch in batches]
        if ignored is None or not targets or targets[0].dtype.is_floating_point:
            return None
        return _weight_of_all(self._class_weights, *targets, ignored=ignored)

    def shares(self, batches: Sequence[Batch]) -> list[float]:
        """How much each batch counts in a mean loss over all of them."""
        divisors = [self.divisor([batch]) for batch in batches]
        pairs = zip(batches, divisors, strict=True)
        weights = [size_of(batch) if x is None else x.item() for batch, x in pairs]
        whole = sum(weights) or 1
        return [weight / whole for weight in weights]

    def mean_loss(self) -> float:
        total, weight = Tensor(self._sums).numpy().tolist()
        return total / weight if weight else math.nan

    def results(self) -> dict[str, Any]:
        return {"loss": self.mean_loss(), **{m.name: m.compute() for m in self.metrics}}

    def state_dict(self) -> dict[str, Any]:
        metrics = {metric.name: metric.state_dict() for metric in self.metrics}
        return {"sums": Tensor(self._sums).numpy(), "metrics": metrics}

    def load(self, states: Sequence[Mapping[str, Any]]) -> None:
        """Start from the totals of some `state_dict`s together."""
        self.reset()
        sums = sum((np.reshape(state["sums"], 2) for state in states), np.zeros(2))
        self._sums = value_of(sums, dtypes.float64, self.device)
        for state in states:
            for metric in self.metrics:
                metric.merge(state["metrics"].get(metric.name, {}))

    def gather(self) -> None:
        """Replace this rank's totals with those of all the ranks."""
        if ranks.world_size() > 1:
            states = ranks.gathered("the end of a pass over data", self.state_dict())
            # A rank whose shares were all empty has not found out which are left to validation.
            self.metrics = [m for m in self.metrics if m.name in states[-1]["metrics"]]
            self.load(states)

    def _forward(self, batch: Batch) -> tuple[Tensor, Any]:
        """The loss, and the model's output if that is known."""
        if self.loss is not None:
            output = self.model(*inputs_of(batch))
            loss = self.loss(output, batch[-1])
        else:
            loss, output = self.model(*batch), None
            if isinstance(loss, tuple):
                output, loss = loss[0], loss[-1]
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            found = f"of shape {loss.shape}" if isinstance(loss, Tensor) else type(loss).__name__
            raise ShapeError(
                f"the loss is a tensor of one number, not {found}.\n"
                "  fix: pass a loss function that averages, such as loss=F.cross_entropy."
            )
        return loss, output

    def _add(self, loss: Tensor, target: Any, count: int, share: float, step: int | None) -> Tensor:
        """Add to the sums. The result is the loss's own gradient, and fails if the loss is NaN."""
        specs = [self._sums.spec, spec_of(loss), _INT, _FLOAT, None, None, None]
        operands = [self._sums, current_value(loss), count, share]
        if step is not None:
            specs[4] = _INT
            operands.append(step)
        if self._static["ignored"] is not None:
            for place, x in ((5, target), (6, self._class_weights)):
                if x is not None:
                    specs[place] = spec_of(x)
                    operands.append(current_value(x))
        self._sums, seed = record_values(call_for(_tally, specs, self._static), operands)
        return Tensor(seed)

    def _leave_metrics_to_validation(self, batch: Batch) -> None:
        if not takes(self.model, len(batch) - 1):
            raise TypeError(
                "fit: metrics need the model's output, but it gives only a loss.\n"
                "  fix: return (output, loss), or let forward(x) work without a target."
            )
        self.metrics = ()


@Composite
def _tally(
    sums: Tensor,
    loss: Tensor,
    count: Tensor,
    share: Tensor,
    step: Tensor | None,
    target: Tensor | None,
    class_weights: Tensor | None,
    *,
    summed: bool,
    ignored: int | None,
) -> tuple[Tensor, Tensor]:
    value = shaped(cast(loss, dtypes.float64), ())
    weight = cast(count, dtypes.float64)
    if target is not None and not target.dtype.is_floating_point:
        weight = _weight_of_labels(target, class_weights, ignored)
    total = value if summed else where(weight > 0, value * weight, 0)
    seed = filled(share, 1) if summed else share
    if step is not None:
        # Every gradient comes from the seed, so a failed check undoes the whole update.
        Check(FloatingPointError, _NOT_FINITE)(total.abs() < math.inf, step)
    return sums + where(Iota(2)() == 0, total, weight), shaped(cast(seed, loss.dtype), loss.shape)


@composite
def _weight_of_all(class_weights: Tensor | None, *targets: Tensor, ignored: int) -> Tensor:
    weights = [_weight_of_labels(labels, class_weights, ignored) for labels in targets]
    return functools.reduce(Tensor.__add__, weights)


def _weight_of_labels(labels: Tensor, class_weights: Tensor | None, ignored: int | None) -> Tensor:
    labels = cast(labels, dtypes.int64)
    if class_weights is None:
        return cast((labels != ignored).sum(), dtypes.float64)
    hits = (labels[..., None] == Iota(class_weights.shape[0])()) & (labels != ignored)[..., None]
    return where(hits, cast(class_weights, dtypes.float64), 0).sum()


def _averaging(loss: Loss | None, device: Any) -> tuple[dict[str, Any], Tensor | None]:
    """What a loss divides by, as far as that shows: the mean over batches must do likewise."""
    partial = isinstance(loss, functools.partial)
    function, settings = (loss.func, loss.keywords) if partial else (loss, {})  # type: ignore[union-attr]
    if isinstance(loss, Module):
        settings = vars(loss)
    summed = settings.get("reduction") == "sum"
    by_label = function in (F.cross_entropy, F.nll_loss) or isinstance(
        loss, nn.CrossEntropyLoss | nn.NLLLoss
    )
    if summed or not by_label:
        return {"summed": summed, "ignored": None}, None
    weights = settings.get("weight")
    static = {"summed": False, "ignored": settings.get("ignore_index", -100)}
    return static, None if weights is None else tensor(weights, dtypes.float32, device)


def inputs_of(batch: Batch) -> Batch:
    if len(batch) < 2:
        raise ValueError("a batch is (inputs, targets), but this data has no targets.")
    return batch[:-1]


def takes(model: Module, count: int) -> bool:
    """Whether a model can be called with this many arguments."""
    try:
        inspect.signature(model.forward).bind(*range(count))
    except TypeError:
        return False
    return True


def checked_metrics(metrics: Metric | Sequence[Metric]) -> list[Metric]:
    metrics = list(metrics) if isinstance(metrics, list | tuple) else [metrics]  # type: ignore[list-item]
    names = {"loss"}
    for metric in metrics:
        if not isinstance(metric, Metric):
            raise TypeError(f"metrics are objects such as Accuracy(), not {metric!r}.")
        if metric.name in names:
            raise ValueError(f"two results are named {metric.name!r}: give one another name=.")
        if ranks.world_size() > 1 and type(metric).merge is Metric.merge:
            raise TypeError(f"{metric.name}: to cover several ranks, define state_dict and merge.")
        names.add(metric.name)
    return metrics
