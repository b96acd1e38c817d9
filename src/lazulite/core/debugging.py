"""The debug dial, which prints what flushes do and what each stage of the compiler makes."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from lazulite.core import profile

level = int(os.environ.get("LAZULITE_DEBUG") or 0)


def show(least: int, listings: Callable[[], dict[str, str]]) -> None:
    """Print titled texts, if the dial is turned this far."""
    for title, text in listings().items() if level >= least else ():
        print(f"--- {title}\n{text}", file=sys.stderr)


def note(message: str, error: BaseException | None = None) -> None:
    """Tell the dial and any profile why a tier was chosen."""
    for each in profile.active:
        each.notes.append(message)
    if level:
        print(f"lazulite: {message}", file=sys.stderr)
    if level > 1 and error is not None:
        sys.__excepthook__(type(error), error, error.__traceback__)
