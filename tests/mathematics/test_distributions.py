"""Distributions: each formula is checked against the distribution's own samples."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lazulite as lz
from distribution_cases import DISTRIBUTIONS, TRANSFORMS, WEIGHTS, answer
from lazulite import distributions as D
from support import finite_differences, recorded

COUNT = 4000


def exact(data):
    return lz.tensor(np.array(data, np.float64))


def assert_mean(samples, expected):
    """To five standard errors."""
    if expected is not None and expected.isfinite().all():
        samples = samples.numpy()
        error = 5 * samples.std(0) / math.sqrt(len(samples)) + 1e-9
        assert (abs(samples.mean(0) - expected.numpy()) < error).all()


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_formulas_agree_with_samples(name, interpreter):
    p = DISTRIBUTIONS[name](D, exact)
    x = p.sample((COUNT,))
    assert x.shape == (COUNT, *p.batch_shape, *p.event_shape)
    assert p.support.check(x).all()
    assert_mean(x, mean := answer(lambda: p.mean))
    if mean is not None:
        assert_mean((x - mean) ** 2, p.variance)
    assert_mean(-p.log_prob(x), answer(p.entropy))
    if not p.event_shape and (shares := answer(lambda: p.cdf(x))) is not None:
        assert_mean(shares**2, exact(1 / 3))
        if (again := answer(lambda: p.icdf(shares))) is not None:
            assert_allclose(again.numpy(), x.numpy(), 1e-6, 1e-6)
    if p.has_enumerate_support:
        assert_allclose(p.log_prob(p.enumerate_support()).exp().sum(0).numpy(), 1)

    if name not in ("Uniform", "squashed"):  # other parameters would rule out some of the samples
        q = DISTRIBUTIONS[name](D, lambda data: exact(data) * 0.9)
        assert_mean(p.log_prob(x) - q.log_prob(x), answer(lambda: D.kl_divergence(p, q)))
    wider = pickle.loads(pickle.dumps(p)).expand((2, *p.batch_shape))
    assert wider.sample().shape == (2, *x.shape[1:])
    assert_allclose(wider.log_prob(x[0])[1].numpy(), p.log_prob(x[0]).numpy())


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_both_estimators_of_a_gradient_agree(name, interpreter):
    """The gradient through `rsample`, and the score function's. So a density is normalised too."""
    leaves = []

    def watched(data):
        leaves.append(exact(1.0).requires_grad_())
        return exact(data) * leaves[-1]

    p = DISTRIBUTIONS[name](D, watched)
    if not p.has_rsample or name in ("Uniform", "Pareto", "squashed"):  # their supports move
        return
    x = p.rsample((5 * COUNT,))
    reward = x.atan() ** 2
    direct = lz.autograd.grad(reward.mean(), leaves, retain_graph=True)
    weights = (reward - reward.mean(0)).detach().reshape(len(x), *p.batch_shape, -1).mean(-1)
    by_score = lz.autograd.grad((weights * p.log_prob(x.detach())).mean(), leaves)
    assert_allclose(lz.stack(direct).numpy(), lz.stack(by_score).numpy(), atol=0.04)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_has_its_inverse_and_its_determinant(name, interpreter):
    transform, x = TRANSFORMS[name](D, exact), exact(WEIGHTS)
    y = transform(x)
    assert y.shape == transform.forward_shape(x.shape)
    assert_allclose(transform.inv(y).numpy(), WEIGHTS)
    kept = list(np.ndindex(2, 3)) if y.ndim == 2 else range(6)
    rows = [
        finite_differences(lambda a, i=i: transform(exact(a))[i].item(), [x.numpy()])[0].ravel()
        for i in kept
    ]
    total = transform.log_abs_det_jacobian(x, y).sum().item()
    assert total == pytest.approx(np.linalg.slogdet(rows)[1], abs=1e-6)


def test_a_cached_transform_inverts_what_rounding_has_lost():
    p = D.TransformedDistribution(D.Normal(30.0, 1.0), D.TanhTransform(cache_size=1))
    assert p.log_prob(p.rsample()).isfinite()


def test_each_method_of_a_policy_is_one_operation():
    scores, scale = lz.randn(4, 3, requires_grad=True), lz.ones(4, 3)
    for make in (lambda: D.Categorical(logits=scores), lambda: D.Normal(scores, scale)):

        def step(make=make):
            policy = make()
            return policy.log_prob(policy.sample()), policy.entropy()

        assert len(recorded(step)) == 4


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda w: D.Normal(w, -w).log_prob(w), "Normal: scale must be in greater_than.* has -1.0"),
        (lambda w: D.Categorical(w - lz.tensor([2, -1])).entropy(), "Categorical: probs"),
        (lambda w: D.Categorical(logits=w * math.nan).entropy(), "Categorical: logits"),
        (lambda w: D.Exponential(w).log_prob(-w), "Exponential: the value"),
        (lambda w: D.Uniform(w, w - 1).rsample(), "Uniform: low"),
    ],
)
def test_a_bad_argument_raises_later_and_changes_no_weight(use, message, engine):
    weight = lz.nn.Parameter(lz.ones(2))
    optimizer = lz.optim.SGD([weight], lr=1)
    use(weight).sum().backward()
    with pytest.raises(ValueError, match=message):
        optimizer.step()
        lz.sync()
    assert weight.tolist() == [1, 1]


def test_validation_can_be_switched_off():
    assert D.Normal(0.0, -1.0, validate_args=False).entropy().isnan()


def test_a_masked_class_is_never_drawn_and_spoils_no_gradient():
    scores = lz.zeros(3, requires_grad=True)
    p = D.Categorical(logits=scores.masked_fill(lz.tensor([True, False, False]), -math.inf))
    assert p.sample((500,)).min() == 1
    (p.entropy() + D.kl_divergence(p, D.Categorical(logits=scores))).backward()
    assert scores.grad.isfinite().all()


def test_tiny_concentrations_give_finite_samples_and_gradients():
    concentration = lz.full((200, 3), 1e-4, requires_grad=True)
    x = D.Dirichlet(concentration).rsample()
    x[:, 0].sum().backward()
    assert_allclose(x.sum(1).numpy(), 1, 1e-6)
    assert concentration.grad.isfinite().all()


def test_a_subclass_keeps_its_own_state():
    class Shifted(D.Normal):
        def __init__(self, shift):
            self.shift = shift
            super().__init__(0.0, 1.0)

        loc = property(lambda self: self.shift, lambda self, value: None)

    class Summed(D.Normal):
        def log_prob(self, value):
            return super().log_prob(value).sum(-1)

    assert Shifted(lz.tensor(3.0)).log_prob(lz.tensor(3.0)).item() == pytest.approx(-0.9189385)
    assert Shifted(lz.tensor(30.0)).sample((5,)).min() > 20
    policy = Summed(lz.zeros(2), lz.ones(2))
    assert len(recorded(lambda: policy.log_prob(policy.sample()))) == 3


def test_a_parameter_that_is_replaced_is_used():
    p = D.Categorical(logits=lz.zeros(3))
    p.probs = p.probs * lz.tensor([0, 0, 1])
    assert p.sample((50,)).min() == 2
