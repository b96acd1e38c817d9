"""What the text of a cell can mean: a gap, a number, or one spelling of a category."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from typing import Literal, NamedTuple

import numpy as np

Kind = Literal["number", "date", "text"]

GAPS = frozenset({"", "na", "n/a", "nan", "nat", "null", "<na>", "#n/a", "\\n", "?"})
# Among numbers or dates these are gaps too, but each could be the name of a category.
_LIKELY_GAPS = GAPS | {"none", "missing", "unknown", "n.a.", "-", "--", "\u2013", "\u2014", "."}
_SHEET_ERROR = re.compile(r"#(?:\S{2,12}[!?]|NV|N/[BD]|##+)|Err:5\d\d")  # such as #DIV/0!

_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_CURRENCIES = "$€£¥₹"
_UNIT = re.compile(
    r"(.*\d\)?)(\s?)((?:(?:sq|cu|fl)\.? )?(?:[^\W\d_]|°)(?:[^\W\d_]|[/°²³]){0,11}(?:(?<=m)[23])?)"
)
_MULTIPLIERS = frozenset({"k", "K", "M", "B", "bn", "mn", "thousand", "million", "billion", "lakh"})
_CLOCK = re.compile(r"(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\s?(?:([ap])m)?", re.IGNORECASE)
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
_CODE = re.compile(r"[A-Z][A-Z0-9]{1,4}")
_SHORT_WORDS = frozenset({"no", "yes", "ok", "on", "off", "true", "false", "male", "low", "high"})


class Spelling(NamedTuple):
    """One way to write numbers or dates. `read` raises ValueError on text that does not fit."""

    name: str
    read: Callable[[str], float]


def _numbers(mark: str, other: str) -> Spelling:
    lakhs = r"[1-9]\d?(?:,\d\d)+,\d{3}"  # as India groups digits
    digits = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_SPACES}]\d{{3}})+{f'|{lakhs}' * (other == ',')})"
    body = rf"(?:{digits}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?|inf(?:inity)?"
    sign, money = "[-+\N{MINUS SIGN}]?", f"[{_CURRENCIES}]"
    pattern = re.compile(
        rf"{sign}(?:{money}\s?{sign})?(?:{body})(?:\s?(?:{money}|%))?", re.IGNORECASE
    )
    simple = re.compile(rf"-?\d+(?:[{mark}]\d+)?")
    accountants = re.compile(r"\((.*\d.*)\)|(.*\d)-")  # their ways to write a negative number
    cleaned = str.maketrans(mark + "\N{MINUS SIGN}", ".-", other + _SPACES + _CURRENCIES + "%")

    def read(cell: str) -> float:
        if simple.fullmatch(cell):  # several times quicker, and nearly always so
            return float(cell.replace(mark, "."))
        if len(cell) < 64 and (negative := accountants.fullmatch(cell)):
            cell = "-" + (negative[1] or negative[2])
        if not pattern.fullmatch(cell):
            raise ValueError(cell)
        return float(cell.translate(cleaned)) / (100 if cell.endswith("%") else 1)

    return Spelling(mark, read)


def _hours(cell: str) -> float:
    found = _CLOCK.fullmatch(cell)
    if not found:
        raise ValueError(cell)
    hour, minute, second = (float(part or 0) for part in found.groups()[:3])
    if found[4]:
        hour = hour % 12 + 12 * (found[4] in "pP")
    return hour + minute / 60 + second / 3600


POINT, COMMA, CLOCK = _numbers(".", ","), _numbers(",", "."), Spelling("clock", _hours)


def readings(cells: Sequence[str], spellings: Sequence[Spelling]) -> dict[str, np.ndarray]:
    """The cells' values under each spelling that fits them all, by its name, with NaN for gaps.

    Several entries mean that the column is ambiguous, unless they agree.
    """
    found = {}
    for name, read in spellings:
        values = (math.nan if is_gap(cell) else read(cell) for cell in cells)
        try:
            found[name] = np.fromiter(values, np.float64, len(cells))
        except ValueError:
            continue
    return found


def fits(cell: str, spellings: Sequence[Spelling] = (POINT, COMMA)) -> bool:
    """Whether one cell is a gap, or can be read in one of these spellings."""
    return any(readings([cell], [spelling]) for spelling in spellings)


def is_gap(cell: str) -> bool:
    """Whether a cell would be a gap among numbers or dates."""
    return cell.lower() in _LIKELY_GAPS or (cell[0] in "#E" and bool(_SHEET_ERROR.fullmatch(cell)))


def split_unit(cell: str) -> tuple[str, str]:
    """The number and the unit in "36.7 mm". Without a unit, the second is empty."""
    found = _UNIT.fullmatch(cell) if len(cell) < 64 and not cell[-1:].isdecimal() else None
    found = found or (_UNIT.fullmatch(cell) if cell.endswith(("m2", "m3")) else None)
    if not found or found[3] in _MULTIPLIERS or not fits(found[1]):
        return cell, ""
    return found[1], found[3].removesuffix("s") if len(found[3]) > 3 else found[3]


def without_unit(cells: Sequence[str]) -> tuple[Sequence[str], str]:
    """The cells without the one unit that they share, and that unit; or else as they are."""
    numbers, units, bare, joined = [], set(), False, False
    for cell in cells:
        number, unit = split_unit(cell)
        numbers.append(number)
        if unit:
            units.add(unit)
            joined |= not cell[len(number)].isspace()
        else:
            bare |= not is_gap(cell)
        if len(units) > 1 or (bare and joined):  # such as house numbers: 12, 12A and 14
            return cells, ""
    return numbers, units.pop() if units else ""


def are_codes(cells: Collection[str]) -> bool:
    """Whether these are short upper-case codes, such as EU and APAC, among which NA is one more."""
    others = [cell for cell in cells if cell.lower() not in GAPS]
    return bool(others) and all(
        _CODE.fullmatch(cell) and cell.lower() not in _SHORT_WORDS for cell in others
    )


def folded(text: str) -> str:
    """The form in which names are compared, whatever their letter case."""
    return unicodedata.normalize("NFKC", text).casefold().strip()


def plain(text: str) -> str:
    """As `folded`, and without what a word processor or a typist varies: for categories."""
    return " ".join(folded(text).translate(_TYPOGRAPHY).split()).removesuffix(".")


def case_matters(variants: Collection[str], longest: int) -> bool:
    """Whether cells that differ only in case are different codes, as Aa and AA are.

    `longest` is the length of the column's longest cell: among words, "us" is "US".
    """
    word = plain(next(iter(variants)))
    if longest > 4 or word in _SHORT_WORDS:
        return False
    odd = any(cell not in (cell.lower(), cell.upper(), cell.title()) for cell in variants)
    return odd or len(word) <= 2 or len(set(word)) == 1
