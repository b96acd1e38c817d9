"""Distributions and transforms beside PyTorch's: every formula, and its gradient."""

import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import lazulite as lz
from distribution_cases import DISTRIBUTIONS, TRANSFORMS, WEIGHTS, answer

pytestmark = pytest.mark.usefixtures("interpreter")


def outcome(library, build, use):
    """A result, and its gradient for each tensor that `build` asks for."""
    leaves = []

    def tensor(data):
        leaves.append(library.tensor(np.array(data, np.float64), requires_grad=True))
        return leaves[-1]

    result = answer(lambda: use(build(library.distributions, tensor), library))
    if result is None:
        return None
    if result.requires_grad:
        (result * result).sum().backward()
    grads = [np.zeros(x.shape) if x.grad is None else x.grad.numpy() for x in leaves]
    return [result.detach().numpy(), *grads]


def compare(build, use):
    """Whether there is an answer here, if PyTorch has one. The two must then agree."""
    theirs = outcome(torch, build, use)
    ours = theirs and outcome(lz, build, use)
    if ours is not None:
        assert_allclose(ours[0], theirs[0], 1e-6, 1e-9, strict=True)
        for a, b in zip(ours[1:], theirs[1:], strict=True) if np.isfinite(theirs[0]).all() else ():
            assert_allclose(a, b, 1e-6, 1e-8)
    return ours is not None or theirs is None


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_distribution(name):
    build = DISTRIBUTIONS[name]
    torch.manual_seed(0)
    x = build(torch.distributions, lambda data: torch.tensor(np.array(data))).sample((4,)).numpy()
    shares = np.linspace(0.1, 0.9, x.size).reshape(x.shape)
    uses = {
        **{
            key: lambda p, _, key=key: getattr(p, key)
            for key in ("mean", "variance", "stddev", "mode")
        },
        "entropy": lambda p, _: p.entropy(),
        "values": lambda p, _: p.enumerate_support(),
        "log_prob": lambda p, library: p.log_prob(library.tensor(x)),
        "cdf": lambda p, library: p.cdf(library.tensor(x)).detach(),
        "icdf": lambda p, library: p.icdf(library.tensor(shares)),
    }
    if name == "Kumaraswamy":
        del uses["mode"]  # PyTorch's is NaN
    assert [key for key, use in uses.items() if not compare(build, use)] == []


def test_divergences():
    missing = []
    for pair in itertools.product(DISTRIBUTIONS, repeat=2):

        def build(D, t, pair=pair):
            return DISTRIBUTIONS[pair[0]](D, t), DISTRIBUTIONS[pair[1]](D, lambda x: t(x) * 0.9)

        if not compare(build, lambda both, library: library.distributions.kl_divergence(*both)):
            missing.append(pair)
    assert [pair for pair in missing if pair[0] == pair[1]] == []


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform(name):
    def use(transform, library):
        x = library.tensor(np.array(WEIGHTS))
        return transform(x).sum() + transform.log_abs_det_jacobian(x, transform(x))

    assert compare(TRANSFORMS[name], use)
