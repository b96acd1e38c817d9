"""Tensors that share a storage, and history that an earlier pass has released."""

import numpy as np
import pytest

import lazulite as lz
from lazulite import nn, optim

pytestmark = pytest.mark.usefixtures("interpreter")


def by_data(source):
    x = nn.Parameter(lz.zeros(1))
    x.data = source
    return x


@pytest.mark.parametrize("tie", [nn.Parameter, by_data])
@pytest.mark.parametrize("view", [lambda t: t, lambda t: t.data, lambda t: t.T, lambda t: t[1:]])
def test_writes_show_on_both_sides(tie, view):
    base = lz.zeros(2, 2)
    param = tie(view(base))
    base += 1
    with lz.no_grad():
        param *= 3
    assert set(param.numpy().flat) == {3}
    assert base[1].tolist() == [3, 3]


def test_new_data_parts_a_tensor_from_what_it_shared_with():
    base = lz.zeros(2)
    param = nn.Parameter(base)
    param.data = lz.ones(2)
    base += 5
    assert param.tolist() == [1, 1]


@pytest.mark.parametrize("transposed", [False, True])
def test_parameters_that_share_are_updated_one_after_the_other(transposed, engine):
    a = nn.Parameter(lz.ones(2, 2))
    b = nn.Parameter(a.T if transposed else a)
    opt = optim.SGD([a, b], lr=0.1, weight_decay=0.5)
    (a.sum() + 2 * b.sum()).backward()
    opt.step()
    first = 1 - 0.1 * (1 + 0.5)
    for param in (a, b):
        np.testing.assert_allclose(param.numpy(), first - 0.1 * (2 + 0.5 * first), rtol=1e-6)


@pytest.mark.parametrize("index", [lz.tensor([1, 0], lz.uint8), np.array([1, 0], np.uint8)])
def test_a_uint8_index_is_refused(index):
    x = lz.arange(2)
    for misuse in (lambda: x[index], lambda: x.__setitem__(index, 0)):
        with pytest.raises(IndexError, match=r"\.bool\(\).*\.long\(\)"):
            misuse()


def test_released_history_matters_only_on_the_way_to_a_target():
    a, b = lz.ones(3, requires_grad=True), lz.full((3,), 2.0, requires_grad=True)
    z, unrelated = a * a * 3, b * b
    (z + unrelated).sum().backward()
    assert lz.autograd.grad((z * b).sum(), b)[0].tolist() == [3, 3, 3]
    assert lz.autograd.grad((z * b).sum(), z)[0].tolist() == [2, 2, 2]
    mixed = z + b
    assert lz.autograd.grad((mixed * mixed).sum(), mixed)[0].tolist() == [10, 10, 10]
    for output, target in ((z * a, a), (unrelated * b, b)):
        with pytest.raises(RuntimeError, match="released"):
            lz.autograd.grad(output.sum(), target)
    with pytest.raises(RuntimeError, match="released"):
        (z * b).sum().backward()


def test_a_target_behind_released_history_is_not_skipped():
    inner = lz.ones(3, requires_grad=True) * 2
    outer = inner.exp()
    outer.sum().backward()
    with pytest.raises(RuntimeError, match="released"):
        lz.autograd.grad((outer * inner).sum(), inner)
