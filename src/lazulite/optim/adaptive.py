"""RMSprop and Adagrad, which divide each step by the root of past squared gradients."""

from __future__ import annotations

from typing import Any

from lazulite.core.tensors.tensor import Tensor
from lazulite.optim.fused import Fused, Plan, optional
from lazulite.optim.groups import Group
from lazulite.optim.optimizer import Parameters, State
from lazulite.optim.sgd import downhill

__all__ = ["Adagrad", "RMSprop"]


class RMSprop(Fused):
    """Steps scaled by a running mean of the squared gradient: `optim.RMSprop(model, lr=0.01)`.

        square = alpha * square + (1 - alpha) * grad²
        velocity = momentum * velocity + grad / (sqrt(square) + eps)
        param -= lr * velocity

    `centered` divides by the gradient's running deviation instead. `foreach` changes nothing.
    """

    _counts_steps = True

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
            maximize=maximize,
        )

    def _check(self, group: Group) -> None:
        super()._check(group)
        if not 0 <= group["alpha"] <= 1:
            raise ValueError(f"RMSprop: alpha is between 0 and 1, not {group['alpha']}.")

    def _plan(self, group: Group, step: int) -> Plan:
        momentum, decay = optional(group["momentum"]), optional(group["weight_decay"])
        kept = {"square_avg": True, "momentum_buffer": momentum, "grad_avg": group["centered"]}
        return (
            tuple(key for key, used in kept.items() if used),
            (float(group["lr"]), float(group["alpha"]), float(group["eps"]), momentum, decay),
            (group["maximize"],),
        )

    @staticmethod
    def _rule(param: Tensor, grad: Tensor, state: State, *settings: Any) -> tuple[Tensor, State]:
        lr, alpha, eps, momentum, decay, maximize = settings
        grad = downhill(param, grad, decay, maximize)
        square = alpha * state["square_avg"] + (1 - alpha) * grad * grad
        new = {"square_avg": square}
        if "grad_avg" in state:
            mean = new["grad_avg"] = alpha * state["grad_avg"] + (1 - alpha) * grad
            square = (square - mean * mean).clamp(min=0)  # rounding can take it below zero
        direction = grad / (square.sqrt() + eps)
        if momentum is not None:
            direction = new["momentum_buffer"] = momentum * state["momentum_buffer"] + direction
        return param - lr * direction, new


class Adagrad(Fused):
    """Steps scaled by the sum of all squared gradients so far: `optim.Adagrad(model, lr=0.01)`.

        sum += grad²   # from initial_accumulator_value
        param -= lr / (1 + (step - 1) * lr_decay) * grad / (sqrt(sum) + eps)

    `foreach` and `fused` are hints that change nothing: every step is fused.
    """

    _counts_steps = True

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            lr_decay=lr_decay,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            eps=eps,
            maximize=maximize,
        )

    def _check(self, group: Group) -> None:
        super()._check(group)
        for name in ("lr_decay", "initial_accumulator_value"):
            if not group[name] >= 0:
                raise ValueError(f"Adagrad: {name} is 0 or more, not {group[name]}.")

    def _plan(self, group: Group, step: int) -> Plan:
        rate = float(group["lr"]) / (1 + (step - 1) * group["lr_decay"])
        start = float(group["initial_accumulator_value"]) if step == 1 else 0.0
        numbers = (float(rate), start, float(group["eps"]), optional(group["weight_decay"]))
        return ("sum",), numbers, (group["maximize"],)

    @staticmethod
    def _rule(param: Tensor, grad: Tensor, state: State, *settings: Any) -> tuple[Tensor, State]:
        rate, start, eps, decay, maximize = settings
        grad = downhill(param, grad, decay, maximize)
        total = state["sum"] + start + grad * grad
        return param - rate * grad / (total.sqrt() + eps), {"sum": total}
