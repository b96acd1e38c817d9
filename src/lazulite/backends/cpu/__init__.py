"""The CPU back end. LLVM is loaded only when something is first compiled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lazulite.backends.cpu import linker, running
from lazulite.backends.cpu.loops import Looped
from lazulite.backends.cpu.memory import Buffer, Descriptor, descriptor_for, stored
from lazulite.backends.interpreter import Interpreted
from lazulite.compiler.encodings import BlockScaled
from lazulite.compiler.loops.layout import checked
from lazulite.core.devices import Program
from lazulite.core.ir import dtypes
from lazulite.core.ir.graph import Spec
from lazulite.core.job import Job

if TYPE_CHECKING:
    from lazulite.compiler.machine import Machine


def device_count() -> int:
    return 1


class StridedBackend:
    """What the CPU and CUDA share: buffers whose layouts a `Descriptor` gives."""

    lacks: frozenset[dtypes.DType] = frozenset()
    symbolic = True  # its programs can be planned for symbolic sizes
    plain = Descriptor  # from a spec to its row-major descriptor

    def repacked(self, buffer: Any, descriptor: Any) -> Any:
        """A copy of a buffer in another layout or encoding."""
        return stored(buffer.read(), descriptor)

    def convert(self, buffer: Any, descriptor: Any) -> Buffer:
        if (descriptor.layout, descriptor.encoding) == (
            buffer.descriptor.layout,
            buffer.descriptor.encoding,
        ):
            buffer.descriptor = descriptor  # it is only being pinned
            return buffer
        return self.repacked(buffer, descriptor)

    def layout_of(self, buffer: Buffer) -> Any:
        """A layout that some program chose, as JSON values for `laid_out`; or else None."""
        descriptor = buffer.descriptor
        return (
            None
            if descriptor is Descriptor(descriptor.spec)
            or isinstance(descriptor.encoding, BlockScaled)
            else [descriptor.pinned, descriptor.layout.axes]
        )

    def laid_out(self, buffer: Buffer, layout: Any) -> Buffer:
        """A copy of a buffer in a layout from `layout_of`, which may have come through a file."""
        (pinned, axes), spec = layout, buffer.descriptor.spec
        return self.convert(buffer, Descriptor(spec, checked(axes, spec.shape), bool(pinned)))


class Backend(StridedBackend):
    linker = linker  # for the linked tier. See core/units.py
    described: Machine | None = None  # a machine to compile for, in place of the host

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

    @property
    def machine(self) -> Machine:
        """What programs are compiled for, with the present number of threads."""
        from dataclasses import replace

        from lazulite.backends.cpu.host import host_machine

        return replace(self.described or host_machine(), threads=self.threads)

    def looped(self, job: Job, step: Any, made: Sequence[int]) -> Program:
        return Looped(job, step, made)

    def repetition(self, program: Program, work: Any) -> Any:
        from lazulite.backends.cpu.repeating import Repetition

        return Repetition(program, work)

    def store(self, array: Any, spec: Spec) -> Buffer:
        return stored(array, descriptor_for(array, spec))

    def interpret(self, job: Job) -> Program:
        return Interpreted(job, self.store)

    def compile(self, job: Job) -> Program:
        from lazulite.backends.cpu.program import Compiled

        return Compiled(job, self.machine.hurried() if job.hurried else self.machine)
