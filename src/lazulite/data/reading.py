"""Reading one batch from a data set, in the loader's own thread or in a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from lazulite.core.recording.tape import flush, local
from lazulite.data.collate import emptied
from lazulite.ops.generators import Generator, drawing_from

Share = tuple[int, int]  # a rank, and the number of ranks


class Indexed(NamedTuple):
    """The samples at some indices."""

    seed: int  # of the first sample: each place in a pass has a random stream of its own
    indices: Sequence[Any]
    empty: bool  # whether they only show the structure that a batch of no samples must have


class Streamed(NamedTuple):
    """A rank's share of the next `most` samples, unless fewer than `least` are left."""

    seed: int
    rewind: bool
    least: int
    most: int
    share: Share


Task = Indexed | Streamed


class Reader:
    """A data set with its `collate_fn`, which takes one sample unless it is `batched`."""

    def __init__(self, dataset: Any, collate: Callable[[Any], Any], batched: bool) -> None:
        self.dataset, self._collate, self._batched = dataset, collate, batched
        self._stream: Iterator[Any] = iter(())

    def read(self, task: Task) -> list[Any]:
        """A list of the one batch, which is empty at the end of a stream.

        Work that makes a batch runs apart from the step, whose plan would otherwise depend on the
        size of every sample.
        """
        pending = len(local.tape.calls)
        batches = self._read(task)
        if len(local.tape.calls) not in (0, pending):
            flush()
        return batches

    def _read(self, task: Task) -> list[Any]:
        with drawing_from(generator := Generator().manual_seed(task.seed)):
            if isinstance(task, Streamed):
                return self._streamed(task)
            if self._batched and (together := getattr(self.dataset, "__getitems__", None)):
                return [self._batch(together(list(task.indices)), task.empty)]
            samples = []
            for seed, index in enumerate(task.indices, task.seed):
                generator.manual_seed(seed)
                samples.append(self.dataset[index])
            return [self._batch(samples, task.empty)]

    def _streamed(self, task: Streamed) -> list[Any]:
        if task.rewind:
            self._stream = iter(self.dataset)
        samples = list(islice(self._stream, task.most))
        if len(samples) < task.most:  # some iterators start again when they are asked for more
            self._stream = iter(())
        if len(samples) < task.least:
            return []
        own = samples[slice(*part_of(0, len(samples), task.share))]
        return [self._batch(own or samples[:1], not own)]

    def _batch(self, samples: Any, empty: bool) -> Any:
        batch = self._collate(samples if self._batched else samples[0])
        return emptied(batch) if empty else batch


def part_of(start: int, stop: int, share: Share) -> tuple[int, int]:
    """One rank's run of a batch. An empty run starts inside the batch, too."""
    rank, ranks = share
    return start + (stop - start) * rank // ranks, start + (stop - start) * (rank + 1) // ranks
