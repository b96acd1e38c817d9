"""`Module.training`, which a thread can set for itself alone."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from operator import methodcaller
from typing import Any


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.modes: dict[int, bool] = {}  # by the id of each module that this thread has taken over


this_thread = _ThisThread()


def any_training(modules: Sequence[Any]) -> bool:
    """Whether one of them is in train mode. Usually, that takes no Python loop."""
    if this_thread.modes:
        return any(module.training for module in modules)
    return any(map(methodcaller("get", "training", True), map(vars, modules)))


class TrainingFlag:
    """An ordinary attribute, except for the modules in `this_thread.modes`. See `nn/modes.py`."""

    def __get__(self, module: Any, owner: type | None = None) -> bool:
        mode = this_thread.modes.get(id(module))
        if mode is None:
            return True if module is None else vars(module).get("training", True)
        return mode

    def __set__(self, module: Any, mode: bool) -> None:
        modes = this_thread.modes
        if id(module) in modes:
            modes[id(module)] = mode
        else:
            vars(module)["training"] = mode
