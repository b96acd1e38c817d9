"""What `lazulite run` is held to, checked against PyTorch; and tensors that cross over."""

import json
import subprocess
import sys

import einops
import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

import lazulite as lz
from lazulite import nn
from lazulite.compat import saving
from lazulite.compat.vision import models
from tests.compat import programs


def test_the_programs_assert_what_pytorch_does():
    failures = json.loads(
        subprocess.check_output([sys.executable, programs.__file__]).splitlines()[-1]
    )
    assert not failures, "\n".join(failures.values())


def test_pytorch_reads_what_a_program_saved(tmp_path):
    x = lz.arange(6).view(2, 3).T
    state = {
        "x": x,
        "w": nn.Parameter(lz.ones(2).bfloat16()),
        "more": [x.size(), x.dtype, x.device],
    }
    saving.save(state, tmp_path / "state.pt")
    found = torch.load(tmp_path / "state.pt")
    assert found["x"].tolist() == x.tolist()
    assert (type(found["w"]), found["w"].dtype) == (torch.nn.Parameter, torch.bfloat16)
    assert found["more"] == [torch.Size([3, 2]), torch.int64, torch.device("cpu")]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("resnet18", {"norm_layer": lambda width: torch.nn.Identity()}),
        ("resnet50", {"replace_stride_with_dilation": [False, True, True]}),
        ("resnext50_32x4d", {"zero_init_residual": True}),
        ("vgg11_bn", {}),
        ("alexnet", {"num_classes": 3}),
    ],
)
def test_a_model_is_torchvisions(name, options, interpreter):
    theirs = torchvision.models.get_model(name, **options).eval()
    if "norm_layer" in options:
        options = {"norm_layer": lambda width: nn.Identity()}
    ours = models.get_model(name, **options).eval()
    assert list(dict(ours.named_modules())) == list(dict(theirs.named_modules()))
    ours.load_state_dict(theirs.state_dict())
    images = torch.randn(1, 3, 64, 64)
    expected = theirs(images).detach().numpy()
    np.testing.assert_allclose(ours(images).numpy(), expected, atol=1e-4 * abs(expected).max())


@pytest.mark.parametrize("name", [name for name in dir(models) if name.endswith("_Weights")])
def test_weights_are_torchvisions(name):
    photo = Image.fromarray(np.random.default_rng(0).integers(256, size=(50, 40, 3), dtype="u1"))
    for key, ours in getattr(models, name).__members__.items():
        theirs = getattr(torchvision.models, name)[key]
        assert ours.url == theirs.url
        np.testing.assert_allclose(ours.transforms()(photo), theirs.transforms()(photo), atol=1e-5)


def test_pretrained_weights_come_from_pytorchs_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    state, folder = torchvision.models.resnet18().state_dict(), tmp_path / "hub" / "checkpoints"
    folder.mkdir(parents=True)
    torch.save(state, folder / "resnet18-f37072fd.pth")
    for options in ({"pretrained": True}, {"weights": "DEFAULT"}):
        assert models.resnet18(**options).fc.bias.tolist() == state["fc.bias"].tolist()


@pytest.mark.parametrize("first", ["einops", "lazulite"])
def test_einops_takes_our_tensors_whichever_is_imported_first(first):
    script = f"""
import {first}, einops, lazulite as lz, sys
x = lz.ones(2, 3, requires_grad=True)
y = einops.reduce(einops.repeat(x, "a b -> a b 4"), "a b c -> b", "sum")
einops.einsum(y, y, "b, b ->").backward()
print(y.tolist(), x.grad[0, 0].item(), "torch" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output == "[8.0, 8.0, 8.0] 64.0 False\n"
    assert type(einops.rearrange(torch.ones(2), "a -> a 1")) is torch.Tensor


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
def test_a_pytorch_tensor_serves_as_an_array(dtype):
    theirs = torch.arange(6.0).view(3, 2).T.to(getattr(torch, dtype)).requires_grad_()
    values, ones = theirs.tolist(), lz.ones(2, 3)
    assert lz.tensor(theirs).dtype is getattr(lz, dtype)
    written = lz.zeros(2, 3)
    written[:] = theirs
    for found in (lz.as_tensor(theirs), ones * theirs, theirs * ones, written, nn.ReLU()(theirs)):
        assert isinstance(found, lz.Tensor)
        assert found.tolist() == values
    assert ones[torch.tensor([1])].shape == (1, 3)
    assert nn.Linear(4)(theirs).shape == (2, 4)


def test_pytorch_tensors_serve_as_training_data():
    x, y = torch.randn(8, 3), torch.arange(8) % 2
    model = nn.Linear(2)
    lz.fit(model, (x, y), nn.CrossEntropyLoss(), epochs=1, batch_size=4)
    np.testing.assert_array_equal(lz.predict(model, x), lz.predict(model, x.numpy()))
    for source in ((x, y), torch.utils.data.TensorDataset(x, y), lz.data.TensorDataset(x, y)):
        batch = next(iter(lz.data.DataLoader(source, 8)))
        assert [(type(part), part.tolist()) for part in batch] == [
            (lz.Tensor, part.tolist()) for part in (x, y)
        ]
