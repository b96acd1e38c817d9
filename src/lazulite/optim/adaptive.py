"""Optimizers that scale each element's step by its past gradients, with no momentum by default."""

from __future__ import annotations

from typing import Any, Unpack

from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.elementwise import where
from lazulite.optim.fused import Fused, Plan, optional
from lazulite.optim.groups import Group
from lazulite.optim.optimizer import Parameters, State
from lazulite.optim.settings import Hints, check_hints
from lazulite.optim.sgd import downhill

__all__ = ["Adadelta", "Adagrad", "RMSprop", "Rprop"]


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
        **hints: Unpack[Hints],
    ) -> None:
        check_hints(self, hints)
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
        **hints: bool | None,
    ) -> None:
        check_hints(self, hints)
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


class Adadelta(Fused):
    """Steps whose size follows that of earlier steps: `optim.Adadelta(model)`.

    square = rho * square + (1 - rho) * grad²
    delta = sqrt(moved + eps) / sqrt(square + eps) * grad
    moved = rho * moved + (1 - rho) * delta²
    param -= lr * delta
    """

    _counts_steps = True

    def __init__(
        self,
        params: Parameters,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        **hints: Unpack[Hints],
    ) -> None:
        check_hints(self, hints)
        super().__init__(params, lr, rho=rho, eps=eps, weight_decay=weight_decay, maximize=maximize)

    def _check(self, group: Group) -> None:
        super()._check(group)
        if not 0 <= group["rho"] <= 1:
            raise ValueError(f"Adadelta: rho is between 0 and 1, not {group['rho']}.")

    def _plan(self, group: Group, step: int) -> Plan:
        numbers = (
            *(float(group[name]) for name in ("lr", "rho", "eps")),
            optional(group["weight_decay"]),
        )
        return ("square_avg", "acc_delta"), numbers, (group["maximize"],)

    @staticmethod
    def _rule(param: Tensor, grad: Tensor, state: State, *settings: Any) -> tuple[Tensor, State]:
        lr, rho, eps, decay, maximize = settings
        grad = downhill(param, grad, decay, maximize)
        square = rho * state["square_avg"] + (1 - rho) * grad * grad
        delta = (state["acc_delta"] + eps).sqrt() / (square + eps).sqrt() * grad
        moved = rho * state["acc_delta"] + (1 - rho) * delta * delta
        return param - lr * delta, {"square_avg": square, "acc_delta": moved}


class Rprop(Fused):
    """Steps by the gradient's sign alone, for training on the whole data set at once.

    Each element has its own step size, which starts at `lr` and stays within `step_sizes`. It is
    multiplied by the second of `etas` while the sign holds, and by the first when it turns.
    """

    _counts_steps = True

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        maximize: bool = False,
        **hints: Unpack[Hints],
    ) -> None:
        check_hints(self, hints)
        super().__init__(params, lr, etas=etas, step_sizes=step_sizes, maximize=maximize)

    def _check(self, group: Group) -> None:
        super()._check(group)
        if not 0 < group["etas"][0] < 1 < group["etas"][1]:
            raise ValueError(f"Rprop: etas are one in (0, 1) and one above 1, not {group['etas']}.")

    def _plan(self, group: Group, step: int) -> Plan:
        numbers = (group["lr"] if step == 1 else 0, *group["etas"], *group["step_sizes"])
        return ("prev", "step_size"), tuple(map(float, numbers)), (group["maximize"],)

    @staticmethod
    def _rule(param: Tensor, grad: Tensor, state: State, *settings: Any) -> tuple[Tensor, State]:
        start, shrink, grow, least, most, maximize = settings
        grad = downhill(param, grad, None, maximize)
        trend, size = grad * state["prev"], state["step_size"] + start
        size = where(trend > 0, size * grow, where(trend < 0, size * shrink, size)).clamp(
            least, most
        )
        grad = where(trend < 0, 0, grad)
        return param - size * grad.sign(), {"prev": grad, "step_size": size}
