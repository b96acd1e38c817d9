"""Running a model on a batch, and keeping the totals of its loss and metrics."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lazulite.core.errors import ShapeError
from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import SCALAR_SPECS
from lazulite.core.ir.primitives import Check, Iota, filled
from lazulite.core.record import Composite, composite
from lazulite.core.recording.tape import call_for, record_values
from lazulite.core.tensors.tensor import Tensor, current_value, producer, spec_of, value_of
from lazulite.core.tensors.writes import store
from lazulite.metrics import Metric
from lazulite.metrics.metric import Summed
from lazulite.nn.functional.reducing import Note, listener
from lazulite.nn.module import Module
from lazulite.ops.creation import received
from lazulite.ops.elementwise import where
from lazulite.ops.promotion import cast, shaped
from lazulite.train import ranks
from lazulite.train.batches import Batch, device_of

Loss = Callable[[Any, Any], Tensor]

_NOT_FINITE = (
    "fit: the loss is NaN or infinite at step {}, which changed no weight.\n"
    "  fix: check the data for NaN, lower the learning rate, or set clip_grad_norm."
)
_INT = SCALAR_SPECS[int]

# Whether each of these losses puts the border between two classes at 0, rather than at 0.5.
_TAKES_LOGITS = {
    "binary_cross_entropy_with_logits": True,
    "soft_margin_loss": True,
    "binary_cross_entropy": False,
    "mse_loss": False,
    "l1_loss": False,
    "smooth_l1_loss": False,
    "huber_loss": False,
}


class Objective:
    """A model with a loss and metrics. Without a loss, `model(x, y)` gives it."""

    def __init__(self, model: Module, loss: Loss | None, metrics: Sequence[Metric]) -> None:
        self.model, self.loss, self.metrics = model, loss, metrics
        self.device = device_of(model)
        self.averages = True  # whether the last loss was a mean, rather than a sum
        self.reset()

    def reset(self) -> None:
        # Of the losses, and of their weights.
        self._sums = Tensor(value_of(np.zeros(2), dtypes.float64, self.device))
        for metric in self.metrics:
            metric.reset()

    def can_be_captured(self) -> bool:
        """Whether all totals are tensors of a fixed size."""
        return all(type(metric).reset is Summed.reset for metric in self.metrics)

    def zero_(self) -> None:
        """`reset` for such totals, which keeps the tensors that a captured step writes."""
        store(self._sums, value_of(np.zeros(2), dtypes.float64, self.device))
        for metric in self.metrics:
            metric.zero_()  # type: ignore[attr-defined]

    def learn(self, batch: Batch, count: int, whole: int | None, step: Any) -> Tensor | None:
        """Record a batch's part in the gradients of a step on `whole` samples, or on it alone.

        If the loss is a mean over labels rather than samples, the batch counts by their weight,
        which is returned. The caller must then divide by the total of those, in place of `whole`.
        """
        output, note = self._forward(batch)
        if output is not None:
            self._update_metrics(output, batch[-1], note)
        elif self.metrics:
            self._leave_metrics_to_validation(batch)
        seed, weight = self._add(note, count, whole, step)
        note.loss.backward(seed)
        return weight

    def measure(self, batch: Batch, count: int) -> None:
        """Record a batch's loss and metrics."""
        output, note = self._forward(batch)
        self._add(note, count, None, None)
        if self.metrics:
            output = self.model(*batch[:-1]) if output is None else output
            self._update_metrics(output, batch[-1], note)

    def _update_metrics(self, output: Any, target: Any, note: Note) -> None:
        logits = _TAKES_LOGITS.get(note.name)
        if logits is not None and not _is_view_of(note.input, output):
            logits = None  # a loss says how to read only what it was given
        for metric in self.metrics:
            metric.loss_takes_logits = logits
            metric.update(output, target)

    def mean_loss(self) -> float:
        total, weight = np.array(self._sums).tolist()
        return total / weight if weight else math.nan

    def results(self) -> dict[str, Any]:
        return {"loss": self.mean_loss(), **{m.name: m.compute() for m in self.metrics}}

    def state_dict(self) -> dict[str, Any]:
        metrics = {metric.name: metric.state_dict() for metric in self.metrics}
        return {"sums": np.array(self._sums), "metrics": metrics}

    def load(self, states: Sequence[Mapping[str, Any]]) -> None:
        """Start from the totals of some `state_dict`s together."""
        self.reset()
        sums = sum((np.reshape(state["sums"], 2) for state in states), np.zeros(2))
        store(self._sums, value_of(sums, dtypes.float64, self.device))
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

    def _forward(self, batch: Batch) -> tuple[Any, Note]:
        """The model's output if that is known, and the loss with what is known about it."""
        notes: list[Note] = []
        outer, listener.notes = listener.notes, notes
        try:
            if self.loss is not None:
                output = self.model(*inputs_of(batch))
                loss = self.loss(output, batch[-1])
            else:
                loss, output = self.model(*batch), None
                if isinstance(loss, tuple):
                    output, loss = loss[0], loss[-1]
        finally:
            listener.notes = outer
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            found = f"of shape {loss.shape}" if isinstance(loss, Tensor) else type(loss).__name__
            raise ShapeError(
                f"the loss is a tensor of one number, not {found}.\n"
                "  fix: pass a loss function that averages, such as loss=F.cross_entropy."
            )
        for note in notes:
            if note.loss is loss:
                return output, note
        # A `partial` or a loss module may still say that it sums.
        settings = getattr(self.loss, "keywords", getattr(self.loss, "__dict__", {}))
        return output, Note(loss, None, "", settings.get("reduction") or "mean")

    def _add(
        self, note: Note, count: int, whole: int | None, step: int | None
    ) -> tuple[Tensor, Tensor | None]:
        """Add to the sums. Returns the loss's own gradient, which fails for NaN, and a weight."""
        self.averages = note.reduction != "sum"
        labels = note.labels if self.averages else None
        weights = None if labels is None else note.class_weights
        specs: list[Any] = [spec_of(self._sums), spec_of(note.loss), _INT]
        operands = [current_value(self._sums), current_value(note.loss), count]
        for number in (whole, step):  # a captured step's number is a tensor
            specs.append(None if number is None else _INT)
            if number is not None:
                operands.append(current_value(number) if isinstance(number, Tensor) else number)
        for x in (labels, weights):
            if x is not None:
                x = x if x.__class__ is Tensor else received(x, note.loss.device)
                operands.append(current_value(x))
            specs.append(None if x is None else spec_of(x))
        static = {"summed": not self.averages, "ignored": note.ignored}
        sums, seed, weight = record_values(call_for(_tally, specs, static), operands)
        store(self._sums, sums)
        return Tensor(seed), None if labels is None else Tensor(weight)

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
    whole: Tensor | None,
    step: Tensor | None,
    target: Tensor | None,
    class_weights: Tensor | None,
    *,
    summed: bool,
    ignored: int | None,
) -> tuple[Tensor, Tensor, Tensor]:
    value = shaped(cast(loss, dtypes.float64), ())
    weight = cast(count, dtypes.float64)
    if target is not None and not target.dtype.is_floating_point:
        weight = _weight_of_labels(target, class_weights, ignored=ignored)
    total = value if summed else where(weight > 0, value * weight, 0)
    seed = filled(weight, 1) if summed or whole is None else weight / cast(whole, dtypes.float64)
    if step is not None:
        # Every gradient comes from the seed, so a failed check undoes the whole update.
        Check(FloatingPointError, _NOT_FINITE)(total.abs() < math.inf, step)
    sums = sums + where(Iota(2)() == 0, total, weight)
    return sums, shaped(cast(seed, loss.dtype), loss.shape), weight


def weight_of_labels(note: Note) -> Tensor | None:
    """What a loss was divided by, if it is a mean over class numbers."""
    if note.labels is None or note.reduction != "mean":
        return None
    labels = received(note.labels, note.loss.device)
    if labels.is_floating_point():
        return None
    return _recorded_weight(labels, note.class_weights, ignored=note.ignored)


@composite
def reweighted(grad: Tensor, whole: Any, weight: Tensor) -> Tensor:
    """A gradient that was divided by `whole`, divided by `weight` instead."""
    return grad * cast(where(weight > 0, cast(whole, weight.dtype) / weight, 0), grad.dtype)


def _weight_of_labels(
    labels: Tensor, class_weights: Tensor | None, *, ignored: int | None
) -> Tensor:
    labels = cast(labels, dtypes.int64)
    if class_weights is None:
        return cast((labels != ignored).sum(), dtypes.float64)
    hits = (labels[..., None] == Iota(class_weights.shape[0])()) & (labels != ignored)[..., None]
    return where(hits, cast(class_weights, dtypes.float64), 0).sum()


_recorded_weight = composite(_weight_of_labels)


def _is_view_of(x: Any, output: Any) -> bool:
    tensors = isinstance(x, Tensor) and isinstance(output, Tensor)
    return tensors and producer(x) is producer(output)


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
