"""The CPU back end. LLVM is loaded only when something is first compiled."""

from __future__ import annotations

from typing import Any

from lazulite.backends.cpu import running
from lazulite.backends.cpu.memory import Buffer, Descriptor, descriptor_for, stored
from lazulite.backends.interpreter import Interpreted
from lazulite.compiler.loops.layout import checked
from lazulite.core.devices import Program
from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Spec
from lazulite.core.job import Job


def device_count() -> int:
    return 1


class Backend:
    lacks: frozenset[dtypes.DType] = frozenset()

    def __init__(self, index: int = 0) -> None:
        pass

    def wait(self) -> None:
        running.wait()

    @property
    def threads(self) -> int:
        from lazulite.backends.cpu import pool

        return pool.thread_count()

    @threads.setter
    def threads(self, count: int) -> None:
        from lazulite.backends.cpu import pool

        pool.set_thread_count(count)

    def store(self, array: Any, spec: Spec) -> Buffer:
        return stored(array, descriptor_for(array, spec))

    def interpret(self, job: Job) -> Program:
        return Interpreted(job, self.store)

    def compile(self, job: Job) -> Program:
        from lazulite.backends.cpu.program import Compiled
        from lazulite.compiler.target import host_target

        return Compiled(job, host_target())

    def convert(self, buffer: Any, descriptor: Any) -> Buffer:
        if (descriptor.layout, descriptor.dtype) == (
            buffer.descriptor.layout,
            buffer.descriptor.dtype,
        ):
            buffer.descriptor = descriptor  # it is only being settled
            return buffer
        return stored(buffer.read(), descriptor)

    def layout_of(self, buffer: Buffer) -> Any:
        """A layout that some program chose, as JSON values for `laid_out`; or else None."""
        descriptor = buffer.descriptor
        return (
            None
            if descriptor is Descriptor(descriptor.spec)
            else [descriptor.pinned, descriptor.layout.axes]
        )

    def laid_out(self, buffer: Buffer, layout: Any) -> Buffer:
        """A copy of a buffer in a layout from `layout_of`, which may have come through a file."""
        (pinned, axes), spec = layout, buffer.descriptor.spec
        return self.convert(buffer, Descriptor(spec, checked(axes, spec.shape), bool(pinned)))
