"""`fit(..., capture=True)`: a run's step as a captured function, taken many times in one call."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from lazulite.core import devices
from lazulite.core.tensors.tensor import Tensor
from lazulite.data.columns import gathered
from lazulite.data.loader import DataLoader, as_tensors
from lazulite.ops.capture.function import Captured
from lazulite.ops.capture.repeating import call_repeatedly
from lazulite.optim.lr_scheduler import LRScheduler
from lazulite.train.batches import Batch, size_of
from lazulite.train.updates import Updater, apply_gradients


class CapturedUpdater:
    """Takes an `Updater`'s steps, each with a step of the scheduler, as one captured function."""

    def __init__(
        self, updater: Updater, scheduler: LRScheduler | None, keep_gradients: bool
    ) -> None:
        self.updater, self.scheduler, self.keep_gradients = updater, scheduler, keep_gradients
        objective, optimizer, norm = updater.objective, updater.optimizer, updater.clip_grad_norm

        # It closes over no data and no counter, since a change to one would trace it again.
        def captured(step: Any, *batch: Any) -> None:
            optimizer.zero_grad()
            objective.learn(batch, size_of(batch), None, step)
            apply_gradients(optimizer, norm, keep_gradients)
            if scheduler is not None:
                scheduler.step()

        self.captured = Captured(captured)
        self._gathering: dict[int, Captured] = {}

    def _on_rows(self, size: int) -> Captured:
        """The step, with the gathering of its batch of this size."""
        if size not in self._gathering:
            train = self.captured.function

            def captured(step: Any, start: Any, order: Any, *tensors: Any) -> None:
                train(step, *gathered(order, start, tensors, size))

            self._gathering[size] = Captured(captured)
        return self._gathering[size]

    def update(self, batch: Batch, step: int) -> None:
        """Take the step with this number, from 1."""
        if not self.updater.is_left_over(size_of(batch)):
            self.captured(step, *batch)
            return
        self.updater.update([batch], step, self.keep_gradients)
        if self.scheduler is not None:
            self.scheduler.step()

    def epoch(self, data: Any, done: int, pause_every: int | None) -> Iterator[int] | None:
        """A whole pass that yields how many steps each native call took, if the data allows one.

        `done` steps came before it. A call ends at each multiple of `pause_every`.
        """
        on_cpu = self.updater.objective.device is devices.CPU is devices.default
        found = as_tensors(data) if on_cpu and type(data) is DataLoader else None
        return None if found is None else self._calls(data, *found, done, pause_every)

    def _calls(
        self,
        loader: Any,
        order: Tensor | None,
        tensors: list[Tensor],
        done: int,
        pause_every: int | None,
    ) -> Iterator[int]:
        start, size, rows = 0, loader.batch_size, len(tensors[0] if order is None else order)
        while most := (rows - start) // size:
            self.updater.batched |= size > 1
            if pause_every:
                most = min(most, pause_every - done % pause_every)
            counters = range(done + 1, done + 1 + most), range(start, rows, size)
            taken = call_repeatedly(self._on_rows(size), counters, [order, *tensors])
            start, done = start + taken * size, done + taken
            yield taken
        if start < rows and not loader.drop_last:
            self.update(gathered(order, start, tensors, rows - start), done + 1)
            yield 1
