"""Streams of random keys. Each random operation takes one key when it is recorded."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import index
from typing import Any, Self

import numpy as np

from lazulite.core import devices, programs
from lazulite.core.recording.tape import local
from lazulite.core.tensors.tensor import Tensor, sync
from lazulite.ops.capture.actions import current
from lazulite.ops.creation import tensor

__all__ = [
    "Generator", "default_generator", "get_rng_state", "initial_seed", "manual_seed",
    "set_rng_state",
]  # fmt: skip

GOLDEN = 0x9E3779B97F4A7C15  # 2 ** 64 over the golden ratio: its multiples are spread evenly
_WORD = 2**64 - 1
_lock = threading.Lock()  # one for all, so that a generator can be copied and pickled


def _scrambled(x: int) -> int:
    """The output function of SplitMix64."""
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & _WORD
    x = (x ^ x >> 27) * 0x94D049BB133111EB & _WORD
    return x ^ x >> 31


class Generator:
    """A seed, and a count of the keys drawn from it: `lz.Generator().manual_seed(0)`."""

    def __init__(self, device: Any = None) -> None:
        self.device = devices.device(device)
        self.manual_seed(0)

    def manual_seed(self, seed: int) -> Self:
        """Start again from this seed."""
        seed = index(seed) & _WORD
        return self._restart(seed, _scrambled(seed))

    def _restart(self, seed: int, counter: int) -> Self:
        with _lock:
            self._seed, self._counter = seed, counter
        return self

    def seed(self) -> int:
        """Start again from an unpredictable seed, and return it."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        """The seed that it last started from."""
        return self._seed

    def words(self) -> tuple[int, int]:
        """The seed and the counter."""
        return self._seed, self._counter

    def get_state(self) -> Tensor:
        """The state, as a uint8 tensor for `set_state`."""
        with _lock:
            words = np.array(self.words(), "<u8")
        return tensor(words.view(np.uint8), device=devices.CPU)

    def set_state(self, state: Tensor) -> Self:
        """Carry on from where `get_state` was called."""
        array = np.asarray(state)
        if array.shape != (16,) or array.dtype != np.uint8:
            raise ValueError("set_state: expected the 16 bytes that `get_state` returns.")
        return self._restart(*np.frombuffer(array.tobytes(), "<u8").tolist())


default_generator = Generator()
default_generator.seed()


class _Chosen(threading.local):
    generator = default_generator
    remaps: tuple[Callable[[Any], Any], ...] = ()  # what each enclosing `vmap` makes of a key


_chosen = _Chosen()


def current_generator() -> Generator:
    """The generator that this thread draws from by default."""
    return _chosen.generator


def next_key(generator: Generator | None = None) -> Any:
    """The next key of a generator, or of the default one. It has 63 bits, so it fits an int64."""
    key = _advanced(generator)
    if (capture := current.capture) is not None:
        key = capture.key(key, generator or _chosen.generator)
    for remap in _chosen.remaps:
        key = remap(key)
    return key


def keys_are_remapped() -> bool:
    return bool(_chosen.remaps)


def _advanced(generator: Generator | None) -> int:
    if local.tape.tracing:
        raise RuntimeError("a composite is pure: pass it a key from `next_key()` as an operand.")
    generator = generator or _chosen.generator
    with _lock:
        counter = generator._counter = generator._counter + GOLDEN & _WORD
    return _scrambled(counter) >> 1


def reserve(generator: Generator | None = None) -> Generator:
    """An independent stream, fixed now, for numbers that are drawn later."""
    return Generator().manual_seed(_advanced(generator))


@contextmanager
def drawing_from(generator: Generator) -> Iterator[None]:
    """Make `generator` the default for this block, in this thread."""
    before = _chosen.generator, _chosen.remaps
    try:
        _chosen.generator, _chosen.remaps = generator, ()
        yield
    finally:
        _chosen.generator, _chosen.remaps = before


@contextmanager
def remapping_keys(remap: Callable[[Any], Any]) -> Iterator[None]:
    """Pass each key through a function for this block, which may make a tensor of it."""
    before = _chosen.remaps
    try:
        _chosen.remaps = (*before, remap)
        yield
    finally:
        _chosen.remaps = before


def manual_seed(seed: int) -> Generator:
    """Seed the default generator, so that what follows gives the same bits on every run."""
    if _chosen.generator is not default_generator:  # as when a data set seeds a sample's draws
        return _chosen.generator.manual_seed(seed)
    sync()  # earlier work would otherwise be part of the next program, and sway its choices
    programs.forget_sightings()
    return default_generator.manual_seed(seed)


def initial_seed() -> int:
    """The seed of the default generator."""
    return _chosen.generator.initial_seed()


def get_rng_state() -> Tensor:
    """The state of the default generator."""
    return _chosen.generator.get_state()


def set_rng_state(state: Tensor) -> None:
    """Restore the default generator to a state from `get_rng_state`."""
    _chosen.generator.set_state(state)
