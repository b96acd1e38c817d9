"""`fit(..., capture=True)`: a run's step as a captured function, taken many times in one call."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from lazulite.core import devices
from lazulite.data.loader import DataLoader, in_blocks
from lazulite.ops.capture.function import Captured
from lazulite.ops.capture.repeating import call_on_slices
from lazulite.optim.lr_scheduler import LRScheduler
from lazulite.train.batches import Batch, on_device, size_of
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
        blocks = in_blocks(data) if on_cpu and type(data) is DataLoader else None
        if blocks is None:
            return None
        return self._calls(data, on_device(blocks, devices.CPU), done, pause_every)

    def _calls(
        self, loader: Any, blocks: Iterator[Batch], done: int, pause_every: int | None
    ) -> Iterator[int]:
        size = loader.batch_size
        for block in blocks:
            start, rows = 0, len(block[0])
            while most := (rows - start) // size:
                self.updater.batched |= size > 1
                if pause_every:
                    most = min(most, pause_every - done % pause_every)
                first = slice(start, start + size)
                taken = call_on_slices(self.captured, done + 1, block, first, most)
                start, done = start + taken * size, done + taken
                yield taken
            if start < rows and not loader.drop_last:
                self.update(tuple(x[start:].clone() for x in block), done + 1)
                yield 1
