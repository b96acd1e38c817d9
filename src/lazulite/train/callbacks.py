"""What happens between steps and between epochs: the base class, and the built-in callbacks."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from lazulite.core.tensors.tensor import Tensor
from lazulite.files import FormatError
from lazulite.nn.module import Module
from lazulite.optim import lr_scheduler

if TYPE_CHECKING:
    from lazulite.train.run import Run


class Callback:
    """Code that `fit` calls with the `Run`. A subclass defines the methods that it needs."""

    def before_fit(self, run: Run) -> None:
        """Called once, after any checkpoint has been loaded."""

    def after_step(self, run: Run) -> None:
        """Called after each update of the weights."""

    def after_epoch(self, run: Run) -> None:
        """Called once the epoch's results are in `run.history`."""

    def after_fit(self, run: Run) -> None:
        """Called once, unless an error or Ctrl-C ends the run."""

    def after_error(self, run: Run) -> None:
        """Called in place of `after_fit` if an error or Ctrl-C ends the run."""

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint must keep, as data that `lz.save` takes."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take up what `state_dict` gave."""


class EachEpoch(Callback):
    """A plain function as a callback."""

    def __init__(self, function: Callable[[Run], object]) -> None:
        self.function = function

    def after_epoch(self, run: Run) -> None:
        self.function(run)


class EarlyStopping(Callback):
    """Stop after `patience` epochs without a gain of more than `min_delta` on the best value.

    However the run ends, the model gets its best weights back. `monitor` is a name in the history:
    by default "val_loss", or "loss" if there is no validation.
    """

    def __init__(self, patience: int, monitor: str | None = None, min_delta: float = 0) -> None:
        if isinstance(patience, bool) or patience < 1 or min_delta < 0:
            raise ValueError(
                "EarlyStopping: patience is 1 or more epochs and min_delta 0 or more,"
                f" not {patience} and {min_delta}."
            )
        self.patience, self.monitor, self.min_delta = patience, monitor, min_delta
        self._loaded = False

    def before_fit(self, run: Run) -> None:
        self._name = self.monitor or run.main_loss
        higher_is_better = run.directions()
        if self._name not in higher_is_better:
            names = ", ".join(higher_is_better)
            raise ValueError(f"EarlyStopping: cannot monitor {self._name!r}; there are {names}.")
        self._sign = -1 if higher_is_better[self._name] else 1
        if not self._loaded:
            self._keep(math.inf, run.epoch, None)
        elif self._weights is not None and _shapes(self._weights) != _shapes(weights_of(run.model)):
            raise FormatError("fit: the checkpoint's best weights do not fit the model.")
        self._loaded = False

    def after_epoch(self, run: Run) -> None:
        if self._name not in run.history.curves():
            raise ValueError(f"EarlyStopping: {self._name} has no single number for each epoch.")
        value = self._sign * run.history[self._name][-1]
        if value < self._best - self.min_delta:
            # Arrays, as the next step could not update in place the tensors that were held here.
            weights = {key: np.array(x) for key, x in weights_of(run.model).items()}
            self._keep(value, run.epoch, weights)
        elif run.epoch - self.best_epoch >= self.patience:
            run.stop()

    def after_fit(self, run: Run) -> None:
        if self._weights is not None:
            run.model.load_state_dict(self._weights)

    after_error = after_fit

    def state_dict(self) -> dict[str, Any]:
        return {"best": self._best, "epoch": self.best_epoch, "weights": self._weights}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        saved = state["weights"]
        weights = None if saved is None else {key: np.array(x) for key, x in saved.items()}
        self._keep(float(state["best"]), int(state["epoch"]), weights)
        self._loaded = True

    def _keep(self, value: float, epoch: int, weights: Mapping[str, Any] | None) -> None:
        self._best, self.best_epoch, self._weights = value, epoch, weights


class Schedule(Callback):
    """Steps a learning-rate scheduler after each epoch."""

    every = "epoch"

    def __init__(self, scheduler: Any) -> None:
        self.scheduler = scheduler

    def after_epoch(self, run: Run) -> None:
        if isinstance(self.scheduler, lr_scheduler.ReduceLROnPlateau):
            self.scheduler.step(run.history[run.main_loss][-1])
        else:
            self.scheduler.step()

    def state_dict(self) -> dict[str, Any]:
        return dict(self.scheduler.state_dict())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.scheduler.load_state_dict(state)


class StepSchedule(Schedule):
    """Steps a learning-rate scheduler after each update."""

    every = "step"

    def after_step(self, run: Run) -> None:
        self.scheduler.step()

    def after_epoch(self, run: Run) -> None:
        pass


def schedule(scheduler: Any, every: str | None) -> Schedule:
    if every is None:
        cyclic = isinstance(scheduler, lr_scheduler.OneCycleLR | lr_scheduler.CyclicLR)
        every = "step" if cyclic else "epoch"
    if every not in ("step", "epoch"):
        raise ValueError(f"fit: schedule_every is 'step' or 'epoch', not {every!r}.")
    if isinstance(scheduler, lr_scheduler.ReduceLROnPlateau) and (
        every == "step" or scheduler.mode != "min"
    ):
        raise ValueError(
            "fit: ReduceLROnPlateau is given each epoch's loss.\n"
            "  fix: to follow anything else, step it in a callback."
        )
    return StepSchedule(scheduler) if every == "step" else Schedule(scheduler)


class Log(Callback):
    """Writes each epoch's numbers, and the learning rate that it ended with, to TensorBoard."""

    def __init__(self, writer: Any) -> None:
        self.writer = writer

    def after_epoch(self, run: Run) -> None:
        latest = {name: values[-1] for name, values in run.history.curves().items()}
        for name, value in {**latest, "lr": run.optimizer.group["lr"]}.items():
            self.writer.add_scalar(name, value, run.epoch)


def is_built_in(callback: Callback) -> bool:
    """Whether a callback runs none of the user's code, apart from a scheduler or a log."""
    kind = type(callback)
    own = kind.__module__.startswith(f"{__package__}.") and kind is not EachEpoch
    return own and "after_step" not in vars(callback)


def _shapes(weights: Mapping[str, Any]) -> dict[str, Any]:
    return {key: x.shape for key, x in weights.items()}


def weights_of(model: Module) -> Mapping[str, Tensor]:
    """A model's state. Where it can, this makes no views: they would slow every later update."""
    own = type(model).state_dict is Module.state_dict
    return model.state_dict(keep_vars=True) if own else model.state_dict()
