"""Schedules that follow one formula, or the user's own function."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import isroutine
from typing import Any

from lazulite.optim.lr_scheduler.base import LRScheduler, Relative, cosine, linear
from lazulite.optim.optimizer import Optimizer


class StepLR(Relative):
    """Multiplies the rate by `gamma` after every `step_size` epochs."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self._require(step_size >= 1, f"step_size is at least 1, not {step_size}")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma if epoch and epoch % self.step_size == 0 else 1

    def _scale(self, epoch: float) -> float:
        return self.gamma ** (epoch // self.step_size)


class MultiStepLR(Relative):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = list(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** Counter(self.milestones)[epoch]  # PyTorch saves them as a Counter

    def _scale(self, epoch: float) -> float:
        return self.gamma ** sum(at <= epoch for at in Counter(self.milestones).elements())


class ExponentialLR(Relative):
    """Multiplies the rate by `gamma` after every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma if epoch else 1

    def _scale(self, epoch: float) -> float:
        return self.gamma**epoch


class PolynomialLR(Relative):
    """Scales the rate by (1 - epoch / total_iters) ** power, so that it ends at zero."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        left = self.total_iters - epoch
        return (left / (left + 1)) ** self.power if epoch and left >= 0 else 1

    def _scale(self, epoch: float) -> float:
        return max(1 - epoch / self.total_iters, 0) ** self.power


class LinearLR(Relative):
    """Scales the rate by a factor that moves from `start_factor` to `end_factor`, and stays."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < start_factor <= 1, f"start_factor is in (0, 1], not {start_factor}")
        self._require(0 <= end_factor <= 1, f"end_factor is in [0, 1], not {end_factor}")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        if not 0 < epoch <= self.total_iters:
            return 1 if epoch else self.start_factor
        return self._scale(epoch) / self._scale(epoch - 1)

    def _scale(self, epoch: float) -> float:
        return linear(self.start_factor, self.end_factor, min(epoch / self.total_iters, 1))


class ConstantLR(Relative):
    """Scales the rate by `factor` for the first `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < factor <= 1, f"factor is in (0, 1], not {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.factor ** ((epoch == 0) - (epoch == self.total_iters))

    def _scale(self, epoch: float) -> float:
        return self.factor if epoch < self.total_iters else 1


class CosineAnnealingLR(Relative):
    """Takes the rate to `eta_min` along half a cosine of `T_max` epochs, and then up again."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self._require(T_max > 0, f"T_max is above 0, not {T_max}")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        epoch, low, rates = self.last_epoch, self.eta_min, self._rates()
        now, before = (cosine(1, 0, e / self.T_max) for e in (epoch, max(epoch - 1, 0)))
        if before == 0:  # at the bottom, the rate has no height left to scale
            bases = self._per_group("the base rates", self.base_lrs)
            return [lr + (base - low) * now for lr, base in zip(rates, bases, strict=True)]
        return [low + (lr - low) * now / before for lr in rates] if epoch else rates

    def _get_closed_form_lr(self) -> list[float]:
        return [cosine(base, self.eta_min, self.last_epoch / self.T_max) for base in self.base_lrs]


class LambdaLR(LRScheduler):
    """Scales the base rate by `lr_lambda(epoch)`: one function, or one for each group.

    The functions are not saved, but for the attributes of callable objects: give them again.
    """

    _unsaved = ("optimizer", "lr_lambdas")

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.optimizer = optimizer
        self.lr_lambdas = self._per_group("the functions", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [base * scale(self.last_epoch) for base, scale in pairs]

    def state_dict(self) -> dict[str, Any]:
        own = [None if isroutine(f) else getattr(f, "__dict__", None) for f in self.lr_lambdas]
        return super().state_dict() | ({"lr_lambdas": copy.deepcopy(own)} if any(own) else {})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for scale, own in zip(self.lr_lambdas, state_dict.get("lr_lambdas", ()), strict=False):
            if own:
                vars(scale).update(copy.deepcopy(own))


class MultiplicativeLR(LambdaLR):
    """Multiplies the rate by `lr_lambda(epoch)` after every epoch. See `LambdaLR`."""

    def get_lr(self) -> list[float]:
        pairs = zip(self._rates(), self.lr_lambdas, strict=True)
        return [lr * scale(self.last_epoch) if self.last_epoch else lr for lr, scale in pairs]

    def _start(self) -> None:
        if self.last_epoch == 0:  # a resumed optimizer has this epoch's rates already
            super()._start()
