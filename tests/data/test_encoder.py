"""Encoding a table as features."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lazulite.data import Table, TableEncoder

TRAIN = {"mass": [1, None, 3, 2], "zip": ["A1", "02", "02", None], "year": [1, 1, 3, 3]}


def test_features_are_learnt_on_the_training_rows_and_matched_by_name():
    encoder = TableEncoder.fit(Table(pd.DataFrame(TRAIN)))
    assert encoder.features == [
        "mass", "mass is missing", "zip is A1", "zip is 02", "zip is missing", "year",
    ]  # fmt: skip
    encoder = TableEncoder.from_dict(json.loads(json.dumps(encoder.to_dict(), allow_nan=False)))
    new = Table({"year": [5, None], "extra": "ab", "zip": ["02", "7"], "mass": [3, "inf"]})
    expected = np.float32([[1.5**0.5, 0, 0, 1, 0, 3], [0, 1, 0, 0, 0, 0]])
    assert_allclose(encoder.transform(new), expected, atol=1e-6, strict=True)
    assert encoder.transform(Table({**TRAIN, "zip": ["a1"] * 4}))[:, 2].all()

    with pytest.raises(ValueError, match="no column 'zip', only 'year', 'extra', 'mass'"):
        encoder.transform(new.drop("zip"))
    with pytest.raises(ValueError, match="'mass' should hold numbers, but row 2 has 'big'"):
        encoder.transform(Table({**TRAIN, "mass": [1, "big", 2, 3]}))
    with pytest.raises(ValueError, match="does not describe"):
        TableEncoder.from_dict({"columns": [{"kind": "text"}]})


def test_the_encoder_takes_frames_and_dictionaries():
    expected = TableEncoder.fit(Table(TRAIN)).transform(Table(TRAIN))
    for data in (TRAIN, pd.DataFrame(TRAIN)):
        assert_array_equal(TableEncoder.fit(data).transform(data), expected)


def test_identifiers_are_left_out_and_dates_are_numbers():
    rows = np.arange(400)
    table = Table(
        {
            "PassengerId": rows,
            "name": [f"n{row}" for row in rows],
            "ship": ["one"] * 400,
            "nothing": [None] * 400,
            "paid": rows,
            "huge": rows * 1e300,
            "day": np.datetime64("2020-01-01") + rows * np.timedelta64(1, "D"),
            "town": [f"t{row % 150}" for row in rows],
        }
    )
    encoder = TableEncoder.fit(table)
    assert list(encoder.ignored) == ["PassengerId", "name", "ship", "nothing"]
    matrix = encoder.transform(table.drop(*encoder.ignored))
    assert matrix.shape == (400, 112)
    assert_allclose(matrix[:, :3].T, [(rows - rows.mean()) / rows.std()] * 3, atol=1e-6)
    with pytest.raises(ValueError, match="no column to learn from: 'ship' is constant"):
        TableEncoder.fit(Table({"ship": ["one"] * 2}))


def test_one_stray_cell_does_not_lose_a_column_of_numbers():
    with pytest.raises(ValueError, match="row 51 has 'about 4'"):
        TableEncoder.fit(Table({"x": [*range(50), "about 4"]}))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([f"{1950 + i}-01-01" for i in range(50)] + ["soon"], "dates, but row 51 has 'soon'"),
        ([*range(50), *["refused"] * 30], "row 51 has 'refused'.* as missing"),
        ([f"{i} kg" for i in range(50)] + ["300 g"], "mixes the units 'g', 'kg'"),
    ],
)
def test_strays_do_not_turn_a_column_into_text(cells, message):
    with pytest.raises(ValueError, match=message):
        TableEncoder.fit({"x": cells})


def test_dates_give_the_cycles_that_they_cover():
    hours = pd.date_range("2023-01-01", periods=3000, freq="5h")
    encoder = TableEncoder.fit({"t": hours})
    found = dict(zip(encoder.features, encoder.transform({"t": hours}).T, strict=True))
    day = hours.hour / 24
    assert_allclose(found["t day sine"], -np.sin(2 * np.pi * day), atol=1e-6)
    assert_allclose(found["t week phase"], 2 * (hours.day_of_week + day) / 7 - 1, atol=1e-6)
    year = (hours.day_of_year - 1 + day) / (365 + hours.is_leap_year)
    assert_allclose(found["t year cosine"], -np.cos(2 * np.pi * year), atol=1e-6)
    for step, cycles in (("MS", ["year"]), ("D", ["week", "month"]), ("YS", [])):
        names = TableEncoder.fit({"t": pd.date_range("1950", periods=90, freq=step)}).features
        assert [name.split()[1] for name in names if "phase" in name] == cycles


def test_the_spelling_and_the_unit_are_remembered():
    rows = {"x": ["0,5", "2,5"], "day": ["13/01/2024", "15/01/2024"], "size": ["1 mm", "3 mm"]}
    encoder = TableEncoder.from_dict(TableEncoder.fit(rows).to_dict())
    expected = encoder.transform({"x": 1.234, "day": "2024-02-01", "size": 2})
    for x, day in (("1,234", "01/02/2024"), ("1.2340", "Feb 1, 2024")):
        assert_allclose(encoder.transform({"x": x, "day": day, "size": "2 mm"}), expected)
    with pytest.raises(ValueError, match="is in cm, but the training rows were in mm"):
        encoder.transform({"x": 1, "day": None, "size": "2 cm"})
    encoder = TableEncoder.fit(Table({"day": ["240113", "240115"]}, date_format="%y%m%d"))
    assert_allclose(encoder.transform({"day": ["240114", "240115"]}), [[0], [1]], atol=1e-6)


def test_categories_match_as_they_did_in_training():
    rows = {"sex": ["Male", "male ", "F"], "gene": ["Aa", "AA", "AA"], "zip": [2134, 9, 9]}
    encoder = TableEncoder.fit(rows | {"region": ["EU", "NA", ""]})
    x = encoder.transform({"SEX": "MALE", "gene": "aa", "zip": "02134", "region": "NA"})
    chosen = np.array(encoder.features)[x[0] > 0].tolist()
    assert chosen == ["sex is Male", "zip is 2134", "region is NA"]


def test_a_frames_categories_stay_so():
    assert TableEncoder.fit(pd.DataFrame({"x": pd.Categorical([1, 2])})).features == [
        "x is 1",
        "x is 2",
    ]


def test_new_categories_and_gaps_are_counted():
    encoder, notes = TableEncoder.fit({"sex": ["male", "female"], "age": [1, 2]}), []
    encoder.check({"sex": ["male", "M", "M", None], "age": [1, None, 1, 1]}, notes.append)
    assert len(notes) == 3
    assert "2 of 4 rows have a category that the model does not know: 'M'" in notes[1]
    assert notes[2].startswith("In column 'age', 1 of 4 rows have a gap")
    encoder.check({"sex": ["M"] * 19, "age": [1] * 19}, notes.append)
    with pytest.raises(ValueError, match="'sex', 20 of 20 values are new"):
        encoder.check({"sex": ["M", "F"] * 10, "age": [1] * 20}, warnings.warn)


def test_text_and_rare_categories_become_tokens():
    texts = [f"the {colour} fox ran {i} miles" for i in range(150) for colour in ("red", "grey")]
    encoder = TableEncoder.fit({"town": [f"t{i % 120}" for i in range(300)], "note": texts})
    encoder = TableEncoder.from_dict(json.loads(json.dumps(encoder.to_dict())))
    new = {"town": ["t119", "t0", "?", "?"], "note": ["Grey FOX", "grey fox", "greyish", None]}
    x, ids, weights = encoder.encode(new)
    assert x.shape == (4, 101)
    assert weights[:, 0].tolist() == [1, 0, 0, 0]
    assert_allclose((weights[:, 1:] ** 2).sum(1), [1, 1, 1, 0], rtol=1e-6)
    assert_array_equal(ids[0, 1:], ids[1, 1:])
    assert set(ids[2, 1:][weights[2, 1:] > 0]) < set(ids[1])  # by its character n-grams
    assert ids.max() < encoder.vocabulary
    assert encoder.transform(new).shape == (4, len(encoder.features))


def test_a_description_of_version_1_keeps_its_features():
    day = {"name": "day", "kind": "date", "mean": 0.0, "scale": 86400.0, "marks_gaps": True}
    code = {"name": "code", "kind": "text", "categories": ["Aa", "AA", None]}
    encoder = TableEncoder.from_dict({"columns": [day, code], "ignored": {}})
    x = encoder.transform({"day": ["1970-01-03", ""], "code": ["aa", "NA"]})
    assert x.tolist() == [[2, 0, 1, 0, 0], [0, 1, 0, 0, 1]]
