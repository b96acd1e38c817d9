"""Adam, and its form with decoupled weight decay."""

from __future__ import annotations

import math
from typing import Any

from lazulite.core.tensors.tensor import Tensor
from lazulite.optim.fused import Fused, Plan, optional
from lazulite.optim.groups import Group
from lazulite.optim.optimizer import Parameters, State
from lazulite.optim.sgd import downhill

__all__ = ["Adam", "AdamW"]

_MOMENTS = ("exp_avg", "exp_avg_sq")


class Adam(Fused):
    """Steps scaled by running moments of the gradient: `optim.Adam(model, lr=1e-3)`.

        mean = beta1 * mean + (1 - beta1) * grad
        square = beta2 * square + (1 - beta2) * grad²
        param -= lr * mean / (1 - beta1^step) / (sqrt(square / (1 - beta2^step)) + eps)

    `amsgrad` divides by the largest `square` so far. `foreach` and `fused` are hints that change
    nothing: every step is fused.
    """

    _counts_steps = True

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            maximize=maximize,
            decoupled_weight_decay=decoupled_weight_decay,
        )

    def _check(self, group: Group) -> None:
        super()._check(group)
        betas = group["betas"]
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(
                f"{type(self).__name__}: betas are two numbers in [0, 1), not {betas}."
            )

    def _plan(self, group: Group, step: int) -> Plan:
        lr, (beta1, beta2) = float(group["lr"]), map(float, group["betas"])
        # Both bias corrections fold into two numbers, which every element shares.
        root = math.sqrt(1 - beta2**step)
        rate, eps = lr * root / (1 - beta1**step), group["eps"] * root
        decay, kept = optional(group["weight_decay"]), None
        if decay is not None and group["decoupled_weight_decay"]:
            kept, decay = 1 - lr * decay, None
        return (
            (*_MOMENTS, "max_exp_avg_sq") if group["amsgrad"] else _MOMENTS,
            (rate, eps, beta1, beta2, decay, kept),
            (group["maximize"],),
        )

    @staticmethod
    def _rule(param: Tensor, grad: Tensor, state: State, *settings: Any) -> tuple[Tensor, State]:
        rate, eps, beta1, beta2, decay, kept, maximize = settings
        grad = downhill(param, grad, decay, maximize)
        if kept is not None:
            param = kept * param
        mean = beta1 * state["exp_avg"] + (1 - beta1) * grad
        square = beta2 * state["exp_avg_sq"] + (1 - beta2) * grad * grad
        new = {"exp_avg": mean, "exp_avg_sq": square}
        if "max_exp_avg_sq" in state:
            square = new["max_exp_avg_sq"] = square.maximum(state["max_exp_avg_sq"])
        return param - rate * mean / (square.sqrt() + eps), new


class AdamW(Adam):
    """Adam, with weight decay that shrinks the parameters rather than adds to the gradient."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, decoupled_weight_decay=True, **options
        )
