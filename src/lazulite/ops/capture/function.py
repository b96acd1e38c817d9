"""The captured function: from a call's signature to a step, which is traced if there is none."""

from __future__ import annotations

import functools
from collections.abc import Callable
from copy import deepcopy
from types import MethodType
from typing import Any, TypeVar, cast

import numpy as np

from lazulite.core import devices, programs
from lazulite.core.ir import dtypes
from lazulite.core.lines import warn_once
from lazulite.core.recording.tape import Tape, local
from lazulite.core.tensors.history import Leaf
from lazulite.core.tensors.tensor import Tensor
from lazulite.core.tensors.writes import base_value
from lazulite.ops.capture.actions import Stale, current
from lazulite.ops.capture.reach import PLAIN, Reach
from lazulite.ops.capture.replay import Replay, Undo
from lazulite.ops.capture.tracing import Capture, Untraceable
from lazulite.ops.creation import received
from lazulite.ops.generators import keys_are_remapped
from lazulite.ops.trees import mapped

Function = TypeVar("Function", bound=Callable[..., Any])

_SIGNATURES, _STEPS = 256, 8  # that are kept; and for each signature, as for train() and eval()
_PATIENCE = 10  # traces in a row, after which the user is told why


def capture(function: Function) -> Function:
    """Run a function's Python once for each signature, and only its recorded work after that.

    It may close over modules and optimizers, and call `backward()`, `step()` and a scheduler's
    `step()`. Tensors, number arguments, learning rates and random draws are fresh at each call.
    It cannot read a tensor's value, and its `print`s happen only when it is traced. It is traced
    again when something that it depends on changes, such as a module's mode.

    >>> weight = lz.ones(2)
    >>> @lz.capture
    ... def add(x, rate):
    ...     return weight.add_(rate * x).sum()
    >>> [add(lz.ones(2), rate).item() for rate in (1.0, 0.5)]
    [4.0, 5.0]
    """
    if not callable(function):
        raise TypeError(f"capture: expected a function, not {type(function).__name__}.")
    return cast(Function, Captured(function))


class Arguments:
    """A call's arguments: those that are fresh each time, and a signature for all else."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        tape = local.tape
        self.tree = args, kwargs
        self.fresh: list[Any] = []
        self.objects: list[Any] = []  # that count by their identity
        self.key: list[Any] = [tape.grad_enabled, tape.precision, devices.default]
        self.key.append(dtypes.DEFAULTS[dtypes.Kind.FLOAT])
        self.diverted = False  # whether a tensor is complex, or traced by a transform
        for x in args:
            self._add(x)
        if kwargs:
            self._add(kwargs)

    def _add(self, x: Any) -> None:
        if isinstance(x, Tensor) and x.dtype.is_complex:
            self.diverted = True
        elif _is_fresh(x):
            if isinstance(x, np.ndarray):
                x = received(x)
            if isinstance(x, Tensor):
                value = x._value or base_value(x)
                self.diverted |= value.tape.diverts
                self.key += (x._spec, x._history() is None, value.device.name)
            else:
                x = x.item() if isinstance(x, np.generic) else x
                self.key.append(type(x))
            self.fresh.append(x)
        elif isinstance(x, dict | list | tuple):
            self.key.append((type(x), *x) if isinstance(x, dict) else (type(x), len(x)))
            for item in x.values() if isinstance(x, dict) else x:
                self._add(item)
        elif isinstance(x, PLAIN):
            self.key.append((type(x), x))
        else:
            self.key.append(id(x))
            self.objects.append(x)

    def call(self, function: Callable[..., Any], fresh: list[Any]) -> Any:
        """Call a function with other fresh arguments."""
        stream = iter(fresh)
        args, kwargs = mapped(lambda x: next(stream) if _is_fresh(x) else x, self.tree)
        containers = Reach([x for x in (*args, *kwargs.values()) if isinstance(x, dict | list)])
        result = function(*args, **kwargs)
        given = set(map(id, self.objects))
        changed = [p for p in containers.sized if len(p.holder) != p.value]
        changed += [p for p in containers.places if p.now() is not p.value]
        if any(p.name == "an argument" and id(p.holder) not in given for p in changed):
            raise RuntimeError(
                "capture: the function changes a list or a dict among its arguments.\n"
                "  fix: return the new one."
            )
        return result


def _is_fresh(x: Any) -> bool:
    if type(x) is Tensor:
        return not isinstance(x._origin, Leaf)  # a leaf's gradient is state, as a parameter's is
    if isinstance(x, np.ndarray | np.number):
        return x.dtype.kind in "biuf"
    return type(x) is float or (type(x) is int and x.bit_length() < 64)


class Captured:
    """What `capture` returns. `traces` counts the times that the function's Python has run."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.steps: dict[tuple[Any, ...], list[Replay]] = {}
        self.latest: Replay | None = None  # the step that is being run
        self.traces = self.misses = 0

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __capture__(self, reach: Reach) -> None:
        reach.visit(self.function, "the function")

    def __deepcopy__(self, memo: dict[int, Any]) -> Captured:
        return Captured(deepcopy(self.function, memo))

    def __reduce__(self) -> tuple[Any, ...]:
        return Captured, (self.function,)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arguments = Arguments(args, kwargs)
        if arguments.diverted or is_watched():
            return self.function(*args, **kwargs)
        steps, reason = self.steps.get(tuple(arguments.key), []), "its signature has changed"
        for step in steps:
            undo = None
            try:
                given = step.gather(arguments.fresh)
                if step.is_aliased(given):
                    return self._plainly(arguments, "it writes a tensor that it gets in two ways")
                undo = Undo(step.undone)
                given += step.numbers()
                result = step.record(given, undo)
            except BaseException as error:
                if undo is not None and not undo.recorded:
                    undo.update()
                if not isinstance(error, Stale):
                    raise
                reason = error.args[0] if step is steps[0] else reason
                continue
            if step is not steps[0]:
                self.steps[tuple(arguments.key)] = [step, *(x for x in steps if x is not step)]
            self.misses = 0
            del given
            self._run(step)
            return result
        return self._trace(arguments, reason)

    def _run(self, step: Replay) -> None:
        if step.trains:
            try:
                self.latest = step
                with programs.always_compiling():
                    local.tape.flush()
            finally:
                self.latest = None
        else:
            local.tape.passing(id(self))

    def _trace(self, arguments: Arguments, reason: str) -> Any:
        try:
            tracer = Capture([self.function, *arguments.objects], arguments.fresh)
        except Untraceable as error:
            return self._plainly(arguments, error.args[0])
        undo = tracer.undo
        try:
            traced = tracer.run(functools.partial(arguments.call, self.function))
            step, given, fault = tracer.finish(traced)
            del traced
            tracer.restore(step)
            if step.is_aliased(given):
                raise Untraceable("it writes a tensor that it gets in two ways")
            result = step.record(given, undo)
        except BaseException as error:
            if not undo.recorded:
                tracer.abandon()
            if not isinstance(error, Untraceable):
                raise
            return self._plainly(arguments, error.args[0])
        tracer.release()
        del given
        if fault is None:
            step.objects = arguments.objects  # so that no other object gets one of their ids
            others = self.steps.pop(key := tuple(arguments.key), [])
            self.steps[key] = [step, *others[: _STEPS - 1]]
            if len(self.steps) > _SIGNATURES:
                del self.steps[next(iter(self.steps))]
            self._run(step)
        elif step.trains:
            local.tape.flush()
        self._missed(fault or reason)
        return result

    def _plainly(self, arguments: Arguments, reason: str) -> Any:
        args, kwargs = arguments.tree
        result = self.function(*args, **kwargs)
        self._missed(reason)
        return result

    def _missed(self, reason: str) -> None:
        self.traces, self.misses = self.traces + 1, self.misses + 1
        if self.misses == _PATIENCE:
            warn_once(
                f"capture: the function's Python has run {_PATIENCE} times in a row, because"
                f" {reason}. The results are right, but it is faster without capture."
            )


def is_watched() -> bool:
    """Whether something else is following this thread's operations, and has to see each one."""
    tape = local.tape
    if tape.tracing or tape.watcher or tape.on_gradients or type(tape) is not Tape:
        return True
    return current.capture is not None or keys_are_remapped()
