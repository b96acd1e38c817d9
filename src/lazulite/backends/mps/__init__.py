"""The back end for Apple GPUs, on MLX. That is imported only when the device is first named."""

from __future__ import annotations

import importlib.util
import os
import platform
import sys
from typing import Any

from lazulite.core.devices import Buffer, Program
from lazulite.core.errors import DeviceError
from lazulite.core.extras import require
from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Spec
from lazulite.core.job import Job


def device_count() -> int:
    """One on Apple silicon. Elsewhere "mps" can be named, but runs on MLX's slow CPU build."""
    apple = (sys.platform, platform.machine()) == ("darwin", "arm64")
    return int(apple and importlib.util.find_spec("mlx") is not None)


class Backend:
    lacks = frozenset({dtypes.float64})

    def __init__(self, index: int = 0) -> None:
        os.environ.setdefault("MLX_ENABLE_TF32", "0")  # or some GPUs round float32 products
        try:
            require("mlx.core", "mps")
        except ImportError as error:
            raise DeviceError(f"device 'mps' is not available: {error}") from error
        from lazulite.backends.mps import program

        self._program = program

    def wait(self) -> None:
        """A program returns only when its work is done."""

    def store(self, array: Any, spec: Spec) -> Buffer:
        return self._program.stored(array, spec)

    def convert(self, buffer: Any, descriptor: Any) -> Buffer:
        return self.store(buffer.read(), descriptor.spec)

    def interpret(self, job: Job) -> Program:
        return self._program.Program(job, compiled=False)

    def compile(self, job: Job) -> Program:
        return self._program.Program(job, compiled=True)
