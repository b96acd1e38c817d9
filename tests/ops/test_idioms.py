"""PyTorch's older constructors, its common keywords, strides, and the settings of a session."""

import pickle

import numpy as np
import pytest

import lazulite as lz
from lazulite import nn
from lazulite.data import default_collate

pytestmark = pytest.mark.usefixtures("interpreter")


def described(x):
    return x.shape, x.dtype.name


@pytest.mark.cpu
def test_a_constructor_takes_sizes_or_data():
    x = lz.ones(2, 3, dtype=lz.int32)
    assert described(lz.Tensor()) == ((0,), "float32")
    assert described(lz.Tensor(2)) == ((2,), "float32")
    assert described(lz.Tensor(2, 3, 4)) == ((2, 3, 4), "float32")
    assert described(lz.Tensor(x.shape)) == ((2, 3), "float32")
    assert described(lz.LongTensor(x.shape[1:] + x.shape)) == ((3, 2, 3), "int64")
    assert described(x.new(4)) == ((4,), "int32")
    assert lz.Tensor((2, 3)).tolist() == lz.Tensor(np.array([2, 3])).tolist() == [2.0, 3.0]
    assert lz.ByteTensor(range(2)).tolist() == x.new([0, 1]).tolist() == [0, 1]
    lz.Tensor(x).zero_()
    assert not x.any()
    with pytest.raises(TypeError, match="not a size"):
        lz.Tensor(2.5)


@pytest.mark.cpu
def test_tensor_types_convert_and_classify():
    x = lz.ones(2)
    for kind in (lz.LongTensor, "torch.LongTensor", lz.int64):
        assert x.type(kind).type() == "torch.LongTensor"
    assert x.double().type(lz.Tensor).dtype is lz.float32
    kinds = (lz.FloatTensor, lz.LongTensor, lz.cuda.FloatTensor)
    assert [isinstance(x, kind) for kind in kinds] == [True, False, False]
    assert nn.Linear(1, 1).type(lz.DoubleTensor).weight.dtype is lz.float64


def test_a_shape_counts_its_elements():
    shape = lz.ones(2, 3, 4).shape
    assert (shape.numel(), shape[1:].numel(), shape, repr(shape)) == (
        24,
        12,
        (2, 3, 4),
        "(2, 3, 4)",
    )


def test_the_default_type_reaches_every_new_float():
    whole = lz.arange(3)

    def types():
        made = [lz.tensor([0.5]), lz.zeros(1), lz.rand(1), lz.linspace(0, 1, 2), lz.Tensor(1)]
        made += [whole / 2, whole * 0.5, whole.exp(), nn.Linear(1, 1).weight]
        made += [nn.Transformer.generate_square_subsequent_mask(2), default_collate([1, 0.5])]
        return {x.dtype for x in made}

    assert types() == {lz.float32}
    lz.set_default_dtype(lz.float64)
    try:
        assert types() == {lz.float64}
    finally:
        lz.set_default_dtype(lz.float32)
    assert types() == {lz.float32}


def test_functions_take_pytorchs_keywords():
    x = lz.tensor([[1.0, 4.0], [3.0, 2.0]])
    assert lz.sum(input=x, axis=0).tolist() == [4, 6]
    assert lz.where(x > 2, input=x, other=0).tolist() == [[0, 4], [3, 0]]
    assert lz.mm(input=x, mat2=lz.eye(2)).tolist() == lz.max(x, other=x - 1).tolist() == x.tolist()
    assert lz.zeros(1, layout=lz.strided, pin_memory=False).tolist() == [0]
    assert x.add(2, x).tolist() == x.addcmul(2, x, lz.ones(2)).tolist() == [[3, 12], [9, 6]]
    assert pickle.loads(pickle.dumps(lz.clip)) is lz.clamp
    with pytest.raises(ValueError, match="lacks the layout"):
        lz.zeros(1, layout="sparse")


def test_out_is_written_and_resized():
    x, whole = lz.tensor([[1.0, 4.0], [3.0, 2.0]]), lz.zeros(2, 2)
    row = whole[1]
    assert lz.sum(x, 0, out=row) is row
    assert whole.tolist() == [[0, 0], [4, 6]]
    values, indices = lz.empty(0), lz.empty(0, dtype=lz.int64)
    assert lz.max(x, 1, out=(values, indices)).indices is indices
    assert (values.tolist(), indices.tolist()) == ([4, 3], [1, 0])
    assert lz.ones(3, out=indices).tolist() == [1, 1, 1]
    with pytest.raises(lz.DTypeError, match="does not fit"):
        lz.exp(x, out=indices)


def test_strides_are_numpys():
    array = np.arange(24).reshape(2, 3, 4)
    x = lz.tensor(array)
    for pick in (lambda a: a, lambda a: a.swapaxes(0, 2), lambda a: a[1, :, 1::2]):
        assert pick(x).stride() == tuple(step // 8 for step in pick(array).strides)
        assert pick(x).storage_offset() == pick(array).flat[0]


def test_as_strided_is_a_view_within_its_tensor():
    x = lz.arange(6.0, requires_grad=True)
    windows = x.as_strided((2, 3), (2, 1), 1)
    windows.sum().backward()
    assert (windows.tolist(), x.grad.tolist()) == ([[1, 2, 3], [3, 4, 5]], [0, 1, 1, 2, 1, 1])
    x.detach()[1:].as_strided((2,), (3,)).zero_()
    assert x.tolist() == [0, 0, 2, 3, 0, 5]
    with pytest.raises(lz.ShapeError, match="within"):
        x.as_strided((4,), (2,))


def test_resizing_keeps_the_first_elements():
    x = lz.arange(6)
    assert x.resize_(2, 2).tolist() == [[0, 1], [2, 3]]
    assert x.resize_as_(lz.ones(5)).tolist() == [0, 1, 2, 3, 0]


def test_small_conveniences():
    x = lz.arange(6).view(2, 3)
    assert x.sum_to_size(1, 3).tolist() == [[3, 5, 7]]
    assert reversed(x).tolist() == [[3, 4, 5], [0, 1, 2]]
    assert lz.diagflat(x[:1, 1:]).tolist() == [[1, 0], [0, 2]]
    assert x.clone().fill_diagonal_(9).tolist() == [[9, 1, 2], [3, 9, 5]]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_nextafter_is_numpys(dtype):
    limits = np.finfo(dtype)
    sizes = [0, 1, 2, 0.75, limits.tiny, limits.smallest_subnormal, limits.max, np.inf, np.nan]
    sizes += np.exp(np.random.default_rng(0).uniform(-9, 9, 20)).tolist()
    x = np.array([*sizes, *np.negative(sizes)], dtype)
    with np.errstate(over="ignore"):
        expected = np.nextafter(x[:, None], x)
    np.testing.assert_array_equal(lz.nextafter(lz.tensor(x[:, None]), lz.tensor(x)), expected)


@pytest.mark.cpu
def test_print_options():
    x = lz.tensor([0.123456, 1000.0])
    lz.set_printoptions(precision=2, sci_mode=False)
    try:
        assert repr(x) == "tensor([   0.12, 1000.00])"
    finally:
        lz.set_printoptions(profile="default")
    assert repr(x) == "tensor([1.2346e-01, 1.0000e+03])"


def test_a_missing_device_can_be_named_but_not_used():
    device = lz.device("cuda", 99)
    assert (device.type, device.index) == ("cuda", 99)
    for use in (lambda: lz.ones(1, device=device), lambda: lz.ones(1).to(device)):
        with pytest.raises(lz.DeviceError, match="not available"):
            use()
    lz.sync()
    assert lz.ones(1).item() == 1
