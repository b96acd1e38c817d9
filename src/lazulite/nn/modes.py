"""Train or eval mode for a block, after which each module has its own mode back."""

from __future__ import annotations

import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from lazulite.core import forking
from lazulite.nn.module import Module

# By a module's id: how many blocks are evaluating it, and its mode before the first of them.
_blocks: Counter[int] = Counter()
_modes: dict[int, bool] = {}
_open: dict[object, tuple[int, list[Module]]] = {}  # each block's thread and modules
_lock = threading.RLock()


def _end(block: object) -> None:
    _, modules = _open.pop(block, (0, []))
    for module in modules:
        _blocks[id(module)] -= 1
        if not _blocks[id(module)]:
            del _blocks[id(module)]
            module.training = _modes.pop(id(module))


def _after_fork() -> None:
    """Other threads do not live on in a child, so their blocks would never end."""
    for block, (thread, _) in list(_open.items()):
        if thread != threading.get_ident():
            _end(block)
    _lock.release()


if hasattr(os, "register_at_fork"):
    with forking.compiling:
        forking.pauses.append((_lock.acquire, _lock.release))
        os.register_at_fork(after_in_child=_after_fork)


@contextmanager
def training(model: Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.train()
        yield
    finally:
        for module, mode in modes:
            module.training = mode


@contextmanager
def evaluating(model: Module) -> Iterator[None]:
    """Threads may share the model: only the last block to end restores a module's mode."""
    block, modules = object(), list(model.modules())
    with _lock:
        _open[block] = threading.get_ident(), modules
        for module in modules:
            _blocks[id(module)] += 1
            _modes.setdefault(id(module), module.training)
    try:
        model.train(False)
        yield
    finally:
        with _lock:
            _end(block)


def needs_evaluating(model: Module) -> bool:
    """Whether any module is in train mode, or will be when other threads' blocks end."""
    with _lock:
        return any(_modes.get(id(module), module.training) for module in model.modules())
