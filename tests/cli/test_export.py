"""`lazulite export`: the ONNX file and its metadata give the model's answers without lazulite."""

import calendar
import json
import math
import re
import unicodedata
import zlib
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from PIL import Image, ImageOps

import lazulite as lz
from lazulite.cli import main
from lazulite.models import table_training

ort = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.usefixtures("interpreter")

FIXTURES = Path(__file__).parents[1] / "fixtures"


def exported(model, folder):
    """A function that runs the file, and its metadata."""
    assert main(["export", str(model), "--out", str(folder / "model.onnx")]) == 0
    session = ort.InferenceSession(folder / "model.onnx")
    names = [x.name for x in session.get_inputs()]

    def run(*arrays):
        return session.run(None, dict(zip(names, arrays, strict=True)))[0]

    return run, session.get_modelmeta().custom_metadata_map


def fraction(when, cycle):
    day = when.hour / 24
    days = {
        86400: (0, 1),
        604800: (when.weekday(), 7),
        2629746: (when.day - 1, calendar.monthrange(when.year, when.month)[1]),
        31556952: (when.timetuple().tm_yday - 1, 365 + calendar.isleap(when.year)),
    }
    return (days[cycle][0] + day) / days[cycle][1]


def terms(cell):
    words = re.findall(r"\w{1,40}|[^\w\s]", unicodedata.normalize("NFKC", cell).casefold())
    yield from ("w" + word for word in words)
    yield from (f"p{a} {b}" for a, b in pairwise(words))
    yield "t" + " ".join(words)
    for word in (f" {word} " for word in words):
        yield from ("c" + word[i : i + n] for n in (3, 4) for i in range(len(word) - n + 1))


def prepared(row, rules):
    """One row's inputs, as the file's own description says."""
    x, tokens, start = [], [], 0
    for rule in rules:
        cell = row[rule["name"]]
        if "cycles" in rule:
            value = cell.timestamp() if rule["kind"] == "date" else cell
            x.append(0 if cell is None else (value - rule["mean"]) / rule["scale"])
            for p in (2 * fraction(cell, cycle) - 1 for cycle in rule["cycles"]):
                x += [p, math.sin(math.pi * p), math.cos(math.pi * p)]
            x += [cell is None] * rule["marks_gaps"]
        elif "categories" in rule:
            x += [cell == category for category in rule["categories"]]
            tokens += [(start + rule["rare"].index(cell), 1) if cell in rule["rare"] else (0, 0)]
            start += len(rule["rare"])
        else:
            x.append((math.log1p(len(cell)) - rule["mean"]) / rule["scale"])
            counts = Counter(zlib.crc32(term.encode()) % 4194304 for term in terms(cell))
            known = [(i, b) for i, b in enumerate(rule["buckets"]) if b in counts]
            found = [(start + i, (1 + math.log(counts[b])) * rule["idf"][i]) for i, b in known]
            found = sorted(found, key=lambda token: -token[1])[: rule["length"]]
            norm = math.hypot(*(weight for _, weight in found))
            tokens += [(i, weight / norm) for i, weight in found]
            tokens += [(0, 0)] * (rule["length"] - len(found))
            start += len(rule["buckets"])
    return x, *zip(*tokens, strict=True)


def test_a_table_of_every_kind(tmp_path, monkeypatch):
    monkeypatch.setattr(table_training, "_LINEAR_FOLDS", 2)  # for speed
    rows = [
        {
            "when": datetime(2020, 1, 1, tzinfo=UTC) + timedelta(hours=i * 7919 % 20000),
            "size": None if i % 9 == 0 else i % 13,
            "town": f"t{i % 110}",
            "note": f"A {('grün', 'red')[i % 2]} box, number {i}",
            "price": 500 + i % 13 + 20 * (i % 2) + i % 110 / 9,
        }
        for i in range(240)
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "t.csv", index=False)
    options = ["--target", "price", "--epochs", "1", "--out", str(tmp_path / "model")]
    assert (
        main(
            [
                "train",
                str(tmp_path / "t.csv"),
                *options,
                "--no-refit",
                "--batch-size",
                "256",
                "--holdout",
                ".01",
            ]
        )
        == 0
    )
    run, metadata = exported(tmp_path / "model", tmp_path)
    rules = json.loads(metadata["inputs"])["encoder"]["columns"]
    x, ids, weights = zip(*(prepared(row, rules) for row in rows[90:120]), strict=True)
    assert len(x[0]) == len(json.loads(metadata["features"]))
    expected = lz.models.load_predictor(tmp_path / "model").predict(rows[90:120])
    assert_allclose(run(np.float32(x), np.int32(ids), np.float32(weights))[:, 0], expected, 1e-5)


def test_a_model_of_photos(tmp_path):
    path = FIXTURES / "image-predictor-v1.safetensors"
    run, metadata = exported(path, tmp_path)
    inputs = json.loads(metadata["inputs"])
    photo = Image.fromarray(np.random.default_rng(0).integers(256, size=(30, 50, 3), dtype="u1"))
    levels = np.asarray(ImageOps.fit(photo, (inputs["size"],) * 2)) / 255
    x = np.float32((levels - inputs["mean"]) / inputs["std"]).transpose(2, 0, 1)
    expected = lz.models.load_predictor(path).answers(photo, probabilities=True)["probabilities"]
    assert_allclose(run(x[None]), expected, atol=1e-5)
    assert json.loads(metadata["classes"]) == ["red", "green", "blue"]


def test_a_classifiers_folder(tmp_path, capsys):
    model = lz.models.resnet(18, pretrained=False, num_classes=2).eval()
    model.labels, model.preprocess = ["cat", "dog"], replace(model.preprocess, size=32)
    model.save(tmp_path / "pets")
    photo = tmp_path / "pet.png"
    Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 60, 3), dtype="u1")).save(
        photo
    )
    [[best, _]] = model.classify(photo)
    assert main(["predict", str(tmp_path / "pets"), str(photo)]) == 0
    _, label, probability = capsys.readouterr().out.splitlines()[1].split(",")
    assert (label, float(probability)) == (best.label, pytest.approx(best.probability, abs=1e-4))
    run, metadata = exported(tmp_path / "pets", tmp_path)
    assert_allclose(run(model.preprocess([photo]).numpy()).max(), best.probability, atol=1e-4)
    assert json.loads(metadata["classes"]) == ["cat", "dog"]
