"""What all transforms share: how they are called, and their random draws."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, dataclass_transform

import numpy as np

from lazulite.ops.generators import next_key

Range = float | Sequence[float]


@dataclass_transform(eq_default=False)
class Transform:
    """The base of the transforms. Calling one calls its `forward`."""

    if TYPE_CHECKING:
        forward: Callable[..., Any]
    else:

        def forward(self, *inputs):
            """What the transform does to an image."""
            raise NotImplementedError(f"{type(self).__name__} does not define forward().")

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith(__package__):  # these list their settings as dataclasses do
            dataclass(eq=False)(cls)

    def __call__(self, *inputs: Any) -> Any:
        return self.forward(*inputs)


def between(low: float, high: float) -> float:
    return low + (high - low) * (next_key() >> 10) / 2**53


def up_to(most: int) -> int:
    return next_key() % (most + 1)


def happens(p: float) -> bool:
    if not 0 <= p <= 1:
        raise ValueError(f"a probability must be from 0 to 1, not {p}.")
    return between(0, 1) < p


def shuffled(count: int) -> list[int]:
    return sorted(range(count), key=lambda _: next_key())


def numpy_generator() -> np.random.Generator:
    return np.random.default_rng(next_key())


def around(centre: float, setting: Range, name: str) -> list[float]:
    """A range as it is given, or else one number as a distance on each side of `centre`."""
    if np.ndim(setting):
        return [float(x) for x in setting]  # type: ignore[union-attr]
    if setting < 0:  # type: ignore[operator]
        raise ValueError(f"{name} must be a range, or one number of 0 or more, not {setting}.")
    return [centre - setting, centre + setting]  # type: ignore[operator]
