"""`lz.evaluate` and `lz.predict`."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from lazulite.core.errors import ShapeError
from lazulite.core.recording.grad_mode import no_grad
from lazulite.core.recording.tape import flush
from lazulite.core.tensors.tensor import Tensor
from lazulite.data import DataLoader, default_collate
from lazulite.metrics import Metric
from lazulite.nn.modes import evaluating
from lazulite.nn.module import Module
from lazulite.train import randomness, ranks
from lazulite.train.batches import Batch, batched, device_of, on_device, size_of
from lazulite.train.objective import Loss, Objective, checked_metrics, inputs_of, takes
from lazulite.train.shares import check_same, shares_in_order


def evaluate(
    model: Module,
    data: Any,
    metrics: Metric | Sequence[Metric] = (),
    loss: Loss | None = None,
    *,
    batch_size: int | None = None,
) -> dict[str, Any]:
    """The metrics of `model(x)` over every sample, and its mean loss if there is a `loss`.

        lz.evaluate(model, (images, labels), [Accuracy()], F.cross_entropy)
        # {"loss": 0.31, "accuracy": 0.89}

    It runs in eval mode and keeps no history. The data is as for `fit`.
    """
    metrics, data = checked_metrics(metrics), batched(data, batch_size)
    objective = Objective(model, loss, metrics)
    check_same(data)
    if loss is not None:
        return measured(objective, data)
    if not metrics:
        raise ValueError("evaluate: give it metrics, a loss, or both.")
    with _inference(model, data) as batches:
        for _, batch in batches:
            output = model(*inputs_of(batch))
            for metric in metrics:
                metric.update(output, batch[-1])
    objective.gather()
    return {metric.name: metric.compute() for metric in metrics}


def measured(objective: Objective, data: Iterable[Any]) -> dict[str, Any]:
    objective.reset()
    with _inference(objective.model, data) as batches:
        for _, batch in batches:
            objective.measure(batch, size_of(batch))
    objective.gather()
    return objective.results()


def predict(
    model: Module, data: Any, *, batch_size: int | None = None, targets: bool | None = None
) -> Any:
    """`model(x)` for every sample, in the data's own order: an array, or a tuple of them.

    It runs in eval mode and keeps no history. The data is an array, or as for `fit`, in which
    case the targets are left aside. `targets` says whether the last part of a batch is one. It is
    needed only if `forward` could be called both with that part and without it.
    """
    own: dict[int, Any] = {}
    data = batched(data, batch_size)
    check_same(data)
    counted = type(data) is DataLoader and data.collate_fn is default_collate
    with _inference(model, data) as batches:
        for number, batch in batches:
            has_target = _has_target(model, batch) if targets is None else targets
            output = model(*(inputs_of(batch) if has_target else batch))
            several = isinstance(output, tuple | list)
            rows = functools.partial(_rows, count=size_of(batch) if counted else 1)
            own[number] = tuple(map(rows, output)) if several else rows(output)
    everyones = ranks.gathered("the end of predict()", own)
    parts = [each[number] for number in everyones[-1] for each in everyones if number in each]
    if isinstance(parts[0], tuple):
        return tuple(np.concatenate(column) for column in zip(*parts, strict=True))
    return np.concatenate(parts)


def _has_target(model: Module, batch: Batch) -> bool:
    has_target = len(batch) > 1 and takes(model, len(batch) - 1)
    if has_target and takes(model, len(batch)):
        raise TypeError(
            f"predict: {type(model).__name__}.forward can be called with all {len(batch)} parts of"
            " a batch or without the last, so that part may be an input or a target.\n"
            "  fix: pass targets=False if it is an input, or targets=True to leave it aside."
        )
    return has_target


def _rows(output: Any, count: int) -> np.ndarray[Any, Any]:
    """A sample may have several rows, as when a model flattens its tokens."""
    if not isinstance(output, Tensor) or not output.ndim or len(output) % count:
        found = f"shape {output.shape}" if isinstance(output, Tensor) else type(output).__name__
        raise ShapeError(f"predict: the model must give a row for each sample, not a {found}.")
    return output.numpy()


@contextmanager
def _inference(model: Module, data: Iterable[Any]) -> Iterator[Iterator[tuple[int, Batch]]]:
    """This rank's shares that have samples, each with the number of its batch."""

    def batches() -> Iterator[tuple[int, Batch]]:
        batch = None
        randomness.agree()
        for number, batch in enumerate(on_device(shares_in_order(data), device_of(model))):
            if ranks.world_size() == 1 or size_of(batch):
                yield number, batch
            flush()  # one small program for each batch, not a new one for many
        if batch is None:
            raise ValueError("the data has no samples.")

    with evaluating(model), no_grad():
        yield batches()
