"""The rules that turn one column of a table into features, and how each is learnt."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from lazulite.data import ngrams
from lazulite.data.cells import GAPS, folded, plain
from lazulite.data.table import FEW, Table, listed

ONE_HOT = 100  # a column's commonest categories get a feature each, and the others a token
MAX_VOCABULARY = 1 << 15  # of one column
MAX_TOKENS = 1024  # of one cell

DAY = 86400.0
WEEK, YEAR = 7 * DAY, 365.2425 * DAY
MONTH = YEAR / 12
_CYCLES = {DAY: "day", WEEK: "week", MONTH: "month", YEAR: "year"}
_FARTHEST = 1e6  # in standard deviations, so that float32 holds every feature
_IDENTIFIER = re.compile(
    r"(?i:(.*[\W_])?(id|key|no\.?|number|uuid)|id[\W_].*|index|row.*|#|column0|unnamed: 0)"
    r"|.*[a-z]I[dD]"
)
_SERIAL = re.compile(r"\D{0,12}\d[\d\W_]*|[-\da-fA-F]{16,}")

Report = Callable[[str], object]


class Tokens(NamedTuple):
    """Sparse features, as (rows, length) arrays of indices and values. Padding has the value 0."""

    ids: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class Scaled:
    """Numbers or dates in standard deviations from their mean, which also stands in for gaps.

    A date also gives its place in each cycle, from -1 to 1, and the sine and cosine of that.
    """

    name: str
    kind: Literal["number", "date"]
    mean: float
    scale: float
    marks_gaps: bool
    spelling: str  # the decimal mark or date format of the training rows, if they showed it
    unit: str
    cycles: list[float]  # in seconds
    vocabulary = 0

    def __post_init__(self) -> None:
        if self.scale <= 0 or not set(self.cycles) <= _CYCLES.keys():
            raise ValueError("a column's scale must be above 0, and its cycles the calendar's")

    @property
    def features(self) -> list[str]:
        parts = ("phase", "sine", "cosine")
        cycles = [f"{self.name} {_CYCLES[c]} {part}" for c in self.cycles for part in parts]
        return [self.name, *cycles, *[f"{self.name} is missing"] * self.marks_gaps]

    def write(self, table: Table, out: np.ndarray) -> None:
        values = self._values(table)
        gaps = ~np.isfinite(values)
        values = np.where(gaps, self.mean, values)
        out[:, 0] = ((values - self.mean) / self.scale).clip(-_FARTHEST, _FARTHEST)
        for number, period in enumerate(self.cycles):
            phase = 2 * _phase(values, period) - 1
            waves = np.stack([phase, np.sin(np.pi * phase), np.cos(np.pi * phase)], 1)
            out[:, 1 + 3 * number : 4 + 3 * number] = waves * ~gaps[:, None]
        if self.marks_gaps:
            out[:, -1] = gaps

    def check(self, table: Table, report: Report) -> None:
        if not self.marks_gaps:
            _report_gaps(table, self.name, ~np.isfinite(self._values(table)), report)

    def _values(self, table: Table) -> np.ndarray:
        values, _, unit = table.read(self.name, self.kind, self.spelling)
        if unit and self.unit and unit != self.unit:
            raise ValueError(
                f"column {self.name!r} is in {unit}, but the training rows were in {self.unit}."
            )
        return values


def _phase(seconds: np.ndarray, period: float) -> np.ndarray:
    """How much of its day, its week from Monday, its month or its year has passed, in UTC."""
    if period in (DAY, WEEK):
        return (seconds + 3 * DAY) % period / period
    start = seconds.astype("datetime64[s]").astype(f"datetime64[{'M' if period == MONTH else 'Y'}]")
    first, last = (x.astype("datetime64[s]").astype(np.int64) for x in (start, start + 1))
    return (seconds - first) / (last - first)


@dataclass(frozen=True)
class Categorical:
    """A feature for each common category, where None is a gap, and a token for each rare one."""

    name: str
    kind: Literal["text"]
    categories: list[str | None]
    rare: list[str | None]
    exact: list[str]  # codes, in lower case, that match only in the case that they were seen in
    # What else a cell may differ in: its case; also its quotes, dashes and spaces; or, as 07 and
    # 7.0 do from 7, the way that it writes a number.
    loose: Literal["case", "typography", "digits"]

    @property
    def features(self) -> list[str]:
        return [f"{self.name} is {category or 'missing'}" for category in self.categories]

    @property
    def vocabulary(self) -> int:
        return len(self.rare)

    def write(self, table: Table, out: np.ndarray) -> None:
        found = self._indices(table)
        known = np.flatnonzero((found >= 0) & (found < len(self.categories)))
        out[known, found[known]] = 1

    def tokens(self, table: Table) -> Tokens:
        found = self._indices(table)[:, None] - len(self.categories)
        return Tokens(found.clip(0).astype(np.int32), (found >= 0).astype(np.float32))

    def check(self, table: Table, report: Report) -> None:
        cells, unknown = table.text(self.name), self._indices(table) < 0
        gaps = ~cells.astype(bool)
        _report_gaps(table, self.name, unknown & gaps, report)
        new = cells[unknown & ~gaps]
        if not len(new):
            return
        known, written = list(filter(None, self.categories)), np.sum(~gaps)
        shown = listed([cell for cell, _ in Counter(new.tolist()).most_common(6)], 5)
        if len(known) <= FEW <= written and len(new) >= 0.9 * written:
            raise ValueError(
                f"in column {self.name!r}, {len(new):,} of {written:,} values are new, such as"
                f" {shown}: the training rows had only {listed(known)}. Write them as those were."
            )
        report(
            f"In column {self.name!r}, {len(new):,} of {len(cells):,} rows have a category that"
            f" the model does not know: {shown}"
        )

    def _key(self, cell: str) -> str:
        if self.loose == "digits":
            return re.sub(r"^0+(?=\d)|[.,]0+$", "", cell)
        return folded(cell) if self.loose == "case" else plain(cell)

    @cached_property
    def _lookups(self) -> tuple[dict[str | None, int], dict[str, int]]:
        exact = {cell: index for index, cell in enumerate(self.categories + self.rare)}
        loose = {self._key(cell): index for cell, index in reversed(exact.items()) if cell}
        return exact, {key: index for key, index in loose.items() if key not in self.exact}

    def _indices(self, table: Table) -> np.ndarray:
        """Each row's place among the categories and then the rare ones, or -1."""
        (exact, loose), gaps = self._lookups, table.gaps(self.name)

        def index(cell: str) -> int:
            found = exact.get(cell, loose.get(self._key(cell), -1))
            # What NA means is settled by the training rows, and not by its new neighbours.
            is_gap = cell in gaps or (cell.lower() in GAPS and "" not in table.missing)
            return exact.get(None, -1) if found < 0 and is_gap else found

        cells, codes = table.written(self.name)
        return np.fromiter(map(index, cells), int)[codes]


@dataclass(frozen=True)
class Hashed:
    """Free text: the logarithm of its length, and the TF-IDF of its words and character n-grams."""

    name: str
    kind: Literal["text"]
    mean: float  # of the logarithm, as the next is
    scale: float
    buckets: list[int]  # those that several training rows had, in order
    idf: list[float]
    length: int  # a cell keeps this many of its tokens, by weight

    def __post_init__(self) -> None:
        ordered = all(
            a < b for a, b in zip([-1, *self.buckets], [*self.buckets, ngrams.BUCKETS], strict=True)
        )
        sized = len(self.idf) == len(self.buckets) > 0 and 0 < self.length <= MAX_TOKENS
        if not (ordered and sized and self.scale > 0 and min(self.idf) > 0):
            raise ValueError("a column of text needs ordered buckets, each with a weight")

    @property
    def features(self) -> list[str]:
        return [f"{self.name} length"]

    @property
    def vocabulary(self) -> int:
        return len(self.buckets)

    def write(self, table: Table, out: np.ndarray) -> None:
        cells, codes = _texts(table, self.name)
        scaled = (np.log1p(list(map(len, cells))) - self.mean) / self.scale
        out[:, 0] = scaled.clip(-_FARTHEST, _FARTHEST)[codes]

    def tokens(self, table: Table) -> Tokens:
        (cells, codes), (buckets, idf) = _texts(table, self.name), self._arrays
        ids = np.zeros((len(cells), self.length), np.int32)
        weights = np.zeros(ids.shape, np.float32)
        for row, (found, counts) in enumerate(_terms(table, cells, keep=False)):
            indices = buckets[:-1].searchsorted(found)
            known = buckets[indices] == found
            indices = indices[known]
            values = (1 + np.log(counts[known])) * idf[indices]
            if len(values) > self.length:
                kept = np.argsort(-values, kind="stable")[: self.length]
                indices, values = indices[kept], values[kept]
            ids[row, : len(values)] = indices
            weights[row, : len(values)] = values / np.sqrt(values @ values)
        return Tokens(ids[codes], weights[codes])

    def check(self, table: Table, report: Report) -> None:
        table.find(self.name)

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.buckets, np.uint32), np.array(self.idf)


Rule = Scaled | Categorical | Hashed


def learn(table: Table, name: str) -> Rule | str:
    """The rule for a column, or the reason to leave it out."""
    kind = table.kind(name)
    if kind != "text":
        return _scaled(table, name, kind)
    counts = Counter(table.categories(name).tolist())
    cells = list(filter(None, counts))
    if len(counts) < 2:
        return "constant" if cells else "empty"
    if name not in table.categorical:
        table.check_strays(name)
        unique = len(cells) > (len(table) - counts[None]) / 2
        sample = cells[:: -(-len(cells) // 1000)]
        words = np.mean([cell.count(" ") + 1 for cell in sample])
        serials = np.mean([bool(_SERIAL.fullmatch(cell)) for cell in sample]) > 0.9
        if unique and len(cells) > FEW and (serials or _IDENTIFIER.fullmatch(name)):
            if len(cells) > 0.9 * (len(table) - counts[None]):
                return "an identifier"
        elif (unique and (len(cells) > FEW or words > 3)) or (len(cells) > ONE_HOT and words > 2.5):
            return _hashed(table, name)
    return _categorical(name, counts)


def mean_and_scale(values: np.ndarray) -> tuple[float, float]:
    """The mean and the standard deviation, which for a constant is replaced by its size."""
    unit = float(np.abs(values).max()) or 1.0  # so that no square overflows
    return float((values / unit).mean()) * unit, float((values / unit).std() or 1) * unit


def _scaled(table: Table, name: str, kind: Literal["number", "date"]) -> Scaled | str:
    values, spelling, unit = table.read(name, kind)
    known = values[np.isfinite(values)]
    distinct, gaps = np.unique(known), len(known) < len(values)
    if len(distinct) + gaps < 2:
        return "constant" if len(distinct) else "empty"
    # Only the name tells a serial number from a measurement that never repeats, such as a year.
    serial = kind == "number" and len(distinct) == len(known) > FEW and not (known % 1).any()
    if serial and _IDENTIFIER.fullmatch(name):
        return "an identifier"
    cycles = []
    if kind == "date" and len(distinct) > 2:
        # A cycle must be seen whole, or it is only the trend again, and in several of its parts.
        span, step = distinct[-1] - distinct[0], np.diff(distinct).min()
        cycles = [period for period in _CYCLES if 2 * step <= period <= 1.1 * (span + step)]
        if DAY not in cycles and span > DAY and len(np.unique(distinct % DAY // 3600)) > 2:
            cycles.insert(0, DAY)
    return Scaled(name, kind, *mean_and_scale(known), gaps, spelling, unit, cycles)


def _categorical(name: str, counts: Counter[str | None]) -> Categorical:
    ranked = [cell for cell, _ in counts.most_common(MAX_VOCABULARY)]
    common, cells = set(ranked[:ONE_HOT]), list(filter(None, ranked))
    exact = [key for key, times in Counter(map(plain, cells)).items() if times > 1]
    numeric = all(re.fullmatch(r"\d+([.,]0+)?", cell) for cell in cells)
    categories = [cell for cell in counts if cell in common]
    return Categorical(
        name, "text", categories, ranked[ONE_HOT:], exact, "digits" if numeric else "typography"
    )


def _hashed(table: Table, name: str) -> Hashed | str:
    cells, codes = _texts(table, name)
    repeats, rows, sizes = np.bincount(codes), np.zeros(ngrams.BUCKETS, np.int32), []
    for (found, _), times in zip(_terms(table, cells, keep=True), repeats.tolist(), strict=True):
        rows[found] += times
        sizes.append(len(found))
    buckets = np.flatnonzero(rows > 1)
    if not buckets.size:
        return "an identifier"
    buckets = np.sort(buckets[np.argsort(-rows[buckets], kind="stable")[:MAX_VOCABULARY]])
    idf = (np.log((1 + len(codes)) / (1 + rows[buckets])) + 1).round(2)
    length = min(-(-int(np.quantile(sizes, 0.95)) // 16) * 16, MAX_TOKENS)
    mean, scale = mean_and_scale(np.log1p(list(map(len, cells)))[codes])
    return Hashed(name, "text", mean, scale, buckets.tolist(), idf.tolist(), length)


def _terms(table: Table, cells: list[str], keep: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Hashing is slow, and training reads each cell four times, so it may `keep` the results."""
    known = table.memo.setdefault("terms", {})
    fresh = ngrams.hashed([cell for cell in cells if cell not in known])
    for cell, is_known in [(cell, cell in known) for cell in cells]:
        terms = known[cell] if is_known else next(fresh)
        if keep:
            known[cell] = terms
        yield terms


def _texts(table: Table, name: str) -> tuple[list[str], np.ndarray]:
    (cells, codes), gaps = table.written(name), table.gaps(name)
    return ["" if cell in gaps else cell for cell in cells], codes


def _report_gaps(table: Table, name: str, gaps: np.ndarray, report: Report) -> None:
    if gaps.any():
        report(
            f"In column {name!r}, {gaps.sum():,} of {len(gaps):,} rows have a gap, and no training"
            f" row had: {table.where(gaps)}"
        )
