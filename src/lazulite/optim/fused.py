"""The base of the built-in optimizers, whose rules are pure and so record a group as one node."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from operator import is_
from typing import Any, ClassVar

import numpy as np

from lazulite.core.tensors.tensor import Tensor, from_array
from lazulite.nn.parameter import describe, fits, pattern_of
from lazulite.ops.capture.actions import Action, Stale, current
from lazulite.ops.promotion import cast, widened
from lazulite.optim.groups import Group
from lazulite.optim.optimizer import Changes, Optimizer, State
from lazulite.optim.writes import Rule, Update, Write

# The names of the state's tensors; run-time numbers, with None for each one that is switched off;
# and flags. The rule may branch on the flags and on None, but never sees the numbers' values.
Plan = tuple[tuple[str, ...], tuple[float | None, ...], tuple[Any, ...]]


class Fused(Optimizer):
    """An optimizer made of a `_plan`, which Python runs at each step, and a `_rule` on tensors."""

    _counts_steps: ClassVar[bool] = False  # whether the state has a "step"
    _scalar_state: ClassVar[tuple[str, ...]] = ()  # the entries that are not shaped like the weight
    _op: ClassVar[Update]
    _op_for_one: ClassVar[Rule]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._op = Update(cls._for_all, cls.__name__.lower())
        cls._op_for_one = Rule(cls._for_one, cls.__name__.lower())

    def _plan(self, group: Group, step: int) -> Plan:
        """What the rule needs for this step, counted from 1. Uncounted steps stop at 2."""
        raise NotImplementedError

    @staticmethod
    def _rule(*args: Any, **kwargs: Any) -> tuple[Tensor, State]:
        """From `(param, grad, state, *numbers, *flags)` to the new value and state."""
        raise NotImplementedError

    @classmethod
    def _for_all(cls, *operands: Any, layout: tuple[Any, ...]) -> tuple[Tensor, ...]:
        """The operands are the parameters, each one's state, the gradients and the numbers."""
        count, keys, flags = layout
        written = count * (1 + len(keys))
        saved, numbers = iter(operands[count:written]), operands[written + count :]
        results = [
            cls._op_for_one(param, *islice(saved, len(keys)), grad, *numbers, layout=(keys, flags))
            for param, grad in zip(operands[:count], operands[written:], strict=False)
        ]
        return (*(each[0] for each in results), *(x for each in results for x in each[1:]))

    @classmethod
    def _for_one(cls, *operands: Any, layout: tuple[Any, ...]) -> tuple[Tensor, ...]:
        keys, flags = layout
        param, *saved, grad = map(widened, operands[: len(keys) + 2])
        state = dict(zip(keys, saved, strict=True))
        param, state = cls._rule(param, grad, state, *operands[len(keys) + 2 :], *flags)
        results = (param, *(state[key] for key in keys))
        return tuple(cast(x, old.dtype) for x, old in zip(results, operands, strict=False))

    def update(self, param: Tensor, grad: Tensor, state: State) -> tuple[Tensor, State]:
        step = _steps_taken(state) + 1
        keys, numbers, flags = self._plan(self.group, step)
        state = self._next_state(param, state, keys, step)
        tensors = {key: state[key] for key in keys}
        param, tensors = self._rule(param, grad, tensors, *numbers, *flags)
        return param, state | tensors

    def _prepare(
        self, group: Group, params: list[Any], writes: list[Write], changes: Changes
    ) -> None:
        if type(self).update is not Fused.update:  # the user's own code, which runs every time
            super()._prepare(group, params, writes, changes)
        elif not self.state:
            writes.append(self._write(group, params, [{}] * len(params), 1, changes))
        else:
            states = [self.state.get(param) or {} for param in params]
            taken = list(map(_steps_taken, states))
            if taken.count(taken[0]) == len(taken):
                writes.append(self._write(group, params, states, taken[0] + 1, changes))
                return
            for steps in dict.fromkeys(taken):
                alike = [i for i, n in enumerate(taken) if n == steps]
                some = [params[i] for i in alike], [states[i] for i in alike]
                writes.append(self._write(group, *some, steps + 1, changes))

    def _write(
        self, group: Group, params: list[Any], states: list[State], step: int, changes: Changes
    ) -> Write:
        """A step for parameters that have all taken the same number before."""
        keys, numbers, flags = self._plan(group, step)
        targets = params
        if keys:
            try:
                targets = params + [state[key] for state in states for key in keys]
                states = [{**state, "step": step} for state in states if self._counts_steps]
            except KeyError:
                pairs = zip(params, states, strict=True)
                states = [self._next_state(param, state, keys, step) for param, state in pairs]
                targets = params + [state[key] for state in states for key in keys]
            changes += zip(params, states, strict=False)  # no states, if only their tensors change
        if (capture := current.capture) is not None:
            for x in targets[len(params) :]:
                capture.adopt(x)
            replan = _Replan(self, group, params, targets[len(params) :], (keys, numbers, flags))
            numbers = capture.fresh(numbers, replan)
        others = [*[param.grad for param in params], *numbers]
        return Write(self._op, targets, others, (len(params), keys, flags))

    def _capture_settings(self, reach: Any) -> None:
        """`_Replan` reads the settings and the state anew, so only a user's code pins them."""
        if type(self).update is not Fused.update:
            super()._capture_settings(reach)
            return
        for group in self.param_groups:
            reach.mentioned(group, but=("params",))
            reach.item(group, "params", "params")
        reach.if_mentioned("state", lambda: reach.probe(_identities, self.state, reach, "state"))
        reach.skip(self.state)
        for state in self.state.values():
            reach.visit(tuple(state.values()), "state")

    def _next_state(self, param: Tensor, state: State, keys: Sequence[str], step: int) -> State:
        """Missing tensors start as stored zeros, so the first step's work is that of the others."""
        shapes = {k: () if k in self._scalar_state else param.shape for k in keys if k not in state}
        zero = np.zeros((), param.dtype.numpy)
        new = {
            key: from_array(np.broadcast_to(zero, shape), param.dtype, param.device)
            for key, shape in shapes.items()
        }
        return state | ({"step": step} if self._counts_steps else {}) | new

    def _loaded(self, param: Tensor, saved: State) -> State:
        state = super()._loaded(param, {k: x for k, x in saved.items() if x is not None})
        for key, x in state.items():
            shaped = key not in ("step", *self._scalar_state) and isinstance(x, Tensor)
            if shaped and not fits(x.shape, pattern_of(param)):
                raise ValueError(
                    f"load_state_dict: the saved {key} has shape {x.shape},"
                    f" but its parameter has {describe(pattern_of(param))}."
                )
        return state | ({"step": int(saved["step"])} if "step" in state else {})


class _Replan(Action):
    """Plans each later step of a captured function, and counts it."""

    def __init__(
        self, optimizer: Fused, group: Group, params: list[Any], state: list[Tensor], plan: Plan
    ) -> None:
        self.optimizer, self.group, self.params, self.tensors = optimizer, group, params, state
        self.keys, numbers, self.flags = plan
        self.types = list(map(type, numbers))

    def begin(self) -> None:
        known = self.optimizer.state
        self.states = states = [known.get(param) or {} for param in self.params]
        tensors = [state.get(key) for state in states for key in self.keys]
        taken = list(map(_steps_taken, states))
        if not all(map(is_, tensors, self.tensors)) or taken.count(taken[0]) != len(taken):
            raise Stale("an optimizer's state has been replaced")
        self.step = taken[0]

    def advance(self) -> Sequence[Any]:
        optimizer = self.optimizer
        keys, numbers, flags = optimizer._plan(self.group, self.step + 1)
        if keys != self.keys or flags != self.flags or list(map(type, numbers)) != self.types:
            raise Stale("an optimizer's setting has been switched on or off")
        self.step += optimizer._counts_steps and bool(keys)
        return [x for x in numbers if x is not None]

    def end(self) -> None:
        if self.optimizer._counts_steps and self.keys:
            counted = [{**state, "step": self.step} for state in self.states]
            self.optimizer.state.update(zip(self.params, counted, strict=True))


def _identities(known: dict[Tensor, State], reach: Any) -> list[Any]:
    """What code that looks into an optimizer's state can depend on."""
    counts = "step" in reach.code.strings
    return [
        (x if counts else None) if key == "step" else id(x)
        for state in known.values()
        for key, x in state.items()
    ]


def _steps_taken(state: State) -> int:
    steps: int = state.get("step", 1) if state else 0
    return steps


def optional(setting: float) -> float | None:
    """A setting as a number for a rule, or None if it is zero and so has no effect."""
    return float(setting) if setting else None
