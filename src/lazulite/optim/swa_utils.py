"""Averaging a model's weights over training: equally, as SWA does, or exponentially."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from lazulite.core.ir import dtypes
from lazulite.core.record import Composite
from lazulite.core.recording.grad_mode import no_grad
from lazulite.core.tensors.tensor import Tensor
from lazulite.core.tensors.writes import assign_all
from lazulite.nn.layers.normalization import BatchNorm
from lazulite.nn.modes import training
from lazulite.nn.module import Module
from lazulite.ops.creation import zeros
from lazulite.ops.promotion import cast, widened
from lazulite.optim.lr_scheduler.base import CURVES, LRScheduler, PerGroup
from lazulite.optim.optimizer import Optimizer

__all__ = [
    "SWALR", "AveragedModel", "get_ema_avg_fn", "get_ema_multi_avg_fn", "get_swa_avg_fn",
    "get_swa_multi_avg_fn", "update_bn",
]  # fmt: skip

# From the average so far, the model's value and the count of those averaged, to the new average.
Average = Callable[[Tensor, Tensor, Tensor], Tensor]
MultiAverage = Callable[[Sequence[Tensor], Sequence[Tensor], Tensor], None]  # in place, for many


class AveragedModel(Module):
    """A copy of a model that `update_parameters(model)` keeps at the average of its weights.

        ema = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.999))

    By default all updates count equally. Buffers are averaged with `use_buffers`, and else copied.
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: Average | None = None,
        multi_avg_fn: MultiAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise ValueError("AveragedModel: takes avg_fn or multi_avg_fn, but not both.")
        self.module = copy.deepcopy(model).to(device=device)
        self.register_buffer("n_averaged", zeros((), dtype=dtypes.int64, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @no_grad
    def update_parameters(self, model: Module) -> None:
        """Add the model's present weights to the average."""
        if self.n_averaged.item() == 0:  # loading also shapes what the copy had not yet seen
            self.module.load_state_dict(model.state_dict(keep_vars=True))
        else:
            ours, theirs = ([*m.parameters(), *m.buffers()] for m in (self.module, model))
            theirs = [x.to(own.device) for own, x in zip(ours, theirs, strict=True)]
            count = len(ours) if self.use_buffers else len(list(model.parameters()))
            self._average(ours[:count], theirs[:count])
            for own, x in zip(ours[count:], theirs[count:], strict=True):
                own.copy_(x)
        self.n_averaged += 1

    def _average(self, ours: list[Tensor], theirs: list[Tensor]) -> None:
        if self.avg_fn is not None:
            for own, x in zip(ours, theirs, strict=True):
                own.copy_(self.avg_fn(own, x, self.n_averaged.to(own.device)))
        elif ours:
            average = self.multi_avg_fn or get_swa_multi_avg_fn()
            average(ours, theirs, self.n_averaged.to(ours[0].device))

    def extra_repr(self) -> str:
        return ""


def get_swa_avg_fn() -> Average:
    """The `avg_fn` that gives all updates the same weight."""
    return partial(_average, None)


def get_swa_multi_avg_fn() -> MultiAverage:
    """The `multi_avg_fn` that gives all updates the same weight."""
    return partial(_average_all, None)


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """The `avg_fn` for decay * average + (1 - decay) * new."""
    return partial(_average, _share_for(decay))


def get_ema_multi_avg_fn(decay: float = 0.999) -> MultiAverage:
    """The `multi_avg_fn` for decay * average + (1 - decay) * new."""
    return partial(_average_all, _share_for(decay))


def _share_for(decay: float) -> float:
    if not 0 <= decay <= 1:
        raise ValueError(f"the decay of an average is between 0 and 1, not {decay}.")
    return 1.0 - decay


def _average(share: Any, old: Tensor, new: Tensor, count: Any) -> Tensor:
    """`old`, moved some share of the way to `new`. None is the share of one among count + 1."""
    gap = widened(new) - widened(old)
    return cast(old + (gap / (count + 1) if share is None else gap * share), old.dtype)


def _average_all(
    share: float | None, olds: Sequence[Tensor], news: Sequence[Tensor], count: Any
) -> None:
    assign_all(_averages, olds, [*news, share, count], {})


@Composite
def _averages(*operands: Any) -> tuple[Tensor, ...]:
    *tensors, share, count = operands
    olds, news = tensors[: len(tensors) // 2], tensors[len(tensors) // 2 :]
    return tuple(_average(share, old, new, count) for old, new in zip(olds, news, strict=True))


@no_grad
def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Compute a model's batch-norm statistics afresh, over one pass of the loader's inputs."""
    momenta = {m: m.momentum for m in model.modules() if isinstance(m, BatchNorm)}
    if not momenta:
        return
    try:
        for norm in momenta:
            norm.reset_running_stats()
            norm.momentum = None
        with training(model):
            for batch in loader:
                x = batch[0] if isinstance(batch, list | tuple) else batch
                model(x if device is None else x.to(device))
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum


class SWALR(LRScheduler):
    """Takes the rate to `swa_lr` over `anneal_epochs`, by a "cos" or "linear" curve, to stay."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: PerGroup,
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        self.optimizer = optimizer
        self._require(anneal_strategy in CURVES, "anneal_strategy is 'cos' or 'linear'")
        self._require(anneal_epochs >= 0, f"anneal_epochs is 0 or more, not {anneal_epochs}")
        for group, rate in zip(
            optimizer.param_groups, self._per_group("swa_lr", swa_lr), strict=True
        ):
            group["swa_lr"] = rate
        self.anneal_epochs, self.anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        # From the current rates, since another schedule usually runs before this one starts.
        now, before = self._left(self._step_count - 1), self._left(self._step_count - 2)
        kept = now / before if before else 0
        return [g["swa_lr"] + kept * (g["lr"] - g["swa_lr"]) for g in self.optimizer.param_groups]

    def _left(self, epoch: int) -> float:
        """The share of the way that is still to go."""
        done = min(max(epoch / self.anneal_epochs, 0), 1) if self.anneal_epochs else 1
        return CURVES[self.anneal_strategy](1, 0, done)
