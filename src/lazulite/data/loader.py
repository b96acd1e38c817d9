"""The loader: one pass over a data set, in batches."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass
from itertools import chain, count, islice, takewhile
from operator import length_hint
from typing import Any, Generic, Self

import numpy as np

from lazulite.core import devices
from lazulite.core.strictness import Difference
from lazulite.core.tensors.tensor import Tensor
from lazulite.data.collate import default_collate, default_convert
from lazulite.data.datasets import (
    IterableDataset,
    Rows,
    Sample,
    TensorDataset,
    checked_indices,
    columns_of,
    is_array,
    is_stream,
)
from lazulite.data.ordering import is_listed, plain_indices, settled, settled_batches
from lazulite.data.reading import Indexed, Reader, Share, Streamed, Task, part_of
from lazulite.data.samplers import BatchSampler, RandomSampler, SequentialSampler, at_least
from lazulite.data.workers import Initializer, Workers
from lazulite.ops.generators import Generator, drawing_from, next_key

_ENDLESS = 10**6  # batches: a sampler that claims so many is never read ahead whole


@dataclass
class _Memory:
    """What a loader keeps between passes. The copies that `in_order` makes share it."""

    workers: Workers | None = None
    threads_are_safe: bool = False
    spent: Any = None  # a data set that is an iterator, once it has been read


class DataLoader(Generic[Sample]):
    """Batches from a tuple of arrays, or from any indexable or iterable data set.

        for x, y in DataLoader((images, labels), batch_size=64, shuffle=True):
            ...

    A tuple of arrays stands for a `TensorDataset`, and needs no workers. Other samples are read
    ahead by `num_workers` threads; or by processes, given a `multiprocessing_context` such as
    "spawn", or a `worker_init_fn`. The order, and whatever the samples draw from lazulite's
    generator, differ on each pass and do not depend on the workers.
    Batches are made on the default device and always come in order, so `pin_memory` and
    `in_order` change nothing.
    """

    def __init__(
        self: DataLoader[Any],
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Initializer | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        self.dataset = _as_dataset(dataset)
        if shuffle and sampler is not None:
            raise ValueError("DataLoader: give `shuffle=True` or a sampler, not both.")
        ordered = bool(shuffle) or sampler is not None
        if batch_sampler is not None and (batch_size != 1 or ordered or drop_last):
            raise ValueError(
                "DataLoader: a batch_sampler takes the place of batch_size, shuffle, sampler and"
                " drop_last: give none of those."
            )
        if batch_size is None and drop_last:
            raise ValueError("DataLoader: drop_last needs a batch_size.")
        if is_stream(self.dataset) and (ordered or batch_sampler is not None):
            raise ValueError(
                "DataLoader: a data set that can only be iterated over cannot be reordered.\n"
                "  fix: give it `__getitem__` and `__len__`, or make a list of it."
            )
        if multiprocessing_context is not None and not num_workers:
            raise ValueError("DataLoader: processes need `num_workers`.")
        self.batch_size = None
        if batch_size is not None and batch_sampler is None:
            self.batch_size = at_least(1, "batch_size", batch_size)
        self.num_workers = at_least(0, "num_workers", num_workers)
        self.prefetch_factor = at_least(
            1, "prefetch_factor", 2 if prefetch_factor is None else prefetch_factor
        )
        self.shuffle, self.drop_last = bool(shuffle), bool(drop_last)
        self._sampler, self._batch_sampler = sampler, batch_sampler
        self.collate_fn = collate_fn or (default_collate if self._batched else default_convert)
        self.timeout, self.worker_init_fn = timeout, worker_init_fn
        self.persistent_workers = persistent_workers
        if num_workers and not (multiprocessing_context or Difference.WORKER_THREADS.holds()):
            from multiprocessing import get_context

            multiprocessing_context = get_context()
        self.multiprocessing_context = multiprocessing_context
        self.generator = generator
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        self._memory = _Memory()

    @property
    def sampler(self) -> Any:
        """What gives the indices of a pass."""
        if self._sampler is not None:
            return self._sampler
        return RandomSampler(self.dataset) if self.shuffle else SequentialSampler(self.dataset)

    @sampler.setter
    def sampler(self, sampler: Any) -> None:
        self._sampler = sampler

    @property
    def batch_sampler(self) -> Any:
        """What gives the indices of each batch, or None if the samples are not put in batches."""
        if self._batch_sampler is not None or self.batch_size is None:
            return self._batch_sampler
        return BatchSampler(self.sampler, self.batch_size, self.drop_last)

    @batch_sampler.setter
    def batch_sampler(self, batch_sampler: Any) -> None:
        self._batch_sampler = batch_sampler

    @property
    def _batched(self) -> bool:
        return self.batch_size is not None or self._batch_sampler is not None

    def __len__(self) -> int:
        """The number of batches in a pass."""
        return len(self.batch_sampler if self._batched else self.sampler)

    def __iter__(self) -> Iterator[Any]:
        return self.batches() if Difference.TUPLE_BATCHES.holds() else _ListedPass(self)

    def in_order(self) -> Self:
        """The same loader without shuffling or dropping.

        A sampler with a fixed order, such as a list, is kept. A random one may stand for a part of
        the data set, so the samples that it names come once each, in the data set's order.
        """
        plain = copy.copy(self)
        plain.shuffle = plain.drop_last = False
        if self._batch_sampler is not None:
            # A subclass may take a pass of its own length from a sampler that never ends.
            if isinstance(self._batch_sampler, Sized) or type(self).__len__ is DataLoader.__len__:
                plain._batch_sampler = settled_batches(self._batch_sampler, self.dataset)
        elif self._sampler is not None:
            plain._sampler = settled(self._sampler, self.dataset)
        return plain

    def batches(
        self, key: int | None = None, start: int = 0, share: Share = (0, 1)
    ) -> Iterator[Any]:
        """One pass, from batch `start` on. The same `key` gives the same pass.

        By default the key is drawn now, from the loader's generator or else the default one.
        With `share=(rank, ranks)`, each batch is cut into that many runs of nearly equal length,
        some possibly empty, and only the run of this rank is loaded.
        """
        if not 0 <= share[0] < share[1] or (share[1] > 1 and not self._batched):
            raise ValueError(
                f"batches: share must be (rank, ranks), with a rank below, not {share}; and it"
                " needs a batch size."
            )
        start = at_least(0, "start", start)
        key = next_key(self.generator) if key is None else key
        if is_stream(self.dataset):
            return _skipped(self._streamed(key, share), start)
        columns = None
        if self._batched and self.collate_fn is default_collate:
            columns = columns_of(self.dataset)
        if columns is not None and self._batch_sampler is None and self._has_plain_order():
            order, size = self._order(key), self.batch_size or 1
            samples = len(self.dataset if order is None else order)
            firsts = range(0, samples - self.drop_last * (size - 1), size)[start:]
            spans = [part_of(first, min(first + size, samples), share) for first in firsts]
            return columns.select(order).batches(spans)

        sampled = self._sampled(key)
        if share[1] > 1 and 0 < length_hint(self) < _ENDLESS:
            sampled = iter(list(sampled))  # now, while the ranks' global generators still agree
        tasks = _skipped(_tasks(sampled, key, share), start)
        if columns is None:
            return self._loaded(tasks, key, self.num_workers)
        samples = len(self.dataset)
        chosen = (checked_indices([] if t.empty else t.indices, samples) for t in tasks)
        return chain.from_iterable(columns.select(x).batches([(0, len(x))]) for x in chosen)

    def _has_plain_order(self) -> bool:
        return self._sampler is None or is_listed(self._sampler)

    def _order(self, key: int) -> np.ndarray | None:
        """The indices of a pass with a plain order, unless they are all the samples in turn."""
        if self._sampler is not None:
            return checked_indices(self._sampler, len(self.dataset))
        return np.random.default_rng(key).permutation(len(self.dataset)) if self.shuffle else None

    def _sampled(self, key: int) -> Iterator[list[Any]]:
        """Each batch's indices. A sampler is asked as they are needed, since it may be endless."""
        source = self._batch_sampler
        if source is None:
            indices = self.sampler
            if self._sampler is None and self.shuffle:
                indices = map(int, self._order(key))  # type: ignore[arg-type]
            source = BatchSampler(indices, self.batch_size or 1, self.drop_last)
        generator = Generator().manual_seed(key)
        with drawing_from(generator):
            batches = iter(source)
        while True:
            with drawing_from(generator):
                batch = next(batches, None)
            if batch is None:
                return
            yield plain_indices(batch if is_array(batch) else list(batch))

    def _streamed(self, key: int, share: Share) -> Iterator[Any]:
        """A pass over an iterable, which has to be read even where it is not wanted."""
        if self._memory.spent is self.dataset:
            raise RuntimeError(
                "DataLoader: the data set is an iterator, which gives only one pass.\n"
                "  fix: make a list of it, or use a class with an `__iter__` method."
            )
        if isinstance(self.dataset, Iterator) and not isinstance(self.dataset, IterableDataset):
            self._memory.spent = self.dataset
        # Each reader goes through all of a data set that does not split itself among them.
        readers = self.num_workers if self.multiprocessing_context else min(self.num_workers, 1)
        most = self.batch_size or 1
        least = most if self.drop_last else 1
        tasks = (Streamed(key + 1 + n, n < max(readers, 1), least, most, share) for n in count())
        return self._loaded(tasks, key, readers)

    def _loaded(self, tasks: Iterator[Task], key: int, readers: int) -> Iterator[Any]:
        reader = Reader(self.dataset, self.collate_fn, self._batched)
        if not readers:  # in a generator, so that a data set's StopIteration cannot end the pass
            return map(list.pop, takewhile(bool, (reader.read(task) for task in tasks)))
        return self._loaded_by_workers(reader, tasks, key, readers)

    def _loaded_by_workers(
        self, reader: Reader, tasks: Iterator[Task], key: int, readers: int
    ) -> Iterator[Any]:
        from multiprocessing import get_context

        memory, context, timeout = self._memory, self.multiprocessing_context, self.timeout or None
        if context is None and self.worker_init_fn is not None:  # it sets up a process's own state
            context = get_context()
        workers = memory.workers or Workers(reader, readers, key, context, self.worker_init_fn)
        if self.persistent_workers and context is not None:
            memory.workers = workers
        try:
            if context is None and not memory.threads_are_safe:
                memory.threads_are_safe = yield from workers.probe(tasks, timeout)
                if not memory.threads_are_safe:
                    return
            batches = workers.map(tasks, self.prefetch_factor, timeout)
            if context is not None and devices.device() is not devices.CPU:
                batches = (default_convert(batch) for batch in batches)
            yield from batches
        finally:
            if workers is not memory.workers:
                workers.close()


def as_tensors(loader: DataLoader[Any]) -> tuple[Tensor | None, list[Tensor]] | None:
    """The order of the next pass, and the CPU's tensors whose rows make its batches, if any do."""
    plain = loader.collate_fn is default_collate and loader._batch_sampler is None
    if not (plain and loader.batch_size and loader._has_plain_order()) or is_stream(loader.dataset):
        return None
    columns = columns_of(loader.dataset)
    if columns is None or columns.finish is not tuple or not (tensors := columns.tensors()):
        return None
    if any(x.requires_grad or x.device is not devices.CPU for x in tensors):
        return None
    return columns.select(loader._order(next_key(loader.generator))).order(), tensors


class _ListedPass(Iterator[Any]):
    """One pass as PyTorch's loader gives it: with a length, and with lists for tuples."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._loader, self._batches = loader, loader.batches()

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        batch = next(self._batches)
        return _listed(batch) if self._loader.collate_fn is default_collate else batch


def _listed(batch: Any) -> Any:
    """A batch that was cut from whole columns, as `default_collate` would have made it."""
    plain = type(batch) is tuple and not any(isinstance(part, (str, bytes)) for part in batch)
    return list(map(_listed, batch)) if plain else batch


def _tasks(batches: Iterator[list[Any]], key: int, share: Share) -> Iterator[Indexed]:
    seed = key + 1
    for indices in batches:
        first, stop = part_of(0, len(indices), share)
        yield Indexed(seed + first, indices[first : max(stop, first + 1)], first == stop)
        seed += len(indices)


def _skipped(items: Iterator[Any], count: int) -> Iterator[Any]:
    """Skips at once: a resumed run has set the global generators as they were for these items."""
    next(islice(items, count, count), None)
    return items


def _as_dataset(data: Any) -> Any:
    if isinstance(data, tuple) and Difference.TUPLE_BATCHES.holds():
        return TensorDataset(*data)
    if is_array(data) and Difference.TUPLE_BATCHES.holds():
        return Rows(data)
    if isinstance(data, (str, bytes)) or not (isinstance(data, Iterable) or not is_stream(data)):
        raise TypeError(
            f"DataLoader: cannot read samples from {type(data).__name__}: expected a tuple of "
            "arrays, or a data set with `__getitem__` and `__len__`, or with `__iter__`."
        )
    return data
