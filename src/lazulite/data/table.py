"""A table: named columns of numbers, dates or text."""

from __future__ import annotations

import copy
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from lazulite.data.cells import (
    CLOCK,
    COMMA,
    GAPS,
    POINT,
    Kind,
    Spelling,
    are_codes,
    case_matters,
    fits,
    folded,
    is_gap,
    plain,
    readings,
    split_unit,
    without_unit,
)
from lazulite.data.coded import Coded, columns_of, distinct_names
from lazulite.data.dates import FIRST_YEAR, NUMERIC, ORDERS, UNORDERED, date_spelling

FEW = 20  # up to this many distinct values can always be categories

_POSTCODE = re.compile(r"(.*[\W_])?(zip|zip.?code|post(al)?.?code|postal|plz|fips)\d?")
_DATE = re.compile(r"(.*[\W_])?(date|datetime|timestamp)([\W_].*)?|.*_at|day")


class Reading(NamedTuple):
    """A column's numbers or dates, and how they were written."""

    values: np.ndarray  # float64, with NaN for gaps
    spelling: str  # the decimal mark or the date format, or "" if nothing shows it
    unit: str


class Table:
    """Named columns, from `read_table`, a data frame or a dictionary of lists.

        table.names                 # ["species", "mass", ...]
        table.kind("mass")          # "number", "date" or "text"
        table["mass"]               # float64 with NaN, datetime64 with NaT, or str with None
        table.text("year")          # any column as it was written, for use as class names
        table.take([3, 1]).drop("species")
        table.notes                 # ["Skipping line 1: a title", ...]

    A column's kind is decided from all of its rows, so the parts of a table agree on it. Names
    match whatever their letter case. The options settle what the cells leave in doubt:

    Args:
        decimal: the decimal mark, "." or ",".
        date_format: "day-first", "month-first", or a format for `datetime.strptime`.
        missing: more texts that mean a gap. With "" among them, no word such as NA means one.
        categorical: columns that hold categories, though they look like numbers or dates.
        lines: each row's line number in its file, for messages.
    """

    def __init__(
        self,
        columns: Mapping[Any, Any],
        *,
        decimal: str | None = None,
        date_format: str | None = None,
        missing: Collection[str] = (),
        categorical: Collection[str] = (),
        lines: np.ndarray | None = None,
    ) -> None:
        if decimal not in (None, ".", ","):
            raise ValueError(f"the decimal mark must be '.' or ',', not {decimal!r}.")
        pairs = [(str(name), x) for name, x in columns.items()]
        self.names = distinct_names([name for name, _ in pairs])
        self._whole = {
            name: x if isinstance(x, Coded) else Coded.of(x)
            for name, (_, x) in zip(self.names, pairs, strict=True)
        }
        lengths = {len(column.codes) for column in self._whole.values()}
        if len(lengths) != 1:
            raise ValueError(f"a table needs columns of one length, not {sorted(lengths)}.")
        self._rows, self._lines = np.arange(lengths.pop()), lines
        self._decimal, self._dates = decimal, date_format and date_spelling(date_format)
        self._known: dict[tuple[Any, ...], Any] = {}
        self.missing = [missing] if isinstance(missing, str) else list(missing)
        self.notes: list[str] = []  # on what was skipped or assumed in reading a file
        self.memo: dict[Any, Any] = {}  # for costly results on its cells, which its parts share
        self.named = True  # false for a file without a header
        named = [categorical] if isinstance(categorical, str) else categorical
        self.categorical = frozenset(map(self.find, named))

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __contains__(self, name: str) -> bool:
        return name in self.names or folded(name) in map(folded, self.names)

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

    def find(self, name: str) -> str:
        """The table's own spelling of a column's name."""
        if name in self._whole and name in self.names:
            return name
        alike = [own for own in self.names if folded(own) == folded(name)]
        if not alike:
            raise ValueError(f"the table has no column {name!r}, only {listed(self.names)}.")
        if len(alike) > 1:
            raise ValueError(f"the column {name!r} could be any of {listed(alike)}.")
        return alike[0]

    def take(self, rows: Any) -> Self:
        """The rows with these numbers, or where this mask is true."""
        part = copy.copy(self)
        part._rows = np.atleast_1d(self._rows[rows])
        return part

    def select(self, *names: str) -> Self:
        """The table with only these columns, in this order."""
        part = copy.copy(self)
        part.names = list(map(self.find, names))
        return part

    def drop(self, *names: str) -> Self:
        """The table without these columns."""
        dropped = set(map(self.find, names))
        return self.select(*(name for name in self.names if name not in dropped))

    def renamed(self, names: Sequence[str]) -> Self:
        """The table with these names for its columns, in order."""
        part, pairs = copy.copy(self), list(zip(self.names, names, strict=True))
        part.names, part._known = list(names), {}
        part._whole = {new: self._whole[old] for old, new in pairs}
        part.categorical = frozenset(new for old, new in pairs if old in self.categorical)
        return part

    def with_missing(self, missing: Collection[str]) -> Self:
        """The table in which these texts mean a gap too."""
        if set(missing) <= set(self.missing):
            return self
        part = copy.copy(self)
        part.missing, part._known = [*self.missing, *missing], {}
        return part

    def where(self, rows: Any) -> str:
        """Where these rows are in the file, for a message: "lines 4, 7-9"."""
        return self._place(self._rows[rows])

    def kind(self, name: str) -> Kind:
        """What a column holds. It holds numbers or dates only if each cell is one, or a gap."""
        name = self.find(name)
        if name in self.categorical:
            return "text"
        if self._dates and "%" in self._dates.name and self._readings(name, "date")[0]:
            return "date"
        if self._readings(name, "number")[0]:
            if self._is_postcode(name):
                return "text"
            named = _DATE.fullmatch(_words(name))
            return "date" if named and self._readings(name, "date")[0] else "number"
        return "date" if self._readings(name, "date")[0] else "text"

    def written(self, name: str) -> tuple[list[str], np.ndarray]:
        """A column's distinct cells, gaps included, and each row's index among them."""
        cells, codes, _ = self._whole[self.find(name)].take(self._rows)
        return cells.tolist(), codes

    def gaps(self, name: str) -> frozenset[str]:
        """The cells of a column that mean a gap when it is read as text."""
        name = self.find(name)
        if (name, "gaps") not in self._known:
            cells = self._cells(name)
            gaps = set() if "" in self.missing else {c for c in cells if c.lower() in GAPS}
            if "NA" in gaps and are_codes(cells):
                gaps.remove("NA")
            marked = self._whole[name].cells[[not cell for cell in cells]].tolist()
            self._known[name, "gaps"] = frozenset(gaps.union(marked))
        return self._known[name, "gaps"]

    def text(self, name: str) -> np.ndarray:
        """A column as it was written: an array of str, with None for gaps."""
        (cells, codes), gaps = self.written(name), self.gaps(name)
        return np.array([None if cell in gaps else cell for cell in cells], object)[codes]

    def categories(self, name: str) -> np.ndarray:
        """As `text`, but cells that differ only in case or typography take their usual spelling.

        Short codes, such as Aa and AA, stay apart.
        """
        text = self.text(name).tolist()
        counts = Counter(filter(None, text))
        longest, groups = max(map(len, counts), default=0), defaultdict(list)
        for cell, _ in counts.most_common():
            groups[plain(cell)].append(cell)
        usual = {
            cell: variants[0]
            for variants in groups.values()
            if len(variants) > 1 and not case_matters(variants, longest)
            for cell in variants
        }
        return np.array([usual.get(cell, cell) for cell in text], object)

    def numbers(self, name: str, kind: Kind = "number") -> np.ndarray:
        """A column as float64, with NaN for gaps. With `kind="date"`, as seconds since 1970."""
        return self.read(name, kind).values

    def read(self, name: str, kind: Kind, usual: str = "") -> Reading:
        """As `numbers`, with their spelling. `usual` is taken where the table does not show one."""
        name = self.find(name)
        found, unit = self._readings(name, kind, usual if "%" in usual else "")
        if not found:
            raise ValueError(self._misfit(name, kind))
        (spelling, values), *others = found.items()
        cells, codes, typed = self._whole[name]
        if others:
            differing = np.flatnonzero((values != others[0][1]) & ~np.isnan(values))
            spelling = self._shown(kind, found) or (usual if usual in found else "")
            if differing.size and not spelling:
                spelling = self._guess(name, kind, cells[differing[0]])
            values = found.get(spelling, values)
        if kind == "date":
            self._check_century(name, values)
        shown = "" if typed and kind == "number" else spelling
        return Reading(values[codes[self._rows]], shown, unit)

    def check_strays(self, name: str) -> None:
        """Raise if a column is text only because of a few of its cells."""
        name = self.find(name)
        cells, counts = self._cells(name), np.bincount(self._whole[name].codes)
        written = np.flatnonzero([not is_gap(cell) for cell in cells])
        if name in self.categorical or len(written) <= FEW:
            return
        sample = written[:: -(-len(written) // 500)]
        kinds: tuple[Kind, ...] = ("number", "date")
        for kind in kinds:
            fitting = [self._fits(cells[code], kind) for code in sample]
            share = max(np.mean(fitting), np.average(fitting, weights=counts[sample]))
            if share > 0.9 and not self._is_postcode(name) and not self._readings(name, kind)[0]:
                raise ValueError(
                    f"{self._misfit(name, kind)} Correct it, give such a cell as missing, or give"
                    " the column as categorical."
                )

    def _cells(self, name: str) -> list[str]:
        """The distinct cells of the whole column, with "" for those that the user calls gaps."""
        cells = self._whole[name].cells.tolist()
        marks = {_without_zeros(mark) for mark in self.missing}
        return ["" if _without_zeros(cell) in marks else cell for cell in cells] if marks else cells

    def _spellings(self, kind: Kind) -> list[Spelling]:
        if kind == "number":
            return [s for s in (POINT, COMMA) if self._decimal in (None, s.name)] + [CLOCK]
        return [self._dates, UNORDERED] if self._dates else [*ORDERS]

    def _readings(self, name: str, kind: Kind, usual: str = "") -> tuple[dict[str, Any], str]:
        """The values of a column's distinct cells under each spelling that fits, and its unit."""
        if (name, kind, usual) not in self._known:
            cells: Sequence[str] = self._cells(name)
            found, unit = {}, ""
            if kind == "date":
                first = [self._dates or date_spelling(usual)] if self._dates or usual else []
                stages = [first, [UNORDERED], [] if self._dates else ORDERS, NUMERIC]
                found = next(filter(None, (readings(cells, stage) for stage in stages)), {})
            elif self._whole[name].typed:
                found = readings(cells, [Spelling(".", float)])
            elif not (found := readings(cells, self._spellings(kind))):
                cells, unit = without_unit(cells)
                found = readings(cells, self._spellings(kind)) if unit else {}
            self._known[name, kind, usual] = found, unit
        return self._known[name, kind, usual]

    def _is_postcode(self, name: str) -> bool:
        """Whether these are digits under a postcode's name, or padded with zeros to one length."""
        if _POSTCODE.fullmatch(_words(name)):
            return True
        cells = [cell for cell in self._cells(name) if not is_gap(cell)]
        padded = any(cell[0] == "0" for cell in cells) and all(map(str.isdigit, cells))
        return padded and set(map(len, cells)) == {5}

    def _shown(self, kind: Kind, rivals: Collection[str]) -> str:
        """The one of these spellings that the other columns have, if they agree."""
        if (kind, "shown") not in self._known:
            written = [name for name, column in self._whole.items() if not column.typed]
            found = [self._readings(name, kind)[0] for name in written]
            self._known[kind, "shown"] = {name for each in found if len(each) == 1 for name in each}
        shown = self._known[kind, "shown"].intersection(rivals)
        return shown.pop() if len(shown) == 1 else ""

    def _guess(self, name: str, kind: Kind, cell: str) -> str:
        if kind == "number" and "." in cell and "," not in self._known[kind, "shown"]:
            return "."  # nothing suggests that 1.234 is anything unusual
        fix = "the decimal mark" if kind == "number" else "the date format (day-first, month-first)"
        raise ValueError(
            f"column {name!r} is ambiguous: {cell!r} can be read in two ways. "
            f"Either give {fix}, or drop the column."
        )

    def _check_century(self, name: str, seconds: np.ndarray) -> None:
        """Raise if years of two digits run through the point where the century changes."""
        years = 1970 + seconds / (365.2425 * 86400)
        early, late = years < FIRST_YEAR + 2, years > FIRST_YEAR + 98
        if early.any() and late.any():
            cell = self._whole[name].cells[late.argmax()]
            if not re.search(r"20[3-9]\d|2[1-9]\d\d|[3-9]\d{3}", cell):
                raise ValueError(
                    f"column {name!r} is ambiguous: {cell!r} could be in either century. "
                    "Either write years with four digits, or drop the column."
                )

    def _fits(self, cell: str, kind: Kind) -> bool:
        if kind == "number" and " " in cell:
            cell = split_unit(cell)[0]
        return fits(cell, self._spellings(kind))

    def _misfit(self, name: str, kind: Kind) -> str:
        cells = self._cells(name)
        for code, cell in enumerate(cells):
            if not self._fits(cell, kind):
                place = self._place(np.argmax(self._whole[name].codes == code))
                return f"column {name!r} should hold {kind}s, but {place} has {cell[:80]!r}."
        units = sorted({split_unit(cell)[1] for cell in cells} - {""})
        if kind == "number" and units:
            return f"column {name!r} mixes the units {listed(units)}: convert them to one."
        return f"column {name!r} writes its {kind}s in more than one way."

    def _place(self, rows: Any) -> str:
        rows = np.atleast_1d(rows)
        if self._lines is None:
            return numbered("row", rows + 1)
        return numbered("line", self._lines[rows])


def as_table(data: Any) -> Table:
    """The table in a data frame, a dictionary of lists, records, one record or a matrix."""
    if isinstance(data, Table):
        return data
    is_series = getattr(data, "ndim", 0) == 1 and hasattr(data, "items")
    if is_series and all(isinstance(name, str) for name, _ in data.items()):  # a frame's row
        data = dict(data.items())
    if isinstance(data, Mapping) and not any(map(_is_column, data.values())):
        data = [data]
    if isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
        return Table(columns_of(data))
    if hasattr(data, "columns") and not hasattr(data, "items"):  # as Polars' frames are
        return Table({name: data[name] for name in data.columns})
    if hasattr(data, "items") and getattr(data, "ndim", 2) == 2:
        kinds = {str(name): str(getattr(column, "dtype", "")) for name, column in data.items()}
        return Table(data, categorical=[name for name in kinds if kinds[name] == "category"])
    matrix = data if isinstance(data, np.ndarray) else np.array(data, object)
    if matrix.ndim != 2:
        raise ValueError(f"expected a table or records, not {data!r:.60}.")
    return Table({f"column{place}": column for place, column in enumerate(matrix.T)})


def numbered(noun: str, numbers: Any, most: int = 100) -> str:
    """As in "lines 4, 7-9"."""
    numbers = np.unique(numbers)
    breaks = np.flatnonzero(np.diff(numbers) > 1)
    starts, ends = numbers[np.r_[0, breaks + 1]], numbers[np.r_[breaks, -1]]
    runs = zip(starts[:most], ends[:most], strict=True)
    text = ", ".join(f"{start}" if start == end else f"{start}-{end}" for start, end in runs)
    if len(starts) > most:
        text += f" and {np.sum(numbers >= starts[most]):,} more"
    return f"{noun}{'s' * (len(numbers) > 1)} {text}"


def listed(names: Sequence[str], most: int = 30) -> str:
    return ", ".join(repr(name[:80]) for name in names[:most]) + ", ..." * (len(names) > most)


def _words(name: str) -> str:
    """A column's name in lower case, with "zipCode" as two words."""
    return folded(re.sub("(?<=[a-z])(?=[A-Z])", " ", name))


def _is_column(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _without_zeros(cell: str) -> str:
    """So that the mark -999 also matches -999.0."""
    return re.sub(r"(?<=\d)[.,]0+$", "", cell.strip())
