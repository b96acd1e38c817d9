"""Views, writes and indices, against NumPy's arrays, which share memory by the same rules."""

import numpy as np
import pytest

import lazulite as lz
from support import Case, assert_same, check, table


def random_index(rng, shape):
    items = []
    for size in shape[: rng.integers(len(shape) + 1)]:
        start, stop = rng.integers(-size - 1, size + 2, 2).tolist()
        choices = [slice(None), slice(start, None), slice(start, stop, int(rng.choice([1, 2, -1])))]
        choices += [int(rng.integers(-size, size))] if size else []
        items += [None] * (rng.random() < 0.15) + [choices[rng.integers(len(choices))]]
    return (*items, ...)


def random_view(rng, x, array):
    kind = rng.integers(3)
    if kind == 0:
        index = random_index(rng, array.shape)
        return x[index], array[index]
    if kind == 1:
        order = rng.permutation(array.ndim).tolist()
        return x.permute(order), array.transpose(order)
    shape = [rng.choice([n for n in (1, 2, 3, 4, 6) if array.size % n == 0]), -1]
    shape = rng.permutation(shape).tolist()
    return x.reshape(shape), array.reshape(shape)


def check_random_writes(seed):
    rng = np.random.default_rng(seed)
    array = rng.normal(size=(4, 3, 2))
    pairs = [(lz.tensor(array), array)]
    for _ in range(8):
        x, array = random_view(rng, *pairs[rng.integers(len(pairs))])
        assert x.is_contiguous() == array.flags.c_contiguous
        pairs.append((x, array))
        x, array = pairs[rng.integers(len(pairs))]
        if rng.random() < 0.5:
            change = np.array(rng.normal(size=array.shape))
            x += lz.tensor(change)
            array += change
        else:
            index = random_index(rng, array.shape)
            x[index] = array[index] = rng.normal()
    copies = [x.clone() for x, _ in pairs]
    for x, (_, array) in zip(copies, pairs, strict=True):
        assert_same(x, array)


@pytest.mark.parametrize("seed", range(3))
def test_random_views_and_writes(seed, engine):
    check_random_writes(seed)


def test_many_random_views_and_writes(interpreter):
    for seed in range(3, 150):
        check_random_writes(seed)


def through_a_view(a, b):
    a = a * a
    row = a[1]
    a.T[1:] *= b[:2]
    row += b
    return a * row


def masked(a, b):
    a = a * 1
    a[a < 0] = b[0]
    a[np.array([False, True]), 1:] = b[1:]
    return a[a > 0.2]


def swapped(a, b):
    a = a * b
    a[[0, 1]] = a[[1, 0]]
    a[:, 1:] = a[:, :-1]
    return a


@table([Case(f.__name__, f, None, [(2, 3), (3,)], True) for f in (through_a_view, masked, swapped)])
def test_gradients_through_writes(case, engine):
    check(case._replace(twice=engine == "interpreter"))


def test_a_write_cannot_spoil_a_gradient(engine):
    x = lz.tensor([1.0, 2.0], requires_grad=True)
    y = x * x
    with lz.no_grad():
        x.fill_(100)
    y.sum().backward()
    assert x.grad.tolist() == [2, 4]


def test_a_leaf_is_written_only_without_history(interpreter):
    x = lz.ones(2, requires_grad=True)
    for write in (x.zero_, x[0].zero_, x.uniform_, lambda: x.__setitem__(0, 1)):
        with pytest.raises(RuntimeError, match="no_grad"):
            write()
    x.data -= 3
    x.detach()[0] = 5
    assert x.tolist() == [5, -2]
    assert x.is_leaf
    assert x.requires_grad


def test_setting_data_parts_a_tensor_from_its_old_views(interpreter):
    x = lz.ones(2, requires_grad=True)
    old = x.data
    x.data = old * 3
    assert (old.tolist(), x.tolist()) == ([1, 1], [3, 3])
    x.data = lz.ones(3).double()
    x.sum().backward()
    assert_same(x.grad, np.ones(3))


def test_view_shares_where_reshape_copies(interpreter):
    x = lz.zeros(2, 2)
    x.T.reshape(4)[1] = 1
    x.T.contiguous()[0] = 1
    x.T.view(4)[1] = 2
    assert x.tolist() == [[0, 0], [2, 0]]


MASK = np.arange(12).reshape(3, 4) % 3 == 0
INDICES = [
    np.s_[:, MASK],
    np.s_[..., MASK[0]],
    np.s_[[1], MASK],
    np.s_[None, [0, 1], ..., [2, 3]],
    np.s_[[True, False], None, 1:],
    np.s_[True],
    np.s_[:, False],
    np.s_[[]],
    np.s_[range(2), np.array([2, 0], np.int8)],
    np.s_[np.int64(1), np.array(2)],
]


@pytest.mark.parametrize("index", INDICES)
def test_masks_and_other_indices(index, interpreter):
    array = np.arange(24).reshape(2, 3, 4)
    x = lz.tensor(array)
    assert_same(x[index], array[index])
    x[index] = array[index] = -array[index]
    assert_same(x, array)


def test_integers_select_before_tensors_pick_as_in_pytorch(interpreter):
    array = np.arange(24).reshape(2, 3, 4)
    assert_same(lz.tensor(array)[0, :, [1, 2]], array[0][:, [1, 2]])


def test_nonzero(interpreter):
    assert lz.tensor([[0, 2], [3, 0]]).nonzero().tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("bad", [3, -4, 2**40])
def test_a_bad_index_raises_and_writes_nothing(bad, engine):
    x, other = lz.arange(3), lz.ones(2) + 1
    x[lz.tensor([0, bad])] = 9
    with pytest.raises(IndexError, match=rf"index {bad} .* -3 to 2(.|\n)*test_views.py"):
        lz.sync()
    assert (x.tolist(), other.tolist()) == ([0, 1, 2], [2, 2])


def test_other_checks_of_data(engine):
    with pytest.raises(IndexError, match="gather: index -1 .* 0 to 2"):
        lz.ones(3).gather(0, lz.tensor([-1])).tolist()
    with pytest.raises(ZeroDivisionError, match="remainder"):
        (5 % lz.arange(2)).tolist()


@pytest.mark.cpu
@pytest.mark.parametrize("seed", range(5))
def test_elements_of_a_stored_tensor_are_read_without_a_flush(seed):
    rng = np.random.default_rng(seed)
    array = rng.standard_normal((4, 5, 6))
    x = lz.tensor(array)
    steps = [1, 2, -1, -3]
    for _ in range(10):
        index = tuple(slice(rng.integers(2) or None, None, int(rng.choice(steps))) for _ in "ijk")
        view, expected = x[index], array[index]
        lz.sync()
        with lz.profile() as report:
            while expected.ndim:
                sizes = expected.shape[: rng.integers(1, 4)]
                index = tuple(int(rng.integers(-size, size)) for size in sizes)
                view, expected = view[index], expected[index]
                assert view.tolist() == expected.tolist()
        assert not report.flushes


def test_an_element_that_was_never_recorded_follows_writes_and_history():
    x = lz.tensor([[1.0, 2.0], [3.0, 4.0]])
    row, element = x[1], x[1][0]
    weight = lz.tensor(2.0, requires_grad=True)
    x.mul_(weight)
    assert (row.tolist(), element.item()) == ([6, 8], 6)
    element.backward()
    assert weight.grad.item() == 3
    y = lz.tensor([[1, 2], [3, 4]])
    y[0][1].add_(5)
    assert (y[0] + y[1]).tolist() == [4, 11]


def test_a_mask_that_is_written_selects_anew():
    x, mask = lz.arange(4.0).requires_grad_(), lz.tensor([True, False, True, False])
    first = x[mask]
    mask[0] = False
    second, again = x[mask], (10 * x)[mask]
    assert (first.tolist(), second.tolist(), again.tolist()) == ([0, 2], [2], [20])
    (first.sum() + again.sum()).backward()
    assert x.grad.tolist() == [1, 0, 11, 0]
