"""L-BFGS. It branches on every dot product, so its history is kept on the host, in NumPy."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lazulite.core import forking
from lazulite.core.recording.grad_mode import enable_grad, no_grad
from lazulite.core.tensors.tensor import Tensor
from lazulite.ops.creation import tensor
from lazulite.ops.promotion import widened
from lazulite.optim.groups import Group
from lazulite.optim.line_search import Point, strong_wolfe
from lazulite.optim.optimizer import Optimizer, Parameters, State

__all__ = ["LBFGS"]

Vector = NDArray[Any]

_LEAST_CURVATURE = 1e-10  # a step with less would make the estimated Hessian ill-conditioned


class LBFGS(Optimizer):
    """A quasi-Newton method, for small problems whose loss is the same at each evaluation.

        def closure():
            opt.zero_grad()
            loss = F.mse_loss(model(x), y)
            loss.backward()
            return loss

        opt = optim.LBFGS(model, line_search_fn="strong_wolfe")
        opt.step(closure)

    A step takes up to `max_iter` iterations and about `max_eval` evaluations. It ends early once
    the gradient is within `tolerance_grad` of zero, or the change within `tolerance_change`. The
    history takes `2 * history_size` copies of the parameters, in the host's memory.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr,
            max_iter=max_iter,
            max_eval=max_iter * 5 // 4 if max_eval is None else max_eval,
            tolerance_grad=tolerance_grad,
            tolerance_change=tolerance_change,
            history_size=history_size,
            line_search_fn=line_search_fn,
            maximize=maximize,
        )

    def add_param_group(self, param_group: Group) -> None:
        if self.param_groups:
            raise ValueError("LBFGS: all parameters share their settings, so there is one group.")
        super().add_param_group(param_group)

    def _check(self, group: Group) -> None:
        super()._check(group)
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise ValueError("LBFGS: line_search_fn is 'strong_wolfe' or None.")

    def update(self, param: Tensor, grad: Tensor, state: State) -> tuple[Tensor, State]:
        raise TypeError("LBFGS: updates all parameters together, in `step(closure)`.")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Minimize the loss that `closure` computes, and return its value before the step.

        If the closure raises, the parameters and the state are as they were.
        """
        if closure is None:
            raise TypeError(
                "LBFGS.step: needs a closure that calls backward() and returns the loss."
            )
        first = enable_grad(closure)()  # which may give the parameters their shapes
        params = self._parameters()
        problem = _Problem(params, enable_grad(closure), -1 if self.group["maximize"] else 1)
        start = problem.position
        try:
            state = _minimize(problem, first, self.group, _on_host(self.state.get(params[0], {})))
        except BaseException:
            problem.move_to(start)
            raise
        self.state[params[0]] = state
        return first


class _Problem:
    """The parameters as one vector, and the loss as a function of it."""

    def __init__(self, params: list[Tensor], closure: Callable[[], Any], sign: int) -> None:
        self.params, self.closure, self.sign = params, closure, sign
        self.position = _joined(params)
        self.evaluations = 1

    def move_to(self, position: Vector) -> None:
        self.position = position
        parts = np.split(
            position, np.cumsum([param.numel() for param in self.params[:-1]], dtype=int)
        )
        with no_grad():
            for param, part in zip(self.params, parts, strict=True):
                param.copy_(tensor(part.reshape(param.shape), param.dtype, param.device))

    def measured(self, loss: Any) -> tuple[float, Vector]:
        """The loss that the closure has just returned, and its gradient."""
        grads = [x.new_zeros(x.shape) if x.grad is None else x.grad for x in self.params]
        return self.sign * float(loss), self.sign * _joined(grads)

    def at(self, origin: Vector, direction: Vector, step: float) -> Point:
        self.move_to(origin + step * direction)
        self.evaluations += 1
        loss, gradient = self.measured(self.closure())
        return Point(step, loss, _dot(gradient, direction), gradient)


def _minimize(problem: _Problem, first_loss: Any, group: Group, state: State) -> State:
    """Iterate, and return the new state, which has PyTorch's keys."""
    loss, gradient = problem.measured(first_loss)
    tolerance = group["tolerance_change"]
    for iteration in range(1, group["max_iter"] + 1):
        if _largest(gradient) <= group["tolerance_grad"]:
            break
        step = float(group["lr"])
        if state["n_iter"]:
            _remember(state, gradient - state["prev_flat_grad"], group["history_size"])
        else:
            step *= min(1.0, 1 / float(np.abs(gradient).sum()))
        direction = _direction(state, gradient)
        state |= {"n_iter": state["n_iter"] + 1, "d": direction, "t": step}
        state |= {"prev_flat_grad": gradient, "prev_loss": loss}
        origin, start = problem.position, Point(0.0, loss, _dot(gradient, direction), gradient)
        if start.slope > -tolerance:
            break

        evaluate = functools.partial(problem.at, origin, direction)
        if group["line_search_fn"]:
            tries = group["max_eval"] - problem.evaluations
            point = strong_wolfe(evaluate, start, step, tries, 1e-9 / _largest(direction))
            problem.move_to(origin + point.step * direction)
        elif iteration < group["max_iter"]:
            point = evaluate(step)
        else:  # the next call begins with an evaluation anyway
            problem.move_to(origin + step * direction)
            break
        state["t"], loss, gradient = point.step, point.loss, point.gradient
        settled = _largest(direction) * abs(point.step) <= tolerance
        if (
            settled
            or abs(loss - start.loss) < tolerance
            or problem.evaluations >= group["max_eval"]
        ):
            break
    return state | {"func_evals": state["func_evals"] + problem.evaluations}


def _remember(state: State, change: Vector, size: int) -> None:
    """Add the last step, and the change of the gradient over it, to the history."""
    move = state["t"] * state["d"]
    curvature = _dot(change, move)
    if curvature > _LEAST_CURVATURE:
        for key, new in (("old_dirs", change), ("old_stps", move), ("ro", 1 / curvature)):
            state[key] = [*state[key], new][-size:]
        state["H_diag"] = curvature / _dot(change, change)


def _direction(state: State, gradient: Vector) -> Vector:
    """The estimated inverse Hessian times -gradient, by the two-loop recursion."""
    history = list(zip(state["old_stps"], state["old_dirs"], state["ro"], strict=True))
    direction, alphas = -gradient, []
    for move, change, rho in reversed(history):
        alphas.append(rho * _dot(move, direction))
        direction -= alphas[-1] * change
    direction *= state["H_diag"]
    for move, change, rho in history:
        direction += (alphas.pop() - rho * _dot(change, direction)) * move
    return direction


def _on_host(state: State) -> State:
    """A copy of the state, with arrays and numbers for the tensors that loading leaves there."""

    def converted(x: Any) -> Any:
        if isinstance(x, list):
            return list(map(converted, x))
        return (_joined([x]) if x.ndim else x.item()) if isinstance(x, Tensor) else x

    empty = {"func_evals": 0, "n_iter": 0, "old_dirs": [], "old_stps": [], "ro": [], "H_diag": 1}
    return empty | {key: converted(x) for key, x in state.items() if x is not None}


def _joined(tensors: list[Tensor]) -> Vector:
    with no_grad():
        return np.concatenate([widened(x).numpy().ravel() for x in tensors])


def _dot(a: Vector, b: Vector) -> float:
    with forking.multiplying:
        return float(a @ b)


def _largest(x: Vector) -> float:
    return float(np.abs(x).max(initial=0))
