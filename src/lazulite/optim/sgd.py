"""Stochastic gradient descent."""

from __future__ import annotations

from typing import Any, Unpack

from lazulite.core.tensors.tensor import Tensor
from lazulite.optim.fused import Fused, Plan, optional
from lazulite.optim.groups import Group
from lazulite.optim.optimizer import Parameters, State
from lazulite.optim.settings import Hints, check_hints

__all__ = ["ASGD", "SGD"]


class SGD(Fused):
    """Gradient descent, with momentum if asked: `optim.SGD(model, lr=0.1, momentum=0.9)`.

        grad += weight_decay * param
        velocity = momentum * velocity + (1 - dampening) * grad   # just grad, on the first step
        param -= lr * (grad + momentum * velocity if nesterov else velocity)

    `foreach` and `fused` are hints that change nothing: every step is fused.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        **hints: Unpack[Hints],
    ) -> None:
        check_hints(self, hints)
        super().__init__(
            params,
            lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
        )

    def _check(self, group: Group) -> None:
        super()._check(group)
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ValueError("SGD: nesterov needs a momentum, and no dampening.")

    def _due(self, params: list[Tensor], turn: int) -> list[Tensor]:
        """As in PyTorch, each turn of a parameter's first step starts its velocity anew."""
        due, starting = super()._due(params, turn), vars(self).setdefault("_starting", {})
        for param in due:
            if not turn:
                starting[param] = not self.state.get(param)
            elif starting[param]:
                self.state.pop(param, None)
        return due

    def _plan(self, group: Group, step: int) -> Plan:
        momentum, dampening = optional(group["momentum"]), group["dampening"]
        share = None if not dampening else 1.0 - dampening if step > 1 else 1.0
        return (
            ("momentum_buffer",) if momentum else (),
            (float(group["lr"]), momentum, share, optional(group["weight_decay"])),
            (group["nesterov"], group["maximize"]),
        )

    @staticmethod
    def _rule(param: Tensor, grad: Tensor, state: State, *settings: Any) -> tuple[Tensor, State]:
        lr, momentum, share, decay, nesterov, maximize = settings
        grad = downhill(param, grad, decay, maximize)
        if momentum is None:
            return param - lr * grad, state
        velocity = momentum * state["momentum_buffer"] + (grad if share is None else share * grad)
        direction = grad + momentum * velocity if nesterov else velocity
        return param - lr * direction, {"momentum_buffer": velocity}


class ASGD(Fused):
    """Gradient descent with a falling rate, which also averages the parameters after step `t0`.

        param = (1 - lambd * eta) * param - eta * grad
        eta = lr / (1 + lambd * lr * step) ** alpha   # for the next step

    The average is `opt.state[param]["ax"]`.
    """

    _counts_steps = True
    _scalar_state = ("eta", "mu")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        **hints: Unpack[Hints],
    ) -> None:
        check_hints(self, hints)
        super().__init__(
            params,
            lr,
            lambd=lambd,
            alpha=alpha,
            t0=t0,
            weight_decay=weight_decay,
            maximize=maximize,
        )

    def _plan(self, group: Group, step: int) -> Plan:
        lr, lambd = float(group["lr"]), float(group["lambd"])
        following = lr / (1 + lambd * lr * step) ** group["alpha"], 1 / max(1, step - group["t0"])
        numbers = (
            lr,
            lambd,
            float(step == 1),
            *map(float, following),
            optional(group["weight_decay"]),
        )
        return ("eta", "mu", "ax"), numbers, (group["maximize"],)

    @staticmethod
    def _rule(param: Tensor, grad: Tensor, state: State, *settings: Any) -> tuple[Tensor, State]:
        lr, lambd, first, next_eta, next_mu, decay, maximize = settings
        eta, mu = state["eta"] + first * lr, state["mu"] + first
        param = (1 - lambd * eta) * param - eta * downhill(param, grad, decay, maximize)
        average = (1 - mu) * state["ax"] + mu * param
        return param, {"eta": next_eta.to(eta.dtype), "mu": next_mu.to(mu.dtype), "ax": average}


def downhill(param: Tensor, grad: Tensor, decay: Any, maximize: bool) -> Tensor:
    """The gradient of what is to be minimized, with that of the weight decay."""
    grad = -grad if maximize else grad
    return grad if decay is None else grad + decay * param
