"""Reference counts, which say whether anything else still holds an object.

A flush stores only the results that are held, and may overwrite only the inputs that are not.
"""

from __future__ import annotations

from sys import getrefcount
from typing import Any

count = getrefcount  # for a hot path to `map` over a list, and compare with `UNHELD`
UNHELD = next(map(count, [object()]))  # the count of an object that only that list holds


def is_shared(owner: Any, attribute: str) -> bool:
    """Whether anything besides this attribute refers to the object in it."""
    return next(map(count, [getattr(owner, attribute)])) > UNHELD + 1
