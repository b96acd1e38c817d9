"""What is settled when an operation is recorded: its type, its errors and its one node."""

import numpy as np
import pytest

import lazulite as lz
from lazulite import DTypeError, ShapeError
from lazulite.core.ir.expand import expand
from lazulite.core.ir.graph import Call
from lazulite.core.recording.tape import local
from support import recorded

pytestmark = pytest.mark.usefixtures("interpreter")


def ones(dtype, *shape):
    return lz.ones(shape or (2,), dtype=dtype)


TYPES = [
    (lambda: ones(lz.uint8) + 1, lz.uint8),
    (lambda: ones(lz.uint8) + ones(lz.int8), lz.int16),
    (lambda: ones(lz.int32) * 0.5, lz.float32),
    (lambda: ones(lz.int64) / 2, lz.float32),
    (lambda: ones(lz.half) * 0.5, lz.half),
    (lambda: ones(lz.float32) + lz.tensor(1.0, lz.double), lz.float32),
    (lambda: ones(lz.float32) + np.ones(2), lz.float64),
    (lambda: np.ones(2, np.float32) * ones(lz.float32), lz.float32),
    (lambda: np.float64(2) * ones(lz.float32), lz.float32),
    (lambda: ones(lz.bool) + 1, lz.int64),
    (lambda: ones(lz.int32) ** 2, lz.int32),
    (lambda: ones(lz.int32) ** 2.0, lz.float32),
    (lambda: ones(lz.int32).exp(), lz.float32),
    (lambda: ones(lz.int32).floor(), lz.int32),
    (lambda: ones(lz.int32).clamp(0.5), lz.float32),
    (lambda: ones(lz.uint8).sum(), lz.int64),
    (lambda: ones(lz.half).softmax(0, lz.float32), lz.float32),
    (lambda: ones(lz.float32).add_(ones(lz.double)), lz.float32),
    (lambda: lz.cat([ones(lz.int64), ones(lz.half)]), lz.half),
    (lambda: lz.add(1, 2.5), lz.float32),
    (lambda: lz.exp(1), lz.float32),
    (lambda: lz.lt(1, 2), lz.bool),
    (lambda: lz.where(ones(lz.bool), 1.0, 0), lz.float32),
    (lambda: lz.where(True, 1, 0), lz.int64),
    (lambda: lz.full((2,), 1), lz.int64),
    (lambda: lz.full((2,), 1.0), lz.float32),
    (lambda: lz.full((2,), True), lz.bool),
    (lambda: lz.arange(3.0), lz.float32),
]


@pytest.mark.parametrize(("make", "dtype"), TYPES)
def test_result_type(make, dtype):
    result = make()
    assert result.dtype is dtype
    assert result.numpy().dtype == dtype.numpy


def test_numbers_are_not_first_squeezed_into_a_narrow_type():
    assert (lz.tensor([156], lz.uint8) == -100).tolist() == [False]
    assert (lz.tensor([1e-3], lz.half) * 1e6).item() == pytest.approx(1000, rel=1e-3)


ERRORS = [
    (lambda x: x + lz.ones(4), ShapeError, r"add: shapes \(2, 3\) and \(4,\)"),
    (lambda x: x + "a", DTypeError, "add: .* not str"),
    (lambda x: x * None, DTypeError, "mul: .* not None"),
    (lambda x: x & x, DTypeError, "bitwise_and"),
    (lambda x: -x.bool(), DTypeError, "neg: .*bool"),
    (lambda x: x.long() ** -1, DTypeError, "negative powers"),
    (lambda x: x.long() // 0, ZeroDivisionError, "floor_divide"),
    (lambda x: x.long().div_(2), DTypeError, "div_: a float32 result does not fit in int64"),
    (lambda x: x[0].add_(x), ShapeError, r"add_: .*\(2, 3\).*\(3,\)"),
    (lambda x: x.copy_(lz.ones(4)), ShapeError, r"copy_: .*\(4,\).*\(2, 3\)"),
    (lambda x: x.clamp(), ValueError, "clamp"),
    (lambda x: lz.where(x, x, x), DTypeError, "where: .*bool"),
    (lambda x: x @ x, ShapeError, r"matmul: \(2, 3\) has 3 columns"),
    (lambda x: x @ x.T.double(), DTypeError, "matmul: .*float64"),
    (lambda x: x.sum(2), IndexError, r"sum: dim 2 .*\(2, 3\)"),
    (lambda x: x.sum((0, -2)), ShapeError, "twice"),
    (lambda x: x.long().mean(), DTypeError, "mean: .*int64"),
    (lambda x: x[:0].argmax(0), ShapeError, "argmax: .*no elements"),
    (lambda x: x.reshape(4, -1), ShapeError, r"reshape: \(2, 3\) has 6"),
    (lambda x: x.reshape(-2, -3), ShapeError, "reshape"),
    (lambda x: x.reshape(2.0, 3), DTypeError, "integers"),
    (lambda x: x.permute(0, 0), ShapeError, "permute"),
    (lambda x: x.expand(4, 3), ShapeError, "expand"),
    (lambda x: x[:1].expand(4, 3).zero_(), RuntimeError, "expanded"),
    (lambda x: lz.cat([x, x.T]), ShapeError, r"cat: shapes \(2, 3\) and \(3, 2\)"),
    (lambda x: lz.cat([]), DTypeError, "cat"),
    (lambda x: lz.stack([x, x[0]]), ShapeError, "stack"),
    (lambda x: x[2], IndexError, r"2 is out of range for dimension 0 of shape \(2, 3\)"),
    (lambda x: x[0, 0, 0], IndexError, "too many"),
    (lambda x: x[x], IndexError, "float32"),
    (lambda x: x[1.0], IndexError, "float"),
    (lambda x: x[[True] * 3], IndexError, "mask"),
    (lambda x: x[[0, 1], [0, 1, 2]], IndexError, "broadcast"),
    (lambda x: x.gather(0, lz.zeros(1, 4).long()), ShapeError, "gather"),
    (lambda x: bool(x), ShapeError, "any"),
    (lambda x: x.to("tpu"), ValueError, "tpu"),
    (lambda x: lz.zeros(-1), ShapeError, "shape"),
    (lambda x: lz.eye(-1), ShapeError, "shape"),
    (lambda x: lz.arange(0, 1, 0), ValueError, "arange"),
    (lambda x: lz.tensor([[1, 2], [3]]), ShapeError, "rectangular"),
    (lambda x: lz.tensor(["a"]), DTypeError, "numbers"),
    (lambda x: lz.tensor([1j], lz.float32), DTypeError, "complex"),
    (lambda x: lz.rand(2, dtype=lz.int64), DTypeError, "floating"),
    (lambda x: lz.randint(300, (2,), dtype=lz.uint8), ValueError, "uint8"),
]


@pytest.mark.parametrize(("misuse", "error", "message"), ERRORS, ids=[row[2] for row in ERRORS])
def test_misuse_raises_at_once(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse(lz.ones(2, 3))


ONE_NODE = {
    "add": lambda x: 1 + x,
    "mul": lambda x: x.mul_(2),
    "power": lambda x: x**2,
    "std": lambda x: x.std(1),
    "max": lambda x: x.max(1),
    "log_softmax": lambda x: x.log_softmax(1),
    "matmul": lambda x: x @ x,
    "reshape": lambda x: x.flatten(),
    "slice": lambda x: x[1, None, 1:],
    "index": lambda x: x[1:, [0, 2]],
    "write": lambda x: x.__setitem__(1, 2),
    "stack": lambda x: lz.stack([x, x, x]),
    "normal": lambda x: x.normal_(),
}


@pytest.mark.parametrize("name", ONE_NODE)
def test_a_function_records_one_node(name):
    x = lz.ones(3, 3)
    assert recorded(lambda: ONE_NODE[name](x)) == [name]


def calls(function):
    recorded(function)
    return [entry for entry in local.tape.calls if isinstance(entry, Call)]


def test_numbers_and_offsets_are_not_in_the_key():
    x = lz.ones(9, 9)

    def step(t):
        x[t, t : t + 2] = x[t + 1, :2] * t + lz.full((2,), t) + lz.rand(2)

    assert calls(lambda: step(1)) == calls(lambda: step(5))


def test_a_weight_shared_by_a_batch_has_one_product_as_its_gradient():
    x, weight = lz.ones(2, 3, 4), lz.ones(4, 5, requires_grad=True)
    call = calls(lambda: (x @ weight).backward(lz.ones(2, 3, 5)))[-1]
    assert [term.primitive.name for term in expand(call.body).nodes] == ["contract"]


@pytest.mark.parametrize("name", ["relu", "sigmoid", "softmax", "log_softmax"])
def test_an_activation_saves_only_its_output(name):
    out = getattr(lz, name)(lz.ones(3, requires_grad=True), *[0] * name.endswith("max"))
    assert out._origin.saved == [out._current()]
