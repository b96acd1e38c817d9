"""Dates as people write them, as seconds since 1970 in UTC."""

from __future__ import annotations

import re
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any
from zoneinfo import ZoneInfo

from lazulite.data.cells import Spelling

FIRST_YEAR = 1940  # a year of two digits is one of the hundred from here

# dateutil finds a date in almost anything, such as "5" or "10-20", so a cell must look like one.
_TIME = r"(?:,?[ T]+\d.*)?"
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d[-+:.\dZ]*)?|\d{4}-W\d\d|\d{8}T\d{4,6}Z?")
_YEAR_FIRST = re.compile(rf"\d{{4}}([-/.])(?P<month>\d\d?)\1\d\d?{_TIME}")
_YEAR_LAST = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2(?:\d\d|\d{{4}}){_TIME}")
_MONTH_ALONE = re.compile(r"(?P<year>[12]\d{3})[-/](\d\d?)|(\d\d?)[-/](?P<last>[12]\d{3})")
_NAME = r"(?<![a-z])(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_NAME_ALONE = re.compile(rf"{_NAME}(?:[-/]\d\d|,?[-/ ]\d{{4}})", re.IGNORECASE)
_NAMED = re.compile(rf"(?=.*{_NAME})\D*\d+[^\d:]+\d.*", re.IGNORECASE)
_PLACE = re.compile(r"(.*\d(?: [AP]M)?) ?\[?([A-Z][a-z]+(?:/[A-Z][-\w]+){1,2})\]?")
# Other ways to write a date, each with its rewriting into one of those above.
_REWRITES: list[tuple[re.Pattern[str], Any]] = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in [
        (r"^(?:mon|tue|wed|thu|fri|sat|sun)(?:r?s|[a-z]{0,3}day)?\.?,? (?=\d)", ""),
        (r"^(\d\d?:[\d:]+(?: ?[ap]m)?),? (\d.*)", r"\2 \1"),  # the time first
        (r"(?<=[a-z/]\d{4}):(?=\d\d:)", " "),  # as in a web server's log
        (r"(?:UTC|GMT)(?=[-+]\d)", ""),  # or dateutil reverses the sign, as POSIX does
        (rf"^(\d{{4}})[- ]({_NAME})$", r"\2 \1"),
        (r"^(\d{4})M(\d\d)$", r"\1-\2"),
        (r"^(Q[1-4])[- ](\d{4})$", r"\2\1"),
        (r"^(\d{4})[- ]?Q([1-4])$", lambda found: f"{found[1]}-{3 * int(found[2]) - 2}"),
    ]
]
_LONGEST = 64
_NO_YEAR = datetime(4, 1, 1)
# Hours ahead of UTC. Under any other name, the time is taken as the clock showed it.
_ZONES = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_ZONES |= {"BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "AEST": 10, "AEDT": 11}


def _in_window(year: int) -> int:
    return FIRST_YEAR + (year - FIRST_YEAR) % 100


@cache
def _parser() -> Any:
    from dateutil import parser

    class FixedCentury(parser.parserinfo):
        """dateutil's own choice of a century moves with today's date."""

        def convertyear(self, year: int, century_specified: bool = False) -> int:
            return year if century_specified or year >= 100 else _in_window(year)

    return parser.parser(FixedCentury())


def _offset(zone: str | None, seconds: int | None) -> int | None:
    return _ZONES[zone] * 3600 if seconds is None and zone in _ZONES else seconds


def _seconds(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _read(cell: str, day_first: bool | None) -> float:
    """With `day_first=None`, a date that depends on the order of day and month does not fit."""
    if len(cell) > _LONGEST:
        raise ValueError(cell)
    if _ISO.fullmatch(cell):  # a hundred times quicker, and the commonest
        return _seconds(datetime.fromisoformat(cell))
    if found := _PLACE.fullmatch(cell):
        try:
            zone = ZoneInfo(found[2])
        except (LookupError, OSError):
            raise ValueError(cell) from None
        moment = _moment(found[1], day_first)
        return _seconds(moment if moment.tzinfo else moment.replace(tzinfo=zone))
    return _seconds(_moment(cell, day_first))


def _moment(cell: str, day_first: bool | None) -> datetime:
    for pattern, replacement in _REWRITES:
        cell = pattern.sub(replacement, cell)
    if found := _MONTH_ALONE.fullmatch(cell):
        return datetime(int(found["year"] or found["last"]), int(found[2] or found[3]), 1)
    month = None
    if found := _YEAR_FIRST.fullmatch(cell):
        month, day_first = int(found["month"]), False
    elif found := _YEAR_LAST.fullmatch(cell):
        if day_first is None or (found[2] == "." and not day_first):
            raise ValueError(cell)
        month = int(found[3 if day_first else 1])
    elif _NAME_ALONE.fullmatch(cell):
        cell, day_first = f"1-{cell}", True
    elif _NAMED.fullmatch(cell):
        day_first = False
    else:
        raise ValueError(cell)
    try:
        moment = _parser().parse(cell, _NO_YEAR, dayfirst=day_first, tzinfos=_offset)
    except ArithmeticError:
        raise ValueError(cell) from None
    # The parser takes the order as a hint, and changes it for a cell that does not fit.
    if moment.year == _NO_YEAR.year or month not in (None, moment.month):
        raise ValueError(cell)
    if found and found.re is _YEAR_LAST and moment.day != int(found[1 if day_first else 3]):
        raise ValueError(cell)
    return moment


def _from_number(cell: str) -> float:
    """Each way to write a date as a number has a range of its own, over the likely years."""
    number = float(cell)
    if 1e4 <= number < 8e4:  # a spreadsheet's days, whose 25,569th is the first of 1970
        return round((number - 25569) * 86400)
    if 1.8e7 <= number < 2.2e7 and number.is_integer():
        return _seconds(datetime.strptime(f"{number:.0f}", "%Y%m%d"))
    for per_second in (1, 1000):
        if 2e8 <= number / per_second < 5e9:
            return number / per_second
    raise ValueError(cell)


NUMERIC = (Spelling("", _from_number),)
UNORDERED = Spelling("", partial(_read, day_first=None))
DAY_FIRST = Spelling("day-first", partial(_read, day_first=True))
MONTH_FIRST = Spelling("month-first", partial(_read, day_first=False))
ORDERS = (DAY_FIRST, MONTH_FIRST)


def date_spelling(name: str) -> Spelling:
    """The spelling that "day-first", "month-first" or a format such as "%y%m%d" stands for."""
    for spelling in ORDERS:
        if name == spelling.name:
            return spelling
    codes = re.findall("%[^%]", name)
    if not codes or len(set(codes)) < len(codes):
        raise ValueError(
            f"a date format is day-first, month-first or one such as %d/%m/%Y, not {name!r:.60}."
        )

    def read(cell: str) -> float:
        moment = datetime.strptime(cell, name)
        return _seconds(moment.replace(year=_in_window(moment.year)) if "%y" in codes else moment)

    return Spelling(name, read)
