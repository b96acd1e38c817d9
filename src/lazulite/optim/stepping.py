"""What happens around an optimizer's `step`: its hooks, and the flushes for a user's own."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from lazulite.core.tensors.tensor import sync
from lazulite.nn.hooks import hooks_on

Step = TypeVar("Step", bound=Callable[..., Any])


def with_hooks(step: Step) -> Step:
    """Run the step hooks around a method, but not again around a `super().step()` inside it."""

    @functools.wraps(step)
    def hooked(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._registered_hooks or "_in_step" in vars(self):
            return step(self, *args, **kwargs)
        args = (self, *args)  # as in PyTorch, the hooks see it among the arguments too
        for hook in hooks_on(self, "step_pre"):
            args, kwargs = hook(self, args, kwargs) or (args, kwargs)
        try:
            self._in_step = True
            result = step(*args, **kwargs)
        finally:
            del self._in_step
        for hook in hooks_on(self, "step"):
            hook(self, args, kwargs)
        return result

    return cast(Step, hooked)


def users_step(step: Step) -> Step:
    """A subclass's `step`, which writes the parameters one by one, as a program of its own."""

    @functools.wraps(step)
    def flushed(self: Any, *args: Any, **kwargs: Any) -> Any:
        sync()  # so that a bad label raises before any parameter or state changes
        result = step(self, *args, **kwargs)
        sync()
        return result

    return with_hooks(cast(Step, flushed))
