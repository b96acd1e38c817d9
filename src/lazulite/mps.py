"""`lz.mps`: what scripts ported from PyTorch ask about Apple GPUs."""

from __future__ import annotations

from lazulite.core import devices
from lazulite.core.tensors.tensor import sync


def is_available() -> bool:
    """Whether this is Apple silicon, with the `mps` extra."""
    return devices.device_count("mps") > 0


def synchronize() -> None:
    """`lz.sync()`, which waits for every device."""
    sync()
