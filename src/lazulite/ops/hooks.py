"""Seeing and changing the gradient of a tensor as it passes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from lazulite.core.errors import ShapeError
from lazulite.core.tensors.history import GradNode, Hooked
from lazulite.core.tensors.tensor import Tensor, method


class HookHandle:
    """Removes a hook: by `remove()`, or at the end of the `with` block that it opens."""

    def __init__(self, step: GradNode) -> None:
        self._step = step
        self._key = object()  # not the handle itself, which would tie the step into a cycle

    def remove(self) -> None:
        rule = self._step.rule
        if isinstance(rule, Hooked):
            rule.hooks.pop(self._key, None)
            if not rule.hooks:
                self._step.rule = rule.rule  # so that backward() is one operation again

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


@method()
def register_hook(x: Tensor, hook: Callable[[Tensor], Any]) -> HookHandle:
    """Call `hook(grad)` whenever the gradient of `x` is complete. It may return another to use."""
    step, spec = x._history(), x._spec
    if step is None:
        raise RuntimeError("register_hook: this tensor does not require a gradient.")

    def call(grad: Tensor) -> Tensor:
        own = Tensor(grad._current(), grad._origin)  # a write to it must reach no other tensor
        result = hook(own)
        if result is not None and getattr(result, "_spec", None) is not spec:
            found = getattr(result, "_spec", type(result).__name__)
            raise ShapeError(f"register_hook: the hook must return None or {spec}, not {found}.")
        return own if result is None else result

    if not isinstance(step.rule, Hooked):
        step.rule = Hooked(step.rule)
    handle = HookHandle(step)
    step.rule.hooks[handle._key] = call
    return handle
