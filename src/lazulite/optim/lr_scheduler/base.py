"""The base class of schedules, and the curves that they follow."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lazulite.core.strictness import Difference
from lazulite.ops.capture.actions import at_every_call
from lazulite.optim.optimizer import Optimizer

PerGroup = float | Sequence[float]


class LRScheduler:
    """Sets the rate of each of an optimizer's groups. A subclass defines `get_lr`:

        class InverseRoot(lr_scheduler.LRScheduler):
            def get_lr(self):
                return [lr / math.sqrt(1 + self.last_epoch) for lr in self.base_lrs]

    To resume, load a `state_dict`; or load the optimizer's, and give the `last_epoch` that ran.
    """

    _unsaved: tuple[str, ...] = ("optimizer",)
    # Subclasses that were written for PyTorch read these.
    _step_count = 0
    _get_lr_called_within_step = True

    def __init_subclass__(cls) -> None:
        if "step" in vars(cls):
            cls.step = at_every_call(vars(cls)["step"])  # type: ignore[method-assign]

    def __capture__(self, reach: Any) -> None:
        """Its `step` runs at every call, so only what the user's own code reads is pinned."""
        groups = self.optimizer.param_groups
        reach.undone += [vars(self), *groups]
        reach.mentioned(vars(self))
        reach.visit((self.optimizer, *getattr(self, "_schedulers", ())), "optimizer")
        reach.if_mentioned(
            "get_last_lr", lambda: [reach.item(group, "lr", "lr") for group in groups]
        )

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._require(isinstance(optimizer, Optimizer), "needs an optimizer")
        self.optimizer, self.last_epoch = optimizer, last_epoch + 1
        groups = optimizer.param_groups
        self._require(
            last_epoch == -1 or all("initial_lr" in group for group in groups),
            "to resume at last_epoch, first load the state of the optimizer that was scheduled",
        )
        self.base_lrs: list[Any] = [group.setdefault("initial_lr", group["lr"]) for group in groups]
        self._last_lr = self._rates()
        self._start()

    def get_lr(self) -> list[float]:
        """Each group's rate for epoch `last_epoch`, which counts from 0."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr().")

    @at_every_call
    def step(self, epoch: Any = None) -> None:
        """Go on to the next epoch, or to the one given."""
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._set(self.get_lr() if epoch is None else self._get_closed_form_lr())

    def _get_closed_form_lr(self) -> list[float]:
        """`get_lr`, from the base rates rather than the current ones."""
        return self.get_lr()

    def get_last_lr(self) -> list[float]:
        """Each group's rate as it is now."""
        return self._rates() if Difference.RESTORED_RATES.holds() else list(self._last_lr)

    def _rates(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        """The settings, the progress and the current rates, as values that JSON can hold."""
        own = {key: _plain(x) for key, x in vars(self).items() if key not in self._unsaved}
        return own | {"_last_lr": self.get_last_lr()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take up a saved state, and give the optimizer its rates. A misfit changes nothing."""
        self._check_fits(state_dict)
        state = copy.deepcopy(dict(state_dict))
        if Difference.RESTORED_RATES.holds():
            self._set(state["_last_lr"])
        vars(self).update({key: x for key, x in state.items() if key not in self._unsaved})

    def _check_fits(self, state: Mapping[str, Any]) -> None:
        missing = sorted(self.state_dict().keys() - state.keys() - {"_step_count", "lr_lambdas"})
        self._require(not missing, f"this state is of another schedule: it lacks {missing}")
        self._per_group("the saved rates", state["_last_lr"])

    def _start(self) -> None:
        self.last_epoch -= 1
        self.step()  # which a subclass may override

    def _restart(self) -> None:
        """Begin again from the base rates, as a schedule does when its turn comes."""
        self._set(self.base_lrs)
        self.last_epoch = 0
        self._start()

    def _set(self, rates: Sequence[float]) -> None:
        checked = self._per_group("the rates", list(rates))
        for group, rate in zip(self.optimizer.param_groups, checked, strict=True):
            group["lr"] = float(rate)
        self._last_lr = self._rates()

    def _per_group(self, name: str, setting: Any) -> list[Any]:
        count = len(self.optimizer.param_groups)
        each = list(setting) if isinstance(setting, list | tuple) else [setting] * count
        self._require(len(each) == count, f"{name} are for {len(each)} groups, not {count}")
        return each

    def _require(self, condition: bool, message: str) -> None:
        if not condition:
            raise ValueError(f"{type(self).__name__}: {message}.")


class Relative(LRScheduler):
    """A schedule that works from the current rates, so that others may change them as well."""

    def _factor(self, epoch: int) -> float:
        """What to multiply the rate by on coming to this epoch."""
        raise NotImplementedError

    def _scale(self, epoch: float) -> float:
        """The product of the factors up to this epoch."""
        raise NotImplementedError

    def get_lr(self) -> list[float]:
        return [lr * self._factor(self.last_epoch) for lr in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        return [base * self._scale(self.last_epoch) for base in self.base_lrs]

    def _start(self) -> None:
        if self.last_epoch == 0:  # a resumed optimizer has this epoch's rates already
            super()._start()


def linear(start: float, end: float, share: float) -> float:
    return start + (end - start) * share


def cosine(start: float, end: float, share: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * share)) / 2


CURVES = {"cos": cosine, "linear": linear}


def _plain(x: Any) -> Any:
    """A copy of a setting, with lists for tuples and Python's numbers for NumPy's."""
    if isinstance(x, list | tuple):
        return list(map(_plain, x))
    return x.tolist() if isinstance(x, np.generic | np.ndarray) else copy.deepcopy(x)
