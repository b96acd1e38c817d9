"""The errors that recording and running tensor operations raise."""

from typing import Any


class ShapeError(RuntimeError, ValueError):
    """Operands whose shapes do not fit an operation."""


class DTypeError(RuntimeError, TypeError):
    """Operands whose element types do not fit an operation."""


class DeviceError(RuntimeError, ValueError):
    """Operands on different devices, or a device that cannot be used."""


class OtherDevice(Exception):
    """A tape was handed a value from a device other than its own. The recorder deals with it."""


class Diverted(RuntimeError):
    """An operand has no ordinary value: it is complex, or traced by `vmap`.

    Recording hands the operation to `handler`. Any other use shows the user the message.
    """

    handler: Any


class CheckFailed(Exception):
    """A program met a bad index or label, and stopped before it changed any input."""
