"""Argument types, options and checks that the subcommands share."""

import argparse
import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lazulite.models.architectures import CLASSIFIERS

DEFAULT_CLASSIFIER = "efficientnet_v2_s"
TABLE_OPTIONS = ("separator", "encoding", "sheet", "header", "decimal", "date_format", "missing")


def at_least(lowest: int) -> Callable[[str], int]:
    """An argparse type for whole numbers from `lowest` up."""

    def integer(text: str) -> int:
        value = int(text)
        if value < lowest:
            raise argparse.ArgumentTypeError(f"must be at least {lowest}, not {value}")
        if value >= 2**31:
            raise argparse.ArgumentTypeError("is too large")
        return value

    return integer


def between(low: float, high: float = math.inf) -> Callable[[str], float]:
    """An argparse type for numbers above `low` and below `high`."""

    def number(text: str) -> float:
        value = float(text)
        if not low < value < high:
            raise argparse.ArgumentTypeError(f"must be between {low} and {high}, not {value}")
        return value

    return number


def utf8(text: str) -> str:
    """An argument or a file's name, with the bytes that an ASCII locale left out read as UTF-8."""
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", default="cpu", help="one that `lazulite info` lists (default: cpu)"
    )


def add_table_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("tables")
    add = group.add_argument
    add("--separator", metavar="TEXT", help="between cells (default: any of , ; | and tab)")
    add("--encoding", metavar="NAME", help="of the text, such as cp1252 (default: UTF-8)")
    add("--sheet", type=utf8, metavar="NAME", help="of a workbook (default: the first)")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row has names")
    add("--decimal", metavar="MARK", help="'.' or ',', if the numbers do not show which")
    add("--date-format", metavar="FORMAT", help="day-first, month-first, or such as %%y%%m%%d")
    add(
        "--missing",
        action="append",
        type=utf8,
        metavar="TEXT",
        help="also means a gap; may repeat. With '', no word such as NA does",
    )
    return group


def add_classifier_options(add: Callable[..., object], *others: str) -> None:
    names = [*CLASSIFIERS, *others]
    listed = f"{', '.join(names)} (default: {DEFAULT_CLASSIFIER})"
    add("--model", choices=names, metavar="NAME", help=listed)
    add("--weights", type=Path, metavar="FOLDER", help="the model's own (default: download them)")


def table_options(args: argparse.Namespace) -> dict[str, Any]:
    """The options for `read_table` that were given."""
    return {name: value for name in TABLE_OPTIONS if (value := getattr(args, name)) is not None}


def refuse(args: argparse.Namespace, kind: str, *options: str) -> None:
    """Raise if any of these options was given, since it would do nothing."""
    for option in options:
        if getattr(args, option):
            raise ValueError(f"--{option.replace('_', '-')} does not apply to {kind}.")


def check_destination(path: Path, *others: Path | None) -> None:
    """Raise now, and not after the work, if a file cannot be written or is one of the `others`."""
    for other in filter(None, others):
        linked = path.exists() and other.exists() and path.samefile(other)
        if linked or path.resolve() == other.resolve():
            raise ValueError(f"writing {path} would overwrite {other}: choose another name.")
    if path.exists() and not path.is_file():
        raise ValueError(f"cannot write {path}: it exists, and is not a regular file.")
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}.") from None


def one_line(message: str) -> str:
    """One line, in which no name from a file can steer the terminal."""
    text = " ".join(line.strip() for line in message.splitlines())
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
