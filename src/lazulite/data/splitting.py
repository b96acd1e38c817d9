"""Holding out a part of a data set."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from lazulite.core.arrays import is_pytorch
from lazulite.core.tensors.tensor import Tensor
from lazulite.data.datasets import Subset, TensorDataset, common_length, is_array
from lazulite.data.table import Table
from lazulite.ops.generators import Generator, next_key

_TIME = re.compile(r"(?i)(.*[\W_])?(year|yr|month|week|day|date|datetime|time|timestamp|period)")


def split(
    data: Any, fraction: float = 0.2, *, stratify: Any = True, generator: Generator | None = None
) -> tuple[Any, Any]:
    """Two shuffled parts of the data: the rest, and `fraction` of it held out.

        train, validation = split((images, labels), 0.2)   # two tuples of arrays
        train, validation = split(ImageFolder("photos"))   # two Subsets
        train, validation = split(table, stratify="species")   # two Tables

    Each label is shared out in proportion, to within one sample. By default the labels are the
    last array of a tuple, the last item of each pair in a list, or a data set's `targets`.
    `stratify` may also be the labels themselves, the name of a table's column, or False.
    """
    size = common_length(data) if isinstance(data, tuple) else len(data)
    if not 0 < fraction < 1:
        raise ValueError(
            f"split: the fraction to hold out must be between 0 and 1, not {fraction}."
        )
    if size < 2:
        raise ValueError(f"split: needs two samples or more, but the data has {size}.")
    held = min(max(round(size * fraction), 1), size - 1)
    rng = np.random.default_rng(next_key(generator))

    # Evenly spaced picks from the samples sorted by label: each has the same chance of being
    # picked, so this is fair for any label, even a real number.
    order = rng.permutation(size)
    labels = (
        _labels(data)
        if stratify is True
        else data[stratify]
        if isinstance(stratify, str)
        else stratify
    )
    if labels is not None and labels is not False:
        order = order[np.argsort(_sortable(labels, size)[order], kind="stable")]
    picks = (np.arange(held) * size + rng.integers(size)) // held
    rest, out = rng.permutation(np.delete(order, picks)), rng.permutation(order[picks])
    return _taken(data, rest), _taken(data, out)


def random_split(
    dataset: Any, lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset[Any]]:
    """Shuffled parts with these numbers of samples, or these shares of them. None is stratified."""
    size, counts = len(dataset), np.asarray(lengths)
    if np.isclose(counts.sum(), 1):
        counts = np.floor(counts * size).astype(int)
        counts[: size - counts.sum()] += 1
    if counts.dtype.kind != "i" or counts.sum() != size or counts.min() < 0:
        raise ValueError(f"random_split: {lengths} are neither shares of 1 nor parts of {size}.")
    order = np.random.default_rng(next_key(generator)).permutation(size)
    return [Subset(dataset, part.tolist()) for part in np.split(order, counts.cumsum()[:-1])]


def time_order(table: Table) -> tuple[str, np.ndarray] | None:
    """If the rows are in time order, the column that shows it, and their numbers from the earliest.

    That is a column of dates, or of numbers under a name such as "year". It may run backwards, or
    start again now and then, as it does for each shop in a table of sales.
    """
    kinds = {name: table.kind(name) for name in table.names}
    dates = [name for name, kind in kinds.items() if kind == "date"]
    for name in dates + [n for n, kind in kinds.items() if kind == "number" and _TIME.fullmatch(n)]:
        times = table.numbers(name, kinds[name])
        known = np.isfinite(times)
        steps = np.sign(np.diff(times[known]))
        changes, net = np.count_nonzero(steps), int(steps.sum())
        # A month or a day of the week also starts again, but the later ones are not the higher.
        restarts = kinds[name] == "date" or (changes >= 20 and times[known].min() > 1000)
        if changes >= 2 and abs(net) >= (0.8 if restarts else 1) * changes and known.mean() > 0.9:
            rows = np.arange(len(table))
            times = np.interp(rows, rows[known], times[known])  # a gap stays among its neighbours
            rows = rows[:: np.sign(net)]
            return name, rows[np.argsort(times[rows], kind="stable")]
    return None


def _labels(data: Any) -> Any:
    if isinstance(data, Subset):
        whole = _labels(data.dataset)
        return None if whole is None else np.asarray(whole)[np.asarray(data.indices)]
    if isinstance(data, (tuple, TensorDataset)):
        arrays = data if isinstance(data, tuple) else data.tensors
        return arrays[-1] if len(arrays) > 1 and np.ndim(arrays[-1]) <= 2 else None
    if isinstance(data, list):
        paired = all(isinstance(s, (tuple, list)) and s and not np.ndim(s[-1]) for s in data)
        return [sample[-1] for sample in data] if paired else None
    return getattr(data, "targets", None)


def _sortable(labels: Any, size: int) -> np.ndarray:
    array = np.asarray(labels)
    if array.shape[:1] != (size,) or array.ndim > 2:
        raise ValueError(f"split: needs {size} labels to stratify by, not shape {array.shape}.")
    if array.ndim == 2:
        array = array[:, 0] if array.shape[1] == 1 else array.argmax(1)
    return array.astype(str) if array.dtype == object else array


def _taken(data: Any, rows: np.ndarray) -> Any:
    if isinstance(data, tuple):
        return tuple(_taken(x if is_array(x) else np.asarray(x), rows) for x in data)
    if isinstance(data, (Tensor, np.ndarray)) or is_pytorch(data):
        return data[rows]
    if hasattr(data, "take"):  # a Table, or a data frame
        return data.take(rows)
    return Subset(data, rows)
