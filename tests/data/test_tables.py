"""Reading tables as people save them, and encoding them as features."""

import csv
import gzip
import io
import json
import random
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lazulite.data import Table, TableEncoder, read_table, table_files

CLEAN = 'name,mass,tame\nZoë,1.5,yes\n"Al, ""Jr""",NA,no\n#7,-20,\n'
SEMICOLONS = 'name;mass;tame\nZoë;1,5;yes\n"Al, ""Jr""";;no\n#7;-20;\n'


@pytest.fixture
def read(tmp_path):
    def read(data, name="table.csv", **options):
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return read_table(tmp_path / name, **options)

    return read


def assert_clean(table):
    assert table.names == ["name", "mass", "tame"]
    assert table["name"].tolist() == ["Zoë", 'Al, "Jr"', "#7"]
    assert_array_equal(table["mass"], [1.5, np.nan, -20], strict=True)
    assert table["tame"].tolist() == ["yes", "no", None]


SAVED = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "decomposed accents": CLEAN.replace("ë", "e\u0308"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Animals\n\n" + CLEAN,
    "padded title": "Animals, 2024;;\n;;\n" + SEMICOLONS,
    "remarks": "# Exported: today\n# By: a, b, c, d\n" + CLEAN,
    "units": CLEAN.replace("tame\n", "tame\n,kg,-\n"),
    "separator line": "sep=;\n" + SEMICOLONS,
    "note": SEMICOLONS + "\nSource: a zoo\n",
    "totals": CLEAN + "Total,-18.5,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",mass,", " , mass, ").replace("1.5", " 1.5 "),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_as_its_clean_form(read, form):
    assert_clean(read(SAVED[form]))


def test_random_tables_in_random_dialects(read):
    rng = random.Random(0)
    for _ in range(25):
        separator, mark = rng.choice([",.", ";,", ";.", "\t.", "\t,", "|.", ",,"])
        height, width = rng.randint(1, 6), rng.randint(2, 4)
        words = ["a", "b c", "d,e", "it's", 'say "f"', "g\nh"]
        numbers = [[rng.randint(-999, 999) / 4 for _ in range(width)] for _ in range(height)]
        rows = [[str(x).replace(".", mark) for x in row] for row in numbers]
        texts = [[rng.choice(words)] for _ in rows] if rng.random() < 0.5 else [[]] * height
        rows = [row + text for row, text in zip(rows, texts, strict=True)]
        names = ["w", "x", "y", "z", "t"][: len(rows[0])]
        file = io.StringIO()
        csv.writer(file, delimiter=separator).writerows([names, *rows])
        table = read(rng.choice(["", "A title\n"]) + file.getvalue())
        assert table.names == names, file.getvalue()
        assert [list(row) for row in zip(*(table[name] for name in names), strict=True)] == [
            row + text for row, text in zip(numbers, texts, strict=True)
        ]


def test_encodings_compression_and_odd_names(read):
    assert_clean(read(CLEAN.encode("cp1252"), encoding="cp1252"))
    assert_clean(read(CLEAN.encode("utf-16"), encoding="utf-16"))
    assert_clean(read(gzip.compress(CLEAN.encode()), "table.csv.gz"))
    read("a,b\n1,2\n", "g1.csv")
    assert_clean(read(CLEAN, "g[1].csv"))


def test_parquet(tmp_path):
    rows = "('Zoë', 1.5, 'yes'), ('Al, \"Jr\"', NULL, 'no'), ('#7', -20, NULL)"
    duckdb.sql(f"FROM (VALUES {rows}) t(name, mass, tame)").to_parquet(str(tmp_path / "g.parquet"))
    duckdb.sql("SELECT 1").to_parquet(str(tmp_path / "g1.parquet"))
    assert_clean(read_table((tmp_path / "g.parquet").rename(tmp_path / "g[1].parquet")))


def test_headers(read):
    plain = read("  1 2.5   3\n 40   5 600 \n", separator=" ")
    assert (plain.names, plain["column1"].tolist()) == (["column0", "column1", "column2"], [2.5, 5])
    assert read(",a\n0,7\n1,8\n").names == ["column0", "a"]
    assert read("0,1\n5,7\n").names == ["0", "1"]
    assert read("2019,2020\n5,7\n", header=True).names == ["2019", "2020"]
    assert len(read("1,a\n2,b\n", header=False)) == 2
    assert len(read("a,b\n")) == 0
    assert read("a\n1,5\n2\n", separator=";")["a"].tolist() == [1.5, 2]


@pytest.mark.parametrize(
    ("first", "is_sample"),
    [
        (",g,mm,", False),
        ("text,[g],(%),dd.mm.yyyy", False),
        ("auk,unknown,unknown,", True),
        ("gull,unknown,,", True),
        ("gull,about 2,about 3,1.2.2024", True),
        ("gull,,,", True),
    ],
)
def test_a_row_of_units_is_told_from_a_sample(read, first, is_sample):
    table = read(f"kind,mass,span,day\n{first}\nauk,1,2,3.4.2024\ntern,5,,6.7.2024\n")
    assert len(table) == 2 + is_sample


def test_columns_are_fetched_in_groups(read, monkeypatch):
    monkeypatch.setattr(table_files, "_FETCHED", 10)
    assert_clean(read(CLEAN))


def test_a_late_cell_counts(read):
    table = read("a,b\n" + "1,2\n" * 50_000 + '1.6,"x,y"\n')
    assert (table["a"][-1], table["b"][-1], table.take([0]).kind("b")) == (1.6, "x,y", "text")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (CLEAN.encode("cp1252"), {}, "not UTF-8 text. Give its encoding"),
        (CLEAN.encode("utf-16-le"), {}, "not UTF-8 text"),
        (CLEAN, {"encoding": "klingon"}, "unknown encoding"),
        ("", {}, "the file is empty"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", {}, "3 columns, but the row '4, 5' has 2"),
        ("a,b,c\n1,2,3\n4,5,5,5\n6,7,8\n", {}, "3 columns, but the row '4, 5, 5, 5' has 4"),
        ("a,b\n" + "1,2\n" * 30_000 + "1,2,3\n", {}, "Line: 30002"),
        ("a,a\n1,2\n", {}, "more than one column is named 'a'"),
        ("a\n1,5\n2,5\n", {}, "whether 'a' is a title or the header"),
        ('a,b\n1,2\n1,"2\n3,4\n', {}, "quote is never closed"),
        ('"a,b\n1,2\n', {}, "quote is never closed"),
        ('a,b\n1,"2"x\n', {}, "unterminated quote"),
        (CLEAN, {"separator": ";;"}, "one character"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], {"name": "table.csv.gz"}, "ended before"),
        (CLEAN, {"name": "table.parquet"}, "magic bytes"),
        (CLEAN, {"name": "table.parquet", "separator": ";"}, "takes no separator"),
    ],
    ids=lambda x: str(x)[:20],
)
def test_a_bad_file_is_named_with_the_cause(read, data, options, message):
    with pytest.raises(ValueError, match=rf"table\..*{message}"):
        read(data, **options)


@pytest.mark.parametrize("limit", ["MAX_CHARACTERS", "MAX_CELLS", "MAX_COLUMNS"])
def test_limits(read, monkeypatch, limit):
    monkeypatch.setattr(table_files, limit, 2)
    with pytest.raises(ValueError, match="limit of 2"):
        read(CLEAN)


def test_a_notebook_without_widgets_reads_tables(tmp_path):
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    script = """
import sys, types
shell = types.SimpleNamespace(config={"IPKernelApp": {}})
ipython = sys.modules["IPython"] = types.ModuleType("IPython")
ipython.get_ipython, sys.modules["ipywidgets"] = lambda: shell, None
from lazulite.data import read_table
print(read_table(sys.argv[1]))
"""
    command = [sys.executable, "-c", script, tmp_path / "table.csv"]
    assert subprocess.check_output(command, text=True) == "Table(1 rows: a, b)\n"


def test_the_extra_is_named(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(ImportError, match=r"lazulite\[tables\]"):
        read(CLEAN)


def days(*dates):
    return np.array(dates, "datetime64[s]")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "n/a", "-", "2e3", ".5", "+1."], [1, np.nan, np.nan, 2000, 0.5, 1]),
        (["1,234", "1,5"], [1.234, 1.5]),
        (["1,234", "1,234.5"], [1234, 1234.5]),
        (["1.234", "1.234,5", "1\u00a0000"], [1234, 1234.5, 1000]),
        (["1.234"], [1.234]),
        (["$1,000.50", "\u22122", "50%", "-inf"], [1000.5, -2, 0.5, -np.inf]),
        (["yes", "None", "NA"], ["yes", "None", None]),
        (["1_2", "3"], ["1_2", "3"]),
        (["2024-02-01", "", "2024-02-01T01:00+01:00"], days("2024-02-01", "NaT", "2024-02-01")),
        (["01/02/2024", "31/01/2024 9:30"], days("2024-02-01", "2024-01-31T09:30")),
        (["1/2/2024", "1/31/2024"], days("2024-01-02", "2024-01-31")),
        (["01.02.2024"], days("2024-02-01")),
        (["1 February 2024", "9-Nov-2007"], days("2024-02-01", "2007-11-09")),
        (["2024-13-01"], ["2024-13-01"]),
    ],
)
def test_what_a_column_holds(cells, expected):
    assert_array_equal(Table({"x": cells})["x"], expected)


def test_an_ambiguous_column_follows_the_others_or_raises():
    assert Table({"x": ["1,234"], "y": ["0,5"]})["x"] == 1.234
    assert Table({"x": ["1,234"], "y": ["0.5"]})["x"] == 1234
    assert Table({"x": ["1.234"], "y": ["0,5"]})["x"] == 1234
    assert Table({"x": ["1,234"]}, decimal=",")["x"] == 1.234
    for cell in ("1,234", "01/02/2024"):
        with pytest.raises(ValueError, match=f"'x' is ambiguous: '{cell}'"):
            Table({"x": [cell]})["x"]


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
    with pytest.raises(ValueError, match="'mass' should hold numbers, but its row 2 has 'big'"):
        encoder.transform(Table({**TRAIN, "mass": [1, "big", 2, 3]}))
    with pytest.raises(ValueError, match="does not describe"):
        TableEncoder.from_dict({"columns": [{"kind": "text"}]})


def test_a_table_becomes_a_frame(read):
    assert_clean(Table(pd.DataFrame(dict(read(CLEAN)))))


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
    assert matrix.shape == (400, 103)
    assert_allclose(matrix[:, :3].T, [(rows - rows.mean()) / rows.std()] * 3, atol=1e-6)
    with pytest.raises(ValueError, match="no column to learn from: 'ship' is constant"):
        TableEncoder.fit(Table({"ship": ["one"] * 2}))


def test_one_stray_cell_does_not_lose_a_column_of_numbers():
    with pytest.raises(ValueError, match="row 51 has 'about 4'"):
        TableEncoder.fit(Table({"x": [*range(50), "about 4"]}))
