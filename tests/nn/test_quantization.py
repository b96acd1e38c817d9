"""Quantised weights: their values, their layers' results and gradients, and their files."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import lazulite as lz
from lazulite import nn, optim
from lazulite.core import programs
from lazulite.files.saving import FormatError
from lazulite.ops.quantized import Quantized, quantized_form

pytestmark = pytest.mark.cpu

KINDS = ["int8", "int4"]
FIXTURES = Path(__file__).parents[1] / "fixtures"


def error(found, expected):
    return np.linalg.norm(np.asarray(found) - expected) / np.linalg.norm(expected)


def network():
    return nn.Sequential(nn.Embedding(50, 96), nn.Linear(96, 200), nn.ReLU(), nn.Linear(200, 10))


@pytest.mark.parametrize(("bits", "bound"), [(8, 0.0056), (4, 0.084)])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_rounding_error_does_not_depend_on_the_scale(bits, bound, scale):
    matrix = np.random.default_rng(0).normal(size=(37, 300))
    matrix[3] = 0
    found = np.asarray(Quantized.of(matrix * scale, bits), np.float64) / scale
    assert error(found, matrix) < bound
    assert not found[3].any()


@pytest.mark.parametrize("kind", KINDS)
def test_a_layer_computes_with_the_weight_that_it_shows(kind, engine):
    layer, x = nn.Linear(200, 72), lz.randn(3, 5, 200, requires_grad=True)
    before, held = layer.weight.numpy(), layer.weight
    assert lz.quantize(layer, kind) is layer and layer.weight is held
    weight = layer.weight.numpy()
    assert 0 < error(weight, before) < 0.08
    assert (layer.weight.dtype, layer.weight.requires_grad) == (lz.float32, False)
    np.testing.assert_array_equal((layer.weight + 0).numpy(), weight)

    y, by = layer(x), lz.randn(3, 5, 72)
    assert error(y.numpy(), x.numpy() @ weight.T + layer.bias.numpy()) < 0.007
    y.backward(by)
    np.testing.assert_allclose(x.grad.numpy(), by.numpy() @ weight, atol=1e-5)
    assert layer.weight.grad is None and layer.bias.grad is not None


def test_an_embedding_and_its_tied_layer_keep_8_bits(engine):
    head, table = nn.Linear(96, 50, bias=False), nn.Embedding(50, 96)
    head.weight = table.weight
    lz.quantize(nn.ModuleList([head, table]), "int4")
    assert head.weight is table.weight and quantized_form(head.weight).bits == 8
    ids = np.array([[49, 0], [17, 17]])
    np.testing.assert_array_equal(table(lz.tensor(ids)).numpy(), table.weight.numpy()[ids])


def test_attention_is_quantised_and_tiny_layers_are_not(engine):
    attention, tiny = nn.MultiheadAttention(96, 4), nn.Linear(4, 100)
    x, memory = lz.randn(5, 2, 96), lz.randn(7, 2, 96)
    expected = attention(x, memory, memory)[0].numpy()
    lz.quantize(nn.ModuleList([attention, tiny]), "int8")
    assert quantized_form(attention.in_proj_weight) and quantized_form(attention.out_proj.weight)
    assert quantized_form(tiny.weight) is None and tiny.weight.requires_grad
    assert 0 < error(attention(x, memory, memory)[0].numpy(), expected) < 0.02


def test_a_written_weight_is_float32_again(engine):
    layer, x = lz.quantize(nn.Linear(128, 32, bias=False), "int4"), lz.randn(4, 128)
    expected = layer.weight.numpy() - 0.1 * np.tile(x.numpy().sum(0), (32, 1))
    opt = optim.SGD([layer.weight.requires_grad_()], lr=0.1)
    layer(x).sum().backward()
    opt.step()
    np.testing.assert_allclose(layer.weight.numpy(), expected, atol=1e-6)
    assert quantized_form(layer.weight) is None


@pytest.mark.parametrize(("kind", "bits"), [("int8", 8.5), ("int4", 4.5)])
def test_a_model_is_saved_loaded_and_copied_at_its_small_size(kind, bits, tmp_path):
    model = lz.quantize(nn.Linear(512, 250, bias=False), kind)
    lz.save(model, path := tmp_path / "model.safetensors")
    assert 0 < path.stat().st_size - 512 * 250 * bits / 8 < 400
    others = nn.Linear(512, 250, bias=False), nn.Linear(250, bias=False)
    for other in others:
        other.load_state_dict(lz.load(path))
    for other in (*others, copy.deepcopy(model), lz.quantize(model, "int8")):
        assert quantized_form(other.weight).bits == int(bits)
        np.testing.assert_array_equal(other.weight.numpy(), model.weight.numpy())


def test_a_file_of_version_3_still_loads():
    loaded = lz.load(FIXTURES / "weights-v3.safetensors")
    expected = np.outer([1, 3, 5], range(70)) % 16 - 8
    assert loaded["int4"].tolist() == expected.tolist()
    assert loaded["transposed"].tolist() == expected.T.tolist()
    np.testing.assert_allclose(loaded["int8"].numpy(), expected, atol=0.04)


@pytest.mark.parametrize(
    "description", [[5, [2, 64], False], [4, [2, 65], False], [4, [2, 64], True], [4, 2], None]
)
def test_a_damaged_description_is_refused(description, tmp_path):
    header = {"lazulite": json.dumps({"version": 3, "quantized": {"w": description}})}
    save_file({"w": np.zeros((2, 9), np.uint32)}, tmp_path / "file", header)
    with pytest.raises(FormatError, match="w does not fit its description"):
        lz.load(tmp_path / "file")


def test_errors_name_the_cause_and_change_nothing():
    model = network()
    with lz.no_grad():
        model[3].weight[2, 3] = np.nan
    with pytest.raises(ValueError, match=r"3\.weight, because it holds a NaN"):
        lz.quantize(model, "int8")
    assert all(p.requires_grad and quantized_form(p) is None for p in model.parameters())
    with pytest.raises(ValueError, match="'int8' or 'int4', not 'fp8'"):
        lz.quantize(model, "fp8")
    with pytest.raises(TypeError, match=r"0\.weight is float64"):
        lz.quantize(network().double(), "int8")
    with pytest.raises(ValueError, match="call the model once"):
        lz.quantize(nn.Linear(10), "int8")


@pytest.mark.parametrize("kind", KINDS)
def test_a_linked_step_reads_quantised_weights(kind):
    layer, x = lz.quantize(nn.Linear(200, 72, bias=False), kind), lz.randn(3, 200)
    with programs.engine("linked"):
        assert error(layer(x).numpy(), x.numpy() @ layer.weight.numpy().T) < 1e-5


def test_large_quantised_weights_are_not_decoded_for_a_first_step():
    layer, x = lz.quantize(nn.Linear(1024, 1040), "int8"), lz.tensor(np.ones((1, 1024), "float32"))
    lz.manual_seed(0)
    with programs.engine("auto"), lz.profile() as profile:
        layer(x).numpy()
    assert profile.tiers == ["planned"]
