"""Pointing errors and warnings at the user's line, rather than at the library's."""

from __future__ import annotations

import os
import sys
import warnings
from types import CodeType
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_warned: set[tuple[Any, ...]] = set()


def users_line() -> tuple[CodeType, int]:
    """The innermost instruction that is running outside this package."""
    frame = sys._getframe(2)
    while frame.f_code.co_filename.startswith(_PACKAGE) and frame.f_back is not None:
        frame = frame.f_back
    return frame.f_code, frame.f_lasti


def is_ours(code: CodeType) -> bool:
    return code.co_filename.startswith(_PACKAGE)


def caller_is_ours() -> bool:
    """Whether this package has called the function that asks."""
    return is_ours(sys._getframe(2).f_code)


def location(code: CodeType, offset: int) -> str:
    """The file and line of an instruction, as a traceback shows them."""
    line = next(n for start, stop, n in code.co_lines() if start <= offset < stop)
    return f'File "{code.co_filename}", line {line}'


def warn_once(message: str) -> None:
    """Warn at the user's line, the first time that it gives cause, whatever the filters say."""
    frame, level = sys._getframe(1), 2
    while frame.f_code.co_filename.startswith(_PACKAGE) and frame.f_back is not None:
        frame, level = frame.f_back, level + 1
    key = (message, frame.f_code.co_filename, frame.f_lineno)
    if key not in _warned:
        _warned.add(key)
        warnings.warn(message, stacklevel=level)
