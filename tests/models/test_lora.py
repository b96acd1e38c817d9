"""Low-rank adapters: on any model, merged, saved and loaded."""

import copy
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lazulite as lz
from lazulite import nn
from lazulite.models import language_model
from lazulite.nn import functional as F
from models import tiny

pytestmark = pytest.mark.usefixtures("interpreter")


def network():
    lz.manual_seed(0)
    first = nn.Conv2d(2, 4, 3, stride=2, padding=1, activation=F.relu)
    return nn.Sequential(first, nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(36, 5), nn.Linear(5, 3))


def trained(model, x, y, steps=3):
    opt = lz.optim.Adam(model.train(), lr=0.02)
    for _ in range(steps):
        opt.zero_grad()
        F.cross_entropy(model(x), y).backward()
        opt.step()
    return model.eval()


def test_the_formula():
    layer, x = nn.Linear(6, 4, activation=F.relu), lz.randn(3, 6)
    before = layer(x).numpy()
    lz.lora.add(layer, 2, alpha=6)
    assert_allclose(layer(x).numpy(), before)
    nn.init.normal_(layer.lora.B)
    w, bias, a, b = (p.numpy() for p in layer.parameters())
    expected = np.maximum(x.numpy() @ (w + 3 * b @ a).T + bias, 0)
    assert_allclose(layer(input=x).numpy(), expected, atol=1e-5)
    assert_allclose(lz.lora.remove(copy.deepcopy(layer))(x).numpy(), before)
    assert_allclose(lz.lora.merge(layer)(x).numpy(), expected, atol=1e-5)


def test_any_model_is_tuned_saved_loaded_and_merged(tmp_path):
    x, y = lz.randn(8, 2, 6, 6), lz.arange(8) % 3
    model = trained(lz.lora.add(network(), 2, dropout=0.1, train="4"), x, y)
    moved = [k for k, p in network().named_parameters() if not lz.equal(p, model.state_dict()[k])]
    assert moved == ["4.weight", "4.bias"]
    expected = model(x).numpy()
    lz.lora.save(model, tmp_path)
    loaded = lz.lora.load(network().eval(), tmp_path)
    assert_allclose(loaded(x).numpy(), expected, atol=1e-6)
    assert [p.requires_grad for p in loaded.parameters()] == [
        p.requires_grad for p in model.parameters()
    ]
    assert lz.lora.merge(loaded).state_dict().keys() == network().state_dict().keys()
    assert_allclose(loaded(x).numpy(), expected, atol=1e-5)


@pytest.mark.parametrize(("family", "targets"), [("llama", None), ("gpt2", ["c_attn", "lm_head"])])
def test_a_language_model_is_saved_with_its_adapters_merged(tmp_path, family, targets):
    model, ids = language_model(tiny.publish(tmp_path, family)), lz.arange(10)
    before = model(ids).numpy()
    trained(lz.lora.add(model, 4, targets=targets), ids, ids + 1)
    assert hasattr(model.lm_head, "lora") == bool(targets)
    expected = model(ids).numpy()
    assert np.abs(expected - before).max() > 0.1
    model.save(tmp_path / "tuned")
    for each in (language_model(tmp_path / "tuned"), lz.lora.merge(model)):
        assert_allclose(each(ids).numpy(), expected, atol=2e-4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rank": 0}, "rank"),
        ({"alpha": -1}, "alpha"),
        ({"targets": ["q_proj"]}, "no module's path ends in 'q_proj'"),
        ({"targets": "1"}, "1 is a BatchNorm2d"),
    ],
)
def test_a_mistake_changes_nothing(options, cause):
    model = network()
    with pytest.raises(ValueError, match=cause):
        lz.lora.add(model, **options)
    assert all(p.requires_grad for p in model.parameters())


def test_adapters_that_do_not_fit_are_refused(tmp_path):
    lz.lora.save(lz.lora.add(nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2))), tmp_path)
    other = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 5))
    with pytest.raises(ValueError, match=r"those of 1 are not for a weight \(5, 4\)"):
        lz.lora.load(other, tmp_path)
    with pytest.raises(ValueError, match="has no adapters"):
        lz.lora.merge(other)
    (tmp_path / "adapter_config.json").write_text(
        json.dumps({"peft_type": "LORA", "use_dora": True})
    )
    with pytest.raises(ValueError, match="use_dora"):
        lz.lora.load(other, tmp_path)
    with pytest.raises(ValueError, match="call the model once"):
        lz.lora.add(nn.Linear(3))
