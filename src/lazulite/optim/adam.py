"""Adam and its variants."""

from __future__ import annotations

import math
from typing import Any, Unpack

from lazulite.core.tensors.tensor import Tensor
from lazulite.optim.fused import Fused, Plan, optional
from lazulite.optim.groups import Group
from lazulite.optim.optimizer import Parameters, State
from lazulite.optim.settings import Hints, check_hints
from lazulite.optim.sgd import downhill

__all__ = ["Adam", "AdamW", "Adamax", "NAdam", "RAdam", "SparseAdam"]

_MOMENTS = ("exp_avg", "exp_avg_sq")


class _WithBetas(Fused):
    _counts_steps = True

    def _check(self, group: Group) -> None:
        super()._check(group)
        betas = group["betas"]
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(
                f"{type(self).__name__}: betas are two numbers in [0, 1), not {betas}."
            )


class Adam(_WithBetas):
    """Steps scaled by running moments of the gradient: `optim.Adam(model, lr=1e-3)`.

        mean = beta1 * mean + (1 - beta1) * grad
        square = beta2 * square + (1 - beta2) * grad²
        param -= lr * mean / (1 - beta1^step) / (sqrt(square / (1 - beta2^step)) + eps)

    `amsgrad` divides by the largest `square` so far. `foreach` and `fused` are hints that change
    nothing: every step is fused.
    """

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
        **hints: Unpack[Hints],
    ) -> None:
        check_hints(self, hints)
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

    def _plan(self, group: Group, step: int) -> Plan:
        lr, (beta1, beta2) = float(group["lr"]), map(float, group["betas"])
        # Both bias corrections fold into two numbers, which every element shares.
        root = math.sqrt(1 - beta2**step)
        rate, eps = lr * root / (1 - beta1**step), group["eps"] * root
        return (
            (*_MOMENTS, "max_exp_avg_sq") if group["amsgrad"] else _MOMENTS,
            (rate, eps, beta1, beta2, *_decay(group)),
            (group["maximize"],),
        )

    @staticmethod
    def _rule(param: Tensor, grad: Tensor, state: State, *settings: Any) -> tuple[Tensor, State]:
        rate, eps, *shared = settings
        param, _, new = _moments(param, grad, state, *shared)
        mean, square = new.values()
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


class NAdam(_WithBetas):
    """Adam with Nesterov's momentum, which rises towards beta1 at the pace `momentum_decay`."""

    _scalar_state = ("mu_product",)

    def __init__(
        self,
        params: Parameters,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
        **hints: Unpack[Hints],
    ) -> None:
        check_hints(self, hints)
        super().__init__(
            params,
            lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            momentum_decay=momentum_decay,
            decoupled_weight_decay=decoupled_weight_decay,
            maximize=maximize,
        )

    def _plan(self, group: Group, step: int) -> Plan:
        (beta1, beta2), pace = map(float, group["betas"]), float(group["momentum_decay"])
        mu, mu_next = (beta1 * (1 - 0.5 * 0.96 ** (t * pace)) for t in (step, step + 1))
        root = math.sqrt(1 - beta2**step)
        own = (float(group["lr"]) * root, group["eps"] * root, mu, mu_next, float(step == 1))
        return (*_MOMENTS, "mu_product"), (*own, beta1, beta2, *_decay(group)), (group["maximize"],)

    @staticmethod
    def _rule(param: Tensor, grad: Tensor, state: State, *settings: Any) -> tuple[Tensor, State]:
        rate, eps, mu, mu_next, start, *shared = settings
        param, grad, new = _moments(param, grad, state, *shared)
        mean, square = new.values()
        product = new["mu_product"] = (state["mu_product"] + start) * mu
        ahead = grad * ((1 - mu) / (1 - product)) + mean * (mu_next / (1 - product * mu_next))
        return param - rate * ahead / (square.sqrt() + eps), new


class RAdam(_WithBetas):
    """Adam that needs no warm-up: it is plain momentum until the variance can be estimated."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
        **hints: Unpack[Hints],
    ) -> None:
        check_hints(self, hints)
        super().__init__(
            params,
            lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            decoupled_weight_decay=decoupled_weight_decay,
            maximize=maximize,
        )

    def _plan(self, group: Group, step: int) -> Plan:
        beta1, beta2 = map(float, group["betas"])
        rate, eps = float(group["lr"]) / (1 - beta1**step), None
        longest = 2 / (1 - beta2) - 1  # how many gradients the mean square is worth, in the limit
        length = longest - 2 * step * beta2**step / (1 - beta2**step)
        if length > 5:
            now, limit = ((n - 4) * (n - 2) / n for n in (length, longest))
            rate, eps = rate * math.sqrt(now / limit * (1 - beta2**step)), float(group["eps"])
        return _MOMENTS, (rate, eps, beta1, beta2, *_decay(group)), (group["maximize"],)

    @staticmethod
    def _rule(param: Tensor, grad: Tensor, state: State, *settings: Any) -> tuple[Tensor, State]:
        rate, eps, *shared = settings
        param, _, new = _moments(param, grad, state, *shared)
        mean, square = new.values()
        return param - rate * (mean if eps is None else mean / (square.sqrt() + eps)), new


class Adamax(_WithBetas):
    """Adam that divides by a decaying maximum of the gradient's size: max(beta2 * old, |grad|)."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        **hints: Unpack[Hints],
    ) -> None:
        check_hints(self, hints)
        super().__init__(
            params, lr, betas=betas, eps=eps, weight_decay=weight_decay, maximize=maximize
        )

    def _plan(self, group: Group, step: int) -> Plan:
        beta1, beta2 = map(float, group["betas"])
        rate, decay = float(group["lr"]) / (1 - beta1**step), optional(group["weight_decay"])
        numbers = (rate, float(group["eps"]), beta1, beta2, decay)
        return ("exp_avg", "exp_inf"), numbers, (group["maximize"],)

    @staticmethod
    def _rule(param: Tensor, grad: Tensor, state: State, *settings: Any) -> tuple[Tensor, State]:
        rate, eps, beta1, beta2, decay, maximize = settings
        grad = downhill(param, grad, decay, maximize)
        mean = beta1 * state["exp_avg"] + (1 - beta1) * grad
        largest = (beta2 * state["exp_inf"]).maximum(grad.abs() + eps)
        return param - rate * mean / largest, {"exp_avg": mean, "exp_inf": largest}


class SparseAdam(_WithBetas):
    """Adam for embeddings: a row whose gradient is all zeros keeps its values and its moments."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr, betas=betas, eps=eps, maximize=maximize)

    def _plan(self, group: Group, step: int) -> Plan:
        beta1, beta2 = map(float, group["betas"])
        rate = float(group["lr"]) * math.sqrt(1 - beta2**step) / (1 - beta1**step)
        return _MOMENTS, (rate, float(group["eps"]), beta1, beta2, None, None), (group["maximize"],)

    @staticmethod
    def _rule(param: Tensor, grad: Tensor, state: State, *settings: Any) -> tuple[Tensor, State]:
        used = (grad != 0).any(tuple(range(1, grad.ndim)), True) if grad.ndim > 1 else grad != 0
        new, moments = Adam._rule(param, grad, state, *settings)
        return new.where(used, param), {
            key: x.where(used, state[key]) for key, x in moments.items()
        }


def _decay(group: Group) -> tuple[float | None, float | None]:
    """The weight decay to add to the gradient, or else the share of each weight to keep."""
    decay = optional(group["weight_decay"])
    if decay is not None and group["decoupled_weight_decay"]:
        return None, 1 - float(group["lr"]) * decay
    return decay, None


def _moments(
    param: Tensor, grad: Tensor, state: State, *settings: Any
) -> tuple[Tensor, Tensor, State]:
    """The parameter and its gradient after weight decay, and the new mean and mean square."""
    beta1, beta2, decay, kept, maximize = settings
    grad = downhill(param, grad, decay, maximize)
    mean = beta1 * state["exp_avg"] + (1 - beta1) * grad
    square = beta2 * state["exp_avg_sq"] + (1 - beta2) * grad * grad
    return param if kept is None else kept * param, grad, {"exp_avg": mean, "exp_avg_sq": square}
