"""Optimizers, schedules and gradient clipping follow PyTorch's over 50 steps."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import lazulite as lz

STEPS = 50

OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.1, "weight_decay": 0.01}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.8, 0.9), "weight_decay": 0.1, "amsgrad": True, "maximize": True}),
    ("AdamW", {}),
    ("AdamW", {"weight_decay": 0.3, "amsgrad": True, "eps": 1e-3}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "weight_decay": 0.1}),
    ("RMSprop", {"centered": True, "maximize": True, "eps": 1e-3}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("Adagrad", {"maximize": True, "eps": 1e-3}),
    ("Adadelta", {}),
    ("Adadelta", {"rho": 0.5, "eps": 1e-2, "weight_decay": 0.1, "maximize": True}),
    ("Adamax", {}),
    ("Adamax", {"betas": (0.5, 0.7), "weight_decay": 0.1, "maximize": True}),
    ("NAdam", {}),
    ("NAdam", {"momentum_decay": 0.1, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("RAdam", {}),
    ("RAdam", {"betas": (0.8, 0.9), "weight_decay": 0.1, "maximize": True}),
    ("Rprop", {}),
    ("Rprop", {"etas": (0.3, 2), "step_sizes": (1e-3, 0.05), "maximize": True}),
    ("ASGD", {}),
    ("ASGD", {"lambd": 0.1, "t0": 5, "weight_decay": 0.1, "maximize": True}),
    ("Adafactor", {}),
    ("Adafactor", {"eps": (1e-2, 2.0), "d": 1.2, "weight_decay": 0.1, "maximize": True}),
]

SCHEDULES = {
    "step": lambda s, opt: [s.StepLR(opt, 7, 0.5)],
    "multi-step": lambda s, opt: [s.MultiStepLR(opt, [0, 9, 9, 30], 0.5)],
    "exponential": lambda s, opt: [s.ExponentialLR(opt, 0.95)],
    "linear": lambda s, opt: [s.LinearLR(opt, 0.1, 0.7, 20)],
    "constant": lambda s, opt: [s.ConstantLR(opt, 0.3, 11)],
    "cosine": lambda s, opt: [s.CosineAnnealingLR(opt, 13, 0.001)],
    "lambda": lambda s, opt: [s.LambdaLR(opt, [lambda e: 0.9**e, lambda e: 1 / (1 + e)])],
    "one cycle": lambda s, opt: [s.OneCycleLR(opt, [0.1, 0.05], epochs=5, steps_per_epoch=10)],
    "three phases": lambda s, opt: [
        s.OneCycleLR(opt, 0.1, STEPS, anneal_strategy="linear", three_phase=True)
    ],
    "plateau": lambda s, opt: [s.ReduceLROnPlateau(opt, "min", 0.5, 2, cooldown=1, min_lr=1e-4)],
    "plateau of a rising metric": lambda s, opt: [
        s.ReduceLROnPlateau(opt, "max", 0.7, 1, 0.1, "abs", min_lr=[1e-3, 0])
    ],
    "sequential": lambda s, opt: [
        s.SequentialLR(
            opt,
            [s.LinearLR(opt, 0.1), s.CosineAnnealingLR(opt, 30), s.ConstantLR(opt, 0.5)],
            [8, 35],
        )
    ],
    "polynomial": lambda s, opt: [s.PolynomialLR(opt, 40, 1.5)],
    "multiplicative": lambda s, opt: [s.MultiplicativeLR(opt, lambda e: 1 - 0.5 / (1 + e))],
    "restarts": lambda s, opt: [s.CosineAnnealingWarmRestarts(opt, 4, 2, 1e-3)],
    "cyclic": lambda s, opt: [s.CyclicLR(opt, 0.001, [0.1, 0.05], 4, 7, "triangular2")],
    "fading cycles": lambda s, opt: [s.CyclicLR(opt, 0.001, 0.1, 5, None, "exp_range", 0.9)],
    "scaled cycles": lambda s, opt: [s.CyclicLR(opt, 0.001, 0.1, 6, scale_fn=lambda n: 1 / n)],
    "chained": lambda s, opt: [s.ChainedScheduler([s.ConstantLR(opt), s.ExponentialLR(opt, 0.9)])],
    "warm restarts in sequence": lambda s, opt: [
        s.SequentialLR(opt, [s.LinearLR(opt), s.CosineAnnealingWarmRestarts(opt, 7)], [5])
    ],
    "together": lambda s, opt: [s.LinearLR(opt), s.CosineAnnealingLR(opt, 60), s.StepLR(opt, 20)],
}


def train(lib, kind, settings, schedule=lambda s, opt: [], clip=lambda utils, params: None):
    """Two groups' rates and parameters at each step of a noisy regression."""
    rng = np.random.default_rng(0)
    weight, bias = params = [
        lib.tensor(rng.normal(size=n), requires_grad=True) for n in [(3, 2), 2]
    ]
    groups = [{"params": [weight]}, {"params": [bias], "lr": 0.02}]
    opt = getattr(lib.optim, kind)(groups, lr=0.01, **settings)
    schedules = schedule(lib.optim.lr_scheduler, opt)
    rows = []
    for _ in range(STEPS):
        opt.zero_grad()
        loss = ((lib.tensor(rng.normal(size=(4, 3))) @ weight + bias - 1) ** 2).mean()
        loss.backward()
        clip(lib.nn.utils, params)
        opt.step()
        rates = [group["lr"] for group in opt.param_groups]
        rows.append([*rates, *weight.flatten().tolist(), *bias.tolist()])
        for each in schedules:
            each.step(*[loss.item()] * isinstance(each, lib.optim.lr_scheduler.ReduceLROnPlateau))
    return rows


def assert_follows(*args, **kwargs):
    assert_allclose(train(lz, *args, **kwargs), train(torch, *args, **kwargs), 1e-9, 1e-12)


@pytest.mark.parametrize(("kind", "settings"), OPTIMIZERS, ids=str)
def test_optimizers(kind, settings):
    torch.set_default_dtype(torch.float64)  # for the numbers in the state of NAdam and ASGD
    try:
        assert_follows(kind, settings)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.parametrize(("kind", "settings"), [("SGD", {"momentum": 0.9}), ("Adam", {})], ids=str)
def test_schedules(name, kind, settings):
    assert_follows(kind, settings, SCHEDULES[name])


@pytest.mark.parametrize("power", [1, 2, 2.5, "inf"])
def test_clipping_by_norm(power):
    assert_follows("SGD", {}, clip=lambda utils, params: utils.clip_grad_norm_(params, 2, power))


def test_clipping_by_value():
    assert_follows("SGD", {}, clip=lambda utils, params: utils.clip_grad_value_(params, 0.5))


def on_both(run, rtol=1e-7, atol=1e-9):
    assert_allclose(run(lz), run(torch), rtol, atol)


def parameter(lib, *shape):
    return lib.tensor(np.random.default_rng(0).normal(size=shape), requires_grad=True)


@pytest.mark.parametrize(
    "name", ["step", "multi-step", "exponential", "cosine", "polynomial", "restarts"]
)
@pytest.mark.filterwarnings("ignore")
def test_stepping_to_an_epoch(name):
    def run(lib):
        opt = lib.optim.SGD([parameter(lib, 1)], lr=1.0)
        (schedule,) = SCHEDULES[name](lib.optim.lr_scheduler, opt)
        return [schedule.step(e) or schedule.get_last_lr() for e in (3, 20, None, 9.5, 0, None)]

    on_both(run)


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
@pytest.mark.parametrize(
    "settings", [{}, {"lr": 0.01, "history_size": 3}, {"max_eval": 4, "lr": 5}], ids=str
)
def test_lbfgs(search, settings):
    def run(lib):
        x, unused, losses = parameter(lib, 2, 3), parameter(lib, 2), []
        opt = lib.optim.LBFGS([x, unused], max_iter=8, line_search_fn=search, **settings)

        def closure():
            opt.zero_grad()
            loss = (5 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2).sum().log1p()
            loss.backward()
            losses.append(loss.item())
            return loss

        for _ in range(3):
            opt.step(closure)
        return [*losses, *x.flatten().tolist()]

    on_both(run, 1e-5, 1e-7)


@pytest.mark.parametrize("shape", [(6, 4), (3, 8)])
@pytest.mark.parametrize(
    "settings", [{}, {"nesterov": False, "adjust_lr_fn": "match_rms_adamw"}], ids=str
)
def test_muon(shape, settings):
    def run(lib):
        x = parameter(lib, *shape)
        opt, start = lib.optim.Muon([x], 0.01, **settings), np.array(x.tolist())
        for _ in range(5):
            opt.zero_grad()
            x.sin().sum().backward()
            opt.step()
        return np.array(x.tolist()) - start

    on_both(run, 0, 2e-3)  # PyTorch iterates in bfloat16


def test_sparse_adam():
    def run(lib):
        x = parameter(lib, 6, 2)
        opt = lib.optim.SparseAdam([x], 0.1)
        for ids in ([0, 1, 1], [2], [1, 4], [0]):
            opt.zero_grad()
            lib.nn.functional.embedding(lib.tensor(ids), x, sparse=True).sin().sum().backward()
            opt.step()
        return x.tolist()

    on_both(run)


@pytest.mark.parametrize("use_buffers", [False, True])
@pytest.mark.parametrize("rule", ["", "ema_avg_fn", "ema_multi_avg_fn", "swa_avg_fn"])
@pytest.mark.filterwarnings("ignore")
def test_weight_averaging(rule, use_buffers):
    def run(lib):
        swa, data = lib.optim.swa_utils, parameter(lib, 6, 5, 2).detach()
        norm = lib.nn.BatchNorm1d(2).double()
        norm.num_batches_tracked = (
            norm.num_batches_tracked.double() if use_buffers else norm.num_batches_tracked
        )
        options = {rule[4:]: getattr(swa, f"get_{rule}")()} if rule else {}
        average = swa.AveragedModel(norm, use_buffers=use_buffers, **options)
        opt = lib.optim.SGD(norm.parameters(), 0.5)
        schedule = swa.SWALR(opt, 0.1, 4)
        for x in data:
            opt.zero_grad()
            (norm(x) - x).square().mean().backward()
            opt.step()
            schedule.step()
            average.update_parameters(norm)
        before = average.eval()(data[0]).tolist()
        swa.update_bn(data, average)
        return [before, average(data[0]).tolist()]

    on_both(run)
