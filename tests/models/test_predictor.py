"""The model file: today's format loads, and a damaged or hostile one is refused."""

import copy
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import lazulite as lz
from lazulite.files import FormatError
from lazulite.models import load_predictor, predictor

pytestmark = pytest.mark.usefixtures("interpreter")

FIXTURES = Path(__file__).parents[1] / "fixtures"
TABLE = FIXTURES / "table-predictor-v1.safetensors"  # learnt 10 * size, and 50 more for red
IMAGE = FIXTURES / "image-predictor-v1.safetensors"  # learnt to name red, green and blue
ROWS = {"size": [2, 8, None], "colour": ["green", "red", "red"]}
TABLE_2 = FIXTURES / "table-predictor-v2.safetensors"  # late if two of: heavy, weekend, "whenever"
IMAGE_2 = FIXTURES / "image-predictor-v2.safetensors"  # learnt two levels of 16 bits, 40 apart
ORDERS = {
    "day": ["03/02/2024", "05/02/2024", "2023-06-01"],
    "size": ["6,125", "-1", "4 kg"],
    "town": ["T3", "t109", "t107"],
    "note": ["Send it whenever", "whenever!", "box 7, soonish"],
}
SWATCHES = [Image.new("RGB", (20, 9), colour) for colour in ("blue", "red", "lime")]


def places(data, path=()):
    """The path to each value in a nest of JSON."""
    if isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data[:4]):
            yield (*path, key)
            yield from places(value, (*path, key))


def edited(source, target, path, value):
    """Copy a model with one value of its metadata replaced, or for `...` removed."""
    metadata = inner = lz.load_metadata(source)
    for key in path[:-1]:
        inner = inner[key]
    if value is ...:
        del inner[path[-1]]
    else:
        inner[path[-1]] = copy.deepcopy(value)
    lz.save(lz.load(source), target, metadata)
    return target


@pytest.mark.parametrize("form", [dict, pd.DataFrame, lz.data.Table])
def test_version_1_for_tables(form):
    assert_allclose(load_predictor(TABLE).predict(form(ROWS)), [21.991, 128.770, 93.992], atol=0.01)


def test_version_1_for_images():
    model = load_predictor(IMAGE)
    assert model.classes == ["red", "green", "blue"]
    answers = model.answers(SWATCHES)
    assert answers["prediction"].tolist() == ["blue", "red", "green"]
    assert_allclose(answers["probability"], [0.985, 0.597, 0.999], atol=0.001)
    assert model.predict(SWATCHES[0]).tolist() == ["blue"]


def test_version_1_still_takes_16_bits_as_8():
    model, levels = load_predictor(IMAGE), np.full((9, 9), 30000, np.uint16)
    deep = model.answers(Image.fromarray(levels), report=len)["probability"]
    assert deep == model.answers(Image.new("L", (9, 9), round(30000 / 257)))["probability"]


def test_version_2_for_tables():
    answers = load_predictor(TABLE_2).answers(ORDERS)
    assert answers["prediction"].tolist() == [1, 1, 0]
    assert_allclose(answers["probability"], [0.99950, 0.91595, 0.99911], atol=2e-5)


def test_version_2_for_images():
    images = [np.full((9, 20), level, np.uint16) for level in (1020, 1040)]
    answers = load_predictor(IMAGE_2).answers(images)
    assert answers["prediction"].tolist() == ["cold", "warm"]
    assert_allclose(answers["probability"], [0.934, 0.944], atol=0.001)


each_model = pytest.mark.parametrize(
    ("path", "data"),
    [(TABLE, ROWS), (IMAGE, SWATCHES), (TABLE_2, ORDERS)],
    ids=["rows", "images", "tokens"],
)


@each_model
def test_saving_and_batches_change_nothing(path, data, tmp_path, monkeypatch):
    model = load_predictor(path)
    *_, expected = model.answers(data).values()
    model.save(tmp_path / "copy")
    monkeypatch.setattr(predictor, "_BATCH_ACTIVATIONS", 1)
    *_, found = load_predictor(tmp_path / "copy").answers(data).values()
    assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("source", "path", "value", "cause"),
    [
        (TABLE, "predictor", 3, "version 3"),
        (TABLE, "description architecture kind", "os.system", "architecture cannot be"),
        (TABLE, "description architecture widths", [10**12], "a width must be"),
        (TABLE, "description architecture widths", [1] * 999, "number of widths"),
        (TABLE, "description architecture widths", [17], "does not fit"),
        (TABLE, "description target scale", float("nan"), "target.scale cannot be nan"),
        (TABLE, "description inputs encoder columns", [], "number of features"),
        (TABLE_2, "description architecture members", 10**8, "number of weights"),
        (TABLE_2, "description architecture binned", [99999], "binned feature"),
        (TABLE_2, "description architecture vocabulary", 5, "different vocabularies"),
        (IMAGE, "description inputs size", 10**6, "size of an image"),
        (IMAGE, "description inputs std", [0.0] * 3, "deviation must be"),
        (IMAGE, "description target names", ["a", "b", 3], r"names\[2\] cannot be 3"),
    ],
    ids=lambda value: getattr(value, "name", str(value)[:30]),
)
def test_a_bad_description_is_named(source, path, value, cause, tmp_path):
    with pytest.raises(FormatError, match=cause):
        load_predictor(edited(source, tmp_path / "model", path.split(), value))


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        (("MAX_DESCRIPTION", 300), "names and settings"),
        (("MAX_DESCRIPTION", 50), "too long"),
        (("MAX_ACTIVATIONS", 10), "activations"),
    ],
)
def test_limits(limit, cause, monkeypatch):
    monkeypatch.setattr(predictor, *limit)
    with pytest.raises(FormatError, match=cause):
        load_predictor(TABLE)


def test_damaged_weights_give_no_answer():
    model = load_predictor(TABLE)
    model.network.state_dict()["0.bias"][0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        model.predict(ROWS)


@pytest.mark.filterwarnings("error")
@each_model
def test_any_change_gives_answers_or_a_value_error(path, data, tmp_path):
    numbers = [0, -1, 9, 10**30, 0.0, -1.5, 1e308, 1e-320, float("inf")]
    values = [..., None, True, *numbers, "", "text", "date", "cnn", "\ud800", [], [[]], {}]
    cases = [(place, value) for place in places(lz.load_metadata(path)) for value in values]
    refused = 0
    for place, value in random.Random(0).sample(cases, 100):
        try:
            model = load_predictor(edited(path, tmp_path / "model", place, value))
            answers = model.answers(data, report=len)["prediction"]
        except ValueError:
            refused += 1
        else:
            assert len(answers) == 3, (place, value)
    assert 50 < refused < 100


@pytest.mark.filterwarnings("ignore:In column")
def test_records():
    model = load_predictor(TABLE)
    records = [{"size": 2, "colour": "green"}, {"size": 8, "colour": "red"}, {"colour": "red"}]
    assert_allclose(model.predict(records), model.predict(ROWS))
    assert_allclose(model.predict(records[1]), model.predict(ROWS)[1:2], rtol=1e-5)
    assert model.columns == {"size": "number", "colour": "text"}


def test_image_bytes_a_folder_and_probabilities(tmp_path):
    model = load_predictor(IMAGE)
    for number, swatch in enumerate(SWATCHES):
        swatch.save(tmp_path / f"{number}.png")
    assert model.predict((tmp_path / "0.png").read_bytes()).tolist() == ["blue"]
    shares = model.answers(tmp_path, probabilities=True)["probabilities"]
    assert shares.argmax(1).tolist() == [2, 0, 1]
    assert_allclose(shares.sum(1), 1)
