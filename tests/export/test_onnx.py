"""ONNX Runtime gives what lazulite gives, at batch sizes other than the example's."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import lazulite as lz
from benchmarks.networks import NETWORKS
from exported import assert_reproduces, operators, run
from lazulite import nn
from lazulite.core.ir import primitives
from lazulite.core.record import composite
from lazulite.export import ExportError, writing
from lazulite.export.primitives import PRIMITIVES
from lazulite.nn import functional as F

PATH = "model.onnx"
ROW, IMAGE, SEQUENCE = (6,), (4, 7, 6), (5, 8)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch, interpreter):
    monkeypatch.chdir(tmp_path)


class Wrapped(nn.Module):
    def __init__(self, function):
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def exported(model, shape, **options):
    model = model if isinstance(model, nn.Module) else Wrapped(model)
    lz.export_onnx(model, normal(2, *shape), PATH, **options)
    return model


def written(x):
    x = x * 1
    x[:, 1::2, 2:5, ::-2] = x[:, :1, :3, :3]
    x[:, 0] = 7
    return x


def whole(x):
    a, b = (x * 9).long(), lz.tensor([2, -3, 4, -5, 6, 7])
    return a // b, a % b, (a & b) | (a ^ ~b), a.to(lz.uint8) * 40, a.maximum(b), a @ b


def trained(norm):
    norm(normal(3, *IMAGE) * 2 + 1)
    return norm


CASES = {
    "unary": (lambda x: [-x.abs().sqrt().log().exp(), x.sin().cos().tanh().erf()], ROW),
    "rounding": (lambda x: [f(x * 3) for f in (lz.floor, lz.ceil, lz.round, lz.trunc)], ROW),
    "near zero": (lambda x: [f(x.abs() * 1e-6) * 1e6 for f in (lz.expm1, lz.log1p)], ROW),
    "far from zero": (lambda x: [(x * 9).expm1(), (x.abs() * 9).log1p(), x.abs().log2()], ROW),
    "binary": (lambda x: [f(x, x.flip(1)) for f in (lz.atan2, lz.remainder, lz.minimum)], ROW),
    "powers": (lambda x: [x.abs() ** x / 3 - 2, x // 0.3], ROW),
    "whole numbers": (whole, ROW),
    "logic": (lambda x: [lz.where(x > 0, x <= 1, x != 0) ^ (x == x), (x < 1).all(1)], ROW),
    "other types": (lambda x: [x.double().softmax(1), (x.half() * 2).sum(1)], ROW),
    "reductions": (lambda x: [x.prod(1), x.amin((1, 3)), *x.max(2), x.var(1), x.cumsum(2)], IMAGE),
    "views": (lambda x: x.permute(0, 3, 1, 2)[:, 1::2, :, ::-1].reshape(len(x), -1), IMAGE),
    "writes": (written, IMAGE),
    "joins": (lambda x: [lz.cat([x, x[:, 2:]], 1), lz.stack([x, x * 2], -1), x.repeat(2, 1)], ROW),
    "lookups": (lambda x: [x[:, [3, 0, 0]], x.gather(1, x.argmax(1, keepdim=True))], ROW),
    "scatter amax": (lambda x: x.scatter_reduce(1, (x > 0).long(), -x, "amax"), ROW),
    "scatter": (lambda x: x.scatter_add(1, (x > 0).long(), x).scatter(1, (x > 9).long(), 2), ROW),
    "order": (lambda x: [*x.round().sort(1), *x.topk(2), *x.median(2), *x.cummax(2)], IMAGE),
    "einsum": (lambda x: lz.einsum("bchw,bdhw->dbc", x, x[:, :3]), IMAGE),
    "across the batch": (lambda x: [x - x.mean(0), x.sum() / len(x), x.var(0, False), x[-1]], ROW),
    "pairs": (lambda x: (x @ x.T + lz.eye(len(x))).flatten() * lz.arange(len(x) ** 2), ROW),
    "halves": (lambda x: [x[: (len(x) + 1) // 2] * 2, x.new_ones(len(x) // 2 + 1)], ROW),
    "constant that is read": (lambda x: x[:, lz.arange(6) % 2 == 0] * lz.ones(2).sum().item(), ROW),
    "identity": (lambda x: {"same": x, "again": x, "constant": lz.tensor([1, 2])}, ROW),
    "activations": (lambda x: [f(x * 3) for f in (F.relu6, F.hardswish, F.elu, F.mish)], ROW),
    "gelu": (lambda x: [F.gelu(x), F.gelu(x, "tanh"), F.silu(x), F.log_softmax(x, 1)], ROW),
    "conv": (lambda: nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 2), groups=2), IMAGE),
    "conv same": (lambda: nn.Conv1d(3, kernel_size=4, padding="same", bias=False), SEQUENCE),
    "conv reflect": (lambda: nn.Conv2d(4, 2, 3, padding=1, padding_mode="reflect"), IMAGE),
    "conv in float64": (lambda: nn.Conv2d(4, 2, 3, 2, 1, 2, groups=2).double(), IMAGE),
    "transposed": (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=1, groups=2), IMAGE),
    "max pool": (lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True), IMAGE),
    "avg pool": (lambda x: [F.avg_pool2d(x, 3, 2, 1, *on) for on in np.ndindex(2, 2)], IMAGE),
    "adaptive": (lambda x: [F.adaptive_avg_pool2d(x, size) for size in (1, (7, 2), 4)], IMAGE),
    "resizing": (lambda x: [F.interpolate(x, None, 2, m) for m in ("nearest", "bilinear")], IMAGE),
    "batch norm": (lambda: trained(nn.BatchNorm2d(affine=False)), IMAGE),
    "other norms": (lambda x: [F.group_norm(x, 2), F.rms_norm(x, 6), F.layer_norm(x, 6)], IMAGE),
    "lstm": (lambda: nn.LSTM(8, 4, batch_first=True, bidirectional=True), SEQUENCE),
    "encoder": (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), SEQUENCE),
    "causal": (lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True), IMAGE),
}


@pytest.mark.parametrize("name", CASES)
def test_operation(name):
    function, shape = CASES[name]
    model = exported(function if function.__code__.co_argcount else function(), shape)
    for size in (1, 9):
        assert_reproduces(PATH, model, normal(size, *shape))


def test_every_primitive_has_a_rule():
    kinds = {x for x in vars(primitives).values() if isinstance(x, type)}
    assert kinds - PRIMITIVES.keys() == {
        primitives.Primitive,
        primitives.Identity,
        primitives.HostCall,
    }


@pytest.mark.parametrize("name", NETWORKS)
def test_a_reference_network_is_only_its_layers(name):
    network = NETWORKS[name]
    model = exported(network.layers(nn), network.input_shape)
    assert model.training
    assert_reproduces(PATH, model, normal(3, *network.input_shape))
    assert set(operators(PATH)) <= {"Conv", "MaxPool", "Relu", "Reshape", "Gemm", "Identity"}


def test_names_and_shapes():
    model = nn.Sequential(nn.Conv2d(2, kernel_size=3), nn.BatchNorm2d(), nn.Flatten(), nn.Linear(3))
    graph = exported(model, IMAGE) and onnx.load(PATH).graph
    saved = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
    for key, x in model.state_dict().items():
        if x.dtype.is_floating_point:
            assert_array_equal(saved[key], x.numpy(), strict=True)
    shapes = {
        x.name: [size.dim_param or size.dim_value for size in x.type.tensor_type.shape.dim]
        for x in (*graph.input, *graph.output)
    }
    assert shapes == {"input": ["batch", *IMAGE], "output": ["batch", 3]}


def test_a_weight_may_be_named_like_the_input():
    model = Wrapped(lambda x: x * model.input + model.output)
    model.input, model.output = nn.Parameter(lz.randn(6)), nn.Parameter(lz.randn(6))
    assert_reproduces(PATH, exported(model, ROW), normal(3, 6))


def test_state_that_is_a_view_or_tied():
    model = Wrapped(lambda x: model.second(model.first(x)) * model.mask[:, :3])
    model.first, model.second = nn.Linear(3, 3), nn.Linear(3, 3)
    model.second.weight = model.first.weight
    model.register_buffer("mask", lz.arange(6.0).view(1, 6))
    assert_reproduces(PATH, exported(model, (3,)), normal(4, 3))
    saved = {x.name: x.dims for x in onnx.load(PATH).graph.initializer if x.name[0] != "%"}
    assert saved == {"first.weight": [3, 3], "first.bias": [3], "second.bias": [3], "mask": [1, 6]}


def test_several_arguments():
    model = Wrapped(lambda x, y, shared, power=2: (x + y[:, None]) * shared**power)
    lz.export_onnx(model, (normal(2, 6), lz.zeros(2), normal(6), 2), PATH)
    assert_reproduces(PATH, model, normal(4, 6), normal(4), normal(6))


@pytest.mark.parametrize("bad", [-1, 10])
def test_a_bad_index_raises_in_the_runtime_too(bad):
    model = nn.Embedding(10, 4)
    lz.export_onnx(model, np.zeros((1, 2), np.int32), PATH)
    assert_reproduces(PATH, model, np.int32([[0, 9], [4, 4], [1, 2]]))
    with pytest.raises(Exception, match="out of range for 10 rows"):
        run(PATH, np.int32([[1, bad]]))


def test_a_users_composite_is_not_taken_for_its_namesake():
    @composite
    def relu(x):
        return x + 1

    assert_reproduces(PATH, exported(relu, ROW), normal(3, 6))


def test_what_a_model_keeps_stays_usable():
    def forward(x):
        if not hasattr(model, "ramp"):
            model.ramp = lz.arange(6.0).exp()
        model.last = x * model.ramp
        return model.last

    model = Wrapped(forward)
    exported(model, ROW)
    assert not model.last.any()
    assert_reproduces(PATH, model, normal(3, 6))


def test_a_call_longer_than_the_tape():
    def forward(x):
        for _ in range(4200):
            x = -x
        return x

    assert_reproduces(PATH, exported(forward, ROW, fixed_batch=True), normal(2, 6))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x if x.sum() > 0 else -x, r"__bool__, which hands.*\n  at: .*test_onnx"),
        (lambda x: x * x.max().item(), "export item,"),
        (lambda x: x.unique(), "export unique,"),
        (lambda x: x[x > 0], "export (__)?getitem"),
        (lambda x: x.long() << 2, "export bitwise_left_shift: ONNX has no"),
        (lambda x: F.dropout(x, 0.5), "export dropout"),
        (lambda x: x * np.random.default_rng().random(), "export mul, which is random"),
        (lambda x: None, "returns no tensor"),
    ],
)
@pytest.mark.parametrize("fixed_batch", [False, True])
def test_a_refusal_names_the_operation_and_keeps_the_file(function, cause, fixed_batch):
    Path(PATH).write_text("as it was")
    with pytest.raises(ExportError, match=cause):
        exported(function, ROW, fixed_batch=fixed_batch)
    assert [path.read_text() for path in Path().iterdir()] == ["as it was"]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: lz.stack([row * 2 for row in x]), "batch of 5 than.*test_onnx"),
        (lambda x: lz.cat([part - part.mean() for part in x.split(256)]), "other work for a batch"),
        (lambda x: x.relu() if len(x) == 1 else x.tanh(), "batch of 1, at tanh or relu"),
        (lambda x: x * (2 if len(x) == 3 else 5), "batch of 3, at mul"),
        (lambda x: x * (2 if len(x) == 128 else 5), "batch of 128, at mul"),
        (lambda x: x * (2 if len(x) in {16, 32} else 5), "batch of 5 than"),
        (lambda x: x[:, :2] if len(x) == 1 else x, "batch of 1, at its outputs"),
        (lambda x: x * (1 / len(x)), "batch of 5 than"),
        (lambda x: x + np.ones(x.shape, np.float32), "batch of 5 than"),
        (lambda x: x.view(len(x) // 2, 12), "fails for a batch of 37"),
    ],
)
def test_a_batch_that_cannot_be_free_can_be_fixed(function, cause):
    with pytest.raises(ExportError, match=f"(?s){cause}.*fixed_batch=True"):
        exported(function, ROW)
    assert_reproduces(PATH, exported(function, ROW, fixed_batch=True), normal(2, 6))


def test_the_length_can_be_free_too():
    class Reader(nn.Module):
        def __init__(self):
            self.words, self.places = nn.Embedding(10, 8), nn.Parameter(lz.randn(20, 8))
            self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

        def forward(self, words, padding):
            x = self.words(words) + self.places[: words.shape[1]]
            x = self.layer(x, src_key_padding_mask=padding)
            return F.scaled_dot_product_attention(x, x, x, is_causal=True), x[:, -1], x.mean(1)

    def example(*shape):
        words = np.random.default_rng(0).integers(10, size=shape)
        return words, (words > 7) & (np.arange(shape[1]) > 0)

    model = Reader()
    lz.export_onnx(model, example(1, 6), PATH, free_dims={1: "length"})
    sizes = onnx.load(PATH).graph.output[0].type.tensor_type.shape.dim
    assert [size.dim_param or size.dim_value for size in sizes] == ["batch", "length", 8]
    for shape in (1, 1), (3, 2), (2, 13), (5, 20):
        assert_reproduces(PATH, model, *example(*shape))
    with pytest.raises(Exception, match="not exported for this length|broadcast"):
        run(PATH, *example(2, 21))


def test_an_images_size_can_be_free():
    model = nn.Sequential(nn.Conv2d(4, 3, 3, 2, 1), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1))
    lz.export_onnx(model, lz.zeros(1, 4, 32, 32), PATH, free_dims={2: "height", 3: "width"})
    for shape in (2, 4, 9, 30), (1, 4, 64, 11):
        assert_reproduces(PATH, model, normal(*shape))


@pytest.mark.parametrize("ceil_mode", [False, True])
def test_a_padded_max_pool_takes_odd_and_even_sizes(ceil_mode):
    model = nn.MaxPool2d(3, 2, 1, ceil_mode=ceil_mode)
    lz.export_onnx(model, lz.zeros(1, 4, 32, 32), PATH, free_dims={2: "height", 3: "width"})
    for shape in (2, 4, 9, 30), (1, 4, 64, 11):
        assert_reproduces(PATH, model, normal(*shape))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.RNN(8, 4, nonlinearity="relu", bias=False, batch_first=True),
        lambda: nn.GRU(8, 4, 2, batch_first=True),
        lambda: nn.LSTM(8, 4, 2, batch_first=True, bidirectional=True, proj_size=3),
    ],
)
def test_a_recurrent_layers_length_can_be_free(make):
    model = exported(make(), SEQUENCE, free_dims={1: "length"})
    loops = [node for node in onnx.load(PATH).graph.node if node.op_type == "Scan"]
    assert len(loops) == model.num_layers * (1 + model.bidirectional)
    assert all(len(loop.output) <= 4 for loop in loops)  # no gate is kept for all the steps
    for shape in (1, 1), (3, 2), (2, 13), (1, 40):
        assert_reproduces(PATH, model, normal(*shape, 8))


def test_one_recurrent_layer_can_start_from_the_state_of_another():
    class Translator(nn.Module):
        def __init__(self):
            self.words, self.layer = nn.Embedding(10, 8), nn.LSTM(8, 4, batch_first=True)

        def forward(self, words):
            x = self.words(words)
            return self.layer(x.flip(1), self.layer(x)[1])[0][:, -1]

    model, words = Translator(), np.random.default_rng(0).integers(10, size=(3, 9))
    lz.export_onnx(model, words[:1, :1], PATH, free_dims={1: "length"})
    assert_reproduces(PATH, model, words)
    assert_reproduces(PATH, model, words[:1, :1])


def test_state_is_refused_and_left_as_it_was():
    model = Wrapped(lambda x: x * model.calls.add_(1))
    model.register_buffer("calls", lz.zeros(()))
    with pytest.raises(ExportError, match="writes to calls"):
        exported(model, ROW)
    assert model.calls.item() == 0


def test_mistakes(monkeypatch):
    with pytest.raises(TypeError, match="expected a Module"):
        lz.export_onnx(F.relu, lz.zeros(1, 2), PATH)
    with pytest.raises(TypeError, match="none inside a list"):
        lz.export_onnx(nn.ReLU(), [lz.zeros(1, 2)], PATH)
    with pytest.raises(ExportError, match="no batch dimension"):
        lz.export_onnx(nn.ReLU(), lz.zeros(()), PATH)
    with pytest.raises(lz.ShapeError, match="needs 3"):
        exported(nn.Linear(3, 2), ROW)
    monkeypatch.setattr(writing, "MAX_BYTES", 50)
    with pytest.raises(ExportError, match="take 56 bytes"):
        exported(nn.Linear(6, 2), ROW)
