"""Samplers, which say in what order a data set is read, and which samples make up a batch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import islice
from operator import index
from typing import Any, Generic, TypeVar

import numpy as np

from lazulite.ops.generators import Generator, next_key

__all__ = [
    "BatchSampler", "DistributedSampler", "RandomSampler", "Sampler", "SequentialSampler",
    "SubsetRandomSampler", "WeightedRandomSampler",
]  # fmt: skip

Index = TypeVar("Index", covariant=True)


class Sampler(Generic[Index]):
    """Gives the indices of one pass. A subclass defines `__iter__`, and `__len__` if it can."""

    def __init__(self, data_source: Sized | None = None) -> None:
        pass

    def __iter__(self) -> Iterator[Index]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __len__(self) -> int:
        return len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))


class RandomSampler(Sampler[int]):
    """`num_samples` indices in a random order, by default as many as the data set has.

    Without `replacement`, no index comes again until all the others have come.
    """

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = None if num_samples is None else at_least(1, "num_samples", num_samples)

    @property
    def num_samples(self) -> int:
        """The number of indices in a pass."""
        return self._num_samples or len(self.data_source)

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        rng, size = np.random.default_rng(next_key(self.generator)), len(self.data_source)
        # A round at a time, since scripts ask for a huge number of samples to get an endless pass.
        for left in range(self.num_samples, 0, -size) if size else ():
            drawn = rng.integers(size, size=size) if self.replacement else rng.permutation(size)
            yield from drawn[:left].tolist()


class SubsetRandomSampler(Sampler[int]):
    """The given indices, in a new order on each pass."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices = indices
        self.generator = generator

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[int]:
        rng = np.random.default_rng(next_key(self.generator))
        return iter(rng.permutation(np.asarray(self.indices)).tolist())


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices on each pass, each drawn in proportion to its weight."""

    def __init__(
        self,
        weights: Any,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        self.weights = np.array(weights, np.float64)
        if self.weights.ndim != 1 or not 0 < self.weights.sum() < np.inf or self.weights.min() < 0:
            raise ValueError(
                "weights must be a list of finite numbers from 0 up, not all of them 0."
            )
        self.num_samples = at_least(1, "num_samples", num_samples)
        self.replacement = replacement
        self.generator = generator

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        rng = np.random.default_rng(next_key(self.generator))
        chances = self.weights / self.weights.sum()
        return iter(rng.choice(len(chances), self.num_samples, self.replacement, chances).tolist())


class DistributedSampler(Sampler[int]):
    """Every `num_replicas`th index, for a script that gives each rank its own part of the data.

    The parts are made equal by repeating the first indices, or with `drop_last` by dropping some.
    Call `set_epoch` for a new order. `lz.fit` and `lz.distributed.parallel` need no such sampler.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if num_replicas is None or rank is None or not 0 <= rank < num_replicas:
            raise ValueError(
                f"DistributedSampler: there is no rank {rank} of {num_replicas}.\n"
                "  fix: pass num_replicas=lz.distributed.world_size(), rank=lz.distributed.rank()."
            )
        self.dataset, self.num_replicas, self.rank = dataset, num_replicas, rank
        self.shuffle, self.seed, self.drop_last, self.epoch = shuffle, seed, drop_last, 0
        self.num_samples = _groups(len(dataset), num_replicas, drop_last)
        self.total_size = self.num_samples * num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next passes, which is the same on all ranks."""
        self.epoch = epoch

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        order = np.arange(len(self.dataset))
        if self.shuffle:
            key = next_key(Generator().manual_seed(self.seed + self.epoch))
            np.random.default_rng(key).shuffle(order)
        return iter(np.resize(order, self.total_size)[self.rank :: self.num_replicas].tolist())


class BatchSampler(Sampler[list[int]]):
    """Another sampler's indices in lists of `batch_size`. `drop_last` drops a shorter last one."""

    def __init__(self, sampler: Iterable[int], batch_size: int, drop_last: bool) -> None:
        self.sampler, self.drop_last = sampler, drop_last
        self.batch_size = at_least(1, "batch_size", batch_size)

    def __len__(self) -> int:
        return _groups(len(self.sampler), self.batch_size, self.drop_last)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[list[int]]:
        indices = iter(self.sampler)
        while len(batch := list(islice(indices, self.batch_size))) == self.batch_size:
            yield batch
        if batch and not self.drop_last:
            yield batch


def _groups(count: int, size: int, drop_last: bool) -> int:
    return count // size if drop_last else -(-count // size)


def at_least(least: int, name: str, value: Any) -> int:
    if not hasattr(value, "__index__") or value < least:
        raise ValueError(f"{name} must be an integer of {least} or more, not {value!r}.")
    return index(value)
