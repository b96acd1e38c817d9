"""L-BFGS, Muon and weight averaging; and optimizers that are wrapped, hooked or subclassed."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lazulite as lz
from lazulite import nn, optim
from lazulite.nn import functional as F
from lazulite.optim import swa_utils

pytestmark = pytest.mark.usefixtures("interpreter")

X, Y = np.split(np.random.default_rng(0).normal(size=(20, 5)), [4], 1)


def regression(**settings):
    model = nn.Linear(1, bias=False, dtype=lz.float64)
    opt = optim.LBFGS(model, **settings)

    def closure():
        opt.zero_grad()
        loss = F.mse_loss(model(X), Y)
        loss.backward()
        return loss

    return model, opt, closure


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_lbfgs_solves_least_squares(search):
    model, opt, closure = regression(line_search_fn=search)
    opt.step(closure)
    assert_allclose(model.weight.numpy().T, np.linalg.lstsq(X, Y)[0], atol=1e-4)


def test_lbfgs_resumes_from_a_file_and_survives_an_error(tmp_path):
    model, opt, closure = regression(max_iter=2)
    opt.step(closure)
    lz.save([model.state_dict(), opt.state_dict()], tmp_path / "run")
    calls = iter([closure, lambda: 1 / 0])
    with pytest.raises(ZeroDivisionError):
        opt.step(lambda: next(calls)())
    opt.step(closure)
    twin, resumed, closure = regression()
    for part, state in zip((twin, resumed), lz.load(tmp_path / "run"), strict=True):
        part.load_state_dict(state)
    resumed.step(closure)
    assert twin.weight.tolist() == model.weight.tolist()


def test_muon_steps_along_the_orthogonalized_gradient():
    weight = lz.zeros(20, 4, dtype=lz.float64, requires_grad=True)
    weight.grad = lz.tensor(X)
    optim.Muon([weight], 1, ns_coefficients=(1.5, -0.5, 0), ns_steps=12).step()
    u, _, v = np.linalg.svd(X, full_matrices=False)
    assert_allclose(weight.numpy(), -np.sqrt(5) * u @ v, atol=1e-9)


def test_sparse_adam_leaves_the_rows_that_were_not_read():
    table = nn.Embedding(3, 1, sparse=True).initialize(nn.init.zeros_)
    opt = optim.SparseAdam(table, 1)
    for row in (0, 1):
        opt.zero_grad()
        table(lz.tensor(row)).sum().backward()
        opt.step()
    assert_allclose(table.weight.numpy()[:, 0], [-1, -(1.999**0.5) / 1.9, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 3),
        ({"multi_avg_fn": swa_utils.get_ema_multi_avg_fn(0.75)}, 2.4375),
        ({"avg_fn": swa_utils.get_ema_avg_fn(0.75)}, 2.4375),
    ],
)
def test_averaging_starts_before_the_model_has_its_shapes(options, expected):
    model = nn.Sequential(nn.Linear(1), nn.BatchNorm1d())
    average = swa_utils.AveragedModel(model, **options)
    model(X)
    for value in (1, 2, 6):
        nn.init.constant_(model[0].weight, value)
        average.update_parameters(model)
    assert_allclose(average.module[0].weight.numpy(), expected)
    swa_utils.update_bn([(X[:10], None), (X[10:], None)], average.eval())
    mean = average.module[0](X).mean().item()
    assert average.module[1].running_mean.item() == pytest.approx(mean, abs=1e-5)
    assert (average.training, average.module[1].momentum) == (False, 0.1)


class Wrapper(optim.Optimizer):
    def __init__(self, inner):
        self.inner, self.state, self.defaults = inner, inner.state, inner.defaults
        self.param_groups = inner.param_groups

    def step(self):
        self.inner.step()


def test_a_wrapper_shares_the_groups_and_has_hooks():
    weight, seen = lz.zeros(1, requires_grad=True), []
    opt = Wrapper(optim.SGD([weight], lr=1))
    opt.register_step_pre_hook(lambda opt, args, kwargs: seen.append(weight.item()))
    opt.register_step_post_hook(lambda opt, args, kwargs: seen.append(weight.item()))
    schedule = optim.lr_scheduler.ExponentialLR(opt, 0.5)
    for _ in range(2):
        opt.zero_grad()
        weight.sum().backward()
        opt.step()
        schedule.step()
    assert seen == [0, -1, -1, -1.5]
    assert copy.deepcopy(opt.inner).param_groups[0]["lr"] == 0.25


def test_a_bad_label_raises_before_a_users_step_changes_anything():
    class Shrinking(optim.Optimizer):
        def step(self):
            for param in self.param_groups[0]["params"]:
                param.data.mul_(0.5).sub_(param.grad)

    model = nn.Linear(4, 2)
    before = model.weight.tolist()
    F.cross_entropy(model(X[:1]), lz.tensor([7])).backward()
    with pytest.raises(IndexError):
        Shrinking(model.parameters(), {}).step()
    assert model.weight.tolist() == before


def test_a_schedule_with_a_step_of_its_own_starts_with_it():
    class Warming(optim.lr_scheduler._LRScheduler):
        def step(self):
            self.last_epoch += 1
            self.optimizer.param_groups[0]["lr"] = self.last_epoch / 4

    assert Warming(optim.SGD(nn.Linear(1, 1))).get_last_lr() == [0]
