"""Actions: the few pieces of the library's own Python that run at every call of a captured step."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


class Stale(Exception):
    """What a trace relied on no longer holds. The argument names it."""


class Action:
    """Gives a step its fresh numbers. One `begin` and one `end` may enclose many steps."""

    def begin(self) -> None:
        """Get ready, or raise `Stale`."""

    def advance(self) -> Sequence[Any]:
        """The numbers of the next step. It may raise `Stale`."""
        raise NotImplementedError

    def end(self) -> None:
        """Store whatever the steps have changed."""


class _Current(threading.local):
    capture: Any = None  # the `Capture` that is tracing in this thread


current = _Current()


class _Repeated(Action):
    def __init__(self, call: Callable[[], Any]) -> None:
        self.call = call

    def advance(self) -> Sequence[Any]:
        self.call()
        return ()


def at_every_call(method: Method) -> Method:
    """Let a method that only changes Python's state run again whenever a captured step does."""

    @functools.wraps(method)
    def noted(self: Any, *args: Any, **kwargs: Any) -> Any:
        capture = current.capture
        if capture is None:
            return method(self, *args, **kwargs)
        capture.require_reached(self)
        capture.fresh((), _Repeated(functools.partial(method, self, *args, **kwargs)))
        try:
            current.capture = None  # or a method that this one calls would run twice
            return method(self, *args, **kwargs)
        finally:
            current.capture = capture

    return cast(Method, noted)
