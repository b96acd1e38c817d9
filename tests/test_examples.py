"""The examples run, and give what they say."""

import json
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lazulite as lz
from lazulite.data import FASHION_MNIST_SAMPLE, read_mnist
from models import tiny

ROOT = Path(__file__).parents[1]


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Run an example as a script, and return its variables."""
    monkeypatch.chdir(tmp_path)

    def run(name, *args):
        path = str(ROOT / "examples" / f"{name}.py")
        monkeypatch.setattr(sys, "argv", [path, *map(str, args)])
        return runpy.run_path(path, run_name="__main__")

    return run


def last_number(capsys):
    return float(capsys.readouterr().out.split()[-1])


def test_flux_softmax(run, capsys):
    example = run("flux_softmax", FASHION_MNIST_SAMPLE)
    assert last_number(capsys) > 0.74

    weight, bias = (p.detach().numpy() for p in example["model"].parameters())
    images, labels = read_mnist(FASHION_MNIST_SAMPLE)
    scores = images.reshape(-1, 784) @ weight.T + bias
    losses = np.log(np.exp(scores).sum(1)) - scores[np.arange(len(scores)), labels]
    assert_allclose(example["curves"]["loss"][-1], losses.mean(), rtol=1e-4)
    assert Path("flux_softmax.png").read_bytes().startswith(b"\x89PNG")


def test_gluon_tour(run):
    example = run("gluon_tour", FASHION_MNIST_SAMPLE)
    weight = example["layer"].weight.detach().numpy()
    assert weight.shape == (2, 4)
    assert 0 < np.abs(weight).max() <= 0.07
    assert example["lenet"][0].weight.shape == (6, 1, 5, 5)
    assert example["lenet"][5].bias.shape == (120,)
    assert example["scores"].shape == (4, 10)
    shapes = [tuple(p.shape) for p in example["block"].parameters()]
    assert shapes == [(3, 2), (3,), (4, 3), (4,), (5, 4), (5,)]


def test_chainer_mlp(run, capsys):
    example = run("chainer_mlp", FASHION_MNIST_SAMPLE, "--epochs", 4)
    assert last_number(capsys) > 0.72

    model, (x, t) = example["model"], example["test"]
    assert model(x, t) is model.loss
    predicted = model.predictor(x).detach().numpy().argmax(1)
    assert_allclose(model.accuracy.item(), np.mean(predicted == t), atol=2e-3)


def test_pytorch_layers(run, tmp_path):
    np.full((3, 1 + 3 * 32 * 32), 9, np.uint8).tofile(tmp_path / "test_batch.bin")
    example = run("pytorch_layers", "--cifar", tmp_path)
    events = EventAccumulator("runs/pytorch_layers").Reload()
    widths = {tag: events.Images(tag)[0].width for tag in events.Tags()["images"]}
    assert widths == {"input": 3 * 32, "pooled": 3 * 11, "sigmoid": 3 * 32}
    assert "Sequential/Linear[8]/linear" in [node.name for node in events.Graph().node]
    assert example["pooled"].tolist() == [[[[2]]]]
    assert example["pooled_to_edge"].tolist() == [[[[2, 3], [5, 1]]]]
    assert example["rectified"].tolist() == [[1, 0], [0, 3]]
    assert_allclose(example["squashed"].numpy(), 1 / (1 + np.exp(-example["x"].numpy())), rtol=1e-6)
    assert example["scores"].shape == (64, 10)


def test_smile_mlp(run, capsys, tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.integers(10, size=500)
    patterns = rng.random((10, 784)) < 0.5
    noise = rng.random((500, 784)) < 0.05
    np.savetxt(tmp_path / "images.txt", patterns[labels] ^ noise, fmt="%d")
    np.savetxt(tmp_path / "labels.txt", labels, fmt="%d")

    example = run("smile_mlp", tmp_path / "images.txt", tmp_path / "labels.txt", "--epochs", 60)
    out = capsys.readouterr().out
    assert "Linear(784, 64" in out
    assert len(re.findall(r"(precision|recall)_(micro|macro|weighted) +[01]\.", out)) == 6
    right = lz.predict(example["model"], example["images"]).argmax(1) == labels
    assert right.mean() > 0.85
    assert_allclose(example["results"]["recall_weighted"], right.mean())


def test_char_transformer(run, tmp_path):
    """After an "a" comes whatever the letter before it says, which only attention can see."""
    (tmp_path / "text.txt").write_text("xab yac zaé " * 40, "utf-8")
    sizes = ["--steps", 200, "--context", 6, "--width", 32, "--depth", 1]
    example = run("char_transformer", tmp_path / "text.txt", *sizes)
    assert "xab yac zaé " in example["sample"]
    assert example["loss"] < 0.1


def test_gan(run, tmp_path):
    example = run("gan", "--steps", 300, "--width", 8, "--out", tmp_path / "sheet.png")
    drawn, real = example["drawn"].numpy(), example["images"]
    assert np.corrcoef(drawn.mean(0).ravel(), real.mean(0).ravel())[0, 1] > 0.8
    assert drawn.std(0).mean() > real.std(0).mean() / 2
    with Image.open(tmp_path / "sheet.png") as sheet:
        assert_allclose(np.asarray(sheet)[:28, 28:56] / 255, drawn[1, 0], atol=0.01)


def test_tune_chat(run, tmp_path, interpreter):
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yo"}]
    (tmp_path / "chats.jsonl").write_text(json.dumps({"messages": turns}) + "\n\n")
    tiny.publish(tmp_path, "llama")
    options = ["--epochs", 25, "--lr", 0.02, "--out", "adapters", "--merged", "whole"]
    run("tune_chat", "chats.jsonl", "--model", tmp_path, *options)
    adapted = lz.lora.load(lz.models.language_model(tmp_path), "adapters")
    assert adapted.chat("Hi") == lz.models.language_model("whole").chat("Hi") == "Yo"
