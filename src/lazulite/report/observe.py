"""One forward pass of a model, as a list of operations, each with the module that recorded it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

from lazulite.core.ir.graph import Call, Shape
from lazulite.core.recording.tape import Tape, local
from lazulite.core.recording.values import Value
from lazulite.core.tensors.tensor import Tensor, current_value, sync
from lazulite.nn.modes import evaluating
from lazulite.nn.module import Module


class Operation(NamedTuple):
    call: Call
    inputs: list[Value]
    outputs: list[Value]
    within: tuple[str, ...]  # the paths of the modules under way, outermost first


class Pass(NamedTuple):
    inputs: list[Value]
    outputs: list[Value]
    operations: list[Operation]
    shapes: dict[str, list[Shape]]  # of what each module that ran returned last, by path


class _Observer(Tape):
    """A tape that notes which module recorded what. Nothing runs unless the model reads a value."""

    def __init__(self) -> None:
        super().__init__()
        self.grad_enabled = False
        self.within: tuple[str, ...] = ()
        self.owners: list[tuple[str, ...]] = []  # for each of the tape's slots
        self.noted: list[Operation] = []

    def move(self, within: tuple[str, ...]) -> None:
        self.owners += [self.within] * (len(self.slots) - len(self.owners))
        self.within = within

    def operations(self) -> Iterator[Operation]:
        """Those since the last flush."""
        self.move(self.within)
        values = list(self.slots)
        recording = self.decoded()
        on_tape = {inner: slot for slot, inner in recording.in_graph.items()}
        for node, slots in recording.graph.numbered():
            inputs = [values[on_tape[i]] for i in node.inputs if i in on_tape]  # not the numbers
            outputs = [values[on_tape[i]] for i in slots]
            yield Operation(node.call, inputs, outputs, self.owners[on_tape[slots[0]]])

    def passing(self, landmark: object) -> None:
        pass

    def flush(self, awaited: bool = False) -> None:
        self.noted += self.operations()
        self.owners = []
        super().flush(awaited)


def tensors_in(x: Any) -> Iterator[Tensor]:
    """The tensors in a nest of lists, tuples and dicts."""
    if isinstance(x, Tensor):
        yield x
    elif isinstance(x, list | tuple | Mapping):
        for item in x.values() if isinstance(x, Mapping) else x:
            yield from tensors_in(item)


def observe(model: Module, *args: Any, **kwargs: Any) -> Pass:
    """Call a model in eval mode and without history. Each module's mode is then put back."""
    if not isinstance(model, Module):
        raise TypeError(f"expected a Module, not {type(model).__name__}.")
    observer = _Observer()
    shapes: dict[str, list[Shape]] = {}
    inputs: list[Value] = []

    def enter(module: Module, args: Any) -> None:
        if local.tape is not observer:  # another thread is using the model
            return
        if not observer.within:  # by now, arrays have become tensors
            inputs.extend(current_value(x) for x in tensors_in((args, kwargs)))
        observer.move((*observer.within, paths[id(module)]))

    def leave(module: Module, args: Any, output: Any) -> None:
        if local.tape is not observer:
            return
        shapes[paths[id(module)]] = [x.shape for x in tensors_in(output)]
        observer.move(observer.within[:-1])

    paths = {id(module): path for path, module in model.named_modules()}
    sync()
    with ExitStack() as undo:
        for module in model.modules():
            undo.enter_context(module.register_forward_pre_hook(enter, prepend=True))
            undo.enter_context(module.register_forward_hook(leave))
        undo.enter_context(evaluating(model))
        undo.callback(setattr, local, "tape", local.tape)
        local.tape = observer
        outputs = [current_value(x) for x in tensors_in(model(*args, **kwargs))]
    return Pass(inputs, outputs, [*observer.noted, *observer.operations()], shapes)
