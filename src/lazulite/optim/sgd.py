"""Stochastic gradient descent."""

from __future__ import annotations

from typing import Any

from lazulite.core.tensors.tensor import Tensor
from lazulite.optim.fused import Fused, Plan, optional
from lazulite.optim.groups import Group
from lazulite.optim.optimizer import Parameters, State

__all__ = ["SGD"]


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
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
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


def downhill(param: Tensor, grad: Tensor, decay: Any, maximize: bool) -> Tensor:
    """The gradient of what is to be minimized, with that of the weight decay."""
    grad = -grad if maximize else grad
    return grad if decay is None else grad + decay * param
