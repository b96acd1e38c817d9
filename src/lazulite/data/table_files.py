"""Reading a table from a CSV, TSV or Parquet file, with DuckDB."""

from __future__ import annotations

import csv
import glob
import gzip
import os
import re
import tempfile
import zlib
from collections import Counter
from contextlib import suppress
from itertools import islice, zip_longest
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from lazulite.core.extras import require
from lazulite.data.cells import COMMA, DATES, POINT, fits, is_gap
from lazulite.data.table import Coded, Table

MAX_CHARACTERS = 1 << 30
MAX_CELLS = 200_000_000
MAX_COLUMNS = 10_000

_ABSENT = "\x01"  # stands for the cells that a short row lacks, which are not the same as gaps
_END = "\x02"  # a last row, as DuckDB silently drops all that follows a quote that is left open
_FETCHED = 500_000  # cells at a time
_HEAD = 100  # the separator and the header are looked for in this many rows
_QUANTITIES = (POINT, COMMA, *DATES)
_TOTALS = ("total", "totals", "total:", "grand total")
_SETTINGS = {
    "autoinstall_known_extensions": False,  # or it may download them
    "autoload_known_extensions": False,
    "temp_directory": "",  # or it may write into the current folder
}


def read_table(
    path: str | os.PathLike[str],
    separator: str | None = None,
    encoding: str | None = None,
    *,
    header: bool | None = None,
    decimal: str | None = None,
) -> Table:
    """The table in a CSV, TSV or Parquet file. Text files may be gzipped, and are UTF-8 by default.

        table = read_table("penguins.csv")
        pixels = read_table("images.txt", separator=" ")

    Commas, semicolons, tabs and bars are recognised as separators. Blank rows, a title above the
    table, units under its header, and a note or "Total" row below it are skipped. The first row is
    the header unless it is all numbers; without one, the columns are "column0", "column1" and so
    on. A file that cannot be read as a table raises a `ValueError` that names it.
    """
    duckdb = require("duckdb", "tables")
    path = Path(path)
    path.stat()
    try:
        with duckdb.connect(config=_SETTINGS) as database:
            # In a notebook without ipywidgets the bar is off, and setting it either way raises.
            if database.execute("SELECT current_setting('enable_progress_bar')").fetchone()[0]:
                database.execute("SET enable_progress_bar = false")
            if path.suffix.lower() not in (".parquet", ".pq"):
                columns = _named(_read_text(database, path, separator, encoding), header)
            elif (separator, encoding, header, decimal) == (None,) * 4:
                columns, decimal = _read_parquet(database, path), "."
            else:
                raise ValueError("a Parquet file takes no separator, encoding, header or decimal.")
    except UnicodeError:
        raise ValueError(
            f"{path}: the file is not {encoding or 'UTF-8'} text. Give its encoding, such as "
            "cp1252 or utf-16, or save it as CSV in UTF-8."
        ) from None
    except (ValueError, LookupError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path}: {error}") from None
    except duckdb.Error as error:
        raise ValueError(f"{path}: {_summary(error)}") from None
    return Table(columns, decimal=decimal)


def _read_parquet(database: Any, path: Path) -> dict[str, Coded]:
    source = "read_parquet($path, hive_partitioning = false)"
    return _fetch(database, source, {"path": glob.escape(str(path.absolute()))}, null="")


def _read_text(
    database: Any, path: Path, separator: str | None, encoding: str | None
) -> list[Coded]:
    with tempfile.TemporaryDirectory() as folder:
        # DuckDB knows few encodings, refuses mixed line ends and takes a name for a pattern.
        plain = Path(folder, "table.csv")
        _copy_as_utf8(path, encoding or "utf-8", plain, aligned=separator == " ")
        separator, width = _layout(plain, separator)
        _check_width(width)
        source = f"""read_csv(
            $path, sep = $separator, quote = '"', escape = '"', header = false, auto_detect = false,
            columns = {dict.fromkeys(map(str, range(width)), "VARCHAR")},
            null_padding = true, nullstr = '{_ABSENT}', parallel = false
        )"""
        values = {"path": glob.escape(str(plain)), "separator": separator}
        grid = list(_fetch(database, source, values, null=_ABSENT).values())
    if grid[0].cells[grid[0].codes[-1:]].tolist() != [_END]:
        raise ValueError(f"a quote is never closed, near row {len(grid[0].codes)}.")
    return [Coded(cells, codes[:-1]) for cells, codes in grid]


def _copy_as_utf8(path: Path, encoding: str, copy: Path, aligned: bool) -> None:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with (
        opener(path, "rt", encoding=encoding) as text,
        copy.open("w", encoding="utf-8", newline="") as out,
    ):
        size = 0
        while chunk := text.read(1 << 20) + text.readline(1 << 20):
            if "\0" in chunk:
                raise UnicodeError
            out.write(re.sub(r"(?m)^ +| +(?= |$)", "", chunk) if aligned else chunk)
            if (size := size + len(chunk)) > MAX_CHARACTERS:
                raise ValueError(
                    f"the text is longer than the limit of {MAX_CHARACTERS:,} characters."
                )
        out.write(f"\n{_END}\n")


def _layout(path: Path, given: str | None) -> tuple[str, int]:
    """The separator that cuts the most of the first rows to one width, and the greatest width.

    DuckDB's own guess takes decimal commas for separators, and fails on a title among quoted cells.
    """
    if given is not None and len(given) != 1:
        raise ValueError(f"the separator must be one character, not {given!r}.")
    found = []
    for separator in given or "\t;|,":  # of equals, the first wins: commas are common inside cells
        with path.open(encoding="utf-8") as file, suppress(csv.Error):
            rows = csv.reader(file, delimiter=separator, skipinitialspace=separator != " ")
            widths = Counter(map(len, islice(filter(None, rows), _HEAD)))
            even = max((times for width, times in widths.items() if width > 1), default=0)
            found.append((even, separator, max(widths, default=1)))
    if not found:
        raise ValueError("one of the first cells is too long, or has a quote that is never closed.")
    return max(found, key=itemgetter(0))[1:]


def _check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(f"the table has {width:,} columns, over the limit of {MAX_COLUMNS:,}.")


def _fetch(database: Any, source: str, values: dict[str, str], null: str) -> dict[str, Coded]:
    """Each column as text. They come a few at a time, because Python's strings are large."""
    names = [c[0] for c in database.execute(f"FROM {source} LIMIT 0", values).description]
    _check_width(len(names))
    height = database.execute(f"SELECT count(*) FROM {source}", values).fetchone()[0]
    if height * len(names) > MAX_CELLS:
        raise ValueError(f"the table has more than the limit of {MAX_CELLS:,} cells.")
    database.execute(f"CREATE TABLE cells AS FROM {source}", values)
    selected = [f"coalesce(#{i}::VARCHAR, '{null}') AS c{i}" for i in range(1, len(names) + 1)]
    step = max(_FETCHED // max(height, 1), 1)  # a query costs in proportion to the table's width
    columns: list[Coded] = []
    for start in range(0, len(names), step):
        query = f"SELECT {', '.join(selected[start : start + step])} FROM cells"
        columns += map(Coded.of, database.execute(query).fetchnumpy().values())
    return dict(zip(names, columns, strict=True))


def _summary(error: Exception) -> str:
    """DuckDB's account of a fault, without its list of its own options."""
    text = str(error).split("Possible ")[0].split("LINE ")[0]
    return " ".join(line[:200] for line in text.splitlines()[:3]).strip()


def _named(grid: list[Coded], header: bool | None) -> dict[str, Coded]:
    """The columns of the table that lies in a grid of cells, under their names."""
    lengths = sum(((cells != _ABSENT)[codes] for cells, codes in grid), np.zeros((), int))
    grid = [Coded(np.where(cells == _ABSENT, "", cells), codes) for cells, codes in grid]
    filled = sum(((cells != "")[codes] for cells, codes in grid), np.zeros((), int))
    rows = np.flatnonzero(filled)
    if not rows.size:
        raise ValueError("the file is empty.")

    def line(row: int | np.integer) -> list[str]:
        return [cells[codes[row]] for cells, codes in grid][: lengths[row]]

    top = 0 if header is False else _titles([line(row) for row in rows[:_HEAD]])
    names = line(rows[top])
    if header is None:
        numbered = [name for name in names if name] == [str(i) for i in range(filled[rows[top]])]
        header = numbered or not all(map(fits, names))
        if top and not header:
            raise ValueError(
                f"cannot tell whether {_shown(line(rows[top - 1]))} is a title or the header. "
                "Give the separator, or add a header with a name for each column."
            )
    rows = rows[top + header :]
    width = max(place for place, name in enumerate(names, 1) if name) if header else len(names)
    while len(rows) > 1 and width > 1 and _is_footer(line(rows[-1]), line(rows[-2])):
        rows = rows[:-1]

    if header and len(rows) > 2 and _is_units([line(row)[:width] for row in rows[:_HEAD]]):
        rows = rows[1:]

    uneven = lengths[rows] < width
    for cells, codes in grid[width:]:
        uneven |= (cells != "")[codes[rows]]
    if uneven.any():
        row = rows[uneven.argmax()]
        raise ValueError(
            f"the table has {width} columns, but the row {_shown(line(row))} has {lengths[row]}."
        )

    names = [name * header or f"column{place}" for place, name in enumerate(names[:width])]
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise ValueError(f"more than one column is named {repeated[0]!r}.")
    return {name: column.take(rows) for name, column in zip(names, grid, strict=False)}


def _titles(lines: list[list[str]]) -> int:
    """How many lines lie above the header: those that fill no more than half of the columns."""
    usual = Counter(map(len, lines[::-1])).most_common(1)[0][0]
    # A header may leave out the name of its first column, which then numbers the rows.
    filled = [sum(map(bool, line)) + (not line[0] and all(line[1:])) for line in lines]
    remarks = [line[0].startswith("#") and len(line) != usual for line in lines]
    widest = min(max(filled), usual)
    return next((i for i, count in enumerate(filled) if 2 * count > widest and not remarks[i]), 0)


def _is_units(lines: list[list[str]]) -> bool:
    """Whether the first of these lines gives the units of the others, rather than a sample.

    Such a line has no number of its own, has words above numbers, and repeats no category.
    """
    units = labels = 0
    for cell, *below in zip_longest(*lines, fillvalue=""):
        if is_gap(cell):
            continue
        if fits(cell, _QUANTITIES) or cell in below:
            return False
        if all(fits(other, _QUANTITIES) for other in below) and not all(map(is_gap, below)):
            units += 1
        else:
            labels += 1
    return units > 1 or (units == 1 and not labels and len(lines[0]) > 1)


def _is_footer(line: list[str], above: list[str]) -> bool:
    """Whether a last line is a note, or a spreadsheet's totals, rather than a sample."""
    return len(line) == 1 or (line[0].lower() in _TOTALS and line[0] != above[0])


def _shown(line: list[str]) -> str:
    text = ", ".join(line)
    return repr(text if len(text) <= 80 else text[:80] + "...")
