"""The back end for NVIDIA GPUs. CuPy is imported only where there is a driver for it to use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lazulite.backends import cpu
from lazulite.backends.cpu.memory import descriptor_for
from lazulite.backends.cuda import driver
from lazulite.backends.interpreter import Interpreted
from lazulite.core.devices import Program
from lazulite.core.errors import DeviceError
from lazulite.core.ir.graph import Spec
from lazulite.core.job import Job


def device_count() -> int:
    try:
        return driver.devices()
    except DeviceError:
        return 0


class Backend(cpu.StridedBackend):
    """It has no linked tier. Only small new work is interpreted on the host."""

    # The most that is copied to the host to save planning.
    host_bytes = 64 << 10

    def __init__(self, index: int = 0) -> None:
        try:
            count = driver.devices()
            if index >= count:
                raise DeviceError(f"the number of GPUs is {count}")
        except DeviceError as error:
            raise DeviceError(f"device 'cuda:{index}' is not available: {error}.") from error
        from lazulite.backends.cuda.gpu import Gpu

        self.gpu = Gpu(index)

    def wait(self) -> None:
        self.gpu.wait()

    def properties(self) -> Any:
        return self.gpu.driver.properties()

    def store(self, array: Any, spec: Spec) -> Any:
        return self.gpu.uploader.stored(array, descriptor_for(array, spec))

    def repacked(self, buffer: Any, descriptor: Any) -> Any:
        from lazulite.backends.cuda.steps import repacked

        with self.gpu.driver.lock, self.gpu.driver.selected:
            self.gpu.refuse_if_failed()
            copy = repacked(buffer, descriptor)
        return copy or self.gpu.uploader.stored(buffer.read(), descriptor)

    def interpret(self, job: Job) -> Program:
        with self.gpu.driver.lock, self.gpu.driver.selected:
            self.gpu.refuse_if_failed()
        return Interpreted(job, self.store)

    def looped(self, job: Job, step: Any, made: Sequence[int]) -> Program:
        from lazulite.backends.cuda.loops import GpuLooped

        return GpuLooped(job, step, made)

    def compile(self, job: Job) -> Program:
        from lazulite.backends.cuda.program import Compiled

        with self.gpu.driver.lock, self.gpu.driver.selected:
            return Compiled(job, self.gpu)
