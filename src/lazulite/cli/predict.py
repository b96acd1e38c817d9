"""`lazulite predict`: a saved model's answers, as CSV."""

import argparse
import csv
import math
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TextIO

import lazulite as lz
from lazulite.cli.arguments import (
    TABLE_OPTIONS,
    add_device_option,
    add_table_options,
    check_destination,
    one_line,
    refuse,
    table_options,
    utf8,
)
from lazulite.files.atomic import replacing
from lazulite.models import load_predictor
from lazulite.models.processing import Classes, TableInputs, Target

SUMMARY = "Write a model's predictions for a table or for images, as CSV."
EXAMPLES = """
  lazulite predict penguins.safetensors new.csv --keep tag --out predictions.csv
  lazulite predict photos.safetensors unsorted
"""

# Where a spreadsheet may start a formula: at the start of a cell or, as some part their cells at
# semicolons or tabs whatever the quotes say, after one of those.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[ "]*[-=+@＝＋－＠])""")  # noqa: RUF001
_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d*)?(?:[eE][-+]?\d+)?")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="from `lazulite train`, or a classifier's folder")
    add("data", type=Path, metavar="DATA", help="a table, an image, or a folder with images")
    add("--out", type=Path, metavar="FILE", help="the CSV to write (default: standard output)")
    add("--probabilities", action="store_true", help="add a column for each class")
    add_device_option(parser)
    add = add_table_options(parser).add_argument
    add("--keep", action="append", type=utf8, metavar="COLUMN", help="copy it out; may repeat")


def run(args: argparse.Namespace) -> None:
    if args.out is not None:
        check_destination(args.out, args.model, args.model / "model.safetensors", args.data)
    lz.set_default_device(args.device)
    model = load_predictor(args.model)

    data, columns = args.data, dict[str, Any]()
    if isinstance(inputs := model.description.inputs, TableInputs):
        data = inputs.read(args.data, **table_options(args))
        columns = {name: data.text(name) for name in args.keep or []}
    else:
        refuse(args, "a model of images", "keep", *TABLE_OPTIONS)
    answers = model.answers(data, probabilities=args.probabilities, report=_report)
    if model.columns is None:
        columns["file"] = [utf8(str(path)) for path in answers.pop("file", [data])]
    written = _as_columns(answers, model.description.target)
    if clashes := columns.keys() & written.keys():
        raise ValueError(f"cannot keep the column {min(clashes)!r}: the output has its own.")

    count, failures = len(written["prediction"]), written["prediction"].count(None)
    if args.out is None:
        _write(columns | written, sys.stdout)
    else:
        with (
            replacing(args.out) as draft,
            draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
        ):
            _write(columns | written, file)
        print(f"Wrote {count - failures:,} predictions to {utf8(str(args.out))}")
    if failures:
        raise ValueError(f"{failures:,} of {count:,} images could not be read.")


def _report(note: str) -> None:
    print(one_line(note), file=sys.stderr)


def _as_columns(answers: dict[str, Any], target: Target) -> dict[str, list[Any]]:
    """With each class as the training rows wrote it, and None where there is no answer."""
    predictions = answers["prediction"].tolist()
    if not isinstance(target, Classes):
        return {"prediction": predictions}
    names = dict(zip(target.labels, target.names, strict=True))
    columns: dict[str, list[Any]] = {"prediction": list(map(names.get, predictions))}
    shares = {"probability": answers["probability"].round(4)}
    if "probabilities" in answers:
        each = zip(target.names, answers["probabilities"].T, strict=True)
        shares |= {f"probability_{name}": column for name, column in each}
    for name, column in shares.items():
        columns[name] = [None if math.isnan(x) else float(f"{x:.6g}") for x in column.tolist()]
    return columns


def _write(columns: Mapping[str, Iterable[Any]], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows(zip(*(map(_cell, column) for column in columns.values()), strict=True))


def _cell(value: Any) -> Any:
    """A value that no spreadsheet will run: an apostrophe makes what follows it text."""
    if not isinstance(value, str) or _NUMBER.fullmatch(value):
        return value
    # Before Python 3.13, csv leaves a carriage return unquoted unless rows end in one.
    return _FORMULA.sub(r"\1'", value.replace("\r", "\n"))
