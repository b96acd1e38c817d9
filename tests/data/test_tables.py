"""Reading tables as people save them."""

import csv
import gzip
import io
import random
import re
import subprocess
import sys
import zipfile

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from lazulite.data import Table, coded, read_table, table_files
from lazulite.data.table import as_table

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


def test_parquet(tmp_path, monkeypatch):
    monkeypatch.setattr(table_files, "_FETCHED", 6)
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
        ("Ace,high,low,", True),
        (",tbd,tbd,", True),
    ],
)
def test_a_row_of_units_is_told_from_a_sample(read, first, is_sample):
    table = read(f"kind,mass,span,day\n{first}\nauk,1,2,3.4.2024\ntern,5,,6.7.2024\n")
    assert len(table) == 2 + is_sample


@pytest.mark.parametrize(
    ("last", "is_sample"),
    [
        ("Total,73,111,", False),
        ("Total,36.5,111,", False),
        ("TOTAL:,,,", False),
        ("Source: a survey,,,", False),
        ("Total,26,10,left", True),
        ("Total,73,111,left", True),
        ("Total,26,10,", True),
        ("Big Firm,,,", True),
        ("#7,,,", True),
    ],
)
def test_a_footer_is_told_from_a_sample(read, last, is_sample):
    table = read(f"name,size,staff,side\nBay,31,50,left\nCove,42,61,right\n{last}\n")
    assert len(table) == 2 + is_sample
    assert any("Skipping line 4" in note for note in table.notes) != is_sample


def test_every_line_is_the_header_a_row_or_reported(read):
    rng = random.Random(0)
    extras = ["", ",,", "---,---,---", "# checked", "name,mass,note"]
    for _ in range(20):
        lines = ["A title"] * rng.randrange(2) + ["name,mass,note"]
        for row in range(12):
            lines += [f"n{row},{row}.5,ok", *rng.sample(extras, rng.randrange(2))]
        table = read("\n".join(lines) + "\n")
        seen = [lines.index("name,mass,note") + 1]
        for text in (*table.notes, table.where(slice(None))):
            for first, last in re.findall(r"(\d+)-?(\d*)", text):
                seen += range(int(first), int(last or first) + 1)
        assert len(table) == 12
        assert sorted(seen) == list(range(1, len(lines) + 1))


def test_lines_are_counted_through_a_cell_with_a_line_break(read):
    with pytest.raises(ValueError, match="line 5 has 'x'"):
        read('a,b\n"p\nq",1\n\nr,x\n').numbers("b")


@pytest.mark.parametrize(
    ("text", "has_header"),
    [
        ("0,0,p\n1,1,q\n2,2,p\n", False),
        ("Al,5.5\nBo,7\n", False),
        ("2024-01-01,rain\n2024-01-02,sun\n", False),
        ("ham\tSee you at noon then\nspam\tWin a big prize today\nham\tOn my way home\n", False),
        ("x,s,y\nx,f,n\nb,s,y\n", False),
        ("unknown,3,p\n1,4,p\n2,5,q\n", False),
        ("1,,\n2,3,4\n5,6,7\n", False),
        ("country,2019,2020\nPeru,5,6\nChad,7,8\n", True),
        ("shop,2024-01,2024-02\nA,5,6\nB,7,8\n", True),
        ("0,1,2,label\n5,3,4,p\n6,1,9,q\n", True),
        ("text,spam\nSee you at noon then,ham\nWin a big prize today,spam\n", True),
        ("colour,shape\nred,round\nblue,round\n", True),
        ("1st,2nd\n5,6\n7,8\n", True),
    ],
)
def test_a_header_is_told_from_a_first_row(read, text, has_header):
    table = read(text)
    assert (len(table), table.named) == (text.count("\n") - has_header, has_header)


def test_names_repeat_and_match_in_any_case(read):
    table = read("a,A, Mass ,a,a\n1,2,3,4,5\n")
    assert table.names == ["a", "A", "Mass", "a.1", "a.2"]
    assert [table[name][0] for name in ("A", " mass", "a.2")] == [2, 3, 5]
    with pytest.raises(ValueError, match="could be any of 'ab', 'AB'"):
        Table({"ab": [1], "AB": [2]})["Ab"]


@pytest.mark.parametrize("cells", [['"Hi" she said', "ok"], ['"open', "ok"], ['"open', 'a 5"']])
def test_stray_quotes_between_tabs_are_text(read, cells):
    table = read("n\ttext\n" + "".join(f"1\t{cell}\n" for cell in cells))
    assert table["text"].tolist() == cells


@pytest.mark.parametrize("place", [0, 2, 4])
def test_one_column_of_sentences(read, place):
    cells = ["Yes, soon", "On my way", "See you", "Call me"]
    cells.insert(place, "Late; sorry | bye")
    assert read(pd.DataFrame({"text": cells}).to_csv(index=False))["text"].tolist() == cells


def test_json_zips_and_workbooks(read, tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN))
    assert_clean(read(frame.to_json(orient="records", lines=True), "table.jsonl"))
    assert_clean(read(frame.to_json(orient="records", indent=2), "table.json"))
    with zipfile.ZipFile(tmp_path / "table.zip", "w") as archive:
        for name in ("data/t.csv", "__MACOSX/data/._t.csv", "README.txt"):
            archive.writestr(name, CLEAN)
    assert_clean(read_table(tmp_path / "table.zip"))

    other = pd.DataFrame({"day": [pd.Timestamp("2024-02-01")], "x": [1.234], "y": ["0,5"]})
    with pd.ExcelWriter(tmp_path / "table.xlsx") as book:
        frame.to_excel(book, sheet_name="Animals", index=False, startrow=2, startcol=1)
        other.to_excel(book, sheet_name="Days", index=False)
    table = read_table(tmp_path / "table.xlsx")
    assert_clean(table)
    assert (table.where([0]), "'Days'" in table.notes[0]) == ("line 4", True)
    table = read_table(tmp_path / "table.xlsx", sheet="Days")
    assert [table[name][0] for name in table] == [np.datetime64("2024-02-01"), 1.234, 0.5]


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
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", {}, "3 columns, but line 3 has 2: '4, 5'"),
        ("a,b,c\n1,2,3\n4,5,5,5\n6,7,8\n", {}, "3 columns, but line 3 has 4"),
        ("a,b\n" + "1,2\n" * 30_000 + "1,2,3\n", {}, "line 30002 has 3"),
        ("a\n1,5\n2,5\n", {}, "whether 'a' is a title or the header"),
        ('a,b\n1,2\n1,"2\n3,4\n', {}, "quote is never closed"),
        ('"a,b\n1,2\n', {}, "quote is never closed"),
        ('a,b\n1,"2"x\n', {}, "quote is followed by more text, in the row .* line 2"),
        ("a,b\n1,2\n3\n", {}, "line 3 has 1"),
        ("a,b\nAl,2\nBo\n", {}, "line 3 has 1"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(40), {}, "of the type png"),
        (b"%PDF-1.7\n%\xe2\xe3\n", {}, "a PDF document"),
        (b"\x80\x04\x95\0\0\0", {}, "a binary file"),
        ("BMI,b\n1,\xe9\n".encode("cp1252"), {}, "not UTF-8 text"),
        ("<!DOCTYPE html>\n<html>", {}, "an HTML page"),
        ('[{"a": 1}]', {}, "but JSON"),
        ('{"a": 1}\n{"a": \n', {"name": "table.jsonl"}, "line 3"),
        ("[1]", {"name": "table.json"}, "must be a JSON object"),
        ("[" * 100_000, {"name": "table.json"}, "recursion"),
        (CLEAN, {"name": "table.xlsx"}, "cannot read the workbook"),
        (CLEAN, {"name": "table.zip"}, "not a zip file"),
        (CLEAN, {"name": "table.bz2"}, "Invalid data"),
        (CLEAN, {"sheet": "A"}, "takes no sheet"),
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


@pytest.mark.parametrize("limit", ["MAX_CHARACTERS", "MAX_LINE", "MAX_CELLS", "MAX_COLUMNS"])
def test_limits(read, monkeypatch, limit):
    monkeypatch.setattr(table_files if hasattr(table_files, limit) else coded, limit, 2)
    with pytest.raises(ValueError, match="limit of 2"):
        read(CLEAN)


def test_a_notebook_without_widgets_reads_tables(tmp_path):
    duckdb.sql("SELECT 1 AS a, 2 AS b").to_parquet(str(tmp_path / "table.parquet"))
    script = """
import sys, types
shell = types.SimpleNamespace(config={"IPKernelApp": {}})
ipython = sys.modules["IPython"] = types.ModuleType("IPython")
ipython.get_ipython, sys.modules["ipywidgets"] = lambda: shell, None
from lazulite.data import read_table
print(read_table(sys.argv[1]))
"""
    command = [sys.executable, "-c", script, tmp_path / "table.parquet"]
    assert subprocess.check_output(command, text=True) == "Table(1 rows: a, b)\n"


def test_the_extra_is_named(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(ImportError, match=r"lazulite\[tables\]"):
        read(CLEAN, "table.parquet")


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
        (["1", "#NULL!", "#¡VALOR!", "(2.5)", "3-"], [1, np.nan, np.nan, -2.5, -3]),
        (["36.7 mm", "4", "NA"], [36.7, 4, np.nan]),
        (["1,5kg", "2kg"], [1.5, 2]),
        (["1 year", "2 years"], [1, 2]),
        (["80 m2", "95 m2"], [80, 95]),
        (["5 µg/m³", "#####", "Err:502"], [5, np.nan, np.nan]),
        (["1,23,456 sq ft", "12,345 sq ft"], [123456, 12345]),
        (["5 kg", "300 g"], ["5 kg", "300 g"]),
        (["5k", "7k"], ["5k", "7k"]),
        (["12", "12A"], ["12", "12A"]),
        (["9:30", "12:15 AM", "1:00:36 pm"], [9.5, 0.25, 13.01]),
        (["02134", "90210"], ["02134", "90210"]),
        (["EU", "NA", "APAC", ""], ["EU", "NA", "APAC", None]),
        (["MALE", "NA", "FEMALE"], ["MALE", None, "FEMALE"]),
        (["YES", "NA", "NO"], ["YES", None, "NO"]),
        (["1949-01", "2/1949", "Mar-49", "April 1949"], days(*(f"1949-0{m}" for m in "1234"))),
        (["3/15/50", "3/1/19 3:10 PM"], days("1950-03-15", "2019-03-01T15:10")),
        (["23-Mar-19", "Sat, March 2nd, 2019"], days("2019-03-23", "2019-03-02")),
        (["2024/02/01 12:00 AM EST", "2024-02-01 8:00 GMT+3"], days(*["2024-02-01T05"] * 2)),
        (["2019-07-04 11:00 America/New_York"], days("2019-07-04T15")),
        (["2019-01-04T11:00[Europe/Paris]"], days("2019-01-04T10")),
        (["2019-07-04 11:00 Nowhere/Land"], ["2019-07-04 11:00 Nowhere/Land"]),
        (["2019 Apr", "2019Q2", "Q2 2019", "2019M04", "2019-W14"], days(*["2019-04-01"] * 5)),
        (["Thu 3/14/2019", "14MAR2019", "20190314T0000"], days(*["2019-03-14"] * 3)),
        (["10:30 14/03/2019", "14/Mar/2019:11:30:00 +0100"], days(*["2019-03-14T10:30"] * 2)),
        (["13/01/2024", "01/13/2024"], ["13/01/2024", "01/13/2024"]),
        (["10-20", "1.2.3"], ["10-20", "1.2.3"]),
        (["May", "June"], ["May", "June"]),
        (["12 March Road 4"], ["12 March Road 4"]),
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


def test_options_settle_what_is_in_doubt():
    dates = {"x": ["01/02/03"]}
    for given, day in (("day-first", "2003-02-01"), ("%y/%m/%d", "2001-02-03")):
        assert Table(dates, date_format=given)["x"] == np.datetime64(day)
    with pytest.raises(ValueError, match="either century"):
        Table({"x": ["1/13/39", "1/13/40"]})["x"]
    assert Table({"x": ["EU", "NA"]}, missing=["NA"])["x"].tolist() == ["EU", None]
    assert Table({"x": ["Asia", "NA", ""]}, missing=[""])["x"].tolist() == ["Asia", "NA", None]
    assert_array_equal(Table({"x": [1, -999.0]}, missing=["-999"])["x"], [1, np.nan])
    table = Table({"ZipCode": [1], "shop": [1], "zipper": [1]}, categorical=["Shop"])
    assert list(map(table.kind, table)) == ["text", "text", "number"]
    for number in (20240201, 45323, 1706745600, 1706745600000):
        table = Table({"OrderDate": [number], "updates": [number]})
        assert (table["OrderDate"], table["updates"]) == (np.datetime64("2024-02-01"), number)


def test_case_matters_only_in_short_codes():
    cells = {"a": ["Male", "male.", "male", "F"], "b": ["Aa", "AA", "aa", "Aa"]}
    table = Table(cells | {"c": ["no", "No", "no", "yes"]})
    assert [len(set(table.categories(name))) for name in table] == [2, 3, 2]


def test_a_table_becomes_a_frame(read):
    assert_clean(Table(pd.DataFrame(dict(read(CLEAN)))))


def test_a_row_of_a_frame_is_one_record():
    frame = pd.DataFrame({"size": [1.5, 2], "colour": ["red", "blue"]})
    table = as_table(frame.iloc[1])
    assert {name: table[name].tolist() for name in table} == {"size": [2], "colour": ["blue"]}
    with pytest.raises(ValueError, match="expected a table"):
        as_table(frame["size"])
