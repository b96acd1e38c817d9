"""NumPy's and Python's global random generators, from which users' data sets and samplers draw."""

# ruff: noqa: NPY002

from __future__ import annotations

import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def seed(key: int) -> None:
    """Seed both. They use one algorithm, so equal seeds could give them the same numbers."""
    random.seed(key)
    np.random.seed(np.random.SeedSequence(key).generate_state(4))


def position() -> tuple[Any, ...]:
    """A value that changes whenever either is drawn from or seeded."""
    return random.getstate(), pickle.dumps(np.random.get_state(legacy=False))


@contextmanager
def preserved() -> Iterator[None]:
    """A block after which both are as they were before it."""
    pythons, numpys = random.getstate(), np.random.get_state(legacy=False)
    try:
        yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)
