"""`lz.cuda`: what scripts ported from PyTorch ask about NVIDIA GPUs."""

from __future__ import annotations

from typing import Any

from lazulite.core import devices
from lazulite.core.tensors.tensor import sync
from lazulite.ops.constructors import TYPES
from lazulite.ops.generators import default_generator


def device_count() -> int:
    """How many GPUs lazulite can use."""
    return devices.device_count("cuda")


def is_available() -> bool:
    """Whether there is a GPU, a driver and the `cuda` extra."""
    return device_count() > 0


def current_device() -> int:
    """The number of the GPU that "cuda" stands for. To use another, name it: "cuda:1"."""
    return devices.device("cuda").index or 0


def synchronize(device: Any = None) -> None:
    """`lz.sync()`, which waits for every device."""
    sync()


def manual_seed(seed: int) -> None:
    """Seed the default generator, which all devices share, if there is a GPU."""
    if is_available():
        default_generator.manual_seed(seed)


manual_seed_all = manual_seed

globals().update((kind.__name__, kind) for kind in TYPES.values() if kind.is_cuda)
