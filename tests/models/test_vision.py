"""The image classifiers, as tiny networks with random weights, and the commands that use them."""

import dataclasses
import io
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import lazulite as lz
from exported import assert_reproduces, operators
from lazulite import nn
from lazulite.cli import main
from lazulite.files.saving import FormatError
from lazulite.models import architectures, efficientnet
from lazulite.models.classifier import Published
from lazulite.models.photos import Preprocess
from lazulite.models.residual import BasicBlock, Bottleneck, ResNet
from lazulite.nn import parameter

PLAIN = Preprocess(32, mean=(0.0,) * 3, std=(1.0,) * 3)
TINY = {
    "efficientnet": lambda: efficientnet.EfficientNetV2([4, 4, 8, 8], [1, 1, 1, 2], PLAIN),
    "basic": lambda: ResNet(BasicBlock, [1, 1, 1, 2], width=2),
    "bottleneck": lambda: ResNet(Bottleneck, [2, 1, 1, 1], width=2),
}
SMALL = Published("nobody/small", TINY["efficientnet"])


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch, interpreter):
    monkeypatch.chdir(tmp_path)


def pixels(*shape):
    return np.random.default_rng(shape).integers(256, size=shape, dtype=np.uint8)


def saved(network=SMALL):
    """A random model whose norms have seen one batch, with its weights in the folder "tiny"."""
    model = network.load(False, None)
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.momentum = 1.0
    with lz.no_grad():
        model(lz.rand(16, 3, 32, 32) * lz.rand(16, 3, 1, 1))
    lz.save(model, "tiny/model.safetensors")
    return model.eval()


@pytest.mark.parametrize(
    ("build", "size", "parameters", "key"),
    [  # the counts and keys are timm's
        (lz.models.efficientnet_v2, "s", 21_458_488, "blocks.5.14.se.conv_reduce.bias"),
        (lz.models.resnet, 18, 11_689_512, "layer2.0.downsample.1.running_var"),
    ],
)
def test_fresh_models_are_whole(build, size, parameters, key, monkeypatch):
    monkeypatch.setattr(nn.init, "uniform_", lambda *args: None)  # drawing would take seconds
    model = build(size, pretrained=False)
    assert sum(x.numel() for x in model.parameters()) == parameters
    assert key in model.state_dict()
    assert (model.training, len(model.labels), model.labels[388]) == (True, 1000, "giant panda")


@pytest.mark.parametrize("name", TINY)
def test_loading_draws_nothing_and_exports(name, monkeypatch):
    network = Published("nobody/tiny", TINY[name])
    original, x = saved(network), pixels(3, 3, 33, 40) / np.float32(255)
    monkeypatch.setattr(parameter, "_drawn", None)
    model = network.load("tiny", None)
    assert not model.training
    assert_array_equal(model(x).detach().numpy(), original(x).detach().numpy())
    lz.export_onnx(model, x[:1], "tiny.onnx")
    assert_reproduces("tiny.onnx", model, x, atol=1e-4)
    assert not {"Expand", "Gather", "Shape"} & set(operators("tiny.onnx"))


@pytest.mark.parametrize(("size", "expected"), [(4, [3, 2]), (5, [2, 3, 2])])
def test_padding_is_tensorflows(size, expected):
    conv = efficientnet.SameConv(1, stride=2).initialize(nn.init.ones_)
    assert conv(lz.ones(1, 1, size, size))[0, 0].tolist() == np.outer(expected, expected).tolist()


def test_a_new_head_keeps_the_rest():
    original, model = saved().state_dict(), SMALL.load("tiny", 3)
    assert model.labels == ["0", "1", "2"]
    assert model.classifier.weight.shape == (3, 1280)
    for key, x in model.state_dict().items():
        assert key.startswith("classifier") or lz.equal(x, original[key])
    lz.save(model, "tuned/model.safetensors")
    assert lz.equal(SMALL.load("tuned", None).classifier.weight, model.classifier.weight)


def test_classify():
    model, photos = saved(), [pixels(20 + i, 50, 3) for i in range(9)]
    expected = model(model.preprocess(photos)).softmax(1).detach().numpy()
    results = model.train().classify(iter(photos), k=3)
    assert model.training
    assert [[r.index for r in row] for row in results] == np.argsort(-expected)[:, :3].tolist()
    assert_allclose([row[0].probability for row in results], expected.max(1), rtol=1e-4)
    assert results[8][2].label == model.labels[results[8][2].index]
    [alone] = model.classify(photos[8], k=2000)
    assert (len(alone), alone[0].index) == (1000, results[8][0].index)
    assert model.eval()(model.preprocess(photos[0])).shape == (1, 1000)
    assert model.classify([]) == []


def test_every_form_of_a_photo_gives_the_same_input():
    array = pixels(32, 48, 3)
    Image.fromarray(array).save("a.png")
    opaque = np.dstack([array, np.full((32, 48), 255, np.uint8)])
    files = ["a.png", Path("a.png"), io.BytesIO(Path("a.png").read_bytes()), Image.open("a.png")]
    arrays = [array, array / 255, array.astype(int), array.astype(np.uint16) * 257, opaque]
    for photo in (*files, *arrays):
        assert_allclose(PLAIN(photo).numpy(), array[:, 8:40].transpose(2, 0, 1) / 255, atol=1e-6)
    assert PLAIN(np.stack([array] * 2)).shape == PLAIN(np.array(["a.png"] * 2)).shape
    assert lz.equal(PLAIN(array[..., 0]), PLAIN(array[..., :1]))


def test_cropping_and_squashing():
    strip = np.zeros((1, 3_000_000), np.uint8)
    strip[:, 1_000_000:2_000_000] = 255
    assert PLAIN(strip).min() == 1
    squashed = Preprocess(30, (0.5,) * 3, (0.25,) * 3, squash=True)(strip[:, ::1000])
    assert squashed[1, 7, [0, 15, 29]].tolist() == [-2, 2, -2]


def test_mistakes_are_named():
    model = saved()
    for photo, cause in [
        (pixels(3, 20, 20), "channels come first"),
        (pixels(8, 8, 3) * 1.0, "run from 0 to 1"),
        (np.full((8, 8), np.nan), "run from 0 to 1"),
        (lz.zeros(3, 8, 8), "not Tensor"),
        ("absent.jpg", "absent.jpg"),
    ]:
        with pytest.raises((ValueError, TypeError, OSError), match=cause):
            model.classify(photo)
    model.classifier = nn.Linear(4)
    with pytest.raises(ValueError, match="4 outputs, but 1000 labels"):
        model.classify(pixels(8, 8))
    with pytest.raises(ValueError, match="k must be"):
        model.classify([], k=0)
    with pytest.raises(FormatError, match="tiny holds another model's weights"):
        lz.models.resnet(50, pretrained="tiny")
    with pytest.raises(ValueError, match="num_classes must be"):
        lz.models.resnet(num_classes=0)
    with pytest.raises(ValueError, match="18 or 50, not 34"):
        lz.models.resnet(34)
    with pytest.raises(ValueError, match="'l', not 'xl'"):
        lz.models.efficientnet_v2("xl")


@pytest.fixture
def small(monkeypatch):
    """The tiny network in the place of EfficientNetV2-S, and photos of two colours."""
    monkeypatch.setitem(architectures.CLASSIFIERS, "efficientnet_v2_s", SMALL)
    monkeypatch.setitem(efficientnet.EFFICIENTNETS, "s", SMALL)
    for name, colour in (("blue", [0, 0, 1]), ("red", [1, 0, 0])):
        Path("photos", name).mkdir(parents=True)
        for i in range(10):
            Image.fromarray(pixels(16, 16 + i, 1) * np.uint8(colour)).save(f"photos/{name}/{i}.png")
    return saved()


def test_the_classify_command(small, capsys):
    assert main(["classify", "photos/red/3.png", "photos/blue", "--weights=tiny", "--top=2"]) == 0
    lines = capsys.readouterr().out.splitlines()
    best = small.classify("photos/red/3.png")[0][0]
    assert lines[:2] == ["photos/red/3.png", f"{best.probability:8.1%}  {best.label}"]
    assert len(lines) == 11 * 3
    for path, cause in (("absent.jpg", "absent.jpg: No such file"), ("tiny", "has no images")):
        assert main(["classify", path]) == 1
        assert cause in capsys.readouterr().err


def test_the_train_command_starts_from_the_weights(small, capsys):
    command = "train photos --weights tiny --size 32 --batch-size 8 --epochs 10 --out tuned"
    assert main(command.split()) == 0
    assert "Fine-tuning efficientnet_v2_s" in capsys.readouterr().out
    model = lz.models.load_predictor("tuned")
    assert model.predict(["photos/red/0.png", "photos/blue/0.png"]).tolist() == ["red", "blue"]
    assert model.network.bn1.running_mean.tolist() == small.bn1.running_mean.tolist()
    moved = model.network.conv_stem.weight.cpu() - small.conv_stem.weight.cpu()
    assert 0 < moved.abs().max() < 0.05


def test_the_example(small, capsys, monkeypatch):
    path = str(Path(__file__).parents[2] / "examples/smile_efficientnet.py")
    monkeypatch.setattr(
        sys, "argv", [path, "photos/red/0.png", "photos/blue/0.png", "--weights=tiny"]
    )
    runpy.run_path(path, run_name="__main__")
    out = capsys.readouterr().out
    assert "second run" in out
    assert all(result.label in out for result in small.classify("photos/blue/0.png")[0])


def test_a_saved_classifier_keeps_its_labels_and_size():
    saved()
    model = SMALL.load("tiny", 2)
    model.labels, model.preprocess = ["cat", "zébu"], dataclasses.replace(PLAIN, size=40)
    expected = model.classify(pixels(50, 60, 3))
    model.save("tuned")
    again = SMALL.load("tuned", None)
    assert (again.classify(pixels(50, 60, 3)), again.preprocess.size) == (expected, 40)
    assert SMALL.load("tuned", 3).labels == ["0", "1", "2"]
    lz.save(model, "tuned/model.safetensors", {"labels": "ab", "size": 40})
    with pytest.raises(FormatError, match="damaged model: labels"):
        SMALL.load("tuned", None)
