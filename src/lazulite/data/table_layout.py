"""Finding a table in a grid of cells: its header, and the titles, units and totals around it."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice, repeat, zip_longest
from typing import NamedTuple

import numpy as np

from lazulite.data.cells import CLOCK, COMMA, POINT, fits, folded, is_gap, readings, split_unit
from lazulite.data.coded import Coded, Coder, check_size, distinct_names
from lazulite.data.dates import ORDERS
from lazulite.data.table import numbered

_HEAD = 100  # the header is judged from this many rows
_CHUNK = 256  # rows at a time
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|summe|gesamt", re.IGNORECASE)
_NOTE = re.compile(r"#+ |\*|(sources?|notes?)\b.*:", re.IGNORECASE)
_YEAR = re.compile(r"(19|20)\d\d")
_UNIT = re.compile(
    r"""[(\[].*[)\]] | [^\W\d]*[%°$€£¥²³][^\W\d]* | [^\W\d]+/[^\W\d]+\d? | ([dmy]+[-/.]){2}[dmy]+
    | [kcmnµμu]?(m[23]?|g|l|s|v|a|w|wh|j|hz|pa|n|mol|bar|cal) | hpa | [kmg]b | [cfkth] | min | sec
    | in | ft | mi | lbs? | oz | mph | kph | rpm | bpm | pp[mb] | psi | mmhg | db | ha | hp | pcs
    | (year|yr|month|week|day|hour|minute|second|degree|deg|unit|count|point|gram|metre|meter)s?
    | usd | eur | gbp | percent | text | number | date""",
    re.IGNORECASE | re.VERBOSE,
)


class Found(NamedTuple):
    """What a file holds."""

    columns: dict[str, Coded]
    lines: np.ndarray | None  # each row's number in the file
    notes: list[str]
    named: bool = True


class Grid(NamedTuple):
    """All the rows of a file, filled out with empty cells to one width."""

    columns: list[Coded]
    lengths: np.ndarray  # how many cells each row has of its own
    lines: np.ndarray

    @classmethod
    def of(cls, rows: Iterable[tuple[int, Sequence[str]]]) -> Grid:
        """From each row's line number and cells."""
        rows, coders, height = iter(rows), list[Coder](), 0
        lengths, lines = [np.zeros(0, np.int32)], [np.zeros(0, np.int32)]
        while chunk := list(islice(rows, _CHUNK)):
            numbers, cells = zip(*chunk, strict=True)
            lines.append(np.array(numbers, np.int32))
            lengths.append(np.fromiter(map(len, cells), np.int32))
            width = max(len(coders), int(lengths[-1].max()))
            check_size(height + len(chunk), max(width, 1))
            while len(coders) < width:
                coders.append(Coder())
                coders[-1].add(repeat("", height))
            columns = zip_longest(*cells, fillvalue="")
            for coder, column in zip_longest(coders, columns, fillvalue=[""] * len(chunk)):
                coder.add(column)  # type: ignore[union-attr]
            height += len(chunk)
        return cls([coder.result() for coder in coders], *map(np.concatenate, (lengths, lines)))

    def row(self, row: int | np.integer) -> list[str]:
        return [cells[codes[row]] for cells, codes, _ in self.columns[: self.lengths[row]]]

    def passing(self, tests: Iterable[np.ndarray]) -> np.ndarray:
        """For each row, how many of its cells pass. A test has an answer for each distinct cell."""
        passed = (test[column.codes] for test, column in zip(tests, self.columns, strict=False))
        return sum(passed, np.zeros(len(self.lines), int))


def find_table(grid: Grid, header: bool | None) -> Found:
    """The columns under their names. Each line that is not the header or a row gets a note."""
    skipped: defaultdict[str, list[int]] = defaultdict(list)

    def without(rows: np.ndarray, unwanted: object, what: str) -> np.ndarray:
        skipped[what] += grid.lines[rows[unwanted]].tolist()  # type: ignore[call-overload]
        return np.delete(rows, unwanted)  # type: ignore[call-overload]

    filled = grid.passing(column.cells != "" for column in grid.columns)
    rules = grid.passing(
        (np.strings.strip(cells, "-=_") == "") & (np.strings.str_len(cells) > 2)
        for cells, _, _ in grid.columns
    )
    rows = without(np.arange(len(filled)), filled == 0, "blank")
    rows = without(rows, (rules == filled)[rows], "a ruled line")
    if not rows.size:
        raise ValueError("the file is empty.")

    top = _titles([grid.row(row) for row in rows[:_HEAD]], header)
    head = [grid.row(row) for row in rows[top : top + _HEAD]]
    notes, first = [], grid.lines[rows[top]]
    if header is None:
        header = _is_header(head[0], head[1:])
        if top and not header and len(head[0]) == 2:  # one column with decimal commas, perhaps
            raise ValueError(
                f"cannot tell whether {_shown(grid.row(rows[top - 1]))} is a title or the header. "
                "Give the separator, or add a header with a name for each column."
            )
        if not header:
            notes.append(f"Line {first} is data, so the columns are named column0 and so on")
    rows = without(rows, slice(top), "above the table")[int(header) :]
    names = head[0] if header else [""] * len(head[0])
    width = max(place for place, name in enumerate(names, 1) if name or not header)

    if header and width > 1:
        if len(rows) > 1 and _is_units([line[:width] for line in head[1:]]):
            rows = without(rows, [0], "units")
        same = grid.passing(c.cells == name for c, name in zip(grid.columns, names, strict=False))
        rows = without(rows, same[rows] == len(names), "the header again")
    remarks = np.strings.startswith(grid.columns[0].cells, "#")[grid.columns[0].codes]
    rows = without(rows, (remarks & (grid.lengths < width))[rows], "a comment")
    end = len(rows)
    while end > 1 and width > 1 and _is_note(grid, rows[end - 1], filled):
        end -= 1
    rows = without(rows, slice(end, None), "a note below the table")
    if len(rows) > 1 and width > 1 and _TOTAL.fullmatch(next(filter(None, grid.row(rows[-1])))):
        if _is_totals(grid, rows):
            rows = without(rows, [-1], "totals")
        else:
            notes.append(f"Line {grid.lines[rows[-1]]} is data: it does not total the rows above")

    uneven = grid.lengths[rows] < width
    for cells, codes, _ in grid.columns[width:]:
        uneven |= (cells != "")[codes[rows]]
    if uneven.any():
        row = rows[uneven.argmax()]
        raise ValueError(
            f"the table has {width} columns, but line {grid.lines[row]} has {grid.lengths[row]}:"
            f" {_shown(grid.row(row))}."
        )

    names = [name or f"column{place}" for place, name in enumerate(names[:width])]
    distinct = distinct_names(names)
    for old, new in zip(names, distinct, strict=True):
        if old != new:
            notes.append(f"Another column is named {old!r}, so it is called {new!r}")
    lines = sorted((numbers, what) for what, numbers in skipped.items() if numbers)
    notes += (f"Skipping {numbered('line', numbers)}: {what}" for numbers, what in lines)
    columns = {name: x.take(rows) for name, x in zip(distinct, grid.columns, strict=False)}
    return Found(columns, grid.lines[rows], notes, header)


def _titles(lines: list[list[str]], header: bool | None) -> int:
    """How many lines lie above the table: those that fill no more than half of the columns."""
    usual = Counter(map(len, lines[::-1])).most_common(1)[0][0]
    # A header may leave out the name of its first column, which then numbers the rows.
    filled = [sum(map(bool, line)) + (not line[0] and all(line[1:])) for line in lines]
    widest = min(max(filled), usual)
    for number, (line, count) in enumerate(zip(lines, filled, strict=True)):
        is_remark = line[0].startswith("#") and len(line) != usual
        # A full row with a number and some gaps may be the first of a file without a header.
        is_row = len(line) == usual and (header is False or all(map(_is_quantity, line)))
        if (2 * count > widest or is_row) and not is_remark:
            return number
    return 0


def _is_quantity(cell: str) -> bool:
    return fits(cell, (POINT, COMMA, CLOCK, *ORDERS))


def _holds_quantities(cells: Sequence[str]) -> bool:
    cells = [split_unit(cell)[0] for cell in cells if not is_gap(cell)][:20]
    return sum(map(_is_quantity, cells)) > 0.8 * len(cells)


def _is_header(first: list[str], others: list[list[str]]) -> bool:
    """Whether a line names the columns, or is like the lines below it."""
    written = [cell for cell in first if cell]
    if all(map(_is_quantity, first)):  # pandas writes the names 0, 1, 2 for a bare matrix
        return written == [str(place) for place in range(len(written))]
    others = [line for line in others if line != first]
    words = numbers = years = recurring = unlike = 0
    for cell, *below in islice(zip_longest(first, *others, fillvalue=""), len(first)):
        if not cell or all(map(is_gap, below)):
            continue
        if _holds_quantities(below):
            number, unit = split_unit(cell)
            sample = next(other for other in below if not is_gap(other))
            cell = number if unit and unit == split_unit(sample)[1] else cell
            if not _is_quantity(cell) or (fits(sample) and not fits(cell)):
                words += 1
            elif _YEAR.fullmatch(cell) and not any(map(_YEAR.fullmatch, below)):
                years += 1
            elif not is_gap(cell):
                numbers += 1
        elif cell in below:
            recurring += 1
        else:  # a name is not among its column's few categories, and is shorter than a sentence
            lengths = sorted(map(len, below))
            few = len(set(below)) < len(below) / 4
            unlike += few or (" " not in cell and 3 * len(cell) < lengths[len(lengths) // 2])
    if words or years:
        return not (recurring and numbers > words + years)
    counted = [int(cell) for cell in written if cell.isdecimal() and len(cell) < 6]
    if len(counted) > 2 and counted == list(range(counted[0], counted[0] + len(counted))):
        return not recurring
    return not numbers and recurring <= unlike


def _is_units(lines: list[list[str]]) -> bool:
    """Whether the first of these lines has nothing but units, and has one above numbers."""
    units = 0
    for cell, *below in zip_longest(*lines, fillvalue=""):
        if not is_gap(cell):
            if not _UNIT.fullmatch(cell) or folded(cell) in map(folded, below):
                return False
            if _holds_quantities(below):
                units += 1
            elif len(cell) < 3:  # above text, this is more likely a code
                return False
    return units > 0


def _is_note(grid: Grid, row: int, filled: np.ndarray) -> bool:
    """Whether a last line is a remark, rather than a row that has gaps or was cut short."""
    first, *others = grid.row(row)
    if not first or any(others) or _is_quantity(first):
        return False
    set_apart = not filled[row - 1]
    is_phrase = " " in first
    return bool(_NOTE.match(first)) or (set_apart + is_phrase + (not others) >= 2)


def _is_totals(grid: Grid, rows: np.ndarray) -> bool:
    """Whether the last row, which starts with "Total", sums up the others or names a firm."""
    last = grid.row(rows[-1])
    label = next(place for place, cell in enumerate(last) if cell)
    agrees = []
    for place, cell in enumerate(last):
        cells, codes, _ = grid.columns[place].take(rows)
        if place == label and cell in cells[codes[:-1]]:
            return False
        if place == label or is_gap(cell):
            continue
        found = readings([split_unit(cell)[0] for cell in cells.tolist()], (POINT, COMMA))
        if not found:
            return False
        agrees.append(any(_sums_up(values[codes]) for values in found.values()))
    return 2 * sum(agrees) > len(agrees) or not agrees


def _sums_up(values: np.ndarray) -> bool:
    above = values[:-1][~np.isnan(values[:-1])]
    totals = [above.sum(), above.mean()] if len(above) > 1 else above
    return bool(np.isclose(totals, values[-1], rtol=0.005, atol=1e-9).any())


def _shown(line: list[str]) -> str:
    text = ", ".join(line)
    return repr(text if len(text) <= 80 else text[:80] + "...")
