"""A table's columns in memory: dictionary-encoded text, under distinct names."""

from __future__ import annotations

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from lazulite.data.cells import folded

MAX_CELLS = 200_000_000
MAX_COLUMNS = 10_000


class Coded(NamedTuple):
    """A column of text, with each distinct cell kept once: row i is `cells[codes[i]]`."""

    cells: np.ndarray
    codes: np.ndarray
    typed: bool = False  # whether these were stored as numbers, so that the decimal mark is "."

    @classmethod
    def of(cls, column: Iterable[Any]) -> Coded:
        """From values of any type, with None for gaps."""
        if getattr(getattr(column, "dtype", None), "kind", "O") in "iuf":
            array = np.asarray(column)
            if array.dtype.kind in "iuf" and array.ndim == 1:
                values, codes = np.unique(array, return_inverse=True)
                return cls(values.astype(np.dtypes.StringDType()), codes.astype(np.int32), True)
        column = list(column)
        types = set(map(type, column)) - {type(None)}
        coder = Coder()
        coder.add("" if cell is None else str(cell) for cell in column)
        return coder.result(typed=bool not in types and all(issubclass(x, Real) for x in types))

    def take(self, rows: Any) -> Coded:
        """These rows, with only the cells that they use."""
        codes = self.codes[rows]
        used = np.bincount(codes, minlength=len(self.cells)) > 0
        return Coded(self.cells[used], (np.cumsum(used, dtype=np.int32) - 1)[codes], self.typed)


class Coder:
    """Builds a `Coded` column from its cells, some at a time."""

    def __init__(self) -> None:
        self._numbers: defaultdict[str, int] = defaultdict(count().__next__)
        self._parts = [np.zeros(0, np.int32)]

    def add(self, cells: Iterable[str]) -> None:
        self._parts.append(np.fromiter(map(self._numbers.__getitem__, cells), np.int32))

    def result(self, typed: bool = False) -> Coded:
        cells = [unicodedata.normalize("NFC", cell).strip() for cell in self._numbers]
        return Coded(np.array(cells, np.dtypes.StringDType()), np.concatenate(self._parts), typed)


def columns_of(records: Sequence[Mapping[Any, Any]]) -> dict[str, list[Any]]:
    """A column for each key, with None where a record lacks it."""
    if not records:
        raise ValueError("there is no row.")
    spellings = defaultdict(list)
    for key in dict.fromkeys(key for record in records for key in record):
        spellings[folded(str(key))].append(key)
    check_size(len(records), len(spellings))
    columns = {}
    for keys in spellings.values():
        apart = len(keys) > 1 and any(sum(key in row for key in keys) > 1 for row in records)
        for first, *others in [[key] for key in keys] if apart else [keys]:
            column = [record.get(first) for record in records]
            for key in others:
                column = [row.get(key, x) for row, x in zip(records, column, strict=True)]
            columns[str(first)] = column
    return columns


def check_size(height: int, width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(f"the table has {width:,} columns, over the limit of {MAX_COLUMNS:,}.")
    if height * width > MAX_CELLS:
        raise ValueError(f"the table has more than the limit of {MAX_CELLS:,} cells.")


def distinct_names(names: Sequence[str]) -> list[str]:
    """The names, with a repeated "a" as "a.1", "a.2" and so on, as pandas has them."""
    taken, repeats, result = set(names), Counter[str](), []
    for name in names:
        new = name
        while repeats[name] and new in taken:
            new = f"{name}.{repeats[name]}"
            repeats[name] += new in taken
        repeats[name] += 1
        taken.add(new)
        result.append(new)
    return result
