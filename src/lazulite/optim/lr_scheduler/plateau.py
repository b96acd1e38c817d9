"""The schedule that watches a metric."""

from __future__ import annotations

import math
from typing import Any

from lazulite.optim.lr_scheduler.base import LRScheduler, PerGroup
from lazulite.optim.optimizer import Optimizer


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has not improved for over `patience` epochs.

    Call `step(metric)`. An improvement is a fall, or with mode "max" a rise, of over `threshold`,
    as a share of the best so far or, with threshold_mode "abs", as it is. After a cut, `cooldown`
    epochs do not count. The rate stays at `min_lr` or above, and a cut below `eps` is left out.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: PerGroup = 0,
        eps: float = 1e-8,
    ) -> None:
        self._require(mode in ("min", "max"), f"mode is 'min' or 'max', not {mode!r}")
        self._require(threshold_mode in ("rel", "abs"), "threshold_mode is 'rel' or 'abs'")
        self._require(0 <= factor < 1, f"factor is in [0, 1), not {factor}")
        super().__init__(optimizer)
        self._per_group("min_lr", min_lr)
        self.mode, self.factor, self.patience, self.cooldown = mode, factor, patience, cooldown
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self.min_lr, self.eps = min_lr, eps
        self.best: float | None = None
        self.num_bad_epochs = self.cooldown_counter = 0

    def get_lr(self) -> list[float]:
        return self._rates()

    def _start(self) -> None:
        self._set(self._rates())

    def step(self, metrics: Any, epoch: Any = None) -> None:  # type: ignore[override]
        """Take note of this epoch's metric: a number, or a tensor that holds one."""
        metric = float(metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.num_bad_epochs += 1
        if self._improves(metric):
            self.best, self.num_bad_epochs = metric, 0
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        self._last_lr = self._rates()
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            floors = self._per_group("min_lr", self.min_lr)
            self._set(list(map(self._cut, self._rates(), floors)))

    def _improves(self, metric: float) -> bool:
        if self.best is None or not math.isfinite(metric):
            return math.isfinite(metric)
        margin = self.threshold * (self.best if self.threshold_mode == "rel" else 1)
        return metric < self.best - margin if self.mode == "min" else metric > self.best + margin

    def _cut(self, lr: float, floor: float) -> float:
        lower = max(lr * self.factor, floor)
        return lower if lr - lower > self.eps else lr
