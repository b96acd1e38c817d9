"""Skipping the Python of a step, where all of it is the library's own and so does the same again.

Two steps are recorded as usual. If they ran one program, it is run again for the later batches,
with the numbers that change: the batch's place, the step, random keys and the optimizer's.
"""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Iterator
from time import perf_counter
from types import FunctionType
from typing import Any, NamedTuple

from lazulite.core import profile
from lazulite.core.errors import CheckFailed
from lazulite.core.history import LEAF
from lazulite.core.replay import Replay, Watcher
from lazulite.core.tape import local
from lazulite.data.columns import RecordedBatches
from lazulite.nn.module import Module
from lazulite.ops.generators import default_generator, next_key
from lazulite.optim.fused import Fused, Repetition

_MOMENT = 0.002  # seconds
_MOST_KEYS = 256  # in a step; one with more is too large for its Python to matter


def is_pure(part: Any) -> bool:
    """Whether a model, function or other part of a step holds no subclass, hook or user's code."""
    if isinstance(part, functools.partial):
        return is_pure(part.func)
    if isinstance(part, FunctionType):  # a decorator can change either of these
        return _is_ours(part.__module__) and _is_ours(part.__globals__.get("__name__", ""))
    if isinstance(part, type):
        methods = [
            x for base in part.__mro__ for x in vars(base).values() if type(x) is FunctionType
        ]
        return _is_ours(part.__module__) and all(map(is_pure, methods))
    if not isinstance(part, Module):
        patched = any(map(inspect.isroutine, getattr(part, "__dict__", {}).values()))
        return is_pure(type(part)) and not patched
    modules = list(part.modules())
    held = [x for module in modules for x in vars(module).values()]
    return (
        all(map(is_pure, set(map(type, modules))))
        and not any(module._hooks for module in modules)
        and all(is_pure(x) for x in held if callable(x) and not isinstance(x, Module))
        and all(p._origin is None or p._origin.rule is LEAF for p in part.parameters())
    )


def _is_ours(module: str) -> bool:
    return module.startswith("lazulite.")


def repeated(
    step: Callable[[], None],
    batches: RecordedBatches,
    model: Module,
    optimizer: Fused,
    number: int,
    stepwise: bool,
) -> Iterator[int]:
    """Take steps, counted on from `number`, for as long as they are alike.

    It yields how many it has taken: after each one if `stepwise`, and otherwise every moment.
    """
    if batches.alike() < 4 or profile.active:
        return
    watcher = Watcher()
    for _ in range(2):
        drawing = copy.copy(default_generator)
        with watcher:
            step()
        yield 1
    replay = watcher.replay([*model.buffers(), *optimizer._parameters()])
    repetition = None if replay is None else optimizer.repetition()
    if replay is None or repetition is None:
        return

    keys: list[int] = []
    while drawing.words() != default_generator.words():
        if len(keys) > _MOST_KEYS:
            return
        keys.append(next_key(drawing))
    before, scalars = (flush.scalars for flush in watcher.flushes)
    del watcher  # it holds buffers
    tail = len(scalars) - repetition.count
    changed = [i for i in range(1, tail) if before[i] != scalars[i]]
    counters = [i for i in changed if (before[i], scalars[i]) == (number + 1, number + 2)]
    drawn = [(i, keys.index(scalars[i])) for i in changed if scalars[i] in keys]
    if len(counters) + len(drawn) != len(changed):
        return

    batches_left = batches.alike()
    steps = _Steps(replay, scalars, batches, repetition, counters, drawn, len(keys))
    while batches_left and not local.tape.entries:
        taken = steps.take(1 if stepwise else batches_left)
        if not taken:
            return
        batches_left -= taken
        yield taken


class _Steps(NamedTuple):
    """A replay, and where among its numbers each of those that change belongs."""

    replay: Replay
    scalars: list[Any]
    batches: RecordedBatches
    repetition: Repetition
    counters: list[int]
    drawn: list[tuple[int, int]]  # with the position of each among the step's random keys
    draws: int

    def take(self, most: int) -> int:
        """Take steps for a moment, and count them. Zero means that they have to be recorded."""
        taken, deadline = 0, perf_counter() + _MOMENT

        def take_all() -> None:
            nonlocal taken
            while taken < most and (not taken or perf_counter() < deadline) and self._take_one():
                taken += 1

        self.replay.lend(take_all)
        return taken

    def _take_one(self) -> bool:
        replay, scalars, batches, repetition, counters, drawn, draws = self
        numbers = repetition.numbers()
        if numbers is None:
            return False
        scalars[0], scalars[len(scalars) - len(numbers) :] = batches.start, numbers
        for place in counters:
            scalars[place] += 1
        if draws:
            state = default_generator.words()
            keys = [next_key() for _ in range(draws)]
            for place, which in drawn:
                scalars[place] = keys[which]
        before = replay.buffers
        try:
            replay.run(scalars)
        except CheckFailed:  # nothing has changed, and a recorded step will name the cause
            if draws:
                default_generator._restart(*state)
        finally:
            if replay.finished and replay.buffers is not before:
                repetition.advance()
                batches.skip()
                if replay.rollbacks is not None:
                    replay.rollbacks.append(functools.partial(repetition.advance, -1))
        return replay.finished
