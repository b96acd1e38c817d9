"""Putting off Ctrl-C, and the SIGTERM of a pre-emption, until a run has been saved."""

from __future__ import annotations

import signal
import sys
import threading
from typing import Any, NoReturn, Self

_DEFAULTS: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}


class Terminated(SystemExit, KeyboardInterrupt):
    """Code that handles Ctrl-C handles this too. Otherwise it exits with SIGTERM's status."""


class Deferral:
    """A block that only notes each signal the first time. A user's own handler is left alone."""

    def __init__(self) -> None:
        self.received = 0
        self._caught: list[int] = []

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._caught = [n for n, default in _DEFAULTS.items() if signal.getsignal(n) is default]
        for number in self._caught:
            signal.signal(number, self._note)
        return self

    def _note(self, number: int, frame: object) -> None:
        self.received = max(self.received, number)
        signal.signal(number, _DEFAULTS[number])

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        for number in self._caught:
            if signal.getsignal(number) == self._note:
                signal.signal(number, _DEFAULTS[number])
        if self.received and kind is None:
            interrupt(self.received, "the run had ended.")


def interrupt(number: int, message: str) -> NoReturn:
    if number != signal.SIGTERM:
        raise KeyboardInterrupt(message)
    print(f"Terminated: {message}", file=sys.stderr)  # Python prints nothing for an exit
    raise Terminated(128 + number)
