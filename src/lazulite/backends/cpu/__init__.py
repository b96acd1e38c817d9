"""The CPU back end. LLVM is loaded only when something is first compiled."""

from __future__ import annotations

from typing import Any

from lazulite.backends.cpu import running
from lazulite.backends.cpu.memory import Buffer, Form, form_for, stored
from lazulite.backends.interpreter import Interpreted
from lazulite.compiler.layout import checked
from lazulite.core import dtypes
from lazulite.core.devices import Program
from lazulite.core.graph import Spec
from lazulite.core.work import Work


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
        return stored(array, form_for(array, spec))

    def interpret(self, work: Work) -> Program:
        return Interpreted(work, self.store)

    def compile(self, work: Work) -> Program:
        from lazulite.backends.cpu.program import Compiled
        from lazulite.compiler.target import host_target

        return Compiled(work, host_target())

    def convert(self, buffer: Any, form: Any) -> Buffer:
        if (form.layout, form.dtype) == (buffer.form.layout, buffer.form.dtype):
            buffer.form = form  # it is only being settled
            return buffer
        return stored(buffer.read(), form)

    def layout_of(self, buffer: Buffer) -> Any:
        """A layout that some program chose, as JSON values for `laid_out`; or else None."""
        form = buffer.form
        return None if form is Form(form.spec) else [form.settled, form.layout.axes]

    def laid_out(self, buffer: Buffer, layout: Any) -> Buffer:
        """A copy of a buffer in a layout from `layout_of`, which may have come through a file."""
        (settled, axes), spec = layout, buffer.form.spec
        return self.convert(buffer, Form(spec, checked(axes, spec.shape), bool(settled)))
