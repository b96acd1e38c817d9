"""Switching the recording of history on and off, for one thread."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

from lazulite.core.recording.tape import local

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")


class _GradMode:
    """A context manager that also decorates functions and generators."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = bool(enabled)
        self._before: list[bool] = []

    def __enter__(self) -> None:
        tape = local.tape
        self._before.append(tape.grad_enabled)
        tape.grad_enabled = self.enabled and not tape.tracing

    def __exit__(self, *exception: object) -> None:
        local.tape.grad_enabled = self._before.pop()

    def __call__(self, function: Function) -> Function:
        @functools.wraps(function)
        def plain(*args: Any, **kwargs: Any) -> Any:
            with _GradMode(self.enabled):
                return function(*args, **kwargs)

        @functools.wraps(function)
        def generator(*args: Any, **kwargs: Any) -> Any:
            items, sent = function(*args, **kwargs), None
            try:
                while True:
                    with _GradMode(self.enabled):  # the caller's mode holds between items
                        item = items.send(sent)
                    sent = yield item
            except StopIteration as stop:
                return stop.value
            finally:
                items.close()

        return cast(Function, generator if inspect.isgeneratorfunction(function) else plain)


@overload
def no_grad() -> _GradMode: ...
@overload
def no_grad(function: Function) -> Function: ...
def no_grad(function: Any = None) -> Any:
    """Keep no history: `with lz.no_grad():`, or `@lz.no_grad()` on a function."""
    return _GradMode(False) if function is None else _GradMode(False)(function)


@overload
def enable_grad() -> _GradMode: ...
@overload
def enable_grad(function: Function) -> Function: ...
def enable_grad(function: Any = None) -> Any:
    """Keep history again, inside a `no_grad` block."""
    return _GradMode(True) if function is None else _GradMode(True)(function)


@overload
def inference_mode(mode: bool = True) -> _GradMode: ...
@overload
def inference_mode(mode: Function) -> Function: ...
def inference_mode(mode: Any = True) -> Any:
    """`no_grad`, or with a false `mode`, `enable_grad`. Its results may be used anywhere."""
    return no_grad(mode) if callable(mode) else _GradMode(not mode)


class set_grad_enabled(_GradMode):
    """Switch history on or off: from now on, or for the block that this opens."""

    def __init__(self, mode: bool) -> None:
        super().__init__(mode)
        super().__enter__()

    def __enter__(self) -> None:
        pass

    def __call__(self, function: Function) -> Function:
        self.__exit__()
        return super().__call__(function)


def in_grad_mode(enabled: bool, function: Callable[..., Result], *args: Any) -> Result:
    """Call a function with history on or off. Ctrl-C could skip the end of a `with` block."""
    tape = local.tape
    before = tape.grad_enabled
    try:
        tape.grad_enabled = enabled and not tape.tracing
        return function(*args)
    finally:
        tape.grad_enabled = before


def is_grad_enabled() -> bool:
    """Whether operations on this thread keep history."""
    return local.tape.grad_enabled
