"""Reading a table from a file: CSV and its kin, a workbook, JSON or Parquet."""

from __future__ import annotations

import bz2
import csv
import glob
import gzip
import io
import json
import lzma
import os
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import dropwhile, islice
from operator import itemgetter
from pathlib import Path, PurePath
from typing import IO, Any

from lazulite.core.extras import require
from lazulite.data.coded import Coded, check_size, columns_of
from lazulite.data.table import Table, listed
from lazulite.data.table_layout import Found, Grid, find_table

MAX_CHARACTERS = 1 << 30
MAX_LINE = 1 << 21  # characters

_FETCHED = 500_000  # cells at a time
_HEAD = 100  # the separator is looked for in this many rows
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_COMPRESSED: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_DAMAGED = (EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
_DUCKDB = {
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
    sheet: str | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    missing: Collection[str] = (),
    categorical: Collection[str] = (),
) -> Table:
    """The table in a CSV, TSV, JSON, JSON Lines, Parquet or Excel file.

        table = read_table("penguins.csv")
        pixels = read_table("images.txt", separator=" ")

    Text is UTF-8 by default, and may be zipped. Commas, semicolons, tabs and bars are recognised
    as separators. Blank rows, titles, units, totals and footnotes are skipped, and `table.notes`
    gives their line numbers. Without a header, the columns are "column0", "column1" and so on.
    The last four options are those of `Table`. A file that cannot be read as a table raises a
    `ValueError` that names it.
    """
    path = Path(path)
    if path.is_dir():
        raise ValueError(f"{path} is a folder, but this needs a table.")
    path.stat()
    given = {"separator": separator, "encoding": encoding, "header": header, "sheet": sheet}
    try:
        found = _read(path, {name: value for name, value in given.items() if value is not None})
    except UnicodeError:
        raise ValueError(f"{path}: {_not_text(path, encoding)}") from None
    except (ValueError, LookupError, RecursionError, csv.Error, *_DAMAGED) as error:
        raise ValueError(f"{path}: {error}") from None
    except OSError as error:
        if error.errno is not None:
            raise
        raise ValueError(f"{path}: {error}") from None  # as gzip and bz2 report a damaged file
    table = Table(
        found.columns,
        decimal=decimal,
        date_format=date_format,
        missing=missing,
        categorical=categorical,
        lines=found.lines,
    )
    table.notes, table.named = found.notes, found.named
    return table


def _read(path: Path, options: dict[str, Any]) -> Found:
    with _unpacked(path) as (suffix, _):
        read: Callable[..., Found]
        if path.suffix.lower() in (".parquet", ".pq"):
            read, kind, takes = _read_parquet, "a Parquet file", set()
        elif path.suffix.lower() in _WORKBOOKS:
            read, kind, takes = _read_workbook, "a workbook", {"header", "sheet"}
        elif suffix in (".json", ".jsonl", ".ndjson"):
            read, kind, takes = _read_json, "a JSON file", {"encoding"}
        else:
            read, kind, takes = _read_csv, "a text file", {"separator", "encoding", "header"}
    if refused := sorted(options.keys() - takes):
        raise ValueError(f"{kind} takes no {refused[0]}.")
    return read(path, **options)


@contextmanager
def _unpacked(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """The suffix and the contents of a file, or of the one that is compressed in it."""
    suffix = path.suffix.lower()
    with ExitStack() as stack:
        if suffix == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(path))
            name = _member(archive)
            try:
                file = archive.open(name)
            except RuntimeError as error:  # it needs a password, or an unknown method
                raise ValueError(f"cannot unpack {name!r}: {error!s:.200}") from None
        else:
            name = path.stem if suffix in _COMPRESSED else path.name
            file = _COMPRESSED.get(suffix, open)(path, "rb")
        yield PurePath(name).suffix.lower(), stack.enter_context(file)


def _member(archive: zipfile.ZipFile) -> str:
    names = [name for name in archive.namelist() if not re.search(r"(^|/)(\.|__MACOSX|$)", name)]
    tables = [name for name in names if re.search(r"(?i)\.([ct]sv|jsonl?|ndjson)$", name)] or names
    if len(tables) != 1:
        raise ValueError(f"the archive must hold one table, but has {listed(tables) or 'none'}.")
    return tables[0]


def _lines(path: Path, encoding: str | None, longest: int | None = None) -> Iterator[str]:
    longest = longest or MAX_LINE
    with _unpacked(path) as (_, file):
        text, size = io.TextIOWrapper(file, encoding or "utf-8"), 0
        while line := text.readline(longest + 1):
            if "\0" in line:
                raise UnicodeError
            if len(line) > longest:
                raise ValueError(f"a line is longer than the limit of {longest:,} characters.")
            yield line if size else line.removeprefix("\N{BYTE ORDER MARK}")
            if (size := size + len(line)) > MAX_CHARACTERS:
                raise ValueError(
                    f"the text is longer than the limit of {MAX_CHARACTERS:,} characters."
                )


def _not_text(path: Path, encoding: str | None) -> str:
    """Why a file could not be decoded."""
    with _unpacked(path) as (_, file):
        head = file.read(8192)
    # Some signatures are plain letters, such as a bitmap's "BM", so they count only in binary data.
    if b"\0" in head and not re.match(rb"\xff\xfe|\xfe\xff|([^\0]\0){4}|(\0[^\0]){4}", head):
        guess = require("filetype", "tables").guess(head)
        kind = "parquet" if head.startswith(b"PAR1") else guess and guess.extension
        what = f"a file of the type {kind}" if kind else "a binary file (it has NUL bytes)"
        return f"this is {what}, and not a table of the kind that its name says."
    if head.startswith(b"%PDF"):
        return "this is a PDF document, and not a table."
    return (
        f"the file is not {encoding or 'UTF-8'} text. Give its encoding, such as cp1252 or utf-16,"
        " or save it as CSV in UTF-8."
    )


def _read_csv(
    path: Path, separator: str | None = None, encoding: str | None = None, header: Any = None
) -> Found:
    if separator is not None and len(separator) != 1:
        raise ValueError(f"the separator must be one character, not {separator!r}.")
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    head = list(islice(filter(str.strip, _lines(path, encoding)), _HEAD))
    _check_is_csv("".join(head[:2]).lstrip())
    separator = separator or _separator(head)

    def grid(quoting: int) -> tuple[Grid, bool]:
        """The cells, and whether any has a line break."""
        lines = _lines(path, encoding)
        lines = (line.strip(" \n") + "\n" for line in lines) if separator == " " else lines
        reader = _reader(lines, separator, quoting=quoting, strict=True)
        start, broken = 1, False

        def rows() -> Iterator[tuple[int, list[str]]]:
            nonlocal start, broken
            for row in reader:
                yield start, row
                start, broken = reader.line_num + 1, broken or reader.line_num > start

        try:
            return Grid.of(rows()), broken
        except csv.Error as error:
            stray = "expected after" in str(error)
            fault = "is followed by more text" if stray else "is never closed"
            raise csv.Error(f"a quote {fault}, in the row that starts on line {start}.") from None

    # Tab-separated files seldom quote their cells, so a quote there may be part of the text.
    try:
        cells, broken = grid(csv.QUOTE_MINIMAL)
    except csv.Error:
        if separator != "\t":
            raise
        cells, broken = grid(csv.QUOTE_NONE)
    if broken and separator == "\t":
        with suppress(ValueError):
            return find_table(grid(csv.QUOTE_NONE)[0], header)
    return find_table(cells, header)


def _reader(lines: Any, separator: str, **options: Any) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, **options)


def _check_is_csv(start: str) -> None:
    kinds = {
        r"<(!doctype|html|table)": "an HTML page",
        r"<\?xml": "an XML document",
        r"%PDF": "a PDF document",
        r"\{\\rtf": "an RTF document",
        r'\[?\s*\{\s*"': "JSON, whose name must end in .json or .jsonl",
        r"version https://git-lfs": "a Git LFS pointer",
    }
    for pattern, kind in kinds.items():
        if re.match(pattern, start, re.IGNORECASE):
            raise ValueError(f"this is not a CSV file, but {kind}.")


def _separator(head: list[str]) -> str:
    """The separator that cuts the most of these lines to one width."""
    found = [(0, "\N{INFORMATION SEPARATOR ONE}")]  # which leaves a single column whole
    for separator in "\t;|,":  # of equals, the first wins: commas are common inside cells
        for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE)[: 1 + (separator == "\t")]:
            with suppress(csv.Error):
                widths = list(map(len, _reader(head, separator, quoting=quoting)))
                below_titles = list(dropwhile(lambda width: width == 1, widths))
                even = max(Counter(n for n in widths if n > 1).values(), default=0)
                # In one column of sentences, a few have a semicolon or a bar.
                if below_titles == widths or even > max(below_titles.count(1), 1):
                    found.append((even, separator))
    return max(found, key=itemgetter(0))[1]


def _read_json(path: Path, encoding: str | None = None) -> Found:
    """From a list of objects, or from objects that follow one another, as in JSON Lines."""
    text = "".join(_lines(path, encoding, MAX_CHARACTERS))
    decoder, spaces = json.JSONDecoder(), re.compile(r"\S")
    records, end = [], 0
    while start := spaces.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        records += value if isinstance(value, list) else [value]
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise ValueError(f"each row must be a JSON object, but row {number} is {record!r:.60}.")
    if len(records) == 1 and any(isinstance(x, list | dict) for x in records[0].values()):
        raise ValueError("the JSON must be a list with an object for each row, not one object.")
    return Found({name: Coded.of(x) for name, x in columns_of(records).items()}, None, [])


def _read_workbook(path: Path, header: bool | None = None, sheet: str | None = None) -> Found:
    calamine = require("python_calamine", "tables")
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_CHARACTERS:
                raise ValueError(f"it unpacks to more than the limit of {MAX_CHARACTERS:,} bytes.")
    try:
        with calamine.CalamineWorkbook.from_path(path) as book:
            visible = calamine.SheetVisibleEnum.Visible
            names = [each.name for each in book.sheets_metadata if each.visible == visible]
            if sheet is not None and sheet not in book.sheet_names:
                raise ValueError(f"it has no sheet {sheet!r}, only {listed(names)}.")
            wanted = [sheet] if sheet else names
            sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in wanted)
            # A cover sheet or a page of notes has one row or one column.
            chosen = max(sheets, key=lambda x: min(x.height, x.width, 2), default=None)
            if chosen is None or not chosen.height:
                raise ValueError("the file is empty.")
            check_size(chosen.height, chosen.width)
            top, rows = chosen.start[0] + 1, chosen.to_python()
    except calamine.CalamineError as error:
        raise ValueError(f"cannot read the workbook: {error!s:.200}") from None
    found = find_table(Grid.of(enumerate(([*map(_shown, row)] for row in rows), top)), header)
    for place, (name, column) in enumerate(found.columns.items()):
        assert found.lines is not None
        typed = all(type(x := rows[n - top][place]) in (int, float) or x == "" for n in found.lines)
        found.columns[name] = column._replace(typed=typed)
    if sheet is None and len(names) > 1:
        found.notes.insert(0, f"Reading the sheet {chosen.name!r}, one of {listed(names)}")
    return found


def _shown(value: Any) -> str:
    """A workbook's cell as text. It stores whole numbers as floats."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _read_parquet(path: Path) -> Found:
    duckdb = require("duckdb", "tables")
    try:
        with duckdb.connect(config=_DUCKDB) as database:
            # In a notebook without ipywidgets the bar is off, and setting it either way raises.
            if database.execute("SELECT current_setting('enable_progress_bar')").fetchall()[0][0]:
                database.execute("SET enable_progress_bar = false")
            rows = database.read_parquet(glob.escape(str(path.absolute())), hive_partitioning=False)
            height = rows.count("*").fetchall()[0][0]
            check_size(height, len(rows.columns))
            # Columns come a few at a time, because Python's strings are large.
            texts = [f"#{i + 1}::VARCHAR AS c{i}" for i in range(len(rows.columns))]
            step, columns = max(_FETCHED // max(height, 1), 1), list[Coded]()
            for start in range(0, len(texts), step):
                arrays = rows.project(", ".join(texts[start : start + step])).fetchnumpy().values()
                columns += (Coded.of(array.tolist()) for array in arrays)
            typed = [kind.id in ("float", "double", "decimal") for kind in rows.types]
            columns = [x._replace(typed=is_so) for x, is_so in zip(columns, typed, strict=True)]
            return Found(dict(zip(rows.columns, columns, strict=True)), None, [])
    except duckdb.Error as error:
        raise ValueError(str(error).splitlines()[0][:300]) from None
