"""A table: named columns of numbers, dates or text."""

from __future__ import annotations

import copy
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple, Self

import numpy as np

from lazulite.data.cells import COMMA, DATES, GAPS, POINT, Kind, Spelling, fits, readings


class Coded(NamedTuple):
    """A column of text, with each distinct cell kept once: row i is `cells[codes[i]]`."""

    cells: np.ndarray
    codes: np.ndarray

    @classmethod
    def of(cls, column: Iterable[str]) -> Coded:
        places: defaultdict[str, int] = defaultdict(count().__next__)
        codes = np.fromiter(map(places.__getitem__, column), np.int32)
        cells = [unicodedata.normalize("NFC", cell).strip() for cell in places]
        return cls(np.array(cells, np.dtypes.StringDType()), codes)

    def take(self, rows: Any) -> Coded:
        """These rows, with only the cells that they use."""
        codes = self.codes[rows]
        used = np.bincount(codes, minlength=len(self.cells)) > 0
        return Coded(self.cells[used], (np.cumsum(used, dtype=np.int32) - 1)[codes])


class Table:
    """Named columns, from `read_table`, a data frame or a dictionary of lists.

        table.names                 # ["species", "mass", ...]
        table.kind("mass")          # "number", "date" or "text"
        table["mass"]               # float64 with NaN, datetime64 with NaT, or str with None
        table.text("year")          # any column as it was written, for use as class names
        table.take([3, 1]).drop("species")

    A column's kind is decided from all of its rows, so the parts of a table agree on it.
    `decimal` is "." or ",", for a table whose numbers do not show which mark they use.
    """

    def __init__(self, columns: Mapping[str, Any], *, decimal: str | None = None) -> None:
        if decimal not in (None, ".", ","):
            raise ValueError(f"the decimal mark must be '.' or ',', not {decimal!r}.")
        self._whole = {
            str(name): x
            if isinstance(x, Coded)
            else Coded.of("" if c is None else str(c) for c in x)
            for name, x in columns.items()
        }
        lengths = {len(column.codes) for column in self._whole.values()}
        if len(lengths) != 1:
            raise ValueError(f"a table needs columns of one length, not {sorted(lengths)}.")
        self._rows = np.arange(lengths.pop())
        self._spellings = (*(s for s in (POINT, COMMA) if decimal in (None, s.name)), *DATES)
        self._known: dict[str, dict[Spelling, np.ndarray]] = {}
        self.names = list(self._whole)

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def keys(self) -> list[str]:
        """The names, so that `dict(table)` gives the columns."""
        return list(self.names)

    def __repr__(self) -> str:
        return f"Table({len(self)} rows: {', '.join(self.names)})"

    def __getitem__(self, name: str) -> np.ndarray:
        kind = self.kind(name)
        if kind == "text":
            return self.text(name)
        values = self.numbers(name, kind)
        return values if kind == "number" else np.floor(values).astype("datetime64[s]")

    def take(self, rows: Any) -> Self:
        """The rows with these numbers, or where this mask is true."""
        part = copy.copy(self)
        part._rows = np.atleast_1d(self._rows[rows])
        return part

    def drop(self, *names: str) -> Self:
        """The table without these columns."""
        for name in names:
            self._column(name)
        part = copy.copy(self)
        part.names = [name for name in self.names if name not in names]
        return part

    def kind(self, name: str) -> Kind:
        """What a column holds. It holds numbers or dates only if each cell is one, or a gap."""
        self._column(name)
        return next((spelling.kind for spelling in self._readings(name)), "text")

    def text(self, name: str) -> np.ndarray:
        """A column as it was written: an array of str, with None for gaps."""
        cells, codes = self._column(name).take(self._rows)
        return np.array([None if c.lower() in GAPS else c for c in cells.tolist()], object)[codes]

    def numbers(self, name: str, kind: Kind = "number") -> np.ndarray:
        """A column as float64, with NaN for gaps. With `kind="date"`, as seconds since 1970."""
        cells, codes = self._column(name)
        found = {s: values for s, values in self._readings(name).items() if s.kind == kind}
        if not found:
            raise ValueError(self._misfit(name, kind))
        (first, values), *others = found.items()
        for second, rival in others:
            differing = np.flatnonzero((values != rival) & ~np.isnan(values))
            if differing.size:
                values = found[self._choose(name, cells[differing[0]], first, second)]
        return values[codes[self._rows]]

    def _column(self, name: str) -> Coded:
        if name not in self.names:
            raise ValueError(f"the table has no column {name!r}, only {_listed(self.names)}.")
        return self._whole[name]

    def _readings(self, name: str) -> dict[Spelling, np.ndarray]:
        if name not in self._known:
            self._known[name] = readings(self._whole[name].cells.tolist(), self._spellings)
        return self._known[name]

    def _choose(self, name: str, cell: str, first: Spelling, second: Spelling) -> Spelling:
        """Settle which of two spellings a column has, by the other columns."""
        shown = [self._readings(other).keys() & {first, second} for other in self._whole]
        if ({first} in shown) != ({second} in shown):
            return first if {first} in shown else second
        if first is POINT and "." in cell and {second} not in shown:
            return first  # nothing suggests that 1.234 is anything unusual
        fix = "give the decimal mark" if first is POINT else "write dates as 2024-12-31"
        raise ValueError(
            f"column {name!r} is ambiguous: {cell!r} can be read in two ways. "
            f"Either {fix}, or drop the column."
        )

    def _misfit(self, name: str, kind: Kind) -> str:
        cells, codes = self._whole[name]
        spellings = [s for s in self._spellings if s.kind == kind]
        for code, cell in enumerate(cells.tolist()):
            if not fits(cell, spellings):
                row = np.argmax(codes == code) + 1
                return f"column {name!r} should hold {kind}s, but its row {row} has {cell[:80]!r}."
        return f"column {name!r} writes its {kind}s in more than one way."


def as_table(data: Any) -> Table:
    """The table in a data frame, a dictionary of lists, a list of records or one record."""
    if isinstance(data, Table):
        return data
    if isinstance(data, Mapping) and not any(map(np.ndim, data.values())):
        data = [data]
    if isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        data = {name: [row.get(name) for row in data] for name in names}
    if not hasattr(data, "items"):
        raise ValueError(f"expected a table or records, not {type(data).__name__}.")
    return Table(data)


def _listed(names: Sequence[str], most: int = 30) -> str:
    return ", ".join(repr(name[:80]) for name in names[:most]) + ", ..." * (len(names) > most)
