"""`lz.fit`: from its arguments to a run and its callbacks."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, Literal

from lazulite.core import programs
from lazulite.core.recording.grad_mode import enable_grad
from lazulite.core.tensors.tensor import sync
from lazulite.data import IterableDataset
from lazulite.metrics import Metric
from lazulite.nn.modes import training
from lazulite.nn.module import Module
from lazulite.optim import Adam, Optimizer
from lazulite.train import ranks
from lazulite.train.batches import batched, holds_samples
from lazulite.train.callbacks import Callback, EachEpoch, EarlyStopping, Log, schedule
from lazulite.train.checkpoints import Checkpoints
from lazulite.train.history import History
from lazulite.train.objective import Loss, Objective, checked_metrics
from lazulite.train.progress import showing_progress
from lazulite.train.run import Run
from lazulite.train.shares import check_same
from lazulite.train.updates import parameters_of


def fit(
    model: Module,
    data: Any,
    loss: Loss | None = None,
    optimizer: Optimizer | None = None,
    epochs: int = 1,
    *,
    batch_size: int | None = None,
    validation: Any = None,
    metrics: Metric | Sequence[Metric] = (),
    scheduler: Any = None,
    schedule_every: Literal["step", "epoch"] | None = None,
    clip_grad_norm: float | None = None,
    accumulate: int = 1,
    early_stopping: int | EarlyStopping | None = None,
    callbacks: Sequence[Callback | Callable[[Run], object]] = (),
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: int | None = None,
    resume: bool = False,
    log: Any = None,
    progress: bool = True,
    capture: bool = False,
) -> History:
    """Train a model, and return its loss and metrics by epoch.

        history = lz.fit(model, (images, labels), F.cross_entropy, epochs=10, metrics=[Accuracy()])

    Under `mpiexec`, the ranks share out each batch, and only rank 0 prints, logs and saves.

    Args:
        data: a `DataLoader` or any iterable of `(x, y)` batches; or a data set or a tuple of
            arrays, which is shuffled and cut into batches of `batch_size`, by default 64.
        loss: `loss(model(x), y)` is minimised. Without one, `model(x, y)` is.
        optimizer: by default, `optim.Adam(model)`.
        validation: data to evaluate on after each epoch, giving "val_loss" and so on.
        scheduler: stepped after each epoch; or each step, for the cyclic ones or on request.
        clip_grad_norm: the largest norm that all the gradients together may have.
        accumulate: how many batches make one step, as if they were one batch.
        early_stopping: a patience in epochs, or an `EarlyStopping`. The best weights are kept.
        callbacks: `Callback` objects, or functions that are given the `Run` after each epoch.
        checkpoint: a folder. The run is saved there after each epoch, on Ctrl-C or SIGTERM, and
            after each `checkpoint_every` steps. With `resume`, it carries on from there.
        log: a `SummaryWriter`, which is given each epoch's numbers.
        capture: whether to `lz.capture` the step, and take many in one native call.
    """
    if not isinstance(model, Module):
        raise TypeError(f"fit: the model is an nn.Module, not {type(model).__name__}.")
    optimizer = Adam(model) if optimizer is None else optimizer
    _check_counts(0, epochs=epochs)
    _check_counts(1, accumulate=accumulate, checkpoint_every=checkpoint_every)
    _check_needs("checkpoint", checkpoint, resume=resume, checkpoint_every=checkpoint_every)
    _check_needs("scheduler", scheduler, schedule_every=schedule_every)
    _check_training(model, loss, optimizer, scheduler, clip_grad_norm)
    if epochs > 1 and (_lasts_one_pass(data) or _lasts_one_pass(validation)):
        raise TypeError("fit: an iterator lasts for one epoch. Make a list of it, or a loader.")
    data = batched(data, batch_size, shuffle=True)
    if validation is not None:
        size = getattr(data, "batch_size", None) if holds_samples(validation) else None
        validation = batched(validation, size)
    check_same(data)
    check_same(validation)

    reports = ranks.rank() == 0
    called: list[Callback] = [Log(log)] if log is not None and reports else []
    if scheduler is not None:
        called.append(schedule(scheduler, schedule_every))
    if isinstance(early_stopping, EarlyStopping):
        called.append(early_stopping)
    elif early_stopping is not None:
        called.append(EarlyStopping(early_stopping))
    called += map(_as_callback, callbacks)
    objective = Objective(model, loss, checked_metrics(metrics))
    run = Run(objective, optimizer, data, validation, epochs, accumulate, clip_grad_norm, called)

    sync()  # or the first step's program would depend on what came before
    with ExitStack() as stack:
        # A resumed run must use the same kernels as an unbroken one, from its first step on.
        for context in (programs.always_compiling(), enable_grad(), training(model)):
            stack.enter_context(context)
        if progress and reports:
            called.append(stack.enter_context(showing_progress()))
        if checkpoint is not None:
            called.append(checkpoints := Checkpoints(checkpoint, checkpoint_every))
            checkpoints.open(run, resume)
            stack.enter_context(checkpoints.deferral)
        run.train(checkpoint is not None, capture, checkpoint_every)
    return run.history


def _lasts_one_pass(data: Any) -> bool:
    return isinstance(data, Iterator) and not isinstance(data, IterableDataset)


def _as_callback(callback: Any) -> Callback:
    if isinstance(callback, Callback):
        return callback
    if isinstance(callback, type) or not callable(callback):
        raise TypeError(f"fit: a callback is a Callback object or a function, not {callback!r}.")
    return EachEpoch(callback)


def _check_counts(least: int, **counts: Any) -> None:
    for name, count in counts.items():
        if count is not None and not (hasattr(count, "__index__") and count >= least):
            raise ValueError(f"fit: {name} is a whole number from {least} up, not {count!r}.")


def _check_needs(needed: str, given: Any, **settings: Any) -> None:
    for name, setting in settings.items():
        if setting and given is None:
            raise ValueError(f"fit: {name} needs a {needed}.")


def _check_training(
    model: Module, loss: Any, optimizer: Any, scheduler: Any, clip_grad_norm: float | None
) -> None:
    if isinstance(loss, type) or not (loss is None or callable(loss)):
        raise TypeError(f"fit: the loss is a function such as F.cross_entropy, not {loss!r}.")
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"fit: the optimizer is one such as optim.Adam(model), not {optimizer!r}.")
    if set(map(id, model.parameters())).isdisjoint(map(id, parameters_of(optimizer))):
        raise ValueError("fit: the optimizer holds none of this model's parameters.")
    if getattr(scheduler, "optimizer", optimizer) is not optimizer:
        raise ValueError("fit: the scheduler belongs to another optimizer: pass that one too.")
    if clip_grad_norm is not None and not clip_grad_norm > 0:
        raise ValueError(f"fit: clip_grad_norm is more than 0, not {clip_grad_norm}.")
