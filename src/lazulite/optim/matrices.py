"""Optimizers that treat a weight as a matrix, rather than as separate numbers."""

from __future__ import annotations

import math
from typing import Any, Unpack

from lazulite.core.record import composite
from lazulite.core.tensors.tensor import Tensor
from lazulite.nn.parameter import pattern_of
from lazulite.ops.limits import finfo
from lazulite.ops.promotion import cast, widened
from lazulite.optim.fused import Fused, Plan
from lazulite.optim.groups import Group
from lazulite.optim.optimizer import Optimizer, Parameters, State
from lazulite.optim.settings import Hints, check_hints

__all__ = ["Adafactor", "Muon"]

# By a matrix's rows and columns, the factor on Muon's rate.
_ADJUSTMENTS = {
    "original": lambda rows, columns: math.sqrt(max(1, rows / columns)),
    "match_rms_adamw": lambda rows, columns: 0.2 * math.sqrt(max(rows, columns)),
    "spectral_unclamped": lambda rows, columns: math.sqrt(rows / columns),
}


class Muon(Fused):
    """Momentum, made nearly orthogonal by `ns_steps` of the Newton-Schulz iteration.

    It is for a network's hidden matrices: give the other parameters to `AdamW`. `adjust_lr_fn`
    scales the rate for a matrix's shape: "original", "match_rms_adamw" or "spectral_unclamped".
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            weight_decay=weight_decay,
            momentum=momentum,
            nesterov=nesterov,
            ns_coefficients=ns_coefficients,
            eps=eps,
            ns_steps=ns_steps,
            adjust_lr_fn=adjust_lr_fn,
        )
        for param in self._parameters():
            if param.ndim != 2:
                raise ValueError(f"Muon: trains matrices only, not shape {pattern_of(param)}.")

    def _check(self, group: Group) -> None:
        super()._check(group)
        if group["adjust_lr_fn"] not in (None, *_ADJUSTMENTS):
            raise ValueError(f"Muon: adjust_lr_fn is one of {', '.join(_ADJUSTMENTS)}, or None.")

    def _plan(self, group: Group, step: int) -> Plan:
        names = ("lr", "weight_decay", "momentum", "eps")
        numbers = (*(group[name] for name in names), *group["ns_coefficients"])
        flags = (group["nesterov"], group["ns_steps"], group["adjust_lr_fn"] or "original")
        return ("momentum_buffer",), tuple(map(float, numbers)), flags

    @staticmethod
    def _rule(param: Tensor, grad: Tensor, state: State, *settings: Any) -> tuple[Tensor, State]:
        lr, decay, momentum, eps, a, b, c, nesterov, steps, adjustment = settings
        velocity = momentum * state["momentum_buffer"] + (1 - momentum) * grad
        x = momentum * velocity + (1 - momentum) * grad if nesterov else velocity
        rows, columns = map(int, x.shape)
        x = x.T if rows > columns else x  # so that the Gram matrix is the smaller one
        x = x / x.norm().clamp(min=eps)
        for _ in range(steps):
            gram = x @ x.T
            x = a * x + (b * gram + c * (gram @ gram)) @ x
        direction = _ADJUSTMENTS[adjustment](rows, columns) * (x.T if rows > columns else x)
        return (1 - lr * decay) * param - lr * direction, {"momentum_buffer": velocity}


class Adafactor(Optimizer):
    """RMSprop in little memory: a matrix keeps only the mean squares of its rows and columns.

    A step is relative to the size of the parameter, or to the second of `eps` if that is larger.
    Its rate is at most 1 / sqrt(step), and its root mean square is clipped to `d`.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        maximize: bool = False,
        **hints: Unpack[Hints],
    ) -> None:
        check_hints(self, hints)
        super().__init__(
            params,
            lr,
            beta2_decay=beta2_decay,
            eps=eps,
            d=d,
            weight_decay=weight_decay,
            maximize=maximize,
        )

    def _check(self, group: Group) -> None:
        super()._check(group)
        if not (group["beta2_decay"] <= 0 and group["d"] >= 1):
            raise ValueError("Adafactor: beta2_decay is at most 0, and d is at least 1.")

    def update(self, param: Tensor, grad: Tensor, state: State) -> tuple[Tensor, State]:
        group, step = self.group, int(state.get("step", 0)) + 1
        tiny, least = group["eps"]
        numbers = (
            min(group["lr"], step**-0.5) * (-1 if group["maximize"] else 1),
            1 - group["lr"] * group["weight_decay"],
            step ** group["beta2_decay"],
            finfo(param.dtype).eps if tiny is None else tiny,
            least,
            group["d"],
        )
        keys = ("row_var", "col_var") if param.ndim > 1 else ("variance",)
        olds = (state.get(key, 0.0) for key in keys)
        param, *squares = _adafactor(param, grad, *map(float, numbers), *olds)
        return param, {"step": step, **dict(zip(keys, squares, strict=True))}


@composite
def _adafactor(weight: Tensor, grad: Tensor, *settings: Any) -> tuple[Tensor, ...]:
    rate, kept, share, tiny, least, most, *olds = settings
    param, grad = widened(weight), widened(grad)
    square = grad * grad
    news = [square.mean(-1, True), square.mean(-2, True)] if grad.ndim > 1 else [square]
    squares = [old + share * (new - old) for old, new in zip(olds, news, strict=True)]
    square = squares[0]
    if grad.ndim > 1:
        square = square / square.mean(-2, True).clamp(min=tiny) * squares[1]
    direction = grad * square.clamp(min=tiny * tiny).rsqrt()
    size = _root_mean_square(param).clamp(min=least)
    clipping = (_root_mean_square(direction) / most).clamp(min=1)
    return cast(kept * param - rate * size / clipping * direction, weight.dtype), *squares


def _root_mean_square(x: Tensor) -> Tensor:
    return (x * x).mean().sqrt()
