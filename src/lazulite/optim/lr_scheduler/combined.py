"""Schedules that are made of others."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from lazulite.optim.lr_scheduler.base import LRScheduler
from lazulite.optim.lr_scheduler.plateau import ReduceLROnPlateau
from lazulite.optim.optimizer import Optimizer


class _Combined(LRScheduler):
    """A schedule that is made of others, whose states it saves with its own."""

    _unsaved = ("optimizer", "_schedulers")
    _schedulers: list[LRScheduler]

    def _check_parts(self, optimizer: Optimizer) -> None:
        for each in self._schedulers:
            self._require(each.optimizer is optimizer, "its schedules must share its optimizer")
            self._require(not isinstance(each, ReduceLROnPlateau), "has no metric to pass on")

    def _running(self) -> int:
        """The position of the schedule that set the rates last."""
        return -1

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [s.state_dict() for s in self._schedulers]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        pairs = list(zip(self._schedulers, state_dict["_schedulers"], strict=True))
        running = pairs.pop(self._running())
        for schedule, state in [*pairs, running]:  # it has the last word on the optimizer
            schedule.load_state_dict(state)

    def _check_fits(self, state: Mapping[str, Any]) -> None:
        super()._check_fits(state)
        saved = state["_schedulers"]
        self._require(len(saved) == len(self._schedulers), f"this state has {len(saved)} schedules")
        for schedule, own in zip(self._schedulers, saved, strict=True):
            schedule._check_fits(own)


class SequentialLR(_Combined):
    """Runs schedules in turn. At each of the `milestones`, the next starts from the base rates."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        self._schedulers, self._milestones = list(schedulers), list(milestones)
        self._require(
            len(self._schedulers) == len(self._milestones) + 1
            and all(a <= b for a, b in pairwise([0, *self._milestones])),
            "needs a milestone between each two schedules, in rising order",
        )
        self._check_parts(optimizer)
        super().__init__(optimizer, last_epoch)

    def _start(self) -> None:
        """Undo what making the schedules did to the rates, and catch up if resuming."""
        epochs, self.last_epoch = self.last_epoch, -1
        for _ in range(epochs + 1):
            self.step()

    def _running(self) -> int:
        return bisect_right(self._milestones, self.last_epoch)

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        schedule = self._schedulers[self._running()]
        if self.last_epoch in (0, *self._milestones):
            schedule._restart()
        else:
            schedule.step()
        self._last_lr = self._rates()


class ChainedScheduler(_Combined):
    """Steps several schedules at once. Each works from the rates that the one before has set."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        self._schedulers = list(schedulers)
        self._require(bool(self._schedulers), "needs at least one schedule")
        self.optimizer = optimizer or self._schedulers[0].optimizer
        self._check_parts(self.optimizer)
        self.base_lrs, self._last_lr = self._schedulers[0].base_lrs, self._rates()

    def _start(self) -> None:
        for schedule in self._schedulers:
            schedule.last_epoch = 0
            schedule._start()

    def step(self) -> None:  # type: ignore[override]
        for schedule in self._schedulers:
            schedule.step()
        self._last_lr = self._rates()

    def _check_fits(self, state: Mapping[str, Any]) -> None:
        super()._check_fits({"base_lrs": None, **state})  # which PyTorch does not save
