"""`lazulite train` for a table."""

import argparse
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from lazulite import data
from lazulite.cli.arguments import one_line, refuse, table_options
from lazulite.cli.scores import Trained, class_scores, quantity_scores
from lazulite.data import Table, TableEncoder, read_table
from lazulite.data.cells import folded
from lazulite.data.features import Hashed, mean_and_scale
from lazulite.data.splitting import time_order
from lazulite.data.table import FEW, listed
from lazulite.models import fit_table_network
from lazulite.models.architectures import Tabular
from lazulite.models.predictor import Description, Predictor
from lazulite.models.processing import Array, Classes, Quantity, TableInputs
from lazulite.train import History


def train_on_table(args: argparse.Namespace) -> Trained:
    """A `TableNetwork` for one column from the others: scored, and then trained on all the rows."""
    refuse(args, "a table", "size", "flip", "model", "weights")
    whole = read_table(args.data, **table_options(args), categorical=args.categorical)
    _say(*whole.notes)
    table, name = whole.drop(*args.ignore), _target(whole, args)
    classify = _holds_classes(table, name) if args.task is None else args.task == "classify"
    numeric = not classify or table.kind(name) == "number"
    table, labels = _labelled(table, name, numeric)
    if len(np.unique(labels)) < 2:
        raise ValueError(f"column {name!r} needs two different values to learn from.")
    classes = _classes(table, name, labels) if classify else None
    y = labels if classes is None else _class_numbers(labels, classes)
    # In the order of their names, so that moving a column does not change the model.
    table = table.select(*sorted(table.drop(name).names, key=folded))
    unnamed = [] if whole.named else whole.drop(name).names

    timed = time_order(table)
    if timed:
        table, y = table.take(timed[1]), y[timed[1]]
    job = _Job(args, classes, unnamed, ordered=bool(timed))
    if args.validation is None:
        rows, held = _held_out(table, y, timed and timed[0], args.holdout)
        known, known_y, others, others_y = table.take(rows), y[rows], table.take(held), y[held]
    else:
        known, known_y = table, y
        others = read_table(args.validation, **table_options(args))
        _say(*others.notes)
        others, others_y = _labelled(others, name, numeric)
        others_y = others_y if classes is None else _class_numbers(others_y, classes)

    refit = args.validation is None and not args.no_refit
    encoder = TableEncoder.fit(known)
    final = TableEncoder.fit(table) if refit else encoder
    _describe(final, name, classes)
    if args.validation is not None:
        encoder.check(others, lambda note: _say(f"Validation: {note}"))
    arrays = encoder.encode(others)
    print(f"Training on {len(known):,} samples, and validating on {len(others):,}")
    model, history = job.fit(encoder, known, known_y)
    outputs, target = model.scores(arrays), model.description.target
    if isinstance(target, Quantity):
        scores = quantity_scores(outputs, _standardised(others_y, target), target)
    else:
        scores = class_scores(outputs, others_y, known_y, target.names)
    if refit:
        print(f"Training again, on all {len(table):,} rows")
        model, history = job.fit(final, table, y)
    return Trained(model, history, f"trained on {len(table if refit else known):,} rows", scores)


@dataclass(frozen=True)
class _Job:
    args: argparse.Namespace
    classes: Classes | None
    unnamed: list[str]
    ordered: bool

    def fit(self, encoder: TableEncoder, rows: Table, y: Array) -> tuple[Predictor, History]:
        target = self.classes or Quantity(*mean_and_scale(y))
        network, history = fit_table_network(
            encoder.encode(rows),
            _standardised(y, target) if isinstance(target, Quantity) else y,
            self.classes.outputs if self.classes else None,
            vocabulary=encoder.vocabulary,
            ordered=self.ordered,
            epochs=self.args.epochs,
            batch_size=self.args.batch_size,
            lr=self.args.lr,
            progress=not self.args.quiet,
        )
        inputs = TableInputs(encoder, self.unnamed)
        return Predictor(Description(Tabular.of(network), inputs, target), network), history


def _say(*notes: str) -> None:
    for note in notes:
        print(one_line(note))


def _target(table: Table, args: argparse.Namespace) -> str:
    if not args.target:
        raise ValueError(f"name the column to predict with --target: {table!r:.500}.")
    if len(args.target) > 1:
        raise ValueError(f"a model predicts one column, but --target names {listed(args.target)}.")
    name = table.find(args.target[0])
    if name in map(table.find, args.ignore):
        raise ValueError(f"column {name!r} cannot be both the target and ignored.")
    twin = f"{name}.1"  # what the reader calls a second column of this name, with a note
    if twin in table.drop(*args.ignore).names and any(repr(twin) in n for n in table.notes):
        raise ValueError(
            f"more than one column is named {name!r}. To predict the first, leave out the second"
            f" with --ignore {twin!r}."
        )
    return name


def _holds_classes(table: Table, name: str) -> bool:
    kind = table.kind(name)
    if kind == "date":
        raise ValueError(f"column {name!r} holds dates: to take them as classes, use --task.")
    if kind == "number":
        values = table.numbers(name)
        values = np.unique(values[np.isfinite(values)])
        return len(values) <= FEW and not (values % 1).any()
    table.check_strays(name)
    cells = set(table.categories(name)) - {None}
    if len(cells) > max(FEW, len(table) / 2):
        raise ValueError(
            f"column {name!r} has {len(cells):,} different values in {len(table):,} rows, too many"
            " to be classes. If they are, use --task classify."
        )
    return True


def _labelled(table: Table, name: str, numeric: bool) -> tuple[Table, Array]:
    """The rows that have a target, and their targets: numbers, or the names of classes."""
    labels = table.numbers(name) if numeric else table.categories(name)
    present = np.isfinite(labels) if numeric else labels.astype(bool)
    if not present.any():
        raise ValueError(f"no row has a value in the column {name!r}.")
    if not present.all():
        marks = list(filter(None, table.take(~present).written(name)[0]))
        written = f", only {listed(marks, 5)}" if marks else ""
        _say(
            f"Leaving out {np.sum(~present):,} of {len(table):,} rows: they have no"
            f" {name!r}{written} ({table.where(~present)})"
        )
    return table.take(present), labels[present]


def _classes(table: Table, name: str, labels: Array) -> Classes:
    distinct, first = np.unique(labels, return_index=True)
    if labels.dtype != object:  # 1 and 1.0 are one class, under the first of their spellings
        values: list[Any] = distinct.tolist()
        whole = all(value.is_integer() and abs(value) < 2**63 for value in values)
        return Classes(table.text(name)[first].tolist(), [*map(int, values)] if whole else values)
    names = sorted(distinct.tolist(), key=folded)
    if "NA" in names:
        print(f"Taking NA in {name!r} for a class. If it means a gap, say --missing NA")
    return Classes(names, [False, True] if [*map(folded, names)] == ["false", "true"] else [])


def _class_numbers(labels: Array, classes: Classes) -> Array:
    keys = classes.names if labels.dtype == object else classes.values
    numbers: dict[Any, int] = {key: number for number, key in enumerate(keys)}
    loose = {folded(name): number for number, name in enumerate(classes.names)}
    for label in set(labels.tolist()) - numbers.keys():
        if folded(str(label)) not in loose:
            raise ValueError(f"the class {label!r:.80} is only in the validation rows.")
        numbers[label] = loose[folded(str(label))]
    return np.array([numbers[label] for label in labels.tolist()])


def _standardised(values: Array, target: Quantity) -> Array:
    return ((values - target.mean) / target.scale).astype(np.float32)


def _held_out(table: Table, y: Array, time: str | None, share: float) -> tuple[Array, Array]:
    """The rows to train on and those to score on: the latest, if they have a time."""
    rows = np.arange(len(table))
    if time is None:
        return data.split(rows, share, stratify=y)
    count = min(max(round(len(rows) * share), 1), len(rows) - 1)
    _say(f"The rows are in time order by {time!r}, so the last {count:,} are held out")
    return rows[:-count], rows[-count:]


def _describe(encoder: TableEncoder, name: str, classes: Classes | None) -> None:
    for column, reason in encoder.ignored.items():
        _say(f"Leaving out the column {column!r}: it is {reason}")
    goal = f"one of {classes.outputs:,} classes" if classes else "a number"
    _say(f"Predicting {name!r}, {goal}, from {len(encoder.columns):,} columns")
    kinds, names = {"number": "Numbers", "date": "Dates", "text": "Categories"}, defaultdict(list)
    for rule in encoder.columns:
        names["Free text" if isinstance(rule, Hashed) else kinds[rule.kind]].append(rule.name)
    _say(*(f"{kind}: {listed(columns, 12)}" for kind, columns in names.items()))
