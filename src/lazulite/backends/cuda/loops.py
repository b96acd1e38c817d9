"""Running a loop: the graph of one step, replayed with a new table for each trip."""

from __future__ import annotations

from typing import Any

import numpy as np

from lazulite.backends.cpu.loops import Looped
from lazulite.backends.cpu.memory import Descriptor
from lazulite.backends.cuda.memory import Buffer
from lazulite.core.job import Recording


class GpuLooped(Looped):
    def run(self, buffers: list[Any], scalars: Any, completion: Recording) -> None:
        driver = self.step.gpu.driver
        with driver.lock, driver.selected:
            super().run(buffers, scalars, completion)

    def _new(self, descriptor: Descriptor) -> Buffer:
        return Buffer(self.step.gpu, descriptor)

    def _repeat(self, addresses: np.ndarray[Any, Any], completion: Recording) -> None:
        self.step.repeat(addresses.tolist(), completion)
