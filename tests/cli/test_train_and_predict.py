"""`lazulite train` and `lazulite predict`, on tables and photos whose rule is known."""

import csv
import io
import os
import re
import shlex
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import lazulite as lz
from lazulite.cli import main
from lazulite.core import programs
from lazulite.models import load_predictor, table_training


def attempt(command):
    """The exit status, standard output and standard error."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            status = main(shlex.split(command))
        except SystemExit as stop:
            status = stop.code
    return status, out.getvalue(), err.getvalue()


def lazulite(command):
    status, out, err = attempt(command)
    assert (status, err) == (0, "")
    return out


def result(out, name):
    return float(re.search(rf"Validation:.* {name} (\S+)", out)[1])


def column(text, name="prediction"):
    return [row[name] for row in csv.DictReader(io.StringIO(text))]


def fruit(count, seed=0):
    """Size gives the kind, and size and region give the price."""
    rng = np.random.default_rng(seed)
    rows = [["tag", "region", "size", "noise", "kind", "price"]]
    for i in range(count):
        kind, region = rng.integers(3), rng.integers(2)
        size = kind * 2 + rng.random()
        noise = "NA" if i % 9 == 0 else f"{rng.random():.2f}"
        names = ["Genève", "Köln"][region], ["açaí", "fig", "pêche"][kind]
        price = 1000 + 100 * size + 200 * region
        rows.append([f"t{i}", names[0], f"{size:.2f}", noise, names[1], f"{price:.1f}"])
    return rows


def text_of(rows, separator=","):
    return "".join(separator.join(row) + "\n" for row in rows)


def write(name, text, encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))


def stripes(folder, count, seed=0):
    rng = np.random.default_rng(seed)
    for name, axis in (("across", 1), ("down", 0)):
        Path(folder, name).mkdir(parents=True)
        for i in range(count):
            lines = np.expand_dims(rng.integers(256, size=16, dtype=np.uint8), axis)
            Image.fromarray(lines.repeat(16 + i % 3, axis)).save(f"{folder}/{name}/{i}.png")


@pytest.fixture(scope="module", autouse=True)
def trained(tmp_path_factory):
    """What training printed. The tests run in the folder of its files."""
    with chdir(tmp_path_factory.mktemp("files")), pytest.MonkeyPatch.context() as patch:
        patch.setattr(table_training, "_WIDTHS", (32, 32))  # for speed
        write("fruit.csv", text_of(fruit(160)))
        write("new.csv", text_of(fruit(40, seed=1)))
        stripes("photos", 20)
        options = "--epochs 30 --out kind.model --curves new/curves.svg"
        with programs.engine("interpreter"):
            printed = lazulite(f"train fruit.csv --target kind {options}")
        yield printed


def test_classification(trained):
    assert "Leaving out the column 'tag'" in trained
    assert "Training on 128 samples, and validating on 32" in trained
    assert result(trained, "accuracy") >= 0.95
    assert "<svg" in Path("new/curves.svg").read_text("utf-8")

    lazulite("predict kind.model new.csv --keep tag --out answers.csv")
    answers, new = (Path(name).read_text("utf-8") for name in ("answers.csv", "new.csv"))
    assert answers.startswith("tag,prediction,probability\n")
    assert column(answers, "tag") == column(new, "tag")
    assert column(answers) == column(new, "kind")
    assert load_predictor("kind.model").predict("new.csv").tolist() == column(answers)


def test_regression_reports_and_predicts_in_the_targets_units():
    write("gaps.csv", text_of([*fruit(128), ["t", "Köln", "1", "1", "fig", ""]]))
    out = lazulite("train gaps.csv --target price --validation new.csv --out price.model --quiet")
    assert "Leaving out 1 of 129 rows" in out
    assert "Epoch" not in out
    assert result(out, "r2") > 0.95
    predicted = np.array(column(lazulite("predict price.model new.csv")), float)
    errors = predicted - np.array(column(text_of(fruit(40, seed=1)), "price"), float)
    assert_allclose(result(out, "mae"), np.abs(errors).mean(), rtol=1e-3)
    assert_allclose(result(out, "rmse"), np.sqrt(np.mean(errors**2)), rtol=1e-3)


FORMS = {
    "semicolons": lambda rows: text_of(rows, ";").replace(".", ","),
    "tabs": lambda rows: text_of(rows, "\t"),
    "byte-order mark": lambda rows: "\N{BYTE ORDER MARK}" + text_of(rows),
    "CRLF": lambda rows: text_of(rows).replace("\n", "\r\n"),
    "combining accents": lambda rows: text_of(rows).replace("è", "e\N{COMBINING GRAVE ACCENT}"),
    "blank rows": lambda rows: text_of([*rows[:3], [], [""] * 6, *rows[3:], []]),
    "title": lambda rows: text_of([["Fruit of 2024"], [], *rows]),
    "padded title": lambda rows: text_of([["Fruit", *[""] * 5], *rows]),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_messy_table_gives_the_same_predictions(form):
    write("messy.csv", form(fruit(40, seed=1)))
    status, out, err = attempt("predict kind.model messy.csv")
    assert (status, out) == (0, lazulite("predict kind.model new.csv"))
    assert all(line.startswith("Skipping line") for line in err.splitlines())


def test_a_messy_table_gives_the_same_model_and_another_seed_does_not(interpreter):
    def model(options):
        lazulite(f"train {options} --target kind --epochs 2 --no-refit --out same.model")
        return lazulite("predict same.model new.csv")

    write(
        "messy.csv",
        "Fruit\r\n\r\n" + FORMS["semicolons"]([row[::-1] for row in fruit(160)]),
        "cp1252",
    )
    assert model("messy.csv --encoding cp1252") == model("fruit.csv") != model("fruit.csv --seed 1")


def test_columns_go_by_name_and_a_new_category_is_unknown():
    write("other.csv", "price,noise,size,region\n1500,,4.5,Lima\n1100,0.5,0.5,Köln\n")
    _, out, err = attempt("predict kind.model other.csv")
    assert column(out) == ["pêche", "açaí"]
    assert "1 of 2 rows have a category that the model does not know: 'Lima'" in err


@pytest.mark.parametrize(("task", "classes"), [("", [-1, 7]), ("--task regress", None)])
def test_a_few_whole_numbers_are_classes_as_they_were_written(task, classes, interpreter):
    write("numbers.csv", "x,y\n" + "1,-1\n2,07\n3,7.0\n4,-1\n" * 5)
    lazulite(f"train numbers.csv --target y {task} --epochs 1 --out numbers.model")
    assert load_predictor("numbers.model").classes == classes
    if classes:
        assert set(column(lazulite("predict numbers.model numbers.csv"))) <= {"-1", "07"}


def test_no_cell_of_the_output_is_a_formula(interpreter):
    tags = ["=1+1", "+A1", "-A1", "@SUM(A1)", "a;=1", "a\t =1", "-1.5", "a-b"]
    rows = [["=tag", "x", "y"], *([tag, str(i), "=-"[i % 2] + "y"] for i, tag in enumerate(tags))]
    write("formulas.csv", text_of(rows))
    lazulite("train formulas.csv --target y --ignore =tag --epochs 1 --out formulas.model")
    out = lazulite("predict formulas.model formulas.csv --keep =tag")
    safe = ["'=1+1", "'+A1", "'-A1", "'@SUM(A1)", "a;'=1", "a\t' =1", "-1.5", "a-b"]
    assert column(out, "'=tag") == safe
    assert set(column(out)) <= {"'=y", "'-y"}


def test_a_column_for_each_class():
    out = lazulite("predict kind.model new.csv --probabilities")
    names = ["açaí", "fig", "pêche"]
    shares = np.array([column(out, f"probability_{name}") for name in names], float)
    assert_allclose(shares.sum(0), 1, atol=1e-5)
    assert [names[best] for best in shares.argmax(0)] == column(out)


def test_a_series_is_scored_on_its_last_rows_and_then_learnt_whole(interpreter):
    days = np.datetime64("2020-01-06") + np.arange(240)
    sales = 100 + np.arange(240) + 50 * (np.arange(240) % 7 > 4)
    rows = [[str(day), str(sold)] for day, sold in zip(days, sales, strict=True)]
    write("sales.csv", text_of([["day", "sales"], *rows[:200][::-1]]))
    out = lazulite("train sales.csv --target Sales --epochs 30 --out sales.model")
    assert "in time order by 'day', so the last 40 are held out" in out
    assert "trained on 200 rows" in out
    guess = float(re.search(r"constant guess.* mae (\S+)", out)[1])
    assert_allclose(guess, np.abs(sales[160:200] - sales[:160].mean()).mean(), rtol=1e-4)
    errors = load_predictor("sales.model").predict({"day": days[200:]}) - sales[200:]
    assert np.abs(errors).mean() < 12  # a forecast that stayed level would be out by 20


def test_text_with_uneven_classes_and_no_header(interpreter):
    rng = np.random.default_rng(0)
    words = ["see", "you", "at", "home", "for", "tea", "soon", "the", "bus", "is", "late"]
    texts = [" ".join([*rng.choice(words, 5), "prize" if i % 5 else "later"]) for i in range(100)]
    write("texts.tsv", "".join(f"{int('prize' in text)}\t{text}\n" for text in texts))
    out = lazulite("train texts.tsv --target column0 --epochs 2 --no-refit --out texts.model")
    assert "Training on 80 samples, and validating on 20" in out
    assert result(out, "auc") == 1
    assert "A constant guess, '1': accuracy 0.8000" in out
    assert "The rarest class, '0': recall" in out
    write("bare.tsv", "prizes\nsee you later\n")
    shares = column(attempt("predict texts.model bare.tsv --probabilities")[1], "probability_1")
    assert len(shares) == 2
    assert float(shares[0]) > float(shares[1])


@pytest.mark.parametrize(
    ("cells", "options", "classes"),
    [
        ("EU NA APAC", "", ["APAC", "EU", "NA"]),
        ("EU NA APAC", "--missing NA", ["APAC", "EU"]),
        ("male NA female male Male", "", ["female", "male"]),
        ("TRUE FALSE", "", [False, True]),
    ],
)
def test_what_the_classes_are(cells, options, classes, interpreter):
    write(
        "classes.csv",
        text_of([["x", "y"], *map(list, zip("0123456789", cells.split() * 5, strict=False))]),
    )
    lazulite(f"train classes.csv --target y {options} --epochs 1 --no-refit --out classes.model")
    found = load_predictor("classes.model").classes
    assert (found, type(found[0])) == (classes, type(classes[0]))


def test_16_bit_images_are_scaled_by_the_training_set(interpreter):
    rng = np.random.default_rng(0)
    for name, level in (("cold", 1000), ("warm", 1040)):  # which 8 bits cannot tell apart
        Path("heat", name).mkdir(parents=True)
        for i in range(10):
            pixels = level + rng.integers(20, size=(8, 8), dtype=np.uint16)
            Image.fromarray(pixels).save(f"heat/{name}/{i}.png")
    lazulite("train heat --model scratch --size 8 --epochs 12 --out heat.model")
    inputs = load_predictor("heat.model").description.inputs
    assert_allclose(np.multiply([inputs.mean[0], inputs.std[0]], 65535), [1029.5, 20.8], atol=1)
    assert column(lazulite("predict heat.model heat")) == ["cold"] * 10 + ["warm"] * 10
    assert "learnt from images of 16 bits" in attempt("predict heat.model photos/down")[2]


def test_photos():
    Path("photos/empty").mkdir()
    out = lazulite("train photos --model scratch --flip --epochs 12 --out photos.model")
    assert "one of 2 classes, from images of 16x16 pixels" in out
    stripes("unseen", 4, seed=1)
    answers = lazulite("predict photos.model unseen")
    assert column(answers) == [Path(file).parent.name for file in column(answers, "file")]
    assert column(answers) == ["across"] * 4 + ["down"] * 4
    assert column(lazulite("predict photos.model unseen/down/0.png")) == ["down"]
    write("unseen/across/3.png", "no image")
    status, out, err = attempt("predict photos.model unseen")
    assert (status, column(out)) == (1, ["across"] * 3 + [""] + ["down"] * 4)
    assert "3.png: not an image" in err
    assert "new.csv: not an image" in attempt("predict photos.model new.csv")[2]


@pytest.fixture(scope="module")
def bad_files(trained):
    write("twice.csv", "x,y,y\n1,a,a\n2,b,b\n")
    write("one.csv", "x,y\n1,a\n2,a\n")
    write("stray.csv", "x,y\n" + "".join(f"{i % 7},{i}.5\n" for i in range(30)) + "1,oops\n")
    write("dates.csv", "x,y\n1,2024-01-01\n2,2024-01-02\n")
    write("latin.csv", text_of(fruit(5)), "cp1252")
    write("plum.csv", text_of(fruit(9)).replace("fig", "plum"))
    write("header.csv", text_of(fruit(0)))
    stripes("parts/train", 1)
    stripes("parts/test", 1)
    stripes("broken", 2)
    write("broken/down/1.png", "no image")
    lz.save({"weight": lz.ones(2)}, "weights.safetensors")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train absent.csv --target y", "absent.csv: No such file"),
        ("train '\x1b[2J' --target y", r"\x1b[2J: No such file"),
        ("train fruit.csv", "--target: Table(160 rows: tag, region"),
        ("train fruit.csv --target sort", "no column 'sort'"),
        ("train fruit.csv --target kind --target size", "predicts one column"),
        ("train fruit.csv --target kind --date-format soon", "a date format is"),
        ("train twice.csv --target y", "more than one column is named 'y'"),
        ("train photos/down/0.png --target y", "of the type png"),
        ("export photos", "not one that a classifier's"),
        ("train fruit.csv --target kind --ignore cost", "no column 'cost'"),
        ("train fruit.csv --target tag", "too many to be classes"),
        ("train fruit.csv --target kind --task regress", "should hold numbers"),
        ("train fruit.csv --target kind --flip", "--flip does not apply"),
        ("train fruit.csv --target kind --holdout 1", "between 0 and 1"),
        ("train fruit.csv --target kind --lr nan", "--lr: must be"),
        ("train fruit.csv --target kind --lr 1e30", "try an --lr below"),
        ("train fruit.csv --target kind --device abacus", "abacus"),
        ("train fruit.csv --target kind --validation plum.csv", "'plum' is only in"),
        ("train fruit.csv --target kind --curves curves.txt", "must end in .png"),
        ("train fruit.csv --target kind --out ./fruit.csv", "would overwrite"),
        ("train fruit.csv --target kind --out photos", "not a regular file"),
        ("train fruit.csv --target kind --out new.csv/model", "cannot write"),
        ("train one.csv --target y", "two different values"),
        ("train stray.csv --target y", "line 32 has 'oops'"),
        ("train dates.csv --target y", "holds dates"),
        ("train latin.csv --target kind", "not UTF-8"),
        ("train photos --target kind", "--target does not apply"),
        ("train photos --model scratch --size 5000", "size of an image"),
        ("train photos --model scratch --weights photos", "--weights does not apply"),
        ("train fruit.csv --target kind --model resnet18", "--model does not apply"),
        ("train photos/down", "no folders of images"),
        ("train parts", "parts of a data set"),
        ("train broken --model scratch", "1.png: not an image"),
        ("predict fruit.csv kind.model", "cannot load fruit.csv"),
        ("predict weights.safetensors new.csv", "no model that"),
        ("predict kind.model one.csv", "no column 'price'"),
        ("predict kind.model header.csv", "no row"),
        ("predict kind.model photos", "needs a table"),
        ("predict kind.model new.csv --out kind.model", "would overwrite"),
    ],
)
def test_a_mistake_gives_one_line_and_loses_nothing(command, cause, bad_files, interpreter):
    write("kept", "as it was")
    status, _, err = attempt(command if "--out" in command else f"{command} --out kept")
    [line] = err.splitlines()
    assert status != 0
    assert cause in line
    assert Path("kept").read_text() == "as it was"


def test_a_closed_pipe_gives_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    env = os.environ | {"PYTHONPATH": str(Path(lz.__file__).parents[1])}
    command = [sys.executable, "-m", "lazulite", "predict", "kind.model", "new.csv"]
    done = subprocess.run(command, env=env, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_an_ascii_locale():
    write("größe.csv", Path("new.csv").read_text("utf-8").replace("tag", "étiquette"))
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    env = os.environ | ascii_only | {"PYTHONPATH": str(Path(lz.__file__).parents[1])}
    words = "predict kind.model größe.csv --keep étiquette"
    out = subprocess.check_output([sys.executable, "-m", "lazulite", *words.split()], env=env)
    assert column(out.decode()) == column(lazulite(words))
