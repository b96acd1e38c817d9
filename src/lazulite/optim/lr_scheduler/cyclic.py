"""Schedules that take the rate up as well as down."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lazulite.core.strictness import Difference
from lazulite.optim.groups import Group
from lazulite.optim.lr_scheduler.base import CURVES, LRScheduler, PerGroup, cosine, linear
from lazulite.optim.optimizer import Optimizer

_NO_MOMENTUM = "this optimizer has no momentum, so pass cycle_momentum=False"


class CosineAnnealingWarmRestarts(LRScheduler):
    """Takes the rate to `eta_min` along half a cosine of `T_0` epochs, and then starts again.

    Each run is `T_mult` times as long as the one before. `step(epoch)` takes fractions too.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        self._require(T_0 > 0, f"T_0 is above 0, not {T_0}")
        self._require(T_mult >= 1, f"T_mult is at least 1, not {T_mult}")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self.T_i, self.T_cur = T_0, last_epoch  # the length of this run, and the epoch within it
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: Any = None) -> None:
        if epoch is None and self.last_epoch >= 0:
            self.T_cur += 1
        else:
            self._require(epoch is None or epoch >= 0, f"the epoch is 0 or more, not {epoch}")
            self.T_i, self.T_cur = self.T_0, epoch or 0
        if self.T_mult == 1:
            self.T_cur %= self.T_i
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        super().step(None if epoch is None else math.floor(epoch))


class CyclicLR(LRScheduler):
    """Takes the rate from `base_lr` up to `max_lr` and back, in straight lines, over and over.

    Call `step()` after each batch. With mode "triangular2" the height halves in each cycle, and
    with "exp_range" it is scaled by gamma ** step. A `scale_fn` of the cycle's number, or with
    scale_mode "iterations" of the step, replaces those; it is not saved. With `cycle_momentum`, the
    momentum, or Adam's first beta, moves the opposite way.
    """

    _unsaved = ("optimizer", "scale_fn")

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self.optimizer = optimizer
        modes = ("triangular", "triangular2", "exp_range")
        self._require(mode in modes or scale_fn is not None, f"mode is one of {modes}")
        self._require(not cycle_momentum or _has_momentum(optimizer), _NO_MOMENTUM)
        self.total_size = step_size_up + (
            step_size_up if step_size_down is None else step_size_down
        )
        self._require(step_size_up > 0, f"step_size_up is above 0, not {step_size_up}")
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self.scale_fn, self.scale_mode = mode, gamma, scale_fn, scale_mode
        self.max_lrs, self.cycle_momentum = self._per_group("max_lr", max_lr), cycle_momentum
        self.base_momentums = self._per_group("base_momentum", base_momentum)
        self.max_momentums = self._per_group("max_momentum", max_momentum)
        if last_epoch == -1:
            self._set(self._per_group("base_lr", base_lr))
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        self._set_momenta()
        pairs = zip(self.base_lrs, self.max_lrs, strict=True)
        return [linear(low, high, self._height()) for low, high in pairs]

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        if Difference.RESTORED_RATES.holds():
            self._set_momenta()

    def _set_momenta(self) -> None:
        each = zip(
            self.optimizer.param_groups, self.max_momentums, self.base_momentums, strict=True
        )
        for group, high, low in each if self.cycle_momentum else ():
            _set_momentum(group, linear(high, low, self._height()))

    def _height(self) -> float:
        """How far the rate is from its base to its peak, from 0 to 1."""
        cycles, share = divmod(self.last_epoch / self.total_size, 1)
        rising = share <= self.step_ratio
        height = share / self.step_ratio if rising else (1 - share) / (1 - self.step_ratio)
        if self.scale_fn is not None:
            by_cycle = self.scale_mode == "cycle"
            return height * self.scale_fn(int(cycles) + 1 if by_cycle else self.last_epoch)
        if self.mode == "exp_range":
            return height * self.gamma**self.last_epoch
        return height * 0.5**cycles if self.mode == "triangular2" else height


class OneCycleLR(LRScheduler):
    """Takes the rate from max_lr / div_factor up to `max_lr`, and down to far below its start.

    Call `step()` after each batch. The rise takes the share `pct_start` of the steps, and the last
    rate is the first over `final_div_factor`. With `three_phase`, the rate first returns to its
    start. With `cycle_momentum`, the momentum, or Adam's first beta, moves the opposite way.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self.optimizer = optimizer
        steps = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        self._require(steps > 0, "needs total_steps, or epochs and steps_per_epoch, above 0")
        self._require(0 <= pct_start <= 1, f"pct_start is in [0, 1], not {pct_start}")
        self._require(anneal_strategy in CURVES, "anneal_strategy is 'cos' or 'linear'")
        self._require(not cycle_momentum or _has_momentum(optimizer), _NO_MOMENTUM)
        self.total_steps, self.anneal_strategy = steps, anneal_strategy

        def phases(start: Any, peak: Any, back: Any, end: Any) -> list[float]:
            return [start, peak, back, end] if three_phase else [start, peak, end]

        # Each curve is its values at these steps, joined by cosines or lines.
        self.turns = phases(0, pct_start * steps - 1, 2 * pct_start * steps - 2, steps - 1)
        self.rates = [
            phases(top / div_factor, top, top / div_factor, top / div_factor / final_div_factor)
            for top in self._per_group("max_lr", max_lr)
        ]
        lows = self._per_group("base_momentum", base_momentum)
        highs = self._per_group("max_momentum", max_momentum)
        self.momenta = [*map(phases, highs, lows, highs, highs)] if cycle_momentum else []
        for group, curve in zip(optimizer.param_groups, self.rates, strict=True):
            group["initial_lr"] = curve[0]
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        self._require(
            self.last_epoch <= self.total_steps, f"the cycle ended after {self.total_steps} steps"
        )
        self._set_momenta()
        return list(map(self._on, self.rates))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        if Difference.RESTORED_RATES.holds():
            self._set_momenta()

    def _set_momenta(self) -> None:
        for group, curve in zip(self.optimizer.param_groups, self.momenta, strict=False):
            _set_momentum(group, self._on(curve))

    def _on(self, curve: Sequence[float]) -> float:
        # The step after the last is never used, and a line would take its rate below zero.
        step = min(self.last_epoch, self.total_steps - 1)
        phase = next(i for i, end in enumerate(self.turns[1:]) if step <= end)
        start, end = self.turns[phase : phase + 2]
        share = (step - start) / (end - start) if end > start else 1
        return CURVES[self.anneal_strategy](curve[phase], curve[phase + 1], share)


def _has_momentum(optimizer: Optimizer) -> bool:
    return bool(optimizer.defaults.keys() & {"momentum", "betas"})


def _set_momentum(group: Group, momentum: float) -> None:
    if "betas" in group:
        group["betas"] = (momentum, *group["betas"][1:])
    else:
        group["momentum"] = momentum
