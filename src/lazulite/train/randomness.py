"""The state of every random generator that a run is likely to draw from."""

from __future__ import annotations

import copy
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from lazulite.ops.generators import Generator, default_generator, drawing_from, next_key
from lazulite.train import ranks


def capture(data: Any) -> dict[str, Any]:
    """The states of the global generators of lazulite, Python and NumPy, and of a loader's own."""
    return {
        "lazulite": [generator.get_state() for generator in _generators(data)],
        "samplers": [generator.get_state() for generator in _of_samplers(data)],
        "python": random.getstate(),
        "numpy": np.random.get_state(),  # noqa: NPY002 (users' data sets draw from it)
    }


def restore(state: Mapping[str, Any], data: Any) -> None:
    name, words, position, has_normal, normal = state["numpy"]
    if not 0 <= position <= len(words) == 624:  # NumPy would read wherever it was told to
        raise ValueError("the random state is damaged")
    np.random.set_state((name, np.asarray(words), position, has_normal, normal))  # noqa: NPY002
    random.setstate(state["python"])
    for generator, saved in zip(_generators(data), state["lazulite"], strict=True):
        generator.set_state(saved)
    for generator, saved in zip(_of_samplers(data), state.get("samplers", ()), strict=False):
        generator.set_state(saved)


def agree(data: Any = None) -> None:
    """Give all ranks the states of rank 0, so that they split and shuffle the data alike."""
    if ranks.world_size() > 1:
        restore(ranks.sent_by(0, "the sharing of random states", lambda: capture(data)), data)


@contextmanager
def apart(step: int) -> Iterator[None]:
    """A block in which each rank draws its own numbers. They follow from the common state.

    That moves on only if they draw, so a model without dropout is shuffled as in one process.
    """
    key = next_key(copy.copy(default_generator))
    own = Generator().manual_seed(key + step * ranks.world_size() + ranks.rank())
    unused = own.words()
    try:
        with drawing_from(own):
            yield
    finally:
        if own.words() != unused:
            next_key(default_generator)


def _generators(data: Any) -> list[Any]:
    own = getattr(data, "generator", None)
    return [default_generator, own] if type(own) is type(default_generator) else [default_generator]


def _of_samplers(data: Any) -> list[Generator]:
    batch_sampler = getattr(data, "batch_sampler", None)
    samplers = batch_sampler, getattr(batch_sampler, "sampler", None)
    found = (getattr(sampler, "generator", None) for sampler in samplers)
    return [generator for generator in found if isinstance(generator, Generator)]
