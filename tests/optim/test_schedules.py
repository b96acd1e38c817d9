"""Schedules of the learning rate, against their formulas, and saved and resumed."""

import json
import math

import pytest
from numpy.testing import assert_allclose

import lazulite as lz
from lazulite import optim
from lazulite.optim import lr_scheduler as schedules


def optimizer(kind=optim.SGD):
    first, second = ([lz.zeros(1, requires_grad=True)] for _ in range(2))
    return kind([{"params": first}, {"params": second, "lr": 2.0}], lr=1.0)


def warm_then_cosine(opt):
    parts = [schedules.LinearLR(opt, 0.25, total_iters=3), schedules.CosineAnnealingLR(opt, 6)]
    return schedules.SequentialLR(opt, parts, [4])


def wave(share):
    return (1 + math.cos(math.pi * share)) / 2


def one_cycle(opt):
    return schedules.OneCycleLR(opt, [1, 2], 12, pct_start=1 / 3, div_factor=4, final_div_factor=5)


FORMULAS = {
    "step": (lambda opt: schedules.StepLR(opt, 3, 0.5), lambda e: 0.5 ** (e // 3)),
    "multi-step": (
        lambda opt: schedules.MultiStepLR(opt, (2, 7, 7), 0.5),
        lambda e: 0.5 ** ((e >= 2) + 2 * (e >= 7)),
    ),
    "exponential": (lambda opt: schedules.ExponentialLR(opt, 0.9), lambda e: 0.9**e),
    "linear": (lambda opt: schedules.LinearLR(opt, 0.9, 0, 9), lambda e: max(0.9 - e / 10, 0)),
    "constant": (lambda opt: schedules.ConstantLR(opt, 0.2, 7), lambda e: 0.2 if e < 7 else 1),
    "cosine": (lambda opt: schedules.CosineAnnealingLR(opt, 3), lambda e: wave(e / 3)),
    "lambda": (lambda opt: schedules.LambdaLR(opt, lambda e: 1 / (e + 1)), lambda e: 1 / (e + 1)),
    "polynomial": (lambda opt: schedules.PolynomialLR(opt, 8, 2), lambda e: max(1 - e / 8, 0) ** 2),
    "multiplicative": (
        lambda opt: schedules.MultiplicativeLR(opt, lambda e: e / (e + 1)),
        lambda e: 1 / (e + 1),
    ),
    "restarts": (
        lambda opt: schedules.CosineAnnealingWarmRestarts(opt, 4, 2),
        lambda e: wave(e / 4 if e < 4 else (e - 4) / 8),
    ),
    "cyclic": (
        lambda opt: schedules.CyclicLR(opt, 0, [1, 2], 2, mode="triangular2"),
        lambda e: (1 - abs(e % 4 - 2) / 2) / 2 ** (e // 4),
    ),
    "chained": (
        lambda opt: schedules.ChainedScheduler(
            [schedules.ConstantLR(opt, 0.2, 7), schedules.ExponentialLR(opt, 0.9)]
        ),
        lambda e: (0.2 if e < 7 else 1) * 0.9**e,
    ),
    "to the rate of averaging": (
        lambda opt: optim.swa_utils.SWALR(opt, [0.5, 1], 4, "linear"),
        lambda e: max(1 - e / 8, 0.5),
    ),
    "sequential": (warm_then_cosine, lambda e: (e + 1) / 4 if e < 4 else wave((e - 4) / 6)),
    "one cycle": (
        one_cycle,
        lambda e: 1 - 0.75 * wave(e / 3) if e < 3 else 0.05 + 0.95 * wave((e - 3) / 8),
    ),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_rates_follow_the_formula_when_resumed_at_every_epoch(name):
    make, formula = FORMULAS[name]
    unbroken, resumed = make(optimizer()), make(optimizer())
    for epoch in range(12):
        state, resumed = json.dumps(resumed.state_dict(), allow_nan=False), make(optimizer())
        resumed.load_state_dict(json.loads(state))
        rates = [group["lr"] for group in unbroken.optimizer.param_groups]
        assert_allclose(rates, [formula(epoch), 2 * formula(epoch)], atol=1e-12)
        assert resumed.optimizer.state_dict() == unbroken.optimizer.state_dict()
        unbroken.step()
        resumed.step()


def test_resuming_from_the_optimizer_and_an_epoch():
    opt = optimizer()
    with pytest.raises(ValueError, match="first load"):
        schedules.StepLR(opt, 1, last_epoch=0)
    schedules.StepLR(opt, 1, 0.5).step()
    resumed = schedules.StepLR(opt, 1, 0.5, last_epoch=0)
    assert resumed.get_last_lr() == [0.5, 1]
    resumed.step()
    assert resumed.get_last_lr() == [0.25, 0.5]


def test_two_schedules_multiply():
    opt = optimizer()
    both = schedules.ExponentialLR(opt, 0.5), schedules.StepLR(opt, 2, 0.25)
    for schedule in both * 2:
        schedule.step()
    assert opt.lr == 1 / 16


def test_one_cycle_moves_the_momentum_the_other_way_and_then_ends():
    schedule = one_cycle(optimizer(optim.Adam))
    betas = []
    for _ in range(12):
        betas.append(schedule.optimizer.group["betas"])
        schedule.step()
    assert_allclose([betas[0], betas[3], betas[11]], [(0.95, 0.999), (0.85, 0.999), (0.95, 0.999)])
    with pytest.raises(ValueError, match="ended after 12 steps"):
        schedule.step()


def test_reduce_on_plateau():
    def make():
        return schedules.ReduceLROnPlateau(optimizer(), "min", 0.5, 1, cooldown=1, min_lr=0.2)

    schedule, rates = make(), []
    for metric in [math.nan, 3, 2, 2, 1.99999, 5, 5, 5, lz.tensor(1.0), 1, 1]:
        state, schedule = json.dumps(schedule.state_dict(), allow_nan=False), make()
        schedule.load_state_dict(json.loads(state))
        schedule.step(metric)
        rates.append(schedule.optimizer.lr)
    assert rates == [1, 1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.25, 0.2]


def test_the_state_of_another_schedule_changes_nothing():
    schedule = schedules.StepLR(optimizer(), 3)
    before = schedule.state_dict()
    with pytest.raises(ValueError, match="step_size"):
        schedule.load_state_dict(schedules.LinearLR(optimizer()).state_dict())
    assert schedule.state_dict() == before


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda opt: schedules.StepLR(opt, 0), "step_size"),
        (lambda opt: schedules.LinearLR(opt, 0), "start_factor"),
        (lambda opt: schedules.LambdaLR(opt, [abs]), "1 groups, not 2"),
        (lambda opt: schedules.OneCycleLR(opt, 1), "total_steps"),
        (lambda opt: one_cycle(optimizer(optim.Adagrad)), "cycle_momentum=False"),
        (lambda opt: schedules.ReduceLROnPlateau(opt, "least"), "mode"),
        (lambda opt: schedules.SequentialLR(opt, [schedules.LinearLR(opt)], [3]), "milestone"),
    ],
)
def test_settings_that_make_no_sense(make, message):
    with pytest.raises(ValueError, match=message):
        make(optimizer())


class Decay:
    def __init__(self, rate):
        self.rate = rate

    def __call__(self, epoch):
        return self.rate**epoch


def test_a_callable_object_has_its_attributes_saved():
    schedule = schedules.LambdaLR(optimizer(), Decay(1))
    schedule.load_state_dict(schedules.LambdaLR(optimizer(), Decay(0.5)).state_dict())
    schedule.step(3)
    assert schedule.get_last_lr() == [0.125, 0.25]
