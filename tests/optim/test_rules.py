"""Each optimizer's steps, against its formula in NumPy."""

import numpy as np
import pytest

import lazulite as lz
from lazulite import optim
from support import assert_same


def sgd(p, g, state, t, lr, momentum=0, dampening=0, weight_decay=0, nesterov=False):
    g = g + weight_decay * p
    state["v"] = g if t == 1 else momentum * state["v"] + (1 - dampening) * g
    return p - lr * (g + momentum * state["v"] if nesterov else state["v"])


def adam(p, g, state, t, lr, betas=(0.9, 0.999), eps=1e-8, weight_decay=0, amsgrad=False):
    g = g + weight_decay * p
    state["m"] = betas[0] * state.get("m", 0) + (1 - betas[0]) * g
    state["v"] = betas[1] * state.get("v", 0) + (1 - betas[1]) * g * g
    state["top"] = np.maximum(state.get("top", 0), state["v"])
    square = state["top" if amsgrad else "v"] / (1 - betas[1] ** t)
    return p - lr * state["m"] / (1 - betas[0] ** t) / (np.sqrt(square) + eps)


def adamw(p, g, state, t, lr, weight_decay=0.01):
    return adam(p * (1 - lr * weight_decay), g, state, t, lr)


def rmsprop(p, g, state, t, lr, alpha=0.99, eps=1e-8, weight_decay=0, momentum=0, centered=False):
    g = g + weight_decay * p
    state["m"] = alpha * state.get("m", 0) + (1 - alpha) * g
    state["s"] = alpha * state.get("s", 0) + (1 - alpha) * g * g
    deviation = np.sqrt(state["s"] - centered * state["m"] ** 2)
    state["v"] = momentum * state.get("v", 0) + g / (deviation + eps)
    return p - lr * state["v"]


def adagrad(p, g, state, t, lr, lr_decay=0, weight_decay=0, initial_accumulator_value=0):
    g = g + weight_decay * p
    state["s"] = state.get("s", initial_accumulator_value) + g * g
    return p - lr / (1 + (t - 1) * lr_decay) * g / (np.sqrt(state["s"]) + 1e-10)


def adadelta(p, g, state, t, lr, rho=0.9):
    state["s"] = rho * state.get("s", 0) + (1 - rho) * g * g
    delta = np.sqrt((state.get("d", 0) + 1e-6) / (state["s"] + 1e-6)) * g
    state["d"] = rho * state.get("d", 0) + (1 - rho) * delta**2
    return p - lr * delta


def adamax(p, g, state, t, lr):
    state["m"] = 0.9 * state.get("m", 0) + 0.1 * g
    state["u"] = np.maximum(0.999 * state.get("u", 0), abs(g) + 1e-8)
    return p - lr / (1 - 0.9**t) * state["m"] / state["u"]


def nadam(p, g, state, t, lr):
    adam(p, g, state, t, lr)
    mu = 0.9 * (1 - 0.5 * 0.96 ** (0.004 * np.arange(1, t + 2)))
    mean = mu[-1] * state["m"] / (1 - mu.prod()) + (1 - mu[-2]) * g / (1 - mu[:-1].prod())
    return p - lr * mean / (np.sqrt(state["v"] / (1 - 0.999**t)) + 1e-8)


def radam(p, g, state, t, lr):
    adam(p, g, state, t, lr)
    rho = 1999 - 2 * t * 0.999**t / (1 - 0.999**t)
    if rho > 5:
        lr *= np.sqrt((rho - 4) * (rho - 2) * 1999 / (1995 * 1997 * rho) * (1 - 0.999**t))
    return p - lr * state["m"] / (1 - 0.9**t) / (np.sqrt(state["v"]) + 1e-8 if rho > 5 else 1)


def rprop(p, g, state, t, lr):
    trend = np.sign(g * state.get("g", 0))
    state["size"] = state.get("size", lr) * np.choose(trend.astype(int) + 1, [0.5, 1, 1.2])
    state["g"] = g * (trend >= 0)
    return p - state["size"] * np.sign(state["g"])


def asgd(p, g, state, t, lr, lambd):
    eta, state["eta"] = state.get("eta", lr), lr / (1 + lambd * lr * t) ** 0.75
    return p * (1 - lambd * eta) - eta * g


def adafactor(p, g, state, t, lr):
    state["v"] = v = state.get("v", 0) + t**-0.8 * (g * g - state.get("v", 0))
    u = g / np.sqrt(np.outer(v.mean(1), v.mean(0)) / v.mean() if v.ndim else v)
    size, length = (np.sqrt(np.mean(x * x)) for x in (p, u))
    return p - min(lr, t**-0.5) * max(size, 1e-3) * u / max(1, length)


class InPlace(optim.Optimizer):
    """As one is written for PyTorch."""

    def __init__(self, params, lr, momentum):
        self.lr = "anything"
        super().__init__(params, defaults={"lr": lr, "momentum": momentum, "eps": (1, 2)})

    @lz.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                if p.grad is not None:
                    velocity = self.state[p].setdefault("velocity", lz.zeros_like(p))
                    p.data.add_(velocity.mul_(group["momentum"]).add_(p.grad), alpha=-group["lr"])


def ascending(rule):
    return lambda p, g, *args, maximize: rule(p, -g, *args)


class Momentum(optim.Optimizer):
    def update(self, param, grad, state):
        velocity = grad + self.group["momentum"] * state.get("velocity", 0.0)
        return param - self.lr * velocity, {"velocity": velocity}


class WrappedAdam(optim.Adam):
    def update(self, param, grad, state):
        return super().update(param, grad, state)


@pytest.mark.parametrize(
    ("kind", "rule", "settings"),
    [
        (optim.SGD, sgd, {}),
        (optim.SGD, sgd, {"momentum": 0.9}),
        (optim.SGD, sgd, {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
        (optim.SGD, sgd, {"momentum": 0.9, "nesterov": True}),
        (optim.SGD, ascending(sgd), {"maximize": True}),
        (optim.Adam, adam, {}),
        (optim.Adam, adam, {"betas": (0.5, 0.6), "eps": 0.1, "weight_decay": 0.1, "amsgrad": True}),
        (optim.Adam, ascending(adam), {"maximize": True}),
        (optim.AdamW, adamw, {}),
        (optim.RMSprop, rmsprop, {}),
        (optim.RMSprop, rmsprop, {"alpha": 0.7, "momentum": 0.5, "centered": True, "eps": 0.1}),
        (optim.Adagrad, ascending(adagrad), {"maximize": True}),
        (optim.Adagrad, adagrad, {"lr_decay": 0.1, "initial_accumulator_value": 2}),
        (Momentum, sgd, {"momentum": 0.9}),
        (optim.Adadelta, adadelta, {"rho": 0.7}),
        (optim.Adamax, adamax, {}),
        (optim.NAdam, nadam, {}),
        (optim.RAdam, radam, {}),
        (optim.Rprop, rprop, {}),
        (optim.ASGD, asgd, {"lambd": 0.1}),
        (optim.Adafactor, adafactor, {}),
        (InPlace, sgd, {"momentum": 0.9}),
        (WrappedAdam, adam, {}),
    ],
)
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 3e-6), ("f8", 1e-12)])
def test_steps(kind, rule, settings, dtype, tolerance, engine):
    """The rate changes at every step, and the last parameter has no gradient in the first two."""
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape) for shape in [(3, 5), ()]]
    params = [lz.tensor(np.asarray(array, dtype), requires_grad=True) for array in arrays]
    states = [{}, {}]
    opt = kind(params, lr=1.0, **settings)
    for step in range(1, 8):
        opt.param_groups[0]["lr"] = lr = 0.5 / step
        opt.zero_grad()
        for i, own_step in enumerate([step, step - 2]):
            if own_step > 0:
                grad = np.asarray(rng.normal(size=params[i].shape), dtype)
                params[i].grad = lz.tensor(grad)
                arrays[i] = rule(arrays[i], grad.astype("f8"), states[i], own_step, lr, **settings)
        opt.step()
    for param, array in zip(params, arrays, strict=True):
        assert_same(param, np.asarray(array, dtype), rtol=tolerance, atol=tolerance)
