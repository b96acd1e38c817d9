"""Recurrent layers and cells, against a loop in NumPy."""

import copy

import numpy as np
import pytest

import lazulite as lz
from lazulite import nn
from lazulite.core import programs
from lazulite.nn.utils import rnn
from support import Case, assert_same, between, check, recorded, table


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def step(mode, weights, x, h, c=None):
    a = x @ weights["weight_ih"].T + weights.get("bias_ih", 0)
    b = h @ weights["weight_hh"].T + weights.get("bias_hh", 0)
    if mode == "LSTM":
        i, f, g, o = np.split(a + b, 4, -1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
        return (h @ weights["weight_hr"].T if "weight_hr" in weights else h), c
    if mode == "GRU":
        r, z, _ = np.split(sigmoid(a + b), 3, -1)
        n = np.tanh(np.split(a, 3, -1)[2] + r * np.split(b, 3, -1)[2])
        return ((1 - z) * n + z * h,)
    return (np.tanh(a + b) if mode == "RNN_TANH" else np.maximum(a + b, 0),)


def loop(layer, weights, x, states):
    """The output and the last states."""
    swap = layer.batch_first and x.ndim == 3
    x, last = x.swapaxes(0, 1) if swap else x, []
    for depth in range(layer.num_layers):
        outputs = []
        for suffix, order in [("", 1), ("_reverse", -1)][: 1 + layer.bidirectional]:
            end = f"_l{depth}{suffix}"
            own = {key.removesuffix(end): w for key, w in weights.items() if key.endswith(end)}
            state, hidden = [s[len(last)] for s in states], []
            for x_t in x[::order]:
                state = step(layer.mode, own, x_t, *state)
                hidden.append(state[0])
            outputs.append(np.stack(hidden[::order]))
            last.append(state)
        x = np.concatenate(outputs, -1)
    return [x.swapaxes(0, 1) if swap else x, *map(np.stack, zip(*last, strict=True))]


def flat(lib, results):
    return lib.concat([x.flatten() for x in results])


def listed(states):
    return list(states) if isinstance(states, tuple) else [states]


def row(layer, x, *states, twice=False):
    """A case whose inputs are those of the layer, its states and its weights."""
    shapes = {name: p.shape for name, p in layer.named_parameters()}
    is_cell = isinstance(layer, nn.RNNCellBase)

    def parted(others):
        return others[: len(states)], dict(zip(shapes, others[len(states) :], strict=True))

    def op(x, *others):
        given, weights = parted(others)
        twin = copy.copy(layer)
        vars(twin).update(weights)
        out = twin(x, given[0] if len(given) == 1 else given)
        return flat(lz, listed(out) if is_cell else [out[0], *listed(out[1])])

    def reference(x, *others):
        given, weights = parted(others)
        if is_cell:
            return flat(np, step(layer.mode, weights, x, *given))
        return flat(np, loop(layer, weights, x, given))

    name = f"{repr(layer).partition('  #')[0]} on {x}"
    return Case(name, op, reference, [x, *states, *shapes.values()], twice)


CASES = [
    row(nn.RNN(2, 3), (3, 2, 2), (1, 2, 3)),
    row(nn.GRU(2, 3, batch_first=True), (2, 3, 2), (1, 2, 3)),
    row(nn.LSTM(2, 3, bidirectional=True), (3, 2, 2), (2, 2, 3), (2, 2, 3)),
]
MORE_CASES = [
    row(nn.RNN(2, 2, 2, "relu", bias=False), (3, 2, 2), (2, 2, 2), twice=True),
    row(nn.RNN(2, 2), (1, 2), (1, 2), twice=True),
    row(nn.GRU(1, 2, 2, bidirectional=True), (2, 2, 1), (4, 2, 2), twice=True),
    row(nn.LSTM(2, 2, batch_first=True), (3, 2), (1, 2), (1, 2), twice=True),
    row(nn.LSTM(2, 3, 2, proj_size=2), (3, 1, 2), (2, 1, 2), (2, 1, 3), twice=True),
    row(nn.RNNCell(2, 3, nonlinearity="relu"), (2, 2), (2, 3)),
    row(nn.GRUCell(2, 3, bias=False), (2,), (3,)),
    row(nn.LSTMCell(2, 3), (2, 2), (2, 3), (2, 3)),
]


@table(CASES)
def test_layers(case, engine):
    check(case)


@table(MORE_CASES)
def test_layers_on_the_interpreter(case, interpreter):
    check(case)


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM, nn.RNNCell, nn.GRUCell, nn.LSTMCell])
def test_the_input_size_is_optional_and_states_start_as_zeros(kind, interpreter):
    x = between(-1, 1, 4, 3)
    sized = kind(3, 16)
    lz.manual_seed(0)
    unsized = kind(16)
    assert unsized.input_size is None
    state = unsized(x) if isinstance(sized, nn.RNNCellBase) else unsized(x)[1]
    zeros = tuple(map(lz.zeros_like, state)) if isinstance(state, tuple) else lz.zeros_like(state)
    assert_same(sized(x, zeros)[0], unsized(x)[0].detach().numpy())
    assert unsized.input_size == 3
    assert 0.24 < max(p.abs().max().item() for p in sized.parameters()) <= 0.25


def test_saved_weights_size_a_layer(interpreter):
    saved, fresh = nn.GRU(3, 4, 2), nn.GRU(4, num_layers=2)
    fresh.load_state_dict(saved.state_dict())
    x = between(-1, 1, 5, 2, 3)
    assert_same(fresh(x)[0], saved(x)[0].detach().numpy())
    assert repr(fresh) == "GRU(3, 4, num_layers=2)  # 228 parameters"


def test_dropout_acts_between_layers_while_training(interpreter):
    x = between(-1, 1, 5, 2, 3)
    layer = nn.RNN(3, 4, 2, bias=False, dropout=1)
    out, last = layer(x)
    assert last[0].any()
    assert not out.any()
    assert layer.eval()(x)[0].all()


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
def test_packed_sequences_give_what_each_does_alone(kind, interpreter):
    layer = kind(2, 3, 2, bidirectional=True, dtype=lz.float64)
    parts = [lz.tensor(between(-1, 1, length, 2)) for length in (2, 4, 1)]

    def results(outputs, states):
        every = flat(lz, [*outputs, *(s for own in states for s in own)])
        layer.zero_grad()
        (every**2).sum().backward()
        return flat(lz, [every, *(p.grad for p in layer.parameters())]).detach()

    outputs, states = zip(*map(layer, parts), strict=True)
    alone = results(outputs, map(listed, states))
    packed, last = layer(rnn.pack_sequence(parts, enforce_sorted=False))
    padded, lengths = rnn.pad_packed_sequence(packed, batch_first=True)
    outputs = [y[:length] for y, length in zip(padded, lengths.tolist(), strict=True)]
    together = results(outputs, [[s[:, i] for s in listed(last)] for i in range(3)])
    assert_same(together, alone.numpy())


def test_recording_does_not_grow_with_the_length(interpreter):
    layer = nn.LSTM(3, 4, 2)
    short, long = (recorded(lambda x=x: layer(x)) for x in (lz.zeros(2, 1, 3), lz.zeros(9, 1, 3)))
    assert short == long
    assert long.count("recurrence") == 2


@pytest.mark.cpu
def test_the_kernels_do_not_grow_with_the_length():
    def products(length):
        layer = nn.LSTM(16, 16)
        with programs.engine("compiler"), lz.profile() as report:
            layer(lz.ones(length, 4, 16))[0].sum().backward()
        return sum("contract" in launch.name for launch in report.kernels)

    assert products(50) == products(40) > 0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.GRU(3, 4)(lz.zeros(5, 2, 7)), lz.ShapeError, "7 features"),
        (lambda: nn.GRU(3, 4)(lz.zeros(3)), lz.ShapeError, "length, batch, features"),
        (lambda: nn.GRU(3, 4)(lz.zeros(0, 2, 3)), lz.ShapeError, "at least one step"),
        (lambda: nn.GRU(4)(lz.zeros(5, 2, 3).long()), lz.DTypeError, "floating"),
        (lambda: nn.RNN(4)(lz.zeros(5, 2, 3), lz.zeros(2, 4)), lz.ShapeError, r"is \(1, 2, 4\)"),
        (lambda: nn.LSTMCell(4)(lz.zeros(3), lz.zeros(4)), lz.ShapeError, r"\(4,\) and \(4,\)"),
        (lambda: nn.RNN(3, 4, nonlinearity="gelu"), ValueError, "gelu"),
        (lambda: nn.GRU(3, 4, proj_size=2), ValueError, "proj_size"),
        (lambda: nn.LSTM(3, 4, 0), ValueError, "num_layers"),
        (lambda: nn.LSTM(3, 0), ValueError, "hidden_size"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
