"""The frameworks to compare. Each is imported only in the process that measures it."""

import importlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum

from benchmarks.networks import Network

Epoch = Callable[[], float]
"""Trains on each resident batch once, waits for the work to end, and returns the last loss."""


class Loop(Enum):
    PLAIN = "A plain loop"
    READ_AFTER_STEP = "Reading `loss.item()` after `opt.step()`"
    READ_BEFORE_BACKWARD = "Reading `loss.item()` before `backward()`"
    FROM_NUMPY = "Fed from NumPy"
    FIT = "`lz.fit`, beside the peers' plain loops and `scan`"
    CAPTURED = "A loop over a captured step, beside the peers' plain loops"
    CAPTURED_FIT = "`lz.fit(..., capture=True)`, beside the peers' plain loops and `scan`"


FITS = (Loop.FIT, Loop.CAPTURED_FIT)
OWN_LOOPS = (*FITS, Loop.CAPTURED)  # that no peer has


@dataclass(frozen=True)
class Framework:
    packages: tuple[str, ...]
    module: str
    function: str
    loops: tuple[Loop, ...] = tuple(loop for loop in Loop if loop not in OWN_LOOPS)
    warm_up: float = 0  # seconds more, if it compiles again once a program has proved hot

    def candidates(self, network: Network, loop: Loop) -> Iterator[Epoch]:
        """The loop under each combination of settings that might be the fastest."""
        module = importlib.import_module(f"{__name__}.{self.module}")
        return getattr(module, self.function)(network, loop)


FRAMEWORKS = {
    "lazulite": Framework(
        ("lazulite",), "torchlike", "lazulite_plain", loops=tuple(Loop), warm_up=1.5
    ),
    "pytorch": Framework(("torch",), "torchlike", "pytorch_eager"),
    "torch.compile": Framework(("torch",), "torchlike", "pytorch_compiled", loops=(Loop.PLAIN,)),
    "jax.jit": Framework(("jax", "optax"), "jax_loops", "jitted"),
    "jax.scan": Framework(("jax", "optax"), "jax_loops", "scanned", loops=(Loop.PLAIN,)),
}


def packages(frameworks: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name for key in frameworks for name in FRAMEWORKS[key].packages))
