"""Promise 2: writes and views act as in PyTorch, and cannot spoil a gradient."""

import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lazulite as lz
from lazulite import nn, optim
from lazulite.core.tensors.views import moves_of


def random_view(choices, x, array):
    """The same view of a tensor and of an array."""
    kind = choices.choice(["slice", "slice", "permute", "reshape", "new axis", "detach"])
    if kind == "slice":
        cuts = [slice(None)] * 8 + [slice(1, None), slice(None, -1), slice(None, None, -1)]
        index = tuple(choices.choice(cuts) if n > 2 else slice(None) for n in x.shape)
        return x[index], array[index]
    if kind == "permute":
        dims = choices.sample(range(x.ndim), x.ndim)
        return x.permute(dims), array.transpose(dims)
    if kind == "reshape":
        shape = (2, -1) if array.size % 2 == 0 else (-1,)
        if np.shares_memory(array.reshape(shape), array):
            return x.view(shape), array.reshape(shape)
        assert not x.is_contiguous()
    return (x[None], array[None]) if kind == "new axis" and x.ndim < 5 else (x.detach(), array)


@pytest.mark.parametrize("seed", range(40))
def test_writes_reach_the_views_that_they_reach_in_numpy(seed, interpreter):
    choices, array = random.Random(seed), np.arange(240.0).reshape(4, 6, 10)
    pairs = [(lz.tensor(array), array)]
    for _ in range(40):
        pairs.append(random_view(choices, *choices.choice(pairs[-2:])))
        x, twin = choices.choice(pairs)
        if choices.random() < 0.3:
            x.mul_(-1).add_(1)
            twin[...] = 1 - twin
        elif choices.random() < 0.2:
            assert_array_equal(x.numpy(), twin)
    for x, twin in pairs:
        assert_array_equal(x.numpy(), twin, strict=True)
        assert x.is_contiguous() == twin.flags.c_contiguous


@pytest.mark.parametrize("start", [lambda x: x, lambda x: x.T.detach().T])
def test_a_view_of_views_stays_short_and_keeps_its_base_and_history(start, engine):
    w = lz.ones(20, 20, requires_grad=True)
    x = base = start(lz.zeros(20, 20)).add_(w)
    for _ in range(30):
        x = x[1:].T
        assert len(moves_of(x)[1]) <= 8
    x.mul_(3)
    (base.sum() + x.sum()).backward()
    expected = np.ones((20, 20))
    expected[15:, 15:] = 3
    assert_array_equal(base.numpy(), expected)
    assert_array_equal(w.grad.numpy(), np.where(expected == 3, 6, 1))


def test_a_long_chain_from_an_expanded_view_refuses_writes(interpreter):
    x = lz.tensor([1.0, 2.0]).expand(12, 2)
    for _ in range(10):
        x = x[1:]
    assert x.tolist() == [[1, 2], [1, 2]]
    with pytest.raises(RuntimeError, match="expanded"):
        x.zero_()


def test_recorded_work_and_history_keep_the_old_value(engine):
    for _ in range(2):
        w, x = lz.tensor([2.0], requires_grad=True), lz.tensor([3.0])
        loss = (w * w * x).sum()
        with lz.no_grad():
            lz.sync(w.add_(10), x.zero_())
        loss.backward()
        assert (loss.item(), w.grad.item(), w.item()) == (12, 12, 12)


def test_a_write_may_read_its_own_tensor(engine):
    x, y = lz.tensor([1, 2, 3, 4]), lz.tensor([[1, 2], [3, 4]])
    x[1:] = x[:-1]
    y += y.T
    assert (x.tolist(), y.tolist()) == ([1, 1, 2, 3], [[2, 5], [5, 8]])


def test_a_state_dict_follows_its_model_and_a_clone_does_not(engine):
    model = nn.Linear(1, 1, bias=False)
    entry = model.state_dict()["weight"].fill_(1)
    kept, opt = entry.clone(), optim.SGD(model, lr=0.25)
    for _ in range(2):
        opt.zero_grad()
        model(lz.ones(1, 1)).sum().backward()
        opt.step()
    assert (entry.item(), model.weight.item(), kept.item()) == (0.5, 0.5, 1)


def test_new_data_parts_a_tensor_from_its_views(interpreter):
    x = lz.zeros(2, 1)
    first, second = x
    x.data = lz.full((2, 1), 7.0)
    first += 1
    assert (first.item(), second.item(), x.tolist()) == (1, 0, [[7], [7]])


def test_a_slice_of_a_parameter_serves_several_backward_passes(interpreter):
    w = lz.ones(3, requires_grad=True)
    tail = w[1:]
    for _ in range(2):
        (tail * tail).sum().backward()
    assert w.grad.tolist() == [0, 4, 4]


def test_gradients_are_written_one_at_a_time(engine):
    a, b = lz.ones(1, requires_grad=True), lz.ones(1, requires_grad=True)
    (a + b).sum().backward()
    a.grad.mul_(5)
    assert (a.grad.item(), b.grad.item()) == (5, 1)


def test_nothing_is_shared_with_numpy(engine):
    array = np.ones(2, np.float32)
    x = lz.as_tensor(array)
    array[0] = 5
    out = x.numpy()
    out[1] = 5
    assert x.add_(1).tolist() == [2, 2]
    assert (array.tolist(), out.tolist()) == ([5, 1], [1, 5])
