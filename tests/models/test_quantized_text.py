"""Text models with `quantize=`: loading, saving, adapters and the command line."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

import lazulite as lz
from lazulite.cli import main
from lazulite.models import language_model, text_encoder
from lazulite.models.hub import Repository
from lazulite.nn import functional as F
from lazulite.ops.quantized import quantized_form
from models import tiny

pytestmark = [pytest.mark.cpu, pytest.mark.usefixtures("interpreter")]


def bits(model):
    return {k: form.bits for k, p in model.named_parameters() if (form := quantized_form(p))}


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("kind", ["int8", "int4"])
def test_loading_quantises_as_quantize_does_and_saving_keeps_it(tmp_path, family, kind):
    expected = language_model(tiny.publish(tmp_path, family))
    lz.quantize(expected.lm_head, "int8")
    lz.quantize(expected, kind)
    model = language_model(tmp_path, quantize=kind)
    model.save(tmp_path / "small")
    model.save(tmp_path / "plain", dequantize=True)
    for each in (model, language_model(tmp_path / "small")):
        assert bits(each) == bits(expected) != {}
        assert_array_equal(each([1, 2, 3]).numpy(), expected([1, 2, 3]).numpy())
    for name, array in load_file(tmp_path / "plain/model.safetensors").items():
        assert_array_equal(array, expected.state_dict()[name].numpy())


def test_each_weight_is_quantised_before_the_next_is_read(tmp_path, monkeypatch):
    def noting(repository):
        for name, array in weights(repository):
            events.append("proj" in name)
            yield name, array

    events, weights, quantize = [], Repository.weights, lz.quantize
    monkeypatch.setattr(Repository, "weights", noting)
    monkeypatch.setattr(lz, "quantize", lambda *args: events.append(None) or quantize(*args))
    language_model(tiny.publish(tmp_path, "llama"), quantize="int4")
    assert [events[i + 1] for i, dense in enumerate(events) if dense] == [None] * 14


def test_adapters_over_quantised_weights(tmp_path, capsys):
    model, ids = language_model(tiny.publish(tmp_path, "llama"), quantize="int4"), lz.arange(10)
    before, opt, losses = bits(model), lz.optim.Adam(lz.lora.add(model), lr=0.02), []
    for _ in range(8):
        opt.zero_grad()
        losses.append(F.cross_entropy(model(ids), ids + 1))
        losses[-1].backward()
        opt.step()
    assert losses[-1] < losses[0] - 2 and bits(model) == before
    model.save(tmp_path / "merged")
    merged = language_model(tmp_path / "merged")
    assert bits(merged) == {}
    assert_allclose(merged(ids).numpy(), model(ids).numpy(), atol=2e-4)

    lz.lora.save(model, tmp_path / "adapters")
    options = ["--quantize", "int4", "--adapter", f"{tmp_path}/adapters", "--max-new-tokens", "9"]
    assert main(["chat", "Hi", "--model", str(tmp_path), *options]) == 0
    shown = [
        "".join(filter(str.isprintable, x)) for x in (capsys.readouterr().out, model.chat("Hi", 9))
    ]
    assert shown[0] == shown[1] != ""


def test_an_encoder_keeps_its_head_in_floats(tmp_path):
    exact = text_encoder(tiny.publish_bert(tmp_path), num_classes=2)
    exact.save(tmp_path / "tuned")
    model = text_encoder(tmp_path / "tuned", quantize="int8")
    assert len(bits(model)) == 10 and model.classifier.weight.requires_grad
    error = np.abs(model.embed("a good film") - exact.embed("a good film")).max()
    assert 0 < error < 0.05
    with pytest.raises(ValueError, match="quantize is 'int8', 'int4' or None"):
        text_encoder(tmp_path, quantize=True)
