"""Layers: their settings, inferred sizes, initial weights, printing and errors."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lazulite as lz
from lazulite import nn
from lazulite.nn import functional as F
from support import assert_same, between

pytestmark = pytest.mark.usefixtures("interpreter")

X = between(-2, 2, 2, 4, 5, 5).astype(np.float32)
LABELS = np.arange(50).reshape(2, 5, 5) % 4
WEIGHT = np.float32([1, 2, 3, 4])


def values(model):
    return {key: x.tolist() for key, x in model.state_dict().items()}


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (nn.ReLU(), np.maximum(X, 0)),
        (nn.ReLU(inplace=True), np.maximum(X, 0)),
        (nn.Sigmoid(), 1 / (1 + np.exp(-X))),
        (nn.Tanh(), np.tanh(X)),
        (nn.Softmax(1), np.exp(X) / np.exp(X).sum(1, keepdims=True)),
        (nn.LogSoftmax(dim=-1), X - np.log(np.exp(X).sum(-1, keepdims=True))),
        (nn.Flatten(), X.reshape(2, 100)),
        (nn.Flatten(0, 2), X.reshape(40, 5)),
        (nn.Identity(3), X),
        (nn.Dropout().eval(), X),
        (nn.MaxPool2d(5), X.max((2, 3), keepdims=True)),
        (nn.MaxPool2d(1, stride=2), X[..., ::2, ::2]),
    ],
    ids=lambda x: repr(x) if isinstance(x, nn.Module) else "",
)
def test_layers_without_parameters(layer, expected):
    assert_same(layer(X), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("layer", "function", "target", "settings"),
    [
        (nn.MSELoss, F.mse_loss, X * X, {"reduction": "sum"}),
        (nn.NLLLoss, F.nll_loss, LABELS, {"weight": WEIGHT, "reduction": "none"}),
        (nn.CrossEntropyLoss, F.cross_entropy, LABELS, {"ignore_index": 1, "label_smoothing": 0.1}),
    ],
)
def test_losses_pass_on_their_settings(layer, function, target, settings):
    assert_same(layer(**settings)(X, target), function(X, target, **settings).numpy())


def test_layers_with_parameters_pass_on_their_settings():
    settings = {"stride": 2, "padding": (1, 0), "dilation": (2, 1), "groups": 2}
    conv = nn.Conv2d(6, kernel_size=3, activation=F.tanh, **settings)
    y = conv(X)
    assert_same(y, F.conv2d(X, conv.weight, conv.bias, **settings).tanh().numpy())
    dense = nn.Linear(5, 3, bias=False, activation=F.relu)
    assert_same(dense(X), np.maximum(X @ dense.weight.numpy().T, 0), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("make", "inputs", "shape"),
    [
        (nn.Linear, 5, (6, 5)),
        (partial(nn.Conv2d, kernel_size=(3, 2)), 4, (6, 4, 3, 2)),
        (partial(nn.Conv2d, kernel_size=3, groups=2), 4, (6, 2, 3, 3)),
    ],
)
def test_every_spelling_and_copy_draws_the_same_weights(make, inputs, shape):
    explicit = make(inputs, 6)
    lz.manual_seed(0)
    inferred = make(6)
    weight = inferred.weight
    for layer in (copy.deepcopy(inferred), pickle.loads(pickle.dumps(inferred)), inferred):
        lz.rand(3)
        layer(X)
        assert values(layer) == values(explicit)
    assert inferred.weight is weight
    assert (type(weight), weight.shape, weight.requires_grad) == (nn.Parameter, shape, True)


@pytest.mark.parametrize(
    ("rule", "deviation", "bound"),
    [
        (None, (1 / 180 / 3) ** 0.5, (1 / 180) ** 0.5),
        (nn.init.xavier_uniform_, (2 / 540) ** 0.5, (6 / 540) ** 0.5),
        (nn.init.xavier_normal_, (2 / 540) ** 0.5, np.inf),
        (nn.init.kaiming_uniform_, (2 / 180) ** 0.5, (6 / 180) ** 0.5),
        (partial(nn.init.kaiming_normal_, mode="fan_out", nonlinearity="selu"), 0.75 / 19, np.inf),
        (lambda weight: nn.init.uniform_(weight, -0.07, 0.07), 0.07 / 3**0.5, 0.07),
    ],
)
@pytest.mark.parametrize("sizes", [(20, 40), (40,)])
def test_initial_weights(sizes, rule, deviation, bound):
    layer = nn.Conv2d(*sizes, kernel_size=3)
    if rule:
        layer.initialize(rule)
    layer(lz.zeros(20, 3, 3))
    weight = layer.weight.numpy()
    assert_allclose([weight.mean(), weight.std()], [0, deviation], atol=0.04 * deviation)
    assert np.abs(weight).max() <= bound
    assert layer.bias.numpy().any() == (rule is None)


@pytest.mark.parametrize(
    "read",
    [
        lambda layer: layer.weight.shape,
        lambda layer: layer.weight.numpy(),
        lambda layer: layer.weight + 1,
        lambda layer: layer.weight.data,
        lambda layer: nn.init.zeros_(layer.weight),
        nn.Module.state_dict,
    ],
)
def test_an_unshaped_parameter_cannot_be_read(read):
    with pytest.raises(lz.ShapeError, match="no shape yet(.|\n)*fix: call the model once"):
        read(nn.Linear(3))


@pytest.mark.parametrize(
    "x", [X.astype("f8"), lz.tensor(X).double(), X.astype(">f4"), np.asfortranarray(X)]
)
def test_input_takes_the_type_of_the_parameters(x):
    for layer in (nn.Linear(2), nn.Conv2d(2, kernel_size=1)):
        assert_same(layer(x), layer(lz.tensor(X)).numpy(), rtol=1e-5, atol=1e-6)
        assert layer.weight.dtype is lz.float32


class Net(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.head = nn.Sequential(F.relu, *layers)

    def forward(self, x):
        return self.head(x)


def test_a_model_prints_as_its_constructor():
    conv = nn.Conv2d(6, kernel_size=3, padding=1, activation=F.relu)
    model = Net(conv, nn.MaxPool2d(2, ceil_mode=True), nn.Flatten(), nn.Linear(54, 20, bias=False))
    assert repr(model).splitlines() == [
        "Net(",
        "    head=Sequential(",
        "        relu,",
        "        Conv2d(6, kernel_size=3, padding=1, activation=relu),  # sized by its first input",
        "        MaxPool2d(2, ceil_mode=True),",
        "        Flatten(),",
        "        Linear(54, 20, bias=False),                            # 1,080 parameters",
        "    ),                                                         # 1,080 so far",
        ")                                                              # 1,080 so far",
    ]
    model(X)
    lines = [" ".join(line.split()) for line in repr(model).splitlines()]
    assert lines[3] == "Conv2d(4, 6, kernel_size=3, padding=1, activation=relu), # 222 parameters"
    assert lines[-1] == ") # 1,302 in all"
    rebuilt = eval(repr(model.head), {**vars(nn), **vars(F)})
    assert repr(rebuilt) == repr(model.head)


def test_a_shape_error_names_the_layer_both_shapes_and_the_fix():
    model = Net(nn.Flatten(), nn.Linear(784, 10))
    with pytest.raises(lz.ShapeError) as caught:
        model(X)
    assert str(caught.value).splitlines() == [
        "linear: input (2, 100) has 100 features, but weight (10, 784) needs 784.",
        "  in: Net.head.2, Linear(784, 10)",
        "  fix: write nn.Linear(100, 10), or nn.Linear(10) to infer the input size.",
    ]
    ours = [
        str(entry.statement).strip() for entry in caught.traceback if str(entry.path) == __file__
    ]
    assert ours == ["model(X)", "return self.head(x)"]
    assert model(lz.zeros(1, 784)).numpy().shape == (1, 10)


@pytest.mark.parametrize(
    ("make", "x", "parts"),
    [
        (lambda: nn.Linear(100, 2), X, ["(2, 4, 5, 5)", "(2, 100)", "fix: put nn.Flatten()"]),
        (lambda: nn.Conv2d(3, 2, 1), X, ["(2, 4, 5, 5)", "(2, 3, 1, 1)", "nn.Conv2d(4, 2, ...)"]),
        (lambda: nn.Conv2d(5, 2, 1), X, ["fix: channels come first: pass x.movedim(-1, 1)"]),
        (lambda: nn.Conv2d(2, kernel_size=1), X[0, 0], ["(5, 5)", "fix: add the missing axes"]),
        (lambda: nn.Conv2d(3, kernel_size=1, groups=3), X, ["4 channels", "3 groups"]),
        (lambda: nn.MaxPool2d(6), X, ["(2, 4, 5, 5)", "(6, 6)", "fix: use a larger input"]),
        (lambda: nn.Linear(2), LABELS, ["holds int64", "fix: pass x.float()"]),
        (lambda: nn.Conv2d(2, 2, 1), LABELS.astype("u1"), ["holds uint8", "x / 255"]),
    ],
)
def test_wrong_input(make, x, parts):
    layer = make()
    with pytest.raises((lz.ShapeError, lz.DTypeError)) as caught:
        Net(layer)(x)
    for part in (*parts, f"in: Net.head.1, {type(layer).__name__}("):
        assert part in str(caught.value)


def test_refused_input_does_not_settle_a_size():
    layer = nn.Conv2d(2, kernel_size=5)
    with pytest.raises(lz.ShapeError, match="too small"):
        layer(np.moveaxis(X, 1, -1))
    assert layer(X).shape == (2, 2, 1, 1)


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda: nn.Linear(2.5), TypeError, "whole number"),
        (lambda: nn.Linear(2, False), TypeError, "whole number"),
        (lambda: nn.Linear(-1, 2), ValueError, "negative"),
        (lambda: nn.Linear(2, activation="relu"), TypeError, "such as F.relu"),
        (lambda: nn.Linear(2, dtype=lz.int64), lz.DTypeError, "floating-point"),
        (lambda: nn.Conv2d(6, 5), TypeError, "kernel_size=3"),
        (lambda: nn.Conv2d(1, 6, (3, 3, 3)), TypeError, "2 of them"),
        (lambda: nn.Conv2d(1, 6, 3, padding_mode="mirror"), ValueError, "reflect.*not .mirror"),
        (lambda: nn.Dropout(2), ValueError, "between 0 and 1"),
        (lambda: nn.Sequential(nn.ReLU), TypeError, r"write ReLU\(\)"),
        (lambda: nn.Sequential([nn.ReLU()]), TypeError, r"\*layers"),
    ],
)
def test_wrong_settings(make, error, cause):
    with pytest.raises(error, match=cause):
        make()


def test_sequential_acts_as_a_list():
    first, second = nn.Linear(5, 3), nn.Linear(2)
    model = nn.Sequential(first, lambda x: x * 2).append(second)
    assert (len(model), model[0], model[-1]) == (3, first, second)
    assert_array_equal(model(X).numpy(), second(first(X) * 2).numpy())
    assert list(model[1:].state_dict()) == ["2.weight", "2.bias"]
    model[1] = F.relu
    model.insert(0, F.tanh)
    assert model.pop(1) is first
    assert list(model) == [F.tanh, F.relu, second]
    with pytest.raises(IndexError, match="Sequential of 3"):
        model[3]
    assert list(nn.Sequential({"body": first}).state_dict()) == ["body.weight", "body.bias"]


@pytest.mark.parametrize(("mode", "numpy_mode"), [("reflect", "reflect"), ("circular", "wrap")])
def test_a_convolution_pads_in_its_mode(mode, numpy_mode):
    conv = nn.Conv2d(2, kernel_size=(2, 3), padding="same", padding_mode=mode)
    y = conv(X)
    whole = np.pad(X, [(0, 0), (0, 0), (0, 1), (1, 1)], numpy_mode)
    assert_same(y, F.conv2d(whole, conv.weight, conv.bias).numpy())


def test_a_transposed_convolution_infers_its_input_and_takes_an_output_size():
    explicit = nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=(1, 0), groups=2)
    lz.manual_seed(0)
    inferred = nn.ConvTranspose2d(6, kernel_size=3, stride=2, padding=1, groups=2)
    assert_same(inferred(X, output_size=(2, 6, 10, 9)), explicit(X).numpy())
    assert (inferred.in_channels, inferred.weight.shape) == (4, (4, 3, 3, 3))
    assert 0.9 < np.abs(inferred.weight.numpy()).max() * 27**0.5 <= 1
    assert repr(eval(repr(explicit), vars(nn))) == repr(explicit)
    with pytest.raises(lz.ShapeError, match=r"cannot give output_size \(11, 9\)"):
        inferred(X, (11, 9))
    with pytest.raises(lz.ShapeError, match=r"nn.ConvTranspose2d\(2, 6, ...\)"):
        inferred(X[:, :2])


@pytest.mark.parametrize(
    ("a", "b", "mean", "deviation"),
    [(-2, 2, 0, 0.8796), (0, np.inf, 0.7979, 0.6028), (-np.inf, -30, -30.0333, 0.0332)],
)
def test_a_truncated_normal(a, b, mean, deviation):
    z = (nn.init.trunc_normal_(lz.zeros(100, 100), 1, 2, 1 + 2 * a, 1 + 2 * b).numpy() - 1) / 2
    assert a <= z.min() <= z.max() <= b
    assert_allclose([z.mean(), z.std()], [mean, deviation], atol=0.04 * deviation)


def test_orthogonal_and_identity_weights():
    wide = nn.Conv1d(3, 4, 2).initialize(partial(nn.init.orthogonal_, gain=2)).weight
    tall = nn.init.orthogonal_(lz.zeros(6, 4)).numpy()
    for rows in (wide.numpy().reshape(4, 6) / 2, tall.T):
        assert_allclose(rows @ rows.T, np.eye(4), atol=1e-6)
    assert nn.init.eye_(nn.Linear(3, 2).weight).tolist() == [[1, 0, 0], [0, 1, 0]]


def test_module_list_acts_as_a_list():
    first, second = nn.Linear(5, 3), nn.Linear(3, 2)
    layers = nn.ModuleList([first, None])
    layers += [second]
    assert (len(layers), layers[-1], second in layers) == (3, second, True)
    assert list(layers.state_dict()) == ["0.weight", "0.bias", "2.weight", "2.bias"]
    assert list(layers[2:].state_dict()) == ["0.weight", "0.bias"]
    assert list(reversed(layers + layers[:1])) == [first, second, None, first]
    with pytest.raises(TypeError, match="not a layer"):
        layers.extend([first, 3])
    assert len(layers) == 3


def test_module_dict_acts_as_a_dict():
    head = nn.Linear(3, 2)
    layers = nn.ModuleDict({"head": head, "body": nn.ReLU()})
    assert (layers["head"], layers.head, list(layers)) == (head, head, ["head", "body"])
    assert list(layers.state_dict()) == ["head.weight", "head.bias"]
    del layers["body"]
    assert (dict(layers), "body" in layers) == ({"head": head}, False)
    for key in ("train", "a.b", 1):
        with pytest.raises(KeyError, match="ModuleDict"):
            layers[key] = head


def test_parameter_containers_make_tensors_parameters():
    listed = nn.ParameterList([lz.ones(2)]).append(nn.Parameter(lz.ones(3)))
    keyed = nn.ParameterDict({"b": lz.ones(1), "a": listed[1]})
    assert [(name, x.shape) for name, x in listed.named_parameters()] == [("0", (2,)), ("1", (3,))]
    assert list(keyed.state_dict()) == ["a", "b"]
    assert keyed["a"] is listed[1]
    assert keyed["b"].requires_grad
    assert keyed.copy().pop("a") is keyed["a"]
